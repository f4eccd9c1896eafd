"""NeighborIndex: row recognition, subsampling and pickling."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnci.neighbors import NeighborIndex, neighbor_outcomes
from tests.neighbors.reference import compute_reference_outcomes
from tests.neighbors.tables import make_table


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"groups": np.arange(300) % 10},
        {"subsample": 80, "random_state": 0},
        {"subsample": 80, "random_state": 0, "groups": np.arange(300) % 10},
        {"feature_weights": np.zeros(5)},
    ],
)
def test_training_row_is_recognized_and_excluded(settings):
    X, y, treatment = make_table()
    index = NeighborIndex(X, y, treatment=treatment, **settings)
    assert_allclose(index.outcomes(X[::-1], recognize=True)[::-1], index.outcomes(), atol=1e-14)
    assert not np.allclose(index.outcomes(X), index.outcomes())


def test_duplicate_row_is_not_recognized():
    X, y, treatment = make_table()
    X[1], X[2, 0] = X[0], 0.0
    index = NeighborIndex(X, y, treatment=treatment)
    assert_array_equal(index.outcomes(X[:1], recognize=True), index.outcomes(X[:1]))
    X[2, 0] = -0.0
    assert_array_equal(index.outcomes(X[2:3], recognize=True), index.outcomes()[2:3])


def test_index_copies_its_input_and_pickles():
    X, y, treatment = make_table()
    index = NeighborIndex(X, y, treatment=treatment, subsample=100, groups=np.arange(300) // 3)
    before, queries = index.outcomes(), X.copy()
    X[:], y[:], treatment[:] = 0, 0, False
    assert_array_equal(index.outcomes(queries, recognize=True), before)
    assert_array_equal(pickle.loads(pickle.dumps(index)).outcomes(), before)


def test_index_loads_the_pickle_layout_of_release_0_2():
    X, y, treatment = make_table()
    index = NeighborIndex(X, y, treatment=treatment, groups=np.arange(300) // 3)
    keys = {"arms", "k", "p", "n_threads", "_x", "_y", "_weights", "_groups", "_sides"}
    assert set(index.__getstate__()) == keys
    data = pickle.dumps(index, protocol=0)
    old_data = data.replace(b"neighbors.groups\nGroupEncoder", b"neighbors.pools\nGroups")
    assert old_data != data
    assert_array_equal(pickle.loads(old_data).outcomes(), index.outcomes())


def get_sampled_rows(X, y, treatment, **settings):
    """Return the subsample, using zero weights so that every reference row is a tied neighbour."""
    index = NeighborIndex(X, y, treatment=treatment, feature_weights=0 * X[0], **settings)
    return np.sort(index.neighbors(X[:1]).row)


@pytest.mark.parametrize("distribution", ["gaussian", "duplicates", "few values"])
def test_subsample_is_stratified_and_searched_exactly(distribution):
    X, y, treatment = make_table(distribution)
    settings = {"subsample": 100, "random_state": 3}
    rows = get_sampled_rows(X, y, treatment, **settings)
    assert (len(set(rows)), treatment[rows].sum()) == (100, 40)
    expected = compute_reference_outcomes(
        X[rows], y[rows], treatment[rows], groups=rows, queries=X, query_groups=np.arange(300)
    )
    assert_allclose(neighbor_outcomes(X, y, treatment=treatment, **settings), expected, atol=1e-14)
    assert set(rows) != set(get_sampled_rows(X, y, treatment, subsample=100, random_state=4))


@pytest.mark.parametrize("seed", range(5))
def test_rare_arm_keeps_k_rows_after_excluding_any_group(seed):
    X, y, treatment = make_table(n=2000, treated_fraction=0.02)
    groups = np.arange(2000) % 3
    rows = get_sampled_rows(X, y, treatment, subsample=60, groups=groups, random_state=seed)
    treated_groups = groups[rows[treatment[rows]]]
    assert len(rows) == 60
    assert len(treated_groups) - np.bincount(treated_groups).max() == 11


def test_subsample_of_all_rows_equals_the_full_search():
    X, y, treatment = make_table()
    exact = neighbor_outcomes(X, y, treatment=treatment)
    assert_array_equal(neighbor_outcomes(X, y, treatment=treatment, subsample=300), exact)


@pytest.mark.parametrize(
    ("sizes", "expected_counts"),
    [
        ([500, 300, 200], [50, 30, 20]),
        ([20, 490, 490], [12, 44, 44]),
        ([490, 490, 20], [44, 44, 12]),
        ([420, 20, 420, 125, 15], [32, 12, 32, 12, 12]),
    ],
)
def test_allocation_is_proportional_with_a_minimum_per_arm(sizes, expected_counts):
    X, y, _ = make_table(n=1000)
    treatment = np.repeat(np.arange(len(sizes)), sizes)
    rows = get_sampled_rows(X, y, treatment, arms=range(len(sizes)), subsample=100, random_state=0)
    assert np.bincount(treatment[rows]).tolist() == expected_counts


def test_subsample_has_exactly_the_requested_size():
    sizes = np.array([2, 31, 3, 17, 7])
    X, y, _ = make_table(n=60)
    treatment = np.repeat(np.arange(5), sizes)
    for size in range(10, 61):
        rows = get_sampled_rows(
            X, y, treatment, arms=range(5), k=1, subsample=size, random_state=size
        )
        assert len(rows) == size
        assert np.bincount(treatment[rows], minlength=5).min() >= 2
