"""The cross-fitting engine, with learners that are defined here."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import ThreadpoolController

import nnci
from nnci.inputs import check_training_data
from nnci.learners.settings import Settings
from nnci.nuisance.engine import cross_fit_nuisances
from nnci.nuisance.specs import OUTCOME, declare_outcome
from tests.estimators.studies import EFFECT, T, X, Y, compute_root_pehe, fit_stacked
from tests.nuisance.helpers import (
    FixedLibrary,
    RidgeByArmLearner,
    RidgeByArmModel,
    use_linear_learners,
)


class PermutedTargetLearner(RidgeByArmLearner):
    def fit(self, X, target, sample_weight, seed):
        permuted = replace(target, values=np.random.default_rng(0).permutation(target.values))
        return super().fit(X, permuted, sample_weight, seed)


class DivergedLearner(RidgeByArmLearner):
    def fit(self, X, target, sample_weight, seed):
        return RidgeByArmModel(np.full((1 + X.shape[1], 2), np.nan))


def fit_outcome_ensemble(*learners, n_threads=2):
    data = check_training_data(X, Y, T)
    options = {"settings": Settings(n_threads=n_threads), "library": FixedLibrary(*learners)}
    return cross_fit_nuisances(data, [declare_outcome(data)], **options).fits[OUTCOME].stack


def test_new_learner_needs_only_an_entry_in_the_library(tmp_path):
    with use_linear_learners():
        model = fit_stacked()
        model.save(tmp_path / "model.nnci")
        loaded = nnci.load(tmp_path / "model.nnci")
    assert isinstance(loaded.fitted_.predictor.members[0].model, RidgeByArmModel)
    assert compute_root_pehe(model.effect(X + 0.01), EFFECT) < 0.25
    assert_allclose(loaded.effect(X + 1), model.effect(X + 1))


def test_uninformative_and_diverged_learners_get_no_weight():
    ensemble = fit_outcome_ensemble(PermutedTargetLearner(), DivergedLearner(), RidgeByArmLearner())
    assert len(ensemble.weights) == 2
    assert ensemble.weights[-1] > 0.97
    with pytest.raises(FloatingPointError, match="no finite result"):
        fit_outcome_ensemble(DivergedLearner())


@pytest.mark.parametrize("n_threads", [1, 2])
def test_exception_in_a_later_learner_propagates(n_threads):
    class FailingLearner(RidgeByArmLearner):
        def fit(self, X, target, sample_weight, seed):
            raise MemoryError

    with pytest.raises(MemoryError):
        fit_outcome_ensemble(RidgeByArmLearner(), FailingLearner(), n_threads=n_threads)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(("user_api", "limit"), [("blas", 1), ("blas", 2), ("openmp", 1)])
def test_folds_run_single_threaded_and_the_callers_limit_is_restored(user_api, limit, n_threads):
    import sklearn.ensemble  # noqa: F401  (It loads OpenMP.)

    controller, fold_limits = ThreadpoolController().select(user_api=user_api), []

    class RecordingLearner(RidgeByArmLearner):
        def fit(self, X, target, sample_weight, seed):
            fold_limits.extend(library["num_threads"] for library in controller.info())
            return super().fit(X, target, sample_weight, seed)

    with controller.limit(limits=limit):
        fit_outcome_ensemble(RecordingLearner(), n_threads=n_threads)
        assert {library["num_threads"] for library in controller.info()} == {limit}
    assert set(fold_limits) == {1}
