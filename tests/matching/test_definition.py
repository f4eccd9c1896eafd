"""Pairs, weights and estimates: equality with the reference implementation, and invariances."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nnci
from nnci.exceptions import SizeLimitError
from nnci.matching import cells
from tests.matching import reference
from tests.matching.synthetic import GENERATORS, make_study

pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")
DISTANCES = [
    {},
    {"exact": [0]},
    {"distance": "standardized", "metric": "manhattan"},
    {"distance": "standardized", "metric": "chebyshev", "exact": [0]},
]
OPTION_SETS = [{}, {"k": 3, "population": "all"}, {"k": 2, "population": "control", "caliper": 0.9}]


def convert_to_matrix(pairs, n):
    weights = np.zeros((n, n))
    np.add.at(weights, (pairs["row"], pairs["match"]), pairs["weight"])
    return weights


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("distance_options", DISTANCES)
def test_matching_with_replacement_equals_the_reference(kind, distance_options):
    for seed, options in enumerate(OPTION_SETS):
        X, t, y = make_study(kind, seed=seed)
        distances = reference.compute_distances(X, **distance_options)
        weights = reference.compute_weight_matrix(distances, t, **options)
        matches = nnci.match(X, treatment=t, **distance_options, **options)
        pairs = matches.pairs
        assert matches.n_pairs == len(pairs)
        np.testing.assert_allclose(convert_to_matrix(pairs, len(X)), weights)
        np.testing.assert_allclose(pairs["distance"], distances[pairs.row, pairs.match], atol=1e-9)
        np.testing.assert_allclose(matches.weights, weights.sum(axis=0) + weights.sum(axis=1))
        for corrected in (True, False):
            estimate = matches.ate(y, corrected)
            expected = reference.estimate_effect(weights, distances, X, t, y, corrected)
            assert (estimate.value, estimate.std_error) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("distance_options", DISTANCES)
def test_greedy_matching_equals_the_reference(kind, distance_options):
    for treated_fraction, options in ((0.3, {}), (0.3, {"k": 2, "caliper": 0.9}), (0.7, {})):
        X, t, y = make_study(kind, treated_fraction=treated_fraction)
        distances = reference.compute_distances(X, **distance_options)
        greedy = {"replace": False, "order": "data", "drop_unmatched": True}
        matches = nnci.match(X, treatment=t, **greedy, **distance_options, **options)
        pairs = matches.pairs
        expected = reference.find_greedy_pairs(distances, t, np.flatnonzero(t), **options)
        assert sorted(zip(pairs.row, pairs.match, strict=True)) == expected
        assert sorted([*set(pairs.row), *matches.unmatched.row]) == np.flatnonzero(t).tolist()
        for corrected in (True, False):
            estimate = matches.ate(y, corrected)
            differences = reference.compute_differences(
                convert_to_matrix(pairs, len(X)), X, t, y, corrected
            )
            assert (estimate.value, estimate.std_error) == pytest.approx(
                (differences.mean(), stats.sem(differences))
            )


@pytest.mark.parametrize(("order", "sign"), [(None, -1), ("smallest", 1)])
@pytest.mark.parametrize("population", ["treated", "control"])
def test_greedy_order_follows_the_probability_of_the_focal_arm(order, sign, population):
    X, is_focal, _ = make_study()
    t = is_focal if population == "treated" else ~is_focal
    matches = nnci.match(X, treatment=t, replace=False, order=order, population=population)
    probability = matches.propensity if population == "treated" else 1 - matches.propensity
    focal_rows = np.flatnonzero(is_focal)[np.argsort(sign * probability[is_focal])]
    expected = reference.find_greedy_pairs(reference.compute_distances(X), is_focal, focal_rows)
    assert list(zip(matches.pairs.row, matches.pairs.match, strict=True)) == expected


@pytest.mark.parametrize("replace", [True, False])
def test_large_and_small_strata_give_the_same_matches(monkeypatch, replace):
    X, t, y = make_study(n=400)
    X[:, 0] = np.random.default_rng(0).geometric(0.15, len(X))
    results = []
    for min_cells in (1, 20, 1000):
        monkeypatch.setattr(cells, "_MIN_CELLS_PER_INDEX", min_cells)
        matches = nnci.match(X, treatment=t, exact=0, k=2, replace=replace, drop_unmatched=True)
        results.append((matches.pairs.to_numpy().tolist(), matches.unmatched.to_numpy().tolist()))
        assert (X[matches.pairs.row, 0] == X[matches.pairs.match, 0]).all()
    assert results[0] == results[1] == results[2]
    assert "no counterpart in its stratum" in set(matches.unmatched.reason)
    if replace:
        distances = reference.compute_distances(X, exact=[0])
        weights = reference.compute_weight_matrix(distances, t, k=2)
        expected = reference.estimate_effect(weights, distances, X, t, y, True)
        assert matches.ate(y).std_error == pytest.approx(expected[1])


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("distance", ["mahalanobis", "propensity"])
def test_results_are_invariant_to_row_order(kind, distance):
    for treated_fraction, options in (
        (0.3, {"k": 2}),
        (0.3, {"replace": False}),
        (0.6, {"replace": False}),
    ):
        X, t, y = make_study(kind, treated_fraction=treated_fraction)
        options |= {"distance": distance, "drop_unmatched": True}
        first, rows = nnci.match(X, treatment=t, **options), np.argsort(y)
        second = nnci.match(X[rows], treatment=t[rows], **options)
        # Without replacement, rows with identical covariates and arm may exchange their weights.
        sorted_weights = (
            np.unique(np.c_[X[order], t[order], matches.weights], axis=0, return_counts=True)
            for matches, order in ((first, slice(None)), (second, rows))
        )
        np.testing.assert_equal(*sorted_weights)
        assert np.array_equal(first.balance().after, second.balance().after)
        if "replace" not in options or len(np.unique(X, axis=0)) == len(X):
            assert np.array_equal(first.weights[rows], second.weights)
            assert second.ate(y[rows]).interval == pytest.approx(first.ate(y).interval, rel=1e-11)
        means = [np.average(y, weights=first.weights * arm_mask) for arm_mask in (t, ~t)]
        assert first.ate(y, False).value == pytest.approx(means[0] - means[1])


@pytest.mark.parametrize("kind", ["grid", "tenths", "one-hot"])
@pytest.mark.parametrize("distance", ["mahalanobis", "standardized", "propensity"])
def test_greedy_ties_ignore_the_order_units_and_signs_of_the_columns(kind, distance):
    X, t, _ = make_study(kind)
    options = {"treatment": t, "distance": distance, "replace": False, "k": 2}
    expected = nnci.match(X, **options).weights
    for other in (X[:, ::-1], 32 - 1.8 * X):
        assert nnci.match(other, **options).weights == pytest.approx(expected)


def test_greedy_tie_breaking_is_symmetric():
    x = np.repeat(10.0 * np.arange(400), 3) + np.tile([-1, 0, 1], 400)
    pairs = nnci.match(x[:, None], treatment=x % 10 == 0, replace=False).pairs
    assert abs(np.mean(x[pairs.match] - x[pairs.row])) < 0.15


def test_mahalanobis_is_invariant_to_scale_collinearity_and_dummy_coding():
    X, t, y = make_study()
    one_hot = pd.DataFrame(X).astype({0: "category"})
    dummies = np.c_[X[:, 0] == 1, X[:, 0] == 2, X[:, 1:] * [1e-150, 1e150, 1], 7 - X[:, 3]]
    first, second = (nnci.match(table, treatment=t, k=2) for table in (one_hot, dummies))
    pd.testing.assert_frame_equal(first.pairs, second.pairs)
    assert first.ate(y).interval == pytest.approx(second.ate(y).interval)


def test_large_ties_are_stored_as_one_entry():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(40_000, 2))
    t = rng.random(len(X)) < 0.2 + 0.2 * X[:, 0]
    y = X[:, 0] + t + rng.normal(size=len(X))
    matches = nnci.match(X, treatment=t)
    cell_means = pd.Series(y[~t]).groupby(X[~t] @ [1, 2]).mean().to_numpy()
    assert matches.ate(y).value == pytest.approx(np.mean(y[t] - cell_means[X[t] @ [1, 2]]))
    assert len(matches.sample.pairing.matrix.weight) == 4
    with pytest.raises(SizeLimitError, match=f"there are {matches.n_pairs:,} pairs"):
        matches.pairs  # noqa: B018


def test_greedy_ties_are_unbiased_in_a_table_sorted_by_outcome():
    rng = np.random.default_rng(0)
    x, t = rng.integers(2, size=(40_000, 2)), rng.random(40_000) < 0.2
    estimate = nnci.match(x, treatment=t, replace=False).ate(np.sort(rng.normal(size=40_000)))
    assert abs(estimate.value) < 3 * estimate.std_error < 0.06


@pytest.mark.parametrize("seed", range(40))
def test_status_weights_and_pairs_agree(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(3, size=(150, 3))
    t = rng.random(150) < rng.choice([0.3, 0.5, 0.7])
    options = {
        "k": int(rng.choice([1, 1, 2])),
        "distance": rng.choice(["mahalanobis", "standardized", "propensity"]),
        "population": rng.choice(["treated", "control"]),
        "exact": [None, [0], [0, 1, 2]][rng.integers(3)],
        "caliper": [None, 0.5][rng.integers(2)],
        "replace": seed % 4 == 0,
        "order": None if seed % 4 == 0 else rng.choice(["largest", "smallest", "data"]),
    }
    matches = nnci.match(x, treatment=t, drop_unmatched=True, **options)
    pairs, y = matches.pairs, rng.normal(size=150)
    matrix = convert_to_matrix(pairs, 150)
    is_paired = np.isin(np.arange(150), [pairs.row, pairs.match])
    is_focal = t == (options["population"] == "treated")
    np.testing.assert_allclose(matches.weights, matrix.sum(axis=0) + matrix.sum(axis=1))
    assert np.array_equal(matches.status == "matched", is_paired)
    assert np.array_equal(matches.status == "not needed", ~is_paired & ~is_focal)
    assert np.array_equal(matches.unmatched.row, np.flatnonzero(~is_paired & is_focal))
    assert matches.status[matches.unmatched.row].tolist() == matches.unmatched.reason.tolist()
    assert matches.to_frame().matched.tolist() == [is_paired[~t].sum(), is_paired[t].sum()]
    assert options["replace"] or pairs.match.is_unique
    expected = reference.compute_differences(matrix, x, t, y, False).mean()
    assert matches.ate(y, bias_correction=False).value == pytest.approx(expected)


def test_balance_is_in_standard_deviations_from_before_matching():
    X, t, _ = make_study()
    matches = nnci.match(X, treatment=t)
    pooled_std = np.sqrt((X[t].var(axis=0) + X[~t].var(axis=0)) / 2)
    weights, balance = matches.weights[~t], matches.balance()
    matched = np.average(X[~t], axis=0, weights=weights)
    assert balance.before == pytest.approx((X[t].mean(axis=0) - X[~t].mean(axis=0)) / pooled_std)
    assert balance.after == pytest.approx((X[t].mean(axis=0) - matched) / pooled_std)
    assert balance.effective_sizes == pytest.approx((t.sum() ** 2 / (weights @ weights), t.sum()))
