"""Adding the mean residual of a row's neighbours to each arm's predicted outcome.

A network's neighbour input is a mean of raw outcomes under a fixed distance, so it mixes the smooth
and the local part of the outcome. A mean of residuals has only the local part, and can use a
distance weighted by the networks' feature relevance. Its coefficient is non-negative, and is fitted
on rows whose neighbours and models come from other folds, so it can't recover a row's own outcome.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnci import hyperparameters
from nnci._shrinkage import SpikeAndSlabPrior
from nnci._statistics import Floats, subtract_control
from nnci.learners.references import ReferenceSet
from nnci.nuisance.robinson import RobinsonFit, RobinsonProblem, ShrunkSlope

# Two rows that are each other's neighbours contribute the same cross product twice.
_VARIANCE_INFLATION = 2


@dataclass(frozen=True)
class ResidualCorrection:
    """Each arm's outcome gains ``outcome_weights`` times the mean of the ``references``' residuals.

    Each effect gains ``effect_weights`` times the resulting difference from the control.
    """

    references: ReferenceSet
    outcome_weights: Floats
    effect_weights: Floats


class OutcomeCorrection(NamedTuple):
    """``out_of_fold`` is the (n, arms) amount that the correction adds to the training rows."""

    references: ReferenceSet
    weights: Floats
    out_of_fold: Floats
    error_reduction: float


def fit_outcome_correction(
    problem: RobinsonProblem, fold_residuals: Floats, feature_relevance: Floats | None
) -> OutcomeCorrection | None:
    """Return the better of the plain and the relevance-weighted correction, if either helps.

    ``fold_residuals`` has shape (folds, n), and ``feature_relevance`` (folds, d).
    """
    plan = problem.plan
    if plan.references is None:
        return None
    multipliers = [np.ones((plan.fold_count, plan.data.x.shape[1]))]
    if feature_relevance is not None:
        relevance = feature_relevance + 1e-12
        multipliers.append(relevance / relevance.max(axis=1, keepdims=True))
    corrections = [
        _fit_correction(problem, plan.references, fold_residuals, m) for m in multipliers
    ]
    best = max(corrections, key=lambda correction: correction.error_reduction)
    return best if best.weights.any() else None


def fit_effect_weights(
    problem: RobinsonProblem, correction: Floats, plain: RobinsonFit, corrected: RobinsonFit
) -> Floats:
    """Return how much of each arm's difference in ``correction`` to add to the ``plain`` effects.

    Local structure that the arms share improves each outcome, but adds noise to their difference.
    """
    treatment_residuals, weights = problem.treatment_residuals, []
    change = treatment_residuals * (corrected.effects - plain.effects)
    for index, difference in enumerate(subtract_control(correction).T):
        x, y = treatment_residuals[:, index] * difference, corrected.residuals + change[:, index]
        slope = _estimate_probable_slope(problem, x, y, hyperparameters.CORRECTED_EFFECT_PRIOR)
        weights.append(slope.value * problem.compute_overlap_factor(difference, index + 1))
    return np.array(weights)


def _fit_correction(
    problem: RobinsonProblem, references: ReferenceSet, fold_residuals: Floats, multipliers: Floats
) -> OutcomeCorrection:
    """Fit under the distance whose feature weights are scaled by each fold's ``multipliers``."""
    data, fold, by_fold = problem.plan.data, problem.plan.fold, []
    for index, feature_weights in enumerate(multipliers * references.feature_weights):
        training = replace(references, feature_weights=feature_weights)
        training = training.take(fold != index, y=fold_residuals[index])
        by_fold.append(training.index.outcomes(data.x[fold == index]))
    means = problem.plan.gather_folds(by_fold)
    # Neighbour means are unweighted, so under sampling weights their average need not be zero.
    centers = np.average(means, axis=0, weights=problem.weights)
    means -= centers
    residuals = fold_residuals[fold, np.arange(len(fold))]
    slopes = [
        _estimate_probable_slope(problem, x, residuals, hyperparameters.RESIDUAL_CORRECTION_PRIOR)
        for x in (means * data.treatment_one_hot).T
    ]
    weights = np.array([slope.value for slope in slopes])
    residual_references = replace(
        references,
        data=replace(references.data, y=fold_residuals.mean(axis=0) - centers[data.arm]),
        feature_weights=multipliers.mean(axis=0) * references.feature_weights,
    )
    error_reduction = sum(slope.error_reduction for slope in slopes)
    return OutcomeCorrection(residual_references, weights, weights * means, error_reduction)


def _estimate_probable_slope(
    problem: RobinsonProblem, x: Floats, y: Floats, prior: SpikeAndSlabPrior
) -> ShrunkSlope:
    """Return zero unless a slope is more likely than not, since any slope costs a search."""
    slope = problem.estimate_slope(x, y, prior, _VARIANCE_INFLATION)
    return slope if slope.nonzero_probability > 0.5 else ShrunkSlope()
