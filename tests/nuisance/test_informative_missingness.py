"""Missingness in a categorical covariate, however its missing values are spelled."""

import numpy as np
import pandas as pd
import pytest

from nnci.inference import randomization_check
from nnci.inputs import check_training_data
from nnci.nuisance.informative_missingness import find_informative_missingness

ROW_COUNT = 2000


def make_trial(marker, arm_slope, outcome_slope):
    rng = np.random.default_rng(1)
    stage, treatment = rng.integers(0, 3, ROW_COUNT), rng.integers(0, 2, ROW_COUNT)
    frailty, noise = rng.normal(size=(2, ROW_COUNT))
    labels = np.array(["I", "II", "III"], object)[stage]
    labels[arm_slope * treatment + outcome_slope * frailty + noise > 1] = marker
    X = pd.DataFrame({"stage": labels, "age": rng.normal(size=ROW_COUNT)})
    return check_training_data(X, stage + frailty, treatment, propensity=0.5)


@pytest.mark.parametrize("marker", [None, "NA", "n/a"])
@pytest.mark.parametrize(
    ("arm_slope", "outcome_slope", "expected"),
    [(1.5, 0, ("stage",)), (0, 1, ("stage",)), (0, 0, ())],
)
def test_informative_missingness_is_found(marker, arm_slope, outcome_slope, expected):
    data = make_trial(marker, arm_slope, outcome_slope)
    assert find_informative_missingness(data, (), np.random.default_rng(0)) == expected
    assert not randomization_check(data).contradicted


def test_an_ordinary_category_is_tested_as_a_failure_of_randomization():
    data = make_trial("IV", arm_slope=1.5, outcome_slope=0)
    assert find_informative_missingness(data, (), np.random.default_rng(0)) == ()
    assert randomization_check(data).covariate == "stage"
    assert randomization_check(data).contradicted


def test_a_skewed_covariate_that_is_missing_completely_at_random_is_not_flagged():
    rng = np.random.default_rng(0)
    x, treatment = rng.exponential(size=(ROW_COUNT, 2)), rng.integers(0, 2, ROW_COUNT)
    y = 2 * x[:, 0] + rng.normal(size=ROW_COUNT)
    x[rng.random(ROW_COUNT) < 0.4, 0] = np.nan
    data = check_training_data(x, y, treatment, propensity=0.5)
    assert find_informative_missingness(data, (), rng) == ()
