"""The splines as a classifier. They fit discontinuities as the trees do, and can be saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from nnci._statistics import Floats
from nnci.learners.base import (
    ArrayModel,
    Learner,
    Prediction,
    Seed,
    Target,
    TrainingSample,
    draw_stratified_subsample,
)
from nnci.learners.splines import hyperparameters
from nnci.learners.splines.draws import Draws
from nnci.learners.splines.learner import fit_splines


@dataclass(frozen=True)
class SplineClassifierModel(ArrayModel):
    """The mean logits of ``members``. Each has a binary model of each class against the first."""

    name: ClassVar[str] = "spline propensity"

    members: tuple[tuple[Draws, ...], ...]

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        logits = [
            np.column_stack([logit(draws(X).mean(axis=0)[0]) for draws in member])
            for member in self.members
        ]
        return Prediction(logits=np.mean(logits, axis=0))

    def to_arrays(self) -> dict[str, Any]:
        return {"folds": [[draws.to_arrays() for draws in member] for member in self.members]}

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(tuple(map(Draws.from_arrays, member)) for member in state["folds"]))


class SplineClassifier(Learner):
    def fit(
        self, X: Floats, target: Target, sample_weight: Floats, seed: Seed
    ) -> SplineClassifierModel | None:
        classes, rng, models = target.values, np.random.default_rng([*seed, 1]), []
        if not np.bincount(classes, minlength=target.class_count).all():
            return None
        sample = TrainingSample.from_target(
            X, replace(target, values=1.0 * (classes > 0)), sample_weight
        )
        for code in range(1, target.class_count):
            pair_weights = sample_weight * np.isin(classes, (0, code))
            weights = draw_stratified_subsample(
                pair_weights, classes, hyperparameters.MAX_TRAINING_ROWS // 2, rng
            )
            models.append(
                fit_splines(
                    sample.reweight(weights),
                    "logit",
                    rng,
                    hyperparameters.PROPENSITY_ITERATION_COUNT,
                )
            )
        return SplineClassifierModel((tuple(models),))

    def average_models(self, models: Sequence[SplineClassifierModel]) -> SplineClassifierModel:
        return SplineClassifierModel(tuple(model.members[0] for model in models))
