"""Applying a policy: partial leaves, tie-breaking, unsupported rows and row alignment."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

import nnci
from nnci.exceptions import CovariateShiftWarning, InputError, MissingValuesError
from nnci.policy import tie_breaking
from tests.policy.studies import (
    fit_model,
    make_discrete_trial,
    make_observational_study,
    make_trial,
)


@pytest.fixture(scope="module")
def discrete_study():
    arguments = make_discrete_trial()
    return arguments["X"], fit_model(**arguments)


@pytest.fixture(scope="module")
def continuous_study():
    """A randomized trial whose effect is 1 + age."""
    X, y, arm = make_trial(1000, effects=(0, 1))
    return X, fit_model(X, y + (arm == "b") * X.age, 1 * (arm == "b"), propensity=0.5)


@pytest.mark.parametrize("depth", [1, 2, None])
@pytest.mark.parametrize("budget", [0.1, 0.3])
def test_budget_smaller_than_any_leaf_is_spent_on_the_best_leaf(discrete_study, budget, depth):
    X, model = discrete_study
    policy = model.policy(budget=budget, depth=depth)
    assert policy.helps and policy.spending == pytest.approx(budget, abs=0.001)
    assert policy.gain_over_control.value == pytest.approx(2 * budget, rel=0.25)
    for rows in (X, make_discrete_trial(3000, seed=1)["X"]):
        arms = policy.assign(rows)
        assert arms.mean() == pytest.approx(budget, abs=0.02) and rows.member[arms == 1].all()


def test_partial_leaf_is_described_and_saved(discrete_study, tmp_path):
    X, model = discrete_study
    policy = model.policy(budget=0.1, depth=1)
    assert "a random 20% of the rows where member is 1" in str(policy)
    assert policy.to_frame().set_index("arm").treated_fraction[1] == pytest.approx(0.2)
    model.save(tmp_path / "model.nnci")
    loaded = nnci.load(tmp_path / "model.nnci").policy_
    assert loaded.leaves == policy.leaves and np.array_equal(loaded.assign(X), policy.assign(X))


def test_remaining_budget_goes_to_the_next_best_leaf():
    arguments = make_discrete_trial(effects=(1, 3))
    arms = fit_model(**arguments).policy(budget=0.7).assign()
    assert arguments["X"].assign(arm=arms).groupby("member").arm.mean().tolist() == [0.4, 1]


@pytest.mark.parametrize("depth", [2, None])
@pytest.mark.parametrize("seed", range(3))
def test_policy_without_a_held_out_gain_is_random_assignment(seed, depth):
    model = fit_model(*make_observational_study(600, variation=0, seed=seed))
    policy = model.policy(budget=0.3, depth=depth)
    assert policy.spending == pytest.approx(0.3, abs=0.002)
    assert policy.gain.value > 0 or not policy.is_targeted
    assert policy.gain_over_control.value >= 0.99 * 0.3 * model.ate().value


@pytest.mark.parametrize("depth", [1, None])
@pytest.mark.parametrize("has_index", [False, True])
def test_rows_assigned_one_at_a_time_meet_the_budget(discrete_study, has_index, depth, monkeypatch):
    X, model = discrete_study
    serialized = pickle.dumps(model.policy(budget=0.1, depth=depth))
    # Replace the operating system's entropy, so that the test is deterministic.
    seeds, default_rng = iter(range(10**6)), np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda: default_rng(next(seeds)))
    rows = X[:300] if has_index else X[:300].set_axis([0] * 300)
    arms = [pickle.loads(serialized).assign(rows.iloc[[i]])[0] for i in range(300)]
    assert np.mean(arms) == pytest.approx(0.1, abs=0.045)


def test_small_tables_are_reproducible_and_meet_the_budget(discrete_study):
    X, model = discrete_study
    policy = model.policy(budget=0.1)
    tables = [X[start : start + 6].reset_index(drop=True) for start in range(0, len(X), 6)]
    assert np.mean([policy.assign(rows) for rows in tables]) == pytest.approx(0.1, abs=0.02)
    for rows in [*tables[:10], *(X.iloc[[i]] for i in range(1, 40, 2))]:
        assert np.array_equal(policy.assign(rows), model.policy_.assign(rows))


def test_tie_break_keys_are_independent_of_the_batch_size(monkeypatch):
    monkeypatch.setattr(tie_breaking, "_MAX_RUN_LENGTH", 20)
    x = np.random.default_rng(0).integers(3, size=(100, 2)).astype(float)
    tie_breaker = tie_breaking.TieBreaker()
    keys = np.concatenate([tie_breaker.draw_keys(batch) for batch in np.array_split(x, 9)])
    assert np.array_equal(keys, tie_breaking.TieBreaker().draw_keys(x))


@pytest.mark.parametrize("depth", [2, None])
def test_only_rows_far_outside_the_training_data_get_no_recommendation(continuous_study, depth):
    policy = continuous_study[1].policy(budget=0.2, depth=depth)
    X = make_trial(5000, seed=1)[0]
    expected = policy.assign(X)
    assert expected.dtype.kind == "i"
    X.loc[:49, "age"], X.loc[50] = 999, np.nan
    with pytest.warns(CovariateShiftWarning) as caught:
        arms = policy.assign(X)
    assert "51 of 5,000 rows get no recommendation" in str(caught[-1].message)
    assert np.isnan(arms[:51]).all() and np.array_equal(arms[51:], expected[51:])


def test_ranking_meets_the_budget_on_new_rows_when_effects_are_nearly_tied():
    arguments, X = make_discrete_trial(), make_discrete_trial(4000, seed=1)["X"]
    rng = np.random.default_rng(0)
    arguments["X"]["noise"], X["noise"] = rng.normal(size=1200), rng.normal(size=4000)
    model = fit_model(**arguments)
    for budget in (0.05, 0.2, 0.4):
        arms = model.policy(budget=budget, depth=None).assign(X)
        assert arms.mean() == pytest.approx(budget, abs=0.02)


def test_long_tail_keeps_its_recommendation():
    X, y, arm = make_trial(1000, effects=(0, 1))
    X["income"] = np.exp(X.pop("noise"))
    rows = pd.DataFrame({"age": 0.0, "income": [2 * X.income.max(), 9999, -99]})
    with pytest.warns(CovariateShiftWarning):
        assert fit_model(X, y, arm, control="a").policy().assign(rows).tolist() == ["b", None, None]


def test_empty_row_is_supported_if_training_had_empty_rows():
    X, y, arm = make_trial(300, effects=(0, 1))
    X = X.mask(X.age > 1)
    assert set(fit_model(X, y, arm, control="a").policy().assign(X)) == {"b"}


@pytest.mark.parametrize("depth", [2, None])
def test_rows_that_violate_positivity_use_none_of_the_budget(depth):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"severe": rng.random(6000) < 0.06, "age": rng.normal(size=6000)})
    treated = X.severe | (rng.random(6000) < 0.5)
    policy = fit_model(X, treated * (2 + X.age) + rng.normal(size=6000), 1 * treated).policy(
        budget=0.2, depth=depth
    )
    with pytest.warns(CovariateShiftWarning, match="no recommendation"):
        arms = policy.assign(X)
    assert np.isnan(arms[X.severe]).all() and np.mean(arms == 1) == pytest.approx(0.2, abs=0.001)


def test_assignment_for_another_table_is_rejected(continuous_study):
    X, model = continuous_study
    policy, other = model.policy(cost=1), make_trial(1000, seed=1)[0]
    for rows in (other, other.to_numpy(), X[::-1], X.set_axis(X.index + 1)):
        with pytest.raises(InputError, match="assignment was made for a table"):
            model.policy_value(policy.assign(rows))
    with pytest.raises(InputError, match="versus was made for a table"):
        model.policy_value(1, versus=policy.assign(other).astype(bool))
    expected = model.policy_value(np.asarray(policy.assign(X))).interval
    for rows in (X, X.to_numpy(), X.astype("float32"), None):
        assert model.policy_value(policy.assign(rows)).interval == expected
    with pytest.raises(MissingValuesError, match="assignment is missing in 1 rows"):
        model.policy_value(np.append(policy.assign(X)[1:], np.nan))


def test_another_models_policy_can_be_valued_on_the_training_rows(continuous_study):
    X, y, arm = make_trial(1000, seed=1, effects=(0, 1))
    arms = continuous_study[1].policy(cost=1).assign(X)
    model = fit_model(X[["age"]], y, 1 * (arm == "b"))
    assert model.policy_value(arms, versus=0).value == pytest.approx(arms.mean(), abs=0.15)


def test_model_without_an_index_rejects_misaligned_arguments():
    X, y, arm = make_trial(300, effects=(0, 1))
    model, rule = fit_model(X.to_numpy(), y.to_numpy(), (arm == "b").to_numpy()), X.age > 0
    with pytest.raises(InputError, match="index of versus"):
        model.policy_value(rule, versus=rule[::-1])
    with pytest.raises(InputError, match="made for a table"):
        model.policy_value(model.policy().assign(X.to_numpy()[::-1]))


def test_assignment_behaves_as_a_plain_array(continuous_study):
    X, model = continuous_study
    arms = model.policy(cost=1).assign(X)
    plain = np.asarray(arms)
    assert isinstance(arms.mean(), float) and isinstance(arms.sum(), np.integer)
    assert type(arms == 1) is type(arms[:5]) is np.ndarray and repr(arms) == repr(plain)
    assert X.assign(arm=arms).groupby("arm").size().tolist() == np.bincount(plain).tolist()
    assert np.array_equal(pickle.loads(pickle.dumps(arms)), plain)


@pytest.mark.parametrize("depth", [1, None])
def test_frequency_gives_the_policy_of_the_expanded_table(depth):
    X = pd.DataFrame(product([0, 1], [0, 1], [0, 1]), columns=["member", "treatment", "y"])
    risk = 0.3 + X.treatment * np.where(X.member, 0.2, -0.05)
    frequency = np.rint(250_000 * np.where(X.y, risk, 1 - risk)).astype(int)
    model = fit_model(X[["member"]], X.y, X.treatment, frequency=frequency, propensity=0.5)
    policy = model.policy(budget=0.1, depth=depth)
    assert policy.n_rows == 10**6 and policy.spending == pytest.approx(0.1, abs=0.001)
    assert policy.helps and policy.gain_over_control.value == pytest.approx(0.02, abs=0.001)
    rows = pd.DataFrame({"member": np.arange(2000) % 2})
    assert rows.groupby(policy.assign(rows)).member.sum()[1] == pytest.approx(200, abs=5)
