"""The tree search, the budget allocation and frequency weights, without a fitted estimator."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from nnci.inference import Covariate
from nnci.inference.arm_scores import score_arms_against_control
from nnci.policy.binning import bin_covariates
from nnci.policy.budget import Budget, grow_budgeted_tree
from nnci.policy.nodes import TreeData, evaluate_tree
from nnci.policy.problem import PolicyProblem
from nnci.policy.pruning import prune_tree, refine_thresholds
from nnci.policy.ranking import fit_ranking
from nnci.policy.replicates import Replicates
from nnci.policy.search import grow_tree
from nnci.policy.support import PolicyInputs
from tests.inference.generators import make_study


def find_best_reward(x, rewards, depth, min_leaf_size):
    """Return the largest total reward of any tree, by exhaustive search."""
    best = rewards.sum(axis=0).max()
    for column, threshold in product(x.T, range(4)) if depth else ():
        masks = column <= threshold, column > threshold
        if min(map(np.sum, masks)) >= min_leaf_size:
            children = (find_best_reward(x[m], rewards[m], depth - 1, min_leaf_size) for m in masks)
            best = max(best, sum(children))
    return best


def make_search_inputs(x, rewards, min_leaf_size, frequency=None):
    frequency = np.ones(len(x)) if frequency is None else 1.0 * frequency
    covariates = (Covariate(f"x{j}", column) for j, column in enumerate(x.T))
    return bin_covariates(covariates, frequency), TreeData(rewards, frequency, min_leaf_size)


def make_problem(cross_fit, cost=0.0):
    return PolicyProblem.from_scores(
        score_arms_against_control(cross_fit)[1], np.full((1000, 2), [0, cost])
    )


@pytest.mark.parametrize("seed", range(16))
def test_search_is_exact_up_to_depth_two(seed):
    rng = np.random.default_rng(seed)
    x, rewards = rng.integers(5, size=(80, 3)) * 1.0, rng.normal(size=(80, 2 + seed % 3))
    depth, min_leaf_size = 1 + (seed > 3), rng.choice([1, 10])
    tree = grow_tree(*make_search_inputs(x, rewards, min_leaf_size), depth)
    expected = find_best_reward(x, rewards, depth, min_leaf_size)
    assert evaluate_tree(tree, rewards).sum() == pytest.approx(expected)


def test_threshold_is_refined_within_its_bin():
    x = np.random.default_rng(0).random(50_000)
    rewards = np.column_stack([0 * x, np.sign(x - 0.4137)])
    columns, data = make_search_inputs(x[:, None], rewards, 5)
    tree = refine_thresholds(grow_tree(columns, data, 1), data, data.root_mask)
    assert tree.column.thresholds == pytest.approx([0.4137], abs=0.002)


@pytest.mark.parametrize("limit", [0.05, 1 / 3, 0.5, 0.9])
@pytest.mark.parametrize("effects", [(3, 2, -1), (3, 2, 1), (-1, 1, 3)])
def test_budgeted_tree_attains_the_fractional_knapsack_optimum(effects, limit):
    group = np.arange(300) % 3
    rewards = np.column_stack([0 * group, np.take(effects, group)]) / 300
    spending = np.full((300, 2), [0, 1 / 300])
    columns, data = make_search_inputs(1.0 * group[:, None], rewards, 10)
    tree = grow_budgeted_tree(columns, data, Budget(limit, spending, spending), 2)
    funded = np.clip(limit - np.arange(3) / 3, 0, 1 / 3)
    expected = np.sort(effects)[::-1].clip(0) @ funded
    assert evaluate_tree(tree, rewards).sum() == pytest.approx(expected)
    assert evaluate_tree(tree, spending).sum() <= limit + 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_frequency_gives_the_tree_of_the_expanded_table(seed):
    rng = np.random.default_rng(seed)
    x, frequency = rng.normal(size=(60, 2)), rng.integers(1, 9, size=60)
    rewards = np.column_stack([np.zeros(60), 0.3 * x[:, 0] + rng.normal(size=60)])
    rows = np.repeat(np.arange(60), frequency)

    def fit_and_predict(columns, data):
        tree = prune_tree(grow_tree(columns, data, 2), data, data.root_mask)
        tree = refine_thresholds(tree, data, data.root_mask)
        return evaluate_tree(tree, np.full(data.rewards.shape, [0, 1]))

    arms = fit_and_predict(*make_search_inputs(x, frequency[:, None] * rewards, 35, frequency))
    expected = fit_and_predict(*make_search_inputs(x[rows], rewards[rows], 35))
    assert np.ptp(expected) and np.array_equal(arms[rows], expected)


def test_tie_breaking_divides_a_row_with_a_large_frequency():
    replicates = Replicates.from_frequency(np.array([1, 2e7, 3e7]))
    arms = 1 * (replicates.expand_keys(np.array([0.1, 0.5, 0.9])) < 0.3)
    assert len(arms) < 200_000
    assert replicates.average_arms(arms, 2)[:, 1] == pytest.approx([1, 0.3, 0.3], abs=1e-4)


def test_rewards_do_not_depend_on_the_test_folds_outcomes():
    cross_fit = make_study()[1]
    is_test = cross_fit.fold == 0
    # The other folds' predictions come from models that used these outcomes, so they change too.
    y, effect = cross_fit.y + 9 * is_test * cross_fit.treatment, cross_fit.effect * (2 - is_test)
    before, after = (
        make_problem(version).compute_rewards(0, 0.25)[0]
        for version in (cross_fit, replace(cross_fit, y=y, effect=effect))
    )
    assert before[~is_test] == pytest.approx(after[~is_test])
    # Only the calibration slope of the test fold's predictions differs.
    assert np.corrcoef(before[is_test, 1], after[is_test, 1])[0, 1] == pytest.approx(1)


def test_uncalibrated_effects_are_calibrated_before_ranking():
    cross_fit = make_study()[1]
    biased_effect = 9 + cross_fit.effect - cross_fit.effect.mean()
    inputs = PolicyInputs(
        outcomes=np.column_stack([np.zeros(1000), biased_effect]),
        propensities=np.full((1000, 2), 0.5),
        keys=np.zeros(1000),
        in_range=np.ones(1000, bool),
        has_neighbors=np.ones((1000, 2), bool),
    )
    arms = fit_ranking(make_problem(cross_fit, cost=2.0), inputs, np.zeros(2), None)[1]
    assert arms.mean() == pytest.approx(0.5, abs=0.1)
