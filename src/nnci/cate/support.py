"""Common support: whether each of two arms has a training row near a given row.

In many dimensions no two rows are near each other. Distance is therefore measured in the three
balancing scores: the log odds between the two arms, and the expected outcome in each.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.neighbors import NeighborIndex

# Training rows are merged on this grid, which keeps the search small and free of large ties.
_GRID_STEP, _QUERY_BLOCK_SIZE = 0.02, 100_000
# Any two points in a cell of this width are within the caliper, allowing for rounding.
_CELL_WIDTH, _MAX_CELL_INDEX = 0.999 * hyperparameters.SUPPORT_CALIPER / 3**0.5, 2**19


class SupportResult(NamedTuple):
    """``variances`` is what extrapolation adds to each CATE's, on the standardised scale."""

    supported: NDArray[np.bool_]
    variances: Floats


def compute_balancing_scores(outcomes: Floats, propensity: Floats, pair: tuple[int, int]) -> Floats:
    """Return the (n, 3) coordinates, from standardised ``outcomes``."""
    log_propensity = np.log(propensity[:, pair] + 1e-300)
    return np.column_stack([log_propensity[:, 0] - log_propensity[:, 1], outcomes[:, pair]])


class CommonSupport:
    """Built from the balancing scores of each arm's training rows."""

    def __init__(self, first: Floats, second: Floats, n_threads: int | None) -> None:
        by_arm = [np.unique(np.round(p / _GRID_STEP), axis=0) * _GRID_STEP for p in (first, second)]
        max_coordinate = _CELL_WIDTH * (_MAX_CELL_INDEX - 1)
        cells = [_compute_cells(p[np.abs(p).max(axis=1) < max_coordinate]) for p in by_arm]
        self._shared_cells = np.intersect1d(cells[0], cells[1])
        # Each point is repeated, because the index refuses an arm of a single row.
        self._points = np.tile(np.vstack(by_arm), (2, 1))
        arm = np.tile(np.repeat([0, 1], [*map(len, by_arm)]), 2)
        self._index = NeighborIndex(self._points, arm, treatment=arm, k=1, n_threads=n_threads)

    def evaluate(self, queries: Floats) -> SupportResult:
        """Check rows by their balancing scores."""
        # Most rows share a cell with rows of both arms, and need no search.
        offsets = np.zeros(queries.shape)
        needs_search = ~np.isin(_compute_cells(queries), self._shared_cells)
        if needs_search.any():
            offsets[needs_search] = apply_in_blocks(
                self._compute_offsets, queries[needs_search], block_size=_QUERY_BLOCK_SIZE
            )
        caliper = hyperparameters.SUPPORT_CALIPER
        excess_fraction = 1 - caliper / np.linalg.norm(offsets, axis=1).clip(caliper)
        per_sd = hyperparameters.EXTRAPOLATION_ERROR_PER_SD
        errors = offsets * [hyperparameters.EXTRAPOLATION_ERROR_PER_LOGIT, per_sd, per_sd]
        return SupportResult(excess_fraction == 0, excess_fraction**2 * (errors**2).sum(axis=1))

    def _compute_offsets(self, queries: Floats) -> Floats:
        """Return the vector from each query to the farther of its two arms' nearest points."""
        neighbors = self._index.neighbors(queries)
        order = np.lexsort((neighbors.distance, neighbors.query))
        farthest = order[np.cumsum(np.bincount(neighbors.query)) - 1]
        return self._points[neighbors.row[farthest]] - queries


def _compute_cells(points: Floats) -> NDArray[np.int64]:
    """Return a number for each point's cell. Distant points fall in the outermost cells."""
    indices = np.floor(points / _CELL_WIDTH).clip(-_MAX_CELL_INDEX, _MAX_CELL_INDEX)
    return indices.astype(np.int64) @ (4 * _MAX_CELL_INDEX) ** np.arange(3)
