import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

from nnci.exceptions import CategoryCodeWarning
from nnci.inputs import CovariateEncoder
from nnci.inputs.category_codes import encode_covariates, find_category_codes
from nnci.inputs.design import check_design
from nnci.inputs.missing_codes import MissingValueCodes

ROW_COUNT = 2000
# The range of a whole-number measurement, and its effect on both the treatment and the outcome.
MEASUREMENTS = {
    "no effect": (18, 90, lambda values: 0 * values),
    "linear": (0, 100, lambda values: values / 30 - 1.5),
    "step": (18, 90, lambda values: 2.0 * (values >= 65) - 1),
    "staircase": (18, 90, lambda values: values // 5 / 3 - 3),
    "periodic": (18, 90, lambda values: np.sin(values / 4)),
    "round values": (18, 90, lambda values: 1.0 * (values % 5 == 0)),
    "year": (1995, 2021, lambda values: (values - 2008) / 8),
    "month": (1, 13, lambda values: np.sin(values * np.pi / 6)),
    "U-shaped scale": (1, 6, lambda values: (values - 3) ** 2 / 2 - 1),
    "zero differs": (0, 9, lambda values: 2.0 * (values > 0) - 1),
}


def make_study(rng, values, confounder):
    noise = rng.normal(size=len(values))
    arm = (rng.random(len(values)) < expit(confounder + noise / 2)).astype(int)
    outcome = confounder + noise + arm + rng.normal(size=len(values))
    return pd.DataFrame({"school": values, "noise": noise}), arm, outcome


def make_school_study(seed, school_count, is_sparse=False, strength=1.0):
    rng = np.random.default_rng(seed)
    school = rng.integers(0, school_count, ROW_COUNT)
    codes = 20_000 + rng.choice(70_000, school_count, replace=False)
    values = codes[school] if is_sparse else school + 1
    return make_study(rng, values, strength * rng.normal(size=school_count)[school])


def find_codes(X, arm, outcome, **options):
    encoder = CovariateEncoder().fit(X)
    return find_category_codes(encoder.transform(X), encoder, arm, outcome, **options)


@pytest.mark.parametrize(
    ("school_count", "is_sparse"), [(6, True), (25, False), (120, True), (600, False)]
)
def test_confounding_codes_are_detected_with_and_without_outcome(school_count, is_sparse):
    for seed in range(3):
        X, arm, outcome = make_school_study(seed, school_count, is_sparse)
        assert find_codes(X, arm, outcome) == find_codes(X, arm, None) == ["school"]


def test_weak_confounding_is_detected():
    for seed in range(5):
        assert find_codes(*make_school_study(seed, 100, strength=0.3)) == ["school"]


def test_detected_codes_are_encoded_as_if_declared():
    X, arm, outcome = make_school_study(0, 80, is_sparse=True)
    X["school"] = X.school.mask(X.index % 30 == 0)
    outcome[::7] = np.nan
    with pytest.warns(CategoryCodeWarning, match="'school' is adjusted for as 80 categories"):
        encoder, x = encode_covariates(X, arm, outcome, MissingValueCodes())
    declared = X.astype({"school": "category"})
    assert_array_equal(x, CovariateEncoder().fit(declared).transform(declared))
    assert_array_equal(CovariateEncoder.from_json(encoder.to_json()).transform(X[:5]), x[:5])


@pytest.mark.parametrize(("low", "high", "effect"), MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_measurements_stay_numeric(low, high, effect):
    for rng in map(np.random.default_rng, range(3)):
        values = rng.integers(low, high, ROW_COUNT)
        X, arm, outcome = make_study(rng, values, effect(values))
        assert find_codes(X, arm, outcome) == find_codes(X, arm, None) == []


def test_school_level_covariate_stays_numeric_beside_the_code():
    X, arm, outcome = make_school_study(0, 60)
    X.insert(0, "enrollment", np.random.default_rng(0).integers(200, 2000, 61)[X.school])
    assert find_codes(X, arm, outcome) == ["school"]
    assert find_codes(X.astype({"school": "category"}), arm, outcome) == []


def test_covariate_that_determines_the_arm_stays_numeric():
    X, _, outcome = make_school_study(0, 60, is_sparse=True)
    assert find_codes(X, X.school.to_numpy() % 2, outcome) == []


def test_similarity_within_groups_is_not_evidence():
    rng = np.random.default_rng(0)
    groups = np.arange(ROW_COUNT) // 10
    X, arm, outcome = make_study(
        rng, rng.integers(1, 41, 200)[groups], rng.normal(size=200)[groups]
    )
    assert find_codes(X, arm, outcome) == ["school"]
    assert find_codes(X, arm, outcome, groups=groups) == []


def test_duplicate_rows_are_not_evidence():
    X, arm, outcome = make_school_study(0, 100, strength=0)
    assert find_codes(pd.concat([X] * 3), np.tile(arm, 3), np.tile(outcome, 3)) == []


@pytest.mark.parametrize(("strength", "expected"), [(0, []), (1, ["school"])])
def test_frequencies_count_as_independent_rows(strength, expected):
    X, arm, outcome = make_school_study(0, 40, strength=strength)
    rows = np.column_stack([X.school, arm, outcome > 0])
    cells, frequency = np.unique(rows, axis=0, return_counts=True)
    names = find_codes({"school": cells[:, 0]}, cells[:, 1], 1.0 * cells[:, 2], frequency=frequency)
    assert names == expected


def test_ordinal_steps_stay_numeric_without_an_outcome():
    rng = np.random.default_rng(0)
    band = rng.integers(1, 6, 5 * ROW_COUNT)
    X, arm, _ = make_study(rng, band, np.array([2.0, 2.3, 2.8, -1.5, -4])[band - 1])
    assert find_codes(X, arm, None) == []


def test_declared_duplicates_are_not_evidence_in_a_matched_design():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"tenure": rng.integers(1, 72, 600), "orders": rng.integers(0, 40, 600)})
    rows = np.repeat(np.arange(600), rng.integers(1, 6, 600))
    X, arm = X.iloc[rows].reset_index(drop=True), rng.integers(0, 2, 600)[rows]
    options = {"treated": None, "control": None, "exact": None, "propensity": None}
    with pytest.warns(CategoryCodeWarning):
        assert check_design(X, arm, **options, duplicates="keep").encoder.inferred_categories
    for declaration in ({"duplicates": "drop"}, {"ids": rows}):
        assert check_design(X, arm, **options, **declaration).encoder.inferred_categories == []
