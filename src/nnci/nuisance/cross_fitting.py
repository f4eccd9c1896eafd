"""The one cross-fitting loop: fit a learner on each fold's complement, and predict the fold."""

from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks
from nnci._parallel import create_thread_pool
from nnci._statistics import Floats, normalize_weights
from nnci.learners.base import (
    BatchedLearner,
    Learner,
    Model,
    Prediction,
    Target,
    draw_stratified_subsample,
)
from nnci.nuisance.ensemble import BaseLearnerResult
from nnci.nuisance.folds import CrossFitPlan


class _FoldFit(NamedTuple):
    """One fold's model and its held-out prediction; by arm, also its outcomes for every row."""

    model: Model
    held_out: Prediction
    outcomes: Floats | None


@dataclass(frozen=True)
class CrossFitTask:
    """One target on the rows of one plan.

    Attributes
    ----------
    hidden_columns : ndarray of shape (d,)
        A mask of the covariates that are set to zero. Fixed effects adjust for strata later.
    training_features : ndarray of shape (n, extra)
        Further columns for training, such as Mundlak's. They are zero at prediction.
    sampling_classes : ndarray of shape (n,)
        The classes by which a large training set is subsampled.
    """

    plan: CrossFitPlan
    target: Target
    hidden_columns: NDArray[np.bool_]
    training_features: Floats
    sampling_classes: NDArray[Any]

    def run_learner(
        self, learner: Learner, thread_count: int, cancelled: Event
    ) -> list[BaseLearnerResult]:
        """Cross-fit ``learner``. The list is empty if some fold has too few rows for it."""
        plans = self.plan.draw_repeated_splits() if learner.uses_repeated_splits else [self.plan]
        splits = []
        with create_thread_pool(thread_count) as pool:
            for plan in plans:
                fit_fold = partial(replace(self, plan=plan)._fit_fold, learner, cancelled)
                fits = [fit for fit in pool.map(fit_fold, range(plan.fold_count)) if fit]
                if len(fits) == plan.fold_count:
                    splits.append((plan, fits))
        if not splits:
            return []
        model = learner.average_models([fit.model for _, fits in splits for fit in fits])
        out_of_fold = _average_splits([_gather_predictions(*split) for split in splits])
        if out_of_fold.outcomes is None:
            return [BaseLearnerResult(out_of_fold, model)]
        by_fold = np.array([fit.outcomes for fit in splits[0][1]])
        return [self._summarize_folds(by_fold)._replace(out_of_fold=out_of_fold, model=model)]

    def run_batched_learner(self, learner: BatchedLearner) -> list[BaseLearnerResult]:
        data = self.plan.data
        return [
            self._summarize_folds(fit.predictions)._replace(
                model=fit.model, feature_relevance=fit.feature_relevance
            )
            for fit in learner.fit_folds(data.x, self.target, data.weights, self.plan.fold)
        ]

    def _fit_fold(self, learner: Learner, cancelled: Event, fold_index: int) -> _FoldFit | None:
        if cancelled.is_set():
            raise CancelledError
        plan, fold_mask = self.plan, self.plan.fold == fold_index
        weights = draw_stratified_subsample(
            plan.data.weights * ~fold_mask,
            self.sampling_classes,
            hyperparameters.MAX_TRAINING_ROWS,
            plan.seed,
        )
        rows = weights > 0
        X = self._build_features(plan.data.x[rows], self.training_features[rows])
        seed = (plan.seed, fold_index)
        model = learner.fit(X, self.target.take(rows), normalize_weights(weights[rows]), seed)
        if model is None:
            return None
        held_out = self._predict(model, plan.data.x[fold_mask])
        if held_out.outcomes is None:
            return _FoldFit(model, held_out, None)
        outcomes = apply_in_blocks(
            lambda x: model.predict_outcomes(self._build_features(x)), plan.data.x
        )
        return _FoldFit(model, held_out, outcomes)

    def _build_features(self, x: Floats, extra_columns: Floats | None = None) -> Floats:
        X = self.plan.scaling.transform_covariates(x)
        X[:, self.hidden_columns] = 0
        if extra_columns is None:
            extra_columns = np.zeros((len(x), self.training_features.shape[1]))
        return np.hstack([X, extra_columns]) if extra_columns.size else X

    def _predict(self, model: Model, x: Floats, block_size: int = 8192) -> Prediction:
        starts = range(0, len(x), block_size)
        blocks = [model.predict(self._build_features(x[i : i + block_size])) for i in starts]
        return _combine_fields(blocks, np.concatenate)

    def _summarize_folds(self, by_fold: NDArray[Any]) -> BaseLearnerResult:
        """Reduce (folds, n, outputs): each fold's outcomes, then any logits, on every row."""
        plan, arm_count = self.plan, self.plan.data.n_arms
        held_out = by_fold[plan.fold, np.arange(len(plan.fold))]
        outcomes, logits = np.split(held_out, [arm_count], axis=1)
        return BaseLearnerResult(
            Prediction(outcomes, logits if logits.size else None),
            fold_residuals=self.target.values - plan.data.select_factual(by_fold),
            fold_predictions=by_fold[:, plan.subsample, :arm_count].copy(),
        )


def _gather_predictions(plan: CrossFitPlan, fits: list[_FoldFit]) -> Prediction:
    return _combine_fields([fit.held_out for fit in fits], plan.gather_folds)


def _average_splits(predictions: list[Prediction]) -> Prediction:
    return _combine_fields(predictions, partial(np.mean, axis=0))


def _combine_fields(predictions: list[Prediction], combine: Any) -> Prediction:
    """Apply ``combine`` to the arrays of each field. Other fields are the same in all."""
    fields = zip(*predictions, strict=True)
    return Prediction(*(combine(v) if isinstance(v[0], np.ndarray) else v[0] for v in fields))
