"""Tables for timing matching."""

import numpy as np
from scipy.special import expit


def make_gaussian(n, d=15, intercept=-1.0, strength=0.3):
    """About 28% treated; with an ``intercept`` of 0, controls are as scarce as the treated."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    treated = rng.random(n) < expit(intercept + strength * X[:, :5].sum(axis=1))
    return X, treated, X.sum(axis=1) / 3 + treated + rng.normal(size=n)


def make_binary(n):
    X, treated, y = make_gaussian(n, 8)
    return (X > 0).astype(float), treated, y


def make_small_strata(n):
    """Column 0 puts the rows in strata of about ten."""
    X, treated, y = make_gaussian(n, 5)
    X[:, 0] = np.random.default_rng(1).integers(n // 10, size=n)
    return X, treated, y
