"""Each arm's adjusted mean outcome, and each row's weight and score in it."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, sum_by_code
from nnci.exceptions import NotEstimableError, OverlapError
from nnci.inference.arm_scores import ArmScores, score_arms_against_control
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimates
from nnci.inference.populations import POPULATIONS, check_population
from nnci.inference.positivity import check_overlap, check_sample
from nnci.inputs.arms import find_pair


def arm_means(
    cross_fit: CrossFit,
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
) -> Estimates:
    """Estimate the population's mean potential outcome, or risk, in each arm.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    population : str, default "all"
        As in ``average_effect``.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        If either is given, only these two arms are estimated.

    Returns
    -------
    Estimates
        By arm label. An arm's mean minus the control's equals ``average_effect``.

    Raises
    ------
    NotEstimableError
        If ``average_effect`` raises it for any of the arms.
    """
    arm_indices, scores = score_checked_arms(cross_fit, population, arm, versus)
    return estimate_means(scores, [cross_fit.arms[index] for index in arm_indices], level)


def estimate_means(scores: ArmScores, labels: list[Any], level: float) -> Estimates:
    """Estimate the mean of each column of ``scores``, under its name in ``labels``."""
    outcome_type, means = scores.rows.outcome_type, Estimates("arm")
    for label, contrast in zip(labels, np.eye(len(labels)), strict=True):
        mean = scores.estimate_contrast(contrast, level)
        if outcome_type.is_binary:
            mean = mean.clip(outcome_type.minimum, outcome_type.maximum)
        means[label] = mean.drop_p_value()
    return means


def score_checked_arms(
    cross_fit: CrossFit, population: str, arm: Any, versus: Any
) -> tuple[list[int], ArmScores]:
    """Return the requested arms' indices and scores, or raise if any can't be estimated."""
    population = check_population(population)
    if population == "all" and arm is None and versus is None:
        arm_indices, scores, errors = score_arms_against_control(cross_fit)
        for index, error in errors.items():
            message = (
                f"Arm {cross_fit.arms[index]!r} can't be estimated. {error} Pass another arm as "
                "arm= to estimate only that arm and the control."
            )
            if isinstance(error, OverlapError):
                raise OverlapError(message, error.estimable)
            raise NotEstimableError(message)
        return arm_indices, scores
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    check_sample(comparison)
    check_overlap(comparison, population)
    treated, control = find_pair(cross_fit.arms, arm, versus)
    return [control, treated], ArmScores.from_comparisons([comparison], population)


def score_estimable_arms(cross_fit: CrossFit) -> tuple[list[int], ArmScores] | None:
    """Score the arms that are estimable for all rows, or two arms' first estimable population."""
    with suppress(NotEstimableError):
        return score_arms_against_control(cross_fit)[:2]
    for population in POPULATIONS[1:] if len(cross_fit.arms) == 2 else ():
        with suppress(NotEstimableError):
            return score_checked_arms(cross_fit, population, None, None)
    return None


def compute_row_scores(scores: ArmScores, row_indices: NDArray[np.intp], row_count: int) -> Floats:
    """Return the weights and scores of each row of the input table.

    Parameters
    ----------
    scores : ArmScores
    row_indices : ndarray of shape (n,)
        The input row of each ``CrossFit`` row. Rows that share one have their weights summed and
        their scores averaged.
    row_count : int
        The number of rows in the input table.

    Returns
    -------
    ndarray of shape (2 + arms, row_count)
        The weight under which the scores average to the arms' means, the balancing weight, and
        each arm's score. A row that is not used has weights of 0 and scores of NaN.
    """
    units = scores.units
    weights = units.weights * (units.unit_counts.sum() / units.weights.sum())
    # Dividing by the population's proportion makes the plain weighted mean equal the estimate.
    arm_scores = scores.score_numerators / np.average(scores.score_denominator, weights=weights)
    columns = [np.ones(len(weights)), scores.riesz_representers.sum(axis=1), arm_scores]
    totals = sum_by_code(
        row_indices[scores.rows.indices], np.column_stack(columns) * weights[:, None]
    )
    table = np.pad(totals.T, ((0, 0), (0, row_count - len(totals))))
    table[2:] /= np.where(table[0] > 0, table[0], np.nan)
    return table
