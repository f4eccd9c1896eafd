"""Patches that remove one component of the default recipe.

A patch is a tuple of arguments to `pytest.MonkeyPatch.setattr`.
"""

from collections.abc import Iterable, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from nnci import hyperparameters
from nnci.learners.boosted_trees import BoostedTreeClassifier
from nnci.learners.families import GAUSSIAN
from nnci.learners.linear import LogisticLearner
from nnci.learners.ridge import BayesianRidgeLearner
from nnci.learners.sparse_networks import SparseNetworkLearner
from nnci.learners.splines import hyperparameters as spline_hyperparameters
from nnci.learners.splines import learner as spline_learner
from nnci.learners.splines import noise
from nnci.learners.splines.classifier import SplineClassifier
from nnci.learners.splines.learner import SplineLearner
from nnci.networks import hyperparameters as network_hyperparameters
from nnci.nuisance import engine, outcome_model
from nnci.nuisance.cross_fitting import CrossFitTask


class Ablation(NamedTuple):
    """The patches, and the types of the learners whose fits they change."""

    patches: Sequence[tuple] = ()
    changed_learners: tuple[type, ...] = ()


@contextmanager
def apply_patches(patches: Iterable[tuple]):
    with pytest.MonkeyPatch.context() as monkeypatch:
        for patch in patches:
            monkeypatch.setattr(*patch)
        yield


def remove_learners(*learner_types: type) -> Ablation:
    select_all_learners = engine._select_learners

    def select_learners(*arguments):
        learners = select_all_learners(*arguments)
        return [learner for learner in learners if not isinstance(learner, learner_types)]

    return Ablation([(engine, "_select_learners", select_learners)])


class LearnerCache:
    """Reuses each learner's cross-fit across fits with the same data and seed."""

    def __init__(self):
        self._results = {}

    def create_patches(self, changed_learners: tuple[type, ...]) -> list[tuple]:
        """Return patches that use the cache, except for learners of the types given."""
        run_learner, run_batched_learner = (
            CrossFitTask.run_learner,
            CrossFitTask.run_batched_learner,
        )

        def run_cached_learner(task, learner, *arguments):
            if isinstance(learner, changed_learners):
                return run_learner(task, learner, *arguments)
            key = (repr(learner), task.target.values.tobytes())
            if key not in self._results:
                self._results[key] = run_learner(task, learner, *arguments)
            return self._results[key]

        def run_cached_batched_learner(task, learner):
            if isinstance(learner, changed_learners):
                return run_batched_learner(task, learner)
            key, generator = (
                (type(learner), task.target.values.tobytes()),
                task.plan.rng.bit_generator,
            )
            if key not in self._results:
                self._results[key] = run_batched_learner(task, learner), generator.state
            # Training advances the plan's generator, so a cache hit must advance it too.
            results, generator.state = self._results[key]
            return results

        return [
            (CrossFitTask, "run_learner", run_cached_learner),
            (CrossFitTask, "run_batched_learner", run_cached_batched_learner),
        ]


def _fit_without_neighbor_input(learner, *arguments, fit_folds=SparseNetworkLearner.fit_folds):
    return fit_folds(replace(learner, references=None), *arguments)


_CONSTANT_VARIANCE_RATIOS = (
    noise,
    "_estimate_variance_ratios",
    lambda log_scale, squares, rows: np.ones((len(rows), rows.n_arms)),
)
RECIPE_ABLATIONS = {
    "networks": remove_learners(SparseNetworkLearner),
    "splines": remove_learners(SplineLearner),
    "ridge regression": remove_learners(BayesianRidgeLearner),
    "logistic regression": remove_learners(LogisticLearner),
    "spline propensity": remove_learners(SplineClassifier),
    "boosted trees": remove_learners(BoostedTreeClassifier),
    "neighbour input": Ablation(
        [(SparseNetworkLearner, "fit_folds", _fit_without_neighbor_input)], (SparseNetworkLearner,)
    ),
    "neighbour residuals": Ablation([(outcome_model, "fit_outcome_correction", lambda *_: None)]),
    "neighbour noise variances": Ablation([_CONSTANT_VARIANCE_RATIOS], (SplineLearner,)),
    # A learner's family is part of its cache key.
    "link functions": Ablation([(engine, "select_families", lambda *_: (GAUSSIAN,))]),
    "precision weights": Ablation(
        [(spline_hyperparameters, "LOG_SCALE_LIMITS", (0, 0)), _CONSTANT_VARIANCE_RATIOS],
        (SplineLearner,),
    ),
    "winsorizing": Ablation(
        [(spline_hyperparameters, "MAX_WINSORIZED_VARIANCE_RATIO", 0)], (SplineLearner,)
    ),
    "per-arm regression features": Ablation(
        [(spline_learner, "_compute_treatment_directions", lambda rows: None)], (SplineLearner,)
    ),
}

# The other outcome learners would compensate for a weaker network, so those ablations omit them.
NETWORKS_ONLY = remove_learners(SplineLearner, BayesianRidgeLearner).patches
NETWORK_ABLATIONS = {
    "piecewise-linear encoding": [(hyperparameters, "MAX_BINS", 1)],
    "concave penalties": [(network_hyperparameters, "ANNEALING_FRACTION", np.inf)],
    "penalty annealing": [(network_hyperparameters, "ANNEALING_FRACTION", 1e-9)],
    "overfitting correction of the noise scale": [(network_hyperparameters, "OVERFIT_EXPONENT", 0)],
    "small initialization and warm-up": [
        (network_hyperparameters, "SMALL_INIT_SCALE", 1),
        (network_hyperparameters, "FIRST_LAYER_INIT_SCALE", 1),
        (network_hyperparameters, "WARMUP_FRACTION", 1e-9),
    ],
    "down-weighted treatment loss": [(network_hyperparameters, "TREATMENT_LOSS_WEIGHT", 1)],
}

NO_EXTRAPOLATION_ERROR = [
    (hyperparameters, "EXTRAPOLATION_ERROR_PER_LOGIT", 0),
    (hyperparameters, "EXTRAPOLATION_ERROR_PER_SD", 0),
]
