"""A file's table, which can be converted to a DataFrame or copied in its stored types."""

import warnings
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnci.exceptions import FileFormatError, FileWarning
from nnci.inputs.tables import find_columns
from nnci.io import numerals, value_labels
from nnci.io.column import Column, decode_extension, is_text

# The requested interpretation of a column. An "outcome" is numeric or boolean. For "either" and
# "treatment", the stored type decides between numbers and categories.
Kind = Literal["numbers", "outcome", "labels", "either", "treatment"]

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass
class FileTable:
    """The columns of a file, or of one batch of its rows.

    Attributes
    ----------
    file_name : str
        The file's name, for error messages.
    names : list of str
        The cleaned column names, in the letter case that the command expects.
    columns : list of Column
        The columns, in the order of ``names``.
    decimal : {".", ","} or None
        The decimal mark, or None to infer it.
    separator : str
        The separator of delimited text, or "" for a typed format.
    metadata : dict of bytes to bytes
        The Parquet schema metadata from which pandas restores dtypes.
    index_columns : list of Column
        The levels of an unnamed pandas index, which are copied but are never covariates.
    is_whole : bool
        Whether this is the file's only batch.
    row_offset : int
        The number of rows in earlier batches.
    """

    file_name: str
    names: list[str]
    columns: list[Column]
    decimal: str | None = None
    separator: str = ""
    metadata: dict[bytes, bytes] = field(default_factory=dict)
    index_columns: list[Column] = field(default_factory=list)
    is_whole: bool = True
    row_offset: int = 0
    # The cells to copy for each column that was converted to numbers, by name.
    _numeric_cells: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    def to_frame(
        self, kinds: Mapping[str, Kind] | None = None, *, unit_dependent: Container[str] = ()
    ) -> pd.DataFrame:
        """Convert columns to a DataFrame.

        Text becomes numeric only if every cell is a number or missing; ``nnci.inputs`` validates
        the rest. Durations and times of day become seconds, unless they are requested as labels.

        Parameters
        ----------
        kinds : mapping of str to Kind, optional
            The columns to convert. By default, every column, as "either".
        unit_dependent : container of str, default=()
            The columns whose unit changes the result, as for ``infer_decimal_mark``.

        Returns
        -------
        DataFrame of shape (n_rows, len(kinds))

        Raises
        ------
        FileFormatError
            If a requested column is unusable, or mixes decimal marks.
        AmbiguousDataError
            If the decimal mark can't be inferred.
        """
        kinds = dict.fromkeys(self.names, "either") if kinds is None else kinds
        decimal, arrays = self.infer_decimal_mark(kinds, unit_dependent=unit_dependent), {}
        for name, column in self._select_columns(kinds).items():
            if column.value_labels:
                arrays[name] = self._convert_labelled(name, column, kinds[name])
            elif is_text(column.cells):
                arrays[name] = self._convert_text(name, column, kinds[name], decimal)
            else:
                arrays[name] = _convert_typed(column, kinds[name])
        return pa.table(arrays).to_pandas(split_blocks=True)

    def infer_decimal_mark(
        self,
        kinds: Mapping[str, Kind],
        later_batches: Iterable[FileTable] = (),
        *,
        unit_dependent: Container[str] = (),
    ) -> str:
        """Return ``decimal`` if it is set, and otherwise infer it from the requested columns.

        Parameters
        ----------
        kinds : mapping of str to Kind
            The requested columns.
        later_batches : iterable of FileTable, default=()
            Further batches, which are consumed only if this one is inconclusive.
        unit_dependent : container of str, default=()
            The columns whose unit changes the result. If every number in one is like 1.925, the
            mark defaults to a point only in comma-separated text.

        Returns
        -------
        {".", ","}

        Raises
        ------
        AmbiguousDataError
            If the value of a cell depends on a mark that no other cell proves.
        """

        def select_numeric_text(table: FileTable) -> dict[str, Any]:
            return {
                name: _extract_decimal_evidence(column)
                for name, column in table._select_columns(kinds).items()
                if is_text(column.cells) and kinds[name] != "labels"
            }

        maybe_text = {name for name, kind in kinds.items() if kind != "numbers"}
        batches = map(select_numeric_text, chain([self], later_batches))
        return self.decimal or numerals.infer_decimal_mark(
            batches, self.separator, maybe_text, unit_dependent
        )

    def find_labelled_missing_codes(self, name: str) -> dict[float, str]:
        """Return the values whose labels suggest missing-value codes, after ``to_frame``.

        Parameters
        ----------
        name : str
            The column's name.

        Returns
        -------
        dict of float to str
            The label of each suspected code. It is empty unless the column was read as numbers.
        """
        if name not in self._numeric_cells:
            return {}
        return value_labels.find_missing_codes(self.columns[self.names.index(name)])

    def to_arrow(self, *, parse_numbers: bool = False) -> Any:
        """Return every column with its stored name, values and type.

        Text columns that were converted to numbers are normalized to a decimal point.

        Parameters
        ----------
        parse_numbers : bool, default=False
            Give those columns a numeric type, unless that would lose digits.

        Returns
        -------
        pyarrow.Table
        """
        arrays = []
        for name, column in zip(self.names, self.columns, strict=True):
            cells = self._numeric_cells.get(name)
            if cells is None:
                cells = _copy_cells(name, column)
            elif parse_numbers and self.separator:
                cells = numerals.parse_numbers_losslessly(cells)
            arrays.append(cells)
        arrays += [column.cells for column in self.index_columns]
        names = [column.name for column in (*self.columns, *self.index_columns)]
        return pa.table(arrays, names=names, metadata=self.metadata)

    def get_row_labels(self, id_column: str | None) -> Any:
        """Return the column that identifies each row in an output table.

        Parameters
        ----------
        id_column : str or None
            The name of the identifier column. If None, rows are numbered from 1 as "row".

        Returns
        -------
        pyarrow.Table
        """
        if not id_column:
            return pa.table({"row": self.row_offset + np.arange(1, len(self) + 1)})
        (index,) = find_columns([id_column], self.names, self.file_name)
        return pa.table({id_column: _copy_cells(id_column, self.columns[index])})

    def _select_columns(self, names: Iterable[str]) -> dict[str, Column]:
        """Return the columns by name; raise if one is absent, duplicated or unusable."""
        indices = find_columns(list(names), self.names, self.file_name)
        columns = {self.names[index]: self.columns[index] for index in indices}
        for name, column in columns.items():
            if message := column.error_message:
                raise FileFormatError(f"Column {name!r} of {self.file_name} {message}.")
        return columns

    def _convert_labelled(self, name: str, column: Column, kind: Kind) -> Any:
        if (
            kind == "labels"
            or (kind in ("either", "treatment") and value_labels.is_categorical(column))
            or (kind == "outcome" and value_labels.has_boolean_labels(column))
        ):
            return value_labels.convert_to_categorical(column)
        self._numeric_cells[name] = column.cells
        return value_labels.recode_boolean_labels(column) if kind == "outcome" else column.cells

    def _convert_text(self, name: str, column: Column, kind: Kind, decimal: str) -> Any:
        def restore_numeric_cells(cells: Any) -> Any:
            return cells if column.numeric_text is None else pc.coalesce(column.numeric_text, cells)

        text = column.trimmed_text
        if kind == "labels":  # The label "0,5" must equal the label "0.5" of another file.
            text = numerals.replace_decimal_commas(text) if decimal == "," else text
            return restore_numeric_cells(text)
        numbers = numerals.parse_floats(restore_numeric_cells(text)) if decimal == "." else None
        if numbers is None:
            text = numerals.normalize_numbers(text, name, decimal, self.row_offset)
            numbers = numerals.parse_floats(restore_numeric_cells(text))
        if numbers is None:
            return restore_numeric_cells(text)
        if self.separator:
            self._numeric_cells[name] = text
        return numbers


def _convert_to_shortest_decimal(cells: Any) -> Any:
    """Return float32 ``cells`` as the float64 of their shortest decimal form, such as 0.1.

    Integers keep their exact values, which their shortest form would round above 2**24.
    """
    exact = cells.cast(pa.float64())
    is_integer = pc.equal(pc.trunc(exact), exact)
    return pc.if_else(is_integer, exact, cells.cast(pa.string()).cast(pa.float64()))


def _copy_cells(name: str, column: Column) -> Any:
    if column.error_message:
        message = f"Column {name!r} is copied, but it {column.error_message}."
        warnings.warn(message, FileWarning, stacklevel=2)
    if value_labels.is_categorical(column):
        return value_labels.convert_to_categorical(column)
    return column.cells


def _extract_decimal_evidence(column: Column) -> Any:
    """Return the text cells plus a worksheet's integer cells: 850 makes "1.925" ambiguous."""
    text = column.trimmed_text
    if column.numeric_text is None:
        return text
    is_integer = pc.utf8_is_digit(column.numeric_text).fill_null(False)
    return pc.if_else(is_integer, column.numeric_text, text)


def _convert_typed(column: Column, kind: Kind) -> Any:
    cells = decode_extension(column.cells) if column.period_counts is None else column.period_counts
    if pa.types.is_integer(cells.type) and cells.null_count:
        # pandas would convert these to float64, in which long identifiers collide.
        return cells.cast(pa.string()) if kind == "labels" else cells.cast(pa.float64(), safe=False)
    if cells.type == pa.float32() and kind in ("labels", "treatment"):
        return _convert_to_shortest_decimal(cells)
    if (pa.types.is_duration(cells.type) or pa.types.is_time(cells.type)) and kind != "labels":
        counts = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
        return pc.divide(counts.cast(pa.float64(), safe=False), _UNITS_PER_SECOND[cells.type.unit])
    return cells
