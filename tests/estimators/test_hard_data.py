"""Degenerate, weighted, clustered and poorly overlapping data."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import nnci
from nnci.estimators import recipes
from nnci.exceptions import InputError
from tests.estimators.studies import (
    EFFECT,
    T,
    X,
    Y,
    compute_root_pehe,
    fit_model,
    get_fitted_model,
    make_study,
    parametrize_recipe,
)

pytestmark = pytest.mark.recovery


@parametrize_recipe
def test_sorted_rows_and_large_units_do_not_reduce_accuracy(recipe):
    order = np.argsort(T)
    model = fit_model(recipe, X[order] * 1e5 + 1e9, Y[order] * 1e6 + 1e8, T[order])
    baseline_error = compute_root_pehe(get_fitted_model(recipe).effect(), EFFECT)
    assert compute_root_pehe(model.effect() / 1e6, EFFECT[order]) < baseline_error + 0.2


@parametrize_recipe
def test_binary_outcome_gives_probabilities_even_if_one_arm_is_constant(recipe):
    model = fit_model(recipe, y=np.where(T, True, Y > 0))
    outcomes = model.potential_outcomes(X * 5)
    assert outcomes.min() >= 0
    assert outcomes.max() <= 1
    assert model.effect().mean() == pytest.approx(0.5, abs=0.15)


def test_effects_on_a_binary_outcome_are_bounded_by_its_range():
    model = fit_model("auto", y=np.where((T == 1) ^ (X[:, 3] > 2), 7, 2))
    assert np.abs(model.effect(X * 5)).max() <= 5
    assert 4 < model.ate().value <= model.ate().interval[1] <= 5


@parametrize_recipe
def test_constant_outcome_has_no_effect(recipe):
    assert_array_equal(fit_model(recipe, y=np.full(300, 7.5)).potential_outcomes(), 7.5)


@parametrize_recipe
def test_arm_of_k_plus_one_rows_can_be_fitted(recipe):
    rows = np.append(np.flatnonzero(T == 0), np.flatnonzero(T)[:12])
    model = fit_model(recipe, X[rows], Y[rows], T[rows])
    assert 0 < model.ate("treated").value < 4
    assert np.bincount(model.neighbors(X[:1]).arm).tolist() == [11, 11]


@parametrize_recipe
def test_rows_of_zero_weight_have_no_influence(recipe):
    has_weight = np.arange(300) % 6 > 0
    y, fit_arguments = np.where(has_weight, Y, 1e6), {"sample_weight": 3.0 * has_weight}
    weighted = fit_model(recipe, y=y, fit_arguments=fit_arguments)
    subset = fit_model(recipe, X[has_weight], Y[has_weight], T[has_weight])
    assert_allclose(weighted.effect(), subset.effect(X), atol=1e-9)
    assert weighted.ate().value == pytest.approx(subset.ate().value)
    assert has_weight[weighted.neighbors().row].all()


@parametrize_recipe
def test_weights_apply_to_training_and_to_the_ate(recipe):
    # The effect is 2 or 8, in two subgroups that the covariates don't identify.
    has_high_weight = np.arange(300) % 2 == 0
    fit_arguments = {"sample_weight": np.where(has_high_weight, 50.0, 1)}
    model = fit_model(recipe, y=Y + 6 * T * ~has_high_weight, fit_arguments=fit_arguments)
    assert model.effect().mean() == pytest.approx(2.1, abs=1)
    assert model.ate().value == pytest.approx(2.1, abs=0.5)


def test_cluster_stays_in_one_fold_and_is_excluded_from_its_rows_neighbors():
    groups = np.repeat(np.arange(100), 4)
    x = X[groups] + np.random.default_rng(0).normal(0, 1e-3, (400, 4))
    model = fit_model("auto", x, Y[groups], T[groups], fit_arguments={"groups": groups})
    neighbors = model.neighbors()
    assert (groups[neighbors.row] != groups[neighbors.query]).all()
    assert np.ptp(model.cross_fit().fold.reshape(-1, 4), axis=1).max() == 0
    # Four near-duplicates carry no more information than one row.
    unique_std_error = fit_model("auto", X[:100], Y[:100], T[:100]).ate("overlap").std_error
    assert model.ate("overlap").std_error > 0.75 * unique_std_error


def test_too_few_clusters_raise():
    with pytest.raises(InputError, match="1 control groups among 2"):
        fit_model("auto", model_type=nnci.TARnet, fit_arguments={"groups": T})


def test_repeated_covariates_do_not_leak_a_rows_outcome():
    rng = np.random.default_rng(0)
    x, treatment, y = rng.random((800, 6)) < 0.5, rng.random(800) < 0.5, rng.normal(size=800)
    model = fit_model("auto", x, y, treatment, epochs=None)
    factual = model.potential_outcomes()[np.arange(800), treatment.astype(int)]
    assert np.mean((y - factual) ** 2) > 0.97 * y.var()
    assert compute_root_pehe(model.effect(), 0) < 0.15


def test_neighbors_capture_local_structure_that_the_networks_miss():
    rng = np.random.default_rng(0)
    x, treatment = rng.random((2500, 2)), rng.random(2000) < 0.5
    effect = np.sin(18 * x[:, 0]) * np.sin(18 * x[:, 1])
    y = treatment * effect[:2000] + rng.normal(0, 0.1, 2000)
    models = (
        fit_model("auto", x[:2000], y, treatment, model_type, epochs=15)
        for model_type in (nnci.NNDragonnet, nnci.Dragonnet)
    )
    error, baseline_error = (compute_root_pehe(m.effect(x[2000:]), effect[2000:]) for m in models)
    assert error < 0.6 * baseline_error


def test_discontinuity_that_determines_the_treatment_is_not_attributed_to_it():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 40, (2000, 5)).astype(float)
    is_rare = (x[:, 0] == 17) | (x[:, 0] == 29)
    treatment = is_rare | (rng.random(2000) < expit(x[:, 1] / 20 - 1))
    y = 100 * is_rare + x[:, 1] / 10 + treatment + rng.normal(0, 0.3, 2000)
    assert compute_root_pehe(fit_model("auto", x, y, treatment).effect(), 1) < 0.2


def test_separated_arms_raise_and_their_effects_stay_within_the_outcomes_range():
    model = fit_model("auto", treatment=X[:, 0] > 0)
    with pytest.raises(nnci.OverlapError):
        model.ate("overlap")
    assert np.abs(model.effect()).max() < np.ptp(Y)


def test_bias_allowance_is_large_only_under_confounding():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 5))
    risk = np.abs(x[:, 0]) - 0.8 + np.sin(2 * x[:, 1])
    relative_allowances = []
    for selection in (0, 1.5):
        treatment = rng.random(400) < expit(selection * risk)
        y = 2 * risk + treatment + rng.normal(size=400)
        ate = fit_model("auto", x, y, treatment, epochs=None).ate()
        relative_allowances.append(ate.bias_allowance / ate.std_error)
    assert relative_allowances[0] < 0.2 < relative_allowances[1]


def test_large_table_subsamples_its_reference_set(monkeypatch):
    limited_recipe = replace(recipes.RECIPES["auto"], max_reference_rows=100)
    monkeypatch.setitem(recipes.RECIPES, "auto", limited_recipe)
    assert len(set(fit_model("auto").neighbors(make_study(seed=1)[0]).row)) <= 100
