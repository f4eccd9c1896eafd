"""The simulated studies and the estimator that the policy tests share."""

from unittest.mock import patch

import numpy as np
import pandas as pd

import nnci
from nnci.learners.library import LearnerLibrary
from tests.inference.generators import make_study


def use_linear_learners():
    """Return a patch that omits the splines and boosted trees, which take most of a fit's time."""
    select_all = LearnerLibrary.select_learners

    def select_linear(library, *arguments):
        learners = select_all(library, *arguments)
        return [x for x in learners if not type(x).__name__.startswith(("Spline", "Boosted"))]

    return patch.object(LearnerLibrary, "select_learners", select_linear)


def fit_model(X, y, treatment, *, control=None, **columns):
    """Fit an estimator that has only linear learners."""
    model = nnci.StackedLearner(control=control, drop_missing=True, random_state=0, n_threads=1)
    with use_linear_learners():
        return model.fit(X, y, treatment=treatment, **columns)


def make_observational_study(n_rows=1000, **design):
    """Return X, y and the treatment. By default the effect is 2 + age."""
    x, cross_fit = make_study(n_rows, **design)
    X = pd.DataFrame(x, columns=["severity", "age", "income", "noise"])
    return (
        X,
        pd.Series(cross_fit.y, name="recovery"),
        pd.Series(cross_fit.treatment, name="therapy"),
    )


def make_trial(n_rows=900, seed=0, effects=(0, 1, 2)):
    """Return X, y and the randomized arms "a", "b" and so on, which have constant `effects`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["age", "noise"])
    arm = rng.integers(len(effects), size=n_rows)
    y = X.age + np.take(effects, arm) + rng.normal(size=n_rows)
    return X, y.rename("recovery"), pd.Series(np.take(list("abcde"), arm), name="drug")


def make_discrete_trial(n_rows=1200, effects=(-0.5, 2), seed=0):
    """Return the arguments of a fit with six covariate patterns. `effects` is indexed by member."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"member": np.arange(n_rows) % 2, "zone": rng.choice(["n", "e", "w"], n_rows)})
    treatment = rng.integers(2, size=n_rows)
    y = treatment * np.take(effects, X.member) + rng.normal(size=n_rows)
    return {"X": X, "y": y, "treatment": treatment, "propensity": "randomized"}
