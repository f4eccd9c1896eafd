"""The methods, parameters and reproducibility of the estimators that train networks."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import nnci
from nnci.exceptions import InputError
from nnci.learners.networks import NetworkEnsemble
from tests.estimators.studies import (
    EFFECT,
    NETWORK_MODELS,
    RECIPES,
    T,
    X,
    Y,
    compute_root_pehe,
    fit_model,
    get_fitted_model,
    make_study,
    parametrize_recipe,
)


def run_script(script):
    """Run `script` in a new process that has the helpers, and return the completed process."""
    script = f"from tests.estimators.studies import *\n{script}"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


@parametrize_recipe
@pytest.mark.parametrize("name", NETWORK_MODELS)
def test_every_model_learns_effects_and_propensities(name, recipe):
    model = get_fitted_model(recipe, name)
    new_rows, _, _, effect = make_study(seed=1)
    outcomes = model.potential_outcomes(new_rows)
    assert_array_equal(model.effect(new_rows), outcomes[:, 1] - outcomes[:, 0])
    # The unadjusted difference in means has a root PEHE of about 2.
    assert compute_root_pehe(model.effect(new_rows), effect) < (0.5 if recipe == "auto" else 1.6)
    assert np.corrcoef(model.propensity(new_rows), new_rows[:, 0])[0, 1] > 0.7


@parametrize_recipe
def test_training_rows_effect_is_the_same_in_any_batch(recipe):
    model = get_fitted_model(recipe)
    assert_allclose(model.effect(X), model.effect(), atol=1e-12)
    assert_allclose(model.effect(X[7:8]), model.effect()[7:8], atol=1e-12)


@parametrize_recipe
@pytest.mark.parametrize("name", NETWORK_MODELS)
def test_keras_models_equal_the_numpy_models(name, recipe):
    import keras

    model, new_rows = get_fitted_model(recipe, name), make_study(20, seed=1)[0]
    predictor, inputs = model.fitted_.predictor, model.network_inputs(new_rows)
    networks, uses_neighbors = model.networks(), name.startswith("NN-")
    ensembles = [m.model for m in predictor.members if isinstance(m.model, NetworkEnsemble)]
    assert ensembles
    for ensemble in ensembles:
        members = [networks.pop(0) for _ in range(5 if recipe == "auto" else 1)]
        assert all(isinstance(member, keras.Model) for member in members)
        assert {len(member.inputs) for member in members} == {1 + uses_neighbors}
        neighbor_means = inputs[1] if uses_neighbors else None
        expected = ensemble.predict(
            predictor.scaling.transform_covariates(new_rows), neighbor_means
        ).outcomes
        assert_allclose(np.mean([m(inputs) for m in members], axis=0)[:, :2], expected, atol=1e-4)
    assert not networks


def test_head_uses_its_arms_neighbor_mean_only_if_it_is_informative():
    rng = np.random.default_rng(0)
    x, treatment = rng.random((2000, 2)), rng.random(2000) < 0.5
    y = np.sin(18 * x).prod(axis=1) + rng.normal(0, 0.1, 2000)

    def compute_jacobian(model):
        """Return the mean derivative of each head (columns) by each arm's neighbour mean."""
        (encoded, means), network = model.network_inputs(), model.networks()[0]
        changes = [network([encoded, means + step]) - network([encoded, means]) for step in steps]
        return np.mean(changes, axis=1)[:, :2] / 0.1

    steps = 0.1 * np.eye(2)
    jacobian = compute_jacobian(fit_model("auto", x, y, treatment, epochs=15))
    assert_allclose(jacobian, np.eye(2), atol=0.5)
    assert jacobian[0, 1] == jacobian[1, 0] == 0
    assert abs(compute_jacobian(get_fitted_model("auto"))[0, 0]) < 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="forking is reliable only on Linux")
def test_forked_child_raises_immediately_and_joblib_worker_fits():
    process = run_script(
        "import multiprocessing, joblib\n"
        "fit_model('paper', epochs=1)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    try: pool.apply_async(fit_model, ['auto']).get(30)\n"
        "    except RuntimeError as error: print('spawn' in str(error))\n"
        "print(joblib.Parallel(2)([joblib.delayed(fit_model)('auto')])[0].ate().value)"
    )
    recommends_spawn, value = process.stdout.split()
    assert recommends_spawn == "True"
    assert float(value) == pytest.approx(get_fitted_model("auto").ate().value, abs=0.01)


@pytest.mark.recovery
def test_spawned_child_of_a_process_that_has_trained_gives_the_same_ate():
    expected = get_fitted_model("auto").ate()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(fit_model, ["auto"]).get(timeout=300).ate() == expected


def test_paper_recipes_neighbors_equal_neighbor_outcomes():
    neighbors = get_fitted_model("paper").neighbors()
    means = np.bincount(2 * neighbors.query + neighbors.arm, neighbors.weight * neighbors.outcome)
    expected = nnci.neighbor_outcomes(X, Y, treatment=T, feature_weights=1 / X.std(0))
    assert_allclose(means.reshape(-1, 2), expected)


def test_validation_rows_are_excluded_from_the_reference_set(monkeypatch):
    from nnci.networks import paper_schedule

    splits = []
    monkeypatch.setattr(paper_schedule, "train", lambda _, *data, **__: splits.extend(data) or {})
    order = np.argsort(T)
    fit_model("paper", X[order], Y[order], T[order])
    (training, training_means), (validation, validation_means) = splits
    assert len(validation.y) == 60
    assert validation.arm.sum() == pytest.approx(T.sum() / 5, abs=1)
    for means, queries in ((training_means, None), (validation_means, validation.x)):
        expected = nnci.neighbor_outcomes(
            training.x, training.y, treatment=training.arm, queries=queries
        )
        assert_allclose(means, expected)


@parametrize_recipe
@pytest.mark.parametrize(
    "parameters",
    [
        {"k": 3},
        {"metric": "chebyshev"},
        {"p": 3},
        {"subsample": 100},
        {"epochs": 1},
        {"batch_size": 32},
        {"random_state": 1},
    ],
    ids=str,
)
def test_every_parameter_changes_the_fit(recipe, parameters):
    assert (fit_model(recipe, **parameters).effect() != get_fitted_model(recipe).effect()).all()


@parametrize_recipe
def test_ate_is_cross_fitted_on_n_folds(recipe):
    model = fit_model(recipe, n_folds=3)
    assert np.bincount(model.cross_fit().fold).tolist() == [100, 100, 100]
    low, high = model.ate().interval
    assert 1.3 < low < EFFECT.mean() < high < 2.7
    assert model.heterogeneity_test().p_value < 0.01


def test_new_process_gives_identical_effects_and_prints_no_warnings(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for name in ("TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS"):
        monkeypatch.delenv(name, raising=False)
    process = run_script(
        "print([get_fitted_model(recipe).effect().tolist() for recipe in RECIPES])\n"
        "import tensorflow as tf\n"
        "assert tf.config.threading.get_intra_op_parallelism_threads() == 1  # Half of the cores.\n"
        "import os, platform\n"
        "from tensorflow.python.util._pywrap_util_port import IsMklEnabled\n"
        "assert IsMklEnabled() or platform.machine() != 'x86_64'\n"
        "assert 'TF_ENABLE_ONEDNN_OPTS' not in os.environ"
    )
    expected = [get_fitted_model(recipe).effect().tolist() for recipe in RECIPES]
    assert process.stdout == f"{expected}\n"
    assert not any(word in process.stderr for word in ("Warning", "retracing", "Training"))


@parametrize_recipe
def test_thread_count_does_not_change_the_fit(recipe):
    with ThreadPoolExecutor(2) as pool:
        for model in pool.map(lambda n_threads: fit_model(recipe, n_threads=n_threads), (1, 3)):
            assert_array_equal(model.effect(), get_fitted_model(recipe).effect())


def test_fit_uses_no_global_random_state_and_stores_its_seed(capsys):
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    model = fit_model("paper", random_state=None, verbose=True)
    assert "Training" in capsys.readouterr().err
    assert_array_equal(np.random.get_state()[1], global_state)  # noqa: NPY002
    assert_array_equal(fit_model("paper", random_state=model.seed_).effect(), model.effect())


def test_other_data_shapes_reuse_the_traced_graph():
    from nnci.networks.graph import trace_training

    get_fitted_model("paper")
    trace_count = trace_training.cache_info().misses
    fit_model("paper", X[:211, :3], Y[:211], T[:211])
    assert trace_training.cache_info().misses == trace_count


@pytest.mark.parametrize(
    "method", ["effect", "potential_outcomes", "propensity", "ate", "neighbors"]
)
def test_clone_has_the_parameters_and_is_not_fitted(method):
    model = clone(get_fitted_model("paper"))
    assert model.get_params() == get_fitted_model("paper").get_params()
    with pytest.raises(NotFittedError):
        getattr(model, method)()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"recipe": "best"}, "recipe must be"),
        ({"metric": "cosine"}, "metric"),
        ({"k": 0}, "k must"),
        ({"k": 200}, "k ?= ?200"),
        ({"k": int(min(T.sum(), 300 - T.sum()))}, "eligible"),
        ({"n_folds": 1}, "n_folds must"),
        ({"epochs": 0}, "epochs must"),
        ({"batch_size": 2.5}, "batch_size must"),
        ({"n_threads": 0}, "n_threads must"),
        ({"random_state": -1}, "random_state must"),
    ],
)
def test_invalid_parameter_is_named(parameters, message):
    with pytest.raises(InputError, match=message):
        nnci.NNTARnet(**parameters).fit(X, Y, treatment=T)


def test_subgroups_keep_the_order_of_their_categories():
    bands = pd.Series(pd.cut(X[:, 1], [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]))
    subgroups = get_fitted_model("auto").subgroup_effects(bands)
    assert list(subgroups) == ["low", "mid", "high"]
    assert np.all(np.diff([subgroup.estimate.value for subgroup in subgroups.values()]) > 0.5)


def test_score_is_higher_for_the_more_accurate_model():
    new_rows, y, treatment, _ = make_study(600, seed=2)
    models = get_fitted_model("auto"), fit_model("auto", y=-Y)
    score, negated_score = (model.score(new_rows, y, treatment=treatment) for model in models)
    assert negated_score < score < 0
