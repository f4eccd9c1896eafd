"""A small generated study, and estimators fitted to it with few epochs."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit

import nnci
from nnci.estimators import MODELS

RECIPES = ("auto", "paper")
NETWORK_MODELS = [name for name, model_type in MODELS.items() if model_type.family]

parametrize_recipe = pytest.mark.parametrize("recipe", RECIPES)


def make_study(row_count=300, seed=0):
    """Return `X`, `y`, the treatment and the true CATE, whose population mean is 2."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    treatment = (rng.random(row_count) < expit(X[:, 0])).astype(int)
    effect = 2 + X[:, 1]
    return X, 2 * X[:, 0] + treatment * effect + rng.normal(0, 0.5, row_count), treatment, effect


X, Y, T, EFFECT = make_study()


def fit_model(
    recipe, X=X, y=Y, treatment=T, model_type=nnci.NNDragonnet, fit_arguments=None, **parameters
):
    parameters = {"epochs": 40 if recipe == "auto" else 8, "random_state": 0} | parameters
    return model_type(recipe, **parameters).fit(X, y, treatment=treatment, **(fit_arguments or {}))


def fit_stacked(X=X, y=Y, treatment=T, fit_arguments=None, **parameters):
    """Fit a `StackedLearner`, which needs no TensorFlow."""
    return fit_model("auto", X, y, treatment, nnci.StackedLearner, fit_arguments, **parameters)


def get_fitted_model(recipe, name="NN-Dragonnet"):
    """Return a fit to `X`, `Y` and `T` that the tests share. Don't modify it."""
    return _fit_cached(recipe, name)


@cache
def _fit_cached(recipe, name):
    return fit_model(recipe, model_type=MODELS[name])


def compute_root_pehe(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def is_within_sampling_error(estimate, truth):
    """Return whether `truth` is within 1.4 half-widths of the 95% interval from the estimate."""
    low, high = estimate.interval
    return abs(estimate.value - truth) < 0.7 * (high - low)
