"""A policy learning problem: the arms' AIPW scores with the costs and the budget.

This module and ``learning.py`` are the only users of ``ArmScores`` in the package.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nnci._statistics import Floats
from nnci.inference.arm_scores import ArmScores
from nnci.inference.estimate import Estimate
from nnci.inference.heterogeneity import CROSS_FIT_VARIANCE_INFLATION
from nnci.inference.sampling_units import center_by_code
from nnci.policy.costs import compute_spending
from nnci.policy.replicates import Replicates
from nnci.policy.rules import CONTROL, Indices, Mask

# Shrunken predictions may need a slope above 1, but a slope that is fitted to noise needs a bound.
_MAX_CALIBRATION_SLOPE = 2.0


@dataclass(frozen=True)
class PolicyProblem:
    """The training data of a policy. Arms are the columns of `scores`, the control first.

    Attributes
    ----------
    scores : ArmScores
        The AIPW score of each arm.
    sign : {1, -1}
        1 to maximize the outcome, and -1 to minimize it.
    costs : ndarray of shape (n_rows, n_arms)
        The cost beyond the control's, in the outcome's units.
    budget : float or None
        The maximum weighted mean of `spending`.
    frequency : ndarray of shape (n_rows,)
        The number of independent rows that each row represents. It is a factor of `weights`.
    eligible : ndarray of bool, shape (n_rows, n_arms)
        Whether the arm may be recommended for the row. Where it may not, it spends nothing and
        gains nothing over the control.
    """

    scores: ArmScores
    sign: int
    costs: Floats
    budget: float | None
    frequency: Floats
    eligible: Mask

    @classmethod
    def from_scores(
        cls, scores: ArmScores, costs: Floats, budget: float | None = None, minimize: bool = False
    ) -> Self:
        """Build a problem in which every arm is eligible for every row."""
        frequency = scores.units.unit_counts.astype(np.float64)
        eligible = np.ones(costs.shape, bool)
        return cls(scores, -1 if minimize else 1, costs, budget, frequency, eligible)

    @property
    def n_arms(self) -> int:
        """The number of arms, the control included."""
        return self.costs.shape[1]

    @property
    def weights(self) -> Floats:
        """The rows' weights in the population, which sum to 1."""
        return self.scores.normalized_weights

    @property
    def fold(self) -> Any:
        """Each row's cross-fitting fold."""
        return self.scores.rows.fold

    @cached_property
    def folds(self) -> list[int]:
        """The distinct folds."""
        return np.unique(self.fold).tolist()

    @property
    def unsupported(self) -> Mask:
        """The mask, of shape (n_rows, n_arms), of the positivity violations."""
        return self.scores.unsupported

    @property
    def propensity_floors(self) -> Floats:
        """For each arm, the propensity below which a row violates positivity."""
        treated_floors = [pair.propensity_thresholds[1] for pair in self.scores.comparisons]
        return np.array([self.scores.rows.propensity_thresholds[0], *treated_floors])

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size."""
        return self.scores.units.compute_effective_row_count(self.weights)

    @cached_property
    def replicates(self) -> Replicates:
        """The rows, expanded by `frequency`."""
        return Replicates.from_frequency(self.frequency)

    @cached_property
    def spending(self) -> Floats:
        """What each arm counts against the budget, of shape (n_rows, n_arms)."""
        return compute_spending(self.costs, has_costs=bool(self.costs.any())) * self.eligible

    @cached_property
    def benefit_scores(self) -> Floats:
        """Each arm's AIPW score minus the control's, times `sign`. Costs are not subtracted."""
        return self.sign * (self.scores.score_numerators - self.scores.score_numerators[:, :1])

    @cached_property
    def _centered_predictions(self) -> Floats:
        """The out-of-fold benefits minus their fold's mean, which is biased against that fold."""
        effects = [
            center_by_code(self.fold, p.effect, self.weights) for p in self.scores.comparisons
        ]
        return self.sign * np.column_stack([np.zeros(len(self.fold)), *effects])

    def fit_calibration(self, training_mask: Mask) -> tuple[Floats, Floats]:
        """Regress each arm's scores on its predictions, and return the intercepts and slopes."""
        weights = self.weights * training_mask / (self.weights @ training_mask)
        variances = weights @ self._centered_predictions**2
        covariances = weights @ (self._centered_predictions * self.benefit_scores)
        slopes = np.divide(covariances, variances, out=np.zeros(self.n_arms), where=variances > 0)
        return weights @ self.benefit_scores, slopes.clip(0, _MAX_CALIBRATION_SLOPE)

    def predict_benefits(self, training_mask: Mask) -> Floats:
        """Return every row's out-of-fold benefits, calibrated on the rows of `training_mask`."""
        intercepts, slopes = self.fit_calibration(training_mask)
        return intercepts + slopes * self._centered_predictions

    def compute_rewards(self, test_fold: int | None, score_weight: float) -> tuple[Floats, Floats]:
        """Combine the AIPW scores with the less noisy predictions into a tree's rewards.

        Parameters
        ----------
        test_fold : int or None
            The fold whose outcomes must not affect the rewards. The other folds' predictions come
            from models that were trained on it, so the predictions are taken from `test_fold`
            and the scores from the other folds.
        score_weight : float
            The weight of the scores. The predictions have the remainder.

        Returns
        -------
        rewards : ndarray of shape (n_rows, n_arms)
            The weighted benefits, net of cost.
        row_weights : ndarray of shape (n_rows,)
            Each row's total weight in `rewards`.
        """
        training_mask = prediction_mask = self.fold != test_fold
        if test_fold is not None:
            # The prediction for a row with a missing outcome averages the models of all folds.
            prediction_mask = ~training_mask & self.scores.rows.observed
        rewards, row_weights = np.zeros_like(self.costs), np.zeros(len(training_mask))
        for weight, row_mask, benefits in (
            (score_weight, training_mask, self.benefit_scores),
            (1 - score_weight, prediction_mask, self.predict_benefits(training_mask)),
        ):
            weights = weight * self.weights * row_mask / (self.weights @ row_mask or 1)
            rewards += weights[:, None] * self._penalize_unsupported(benefits - self.costs)
            row_weights += weights
        return rewards, row_weights

    def _penalize_unsupported(self, benefits: Floats) -> Floats:
        """Set the benefit of each unsupported arm below those of the row's supported arms."""
        if not self.unsupported.any():
            return benefits
        minimum = np.where(self.unsupported, np.inf, benefits).min(axis=1, keepdims=True)
        penalized = np.where(np.isinf(minimum), 0, minimum) - self.scores.extrapolation_error
        return np.where(self.unsupported, penalized, benefits)

    def encode_arms(self, arms: Indices | int, fraction: float = 1.0) -> Floats:
        """Return the probabilities of giving `arms` to a random `fraction`, else the control."""
        one_hot = np.eye(self.n_arms)
        return fraction * one_hot[arms] + (1 - fraction) * one_hot[CONTROL]

    def compute_contrast(self, probabilities: Floats, reference: Floats) -> Floats:
        """Subtract two policies' probabilities, with the control in place of ineligible arms."""
        contrast = (probabilities - reference) * self.eligible
        contrast[:, CONTROL] = -contrast[:, 1:].sum(axis=1)
        return contrast

    def estimate_value(self, probabilities: Floats, level: float) -> Estimate:
        """Estimate the mean outcome, net of cost, under fixed assignment `probabilities`."""
        shift = -self.sign * (probabilities * self.costs).sum(axis=1)
        return self.scores.estimate_contrast(probabilities, level, shift).drop_p_value()

    def estimate_gain(self, contrast: Floats, level: float, *, is_fitted: bool = True) -> Estimate:
        """Estimate the benefit, net of cost, of one policy over another.

        Parameters
        ----------
        contrast : ndarray of shape (n_rows, n_arms)
            The difference of the two policies' assignment probabilities.
        level : float
            The confidence level.
        is_fitted : bool
            Whether each fold's policy was fitted to the other folds. The folds' errors are then
            correlated, which up to doubles the variance when the policies are mostly noise. So
            the variance is doubled until the gain is significant even then, and the excess decays
            with the fourth power of the gain beyond that.

        Returns
        -------
        Estimate
        """
        shift = -(contrast * self.costs).sum(axis=1)
        estimate = self.scores.estimate_contrast(self.sign * contrast, level, shift)
        if not is_fitted or not estimate.std_error:
            return estimate
        critical_square = CROSS_FIT_VARIANCE_INFLATION * (np.ptp(estimate.interval) / 2) ** 2
        decay = (critical_square / max(estimate.value**2, critical_square)) ** 2
        inflated = Estimate.from_std_error(
            estimate.value,
            estimate.std_error * np.sqrt(1 + (CROSS_FIT_VARIANCE_INFLATION - 1) * decay),
            estimate.degrees_of_freedom,
            level,
            bias_allowance=estimate.bias_allowance,
        )
        return replace(inflated, population=estimate.population)
