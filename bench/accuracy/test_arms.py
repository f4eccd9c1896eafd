"""A joint fit of several arms, compared with a separate fit of each arm against the control."""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import nnci
from bench.accuracy.cache import measure_draws
from bench.accuracy.seeds import get_design_name, get_seed_key

COMPARISON_SEEDS, COVERAGE_SEEDS = range(8), range(60)


def compute_unrelated(x):
    """Return the CATEs of two treatments: one linear and one a step function."""
    return np.column_stack([1 + 0.7 * x[:, 1], 1.0 * (x[:, 2] > 0)])


def compute_doses(x):
    """Return the proportional CATEs of three doses of one drug."""
    return np.outer(1 + np.tanh(x[:, 0]) + 0.5 * x[:, 3], [0.5, 1, 1.3])


def compute_mostly_constant(x):
    """Return the CATEs of four treatments, of which three are constant."""
    return np.column_stack([np.ones((len(x), 3)) * [0, 0.5, 1], 0.8 * np.abs(x[:, 4])])


DESIGNS = (compute_unrelated, compute_doses, compute_mostly_constant)


def draw_study(design, seed, rows_per_arm):
    rng = np.random.default_rng([*get_seed_key(design), seed])
    n_arms = design(np.zeros((1, 8))).shape[1] + 1
    x = rng.normal(size=(n_arms * rows_per_arm, 8))
    logits = np.outer(x[:, 0], np.linspace(-0.6, 0.6, n_arms)) + 0.3 * x[:, 1 : n_arms + 1]
    arm = (rng.random((len(x), 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)
    effects = np.column_stack([np.zeros(len(x)), design(x)])[np.arange(len(x)), arm]
    control = x[:, 0] + np.sin(1.5 * x[:, 1]) + 0.5 * x[:, 2] * x[:, 3]
    return x, control + effects + rng.normal(size=len(x)), arm


def fit_model(x, y, arm, seed):
    return nnci.NNDragonnet(control=0, random_state=seed).fit(x, y, treatment=arm)


def compare_joint_and_pairwise_fits(design, seed):
    x, y, arm = draw_study(design, seed, 600)
    x_test = np.random.default_rng(seed).normal(size=(2000, 8))
    if seed == COMPARISON_SEEDS[0]:  # Exclude graph tracing, which happens once per process.
        fit_model(x, y, arm, 0)
        fit_model(x[arm < 2], y[arm < 2], arm[arm < 2], 0)
    start = time.process_time()
    joint = fit_model(x, y, arm, seed).predict(x_test)
    joint_end = time.process_time()
    pair_masks = (np.isin(arm, (0, other)) for other in range(1, arm.max() + 1))
    pairwise = [fit_model(x[mask], y[mask], arm[mask], seed).effect(x_test) for mask in pair_masks]
    return {
        "pairwise_seconds": time.process_time() - joint_end,
        "joint_seconds": joint_end - start,
        "pairwise_error": float(np.sqrt(np.mean((np.transpose(pairwise) - design(x_test)) ** 2))),
        "joint_error": float(np.sqrt(np.mean((joint - design(x_test)) ** 2))),
    }


@pytest.mark.parametrize("design", DESIGNS, ids=get_design_name)
def test_joint_fit_is_as_accurate_as_pairwise_fits_and_faster(design, report):
    name, measure = get_design_name(design), partial(compare_joint_and_pairwise_fits, design)
    draws = pd.DataFrame(measure_draws(f"arms/{name}", measure, COMPARISON_SEEDS))
    means = draws.mean()
    report(
        "Root PEHE and CPU seconds",
        design=name,
        joint=f"{means.joint_error:.3f} in {means.joint_seconds:.1f} s",
        pairwise=f"{means.pairwise_error:.3f} in {means.pairwise_seconds:.1f} s",
    )
    differences = draws.joint_error - draws.pairwise_error
    assert differences.mean() <= 2 * differences.sem()
    assert means.joint_seconds < means.pairwise_seconds


def measure_coverage(design, seed):
    model = fit_model(*draw_study(design, 1000 + seed, 250), seed)
    true_ates = design(np.random.default_rng(0).normal(size=(1_000_000, 8))).mean(axis=0)
    joint = nnci.inference.joint_effects(model.cross_fit())

    def is_covered(arm, estimate):
        return bool(estimate.interval[0] <= true_ates[arm - 1] <= estimate.interval[1])

    # An arm with no estimate counts as not covered.
    arms = range(1, len(true_ates) + 1)
    return {
        "marginal": np.mean([arm in joint and is_covered(arm, model.ate(arm=arm)) for arm in arms]),
        "simultaneous": all(arm in joint and is_covered(arm, joint[arm]) for arm in arms),
    }


def test_marginal_and_simultaneous_intervals_cover(report):
    coverages = []
    for design in DESIGNS:
        name, measure = get_design_name(design), partial(measure_coverage, design)
        draws = measure_draws(f"arms/coverage-{name}", measure, COVERAGE_SEEDS)
        coverages.append(pd.DataFrame(draws).mean())
        cells = {kind: f"{coverage:.1%}" for kind, coverage in coverages[-1].items()}
        report("Coverage with several arms", design=name, **cells)
    assert all(0.92 <= coverage <= 0.98 for coverage in np.mean(coverages, axis=0))
