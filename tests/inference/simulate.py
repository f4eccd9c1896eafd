"""The simulations in docs/inference.md: `python -m tests.inference.simulate [overlap|small|null]`.

The nuisance models are deliberately simple (ridge and logistic regression on five folds), so that
hundreds of draws take seconds. Seeds are 0, 1, 2, ...
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import expit, ndtri

from nnci.inference import (
    CrossFit,
    NotEstimableError,
    average_effect,
    heterogeneity_test,
    overlap,
    placebo_test,
    targeting,
)
from nnci.inference.comparison import Comparison
from nnci.inference.populations import solve_effect
from tests.inference.generators import make_study


def fit_ridge(design, y):
    return np.linalg.solve(design.T @ design + 0.1 * np.eye(design.shape[1]), design.T @ y)


def fit_logistic(design, treatment):
    slopes = np.zeros(design.shape[1])
    for _ in range(10):
        probability = expit(design @ slopes)
        hessian = (design.T * (probability * (1 - probability))) @ design + 0.1 * np.eye(
            len(slopes)
        )
        slopes += np.linalg.solve(hessian, design.T @ (treatment - probability) - 0.1 * slopes)
    return slopes


def fit_linear_nuisances(x, y, treatment):
    design = np.column_stack([np.ones(len(y)), x])
    fold = np.arange(len(y)) % 5
    outcomes, propensity = np.empty((len(y), 2)), np.empty(len(y))
    for k in range(5):
        is_held_out = fold == k
        propensity[is_held_out] = expit(
            design[is_held_out] @ fit_logistic(design[~is_held_out], treatment[~is_held_out])
        )
        for arm in (0, 1):
            train = ~is_held_out & (treatment == arm)
            outcomes[is_held_out, arm] = design[is_held_out] @ fit_ridge(design[train], y[train])
    effect = outcomes[:, 1] - outcomes[:, 0]
    mean_outcome = outcomes[:, 0] + propensity * effect
    return CrossFit(y, treatment, outcomes, propensity, mean_outcome, effect, fold)


def make_nonlinear_study(n, seed, selection):
    """The effect is a constant 2, and the linear outcome model is misspecified."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    treatment = rng.random(n) < expit(selection * x[:, 0])
    y = x[:, 0] + 0.25 * x[:, 0] * np.abs(x[:, 0]) + x[:, 1] + 2 * treatment + rng.normal(size=n)
    return fit_linear_nuisances(x, y, treatment)


def make_ineligible_study(n, seed, proportion):
    """A flagged proportion is never treated, and its effect is 0.5 smaller. The ATE is 2."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    x[:, 2] = is_ineligible = rng.random(n) < proportion
    treatment = (rng.random(n) < expit(x[:, 0])) & ~is_ineligible
    y = x[:, 0] + x[:, 1] + treatment * (2 + 0.5 * proportion) + rng.normal(size=n)
    return fit_linear_nuisances(x, y, treatment)


def covers_truth(estimate, truth=2):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def estimate_without_checks(cross_fit):
    return solve_effect(Comparison.from_cross_fit(cross_fit), "all").to_estimate(0.95)


def print_overlap_table(draws=400):
    designs = [(make_nonlinear_study, slope) for slope in (2, 2.5, 3, 6)]
    designs += [(make_ineligible_study, proportion) for proportion in (0.08, 0.2)]
    print(
        "design | rows | unsupported | not estimable | cover: unchecked | overlap | all, when given"
    )
    for generate, setting in designs:
        # The eligible rows' effect exceeds the ATE.
        truth = 2 + 0.5 * setting * (generate is make_ineligible_study)
        for n in (1000, 10_000):
            results, accepted_coverage = [], []
            for seed in range(draws):
                cross_fit = generate(n, seed, setting)
                result = overlap(cross_fit)
                if "all" in result.estimable:
                    accepted_coverage.append(covers_truth(average_effect(cross_fit)))
                results.append(
                    (
                        result.unsupported["all"],
                        "all" not in result.estimable,
                        covers_truth(estimate_without_checks(cross_fit)),
                        covers_truth(average_effect(cross_fit, "overlap"), truth),
                    )
                )
            accepted = f"{np.mean(accepted_coverage):.1%}" if len(accepted_coverage) > 20 else "-"
            rates = (f"{rate:.1%}" for rate in np.mean(results, axis=0))
            print(f"{generate.__name__} {setting}", n, *rates, accepted, sep=" | ")


def make_rare_event_study(seed):
    x, cross_fit = make_study(300, seed, selection=0)
    y = np.random.default_rng([seed, 1]).random(300) < np.where(cross_fit.treatment, 0.002, 0.015)
    return fit_linear_nuisances(x[:, :0], y, cross_fit.treatment)


def make_weighted_study(seed):
    weights = np.random.default_rng([seed, 1]).lognormal(sigma=1.5, size=200)
    return replace(make_study(200, seed)[1], sample_weight=weights)


def print_small_sample_table(draws=2000):
    cases = {
        "20 rows": (lambda seed: make_study(20, seed)[1], 2),
        "50 rows": (lambda seed: make_study(50, seed)[1], 2),
        "200 rows, 5% treated": (lambda seed: make_study(200, seed, selection=0.3, shift=-3)[1], 2),
        "5 clusters": (lambda seed: make_study(500, seed, clusters=5)[1], 2),
        "20 clusters": (lambda seed: make_study(500, seed, clusters=20)[1], 2),
        "200 rows, lognormal weights": (make_weighted_study, 2),
        "300 rows, 2.5 events expected": (make_rare_event_study, -0.013),
    }
    print("case | not estimable | covers | with 1.96 plain standard errors")
    for name, (generate, truth) in cases.items():
        results = []
        for seed in range(draws):
            cross_fit = generate(seed)
            try:
                estimate = average_effect(cross_fit)
            except NotEstimableError:
                continue
            solution = solve_effect(Comparison.from_cross_fit(cross_fit), "all")
            uncorrected_error = np.linalg.norm(solution.units.aggregate_by_unit(solution.influence))
            results.append(
                (
                    covers_truth(estimate, truth),
                    abs(estimate.value - truth) < 1.96 * uncorrected_error,
                )
            )
        corrected, uncorrected = np.mean(results, axis=0)
        print(f"{name} | {1 - len(results) / draws:.0%} | {corrected:.1%} | {uncorrected:.1%}")


def print_heterogeneity_table(draws=1000):
    print("effect's SD | heterogeneity | without the allowance | AUTOC | Qini | placebo fails")
    for variation in (0, 0.2, 0.4):
        results = []
        for seed in range(draws):
            x, truth = make_study(1000, seed, variation=variation)
            cross_fit = fit_linear_nuisances(x, truth.y, truth.treatment)
            test, rate_curve = heterogeneity_test(cross_fit), targeting(cross_fit)
            results.append(
                (
                    test.p_value < 0.05,
                    np.sqrt(2) * -ndtri(test.p_value) > 1.645,
                    rate_curve.autoc.p_value_above_zero < 0.05,
                    rate_curve.qini.p_value_above_zero < 0.05,
                    not placebo_test(cross_fit).passed,
                )
            )
        print(variation, *(f"{rate:.1%}" for rate in np.mean(results, axis=0)), sep=" | ")


if __name__ == "__main__":
    tables = {
        "overlap": print_overlap_table,
        "small": print_small_sample_table,
        "null": print_heterogeneity_table,
    }
    for name in sys.argv[1:] or tables:
        tables[name]()
