"""Parse a block of delimited text with Arrow, and validate its rows and quotes.

The input has no NUL characters (``text_blocks`` rejects them), so NUL is used as a marker.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nnci.exceptions import FileFormatError
from nnci.io.text_blocks import count_line_breaks

_LINE_BREAK = r"\r\n?|\n"


@dataclass(frozen=True)
class Records:
    """Arrow's parse of a block. A record is one row, which may span several lines.

    Attributes
    ----------
    table : pyarrow.Table
        The records that have the requested column count, as strings. Empty lines are included.
    ragged_rows : list of pyarrow.csv.InvalidRow
        The other records. Their ``number`` is the record index plus 1.
    """

    table: Any
    ragged_rows: list[Any]

    def __len__(self) -> int:
        return len(self.table) + len(self.ragged_rows)

    @cached_property
    def table_indices(self) -> Any:
        """The record index of each row of ``table``."""
        return np.delete(np.arange(len(self)), [row.number - 1 for row in self.ragged_rows])

    @cached_property
    def line_indices(self) -> list[int]:
        """The index of each record's first line, followed by the total line count."""
        line_counts = np.ones(len(self), dtype=np.int64)
        for cells in select_multiline_columns(self.table).values():
            break_counts = pc.count_substring_regex(cells, _LINE_BREAK).fill_null(0)
            line_counts[self.table_indices] += break_counts.to_numpy()
        for row in self.ragged_rows:
            line_counts[row.number - 1] += count_line_breaks(row.text.encode())
        return [0, *line_counts.cumsum().tolist()]


def parse_ragged_rows(content: bytes, separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the cells of every record, without validation, and ``Records.line_indices``."""
    records = _parse_records(_insert_markers(content, separator), separator, 1)
    tables = [(records.table_indices.tolist(), records.table)]
    for column_count in {row.actual_columns for row in records.ragged_rows}:
        group = [row for row in records.ragged_rows if row.actual_columns == column_count]
        group_content = "\n".join(row.text for row in group).encode()
        table = _parse_records(group_content, separator, column_count).table
        tables.append(([row.number - 1 for row in group], table))
    rows: list[list[str]] = [[] for _ in range(len(records))]
    for indices, table in tables:
        columns = [cells.to_pylist() for cells in _remove_markers(table, separator).columns]
        for index, *cells in zip(indices, *columns, strict=True):
            rows[index] = [cell or "" for cell in cells]
    return rows, records.line_indices


def parse_block(
    block: bytes, separator: str, column_count: int, line_offset: int
) -> tuple[Any, bytes, bool]:
    """Parse the complete rows of ``block``, which follows ``line_offset`` lines of its file.

    Returns a table of strings, the unparsed lines of a last row that ends inside a quoted cell,
    and whether the table may have multiline cells. Raises FileFormatError for a ragged row or a
    malformed multiline cell.
    """
    content = _insert_markers(block, separator)
    has_markers = b"\0" in content
    # Arrow accepts an unclosed quote at the end of its input. The sentinel line is a record of
    # its own, with one cell too many, only if every quote is closed.
    sentinel = "\0" + separator * column_count
    content += (b"" if content.endswith((b"\n", b"\r")) else b"\n") + sentinel.encode()
    records = _parse_records(content, separator, column_count)
    last_index = len(records) - 1
    ragged_rows = [row for row in records.ragged_rows if row.number <= last_index]
    table = records.table[: last_index - len(ragged_rows)]
    is_multiline = b'"' in content and count_line_breaks(content) != last_index
    remainder = b""
    if is_multiline:
        remainder = b"".join(block.splitlines(keepends=True)[records.line_indices[last_index] :])
        if (row_index := _find_malformed_row(table, content)) is not None:
            line_index = records.line_indices[records.table_indices[row_index]]
            raise_unclosed_quote(line_offset + line_index + 1)
    for row in ragged_rows:
        if row.text.strip(f"{separator} \t\r\n\x1a\0"):  # \x1a is the DOS end-of-file character.
            line_number = line_offset + records.line_indices[row.number - 1] + 1
            _raise_ragged_row(row, separator, line_number)
    return _remove_markers(table, separator) if has_markers else table, remainder, is_multiline


def select_multiline_columns(table: Any) -> dict[int, Any]:
    """Return the string columns that may contain a line break, by index.

    Searching the data buffers is much faster than matching each cell.
    """
    columns = {}
    for index, cells in enumerate(table.columns):
        data = b"".join(chunk.buffers()[2] or b"" for chunk in cells.chunks)
        if b"\n" in data or b"\r" in data:
            columns[index] = cells
    return columns


def raise_unclosed_quote(line_number: int) -> NoReturn:
    """Raise FileFormatError for an unclosed quote in the row that starts at ``line_number``."""
    raise FileFormatError(
        f"A quote isn't closed in the row that starts on line {line_number:,}. End the cell with "
        "a quote, and double any quote inside it."
    )


def _raise_ragged_row(row: Any, separator: str, line_number: int) -> NoReturn:
    content = row.text.encode()
    table = _parse_records(content, separator, row.actual_columns).table
    if _find_malformed_row(table, content) is not None:
        raise_unclosed_quote(line_number)
    text = _remove_markers(pa.table({"text": [row.text]}), separator)["text"][0].as_py()
    raise FileFormatError(
        f"The header has {row.expected_columns} columns, but this row has {row.actual_columns}: "
        f"{text[:80]!r} (line {line_number:,}). Remove notes and totals, and quote any cell that "
        f"contains {separator!r}."
    )


def _parse_records(content: bytes, separator: str, column_count: int) -> Records:
    ragged_rows = []

    def collect_ragged_row(row: Any) -> str:
        ragged_rows.append(row)
        return "skip"

    keys = [str(index) for index in range(column_count)]  # Header names may be repeated or empty.
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content or b"\n"),
        pyarrow.csv.ReadOptions(column_names=keys, block_size=len(content) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged_row,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return Records(table, ragged_rows)


def _find_malformed_row(table: Any, content: bytes) -> int | None:
    """Return the first row index with a multiline cell that ``content`` doesn't quote in full.

    Arrow closes an unclosed quote at the opening quote of a later row's cell, which merges the
    rows between them. Quoting such a cell again does not reproduce the input.
    """
    row_indices = []
    for cells in select_multiline_columns(table).values():
        is_multiline = pc.match_substring_regex(cells, _LINE_BREAK).fill_null(False)
        offset = 0
        multiline_cells = cells.filter(is_multiline).to_pylist()
        for row_index, cell in zip(np.flatnonzero(is_multiline), multiline_cells, strict=True):
            quoted_prefix = '"' + cell.rstrip(" \0").replace('"', '""')
            offset = content.find(quoted_prefix.encode(), offset) + 1
            if not offset:
                row_indices.append(int(row_index))
                break
    return min(row_indices, default=None)


def _insert_markers(content: bytes, separator: str) -> bytes:
    """Rewrite two cell forms for which Arrow has no option. ``_remove_markers`` is the inverse.

    Both substitutions are reversible inside a quoted cell, so neither tracks the quoting state.
    """
    if b'"' not in content:
        return content
    if b' "' in content:
        # Arrow opens a quote only at the start of a cell, so move the padding before the separator.
        content = content.lstrip(b" ") if content.lstrip(b" ").startswith(b'"') else content
        padded_quote = f'({_LINE_BREAK}|[{separator}])( +)"'
        content = re.sub(padded_quote.encode(), b'\0\\2\0\\1"', content)
    # Arrow drops the quotes of a cell such as `"big" pipe`, unless a character precedes them.
    partial_quote = f'"(?<![^{separator}\r\n]")[^"{separator}\r\n]*+" *+[^"{separator}\r\n\0]'
    return re.sub(partial_quote.encode(), b"\0\\g<0>", content)


def _remove_markers(table: Any, separator: str) -> Any:
    columns = []
    for cells in table.columns:
        if pc.any(pc.match_substring(cells, "\0")).as_py():
            moved_padding = rf"\x00( +)\x00({_LINE_BREAK}|[{separator}])"
            cells = pc.replace_substring_regex(cells, moved_padding, r"\2\1")
            cells = pc.replace_substring_regex(cells, r"\x00( +\x00)?", "")
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        columns.append(cells)
    return pa.table(columns, names=table.column_names)
