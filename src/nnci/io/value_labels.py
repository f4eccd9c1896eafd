"""Interpret the value labels of Stata and SPSS columns."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnci.exceptions import FileFormatError
from nnci.inputs.columns import YES_NO, format_label
from nnci.inputs.sentinels import find_suspected_codes, is_conventional_code
from nnci.io.column import Column

# "No response" is omitted, because it is also a level of clinical response scales.
_NONRESPONSE_PATTERN = re.compile(
    r"\b(?:missing|refused|refusal|unknown|(?:dont|do not) know|dk|n ?a|no answer|inapplicable"
    r"|not (?:applicable|answered|asked|ascertained|available|known|recorded|reported|stated)"
    r"|not in universe|niu|prefer not to (?:say|answer))\b"
)
# The label of a top or bottom code, such as "99 or older", "99+" or "<= -9".
_BOUND_PATTERN = re.compile(
    r"\d\s*\+|[<>\u2264\u2265]=?\s*[-$]?\d|(?:top|bottom).?cod"
    r"|\b(?:or|and) (?:more|older|over|above|higher|greater|up|less|fewer|under|below|lower)\b"
    r"|\b(?:at least|at most|more than|less than|over|under) [-$]?\d",
    re.IGNORECASE,
)


def is_categorical(column: Column) -> bool:
    """Return whether every value is labelled, excluding 0/1 columns and counts (1, 2, "3+")."""
    labels = column.value_labels
    values = _get_distinct_values(column) if labels else set()
    if values <= {0, 1} or not values <= labels.keys():
        return False
    return not any(labels[value].strip() == format_label(value) for value in values)


def has_boolean_labels(column: Column) -> bool:
    """Return whether the labels are yes and no. The codes 1 = yes, 2 = no would invert a sign."""
    return is_categorical(column) and all(
        column.value_labels[value].strip().lower() in YES_NO
        for value in _get_distinct_values(column)
    )


def convert_to_categorical(column: Column) -> Any:
    """Return the labels as a dictionary array. A label of several values gets each as a suffix."""
    label_counts = Counter(column.value_labels.values())
    values = column.cells.drop_null().unique().sort()
    categories = []
    for value in values.to_pylist():
        category = column.value_labels.get(value) or format_label(value)
        categories.append(
            f"{category} ({format_label(value)})" if label_counts[category] > 1 else category
        )
    codes = pc.index_in(column.cells, values)
    return pa.array(categories, pa.string()).take(codes).dictionary_encode()


def find_missing_codes(column: Column) -> dict[float, str]:
    """Return the label of each value in a numeric ``column`` that may be a missing-value code.

    A value qualifies if its label describes a nonresponse. In any language, so does a labelled
    value that is spelled like a code, unless it is a top code or a point of a labelled scale.
    """
    labels = {key: text for key, text in column.value_labels.items() if not isinstance(key, str)}
    values = _get_distinct_values(column) if labels else set()
    if values <= {0, 1} or not values & labels.keys():
        return {}
    nonresponses = {value for value, label in labels.items() if _is_nonresponse(value, label)}
    responses = values - nonresponses
    if len(responses) < 2:  # "Refused" may be one level of a binary variable.
        nonresponses = set(filter(_resembles_code, nonresponses))
    elif values <= labels.keys():  # A scale's midpoint may be labelled "don't know".
        nonresponses = {code for code in nonresponses if not min(responses) < code < max(responses)}
    candidates = {value for value, label in labels.items() if not _BOUND_PATTERN.search(label)}
    if any(value >= 0 and not is_conventional_code(value) for value in candidates - nonresponses):
        codes = set()  # Ordinary values have labels too, so a label alone is no evidence.
    else:
        codes = set(filter(_resembles_code, candidates))
    numbers = column.cells.drop_null().to_numpy(zero_copy_only=False).astype(np.float64)
    codes |= candidates.intersection(find_suspected_codes(numbers))
    return {value: labels[value] for value in sorted(values & (nonresponses | codes))}


def recode_boolean_labels(column: Column) -> Any:
    """Return the cells, with 1 for yes and 0 for no if all others are missing-value codes."""
    codes = find_missing_codes(column)
    recoding = {
        value: YES_NO.get(column.value_labels.get(value, "").strip().lower())
        for value in _get_distinct_values(column) - codes.keys()
    }
    if not codes or None in recoding.values():
        return column.cells
    if conflicts := codes.keys() & {0, 1}:
        raise FileFormatError(
            f"The outcome {column.name!r} is read as 1 for yes and 0 for no, but its value "
            f"{format_label(min(conflicts))} is labelled {codes[min(conflicts)]!r}. Declare that "
            "value missing in the file, or recode it."
        )
    return pa.array([recoding.get(cell, cell) for cell in column.cells.to_pylist()], pa.float64())


def _resembles_code(value: float) -> bool:
    """Return whether ``value`` is negative, or a conventional code other than 7 and 8."""
    return value < 0 or (value >= 9 and is_conventional_code(value))


def _is_nonresponse(value: float, label: str) -> bool:
    """Return whether ``label`` is a nonresponse phrase, or contains one and labels a code."""
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub("['\u2019]", "", label.lower())))
    match = (
        _NONRESPONSE_PATTERN.search if _resembles_code(value) else _NONRESPONSE_PATTERN.fullmatch
    )
    return match(words) is not None


def _get_distinct_values(column: Column) -> set[Any]:
    return set(column.cells.unique().to_pylist()) - {None, ""}
