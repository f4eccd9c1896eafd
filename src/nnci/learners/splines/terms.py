"""The components of a spline term: input columns with their knots, and contrasts of the arms."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.hyperparameters import EXTRAPOLATION_MARGIN

Terms = NDArray[np.int32]

# The fields of one row of `Terms`, matching `struct Term` in `_splines.pyx`.
TERM_WIDTH, CONTRAST = 10, 9
COLUMNS, SHAPES, KNOT_INDICES = slice(0, 9, 3), slice(1, 9, 3), slice(2, 9, 3)
KNOT_COUNT = 256


class SplineInputs(NamedTuple):
    """Transformed rows, in the layout that the compiled functions read.

    Attributes
    ----------
    x : ndarray of shape (n_columns, n_rows)
        Centered and clipped values.
    knots : ndarray of shape (n_columns, KNOT_COUNT)
        Candidate knots, in increasing order.
    is_binary : ndarray of uint8, shape (n_columns,)
        1 for a column with at most two distinct training values.
    """

    x: Floats
    knots: Floats
    is_binary: NDArray[np.uint8]


@dataclass(frozen=True)
class InputTransformer:
    """Maps covariates to the columns that spline factors read.

    The inputs are the covariates, followed by their projections onto `directions`. Column j is
    input `source_indices[j]` minus `center[j]`, clipped to `[lower[j], upper[j]]`.
    """

    directions: Floats
    source_indices: NDArray[np.int64]
    center: Floats
    lower: Floats
    upper: Floats
    knots: Floats
    is_binary: NDArray[np.uint8]

    @classmethod
    def from_data(cls, x: Floats, directions: Floats | None = None) -> Self:
        """Choose the non-constant inputs, and compute their centers, bounds and knots.

        Parameters
        ----------
        x : ndarray of shape (n_rows, n_covariates)
            Standardized training covariates.
        directions : ndarray of shape (n_covariates, n_directions), optional
            Projections to append. Each is rescaled to unit variance.

        Returns
        -------
        InputTransformer
        """
        directions = np.empty((x.shape[1], 0)) if directions is None else directions
        directions = directions / ((x @ directions).std(axis=0) + 1e-12)
        inputs = np.hstack([x, x @ directions])
        ranges = np.ptp(inputs, axis=0)
        # If every input is constant, keep the first: the sampler requires at least one column.
        source_indices = np.flatnonzero(ranges) if ranges.any() else np.zeros(1, int)
        center = inputs.mean(axis=0)[source_indices]
        sorted_columns = np.sort(inputs[:, source_indices].T, axis=1) - center[:, None]
        knots = np.array([_compute_knots(column) for column in sorted_columns])
        is_binary = (np.count_nonzero(np.diff(sorted_columns), axis=1) <= 1).astype(np.uint8)
        lower = sorted_columns[:, 0] - EXTRAPOLATION_MARGIN
        upper = sorted_columns[:, -1] + EXTRAPOLATION_MARGIN
        return cls(directions, source_indices, center, lower, upper, knots, is_binary)

    def transform(self, x: Floats) -> SplineInputs:
        """Return the columns for covariates `x`, of shape (n_rows, n_covariates)."""
        columns = np.vstack([x.T, (x @ self.directions).T])[self.source_indices]
        columns -= self.center[:, None]
        columns.clip(self.lower[:, None], self.upper[:, None], out=columns)
        return SplineInputs(np.ascontiguousarray(columns), self.knots, self.is_binary)

    def select_columns(self, column_indices: Any) -> Self:
        """Return a transformer that outputs only the columns at `column_indices`."""
        directions, *column_arrays = vars(self).values()
        return type(self)(directions, *(array[column_indices] for array in column_arrays))


def _compute_knots(sorted_values: Floats) -> Floats:
    """Return the midpoints between distinct `sorted_values` nearest to evenly spaced ranks."""
    has_variation = np.ptp(sorted_values) > 0
    jump_indices = np.flatnonzero(np.diff(sorted_values)) if has_variation else np.zeros(1, int)
    target_ranks = (np.arange(KNOT_COUNT) + 0.5) * len(sorted_values) / KNOT_COUNT
    boundaries = (jump_indices[1:] + jump_indices[:-1]) / 2
    left_indices = jump_indices[np.searchsorted(boundaries, target_ranks)]
    return (sorted_values[left_indices] + sorted_values.take(left_indices + 1, mode="clip")) / 2


def build_arm_contrasts(arm_count: int) -> Floats:
    """Return the vectors over the arms that can multiply a term.

    Parameters
    ----------
    arm_count : int
        The number of arms, including the control.

    Returns
    -------
    ndarray of shape (n_contrasts, arm_count)
        In order: all ones (a main effect), each arm's indicator, the indicators of a dose and all
        higher doses, and centered copies of the indicators that exclude the control.
    """
    if arm_count == 1:
        return np.ones((1, 1))
    one_hot, cumulative = np.eye(arm_count), np.triu(np.ones((arm_count, arm_count)))
    treated = np.vstack([one_hot[1:], cumulative[1:-1]])
    centered = treated - treated.mean(axis=1, keepdims=True)
    return np.vstack([cumulative[:1], one_hot, cumulative[1:-1], centered])
