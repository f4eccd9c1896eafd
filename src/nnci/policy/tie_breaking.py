"""Pseudorandom keys in [0, 1) that order the rows among which a policy is indifferent.

A row's key is a hash of its covariates, so it doesn't depend on the row order or the batch size.
Identical rows take successive terms of a golden-ratio sequence, which is evenly distributed over
any range of terms, so a threshold on the keys selects the same proportion of each pattern.

A small table uses only the first few terms. If every such table started at the same term, rows
with discrete covariates that are scored one at a time would have only a few distinct keys. So in
a small table, the sequence of each repeated pattern is shifted by `choose_key_shift`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.policy.rules import Mask

Hashes = NDArray[np.uint64]

# From this row count on, the keys of a table need no shift.
MIN_UNSHIFTED_ROWS = 100
# Patterns rarer than this are so numerous that their hashes alone are close to uniform.
_MIN_PATTERN_PROPORTION = 1e-3
_GOLDEN_RATIO_STEP = (5**0.5 - 1) / 2
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_RUN_LENGTH = 2**20  # Merging hashes into a sorted run copies the run.


def hash_rows(x: Floats) -> Hashes:
    """Return a 64-bit hash of each row of `x`. Saved policies depend on its exact values."""
    hashes = np.zeros(len(x), np.uint64)
    for column in x.T:
        hashes ^= (column + 0.0).view(np.uint64)  # Adding 0.0 converts -0.0 to 0.0.
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _HASH_MULTIPLIER
    return hashes


@dataclass(frozen=True)
class RepeatedPatterns:
    """The `hashes` of the covariate patterns that are point masses in the training data."""

    hashes: Hashes

    @classmethod
    def from_data(cls, x: Floats, frequency: Floats | None = None) -> Self:
        """Find the patterns of at least two rows and 0.1% of `x`, counted with `frequency`."""
        hashes, inverse = np.unique(hash_rows(x), return_inverse=True)
        counts = np.bincount(inverse, frequency)
        return cls(hashes[counts >= max(2, _MIN_PATTERN_PROPORTION * counts.sum())])

    def select_rows(self, x: Floats) -> Mask:
        """Return the mask of the rows of `x` that have one of the patterns."""
        return np.isin(hash_rows(x), self.hashes)


class TieBreaker:
    """Generate the keys of one table, batch by batch. It stores 8 bytes for each row."""

    def __init__(self) -> None:
        self._sorted_runs: list[Hashes] = []

    def draw_keys(self, x: Floats) -> Floats:
        """Return the keys, of shape (n_rows,), of the table's next encoded rows `x`."""
        hashes = hash_rows(x)
        return (hashes / 2.0**64 + self._count_occurrences(hashes) * _GOLDEN_RATIO_STEP) % 1

    def _count_occurrences(self, hashes: Hashes) -> Floats:
        """Return how often each row's hash has occurred so far, that row included."""
        order, occurrences = np.argsort(hashes, kind="stable"), np.empty(len(hashes))
        run = hashes[order]
        previous_counts = sum(
            previous.searchsorted(run, "right") - previous.searchsorted(run)
            for previous in self._sorted_runs
        )
        occurrences[order] = previous_counts + np.arange(1, len(run) + 1) - run.searchsorted(run)
        if self._sorted_runs and len(self._sorted_runs[-1]) < _MAX_RUN_LENGTH:
            run = np.sort(np.concatenate([self._sorted_runs.pop(), run]), kind="stable")
        self._sorted_runs.append(run)
        return occurrences


def choose_key_shift(x: Floats, row_ids: Sequence[Any] | None) -> float:
    """Choose the shift of the keys of repeated patterns in a small table.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_columns)
        All the encoded rows of the table.
    row_ids : sequence or None
        The rows' identifiers, if they have any.

    Returns
    -------
    float
        A number in [0, 1) that is a hash of `x` and `row_ids`. For a single row without an
        identifier, nothing distinguishes one call from another, so it is drawn from the operating
        system's entropy.
    """
    if row_ids is None and len(x) == 1:
        return np.random.default_rng().random()
    identifiers = [] if row_ids is None else [str(row_id) for row_id in row_ids]
    digest = hashlib.sha256(repr((hash_rows(x).tolist(), identifiers)).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48
