"""Pruning and threshold refinement. A change is kept only if its gain is significant."""

from dataclasses import replace

import numpy as np

from nnci._statistics import Floats
from nnci.policy.binning import N_BINS, compute_thresholds
from nnci.policy.nodes import Node, Split, TreeData, evaluate_tree, make_split, satisfies_leaf_size
from nnci.policy.rules import Mask
from nnci.policy.search import sum_by_bin

# The best of many splits on pure noise gains about this many standard errors.
_MIN_Z_SCORE = 2.0


def select_tree(simpler: Node, candidate: Node, data: TreeData, row_mask: Mask) -> Node:
    """Return `candidate` if its reward on `row_mask` is significantly larger, else `simpler`."""
    gains = evaluate_tree(candidate, data.rewards) - evaluate_tree(simpler, data.rewards)
    return candidate if _is_significant(gains[row_mask], data.frequency[row_mask]) else simpler


def prune_tree(node: Node, data: TreeData, row_mask: Mask) -> Node:
    """Replace each subtree by its best leaf, bottom up, unless it is significantly better."""
    if not isinstance(node, Split):
        return node
    children = (prune_tree(child, data, mask) for child, mask in node.partition_rows(row_mask))
    best_leaf = int((row_mask @ data.rewards).argmax())
    return select_tree(
        best_leaf, make_split(node.column, node.left_bins, *children), data, row_mask
    )


def refine_thresholds(node: Node, data: TreeData, row_mask: Mask) -> Node:
    """Move each numeric threshold within its two adjacent bins, where the gain is significant."""
    if not isinstance(node, Split):
        return node
    refined = _refine_split(node, data, row_mask) if node.column.thresholds else None
    if refined and satisfies_leaf_size(refined, data, row_mask):
        node = refined
    left, right = (
        refine_thresholds(child, data, mask) for child, mask in node.partition_rows(row_mask)
    )
    return replace(node, children=(left, right))


def _refine_split(node: Split, data: TreeData, row_mask: Mask) -> Split | None:
    """Return `node` with a significantly better threshold, or None if there is none."""
    column, last_bin = node.column, np.count_nonzero(node.left_bins) - 1
    rows = np.flatnonzero(row_mask & column.select_adjacent_rows(node.left_bins))
    values, frequency = column.values[rows], data.frequency[rows]
    if not len(candidates := compute_thresholds(values, frequency)):
        return None
    left, right = (evaluate_tree(child, data.rewards)[rows] for child in node.children)
    left_gains = left - right
    bin_gains = sum_by_bin(np.searchsorted(candidates, values), left_gains[None])[0]
    threshold = candidates[bin_gains[: len(candidates)].cumsum().argmax()]
    direction = 1 * (values <= threshold) - (values <= column.thresholds[last_bin])
    if not _is_significant(left_gains * direction, frequency):
        return None
    return replace(
        node, column=column.rebin(np.array([threshold])), left_bins=np.arange(N_BINS) == 0
    )


def _is_significant(gains: Floats, frequency: Floats) -> bool:
    """Test the sum of `gains`, each of which is the total of `frequency` independent rows."""
    return bool(gains.sum() > _MIN_Z_SCORE * np.linalg.norm(gains / np.sqrt(frequency)))
