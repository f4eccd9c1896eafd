from dataclasses import replace

import numpy as np
import pytest

from nnci.inference import (
    POPULATIONS,
    average_effect,
    balance,
    calibration,
    effect_drivers,
    heterogeneity_test,
    overlap,
    placebo_test,
    r_loss,
    sensitivity,
    targeting,
)
from tests.inference.generators import make_study
from tests.inference.simulate import fit_linear_nuisances


def test_the_overlap_histogram_sums_to_one_in_each_arm():
    cross_fit = make_study()[1]
    result = overlap(cross_fit)
    assert result.shares.sum(axis=0) == pytest.approx([1, 1])
    assert result.shares[10:, 1].sum() == pytest.approx(
        np.mean(cross_fit.propensity[cross_fit.treatment] > 0.5)
    )


def test_balance_matches_the_textbook_formula():
    x, cross_fit = make_study(70_000)  # more than one block
    t, e = cross_fit.treatment, np.clip(cross_fit.propensity, 0.01, 0.99)
    pooled_sd = np.sqrt((x[t].var(axis=0) + x[~t].var(axis=0)) / 2)
    after = np.average(x[t], 0, 1 / e[t]) - np.average(x[~t], 0, 1 / (1 - e[~t]))
    result = balance(cross_fit, x + 1e8)
    assert result.before == pytest.approx((x[t].mean(0) - x[~t].mean(0)) / pooled_sd, abs=1e-7)
    assert result.after == pytest.approx(after / pooled_sd, abs=1e-7)


@pytest.mark.parametrize("population", POPULATIONS)
def test_the_true_propensity_balances_every_population(population):
    x, cross_fit = make_study(20_000)
    result = balance(cross_fit, np.column_stack([x, np.ones(len(x))]), population=population)
    assert result.before[0] > 0.8
    assert np.abs(result.after).max() < 0.06
    assert result.after[-1] == 0


def test_omitted_variable_bias_is_within_its_bound():
    x, truth = make_study(20_000, variation=0)
    cross_fit = fit_linear_nuisances(x[:, 1:], truth.y, truth.treatment)
    outcome_r_squared = 1 - 1 / np.var(
        cross_fit.y - cross_fit.outcomes[np.arange(20_000), 1 * cross_fit.treatment]
    )
    result = sensitivity(cross_fit, strengths=[0.01, outcome_r_squared])
    assert result.intervals[0, 0] > 2 > result.bounds[1, 0]


def test_standard_errors_of_the_bounds_match_the_jackknife():
    cross_fit = make_study(300, selection=0, variation=0)[1]
    skewed = np.random.default_rng(1).exponential(size=300) * cross_fit.treatment
    cross_fit = replace(cross_fit, y=cross_fit.y + 3 * skewed)
    result = sensitivity(cross_fit, strengths=[0.3])
    estimate = result.estimate
    critical = (estimate.interval[1] - estimate.value) / estimate.std_error
    actual = np.abs(result.intervals[0] - result.bounds[0]) / critical
    leave_one_out = [
        sensitivity(cross_fit.take(np.arange(300) != i), strengths=[0.3]).bounds[0]
        for i in range(300)
    ]
    assert actual == pytest.approx(np.std(leave_one_out, axis=0) * np.sqrt(299), rel=0.02)
    assert actual[1] > 1.5 * actual[0]
    at_boundary = sensitivity(cross_fit, strengths=[result.interval_robustness_value])
    assert at_boundary.intervals[0, 0] == pytest.approx(0, abs=1e-8)


def test_extreme_weights_do_not_inflate_the_robustness_value():
    cross_fit = make_study(selection=0)[1]
    baseline = sensitivity(cross_fit).robustness_value
    for probability in np.linspace(0.01, 0.05, 20):
        propensity = cross_fit.propensity.copy()
        propensity[np.flatnonzero(cross_fit.treatment)[:3]] = probability
        assert (
            sensitivity(replace(cross_fit, propensity=propensity)).robustness_value < 1.1 * baseline
        )


def test_the_robustness_value_is_symmetric_and_zero_for_a_null_effect():
    cross_fit = make_study()[1]
    flipped = replace(cross_fit, y=-cross_fit.y, outcomes=-cross_fit.outcomes)
    assert sensitivity(flipped).interval_robustness_value == pytest.approx(
        sensitivity(cross_fit).interval_robustness_value
    )
    shift = average_effect(cross_fit).value - 0.01
    null = replace(
        cross_fit,
        y=cross_fit.y - shift * cross_fit.treatment,
        outcomes=cross_fit.outcomes - [0, shift],
    )
    assert sensitivity(null).interval_robustness_value == 0


def test_the_placebo_fails_when_the_outcome_model_misses_a_confounder():
    x, truth = make_study(3000)
    well_specified = fit_linear_nuisances(x, truth.y, truth.treatment)
    misspecified = fit_linear_nuisances(x[:, 1:], truth.y, truth.treatment)
    assert placebo_test(well_specified).passed
    assert placebo_test(well_specified).unadjusted.interval[0] > 1
    assert not placebo_test(replace(well_specified, outcomes=misspecified.outcomes)).passed
    assert not placebo_test(replace(well_specified, outcomes=0.7 * well_specified.outcomes)).passed


def test_the_placebo_is_the_mean_over_random_assignments():
    cross_fit = make_study(4000)[1]
    rng = np.random.default_rng(0)
    cells = np.eye(10)[2 * cross_fit.fold + cross_fit.treatment]
    slopes = [
        np.linalg.lstsq(
            np.column_stack([rng.random(4000) < cross_fit.propensity, cells]), cross_fit.y
        )[0][0]
        for _ in range(100)
    ]
    assert placebo_test(cross_fit).unadjusted.value == pytest.approx(np.mean(slopes), abs=0.03)


def test_the_unadjusted_placebo_effect_is_zero_in_an_experiment():
    result = placebo_test(make_study(selection=0)[1])
    assert result.passed
    assert result.unadjusted.value == pytest.approx(0)


def test_the_slope_measures_the_calibration_of_predicted_effects():
    cross_fit = make_study(20_000)[1]
    assert heterogeneity_test(cross_fit).slope.value == pytest.approx(1, abs=0.06)
    doubled = heterogeneity_test(
        replace(cross_fit, effect=2 * cross_fit.effect + 100 * cross_fit.fold)
    )
    assert doubled.slope.value == pytest.approx(0.5, abs=0.03)
    assert doubled.p_value < 1e-10
    assert heterogeneity_test(replace(cross_fit, effect=-cross_fit.effect)).p_value > 0.99


def test_the_heterogeneity_test_is_robust_to_outlying_predictions():
    cross_fit = make_study(2000, variation=0)[1]
    error = np.random.default_rng(1).normal(0, 0.1, 2000)
    error[:20] = 30
    leak = 0.2 * (cross_fit.treatment - cross_fit.propensity) * error * (error == 30)
    result = heterogeneity_test(
        replace(cross_fit, effect=2 + error, mean_outcome=cross_fit.mean_outcome - leak)
    )
    assert result.slope.p_value < 0.001
    assert result.p_value > 0.01


def test_heterogeneity_tests_control_the_false_positive_rate():
    result = []
    for seed in range(300):
        x, truth = make_study(300, seed, variation=0)
        cross_fit = fit_linear_nuisances(x, truth.y, truth.treatment)
        result.append(
            [heterogeneity_test(cross_fit).p_value, targeting(cross_fit).autoc.p_value_above_zero]
        )
    assert (np.mean(np.array(result) < 0.05, axis=0) <= 0.05).all()


@pytest.mark.parametrize("population", POPULATIONS)
def test_predictions_constant_within_folds_show_no_heterogeneity(population):
    cross_fit = make_study()[1]
    cross_fit = replace(cross_fit, effect=2.0 + cross_fit.fold)
    assert heterogeneity_test(cross_fit).slope is None
    assert len(calibration(cross_fit, population=population)) == 1
    result = targeting(cross_fit, population)
    assert (result.autoc.value, result.qini.p_value) == (0, 1)
    assert result.gains == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("population", POPULATIONS)
def test_true_effects_are_calibrated_and_have_the_known_areas(population):
    cross_fit = make_study(50_000)[1]
    bins = calibration(cross_fit, population=population)
    quintile_means = 2 + np.array([-1.4, -0.532, 0, 0.532, 1.4])
    assert [b.predicted for b in bins] == pytest.approx(quintile_means, abs=0.03)
    assert [b.observed.estimate.value for b in bins] == pytest.approx(quintile_means, abs=0.12)
    # For standard normal effects: the integrals of phi(z_q) / q and of phi(z_q).
    result = targeting(cross_fit, population)
    assert result.autoc.value == pytest.approx(0.9032, abs=0.06)
    assert result.qini.value == pytest.approx(0.5 / np.sqrt(np.pi), abs=0.015)
    assert result.gains[[9, 19]] == pytest.approx([np.sqrt(2 / np.pi), 0], abs=0.04)


def test_targeting_intervals_cover():
    result = [targeting(make_study(500, seed, variation=2)[1]) for seed in range(200)]
    assert np.mean([f.autoc.interval[0] < 1.806 < f.autoc.interval[1] for f in result]) > 0.93
    assert np.mean([f.qini.interval[0] < 0.564 < f.qini.interval[1] for f in result]) > 0.93


def test_diagnostics_skip_rows_of_zero_weight():
    x, cross_fit = make_study()
    inclusion_mask = np.arange(1000) >= 300
    masked, subset = (
        replace(cross_fit, sample_weight=inclusion_mask),
        cross_fit.take(inclusion_mask),
    )
    for diagnostic in (heterogeneity_test, calibration, placebo_test):
        assert diagnostic(masked) == diagnostic(subset)
    assert targeting(masked).autoc == targeting(subset).autoc
    assert sensitivity(masked).robustness_value == sensitivity(subset).robustness_value
    assert balance(masked, x).after == pytest.approx(balance(subset, x[inclusion_mask]).after)


def test_importance_is_in_outcome_units_and_grouped_by_covariate():
    x, cross_fit = make_study(5000)
    x[:, 3] = x[:, 2]
    result = effect_drivers(
        cross_fit, x, lambda z: z @ [0.5, -3, 9, -9], ["a", "unused", "b", "pair"], [0, 2, 3, 3]
    )
    assert result.names == ("b", "a", "pair")
    assert result.importance == pytest.approx([3, 0.5, 0], rel=0.1, abs=1e-9)


def test_the_true_effect_minimizes_the_r_loss():
    cross_fit = make_study(5000)[1]
    nuisances = {k: getattr(cross_fit, k) for k in ("treatment", "mean_outcome", "propensity")}
    true_loss, constant_loss = (
        r_loss(cross_fit.y, effect=effect, **nuisances) for effect in (cross_fit.effect, 2.0)
    )
    assert true_loss == pytest.approx(1, abs=0.06)
    assert constant_loss - true_loss == pytest.approx(
        np.mean(cross_fit.propensity * (1 - cross_fit.propensity)), abs=0.04
    )
