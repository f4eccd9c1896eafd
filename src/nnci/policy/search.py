"""The search for the tree with the largest total reward.

A greedy search fails when no single split changes the best arm, as with an interaction. So each
split is chosen jointly with the best split of each child, exhaustively over the bins. This is exact
at depth 2, and is the hybrid search of policytree (Sverdrup et al. 2020) at greater depths.

A `statistics` array has shape (n_arms, n_rows). Channel 0 is the frequency, and channel ``j`` is
the reward of arm ``j`` minus the control's. A histogram has the same channels on its first axis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.policy._histogram import compute_histograms
from nnci.policy.binning import N_BINS, BinCodes, BinnedColumn
from nnci.policy.nodes import Node, TreeData, make_split
from nnci.policy.rules import Indices

# The cost of the lookahead is quadratic in the number of columns that it considers.
_MAX_LOOKAHEAD_COLUMNS = 16


def grow_tree(columns: Sequence[BinnedColumn], data: TreeData, depth: int) -> Node:
    """Return a tree of at most `depth` splits on `columns` that maximizes the total reward."""
    rewards = data.rewards
    codes = np.array([column.codes for column in columns], np.uint8).reshape(-1, len(rewards))
    statistics = np.array([data.frequency, *(rewards[:, 1:] - rewards[:, :1]).T], np.float64)
    return _grow_subtree(columns, codes, statistics, depth, data.min_leaf_size)


def sum_by_bin(codes: NDArray[Any], values: Floats) -> Floats:
    """Sum `values`, of shape (n_channels, n_rows), by `codes` into (n_channels, N_BINS)."""
    column_codes = np.ascontiguousarray(codes, np.uint8)[None]
    return compute_histograms(np.ascontiguousarray(values), column_codes, N_BINS)[:, 0]


def _grow_subtree(
    columns: Sequence[BinnedColumn], codes: BinCodes, statistics: Floats, depth: int, min_size: int
) -> Node:
    totals = statistics.sum(axis=1)
    if not depth or not len(codes) or totals[0] < 2 * min_size:
        return _choose_arm(totals)
    histograms = compute_histograms(statistics, codes, N_BINS)
    bin_orders = np.tile(np.arange(N_BINS), (len(codes), 1))
    is_categorical = [bool(column.levels) for column in columns]
    for j in np.flatnonzero(is_categorical):
        bin_orders[j] = _order_categories(histograms[:, j])
        histograms[:, j] = histograms[:, j, bin_orders[j]]
    cumulative = histograms.cumsum(axis=-1)
    split_rewards = np.add(*_score_children(cumulative, min_size))
    if depth > 1:
        screened = np.argsort(-_compute_explained_variance(cumulative), kind="stable")
        screened = screened[:_MAX_LOOKAHEAD_COLUMNS]
        ranks = bin_orders.argsort(axis=1).astype(np.uint8)
        ordinal = np.array(
            [ranks[j][codes[j]] if is_categorical[j] else codes[j] for j in screened]
        )
        split_rewards[screened] = _score_with_lookahead(
            ordinal, statistics, histograms[:, screened], min_size
        )
    best_column, last_bin = divmod(int(split_rewards.argmax()), N_BINS)
    if split_rewards[best_column, last_bin] == -np.inf:
        return _choose_arm(totals)
    left_bins = np.zeros(N_BINS, bool)
    left_bins[bin_orders[best_column, : last_bin + 1]] = True
    children: list[Node]
    if depth == 1:
        left_totals, totals = cumulative[:, best_column, last_bin], cumulative[:, best_column, -1]
        children = [_choose_arm(left_totals), _choose_arm(totals - left_totals)]
    else:
        is_left = left_bins.take(codes[best_column])
        children = [
            _grow_subtree(
                columns, codes.take(rows, 1), statistics.take(rows, 1), depth - 1, min_size
            )
            for rows in map(np.flatnonzero, (is_left, ~is_left))
        ]
    return make_split(columns[best_column], left_bins, *children)


def _choose_arm(totals: Floats) -> int:
    """Return the arm with the largest reward, from the sums of a leaf's `statistics`."""
    return int(np.argmax([0, *totals[1:]]))


def _score_with_lookahead(
    codes: BinCodes, statistics: Floats, histograms: Floats, min_size: int
) -> Floats:
    """Return the reward of each (column, bin) split, with the best split of each child."""
    upper_triangle = np.triu(np.ones((N_BINS, N_BINS)))
    # A second split must gain more than `tolerance`, so that ties go to the smaller tree.
    tolerance = 1e-12 * np.abs(histograms[1:, 0]).sum()
    best_rewards = tolerance + np.array(_score_children(histograms.cumsum(axis=-1), min_size))
    for j, first_codes in enumerate(codes):
        joint = compute_histograms(statistics, codes[j:], N_BINS, first_codes)
        joint = joint.reshape(len(histograms), -1, N_BINS, N_BINS)
        # These matrix products are cumulative sums along both axes, and faster than `cumsum`.
        left = upper_triangle.T @ joint @ upper_triangle
        left_left, left_right = _score_children(left, min_size)
        right_left, right_right = _score_children(left[:, :, -1:] - left, min_size)
        # Two splits give the same four leaves in either order, so one pass scores both orders.
        first_is_root = left_left + left_right, right_left + right_right
        second_is_root = left_left + right_left, left_right + right_right
        for best, first, second in zip(best_rewards, first_is_root, second_is_root, strict=True):
            np.maximum(best[j], first.max(axis=0).max(axis=1), out=best[j])
            np.maximum(best[j:], second.max(axis=1), out=best[j:])
    return (best_rewards - tolerance).sum(axis=0)


def _score_children(cumulative: Floats, min_size: int) -> tuple[Floats, Floats]:
    """Return the rewards of the left and right leaves of each split along the last axis."""
    right = cumulative[..., -1:] - cumulative
    return _score_leaves(cumulative, min_size), _score_leaves(right, min_size)


def _score_leaves(totals: Floats, min_size: int) -> Floats:
    """Return each leaf's reward under its best arm, or -inf if its size is below `min_size`."""
    rewards = np.maximum(totals[1] if len(totals) == 2 else totals[1:].max(axis=0), 0)
    np.putmask(rewards, totals[0] < min_size, -np.inf)
    return rewards


def _order_categories(histogram: Floats) -> Indices:
    """Sort bins by mean reward, or by its first principal component for more than two arms.

    With two arms, the best subset of categories is a prefix of this order (Breiman et al. 1984).
    """
    counts, rewards = histogram[0], histogram[1:]
    overall_mean = rewards.sum(axis=1, keepdims=True) / max(counts.sum(), 1)
    means = rewards / np.maximum(counts, 1) - overall_mean
    if len(means) > 1:
        means = np.linalg.eigh(means * counts @ means.T)[1][:, -1:].T @ means
    return np.argsort(np.where(counts > 0, means[0], np.inf), kind="stable")


def _compute_explained_variance(cumulative: Floats) -> Floats:
    """Return, for each column, the largest between-child sum of squares of one split."""
    proportion = cumulative[0] / cumulative[0, :, -1:]
    deviations = cumulative[1:] - proportion * cumulative[1:, :, -1:]
    return ((deviations**2).sum(axis=0) / (proportion * (1 - proportion) + 0.01)).max(axis=1)
