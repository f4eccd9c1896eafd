"""Coordinate transforms that reduce each matching distance to a Minkowski distance."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats

# Distances, in standard deviations, are tied if they differ by less than this. It is far above
# the rounding error of the coordinates, and far below the spacing of a million rows.
TOLERANCE = 1e-9
_MIN_EIGENVALUE = 1e-10  # A combination of standardized columns with less variance is constant.
_GRID_SPACING = 2.0**-44
_BLOCK_SIZE = 2048


def iterate_row_blocks(row_count: int) -> Iterator[slice]:
    """Yield row slices, so that temporary arrays are small enough for the allocator to reuse."""
    return (slice(start, start + _BLOCK_SIZE) for start in range(0, row_count, _BLOCK_SIZE))


def standardize_columns(x: Floats) -> Floats:
    """Scale each column to mean 0 and sample standard deviation 1. A constant one becomes 0."""
    scaled = x - x[0]
    max_magnitudes = np.maximum(scaled.max(axis=0), -scaled.min(axis=0))
    is_constant = max_magnitudes == 0
    scaled /= max_magnitudes + is_constant  # Prevents overflow in the squares.
    scaled -= scaled.mean(axis=0)
    scaled /= np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / (len(x) - 1)) + is_constant
    return scaled


def compute_whitening_matrix(covariance: Floats) -> Floats:
    """Return `w`, of shape (n_columns, rank), such that ``w @ w.T`` is the pseudo-inverse."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    mask = eigenvalues > _MIN_EIGENVALUE
    return eigenvectors[:, mask] / np.sqrt(eigenvalues[mask])


def compute_gram_matrix(design: Floats, weights: Floats) -> Floats:
    """Return ``design.T @ diag(weights) @ design``."""
    gram, root_weights = np.zeros((design.shape[1],) * 2), np.sqrt(weights)[:, None]
    for block in iterate_row_blocks(len(design)):
        scaled = design[block] * root_weights[block]
        gram += scaled.T @ scaled
    return gram


def compute_mahalanobis_coordinates(standardized: Floats, is_inexact: NDArray[np.bool_]) -> Floats:
    """Return whitened coordinates, valid between rows that differ only in `is_inexact` columns."""
    transform = compute_whitening_matrix(standardized.T @ standardized / (len(standardized) - 1))
    if is_inexact.all():
        return standardized @ transform
    # The QR factor preserves the distances, with at most one dimension for each inexact column.
    return standardized[:, is_inexact] @ np.linalg.qr(transform[is_inexact].T).R.T


def standardize_logits(logits: Floats) -> Floats:
    """Return standardized `logits` as one column, or zeros if they vary only by rounding error."""
    std = logits.std(ddof=1)
    return ((logits - logits.mean()) / (std if std > TOLERANCE else np.inf))[:, None]


def round_to_grid(coordinates: Floats) -> Floats:
    """Round `coordinates` in place, so that values that differ in their last bits become equal."""
    coordinates /= _GRID_SPACING
    np.rint(coordinates, out=coordinates)
    coordinates *= _GRID_SPACING
    return coordinates
