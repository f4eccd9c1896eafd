"""Influential observations: single rows that dominate the variance of an average effect."""

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import NotEstimableError
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.populations import solve_effect
from nnci.inference.positivity import Positivity, check_sample

# More influential rows than this indicate a heavy tail, not data-entry errors.
_MAX_INFLUENTIAL_ROWS = 5
# In a smaller sample, one row often contributes half of the variance at random.
_MIN_SAMPLE_SIZE = 50


def find_influential_rows(cross_fit: CrossFit) -> list[int]:
    """Find the rows that each move an effect by more than the other rows' standard error.

    Each arm is compared with the control, on the first population that can be estimated.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.

    Returns
    -------
    list of int
        Sorted row indices in ``cross_fit``. It is empty for a binary outcome.
    """
    influential: set[int] = set()
    for arm in cross_fit.arms[1:]:
        comparison = Comparison.from_cross_fit(cross_fit, arm)
        try:
            check_sample(comparison)
        except NotEstimableError:
            continue
        sample_size = comparison.units.count_rows(comparison.is_compared)
        if sample_size < _MIN_SAMPLE_SIZE or comparison.event_size:
            continue
        if estimable := Positivity(comparison).estimable:
            influential.update(_find_dominant_rows(comparison, estimable[0]).tolist())
    return sorted(influential)


def _find_dominant_rows(comparison: Comparison, population: str) -> NDArray[np.intp]:
    """Return the rows whose squared influence exceeds the sum over all less influential rows."""
    counts = comparison.units.unit_counts
    squares = (solve_effect(comparison, population).influence / counts) ** 2
    largest = np.argsort(-squares * comparison.observed)[:_MAX_INFLUENTIAL_ROWS]
    repeats = np.minimum(counts[largest], _MAX_INFLUENTIAL_ROWS)
    largest = np.repeat(largest, repeats)[:_MAX_INFLUENTIAL_ROWS]
    remainders = counts @ squares - np.cumsum(squares[largest])
    dominant_count = np.flatnonzero(squares[largest] > remainders).max(initial=-1) + 1
    return comparison.indices[largest[:dominant_count]]
