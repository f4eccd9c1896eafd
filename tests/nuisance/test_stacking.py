import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from nnci.hyperparameters import MAX_LOGIT_WEIGHT
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.stacking import LogLoss, NonNegative, Simplex, SquaredLoss, fit_stack
from tests.estimators.studies import X


def test_simplex_weights_have_less_loss_than_any_random_mixture():
    errors = np.random.default_rng(0).normal(size=(3, 40)) * [[1], [2], [1.5]] + X[:40, 0]
    weights = fit_stack(errors.T, SquaredLoss(np.zeros(40), np.ones(40)), Simplex()).weights
    mixtures = np.random.default_rng(1).dirichlet([0.5] * 3, 5000)
    assert weights.sum() == pytest.approx(1)
    assert np.sum((weights @ errors) ** 2) <= np.sum((mixtures @ errors) ** 2, axis=1).min()


def test_non_negative_constraint_applies_to_the_predictions_and_not_the_free_columns():
    y = 2 * X[:, 0] - X[:, 1] - 3 * X[:, 2]
    stack = fit_stack(X[:, :2], SquaredLoss(y, np.ones(300), X[:, 2:3]), NonNegative())
    expected = np.linalg.lstsq(X[:, [0, 2]], y)[0]
    assert_allclose([*stack.weights, *stack.coefficients], [expected[0], 0, expected[1]])
    assert_allclose(stack.residuals, y - X[:, [0, 2]] @ expected)


def test_log_loss_stack_recovers_the_true_logits_of_three_classes():
    rng, row_count = np.random.default_rng(0), 20_000
    logits, noise = rng.normal(size=(2, row_count, 2))
    intercepts = np.array([0.5, -1])
    probabilities = softmax(np.column_stack([np.zeros(row_count), logits + intercepts]), axis=1)
    one_hot = rng.multinomial(1, probabilities) > 0
    loss = LogLoss(one_hot, np.ones(row_count), FixedEffects.create_empty(row_count))
    stack = fit_stack(np.array([2 * logits, noise, -logits]), loss, NonNegative(MAX_LOGIT_WEIGHT))
    assert_allclose(stack.weights @ [[2, 0], [0, 1], [-1, 0]], [1, 0], atol=0.04)
    assert_allclose(stack.coefficients, intercepts, atol=0.06)
    assert stack.weights.min() >= 0
