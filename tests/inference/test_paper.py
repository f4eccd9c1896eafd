"""Arm means, ratios, subgroups, modifiers, the baseline table and benchmarks."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from nnci import inference
from nnci.inference import POPULATIONS, Covariate, Estimate, NotEstimableError, OverlapError
from nnci.inference.covariates import compute_cut_points
from tests.inference.generators import make_study
from tests.report.factories import fit_linear_model, make_observational_study, make_trial


def compute_aipw_scores(cross_fit):
    propensities = np.column_stack([1 - cross_fit.propensity, cross_fit.propensity]).clip(
        0.01, 0.99
    )
    treatment_one_hot = cross_fit.treatment[:, None] == [0, 1]
    return (
        cross_fit.outcomes
        + treatment_one_hot * (cross_fit.y[:, None] - cross_fit.outcomes) / propensities
    )


def make_binary_study(n=2000):
    x, cross_fit = make_study(n)
    risks = expit(x[:, [0]] + [-1, 0])
    y = np.random.default_rng(1).random(n) < np.where(cross_fit.treatment, risks[:, 1], risks[:, 0])
    return replace(cross_fit, y=y, outcomes=risks, mean_outcome=risks.mean(axis=1))


@pytest.fixture(scope="module")
def model():
    X, y, treatment = make_observational_study(1500)
    X["zone"] = np.resize(["north", "south", "east", "north"], len(X))
    X["sex"] = 1 + (X.noise > 0)
    return fit_linear_model(X.assign(income=X.income.mask(X.index < 90)), y, treatment)


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("design", ["weights", "strata", "strata, missing y", "missing x"])
def test_arm_means_include_the_intercept_and_differ_by_the_effect(design, population):
    X, y, arm = make_trial(1500)
    rng, strata = np.random.default_rng(0), X.index % 60
    weights = rng.lognormal(size=len(X)) if design == "weights" else None
    level = 10 * (strata % 2) * ("strata" in design)
    if "strata" in design:
        X["hospital"] = pd.Categorical(strata)
    y = y + 100 + level
    if design == "strata, missing y":  # Half of the outcomes are missing in the high strata.
        y = y.mask((level > 0) & (rng.random(len(X)) < 0.5))
    if design == "missing x":
        X["age"] = X.age.mask(rng.random(len(X)) < 0.3)
    model = fit_linear_model(X, y, arm, control="a", sample_weight=weights)
    means = model.arm_means(population, arm=None if population == "all" else "c")
    assert means["c"].value - means["a"].value == pytest.approx(
        model.ate(population, arm="c").value, rel=1e-9
    )
    observed = y.notna() if population == "overlap" else np.s_[:]
    assert means["a"].value == pytest.approx(100 + np.mean(level[observed]), abs=0.5)
    scores = model.row_scores(population, arm="c")
    assert np.nansum(scores.weight * scores.score_c) / scores.weight.sum() == pytest.approx(
        model.arm_means(population, arm="c")["c"].value
    )


@pytest.mark.parametrize(
    ("scale", "link"), [("ratio", np.log), ("odds_ratio", sm.families.links.Logit())]
)
def test_a_ratio_agrees_with_the_jackknife(scale, link):
    cross_fit = make_binary_study()
    scores, result = (
        compute_aipw_scores(cross_fit),
        inference.average_effect(cross_fit, scale=scale),
    )
    leave_one_out = link((scores.sum(axis=0) - scores) / (len(scores) - 1)) @ [-1, 1]
    assert np.log(result.value) == pytest.approx(link(scores.mean(axis=0)) @ [-1, 1])
    assert result.std_error == pytest.approx(leave_one_out.std() * len(scores) ** 0.5, rel=0.01)
    assert np.prod(result.interval) == pytest.approx(result.value**2)


def test_an_undefined_ratio_raises():
    cross_fit, continuous = make_binary_study(), make_study()[1]
    for invalid, scale, message in [
        (continuous, "ratio", "negative values"),
        (replace(cross_fit, y=cross_fit.y + 1), "odds_ratio", "outcome of 0 and 1"),
        (replace(cross_fit, y=cross_fit.y * cross_fit.treatment), "ratio", "control arm's mean"),
        (
            replace(cross_fit, y=np.maximum(cross_fit.y, cross_fit.treatment)),
            "odds_ratio",
            "treated arm's mean",
        ),
        (cross_fit, "hazard", "scale must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            inference.average_effect(invalid, scale=scale)


def test_poor_overlap_raises_in_every_method():
    model = fit_linear_model(*make_observational_study(2000, selection=2, shift=-3.5))
    for call in (model.arm_means, model.effect_modifiers, model.baseline, model.policy):
        with pytest.raises(OverlapError):
            call()
    assert model.arm_means("att")[True].population == "treated"


def test_bias_allowances_propagate_to_means_ratios_and_slopes():
    x, cross_fit = make_study()
    cross_fit = replace(
        cross_fit, y=cross_fit.y + 50, outcomes=cross_fit.outcomes + 50, leftover_confounding=0.4
    )
    assert inference.arm_means(cross_fit)[0].bias_allowance >= 0.2
    assert inference.average_effect(cross_fit, scale="ratio").bias_allowance == pytest.approx(
        0.4 / 51, 0.02
    )
    assert (
        inference.effect_modifiers(cross_fit, [Covariate("a", x[:, 1])])["a"].bias_allowance > 0.25
    )


def test_the_e_value_and_the_number_needed_match_reference_values():
    # VanderWeele and Ding's example: a risk ratio of 3.9 (1.8 to 8.7) gives 7.26 and 3.0.
    ratio = Estimate(3.9, 0.4, (1.8, 8.7), 0.001, 0.95, 100, scale="ratio")
    protective = replace(ratio, value=1 / 3.9, interval=(1 / 8.7, 1 / 1.8))
    for result in map(inference.e_value, (ratio, protective)):
        assert (result.value, result.for_interval) == pytest.approx((7.26, 3.0), abs=0.005)
    assert inference.e_value(replace(ratio, interval=(0.9, 9))).for_interval == 1
    fewer = Estimate(-0.05, 0.01, (-0.08, -0.02), 0.001, 0.95, 100)
    assert inference.number_needed_to_treat(fewer) == inference.NumberNeeded(20, (12.5, 50), False)
    assert inference.number_needed_to_treat(replace(fewer, interval=(-0.2, 0.1))).interval is None


@pytest.mark.parametrize("weighted", [False, True])
def test_modifiers_equal_statsmodels(weighted):
    x, cross_fit = make_study()
    weights = np.random.default_rng(0).lognormal(size=len(x)) if weighted else np.ones(len(x))
    columns = [Covariate(f"x{j}", column) for j, column in enumerate(x.T)]
    actual = inference.effect_modifiers(
        replace(cross_fit, sample_weight=weights), columns
    ).to_frame()
    reference = sm.WLS(compute_aipw_scores(cross_fit) @ [-1, 1], sm.add_constant(x), weights).fit(
        cov_type="HC3"
    )
    assert actual.estimate.to_numpy() == pytest.approx(reference.params, rel=1e-9)
    assert actual.std_error.to_numpy() == pytest.approx(reference.bse, rel=1e-9)


def test_modifiers_use_the_users_columns(model):
    result = model.effect_modifiers(["age", "zone", "income"])
    terms = ["(intercept)", "age", "zone=east", "zone=south", "income", "income missing"]
    assert list(result) == terms
    assert result["age"].interval[0] < 1 < result["age"].interval[1]
    by_sex = model.subgroup_effects("sex")
    difference = by_sex[2].estimate.value - by_sex[1].estimate.value
    assert model.effect_modifiers("sex")["sex"].value == pytest.approx(difference)
    with pytest.raises(NotEstimableError, match="collinear"):
        model.effect_modifiers(["age", "age"])
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        model.effect_modifiers(["Age"])


def test_a_category_that_lacks_an_arm_has_no_slope():
    X, y, treatment = make_observational_study()
    X["ward"] = np.where(~treatment & (X.index < 30), "closed", "open")
    with pytest.raises(NotEstimableError, match="ward=closed"):
        fit_linear_model(X, y, treatment).effect_modifiers("ward")


def test_subgroups_by_name_equal_subgroups_by_label():
    X, y, treatment = make_observational_study()
    model = fit_linear_model(X.assign(sex=X.noise > 0), y.mask(X.index % 7 == 0), treatment)
    named = model.subgroup_effects("age", bands=[-0.5, 1])
    assert list(named) == ["up to -0.5", "over -0.5, up to 1", "over 1"]
    assert list(named.values()) == list(
        model.subgroup_effects(pd.cut(X.age, [-9, -0.5, 1, 9])).values()
    )
    assert (
        named.interaction_p_value < 1e-6 < 0.01 < model.subgroup_effects("sex").interaction_p_value
    )
    crossed = model.subgroup_effects(["sex", "age"], bands=[0])
    assert crossed[1, "over 0"].n_rows == np.sum((X.noise > 0) & (X.age > 0))


def test_two_subgroups_interaction_is_welchs_test(model):
    from scipy.stats import t

    result = model.subgroup_effects("sex")
    a, b = (subgroup.estimate for subgroup in result.values())
    variances = np.array([e.std_error**2 + e.bias_allowance**2 for e in (a, b)])
    degrees_of_freedom = variances.sum() ** 2 / np.sum(
        variances**2 / [a.degrees_of_freedom, b.degrees_of_freedom]
    )
    expected = 2 * t.sf(abs(a.value - b.value) / variances.sum() ** 0.5, degrees_of_freedom)
    assert result.interaction_p_value == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
def test_cut_points_leave_no_bin_empty(seed):
    rng = np.random.default_rng(seed)
    values = [rng.normal(size=400), rng.poisson(seed, 400) * 1.0, rng.lognormal(0, 3, 400)][
        seed % 3
    ]
    values = values * 10.0 ** rng.integers(-8, 8) + (seed > 8) * 1e6
    cuts = compute_cut_points(values, 4)
    assert 1 <= len(cuts) <= 3
    assert np.bincount(np.searchsorted(cuts, values), minlength=len(cuts) + 1).all()


def test_the_baseline_table_equals_weighted_means(model):
    X, _, treatment = make_observational_study(1500)
    result = model.baseline().to_frame().fillna({"level": ""}).set_index(["covariate", "level"])
    weights, record = model.row_scores().balancing_weight, result.loc["severity", ""]
    assert record.mean_before_True == pytest.approx(X.severity[treatment].mean())
    assert record.sd_before_False == pytest.approx(X.severity[~treatment].std(ddof=0))
    assert record.mean_after_True == pytest.approx(
        np.average(X.severity, weights=weights * treatment)
    )
    balance = inference.balance(model.cross_fit(), X[["severity"]])
    assert (record.smd_before, record.smd_after) == pytest.approx((*balance.before, *balance.after))
    assert result.loc["income", "(missing)"].n_True == treatment[:90].sum()
    assert result.loc["income", ""].mean_before_True == pytest.approx(
        X.income[90:][treatment].mean()
    )
    assert result.loc["zone"].mean_after_False.sum() == pytest.approx(1)


def test_a_benchmark_equals_the_omitted_variable_bias():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=["age", "hidden", "noise"])
    treatment = rng.random(len(X)) < expit(0.5 * X.age + 0.5 * X.hidden)
    y = 0.5 * X.age + 0.5 * X.hidden + treatment + rng.normal(size=len(X))
    result = fit_linear_model(X[["age", "noise"]], y, treatment).sensitivity()
    age, noise = result.benchmarks
    assert result.estimate.value > 1.2
    assert (age.covariate, age.estimate) == ("age", pytest.approx(1, abs=0.05))
    assert noise.strength < 0.002


def test_drivers_have_a_direction():
    x, cross_fit = make_study()
    result = inference.effect_drivers(
        cross_fit, x, lambda x: 3 * x[:, 0] - 2 * x[:, 1] + x[:, 2] ** 2
    )
    assert result.describe_directions()[:3] == [
        "rises with x0",
        "falls with x1",
        "no one direction",
    ]


def test_every_result_is_a_table(model):
    cross_fit = model.cross_fit()
    checks = ("overlap", "placebo_test", "calibration", "targeting", "sensitivity", "joint_effects")
    methods = ("ate", "arm_means", "effect_modifiers", "heterogeneity_test", "baseline", "policy")
    results = [getattr(inference, name)(cross_fit) for name in checks]
    results += [getattr(model, name)() for name in methods]
    for result in [*results, model.subgroup_effects("income"), results[-1].curve]:
        frame = result.to_frame()
        assert len(frame) and all(name in result._repr_html_() for name in frame)
        assert str(copy.deepcopy(result)) == str(result)
        assert isinstance(result, Estimate) or str(result).split()[0] == frame.columns[0]
    tagged = model.subgroup_effects(np.resize(["<b>", "c"], 1500))
    assert "<b>" not in tagged._repr_html_() and "interaction" in str(tagged)


def test_risk_measures_reject_other_outcomes():
    X, y, treatment = make_observational_study()
    with pytest.raises(NotEstimableError, match="Recode it as 0 and 1"):
        fit_linear_model(X, 1 + (y > 1), treatment).ate(scale="ratio")
    model = fit_linear_model(X, y, treatment)
    with pytest.raises(ValueError, match="not a difference in risk"):
        inference.number_needed_to_treat(model.ate())
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        model.subgroup_effects(["agee", "income"])
