"""Fixed effects, and the choice of the covariates that get them."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnci.exceptions import NotEstimableError
from nnci.inputs import check_training_data
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.folds import get_fold_clusters
from nnci.nuisance.strata import select_stratum_covariates

RNG = np.random.default_rng(0)
ROWS = np.arange(1200)
Y, T = RNG.normal(size=1200), RNG.random(1200) < 0.5


def test_demeaning_by_crossed_factors_equals_regression_on_dummy_columns():
    strata, weights = RNG.integers(0, [30, 12], (300, 2)), RNG.random(300) + 0.5
    dummies = np.hstack([np.eye(30)[strata[:, 0]], np.eye(12)[strata[:, 1]]])
    root_weights, y = np.sqrt(weights), Y[:300]
    fitted = dummies @ np.linalg.lstsq(dummies * root_weights[:, None], y * root_weights)[0]
    assert_allclose(FixedEffects(strata).demean(y, weights), y - fitted, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "treated_count", "tolerance"), [(2, 1, 2e-3), (3, 1, 0.04), (8, 3, 0.01)]
)
def test_conditional_probabilities_match_the_conditional_logit(size, treated_count, tolerance):
    logits = np.linspace(-0.8, 1.1, size)
    subsets = np.array([np.isin(range(size), c) for c in combinations(range(size), treated_count)])
    expected = np.average(subsets, axis=0, weights=np.exp(subsets @ logits))
    one_hot = np.column_stack([~subsets[0], subsets[0]])
    probabilities = FixedEffects(np.zeros((size, 1), int)).compute_conditional_probabilities(
        logits[:, None], one_hot, np.ones(size)
    )
    assert_allclose(probabilities[:, 1], expected, atol=tolerance)


def select_stratum_names(column, groups=None, treatment=T):
    X = pd.DataFrame({"z": column, "age": Y[::-1]})
    data = check_training_data(X, Y, treatment, groups=groups)
    return [covariate.name for covariate in select_stratum_covariates(data, 5)]


@pytest.mark.parametrize(
    ("column", "groups", "has_fixed_effects"),
    [
        (pd.Categorical(ROWS // 2), None, True),
        (pd.Categorical(ROWS // 30), None, True),
        (pd.Categorical(ROWS // 200), None, False),
        (pd.Categorical(ROWS // 200), ROWS // 200, True),
        (pd.Categorical(ROWS // 200), ROWS // 100, True),
        (pd.Categorical(ROWS // 200), ROWS // 4, False),
        (ROWS // 30 + 101, ROWS // 30, True),
        (ROWS // 30 + 101, None, False),
        (ROWS // 30 % 7, ROWS // 30, False),
        (np.sin(ROWS // 30), ROWS // 30, False),
    ],
)
def test_small_or_clustered_categories_get_fixed_effects(column, groups, has_fixed_effects):
    assert select_stratum_names(column, groups) == ["z"] * has_fixed_effects


def test_treatment_that_is_constant_within_strata_raises_with_a_remedy():
    stratum, treatment = ROWS // 30, T[ROWS // 30]
    with pytest.raises(NotEstimableError, match=r"'z'.*groups"):
        select_stratum_names(pd.Categorical(stratum), stratum, treatment)
    # A cluster's size also differs between clusters, but is an ordinary covariate.
    assert select_stratum_names(stratum**2 + 100, stratum, treatment) == []


def test_small_strata_stay_in_one_fold_and_large_strata_are_split():
    stratum = np.append(ROWS[:100] // 2, np.full(100, 50))
    fixed_effects = FixedEffects(stratum[:, None])
    for groups in (None, stratum):
        sizes = np.bincount(get_fold_clusters(fixed_effects, groups))
        assert sizes[sizes > 0].tolist() == [2] * 50 + [1] * 100
    families = ROWS[:200] // 4
    assert_array_equal(get_fold_clusters(fixed_effects, families), families)
