"""Stacking and calibrating the CATEs, with rows weighted by their precision.

Those weights are never used for an average effect. Stacking and calibration keep the outcome's
tails, and so any effect in them. Winsorized residuals set only the prior ensemble weights and the
value towards which the intercept is shrunk.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks
from nnci._shrinkage import GarrotePrior, shrink_estimate
from nnci._statistics import Floats
from nnci.cate.stacking import fit_effect_stack, select_slope_prior
from nnci.cate.variance import (
    CalibrationVariance,
    compute_pair_variances,
    estimate_between_stratum_variance,
)
from nnci.learners.base import Target, TrainingSample
from nnci.learners.splines.noise import Noise, estimate_noise, estimate_tail_noise
from nnci.nuisance.ensemble import Ensemble
from nnci.nuisance.outcome_model import OutcomeModel
from nnci.nuisance.robinson import Calibration, RobinsonFit, RobinsonProblem, compose_outcomes


class CalibratedEffects(NamedTuple):
    """The learners' ``weights``, and the out-of-fold ``effects``. Intervals need ``variance``."""

    weights: Floats
    calibration: Calibration
    effects: Floats
    variance: CalibrationVariance | None


class _WeightedProblems(NamedTuple):
    """The problem as it is, with winsorized outcomes, and with the tails of the outcomes kept.

    The last two are weighted by the precisions of their own residuals.
    """

    unweighted: RobinsonProblem
    winsorized: RobinsonProblem
    weighted: RobinsonProblem
    noise: Noise


def calibrate_effects(outcome_model: OutcomeModel) -> CalibratedEffects:
    """Fit the CATE's stack, calibration and variance."""
    ensemble = outcome_model.ensemble
    if all(result.out_of_fold.variances is None for result in ensemble.results):
        return _reuse_outcome_calibration(outcome_model)
    problems = _weight_by_precision(outcome_model.problem, ensemble)
    weights, fit, covariance = _stack_and_calibrate(problems, ensemble)

    residuals = fit.residuals + problems.unweighted.y - problems.weighted.y
    correction, bias = _correct_intercept(problems, residuals)
    if not outcome_model.problem.plan.data.outcome_type.is_binary:
        covariance = covariance + _compute_tail_allowance(problems, residuals)
    unmodeled = np.outer(bias, bias) + estimate_between_stratum_variance(problems.weighted, fit)
    variance = CalibrationVariance(
        compute_pair_variances(covariance), compute_pair_variances(unmodeled), problems.noise.model
    )
    calibration = replace(fit.calibration, intercept=fit.calibration.intercept + correction)
    return CalibratedEffects(weights, calibration, fit.effects + correction, variance)


def _reuse_outcome_calibration(outcome_model: OutcomeModel) -> CalibratedEffects:
    """Without any posterior there are no intervals, except for a trial without covariates."""
    ensemble, fit, variance = outcome_model.ensemble, outcome_model.uncorrected_fit, None
    if not ensemble.results:
        covariance = outcome_model.problem.estimate_constant_effects(fit.residuals)[1]
        pair_variances = compute_pair_variances(covariance)
        variance = CalibrationVariance(pair_variances, np.zeros_like(pair_variances), None)
    return CalibratedEffects(ensemble.weights, fit.calibration, fit.effects, variance)


def _weight_by_precision(problem: RobinsonProblem, ensemble: Ensemble) -> _WeightedProblems:
    """Model the noise in the ensemble's out-of-fold residuals, and weight the rows by it.

    The weights depend only on the covariates. If they depended on the arm, the treatment residuals
    would not have mean zero, and a poor outcome model would bias the effect.
    """
    plan, data, propensity = problem.plan, problem.plan.data, problem.propensities.marginal
    target = Target(data.y, 0, data.arm, data.arms, data.groups, data.frequency)
    X = apply_in_blocks(plan.scaling.transform_covariates, data.x)
    sample = TrainingSample.from_target(X, target, problem.weights)
    outcomes = ensemble.average(lambda result: result.out_of_fold.outcomes)
    fitted, mean_outcome = data.select_factual(outcomes), (propensity * outcomes).sum(axis=1)
    residuals, rng = data.y - fitted, np.random.default_rng([plan.seed, plan.fold_count])
    noise = estimate_noise(sample, mean_outcome, residuals, rng, plan.fold)
    variances = ((1 - propensity) * noise.variances).sum(axis=1)
    tail_noise = estimate_tail_noise(sample, residuals, np.sqrt(variances))

    def reweight(y: Floats, row_variances: Floats) -> RobinsonProblem:
        precisions = 1 / row_variances / np.average(1 / row_variances, weights=problem.weights)
        return replace(problem, y=y, weights=problem.weights * precisions)

    winsorized = reweight(fitted + noise.winsorize(residuals), variances)
    weighted = reweight(fitted + tail_noise.winsorize(residuals), tail_noise.scale**2)
    return _WeightedProblems(problem, winsorized, weighted, noise)


def _stack_and_calibrate(
    problems: _WeightedProblems, ensemble: Ensemble
) -> tuple[Floats, RobinsonFit, Floats]:
    """Return the learners' weights, their calibration, and the covariance of its intercept."""
    winsorized, weighted, data = problems.winsorized, problems.weighted, problems.weighted.plan.data
    propensity = weighted.propensities.conditional
    ensemble = Ensemble.fit(ensemble.results, winsorized.y, winsorized.weights, data.arm)
    outcomes = ensemble.average(lambda result: result.out_of_fold.outcomes)
    mean_outcome = (propensity * outcomes).sum(axis=1)
    ensemble = replace(ensemble, weights=fit_effect_stack(weighted, ensemble, outcomes))

    effects = ensemble.average(lambda result: result.out_of_fold.get_effects())
    fold_predictions = ensemble.average(lambda result: result.fold_predictions)
    outcomes = compose_outcomes(mean_outcome, effects, propensity)
    fit = weighted.calibrate(outcomes, fold_predictions, select_slope_prior(ensemble))
    covariance = winsorized.estimate_constant_effects(problems.noise.winsorize(fit.residuals))[1]
    threshold = hyperparameters.NEGLIGIBLE_HETEROGENEITY**2 * covariance.diagonal()
    if (fit.effects.var(axis=0) < threshold).all():
        # Even negligible heterogeneity would rank the rows, so the effect is refitted as constant.
        no_effect = np.tile(mean_outcome[:, None], data.n_arms)
        fit = weighted.calibrate(no_effect, np.zeros_like(fold_predictions))
    return ensemble.weights, fit, covariance


def _correct_intercept(problems: _WeightedProblems, residuals: Floats) -> tuple[Floats, Floats]:
    """Return the correction to each arm's intercept, and the bias that it may leave.

    The intercept from winsorized, precision-weighted ``residuals`` is efficient, and the one from
    ordinary least squares is unbiased. Their difference (Hausman 1978) is shrunk by the garrote and
    added to the first, which omits at most ``TAIL_EFFECT_THRESHOLD`` standard errors of it.
    """
    unweighted, winsorized = problems.unweighted, problems.winsorized
    clipped = problems.noise.winsorize(residuals)
    robust_intercept = winsorized.estimate_constant_effects(clipped)[0]
    difference = unweighted.estimate_constant_effects(residuals)[0] - robust_intercept
    precisions = winsorized.weights / unweighted.weights
    robust_residuals = precisions * (clipped - unweighted.treatment_residuals @ robust_intercept)
    variance = unweighted.estimate_constant_effects(residuals - robust_residuals)[1].diagonal()
    prior = GarrotePrior(hyperparameters.TAIL_EFFECT_THRESHOLD)
    shrunk_difference = shrink_estimate(difference, variance, prior).value
    # With almost no overlap, the correction would be noise divided by nearly zero.
    correction = unweighted.information_factor * (robust_intercept + shrunk_difference)
    return correction, difference - shrunk_difference


def _compute_tail_allowance(problems: _WeightedProblems, residuals: Floats) -> Floats:
    """Return the covariance that allows for undetected heterogeneity in rare large outcomes.

    The tail of ``residuals`` is each outlier in full, and what winsorizing clips from other rows.
    """
    squares = problems.weighted.weights / problems.unweighted.weights * residuals**2
    is_outlier = squares > hyperparameters.OUTLIER_Z_SCORE**2 * squares.mean()
    tails = np.where(is_outlier, residuals, residuals - problems.noise.winsorize(residuals))
    covariance = problems.weighted.estimate_constant_effects(tails)[1]
    return hyperparameters.TAIL_DETECTION_LIMIT**2 * covariance
