"""Estimate the center and scale of a column, robustly to a few outliers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MIN_GAP_RATIO = 5  # An outlier is this many times further from the median than every inlier.
_CERTAIN_GAP_RATIO = 100  # This ratio marks an outlier without a test of the tail's shape.
_TAIL_SIZE = 20  # Enough values to distinguish a heavy tail from a light one.
_FALSE_POSITIVE_RATE = 1e-3  # Compressing a true extreme costs little, so this can be large.
# A learner can estimate the effect of _MIN_LEARNABLE_ROWS outliers, so they count as inliers
# unless they inflate the standard deviation by more than _MAX_SCALE_INFLATION.
_MIN_LEARNABLE_ROWS = 5
_MAX_SCALE_INFLATION = 20


class ColumnScale(NamedTuple):
    """A column's center and scale. Values beyond `low` and `high` are outliers.

    The bounds are infinite if the column has no outliers.
    """

    center: float
    scale: float
    low: float = -math.inf
    high: float = math.inf


def compute_column_scale(
    values: NDArray[np.float64], weights: NDArray[np.float64] | None = None
) -> ColumnScale:
    """Compute the weighted mean and standard deviation, excluding outliers that dominate them.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
        Finite values.
    weights : ndarray of shape (n_rows,), optional
        Non-negative sample weights.

    Returns
    -------
    ColumnScale
    """
    values = np.ascontiguousarray(values)
    overall = ColumnScale(*compute_moments(values, weights))
    inliers = remove_outliers(np.sort(values))
    outlier_count = len(values) - len(inliers)
    if not outlier_count:
        return overall
    low, high = float(inliers[0]), float(inliers[-1])
    is_inlier = (values >= low) & (values <= high)
    if weights is not None and not weights[is_inlier].any():
        return overall
    center, scale = compute_moments(
        values[is_inlier], None if weights is None else weights[is_inlier]
    )
    max_inflation = 2**0.5 if outlier_count < _MIN_LEARNABLE_ROWS else _MAX_SCALE_INFLATION
    if 0 < scale * max_inflation < overall.scale:
        return ColumnScale(center, scale, low, high)
    return overall


def remove_outliers(sorted_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `sorted_values` without the few that lie beyond a gap too wide for the tail."""
    row_count = len(sorted_values)
    # More values than max_outliers are a subpopulation, not outliers.
    max_outliers = min(max(10, row_count // 100), row_count // 10)
    median, end_size = sorted_values[row_count // 2], max_outliers + 2 * _TAIL_SIZE + 1
    ends = sorted_values
    if row_count > 2 * end_size:
        ends = np.concatenate([sorted_values[:end_size], sorted_values[-end_size:]])
    # Values at the median, such as the zeros of a zero-inflated column, are not part of the tail.
    distances = np.sort(np.abs(ends[ends != median] - median))[::-1]
    log_distances = np.log(distances)
    gaps = -np.diff(log_distances[: max_outliers + 1])
    for count in np.flatnonzero(gaps > math.log(_MIN_GAP_RATIO))[::-1] + 1:
        tail_size = min(_TAIL_SIZE, (len(log_distances) - count) // 2)
        if tail_size < 3:
            continue
        # In a Pareto tail, the spacings of log_distances times their ranks are i.i.d. exponential.
        stop = count + tail_size + 1
        spacing_sum = -np.diff(log_distances[count:stop]) @ np.arange(count + 1, stop)
        gap = gaps[count - 1]
        p_value = (spacing_sum / (spacing_sum + count * gap)) ** tail_size
        if gap > math.log(_CERTAIN_GAP_RATIO) or p_value < _FALSE_POSITIVE_RATE:
            return sorted_values[np.abs(sorted_values - median) <= distances[count]]
    return sorted_values


def compute_moments(
    values: NDArray[np.float64], weights: NDArray[np.float64] | None
) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of `values`."""
    # Rescale to [0, 1], so that no square overflows and a constant has exactly zero variance.
    low, span = values.min(), np.ptp(values)
    rescaled = (values - low) / (span or 1)
    mean = np.average(rescaled, weights=weights)
    std = np.sqrt(np.average((rescaled - mean) ** 2, weights=weights))
    return float(low + span * mean), float(span * std)
