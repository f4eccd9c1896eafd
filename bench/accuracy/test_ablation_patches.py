"""Each patch in `ablations.py` changes a small fit. Run this before the long ablations."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit

import nnci
from bench.accuracy.ablations import (
    NETWORK_ABLATIONS,
    NETWORKS_ONLY,
    NO_EXTRAPOLATION_ERROR,
    RECIPE_ABLATIONS,
    Ablation,
    LearnerCache,
    apply_patches,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.random((1000, 3))
TREATMENT = RNG.random(len(X)) < expit(3 * X[:, 2] + 2 * (X[:, 0] > 0.5) * (X[:, 1] > 0.5) - 2)
# A learner of zero ensemble weight has no effect, so the outcomes favour different learners.
OUTCOMES = {
    "skewed": np.exp(X[:, 0] + (X[:, 1] > 0.5) + TREATMENT * X[:, 2])
    * RNG.lognormal(0, 0.15 + 0.6 * TREATMENT * X[:, 2]),
    "local": np.sin(14 * X[:, :2].sum(axis=1)) + RNG.normal(TREATMENT * X[:, 2], 0.2),
    "linear": X.sum(axis=1) * (1 + TREATMENT) + 0.3 * RNG.standard_t(2.5, len(X)),
}
LEARNER_CACHES = {outcome: LearnerCache() for outcome in OUTCOMES}


def fit_model(outcome, patches):
    with apply_patches(patches):
        model = nnci.NNDragonnet(random_state=0, epochs=8)
        return model.fit(X, OUTCOMES[outcome], treatment=TREATMENT)


def fit_with_cache(outcome, ablation):
    cache_patches = LEARNER_CACHES[outcome].create_patches(ablation.changed_learners)
    return fit_model(outcome, [*ablation.patches, *cache_patches])


@cache
def fit_baseline(outcome):
    return fit_with_cache(outcome, Ablation())


@cache
def fit_networks_only():
    return fit_model("local", NETWORKS_ONLY)


def have_equal_effects(model, other_model):
    return np.array_equal(model.effect(X), other_model.effect(X))


def test_cached_fit_equals_an_uncached_fit():
    assert have_equal_effects(fit_baseline("local"), fit_with_cache("local", Ablation()))
    assert have_equal_effects(fit_baseline("local"), fit_model("local", []))


@pytest.mark.parametrize("component", RECIPE_ABLATIONS)
def test_recipe_ablation_changes_the_effects_for_some_outcome(component):
    ablation = RECIPE_ABLATIONS[component]
    assert not all(
        have_equal_effects(fit_baseline(outcome), fit_with_cache(outcome, ablation))
        for outcome in OUTCOMES
    )


def test_networks_only_fit_is_deterministic_and_differs_from_the_baseline():
    assert have_equal_effects(fit_networks_only(), fit_model("local", NETWORKS_ONLY))
    assert not have_equal_effects(fit_networks_only(), fit_baseline("local"))


@pytest.mark.parametrize("technique", NETWORK_ABLATIONS)
def test_network_ablation_changes_the_effects(technique):
    model = fit_model("local", [*NETWORKS_ONLY, *NETWORK_ABLATIONS[technique]])
    assert not have_equal_effects(model, fit_networks_only())


def test_removing_the_extrapolation_error_narrows_intervals():
    model, distant_rows = fit_baseline("skewed"), X[:20] + 2
    low, high = model.effect_interval(distant_rows)
    with apply_patches(NO_EXTRAPOLATION_ERROR):
        narrow_low, narrow_high = model.effect_interval(distant_rows)
    assert (narrow_high - narrow_low < high - low).all()
