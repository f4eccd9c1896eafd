"""Each learner's cross-fitted result, and the weighted ensemble of a regression's results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.learners.base import ArrayModel, Prediction
from nnci.nuisance.stacking import Simplex, SquaredLoss, fit_stack


class BaseLearnerResult(NamedTuple):
    """One learner's out-of-fold predictions. The last three fields are for a regression by arm.

    Attributes
    ----------
    model : ArrayModel or None
        The average of the folds' models, for new rows.
    fold_residuals : ndarray of shape (folds, n)
        The target less the prediction of each fold's model.
    fold_predictions : ndarray of shape (folds, m, arms)
        Each fold's model on ``CrossFitPlan.subsample``.
    feature_relevance : ndarray of shape (folds, d) or None
        How much each fold's model depends on each covariate.
    """

    out_of_fold: Prediction
    model: ArrayModel | None = None
    fold_residuals: Any = None
    fold_predictions: Any = None
    feature_relevance: Any = None

    @property
    def is_finite(self) -> bool:
        arrays = [v for v in (self.fold_residuals, *self.out_of_fold) if isinstance(v, np.ndarray)]
        return all(np.isfinite(array).all() for array in arrays)


@dataclass(frozen=True)
class Ensemble:
    """The ``results`` of a regression, with their convex weights and their squared errors."""

    results: Sequence[BaseLearnerResult]
    weights: Floats
    squared_errors: Floats

    @classmethod
    def fit(
        cls,
        results: Sequence[BaseLearnerResult],
        target: Floats,
        sample_weight: Floats,
        arm: NDArray[Any] | None,
    ) -> Self:
        """Minimise the out-of-fold squared error. ``arm`` is given for a regression by arm."""
        predictions, rows = np.empty((len(target), len(results))), np.arange(len(target))
        for column, (prediction, *_) in zip(predictions.T, results, strict=True):
            column[:] = prediction.mean if arm is None else prediction.outcomes[rows, arm]
        stack = fit_stack(predictions, SquaredLoss(target, sample_weight), Simplex())
        return cls(results, stack.weights, sample_weight @ (target[:, None] - predictions) ** 2)

    def average(self, get_value: Callable[[BaseLearnerResult], Any], default: Any = None) -> Any:
        """Return the weighted sum of the results' values, or ``default`` if none has one."""
        pairs = zip(self.results, self.weights, strict=True)
        values = ((weight, get_value(result)) for result, weight in pairs if weight)
        terms = [weight * value for weight, value in values if value is not None]
        return np.sum(terms, axis=0, dtype=np.float64) if terms else default

    def average_feature_relevance(self) -> Floats | None:
        """Average over the results that report it, even if all of them have zero weight."""
        padded = replace(self, weights=self.weights + 1e-9)
        return padded.average(lambda result: result.feature_relevance)

    def select_members(self, other_weights: Any = 0) -> list[int]:
        """Return the indices of the results with any weight, and of each model type's best."""
        is_member = self.weights + other_weights > 0
        best = {type(self.results[i].model): i for i in np.argsort(-self.squared_errors)}
        is_member[[*best.values()]] = True
        return np.flatnonzero(is_member).tolist()
