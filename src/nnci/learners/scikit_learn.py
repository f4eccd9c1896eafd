"""Any scikit-learn regressor or classifier as a learner. It only predicts out of fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnci._statistics import Floats, subtract_control
from nnci.exceptions import InputError
from nnci.learners.base import Learner, Model, Prediction, Seed, Target


@dataclass(frozen=True)
class ScikitLearnRegression(Model):
    estimator: Any

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        return Prediction(mean=np.ravel(self.estimator.predict(X)))


@dataclass(frozen=True)
class ScikitLearnClassification(Model):
    """With ``class_values``, it predicts their expectation instead of logits."""

    estimator: Any
    class_values: Floats | None = None

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        probabilities = self.estimator.predict_proba(X)
        if self.class_values is not None:
            return Prediction(mean=probabilities @ self.class_values)
        # Forests and neighbours return probabilities of exactly 0, whose logits are infinite.
        return Prediction(logits=subtract_control(np.log(np.clip(probabilities, 1e-3, 1))))


@dataclass(frozen=True)
class ScikitLearnLearner(Learner):
    """Fits a clone of ``estimator``. A classifier also fits a regression of two distinct values."""

    estimator: Any

    def supports_target(self, target: Target) -> bool:
        from sklearn.base import is_classifier

        if not is_classifier(self.estimator):
            return not target.class_count
        return bool(target.class_count) or len(np.unique(target.values)) == 2

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model | None:
        from sklearn.base import is_classifier

        if not is_classifier(self.estimator):
            return ScikitLearnRegression(self._fit_clone(X, target.values, sample_weight, seed))
        class_values, classes = np.unique(target.values, return_inverse=True)
        if len(class_values) < (target.class_count or 2):
            return None
        estimator = self._fit_clone(X, classes, sample_weight, seed)
        return ScikitLearnClassification(estimator, None if target.class_count else class_values)

    def _fit_clone(self, X: Floats, y: Any, sample_weight: Floats, seed: Seed) -> Any:
        """Seed any unseeded part, and resample by weight if ``fit`` takes no weights."""
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        estimator = clone(self.estimator)
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed[0] % 2**31))
        if np.ptp(sample_weight) < 1e-12:
            return estimator.fit(X, y)
        if has_fit_parameter(estimator, "sample_weight"):
            return estimator.fit(X, y, sample_weight=sample_weight)
        probabilities = sample_weight / sample_weight.sum()
        rows = np.random.default_rng(seed).choice(len(X), len(X), p=probabilities)
        # The first row of each class is appended, so that a rare class can't be lost.
        first_rows = np.unique(y, return_index=True)[1] if y.dtype.kind == "i" else rows[:0]
        rows = np.append(rows, first_rows)
        return estimator.fit(X[rows], y[rows])


def wrap_extra_learners(estimators: Any) -> tuple[ScikitLearnLearner, ...]:
    """Validate the ``extra_learners`` parameter."""
    from sklearn.base import is_classifier, is_regressor

    if estimators is None:
        return ()
    if not isinstance(estimators, list | tuple):
        estimators = [estimators]
    learners = tuple(map(ScikitLearnLearner, estimators))
    for estimator in (learner.estimator for learner in learners):
        is_estimator = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
        if not is_estimator or not (
            is_regressor(estimator)
            or (is_classifier(estimator) and hasattr(estimator, "predict_proba"))
        ):
            raise InputError(
                "extra_learners must be instances of scikit-learn regressors, or of classifiers "
                f"that have predict_proba; {estimator!r} is neither."
            )
    return learners
