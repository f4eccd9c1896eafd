"""Simulated studies, and estimators that fit quickly because they stack only linear learners."""

from itertools import compress
from unittest.mock import patch

import numpy as np
import pandas as pd

import nnci
from nnci.estimators import fitting
from nnci.learners.library import LearnerLibrary
from nnci.nuisance.engine import cross_fit_nuisances
from tests.inference.generators import make_study


class LinearLibrary(LearnerLibrary):
    """The default library without its splines and boosted trees."""

    def select_learners(self, target, families):
        learners = super().select_learners(target, families)
        names = [type(getattr(learner, "classifier", learner)).__name__ for learner in learners]
        is_linear = [not name.startswith(("Spline", "Boosted")) for name in names]
        return list(compress(learners, is_linear))


def cross_fit_linear_nuisances(*args, library, **options):
    options["create_batched_learner"] = None
    return cross_fit_nuisances(
        *args, library=LinearLibrary(True, library.extra_learners), **options
    )


def use_linear_learners():
    """Return a context in which every estimator stacks only linear learners."""
    return patch.object(fitting, "cross_fit_nuisances", cross_fit_linear_nuisances)


def fit_linear_model(X, y, treatment, *, estimator=nnci.TARnet, **options):
    """Fit with linear learners. ``options`` may be for the constructor or for ``fit``."""
    model = estimator(drop_missing=True, random_state=0, n_threads=1)
    model.set_params(**{name: options.pop(name) for name in options.keys() & model.get_params()})
    with use_linear_learners():
        return model.fit(X, y, treatment=treatment, **options)


def make_observational_study(n=1000, names=("severity", "age", "income", "noise"), **design):
    x, rows = make_study(n, **design)
    return (
        pd.DataFrame(x, columns=names),
        pd.Series(rows.y, name="recovery"),
        pd.Series(rows.treatment, name="therapy"),
    )


def make_two_arm_trial(n=900):
    X, y, arm = make_trial(n, effects=(0, 1))
    return X, y, arm == "b"


def make_trial(n=900, seed=0, effects=(0, 1, 2)):
    """Return X, y and a randomized treatment whose arms are "a", "b" and so on."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["age", "noise"])
    arm = rng.integers(len(effects), size=n)
    y = X.age + np.take(effects, arm) + rng.normal(size=n)
    return X, y.rename("recovery"), pd.Series(np.take(list("abcde"), arm), name="drug")
