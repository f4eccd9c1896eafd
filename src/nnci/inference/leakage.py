"""Detection of target leakage: covariates that predict the outcome almost perfectly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nnci._statistics import Floats
from nnci.inference.cross_fit import CrossFit
from nnci.inference.feature_importance import effect_drivers

# This is a correlation of 0.99. A baseline measurement with a correlation of 0.97 explains 0.94.
MIN_LEAK_R_SQUARED = 0.98
# A covariate is named if its importance is at least this fraction of the largest.
_MIN_RELATIVE_IMPORTANCE = 0.25
# In a smaller arm, R-squared is mostly sampling error.
_MIN_ROWS = 10


@dataclass(frozen=True)
class SuspectedLeak:
    """A near-perfect prediction of the outcome.

    Attributes
    ----------
    explained : float
        The out-of-fold R-squared.
    covariates : tuple of str
        The covariates on which the prediction mainly depends.
    """

    explained: float
    covariates: tuple[str, ...]


def compute_r_squared(cross_fit: CrossFit) -> float:
    """Return the minimum out-of-fold R-squared of E[Y | X] and of each arm's outcome regression.

    A large treatment effect can raise one of these, but not all. The offset is excluded, because
    it is not estimated out of fold.
    """
    y = cross_fit.y - (0 if cross_fit.offset is None else cross_fit.offset)
    weights = cross_fit.analysis_weights
    is_used = (weights > 0) & cross_fit.observed
    regressions = [(is_used, cross_fit.mean_outcome)]
    for arm, predicted in enumerate(cross_fit.outcomes.T):
        regressions.append((is_used & (cross_fit.treatment == arm), predicted))
    r_squared = []
    for rows, predicted in regressions:
        if cross_fit.unit_counts @ rows < _MIN_ROWS or not np.ptp(cross_fit.y[rows]):
            continue
        if y_range := np.ptp(y[rows]):
            deviations = (y[rows] - np.average(y[rows], weights=weights[rows])) / y_range
            errors = (y[rows] - predicted[rows]) / y_range
            r_squared.append(1 - (weights[rows] @ errors**2) / (weights[rows] @ deviations**2))
    # Without a within-arm value, the covariates may only be predicting the treatment.
    return float(min(r_squared)) if len(r_squared) > 1 else 0.0


def detect_leak(
    cross_fit: CrossFit,
    x: ArrayLike,
    outcome: Callable[[Floats], Floats],
    names: Sequence[str] | None = None,
    source: ArrayLike | None = None,
    random_state: int = 0,
) -> SuspectedLeak | None:
    """Name the covariates responsible for a near-perfect prediction of the outcome.

    Parameters
    ----------
    cross_fit : CrossFit
    x, names, source, random_state
        As in ``effect_drivers``.
    outcome : callable
        Maps rows like those of ``x`` to predicted outcomes of shape (m,).

    Returns
    -------
    SuspectedLeak or None
        None if the R-squared is below ``MIN_LEAK_R_SQUARED``.
    """
    if (r_squared := compute_r_squared(cross_fit)) < MIN_LEAK_R_SQUARED:
        return None
    drivers = effect_drivers(cross_fit, x, outcome, names, source, random_state)
    threshold = _MIN_RELATIVE_IMPORTANCE * drivers.importance[0]
    return SuspectedLeak(r_squared, drivers.names[: np.sum(drivers.importance >= threshold)])
