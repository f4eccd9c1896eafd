"""Infer the decimal mark of text columns, and convert localized numbers to floats."""

import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nnci.exceptions import AmbiguousDataError, FileFormatError, FileWarning
from nnci.inputs.columns import MISSING_MARKERS

_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SEPARATORS = " '\u00a0\u2009\u202f\u2019"
_SIGN = "[-+\u2212]?"
_SAMPLE_ROWS = 1_000
_REMEDY = "Specify the decimal mark with --decimal . or --decimal ,"

# One column's first cell and row number for each pattern key of `_collect_evidence`.
type _Evidence = dict[str, tuple[str, int]]


def infer_decimal_mark(
    batches: Iterator[Mapping[str, Any]],
    separator: str,
    maybe_text: Container[str],
    unit_dependent: Container[str],
) -> str:
    """Return the decimal mark of the string columns in ``batches``, or raise if it is ambiguous.

    Later batches are consumed only if the first rows are inconclusive. ``maybe_text`` names the
    columns that are not required to be numeric, and ``unit_dependent`` those whose unit changes
    the result.
    """
    first_batches = [next(batches)]
    if not first_batches[0]:
        return "."
    while sum(map(_count_rows, first_batches)) < _SAMPLE_ROWS and (batch := next(batches, None)):
        first_batches.append(batch)
    combined = {
        name: _concatenate_arrays(batch[name] for batch in first_batches)
        for name in first_batches[0]
    }
    sample = {name: cells[:_SAMPLE_ROWS] for name, cells in combined.items()}
    for scanned_batches in ([sample], chain([combined], batches)):
        evidence = _collect_evidence(scanned_batches, maybe_text)
        marks = {mark for name in evidence for mark in _get_proven_marks(evidence[name], name)}
        if len(marks) == 1:
            return marks.pop()
    # Locales with a decimal point separate cells with commas, and the others with semicolons.
    # Any other format is no evidence, so the default is accepted only where the unit is irrelevant.
    defaultable = {name for name in evidence if separator == "," or name not in unit_dependent}
    _validate_default_mark(evidence, set() if marks or separator == ";" else defaultable)
    return "."


def normalize_numbers(cells: Any, name: str, decimal: str, row_offset: int) -> Any:
    """Rewrite the numbers in ``cells`` with a decimal point, ASCII minus and no digit grouping."""
    separators = _OTHER_MARK[decimal] + _GROUP_SEPARATORS
    grouped_pattern = _build_grouped_pattern(decimal, separators)
    cells = _replace_in_matches(cells, grouped_pattern, f"[{separators}]", "")
    if decimal == ",":
        if cell := _find_first_match(cells, _build_fraction_pattern(".")):
            raise FileFormatError(
                f"The file's decimal mark is a comma, but column {name!r} has {cell!r} (data row "
                f"{row_offset + _find_row_number(cell, cells):,}). Use one mark throughout."
            )
        cells = replace_decimal_commas(cells)
    return _replace_in_matches(cells, r"\x{2212}[\d.].*", r"^\x{2212}", "-")


def replace_decimal_commas(cells: Any) -> Any:
    """Replace the comma with a point in each cell that is a decimal fraction."""
    return _replace_in_matches(cells, _build_fraction_pattern(","), ",", ".")


def parse_floats(cells: Any) -> Any:
    """Return normalized text as float64, or None if a cell is neither a number nor missing."""
    for row_count in (_SAMPLE_ROWS, None):  # A failing cast is slow, so a sample is tried first.
        numbers = None
        with suppress(pa.ArrowInvalid):
            numbers = cells[:row_count].cast(pa.float64())
        if numbers is None:
            with suppress(pa.ArrowInvalid):
                numbers = mask_missing_markers(cells[:row_count]).cast(pa.float64())
        if numbers is None:
            break
    return numbers


def parse_numbers_losslessly(cells: Any) -> Any:
    """Return numeric text as int64 or float64, unless that drops leading zeros or digits."""
    numbers = mask_missing_markers(cells)
    if pc.any(pc.match_substring_regex(numbers, r"^[-+]?0\d")).as_py():
        return cells
    if pc.all(_match_pattern(numbers, r"-?\d{1,18}")).as_py():
        return numbers.cast(pa.int64())
    has_long_integer = pc.any(_match_pattern(numbers, r"[-+]?\d{16,}")).as_py()
    return cells if has_long_integer else numbers.cast(pa.float64())


def mask_missing_markers(cells: Any) -> Any:
    """Trim ``cells``, and replace empty strings and ``MISSING_MARKERS`` with nulls."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(["", *MISSING_MARKERS]))
    return pc.if_else(is_missing, None, cells)


def _collect_evidence(
    batches: Iterable[Mapping[str, Any]], maybe_text: Container[str]
) -> dict[str, _Evidence]:
    """Find each column's first integer, and its first proof and ambiguous use of each mark.

    For example, "1,5" has the key ",", and "1,500" has the key "ambiguous ,".
    """
    patterns = {"integer": rf"{_SIGN}\d+"}
    for mark, other_mark in _OTHER_MARK.items():
        space_grouped = rf"{_SIGN}\d+(?:[{_GROUP_SEPARATORS}]\d{{3}})+[{mark}]\d+"
        patterns[mark] = "|".join(
            [_build_fraction_pattern(mark), _build_grouped_pattern(mark, other_mark), space_grouped]
        )
        patterns[f"ambiguous {mark}"] = _build_ambiguous_pattern(mark)
    evidence: dict[str, _Evidence] = {}
    row_offset = 0
    for batch in batches:
        for name, cells in batch.items():
            distinct, examples = cells.unique(), evidence.setdefault(name, {})
            if name in maybe_text and not _is_mostly_numeric(distinct):
                continue
            is_ambiguous = _match_pattern(distinct, _build_ambiguous_pattern(".,"))
            unambiguous = distinct.filter(pc.invert(is_ambiguous))
            for key in patterns.keys() - examples.keys():
                candidates = unambiguous if key in _OTHER_MARK else distinct
                if cell := _find_first_match(candidates, patterns[key]):
                    examples[key] = cell, row_offset + _find_row_number(cell, cells)
        row_offset += _count_rows(batch)
    return evidence


def _get_proven_marks(examples: _Evidence, name: str) -> list[str]:
    """Return the decimal mark that column ``name`` proves, if any; raise if it proves both."""
    marks = [mark for mark in _OTHER_MARK if mark in examples]
    if len(marks) > 1:
        (point_cell, point_row), (comma_cell, comma_row) = examples["."], examples[","]
        raise FileFormatError(
            f"Column {name!r} has both {point_cell!r} and {comma_cell!r} (data rows {point_row:,} "
            f"and {comma_row:,}). Use one decimal mark throughout, or if these are categories, "
            "declare them with --categorical."
        )
    return marks


def _validate_default_mark(evidence: dict[str, _Evidence], defaultable: Container[str]) -> None:
    """Raise if the default mark would decide a cell's value; only warn for ``defaultable``."""
    first_location = ""
    for name, examples in evidence.items():
        for mark in ",.":
            if f"ambiguous {mark}" not in examples:
                continue
            cell, row_number = examples[f"ambiguous {mark}"]
            location = f"{cell!r} in column {name!r} (data row {row_number:,})"
            # A decimal point is more likely only if every number in the column has three decimals.
            if mark == "," or name not in defaultable or "integer" in examples:
                raise AmbiguousDataError(
                    f"{location} could have a decimal mark or a thousands separator. Pass "
                    f"'--decimal {mark}' to read it as {cell.replace(mark, '.')}, or "
                    f"'--decimal {_OTHER_MARK[mark]}' to read it as {cell.replace(mark, '')}.",
                    name,
                )
            first_location = first_location or location
    if first_location:
        message = f"{first_location} is read with a decimal point. {_REMEDY}"
        warnings.warn(message, FileWarning, stacklevel=2)


def _is_mostly_numeric(cells: Any) -> bool:
    """Return whether at least half of the non-missing ``cells`` have the form of a number."""
    pattern = rf"{_SIGN}[\d.,{_GROUP_SEPARATORS}]+(?:[eE][-+]?\d+)?"
    return (pc.mean(_match_pattern(mask_missing_markers(cells), pattern)).as_py() or 0) >= 0.5


def _concatenate_arrays(arrays: Iterable[Any]) -> Any:
    return pa.concat_tables(pa.table({"": cells}) for cells in arrays)[0]


def _count_rows(batch: Mapping[str, Any]) -> int:
    return len(next(iter(batch.values())))


def _find_row_number(cell: str, cells: Any) -> int:
    return pc.index(cells, cell).as_py() + 1


def _build_ambiguous_pattern(marks: str) -> str:
    return rf"{_SIGN}[1-9]\d{{0,2}}[{marks}]\d{{3}}"


def _build_fraction_pattern(mark: str) -> str:
    return rf"{_SIGN}\d*[{mark}]\d+(?:[eE][-+]?\d+)?"


def _build_grouped_pattern(mark: str, separators: str) -> str:
    return rf"{_SIGN}[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+(?:[{mark}]\d+)?"


def _match_pattern(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _find_first_match(cells: Any, pattern: str) -> str | None:
    matches = cells.filter(_match_pattern(cells, pattern))
    return matches[0].as_py() if len(matches) else None


def _replace_in_matches(cells: Any, cell_pattern: str, pattern: str, replacement: str) -> Any:
    """Replace ``pattern`` only in the cells that fully match ``cell_pattern``."""
    mask = _match_pattern(cells, cell_pattern)
    if not pc.any(mask).as_py():
        return cells
    return pc.if_else(mask, pc.replace_substring_regex(cells, pattern, replacement), cells)
