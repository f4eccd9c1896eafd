"""Coverage of matching's 95% confidence intervals for the population's effect."""

import os
from functools import cache

import numpy as np
import pytest
from scipy.special import expit

import nnci

DRAWS = int(os.environ.get("DRAWS", 1000))
pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")


def make_linear(rng, n):
    x = rng.normal(size=(n, 4))
    return x, x[:, :2].sum(axis=1) / 2 - 1.2, x @ [1, 0.5, 0.5, 0], 1 + x[:, 0] / 2, 1


def make_curved(rng, n):
    x = rng.uniform(-2, 2, (n, 3))
    base = np.sin(1.5 * x[:, 0]) + x[:, 1] ** 2 / 2 + x[:, 0] * x[:, 2] / 3
    return x, x[:, :2].sum(axis=1) / 2 - 1.2, base, 1 + x[:, 1], np.exp(x[:, 0] / 3)


def make_wide(rng, n):
    x = rng.normal(size=(n, 15))
    return x, 0.3 * x[:, :5].sum(axis=1) - 1.2, x[:, :10].sum(axis=1) / 3, 1 + x[:, 0] / 2, 1


def make_predictable(rng, n):
    """The covariates explain 94% of the outcome."""
    x, logit, _, effect, _ = make_wide(rng, n)
    return x, logit, x.sum(axis=1), effect, 1


def make_discrete(rng, n):
    x = np.column_stack([rng.integers(2, size=(n, 3)), rng.integers(5, size=n)]).astype(float)
    return x, x @ [0.8, -0.5, 0, 0.2] - 1.7, x @ [1, 1, 0.5, 0.3], 1 + x[:, 0], 1


def make_binary(rng, n):
    x, logit, base, _, _ = make_linear(rng, n)
    return x, logit, expit(base / 2 - 1), expit(base / 2 - 0.5) - expit(base / 2 - 1), None


DESIGNS = {
    "linear, 1,000 x 4": (make_linear, 1000),
    "linear, 150 x 4": (make_linear, 150),
    "curved, heteroscedastic, 1,000 x 3": (make_curved, 1000),
    "wide, 1,000 x 15": (make_wide, 1000),
    "predictable, 1,000 x 15": (make_predictable, 1000),
    "discrete, 1,000 x 4": (make_discrete, 1000),
    "binary, 1,000 x 4": (make_binary, 1000),
}
# The arguments of match, and those of ate.
METHODS = {
    "default": ({}, {}),
    "residual": ({}, {"local_variance": "residual"}),
    "all, k=4": ({"population": "all", "k": 4}, {}),
    "greedy": ({"replace": False}, {}),
    "propensity": ({"distance": "propensity"}, {}),
    "propensity, greedy": ({"distance": "propensity", "replace": False}, {}),
    "propensity, uncorrected": ({"distance": "propensity"}, {"bias_correction": False}),
    "the same, all": ({"distance": "propensity", "population": "all"}, {"bias_correction": False}),
}


@cache
def compute_true_effect(design, population):
    _, logit, _, effect, _ = design(np.random.default_rng(0), 1_000_000)
    return np.average(effect, weights=expit(logit) if population == "treated" else None)


def draw_sample(design, n, seed):
    rng = np.random.default_rng([1, seed])
    x, logit, base, effect, noise = design(rng, n)
    treated = rng.random(n) < expit(logit)
    mean = base + treated * effect
    return x, treated, rng.random(n) < mean if noise is None else rng.normal(mean, noise)


@pytest.mark.parametrize("name", DESIGNS)
def test_intervals_cover(report, name):
    design, n = DESIGNS[name]
    covered_counts = dict.fromkeys(METHODS, 0)
    for seed in range(DRAWS):
        x, treated, y = draw_sample(design, n, seed)
        for method, (settings, options) in METHODS.items():
            low, high = nnci.match(x, treatment=treated, **settings).ate(y, **options).interval
            covered_counts[method] += (
                low <= compute_true_effect(design, settings.get("population", "treated")) <= high
            )
    coverages = {method: 100 * count / DRAWS for method, count in covered_counts.items()}
    report(
        "Coverage (%)",
        design=name,
        **{key: f"{coverage:.1f}" for key, coverage in coverages.items()},
    )
    assert min(coverages.values()) >= 92, coverages
    too_wide = {method for method, coverage in coverages.items() if coverage > 98}
    if design is make_predictable and too_wide and too_wide <= {"default", "all, k=4"}:
        pytest.xfail("Local variances of the outcome, as R's Matching has them, are too large.")
    assert not too_wide, coverages
