"""EconMLAdapter on its own. Its tests with EconML and DoWhy are in tests_ecosystem/."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

from nnci.exceptions import DuplicateRowsError, InputError, NotEstimableError, OverlapError
from nnci.integrations import EconMLAdapter
from tests.inference.generators import make_study
from tests.integrations.support import make_model, make_table, split_table


def make_columns(row_count=1000, **design):
    """Return four covariates, an outcome and a treatment. The effect is 2 + age."""
    x, cross_fit = make_study(row_count, **design)
    covariates = pd.DataFrame(x, columns=["severity", "age", "income", "noise"])
    return covariates, pd.Series(cross_fit.y), pd.Series(cross_fit.treatment)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_effect_given_x_is_adjusted_for_w(convert):
    covariates, y, treatment = make_columns(4000)
    X, W = convert(covariates[["age"]]), convert(covariates.drop(columns="age"))
    adapter = EconMLAdapter(make_model()).fit(y, treatment.to_frame(), X=X, W=W)
    assert adapter.effect(X).mean() == pytest.approx(adapter.model_.ate().value)
    assert adapter.effect(np.array([[-1.0], [1.0]])) == pytest.approx([1, 3], abs=0.2)
    assert np.ravel(adapter.effect_interval()) == pytest.approx(adapter.model_.ate().interval)
    with pytest.raises(NotEstimableError, match="omit X"):
        adapter.effect_interval(X)
    assert EconMLAdapter(make_model()).fit(y, treatment, X=X).effect() > 3  # Confounded without W.


def test_effect_equals_ate_after_fit_without_x():
    W, y, treatment = make_columns()
    adapter = EconMLAdapter(make_model()).fit(y, treatment, W=W)
    assert adapter.effect().tolist() == [adapter.model_.ate().value]
    assert adapter.effect(W[:2]).tolist() == [adapter.model_.ate().value] * 2


def test_from_fitted_returns_model_effects_for_each_contrast():
    X, y, treatment = make_columns()
    model = make_model().fit(X, y, treatment=treatment)
    adapter, effects = EconMLAdapter.from_fitted(model), model.effect(X[:3])
    arms = {"T0": [0, 1, 1], "T1": [1, 0, 1]}
    assert adapter.const_marginal_effect(X[:3].to_numpy()) == pytest.approx(effects)
    assert adapter.effect(X[:3], **arms) == pytest.approx(effects * [1, -1, 0])
    low, high = model.effect_interval(X[:3], 0.9)
    expected = np.array([[low[0], -high[1], 0], [high[0], -low[1], 0]])
    assert np.array(adapter.effect_interval(X[:3], **arms, alpha=0.1)) == pytest.approx(expected)
    with pytest.raises(InputError, match="T1 must be one of the arms"):
        adapter.effect(X, T1=2)


def test_x_and_w_must_be_aligned():
    W, y, treatment = make_columns()
    adapter = EconMLAdapter(make_model())
    assert adapter.fit(y, treatment, X=W[["age"]], W=W).model_.data_.x.shape[1] == 4
    with pytest.raises(InputError, match="same index"):
        adapter.fit(y, treatment, X=W[["age"]], W=W[::-1])
    with pytest.raises(InputError, match="different values"):
        adapter.fit(y, treatment, X=W[["age"]], W=W + 1)
    with pytest.raises(InputError, match="needs covariates"):
        adapter.fit(y, treatment)


def test_poor_overlap_raises():
    W, y, treatment = make_columns(selection=6)
    with pytest.raises(OverlapError):
        EconMLAdapter(make_model()).fit(y, treatment, W=W)


@pytest.mark.parametrize("has_w", [False, True])
def test_three_arms_are_compared_by_label(has_w):
    table = make_table(["none", "low", "high"], 4000)
    X, W = (table[["age"]], table[["severity"]]) if has_w else (table[["age", "severity"]], None)
    adapter = EconMLAdapter(make_model(control="none")).fit(table.recovery, table.therapy, X=X, W=W)
    X = X[:2].assign(age=[-1.0, 1.0])
    assert adapter.model_.arms_ == ["none", "high", "low"]
    assert adapter.const_marginal_effect(X) == pytest.approx(np.array([[2, 1], [6, 3]]), abs=0.3)
    assert adapter.effect(X, T0=["high", "none"], T1="low") == pytest.approx([-1, 3], abs=0.3)
    assert adapter.const_marginal_effect() == pytest.approx(np.array([[4, 2]]), abs=0.2)
    expected = adapter.model_.ate(arm="high", versus="low").value
    assert adapter.effect(T0="low", T1="high") == [expected]
    with pytest.raises(InputError, match="one for each row"):
        adapter.effect(X, T1=["low"] * 3)


@pytest.mark.parametrize(("arm_count", "event_size"), [(2, 1), (3, 1), (2, 100)])
def test_effects_are_bounded_for_binary_outcome(arm_count, event_size):
    table = make_table(range(arm_count))
    slope, noise = np.array([0, 1, -1])[table.therapy], np.random.default_rng(1).normal(size=1500)
    y = event_size * (slope * (table.age + 0.5) + noise > 0)
    extreme_rows = pd.DataFrame({"age": np.linspace(-6, 6, 7), "severity": 0.0})
    adapter = EconMLAdapter(make_model(control=0), LinearRegression())
    for X, W in ((table[["age", "severity"]], None), (table[["age"]], table[["severity"]])):
        effects = adapter.fit(y, table.therapy, X=X, W=W).const_marginal_effect(extreme_rows)
        ranges = np.ptp(np.column_stack([np.zeros(7), effects]), axis=1)
        assert 0.5 * event_size < ranges.max() <= event_size + 1e-12
    assert adapter.effect(X, T1=1).mean() == pytest.approx(adapter.model_.ate(arm=1).value)


def test_centering_includes_rows_with_missing_outcome():
    table = make_table()
    y = table.recovery.mask((table.age > 0) & (table.index % 2 == 0))
    adapter = EconMLAdapter(make_model(drop_missing=True))
    adapter.fit(y, table.therapy, X=table[["age"]], W=table[["severity"]])
    assert adapter.effect(table[["age"]]).mean() == pytest.approx(adapter.model_.ate().value)


def test_final_model_applies_declared_missing_value_codes():
    table = make_table()
    X = table[["age"]].mask(table.index.to_numpy()[:, None] % 20 == 0, -99)
    adapter = EconMLAdapter(make_model(na_values={"age": [-99]}), LinearRegression())
    adapter.fit(table.recovery, table.therapy, X=X, W=table[["severity"]])
    assert adapter.effect(np.array([[-1.0], [1.0]])) == pytest.approx([1, 3], abs=0.3)


def test_refit_to_bootstrap_sample_weights_rows_by_count():
    def fit_adapter(adapter, table):
        W, y, treatment = split_table(table)
        return adapter.fit(y, treatment, W=W)

    table = make_table(row_count=500)
    adapter = fit_adapter(EconMLAdapter(make_model()), table)
    for seed in range(2):
        sample = table.sample(frac=1, replace=True, random_state=seed)
        weights = fit_adapter(adapter, sample).model_.data_.weights
        assert np.bincount(sample.index, weights).tolist() == np.bincount(sample.index).tolist()
        assert np.count_nonzero(weights) == sample.index.nunique()
    with pytest.raises(DuplicateRowsError):
        fit_adapter(clone(adapter), sample)
