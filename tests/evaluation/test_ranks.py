import io
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nnci.evaluation import compare, finner_test, ranks
from nnci.exceptions import InputError

SMALL = pd.DataFrame({"A": [3, 4, 5, 6, 1, 5], "B": [4, 3, 2, 1, 2, 6], "C": [4, 3, 5, 6, 3, 7]})
METHODS = pytest.mark.parametrize("method", ["permutation", "paper"])


@METHODS
def test_statistic_matches_a_known_example(method):
    result = compare(SMALL, method=method)
    assert result.statistic == pytest.approx(3.702455, abs=1e-6)
    assert result.p_value == pytest.approx(0.157044, abs=1e-6)
    assert list(result.table.index) == ["B", "A", "C"]
    assert result.best == "B"


def test_results_match_garcia_2010(data_home):
    scores = pd.read_csv(data_home / "ranks/garcia_2010.csv", index_col=0)
    result = compare(scores, method="paper", lower_is_better=False)
    p = result.table["p_adjusted"]
    assert 22.26 <= result.statistic <= 22.275
    assert result.best == "PDFC"
    assert p["FH_GBML"] == pytest.approx(7.08e-7, rel=1e-3)
    assert p[["NNEP", "IS_CHC_1NN"]].between(0.0415, 0.0435).all()


def test_finner_test_reproduces_the_papers_18_blocks(data_home):
    blocks = pd.read_csv(data_home / "ranks/paper_tables.csv").groupby(["table", "family"])
    assert len(blocks) == 18
    for _, block in blocks:
        actual = finner_test(block["mean_aligned_rank"], block["problems"].iloc[0])
        np.testing.assert_allclose(actual, block["finner_p"], atol=0.001)


@pytest.mark.parametrize("seed", range(5))
def test_statistic_matches_the_textbook_formula(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.integers(2, 30), 4
    errors = rng.integers(0, 6, (n, k))
    r = stats.rankdata(errors - errors.mean(axis=1, keepdims=True)).reshape(n, k)
    N = n * k
    numerator = (k - 1) * ((r.sum(axis=0) ** 2).sum() - k * n**2 * (N + 1) ** 2 / 4)
    denominator = N * (N + 1) * (2 * N + 1) / 6 - (r.sum(axis=1) ** 2).sum() / k
    result = compare(errors, method="paper")
    assert result.statistic == pytest.approx(numerator / denominator)
    np.testing.assert_allclose(result.table["mean_rank"].sort_index(), r.mean(axis=0))


def test_permutation_test_matches_exact_enumeration():
    r = ranks.compute_aligned_ranks(SMALL.to_numpy(float))
    orders = np.array([*itertools.permutations(range(3))])
    choices = np.array([*itertools.product(range(6), repeat=len(r))])
    tables = r[np.arange(len(r))[:, None], orders[choices]]

    def compute_z(ranks, a, b):
        d = ranks[..., a] - ranks[..., b]
        return np.abs(d.sum(axis=-1)) / np.sqrt((d**2).sum(axis=-1))

    maxima = np.max(
        [compute_z(tables, a, b) for a, b in itertools.combinations(range(3), 2)], axis=0
    )
    exact = [(maxima >= compute_z(r, model, 1) - 1e-9).mean() for model in (0, 2)]
    np.testing.assert_allclose(compare(SMALL).table["p_adjusted"][["A", "C"]], exact, atol=0.015)


def test_normal_limit_matches_the_permutation_test(monkeypatch):
    errors = (
        np.random.default_rng(0).lognormal(size=(ranks.MIN_ASYMPTOTIC_PROBLEMS, 4))
        + np.arange(4) / 5
    )
    limit = compare(errors).table["p_adjusted"]
    monkeypatch.setattr(ranks, "MIN_ASYMPTOTIC_PROBLEMS", np.inf)
    np.testing.assert_allclose(limit, compare(errors).table["p_adjusted"], atol=0.02)


def test_normal_range_tail_matches_scipy():
    for q, k in itertools.product([0.3, 2, 3.6, 6], [3, 12, 100]):
        expected = stats.studentized_range.sf(q, k, np.inf)
        assert ranks.compute_normal_range_tail(q, k) == pytest.approx(expected, rel=1e-5)
    assert ranks.compute_normal_range_tail(30, 2) / (
        2 * stats.norm.sf(30 / 2**0.5)
    ) == pytest.approx(1)


@pytest.mark.parametrize("n", [10, 100])
def test_permutation_test_controls_type_1_error_and_finner_does_not(n, monkeypatch):
    monkeypatch.setattr(ranks, "PERMUTATION_COUNT", 199)
    rng = np.random.default_rng(n)
    default, paper = [], []
    for _ in range(1_000):
        r = ranks.compute_aligned_ranks(rng.lognormal(size=(n, 1)) * rng.lognormal(size=(n, 4)))
        default.append(np.nanmin(ranks._run_permutation_test(r)) <= 0.05)
        paper.append(np.nanmin(finner_test(r.mean(axis=0), n)) <= 0.05)
    assert 0.025 < np.mean(default) < 0.07  # Within three standard errors of 0.05.
    assert np.mean(paper) > 0.12


def test_correlated_models_do_not_inflate_type_1_error():
    rng = np.random.default_rng(0)
    rejected = []
    for _ in range(500):
        errors = rng.lognormal(size=(100, 2))[:, [0, 1, 1, 1, 1, 1, 1, 1]]
        errors *= rng.lognormal(sigma=0.05, size=errors.shape)
        rejected.append(
            np.nanmin(ranks._run_permutation_test(ranks.compute_aligned_ranks(errors))) <= 0.05
        )
    assert np.mean(rejected) < 0.08


def test_much_worse_model_does_not_mask_a_small_difference():
    errors = np.random.default_rng(0).normal(size=(40, 3)) + np.array([0, 1, 100])
    assert list(compare(errors).table["worse"]) == [False, True, True]


@METHODS
def test_p_values_do_not_underflow_to_zero(method):
    errors = np.random.default_rng(0).random((3_000, 2)) + np.array([0, 5])
    result = compare(errors, method=method)
    assert 0 < result.table["p_adjusted"][1] < 1e-100
    assert 0 < result.p_value < 1e-100
    assert list(result.table["worse"]) == [False, True]


@METHODS
@pytest.mark.parametrize("column", [[0.1, 0.7, 0.3], [0, 0], [np.nan, np.nan], [2.0]])
def test_identical_models_do_not_differ(method, column):
    result = compare(dict.fromkeys("abc", column), method=method)
    assert (result.statistic, result.p_value) == (0, 1)
    assert list(result.table["p_adjusted"][1:]) == [1, 1]


@pytest.mark.parametrize("failed", [np.nan, np.inf, -np.inf, None])
@pytest.mark.parametrize("lower_is_better", [True, False])
def test_failed_fits_tie_for_the_worst_rank(failed, lower_is_better):
    errors = {"a": [1, 2], "b": [failed, failed], "c": [3, 1]}
    table = compare(errors, lower_is_better=lower_is_better).table
    assert table.loc["b", ["mean_rank", "failures"]].tolist() == [5.5, 2]
    assert table.loc["a", "mean_rank"] == (2 if lower_is_better else 3)


def test_results_are_invariant_to_row_and_column_order():
    errors = pd.DataFrame(np.random.default_rng(1).integers(0, 9, (12, 5)) / 10)
    expected = compare(errors).table.sort_index()
    pd.testing.assert_frame_equal(
        compare(errors.iloc[::-1, ::-1]).table.sort_index(), expected, check_index_type=False
    )


def test_exports_escape_model_names():
    result = compare(SMALL.set_axis(["a|b <i>", "50%_x", "=1+1"], axis=1), alpha=0.1)
    assert r"a\|b \<i>" in result.to_markdown()
    assert "lower is better" in result.to_markdown()
    assert "level 0.1" in result.to_latex()
    assert r"50\%\_x" in result.to_latex()
    table = pd.read_csv(io.StringIO(result.to_csv()))
    assert list(table["model"]) == ["50%_x", "a|b <i>", "'=1+1"]
    np.testing.assert_allclose(table["p_adjusted"], result.table["p_adjusted"])


@pytest.mark.parametrize(
    ("errors", "options", "message"),
    [
        (SMALL[["A"]], {}, "two models"),
        (SMALL[:0], {}, "one problem"),
        (SMALL[["A", "A"]], {}, "Two models are named 'A'"),
        (SMALL.assign(name="x"), {}, "'name' holds 'x'"),
        (np.ones((2, 2, 2)), {}, "problems .rows. by models"),
        (SMALL, {"method": "holm"}, "'permutation' or 'paper'"),
        (SMALL, {"alpha": 5}, "between 0 and 1"),
    ],
)
def test_invalid_input_raises(errors, options, message):
    with pytest.raises(InputError, match=message):
        compare(errors, **options)
