"""Encode a table of covariates as a float64 matrix without missing values.

Encoding has two steps. Each input column is converted to numbers: its values, or the codes of its
categories. Each output column is then the same function of one input column, with its own
constants, so a block of rows takes a few array operations regardless of the column count.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import InputError, SizeLimitError
from nnci.inputs.column_specs import MAX_CATEGORIES, MAX_INDICATORS, UNSEEN_CODE, ColumnSpec
from nnci.inputs.columns import (
    MISSING_MARKERS,
    NUMERIC_CELL_TYPES,
    format_items,
    format_label,
    get_native_numbers,
    parse_levels,
    parse_number,
    read_labels,
)
from nnci.inputs.ranges import RangeChecker
from nnci.inputs.sentinels import match_codes
from nnci.inputs.tables import Table, find_columns
from nnci.inputs.validation_report import ValidationReport

__all__ = ["MAX_CATEGORIES", "MAX_CELLS", "MAX_COLUMNS", "MAX_INDICATORS", "CovariateEncoder"]

MAX_COLUMNS = 2_000
MAX_CELLS = 400_000_000  # 3.2 GB of float64.

_BLOCK_CELLS = 2**16  # A block of this size fits in the CPU cache.
_MAX_ROWWISE_ROWS = 32  # Up to this row count, reading all cells is faster than reading by column.


class CovariateEncoder:
    """Learn how to encode each covariate, and encode any table in the same way.

    - Numbers are unchanged. A binary column (including booleans and yes/no) becomes 0 and 1.
    - Text and categorical columns are one-hot encoded, with a single column for two categories.
      Above ``MAX_INDICATORS`` categories, one column holds their codes: -1 if missing or unseen.
    - A missing number becomes the training median. A column with missing training values also
      gets a missing indicator.
    - A category unseen in training belongs to none of the known ones, with a warning. A third
      value in a binary column is an error, because it would be encoded as one of the two.
    - Constant columns are dropped.

    Attributes
    ----------
    names : list of str
        The name of each encoded column.
    continuous_mask : ndarray of bool, shape (n_encoded,)
        False for the 0/1 columns and for those that hold category codes.
    category_code_mask : ndarray of bool, shape (n_encoded,)
        True for the columns that hold category codes.
    missing_indicator_mask : ndarray of bool, shape (n_encoded,)
        True for the missing indicators.
    source_indices : ndarray of int, shape (n_encoded,)
        The index of each encoded column's input column.
    source_names : list of str
        The names of the input columns; x0, x1, ... for an array.
    column_specs : list of ColumnSpec
        The description of each input column.
    has_names : bool
        Whether the training table had column names, by which data frames are then matched.
    categories : dict of str to list of str
        The categories of each categorical input column.
    inferred_categories : list of str
        The names of the numeric input columns that are encoded as categorical.
    names_with_missing : list of str
        The names of the input columns that had missing values.

    Examples
    --------
    >>> X = [[30, "a"], [-99, "b"], [50, "a"], [40, "a"]]
    >>> CovariateEncoder().fit(X, na_values={"x0": [-99]}).names
    ['x0', 'x0 missing', 'x1=b']
    """

    def fit(
        self,
        X: Any,
        allow_empty: bool = False,
        *,
        na_values: Mapping[str, Sequence[float]] | None = None,
        categorical: Collection[str] = (),
    ) -> Self:
        """Learn the encoding of each column.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The training covariates.
        allow_empty : bool, default False
            Whether a table in which no column varies is valid. It encodes to zero columns.
        na_values : mapping of str to sequence of float, optional
            The missing-value codes of each column, which also apply in `transform`.
        categorical : collection of str, default ()
            The names of numeric columns to encode as categorical.

        Returns
        -------
        CovariateEncoder
            This encoder.

        Raises
        ------
        InputError
            If `X` is empty or too large, or a column is neither numeric nor categorical.
        """
        table = Table(X)
        if table.n_rows == 0 or (table.n_columns == 0 and not allow_empty):
            raise InputError(
                f"X is empty: it has {table.n_rows} rows and {table.n_columns} columns."
            )
        _check_column_count(table.n_columns, "X has")
        names = table.names or [f"x{index}" for index in range(table.n_columns)]
        find_columns(names, names, "X")  # Raises an error for duplicate names.
        codes = na_values or {}
        specs = [
            ColumnSpec.from_column(table.column(j), name, codes.get(name, ()), name in categorical)
            for j, name in enumerate(names)
        ]
        self._set_specs(specs, table.names is not None)
        if not self.names and not allow_empty:
            raise InputError(
                f"No column of X varies over its {table.n_rows:,} sample(s), "
                "so there is nothing to adjust for."
            )
        self._check_cell_count(table.n_rows)
        _check_column_count(len(self.names), "With categories and missing values encoded, X has")
        return self

    def transform(self, X: Any, *, check: bool = True) -> NDArray[np.float64]:
        """Encode a table.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The covariates. A data frame may have additional columns, in any order.
        check : bool, default True
            Whether to reject a third value in a binary column, and to issue a
            ``CovariateShiftWarning`` for a column that is out of range or entirely missing.

        Returns
        -------
        ndarray of shape (n_rows, n_encoded)

        Raises
        ------
        InputError
            If a column is absent, or has a value that can't be encoded.
        """
        report = ValidationReport(self.column_specs, self._range_checker, check)
        encoded = self._encode_table(X, report)
        report.raise_or_warn()
        return encoded

    def transform_batches(self, batches: Iterable[Any]) -> Iterator[NDArray[np.float64]]:
        """Yield `transform` of each batch of one table, and warn once for the whole table.

        After an invalid batch, the remaining ones are only validated, so that the error also
        describes the whole table.
        """
        report = ValidationReport(self.column_specs, self._range_checker, check=True)
        for X in batches:
            encoded = self._encode_table(X, report)
            if not report.is_fatal:
                yield encoded
        report.raise_or_warn()

    def fit_ranges(self, x: NDArray[np.float64]) -> None:
        """Compute the statistics for range checks from `x`, the encoded training rows."""
        specs = []
        for index, spec in enumerate(self.column_specs):
            is_missing = self.get_missing_mask(x, index)
            values = x[:, np.flatnonzero(self.source_indices == index)[:1]][~is_missing].ravel()
            specs.append(spec.add_statistics(values, float(is_missing.mean())))
        self._set_specs(specs, self.has_names)

    def get_missing_mask(self, x: NDArray[np.float64], source_index: int) -> NDArray[np.bool_]:
        """Return a mask of the encoded rows `x` in which input column `source_index` is missing."""
        if (name := self.source_names[source_index]) in self.categories:
            return self.get_level_codes(x, name) < 0
        return np.asarray(
            x[:, (self.source_indices == source_index) & self.missing_indicator_mask].any(axis=1)
        )

    def get_unrecorded_mask(self, x: NDArray[np.float64], source_index: int) -> NDArray[np.bool_]:
        """Return `get_missing_mask`, extended to categories spelled like a missing value."""
        if (name := self.source_names[source_index]) not in self.categories:
            return self.get_missing_mask(x, source_index)
        is_marker = [level.lower() in MISSING_MARKERS for level in self.categories[name]]
        return np.array([*is_marker, True])[self.get_level_codes(x, name)]

    def get_level_codes(self, x: NDArray[np.float64], name: str) -> NDArray[np.intp]:
        """Return each encoded row's index in ``categories[name]``, or -1 if missing or unseen.

        With one or two categories, only a missing indicator can show that a row is in neither.
        """
        if name not in self.categories:
            raise InputError(f"Covariate {name!r} is not categorical, so it has no levels.")
        column_mask = self.source_indices == self.source_names.index(name)
        indices = np.flatnonzero(column_mask & ~self.missing_indicator_mask)
        if len(indices) == 0:
            codes = np.full(len(x), len(self.categories[name]) - 1)
        elif self.category_code_mask[indices[0]]:
            codes = x[:, indices[0]]
        elif len(indices) == 1:
            codes = x[:, indices[0]] == self._levels[indices[0]]
        else:
            codes = x[:, indices[0] : indices[-1] + 1] @ np.arange(1.0, len(indices) + 1) - 1
        return np.where(
            x[:, column_mask & self.missing_indicator_mask].any(axis=1), -1, codes
        ).astype(np.intp)

    def to_json(self) -> dict[str, Any]:
        """Return the encoder's state, as a saved model stores it."""
        return {
            "has_names": self.has_names,
            "columns": [spec.to_json() for spec in self.column_specs],
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        """Restore an encoder from the result of `to_json`."""
        encoder = cls()
        encoder._set_specs(list(map(ColumnSpec.from_json, state["columns"])), state["has_names"])
        return encoder

    def _set_specs(self, specs: list[ColumnSpec], has_names: bool) -> None:
        self.column_specs = specs
        self.has_names = has_names
        self.source_names: list[str] = [spec.name for spec in specs]
        self.categories: dict[str, list[str]] = {
            spec.name: spec.levels or [] for spec in specs if spec.kind == "category"
        }
        self.inferred_categories = [spec.name for spec in specs if spec.is_inferred]
        self.names_with_missing: list[str] = [spec.name for spec in specs if spec.has_missing]
        self._range_checker = RangeChecker(specs)
        self._label_to_code = {
            index: {level: float(code) for code, level in enumerate(spec.levels or [])}
            | {format_label(code): np.nan for code in spec.na_values or []}
            for index, spec in enumerate(specs)
            if spec.kind == "category"
        }
        self._numeric_indices = [j for j in range(len(specs)) if j not in self._label_to_code]
        self._na_values = {j: codes for j in self._numeric_indices if (codes := specs[j].na_values)}
        self._set_output_arrays()

    def _set_output_arrays(self) -> None:
        pairs = [
            (j, out) for j, spec in enumerate(self.column_specs) for out in spec.iter_outputs()
        ]
        outputs = [output for _, output in pairs]
        self.names = [output.name for output in outputs]
        self.source_indices = np.array([index for index, _ in pairs], dtype=np.intp)
        self.continuous_mask = np.array([output.is_continuous for output in outputs], dtype=bool)
        self.category_code_mask = np.array(
            [output.is_category_code for output in outputs], dtype=bool
        )
        self._fill_values = np.array([output.fill_value for output in outputs])
        self._offsets = np.array([output.offset for output in outputs])
        self._spans = np.array([output.span for output in outputs])
        self._levels = np.array([output.level for output in outputs])
        self._is_indicator = ~np.isnan(self._levels)
        self.missing_indicator_mask = np.isinf(self._levels)
        self._upper_bounds = np.where(self.continuous_mask | self.category_code_mask, np.inf, 1.0)
        self._lower_bounds = np.where(self.continuous_mask | self.category_code_mask, -np.inf, 0.0)

    def _encode_table(self, X: Any, report: ValidationReport) -> NDArray[np.float64]:
        table = Table(X)
        self._check_cell_count(table.n_rows)
        encoded, start = np.empty((table.n_rows, len(self.names))), 0
        if self.source_names:
            for raw_block in self._iter_blocks(table, self._find_input_indices(table), report):
                block = self._mask_na_values(raw_block)
                self._encode_block(block, encoded[start : start + len(block)], report)
                report.add_block(block)
                start += len(block)
        return encoded

    def _check_cell_count(self, row_count: int) -> None:
        if (cell_count := row_count * len(self.names)) <= MAX_CELLS:
            return
        widths = np.bincount(self.source_indices)
        # A numeric covariate takes at most two columns, including its missing indicator.
        widest = [self.source_names[j] for j in np.argsort(-widths, kind="stable") if widths[j] > 2]
        remedy = (
            f"The categories of {format_items(widest)} take {widths[widths > 2].sum():,} of the "
            "columns: merge the rare ones, leave those covariates out, or use fewer rows at a time."
            if widest
            else "Use fewer covariates, or fewer rows at a time."
        )
        raise SizeLimitError(
            f"Encoded, X has {row_count:,} rows of {len(self.names):,} columns, which is "
            f"{cell_count:,} cells ({cell_count * 8e-9:.1f} GB), and the limit is {MAX_CELLS:,}. "
            f"{remedy}"
        )

    def _find_input_indices(self, table: Table) -> list[int]:
        if self.has_names and table.names is not None:
            return find_columns(self.source_names, table.names, "X")
        if table.n_columns != len(self.source_names):
            raise InputError(
                f"X has {table.n_columns} features, but the model is expecting "
                f"{len(self.source_names)} features as input: one column for each in training."
            )
        return list(range(table.n_columns))

    def _iter_blocks(
        self, table: Table, indices: list[int], report: ValidationReport
    ) -> Iterator[NDArray[Any]]:
        """Yield blocks of rows, with the input columns as numbers and in training order."""
        step = max(_BLOCK_CELLS // max(len(self.names), 1), 256)
        starts = range(0, table.n_rows, step)
        if table.names is None and not self._label_to_code and table.cells().dtype.kind in "biuf":
            yield from (table.cells()[start : start + step] for start in starts)
        elif (block := self._convert_rowwise(table, indices)) is not None:
            yield block
        else:
            columns = [
                self._convert_column(table.column(table_index), source_index, report)
                for source_index, table_index in enumerate(indices)
            ]
            for start in starts:
                yield np.array([column[start : start + step] for column in columns], float).T

    def _convert_rowwise(self, table: Table, indices: list[int]) -> NDArray[np.float64] | None:
        """Convert a small table of numbers and known categories in one pass, or return None."""
        if table.n_rows > _MAX_ROWWISE_ROWS:
            return None
        with suppress(KeyError, ValueError):
            cells = table.cells()[:, indices]
            numbers = cells[:, self._numeric_indices]
            if NUMERIC_CELL_TYPES.issuperset(map(type, numbers.flat)):
                block = np.empty(cells.shape)
                block[:, self._numeric_indices] = numbers
                for index, codes in self._label_to_code.items():
                    block[:, index] = [codes[format_label(cell)] for cell in cells[:, index]]
                return block
        return None

    def _convert_column(self, column: Any, index: int, report: ValidationReport) -> NDArray[Any]:
        """Return input column `index` as numbers, and record its invalid cells in `report`."""
        spec = self.column_specs[index]
        subject = f"Covariate {spec.name!r}"
        if spec.kind != "category" and (numbers := get_native_numbers(column, subject)) is not None:
            return numbers
        labels = read_labels(column, subject)
        if spec.kind == "category":
            invalid_cells, fallback = report.unseen, UNSEEN_CODE
            values = [self._get_category_code(index, level) for level in labels.levels]
        else:
            invalid_cells, fallback = report.non_numeric, np.nan
            values = parse_levels(labels, yes_no=spec.kind == "constant" or spec.levels == [0, 1])
        if None in values:
            is_invalid = [value is None for value in values]
            invalid_cells[index].add_levels(labels, is_invalid, report.row_count)
        return labels.map_levels(fallback if value is None else value for value in values)

    def _get_category_code(self, index: int, level: str) -> float | None:
        """Return the code of `level` in input column `index`: NaN if missing, None if unseen."""
        # An inferred category was parsed as a number in training, so "01234" is the level "1234".
        if self.column_specs[index].is_inferred and (number := parse_number(level)) is not None:
            return (
                np.nan if np.isnan(number) else self._label_to_code[index].get(format_label(number))
            )
        return self._label_to_code[index].get(level)

    def _mask_na_values(self, block: NDArray[Any]) -> NDArray[Any]:
        """Return `block` with NaN for the declared codes, without modifying the user's array."""
        if self._na_values:
            block = block.astype(np.float64)
            for index, codes in self._na_values.items():
                block[match_codes(block[:, index], codes), index] = np.nan
        return block

    def _encode_block(
        self, block: NDArray[Any], out: NDArray[np.float64], report: ValidationReport
    ) -> None:
        out[...] = block[:, self.source_indices]
        is_missing = None
        if not np.isfinite(out).all():
            for index in set(self.source_indices[np.isinf(out).any(axis=0)].tolist()):
                row_indices = report.row_count + np.flatnonzero(np.isinf(block[:, index]))
                report.infinite[index].add_cells(row_indices, ())
            is_missing = np.isnan(out)
        if not self.continuous_mask.all():
            matches_level = out == self._levels
            out -= self._offsets
            out /= self._spans
            np.clip(out, self._lower_bounds, self._upper_bounds, out=out)
            np.copyto(out, matches_level, where=self._is_indicator)
        if is_missing is not None:
            np.copyto(out, self._fill_values, where=is_missing)


def _check_column_count(column_count: int, subject: str) -> None:
    if column_count > MAX_COLUMNS:
        raise SizeLimitError(
            f"{subject} {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use fewer covariates or categories."
        )
