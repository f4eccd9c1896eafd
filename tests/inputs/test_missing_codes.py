import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

from nnci.exceptions import InputError, MissingValueCodeError
from nnci.inputs import CovariateEncoder
from nnci.inputs.missing_codes import MissingValueCodes, check_missing_codes
from nnci.inputs.sentinels import find_suspected_codes

ROW_COUNT = 2000
DISTRIBUTIONS = {
    "binary": lambda rng: rng.integers(0, 2, ROW_COUNT),
    "five-point": lambda rng: rng.integers(1, 6, ROW_COUNT),
    "age": lambda rng: rng.integers(18, 86, ROW_COUNT),
    "visits": lambda rng: rng.negative_binomial(1, 0.3, ROW_COUNT),
    "income": lambda rng: rng.lognormal(10, 0.7, ROW_COUNT).round(),
    "weight change": lambda rng: rng.normal(0, 5, ROW_COUNT).round(1),
}
REAL_VALUES = {
    "revenue": lambda rng: rng.lognormal(4, 1, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.2),
    "top-coded": lambda rng: rng.lognormal(5, 1.2, ROW_COUNT).round().clip(max=999),
    "heaped top-coded": lambda rng: rng.lognormal(10.6, 0.7, ROW_COUNT).round(-3).clip(max=99_999),
    "age up to 99": lambda rng: rng.normal(72, 11, ROW_COUNT).round().clip(max=99),
    "prices": lambda rng: rng.choice([0, 9.99, 19.99, 49, 99, 999], ROW_COUNT),
    "counts": lambda rng: rng.poisson(2.2, ROW_COUNT),
    "nine-point": lambda rng: rng.integers(1, 10, ROW_COUNT),
    "signed scale": lambda rng: rng.integers(-1, 2, ROW_COUNT),
    "change score": lambda rng: rng.normal(3, 1.4, ROW_COUNT).round(),
    "doses": lambda rng: rng.choice([1, 2, 4, 8], ROW_COUNT),
}


def insert_codes(rng, values, codes, fraction):
    return np.where(rng.random(len(values)) < fraction, rng.choice(codes, len(values)), values)


def make_study(code=999, fraction=0.2, confounding=1.0):
    rng = np.random.default_rng(0)
    severity, noise = rng.normal(size=(2, ROW_COUNT))
    arm = (rng.random(ROW_COUNT) < expit(confounding * severity)).astype(int)
    pulse = insert_codes(rng, (80 + 10 * severity).round(), [code], fraction)
    return {"pulse": pulse, "noise": noise}, arm, 2 * severity + rng.normal(size=ROW_COUNT)


def run_check(X, arm, outcome, na_values=None, **options):
    codes = MissingValueCodes.from_declaration(na_values, list(X), "score")
    encoder = CovariateEncoder().fit(X, na_values=codes.covariates)
    outcome = None if outcome is None else codes.mask_outcome(outcome)
    check_missing_codes(encoder.transform(X, check=False), encoder, arm, outcome, codes, **options)


@pytest.mark.parametrize(
    ("distribution", "codes"),
    [
        ("binary", [9]),
        ("binary", [8, 9]),
        ("five-point", [-1]),
        ("five-point", [7, 8, 9]),
        ("five-point", [88]),
        ("age", [97, 98, 99]),
        ("age", [-9, 777]),
        ("visits", [-1]),
        ("income", [-9, -8]),
        ("income", [9_999_999]),
        ("weight change", [-99.9]),
    ],
)
def test_detached_conventional_values_are_suspected(distribution, codes):
    for rng in map(np.random.default_rng, range(10)):
        values = insert_codes(rng, DISTRIBUTIONS[distribution](rng), codes, 0.05)
        assert find_suspected_codes(values.astype(float)) == codes


@pytest.mark.parametrize("sample_values", REAL_VALUES.values(), ids=REAL_VALUES)
def test_real_extremes_are_not_suspected(sample_values):
    for rng in map(np.random.default_rng, range(20)):
        assert find_suspected_codes(sample_values(rng).astype(float)) == []


@pytest.mark.parametrize("fraction", [0.001, 0.1])
def test_outcome_code_raises_until_declared(fraction):
    X, arm, outcome = make_study(fraction=0)
    outcome[: (count := int(fraction * ROW_COUNT))] = -99
    with pytest.raises(MissingValueCodeError, match=f"-99 in {count} of 2,000") as error:
        run_check(X, arm, outcome, na_values=[999])
    assert error.value.column == "score"
    assert "{'score': [-99]}" in str(error.value) and "{'score': []}" in str(error.value)
    for na_values in ([-99], {"score": -99}, {"y": ["-99"]}, {"score": []}, []):
        run_check(X, arm, outcome, na_values)


def test_frequencies_count_as_rows():
    X, arm = {"sex": np.arange(12) % 2}, np.arange(12) // 6
    outcome, frequency = np.tile([0.0, 0, 1, 1, 9, 9], 2), np.tile([500, 500, 200, 200, 9, 9], 2)
    with pytest.raises(MissingValueCodeError, match="9 in 36 of 2,836"):
        run_check(X, arm, outcome, frequency=frequency)


@pytest.mark.parametrize("code", [999, -1])
@pytest.mark.parametrize("has_outcome", [True, False])
def test_confounder_code_raises_until_declared(code, has_outcome):
    X, arm, outcome = make_study(code)
    outcome = outcome if has_outcome else None
    with pytest.raises(MissingValueCodeError, match=f"'pulse' has the value {code}"):
        run_check(X, arm, outcome, na_values={"noise": []})
    for na_values in ([code], {"pulse": [code]}, {"pulse": []}):
        run_check(X, arm, outcome, na_values)


def test_code_is_accepted_in_a_covariate_that_does_not_confound():
    X, arm, outcome = make_study(confounding=0)
    run_check(X, arm, outcome)
    run_check(X, arm, None)


def test_rare_confounder_code_matters_only_for_matching():
    X, arm, outcome = make_study(fraction=0.008)
    run_check(X, arm, outcome)
    with pytest.raises(MissingValueCodeError, match="'pulse'"):
        run_check(X, arm, outcome, is_matching=True)


def test_code_for_not_applicable_is_accepted():
    rng = np.random.default_rng(0)
    days = insert_codes(rng, rng.integers(0, 28, ROW_COUNT), [999], 0.5)
    recency = np.where(days == 999, 0, 2 - days / 7)
    arm = (rng.random(ROW_COUNT) < expit(recency)).astype(int)
    run_check({"days": days}, arm, 0.5 * recency + rng.normal(size=ROW_COUNT))


def test_trial_raises_only_if_the_code_follows_the_outcome():
    X, arm, outcome = make_study(confounding=0)
    outcome = outcome + 2 * arm
    run_check(X, arm, outcome, is_randomized=True)
    X["noise"] = np.where(outcome > 3, -99, X["noise"])
    with pytest.raises(MissingValueCodeError, match="'noise'"):
        run_check(X, arm, outcome, is_randomized=True)


@pytest.mark.parametrize("na_values", [{"plse": [9]}, ["none"], {"pulse": [np.nan]}, True])
def test_invalid_declaration_raises(na_values):
    with pytest.raises(InputError, match="na_values"):
        MissingValueCodes.from_declaration(na_values, ["pulse"], "score")


def test_outcome_key_is_validated_when_the_outcome_is_bound():
    codes = MissingValueCodes.from_declaration({"score": [9]}, ["pulse"], None)
    assert_array_equal(codes.bind_outcome("score").mask_outcome(np.array([1.0, 9])), [1, np.nan])
    with pytest.raises(InputError, match="'score'"):
        codes.bind_outcome("cost")
