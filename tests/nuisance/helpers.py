"""Cross-fitting plans, a minimal learner, and ways to replace the library's learners."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from nnci.inputs import check_training_data
from nnci.learners.base import ArrayModel, Learner, Prediction, Target, TrainingSample
from nnci.learners.boosted_trees import BoostedTreeRegressor
from nnci.learners.library import MODEL_TYPES, LearnerLibrary
from nnci.learners.linear import LogisticLearner
from nnci.learners.settings import Settings
from nnci.nuisance.folds import CrossFitPlan


def create_plan(X, y, treatment, neighbors=None, **options):
    data = check_training_data(X, y, treatment, **options)
    return CrossFitPlan.from_data(data, (), Settings(neighbors=neighbors), np.random.default_rng(0))


def create_training_sample(X, y, treatment):
    """Return the rows with standardised covariates, unit weights and `y` in its own units."""
    plan = create_plan(X, y, treatment)
    target = Target(y, arm=plan.data.arm, arms=plan.data.arms)
    return TrainingSample.from_target(
        plan.scaling.transform_covariates(plan.data.x), target, np.ones(len(y))
    )


@dataclass(frozen=True)
class RidgeByArmModel(ArrayModel):
    """`coefficients` has shape (1 + d, arms), with the intercepts first."""

    name = "ridge-by-arm"

    coefficients: np.ndarray

    def predict(self, X, neighbor_means=None):
        return Prediction(self.coefficients[0] + X @ self.coefficients[1:])

    def to_arrays(self):
        return {"coefficients": self.coefficients}

    @classmethod
    def from_arrays(cls, state):
        return cls(state["coefficients"])


class RidgeByArmLearner(Learner):
    """A ridge regression in each arm, which implements only what a new learner must."""

    def fit(self, X, target, sample_weight, seed):
        design = np.column_stack([np.ones(len(X)), X])
        penalty, coefficients = 0.1 * np.eye(design.shape[1]), []
        for arm in range(len(target.arms)):
            weighted = design.T * (sample_weight * (target.arm == arm))
            gram = weighted @ design + penalty
            coefficients.append(np.linalg.solve(gram, weighted @ target.values))
        return RidgeByArmModel(np.transpose(coefficients))

    def average_models(self, models):
        return RidgeByArmModel(np.mean([model.coefficients for model in models], axis=0))


class FixedLibrary:
    """A learner library that returns `learners` for every target."""

    def __init__(self, *learners):
        self.learners = learners

    def select_learners(self, target, families):
        return list(self.learners)


@contextmanager
def use_linear_learners():
    """Make estimators fit only linear outcome and propensity models, which is much faster."""
    select_default_learners = LearnerLibrary.select_learners

    def select_learners(library, target, families):
        is_by_arm = target.arm is not None
        if is_by_arm and not target.class_count:
            return [RidgeByArmLearner()]
        if target.class_count and not is_by_arm:
            return [LogisticLearner()]
        learners = select_default_learners(library, target, families)
        return [learner for learner in learners if not isinstance(learner, BoostedTreeRegressor)]

    with (
        patch.object(LearnerLibrary, "select_learners", select_learners),
        patch.dict(MODEL_TYPES, {RidgeByArmModel.name: RidgeByArmModel}),
    ):
        yield
