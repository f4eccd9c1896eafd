from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nnci.inference.covariates import decode_covariates
from nnci.inputs import CovariateEncoder
from nnci.report.positivity_search import find_positivity_violations
from tests.inference.generators import make_study

ROW_COUNT = 3000


def make_covariates(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 90, ROW_COUNT),
            "lesions": rng.poisson(1, ROW_COUNT),
            "region": rng.choice(["north", "south", "east", "west"], ROW_COUNT),
            "clinic": [f"c{code}" for code in rng.integers(150, size=ROW_COUNT)],
            "score": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, rng.normal(size=ROW_COUNT)),
        }
    )


def search_subgroups(X, treatment):
    encoder = CovariateEncoder().fit(X)
    cross_fit = replace(make_study(ROW_COUNT)[1], treatment=np.asarray(treatment))
    covariates = decode_covariates(encoder, encoder.transform(X))
    return find_positivity_violations(cross_fit, 1, covariates)


def draw_treatment(seed=1):
    return np.random.default_rng(seed).random(ROW_COUNT) < 0.5


@pytest.mark.parametrize(
    ("expression", "expected_conditions"),
    [
        ("lesions == 0", {"lesions <= 0"}),
        ("region == 'west'", {"region is west"}),
        ("score != score", {"score is missing"}),
        ("lesions > 1 and region == 'east'", {"lesions > 1", "region is east"}),
    ],
)
@pytest.mark.parametrize("absent_arm", ["treated", "control"])
def test_subgroup_without_an_arm_is_named(expression, expected_conditions, absent_arm):
    X = make_covariates()
    in_subgroup = X.eval(expression)
    treatment = np.where(in_subgroup, absent_arm == "control", draw_treatment())
    (violation,) = search_subgroups(X, treatment)
    assert set(violation.rule.split(" and ")) == expected_conditions
    assert (violation.absent_arm, violation.n_in_arm) == (absent_arm, 0)
    assert violation.n_rows == in_subgroup.sum()


@pytest.mark.parametrize("seed", range(5))
def test_random_assignment_has_no_violation(seed):
    assert not search_subgroups(make_covariates(seed), draw_treatment(seed + 100))


def test_small_cells_of_the_subgroup_are_suppressed():
    X = make_covariates()
    treatment = draw_treatment() & (X.lesions > 0)
    treatment[X.index[X.lesions == 0][:2]] = True
    (violation,) = search_subgroups(X, treatment)
    assert (violation.rule, violation.n_in_arm) == ("lesions <= 0", "fewer than 5")
    assert violation.n_rows.startswith("about")


def test_rare_levels_are_never_named():
    X = make_covariates()
    X["clinic"] = [f"c{min(index // 4, 100)}" for index in X.index]
    violations = search_subgroups(X, draw_treatment() & (X.index >= 400))
    assert not any("clinic" in violation.rule for violation in violations)
