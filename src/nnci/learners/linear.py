"""Ridge and logistic regression, which do well where the signal is weak or the rows are few."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from nnci._statistics import Floats
from nnci.learners.base import ArrayModel, Learner, Model, Prediction, Seed, Target
from nnci.learners.scikit_learn import ScikitLearnRegression


@dataclass(frozen=True)
class LogisticModel(ArrayModel):
    """Multinomial logistic regression, as log odds against the first class."""

    name: ClassVar[str] = "linear"

    slopes: Floats
    intercepts: Floats

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        return Prediction(logits=X @ self.slopes + self.intercepts)

    def to_arrays(self) -> dict[str, Any]:
        return {"slopes": self.slopes, "intercepts": self.intercepts}

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        return cls(state["slopes"], state["intercepts"])


class LogisticLearner(Learner):
    uses_repeated_splits = True

    def fit(
        self, X: Floats, target: Target, sample_weight: Floats, seed: Seed
    ) -> LogisticModel | None:
        from sklearn.linear_model import LogisticRegression

        if not np.bincount(target.values, minlength=target.class_count).all():
            return None
        estimator = LogisticRegression(max_iter=1000)
        estimator.fit(X, target.values, sample_weight=sample_weight)
        by_class = np.column_stack([estimator.coef_, estimator.intercept_])
        against_first = (by_class if len(by_class) == 1 else by_class[1:] - by_class[0]).T
        return LogisticModel(against_first[:-1], against_first[-1])

    def average_models(self, models: Sequence[LogisticModel]) -> LogisticModel:
        return LogisticModel(
            np.mean([model.slopes for model in models], axis=0),
            np.mean([model.intercepts for model in models], axis=0),
        )


class RidgeLearner(Learner):
    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model:
        from sklearn.linear_model import Ridge

        return ScikitLearnRegression(Ridge().fit(X, target.values, sample_weight=sample_weight))
