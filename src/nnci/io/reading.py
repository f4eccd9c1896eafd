"""Read a file of any supported format into ``FileTable`` batches."""

import io
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nnci.exceptions import FileFormatError, InputError
from nnci.io import readstat
from nnci.io.column import Column, compute_nonempty_mask
from nnci.io.decompression import open_decompressed, read_decompressed, split_suffixes
from nnci.io.delimited import read_delimited
from nnci.io.header import clean_name, normalize_names
from nnci.io.table import FileTable

_EXCEL_SUFFIXES = (".xlsx", ".xlsm")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED_SUFFIXES = (
    *(".xls", ".xlsb", ".ods", ".numbers"),
    *(".por", ".rds", ".rdata", ".json", ".7z"),
)


def read_table(path: str | Path, **options: Any) -> FileTable:
    """Read a whole file as one table.

    Parameters
    ----------
    path : str or Path
        The file to read.
    **options
        Keyword arguments of ``read_batches``, except ``whole``.

    Returns
    -------
    FileTable
        The file's columns, in their stored types.

    Raises
    ------
    FileFormatError
        If the file is truncated, malformed, empty or in an unsupported format.
    SizeLimitError
        If the file exceeds a limit in ``nnci.io.limits``.
    """
    (table,) = read_batches(path, whole=True, **options)
    return table


def read_batches(
    path: str | Path,
    *,
    expected: Collection[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    all_columns: bool = True,
    whole: bool = False,
) -> Iterator[FileTable]:
    """Read a delimited text, Excel, Parquet, Stata, SPSS or SAS file, compressed or not.

    Parameters
    ----------
    path : str or Path
        The file to read. Its suffixes determine the format and the compression.
    expected : collection of str, default=()
        Column names, in any letter case, that identify the worksheet and the header row.
    encoding : str, optional
        The text encoding. By default, UTF-8 for delimited text and the file's own otherwise.
    decimal : {".", ","}, optional
        The decimal mark. By default, it is inferred from the columns that are used.
    sheet : str, optional
        The name of the Excel worksheet.
    all_columns : bool, default=True
        If False, columns that are not ``expected`` may be returned as nulls.
    whole : bool, default=False
        Yield one batch, whatever the format.

    Yields
    ------
    FileTable
        A few megabytes of rows for delimited text and Parquet, and all rows for other formats.

    Raises
    ------
    FileFormatError
        If the file is truncated, malformed, empty or in an unsupported format.
    SizeLimitError
        If the file exceeds a limit in ``nnci.io.limits``.
    InputError
        If ``decimal`` or ``sheet`` is invalid.
    """
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    names, row_offset = {clean_name(name) for name in expected}, 0
    whole = whole or not path.is_file()  # Inferring the decimal mark can't reread a pipe.
    template = FileTable(path.name, [], [], decimal, is_whole=whole)
    with _translate_errors(path, encoding):
        for table in _read_format(path, template, names, encoding, sheet, all_columns):
            table.columns, table.row_offset = (
                _assign_default_names(table.columns, names),
                row_offset,
            )
            if table.columns and len(table):
                table.names = normalize_names((column.name for column in table.columns), names)
                row_offset += len(table)
                yield table
    if not row_offset:
        raise FileFormatError(f"{path.name} has no rows of data.")


def _read_format(
    path: Path,
    template: FileTable,
    names: Set[str],
    encoding: str | None,
    sheet: str | None,
    all_columns: bool,
) -> Iterator[FileTable]:
    """Yield a copy of ``template`` for each batch from the reader of the file's format."""
    (suffix, compression_suffixes), whole = split_suffixes(path), template.is_whole
    if sheet is not None and suffix not in _EXCEL_SUFFIXES:
        raise InputError("--sheet applies only to an Excel workbook.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise FileFormatError(
            f"The {suffix} format is not supported. Save it as CSV, TSV, Parquet, Excel (.xlsx), "
            "Stata, SPSS or SAS."
        )
    if suffix in _EXCEL_SUFFIXES:
        from nnci.io.excel import read_excel

        columns = read_excel(read_decompressed(path), names, sheet)
        yield replace(template, columns=columns, is_whole=True)
    elif suffix in readstat.FORMATS:
        columns = readstat.read_statistical_file(read_decompressed(path), suffix, encoding)
        yield replace(template, columns=columns, is_whole=True)
    elif suffix in _PARQUET_SUFFIXES:
        from nnci.io.parquet import read_parquet

        # Parquet needs random access, which a decompressed stream doesn't provide.
        in_memory = whole or compression_suffixes
        source = pa.BufferReader(read_decompressed(path)) if in_memory else pa.OSFile(str(path))
        with source:
            batches = read_parquet(source, None if all_columns else names, whole=whole)
            for columns, index, metadata in batches:
                yield replace(template, columns=columns, index_columns=index, metadata=metadata)
    else:
        with open_decompressed(path, whole=whole) as stream:
            text = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
            for columns, separator in read_delimited(text, names, whole=whole):
                yield replace(template, columns=columns, separator=separator)


@contextmanager
def _translate_errors(path: Path, encoding: str | None) -> Iterator[None]:
    """Prefix errors with the file name, and convert library errors to FileFormatError."""
    prefix = f"Can't read {path.name}:"
    try:
        yield
    except MemoryError, ImportError:
        raise
    except InputError as error:
        raise type(error)(f"{prefix} {error}") from error
    except UnicodeError:
        raise FileFormatError(
            f"{prefix} it isn't {encoding or 'utf-8'} text. Save it as UTF-8, or specify its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except EOFError as error:
        raise FileFormatError(f"{prefix} The file is truncated. {error}") from error
    except Exception as error:  # The libraries' errors for corrupt input share no other base class.
        raise FileFormatError(f"{prefix} {error}") from error


def _assign_default_names(columns: list[Column], expected: Set[str]) -> list[Column]:
    """Name each unnamed column "column N", or drop it if it is empty and not ``expected``."""
    return [
        column if column.name.strip() else replace(column, name=f"column {number}")
        for number, column in enumerate(columns, start=1)
        if column.name.strip()
        or f"column {number}" in expected
        or pc.any(compute_nonempty_mask(column.cells)).as_py()
    ]
