# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""The inner loop of the policy tree search: sums of frequencies and rewards by bin."""

from libc.stdint cimport uint8_t

import numpy as np


def compute_histograms(const double[:, ::1] values, const uint8_t[:, ::1] codes,
                       Py_ssize_t n_bins, const uint8_t[::1] first_codes=None):
    """Sum each channel of `values` by bin, for each column of `codes`.

    Parameters
    ----------
    values : ndarray of float64, shape (n_channels, n_rows)
        The quantities to sum.
    codes : ndarray of uint8, shape (n_columns, n_rows)
        The bin index of each row in each column.
    n_bins : int
        The number of bins of a column.
    first_codes : ndarray of uint8, shape (n_rows,), optional
        If given, the histograms are joint, with cell index ``first_codes * n_bins + codes``.

    Returns
    -------
    ndarray of shape (n_channels, n_columns, n_cells)
        `n_cells` is `n_bins`, or its square with `first_codes`.

    Raises
    ------
    ValueError
        If the row counts differ, or a code is not less than `n_bins`.
    """
    cdef Py_ssize_t n_channels = values.shape[0], n_rows = values.shape[1]
    cdef Py_ssize_t n_columns = codes.shape[0]
    cdef bint is_joint = first_codes is not None
    cdef Py_ssize_t n_cells = n_bins * n_bins if is_joint else n_bins
    cdef Py_ssize_t start, stop, offset, row, column, channel
    if codes.shape[1] != n_rows or (is_joint and first_codes.shape[0] != n_rows):
        raise ValueError(f"codes and first_codes must have {n_rows} rows, as values has.")
    max_code = max(np.max(codes, initial=0), np.max(first_codes, initial=0) if is_joint else 0)
    if max_code >= n_bins:
        raise ValueError(f"Every code must be less than n_bins={n_bins}; got {max_code}.")
    cdef double[:, :, ::1] histograms = np.zeros((n_columns, n_cells, n_channels))
    cdef double* sums
    cdef double first_value, second_value
    with nogil:
        # Consecutive additions to one bin form a dependency chain, so interleave four columns.
        for start in range(0, n_columns, 4):
            stop = min(start + 4, n_columns)
            for row in range(n_rows):
                offset = first_codes[row] * n_bins if is_joint else 0
                if n_channels == 2:  # Unrolled for two arms: a frequency and one reward.
                    first_value, second_value = values[0, row], values[1, row]
                    for column in range(start, stop):
                        sums = &histograms[column, offset + codes[column, row], 0]
                        sums[0] += first_value
                        sums[1] += second_value
                    continue
                for column in range(start, stop):
                    sums = &histograms[column, offset + codes[column, row], 0]
                    for channel in range(n_channels):
                        sums[channel] += values[channel, row]
    return np.ascontiguousarray(histograms.base.transpose(2, 0, 1))
