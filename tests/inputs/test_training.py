import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nnci.exceptions import InputError, LeakageError, MissingValueCodeError, MissingValuesError
from nnci.inputs import align_vector, check_training_data
from nnci.inputs.design import check_design

X = pd.DataFrame({"age": [30, 40, 50, 60]}, index=[10, 11, 12, 13])
Y = [1.5, 2.5, 3.5, 4.5]
T = [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("treatment", "treated", "labels"),
    [
        (T, None, ("0", "1")),
        (np.array(T, float)[:, None], None, ("0", "1")),
        (np.array(T, bool), None, ("False", "True")),
        (["YES", "no", " No", "yes"], None, ("no", "yes")),
        (pl.Series(["true", "false", "false", "true"]), None, ("false", "true")),
        (["drug", "placebo", "placebo", "drug"], "drug", ("placebo", "drug")),
        (pd.Categorical(["z", "a", "a", "z"]), "z", ("a", "z")),
        ([1.0, 2.0, 2.0, 1.0], "1", ("2", "1")),
        ([0, 1, 1, 0], 0, ("1", "0")),
    ],
)
def test_treatment_labels_map_to_arms(treatment, treated, labels):
    data = check_training_data(X, Y, treatment, treated=treated)
    assert data.treatment.tolist() == [True, False, False, True]
    assert data.labels == labels


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treatment": ["a", "b", "a", "b"]}, "'a', 'b'. Name the treated one"),
        ({"treatment": [1, 2, 1, 2]}, "Name the treated one"),
        ({"treated": "drug"}, "not treated='drug'"),
        ({"treatment": [1, 1, 1, 1]}, "treatment has one arm only"),
        ({"treatment": [0, 1, 2, 1]}, "has 3 values.*control="),
        ({"treatment": [0, 1, None, "NA"]}, r"treatment is missing \(NaN\) in 2 of 4"),
        ({"treatment": pl.Series([0, 1, None, np.nan], dtype=float)}, "missing .* in 2 of 4"),
        ({"treatment": "arm"}, "treatment must have a value for each row"),
        ({"treatment": T[:3]}, "treatment has 3 rows but X has 4"),
        ({"y": [1, np.nan, 3, 4]}, r"y is missing \(NaN\) in 1 of 4 rows.*drop_missing"),
        ({"y": [np.nan, 2, 3, np.nan], "drop_missing": True}, "one arm only"),
        ({"y": [1, np.inf, 3, 4]}, "y holds infinity"),
        ({"y": [1, 2, "high", 4]}, "y must be numeric.*'high'"),
        ({"y": np.ones((4, 2))}, "y must be one column"),
        ({"y": X.age}, "X includes the outcome 'age'"),
        ({"y": pd.Series(Y)}, "index of y differs"),
        ({"y": pd.Series(Y, X.index[::-1])}, "index of y differs"),
        ({"X": X.values, "y": pd.Series(Y), "treatment": pd.Series(T, X.index)}, "index of treat"),
        ({"sample_weight": [1, -1, np.nan, 1]}, "sample_weight is negative.* in 2 of 4"),
        ({"sample_weight": [0, 1, 1, 0]}, "one arm only.*sample_weight"),
        ({"groups": ["a", None, "b", "NA"]}, "groups is missing in 1 of 4"),
        ({"frequency": [1, 2.5, -1, np.nan]}, "frequency must be a non-negative whole.* 3 of 4"),
        ({"frequency": [1, np.inf, 1, 1]}, "frequency must be"),
        ({"frequency": [1, 1e19, 1, 1]}, "frequency sums to"),
        ({"frequency": [0, 5, 5, 0]}, "one arm only.*frequency above zero"),
        ({"ids": [1, 2]}, "ids has 2 rows"),
        ({"pretreatment": ["ages"]}, "pretreatment.* no column 'ages'. Did you mean 'age'"),
        ({"na_values": {"bmi": [-99]}}, "na_values.*'bmi'"),
    ],
)
def test_invalid_input_error_names_the_parameter_and_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        check_training_data(**{"X": X, "y": Y, "treatment": T} | change)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, lambda c: np.c_[c["age"]]])
def test_incomplete_rows_are_excluded_from_every_argument(make):
    data = check_training_data(
        make({"age": [30.0, np.nan, 50, 60, 70]}),
        [1, np.nan, 0, 1, 1],
        [1, 0, 0, 1, None],
        sample_weight=[1, np.nan, 3, 4, 5],
        groups=[2**60 + 1, None, 2**60, 2**60 + 1, 5],
        drop_missing=True,
    )
    unobserved, data = data.take(~data.observed), data.take(data.observed)
    assert data.kept.tolist() == [True, False, True, True, False]
    assert data.x[:, 0].tolist() == [30, 50, 60]
    assert unobserved.kept.tolist() == [False, True, False, False, False]
    assert unobserved.sample_weight.tolist() == [0]
    assert data.sample_weight.tolist() == [1, 3, 4]
    assert data.groups.tolist() == [0, 2, 0]
    assert data.outcome_type.is_binary


def test_series_names_are_kept_and_an_inherited_name_is_not_leakage():
    data = check_training_data(X, pd.Series(["yes", "no"] * 2, X.index, name="died"), X.age > 45)
    assert (data.outcome_name, data.treatment_name) == ("died", "age")
    assert data.y.tolist() == [1, 0, 1, 0]
    with pytest.raises(InputError, match="index of by differs"):
        align_vector(pd.Series(T), "by", 4, data.index)


DOSES = ["none", "low", "high", "unused"]
DOSE_CODES = [2, 0, 1, 0]
ORDERED_DICTIONARY = pa.DictionaryArray.from_arrays(DOSE_CODES, DOSES, ordered=True)


@pytest.mark.parametrize(
    "treatment",
    [
        pd.Categorical.from_codes(DOSE_CODES, DOSES, ordered=True),
        pl.Series([DOSES[code] for code in DOSE_CODES], dtype=pl.Enum(DOSES)),
        ORDERED_DICTIONARY,
        pa.chunked_array([ORDERED_DICTIONARY]),
        pa.table({"dose": ORDERED_DICTIONARY}),
        pd.Series(pd.arrays.ArrowExtensionArray(ORDERED_DICTIONARY), X.index),
    ],
    ids=["pandas", "polars", "arrow", "chunked arrow", "arrow table", "arrow in pandas"],
)
def test_ordered_treatment_keeps_its_order(treatment):
    data = check_training_data(X, Y, treatment, control="none", propensity=[0.5, 0.3, 0.2])
    assert data.arms == ("none", "low", "high")
    assert data.select_factual(data.known_propensity).tolist() == [0.2, 0.5, 0.3, 0.5]


def test_unordered_categories_are_sorted_by_label():
    labels = [DOSES[code] for code in [0, 1, 2, 0]]
    for treatment in (
        pl.Series(labels, dtype=pl.Categorical),
        pa.array(labels).dictionary_encode(),
    ):
        assert check_training_data(X, Y, treatment, control="none").arms == ("none", "high", "low")


def test_frequency_counts_units_in_the_randomized_propensity():
    data = check_training_data(X, Y, T, frequency=[10.0, 0, 70, 20], propensity="randomized")
    assert data.frequency.dtype == np.int64
    assert data.frequency.tolist() == [10, 0, 70, 20]
    assert data.constant_propensity == pytest.approx([0.7, 0.3])


def test_row_of_zero_frequency_needs_no_outcome_and_does_not_affect_the_encoding():
    x = np.array([[1.0], [np.nan], [2], [3]])
    data = check_training_data(x, [1, np.nan, 3, 4], T, frequency=[1, 0, 2, 3])
    assert data.frequency.tolist() == [1, 0, 2, 3]
    assert data.encoder.names == ["x0"]


def make_coded_study():
    """Return covariates, an outcome and a treatment, with the code -99 in `bmi` and `score`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"bmi": rng.normal(27, 4, 800), "age": rng.normal(50, 9, 800)})
    treatment = rng.random(800) < np.where(table.bmi > 27, 0.75, 0.25)
    score = (table.bmi + rng.normal(size=800)).rename("score")
    table.loc[rng.random(800) < 0.2, "bmi"] = -99
    return table, score.mask(rng.random(800) < 0.1 * treatment, -99), treatment


@pytest.mark.parametrize("outcome_key", ["y", "score"])
def test_declared_codes_are_missing_values_without_drop_missing(outcome_key):
    table, score, treatment = make_coded_study()
    with pytest.raises(MissingValueCodeError, match="score"):
        check_training_data(table, score, treatment, na_values={"bmi": [-99]})
    na_values = {"bmi": [-99], outcome_key: [-99]}
    data = check_training_data(table, score, treatment, na_values=na_values)
    assert (~data.observed).tolist() == (score == -99).tolist()
    assert data.x.min() >= 0
    assert data.encoder.names_with_missing == ["bmi"]
    with pytest.raises(MissingValuesError, match=r"in 1 of 800 rows.*drop_missing"):
        check_training_data(table, score.mask(score.index == 0), treatment, na_values=na_values)


def test_design_applies_the_declarations_to_the_outcome():
    table, score, treatment = make_coded_study()
    rows = np.arange(800)

    def validate_outcome(y, **declarations):
        unset = dict.fromkeys(("treated", "control", "exact", "propensity"))
        return check_design(table[["age"]], treatment, **unset, **declarations).outcome(y, rows)

    with pytest.raises(MissingValueCodeError, match="score"):
        validate_outcome(score)
    outcome = validate_outcome(score, na_values={"score": [-99]})
    assert np.isnan(outcome).tolist() == (score == -99).tolist()
    with pytest.raises(LeakageError, match="pretreatment"):
        validate_outcome(table.age.round(-1).to_numpy())
    assert len(validate_outcome(table.age.round(-1).to_numpy(), pretreatment="age")) == 800


ROWS = np.arange(60)


@pytest.mark.parametrize(
    ("y", "copy"),
    [
        (np.sin(ROWS), np.sin(ROWS)),
        (ROWS % 7 == 0, np.where(ROWS % 7 == 0, "dead", "alive")),
        (ROWS % 7 == 0, ROWS % 7 > 0),
        (1 + ROWS // 50, 1 + ROWS // 50),
    ],
)
def test_renamed_outcome_is_rejected_as_a_covariate(y, copy):
    table = pd.DataFrame({"site": np.array(list("abc"))[ROWS % 3], "status": copy})
    with pytest.raises(LeakageError, match="'status' is a copy of the outcome"):
        check_training_data(table, y, ROWS % 2)
    with pytest.raises(LeakageError, match="'x1' is a copy of the outcome"):
        check_training_data(table.to_numpy(), y, ROWS % 2)


@pytest.mark.parametrize(
    ("y", "before"), [(np.sin(ROWS) + (ROWS == 59), np.sin(ROWS)), (ROWS == 3, ROWS == 3)]
)
def test_baseline_or_coincidental_match_is_not_a_copy(y, before):
    assert check_training_data(before[:, None], y, ROWS % 2).x.shape == (60, 1)


def test_data_share_no_memory_with_the_inputs():
    x, y = np.array([[1.0], [2], [3], [4]]), np.array(Y)
    data = check_training_data(x, y, T, sample_weight=y)
    assert not any(
        np.shares_memory(a, b) for a in (x, y) for b in (data.x, data.y, data.sample_weight)
    )


def test_validating_arrays_imports_only_numpy():
    code = (
        "import sys, nnci.inputs as inputs;"
        "inputs.check_training_data([[1, 'a'], [2, 'b']], [1, 2], [0, 1]);"
        "assert not {'pandas', 'sklearn', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_different_rows_with_one_id_form_a_cluster():
    assert check_training_data(X, Y, T, ids=["a", "b", "c", "d"]).groups is None
    groups = check_training_data(X, Y, T, ids=["a", None, "a", None]).groups
    assert groups[0] == groups[2]
    assert len(set(groups)) == 3
    declared = check_training_data(X, Y, T, ids=["a", "b", "a", "b"], groups=[0, 0, 1, 1])
    assert declared.groups.tolist() == [0, 0, 1, 1]
