"""Assembling a fitted model's ``CrossFit``, the input of every estimate."""

from typing import Any

import numpy as np

from nnci._statistics import Floats, fit_weighted_least_squares, subtract_control
from nnci.estimators.fitted import FittedModel
from nnci.inference import CrossFit
from nnci.inference.cross_fit import CovariateModel
from nnci.nuisance.robinson import compose_outcomes


def build_cross_fit(fitted: FittedModel) -> CrossFit:
    """Return every row of the data with its out-of-fold predictions."""
    data, adjustment = fitted.data, fitted.adjustment
    outcomes, propensity, raw_effects, mean_outcome, fold = _predict_all_rows(fitted)
    if fitted.outcome_range:
        outcomes, mean_outcome = (v.clip(*fitted.outcome_range) for v in (outcomes, mean_outcome))
    propensity, strata = (
        _get_full_sample_propensity(fitted, propensity),
        fitted.encode_strata(data.x),
    )
    sample_weight = data.sample_weight
    if data.first_occurrence is not None:
        sample_weight = data.weights / data.unit_counts
    missing, has_two_arms = adjustment.missing_covariates, data.n_arms == 2
    return CrossFit(
        y=data.y,
        treatment=data.arm,
        outcomes=outcomes,
        propensity=propensity[:, 1] if has_two_arms else propensity,
        mean_outcome=mean_outcome,
        effect=raw_effects[:, 0] if has_two_arms else raw_effects,
        fold=fold,
        sample_weight=sample_weight,
        frequency=data.frequency,
        groups=data.groups if fitted.is_clustered else None,
        leftover_confounding=float(fitted.bias_allowance[0, 1])
        if has_two_arms
        else fitted.bias_allowance,
        arms=data.arms,
        strata=strata.strata + 1 if strata else None,  # Unknown strata form stratum 0.
        offset=adjustment.offset,
        complete_case_weight=missing.complete_case_weight if missing else None,
        observation_probability=fitted.observation_probability,
        row_indices=data.row_indices,
        propensity_floor=fitted.propensity_floor,
        outcome_type=data.outcome_type,
        covariate_model=CovariateModel(data.x, data.encoder, fitted.predict_new_outcomes),
    )


def _predict_all_rows(fitted: FittedModel) -> tuple[Floats, Floats, Floats, Floats, Any]:
    """Return the outcomes, propensities, raw effects, mean outcomes and folds."""
    data, out_of_fold = fitted.data, fitted.out_of_fold
    assert out_of_fold is not None

    def expand_to_all_rows(values: Any, fill_value: Any) -> Any:
        # Rows of zero weight keep `fill_value`, and enter no estimate.
        expanded = np.full((len(data), *values.shape[1:]), fill_value, values.dtype)
        expanded[fitted.training_indices] = values
        return expanded

    center = fitted.predictor.scaling.outcome_center
    outcomes = expand_to_all_rows(out_of_fold.outcomes, center)
    propensity = expand_to_all_rows(out_of_fold.propensity, 1 / data.n_arms)
    raw_effects = expand_to_all_rows(out_of_fold.raw_effects, 0)
    mean_outcome = expand_to_all_rows(out_of_fold.mean_outcome, center)
    fold = expand_to_all_rows(out_of_fold.fold, 0)
    if len(rows := np.flatnonzero(~data.observed)):
        # No outcome model was trained on these rows, so the whole ensemble is out of sample.
        x = data.x[rows]
        predictions = fitted.predictor.predict(x, None, fitted.encode_strata(x))
        outcomes[rows], propensity[rows], raw_effects[rows] = predictions[:3]
        mean_outcome[rows] = (predictions.outcomes * predictions.propensity).sum(axis=1)
        if fitted.calibrates_unobserved_rows:
            effects = _calibrate_effects(fitted, raw_effects[rows])
            outcomes[rows] = compose_outcomes(mean_outcome[rows], effects, propensity[rows])
        fold[rows] = np.arange(len(rows)) % fitted.settings.n_folds
    return outcomes, propensity, raw_effects, mean_outcome, fold


def _calibrate_effects(fitted: FittedModel, raw_effects: Floats) -> Floats:
    """Apply the linear calibration that the observed rows' effects have in the scores.

    AIPW is doubly robust only if the rows with and without an outcome share one outcome model.
    """
    out_of_fold = fitted.out_of_fold
    assert out_of_fold is not None
    center = out_of_fold.raw_effects.mean(axis=0)
    effects = subtract_control(out_of_fold.outcomes)
    weights = fitted.data.weights[fitted.training_indices]
    scale = fitted.predictor.scaling.outcome_scale
    design, new_design = (
        np.column_stack([np.ones(len(raw)), (raw - center) / scale])
        for raw in (out_of_fold.raw_effects, raw_effects)
    )
    return new_design @ fit_weighted_least_squares(design, effects, weights)


def _get_full_sample_propensity(fitted: FittedModel, observed_propensity: Floats) -> Floats:
    """Convert the propensities among the rows with an outcome to those among all the rows."""
    if fitted.data.known_propensity is not None and not fitted.adjustment.stratum_covariates:
        return fitted.data.known_propensity
    if fitted.observation_probability is None:
        return observed_propensity
    propensity = observed_propensity / np.maximum(fitted.observation_probability, 1e-3)
    return propensity / propensity.sum(axis=1, keepdims=True)
