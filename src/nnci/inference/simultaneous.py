"""Simultaneous confidence intervals for every arm's effect against the control."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from nnci._statistics import Floats
from nnci.exceptions import NotEstimableError
from nnci.inference.average import solve_checked_effect
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate, Estimates, check_level
from nnci.inference.populations import check_population

# The Monte Carlo error of the critical value is then about 0.005.
_DRAW_COUNT = 200_000


def joint_effects(cross_fit: CrossFit, population: str = "all", level: float = 0.95) -> Estimates:
    """Estimate each arm's effect against the control, with Dunnett's intervals and p-values.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    population : str, default "all"
        As in ``average_effect``.
    level : float, default 0.95
        The probability that all of the intervals cover their effects.

    Returns
    -------
    Estimates
        By arm label. An arm whose effect can't be estimated is omitted.

    Raises
    ------
    InputError
        If ``population`` or ``level`` is invalid.
    """
    population = check_population(population)
    check_level(level)
    solutions = {}
    for arm in cross_fit.arms[1:]:
        with suppress(NotEstimableError):
            comparison = Comparison.from_cross_fit(cross_fit, arm)
            solutions[arm] = solve_checked_effect(comparison, population)
    estimates = Estimates("arm", {arm: s.to_estimate(level) for arm, s in solutions.items()})
    if len(estimates) < 2:
        return estimates

    unit_errors = np.array([solution.compute_unit_errors() for solution in solutions.values()])
    pointwise_level = _compute_pointwise_level(list(estimates.values()), unit_errors, level)
    event_size = cross_fit.outcome_type.event_size
    for arm, estimate in estimates.items():
        estimates[arm] = _adjust_estimate(estimate, pointwise_level).clip_to_event_size(event_size)
    return estimates


def _compute_pointwise_level(estimates: list[Estimate], unit_errors: Floats, level: float) -> float:
    """Return the level of each interval at which all of them jointly have ``level``."""
    # Bias allowances are treated as independent errors, which is conservative.
    total_errors = np.array([np.hypot(e.std_error, e.bias_allowance) or 1 for e in estimates])
    correlation = np.inner(unit_errors, unit_errors) / np.outer(total_errors, total_errors)
    np.fill_diagonal(correlation, 1)
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal(np.zeros(len(estimates)), correlation, _DRAW_COUNT)
    critical_value = np.quantile(np.abs(draws).max(axis=1), level)
    return float(np.clip(2 * ndtr(critical_value) - 1, level, 1 - 1e-12))


def _adjust_estimate(estimate: Estimate, pointwise_level: float) -> Estimate:
    """Widen the interval to ``pointwise_level``, and apply the equivalent Sidak correction."""
    widened = Estimate.from_std_error(
        estimate.value,
        estimate.std_error,
        estimate.degrees_of_freedom,
        pointwise_level,
        estimate.population,
        estimate.bias_allowance,
    )
    test_count, p_value = np.log(estimate.level) / np.log(pointwise_level), estimate.p_value
    if p_value < 1:
        p_value = float(-np.expm1(test_count * np.log1p(-p_value)))
    return replace(widened, level=estimate.level, p_value=p_value)
