"""Gradient-boosted trees, which predict only out of fold.

Trees fit discontinuities that a smooth model misses. Under strong confounding, a missed
discontinuity would bias the effect.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from nnci import hyperparameters
from nnci._statistics import Floats, subtract_control
from nnci.learners.base import Learner, Model, Prediction, Seed, Target

# scikit-learn uses up to this many distinct values as they are, without binning them.
_MAX_BINS = 255


@dataclass(frozen=True)
class BoostedTreeModel(Model):
    """``bin_edges`` has the edges of each column that was binned before the fit."""

    estimator: Any
    bin_edges: dict[int, Floats]

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        binned = _apply_bins(X, self.bin_edges)
        with _limit_openmp_threads():
            if not hasattr(self.estimator, "decision_function"):
                return Prediction(mean=self.estimator.predict(binned))
            scores = self.estimator.decision_function(binned)
        return Prediction(logits=scores[:, None] if scores.ndim == 1 else subtract_control(scores))


class BoostedTreeRegressor(Learner):
    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model:
        from sklearn.ensemble import HistGradientBoostingRegressor

        parameters = _get_parameters(len(X) // hyperparameters.REGRESSION_ROWS_PER_LEAF, seed)
        return _fit_trees(HistGradientBoostingRegressor(**parameters), X, target, sample_weight)


class BoostedTreeClassifier(Learner):
    uses_repeated_splits = True

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model | None:
        from sklearn.ensemble import HistGradientBoostingClassifier

        class_sizes = np.bincount(target.values, minlength=target.class_count)
        if class_sizes.min() < hyperparameters.MIN_CLASS_SIZE:
            return None
        parameters = _get_parameters(len(X) // hyperparameters.CLASSIFICATION_ROWS_PER_LEAF, seed)
        estimator = HistGradientBoostingClassifier(**parameters, l2_regularization=1)
        return _fit_trees(estimator, X, target, sample_weight)


def _get_parameters(leaf_count: int, seed: Seed) -> dict[str, Any]:
    return {
        "max_leaf_nodes": int(np.clip(leaf_count, *hyperparameters.LEAF_COUNT_RANGE)),
        "min_samples_leaf": hyperparameters.MIN_LEAF_SIZE,
        "learning_rate": hyperparameters.TREE_LEARNING_RATE,
        "max_iter": hyperparameters.MAX_TREES,
        "early_stopping": True,
        "tol": 0,
        "random_state": seed[0],
    }


def _fit_trees(estimator: Any, X: Floats, target: Target, sample_weight: Floats) -> Model:
    # scikit-learn's weighted binning costs more than its trees, so weighted rows are binned here.
    is_weighted = bool(np.ptp(sample_weight))
    bin_edges = _compute_bin_edges(X) if is_weighted else {}
    with _limit_openmp_threads():
        estimator.fit(
            _apply_bins(X, bin_edges),
            target.values,
            sample_weight=sample_weight if is_weighted else None,
        )
    return BoostedTreeModel(estimator, bin_edges)


def _compute_bin_edges(X: Floats) -> dict[int, Floats]:
    """Return quantile bin edges for each column that has more than ``_MAX_BINS`` values."""
    ranks = np.arange(1, _MAX_BINS) * len(X) // _MAX_BINS
    return {
        j: ordered[ranks]
        for j, ordered in enumerate(map(np.sort, X.T))
        if np.count_nonzero(np.diff(ordered)) >= _MAX_BINS
    }


def _apply_bins(X: Floats, bin_edges: dict[int, Floats]) -> Floats:
    binned = X.copy() if bin_edges else X
    for j, edges in bin_edges.items():
        binned[:, j] = np.searchsorted(edges, X[:, j])
    return binned


def _limit_openmp_threads() -> Any:
    """Return a context in which OpenMP uses one thread. It affects only the calling thread."""
    return _get_openmp_controller().limit(limits=1)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
