"""Fitting and cross-validation of a policy tree, and its conversion to rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnci._statistics import Floats
from nnci.inference.positivity import MAX_UNSUPPORTED
from nnci.inference.sampling_units import MIN_UNITS
from nnci.policy.binning import BinnedColumn
from nnci.policy.budget import Budget, choose_single_arm, find_key_offset, grow_budgeted_tree
from nnci.policy.nodes import (
    Node,
    PartialLeaf,
    Split,
    TreeData,
    iterate_leaves,
    make_leaf,
    predict_probabilities,
)
from nnci.policy.problem import PolicyProblem
from nnci.policy.pruning import prune_tree, refine_thresholds, select_tree
from nnci.policy.rules import CONTROL, Condition, Indices, Leaf
from nnci.policy.search import grow_tree

# The default weight of the AIPW scores in the rewards. They correct the predictions' bias.
_SCORE_WEIGHT = 0.25
_MIN_LEAF_PROPORTION = 0.01


def fit_tree(
    problem: PolicyProblem, columns: Sequence[BinnedColumn], depth: int
) -> tuple[Node, Floats]:
    """Fit a policy tree, and cross-validate the procedure.

    The rewards are the scores alone if that gains over one standard error on the held-out rows.

    Parameters
    ----------
    problem : PolicyProblem
        The training data.
    columns : sequence of BinnedColumn
        The covariates to split on.
    depth : int
        The maximum depth.

    Returns
    -------
    tree : Node
        The tree that was fitted to all rows.
    held_out : ndarray of shape (n_rows, n_arms)
        Each row's assignment probabilities under the tree that was fitted without its fold.
    """
    held_out = {w: _cross_validate_tree(problem, columns, depth, w) for w in (_SCORE_WEIGHT, 1.0)}
    contrast = problem.compute_contrast(held_out[1.0], held_out[_SCORE_WEIGHT])
    gain = problem.estimate_gain(contrast, 0.95)
    score_weight = 1.0 if gain.value > gain.std_error else _SCORE_WEIGHT
    return _fit_single_tree(problem, columns, depth, None, score_weight), held_out[score_weight]


def extract_leaves(
    tree: Node, problem: PolicyProblem, keys: Floats
) -> tuple[tuple[Leaf, ...], Indices]:
    """Convert `tree` to rules, and apply them to the training rows with these tie-break `keys`.

    Returns
    -------
    leaves : tuple of Leaf
        The rules, with the arm indices of `problem`.
    arms : ndarray of shape (n_replicates,)
        The arm index of each of ``problem.replicates``.
    """
    replicates, weights = problem.replicates, problem.weights
    keys, is_unsupported = replicates.expand_keys(keys), problem.unsupported.any(axis=1)
    leaves, arms = [], np.zeros(len(keys), np.intp)
    nodes = iterate_leaves(tree, np.ones(len(weights), bool))
    for (node, row_mask), conditions in zip(nodes, _iterate_conditions(tree, ()), strict=True):
        proportion, replicate_mask = float(weights @ row_mask), row_mask[replicates.rows]
        leaf = Leaf(
            conditions,
            arm=node.arm if isinstance(node, PartialLeaf) else node,
            n_rows=round(problem.frequency[row_mask].sum()),
            share=proportion,
            supported=bool(weights @ (row_mask & is_unsupported) <= MAX_UNSUPPORTED * proportion),
        )
        if isinstance(node, PartialLeaf):
            spending = replicates.split_weights(weights * problem.spending[:, node.arm])
            offset = find_key_offset(keys[replicate_mask], spending[replicate_mask], node.fraction)
            leaf = replace(leaf, treated_fraction=node.fraction, key_offset=offset)
        leaves.append(leaf)
        arms[replicate_mask] = leaf.assign_arms(keys[replicate_mask])
    return tuple(leaves), arms


def _cross_validate_tree(
    problem: PolicyProblem, columns: Sequence[BinnedColumn], depth: int, score_weight: float
) -> Floats:
    held_out = np.zeros(problem.costs.shape)
    for fold in problem.folds:
        tree = _fit_single_tree(problem, columns, depth, fold, score_weight)
        probabilities = predict_probabilities(tree, *held_out.shape)
        np.copyto(held_out, probabilities, where=(problem.fold == fold)[:, None])
    return held_out


def _fit_single_tree(
    problem: PolicyProblem,
    columns: Sequence[BinnedColumn],
    max_depth: int,
    test_fold: int | None,
    score_weight: float,
) -> Node:
    """Start from the best single arm, and accept each deeper tree that is significantly better."""
    rewards, row_weights = problem.compute_rewards(test_fold, score_weight)
    min_leaf_size = max(2 * MIN_UNITS, int(_MIN_LEAF_PROPORTION * problem.frequency.sum()))
    data = TreeData(rewards, problem.frequency, min_leaf_size)
    budget = Budget(
        limit=problem.budget or np.inf,
        spending=problem.weights[:, None] * problem.spending,
        charges=row_weights[:, None] * problem.spending,
    )
    totals = rewards.sum(axis=0)
    tree: Node = make_leaf(
        *choose_single_arm(totals - totals[CONTROL], budget.spending.sum(axis=0), budget.limit)
    )
    for depth in range(1, max_depth + 1):
        if problem.budget is None:
            candidate = prune_tree(grow_tree(columns, data, depth), data, data.root_mask)
            candidate = refine_thresholds(candidate, data, data.root_mask)
        else:
            candidate = grow_budgeted_tree(columns, data, budget, depth)
        tree = select_tree(tree, candidate, data, data.root_mask)
    return tree


def _iterate_conditions(
    node: Node, conditions: tuple[Condition, ...]
) -> Iterator[tuple[Condition, ...]]:
    """Yield the conditions of each leaf, from left to right."""
    if not isinstance(node, Split):
        yield conditions
        return
    split_conditions = node.column.build_conditions(node.left_bins)
    for child, condition in zip(node.children, split_conditions, strict=True):
        yield from _iterate_conditions(child, _add_condition(conditions, condition))


def _add_condition(conditions: tuple[Condition, ...], new: Condition) -> tuple[Condition, ...]:
    """Append `new` to `conditions`, merging it with those that it makes redundant."""
    retained = []
    for old in conditions:
        relations = (old.relation, new.relation)
        if old.covariate != new.covariate or None in (old.value, new.value):
            retained.append(old)
        elif relations == ("is not", "is not"):
            new = Condition(new.covariate, "is not", tuple(dict.fromkeys(old.value + new.value)))
        elif "is" in relations:
            listed, other = (old, new) if old.relation == "is" else (new, old)
            levels = (v for v in listed.value if (v in other.value) == (other.relation == "is"))
            new = Condition(new.covariate, "is", tuple(levels))
        elif old.relation != new.relation:
            retained.append(old)
    return (*retained, new)
