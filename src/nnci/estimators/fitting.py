"""One fit, from validated rows to a ``FittedModel``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnci._statistics import Floats
from nnci.cate.stage import fit_cate_stage
from nnci.estimators import fit_warnings
from nnci.estimators.cross_fit_table import build_cross_fit
from nnci.estimators.fitted import FittedModel
from nnci.estimators.recipes import RECIPES, ProgressCallback, create_network_learner
from nnci.inputs import CausalData
from nnci.learners.library import LearnerLibrary
from nnci.learners.scikit_learn import ScikitLearnLearner
from nnci.learners.settings import Settings
from nnci.networks.backend import require_tensorflow
from nnci.nuisance.adjustment import Adjustment, fit_adjustment
from nnci.nuisance.engine import Nuisances, cross_fit_nuisances
from nnci.nuisance.folds import CrossFitPlan
from nnci.nuisance.frequencies import expand_frequencies
from nnci.nuisance.outcome_model import fit_outcome_model
from nnci.nuisance.specs import OBSERVATION_PROBABILITY, OUTCOME, NuisanceSpec
from nnci.scores import AIPWScore, PartiallyLinearScore

ExtraLearners = tuple[ScikitLearnLearner, ...]

# The scores whose nuisances every fit estimates.
SCORES = (AIPWScore(), PartiallyLinearScore())
# Separate random streams, so that one step's draws don't change another's.
_DEFERRED_STREAM, _ADJUSTMENT_STREAM, _FREQUENCY_STREAM = 1, 2, 3


def fit_model(
    data: CausalData,
    recipe: str,
    settings: Settings,
    extra_learners: ExtraLearners,
    seed: int,
    report_progress: ProgressCallback,
) -> FittedModel:
    """Fit, and warn of anything in the data that deserves a check."""
    if settings.family and data.x.shape[1]:
        require_tensorflow(load=False)
    fit_warnings.warn_of_failed_randomization(data)
    rng = np.random.default_rng([seed, _FREQUENCY_STREAM])
    data = expand_frequencies(data, settings.n_folds, rng)
    settings = _limit_reference_rows(settings, recipe, int(data.observed.sum()))
    fitted = _fit_rows(data, recipe, settings, extra_learners, seed, report_progress)
    if informative := fitted.adjustment.informative_missingness:
        if data.known_propensity is None:
            fast_settings = replace(settings, family=None, neighbors=None)
            reduced = _fit_rows(data, "auto", fast_settings, (), seed, lambda _: None, informative)
            estimates = fit_warnings.estimate_reduced_effects(build_cross_fit(reduced))
            fitted = replace(fitted, reduced_estimates=estimates)
        fit_warnings.warn_of_informative_missingness(fitted)
    if fitted.out_of_fold:
        fit_warnings.warn_of_influential_rows(fitted)
    return fitted


def complete_cross_fitting(
    fitted: FittedModel, extra_learners: ExtraLearners, report_progress: ProgressCallback
) -> FittedModel:
    """Add the out-of-fold predictions, for a recipe that defers them."""
    nuisances = _fit_nuisances(
        fitted.data,
        fitted.adjustment,
        fitted.recipe,
        fitted.settings,
        extra_learners,
        [fitted.seed, _DEFERRED_STREAM],
        report_progress,
    )
    if fitted.observation_probability is None:
        fitted = replace(fitted, observation_probability=_get_observation_probability(nuisances))
    fitted = replace(fitted, out_of_fold=fit_cate_stage(nuisances)[1])
    fit_warnings.warn_of_influential_rows(fitted)
    return fitted


def compute_held_out_r_loss(data: CausalData, effects: Floats, n_threads: int | None) -> float:
    """Return the R-loss of ``effects``, which has a row for each input row.

    The nuisances are cross-fitted on ``data`` by the fast learners, with a fixed seed.
    """
    data, settings = data.take(data.observed), Settings(n_threads=n_threads)
    rng = np.random.default_rng(0)
    data = expand_frequencies(data, settings.n_folds, rng)
    adjustment = fit_adjustment(data, settings, rng)
    nuisances = cross_fit_nuisances(
        adjusted := adjustment.apply(data),
        _get_nuisance_specs(adjusted),
        settings=settings,
        library=LearnerLibrary(includes_bayesian=False),
        stratum_covariates=adjustment.stratum_covariates,
        seed=0,
    )
    model, plan = fit_outcome_model(nuisances), nuisances.fits[OUTCOME].plan
    rows, propensity = plan.data, model.problem.propensities.marginal
    residuals = (rows.y - (propensity * model.outcomes).sum(axis=1)) * plan.scaling.outcome_scale
    treatment_residuals = (rows.treatment_one_hot - propensity)[:, 1:]
    errors = residuals - (treatment_residuals * effects[rows.row_indices]).sum(axis=1)
    return float(np.average(model.problem.demean(errors) ** 2, weights=rows.weights))


def _fit_rows(
    data: CausalData,
    recipe: str,
    settings: Settings,
    extra_learners: ExtraLearners,
    seed: int,
    report_progress: ProgressCallback,
    excluded_covariates: tuple[str, ...] = (),
) -> FittedModel:
    """Adjust, cross-fit and run the CATE stage; or fit the paper's one network."""
    rng = np.random.default_rng([seed, _ADJUSTMENT_STREAM])
    adjustment = fit_adjustment(data, settings, rng, excluded_covariates)
    predictor = out_of_fold = observation_probability = None
    if fit_predictor := RECIPES[recipe].fit_predictor:
        rows, rng = adjustment.select_training_rows(data), np.random.default_rng(seed)
        plan = CrossFitPlan.from_data(rows, adjustment.stratum_covariates, settings, rng)
        predictor = fit_predictor(plan, report_progress) if plan.has_covariates else None
    if predictor is None:
        nuisances = _fit_nuisances(
            data, adjustment, recipe, settings, extra_learners, seed, report_progress
        )
        predictor, out_of_fold = fit_cate_stage(nuisances)
        observation_probability = _get_observation_probability(nuisances)
    outcome_type = data.outcome_type
    return FittedModel(
        recipe,
        settings,
        seed,
        data,
        adjustment,
        predictor,
        out_of_fold,
        observation_probability,
        predicts_out_of_fold=out_of_fold is not None,
        propensity_floor=None if data.known_propensity is None else 0.0,
        outcome_range=(outcome_type.minimum, outcome_type.maximum)
        if outcome_type.is_binary
        else None,
    )


def _fit_nuisances(
    data: CausalData,
    adjustment: Adjustment,
    recipe_name: str,
    settings: Settings,
    extra_learners: ExtraLearners,
    seed: Any,
    report_progress: ProgressCallback,
) -> Nuisances:
    data, recipe = adjustment.apply(data), RECIPES[recipe_name]
    create_networks: Callable[[CrossFitPlan], Any] | None = None
    if settings.family:
        create_networks = partial(create_network_learner, recipe.network_type, report_progress)
    nuisances = cross_fit_nuisances(
        data,
        _get_nuisance_specs(data),
        settings=settings,
        library=LearnerLibrary(recipe.includes_bayesian, extra_learners),
        create_batched_learner=create_networks,
        stratum_covariates=adjustment.stratum_covariates,
        seed=seed,
    )
    if not settings.family:  # Otherwise the networks have reported their steps.
        report_progress(1)
    return nuisances


def _get_nuisance_specs(data: CausalData) -> list[NuisanceSpec]:
    return [spec for score in SCORES for spec in score.get_nuisance_specs(data)]


def _get_observation_probability(nuisances: Nuisances) -> Floats | None:
    """Rows of zero weight have no prediction. They get 1, and enter no estimate."""
    probability = nuisances.get(OBSERVATION_PROBABILITY)
    return None if probability is None else np.nan_to_num(probability, nan=1)


def _limit_reference_rows(settings: Settings, recipe: str, row_count: int) -> Settings:
    neighbors, max_rows = settings.neighbors, RECIPES[recipe].max_reference_rows
    if neighbors and neighbors.subsample is None and max_rows and row_count > max_rows:
        return replace(settings, neighbors=replace(neighbors, subsample=max_rows))
    return settings
