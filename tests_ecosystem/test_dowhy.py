from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import CausalModel
from dowhy.causal_estimators.econml import Econml

import nnci
from nnci.exceptions import DuplicateRowsError, DuplicateRowsWarning, InputError, NotEstimableError
from nnci.integrations import DoWhyEstimator, EconMLAdapter
from tests.integrations.support import make_model, make_table, run_example


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nnci, "NNDragonnet", partial(nnci.NNDragonnet, epochs=10, n_folds=2))
        return run_example("with_dowhy")


def fit_estimator(table, modifiers=None, **options):
    graph = CausalModel(table, "therapy", "recovery", common_causes=["severity", "age"])
    estimand = graph.identify_effect()
    return graph, estimand, DoWhyEstimator(estimand, make_model(**options)).fit(table, modifiers)


def test_estimate_is_adjusted_for_confounders(example):
    table, estimate = example["table"], example["estimate"]
    assert np.diff(table.groupby("therapy").recovery.mean())[0] < 0
    low, high = estimate.get_confidence_intervals()
    assert 3 < low < 4 < high < 5


def test_inference_equals_model_ate(example):
    estimator, table = example["estimator"], example["table"]
    for units, population in (("att", "treated"), ("atc", "control"), ("ate", "all")):
        expected = estimator.model_.ate(population)
        estimate = estimator.estimate_effect(table, target_units=units)
        assert estimate.value == expected.value
        assert estimate.get_standard_error() == expected.std_error
        assert estimate.get_confidence_intervals() == expected.interval
        assert estimate.test_stat_significance()["p_value"] == expected.p_value
    assert "severity" in str(estimate)


def test_refuters_refit_a_copy(example):
    value = example["estimate"].value
    assert 0 < abs(example["random_cause"].new_effect - value) < 0.3
    assert abs(example["placebo"].new_effect) < 0.7
    assert sorted(example["estimator"].model_.data_.encoder.source_names) == sorted(
        example["data"].X
    )


def test_unsupported_query_raises(example):
    estimator, table = example["estimator"], example["table"]
    with pytest.raises(InputError, match="target_units"):
        estimator.estimate_effect(table, target_units=lambda rows: rows.age > 50)
    with pytest.raises(InputError, match="control_value"):
        estimator.estimate_effect(table, treatment_value=1, control_value=1)
    confounded_graph = nx.DiGraph(
        {"U": ["therapy", "recovery"], "therapy": ["recovery"], "age": ["therapy"]}
    )
    graph = CausalModel(
        table[["therapy", "recovery", "age"]],
        "therapy",
        "recovery",
        graph="".join(nx.generate_gml(confounded_graph)),
    )
    with pytest.raises(InputError, match="backdoor criterion"):
        DoWhyEstimator(graph.identify_effect(), nnci.NNDragonnet()).fit(table)


@pytest.mark.parametrize("modifiers", [[], ["smoker"]])
def test_econml_wrapper_adjusts_for_confounders(example, modifiers):
    table, graph, estimand = example["table"], example["graph"], example["estimand"]
    wrapper = Econml(estimand, econml_estimator=EconMLAdapter(make_model()))
    estimate = wrapper.fit(table, effect_modifier_names=modifiers).estimate_effect(table)
    assert estimate.value == pytest.approx(wrapper.estimator.model_.ate().value)
    assert estimate.value == pytest.approx(4, abs=0.6)
    if modifiers:
        effects, smoker = estimate.cate_estimates[:, 0], table.smoker == 1
        assert effects[smoker].mean() < effects[~smoker].mean()
        refutation = graph.refute_estimate(
            estimand, estimate, "random_common_cause", num_simulations=2, random_state=0
        )
        assert 0 < abs(refutation.new_effect - estimate.value) < 0.3


def test_three_arms_are_compared_by_label():
    table = make_table(["none", "low", "high"])
    graph, estimand, estimator = fit_estimator(table, control="none")
    high = estimator.estimate_effect(table, treatment_value="high")
    low_versus_high = estimator.estimate_effect(table, treatment_value="low", control_value="high")
    assert (high.value, low_versus_high.value) == pytest.approx((4, -2), abs=0.3)
    assert high.get_confidence_intervals() == estimator.model_.ate(arm="high").interval
    assert low_versus_high.cate_estimates.mean() == pytest.approx(-2, abs=0.3)
    refutation = graph.refute_estimate(
        estimand, low_versus_high, "data_subset_refuter", num_simulations=2
    )
    assert refutation.new_effect == pytest.approx(-2, abs=0.4)
    with pytest.raises(InputError, match="treatment_value="):
        estimator.estimate_effect(table)
    wrapper = Econml(estimand, econml_estimator=EconMLAdapter(make_model(control="none"))).fit(
        table
    )
    by_arm = wrapper.estimate_effect(table, ["low", "high"], "none")
    assert by_arm.value == pytest.approx([2, 4], abs=0.3)


@pytest.mark.parametrize("labels", [("placebo", "drug"), (1, 2), (2, 1), (1, 0)])
def test_two_arms_need_no_labels(labels):
    table = make_table(labels)
    graph, estimand, estimator = fit_estimator(table, treated=labels[1])
    estimate = estimator.estimate_effect(table)
    refutation = graph.refute_estimate(estimand, estimate, "random_common_cause", num_simulations=2)
    assert (estimate.value, refutation.new_effect) == pytest.approx((2, 2), abs=0.3)
    if labels == (1, 0):
        with pytest.raises(InputError, match="ambiguous"):
            estimator.estimate_effect(table, 1, 0)
    else:
        assert estimator.estimate_effect(table, 1, 0).value == estimate.value


def test_estimate_uses_rows_of_data_argument():
    table = make_table()
    estimator = fit_estimator(table)[2]
    old = estimator.estimate_effect(table[table.age > 0][::-1])
    expected = estimator.model_.subgroup_effects(table.age > 0)[True].estimate
    assert (old.value, old.get_confidence_intervals()) == (expected.value, expected.interval)
    assert old.cate_estimates == pytest.approx(estimator.model_.effect()[table.age > 0][::-1])
    flipped = estimator.estimate_effect(table.assign(recovery=-table.recovery))
    assert flipped.value == pytest.approx(-2, abs=0.3)
    assert estimator.estimate_effect(table).value == pytest.approx(2, abs=0.3)
    with pytest.raises(InputError, match="lacks the columns"):
        estimator.estimate_effect(table[["age", "severity"]])
    with pytest.raises(NotEstimableError, match="too few rows"):
        estimator.estimate_effect(table[:6])


def test_conditional_estimates_are_grouped_by_effect_modifiers(monkeypatch):
    table = make_table()
    table = table.assign(old=1 * (table.age > 0), ward=np.where(table.index < 4, "a", "b"))
    estimator = fit_estimator(table, ["age"])[2]
    by_age = estimator.estimate_effect(table).conditional_estimates
    assert by_age.to_numpy() == pytest.approx([0.6, 1.5, 2, 2.5, 3.4], abs=0.4)
    monkeypatch.setattr("nnci.integrations.dowhy.MAX_SUBGROUPS", 3)
    assert estimator.estimate_effect(table).conditional_estimates.equals(by_age)
    cells = estimator.fit(table, ["ward", "old"]).estimate_effect(table).conditional_estimates
    assert cells["b"].to_numpy() == pytest.approx([1.2, 2.8], abs=0.3)
    assert cells["a"].isna().all()


@pytest.mark.filterwarnings("error::nnci.exceptions.DuplicateRowsWarning")
@pytest.mark.parametrize(
    ("refuter", "options", "expected"),
    [
        ("placebo_treatment_refuter", {}, 0),
        ("random_common_cause", {}, 2),
        ("data_subset_refuter", {}, 2),
        ("bootstrap_refuter", {}, 2),
        ("bootstrap_refuter", {"noise": 0}, 2),
        ("dummy_outcome_refuter", {}, 0),
    ],
)
def test_refuter_returns_expected_effect(refuter, options, expected):
    table = make_table()
    graph, estimand, estimator = fit_estimator(table)
    estimate = estimator.estimate_effect(table)
    refutation = graph.refute_estimate(estimand, estimate, refuter, num_simulations=5, **options)
    assert np.ravel(refutation)[0].new_effect == pytest.approx(expected, abs=0.35)


def test_resampled_row_is_weighted_by_its_count():
    table = make_table()
    _, estimand, estimator = fit_estimator(table)
    sample = table.sample(frac=1, replace=True, random_state=0)
    data = estimator.get_new_estimator_object(estimand).fit(sample).model_.data_
    counts = np.bincount(sample.index, data.weights)
    assert counts.tolist() == np.bincount(sample.index).tolist()
    assert np.count_nonzero(data.weights) == sample.index.nunique()
    # Outside a simulation, repeated rows need a declaration.
    with pytest.raises(DuplicateRowsError):
        estimator.fit(sample)
    with pytest.warns(DuplicateRowsWarning):
        estimate = fit_estimator(sample, duplicates="drop")[2].estimate_effect(sample)
    with pytest.raises(InputError, match="reset_index"):
        estimate.get_standard_error(method="bootstrap")


@pytest.mark.filterwarnings("ignore::nnci.exceptions.DuplicateRowsWarning")
@pytest.mark.parametrize(
    ("repeat_count", "uses_wrapper"), [(1, False), (1, True), (4, False), (4, True)]
)
def test_bootstrap_standard_error_matches_analytic_one(repeat_count, uses_wrapper):
    table = pd.concat([make_table(row_count=400)] * repeat_count, ignore_index=True)
    options = {"duplicates": "drop"} if repeat_count > 1 else {}
    _, estimand, estimator = fit_estimator(table, **options)
    expected = estimator.model_.ate().std_error
    if uses_wrapper:
        estimator = Econml(estimand, econml_estimator=EconMLAdapter(make_model(**options)))
        estimator.fit(table)
    estimate = estimator.estimate_effect(table)
    np.random.seed(0)  # noqa: NPY002 (DoWhy's bootstrap uses the global generator)
    std_error = estimate.get_standard_error(method="bootstrap", num_simulations=25)
    assert std_error == pytest.approx(expected, rel=0.35)


@pytest.mark.parametrize(
    ("refuter", "expected"), [("bootstrap_refuter", 2), ("dummy_outcome_refuter", 0)]
)
def test_refuters_apply_declared_missing_value_codes(refuter, expected):
    table = make_table()
    table.loc[::10, "recovery"] = table.loc[5::20, "age"] = -99
    graph, estimand, estimator = fit_estimator(table, na_values={"recovery": [-99], "age": [-99]})
    estimate = estimator.estimate_effect(table)
    refutation = graph.refute_estimate(estimand, estimate, refuter, num_simulations=3)
    assert np.ravel(refutation)[0].new_effect == pytest.approx(expected, abs=0.35)
