"""Seeded studies, in which column 0 has three values and the effect is 1."""

import numpy as np

GENERATORS = {
    "continuous": lambda rng, n: rng.normal(size=(n, 3)),
    "grid": lambda rng, n: rng.integers(4, size=(n, 2)).astype(float),
    "tenths": lambda rng, n: 100 + rng.integers(40, size=(n, 1)) * 0.1,
    "one-hot": lambda rng, n: np.c_[np.eye(3)[rng.integers(3, size=n)], rng.integers(9, size=n)],
    "collinear": lambda rng, n: rng.normal(size=(n, 2)) @ [[1, 0, 3], [0, 1, -2]],
}


def make_study(kind="continuous", n=240, seed=0, treated_fraction=0.3):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(3, size=n), GENERATORS[kind](rng, n)])
    score = (X[:, -1] - X[:, -1].mean()) / X[:, -1].std()
    t = rng.random(n) < treated_fraction + 0.15 * np.tanh(score)
    return X, t, X[:, 0] + score + t + rng.normal(size=n)
