"""The compiled histogram kernel against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nnci.policy._histogram import compute_histograms


@pytest.mark.parametrize("is_joint", [False, True])
@pytest.mark.parametrize(
    ("n_channels", "n_columns", "n_rows"),
    [(2, 1, 0), (1, 2, 9), (2, 9, 200), (3, 4, 1), (4, 6, 99)],
)
def test_histograms_equal_bincount(n_channels, n_columns, n_rows, is_joint):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_channels, n_rows))
    codes = rng.integers(5, size=(n_columns, n_rows), dtype=np.uint8)
    first_codes = rng.integers(5, size=n_rows, dtype=np.uint8) if is_joint else None
    cells, n_cells = (codes + 5 * first_codes, 25) if is_joint else (codes, 5)
    expected = [[np.bincount(column, weights, n_cells) for column in cells] for weights in values]
    assert_array_equal(compute_histograms(values, codes, 5, first_codes), expected)


@pytest.mark.parametrize(
    ("codes", "first_codes"), [([0, 5], None), ([0, 1], [5, 0]), ([0], None), ([0, 1], [0])]
)
def test_out_of_bounds_codes_are_rejected(codes, first_codes):
    first_codes = first_codes and np.uint8(first_codes)
    with pytest.raises(ValueError, match="code"):
        compute_histograms(np.ones((1, 2)), np.uint8([codes]), 5, first_codes)
