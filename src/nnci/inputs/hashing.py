"""Hashing of table rows."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_CELLS = 2**16  # Keeps the temporary arrays in the CPU cache.


def hash_rows(table: NDArray[Any], first_column: int = 0) -> NDArray[np.uint64]:
    """Compute a 64-bit hash of each row.

    Rows with equal values have equal hashes: 0.0 equals -0.0, and every NaN equals every other.
    Among a million different rows, the probability of any collision is about 3e-8.

    Parameters
    ----------
    table : ndarray of shape (n_rows, n_columns)
        Numbers, which are compared as float64.
    first_column : int, default 0
        The index of the first column, if `table` is a slice of a wider table. A row's hash is the
        sum, modulo 2**64, of the hashes of its slices.

    Returns
    -------
    ndarray of uint64, shape (n_rows,)
    """
    row_count, column_count = table.shape
    salts = _mix_bits(np.arange(1, column_count + 1, dtype=np.uint64) + np.uint64(first_column))
    hashes = np.empty(row_count, np.uint64)
    step = _BLOCK_CELLS // max(column_count, 1) + 1
    for start in range(0, row_count, step):
        block = np.add(table[start : start + step], 0.0, dtype=np.float64)  # -0.0 becomes 0.0.
        block[np.isnan(block)] = np.nan  # NaN has many bit patterns.
        hashes[start : start + step] = _mix_bits(block.view(np.uint64) + salts).sum(axis=1)
    return hashes


def _mix_bits(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the finalizer of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.bitwise_xor(bits, bits >> 31)


def hash_index(index: Iterable[Any]) -> str:
    """Return a digest of a pandas index's labels, which identifies it without revealing them."""
    return hashlib.sha256("\0".join(map(str, index)).encode()).hexdigest()
