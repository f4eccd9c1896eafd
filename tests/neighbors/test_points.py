"""The searches that matching uses agree with brute force."""

import math

import numpy as np
import pytest

from nnci import _knn
from nnci.exceptions import SizeLimitError
from nnci.neighbors import points as search
from tests.neighbors.reference import compute_powered_distances
from tests.neighbors.tables import make_table

CASES = [
    ("gaussian", 1, 2),
    ("gaussian", 12, 2),
    ("tenths", 2, 1),
    ("tenths", 3, 2),
    ("near ties", 9, 2),
    ("binary", 11, math.inf),
    ("far clusters", 3, 2),
    ("heavy tails", 4, math.inf),
    ("integer grid", 4, 3),
]
TOLERANCE = 1e-7


@pytest.fixture(params=_knn.get_instruction_sets(), autouse=True)
def set_instruction_set(request, monkeypatch):
    monkeypatch.setenv("NNCI_INSTRUCTION_SET", request.param)


def make_points(distribution, d, p):
    X, _, treated = make_table(distribution, n=200 if p == 3 else 1100, d=d, seed=d)
    points, queries = np.unique(X[~treated], axis=0), X[treated] + (distribution == "gaussian")
    powered = np.array([compute_powered_distances(points, query, p, 1.0) for query in queries])
    return points, queries, powered if p == math.inf else powered ** (1 / p)


@pytest.mark.parametrize(("distribution", "d", "p"), CASES)
def test_points_within_the_tolerance_of_the_kth_are_listed(distribution, d, p):
    points, queries, distances = make_points(distribution, d, p)
    links = search.find_nearest_points(points, queries, 3, p, TOLERANCE, 2)
    kth = np.sort(distances, axis=1)[:, [2]]
    actual = np.zeros(distances.shape, int)
    np.add.at(actual, (links.query, links.point), 1)
    assert np.array_equal(actual, distances <= kth + TOLERANCE)
    assert links.distance == pytest.approx(np.minimum(distances, kth)[links.query, links.point])


@pytest.mark.parametrize("has_radius", [False, True])
@pytest.mark.parametrize(("distribution", "d", "p"), CASES)
def test_greedy_matching_matches_brute_force_until_exhaustion(distribution, d, p, has_radius):
    points, queries, distances = make_points(distribution, d, p)
    rng = np.random.default_rng(0)
    sizes = 1 + (rng.random(len(points)) < 0.2)
    starts, ranks = np.cumsum(sizes) - sizes, rng.permutation(sizes.sum())
    query_order = rng.integers(len(queries), size=sizes.sum() + 70)
    radius = np.quantile(distances, 0.3) + 1e-4 if has_radius else math.inf
    matched_units, _ = search.match_points_greedily(
        points,
        queries,
        query_order,
        starts=starts,
        sizes=sizes,
        ranks=ranks,
        p=p,
        radius=radius,
        tolerance=TOLERANCE,
    )
    used, expected = np.zeros(len(points), int), []
    for query in query_order:
        available_distances = np.where(used < sizes, distances[query], np.nan)
        if np.isnan(available_distances).all() or np.nanmin(available_distances) > radius:
            expected.append(-1)
            continue
        tied = np.flatnonzero(available_distances <= np.nanmin(available_distances) + TOLERANCE)
        point = tied[ranks[(starts + used)[tied]].argmin()]
        expected.append(starts[point] + used[point])
        used[point] += 1
    assert matched_units.tolist() == expected


def test_ties_that_overflow_a_batch_are_retried_and_limited(monkeypatch):
    points = (np.arange(1, 2**14)[:, None] >> np.arange(14) & 1).astype(float)
    n, queries, query_order = len(points), np.zeros((1, 14)), np.zeros(3, np.intp)
    units = {"starts": np.arange(n), "sizes": np.ones(n, int), "ranks": np.arange(n)[::-1].copy()}
    options = {"p": math.inf, "radius": math.inf, "tolerance": 0}
    matched_units, distances = search.match_points_greedily(
        points, queries, query_order, **units, **options
    )
    assert (matched_units.tolist(), distances.tolist()) == ([n - 1, n - 2, n - 3], [1, 1, 1])

    monkeypatch.setattr(search, "MAX_TIES", 1000)
    with pytest.raises(SizeLimitError, match="tied for nearest"):
        search.match_points_greedily(points, queries, query_order, **units, **options)
    with pytest.raises(SizeLimitError, match="tied for nearest"):
        search.find_nearest_points(points, queries, 1, math.inf, 0, 1)
