"""Treatments with more than two arms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import nnci
from nnci.estimators import MODELS
from nnci.exceptions import InputError
from nnci.inputs import check_training_data
from tests.estimators.studies import (
    compute_root_pehe,
    fit_model,
    get_fitted_model,
    parametrize_recipe,
)

LABELS = np.array(["none", "high", "low"])


def make_three_arm_study(row_count=450, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    arm = rng.multinomial(1, softmax(np.outer(X[:, 0], [0, 0.8, -0.8]), axis=1)).argmax(axis=1)
    effects = np.column_stack([np.zeros(row_count), 2 + X[:, 1], np.full(row_count, -1)])
    y = 2 * X[:, 0] + effects[np.arange(row_count), arm] + rng.normal(0, 0.5, row_count)
    return X, y, LABELS[arm], effects


X, Y, T, _ = make_three_arm_study()


@cache
def get_three_arm_model(recipe, name, /):
    return fit_model(recipe, X, Y, T, MODELS[name], control="none")


@parametrize_recipe
@pytest.mark.parametrize("name", ["NN-Dragonnet", "TARnet", "NN-NEDnet"])
def test_one_fit_learns_every_arm(name, recipe):
    model = get_three_arm_model(recipe, name)
    new_rows, _, _, effects = make_three_arm_study(seed=1)
    assert model.arms_ == ["none", "high", "low"]
    error = compute_root_pehe(model.predict(new_rows), effects[:, 1:])
    assert error < (0.4 if recipe == "auto" else 1.5)
    propensity = model.propensity(new_rows)
    assert_allclose(propensity.sum(axis=1), 1)
    assert np.corrcoef(propensity[:, 1] - propensity[:, 2], new_rows[:, 0])[0, 1] > 0.7


@parametrize_recipe
def test_any_two_arms_can_be_compared(recipe, tmp_path):
    model = get_three_arm_model(recipe, "NN-Dragonnet")
    outcomes = model.potential_outcomes(X[:5] + 1)
    assert_array_equal(model.effect(X[:5] + 1, arm="low", versus="HIGH"), np.diff(outcomes)[:, 1])
    high, low = model.ate(arm="high"), model.ate(arm="low")
    contrast = model.ate(arm="high", versus="low")
    assert [high.value, low.value] == pytest.approx([2, -1], abs=0.25)
    assert contrast.value == pytest.approx(high.value - low.value)
    assert model.heterogeneity_test(arm="high").p_value < 0.01
    model.save(tmp_path / "model.nnci")
    assert nnci.load(tmp_path / "model.nnci").ate(arm="high", versus="low") == contrast


def test_predictions_neighbors_subgroups_and_score_support_three_arms():
    model = get_three_arm_model("auto", "NN-Dragonnet")
    assert list(model.predictions())[:3] == ["effect_high", "effect_low", "outcome_none"]
    assert np.bincount(model.neighbors(X[:1]).arm).tolist() == [11] * 3
    halves = model.subgroup_effects(X[:, 1] > 0, arm="high")
    assert halves[True].estimate.value - halves[False].estimate.value == pytest.approx(1.6, abs=0.5)
    new_rows, y, treatment, _ = make_three_arm_study(seed=2)
    negated = fit_model("auto", X, -Y, T, control="none")
    negated_score, score = (m.score(new_rows, y, treatment=treatment) for m in (negated, model))
    assert negated_score < score


@pytest.mark.parametrize(
    ("arms", "message"),
    [({}, "3 arms.*arm='high'"), ({"arm": "mid"}, "'mid'"), ({"arm": "none"}, "itself")],
)
def test_ambiguous_or_invalid_comparison_raises(arms, message):
    model = get_three_arm_model("auto", "NN-Dragonnet")
    for method in (model.effect, model.ate):
        with pytest.raises(InputError, match=message):
            method(**arms)


def test_two_arms_can_be_compared_in_either_order():
    model = get_fitted_model("auto")
    assert model.arms_ == [0, 1]
    assert model.ate(arm=True) == model.ate()
    assert model.ate(arm=0, versus=1).value == pytest.approx(-model.ate().value)
    assert model.ate("treated", versus=1).value == pytest.approx(-model.ate("control").value)


@pytest.mark.parametrize(
    ("treatment", "parameters", "message"),
    [
        (
            np.arange(450) // 200 * 4.5,
            {},
            r"0 \(200 rows\), 4.5 \(200 rows\), 9 \(50 rows\).*control=",
        ),
        (np.arange(450) % 40, {"control": 0}, "20 arms.*bands"),
        (T, {"control": "placebo"}, "control='placebo'"),
        (T, {"control": "none", "treated": "low"}, "control= alone"),
        (np.where(np.arange(450) < 5, "typo", T), {"control": "none"}, "'typo' arm has 5 rows"),
    ],
)
def test_ambiguous_or_invalid_arms_raise(treatment, parameters, message):
    with pytest.raises(InputError, match=message):
        nnci.NNDragonnet(**parameters).fit(X, Y, treatment=treatment)


@pytest.mark.parametrize(
    ("labels", "control", "arms"),
    [
        ([10, 2, 0], 2, [2, 0, 10]),
        (["10 mg", "none", "5 mg"], "none", ["none", "5 mg", "10 mg"]),
        (["N", "0", "P", "p"], "0", ["0", "N", "p"]),
        (pd.Categorical(["lo", "hi", "no"], ["no", "lo", "hi"], True), "no", ["no", "lo", "hi"]),
    ],
)
def test_arms_keep_their_labels_and_their_natural_order(labels, control, arms):
    rows = slice(len(labels))
    assert list(check_training_data(X[rows], Y[rows], labels, control=control).arms) == arms
