"""Small-sample corrections: degrees of freedom, and the variance of an arm with few events."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats

MIN_EVENTS = 10
PSEUDO_EVENTS = 2


def compute_degrees_of_freedom(
    effective_sizes: Sequence[float], variances: Floats | None = None, *, clustered: bool = False
) -> float:
    """Combine the degrees of freedom of several arms, each its effective size minus one.

    Parameters
    ----------
    effective_sizes : sequence of float
        Each arm's effective number of units.
    variances : ndarray of shape (arms,), optional
        The arms' relative contributions to the variance, for the Welch-Satterthwaite formula.
        Without them the result is that formula's lower bound: the smallest arm's value.
    clustered : bool, default False
        Whether the arms may share clusters, so that the largest arm's value is an upper bound.

    Returns
    -------
    float
        At least 1.
    """
    by_arm = np.maximum(np.subtract(effective_sizes, 1), 1)
    if not len(by_arm):
        return 1.0
    if variances is None:
        return float(by_arm.min())
    welch = variances.sum() ** 2 / np.sum(variances**2 / by_arm)
    return float(min(welch, by_arm.max()) if clustered else welch)


def compute_rare_event_variance(
    y: Floats, effective_size: float, scale: float = 1.0, frequency: NDArray[Any] | None = None
) -> float:
    """Return the variance of two pseudo-events in an arm with few events, and otherwise 0.

    An arm with almost no events has almost no sample variance, although it only shows that its
    risk is below about ``3 / n``. The correction is like Agresti and Coull's.

    Parameters
    ----------
    y : ndarray of shape (m,)
        The arm's binary outcomes. Events are few if either value occurs under ``MIN_EVENTS`` times.
    effective_size : float
        The arm's effective number of independent outcomes.
    scale : float, default 1
        The change in the estimate if every outcome in the arm changed.
    frequency : ndarray of shape (m,), optional
        The number of repeats of each outcome.

    Returns
    -------
    float
    """
    if np.bincount(y == y[0], frequency, minlength=2).min() >= MIN_EVENTS:
        return 0.0
    return PSEUDO_EVENTS * (scale / max(effective_size, 1)) ** 2
