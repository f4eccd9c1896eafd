"""A saturated model for tables in which many units share each combination of covariates.

With millions of units in a few cells, the standard error is smaller than any unsaturated model's
error. A random effect for each cell, added to a simpler model, converges to the cell's own mean.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._shrinkage import NormalPrior, shrink_estimate
from nnci._statistics import Floats, compute_softmax, subtract_control, sum_by_code
from nnci.inputs.hashing import hash_rows
from nnci.learners.base import Learner, Model, Prediction, Seed, Target


@dataclass(frozen=True)
class CellMeanModel(Model):
    """``cell_effects`` has a row for each of the sorted ``cell_keys``, on the scale of the mean."""

    base_model: Model
    cell_keys: NDArray[np.uint64]
    cell_effects: Floats

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        keys, base = hash_rows(X), self.base_model.predict(X)
        cells = np.searchsorted(self.cell_keys, keys).clip(max=len(self.cell_keys) - 1)
        is_known = self.cell_keys[cells] == keys
        means = _get_means(base) + self.cell_effects[cells] * is_known[:, None]
        if base.logits is None:
            return Prediction(mean=means[:, 0])
        return Prediction(logits=subtract_control(np.log(means.clip(min=1e-6))))


@dataclass(frozen=True)
class CellMeanLearner(Learner):
    """Adds empirical Bayes cell effects to ``base_learner``. It fits only where cells are large."""

    base_learner: Learner

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model | None:
        keys, cells = np.unique(hash_rows(X), return_inverse=True)
        frequency = np.ones(len(X)) if target.frequency is None else target.frequency
        if frequency.sum() < hyperparameters.MIN_MEAN_CELL_SIZE * len(keys):
            return None
        if (base_model := self.base_learner.fit(X, target, sample_weight, seed)) is None:
            return None
        values = target.values[:, None]
        observed = values == np.arange(target.class_count) if target.class_count else values
        residuals = observed - _get_means(base_model.predict(X))
        totals = sum_by_code(cells, sample_weight)
        effects = sum_by_code(cells, sample_weight[:, None] * residuals) / totals[:, None]
        # The classes share one shrinkage factor, so that their probabilities still sum to one.
        noise_variance = np.average((residuals - effects[cells]) ** 2, 0, sample_weight).mean()
        variances = noise_variance * sum_by_code(cells, sample_weight**2 / frequency) / totals**2
        prior_variance = np.average((effects**2).mean(axis=1) - variances, weights=totals)
        shrunk = shrink_estimate(effects, variances[:, None], NormalPrior(max(prior_variance, 0)))
        return CellMeanModel(base_model, keys, shrunk.value)


def _get_means(prediction: Prediction) -> Floats:
    """Return (n, 1) means for a regression, or (n, classes) probabilities."""
    return (
        prediction.mean[:, None]
        if prediction.logits is None
        else compute_softmax(prediction.logits)
    )
