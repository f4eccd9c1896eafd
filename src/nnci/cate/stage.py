"""The CATE stage: from the stacked nuisances to a predictor and its out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnci._parallel import one_blas_thread
from nnci._statistics import Floats, subtract_control
from nnci.cate.calibration import calibrate_effects
from nnci.cate.predictor import EnsembleMember, Predictor
from nnci.nuisance.engine import Nuisances
from nnci.nuisance.ensemble import BaseLearnerResult
from nnci.nuisance.folds import CrossFitPlan
from nnci.nuisance.outcome_model import OutcomeModel, fit_outcome_model
from nnci.nuisance.probabilities import (
    ClassProbabilities,
    apply_known_probabilities,
    stack_class_probabilities,
)
from nnci.nuisance.specs import PROPENSITY


@dataclass(frozen=True)
class OutOfFold:
    """Predictions for the training rows, in the outcome's units.

    Attributes
    ----------
    outcomes : ndarray of shape (n, arms)
        From every learner. The scores use these.
    propensity : ndarray of shape (n, arms)
        Among the rows that have an outcome.
    mean_outcome : ndarray of shape (n,)
    raw_effects : ndarray of shape (n, arms - 1)
        Before calibration.
    residual_confounding : ndarray of shape (arms, arms)
        The likely bias of each comparison.
    predictor_outcomes : ndarray of shape (n, arms)
        What the predictor would give if it had not seen the row's fold.
    predictor_propensity, predictor_variances : ndarray or None
        Likewise, of shapes (n, arms) and (n, pairs). None for a model without intervals.
    """

    outcomes: Floats
    propensity: Floats
    mean_outcome: Floats
    raw_effects: Floats
    fold: NDArray[np.int64]
    residual_confounding: Floats
    predictor_outcomes: Floats
    predictor_propensity: Floats | None
    predictor_variances: Floats | None


@one_blas_thread
def fit_cate_stage(nuisances: Nuisances) -> tuple[Predictor, OutOfFold]:
    """Calibrate the outcome model for the scores, and then the CATEs for single rows."""
    outcome_model = fit_outcome_model(nuisances)
    plan, propensity = outcome_model.problem.plan, outcome_model.problem.propensities.marginal
    scaling, cate = plan.scaling, calibrate_effects(outcome_model)

    results, members, propensity_stack = _select_members(nuisances, outcome_model, cate.weights)
    predictor = Predictor(
        scaling,
        members,
        propensity_stack.intercepts,
        cate.calibration,
        plan.references,
        outcome_model.correction,
        propensity_stack.stratum_offsets,
        cate.variance,
    )
    predictor_outcomes, variances = predictor.compose_predictions(
        scaling.transform_covariates(plan.data.x),
        (propensity * outcome_model.raw_outcomes).sum(axis=1),
        cate.effects + outcome_model.effect_correction,
        propensity,
        [result.out_of_fold for result in results],
    )
    return predictor, OutOfFold(
        outcomes=scaling.inverse_transform_outcome(outcome_model.outcomes),
        propensity=propensity,
        mean_outcome=scaling.inverse_transform_outcome(
            (propensity * outcome_model.outcomes).sum(axis=1)
        ),
        raw_effects=subtract_control(outcome_model.raw_outcomes) * scaling.outcome_scale,
        fold=plan.fold,
        residual_confounding=outcome_model.residual_confounding * scaling.outcome_scale,
        predictor_outcomes=predictor_outcomes,
        predictor_propensity=None if variances is None else propensity_stack.marginal,
        predictor_variances=variances,
    )


def _select_members(
    nuisances: Nuisances, outcome_model: OutcomeModel, effect_weights: Floats
) -> tuple[list[BaseLearnerResult], tuple[EnsembleMember, ...], ClassProbabilities]:
    """Return the results that have a model to save, their members, and their propensity stack."""
    ensemble, plan = outcome_model.ensemble, outcome_model.problem.plan
    # Each entry is a result, its outcome weight, its effect weight and its training-only columns.
    entries = [
        (ensemble.results[i], float(ensemble.weights[i]), float(effect_weights[i]), 0)
        for i in ensemble.select_members(effect_weights)
    ]
    mundlak_column_count = len(plan.stratum_covariates) * (plan.data.n_arms - 1)
    entries += [(r, 0.0, 0.0, mundlak_column_count) for r in nuisances.fits[PROPENSITY].results]
    entries = [entry for entry in entries if entry[0].model]
    results = [result for result, *_ in entries]
    stack, logit_weights = _stack_saved_propensities(plan, results)
    members = tuple(
        EnsembleMember(result.model, outcome_weight, effect_weight, logit_weight, padding)
        for (result, outcome_weight, effect_weight, padding), logit_weight in zip(
            entries, logit_weights.tolist(), strict=True
        )
        if result.model
    )
    return results, members, stack


def _stack_saved_propensities(
    plan: CrossFitPlan, results: list[BaseLearnerResult]
) -> tuple[ClassProbabilities, Floats]:
    """Return the stack of the results' logits, and each result's weight in it."""
    data, weights = plan.data, np.zeros(len(results))
    if data.known_propensity is not None and data.constant_propensity is not None:
        return apply_known_probabilities(
            plan, data.treatment_one_hot, data.known_propensity
        ), weights
    indices = [i for i, result in enumerate(results) if result.out_of_fold.logits is not None]
    logits = [results[i].out_of_fold.logits for i in indices]
    stack = stack_class_probabilities(plan, data.treatment_one_hot, logits)
    weights[indices] = stack.weights
    return stack, weights
