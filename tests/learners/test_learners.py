"""Agreement with scikit-learn, the absence of leakage between folds, and row partitions."""

from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from nnci._statistics import compute_softmax
from nnci.learners.base import Target, draw_stratified_subsample
from nnci.learners.boosted_trees import BoostedTreeRegressor
from nnci.learners.families import GAUSSIAN
from nnci.learners.linear import LogisticLearner, RidgeLearner
from nnci.learners.partitions import partition_rows
from nnci.learners.ridge import BayesianRidgeLearner
from nnci.learners.settings import NeighborSettings
from nnci.learners.sparse_networks import compute_fold_neighbor_means
from nnci.learners.splines.learner import SplineLearner
from nnci.nuisance.cross_fitting import CrossFitTask
from tests.estimators.studies import T, X, Y
from tests.nuisance.helpers import create_plan

NEIGHBORS = NeighborSettings(11, "euclidean", None, None)


def predict_out_of_fold(learner, plan, target):
    hidden_columns, training_features = np.zeros(X.shape[1], bool), np.empty((len(X), 0))
    task = CrossFitTask(plan, target, hidden_columns, training_features, plan.data.arm)
    return task.run_learner(learner, 1, Event())[0].out_of_fold


@pytest.mark.parametrize("arm_count", [2, 4])
def test_logistic_model_gives_scikit_learns_probabilities(arm_count):
    arm, weights = np.argsort(X[:, 0] + Y).argsort() * arm_count // 300, np.linspace(0.2, 2, 300)
    expected = LogisticRegression().fit(X, arm, sample_weight=weights).predict_proba(X)
    model = LogisticLearner().fit(X, Target(arm, arm_count), weights, (0,))
    assert_allclose(compute_softmax(model.predict(X).logits), expected)


@pytest.mark.parametrize("learner", [RidgeLearner(), BoostedTreeRegressor()])
def test_held_out_mean_outcomes_are_independent_of_the_folds_targets(learner):
    plan = create_plan(X, Y, T)
    fold_mask = plan.fold == 2
    before, after = (
        predict_out_of_fold(learner, plan, Target(y)).mean
        for y in (plan.data.y, np.where(fold_mask, 3, plan.data.y))
    )
    assert_array_equal(before[fold_mask], after[fold_mask])
    assert (before != after)[~fold_mask].mean() > 0.9


@pytest.mark.parametrize("learner_type", [BayesianRidgeLearner, SplineLearner])
def test_held_out_outcomes_by_arm_are_independent_of_the_folds_targets(learner_type):
    plan = create_plan(X, Y, T)
    data, fold_mask = plan.data, plan.fold == 2
    before, after = (
        predict_out_of_fold(learner_type(GAUSSIAN), plan, Target(y, 0, data.arm, data.arms))
        for y in (data.y, np.where(fold_mask, -3 * data.y, data.y))
    )
    assert_allclose(before.outcomes[fold_mask], after.outcomes[fold_mask])
    assert np.abs(before.outcomes - after.outcomes)[~fold_mask].mean() > 0.1


def test_neighbor_means_exclude_the_rows_own_outcome_and_the_held_out_fold():
    plan = create_plan(X, Y, T, NEIGHBORS)
    before = compute_fold_neighbor_means(plan.references, plan.fold, plan.seed)
    for row in (0, 1, 2):
        data = replace(plan.references.data, y=plan.data.y + 9 * (np.arange(300) == row))
        references = replace(plan.references, data=data)
        is_changed = compute_fold_neighbor_means(references, plan.fold, plan.seed) != before
        assert is_changed.any()
        assert not is_changed[:, row].any()
        assert not is_changed[plan.fold[row]].any()
        assert not is_changed[..., 1 - T[row]].any()


def test_neighbor_means_do_not_leak_the_outcome_among_rows_with_equal_covariates():
    rng = np.random.default_rng(0)
    cell, y, treatment = rng.integers(0, 8, 1600), rng.normal(size=1600), rng.random(1600) < 0.5
    plan = create_plan(cell[:, None], y, treatment, NEIGHBORS)
    is_training = plan.fold > 0
    means_by_arm = compute_fold_neighbor_means(plan.references, plan.fold, plan.seed)[0]
    means = plan.data.select_factual(means_by_arm)[is_training]
    pattern = (2 * cell + treatment)[is_training]
    means -= (np.bincount(pattern, means) / np.bincount(pattern))[pattern]
    # Leave-one-out means would give a correlation of exactly -1.
    assert np.corrcoef(means, y[is_training])[0, 1] > -0.3


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_together_and_every_training_set_has_every_arm(seed):
    rng = np.random.default_rng(seed)
    groups, arm_count = rng.integers(0, rng.integers(12, 60), 300), 2 + seed % 4
    arm = np.minimum(groups // 2, arm_count - 1) if seed % 2 else rng.integers(0, arm_count, 300)
    fold = partition_rows(arm, range(arm_count), groups, 5, rng)
    assert len(set(zip(groups, fold, strict=True))) == len(set(groups))
    assert set(fold) == set(range(5))
    assert all(len(set(arm[fold != fold_index])) == arm_count for fold_index in range(5))


def test_stratified_subsample_keeps_a_rare_arm_and_each_arms_total_weight():
    arm = (np.arange(20_000) < 300).astype(int)
    weights = draw_stratified_subsample(np.ones(20_000), arm, max_rows=2000, seed=0)
    assert_allclose(np.bincount(arm, weights > 0), [1000, 300], rtol=0.1)
    assert_allclose(np.bincount(arm, weights), [19_700, 300], rtol=0.1)
