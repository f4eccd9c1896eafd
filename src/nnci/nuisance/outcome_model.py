"""Combining the outcome, mean-outcome and propensity nuisances into one consistent model."""

from dataclasses import dataclass

import numpy as np

from nnci._statistics import Floats, subtract_control
from nnci.nuisance.engine import Nuisances
from nnci.nuisance.ensemble import Ensemble
from nnci.nuisance.probabilities import ClassProbabilities, apply_known_probabilities
from nnci.nuisance.residual_confounding import estimate_residual_confounding
from nnci.nuisance.residual_correction import (
    ResidualCorrection,
    fit_effect_weights,
    fit_outcome_correction,
)
from nnci.nuisance.robinson import RobinsonFit, RobinsonProblem, compose_outcomes
from nnci.nuisance.specs import MEAN_OUTCOME, OBSERVATION_PROBABILITY, OUTCOME, PROPENSITY


@dataclass(frozen=True)
class OutcomeModel:
    """Out-of-fold predictions for the training rows, on the standardised scale.

    Attributes
    ----------
    ensemble : Ensemble
        The stacked regressions by arm.
    uncorrected_fit : RobinsonFit
        The calibration of that ensemble alone.
    raw_outcomes : ndarray of shape (n, arms)
        The ensemble with any residual correction, before calibration.
    outcomes : ndarray of shape (n, arms)
        The same after calibration, which is what the scores use.
    effect_correction : ndarray of shape (n, arms - 1)
        What ``correction`` adds to each row's CATE.
    residual_confounding : ndarray of shape (arms, arms)
        The likely bias of each comparison.
    """

    problem: RobinsonProblem
    ensemble: Ensemble
    uncorrected_fit: RobinsonFit
    raw_outcomes: Floats
    outcomes: Floats
    correction: ResidualCorrection | None
    effect_correction: Floats
    residual_confounding: Floats


def fit_outcome_model(nuisances: Nuisances) -> OutcomeModel:
    """Calibrate the outcome ensemble, after correcting it by the neighbours' residuals."""
    plan, ensemble = nuisances.fits[OUTCOME].plan, nuisances.fits[OUTCOME].stack
    data = plan.data
    mean_candidates = [result.out_of_fold.mean for result in nuisances.fits[MEAN_OUTCOME].results]
    propensities = _get_observed_propensities(nuisances)
    problem = RobinsonProblem(plan, data.y, data.weights, propensities, mean_candidates)

    # Without covariates the ensemble is empty, and calibration alone fits each arm's mean.
    outcomes = ensemble.average(
        lambda r: r.out_of_fold.outcomes, np.zeros((len(data), data.n_arms))
    )
    residuals = ensemble.average(lambda r: r.fold_residuals, np.tile(data.y, (plan.fold_count, 1)))
    fold_predictions = ensemble.average(
        lambda result: result.fold_predictions, [outcomes[plan.subsample]] * plan.fold_count
    )
    fit = uncorrected_fit = problem.calibrate(outcomes, fold_predictions)

    correction, effect_correction = None, np.zeros_like(fit.effects)
    local = ensemble.results and fit_outcome_correction(
        problem, residuals, ensemble.average_feature_relevance()
    )
    if local:
        outcomes = outcomes + local.out_of_fold
        fit = problem.calibrate(outcomes, fold_predictions)
        effect_weights = fit_effect_weights(problem, local.out_of_fold, uncorrected_fit, fit)
        correction = ResidualCorrection(local.references, local.weights, effect_weights)
        effect_correction = effect_weights * subtract_control(local.out_of_fold)

    calibrated = compose_outcomes(fit.mean_outcome, fit.effects, propensities.conditional)
    bias = estimate_residual_confounding(problem, calibrated, fit.residuals, residuals)
    return OutcomeModel(
        problem,
        ensemble,
        uncorrected_fit,
        outcomes,
        calibrated,
        correction,
        effect_correction,
        bias,
    )


def _get_observed_propensities(nuisances: Nuisances) -> ClassProbabilities:
    """Return the propensities among the rows with an outcome. Dropout changes a design's own."""
    fit = nuisances.fits[PROPENSITY]
    data = fit.plan.data
    if data.known_propensity is None or OBSERVATION_PROBABILITY not in nuisances:
        return fit.stack
    joint = data.known_propensity * nuisances[OBSERVATION_PROBABILITY][fit.row_mask]
    known = joint / joint.sum(axis=1, keepdims=True)
    return apply_known_probabilities(fit.plan, data.treatment_one_hot, known)
