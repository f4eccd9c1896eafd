"""Read Excel workbooks with calamine."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from types import NoneType
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nnci.exceptions import FileFormatError, InputError, SizeLimitError
from nnci.inputs.columns import format_items
from nnci.io import limits
from nnci.io.column import Column
from nnci.io.header import MAX_HEADER_CANDIDATES, find_header

# calamine exposes neither formulas nor a worksheet's dimensions before it allocates the cells.
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c\b(?=[^>]* r="([A-Z]+)(\d+)")([^>]*)>\s*<(?:\w+:)?f\b[^>]*?'
    rb"(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)


@dataclass(frozen=True)
class _Worksheet:
    """A worksheet whose ``rows`` start at cell A1, with the result of ``find_header``."""

    title: str
    rows: list[list[Any]]
    header_index: int
    header_score: tuple[int, ...]
    merged_ranges: list[tuple[tuple[int, int], tuple[int, int]]]
    xml: bytes


def read_excel(content: bytes, expected: Set[str], title: str | None) -> list[Column]:
    """Return the columns of the worksheet ``title``, or of the one with the ``expected`` names."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    byte_count = sum(member.file_size for member in archive.infolist())
    limits.check_byte_count(byte_count)
    limits.check_compression_ratio(byte_count, len(content))
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet = _select_worksheet(workbook, archive, expected, title)
    if not sheet.header_score:
        raise FileFormatError("It contains no table.")
    body_indices = range(sheet.header_index + 1, len(sheet.rows))
    row_indices = [index for index in body_indices if _has_content(sheet.rows[index])]
    rows = [sheet.rows[index] for index in (sheet.header_index, *row_indices)]
    columns = [
        _build_column(_format_cell(name), cells, row_indices)
        for name, *cells in zip(*rows, strict=True)
    ]
    recalculates_on_load = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    for index, message in (
        *_find_merged_cells(sheet, set(row_indices)),
        *_find_uncached_formulas(sheet, recalculates_on_load),
    ):
        if index < len(columns):
            columns[index] = replace(columns[index], error_message=message)
    return columns


def _select_worksheet(
    workbook: Any, archive: zipfile.ZipFile, expected: Set[str], title: str | None
) -> _Worksheet:
    """Prefer the most ``expected`` names, then a non-empty worksheet, then a visible one."""
    is_visible = {
        metadata.name: metadata.visible == SheetVisibleEnum.Visible
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet
    }
    if title is not None and title not in is_visible:
        raise InputError(f"It has no sheet {title!r}, only {format_items(is_visible, 12)}.")
    best_sheets: list[_Worksheet] = []
    best_score = (-1, False, False)
    for name in is_visible if title is None else [title]:
        sheet = _load_worksheet(workbook, name, _read_worksheet_xml(archive, name), expected)
        match_count = sheet.header_score[0] if sheet.header_score else 0
        score = (match_count, bool(sheet.header_score), is_visible[name])
        if score > best_score:
            best_sheets, best_score = [sheet], score
        elif score == best_score:
            best_sheets.append(sheet)
    if len(best_sheets) > 1:
        titles = format_items(sheet.title for sheet in best_sheets)
        raise InputError(f"The table could be on the sheets {titles}. Select one with --sheet.")
    return best_sheets[0]


def _read_worksheet_xml(archive: zipfile.ZipFile, title: str) -> bytes:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == title)
    relationship_id = next(value for name, value in attributes.items() if name.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(
        item.attrib["Target"] for item in relationships if item.get("Id") == relationship_id
    )
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _load_worksheet(workbook: Any, title: str, xml: bytes, expected: Set[str]) -> _Worksheet:
    if dimension := _DIMENSION.search(xml, 0, 10_000):
        letters, row_number = dimension.groups()
        if (_parse_column_letters(letters) + 1) * int(row_number) > limits.MAX_SHEET_CELLS:
            raise SizeLimitError(
                f"The sheet {title!r} extends to cell {(letters + row_number).decode()}, and the "
                f"limit is {limits.MAX_SHEET_CELLS:,} cells. Delete the rows and columns beyond "
                "the table, or save it as CSV."
            )
    has_merged_cells = xml.find(b"mergeCell", xml.rfind(b"sheetData")) > 0
    sheet = workbook.get_sheet_by_name(title, load_merged_cells=has_merged_cells)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    sample = [list(map(_format_cell, row)) for row in rows[: 2 * MAX_HEADER_CANDIDATES]]
    header_score, header_index = find_header(sample, expected)
    merged_ranges = sheet.merged_cell_ranges if has_merged_cells else []
    return _Worksheet(title, rows, header_index, header_score, merged_ranges, xml)


def _build_column(name: str, cells: Sequence[Any], row_indices: list[int]) -> Column:
    types = set(map(type, cells)) - {NoneType}
    if types == {date, datetime}:  # calamine returns a date for a timestamp at midnight.
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    elif types <= {int, float}:
        numbers = pa.array(cells, pa.float64())
        values = numbers.drop_null().to_numpy()
        is_integer = len(values) and ((values == values.round()) & (np.abs(values) <= 2**53)).all()
        return Column(name, numbers.cast(pa.int64()) if is_integer else numbers)
    elif len(types) > 1 or CellError in types:
        return _build_mixed_column(name, cells, row_indices)
    return Column(name, pa.array(cells))


def _build_mixed_column(name: str, cells: Sequence[Any], row_indices: list[int]) -> Column:
    texts = [_format_cell(cell) or None for cell in cells]
    number_mask = np.array([type(cell) in (int, float) for cell in cells])
    error_mask = [isinstance(cell, CellError) for cell in cells]
    # #N/A denotes a missing value; every other error value is a failed formula.
    error_messages = (
        f"contains the error {text} in row {row_index + 1:,}. Correct it, or clear the cell"
        for text, is_error, row_index in zip(texts, error_mask, row_indices, strict=True)
        if is_error and text != "#N/A"
    )
    return Column(
        name,
        pa.array(texts, pa.string()),
        numeric_text=pa.array(texts, pa.string(), mask=~number_mask),
        missing_mask=pa.array(error_mask),
        error_message=next(error_messages, ""),
    )


def _find_merged_cells(sheet: _Worksheet, row_indices: set[int]) -> Iterator[tuple[int, str]]:
    """Yield the index and an error message of each column with merged data cells.

    A merged range stores one value, which could be either each cell's value or their total.
    """
    for (top, left), (bottom, right) in sorted(sheet.merged_ranges, reverse=True):
        if row_indices.isdisjoint(range(top, min(bottom + 1, len(sheet.rows)))):
            continue
        if any(map(_format_cell, sheet.rows[top][left : left + 1])):
            location = f"rows {top + 1:,} to {bottom + 1:,}" if bottom > top else f"row {top + 1:,}"
            message = f"has merged cells in {location}. Unmerge them, and give each cell its value"
            yield from ((index, message) for index in range(left, right + 1))


def _find_uncached_formulas(
    sheet: _Worksheet, recalculates_on_load: bool
) -> Iterator[tuple[int, str]]:
    """Yield the index and an error message of each column with an unevaluated formula.

    Libraries that don't evaluate formulas save either no value or 0 for every formula.
    """
    if b"f>" not in sheet.xml:
        return
    first_empty_rows: dict[bytes, int] = {}
    first_zero_rows: dict[bytes, int] = {}
    evaluated_columns = set()
    for letters, row_number, attributes, value in _FORMULA.findall(sheet.xml):
        if int(row_number) <= sheet.header_index + 1:
            continue
        if not value and b't="str"' not in attributes:
            first_empty_rows.setdefault(letters, int(row_number))
        elif value == b"0" and recalculates_on_load:
            first_zero_rows.setdefault(letters, int(row_number))
        else:
            evaluated_columns.add(letters)
    for letters in evaluated_columns:
        first_zero_rows.pop(letters, None)
    for letters, row_number in (first_zero_rows | first_empty_rows).items():
        yield (
            _parse_column_letters(letters),
            f"has a formula with no saved value, in cell {letters.decode()}{row_number}. "
            "Open the workbook in Excel or LibreOffice, recalculate it and save it",
        )


def _parse_column_letters(letters: bytes) -> int:
    """Return the zero-based index of a column reference such as ``b"AB"``."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _has_content(row: list[Any]) -> bool:
    return any(cell is not None and (type(cell) is not str or cell.strip()) for cell in row)


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else "" if cell is None else str(cell)
