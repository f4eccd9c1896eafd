"""Duplicates, missing-value codes, category codes and separating covariates in a matched design."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nnci
from nnci.exceptions import (
    CategoryCodeWarning,
    DuplicateRowsError,
    DuplicateRowsWarning,
    InputError,
    MatchingWarning,
    MissingValueCodeError,
    MissingValuesError,
    SeparatingCovariateError,
)
from nnci.report import analyze_matches
from tests.matching.synthetic import make_study

pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")
X, T, Y = make_study(n=400)
JOINS = {"doubled": np.tile(np.arange(400), 2), "partial": np.r_[:400, :200, :100]}
OPTION_SETS = [{}, {"replace": False, "order": "data"}, {"distance": "propensity", "exact": 0}]


@pytest.mark.parametrize("indices", JOINS.values(), ids=JOINS)
def test_undeclared_duplicates_raise(indices):
    with pytest.raises(DuplicateRowsError, match="duplicates='drop'"):
        nnci.match(X[indices], treatment=T[indices]).ate(Y[indices])


@pytest.mark.parametrize("options", OPTION_SETS)
@pytest.mark.parametrize("indices", JOINS.values(), ids=JOINS)
def test_dropped_duplicates_give_the_original_design(indices, options):
    expected, y = nnci.match(X, treatment=T, **options), Y[indices]
    matches = nnci.match(X[indices], treatment=T[indices], duplicates="drop", **options)
    assert "Duplicates are still in this design" in matches.cautions[-1]
    with pytest.warns(DuplicateRowsWarning):
        estimate, rematched, analysis = (
            matches.ate(y),
            matches.rematch(y),
            analyze_matches(matches, y),
        )
    assert estimate.interval == expected.ate(Y).interval == analysis.ate.interval
    assert rematched.cautions == estimate.cautions == expected.cautions
    pd.testing.assert_frame_equal(rematched.pairs, expected.pairs)
    duplicate_count = len(indices) - 400
    assert rematched.weights.tolist() == [*expected.weights, *[0] * duplicate_count]
    assert rematched.status.tolist() == [*expected.status, *["duplicate"] * duplicate_count]
    assert analysis.n_duplicates == duplicate_count


def test_repeated_ids_are_dropped_without_an_outcome():
    indices, expected = JOINS["partial"], nnci.match(X, treatment=T, replace=False)
    with pytest.warns(DuplicateRowsWarning, match="300 of the 700"):
        matches = nnci.match(X[indices], treatment=T[indices], ids=indices, replace=False)
    pd.testing.assert_frame_equal(matches.pairs, expected.pairs)
    assert matches.ate(Y[indices]).interval == expected.ate(Y).interval
    with pytest.raises(InputError, match=r"ids .* differ in their outcome"):
        matches.ate(Y[indices] + np.arange(700))
    with pytest.raises(InputError, match=r"ids .* differ in their covariates"):
        nnci.match(X, treatment=T, ids=np.arange(400) // 2)


@pytest.mark.parametrize("declaration", [{"duplicates": "keep"}, {"ids": np.arange(800)}])
def test_rows_declared_distinct_all_count(declaration):
    indices = JOINS["doubled"]
    matches = nnci.match(X[indices], treatment=T[indices], **declaration)
    assert matches.rematch(Y[indices]).weights[T[indices]].sum() == 2 * T.sum()


def test_coincidentally_identical_rows_all_count():
    rng = np.random.default_rng(0)
    plan, is_treated = rng.integers(4, size=3000), rng.random(3000) < 0.4
    price = np.array([19.99, 49.99])[(rng.random(3000) < 0.2 + 0.1 * plan + 0.2 * is_treated) * 1]
    matches = nnci.match(plan[:, None], treatment=is_treated)
    assert set(matches.rematch(price).status) == {"matched"}
    low, high = matches.ate(price).interval
    assert 4 < low < 6 < high < 8


def test_an_outcome_code_raises_until_declared_and_is_then_excluded():
    is_code = np.random.default_rng(0).random(400) < 0.03 + 0.1 * T
    y = pd.Series(np.where(is_code, -999, Y), name="pain")
    with pytest.raises(MissingValueCodeError, match="pain"):
        nnci.match(X, treatment=T).ate(y)
    matches = nnci.match(X, treatment=T, na_values={"pain": [-999]})
    with pytest.warns(MatchingWarning, match=f"excluded before matching: {is_code.sum()}"):
        estimate = matches.ate(y)
    expected = nnci.match(X[~is_code], treatment=T[~is_code]).ate(Y[~is_code])
    assert estimate.interval == expected.interval
    assert np.array_equal(matches.rematch(y).status == "no treatment or outcome", is_code)
    with pytest.raises(MissingValuesError, match="one arm"):
        matches.ate(y.mask(T, -999))


def test_a_column_may_become_constant_when_rows_are_excluded():
    is_code = np.arange(400) < 20
    matches = nnci.match(np.c_[X, is_code], treatment=T, na_values={"y": [-999]})
    estimate = matches.ate(np.where(is_code, -999, Y))
    expected = nnci.match(X[20:], treatment=T[20:]).ate(Y[20:])
    assert estimate.interval == pytest.approx(expected.interval)


def test_a_covariate_code_raises_whether_or_not_it_is_declared():
    rng = np.random.default_rng(0)
    weight = rng.normal(75, 10, 800).round(1)
    is_treated = rng.random(800) < expit((weight - 80) / 10)
    table = pd.DataFrame({"weight": np.where(rng.random(800) < 0.15, 999, weight)})
    with pytest.raises(MissingValueCodeError, match="'weight'"):
        nnci.match(table, treatment=is_treated)
    with pytest.raises(MissingValuesError, match=r"'weight'.*nnci estimate"):
        nnci.match(table, treatment=is_treated, na_values=[999])
    matches = nnci.match(table, treatment=is_treated, na_values={"weight": []})
    assert set(matches.status[table.weight == 999]) == {"matched"}


def make_school_study(school_count):
    """Return a study with no effect, confounded by schools that have numeric codes."""
    rng = np.random.default_rng(0)
    school = rng.integers(school_count, size=12 * school_count)
    quality, score = rng.normal(size=school_count)[school], rng.normal(size=len(school))
    codes = 200_000 + rng.choice(700_000, school_count, replace=False)
    table = pd.DataFrame({"school": codes[school], "score": score})
    is_treated = rng.random(len(school)) < expit(quality)
    return table, is_treated, 2 * quality + score + rng.normal(size=len(school))


def test_numeric_category_codes_are_matched_as_categories():
    table, is_treated, y = make_school_study(60)
    with pytest.warns(CategoryCodeWarning, match="school"):
        estimate = nnci.match(table, treatment=is_treated).ate(y)
    expected = nnci.match(table.astype({"school": "category"}), treatment=is_treated).ate(y)
    assert estimate.interval == pytest.approx(expected.interval)
    assert abs(estimate.value) < 0.3


def test_categories_without_counterparts_widen_the_interval():
    rng = np.random.default_rng(0)
    school = rng.integers(20, size=3000)
    table, is_treated = pd.DataFrame({"school": school}), (rng.random(3000) < 0.3) | (school == 0)
    y = 3 * (school == 0) + rng.normal(size=3000)
    with pytest.warns(MatchingWarning, match=r"categories of 'school'.*exact="):
        estimate = nnci.match(table.astype("category"), treatment=is_treated).ate(y)
    assert estimate.value > 4 * estimate.std_error
    assert estimate.interval[0] < 0 < estimate.interval[1]


@pytest.mark.filterwarnings("ignore::nnci.exceptions.CategoryCodeWarning")
def test_over_200_category_codes_need_exact_matching():
    table, is_treated, y = make_school_study(300)
    with pytest.raises(InputError, match=r"'school' has 300 categories.*exact="):
        nnci.match(table, treatment=is_treated)
    estimate = nnci.match(table, treatment=is_treated, exact="school", drop_unmatched=True).ate(y)
    assert estimate.interval[0] < 0 < estimate.interval[1] and abs(estimate.value) < 0.15


def test_a_separating_covariate_is_kept_if_declared_pretreatment():
    rng = np.random.default_rng(0)
    tier = rng.integers(6, size=600)
    table, is_treated = pd.DataFrame({"tier": tier}), rng.random(600) < 0.2 + 0.1 * tier
    spend = 100 * tier + rng.uniform(0, 88, 600) + 10 * is_treated
    with pytest.raises(SeparatingCovariateError, match="pretreatment"):
        nnci.match(table, treatment=is_treated).ate(spend)
    low, high = nnci.match(table, treatment=is_treated, pretreatment="tier").ate(spend).interval
    assert 0 < low < 10 < high < 20
