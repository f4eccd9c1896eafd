"""Seeded tables from distributions on which approximate searches fail."""

import numpy as np


def _make_far_clusters(rng, n, d):
    return rng.normal(size=(n, d)) + 1e7 * rng.normal(size=(3, d))[rng.integers(3, size=n)]


def _make_near_ties(rng, n, d):
    return rng.integers(3, size=(n, d)) + 1e-9 * rng.normal(size=(n, d))


def _make_outlier(rng, n, d):
    X = rng.normal(size=(n, d))
    X[n // 2] = 1e12
    return X


def _make_mostly_binary(rng, n, d):
    """Return binary rows that tie at distance 1, with near-ties in the first columns."""
    X = (rng.random((n, d)) < 0.3).astype(float)
    X[:, : d // 8 + 1] *= 1 + rng.choice([0, 1e-12, -1e-12, 1e-6, -1e-4, -0.5], (n, d // 8 + 1))
    return X


def _make_sentinel_generator(get_fraction, sentinels):
    def generate_rows(rng, n, d):
        X = rng.normal(size=(n, d))
        is_sentinel = rng.random((n, d)) < get_fraction(d)
        return np.where(is_sentinel, rng.choice(sentinels, d), X)

    return generate_rows


DISTRIBUTIONS = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "duplicates": lambda rng, n, d: rng.normal(size=(n // 3, d))[rng.integers(n // 3, size=n)],
    "few values": lambda rng, n, d: rng.normal(size=(4, d))[rng.integers(4, size=n)],
    "integer grid": lambda rng, n, d: rng.integers(-3, 4, size=(n, d)).astype(float),
    "tenths": lambda rng, n, d: rng.integers(30, size=(n, d)) / 10,
    "binary": lambda rng, n, d: (rng.random((n, d)) < 0.3).astype(float),
    "offset": lambda rng, n, d: 1e9 + rng.normal(size=(n, d)),
    "scales": lambda rng, n, d: rng.normal(size=(n, d)) * np.logspace(-6, 6, d),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "sorted": lambda rng, n, d: np.sort(rng.normal(size=(n, d)), axis=0),
    "far clusters": _make_far_clusters,
    "near ties": _make_near_ties,
    "outlier": _make_outlier,
    "skewed": lambda rng, n, d: rng.lognormal(size=(n, d)),
    "counts": lambda rng, n, d: rng.poisson(2, (n, d)) * rng.choice([1.0, 1, 1, 40], d),
    "mostly binary": _make_mostly_binary,
    "one sentinel": _make_sentinel_generator(lambda d: 0.5 * (np.arange(d) == d // 2), [1e9]),
    "many sentinels": _make_sentinel_generator(lambda d: 0.15, [1e9, -1e9, 999_999_999, 3e7]),
}


def make_table(distribution="gaussian", n=300, d=5, seed=0, treated_fraction=0.4):
    """Return covariates, outcomes and a binary treatment."""
    rng = np.random.default_rng(seed)
    treatment = rng.permutation(n) < treated_fraction * n
    return DISTRIBUTIONS[distribution](rng, n, d), rng.normal(size=n), treatment


def make_arms(n, n_arms, seed=0):
    """Return integer codes for arms of unequal sizes, with a random arm as the largest."""
    rng = np.random.default_rng(seed)
    cycle = np.repeat(rng.permutation(n_arms), 2 + np.arange(n_arms) % 3)
    return rng.permutation(np.resize(cycle, n))
