"""Conversion and validation of the search's arguments."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnci.exceptions import InputError, MissingValuesError, SizeLimitError
from nnci.neighbors import NeighborIndex, index, neighbor_outcomes
from tests.neighbors.reference import compute_reference_outcomes
from tests.neighbors.tables import make_table

X, Y, TREATMENT = make_table("integer grid", n=60, d=4)


def compute_means(**overrides):
    return neighbor_outcomes(**{"X": X, "y": Y, "treatment": TREATMENT} | overrides)


def replace_value(array, position, value):
    array = np.array(array, dtype=object if value is None else float)
    array[position] = value
    return array


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def make_unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        make_read_only,
        make_unaligned,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).convert_dtypes(),
        lambda x: x.tolist(),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int8),
        lambda x: (x + 3).astype(np.uint64),
    ],
)
def test_result_is_independent_of_layout_and_dtype(convert):
    assert_array_equal(compute_means(X=convert(X)), compute_means())


@pytest.mark.parametrize("values", [(0, 1), (0.0, 1.0)])
def test_label_one_is_the_treated_arm(values):
    assert_array_equal(
        compute_means(treatment=np.take(values, TREATMENT.astype(int))), compute_means()
    )


@pytest.mark.parametrize("values", [(-1, 1), (1, 2)])
def test_non_binary_coding_requires_arms(values):
    with pytest.raises(InputError, match="say which arm is treated"):
        compute_means(treatment=np.take(values, TREATMENT.astype(int)))


@pytest.mark.parametrize(("metric", "p"), [("manhattan", 1), ("chebyshev", np.inf)])
def test_named_metrics_equal_their_minkowski_power(metric, p):
    assert_array_equal(compute_means(metric=metric), compute_means(metric="minkowski", p=p))
    assert_allclose(
        compute_means(metric=metric), compute_reference_outcomes(X, Y, TREATMENT, p=p), atol=1e-14
    )


def test_unknown_query_groups_exclude_no_rows():
    codes = np.arange(60) % 6
    actual = compute_means(
        groups=[f"s{c}" for c in codes], queries=X[:3], query_groups=["s5", "a", "z"]
    )
    expected = compute_reference_outcomes(
        X, Y, TREATMENT, groups=codes, queries=X[:3], query_groups=[5, -1, -1]
    )
    assert_allclose(actual, expected, atol=1e-14)


def test_empty_queries_give_empty_results():
    fitted = NeighborIndex(X, Y, treatment=TREATMENT)
    assert fitted.outcomes(X[:0], recognize=True).shape == (0, 2)
    assert len(fitted.neighbors(X[:0]).row) == 0


def test_arm_of_exactly_k_rows_suffices_for_new_queries():
    assert_allclose(compute_means(k=24, queries=X[:2])[:, 1], Y[TREATMENT].mean())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": replace_value(X, (3, 2), np.nan)}, "X contains NaN, first at row 3, column 2"),
        ({"X": replace_value(X, (59, 0), -np.inf)}, "X contains infinity, first at row 59"),
        (
            {"X": replace_value(X, (59, 0), np.nan), "feature_weights": [0, 1, 1, 1]},
            "X contains NaN",
        ),
        ({"X": replace_value(X, (0, 0), 1e300)}, "X contains 1e\\+300"),
        ({"X": replace_value(X, (0, 0), None)}, "X contains NaN"),
        ({"X": replace_value(X, (5, 0), 1e200)}, "distances for X overflow or underflow"),
        ({"X": X.astype(str)}, "X must hold only real numbers"),
        ({"X": X + 1j}, "X must hold only real numbers"),
        ({"X": X[:, 0]}, "X must be a table"),
        ({"X": X[:, :0]}, "X must be a table"),
        ({"X": X[:0], "y": [], "treatment": []}, "X has no rows"),
        ({"X": np.zeros((1, 500_001))}, "the limit is"),
        ({"X": sparse.csr_array(X)}, "X is sparse"),
        ({"X": np.ma.masked_equal(X, 0)}, "X has masked values"),
        ({"y": replace_value(Y, 7, np.nan)}, "y contains NaN, first at row 7"),
        ({"y": Y[1:]}, "y has length 59, but X has 60 rows"),
        ({"y": X}, "y must be one column"),
        ({"treatment": TREATMENT[1:]}, "treatment has length 59"),
        ({"treatment": np.ones(60)}, "treatment has only one arm"),
        ({"treatment": np.arange(60) % 3}, r"3 values: 0 \(20 rows\), 1 .*, 2 .*arms="),
        ({"treatment": replace_value(TREATMENT, 2, np.nan)}, "treatment contains NaN"),
        ({"treatment": np.where(TREATMENT, "drug", "placebo")}, "treatment == 'placebo'.*arms="),
        ({"k": 25}, "treated arm of treatment has 24 rows, fewer than k=25"),
        ({"k": 24}, "treated arm of treatment has only 23 eligible rows.*k=24"),
        ({"groups": TREATMENT}, "arm of treatment has only 0 eligible rows"),
        ({"metric": "cosine"}, "metric 'cosine' is unknown"),
        ({"p": 0.5}, "p must be a number of at least 1"),
        ({"p": np.nan}, "p must be a number of at least 1"),
        ({"metric": "manhattan", "p": 2}, "p=2 contradicts"),
        ({"feature_weights": [1, 1]}, "feature_weights must have one value for each of the 4"),
        ({"feature_weights": [1, 1, -1, 1]}, "feature_weights must be finite and not negative"),
        ({"queries": X[:, :3]}, "queries has 3 columns, but X has 4"),
        ({"queries": replace_value(X, (1, 1), np.inf)}, "queries contains infinity"),
        ({"queries": X + 1e200}, "distances for queries overflow"),
        ({"groups": [1, 2]}, "groups has length 2"),
        ({"groups": replace_value(Y, 0, np.nan)}, "groups has missing values"),
        ({"groups": replace_value(Y, 0, None)}, "groups has missing values"),
        ({"groups": pd.array(["a", None] * 30, dtype="string")}, "groups has missing values"),
        ({"groups": pd.Series(["a", 1] * 30)}, "groups mixes types"),
        ({"groups": Y, "query_groups": Y}, "query_groups needs queries"),
        ({"queries": X, "query_groups": Y}, "query_groups needs groups"),
        ({"groups": Y, "queries": X, "query_groups": Y.astype(str)}, "both be text"),
        ({"subsample": 23}, "subsample=23 is too small.*at least 24"),
    ],
)
def test_invalid_arguments_raise(overrides, message):
    with pytest.raises(InputError, match=message):
        compute_means(**overrides)


@pytest.mark.parametrize(
    ("name", "value"), [("k", 0), ("k", 2.5), ("subsample", 0.5), ("n_threads", 0)]
)
def test_counts_must_be_positive_integers(name, value):
    with pytest.raises(
        ValueError, match=f"{name} must be an? (whole number|integer) of at least 1"
    ):
        compute_means(**{name: value})


def test_nan_raises_missing_values_error():
    with pytest.raises(MissingValuesError, match="X contains NaN"):
        compute_means(X=replace_value(X, (3, 2), np.nan))


def test_unknown_instruction_set_raises(monkeypatch):
    monkeypatch.setenv("NNCI_INSTRUCTION_SET", "mmx")
    with pytest.raises(InputError, match="NNCI_INSTRUCTION_SET is 'mmx'"):
        compute_means()


def test_exceeding_max_listed_raises(monkeypatch):
    monkeypatch.setattr(index, "MAX_LISTED", 1000)
    with pytest.raises(SizeLimitError, match="3,540 neighbours"):
        NeighborIndex(0 * X, Y, treatment=TREATMENT).neighbors()
