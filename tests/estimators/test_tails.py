"""Treatment effects that act on the probability of rare large outcomes."""

import numpy as np
import pytest
from scipy.special import expit

import nnci
from nnci.learners.base import TrainingSample
from nnci.learners.splines.learner import fit_splines
from nnci.learners.splines.noise import estimate_tail_noise


def simulate_claims(row_count, compute_risk_increase):
    """Return a trial's `x`, `y`, treatment and CATE. A control's risk of a claim of 40 is 0.02."""
    rng = np.random.default_rng(0)
    x, treatment = rng.normal(size=(row_count, 4)), rng.integers(2, size=row_count)
    risk_increase = compute_risk_increase(x)
    has_claim = rng.random(row_count) < 0.02 + treatment * risk_increase
    y = x[:, 0] + rng.normal(size=row_count) + 40 * has_claim
    return x, y, treatment, 40 * risk_increase


def is_in_subgroup(x):
    return (x[:, 1] > 0) & (x[:, 2] > 0)


def make_sample(x, y, treatment):
    return TrainingSample(x, y, treatment.astype(np.int8), 2, np.ones(len(y)))


def fit_model(x, y, treatment):
    return nnci.TARnet(random_state=0, epochs=4).fit(x, y, treatment=treatment)


def compute_coverage(model, x, cate):
    lower, upper = model.effect_interval(x)
    return np.mean((lower <= cate) & (cate <= upper))


@pytest.mark.parametrize("sign", [1, -1])
def test_splines_recover_an_effect_on_outliers_that_were_winsorized(sign, monkeypatch):
    # Force a false negative, so that only the second chain can recover the effect.
    monkeypatch.setattr("nnci.learners.splines.noise._detect_arm_dependence", lambda *_: False)
    rng = np.random.default_rng(0)
    x, treatment = rng.normal(size=(8000, 4)), rng.integers(2, size=8000)
    is_affected = x[:, 1] > 0
    claims = (rng.random(8000) < 0.04) * (20 + 40 * treatment * is_affected)
    y = x[:, 0] + rng.normal(size=8000) + sign * claims
    rows = make_sample(x, y / y.std(), treatment)
    outcomes = fit_splines(rows, "identity", rng)(x).mean(axis=0)
    estimate = (outcomes[1] - outcomes[0]) * y.std()
    assert estimate[is_affected].mean() == pytest.approx(sign * 1.6, abs=0.7)  # The SE is 0.28.
    assert estimate[~is_affected].mean() == pytest.approx(0, abs=0.4)


def test_splines_do_not_attribute_a_discontinuous_confounder_to_the_treatment():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 40, (1600, 5)).astype(float)
        is_rare = np.isin(x[:, 0], (17, 29))
        treatment = is_rare | (rng.random(1600) < expit(x[:, 1] / 20 - 1))
        y = 100 * is_rare + x[:, 1] / 10 + treatment + rng.normal(0, 0.3, 1600)
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        outcomes = fit_splines(make_sample(x, y / y.std(), treatment), "identity", rng)(x)
        errors.append(np.diff(outcomes.mean(axis=0), axis=0) * y.std() - 1)
    assert np.sum(np.sqrt(np.mean(np.square(errors), axis=(1, 2))) > 0.2) <= 1


@pytest.mark.parametrize("exponent", [0, 1])
def test_tail_variance_follows_the_scale_only_if_the_residuals_do(exponent):
    x, _, treatment, _ = simulate_claims(4000, lambda x: 0)
    scale = np.exp(x[:, 1] / 2)
    residuals = scale**exponent * np.random.default_rng(1).normal(size=4000)
    noise = estimate_tail_noise(make_sample(x, residuals, treatment), residuals, scale)
    np.testing.assert_allclose(noise.scale, scale**exponent)


@pytest.mark.recovery
def test_cate_recovers_a_tail_effect_in_a_subgroup():
    x, y, treatment, cate = simulate_claims(2500, lambda x: 0.12 * is_in_subgroup(x))
    model = fit_model(x, y, treatment)
    estimate, ate = model.effect(x), model.ate()
    assert estimate[is_in_subgroup(x)].mean() == pytest.approx(4.8, abs=1.8)
    assert estimate[~is_in_subgroup(x)].mean() == pytest.approx(0, abs=0.8)
    assert estimate.mean() == pytest.approx(ate.value, abs=1.5 * ate.std_error)
    assert compute_coverage(model, x, cate) > 0.92


@pytest.mark.recovery
def test_intervals_cover_a_tail_effect_that_is_too_weak_to_detect():
    x, y, treatment, cate = simulate_claims(
        1500, lambda x: 0.02 * np.sign(x[:, 1] * x[:, 2]) + 0.02
    )
    assert compute_coverage(fit_model(x, y, treatment), x, cate) > 0.92
