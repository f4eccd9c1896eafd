"""Lexicographic sorting of rows, and index arithmetic on consecutive runs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci.neighbors.points import Codes


def sort_rows(columns: Iterable[NDArray[Any]], initial_order: Codes) -> tuple[Codes, Codes]:
    """Return the lexicographic order of the rows, and a code for each row that equal rows share.

    Equal rows keep their relative order in `initial_order`. Each column sorts only the rows that
    are still tied, so a continuous first column ends the sort.
    """
    row_count = len(initial_order)
    order, tied = initial_order.copy(), np.arange(row_count)
    is_run_start = np.zeros(row_count + 1, bool)
    is_run_start[[0, row_count]] = True
    for column in columns:
        values = column[order[tied]]
        if values.min() == values.max():
            continue
        run_order = _argsort_within_runs(values, is_run_start[tied])
        order[tied], values = order[tied][run_order], values[run_order]
        is_run_start[tied[1:]] |= values[1:] != values[:-1]
        tied = tied[~(is_run_start[tied] & is_run_start[tied + 1])]
        if len(tied) == 0:
            break
    else:
        initial_ranks = invert_permutation(initial_order)[order[tied]]
        order[tied] = order[tied][_argsort_within_runs(initial_ranks, is_run_start[tied])]
    return order, (np.cumsum(is_run_start[:row_count]) - 1)[invert_permutation(order)]


def _argsort_within_runs(values: NDArray[Any], is_run_start: NDArray[np.bool_]) -> Codes:
    # NumPy's unstable sorts are vectorized, so two of them are faster than one lexsort.
    size, order = len(values), np.argsort(values, kind="stable" if values.itemsize == 1 else None)
    if not is_run_start[1:].any():
        return order
    return order[np.sort(np.cumsum(is_run_start)[order] * size + np.arange(size)) % size]


def invert_permutation(permutation: Codes) -> Codes:
    """Return the index at which each value occurs in `permutation`."""
    indices = np.empty(len(permutation), np.intp)
    indices[permutation] = np.arange(len(permutation))
    return indices


def compute_run_starts(sizes: Codes) -> Codes:
    """Return the first index of each of the consecutive runs with these `sizes`."""
    return np.cumsum(sizes) - sizes


def compute_run_offsets(sizes: Codes) -> Codes:
    """Return each element's offset within its run, for consecutive runs with these `sizes`."""
    return np.arange(sizes.sum()) - np.repeat(compute_run_starts(sizes), sizes)


def group_indices(codes: Codes, group_count: int) -> list[Codes]:
    """Return the ascending indices of each code below `group_count`."""
    ends = np.cumsum(np.bincount(codes, minlength=group_count))
    return np.split(np.argsort(codes, kind="stable"), ends[:group_count])[:group_count]
