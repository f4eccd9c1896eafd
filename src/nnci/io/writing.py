"""Write result tables atomically, as CSV, TSV or Parquet, without overwriting an input."""

import json
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnci._blocks import rebatch_rows
from nnci._files import atomic_write, atomic_write_directory
from nnci._formulas import escape_formulas
from nnci.exceptions import FileWarning, InputError
from nnci.io.column import decode_extension, is_text
from nnci.io.table import FileTable

TEXT_BATCH_ROWS = 2**13
ROW_GROUP_SIZE = 2**17
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Arrow casts these types to text without loss.
_CASTABLE_TYPE_CHECKS = (
    *(pa.types.is_integer, pa.types.is_float32, pa.types.is_float64, pa.types.is_decimal),
    *(pa.types.is_boolean, pa.types.is_date, pa.types.is_time, pa.types.is_timestamp),
)


def check_output_file(path: Path | None, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Check that a table can be written to ``path``, before computing it.

    Parameters
    ----------
    path : Path or None
        The output file, or None for standard output.
    overwrite : bool
        Whether an existing file may be replaced.
    inputs : iterable of Path
        The command's input files, which are never replaced.

    Raises
    ------
    InputError
        If the suffix is unsupported, the directory is absent, or the file may not be replaced.
    """
    if path is None:
        return
    if path.suffix.lower() not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"--out must end in .csv, .tsv or .parquet, unlike {path.name!r}.")
    if not path.parent.is_dir():
        raise InputError(f"The directory {path.parent} doesn't exist.")
    _check_replaceable([path], overwrite, inputs)


def open_result_directory(
    directory: Path, names: Sequence[str], overwrite: bool, inputs: Iterable[Path] = ()
) -> AbstractContextManager[Path]:
    """Open a temporary directory whose files move into ``directory`` once all are written.

    Parameters
    ----------
    directory : Path
        The output directory, which is created if necessary.
    names : sequence of str
        The names of the output files, in the order in which they are moved.
    overwrite : bool
        Whether existing files may be replaced.
    inputs : iterable of Path, default=()
        The command's input files, which are never replaced.

    Returns
    -------
    context manager of Path
        The temporary directory.

    Raises
    ------
    InputError
        If an output file exists and may not be replaced.
    """
    _check_replaceable([directory / name for name in names], overwrite, inputs)
    return atomic_write_directory(directory, names, overwrite=overwrite)


def check_name_conflicts(names: Sequence[str], added_names: Sequence[str]) -> None:
    """Check that no input column has the name of an output column.

    Parameters
    ----------
    names, added_names : sequence of str
        The names of the copied input columns, and of the columns that the command adds.

    Raises
    ------
    InputError
        If a name is in both.
    """
    for name in added_names:
        if name in names:
            raise InputError(f"The result has its own column {name!r}. Rename the input column.")


def write_table(table: Any, added_columns: Mapping[str, Any], path: Path | None) -> None:
    """Write a table with additional columns.

    Parameters
    ----------
    table : FileTable or pyarrow.Table
        The first columns.
    added_columns : mapping of str to array-like of shape (n_rows,)
        The columns to append.
    path : Path or None
        The output file, as for ``write_batches``.
    """
    if isinstance(table, FileTable):
        table = table.to_arrow(parse_numbers=_get_separator(path) is None)
    write_batches([append_columns(table, added_columns)], path)


def append_columns(table: Any, added_columns: Mapping[str, Any]) -> Any:
    """Append columns to an Arrow table.

    Parameters
    ----------
    table : pyarrow.Table
        The first columns.
    added_columns : mapping of str to array-like of shape (n_rows,)
        The columns to append. NaN becomes null.

    Returns
    -------
    pyarrow.Table
    """
    for name, values in added_columns.items():
        table = table.append_column(name, pa.array(values, from_pandas=True))
    return table


def write_batches(tables: Iterable[Any], path: Path | None) -> None:
    """Write batches of rows as one table. The output doesn't depend on the batch boundaries.

    Parameters
    ----------
    tables : iterable of pyarrow.Table
        The batches, which share a schema.
    path : Path or None
        The output file, whose suffix determines the format, or None for CSV on standard output.
    """
    with nullcontext(sys.stdout.buffer) if path is None else atomic_write(path) as stream:
        if separator := _get_separator(path):
            _write_delimited(tables, stream, separator)
        else:
            _write_parquet(tables, stream)


def _get_separator(path: Path | None) -> str | None:
    return "," if path is None else _SEPARATORS.get(path.suffix.lower())


def _check_replaceable(paths: Sequence[Path], overwrite: bool, inputs: Iterable[Path]) -> None:
    existing = [path for path in paths if path.exists()]
    for input_path in inputs:
        for path in filter(input_path.samefile, existing):
            raise InputError(f"{path} is this command's input. Choose another --out.")
    if existing and not overwrite:
        raise InputError(f"{existing[0]} already exists. Choose another --out, or add --overwrite.")


def _write_parquet(tables: Iterable[Any], stream: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    row_groups = rebatch_rows(tables, ROW_GROUP_SIZE, pa.concat_tables)
    first = next(row_groups)
    names = _deduplicate_names(first.column_names)
    fields = [field.with_name(name) for field, name in zip(first.schema, names, strict=True)]
    # The pandas metadata refers to columns by name, so renaming invalidates it.
    schema = pa.schema(fields, first.schema.metadata if names == first.column_names else None)
    with ParquetWriter(stream, schema) as writer:
        for row_group in chain([first], row_groups):
            # Chunks are combined because they determine page boundaries. Dictionary columns are
            # exempt, since the combined dictionary could overflow their index type.
            columns = [
                cells
                if pa.types.is_dictionary(cells.type)
                else pa.table([cells], [""]).combine_chunks()[0]
                for cells in row_group.columns
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _deduplicate_names(names: list[str]) -> list[str]:
    """Suffix each repeated name with its column number, since Parquet readers need unique names."""
    unique_names: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        if name in unique_names:
            message = f"Column {number} repeats the name {name!r}, so it is renamed."
            warnings.warn(message, FileWarning, stacklevel=2)
        while name in unique_names:
            name = f"{name} (column {number})"
        unique_names[name] = None
    return list(unique_names)


def _write_delimited(tables: Iterable[Any], stream: BinaryIO, separator: str) -> None:
    for index, table in enumerate(rebatch_rows(tables, TEXT_BATCH_ROWS, pa.concat_tables)):
        if index == 0:
            header = [pa.array([name]) for name in table.column_names]
            stream.write(_format_rows(header, separator))
        if len(table):
            columns = [cells.combine_chunks() for cells in table.columns]
            stream.write(_format_rows(columns, separator))


def _format_rows(columns: list[Any], separator: str) -> Any:
    """Return the rows as a buffer with minimal quoting. Arrow's writer quotes all text or none."""
    texts = []
    for cells in map(_prepare_text_column, columns):
        if is_text(cells):
            needs_quotes = pc.match_substring_regex(cells, f'["\r\n{separator}]')
            if pc.any(needs_quotes).as_py():
                quoted = _join_strings('"', pc.replace_substring(cells, '"', '""'), '"')
                cells = pc.if_else(needs_quotes, quoted, cells)
        texts.append(cells.cast(pa.large_string()))
    lines = _join_strings(*texts[:-1], _join_strings(texts[-1], "\n"), separator=separator)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _join_strings(*parts: Any, separator: str = "") -> Any:
    """Concatenate string arrays and scalars element-wise, with nulls as empty strings."""
    arguments = [
        pa.scalar(part, pa.large_string()) if isinstance(part, str) else part
        for part in (*parts, separator)
    ]
    return pc.binary_join_element_wise(*arguments, null_handling="replace")


def _prepare_text_column(cells: Any) -> Any:
    """Return ``cells`` unchanged if Arrow can cast them to text, or else as escaped text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    cells = decode_extension(cells)
    if any(has_type(cells.type) for has_type in _CASTABLE_TYPE_CHECKS):
        return cells
    if isinstance(cells.type, pa.ExtensionType):  # For example, pandas periods.
        cells = pa.array(cells.to_pandas().astype("string"))
    elif not is_text(cells):
        cells = pa.array(
            [None if cell is None else _format_cell(cell) for cell in cells.to_pylist()]
        )
    text = pd.Series(pd.arrays.ArrowExtensionArray(cells.cast(pa.large_string())), copy=False)
    return pa.array(escape_formulas(text))


def _format_cell(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=_format_cell, ensure_ascii=False)
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
