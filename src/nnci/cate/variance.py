"""The variance of a row's CATE, for each pair of arms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnci import hyperparameters
from nnci._statistics import Floats, compute_pair_differences, compute_unit_errors, sum_by_code
from nnci.learners.base import Prediction
from nnci.learners.splines.noise import NoiseScale
from nnci.nuisance.robinson import RobinsonFit, RobinsonProblem


@dataclass(frozen=True)
class CalibrationVariance:
    """The parts of a CATE's variance that the learners' posteriors omit, for each pair of arms.

    Attributes
    ----------
    intercept : ndarray of shape (pairs,)
        The variance of the calibration's intercept. Noisy rows had little weight in it and may
        differ undetected, so each gets the variance that it would have if all rows were as noisy.
    unmodeled : ndarray of shape (pairs,)
        From the tails of the outcome, and from effects that differ between strata.
    noise_scale : callable or None
        The model of a row's relative noise.
    """

    intercept: Floats
    unmodeled: Floats
    noise_scale: NoiseScale | None

    def __call__(self, X: Floats, mean_outcome: Floats) -> Floats:
        """Return the (n, pairs) variances for the standardised covariates ``X``."""
        scale = np.ones(len(X))
        if self.noise_scale is not None:
            scale = self.noise_scale(X, mean_outcome).clip(min=1)
        return self.unmodeled + scale[:, None] ** 2 * self.intercept


def compute_pair_variances(covariance: Floats) -> Floats:
    """Return each pair's variance, from the covariance of the effects against the control."""
    contrasts = compute_pair_differences(np.eye(len(covariance) + 1)[1:])
    return (covariance @ contrasts * contrasts).sum(axis=0).clip(min=0)


def estimate_between_stratum_variance(problem: RobinsonProblem, fit: RobinsonFit) -> Floats:
    """Return the covariance of the errors from effects that differ between strata, by moments.

    It is the heterogeneity left in the residuals, plus what a stratum's own rows can't resolve.
    """
    fixed_effects, centered = problem.plan.fixed_effects, fit.effects - fit.effects.mean(axis=0)
    frequency, variances = problem.plan.data.frequency, np.zeros(centered.shape[1])
    for strata, sizes in zip(fixed_effects.factors, fixed_effects.row_stratum_sizes.T, strict=True):
        # In a small stratum, demeaning makes the residuals too dependent for this estimate.
        weights = problem.weights * (sizes >= hyperparameters.MIN_SPLIT_STRATUM_SIZE)
        for index, treatment_residual in enumerate(problem.treatment_residuals.T):
            information = weights * treatment_residual**2
            scores = weights * treatment_residual * fit.residuals
            if (denominator := _sum_cross_products(strata, information, frequency)) > 0:
                total_scores = scores + information * centered[:, index]
                residual = _sum_cross_products(strata, scores, frequency) / denominator
                total = _sum_cross_products(strata, total_scores, frequency) / denominator
                sampling = np.sum(compute_unit_errors(scores, None, frequency) ** 2) / denominator
                variances[index] += residual + total * sampling / (total + sampling + 1e-300)
    return np.diag(variances)


def compute_mixture_variances(
    outcomes: Floats, predictions: Sequence[Prediction], weights: Floats
) -> Floats:
    """Return the (n, pairs) mean squared distance of ``outcomes`` from the learners' mixture.

    A network has no posterior, so it is given the mean variance of the learners that have one.
    Where the CATE was shrunk to a constant, the distance includes the removed heterogeneity.
    """
    differences = compute_pair_differences(outcomes)
    total = np.zeros(differences.shape)
    posterior_variances = [p.variances for p in predictions if p.variances is not None]
    for prediction, weight in zip(predictions, weights, strict=True):
        if weight:
            variances = prediction.variances
            variances = np.mean(posterior_variances, axis=0) if variances is None else variances
            distances = compute_pair_differences(prediction.outcomes) - differences
            total += weight * (variances + distances**2)
    return total


def _sum_cross_products(strata: Any, values: Floats, frequency: Any) -> float:
    """Sum the products over pairs of distinct units in one stratum, truncated at zero."""
    squares = np.sum(compute_unit_errors(values, None, frequency) ** 2)
    return max(float(np.sum(sum_by_code(strata, values) ** 2) - squares), 0)
