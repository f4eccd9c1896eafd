"""The likely bias of a doubly robust average, from the product of its nuisances' errors."""

from itertools import combinations

import numpy as np
from scipy.special import logit

from nnci._statistics import Floats
from nnci.nuisance.robinson import RobinsonProblem


def estimate_residual_confounding(
    problem: RobinsonProblem, outcomes: Floats, residuals: Floats, fold_residuals: Floats
) -> Floats:
    """Return, for each pair of arms, the covariance of the outcome's error and the logit's.

    It assumes that the part of the outcome that the model missed is related to the treatment as
    the fitted part is. A declared trial has no such bias.
    """
    data, propensities = problem.plan.data, problem.propensities.marginal
    bias = np.zeros((data.n_arms, data.n_arms))
    if data.known_propensity is not None:
        return bias
    estimation_error_fraction = _compute_estimation_error_fraction(problem, fold_residuals)
    for first, second in combinations(range(data.n_arms), 2):
        weights = problem.weights * ((data.arm == first) | (data.arm == second))
        propensity = propensities[:, second] / (propensities[:, first] + propensities[:, second])
        error_variance = estimation_error_fraction * np.average(residuals**2, weights=weights)
        # Each arm's error matters most where that arm is the less likely one.
        fitted = propensity * outcomes[:, first] + (1 - propensity) * outcomes[:, second]
        columns = np.column_stack([fitted, logit(propensity.clip(0.01, 0.99))])
        columns = problem.plan.fixed_effects.demean(columns, weights)
        covariance = np.cov(columns.T, aweights=weights, ddof=0)
        pair_bias = (
            abs(covariance[0, 1]) * error_variance / (covariance[0, 0] + error_variance or 1)
        )
        bias[first, second] = bias[second, first] = pair_bias
    return bias


def _compute_estimation_error_fraction(problem: RobinsonProblem, fold_residuals: Floats) -> float:
    """Return the fraction of the out-of-fold squared error that is not noise.

    The noise variance lies halfway between the in-sample and the out-of-fold squared error.
    """
    is_held_out = problem.plan.fold == np.arange(len(fold_residuals))[:, None]
    in_sample, out_of_fold = (
        np.average(fold_residuals**2, weights=problem.weights * rows)
        for rows in (~is_held_out, is_held_out)
    )
    return float(max(out_of_fold - in_sample, 0) / (2 * out_of_fold or 1))
