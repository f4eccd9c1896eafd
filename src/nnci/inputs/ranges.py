"""Compare new rows with the training range of each column."""

import math
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import CovariateShiftWarning, InputError
from nnci.inputs.column_specs import RARE_FRACTION, ColumnSpec
from nnci.inputs.columns import InvalidCells, format_items, format_label
from nnci.inputs.sentinels import is_conventional_code

_FALSE_POSITIVE_RATE = 1e-5  # For each column, so that a wide table rarely warns.
_FLOAT32_TOLERANCE = 1e-6
_MAX_THIRD_VALUE_FRACTION = 0.02  # A more frequent third value indicates a different coding.


@dataclass
class RangeCounts:
    """Counts of the values outside the training ranges, by the index of their column.

    Attributes
    ----------
    missing, outside, far : Counter of int
        The values that are missing, outside the training range, and far outside it.
    codes : dict of int to Counter of float
        The implausible values that are spelled like missing-value codes.
    third_values : dict of int to InvalidCells
        The new values of binary columns.
    """

    missing: Counter[int] = field(default_factory=Counter)
    outside: Counter[int] = field(default_factory=Counter)
    far: Counter[int] = field(default_factory=Counter)
    codes: dict[int, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))
    third_values: dict[int, InvalidCells] = field(default_factory=lambda: defaultdict(InvalidCells))


class RangeChecker:
    """Check blocks of new rows, which have one numeric column for each covariate.

    Parameters
    ----------
    specs : list of ColumnSpec
        The description of each covariate.
    """

    def __init__(self, specs: list[ColumnSpec]) -> None:
        self._specs = specs
        self.has_rare_values = any(spec.is_imbalanced for spec in specs)
        limits = np.array([_compute_limits(spec) for spec in specs]).reshape(-1, 6)
        self._far_low, self._low, self._gap_low, self._gap_high, self._high, self._far_high = (
            limits.T.copy()
        )

    def count_block(self, block: NDArray[Any], counts: RangeCounts, row_offset: int) -> None:
        """Add the rows of `block`, which follow `row_offset` earlier rows, to `counts`."""
        is_inside = (block >= self._low) & (block <= self._high)
        is_inside &= (block <= self._gap_low) | (block >= self._gap_high)
        if is_inside.all():
            return
        is_missing = np.isnan(block)
        missing_counts = is_missing.sum(axis=0)
        for index in np.flatnonzero(missing_counts).tolist():
            counts.missing[index] += int(missing_counts[index])
        is_outside = ~(is_inside | is_missing)
        for index in np.flatnonzero(is_outside.any(axis=0)).tolist():
            row_indices = np.flatnonzero(is_outside[:, index])
            values = block[row_indices, index]
            if self._specs[index].kind == "binary":
                counts.third_values[index].add_cells(row_offset + row_indices, values.tolist())
            else:
                self._count_outside_values(values, index, counts)

    def validate_counts(self, counts: RangeCounts, row_count: int) -> None:
        """Raise or warn for each column whose `counts` contradict the training table."""
        messages = []
        for index, cells in sorted(counts.third_values.items()):
            spec = self._specs[index]
            if not self._is_rare_third_value(spec, cells, row_count):
                raise make_third_value_error(spec, cells)
            messages.append(
                f"{_describe_third_values(spec, cells)}, which counts as the nearer of the two, "
                f"in {cells.count:,} of {row_count:,} rows."
            )
        for index in sorted({*counts.missing, *counts.outside}):
            spec = self._specs[index]
            if counts.missing[index] == row_count and _is_newly_missing(spec, row_count):
                messages.append(
                    f"Covariate {spec.name!r} is missing in every row, unlike in training, so the "
                    "results take no account of it. Check that it was read correctly."
                )
            elif counts.outside[index] and _is_shifted(spec, counts, index, row_count):
                messages.append(_describe_shift(spec, counts, index, row_count))
        for message in messages:
            warnings.warn(message, CovariateShiftWarning, stacklevel=4)

    def _count_outside_values(self, values: NDArray[Any], index: int, counts: RangeCounts) -> None:
        is_far = (values < self._far_low[index]) | (values > self._far_high[index])
        counts.outside[index] += len(values)
        counts.far[index] += int(is_far.sum())
        implausible = values[is_far | ((values < 0) & (self._low[index] >= 0))]
        for value, count in Counter(implausible.tolist()).items():
            if is_conventional_code(value):
                counts.codes[index][value] += count

    def _is_rare_third_value(self, spec: ColumnSpec, cells: InvalidCells, row_count: int) -> bool:
        """Return whether the training table may lack the values through sampling alone.

        That is plausible only for a table with rare values, such as a registry's diagnosis codes,
        and not for a value that is spelled like a missing-value code.
        """
        if any(map(is_conventional_code, cells.values)):
            return False
        value_count = cells.count
        is_rare = self.has_rare_values and value_count <= _MAX_THIRD_VALUE_FRACTION * row_count
        return bool(spec.is_imbalanced or is_rare) and (
            _compute_exceedance_p_value(value_count, row_count, spec.row_count or 0)
            >= _FALSE_POSITIVE_RATE
        )


def make_third_value_error(spec: ColumnSpec, cells: InvalidCells) -> InputError:
    """Return the error for new values, `cells`, in a column that had two values in training."""
    return InputError(
        f"{_describe_third_values(spec, cells)} (first in data row {cells.first_row_number:,}). "
        "Code it as it was in training, or fit again on rows that have these values. Replace a "
        "missing-value code with a missing value, or declare it in the fit with na_values= "
        "(--na-values on the command line)."
    )


def _describe_third_values(spec: ColumnSpec, cells: InvalidCells) -> str:
    first, second = map(format_label, spec.levels or [])
    return (
        f"Covariate {spec.name!r} had only the values {first!r} and {second!r} in training, "
        f"but here it has {cells.format_values()}"
    )


def _describe_shift(spec: ColumnSpec, counts: RangeCounts, index: int, row_count: int) -> str:
    low, *_, high = spec.range_quantiles or []
    codes = sorted(counts.codes[index])
    return (
        f"Covariate {spec.name!r} is outside its training range, {low:g} to {high:g}, in "
        f"{counts.outside[index]:,} of {row_count:,} rows, whose results are unreliable. Check its "
        f"units, and whether it has a missing-value code such as "
        f"{format_items(map(format_label, codes)) if codes else -99}. Replace a code with a "
        "missing value, or declare it in the fit with na_values= (--na-values on the command line)."
    )


def _compute_limits(spec: ColumnSpec) -> tuple[float, ...]:
    """Return the lower far limit, the minimum, a gap's ends, the maximum and the upper one."""
    if spec.kind == "binary":
        low, high = spec.levels or []
        slack = min(_FLOAT32_TOLERANCE * max(abs(low), abs(high)), (high - low) / 100)
        return -math.inf, low - slack, low + slack, high - slack, high + slack, math.inf
    if spec.range_quantiles is None:
        return -math.inf, -math.inf, 0, 0, math.inf, math.inf
    low, inner_low, inner_high, high = spec.range_quantiles
    low, high = low - _FLOAT32_TOLERANCE * abs(low), high + _FLOAT32_TOLERANCE * abs(high)
    # A far limit is two tail lengths beyond the range: wide for a long tail, zero for a hard bound.
    return low - 2 * (inner_low - low), low, 0, 0, high, high + 2 * (high - inner_high)


def _is_newly_missing(spec: ColumnSpec, row_count: int) -> bool:
    """Return whether `row_count` missing values in a row are improbable for an encoded column."""
    is_encoded = spec.kind != "constant" and (spec.levels is None or len(spec.levels) > 1)
    fraction = float(spec.has_missing) if spec.missing_fraction is None else spec.missing_fraction
    return is_encoded and fraction**row_count < _FALSE_POSITIVE_RATE


def _is_shifted(spec: ColumnSpec, counts: RangeCounts, index: int, row_count: int) -> bool:
    """Return whether the values outside the range are more than the extremes of a long tail."""
    observed_count, training_count = row_count - counts.missing[index], spec.row_count or 0
    outside_count, far_count = counts.outside[index], counts.far[index]
    if outside_count >= RARE_FRACTION * observed_count and (
        far_count >= min(observed_count / 2, max(3, RARE_FRACTION * observed_count))
        or _compute_exceedance_p_value(outside_count, observed_count, training_count)
        < _FALSE_POSITIVE_RATE
    ):
        return True
    # A one-digit value can be the extreme of a count, so it must be repeated to count as a code.
    codes = counts.codes[index]
    code_count = sum(count for code, count in codes.items() if abs(code) > 9 or count >= 3)
    is_code = 2 * code_count > far_count and (
        max(map(abs, codes)) > 9 or 2 * code_count > outside_count
    )
    if is_code and not spec.outlier_count:
        return True
    from scipy.special import bdtrc  # Imported on demand, to keep the start-up short.

    # Conditional on their total, the extreme values of both tables are binomial between them.
    extreme_count, new_fraction = (
        max(far_count, code_count),
        1 / (1 + training_count / observed_count),
    )
    total_count = extreme_count + (spec.outlier_count or 0) + 1
    return bool(bdtrc(extreme_count - 1, total_count, new_fraction) < _FALSE_POSITIVE_RATE)


def _compute_exceedance_p_value(outside_count: int, new_count: int, training_count: int) -> float:
    """Return the probability of `outside_count` or more exceedances if the rows are i.i.d."""
    # It equals the probability of at most one training value among the first outside_count + 1.
    total_count = new_count + training_count
    log_all_new = (
        math.lgamma(new_count + 1)
        - math.lgamma(new_count - outside_count + 1)
        + math.lgamma(total_count - outside_count + 1)
        - math.lgamma(total_count + 1)
    )
    return math.exp(log_all_new) * (
        1 + outside_count * training_count / (total_count - outside_count)
    )
