"""CATEs for each type of outcome, their intervals, and common support."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import nnci
from nnci.exceptions import CovariateShiftWarning, InputError, NotEstimableError
from tests.estimators.studies import compute_root_pehe, get_fitted_model

pytestmark = pytest.mark.recovery

NEW_ROWS = np.random.default_rng(99).normal(size=(500, 4))


def fit_tarnet(x, y, treatment, **fit_arguments):
    model = nnci.TARnet(random_state=0, epochs=4, control=0 if treatment.max() > 1 else None)
    return model.fit(x, y, treatment=treatment, **fit_arguments)


def draw_rows(row_count, seed=0):
    """Return the generator, the covariates and a treatment that `x[:, 0]` confounds."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 4))
    return rng, x, rng.random(row_count) < expit(x[:, 0] / 2)


def compute_coverage(model, x, truth, **arms):
    low, high = model.effect_interval(x, **arms)
    return np.mean((low <= truth) & (truth <= high))


def compute_widths(model, x, level=0.95):
    low, high = model.effect_interval(x, level)
    return high - low


def compute_step_effect(x):
    return 2.0 * ((x[:, 0] > 0.3) & (x[:, 1] < 0))


@cache
def get_step_effect_fit():
    rng, x, treatment = draw_rows(2000)
    y = x[:, 2] + treatment * compute_step_effect(x) + rng.normal(size=2000)
    return x, fit_tarnet(x, y, treatment)


def test_discontinuous_effect_is_recovered_and_covered():
    x, model = get_step_effect_fit()
    assert compute_root_pehe(model.effect(NEW_ROWS), compute_step_effect(NEW_ROWS)) < 0.25
    assert not model.effect_is_constant()
    for rows in (x, NEW_ROWS):
        assert compute_coverage(model, rows, compute_step_effect(rows)) > 0.9
        assert np.median(compute_widths(model, rows)) < 0.7


def test_interval_depends_on_its_level_and_arms_but_not_on_its_batch():
    x, model = get_step_effect_fit()
    low, high = model.effect_interval(NEW_ROWS)
    assert_allclose((low + high) / 2, model.effect(NEW_ROWS), atol=1e-12)
    assert_allclose(compute_widths(model, NEW_ROWS, 0.5) / (high - low), 0.34413, 1e-4)
    assert_allclose(model.effect_interval(NEW_ROWS, arm=False, versus=True), (-high, -low))
    mixed = np.array(model.effect_interval(np.vstack([NEW_ROWS[:3], x[:2]])))
    assert_allclose(mixed[:, :3], (low[:3], high[:3]))
    assert_allclose(mixed[:, 3:], np.array(model.effect_interval())[:, :2])
    no_rows = NEW_ROWS[:0]
    assert model.effect_interval(no_rows)[0].shape == model.supported(no_rows).shape == (0,)
    with pytest.raises(InputError, match="level"):
        model.effect_interval(NEW_ROWS, 95)


def test_saved_model_gives_the_same_prediction_columns(tmp_path):
    x, model = get_step_effect_fit()
    model.save(tmp_path / "model.nnci")
    for rows in (x, NEW_ROWS):
        expected, actual = (
            m.predictions(rows) for m in (model, nnci.load(tmp_path / "model.nnci"))
        )
        assert list(actual)[-3:] == ["effect_low", "effect_high", "supported"]
        assert_array_equal([*actual.values()], [*expected.values()])


@pytest.mark.parametrize("source", ["paper", "format 1"])
def test_model_without_intervals_raises(source):
    stored_path = Path(__file__).with_name("format-1") / "auto.nnci"
    model = get_fitted_model("paper") if source == "paper" else nnci.load(stored_path)
    for method in (model.effect_interval, model.supported):
        with pytest.raises(NotEstimableError, match='recipe="auto"'):
            method()
    assert "effect_low" not in model.predictions()


@pytest.mark.filterwarnings("ignore::nnci.exceptions.CovariateShiftWarning")
def test_rare_risks_from_a_case_control_sample_are_accurate_and_positive():
    def compute_risks(x):
        return expit(-5 + x[:, :1] + x[:, 1:2] + [0, 0.8])

    rng, x, treatment = draw_rows(40_000)
    y = rng.random(len(x)) < compute_risks(x)[np.arange(len(x)), treatment * 1]
    sampled = y | (rng.random(len(x)) < 0.05)
    weights = np.where(y, 1, 20)[sampled]
    model = fit_tarnet(x[sampled], y[sampled], treatment[sampled], sample_weight=weights)
    risks = compute_risks(NEW_ROWS)
    effect = np.diff(risks)[:, 0]
    assert model.potential_outcomes(3 * NEW_ROWS).min() > 0
    assert np.median(np.abs(np.log(model.potential_outcomes(NEW_ROWS) / risks))) < 0.3
    assert compute_root_pehe(model.effect(NEW_ROWS), effect) < 0.5 * effect.std()
    assert compute_coverage(model, NEW_ROWS, effect) > 0.9


@pytest.mark.parametrize("outcome", ["count", "revenue"])
def test_multiplicative_effect_is_recovered(outcome):
    def compute_means(x, treatment):
        return np.exp(0.8 * x[:, 1] + 0.5 * treatment)

    rng, x, treatment = draw_rows(3000)
    means = compute_means(x, treatment)
    revenue = (rng.random(3000) < 0.4) * rng.gamma(4, means / 1.6)
    model = fit_tarnet(x, rng.poisson(means) if outcome == "count" else revenue, treatment)
    effect = compute_means(NEW_ROWS, 1) - compute_means(NEW_ROWS, 0)
    assert compute_root_pehe(model.effect(NEW_ROWS), effect) < 0.35 * effect.std()
    assert model.potential_outcomes(NEW_ROWS).min() > 0


def test_effect_is_accurate_under_heavy_tailed_noise():
    rng, x, treatment = draw_rows(2000)
    y = x[:, 0] + treatment * (1 + x[:, 1]) + rng.standard_t(1.8, 2000)
    model = fit_tarnet(x, y, treatment)
    assert compute_root_pehe(model.effect(NEW_ROWS), 1 + NEW_ROWS[:, 1]) < 0.25


def test_estimand_is_the_mean_when_only_one_arm_has_a_heavy_tail():
    rng, x, treatment = draw_rows(3000)
    # The population's mean effect is 1, and its median effect is about 0.
    y = x[:, 0] + rng.normal(size=3000) + treatment * (rng.random(3000) < 0.05) * 20
    model, residuals = fit_tarnet(x, y, treatment), y - x[:, 0]
    sample_effect = residuals[treatment].mean() - residuals[~treatment].mean()
    assert model.effect(NEW_ROWS).mean() == pytest.approx(sample_effect, abs=0.1)
    assert compute_coverage(model, NEW_ROWS, 1) > 0.9


def test_weak_dense_signal_is_not_shrunk_to_a_constant():
    rng = np.random.default_rng(0)
    x, treatment = rng.normal(size=(3000, 30)), rng.integers(2, size=3000)
    signal = x @ rng.choice([-0.03, 0.03], 30)
    control = fit_tarnet(x, signal + rng.normal(size=3000), treatment).potential_outcomes()[:, 0]
    assert control.std() > 0.5 * signal.std()
    assert np.corrcoef(control, signal)[0, 1] > 0.7


def test_constant_effect_is_reported_and_its_intervals_allow_for_heterogeneity():
    is_constant = []
    for seed in range(5):
        rng, x, treatment = draw_rows(400, seed)
        model = fit_tarnet(x, x[:, 0] + treatment + rng.normal(size=400), treatment)
        is_constant.append(model.effect_is_constant())
        assert is_constant[-1] == (np.ptp(model.effect(NEW_ROWS)) < 1e-9)
        assert compute_widths(model, NEW_ROWS).min() / 2 > 1.9 * model.ate("overlap").std_error
    assert any(is_constant)


def test_rows_outside_the_common_support_are_flagged_and_get_wide_intervals():
    rng, x, _ = draw_rows(2000)
    treatment = (x[:, 0] > 0.8) | (rng.random(2000) < 0.5)
    model = fit_tarnet(x, x[:, 0] + treatment + rng.normal(size=2000), treatment)
    inside, outside = np.abs(NEW_ROWS[:, 0]) < 0.5, NEW_ROWS[:, 0] > 1.6
    assert model.supported(NEW_ROWS)[inside].mean() > 0.95
    assert not model.supported(NEW_ROWS)[outside].any()
    assert not model.supported()[x[:, 0] > 1.6].any()
    widths = compute_widths(model, NEW_ROWS)
    assert widths[outside].mean() > 2 * widths[inside].mean()

    outlier = np.array([[0, 0, 0, 30.0]])
    with pytest.warns(CovariateShiftWarning):
        assert not model.supported(outlier)[0]
        assert compute_widths(model, outlier)[0] > 10


def test_every_pair_of_arms_has_intervals():
    rng, x, _ = draw_rows(1500)
    treatment = rng.integers(3, size=1500)
    effects = [0 * NEW_ROWS[:, 0], 1 + NEW_ROWS[:, 1], 2 + NEW_ROWS[:, 1]]
    y = x[:, 0] + treatment + (treatment > 0) * x[:, 1] + rng.normal(size=1500)
    model = fit_tarnet(x, y, treatment)
    for arm, versus in [(1, 0), (2, 0), (2, 1), (0, 2)]:
        truth = effects[arm] - effects[versus]
        assert compute_coverage(model, NEW_ROWS, truth, arm=arm, versus=versus) > 0.9
        assert model.supported(NEW_ROWS, arm=arm, versus=versus).mean() > 0.97
    columns = model.predictions(NEW_ROWS)
    assert_array_equal(
        [columns["effect_low_2"], columns["effect_high_2"]], model.effect_interval(NEW_ROWS, arm=2)
    )


def test_trial_without_covariates_gives_every_row_the_ates_interval():
    rng, _, treatment = draw_rows(400)
    model = fit_tarnet(None, treatment + rng.normal(size=400), treatment, propensity="randomized")
    assert model.effect_is_constant()
    assert model.supported().all()
    assert_allclose(np.array(model.effect_interval())[:, 0], model.ate().interval)


def test_fully_treated_region_with_a_sharp_boundary_is_unsupported():
    rng, x, treatment = draw_rows(3000)
    in_region = x[:, 1] > 1
    treatment |= in_region
    model = fit_tarnet(x, x[:, 0] + treatment + rng.normal(size=3000), treatment)
    assert model.supported(NEW_ROWS)[NEW_ROWS[:, 1] > 1.05].mean() < 0.05
    assert model.supported()[in_region].mean() < 0.1
    assert model.supported(NEW_ROWS)[NEW_ROWS[:, 1] < 0.9].mean() > 0.9


def test_unknown_category_or_broken_collinearity_is_unsupported():
    rng, x, treatment = draw_rows(600)
    X = pd.DataFrame({"a": x[:, 0], "b": x[:, 0] + x[:, 1] / 20, "c": rng.choice([*"pqr"], 600)})
    model = fit_tarnet(X, treatment + rng.normal(size=600), treatment)
    rows = pd.DataFrame({"a": [0.0, 0, 1.5], "b": [0.0, 0, -1.5], "c": [*"pzp"]})
    with pytest.warns(CovariateShiftWarning, match="'z'"):
        assert model.supported(rows).tolist() == [True, False, False]


def test_heterogeneous_effect_in_the_tails_is_not_winsorized_away():
    rng, x, treatment = draw_rows(12_000)
    risk = np.where(treatment, 0.06 * (np.abs(x[:, 1]) > 1), 0.019)
    y = x[:, 0] + rng.normal(size=len(x)) + 30 * (rng.random(len(x)) < risk)
    effect, is_at_risk = fit_tarnet(x, y, treatment).effect(NEW_ROWS), np.abs(NEW_ROWS[:, 1]) > 1
    assert effect[is_at_risk].mean() - effect[~is_at_risk].mean() > 1  # The true value is 1.8.


def test_noisier_rows_get_wider_intervals():
    rng, x, treatment = draw_rows(2000)
    y = x[:, 0] + treatment + rng.normal(0, np.where(x[:, 1] > 1, 10, 0.5))
    widths = compute_widths(fit_tarnet(x, y, treatment), NEW_ROWS)
    assert np.median(widths[NEW_ROWS[:, 1] > 1.1]) > 5 * np.median(widths[NEW_ROWS[:, 1] < 0.9])


@pytest.mark.parametrize("outcome", ["continuous", "binary", "count"])
def test_with_fixed_effects_cates_are_covered_and_outcomes_stay_in_range(outcome):
    rng, x, treatment = draw_rows(1500)
    clinic, (intercept, effect) = rng.integers(30, size=1500), rng.normal(size=(2, 30))
    X = pd.DataFrame({"x": x[:, 0], "clinic": [f"s{code}" for code in clinic]})
    predictor = x[:, 0] + 1.5 * intercept[clinic] + treatment * effect[clinic]
    if outcome == "continuous":
        model = fit_tarnet(X, rng.normal(predictor), treatment)
        assert compute_coverage(model, None, effect[clinic]) > 0.85
    elif outcome == "binary":
        model = fit_tarnet(X, rng.random(1500) < expit(predictor - 2), treatment)
        assert model.potential_outcomes().min() > 0
    else:
        model = fit_tarnet(X, rng.poisson(np.exp(predictor / 2)), treatment)
        assert model.potential_outcomes().min() >= 0
