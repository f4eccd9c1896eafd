import copy
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from nnci.inference import average_effect
from nnci.report import analyze
from tests.report.factories import fit_linear_model, make_observational_study
from tests.report.parsing import ParsedPage, get_page_text, round_trip_summary


def test_summary_has_the_ate_at_the_requested_level(model):
    summary = round_trip_summary(analyze(model, level=0.9))
    expected = average_effect(model.cross_fit(), level=0.9)
    assert summary["ate"]["value"] == expected.value
    assert summary["ate"]["std_error"] == expected.std_error
    assert summary["ate"]["interval"] == list(expected.interval)
    assert summary["reason"] is None
    assert summary["diagnostics"]["drivers"]["names"][0] == "age"


def test_summary_keeps_its_released_keys(model):
    summary = round_trip_summary(analyze(model))
    released = {
        None: "ate estimates reason difference_in_means sample diagnostics model comparisons "
        "leak few_rows_decide arm_means baseline policy policy_refused",
        "sample": "outcome treatment control_label treated_label covariates binary_outcome "
        "weighted n_treated n_control n_clusters n_dropped n_zero_weight arms n_left_out n_copies "
        "n_fixed_groups sites blanks declared contradiction",
        "diagnostics": "population overlap balance sensitivity placebo heterogeneity calibration "
        "targeting drivers",
    }
    for section, keys in released.items():
        assert set(keys.split()) <= set(summary.get(section, summary))


def test_sentences_state_the_estimate_and_the_heterogeneity_test(model):
    analysis = analyze(model)
    low, high = analysis.ate.interval
    first, unadjusted, *rest = analysis.sentences()
    assert first.endswith(
        f"is {analysis.ate.value:.3f} (95% confidence interval {low:.3f} to {high:.3f})."
    )
    assert f"{analysis.difference_in_means.value:.2f}" in unadjusted
    assert rest[-1].startswith("There is evidence that the conditional average treatment effect")
    (caution,) = (line for line in rest if "Caution" in line)
    assert "as strong as severity" in caution
    assert "no clear evidence" in str(
        analyze(fit_linear_model(*make_observational_study(variation=0)))
    )


def test_failed_diagnostics_are_listed_as_cautions():
    model = fit_linear_model(*make_observational_study())
    cross_fit = model.cross_fit()
    propensity = 0.25 + cross_fit.propensity / 2
    model.cross_fit = lambda: replace(
        cross_fit, outcomes=0 * cross_fit.outcomes, propensity=propensity
    )
    cautions = [line for line in analyze(model).sentences() if line.startswith("Caution")]
    assert "(in severity) after it" in cautions[0]
    assert "placebo" in cautions[1]


def test_page_is_self_contained_deterministic_and_ordered(model, tmp_path):
    analysis = analyze(model)
    analysis.save(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert html == analyze(model).to_html()
    page = ParsedPage(html)
    assert [link.split(";")[0] for link in page.links] == ["#sensitivity", *5 * ["data:image/png"]]
    order = [
        f"{analysis.ate.value:.3f}",
        "Unadjusted difference",
        "Assumptions",
        "Placebo",
        "Feature importances",
        "Methods, for a paper",
    ]
    offsets = [page.text.index(text) for text in order]
    assert offsets == sorted(offsets)
    assert page.text.count("How to read it") == 8


def test_poor_overlap_leads_with_the_estimable_estimand():
    analysis = analyze(fit_linear_model(*make_observational_study(3000, selection=2, shift=-3.5)))
    summary = round_trip_summary(analysis)
    assert summary["ate"] is None
    assert "Overlap is too poor" in summary["reason"]
    assert list(summary["estimates"]) == ["treated", "overlap"]
    assert summary["diagnostics"]["sensitivity"]["estimate"]["population"] == "treated"
    att = f"{analysis.estimates['treated'].value:.2f}"
    first, second, *_ = analysis.sentences()
    assert first.startswith("The average treatment effect on the treated (ATT)") and att in first
    assert second.startswith("The average treatment effect (ATE) cannot be estimated.")
    text = get_page_text(analysis)
    assert text.index(att) < text.index("Cannot be estimated") < text.index("unadjusted difference")
    assert "What can be estimated" in text


def test_covariate_that_separates_the_arms_is_named():
    X, y, treatment = make_observational_study()
    analysis = analyze(fit_linear_model(X.assign(dose=9 * treatment + X.age), y, treatment))
    assert round_trip_summary(analysis)["estimates"] == {}
    assert re.search(r"standard deviations\) is \+[\d.]+ \(in dose\)", get_page_text(analysis))


def test_too_few_clusters_give_no_estimate():
    X, y, treatment = make_observational_study()
    analysis = analyze(
        fit_linear_model(X, y, treatment, groups=X.index % np.where(treatment, 4, 10))
    )
    assert round_trip_summary(analysis)["difference_in_means"] is None
    assert "too few clusters" in get_page_text(analysis)


def test_binary_outcome_uses_percentage_points_and_counts_excluded_rows():
    X, y, treatment = make_observational_study()
    y = (y > 1).astype(float)
    treatment = treatment.astype(float).mask(y.index < 7)
    weights = np.where(X.index >= 990, 0, 1.0)
    analysis = analyze(fit_linear_model(X, y, treatment, sample_weight=weights))
    text = get_page_text(analysis)
    assert f"{100 * analysis.ate.value:.1f} percentage points" in text
    assert "missing outcome or treatment: 7." in text
    assert "weight of zero: 10." in text
    assert 0 < analysis.summary()["ate"]["value"] < 1


@pytest.mark.filterwarnings("error")
def test_names_and_labels_are_escaped():
    names = ["<script>a</script>", "{{ 7 * 7 }} &amp;", r"cost $\frac$", "年齢"]
    X, y, treatment = make_observational_study(names=names)
    arms = treatment.map({True: "<i>new</i>", False: '"old"'}).rename("</title><u>")
    page = ParsedPage(
        analyze(fit_linear_model(X, y.rename("<hr>"), arms, treated="<i>new</i>")).to_html()
    )
    assert not page.tags & {"script", "i", "u", "hr"}
    assert all(text in page.text for text in [*names, "<i>new</i>", "</title><u>", "<hr>"])


def test_summary_size_is_independent_of_row_count(model):
    def count_numbers(model):
        return len(re.findall(r"\d\.\d+", json.dumps(analyze(model).summary())))

    assert (
        count_numbers(fit_linear_model(*make_observational_study(10_000)))
        < 1.1 * count_numbers(model)
        < 1500
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_small_and_degenerate_samples_give_finite_summaries(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(14, 60))
    X, y, treatment = make_observational_study(n, seed=seed, selection=rng.choice([0, 1, 5]))
    outcome = [y, y > 4, treatment * 2.0 + 1, y * 1e-30, y * 1e30][seed % 5]
    weights = rng.integers(0, 4, n) ** 3 if seed % 2 else None
    groups = rng.integers(0, 12, n) if seed % 3 == 0 else None
    analysis = analyze(
        fit_linear_model(
            X, outcome, treatment, sample_weight=weights, groups=groups, pretreatment=["severity"]
        )
    )
    summary = round_trip_summary(analysis)
    assert (summary["ate"] is None) == (summary["reason"] is not None)
    assert not re.search(r"\b(nan|inf)\b", str(analysis) + str(summary["diagnostics"]))


def test_benchmark_that_reverses_the_sign_is_flagged():
    X, y, treatment = make_observational_study(variation=0)
    analysis = analyze(fit_linear_model(X, y - 1.5 * treatment, treatment))
    (line,) = (line for line in analysis.sentences() if "as strong as severity" in line)
    assert re.fullmatch(r"Caution: .* from \+0\.\d+ to -\d\.\d+, which reverses its sign.", line)
    assert "Sign reversed" in get_page_text(analysis)
    assert "revers" not in get_page_text(analyze(fit_linear_model(X, y + 5 * treatment, treatment)))


def test_benchmark_is_a_possible_risk_difference():
    X, y, treatment = make_observational_study(selection=4)
    model = fit_linear_model(X, y > 1, treatment)
    diagnostics = analyze(model).diagnostics
    assert model.sensitivity(diagnostics.population).benchmarks[0].estimate == -1
    assert diagnostics.sensitivity.benchmarks[0].estimate == -1


def test_weights_match_the_inverse_propensities(model):
    cross_fit, analysis = model.cross_fit(), analyze(model)
    weights = 1 / cross_fit.propensity[cross_fit.treatment].clip(0.01, 0.99)
    weights /= weights.mean()
    summary = round_trip_summary(analysis)["diagnostics"]["weights"]["treated"]
    assert summary["n_rows"] == len(weights)
    assert summary["effective_size"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert summary["largest_mean"] == pytest.approx(np.sort(weights)[-5:].mean())
    assert summary["percentiles"]["50"] == pytest.approx(np.median(weights), abs=0.01)
    assert f"is {summary['effective_size']:.0f} of {len(weights)} rows in the tr" in str(analysis)


def test_concentrated_weights_are_a_caution(model):
    model, cross_fit = copy.copy(model), model.cross_fit()
    propensity = np.full(len(cross_fit.y), 0.5)
    propensity[np.flatnonzero(cross_fit.treatment)[:5]] = 0.01
    model.cross_fit = lambda: replace(cross_fit, propensity=propensity)
    expected = 500 / (500 + 2 * (cross_fit.treatment.sum() - 5))
    (line,) = (line for line in analyze(model).sentences() if "effective sample size" in line)
    assert line.startswith("Caution")
    assert line.endswith(f"Five rows have {expected:.1%} of the weight in the treated arm.")


def test_weight_percentile_with_a_small_tail_is_suppressed():
    weights = analyze(fit_linear_model(*make_observational_study(200))).diagnostics.weights
    is_suppressed = np.isnan(list(weights["control"].percentiles.values()))
    assert is_suppressed.tolist() == [True, False, False, False, True]
