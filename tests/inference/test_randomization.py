import numpy as np
import pytest

from nnci.exceptions import InputError
from nnci.inference import randomization_check
from tests.inference.generators import make_causal_data

N = 4000


def make_trial(seed=0, slope=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(N, 3))
    return x, rng.random(N) < 0.5 + slope * np.sign(x[:, 1])


def run_check(x, treatment, propensity=0.5, **columns):
    declared = np.tile([1 - propensity, propensity], (N, 1))
    data = make_causal_data(x, x[:, 0], treatment, known_propensity=declared, **columns)
    return randomization_check(data)


def test_p_values_of_a_correct_declaration_are_valid():
    p_values = [run_check(*make_trial(seed)).p_value for seed in range(100)]
    assert np.mean(np.less(p_values, 0.1)) < 0.16


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("slope", "propensity", "covariate"), [(0.1, 0.5, "x1"), (0, 0.4, None)])
def test_a_wrong_declaration_is_not_attributed_to_weights(slope, propensity, covariate, weighted):
    x, treatment = make_trial(slope=slope)
    weights = np.random.default_rng(1).lognormal(0, 0.5, N) if weighted else None
    check = run_check(x, treatment, propensity, sample_weight=weights)
    assert check.contradicted and not check.caused_by_weights
    assert check.covariate == covariate
    assert "propensity=" in str(check)


@pytest.mark.parametrize("mean_views", [0.5, 20])
def test_weights_that_the_treatment_changed_are_named(mean_views):
    x, treatment = make_trial()
    views = np.random.default_rng(1).poisson(mean_views * (1 + 0.5 * treatment)).astype(float)
    check = run_check(x, treatment, sample_weight=views)
    assert check.contradicted and check.caused_by_weights
    assert "sample_weight=" in str(check) and "--weights" in str(check)
    assert "contradict" not in str(check)
    assert check.to_frame().caused_by_weights.item()


def test_weights_are_named_when_the_propensity_is_the_weighted_proportion():
    x, treatment = make_trial()
    views = 1.0 + 2 * treatment * (x[:, 2] > 0)
    check = run_check(x, treatment, np.average(treatment, weights=views), sample_weight=views)
    assert (check.covariate, check.caused_by_weights) == ("x2", True)


@pytest.mark.parametrize("arm_slope", [0, 1])
def test_uniformly_scaled_weights_are_named_although_the_weighted_proportion_agrees(arm_slope):
    x, treatment = make_trial()
    views = np.random.default_rng(1).lognormal(arm_slope * treatment, 0.5)
    check = run_check(x, treatment, np.average(treatment, weights=views), sample_weight=views)
    assert check.contradicted == check.caused_by_weights == bool(arm_slope)


def test_weights_that_undo_the_oversampling_of_an_arm_pass():
    x, treatment = make_trial()
    assert not run_check(x, treatment, 0.1, sample_weight=np.where(treatment, 1.0, 9)).contradicted


def test_a_declared_propensity_is_required():
    x, treatment = make_trial()
    with pytest.raises(InputError, match="propensity"):
        randomization_check(make_causal_data(x, x[:, 0], treatment))
