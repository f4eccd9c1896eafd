"""`StackedLearner`, the estimator without networks. No test needs TensorFlow."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import ThreadpoolController

import nnci
from nnci.estimators import MODELS, row_effects
from nnci.exceptions import InputError, NotEstimableError
from nnci.networks import backend
from tests.estimators.studies import (
    EFFECT,
    NETWORK_MODELS,
    T,
    X,
    Y,
    compute_root_pehe,
    fit_model,
    fit_stacked,
    get_fitted_model,
    is_within_sampling_error,
    make_study,
)


@pytest.fixture
def model():
    # The copy keeps a test's policy out of the shared fit.
    return copy.copy(get_fitted_model("auto", "Stacked"))


def test_fitting_saving_and_loading_never_import_tensorflow(model, tmp_path):
    script = (
        "import sys\n"
        "from tests.estimators.studies import *\n"
        "model = fit_stacked()\n"
        "model.policy(budget=0.5), model.predictions(X / 2), model.save(sys.argv[1])\n"
        "print(nnci.load(sys.argv[1]).ate().value, {'tensorflow', 'keras'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.nnci"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout == f"{model.ate().value} set()\n", process.stderr


def test_interface_equals_that_of_the_default_estimator():
    names, expected = (
        {name for name in dir(model_type) if not name.startswith("_")}
        for model_type in (nnci.StackedLearner, nnci.NNDragonnet)
    )
    assert names == expected
    assert nnci.StackedLearner().get_params() == nnci.NNDragonnet().get_params()


def test_effects_propensities_and_intervals_are_accurate(model):
    new_rows, y, treatment, effect = make_study(seed=1)
    assert is_within_sampling_error(model.ate(), EFFECT.mean())
    assert compute_root_pehe(model.effect(new_rows), effect) < 0.25
    assert np.corrcoef(model.propensity(new_rows), new_rows[:, 0])[0, 1] > 0.9
    low, high = model.effect_interval(new_rows)
    assert np.mean((low <= effect) & (effect <= high)) > 0.9
    assert model.heterogeneity_test().p_value < 0.01
    assert np.bincount(model.neighbors(X[:1]).arm).tolist() == [11, 11]
    assert -0.5 < model.score(new_rows, y, treatment=treatment) < 0


def test_effect_drivers_needs_only_the_cross_fit(model):
    drivers = nnci.inference.effect_drivers(model.cross_fit())
    assert (drivers.names[0], drivers.directions[0]) == ("x1", 1)
    # The true effect is 2 + x1, and x1 has a standard deviation of 1.
    assert drivers.importance[0] == pytest.approx(1, abs=0.2)
    assert drivers.importance[1] < 0.2


def test_saved_pickled_and_copied_models_give_the_same_results(model, tmp_path):
    policy = model.policy(cost=2, depth=1)
    model.save(tmp_path / "model.nnci")
    loaded = nnci.load(tmp_path / "model.nnci")
    for restored in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(restored) is nnci.StackedLearner
        assert restored.get_params() == model.get_params()
        assert restored.ate() == model.ate()
        for rows in (X, X / 2):
            assert_array_equal(*([*m.predictions(rows).values()] for m in (restored, model)))
        assert_array_equal(restored.policy_.assign(X / 2), policy.assign(X / 2))


def test_thread_count_and_network_parameters_do_not_change_the_fit(model):
    refitted = fit_stacked(n_threads=3, epochs=1, batch_size=8)
    assert_array_equal(refitted.effect(), model.effect())
    assert refitted.ate() == model.ate()


def test_network_methods_and_the_paper_recipe_are_unavailable(model):
    assert model.networks() == []
    with pytest.raises(NotEstimableError, match="StackedLearner"):
        model.network_inputs()
    with pytest.raises(InputError, match=r"recipe.*StackedLearner"):
        nnci.StackedLearner("paper").fit(X, Y, treatment=T)


@pytest.mark.parametrize("name", NETWORK_MODELS)
def test_network_estimator_without_tensorflow_recommends_stacked_learner(name, monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    monkeypatch.setattr(backend, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"TensorFlow.*StackedLearner"):
        fit_model("auto", model_type=MODELS[name])


@pytest.mark.parametrize("limit", [1, 3])
def test_parallel_predictions_use_one_blas_thread_and_restore_the_limit(model, limit, monkeypatch):
    blas, batch_limits = ThreadpoolController().select(user_api="blas"), []
    build_columns = row_effects.build_columns

    def record_limits(*arguments):
        batch_limits.append({library["num_threads"] for library in blas.info()})
        return build_columns(*arguments)

    monkeypatch.setattr(row_effects, "build_columns", record_limits)
    monkeypatch.setattr(row_effects, "resolve_thread_count", lambda _: 2)
    rows = np.resize(X / 2, (16_384, X.shape[1]))
    with blas.limit(limits=limit):
        effect = model.predictions(rows)["effect"]
        assert {library["num_threads"] for library in blas.info()} == {limit}
    assert batch_limits == [{1}, {1}]
    assert_allclose(effect, np.resize(model.effect(X / 2), len(rows)), atol=1e-12)
