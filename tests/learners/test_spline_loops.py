"""The compiled spline loops, compared with a NumPy reference and with the sampler's prior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnci.learners.splines import _splines
from nnci.learners.splines._splines import Move, Shape
from nnci.learners.splines.terms import KNOT_COUNT, SplineInputs

CONTRASTS = np.array([[1, 1], [1, 0], [0, 1], [-0.5, 0.5]])


def make_inputs(x):
    knots = np.quantile(x, np.linspace(0.01, 0.99, KNOT_COUNT), axis=0).T + 0.01
    return SplineInputs(
        np.ascontiguousarray(x.T), np.ascontiguousarray(knots), np.uint8([0, 0, 1, 0])
    )


def compute_smoothstep(v):
    v = (v + 0.5).clip(0, 1)
    return 3 * v**2 - 2 * v**3


def compute_reference_factor(inputs, column, shape, knot_index):
    x, name = inputs.x[column], Shape(shape).name
    v = (x - inputs.knots[column, knot_index]) * (1 if shape % 2 == 0 else -1)
    if name in ("ABSENT", "LINEAR"):
        return x if name == "LINEAR" else np.ones(len(x))
    return {
        "SQUARE": v**2 / 2,
        "BUMP": (1 - (v / 2) ** 2).clip(0) ** 3,
        "HINGE": v.clip(0),
        "STEP": v > 0,
        "STEEP": compute_smoothstep(v / 1.5),
        "GENTLE": compute_smoothstep(v / 4),
    }["STEP" if inputs.is_binary[column] else name.split("_")[0]]


def compute_reference_products(inputs, terms):
    return np.array(
        [
            np.prod(
                [compute_reference_factor(inputs, *factor) for factor in term[:9].reshape(3, 3)],
                axis=0,
            )
            for term in terms
        ]
    )


def make_covariates(rng, row_count):
    return np.column_stack(
        [
            rng.normal(size=(row_count, 2)),
            rng.integers(2, size=row_count),
            rng.poisson(2, row_count),
        ]
    )


def make_random_terms(rng, count, contrast_count):
    index_limits = [4, len(Shape), KNOT_COUNT] * 3 + [contrast_count]
    terms = rng.integers(index_limits, size=(count, 10), dtype=np.int32)
    terms[:, 1] = terms[:, 1].clip(1)
    return terms


@pytest.mark.parametrize("row_count", [1, 17, 100])
def test_predictions_equal_the_reference(row_count):
    rng = np.random.default_rng(row_count)
    inputs, contrasts = make_inputs(make_covariates(rng, row_count)), CONTRASTS
    terms = make_random_terms(rng, 300, len(contrasts))
    products = compute_reference_products(inputs, terms)
    assert_allclose(_splines.compute_factor_products(*inputs, terms), products, atol=1e-12)

    coefficients, term_bounds = rng.normal(size=300), rng.uniform(0.5, 3, 300)
    clipped = products.clip(-term_bounds[:, None], term_bounds[:, None]) * coefficients[:, None]
    expected = [
        contrasts[terms[part, 9]].T @ clipped[part] for part in (slice(100), slice(100, 300))
    ]
    actual = _splines.predict(
        *inputs, terms, coefficients, term_bounds, np.int32([100, 200]), contrasts
    )
    assert_allclose(actual, expected, atol=1e-10)


class Sampler:
    """A `Posterior` initialized with an intercept, and the arrays that it modifies in place."""

    def __init__(self, rng, row_count, precision, capacity=40):
        x, self.rng = make_covariates(rng, row_count), rng
        self.inputs, root_precision = make_inputs(x), np.sqrt(precision)
        self.contrasts = (
            np.ascontiguousarray(CONTRASTS[:, rng.integers(2, size=row_count)]) * root_precision
        )
        self.target = (
            x[:, 0] * x[:, 2] + np.sin(2 * x[:, 1]) + rng.normal(size=row_count)
        ) * root_precision
        self.terms, self.variances = np.zeros((capacity, 10), np.int32), np.ones(capacity)
        self.basis, self.mean = np.full((capacity, row_count), root_precision), np.zeros(capacity)
        self.covariance = np.zeros((capacity, capacity))
        self.covariance[0, 0] = 1 / (row_count * precision + 1)
        self.mean[0] = self.covariance[0, 0] * root_precision * self.target.sum()
        state = (self.terms, self.variances, self.basis, self.mean, self.covariance)
        self.posterior = _splines.Posterior(self.inputs, *state, self.contrasts, self.target, 1, 1)

    def attempt_moves(self, count, rates):
        rng, proposals = self.rng, make_random_terms(self.rng, count, 3)
        proposals[:, 9] = (proposals[:, 9] + 1) * (rng.random(count) < 0.5)
        moves = rng.integers(Move.GREEDY_BIRTH, size=count, dtype=np.int32)
        proposals[moves == Move.SHIFT_KNOT, 2] -= KNOT_COUNT // 2
        variances, uniforms = rng.uniform(0.1, 2, count), rng.random((count, 3))
        self.posterior.attempt_moves(
            moves, proposals, variances, uniforms, -rng.exponential(size=count), rates
        )
        return self.terms[: self.posterior.size]


@pytest.mark.parametrize(("seed", "capacity"), [(0, 40), (1, 40), (2, 5)])
def test_rank_one_updates_match_the_directly_computed_posterior(seed, capacity):
    sampler = Sampler(np.random.default_rng(seed), 150, precision=1, capacity=capacity)
    terms = sampler.attempt_moves(3000, np.array([6.0, 3.0]))
    size = len(terms)
    assert size > 3
    basis = compute_reference_products(sampler.inputs, terms) * sampler.contrasts[terms[:, 9]]
    covariance = np.linalg.inv(basis @ basis.T + np.diag(1 / sampler.variances[:size]))
    assert_allclose(sampler.basis[:size], basis, atol=1e-12)
    assert_allclose(sampler.covariance[:size, :size], covariance, atol=1e-7)
    assert_allclose(sampler.mean[:size], covariance @ basis @ sampler.target, atol=1e-7)


def test_term_counts_follow_the_poisson_prior_under_a_flat_likelihood():
    sampler, rates = Sampler(np.random.default_rng(0), 16, precision=1e-14), np.array([5.0, 1.5])
    counts = np.array(
        [np.bincount(sampler.attempt_moves(100, rates)[1:, 9] > 0, None, 2) for _ in range(3000)]
    )
    assert_allclose(counts.mean(axis=0), rates, rtol=0.07)
    assert_allclose(counts.var(axis=0), rates, rtol=0.15)
