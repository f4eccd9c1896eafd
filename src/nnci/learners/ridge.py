"""Bayesian ridge regression, for a weak signal that is spread over many columns.

The slopes that the arms share have one penalty, and their interactions with the arm have another.
Both maximise the marginal likelihood (MacKay 1992).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnci import hyperparameters
from nnci._statistics import Floats
from nnci.learners.base import TrainingSample
from nnci.learners.links import LINKS
from nnci.learners.posterior import PosteriorLearner, PosteriorModel, compute_gaussian_posterior
from nnci.learners.working_response import WorkingResponse

_ITERATION_COUNT, _ANTITHETIC_PAIR_COUNT = 6, 8
# Each key of the saved format, and the attribute that it holds.
_SAVED_KEYS = {
    "slopes": "coefficients",
    "low": "lower_bounds",
    "high": "upper_bounds",
    "link": "link",
    "limits": "predictor_limits",
}


@dataclass(frozen=True)
class LinearDraws:
    """``coefficients`` has shape (draws, arms, 1 + d), with each arm's intercept first."""

    coefficients: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    link: str
    predictor_limits: Floats

    def __call__(self, X: Floats) -> Floats:
        design = np.column_stack([np.ones(len(X)), X.clip(self.lower_bounds, self.upper_bounds)])
        predictors = self.coefficients.reshape(-1, design.shape[1]) @ design.T
        predictors = predictors.clip(*self.predictor_limits)
        return LINKS[self.link].inverse(predictors.reshape(*self.coefficients.shape[:2], len(X)))

    def to_arrays(self) -> dict[str, Any]:
        return {key: getattr(self, attribute) for key, attribute in _SAVED_KEYS.items()}

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        return cls(**{attribute: state[key] for key, attribute in _SAVED_KEYS.items()})


class BayesianRidgeModel(PosteriorModel):
    name, part_type = "ridge", LinearDraws


class BayesianRidgeLearner(PosteriorLearner):
    model_type, max_rows = BayesianRidgeModel, hyperparameters.MAX_TRAINING_ROWS

    def fit_part(self, sample: TrainingSample, link: str, rng: np.random.Generator) -> LinearDraws:
        design, response = _ArmDesign(sample), WorkingResponse(sample, link)
        group, column_count = design.penalty_group, sample.x.shape[1]
        intercept_variance = (10 * hyperparameters.COEFFICIENT_SCALES[link]) ** 2
        variances = np.array([intercept_variance, 1 / column_count, 0.1 / column_count])
        for _ in range(_ITERATION_COUNT):
            working_target = response.compute_target(response.compute_residuals())
            gram, moment = design.compute_normal_equations(*working_target)
            mean, root = compute_gaussian_posterior(gram, moment, variances[group])
            draw = mean + root @ rng.normal(size=len(mean))
            response.update(design.predict(mean), design.predict(draw))
            effective_counts = np.bincount(group, 1 - (root**2).sum(axis=1) / variances[group], 3)
            # A pseudo-slope in each group, far below its standard error, keeps penalties finite.
            pseudo_squares = 1 / (np.bincount(group, gram.diagonal(), 3) + 1)
            squares = np.bincount(group, mean**2, 3) + pseudo_squares
            variances[1:] = (squares / (effective_counts + 1))[1:]

        # Antithetic pairs make the mean of the draws equal the posterior mean.
        deviations = rng.normal(size=(_ANTITHETIC_PAIR_COUNT, len(mean))) @ root.T
        draws = mean + np.vstack([deviations, -deviations])
        coefficients = np.array([design.split_by_arm(draw) for draw in draws])
        coefficients[..., 0] += response.intercept - coefficients[..., 1:] @ design.center
        # A column that was constant in training has only a prior slope, so it gets no margin.
        low, high = sample.x.min(axis=0), sample.x.max(axis=0)
        margin = hyperparameters.EXTRAPOLATION_MARGIN * (high > low)
        return LinearDraws(coefficients, low - margin, high + margin, link, response.limits)


class _ArmDesign:
    """An implicit design matrix of intercepts by arm, shared slopes, and arm interactions.

    ``penalty_group`` is 0, 1 or 2 for each coefficient, in that order.
    """

    def __init__(self, sample: TrainingSample) -> None:
        arm_count, d, one_hot = sample.n_arms, sample.x.shape[1], sample.treatment_one_hot
        self.center = np.average(sample.x, 0, sample.weights)
        self._arm_rows = [np.flatnonzero(mask) for mask in one_hot.T]
        self._arm_designs = [
            np.column_stack([np.ones(len(rows)), sample.x[rows] - self.center])
            for rows in self._arm_rows
        ]
        contrasts = (np.eye(arm_count) - np.average(one_hot, 0, sample.weights))[:, 1:]
        if d * arm_count > hyperparameters.MAX_RIDGE_SLOPES:
            contrasts = contrasts[:, :0]
        patterns = np.column_stack([np.ones(arm_count), contrasts])
        # Each coefficient's column of the arm designs, and its multiplier in each arm.
        slope_columns = np.tile(1 + np.arange(d), patterns.shape[1])
        self._columns = np.append(np.zeros(arm_count, int), slope_columns)
        self._multipliers = np.hstack([np.eye(arm_count), patterns.repeat(d, axis=1)])
        self.penalty_group = np.repeat([0, 1, 2], [arm_count, d, d * contrasts.shape[1]])

    def compute_normal_equations(self, target: Floats, precisions: Floats) -> tuple[Any, Any]:
        gram, moment, columns = 0, 0, self._columns
        arms = zip(self._arm_designs, self._arm_rows, self._multipliers, strict=True)
        for design, rows, multiplier in arms:
            weighted = design.T * precisions[rows]
            gram += (weighted @ design)[np.ix_(columns, columns)] * np.outer(multiplier, multiplier)
            moment += (weighted @ target[rows])[columns] * multiplier
        return gram, moment

    def split_by_arm(self, coefficients: Floats) -> Floats:
        """Return each arm's intercept and slopes, of shape (arms, 1 + d)."""
        return np.array([np.bincount(self._columns, m * coefficients) for m in self._multipliers])

    def predict(self, coefficients: Floats) -> Floats:
        predictor = np.empty(sum(map(len, self._arm_rows)))
        arms = zip(self._arm_designs, self._arm_rows, self.split_by_arm(coefficients), strict=True)
        for design, rows, arm_coefficients in arms:
            predictor[rows] = design @ arm_coefficients
        return predictor
