"""Budget constraints, by Lagrangian relaxation: spending is penalized at a shadow price.

No price need give a tree that spends the budget exactly. The remainder goes to a random fraction
of one leaf, as in the fractional knapsack problem.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.policy.binning import N_BINS, BinnedColumn, compute_thresholds
from nnci.policy.nodes import (
    LeafNode,
    Node,
    Split,
    TreeData,
    compute_depth,
    evaluate_tree,
    iterate_leaves,
    make_leaf,
    make_split,
    satisfies_leaf_size,
)
from nnci.policy.rules import CONTROL, Mask, select_by_arm
from nnci.policy.search import grow_tree, sum_by_bin

_MAX_PRICE_ITERATIONS = 12
# Spending may exceed a budget by this factor, which allows for rounding error.
_TOLERANCE = 1 + 1e-9
# A remainder below this fraction of the budget doesn't justify making a rule random.
_NEGLIGIBLE_REMAINDER = 0.01
_N_KEY_OFFSETS = 1024


class Budget(NamedTuple):
    """A tree's budget constraint.

    Attributes
    ----------
    limit : float
        The maximum sum of `spending` over the assigned arms.
    spending : ndarray of shape (n_rows, n_arms)
        Each arm's spending, times the row's weight in the population.
    charges : ndarray of shape (n_rows, n_arms)
        The same spending, times the row's weight in the tree's rewards.
    """

    limit: float
    spending: Floats
    charges: Floats

    def allows_tree(self, tree: Node) -> bool:
        """Return whether the expected spending of `tree` is within the limit."""
        return _sum_over_tree(tree, self.spending) <= self.limit * _TOLERANCE


def find_shadow_price(benefits: Floats, spending: Floats, weights: Floats, budget: float) -> float:
    """Find, by bisection, the lowest price at which the rows' best arms are within the budget.

    Parameters
    ----------
    benefits, spending : ndarray of shape (n_rows, n_arms)
        A row's best arm maximizes ``benefits - price * spending``.
    weights : ndarray of shape (n_rows,)
        The rows' weights in the mean spending.
    budget : float
        The maximum mean spending.

    Returns
    -------
    float
        The price, which is 0 if the budget doesn't bind.
    """

    def is_feasible(price: float) -> bool:
        arms = (benefits - price * spending).argmax(axis=1)
        mean_spending = np.average(select_by_arm(spending, arms), weights=weights)
        return bool(mean_spending <= budget * _TOLERANCE)

    if is_feasible(0):
        return 0.0
    low, high = 0.0, float(np.ptp(benefits[np.isfinite(benefits)]) / spending.max())
    while not is_feasible(high):
        low, high = high, 4 * high or 1
    while high - low > 1e-9 * high and high > 1e-300:
        middle = (low + high) / 2
        low, high = (low, middle) if is_feasible(middle) else (middle, high)
    return high


def choose_single_arm(rewards: Floats, spending: Floats, limit: float) -> tuple[int, float]:
    """Choose the best policy that ignores the covariates.

    Parameters
    ----------
    rewards, spending : ndarray of shape (n_arms,)
        The reward over the control, and the spending, of giving each arm to every row.
    limit : float
        The maximum spending.

    Returns
    -------
    arm : int
        The arm's index.
    fraction : float
        The fraction of the rows, chosen at random, to which `limit` can give that arm.
    """
    fractions = np.ones(len(rewards))
    np.divide(limit, spending, out=fractions, where=spending > limit * _TOLERANCE)
    arm = int(np.argmax(fractions * rewards))
    return arm, float(fractions[arm])


def grow_budgeted_tree(
    columns: Sequence[BinnedColumn], data: TreeData, budget: Budget, depth: int
) -> Node:
    """Return a tree of at most `depth` splits with a large reward, within `budget`.

    The search is a heuristic, so the tree need not be optimal. At most one leaf is partial.
    """
    unconstrained = grow_tree(columns, data, depth)
    if budget.allows_tree(unconstrained):
        return unconstrained
    feasible, infeasible = _bracket_budget(columns, data, budget, depth, unconstrained)
    # The optimum of the relaxation mixes these two trees, so it is constant on their overlay.
    structures = [feasible, infeasible, _overlay_trees(feasible, infeasible, data.root_mask)]
    for tree in (feasible, infeasible):
        structures += _generate_resplit_trees(tree, columns, data, budget, depth)
    allocations = (_allocate_budget(tree, data, budget) for tree in structures)
    candidates = [
        tree
        for tree in allocations
        if compute_depth(tree) <= depth and satisfies_leaf_size(tree, data, data.root_mask)
    ]
    return max([feasible, *candidates], key=lambda tree: _sum_over_tree(tree, data.rewards))


def find_key_offset(keys: Floats, spending: Floats, fraction: float) -> float:
    """Choose the `key_offset` of a partial leaf, so that its training rows meet the budget.

    Every offset treats `fraction` of new rows in expectation. The chosen one spends the most on
    the rows with these tie-break `keys` without exceeding that fraction of their `spending`.
    """
    order = np.argsort(keys)
    wrapped_keys = np.concatenate([keys[order], keys[order] + 1])
    cumulative = np.append(0, np.tile(spending[order], 2).cumsum())
    offsets = np.arange(_N_KEY_OFFSETS) / _N_KEY_OFFSETS
    start, stop = cumulative[wrapped_keys.searchsorted([offsets, offsets + fraction])]
    totals, limit = stop - start, fraction * spending.sum() * _TOLERANCE
    return float(offsets[np.where(totals <= limit, totals, -totals).argmax()])


def _sum_over_tree(tree: Node, values: Floats) -> float:
    return float(evaluate_tree(tree, values).sum())


def _bracket_budget(
    columns: Sequence[BinnedColumn], data: TreeData, budget: Budget, depth: int, infeasible: Node
) -> tuple[Node, Node]:
    """Return the priced optima whose spending is nearest below and above the limit."""
    feasible: Node = CONTROL
    for _ in range(_MAX_PRICE_ITERATIONS):
        # At the price where the two trees tie, any better tree spends an amount between theirs.
        added_reward, added_charge = (
            _sum_over_tree(infeasible, values) - _sum_over_tree(feasible, values)
            for values in (data.rewards, budget.charges)
        )
        if added_charge <= 0:
            break
        penalized = data.rewards - added_reward / added_charge * budget.charges
        tree = grow_tree(columns, data._replace(rewards=penalized), depth)
        tied_reward = _sum_over_tree(feasible, penalized)
        if _sum_over_tree(tree, penalized) <= tied_reward + 1e-9 * abs(added_reward):
            break
        feasible, infeasible = (tree, infeasible) if budget.allows_tree(tree) else (feasible, tree)
    return feasible, infeasible


def _overlay_trees(base: Node, overlay: Node, row_mask: Mask) -> Node:
    """Replace each leaf of `base` by `overlay`, without the splits that leave a child empty."""
    if isinstance(base, Split):
        children = (
            _overlay_trees(child, overlay, mask) for child, mask in base.partition_rows(row_mask)
        )
        left, right = children
        return Split(base.column, base.left_bins, (left, right))
    if not isinstance(overlay, Split):
        return overlay
    subtrees = [
        _overlay_trees(base, child, mask)
        for child, mask in overlay.partition_rows(row_mask)
        if mask.any()
    ]
    if len(subtrees) < 2:
        return subtrees[0] if subtrees else base
    return Split(overlay.column, overlay.left_bins, (subtrees[0], subtrees[1]))


def _allocate_budget(tree: Node, data: TreeData, budget: Budget) -> Node:
    """Fund the leaves of `tree` in descending order of reward per unit of spending."""
    leaves = list(iterate_leaves(tree, data.root_mask))
    masks = np.array([mask for _, mask in leaves])
    rewards, charges, spending = (
        masks @ v for v in (data.rewards, budget.charges, budget.spending)
    )
    rewards -= rewards[:, [CONTROL]]
    efficiency = np.divide(rewards, charges, out=np.full_like(rewards, np.inf), where=charges > 0)
    efficiency[rewards <= 0] = 0
    # A control leaf is a candidate for the arm with the best reward per unit of spending.
    arms = np.array([leaf for leaf, _ in leaves])
    arms = np.where(arms == CONTROL, efficiency.argmax(axis=1), arms)
    efficiency, spending = select_by_arm(efficiency, arms), select_by_arm(spending, arms)
    funded: list[LeafNode] = [CONTROL] * len(leaves)
    remaining = budget.limit
    for index in np.argsort(-efficiency, kind="stable")[: np.count_nonzero(efficiency)]:
        if spending[index] > remaining + budget.limit * (_TOLERANCE - 1):
            fraction = float(remaining / spending[index])
            if remaining > _NEGLIGIBLE_REMAINDER * budget.limit:
                funded[index] = make_leaf(int(arms[index]), fraction)
            break
        funded[index] = int(arms[index])
        remaining -= spending[index]
    return _replace_leaves(tree, iter(funded))


def _replace_leaves(node: Node, leaves: Iterator[LeafNode]) -> Node:
    if not isinstance(node, Split):
        return next(leaves)
    left, right = (_replace_leaves(child, leaves) for child in node.children)
    return make_split(node.column, node.left_bins, left, right)


def _generate_resplit_trees(
    tree: Node, columns: Sequence[BinnedColumn], data: TreeData, budget: Budget, depth: int
) -> Iterator[Node]:
    """Yield variants of `tree` in which one node has the best split that is within `budget`."""
    row_spending = evaluate_tree(tree, budget.spending)
    for row_mask, children, rebuild_tree in _iterate_split_positions(tree, data.root_mask, depth):
        (left_rewards, right_rewards), (left_spending, right_spending) = (
            [evaluate_tree(child, values)[row_mask] for child in children]
            for values in (data.rewards, budget.spending)
        )
        statistics = np.array(
            [data.frequency[row_mask], left_rewards - right_rewards, left_spending - right_spending]
        )
        remaining = budget.limit * _TOLERANCE - row_spending[~row_mask].sum() - right_spending.sum()
        split = _find_feasible_split(columns, row_mask, statistics, remaining, data.min_leaf_size)
        if split and split[0].thresholds:
            # A finer threshold leaves less of the budget to be assigned at random.
            column, adjacent = split[0], row_mask & split[0].select_adjacent_rows(split[1])
            thresholds = compute_thresholds(column.values[adjacent], data.frequency[adjacent])
            both = [column, column.rebin(thresholds)]
            split = _find_feasible_split(both, row_mask, statistics, remaining, data.min_leaf_size)
        if split:
            yield rebuild_tree(make_split(*split, *children))


def _iterate_split_positions(
    node: Node, row_mask: Mask, depth: int
) -> Iterator[tuple[Mask, tuple[Node, Node], Callable[[Node], Node]]]:
    """Yield each possible split's rows, its children, and a function that puts it in the tree."""
    if not isinstance(node, Split):
        if node != CONTROL and depth:
            for children in ((node, CONTROL), (CONTROL, node)):
                yield row_mask, children, lambda subtree: subtree
        return
    for subtrees in (node.children, node.children[::-1]):
        yield row_mask, subtrees, lambda subtree: subtree
    for index, (child, child_mask) in enumerate(node.partition_rows(row_mask)):
        for mask, subtrees, rebuild_child in _iterate_split_positions(child, child_mask, depth - 1):

            def rebuild_tree(
                subtree: Node, index: int = index, rebuild: Callable[..., Node] = rebuild_child
            ) -> Node:
                children = list(node.children)
                children[index] = rebuild(subtree)
                return make_split(node.column, node.left_bins, *children)

            yield mask, subtrees, rebuild_tree


def _find_feasible_split(
    columns: Sequence[BinnedColumn], row_mask: Mask, statistics: Floats, limit: float, min_size: int
) -> tuple[BinnedColumn, Mask] | None:
    """Return the column and left bins with the largest added reward within the spending `limit`.

    `statistics` holds each row's frequency, and the reward and spending added by sending it left.
    """
    best_reward, best_split, rows = -np.inf, None, np.flatnonzero(row_mask)
    for column in columns:
        histogram = sum_by_bin(column.codes.take(rows), statistics)
        order = np.arange(N_BINS)
        if column.levels:
            order = np.argsort(-histogram[1] / np.maximum(histogram[0], 1), kind="stable")
        counts, rewards, spending = histogram[:, order].cumsum(axis=1)
        is_feasible = (spending <= limit) & (np.minimum(counts, counts[-1] - counts) >= min_size)
        last_bin = np.where(is_feasible, rewards, -np.inf).argmax()
        if is_feasible[last_bin] and rewards[last_bin] > best_reward:
            best_reward, best_split = rewards[last_bin], (column, order.argsort() <= last_bin)
    return best_split
