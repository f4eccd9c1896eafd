"""Learning, describing, saving and valuing policies through an estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nnci
from nnci.exceptions import CovariateShiftWarning, InputError, OverlapError
from tests.policy.studies import (
    fit_model,
    make_observational_study,
    make_trial,
)


@pytest.fixture(scope="module")
def study():
    """The effect is 2 + age."""
    X, y, treatment = make_observational_study(2000)
    X["price"] = np.resize([1.0, 2.0, 3.0], len(X))
    return X, fit_model(X, y, treatment)


@pytest.mark.parametrize("depth", [1, 2, None])
def test_policy_treats_rows_whose_effect_exceeds_the_cost(study, depth):
    X, model = study
    policy = model.policy(cost=2, depth=depth)
    assert np.mean(policy.assign(X) == (X.age > 0)) > 0.93
    assert policy.helps and "Targeting helps" in str(policy)
    assert policy.gain.interval[0] < 0.399 < policy.gain.interval[1]  # The mean of max(age, 0).
    assert policy.counts[1] == policy.assign().sum()
    assert np.mean(model.policy(cost=-2, depth=depth, minimize=True).assign(X) == (X.age < 0)) > 0.9


def test_rules_use_the_input_labels_and_match_assign():
    X, y, arm = make_trial(3000, effects=(0, 0, 0))
    X["zone"] = np.resize(["north", "south", "east", "west", None], len(X))
    X.loc[:200, "age"] = np.nan
    coast, old = X.zone.isin(["east", "west"]), X.age > 0.5
    y = y.fillna(0) + 4 * (arm == "b") * (coast - 0.5) + 4 * (arm == "c") * (old * ~coast - 0.5)
    policy = fit_model(X, y, arm, control="a").policy()
    rules = policy.to_frame().set_index("arm").rule
    assert rules["b"] == "zone is in (east, west)"
    assert rules["a"].startswith("zone is not in (east, west) and age <= 0.")
    assert rules["a"].endswith("(or missing)")
    assert np.mean(policy.assign(X) == np.select([coast, old], ["b", "c"], "a")) > 0.98
    assert [np.sum(policy.assign(X) == a) for a in "abc"] == list(policy.counts)


def test_constant_effect_gives_a_single_arm():
    model = fit_model(*make_observational_study(variation=0))
    policy = model.policy(cost=1)
    assert not policy.helps and "not shown to help" in str(policy)
    assert policy.assign().all() and len(policy.leaves) == 1
    assert policy.gain_over_control.value == pytest.approx(model.ate().value - 1)
    budgeted = model.policy(budget=0.3, depth=None)
    assert not budgeted.helps and "a random 30%" in str(budgeted)
    assert budgeted.assign().mean() == pytest.approx(0.3, abs=0.002)


@pytest.mark.parametrize("depth", [1, 2, None])
@pytest.mark.parametrize("cost", [None, 0.5, "price"])
def test_budget_is_spent_but_not_exceeded(study, cost, depth):
    X, model = study
    policy = model.policy(cost, budget=0.15, depth=depth)
    arms = policy.assign(X)
    spent = np.mean(arms * (X.price if cost == "price" else cost or 1))
    assert 0.147 < spent <= 0.15 + 1e-9 and spent == pytest.approx(policy.spending)
    # The true gain is at least about that of spending the budget on the oldest rows.
    row_costs = X.price if cost == "price" else pd.Series(cost or 0, X.index)
    row_spending = row_costs if cost else row_costs + 1
    is_oldest = row_spending[X.age.sort_values(ascending=False).index].cumsum() <= 0.15 * len(X)
    net_effect = 2 + X.age - row_costs
    assert policy.helps and net_effect[arms].sum() > 0.9 * net_effect.loc[is_oldest].sum()


def test_costs_can_vary_by_row_and_by_arm(study):
    X, model = study
    by_name = model.policy("price", depth=None).assign(X)
    assert np.mean(by_name == (2 + X.age > X.price)) > 0.93
    by_row = model.policy(X.price, depth=None)
    assert np.array_equal(by_row.assign(X, cost=X.price), by_name)
    with pytest.raises(InputError, match="row by row"):
        by_row.assign(X)
    arms = fit_model(*make_trial(), control="a")
    assert set(arms.policy({"b": 0.2, "c": 3}).assign()) == {"b"}
    with pytest.raises(InputError, match="no entry for 'c'"):
        arms.policy({"b": 0.2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 9}, "depth must be"),
        ({"budget": 500}, "share of rows"),
        ({"budget": 500, "cost": 2}, "Divide a total"),
        ({"budget": 0}, "above zero"),
        ({"cost": np.nan}, "missing or infinite"),
        ({"cost": [1, 2]}, "lengths must be equal"),
        ({"cost": "prize"}, "Did you mean 'price'"),
        ({"cost": {False: 1, True: 2}}, "has no cost"),
    ],
)
def test_invalid_options_raise_an_error(study, options, message):
    with pytest.raises(ValueError, match=message):
        study[1].policy(**options)


def test_policy_value_is_the_mean_of_the_assigned_arms_scores():
    X, y, arm = make_trial()
    weights = np.random.default_rng(0).lognormal(size=len(X))
    model = fit_model(X, y.mask(X.index % 9 == 0), arm, control="a", sample_weight=weights)
    rule, scores = np.where(X.age > 0, "c", "b"), model.row_scores()
    assigned_scores = np.where(X.age > 0, scores.score_c, scores.score_b)
    estimate = model.policy_value(rule, cost=0.5)
    assert estimate.value == pytest.approx(np.average(assigned_scores, weights=weights) - 0.5)
    assert model.policy_value(rule, 0.5, minimize=True).value == pytest.approx(estimate.value + 1)
    gain, ate = model.policy_value("c", versus="a"), model.ate(arm="c")
    assert (gain.value, gain.std_error) == pytest.approx((ate.value, ate.std_error))
    with pytest.raises(ValueError, match="one of the arms"):
        model.policy_value(np.resize(["b", "z"], len(X)))


@pytest.mark.parametrize("depth", [2, None])
@pytest.mark.parametrize("unavailable_arm", [False, True])
def test_rows_that_violate_positivity_get_no_recommendation(unavailable_arm, depth):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"frail": rng.random(6000) < 0.06, "age": rng.normal(size=6000)})
    better = ~X.frail & (rng.random(len(X)) < 0.5)
    y = X.age + better + rng.normal(size=len(X))
    policy = fit_model(X, y, better == unavailable_arm).policy(depth=depth)
    with pytest.warns(CovariateShiftWarning, match="no recommendation"):
        arms = policy.assign(X)
    assert pd.isna(arms[X.frail]).all() and np.mean(arms[~X.frail] == unavailable_arm) > 0.99
    assert sum(policy.counts) == pd.notna(arms).sum()
    assert not policy.helps
    assert "can't confirm" in str(policy)


def test_arm_without_overlap_is_excluded_but_has_a_value_on_its_support():
    X, y, arm = make_trial(3000)
    arm[(arm == "c") & (X.age > 0)] = "a"
    model = fit_model(X.assign(old=X.age > 0), y, arm, control="a")
    policy = model.policy(depth=None)
    assert "c" not in policy.assign() and "Arm c is never given" in str(policy)
    with pytest.raises(OverlapError):
        model.policy_value("c")
    assert model.policy_value(np.where(X.age > 0, "b", "c")).std_error < 0.1


def test_trial_without_covariates_gives_the_best_arm():
    _, y, arm = make_trial()
    model = fit_model(None, y, arm, control="a", propensity="randomized")
    assert set(model.policy().assign()) == set(model.policy(depth=None).assign()) == {"c"}


@pytest.mark.parametrize("depth", [2, None])
def test_policy_is_saved_with_its_model(study, depth, tmp_path):
    X, model = study
    policy = model.policy("price", budget=0.8, depth=depth)
    model.save(tmp_path / "model.nnci")
    loaded = nnci.load(tmp_path / "model.nnci").policy_
    new = X.assign(age=0.9 * X.age)
    for copy in (loaded, pickle.loads(pickle.dumps(model)).policy_):
        assert (str(copy), copy.gain, copy.leaves) == (str(policy), policy.gain, policy.leaves)
        assert np.array_equal(copy.assign(new), policy.assign(new))
    assert not hasattr(fit_model(*make_observational_study(200)), "policy_")


@pytest.mark.parametrize("labels", [("No", "Yes"), ("n", "y"), (False, True), (0, 1)])
def test_binary_covariate_keeps_its_labels(labels, tmp_path):
    X, y, treatment = make_observational_study(600, variation=0)
    smokes = X.noise > 0
    X = X.assign(noise=smokes.map(dict(enumerate(labels)).__getitem__))
    model = fit_model(X, y + 4 * treatment * smokes, treatment)
    policy = model.policy(cost=4, depth=1)
    assert {str(leaf): leaf.arm for leaf in policy.leaves} == {
        f"noise is {label}": arm for arm, label in enumerate(labels)
    }
    assert list(map(str, model.subgroup_effects("noise"))) == list(map(str, labels))
    assert model.baseline().lines[-1].level == str(labels[1])
    model.save(tmp_path / "model.nnci")
    loaded = nnci.load(tmp_path / "model.nnci").policy_
    assert np.array_equal(loaded.assign(X.assign(noise=1 * smokes)), smokes)


def test_random_tie_breaking_is_reported_and_independent_of_row_order():
    X, y, treatment = make_observational_study(variation=0, seed=2)
    model = fit_model(X, y, treatment)
    policy = model.policy(budget=0.7, depth=None)
    assert model.effect_is_constant() and "a lottery chooses" in str(policy)
    assert policy.gain_over_control.value == pytest.approx(0.7 * model.ate().value, rel=0.005)
    arms = policy.assign(X)
    assert np.array_equal(policy.assign(X[::-1]), arms[::-1])
    assert [policy.assign(X[i : i + 1])[0] for i in range(20)] == arms[:20].tolist()


def test_ranking_that_treats_no_row_has_zero_gain():
    model = fit_model(*make_observational_study(variation=0, seed=2))
    policy = model.policy(cost=model.ate().value + 0.01, depth=None)
    assert not policy.assign().any() and policy.gain_over_control.value == 0


def test_budget_remains_a_proportion_with_a_column_of_zero_costs(study):
    X, model = study
    assert model.policy(np.zeros(len(X)), budget=0.2, depth=None).assign(X).mean() == 0.2


def test_insignificant_gain_over_control_is_reported():
    model = fit_model(*make_observational_study(variation=0, seed=2))
    assert "not shown to beat arm False" in str(model.policy(cost=model.ate().value - 0.01))
    assert "not shown to beat" not in str(model.policy(cost=1))
