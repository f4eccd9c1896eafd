"""Whole fits to tables that a naive reading gets confidently wrong. No test needs TensorFlow."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from nnci.exceptions import CategoryCodeWarning, MissingValueCodeError, SeparatingCovariateError
from tests.estimators.studies import fit_stacked, is_within_sampling_error

pytestmark = pytest.mark.recovery

TRIAL = {"propensity": "randomized"}


def make_patients(row_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(55, 12, row_count).round()})
    X["weight"], X["smoker"] = (
        rng.normal(75, 12, row_count).round(1),
        rng.integers(2, size=row_count),
    )
    return rng, X, rng.integers(2, size=row_count)


@pytest.mark.filterwarnings("ignore::nnci.exceptions.DuplicateRowsWarning")
def test_distinct_units_with_a_fixed_price_list_are_not_merged():
    rng = np.random.default_rng(0)
    procedure, treatment = rng.integers(25, size=2000), rng.integers(2, size=2000)
    needs_revision = rng.random(2000) < 0.35 - 0.15 * treatment
    list_prices = rng.uniform(1000, 6000, 25).round(2)
    table = pd.DataFrame({"procedure": [f"p{code}" for code in procedure], "treatment": treatment})
    table["cost"] = (list_prices[procedure] * (1 + 0.6 * needs_revision)).round(2)
    ate = fit_stacked(table[["procedure"]], table.cost, treatment, TRIAL).ate()
    reference = smf.ols("cost ~ treatment + procedure", table).fit(cov_type="HC1")
    assert ate.value == pytest.approx(reference.params.treatment, abs=reference.bse.treatment / 2)
    assert ate.std_error == pytest.approx(reference.bse.treatment, rel=0.1)
    assert is_within_sampling_error(ate, -0.15 * 0.6 * list_prices.mean())


def test_aggregated_table_gives_the_answer_of_its_individual_records():
    rng = np.random.default_rng(0)
    records = pd.DataFrame(
        {"stage": rng.integers(4, size=3000), "smoker": rng.integers(2, size=3000)}
    )
    records["treatment"] = (rng.random(3000) < 0.3 + 0.12 * records.stage).astype(int)
    records["y"] = (rng.random(3000) < 0.15 + 0.12 * records.stage + 0.1 * records.treatment) * 1
    table = records.value_counts().reset_index()
    X, fit_arguments = table[["stage", "smoker"]], {"frequency": table["count"]}
    ate = fit_stacked(X, table.y, table.treatment, fit_arguments).ate()
    reference = smf.ols("y ~ treatment + C(stage) * smoker", records).fit(cov_type="HC1")
    assert ate.value == pytest.approx(reference.params.treatment, abs=reference.bse.treatment / 2)
    assert ate.std_error == pytest.approx(reference.bse.treatment, rel=0.1)
    assert is_within_sampling_error(ate, 0.1)


@pytest.mark.parametrize(("outcome", "code", "effect"), [("pain", -99, -3), ("relapse", 9, -0.15)])
def test_outcome_code_raises_and_its_declaration_gives_the_true_effect(outcome, code, effect):
    rng, X, treatment = make_patients(1000)
    if outcome == "pain":
        y = rng.normal(25 + (X.age - 55) / 6 + effect * treatment, 5).round()
    else:
        y = 1 * (rng.random(1000) < 0.4 + 0.1 * X.smoker + effect * treatment)
    y = pd.Series(np.where(rng.random(1000) < 0.04 + 0.08 * treatment, code, y), name=outcome)
    with pytest.raises(MissingValueCodeError, match=str(code)) as raised:
        fit_stacked(X, y, treatment, TRIAL, drop_missing=True)
    assert raised.value.column == outcome
    ate = fit_stacked(X, y, treatment, TRIAL, drop_missing=True, na_values={outcome: [code]}).ate()
    assert is_within_sampling_error(ate, effect)
    assert ate.std_error < abs(effect) / 4


def test_confounder_code_raises_and_its_declaration_gives_the_true_effect():
    rng, X, _ = make_patients(1200)
    severity = (X.weight - 75) / 12
    treatment = rng.random(1200) < expit(severity)
    y = 1.5 * severity + rng.normal(size=1200)
    X["weight"] = X.weight.mask(rng.random(1200) < 0.2, -99)
    with pytest.raises(MissingValueCodeError, match="-99") as raised:
        fit_stacked(X, y, treatment)
    assert raised.value.column == "weight"
    ate = fit_stacked(X, y, treatment, na_values={"weight": [-99]}).ate()
    assert is_within_sampling_error(ate, 0)
    assert ate.std_error < 0.1


def test_integer_hospital_codes_are_adjusted_for_as_categories():
    rng, X, _ = make_patients(1200)
    hospital = rng.integers(100, size=1200)
    case_mix = rng.normal(size=100)[hospital]
    treatment, y = rng.random(1200) < expit(case_mix), case_mix + rng.normal(size=1200)
    X["hospital"] = rng.choice(np.arange(10_000, 99_999), 100, replace=False)[hospital]
    with pytest.warns(CategoryCodeWarning, match="'hospital'"):
        ate = fit_stacked(X, y, treatment).ate()
    assert y[treatment].mean() - y[~treatment].mean() > 0.6
    assert is_within_sampling_error(ate, 0)
    expected = fit_stacked(X.astype({"hospital": "category"}), y, treatment).ate()
    assert_allclose(ate.interval, expected.interval, atol=expected.std_error / 4)


def test_separating_baseline_raises_and_its_declaration_gives_the_true_effect():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"tier": rng.integers(4, size=600), "tenure": rng.uniform(0, 20, 600)})
    treatment = rng.random(600) < 0.25 + 0.16 * X.tier
    spend = 5000 + 8000 * X.tier + 1200 * treatment + rng.uniform(0, 6800, 600)
    with pytest.raises(SeparatingCovariateError, match="pretreatment") as raised:
        fit_stacked(X, spend, treatment)
    assert raised.value.column == "tier"
    ate = fit_stacked(X, spend, treatment, pretreatment=["tier"]).ate()
    assert is_within_sampling_error(ate, 1200)
    assert ate.std_error < 220


def test_budget_smaller_than_any_cell_of_a_discrete_trial_is_spent_on_responders():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"subscriber": rng.integers(2, size=1000)})
    X["channel"], treatment = rng.choice(["app", "shop", "web"], 1000), rng.integers(2, size=1000)
    y = treatment * np.where(X.subscriber, 3, -1) + rng.normal(size=1000)
    model = fit_stacked(X, y, treatment, TRIAL)
    for depth in (2, None):
        policy = model.policy(budget=0.1, depth=depth)
        is_treated = np.asarray(policy.assign(X)) == 1
        assert is_treated.mean() == pytest.approx(0.1, abs=0.01)
        assert X.subscriber[is_treated].all()
        assert policy.helps
        assert policy.gain_over_control.value == pytest.approx(0.3, abs=0.04)
