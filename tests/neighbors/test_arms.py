"""Labelling the arms with ``arms=``."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnci.exceptions import InputError
from nnci.neighbors import NeighborIndex, neighbor_outcomes
from tests.neighbors.reference import compute_reference_outcomes
from tests.neighbors.tables import make_table

X, Y, _ = make_table(n=90, d=3)
CODES = np.repeat([2, 0, 1], [20, 40, 30])
ARMS = ["none", "mens", "womens"]
TEXT = [ARMS[code] for code in CODES]
EXPECTED = compute_reference_outcomes(X, Y, CODES, arms=range(3))


def compute_means(**overrides):
    return neighbor_outcomes(X, Y, **{"treatment": TEXT, "arms": ARMS} | overrides)


@pytest.mark.parametrize("arms", [ARMS, [0, 1, 2], [2, 0, 1], [300, -1, 7], [0.5, 0.1, 2.0]])
@pytest.mark.parametrize(
    "convert",
    [list, np.array, pd.Series, pd.Categorical, pd.array, pd.DataFrame],
)
def test_columns_follow_arms(arms, convert):
    actual = compute_means(treatment=convert([arms[code] for code in CODES]), arms=arms)
    assert_allclose(actual, EXPECTED, atol=1e-14)


@pytest.mark.parametrize("convert", [tuple, np.array, pd.Index, pd.Series, pd.Categorical])
def test_arms_may_be_any_sequence(convert):
    assert_array_equal(compute_means(arms=convert(ARMS)), compute_means())


def test_polars_treatments_are_supported():
    pl = pytest.importorskip("polars")
    for dtype in pl.String, pl.Categorical, pl.Enum(sorted(ARMS)):
        assert_array_equal(compute_means(treatment=pl.Series(TEXT, dtype=dtype)), compute_means())
        with pytest.raises(InputError, match="missing values, first at row 89"):
            compute_means(treatment=pl.Series([*TEXT[1:], None], dtype=dtype))
    assert_array_equal(
        compute_means(treatment=pl.Series(CODES), arms=pl.Series([0, 1, 2])), compute_means()
    )


def test_interval_and_mixed_type_labels_are_supported():
    intervals = pd.cut(CODES, 3)
    assert_array_equal(
        compute_means(treatment=intervals, arms=intervals.categories), compute_means()
    )
    mixed = ["none", 1, 2.5]
    assert_array_equal(
        compute_means(treatment=[mixed[code] for code in CODES], arms=mixed), compute_means()
    )


def test_boolean_arms_set_the_column_order():
    default = compute_means(treatment=CODES == 1, arms=None)
    assert_array_equal(compute_means(treatment=CODES == 1, arms=[False, True]), default)
    assert_array_equal(compute_means(treatment=CODES == 1, arms=[True, False]), default[:, ::-1])


def test_listed_neighbors_have_their_arm_index():
    index = NeighborIndex(X, Y, treatment=TEXT, arms=ARMS)
    actual = index.neighbors()
    assert_array_equal(actual.arm, CODES[actual.row])
    assert index.outcomes(X[:0]).shape == (0, 3)


def test_index_copies_the_treatment():
    X, y, _ = make_table("few values", n=90)
    codes = CODES.astype(np.int8)
    index = NeighborIndex(X, y, treatment=codes, arms=range(3))
    before = index.outcomes()
    codes[:] = 0
    assert_array_equal(index.outcomes(), before)


def test_dask_search_supports_arms():
    distributed = pytest.importorskip("distributed")
    from nnci.evaluation import cluster_neighbor_outcomes

    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        actual = cluster_neighbor_outcomes(X, Y, treatment=TEXT, arms=ARMS, scheduler=client)
    assert_allclose(actual, EXPECTED, atol=1e-14)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"arms": None}, r"3 values: 'none' \(40 rows\), 'mens' \(30 rows\), 'womens' .*arms="),
        ({"arms": ARMS[:2]}, r"not in arms=\['none', 'mens'\]: 'womens' \(20 rows\)"),
        ({"treatment": CODES}, r"not in arms=.*: 0 \(40 rows\)"),
        ({"treatment": CODES.astype(str), "arms": range(3)}, "not in arms=.*: '0'"),
        ({"treatment": [*CODES[1:], 256], "arms": range(3)}, r"not in arms=.*: 256 \(1 row\)"),
        ({"treatment": [*CODES[1:], -255], "arms": range(3)}, "not in arms=.*: -255"),
        ({"treatment": [*CODES[1:], 1.5], "arms": range(3)}, "not in arms=.*: 1.5"),
        ({"treatment": [*TEXT[1:], np.nan]}, "missing values, first at row 89"),
        ({"treatment": pd.array([None, *TEXT[1:]])}, "missing values, first at row 0"),
        ({"treatment": np.ma.masked_equal(CODES, 0), "arms": range(3)}, "masked values"),
        ({"treatment": pd.Series([[1]] * 90)}, "one label for each row"),
        ({"treatment": Y, "arms": None}, "90 values.*85 more.*limit is 20 arms; cut it into bands"),
        ({"treatment": Y, "arms": Y}, "cut it into bands"),
        ({"treatment": Y.astype(str)}, "limit is 20 arms; merge its rarer values"),
        ({"treatment": CODES, "arms": range(21)}, "arms has 21 labels, and the limit is 20"),
        ({"arms": [*ARMS, "mens"]}, "arms repeats 'mens'"),
        ({"arms": [*ARMS, None]}, "arms has the missing value None"),
        ({"arms": [*ARMS, "kids"]}, "'kids' arm of treatment has no rows"),
        ({"arms": ["none"]}, "at least two labels"),
        ({"arms": "none"}, "arms must be a list"),
        ({"arms": set(ARMS)}, "arms must be a list"),
        ({"arms": 3}, "arms must be a list"),
        ({"k": 21}, "'womens' arm of treatment has 20 rows, fewer than k=21"),
        ({"k": 20}, "'womens' arm of treatment has only 19 eligible rows"),
        ({"subsample": 35}, "subsample=35 is too small.*at least 36"),
    ],
)
def test_invalid_arms_raise(overrides, message):
    with pytest.raises(InputError, match=message):
        compute_means(**overrides)
