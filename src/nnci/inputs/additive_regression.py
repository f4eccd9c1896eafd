"""A fast additive regression, with which the input checks compare two readings of a column."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs.encoder import CovariateEncoder

_MAX_ROWS = 50_000
_MIN_SUBSAMPLE_ROWS = 5_000
_MAX_BASIS_CELLS = 4_000_000
_ROWS_PER_BASIS_COLUMN = 5
_RIDGE_PENALTY = 1e-6  # Relative to each column's sum of squares; it only resolves collinearity.


class Basis(NamedTuple):
    """Basis functions of the encoded covariates.

    Attributes
    ----------
    matrix : ndarray of shape (n_rows, n_terms)
        The basis, starting with an intercept.
    encoded_index : ndarray of int, shape (n_terms,)
        The encoded column that each term is a function of; -1 for the intercept and for the
        indicators of suspected codes.
    """

    matrix: Floats
    encoded_index: NDArray[np.intp]


class LeastSquares:
    """Weighted least squares on a fixed design matrix, for any number of targets.

    Parameters
    ----------
    design : ndarray of shape (n_rows, n_terms)
        The design matrix, which may be rank deficient.
    weights : ndarray of shape (n_rows,)
        Non-negative row weights.

    Attributes
    ----------
    inverse_gram : ndarray of shape (n_terms, n_terms)
        The inverse of the weighted Gram matrix.
    """

    def __init__(self, design: Floats, weights: Floats) -> None:
        self.design, self.weights = design, weights
        weighted = design * np.sqrt(weights)[:, None]
        gram = weighted.T @ weighted
        diagonal = np.diag(gram)
        penalty = np.where(diagonal > 0, _RIDGE_PENALTY * diagonal, 1)
        self.inverse_gram = np.linalg.inv(gram + np.diag(penalty))

    def compute_coefficients(self, targets: Floats) -> Floats:
        """Return the coefficients for `targets`, of shape (n_rows,) or (n_rows, n_targets)."""
        return np.asarray(self.inverse_gram @ (self.design.T @ (targets.T * self.weights).T))

    def compute_residuals(self, targets: Floats) -> Floats:
        """Return `targets` minus their fitted values."""
        return targets - self.design @ self.compute_coefficients(targets)


def subsample_rows(mask: NDArray[np.bool_], encoder: CovariateEncoder) -> NDArray[np.intp]:
    """Return the indices of the rows in `mask`, or a reproducible sample if there are too many."""
    term_count = 1 + len(encoder.names) + 3 * int(encoder.continuous_mask.sum())
    max_rows = int(np.clip(_MAX_BASIS_CELLS // term_count, _MIN_SUBSAMPLE_ROWS, _MAX_ROWS))
    indices = np.flatnonzero(mask)
    if len(indices) <= max_rows:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, max_rows, replace=False))


def build_basis(
    x: Floats, encoder: CovariateEncoder, code_masks: Mapping[int, NDArray[np.bool_]] | None = None
) -> Basis:
    """Expand each continuous covariate in a linear spline, and keep the 0/1 columns.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_encoded)
        The encoded covariates.
    encoder : CovariateEncoder
        Their encoder.
    code_masks : mapping of int to ndarray of bool, optional
        For an encoded column, the rows to treat as missing: they get the median and an indicator.

    Returns
    -------
    Basis
    """
    spare_terms = len(x) // _ROWS_PER_BASIS_COLUMN - x.shape[1]
    segment_count = int(np.clip(1 + spare_terms // max(encoder.continuous_mask.sum(), 1), 1, 4))
    probabilities = np.linspace(0, 1, segment_count + 1)
    terms, encoded_index = [np.ones(len(x))], [-1]
    for index in np.flatnonzero(~encoder.category_code_mask).tolist():
        values = x[:, index]
        if code_masks and index in code_masks and not (is_code := code_masks[index]).all():
            values = np.where(is_code, np.median(values[~is_code]), values)
            terms.append(is_code.astype(np.float64))
            encoded_index.append(-1)
            sorted_values = np.sort(values[~is_code])
        elif encoder.continuous_mask[index]:
            sorted_values = np.sort(values)
        else:
            terms.append(values)
            encoded_index.append(index)
            continue
        knots = np.unique(sorted_values[(probabilities * (len(sorted_values) - 1)).astype(int)])
        for low, high in pairwise(knots):
            terms.append((values.clip(low, high) - low) / (high - low))
            encoded_index.append(index)
    return Basis(np.array(terms).T, np.array(encoded_index))


def encode_arms(arm: NDArray[np.integer]) -> Floats:
    """Return an indicator column for each arm that occurs, except the first."""
    return np.equal.outer(arm, np.unique(arm)[1:]).astype(np.float64)
