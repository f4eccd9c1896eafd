"""The expansion of frequency-weighted rows, for the steps that can't use a weighted sum.

Quantiles and random tie-breaking treat the units behind one row separately. If every frequency is
1, the expansion is the identity.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nnci._statistics import Floats
from nnci.policy.rules import Indices

_MAX_ADDED_ROWS = 100_000


@dataclass(frozen=True)
class Replicates:
    """The rows of the expanded table, proportionally subsampled if it is large.

    Attributes
    ----------
    rows : ndarray of shape (n_replicates,)
        The index of each replicate's source row, in ascending order.
    fractions : ndarray of shape (n_replicates,)
        The fraction of its source row that each replicate represents.
    """

    rows: Indices
    fractions: Floats

    @classmethod
    def from_frequency(cls, frequency: Floats) -> Self:
        """Replicate each row at least once, in proportion to its positive `frequency`."""
        scale = min(1, _MAX_ADDED_ROWS / frequency.sum())
        counts = np.ceil(scale * frequency).astype(np.intp)
        rows = np.repeat(np.arange(len(frequency)), counts)
        return cls(rows, 1 / counts[rows])

    def split_weights(self, weights: Floats) -> Floats:
        """Divide each row's weight equally among its replicates."""
        return weights[self.rows] * self.fractions

    def expand_keys(self, keys: Floats) -> Floats:
        """Space the tie-break keys of each row's replicates evenly, starting at the row's key."""
        ranks = np.arange(len(self.rows)) - np.searchsorted(self.rows, self.rows)
        return (keys[self.rows] + ranks * self.fractions) % 1

    def average_arms(self, arms: Indices, n_arms: int) -> Floats:
        """Convert the replicates' `arms` to assignment probabilities of shape (n_rows, n_arms)."""
        columns = [np.bincount(self.rows, self.fractions * (arms == arm)) for arm in range(n_arms)]
        return np.column_stack(columns)
