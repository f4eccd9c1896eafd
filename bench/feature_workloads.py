"""The tables that the feature benchmark times."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from nnci import datasets

METRICS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}


@dataclass(frozen=True)
class Workload:
    X: np.ndarray
    y: np.ndarray
    treatment: np.ndarray
    k: int = 11
    subsample: int | None = None
    n_arms: int = 2


def make_workload(X, treated_fraction=0.5, **settings):
    rng = np.random.default_rng(1)
    return Workload(X, rng.normal(size=len(X)), rng.random(len(X)) < treated_fraction, **settings)


def make_five_arm_workload(X):
    rng = np.random.default_rng(1)
    y, treatment = rng.normal(size=len(X)), rng.choice(5, len(X), p=[0.4, 0.2, 0.2, 0.1, 0.1])
    return Workload(X, y, treatment, n_arms=5)


def make_dataset_workload(dataset):
    """One-hot encode the text columns, and standardise the non-binary ones."""
    X = np.ascontiguousarray(pd.get_dummies(dataset.X), dtype=float)
    continuous = [len(np.unique(column)) > 2 for column in X.T]
    X = np.where(continuous, (X - X.mean(axis=0)) / np.where(continuous, X.std(axis=0), 1), X)
    return Workload(X, np.asarray(dataset.y, dtype=float), np.asarray(dataset.treatment) == 1)


def make_gaussian(n, d):
    return np.random.default_rng(0).normal(size=(n, d))


def make_clusters(rng):
    return 10 * rng.normal(size=(30, 25))[rng.integers(30, size=30_000)] + make_gaussian(30_000, 25)


def sort_by_first_column(X):
    return X[np.argsort(X[:, 0])]


def make_binary(rng, n, d):
    return (rng.random((n, d)) < rng.uniform(0.05, 0.5, d)).astype(float)


def make_mostly_binary(rng, n, d):
    return np.hstack([make_gaussian(n, d // 10), make_binary(rng, n, d - d // 10)])


def make_one_hot(rng, n, d):
    """Return one-hot encodings of ten-level factors with unequal level frequencies."""
    levels = [rng.choice(10, n, p=rng.dirichlet(np.ones(10))) for _ in range(d // 10)]
    return np.hstack([np.eye(10)[level] for level in levels])


def make_mixed(rng, n, d):
    """Return equal numbers of Gaussian, lognormal, count, binary and one-hot columns."""
    size = (n, d // 5)
    numeric_blocks = [make_gaussian(*size), rng.lognormal(size=size), rng.poisson(2, size)]
    return np.hstack([*numeric_blocks, make_binary(rng, *size), make_one_hot(rng, *size)])


def make_sentinel_table(rng):
    X = make_gaussian(30_000, 25)
    X[rng.random(len(X)) < 0.5, 3] = 1e9
    return X


WORKLOADS = {
    "ihdp": lambda rng: make_dataset_workload(datasets.load_ihdp(1)),
    "acic2018": lambda rng: make_dataset_workload(datasets.load_acic2018(1, size=10_000)),
    "5000x1000": lambda rng: make_workload(make_gaussian(5_000, 1_000)),
    "30000x25": lambda rng: make_workload(make_gaussian(30_000, 25)),
    "50000x8": lambda rng: make_workload(make_gaussian(50_000, 8)),
    "acic2016": lambda rng: make_dataset_workload(datasets.load_acic2016(1)),
    "twins": lambda rng: make_dataset_workload(datasets.load_twins()),
    "1000000x1": lambda rng: make_workload(make_gaussian(1_000_000, 1)),
    "200000x2": lambda rng: make_workload(make_gaussian(200_000, 2)),
    "100000x4": lambda rng: make_workload(make_gaussian(100_000, 4)),
    "binary": lambda rng: make_workload(rng.integers(2, size=(50_000, 12)).astype(float)),
    "few_values": lambda rng: make_workload(rng.integers(3, size=(200_000, 2)).astype(float)),
    "rare_arm": lambda rng: make_workload(make_gaussian(30_000, 25), treated_fraction=0.01),
    "clustered": lambda rng: make_workload(make_clusters(rng)),
    "heavy_tails": lambda rng: make_workload(rng.standard_cauchy((30_000, 25))),
    "sorted": lambda rng: make_workload(sort_by_first_column(make_gaussian(30_000, 25))),
    "offset": lambda rng: make_workload(1e9 + make_gaussian(30_000, 25)),
    "k1": lambda rng: make_workload(make_gaussian(30_000, 25), k=1),
    "k100": lambda rng: make_workload(make_gaussian(30_000, 25), k=100),
    "subsampled": lambda rng: make_workload(make_gaussian(1_000_000, 25), subsample=2_000),
    "lognormal_30": lambda rng: make_workload(rng.lognormal(size=(20_000, 30))),
    "lognormal_100": lambda rng: make_workload(rng.lognormal(size=(8_000, 100))),
    "lognormal_310": lambda rng: make_workload(rng.lognormal(size=(4_000, 310))),
    "mixed_50": lambda rng: make_workload(make_mixed(rng, 10_000, 50)),
    "mixed_200": lambda rng: make_workload(make_mixed(rng, 6_000, 200)),
    "one_hot_60": lambda rng: make_workload(make_one_hot(rng, 10_000, 60)),
    "one_hot_500": lambda rng: make_workload(make_one_hot(rng, 4_000, 500)),
    "mostly_binary_40": lambda rng: make_workload(make_mostly_binary(rng, 10_000, 40)),
    "mostly_binary_150": lambda rng: make_workload(make_mostly_binary(rng, 6_000, 150)),
    "binary_100": lambda rng: make_workload(make_binary(rng, 8_000, 100)),
    "five_arms_30": lambda rng: make_five_arm_workload(make_gaussian(15_000, 30)),
    "five_arms_mixed_400": lambda rng: make_five_arm_workload(make_mixed(rng, 5_000, 400)),
    "sentinel": lambda rng: make_workload(make_sentinel_table(rng)),
}
# The workloads' titles in docs/search-speed.md. A workload without a title is Gaussian.
TITLES = {
    "ihdp": "IHDP",
    "acic2018": "ACIC 2018",
    "acic2016": "ACIC 2016 one-hot",
    "twins": "Twins",
    "binary": "Binary",
    "few_values": "9 distinct rows",
    "rare_arm": "1% treated",
    "clustered": "30 clusters",
    "heavy_tails": "Cauchy tails",
    "sorted": "Sorted along a column",
    "offset": "Offset by 1e9",
    "k1": "k = 1",
    "k100": "k = 100",
    "subsampled": "`subsample=2000`",
    "lognormal": "Lognormal",
    "mixed": "Mixed",
    "one_hot": "One-hot",
    "mostly_binary": "Mostly 0/1",
    "five_arms": "Five arms",
    "five_arms_mixed": "Five arms, mixed",
    "sentinel": "A sentinel of 1e9 in half the rows",
}
# Duplicate rows are merged into one point, so these workloads mainly time deduplication.
FEW_DISTINCT_ROWS = ("binary", "few_values")


@lru_cache(maxsize=1)
def load_workload(name):
    return WORKLOADS[name](np.random.default_rng(2))


def format_label(name):
    title = TITLES.get(re.sub(r"_\d+$", "", name))
    shape = "{:,} × {:,}".format(*load_workload(name).X.shape)  # noqa: RUF001
    return f"{title}, {shape}" if title else shape
