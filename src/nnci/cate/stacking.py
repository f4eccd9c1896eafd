"""The learners' weights in the CATE.

The best model of the outcome need not be the best model of the effect. The R-loss measures the
effect alone, but it is noisy, so the weights are a posterior mean that starts from the outcome's.
"""

import numpy as np

from nnci import hyperparameters
from nnci._shrinkage import SpikeAndSlabPrior
from nnci._statistics import Floats, subtract_control
from nnci.nuisance.ensemble import Ensemble
from nnci.nuisance.robinson import RobinsonProblem
from nnci.nuisance.stacking import DirichletPrior, NonNegative, SquaredLoss, fit_stack


def fit_effect_stack(problem: RobinsonProblem, ensemble: Ensemble, outcomes: Floats) -> Floats:
    """Return the weights, with a prior around those by which ``ensemble`` gave ``outcomes``."""
    weights, constant_design = problem.weights, problem.constant_design
    centered_effects = (
        problem.center_effects(result.out_of_fold.get_effects(), result.fold_predictions)[0]
        for result in ensemble.results
    )
    effect_terms = [(problem.treatment_residuals * e).sum(axis=1) for e in centered_effects]
    y, predictions, means = map(
        problem.demean,
        (problem.y, np.column_stack(effect_terms), problem.stack_mean_candidates(outcomes)),
    )
    free_columns = np.column_stack([predictions @ ensemble.weights, constant_design])
    mean_stack = fit_stack(means, SquaredLoss(y, weights, free_columns), NonNegative())
    information = weights * (constant_design[:, 1:] ** 2).sum(axis=1) + 1e-300
    noise_variance = np.average(weights * mean_stack.residuals**2, weights=information) + 1e-300

    min_weight = hyperparameters.MIN_ENSEMBLE_WEIGHT
    r_loss = SquaredLoss(y - means @ mean_stack.weights, weights, constant_design)
    prior = DirichletPrior(ensemble.weights + min_weight, noise_variance)
    effect_weights = fit_stack(predictions, r_loss, prior).weights
    effect_weights[(effect_weights < 2 * min_weight) & (effect_weights < effect_weights.max())] = 0
    return effect_weights / effect_weights.sum()


def select_slope_prior(ensemble: Ensemble) -> SpikeAndSlabPrior:
    """Return the calibration slope's prior. A posterior's clear heterogeneity is already shrunk."""
    posterior_weight = 0.0
    for result, weight in zip(ensemble.results, ensemble.weights, strict=True):
        if (variances := result.out_of_fold.variances) is not None:
            # The folds' models are averaged, since their differences are sampling noise.
            heterogeneity = subtract_control(result.fold_predictions.mean(axis=0)).var(axis=0)
            ratio = heterogeneity.mean() / (variances[:, : len(heterogeneity)].mean() + 1e-300)
            posterior_weight += weight * min(ratio / hyperparameters.CLEAR_HETEROGENEITY_RATIO, 1)
    sceptical = np.array(hyperparameters.CALIBRATION_SLOPE_PRIOR)
    confident = np.array(hyperparameters.POSTERIOR_SLOPE_PRIOR)
    return SpikeAndSlabPrior(*(sceptical + posterior_weight * (confident - sceptical)))
