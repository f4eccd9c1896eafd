"""The report's policy, subgroups, event counts and baseline table."""

import copy
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nnci import report
from nnci.report import privacy
from tests.report.factories import fit_linear_model, make_observational_study
from tests.report.parsing import ParsedPage, collect_all_text, get_page_text, round_trip_summary

SMALL_COUNT = "fewer than 5"


def test_page_orders_estimate_policy_and_diagnostics():
    X, y, treatment = make_observational_study(
        1500, names=("severity", "<u>age</u>", "income", "noise")
    )
    model = fit_linear_model(X, y > 1, treatment.map({True: "<i>new", False: "old"}), control="old")
    model.policy(cost=0.3)
    analysis = report.analyze(model, subgroups=["<u>age</u>"], outcome_name="getting well")
    html, summary = analysis.to_html(), round_trip_summary(analysis)
    page = ParsedPage(html)
    order = ["on getting well", "risk ratio", "number needed", "E-value", "Whom to treat"]
    order += [
        "raise getting well",
        "Subgroups",
        "Assumptions",
        "Baseline",
        "as strong as sev",
    ]
    offsets = [page.text.index(text) for text in order]
    assert offsets == sorted(offsets) and not page.tags & {"u", "i"}
    assert summary["comparisons"]["<i>new"]["ratios"]["ratio"] == model.ate(scale="ratio").to_json()
    assert summary["sample"]["arms"][1]["n_events"] == np.sum((y > 1) & treatment)
    assert summary["policy"]["gain"] == model.policy_.gain.to_json()
    assert len(analysis.to_frame()) == 4


def test_caution_link_text_matches_its_section_title():
    html = report.analyze(fit_linear_model(*make_observational_study(2000, selection=2))).to_html()
    links = re.findall(r'<a href="#(\w+)">([^<]+)</a>', html)
    assert links
    for anchor, name in links:
        assert re.search(rf'id="{anchor}" class="check">\s*<div>\s*<h3>{re.escape(name)}', html)


def test_few_events_suppress_counts_risks_and_ratios():
    X, _, treatment = make_observational_study(400)
    y = np.where(treatment, treatment.cumsum() <= 3, X.age > 0)
    for outcome, expected in ((y, SMALL_COUNT), (~y, f"all but {SMALL_COUNT}")):
        analysis = report.analyze(fit_linear_model(X, outcome, treatment))
        assert analysis.sample.arms[1].n_events == expected
        assert not analysis.arm_means and not analysis.comparisons["True"].ratios


def test_small_cells_are_suppressed_in_baseline_subgroups_and_rules():
    X, y, treatment = make_observational_study(600)
    X["illness"] = np.where(X.index < 3, "kuru", np.resize(["flu", "gout", "mumps", "flu"], 600))
    X["twin"] = np.where(treatment, treatment.cumsum() <= 2, X.age > 1)
    X["income"] = X.income.mask(X.index < 2)
    model = fit_linear_model(X, y + 30 * treatment * (X.index < 3), treatment)
    model.policy(cost=2)
    analysis = report.analyze(model, subgroups="illness")
    assert "kuru" not in collect_all_text(analysis)
    lines = analysis.baseline.to_frame().set_index("covariate")
    # A second category is suppressed, or the others would determine the rare one.
    assert lines.loc["illness"].n_True.isna().tolist() == [False, True, False]
    assert lines.loc["twin"].drop("level").isna().all()
    assert np.isnan(lines.loc["income"].n_True) and np.isfinite(lines.loc["income"].smd_after)
    result = analysis.comparisons["True"].subgroups["illness"]
    assert len(result.effects) == 2 and result.n_withheld > 100


def test_ranking_suppresses_small_counts_and_row_predictions():
    model = fit_linear_model(*make_observational_study(300, selection=0.3))
    assert model.policy(budget=0.01, depth=None).counts[1] == 3
    policy = round_trip_summary(report.analyze(model))["policy"]
    assert (
        policy["counts"] == policy["shares"] == [None, None] and policy["ranking"]["price"] is None
    )
    assert not re.search(r"\bnan\b", collect_all_text(report.analyze(model)).split("{")[0])


@pytest.mark.filterwarnings("error")
def test_forest_and_gain_plots_draw_their_data():
    X, y, treatment = make_observational_study()
    model = fit_linear_model(X, y > 1, treatment)
    ratios = model.subgroup_effects("age", scale="ratio")
    ax = report.plot_subgroups(ratios).axes[0]
    assert ax.get_xscale() == "log" and "Interaction p" in ax.get_title("right")
    assert ax.lines[1].get_xdata().tolist() == [part.estimate.value for part in ratios.values()]
    policy = model.policy(cost=0.2)
    ax = report.plot_gain_curve(policy).axes[0]
    assert ax.child_axes[0].get_xticklabels()[-1].get_text() == "0.2"
    assert policy.curve.gains[-1] == pytest.approx(model.ate().value - 0.2, abs=0.01)


def test_few_events_suppress_the_other_arms_count():
    X, _, treatment = make_observational_study(400)
    y = np.where(treatment, treatment.cumsum() <= 3, X.age > 0)
    assert report.analyze(fit_linear_model(X, y, treatment)).sample.arms[0].n_events == "withheld"
    assert not report.analyze(fit_linear_model(X, y + 1, treatment)).arm_means


def test_mean_of_a_single_observed_value_is_suppressed():
    X, y, treatment = make_observational_study(400, selection=0)
    X["dose"] = X.noise.mask(treatment & (treatment.cumsum() > 1))
    X["noise"] = X.noise**2
    lines = report.analyze(
        fit_linear_model(X, y, treatment, propensity=0.5, pretreatment=["dose"])
    ).baseline.to_frame()
    means = lines[lines.covariate == "dose"].mean_before_True
    assert len(means) and means.isna().all()


def test_suppressed_imbalance_still_raises_a_caution():
    X, y, treatment = make_observational_study(600, selection=0)
    X["twin"] = np.where(treatment, treatment.cumsum() <= 2, X.age > 0.6)
    X["zone"] = np.where(X.twin, "isle", np.resize(["hill", "town", "town", "vale"], len(X)))
    model = fit_linear_model(X, y, treatment)
    unweighted = replace(model.cross_fit(), propensity=np.full(len(X), 0.5))
    model.cross_fit = lambda: unweighted
    analysis = report.analyze(model)
    lines = analysis.baseline.to_frame().dropna(subset="smd_after")
    zones = {f"zone={level}" for level in lines[lines.covariate == "zone"].level}
    assert set(analysis.diagnostics.balance.names) == {*X.columns[:4], *zones} and len(zones) == 2
    assert "Caution: A large imbalance remains in twin and zone." in str(analysis)


def test_constant_and_unsupported_cates_are_reported():
    constant = "The model found no reliable heterogeneity, so every row gets the same CATE."
    model = fit_linear_model(*make_observational_study(variation=0, seed=2))
    analysis = report.analyze(model)
    assert (
        model.effect_is_constant() and constant in str(analysis) and constant in analysis.to_html()
    )
    assert "not supported" not in str(analysis) and "importances" not in get_page_text(analysis)
    model = fit_linear_model(*make_observational_study(selection=4))
    analysis, proportion = report.analyze(model), np.mean(~model.supported())
    assert round_trip_summary(analysis)["comparisons"]["True"]["unsupported_share"] == proportion
    text = f"The CATEs of {proportion:.1%} of the rows are not supported"
    assert text in str(analysis) and text in analysis.to_html() and constant not in str(analysis)
    assert np.isnan(
        [privacy.suppress_proportion(np.arange(40) < n, np.ones(40)) for n in (4, 36)]
    ).all()


def test_partly_treated_leaf_is_described_as_random():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"member": rng.random(2000) < 0.5})
    treatment = rng.random(2000) < 0.5
    y = 2 * treatment * X.member + rng.normal(size=2000)
    model = fit_linear_model(X, y.rename("spend"), treatment, propensity=0.5)
    (leaf,) = (leaf for leaf in model.policy(budget=0.1).leaves if leaf.is_partial)
    analysis = report.analyze(model)
    expected = f"arm True to a random {leaf.treated_fraction:.1%} and arm False to the rest"
    assert f"Where {leaf} ({leaf.share:.1%} of the rows), give {expected}." in str(analysis)
    assert expected in get_page_text(analysis)
    summary = round_trip_summary(analysis)["policy"]
    assert {"single_share", "left_out"} <= set(summary)
    assert "or_blank" in summary["leaves"][0]["conditions"][0]


@pytest.mark.parametrize("unrecommended_count", [0, 3, 50])
def test_rows_without_a_recommendation_are_reported_or_suppressed(model, unrecommended_count):
    model = copy.copy(model)
    counts = (400, 600 - unrecommended_count)
    policy = replace(
        model.policy(cost=2),
        counts=counts,
        shares=tuple(count / 1000 for count in counts),
        min_propensities=(0.0123, 0.0456),
    )
    model.fitted_ = replace(model.fitted_, policy=policy)
    analysis = report.analyze(model)
    summary = round_trip_summary(analysis)["policy"]
    assert not any(summary["min_propensities"])
    assert summary["counts"] == ([None, None] if unrecommended_count == 3 else list(counts))
    assert ("They get no recommendation" in str(analysis)) == bool(unrecommended_count)
    assert ("no recommendation to 5.0%" in str(analysis)) == (unrecommended_count == 50)
