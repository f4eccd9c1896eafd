"""Read delimited text: detect the separator and the header row, then stream the data rows."""

import re
import warnings
from collections.abc import Iterable, Iterator, Set
from itertools import chain
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from nnci.exceptions import FileFormatError, FileWarning
from nnci.io import limits
from nnci.io.column import Column, compute_nonempty_mask
from nnci.io.csv_parser import (
    parse_block,
    parse_ragged_rows,
    raise_unclosed_quote,
    select_multiline_columns,
)
from nnci.io.header import find_header
from nnci.io.text_blocks import count_line_breaks, read_blocks, read_first_lines

SAMPLE_ROWS = 500
_SEPARATORS = ",;\t|"


def read_delimited(
    text: TextIO, expected: Set[str], *, whole: bool
) -> Iterator[tuple[list[Column], str]]:
    """Yield each batch's string columns and the separator. With ``whole``, yield one batch."""
    lines = read_first_lines(text, SAMPLE_ROWS)
    separator, names, data_start = _detect_layout(lines, expected)
    blocks = read_blocks(text, len(names), len(lines))
    first_block = b"".join(lines[data_start:]) + next(blocks, b"")
    tables = _parse_blocks(chain([first_block], blocks), separator, names, data_start)
    for table in [_concatenate_tables(tables)] if whole else tables:
        yield [Column(*column) for column in zip(names, table.columns, strict=True)], separator


def _detect_layout(lines: list[bytes], expected: Set[str]) -> tuple[str, list[str], int]:
    """Return the separator, the column names and the index of the first data line."""
    sample = b"".join(lines)
    candidates = []
    for separator in _SEPARATORS:
        rows, line_indices = parse_ragged_rows(sample, separator)
        score, index = find_header(rows, expected)
        if not score:
            raise FileFormatError("It contains no table.")
        candidates.append((score, separator, rows[index], line_indices[index : index + 2]))
    _, separator, names, (start, stop) = max(candidates, key=lambda candidate: candidate[0])
    limits.check_shape(len(names))
    _, remainder, _ = parse_block(b"".join(lines[start:stop]), separator, len(names), start)
    if remainder:
        raise_unclosed_quote(start + 1)
    return separator, [name.lstrip(" ") for name in names], stop


def _parse_blocks(
    blocks: Iterable[bytes], separator: str, names: list[str], line_offset: int
) -> Iterator[Any]:
    """Yield a table for each block. A row that spans two blocks is parsed with the second."""
    remainder, has_warned = b"", False
    for block in blocks:
        block = remainder + block
        table, remainder, is_multiline = parse_block(block, separator, len(names), line_offset)
        line_offset += count_line_breaks(block) - count_line_breaks(remainder)
        limits.check_row_size(len(remainder), line_offset + 1)
        if is_multiline and not has_warned:
            has_warned = _warn_about_quoted_rows(table, names, separator)
        yield _drop_empty_rows(table)
    if remainder:
        raise_unclosed_quote(line_offset + 1)


def _concatenate_tables(tables: Iterable[Any]) -> Any:
    parts, row_count = [], 0
    for table in tables:
        parts.append(table)
        row_count += len(table)
        limits.check_shape(table.num_columns, table.num_columns * row_count)
    return pa.concat_tables(parts)


def _warn_about_quoted_rows(table: Any, names: list[str], separator: str) -> bool:
    """Warn if a multiline cell has the separator counts of whole rows; return whether one does.

    Two unintended quotes in one column, such as ditto marks, are valid CSV for such a cell.
    """
    for index, cells in select_multiline_columns(table).items():
        row_separator_counts = (len(names) - 1 - index, index)
        for cell in cells.filter(pc.match_substring_regex(cells, "[\r\n]")).unique().to_pylist():
            first_line, *_, last_line = re.split("[\r\n]", cell)
            if (first_line.count(separator), last_line.count(separator)) == row_separator_counts:
                warnings.warn(
                    f"In column {names[index]!r}, the quoted cell that starts {cell[:40]!r} looks "
                    "like several rows, but counts as one. If they are rows, remove the quotes.",
                    FileWarning,
                    stacklevel=2,
                )
                return True
    return False


def _drop_empty_rows(table: Any) -> Any:
    nonempty_mask = pa.repeat(False, len(table))
    for cells in table.columns:
        nonempty_mask = pc.or_(nonempty_mask, compute_nonempty_mask(cells))
        if pc.all(nonempty_mask).as_py():
            return table
    return table.filter(nonempty_mask)
