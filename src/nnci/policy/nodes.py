"""The nodes of a policy tree during fitting, and their evaluation on the training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.policy.binning import BinnedColumn
from nnci.policy.rules import CONTROL, Mask


class TreeData(NamedTuple):
    """The objective and the size constraint of a tree.

    Attributes
    ----------
    rewards : ndarray of shape (n_rows, n_arms)
        The weighted net benefit of each arm. A tree maximizes the sum over its assigned arms.
    frequency : ndarray of shape (n_rows,)
        The number of independent rows that each row represents.
    min_leaf_size : int
        The minimum sum of `frequency` in a leaf.
    """

    rewards: Floats
    frequency: Floats
    min_leaf_size: int

    @property
    def root_mask(self) -> Mask:
        """The mask that selects every row."""
        return np.ones(len(self.frequency), bool)


@dataclass(frozen=True)
class PartialLeaf:
    """A leaf that gives `arm` to a random `fraction` of its rows, and the control to the rest."""

    arm: int
    fraction: float


@dataclass(frozen=True)
class Split:
    """An internal node. Rows whose bin of `column` is in `left_bins` go to ``children[0]``."""

    column: BinnedColumn
    left_bins: Mask
    children: tuple[Node, Node]

    def partition_rows(self, row_mask: Mask) -> Iterator[tuple[Node, Mask]]:
        """Yield each child, with the mask of the rows of `row_mask` that go to it."""
        is_left = self.left_bins.take(self.column.codes)
        return zip(self.children, (row_mask & is_left, row_mask & ~is_left), strict=True)


# A leaf that gives one arm to all of its rows is that arm's index.
LeafNode = int | PartialLeaf
Node = Split | LeafNode


def make_leaf(arm: int, fraction: float) -> LeafNode:
    """Return a leaf that gives `arm` to `fraction` of its rows."""
    return arm if fraction >= 1 or arm == CONTROL else PartialLeaf(arm, fraction)


def make_split(column: BinnedColumn, left_bins: Mask, left: Node, right: Node) -> Node:
    """Return a `Split`, or a leaf if `left` and `right` are the same arm."""
    is_redundant = isinstance(left, int) and isinstance(right, int) and left == right
    return left if is_redundant else Split(column, left_bins, (left, right))


def iterate_leaves(node: Node, row_mask: Mask) -> Iterator[tuple[LeafNode, Mask]]:
    """Yield each leaf from left to right, with the mask of its rows among `row_mask`."""
    if isinstance(node, Split):
        for child, child_mask in node.partition_rows(row_mask):
            yield from iterate_leaves(child, child_mask)
    else:
        yield node, row_mask


def compute_depth(node: Node) -> int:
    """Return the number of splits on the longest path from `node` to a leaf."""
    return 1 + max(map(compute_depth, node.children)) if isinstance(node, Split) else 0


def satisfies_leaf_size(node: Node, data: TreeData, row_mask: Mask) -> bool:
    """Return whether every leaf has at least ``data.min_leaf_size`` of the rows in `row_mask`."""
    leaves = iterate_leaves(node, row_mask)
    return all(data.frequency @ leaf_mask >= data.min_leaf_size for _, leaf_mask in leaves)


def evaluate_tree(node: Node, values: Floats) -> Floats:
    """Return each row's expected entry of `values`, of shape (n_rows, n_arms), under the tree."""
    if isinstance(node, Split):
        left, right = (evaluate_tree(child, values) for child in node.children)
        return np.where(node.left_bins.take(node.column.codes), left, right)
    if isinstance(node, PartialLeaf):
        return node.fraction * values[:, node.arm] + (1 - node.fraction) * values[:, CONTROL]
    return values[:, node]


def predict_probabilities(node: Node, n_rows: int, n_arms: int) -> Floats:
    """Return the probability that the tree gives each arm to each row."""
    indicators = (np.broadcast_to(one_hot, (n_rows, n_arms)) for one_hot in np.eye(n_arms))
    return np.column_stack([evaluate_tree(node, indicator) for indicator in indicators])
