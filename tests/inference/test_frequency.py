"""Every result for a table with frequencies equals that for the expanded table."""

from contextlib import suppress
from dataclasses import is_dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from nnci import inference
from nnci.inference import POPULATIONS, Covariate, NotEstimableError
from nnci.inference.baseline import build_baseline_table
from nnci.inference.covariates import compute_cut_points
from nnci.inference.leakage import compute_r_squared
from nnci.inference.means import compute_row_scores, score_checked_arms
from nnci.inference.subgroups import estimate_covariate_subgroups
from nnci.scores import ScoreElements
from tests.inference.generators import (
    make_causal_data,
    make_multiarm_study,
    make_study,
    mask_outcomes,
)


def make_design(seed, *, clustered, stratified, missing):
    """Draw the arms, outcome type, weights and frequencies at random."""
    rng = np.random.default_rng([seed, clustered, stratified, missing])
    n = 60 if seed in (2, 5) else 300
    if seed % 3 == 0:
        x, cross_fit = make_multiarm_study(n, seed)
    else:
        x, cross_fit = make_study(n, seed, selection=rng.choice([0.5, 2]))
    if seed % 2:
        risks = expit(0.3 * cross_fit.outcomes - (4 if seed == 3 else 0))
        y = rng.random(n) < risks[np.arange(n), cross_fit.treatment.astype(int)]
        cross_fit = replace(cross_fit, y=y, outcomes=risks, mean_outcome=risks.mean(axis=1))
    if missing:
        slopes = rng.uniform(-0.5, 0.5, len(cross_fit.arms))
        cross_fit = mask_outcomes(cross_fit, expit(2 + np.outer(x[:, 1], slopes)))
    return x, replace(
        cross_fit,
        frequency=rng.integers(0, 6, n),
        sample_weight=rng.lognormal(0, 0.4, n) if rng.random() < 0.5 else None,
        complete_case_weight=(rng.random(n) < 0.9) * (1 + rng.random(n)) if missing else None,
        groups=rng.integers(25, size=n) if clustered else None,
        strata=rng.integers([n // 15, 3], size=(n, 2))[:, : 1 + seed % 2] if stratified else None,
        row_indices=np.arange(n),
        leftover_confounding=0.01,
    )


def expand_rows(cross_fit):
    rows = np.repeat(np.arange(len(cross_fit.y)), cross_fit.frequency)
    return rows, replace(cross_fit.take(rows), frequency=None)


def list_analyses(cross_fit, x, population, input_row_count):
    """Return a function of no arguments for every estimate and diagnostic, by name."""
    arm, is_missing = cross_fit.arms[1], x[:, 1] > 1
    covariates = [
        Covariate("numeric", x[:, 0]),
        Covariate("incomplete", np.where(is_missing, 0, x[:, 1].round(1)), is_missing),
        Covariate("category", (x[:, 0] * 1000).astype(int) % 2, None, ("u", "v")),
    ]

    def bind(function, *arguments, **options):
        return lambda: function(cross_fit, *arguments, **options)

    def score_arms():
        return score_checked_arms(cross_fit, population, arm, None)[1]

    pair = {"arm": arm, "population": population}
    return {
        "average_effect": bind(inference.average_effect, **pair),
        "ratio": bind(inference.average_effect, scale="ratio", **pair),
        "odds_ratio": bind(inference.average_effect, scale="odds_ratio", **pair),
        "difference_in_means": bind(inference.difference_in_means, arm=arm),
        "arm_means": bind(inference.arm_means),
        "joint_effects": bind(inference.joint_effects, population),
        "overlap": bind(inference.overlap, arm=arm),
        "balance": bind(inference.balance, x, **pair),
        "placebo_test": bind(inference.placebo_test, arm=arm),
        "sensitivity": bind(inference.sensitivity, covariates=covariates, **pair),
        "heterogeneity_test": bind(inference.heterogeneity_test, arm=arm),
        "calibration": bind(inference.calibration, 3, **pair),
        "targeting": bind(inference.targeting, **pair),
        "effect_drivers": bind(inference.effect_drivers, x, lambda z: z[:, 0] - z[:, 1] ** 2),
        "effect_modifiers": bind(inference.effect_modifiers, covariates[::2], **pair),
        "subgroup_effects": bind(inference.subgroup_effects, x[:, 1] > 0.5, **pair),
        "estimate_covariate_subgroups": bind(estimate_covariate_subgroups, covariates[1:2], **pair),
        "r_squared": bind(compute_r_squared),
        "baseline": lambda: build_baseline_table(score_arms(), "ab", covariates),
        "row_scores": lambda: compute_row_scores(
            score_arms(), cross_fit.row_indices, input_row_count
        ),
    }


def run_analysis(analysis):
    try:
        return analysis()
    except NotEstimableError as error:
        return str(error)


def assert_same_result(actual, expected, path):
    assert isinstance(actual, str) == isinstance(expected, str), path
    if is_dataclass(expected):
        assert_same_result(vars(actual), vars(expected), path)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_same_result(actual[key], expected[key], f"{path}.{key}")
        if isinstance(expected, inference.Subgroups):
            assert_same_result(vars(actual), vars(expected), path)
    elif isinstance(expected, list | tuple):
        assert_same_result(dict(enumerate(actual)), dict(enumerate(expected)), path)
    elif expected is None or isinstance(expected, str):
        assert actual == expected, path
    else:
        # The AUTOC of the ATT divides differences by a width of 1e-9, which amplifies rounding.
        atol = 1e-7 if "autoc" in path else 1e-9
        assert_allclose(actual, expected, rtol=1e-7, atol=atol, err_msg=path)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("clustered", [False, True])
def test_every_result_equals_that_of_the_expanded_table(clustered, stratified, missing):
    completed = set()
    for seed in range(8):
        x, counted = make_design(seed, clustered=clustered, stratified=stratified, missing=missing)
        rows, expanded = expand_rows(counted)
        population = POPULATIONS[seed // 2]
        analyses = list_analyses(counted, x, population, len(x))
        for name, reference in list_analyses(expanded, x[rows], population, len(x)).items():
            expected = run_analysis(reference)
            assert_same_result(run_analysis(analyses[name]), expected, f"seed {seed}: {name}")
            if not isinstance(expected, str):
                completed.add(name)
    assert completed == set(analyses)


def test_the_minimum_sample_size_counts_repeats():
    cross_fit = make_study(200, selection=0)[1]
    first_treated = np.argmax(cross_fit.treatment)
    frequency = (~cross_fit.treatment).astype(int)
    frequency[first_treated] = 4
    with pytest.raises(NotEstimableError, match=r"treated arm has too few rows .*: 4,"):
        inference.difference_in_means(replace(cross_fit, frequency=frequency))
    frequency[first_treated] = 5
    estimate = inference.difference_in_means(replace(cross_fit, frequency=frequency))
    assert estimate.degrees_of_freedom == pytest.approx(4)


@pytest.mark.parametrize(("repeats", "expected"), [(1, [7]), (3, [7]), (6, [])])
def test_influential_rows_are_those_of_the_expanded_table(repeats, expected):
    cross_fit, is_outlier = make_study(300, selection=0)[1], np.arange(300) == 7
    y, frequency = cross_fit.y + 500 * is_outlier, np.where(is_outlier, repeats, 2)
    counted = replace(cross_fit, y=y, frequency=frequency)
    rows, expanded = expand_rows(counted)
    assert inference.find_influential_rows(counted) == expected
    assert np.unique(rows[inference.find_influential_rows(expanded)]).tolist() == expected


@pytest.mark.parametrize("max_frequency", [5, 500])
def test_cut_points_are_those_of_the_expanded_values(max_frequency):
    rng = np.random.default_rng(0)
    values, frequency = rng.lognormal(size=300), rng.integers(max_frequency, size=300)
    expected = compute_cut_points(np.repeat(values, frequency), 10)
    assert compute_cut_points(values, 10, frequency).tolist() == expected.tolist()


@pytest.mark.parametrize("clustered", [False, True])
def test_functions_of_causal_data_equal_those_of_the_expanded_table(clustered):
    x, cross_fit = make_design(2, clustered=clustered, stratified=False, missing=True)
    x[0, 0] = 1e4
    counted = make_causal_data(
        x,
        cross_fit.y,
        cross_fit.treatment,
        frequency=cross_fit.frequency,
        groups=cross_fit.groups,
        sample_weight=np.exp(0.3 * x[:, 1]),
        known_propensity=cross_fit.propensity_by_arm,
    )
    expanded = replace(counted.take(expand_rows(cross_fit)[0]), frequency=None)
    results = []
    for data in (counted, expanded):
        elements = ScoreElements(data.x[:, 1], data.x[:, 2] ** 2, data.x[:, 3])
        estimate = inference.solve_score(elements, inference.SamplingUnits.from_data(data))
        results.append((estimate, inference.randomization_check(data)))
    assert 0 < results[0][1].p_value < 1
    assert_same_result(*results, "causal data")


def test_large_frequencies_are_never_expanded():
    x, cross_fit = make_study(100, selection=0)
    counted = replace(cross_fit, frequency=np.full(100, 10**12))
    for analysis in list_analyses(
        replace(counted, row_indices=np.arange(100)), x, "all", 100
    ).values():
        with suppress(NotEstimableError):
            analysis()
    assert inference.overlap(counted).counts.sum() == 10**14
    std_errors = [inference.average_effect(table).std_error for table in (counted, cross_fit)]
    assert 10**6 * std_errors[0] == pytest.approx(std_errors[1])
