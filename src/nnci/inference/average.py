"""Average treatment effects."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnci._statistics import Floats
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate
from nnci.inference.populations import check_population, solve_effect
from nnci.inference.positivity import EXTRAPOLATION_ERROR, check_overlap, check_sample
from nnci.inference.ratios import check_scale, estimate_ratio
from nnci.inference.solver import ScoreSolution
from nnci.scores import ScoreElements


def average_effect(
    cross_fit: CrossFit,
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
    scale: str = "difference",
) -> Estimate:
    """Estimate the average treatment effect, with its standard error, interval and p-value.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    population : {"all", "treated", "control", "overlap"}, default "all"
        "all", "treated" (the rows in ``arm``) and "control" (those in ``versus``) use the AIPW
        score. "overlap" uses partialling-out, which weights a row with propensity ``e`` by
        ``e * (1 - e)``. "ate", "att", "atc" and "ato" name the same four.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        The arms to compare. ``versus`` defaults to the control, and with two arms ``arm``
        defaults to the other.
    scale : {"difference", "ratio", "odds_ratio"}, default "difference"
        How the two arms' means are compared.

    Returns
    -------
    Estimate

    Raises
    ------
    OverlapError
        If too much of the population violates positivity.
    NotEstimableError
        If an arm has too few rows or clusters, the outcome is constant, or the ratio is undefined.
    InputError
        If an option is invalid.

    Examples
    --------
    >>> import nnci
    >>> from nnci.inference import average_effect
    >>> data = nnci.datasets.make_confounded(500, random_state=0)
    >>> model = nnci.StackedLearner(random_state=0).fit(data.X, data.y, treatment=data.treatment)
    >>> average_effect(model.cross_fit(), "att").population
    'treated'
    """
    population = check_population(population)
    check_scale(scale)
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    return estimate_on_scale(
        comparison, solve_checked_effect(comparison, population), level, scale
    )[0]


def difference_in_means(
    cross_fit: CrossFit, level: float = 0.95, *, arm: Any = None, versus: Any = None
) -> Estimate:
    """Estimate the unadjusted difference between two arms' observed mean outcomes.

    Parameters
    ----------
    cross_fit : CrossFit
        Only its outcomes, arms, sampling weights, frequencies and clusters are used.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    Estimate

    Raises
    ------
    NotEstimableError
        If an arm has too few rows or clusters, or the outcome is constant.
    """
    unadjusted = replace(cross_fit, strata=None, complete_case_weight=None)
    comparison = Comparison.from_cross_fit(unadjusted, arm, versus)
    comparison = comparison.take(comparison.observed)
    check_sample(comparison)
    y, arm_mask = comparison.y, comparison.arm_mask
    means = np.array([np.average(y, weights=comparison.weights * rows) for rows in arm_mask.T])
    representer = arm_mask @ ([-1, 1] / comparison.arm_proportions)
    denominator = np.abs(representer) / 2  # Each arm has half of the total leverage.
    numerator = denominator * (means[1] - means[0]) + representer * (y - arm_mask @ means)
    solution = ScoreSolution(ScoreElements(numerator, denominator, representer), comparison.units)
    return _correct_for_binary_outcome(solution, comparison).to_estimate(level)


def solve_checked_effect(comparison: Comparison, population: str) -> ScoreSolution:
    """Check sample size and positivity, then solve the effect with all of its corrections."""
    check_sample(comparison)
    unsupported_proportion = check_overlap(comparison, population)
    extrapolation_bias = EXTRAPOLATION_ERROR * comparison.residual_sd * unsupported_proportion
    bias_allowance = float(np.hypot(extrapolation_bias, comparison.confounding_bias))
    solution = replace(solve_effect(comparison, population), bias_allowance=bias_allowance)
    return _correct_for_binary_outcome(solution, comparison)


def estimate_on_scale(
    comparison: Comparison, solution: ScoreSolution, level: float, scale: str
) -> tuple[Estimate, Floats]:
    """Return a solved effect on ``scale``, and the units' errors in it or in its logarithm."""
    if scale == "difference":
        return solution.to_estimate(level), solution.compute_unit_errors()
    return estimate_ratio(comparison, str(solution.population), scale, level)


def _correct_for_binary_outcome(solution: ScoreSolution, comparison: Comparison) -> ScoreSolution:
    """Add the variance of any arm with few events, and bound the effect by the event size."""
    if not comparison.event_size:
        return solution
    by_arm = zip(comparison.compared_mask.T, solution.outcome_weights, strict=True)
    variance = sum(comparison.compute_rare_event_variance(rows, w) for rows, w in by_arm)
    return replace(solution, extra_variance=variance, event_size=comparison.event_size)
