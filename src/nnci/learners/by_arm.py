"""Meta-learners that turn a binary classifier into a classifier by arm."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from nnci._statistics import Floats
from nnci.learners.base import Learner, Model, Prediction, Seed, Target


@dataclass(frozen=True)
class _ModelsByArm(Model):
    """One model for each arm. With ``reads_arm``, its input ends with the one-hot arm."""

    models: tuple[Model, ...]
    reads_arm: bool

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        logits = [
            model.predict(np.hstack([X, np.tile(one_hot, (len(X), 1))]) if self.reads_arm else X)
            for model, one_hot in zip(self.models, np.eye(len(self.models)), strict=True)
        ]
        return Prediction(logits=np.hstack([prediction.logits for prediction in logits]))


@dataclass(frozen=True)
class _ConstantLogit(Model):
    value: float

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        return Prediction(logits=np.full((len(X), 1), self.value))


@dataclass(frozen=True)
class SLearner(Learner):
    """Fits one classifier, with the arm as a feature."""

    classifier: Learner

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model | None:
        assert target.arm is not None
        design = np.hstack([X, np.eye(len(target.arms))[target.arm]])
        model = self.classifier.fit(design, replace(target, arm=None), sample_weight, seed)
        return model and _ModelsByArm((model,) * len(target.arms), reads_arm=True)


@dataclass(frozen=True)
class TLearner(Learner):
    """Fits a classifier in each arm. An arm with only one class gets its smoothed rate."""

    classifier: Learner

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model:
        assert target.arm is not None
        models = []
        for code in range(len(target.arms)):
            rows = target.arm == code
            arm_target = replace(target.take(rows), arm=None)
            model = self.classifier.fit(X[rows], arm_target, sample_weight[rows], seed)
            rate = (arm_target.values.sum() + 0.5) / (rows.sum() + 1)
            models.append(model or _ConstantLogit(logit(rate)))
        return _ModelsByArm(tuple(models), reads_arm=False)
