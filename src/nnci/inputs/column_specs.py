"""The learned description of each covariate, and its keys in a saved model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import InputError, SizeLimitError
from nnci.inputs.columns import (
    MAX_SMALL_LEVEL_COUNT,
    YES_NO,
    Labels,
    format_items,
    format_label,
    read_covariate,
    read_labels,
)
from nnci.inputs.scaling import remove_outliers
from nnci.inputs.sentinels import match_codes

MAX_CATEGORIES = 100_000
MAX_INDICATORS = 200
UNSEEN_CODE = -1.0
RARE_FRACTION = 0.05

# Saved models depend on these keys, so they never change when an attribute is renamed.
_KEY_TO_ATTRIBUTE = {
    "name": "name",
    "missing": "has_missing",
    "kind": "kind",
    "levels": "levels",
    "common": "mode_index",
    "median": "median",
    "count": "row_count",
    "range": "range_quantiles",
    "outlier_count": "outlier_count",
    "lopsided": "is_imbalanced",
    "spelling": "spelling",
    "blank": "missing_fraction",
    "na_values": "na_values",
    "inferred": "is_inferred",
}


class OutputColumn(NamedTuple):
    """One encoded column: ``(value - offset) / span``, or `fill_value` where the value is missing.

    The result is clipped to [0, 1] unless the column is continuous or holds category codes. If
    `level` is not NaN, the column is the indicator ``value == level`` instead.
    """

    name: str
    fill_value: float
    is_continuous: bool = False
    is_category_code: bool = False
    offset: float = 0.0
    span: float = 1.0
    level: float = np.nan


@dataclass(frozen=True)
class ColumnSpec:
    """What the encoder learned about one input column. An attribute that is None is not saved.

    Attributes
    ----------
    name : str
        The column's name.
    has_missing : bool
        Whether the training column had both missing and observed values.
    kind : {"constant", "binary", "continuous", "category"}
        The column's type.
    levels : list or None
        The two values of a binary column, or the sorted labels of a categorical one.
    mode_index : int or None
        The index in `levels` of the most frequent level.
    median : float or None
        The value that replaces a missing value in a continuous column.
    row_count : int or None
        The number of training values behind `range_quantiles` or `is_imbalanced`.
    range_quantiles : list of float or None
        The minimum, the inner ends of the lower and upper tails, and the maximum.
    outlier_count : int or None
        The number of training outliers that `range_quantiles` excludes.
    is_imbalanced : bool or None
        Whether one value of a binary column is rare.
    spelling : list or None
        The user's words or booleans for 0 and 1.
    missing_fraction : float or None
        The fraction of training values that were missing.
    na_values : list of float or None
        The declared missing-value codes.
    is_inferred : bool or None
        True for a numeric column that is encoded as categorical.
    """

    name: str
    has_missing: bool
    kind: Literal["constant", "binary", "continuous", "category"]
    levels: list[Any] | None = None
    mode_index: int | None = None
    median: float | None = None
    row_count: int | None = None
    range_quantiles: list[float] | None = None
    outlier_count: int | None = None
    is_imbalanced: bool | None = None
    spelling: list[Any] | None = None
    missing_fraction: float | None = None
    na_values: list[float] | None = None
    is_inferred: bool | None = None

    @classmethod
    def from_column(
        cls, column: Any, name: str, na_values: Sequence[float] = (), categorical: bool = False
    ) -> Self:
        """Describe a training column. With `categorical`, its numbers are category labels."""
        values = read_covariate(column, f"Covariate {name!r}")
        if isinstance(values, Labels):
            attributes = _describe_categories(
                values.drop_levels(map(format_label, na_values)), name
            )
        else:
            values = values.astype(np.float64)
            if na_values:
                values[match_codes(values, na_values)] = np.nan
            if categorical:
                attributes = _describe_categories(read_labels(values, name), name)
                attributes["is_inferred"] = True
            else:
                attributes = _describe_numbers(values, column, name)
        return cls(name, na_values=[float(code) for code in na_values] or None, **attributes)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        """Restore a description from the result of `to_json`."""
        return cls(**{name: state[key] for key, name in _KEY_TO_ATTRIBUTE.items() if key in state})

    def to_json(self) -> dict[str, Any]:
        """Return the description under the keys of the saved-model format."""
        state = {key: getattr(self, name) for key, name in _KEY_TO_ATTRIBUTE.items()}
        return {key: value for key, value in state.items() if value is not None}

    def add_statistics(self, encoded: NDArray[np.float64], missing_fraction: float) -> Self:
        """Return a copy with the statistics for range checks, from non-missing `encoded` values."""
        attributes: dict[str, Any] = {}
        if self.kind == "continuous":
            attributes = _describe_range(np.sort(encoded))
        elif self.kind == "binary":
            attributes = _describe_balance(encoded == 1)
        if self.has_missing:
            attributes["missing_fraction"] = missing_fraction
        return replace(self, **attributes)

    def iter_outputs(self) -> Iterator[OutputColumn]:
        """Yield the encoded columns of this input column."""
        name, levels, mode_index = self.name, self.levels or [], self.mode_index or 0
        if self.median is not None:
            yield OutputColumn(name, self.median, is_continuous=True)
        elif self.kind == "binary":
            yield OutputColumn(name, mode_index, offset=levels[0], span=levels[1] - levels[0])
        elif len(levels) == 2:
            # Indicate the rarer category, so that an unseen one is encoded like the mode.
            yield OutputColumn(f"{name}={levels[1 - mode_index]}", 0.0, level=1 - mode_index)
        elif len(levels) > MAX_INDICATORS:
            yield OutputColumn(name, UNSEEN_CODE, is_category_code=True)
            return
        elif len(levels) > 2:
            for code, level in enumerate(levels):
                yield OutputColumn(f"{name}={level}", 0.0, level=code)
        if self.has_missing:
            yield OutputColumn(f"{name} missing", 1.0, level=np.inf)  # No value equals this level.


def make_infinity_error(name: str, row_number: int) -> InputError:
    """Return the error for an infinite value in covariate `name`. `row_number` starts at 1."""
    return InputError(
        f"Covariate {name!r} of X holds infinity (first in data row {row_number:,}). "
        "Replace it with a finite or missing (NaN) value."
    )


def _describe_categories(labels: Labels, name: str) -> dict[str, Any]:
    _check_category_count(labels, name)
    has_missing = bool(labels.levels and (labels.codes < 0).any())
    return {
        "kind": "category",
        "levels": labels.levels,
        "mode_index": int(labels.count_rows().argmax()) if labels.levels else 0,
        "has_missing": has_missing,
        "missing_fraction": float(np.mean(labels.codes < 0)) if has_missing else None,
    }


def _describe_numbers(values: NDArray[np.float64], column: Any, name: str) -> dict[str, Any]:
    observed = values[~np.isnan(values)] if np.isnan(values.min()) else values
    low, high = (float(observed.min()), float(observed.max())) if len(observed) else (0.0, 0.0)
    if np.isinf(low) or np.isinf(high):
        raise make_infinity_error(name, int(np.isinf(values).argmax()) + 1)
    attributes: dict[str, Any] = {"has_missing": 0 < len(observed) < len(values)}
    if attributes["has_missing"]:
        attributes["missing_fraction"] = (len(values) - len(observed)) / len(values)
    if low == high:
        return attributes | {"kind": "constant"}
    low_count, high_count = np.count_nonzero(observed == low), np.count_nonzero(observed == high)
    if low_count + high_count == len(observed):
        return attributes | {
            "kind": "binary",
            "levels": [low, high],
            "mode_index": int(high_count > low_count),
            "spelling": _get_spelling(column, values) if (low, high) == (0, 1) else None,
            **_describe_balance(observed == high),
        }
    observed.sort()
    median = float(observed[(len(observed) - 1) // 2])
    return attributes | {"kind": "continuous", "median": median, **_describe_range(observed)}


def _describe_range(sorted_values: NDArray[np.float64]) -> dict[str, Any]:
    inliers = remove_outliers(sorted_values)
    # Rare outliers must not widen the range. Frequent ones stay in it, as the training table
    # would otherwise fail its own range check.
    if len(inliers) <= (1 - RARE_FRACTION) * len(sorted_values):
        inliers = sorted_values
    tail_size = min(max(len(inliers) // 10, 10), len(inliers) - 1)
    return {
        "row_count": len(inliers),
        "range_quantiles": inliers[[0, tail_size, -1 - tail_size, -1]].tolist(),
        "outlier_count": len(sorted_values) - len(inliers) or None,
    }


def _describe_balance(is_high: NDArray[np.bool_]) -> dict[str, Any]:
    is_imbalanced = bool(abs(is_high.mean() - 0.5) > 0.5 - RARE_FRACTION)
    return {"row_count": len(is_high), "is_imbalanced": is_imbalanced}


def _get_spelling(column: Any, values: NDArray[np.float64]) -> list[Any] | None:
    """Return the words or booleans that `column` uses for 0 and 1, or None if it uses numbers."""
    no, yes = np.asarray(column)[[np.argmax(values == value) for value in (0, 1)]]
    if isinstance(yes, bool | np.bool_):
        return [False, True]
    words = [format_label(no), format_label(yes)]
    return words if all(word.lower() in YES_NO for word in words) else None


def _check_category_count(labels: Labels, name: str) -> None:
    level_count, row_count = len(labels.levels), np.count_nonzero(labels.codes >= 0)
    if level_count > max(MAX_SMALL_LEVEL_COUNT, 0.9 * row_count):
        raise InputError(
            f"Covariate {name!r} has {level_count:,} different labels in {row_count:,} rows "
            f"({format_items(labels.levels, 2)}). Text that is unique to each row, such as an "
            "identifier or a note, can't be adjusted for: leave it out."
        )
    if level_count > MAX_CATEGORIES:
        raise SizeLimitError(
            f"Covariate {name!r} has {level_count:,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Merge the rare ones, or leave it out."
        )
