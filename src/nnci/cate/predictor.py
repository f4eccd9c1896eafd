"""The stacked and calibrated models, which predict for new rows with NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks, raise_malloc_trim_threshold
from nnci._statistics import Floats, compute_softmax, subtract_control
from nnci.cate.variance import CalibrationVariance, compute_mixture_variances
from nnci.exceptions import InputError
from nnci.inputs import Scaling
from nnci.learners.base import ArrayModel, Prediction
from nnci.learners.references import ReferenceSet
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.residual_correction import ResidualCorrection
from nnci.nuisance.robinson import Calibration, compose_outcomes
from nnci.nuisance.stacking import combine_logits


class EnsembleMember(NamedTuple):
    """A model, with its weights in the outcomes, the effects and the propensity's logits.

    ``padding_column_count`` is the number of training-only features, which are zero for new rows.
    """

    model: ArrayModel
    outcome_weight: float
    effect_weight: float
    logit_weight: float
    padding_column_count: int = 0

    @property
    def needs_neighbors(self) -> bool:
        """A model's logits never depend on the neighbours, so those alone need no search."""
        return self.model.uses_neighbors and bool(self.outcome_weight or self.effect_weight)

    def predict(self, X: Floats, neighbor_means: Floats | None) -> Prediction:
        if self.padding_column_count:
            X = np.pad(X, ((0, 0), (0, self.padding_column_count)))
        return self.model.predict(X, neighbor_means if self.needs_neighbors else None)


class ModelPredictions(NamedTuple):
    """A predictor's output, in the outcome's units.

    Attributes
    ----------
    outcomes, propensity : ndarray of shape (n, arms)
    raw_effects : ndarray of shape (n, arms - 1)
        The effects against the control, before calibration.
    variances : ndarray of shape (n, pairs)
        Those of the differences in ``outcomes``. It has no columns for a model without intervals.
    """

    outcomes: Floats
    propensity: Floats
    raw_effects: Floats
    variances: Floats


@dataclass(frozen=True)
class Predictor:
    """A baseline has no ``references``, and a model without ``variance`` has no intervals."""

    scaling: Scaling
    members: tuple[EnsembleMember, ...]
    logit_intercepts: Floats
    calibration: Calibration
    references: ReferenceSet | None = None
    correction: ResidualCorrection | None = None
    stratum_logits: tuple[Floats, ...] = ()
    variance: CalibrationVariance | None = None

    def predict(self, x: Floats, excluded_groups: Any, strata: FixedEffects) -> ModelPredictions:
        """``excluded_groups`` is the group that each row's neighbours must not be in, or None."""
        arm_count = len(self.logit_intercepts) + 1
        neighbor_means = correction = logit_offsets = None
        if self.references and any(member.needs_neighbors for member in self.members):
            neighbor_means = self.references.index.outcomes(x, query_groups=excluded_groups)
        if self.correction:
            correction = self.correction.references.index.outcomes(x, query_groups=excluded_groups)
            correction *= self.correction.outcome_weights
        if self.stratum_logits:
            logit_offsets = strata.predict(self.stratum_logits)
        raise_malloc_trim_threshold()
        # Larger blocks spend less time holding the GIL, but more arms need more memory a row.
        block_size = max(1024 // (arm_count - 1), 256)
        columns = apply_in_blocks(
            self._predict_block, x, neighbor_means, correction, logit_offsets, block_size=block_size
        )
        if not np.isfinite(columns).all():
            raise InputError("X has values too far from the training rows to predict for.")
        boundaries = [arm_count, 2 * arm_count, 3 * arm_count - 1]
        return ModelPredictions(*np.split(columns, boundaries, axis=1))

    def compose_predictions(
        self,
        X: Floats,
        mean_outcome: Floats,
        effects: Floats,
        propensity: Floats,
        member_predictions: Sequence[Prediction],
    ) -> tuple[Floats, Floats | None]:
        """Return the outcomes in their own units, and the variances of their differences."""
        outcomes = compose_outcomes(mean_outcome, effects, propensity)
        for member, prediction in zip(self.members, member_predictions, strict=True):
            bounds = prediction.bounds
            if bounds and (member.outcome_weight or np.isfinite(bounds).all()):
                # Calibration is additive, and could otherwise move a small risk to zero or below.
                weight = max(member.outcome_weight, hyperparameters.MIN_ENSEMBLE_WEIGHT)
                fraction = hyperparameters.MIN_BOUND_DISTANCE * weight
                limits = (fraction * prediction.outcomes + (1 - fraction) * b for b in bounds)
                outcomes = outcomes.clip(*limits)
        variances = None
        if self.variance is not None:
            weights = np.array([member.effect_weight for member in self.members])
            variances = apply_in_blocks(self.variance, X, mean_outcome, block_size=4096)
            variances += compute_mixture_variances(outcomes, member_predictions, weights)
            variances *= self.scaling.outcome_scale**2
        return self.scaling.inverse_transform_outcome(outcomes), variances

    def _predict_block(
        self, x: Floats, neighbor_means: Any, correction: Any, logit_offsets: Any
    ) -> Floats:
        """Return the fields of ``ModelPredictions`` side by side."""
        # Most models read one column at a time.
        X, effect_count = (
            self.scaling.transform_covariates(np.asfortranarray(x)),
            len(self.logit_intercepts),
        )
        predictions = [member.predict(X, neighbor_means) for member in self.members]
        outcomes, effects = np.zeros((len(x), effect_count + 1)), np.zeros((len(x), effect_count))
        logits = np.zeros((len(self.members), len(x), effect_count))
        for member, prediction, member_logits in zip(
            self.members, predictions, logits, strict=True
        ):
            if prediction.outcomes is not None:
                outcomes += member.outcome_weight * prediction.outcomes
                effects += member.effect_weight * prediction.get_effects()
            if member.logit_weight:
                member_logits[...] = prediction.logits
        logit_weights = np.array([member.logit_weight for member in self.members])
        stacked = combine_logits(logits, logit_weights, self.logit_intercepts)
        propensity = compute_softmax(stacked if logit_offsets is None else stacked + logit_offsets)

        effects = self.calibration(effects)
        if self.correction:
            outcomes += correction
            effects += self.correction.effect_weights * subtract_control(correction)
        mean_outcome = (propensity * outcomes).sum(axis=1)
        calibrated, variances = self.compose_predictions(
            X, mean_outcome, effects, propensity, predictions
        )
        raw_effects = subtract_control(outcomes) * self.scaling.outcome_scale
        columns = [calibrated, propensity, raw_effects, variances]
        return np.concatenate([column for column in columns if column is not None], 1)
