import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nnci.exceptions import InputError
from nnci.inference import (
    POPULATIONS,
    NotEstimableError,
    OverlapError,
    average_effect,
    difference_in_means,
    overlap,
    subgroup_effects,
)
from tests.inference import simulate
from tests.inference.generators import make_study

each_population = pytest.mark.parametrize("population", POPULATIONS)


@each_population
def test_interval_and_p_value_agree(population):
    cross_fit = make_study(60)[1]
    cross_fit = replace(cross_fit, y=cross_fit.y - 1.5 * cross_fit.treatment)
    estimate = average_effect(cross_fit, population)
    at_boundary = average_effect(cross_fit, population, level=1 - estimate.p_value)
    assert min(map(abs, at_boundary.interval)) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("nuisance", ["outcomes", "propensity"])
def test_the_estimate_is_doubly_robust(nuisance):
    cross_fit = make_study(50_000)[1]
    misspecified = replace(cross_fit, **{nuisance: np.full_like(getattr(cross_fit, nuisance), 0.5)})
    assert difference_in_means(misspecified).value > 3
    for population in ("all", "treated", "control"):
        assert average_effect(misspecified, population).value == pytest.approx(2, abs=0.15)


@each_population
def test_an_integer_weight_equals_repeats_within_a_cluster(population):
    cross_fit = make_study(300)[1]
    cross_fit = replace(cross_fit, groups=np.arange(300))
    counts = np.random.default_rng(1).integers(0, 4, 300)
    weighted = average_effect(replace(cross_fit, sample_weight=1e200 * counts), population)
    repeated = average_effect(cross_fit.take(np.repeat(np.arange(300), counts)), population)
    assert weighted.value == pytest.approx(repeated.value)
    assert weighted.interval == pytest.approx(repeated.interval)


@each_population
def test_rows_of_zero_weight_are_ignored(population):
    cross_fit = make_study(400)[1]
    inclusion_mask = np.arange(400) < 200
    corrupted = replace(
        cross_fit,
        y=np.where(inclusion_mask, cross_fit.y, 1e300),
        propensity=np.where(inclusion_mask, cross_fit.propensity, cross_fit.treatment),
        sample_weight=inclusion_mask,
    )
    assert average_effect(corrupted, population) == average_effect(
        cross_fit.take(inclusion_mask), population
    )


def test_difference_in_means_matches_a_robust_regression():
    import statsmodels.api as sm

    cross_fit = make_study(300, clusters=30)[1]
    weights = np.random.default_rng(0).random(300)
    design = sm.add_constant(cross_fit.treatment.astype(float))
    reference = sm.WLS(cross_fit.y, design, weights).fit(cov_type="HC0")
    actual = difference_in_means(replace(cross_fit, groups=None, sample_weight=weights))
    assert (actual.value, actual.std_error) == pytest.approx(
        (reference.params[1], reference.bse[1])
    )


def test_equal_clusters_give_the_t_test_on_cluster_means():
    cross_fit = make_study(600, selection=0, clusters=6)[1]
    cross_fit = replace(cross_fit, treatment=np.arange(600) // 6 % 2 == 0)
    sign = np.where(cross_fit.treatment, 2, -2)
    residual = cross_fit.y - cross_fit.outcomes[np.arange(600), cross_fit.treatment.astype(int)]
    means = pd.Series(cross_fit.effect + sign * residual).groupby(cross_fit.groups).mean()
    reference = stats.ttest_1samp(means, 0)
    actual = average_effect(cross_fit)
    assert actual.interval == pytest.approx(tuple(reference.confidence_interval()))
    assert actual.p_value == pytest.approx(reference.pvalue)


@pytest.mark.parametrize("clusters", [None, 6])
def test_intervals_cover(clusters):
    is_covered = [
        simulate.covers_truth(average_effect(make_study(300, s, clusters=clusters)[1]))
        for s in range(400)
    ]
    assert 0.92 <= np.mean(is_covered) <= 0.98  # 95% within three standard errors


def test_effects_of_a_rare_treatment_are_estimable():
    cross_fit = make_study(100_000, selection=0, shift=-6.5, variation=0)[1]
    biased = replace(cross_fit, outcomes=cross_fit.outcomes + 0.5)
    assert simulate.covers_truth(average_effect(biased, "treated"))
    # A constant propensity of 0.15% does not violate positivity.
    assert simulate.covers_truth(average_effect(biased))
    assert overlap(replace(cross_fit, propensity_floor=0.01)).estimable == ("treated", "overlap")


def test_overlap_error_names_the_cause_and_the_estimable_populations():
    cross_fit = make_study(3000, selection=2, shift=-3.5)[1]
    with pytest.raises(
        OverlapError, match=r"all rows: \d+.*0.93% probability.*'treated', 'overlap'"
    ) as error:
        average_effect(cross_fit)
    assert pickle.loads(pickle.dumps(error.value)).estimable == ("treated", "overlap")
    assert simulate.covers_truth(average_effect(cross_fit, "treated"))


@pytest.mark.parametrize(("unsupported_count", "accepted"), [(50, True), (51, False)])
def test_at_most_ten_percent_may_be_unsupported(unsupported_count, accepted):
    cross_fit = make_study(500, selection=0)[1]
    propensity = cross_fit.propensity.copy()
    propensity[np.flatnonzero(~cross_fit.treatment)[:unsupported_count]] = 0.009
    assert ("all" in overlap(replace(cross_fit, propensity=propensity)).estimable) == accepted


def test_the_interval_allows_for_extrapolation_bias():
    cross_fit = simulate.make_ineligible_study(100_000, seed=0, proportion=0.08)
    estimate = average_effect(cross_fit)
    assert abs(estimate.value - 2) > 3 * estimate.std_error
    assert simulate.covers_truth(estimate)
    assert average_effect(cross_fit, "treated").bias_allowance < 1e-3


def test_poor_overlap_is_detected_with_shrunk_propensities():
    cross_fit = make_study(3000, selection=6)[1]
    shrunk = replace(cross_fit, propensity=0.1 + 0.8 * cross_fit.propensity)
    assert overlap(shrunk).estimable == ("overlap",)


@each_population
@pytest.mark.parametrize("confidence", [0.8, 1.0])
def test_perfect_separation_raises_for_every_population(population, confidence):
    cross_fit = make_study(100)[1]
    separated = replace(
        cross_fit, propensity=np.where(cross_fit.treatment, confidence, 1 - confidence)
    )
    with pytest.raises(OverlapError, match="restates the treatment"):
        average_effect(separated, population)


def test_too_few_units_or_a_constant_outcome_raises():
    cross_fit = make_study(200)[1]
    with pytest.raises(NotEstimableError, match=r"treated arm has too few rows .*: 4,"):
        average_effect(cross_fit.take(~cross_fit.treatment | (np.cumsum(cross_fit.treatment) <= 4)))
    with pytest.raises(NotEstimableError, match="too few clusters"):
        average_effect(make_study(200, clusters=4)[1])
    with pytest.raises(NotEstimableError, match="positive weight"):
        average_effect(replace(cross_fit, sample_weight=np.zeros(200)))
    with pytest.raises(NotEstimableError, match="same in every row"):
        average_effect(replace(cross_fit, y=np.full(200, 3.0)))


def test_a_subgroup_without_events_has_a_nonzero_interval_width():
    x, cross_fit = make_study(400, selection=0)
    cross_fit = replace(cross_fit, y=(x[:, 0] > 1), outcomes=np.zeros((400, 2)))
    no_events = subgroup_effects(cross_fit, x[:, 0] > 0)[False]
    assert no_events.estimate.value == 0
    assert no_events.estimate.interval[1] > 3 / (no_events.n_rows / 2)  # the rule of three


def test_a_risk_difference_is_clipped_at_one():
    cross_fit = make_study(200, selection=0)[1]
    y = cross_fit.treatment | (np.arange(200) == np.argmin(cross_fit.treatment))
    estimate = average_effect(replace(cross_fit, y=y, outcomes=np.tile([0.0, 1.0], (200, 1))))
    assert 0.9 < estimate.interval[0] < estimate.value < estimate.interval[1] == 1


@each_population
def test_a_subgroup_estimate_equals_that_of_its_subset(population):
    x, cross_fit = make_study(clusters=50)
    labels = np.where(x[:, 1] > 0, "high", "low").astype(object)
    labels[:3], labels[3:100] = "tiny", None
    effects = subgroup_effects(cross_fit, labels, population)
    assert list(effects) == ["high", "low", "tiny", None]
    assert effects["high"].estimate == average_effect(cross_fit.take(labels == "high"), population)
    assert effects["high"].estimate.interval[0] > effects["low"].estimate.interval[1]
    assert effects["tiny"].estimate is None
    assert "too few" in effects["tiny"].reason
    treated_count = cross_fit.treatment.sum()
    expected_count = {"treated": treated_count, "control": 1000 - treated_count}.get(
        population, 1000
    )
    assert sum(effect.n_rows for effect in effects.values()) == expected_count


def test_subgroups_keep_a_categorical_order():
    x, cross_fit = make_study()
    bands = pd.cut(x[:, 1], [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"])
    assert list(subgroup_effects(cross_fit, bands)) == ["low", "mid", "high"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cross_fit: average_effect(cross_fit, "everyone"), "population must be one of"),
        (lambda cross_fit: average_effect(cross_fit, level=95), "such as 0.95"),
        (lambda cross_fit: subgroup_effects(cross_fit, [1, 2]), "one label for each"),
        (lambda cross_fit: subgroup_effects(cross_fit, cross_fit.y), "few bands"),
        (
            lambda cross_fit: replace(cross_fit, effect=cross_fit.effect[1:]),
            "effect must have shape",
        ),
        (lambda cross_fit: replace(cross_fit, y=cross_fit.y * np.nan), "y has missing"),
        (lambda cross_fit: replace(cross_fit, treatment=cross_fit.treatment + 1), "0 or 1"),
        (lambda cross_fit: replace(cross_fit, propensity=cross_fit.y), "between 0 and 1"),
        (lambda cross_fit: replace(cross_fit, sample_weight=cross_fit.y), "not be negative"),
    ],
)
def test_invalid_input_raises_with_the_parameter_name(call, message):
    with pytest.raises(InputError, match=message):
        call(make_study(1200)[1])


def test_import_loads_no_slow_dependency():
    heavy = "{'pandas', 'sklearn', 'scipy.stats', 'scipy.optimize', 'matplotlib', 'tensorflow'}"
    code = f"import sys, nnci.inference; sys.exit(str({heavy} & set(sys.modules) or '') or None)"
    subprocess.run([sys.executable, "-c", code], check=True)
