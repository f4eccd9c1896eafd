"""The report on missing values, duplicates, fixed effects, trials and leakage."""

import re

import numpy as np
import pandas as pd
import pytest

from nnci.exceptions import (
    DuplicateRowsWarning,
    InfluentialObservationWarning,
    InformativeMissingnessWarning,
    RandomizationWarning,
)
from nnci.inference.leakage import MIN_LEAK_R_SQUARED, compute_r_squared
from nnci.report import analyze
from tests.report.factories import fit_linear_model, make_observational_study, make_two_arm_trial
from tests.report.parsing import ParsedPage, collect_all_text, get_page_text, round_trip_summary


def test_missing_confounder_uses_complete_cases_and_a_trial_imputes():
    X, y, treatment = make_observational_study(3000)
    analysis = analyze(
        fit_linear_model(X.assign(severity=X.severity.mask(X.index < 900)), y, treatment)
    )
    assert "missing in severity (900 rows). Rows that lack severity (900) are excluded" in str(
        analysis
    )
    assert "imputed" not in str(analysis)
    assert "Complete cases represent" in analysis.to_html()

    X, y, treatment = make_two_arm_trial()
    text = str(
        analyze(
            fit_linear_model(X.assign(age=X.age.mask(X.index < 90)), y, treatment, propensity=0.5)
        )
    )
    assert "missing in age (90 rows). They are imputed, with a missing indicator." in text
    assert "excluded" not in text and "bias" not in text


def test_missing_covariate_bias_correction_is_reported():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 8))
    treatment = x.sum(axis=1) / 4 + rng.logistic(size=2000) > 0
    y = x.sum(axis=1) / 2 + treatment + rng.normal(size=2000)
    analysis = analyze(
        fit_linear_model(np.where(rng.random(x.shape) < 0.5, np.nan, x), y, treatment)
    )
    assert "The bias that imputation is predicted to leave is subtracted" in str(analysis)


def test_attrition_is_reported_by_arm():
    X, y, treatment = make_two_arm_trial()
    y[y.index[treatment][:150]] = y[y.index[~treatment][:20]] = np.nan
    analysis = analyze(fit_linear_model(X, y, treatment))
    control, treated = 20 / (~treatment).sum(), 150 / treatment.sum()
    attrition = f"20 ({control:.1%}) in the control arm and 150 ({treated:.1%}) in the treated arm"
    assert f"Caution: Rows with no outcome: {attrition}" in str(analysis)
    page = get_page_text(analysis)
    assert "for the full sample" in page and "Outcomes are missing at random" in page
    assert "excluded rows" not in page and "Excluded" not in page


def test_subgroup_without_outcomes_violates_positivity():
    X, y, treatment = make_two_arm_trial(3000)
    X["frail"] = X.index < 900
    analysis = analyze(fit_linear_model(X, y.mask(X.frail & treatment), treatment, propensity=0.5))
    assert analysis.ate is None
    assert "near-zero probability of an observed outcome there" in str(analysis)
    assert "where frail is True, none has an outcome in the treated arm" in str(analysis)
    assert "1% probability" not in collect_all_text(analysis)


def test_dropped_duplicates_count_once():
    X, y, treatment = (
        pd.concat([part, part], ignore_index=True) for part in make_observational_study(300)
    )
    with pytest.warns(DuplicateRowsWarning, match="300 of the 600"):
        analysis = analyze(fit_linear_model(X, y, treatment, duplicates="drop"))
    sample = analysis.sample
    assert (sample.n_treated + sample.n_control, sample.n_zero_weight) == (300, 0)
    assert not sample.weighted
    assert "Duplicate rows: 300." in str(analysis)


def test_fixed_effects_and_unmixed_strata_are_reported():
    X, y, treatment = make_two_arm_trial(1200)
    X["clinic"] = pd.Categorical(X.index // 4)
    analysis = analyze(fit_linear_model(X, y, treatment))
    unmixed = (treatment.groupby(X.clinic).transform("nunique") == 1).mean()
    assert "fixed effects for clinic (300 levels)" in str(analysis)
    assert f"{unmixed:.1%} of the rows are in strata that lack" in get_page_text(analysis)
    assert analysis.diagnostics.balance.names == ("age", "noise")


def test_few_groups_are_reported_as_fixed():
    X, y, treatment = make_two_arm_trial()
    X["clinic"] = (X.index % 3).map(dict(enumerate("xyz")))
    analysis = analyze(fit_linear_model(X, y, treatment, groups=X.clinic))
    assert "The 3 groups are too few" in str(analysis) and "clusters" not in str(analysis)


def test_overlap_text_states_a_small_arms_clipping_threshold():
    X, y, _ = make_two_arm_trial(3000)
    text = ParsedPage(analyze(fit_linear_model(X, y, X.index >= 60)).to_html()).text
    assert "a 1% probability of being in the other arm (0.2% for the control arm, which is" in text


@pytest.mark.parametrize("covariates", [True, False])
def test_trial_report_omits_confounding_diagnostics(covariates):
    X, y, treatment = make_two_arm_trial()
    analysis = analyze(fit_linear_model(X if covariates else None, y, treatment, propensity=0.5))
    text = (str(analysis) + get_page_text(analysis)).lower()
    assert not any(word in text for word in ("confound", "placebo", "caution", "1% probability"))
    assert "assigned at random" in text
    assert (round_trip_summary(analysis)["diagnostics"]["drivers"] is not None) == covariates


def test_contradicted_trial_has_confounding_diagnostics():
    with pytest.warns(RandomizationWarning, match="propensity="):
        analysis = analyze(fit_linear_model(*make_observational_study(), propensity="randomized"))
    assert analysis.sentences()[0].startswith("Caution: The data contradict")
    assert "Caution: The largest standardized mean difference" in str(analysis)
    text = get_page_text(analysis)
    assert "No unmeasured confounding" in text and "An unmeasured confounder" in text
    assert "assigned at random" not in text and "within sampling error" not in text


def test_target_leakage_precedes_the_estimate():
    X, y, treatment = make_observational_study()
    X["before"] = np.random.default_rng(1).normal(70, 10, len(X))
    analysis = analyze(fit_linear_model(X.assign(after=X.before + y), y, treatment))
    assert set(analysis.leak.covariates) == {"before", "after"}
    assert analysis.sentences()[0].startswith("Caution: The covariates predict recovery almost")
    text = get_page_text(analysis)
    assert text.index("almost perfectly") < text.index("Average treatment effect")


@pytest.mark.parametrize(
    "outcome",
    [
        lambda x, t, e: x + 0.25 * e,
        lambda x, t, e: x + 0.45 * t + 0.1 * e,
        lambda x, t, e: x + 100 * t + e,
        lambda x, t, e: 100 * t * x + e,
    ],
    ids=["baseline", "baseline and effect", "large effect", "large varying effect"],
)
def test_baseline_or_large_effect_is_not_reported_as_leakage(outcome):
    X, _, treatment = make_two_arm_trial()
    noise = np.random.default_rng(1).normal(size=len(X))
    model = fit_linear_model(X, outcome(X.age, treatment, noise).rename("y"), treatment)
    assert compute_r_squared(model.cross_fit()) < MIN_LEAK_R_SQUARED
    assert analyze(model).leak is None


def test_influential_row_is_reported_but_not_identified():
    X, y, treatment = make_two_arm_trial()
    y[776] = 98765
    with pytest.warns(InfluentialObservationWarning, match="data row 777"):
        analysis = analyze(fit_linear_model(X, y, treatment))
    assert analysis.sentences()[0].startswith("Caution: A few influential observations")
    assert not {"776", "777", "98765", "98,765"} & set(
        collect_all_text(analysis).replace(", ", " ").split()
    )


def test_informative_missingness_excludes_a_covariate_from_a_trial():
    X, y, treatment = make_two_arm_trial()
    with pytest.warns(InformativeMissingnessWarning, match="noise"):
        model = fit_linear_model(
            X.assign(noise=X.noise.mask((y > 1) & (X.index % 3 > 0))), y, treatment, propensity=0.5
        )
    analysis = analyze(model)
    assert round_trip_summary(analysis)["sample"]["excluded_covariates"] == ["noise"]
    assert analysis.diagnostics.balance.names == ("age",)
    text = get_page_text(analysis)
    assert "Not adjusted for: noise." in text and "Adjusted for: age." in text
    assert "imputed" not in text and "We did not adjust for noise" in text


def test_informative_missingness_gives_the_estimate_without_the_covariate():
    X, y, treatment = make_observational_study()
    with pytest.warns(InformativeMissingnessWarning, match="noise"):
        model = fit_linear_model(
            X.assign(noise=X.noise.mask((y > 3) & (X.index % 3 > 0))), y, treatment
        )
    analysis, (expected,) = analyze(model), model.fitted_.reduced_estimates
    summary = round_trip_summary(analysis)
    assert summary["sample"]["informative_missingness"] == ["noise"]
    reduced = summary["comparisons"]["True"]["reduced_estimate"]
    assert [reduced["value"], *reduced["interval"]] == list(expected[2:])
    for text in str(analysis), get_page_text(analysis):
        value = re.search(r"predicts the outcome.* Without noise, the ATE is ([\d.]+)", text)[1]
        assert float(value) == pytest.approx(expected.value, abs=0.01)


def test_declared_codes_and_inferred_categories_are_reported():
    X, y, treatment = make_two_arm_trial(2000)
    rng = np.random.default_rng(1)
    hospital = rng.integers(40, size=len(X))
    X["hospital"] = rng.choice(9000, 40, replace=False)[hospital] + 1000
    y = (y + 3 * rng.normal(size=40)[hospital]).mask(X.index < 20, -99)
    X["age"] = X.age.mask(X.index >= 1970, 999)
    na_values = {"recovery": {-99}, "age": pd.Series([999])}
    analysis = analyze(fit_linear_model(X, y, treatment, na_values=na_values))
    summary = round_trip_summary(analysis)
    expected = {"recovery": [-99], "age": [999]}
    assert summary["sample"]["na_values"] == summary["model"]["settings"]["na_values"] == expected
    assert summary["sample"]["inferred_categories"] == ["hospital"]
    text = get_page_text(analysis)
    assert "missing value: -99 in recovery; 999 in age." in text
    assert "The numbers in hospital look like codes" in text


def test_weights_that_depend_on_the_arm_are_reported_in_a_trial():
    X, y, treatment = make_two_arm_trial()
    with pytest.warns(RandomizationWarning, match="sample_weight"):
        model = fit_linear_model(X, y, treatment, propensity=0.5, sample_weight=1.0 + treatment)
    analysis = analyze(model)
    assert round_trip_summary(analysis)["sample"]["weights_depend_on_arm"]
    assert analysis.sentences()[0].startswith("Caution: The weights")
    text = get_page_text(analysis)
    assert "assigned at random" in text and "confound" not in text


def test_equal_follow_up_is_stated_for_binary_and_nonnegative_outcomes():
    _, y, treatment = make_two_arm_trial(200)
    for outcome, expected in ((y > 0, True), (np.exp(y / 2), True), (y, False)):
        analysis = analyze(fit_linear_model(None, outcome, treatment, propensity=0.5))
        assert ("assumes equal follow-up" in str(analysis)) == expected
        assert ("assumes equal follow-up" in get_page_text(analysis)) == expected
