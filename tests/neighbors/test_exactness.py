"""The kernel matches the brute-force reference on every instruction set and thread count."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnci.neighbors import NeighborIndex, build_info, neighbor_outcomes, runtime
from tests.neighbors.reference import (
    compute_neighbor_weights,
    compute_powered_distances,
    compute_reference_outcomes,
)
from tests.neighbors.tables import DISTRIBUTIONS, make_arms, make_table

POWERS = [1, 2, math.inf, 1.5, 3, 20]
# Outcomes are of order 1, so this allows only the rounding error of their sums.
TOLERANCE = {"rtol": 0, "atol": 1e-13}


@pytest.fixture(name="run_search")
def make_search_fixture(monkeypatch):
    """Return a search that asserts bitwise equality over instruction sets and thread counts."""
    monkeypatch.setattr(runtime, "resolve_thread_count", lambda n_threads: n_threads or 1)

    def run_all_configurations(X, y, **settings):
        results = []
        for i, name in enumerate(build_info()["instruction_sets"]):
            monkeypatch.setenv("NNCI_INSTRUCTION_SET", name)
            for n_threads in (1, 2 + i):
                results.append(neighbor_outcomes(X, y, n_threads=n_threads, **settings))
                assert_array_equal(results[-1], results[0])
        return results[0]

    return run_all_configurations


def check_random_case(run_search, distribution, p, seed, n_arms=2):
    rng = np.random.default_rng([seed, list(DISTRIBUTIONS).index(distribution), POWERS.index(p)])
    n, d = rng.choice([150, 700, 1500]), rng.choice([1, 2, 3, 7, 8, 13, 25, 40])
    if p not in (1, 2, math.inf):
        n = min(n, 6000 // d)
    X, y, treatment = make_table(distribution, n, d, rng)
    settings = {"k": rng.choice([1, 2, 11, 16, 17, n // 8]), "p": p}
    if n_arms > 2:
        treatment = make_arms(n, n_arms, rng)
        settings |= {"arms": range(n_arms), "k": min(settings["k"], n // (5 * n_arms))}
    if rng.random() < 0.5:
        settings["feature_weights"] = rng.choice([0, 0.1, 1, 1, 3], d)
    labels = np.arange(n)
    if rng.random() < 0.4:
        labels = settings["groups"] = rng.integers(rng.choice([5, n // 2]), size=n)
    rows = rng.choice(n, 25, replace=False)

    actual = run_search(X, y, treatment=treatment, **settings)[rows]
    expected = compute_reference_outcomes(
        X, y, treatment, queries=X[rows], query_groups=labels[rows], **settings
    )
    assert_allclose(actual, expected, **TOLERANCE)

    queries = np.vstack([X[rows[:5]], X[rows[:5]], DISTRIBUTIONS[distribution](rng, 12, d)])
    if "groups" in settings:
        settings["query_groups"] = rng.integers(-1, 6, size=len(queries))
    actual = run_search(X, y, treatment=treatment, queries=queries, **settings)
    expected = compute_reference_outcomes(X, y, treatment, queries=queries, **settings)
    assert_allclose(actual, expected, **TOLERANCE)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_means_match_the_reference(run_search, distribution, p):
    for seed in range(2):
        check_random_case(run_search, distribution, p, seed)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_means_of_three_to_five_arms_match_the_reference(run_search, distribution, p):
    n_arms = 3 + (list(DISTRIBUTIONS).index(distribution) + POWERS.index(p)) % 3
    check_random_case(run_search, distribution, p, seed=2, n_arms=n_arms)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("n_arms", [3, 20])
def test_arm_means_are_bitwise_independent_of_the_other_arms(distribution, n_arms):
    X, y, _ = make_table(distribution, n=600, d=9)
    treatment = make_arms(600, n_arms)
    actual = neighbor_outcomes(X, y, treatment=treatment, arms=range(n_arms))
    for arm in range(n_arms):
        assert_array_equal(
            actual[:, arm], neighbor_outcomes(X, y, treatment=treatment == arm)[:, 1]
        )


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("n_clustered", [300, 6000])
def test_dense_distant_clusters_match_the_reference(run_search, n_clustered, p):
    # All arms use one key form: int16 if n_clustered is small, and otherwise float32.
    X, y, _ = make_table("far clusters", n=9000, d=9)
    is_dispersed = np.arange(9000) >= n_clustered
    treatment = is_dispersed * (1 + np.arange(9000) % 2)
    X[is_dispersed] = 1e7 * make_table(n=is_dispersed.sum(), d=9)[0]
    settings = {"arms": range(3), "queries": X[n_clustered - 20 :][:40], "p": p}
    expected = compute_reference_outcomes(X, y, treatment, **settings)
    assert_allclose(run_search(X, y, treatment=treatment, **settings), expected, **TOLERANCE)


@pytest.mark.parametrize("distribution", ["gaussian", "duplicates", "few values", "integer grid"])
@pytest.mark.parametrize(("n_arms", "n_groups"), [(3, None), (4, 9), (5, None)])
def test_a_subsample_of_several_arms_matches_the_reference(
    run_search, distribution, n_arms, n_groups
):
    X, y, _ = make_table(distribution, d=3)
    treatment, labels = make_arms(300, n_arms), np.arange(300) % (n_groups or 300)
    settings = {"treatment": treatment, "arms": range(n_arms), "subsample": 120, "random_state": 1}
    settings["groups"] = labels if n_groups else None
    # With zero weights every reference ties, so the neighbours are the entire subsample.
    rows = NeighborIndex(X, y, feature_weights=np.zeros(3), **settings).neighbors(X[:1]).row
    assert len(rows) == 120
    leave_one_out = {"groups": labels[rows], "queries": X, "query_groups": labels}
    expected = compute_reference_outcomes(
        X[rows], y[rows], treatment[rows], arms=range(n_arms), **leave_one_out
    )
    assert_allclose(run_search(X, y, **settings), expected, **TOLERANCE)


@pytest.mark.parametrize(("d", "p"), [(1, 2), (2, 1), (4, math.inf), (9, 2), (300, 2)])
@pytest.mark.parametrize("n_arms", [2, 4])
def test_deep_trees_and_wide_rows_match_the_reference(run_search, d, p, n_arms):
    X, y, _ = make_table(n=max(60_000 // d, 600), d=d)
    treatment, settings = make_arms(len(X), n_arms), {"p": p, "arms": range(n_arms)}
    rows = np.arange(0, len(X), len(X) // 20)
    expected = compute_reference_outcomes(
        X, y, treatment, queries=X[rows], query_groups=rows, **settings
    )
    assert_allclose(run_search(X, y, treatment=treatment, **settings)[rows], expected, **TOLERANCE)


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_self_join_matches_the_reference(run_search, distribution, p):
    rng = np.random.default_rng([list(DISTRIBUTIONS).index(distribution), POWERS.index(p)])
    n_arms, n, d = [(2, 3000, 45), (2, 1300, 130), (3, 1000, 301), (5, 900, 600)][rng.integers(4)]
    n_groups = rng.choice([0, 0, 9, n // 2])
    X, y, _ = make_table(distribution, n, d)
    X[:20] = X[20:40]  # Duplicates, both within and across arms and groups.
    settings = {"treatment": make_arms(n, n_arms), "arms": range(n_arms), "p": p}
    settings["k"] = rng.choice([1, 5, 11, 17])
    labels = np.arange(n) % (n_groups or n)
    actual = run_search(X, y, groups=labels if n_groups else None, **settings)
    index = NeighborIndex(X, y, groups=labels, **settings)
    assert_array_equal(actual, index.outcomes(X, query_groups=labels))
    rows = np.arange(0, n, n // 10)
    expected = compute_reference_outcomes(
        X, y, groups=labels, queries=X[rows], query_groups=labels[rows], **settings
    )
    assert_allclose(actual[rows], expected, **TOLERANCE)


@pytest.mark.parametrize("settings", [{"p": 3}, {"subsample": 1400, "random_state": 0}])
def test_self_join_is_bitwise_equal_to_separate_queries(run_search, settings):
    X, y, treatment = make_table(n=1600, d=70)
    rows = np.arange(len(X))
    index = NeighborIndex(X, y, treatment=treatment, groups=rows, **settings)
    actual = run_search(X, y, treatment=treatment, **settings)
    assert_array_equal(actual, index.outcomes(X, query_groups=rows))


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize(
    "distribution", ["binary", "counts", "mostly binary", "one sentinel", "many sentinels"]
)
def test_out_of_distribution_queries_match_the_reference(run_search, distribution, p):
    # The shifts give non-integers, values outside the int16 range, and values in sentinel gaps.
    X, y, treatment = make_table(distribution, n=900, d=12)
    shifts = np.array([1e-9, 0.5, 1, 3, 7, 12, 40, 5e3, 2e6, 5e8, -1e9, 2e9])
    queries = np.vstack([X[:12] + np.diag(shifts), X[:12] + shifts[:, None], X[12:24] / 2])
    settings = {"p": p, "queries": queries}
    expected = compute_reference_outcomes(X, y, treatment, **settings)
    assert_allclose(run_search(X, y, treatment=treatment, **settings), expected, **TOLERANCE)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("distribution", ["binary", "mostly binary"])
@pytest.mark.parametrize("n_non_binary", [4, 30])
def test_non_binary_queries_in_binary_columns_match_the_reference(
    run_search, distribution, n_non_binary, p
):
    # A few such queries use exact distances to every row, and many trigger repacking.
    X, y, treatment = make_table(distribution, n=900, d=40)
    queries = X[:40].copy()
    queries[:n_non_binary, 20:23] = np.resize([0.4, 2, -1, 1e-9, 1e6], n_non_binary)[:, None]
    expected = compute_reference_outcomes(X, y, treatment, p=p, queries=queries)
    actual = run_search(X, y, treatment=treatment, p=p, queries=queries)
    assert_allclose(actual, expected, **TOLERANCE)
    index = NeighborIndex(X, y, treatment=treatment, p=p)
    neighbors = index.neighbors(queries)
    means = np.bincount(2 * neighbors.query + neighbors.arm, neighbors.weight * neighbors.outcome)
    assert_allclose(means.reshape(-1, 2), expected, **TOLERANCE)
    assert_array_equal(index.outcomes(), neighbor_outcomes(X, y, treatment=treatment, p=p))


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("d", [17, 18, 33, 1009, 1025, 2100])
def test_hamming_distance_does_not_overflow(run_search, d, p):
    # If an 8-bit counter overflowed, complementary rows would get a small distance.
    X, y, treatment = make_table("binary", n=60, d=d)
    X[30:] = 1 - X[:30]
    expected = compute_reference_outcomes(X, y, treatment, p=p)
    assert_allclose(run_search(X, y, treatment=treatment, p=p), expected, **TOLERANCE)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("scale", [1e-40, 1e-3, 1e40])
@pytest.mark.parametrize("varying", [0, 1])
def test_binary_columns_combine_with_columns_of_any_scale(run_search, varying, scale, p):
    X, y, treatment = make_table(n=100, d=30)
    X[:, :20], X[:, 20:] = varying * (X[:, :20] > 0), scale * X[:, 20:]
    queries = np.vstack([X[:5], X[5] + np.eye(30)[0] * (1 - X[5, 0])])
    for settings in ({}, {"queries": queries}):
        expected = compute_reference_outcomes(X, y, treatment, p=p, **settings)
        actual = run_search(X, y, treatment=treatment, p=p, **settings)
        assert_allclose(actual, expected, **TOLERANCE)


@pytest.mark.parametrize("p", [1, 2, math.inf, 3])
@pytest.mark.parametrize("sentinel", [1e5, -1e7, 1e30])
def test_neighbors_across_a_sentinel_gap_match_the_reference(run_search, sentinel, p):
    # All rows of the other arm are across the gap, so column 4 dominates the distance.
    X, y, treatment = make_table(n=400, d=9)
    X[treatment, 4] += sentinel
    rows = np.arange(0, 400, 10)
    expected = compute_reference_outcomes(X, y, treatment, p=p, queries=X[rows], query_groups=rows)
    assert_allclose(run_search(X, y, treatment=treatment, p=p)[rows], expected, **TOLERANCE)


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_late_non_integer_row_disables_integer_decoding(run_search, p):
    X, y, treatment = make_table("binary", n=300, d=9)
    X[-2] += 1e-9
    expected = compute_reference_outcomes(X, y, treatment, p=p)
    assert_allclose(run_search(X, y, treatment=treatment, p=p), expected, **TOLERANCE)


@pytest.mark.parametrize("n_arms", [2, 3])
def test_equidistant_rows_give_the_arm_mean(run_search, n_arms):
    n = 260 * n_arms
    y, treatment = make_table(n=n)[1], make_arms(n, n_arms)
    actual = run_search(np.eye(n), y, treatment=treatment, arms=range(n_arms))
    for arm in range(n_arms):
        assert_allclose(actual[treatment != arm, arm], y[treatment == arm].mean(), **TOLERANCE)


@pytest.mark.parametrize("n_arms", [2, 3])
def test_tens_of_thousands_of_ties_match_the_reference(run_search, n_arms):
    X, y, _ = make_table("binary", n=40_000, d=30)
    treatment = make_arms(40_000, n_arms)
    settings = {"p": math.inf, "queries": X[:5], "arms": range(n_arms)}
    expected = compute_reference_outcomes(X, y, treatment, **settings)
    assert_allclose(run_search(X, y, treatment=treatment, **settings), expected, **TOLERANCE)


def test_means_match_a_manual_calculation():
    X = np.array([[0], [0], [1], [-1], [5], [0], [2], [3]])
    y = np.array([1, 2, 4, 8, 16, 32, 64, 128])
    means = neighbor_outcomes(X, y, treatment=[0, 0, 0, 0, 0, 1, 1, 1], k=2)
    # Row 0 excludes itself but not its duplicate. Rows 2 and 3 tie as the second neighbour.
    assert means[0].tolist() == [(2 + (4 + 8) / 2) / 2, (32 + 64) / 2]


@pytest.mark.parametrize("p", [1, 2, math.inf, 3])
@pytest.mark.parametrize("distribution", ["gaussian", "duplicates", "integer grid", "few values"])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("n_arms", [2, 3, 5])
def test_listed_neighbors_match_the_reference(distribution, p, grouped, n_arms):
    X, y, _ = make_table(distribution, n=90, d=3)
    treatment = make_arms(90, n_arms)
    labels = np.arange(90) % (7 if grouped else 90)
    groups = labels if grouped else None
    index = NeighborIndex(X, y, treatment=treatment, arms=range(n_arms), k=5, p=p, groups=groups)
    actual = index.neighbors()
    for query in range(0, 90, 7):
        distances = compute_powered_distances(X, X[query], p, 1.0)
        for arm in range(n_arms):
            weights = compute_neighbor_weights(
                distances, (treatment == arm) & (labels != labels[query]), 5
            )
            rows = np.array(sorted(np.flatnonzero(weights), key=distances.__getitem__))
            entry_mask = (actual.query == query) & (actual.arm == arm)
            assert_array_equal(actual.row[entry_mask], rows)
            assert_allclose(actual.weight[entry_mask], weights[rows])
            assert_allclose(actual.distance[entry_mask], distances[rows] ** (1 / p or 1))
    means = np.bincount(n_arms * actual.query + actual.arm, actual.weight * actual.outcome)
    assert_allclose(means.reshape(-1, n_arms), index.outcomes(), **TOLERANCE)


def test_means_are_independent_of_row_order_and_batching():
    X, y, treatment = make_table("integer grid", n=2000, d=12)
    index = NeighborIndex(X, y, treatment=treatment, metric="manhattan")
    order = np.random.default_rng(1).permutation(len(X))
    shuffled = neighbor_outcomes(X[order], y[order], treatment=treatment[order], p=1)
    assert_array_equal(shuffled, index.outcomes()[order])
    single_query_means = [index.outcomes(X[[i]], recognize=True)[0] for i in range(50)]
    assert_array_equal(single_query_means, index.outcomes()[:50])


@pytest.mark.parametrize("distribution", ["duplicates", "few values", "integer grid"])
def test_duplicates_are_bitwise_equal_to_separate_queries(distribution):
    X, y, treatment = make_table(distribution, d=3)
    rows = np.arange(len(X))
    separate = neighbor_outcomes(
        X, y, treatment=treatment, groups=rows, queries=X, query_groups=rows
    )
    assert_array_equal(neighbor_outcomes(X, y, treatment=treatment), separate)


@pytest.mark.parametrize("groups", [None, np.arange(60) // 2])
def test_excluded_outlier_outcome_causes_no_cancellation(groups):
    X, y, treatment = np.zeros((60, 2)), np.ones(60), np.arange(60) % 2
    y[20] = 1e200
    assert neighbor_outcomes(X, y, treatment=treatment, groups=groups)[20].tolist() == [1, 1]


@pytest.mark.parametrize("p", [1, 2, math.inf, 3])
@pytest.mark.parametrize("scale", [2.0**-700, 2.0**-80, 2.0**80, 2.0**700])
def test_means_are_invariant_to_extreme_scaling(run_search, scale, p):
    X, y, treatment = make_table(n=100, d=9)
    actual = run_search(X * scale, y, treatment=treatment, p=p)
    assert_array_equal(actual, neighbor_outcomes(X, y, treatment=treatment, p=p))


@pytest.mark.parametrize("p", [1, 2, math.inf, 3, 16])
def test_distant_queries_match_the_reference(run_search, p):
    X, y, treatment = make_table(n=200, d=9)
    queries = X[:7] * np.array([[3], [10], [1e3], [1e5], [1e6], [1e9], [1e14]])
    expected = compute_reference_outcomes(X, y, treatment, p=p, queries=queries)
    assert_allclose(
        run_search(X, y, treatment=treatment, p=p, queries=queries), expected, **TOLERANCE
    )
