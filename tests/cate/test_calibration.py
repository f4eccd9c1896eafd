"""Calibrating predicted effects against the residuals of Robinson's decomposition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm

from nnci._shrinkage import SpikeAndSlabPrior
from nnci._statistics import subtract_control
from nnci.nuisance.probabilities import apply_known_probabilities
from nnci.nuisance.robinson import RobinsonProblem, compose_outcomes
from tests.estimators.studies import T, X, Y
from tests.nuisance.helpers import create_plan


def create_problem(x, y, arm, propensity=None):
    """By default every arm has the same `propensity`. `x[:, 0]` is a model of the mean outcome."""
    plan = create_plan(x, y, arm, control=0)
    one_hot = plan.data.treatment_one_hot
    if propensity is None:
        propensity = np.full(one_hot.shape, 1 / plan.data.n_arms)
    probabilities = apply_known_probabilities(plan, one_hot, propensity)
    return RobinsonProblem(plan, plan.data.y, np.ones(len(y)), probabilities, [x[:, 0]])


@pytest.mark.parametrize("true_slope", [-1, 0, 0.3, 1])
def test_shrunk_slope_equals_the_numerically_integrated_posterior_mean(true_slope):
    x, y = X[:, 1], true_slope * X[:, 1] + 3 * X[:, 2]
    estimate = x @ y / (x @ x)
    std_error = np.linalg.norm(x * (y - estimate * x) / (1 - x * x / (x @ x))) / (x @ x)
    grid, step = np.linspace(0, 4, 40_001, retstep=True)
    prior_density = norm.pdf(grid, 0.8, 0.3) / norm.cdf(0.8 / 0.3)
    slab = prior_density * norm.pdf(estimate, grid, std_error) * step
    spike = norm.pdf(estimate, 0, np.hypot(std_error, 0.04))
    slope = create_problem(X, Y, T).estimate_slope(x, y, SpikeAndSlabPrior(0.5, 0.8, 0.3))
    expected = (estimate > 0) * slab @ grid / (slab.sum() + spike)
    assert slope.value == pytest.approx(expected, rel=1e-2)


def test_overlap_factor_is_zero_for_heterogeneity_outside_the_overlap():
    propensity = np.where(X[:, 0] > 1, 0.999, 0.4)
    problem = create_problem(X, Y, T, np.column_stack([1 - propensity, propensity]))
    assert problem.compute_overlap_factor(X[:, 1], 1) == 1
    assert problem.compute_overlap_factor(X[:, 1] * (X[:, 0] > 1), 1) == 0


def test_calibration_corrects_intercepts_and_slopes_and_removes_spurious_heterogeneity():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(6000, 3)), rng.integers(0, 3, 6000)
    truth = x[:, [0]] + np.column_stack([0 * arm, 1 + x[:, 1], 2 + 0 * arm])
    problem = create_problem(x, truth[np.arange(6000), arm] + rng.normal(size=6000), arm)
    # The first predicted effect is shifted and halved, and the second is pure noise.
    scaling = problem.plan.scaling
    predicted = scaling.transform_outcome(
        x[:, [0]] + np.column_stack([0 * arm, 3 + x[:, 1] / 2, x[:, 2]])
    )
    fit = problem.calibrate(predicted, [predicted] * 5)
    assert_allclose(fit.calibration.slope, [[2, 0], [0, 0]], atol=0.15)
    assert_allclose(fit.effects, fit.calibration(subtract_control(predicted)))
    assert np.abs(fit.effects * scaling.outcome_scale - subtract_control(truth)).mean() < 0.08


def test_calibration_pools_the_heterogeneity_of_correlated_doses():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(6000, 4)), rng.integers(0, 4, 6000)
    truth = np.outer(x[:, 0], [0, 1, 2, 3])
    problem = create_problem(x, truth[np.arange(6000), arm] + rng.normal(size=6000), arm)
    noisy, scaling = truth + rng.normal(0, 0.4, truth.shape), problem.plan.scaling
    fit = problem.calibrate(
        scaling.transform_outcome(noisy), [scaling.transform_outcome(noisy)] * 5
    )
    errors = fit.effects * scaling.outcome_scale - subtract_control(truth)
    assert errors.std() < 0.75 * subtract_control(noisy - truth).std()


def test_composed_outcomes_have_the_given_mean_and_effects():
    propensity = softmax(X[:, :3], axis=1)
    outcomes = compose_outcomes(Y, X[:, 2:], propensity)
    assert_allclose((outcomes * propensity).sum(axis=1), Y)
    assert_allclose(subtract_control(outcomes), X[:, 2:])
