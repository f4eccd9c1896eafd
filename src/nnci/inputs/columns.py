"""Read one column as numbers or as labels.

A column is a NumPy vector or any series that narwhals supports. Text is reduced to its distinct
values first, so the work in Python grows with their count and not with the row count.
"""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_series
from numpy.typing import NDArray

from nnci.exceptions import DataWarning, InputError

# These are missing values only in a numeric column: as a category, "NA" may be North America.
MISSING_MARKERS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "."})
YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
NUMERIC_CELL_TYPES = frozenset({float, int, bool, type(None), np.float64, np.int64})

_INTEGER_WITH_DECIMALS = re.compile(r"-?\d+\.0+")
_FORMATTED = r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-%)$€£¥\s]*"
_FORMATTED_NUMBER = re.compile(_FORMATTED)
_NUMBER_WITH_UNIT = re.compile(rf"(?:[A-Z]{{3}}\s)?{_FORMATTED}[^\d]{{0,8}}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){1,2}"
    rf"|\d\d?[-/ ]?{_MONTH}[-/, ]*(?:\d\d){{1,2}}|{_MONTH}\.? \d\d?,? \d{{4}})(?:[T ].*)?",
    re.IGNORECASE,
)
# Up to this many distinct values, "10 mg" and "20 mg" are categories, and labels may be unique.
MAX_SMALL_LEVEL_COUNT = 12
_MAX_INVALID_VALUES = 10_000  # Limits memory when every row has a different invalid value.


@dataclass(frozen=True)
class Labels:
    """A column of labels, as integer codes.

    Attributes
    ----------
    codes : ndarray of int, shape (n_rows,)
        Each row's index in `levels`, or -1 if it is missing.
    levels : list of str
        The distinct labels, sorted. Each occurs in the column.
    """

    codes: NDArray[np.intp]
    levels: list[str]

    def map_levels(self, values: Iterable[float]) -> NDArray[np.float64]:
        """Return each row's entry in `values`, which has one for each level, or NaN if missing."""
        return np.array([*values, math.nan])[self.codes]

    def count_rows(self) -> NDArray[np.intp]:
        """Return the number of rows at each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def drop_levels(self, dropped: Iterable[str]) -> Labels:
        """Return the column with the `dropped` labels replaced by missing values."""
        return _sort_levels(self.codes, self.levels, excluded=dropped)


@dataclass
class InvalidCells:
    """The invalid cells of a column, accumulated over any number of batches.

    Attributes
    ----------
    count : int
        The number of invalid cells.
    first_row_number : int
        The row of the first one, counted from 1.
    values : dict
        The distinct invalid values as keys, in order of appearance.
    """

    count: int = 0
    first_row_number: int = 0
    values: dict[Any, None] = field(default_factory=dict)

    def add_cells(self, row_indices: NDArray[np.intp], values: Iterable[Any]) -> Self:
        """Record the cells at ascending `row_indices`, whose `values` are in the same order."""
        self.first_row_number = self.first_row_number or int(row_indices[0]) + 1
        self.count += len(row_indices)
        for value in values:
            if len(self.values) == _MAX_INVALID_VALUES:
                break
            self.values[value] = None
        return self

    def add_levels(self, labels: Labels, is_invalid: list[bool], row_offset: int = 0) -> Self:
        """Record the cells of `labels` whose level is marked in `is_invalid`."""
        row_indices = np.flatnonzero(labels.map_levels(is_invalid) == 1)
        codes = dict.fromkeys(labels.codes[row_indices].tolist())
        return self.add_cells(row_offset + row_indices, (labels.levels[code] for code in codes))

    def format_values(self, max_items: int = 5, *, sort: bool = True) -> str:
        """Quote the first `max_items` values, sorted or in order of appearance."""
        text = format_items(
            map(format_label, sorted(self.values) if sort else self.values), max_items
        )
        return f"{text} at least" if len(self.values) == _MAX_INVALID_VALUES else text


def format_items(items: Iterable[object], max_items: int = 5) -> str:
    """Quote the first `max_items` items and count the others, for a message."""
    texts = [str(item) for item in items]
    quoted = [repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:max_items]]
    omitted_count = len(texts) - len(quoted)
    return ", ".join(quoted) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_label(value: object) -> str:
    """Return the text of a cell, or "" if it is missing. 1, 1.0 and " 1.0" all give "1"."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        text = " ".join(value.split())
    elif isinstance(value, float | np.floating):
        text = "" if math.isnan(value) else repr(float(value))
    else:
        text = "" if value is None or str(value) in ("<NA>", "NaT") else str(value)
    return text.partition(".")[0] if _INTEGER_WITH_DECIMALS.fullmatch(text) else text


def parse_number(text: str) -> float | None:
    """Return the number that `text` spells, NaN for a missing marker, or None."""
    try:
        return None if "_" in text else float(text)
    except ValueError:
        word = text.lower()
        return math.nan if word in MISSING_MARKERS else YES_NO.get(word)


def read_labels(column: Any, subject: str) -> Labels:
    """Read any column as labels.

    Parameters
    ----------
    column : ndarray or series of shape (n_rows,)
        The column.
    subject : str
        The column's description in error messages.

    Returns
    -------
    Labels

    Raises
    ------
    InputError
        If a cell holds a list or another nested value.
    """
    try:
        codes, distinct = _factorize_column(column)
    except TypeError as error:
        raise InputError(
            f"{subject} must hold one number or label in each cell ({error})."
        ) from None
    return _sort_levels(codes, [format_label(value) for value in distinct])


def read_numbers(column: Any, subject: str) -> NDArray[Any]:
    """Read a column that must be numeric or yes/no.

    Parameters
    ----------
    column : ndarray or series of shape (n_rows,)
        The column.
    subject : str
        The column's description in error messages.

    Returns
    -------
    ndarray of shape (n_rows,)
        The values, with NaN where they are missing.

    Raises
    ------
    InputError
        If a cell is not a number.
    """
    numbers = get_native_numbers(column, subject)
    if numbers is not None:
        return numbers
    labels = read_labels(column, subject)
    parsed = _parse_training_levels(labels)
    if None in parsed:
        raise make_non_numeric_error(subject, _find_non_numeric_cells(labels, parsed))
    return labels.map_levels(number for number in parsed if number is not None)


def parse_levels(labels: Labels, yes_no: bool) -> list[float | None]:
    """Return each level's number, or None. Yes and no are numbers only if `yes_no` is true."""
    return [
        parse_number(level) if yes_no or level.lower() not in YES_NO else None
        for level in labels.levels
    ]


def make_non_numeric_error(subject: str, cells: InvalidCells) -> InputError:
    """Return the error for the non-numeric `cells` of the column that `subject` describes."""
    return InputError(f"{subject} must be numeric, but {_describe_non_numeric_cells(cells)}.")


def read_covariate(column: Any, subject: str) -> NDArray[Any] | Labels:
    """Read a covariate as numbers if every cell is one, and otherwise as labels.

    Parameters
    ----------
    column : ndarray or series of shape (n_rows,)
        The column. A categorical dtype always gives labels.
    subject : str
        The column's description in messages.

    Returns
    -------
    ndarray of shape (n_rows,) or Labels

    Raises
    ------
    InputError
        If the column holds dates, formatted numbers, or numbers mixed with text.
    """
    numbers = get_native_numbers(column, subject)
    if numbers is not None:
        return numbers
    labels = read_labels(column, subject)
    if not _is_declared_categorical(column):
        parsed = _parse_training_levels(labels)
        if None not in parsed:
            return labels.map_levels(number for number in parsed if number is not None)
        _check_text_is_categorical(labels, parsed, subject)
    _warn_of_variant_spellings(labels, subject)
    return labels


def get_native_numbers(column: Any, subject: str) -> NDArray[Any] | None:
    """Return a numeric or boolean column's values, without a copy if possible, or else None."""
    if not isinstance(getattr(column, "dtype", None), np.dtype):
        series = nw.from_native(column, series_only=True)
        if series.dtype.is_temporal():
            raise _make_date_error(subject)
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return series.cast(nw.Float64).to_numpy()
        if series.dtype != nw.Unknown:
            return None
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        raise _make_date_error(subject)
    if values.dtype.kind == "c":
        raise InputError(f"{subject} holds complex numbers. Complex data not supported.")
    if values.dtype.kind == "O" and NUMERIC_CELL_TYPES.issuperset(map(type, values)):
        return values.astype(np.float64)
    return values if values.dtype.kind in "biuf" else None


def _sort_levels(codes: NDArray[Any], texts: list[str], excluded: Iterable[str] = ()) -> Labels:
    """Merge and sort the `texts` that `codes` index. Empty and `excluded` ones become missing."""
    levels = sorted(set(texts) - {"", *excluded})
    level_to_code = {level: code for code, level in enumerate(levels)}
    return Labels(np.array([*(level_to_code.get(text, -1) for text in texts), -1])[codes], levels)


def _parse_training_levels(labels: Labels) -> list[float | None]:
    """Parse each level, accepting yes and no only if every other number is 0 or 1."""
    parsed = parse_levels(labels, yes_no=True)
    if all(number is None or number in (0, 1) or math.isnan(number) for number in parsed):
        return parsed
    return parse_levels(labels, yes_no=False)


def _check_text_is_categorical(labels: Labels, parsed: list[float | None], subject: str) -> None:
    if _matches_majority(_DATE, labels):
        raise _make_date_error(subject)
    if _matches_majority(_FORMATTED_NUMBER, labels) or (
        len(labels.levels) > MAX_SMALL_LEVEL_COUNT and _matches_majority(_NUMBER_WITH_UNIT, labels)
    ):
        description = _describe_non_numeric_cells(_find_non_numeric_cells(labels, parsed))
        raise InputError(
            f"{subject} looks numeric, but {description}. If these are categories, declare that "
            "with a categorical dtype (--categorical on the command line)."
        )


def _warn_of_variant_spellings(labels: Labels, subject: str) -> None:
    """Warn of "North" beside "north". They are not merged, as "a" and "A" can be distinct codes."""
    first_spellings: dict[str, str] = {}
    for level in labels.levels:
        normalized = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        if (other := first_spellings.setdefault(normalized, level)) != level:
            warnings.warn(
                f"{subject} has {other!r} and {level!r}, which count as different categories but "
                "differ only in case, a trailing period or Unicode normalization. If they are one "
                "category, use one spelling.",
                DataWarning,
                stacklevel=2,
            )
            return


def _factorize_column(column: Any) -> tuple[NDArray[Any], Iterable[object]]:
    if is_pandas_series(column):  # Its cells may be of mixed types, which narwhals can't compare.
        codes, distinct = column.factorize()
        return codes, distinct.tolist()
    if not isinstance(column, np.ndarray):
        series = nw.from_native(column, series_only=True)
        if series.dtype.is_nested():
            raise TypeError(f"its dtype is {series.dtype}")
        if series.dtype == nw.String or _is_declared_categorical(column):
            series = series.cast(nw.String).fill_null("")
            texts = series.unique().to_list()
            codes = series.replace_strict(texts, range(len(texts)), return_dtype=nw.Int64)
            return codes.to_numpy(), texts
        column = np.fromiter(series.to_list(), object)
    if column.dtype.kind in "biuf":
        distinct, codes = np.unique(column, return_inverse=True)
        return codes, distinct.tolist()
    seen: dict[object, int] = {}
    return np.array([seen.setdefault(cell, len(seen)) for cell in column.tolist()], np.intp), seen


def _is_declared_categorical(column: Any) -> bool:
    series = nw.from_native(column, series_only=True, pass_through=True)
    return isinstance(series.dtype, nw.Categorical | nw.Enum)


def _matches_majority(pattern: re.Pattern[str], labels: Labels) -> bool:
    """Return whether half of the cells, or most of the distinct values, match `pattern`."""
    is_present = np.array([level.lower() not in MISSING_MARKERS for level in labels.levels])
    matches = np.array([bool(pattern.fullmatch(level)) for level in labels.levels])[is_present]
    counts = labels.count_rows()[is_present]
    return bool(matches.mean() > 0.5 or 2 * counts[matches].sum() >= counts.sum())


def _find_non_numeric_cells(labels: Labels, parsed: list[float | None]) -> InvalidCells:
    return InvalidCells().add_levels(labels, [number is None for number in parsed])


def _describe_non_numeric_cells(cells: InvalidCells) -> str:
    count = "1 cell is" if cells.count == 1 else f"{cells.count:,} cells are"
    return (
        f"{count} not: {cells.format_values(3, sort=False)} (first in data row "
        f"{cells.first_row_number:,}). Write unformatted numbers, and leave missing values empty"
    )


def _make_date_error(subject: str) -> InputError:
    return InputError(
        f"{subject} holds dates or times. Leave it out, or convert it to a number, "
        "such as an age or the days since the study began."
    )
