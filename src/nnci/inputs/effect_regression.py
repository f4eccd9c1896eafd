"""A preliminary regression estimate of the effects, and of the bias from an omitted covariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs.additive_regression import LeastSquares, encode_arms

_MIN_Z_SCORE = 3  # Weaker evidence that a covariate is a confounder is treated as noise.
_EFFECT_HETEROGENEITY = 1 / 3  # Prior SD of the coded rows' own effect, relative to their bias.


@dataclass(frozen=True)
class Sample:
    """The per-row arrays that a regression estimate needs. `weights` includes `frequency`."""

    arm: NDArray[np.integer]
    outcome: Floats
    weights: Floats
    frequency: Floats
    groups: NDArray[np.integer] | None

    def take_rows(self, indices: NDArray[Any]) -> Sample:
        """Return the rows that `indices` selects."""
        return Sample(
            self.arm[indices],
            self.outcome[indices],
            self.weights[indices],
            self.frequency[indices],
            None if self.groups is None else self.groups[indices],
        )

    def compute_std_errors(self, influence: Floats) -> Floats:
        """Return the robust standard error for each column of unweighted `influence` values."""
        weighted = influence * self.weights[:, None]
        if self.groups is None:
            return np.asarray(np.sqrt((1 / self.frequency) @ weighted**2))
        return np.array([np.linalg.norm(np.bincount(self.groups, part)) for part in weighted.T])


class EffectRegression:
    """The regression of the outcome on the arm indicators and on `basis`.

    Attributes
    ----------
    effects, std_errors : ndarray of shape (arm_count,)
        The effect of each arm against the first, and its robust standard error.
    arms, leverage : ndarray of shape (n_rows, arm_count)
        The arm indicators, and each outcome's unweighted coefficient in each effect.
    """

    def __init__(self, sample: Sample, basis: Floats) -> None:
        self.sample, self.arms = sample, encode_arms(sample.arm)
        self.arm_count = self.arms.shape[1]
        self.solver = LeastSquares(np.column_stack([self.arms, basis]), sample.weights)
        centered = sample.outcome - np.median(sample.outcome)
        self.coefficients = self.solver.compute_coefficients(centered)
        self.residuals = centered - self.solver.design @ self.coefficients
        self.effects = self.coefficients[: self.arm_count]
        self.leverage = self.solver.design @ self.solver.inverse_gram[:, : self.arm_count]
        self.std_errors = sample.compute_std_errors(self.leverage * self.residuals[:, None])

    def compute_omission_bias(self, terms: NDArray[np.intp]) -> Floats:
        """Return the change in each effect without the basis `terms`, or 0 if insignificant."""
        indices, inverse = self.arm_count + terms, self.solver.inverse_gram
        block, cross = inverse[np.ix_(indices, indices)], inverse[indices, : self.arm_count]
        projection = self.solver.design @ inverse[:, indices]
        slopes = np.linalg.solve(block, self.coefficients[indices])
        # The bias is a product of two regressions on `terms`: the outcome's and the treatment's.
        from_outcome = projection @ np.linalg.solve(block, cross) * self.residuals[:, None]
        from_treatment = self.leverage * (projection @ slopes)[:, None]
        std_errors = np.hypot(*map(self.sample.compute_std_errors, (from_outcome, from_treatment)))
        bias = -cross.T @ slopes
        return np.where(np.abs(bias) > _MIN_Z_SCORE * std_errors, bias, 0)

    def compute_bias_probability(self, is_code: NDArray[np.bool_], row_bias: Floats) -> float:
        """Return the probability that the coded rows' effects have `row_bias`, from even odds."""
        regressor = self.solver.compute_residuals(is_code * (self.arms @ row_bias))
        leverage = regressor / (self.sample.weights @ regressor**2 + np.finfo(float).tiny)
        slope = self.sample.weights @ (leverage * self.residuals)
        std_error = self.sample.compute_std_errors((leverage * self.residuals)[:, None])[0]
        log_odds = (slope - 0.5) / (std_error**2 + _EFFECT_HETEROGENEITY**2)
        return float((1 + np.tanh(log_odds / 2)) / 2)
