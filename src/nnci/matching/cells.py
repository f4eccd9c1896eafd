"""Cells of rows with equal arm, stratum and coordinates, and nearest-neighbour search on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.matching.distances import TOLERANCE
from nnci.matching.sorting import compute_run_starts, group_indices, invert_permutation, sort_rows
from nnci.neighbors.points import Codes, Links, find_nearest_points, match_points_greedily

# Strata with fewer cells share one search index, because building an index would dominate.
_MIN_CELLS_PER_INDEX = 1024


class _SearchBatch(NamedTuple):
    """The inputs of one search. A distance over `max_distance` is between different strata."""

    query_indices: Codes
    reference_cells: Codes
    query_coordinates: Floats
    reference_coordinates: Floats
    max_distance: float


class Cells:
    """The distinct (arm, stratum, coordinates) tuples of the rows, in sorted order.

    Parameters
    ----------
    arm, stratum : ndarray of int, shape (n_rows,)
        Each row's arm index and stratum code.
    coordinates : ndarray of shape (n_rows, n_dimensions)
        Each row's coordinates.
    tie_break_order : ndarray of int, shape (n_rows,)
        The row indices, by decreasing priority among rows at equal distance.
    p : float
        The Minkowski power.
    n_threads : int or None
        The number of search threads.

    Attributes
    ----------
    row_cells : ndarray of int, shape (n_rows,)
        Each row's cell index.
    members : ndarray of int, shape (n_rows,)
        The row indices, grouped by cell and in `tie_break_order` within each.
    sizes, starts : ndarray of int, shape (n_cells,)
        The length and the first index of each cell's run in `members`.
    arm, stratum : ndarray of int, shape (n_cells,)
        Each cell's arm index and stratum code.
    """

    def __init__(
        self,
        arm: NDArray[np.int8],
        stratum: Codes,
        coordinates: Floats,
        tie_break_order: Codes,
        p: float,
        n_threads: int | None,
    ) -> None:
        self.members, self.row_cells = sort_rows([arm, stratum, *coordinates.T], tie_break_order)
        self.sizes = np.bincount(self.row_cells)
        self.starts = compute_run_starts(self.sizes)
        first_rows = self.members[self.starts]
        self.arm, self.stratum = arm[first_rows], stratum[first_rows]
        coordinates = coordinates if coordinates.size else np.zeros((len(arm), 1))
        self._coordinates = np.ascontiguousarray(coordinates).take(first_rows, axis=0)
        self._ranks = invert_permutation(tie_break_order)[self.members]
        self._p, self._n_threads = p, n_threads

    def find_nearest(self, queries: Codes, references: Codes, k: int, sizes: Codes) -> Links:
        """Link each query cell to the reference cells of its stratum, up to the k-th nearest row.

        `sizes` is the number of rows that each cell contributes towards `k`.
        """
        parts = [Links(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
        for batch in self._iterate_batches(queries, references):
            query, point, distance = find_nearest_points(
                batch.reference_coordinates,
                batch.query_coordinates,
                k,
                self._p,
                TOLERANCE,
                self._n_threads,
            )
            point, mask = batch.reference_cells[point], distance <= batch.max_distance
            if k > 1 and sizes[batch.reference_cells].max() > 1:
                kth_distances = _compute_kth_distances(query, distance, sizes[point], k)
                mask &= distance <= kth_distances + TOLERANCE
            query_cells = queries[batch.query_indices][query[mask]]
            parts.append(Links(query_cells, point[mask], distance[mask]))
        return Links.concatenate(parts)

    def match_greedily(
        self, query_sequence: Codes, references: Codes, caliper: float
    ) -> tuple[Codes, Floats]:
        """Return the nearest unused row of `references` for each cell in `query_sequence`.

        The row is -1 if its distance, which is also returned, exceeds `caliper`. The distance is
        infinite if the stratum has no unused row.
        """
        matched_rows = np.full(len(query_sequence), -1)
        distances = np.full(len(query_sequence), np.inf)
        queries, sequence = np.unique(query_sequence, return_inverse=True)
        batches = list(self._iterate_batches(queries, references))
        batch_indices = np.full(len(queries), len(batches))
        offsets = np.empty(len(queries), np.intp)
        for index, batch in enumerate(batches):
            batch_indices[batch.query_indices] = index
            offsets[batch.query_indices] = np.arange(len(batch.query_indices))
        steps_by_batch = group_indices(batch_indices[sequence], len(batches))
        for steps, batch in zip(steps_by_batch, batches, strict=True):
            member, distance = match_points_greedily(
                batch.reference_coordinates,
                batch.query_coordinates,
                offsets[sequence[steps]],
                starts=self.starts[batch.reference_cells],
                sizes=self.sizes[batch.reference_cells],
                ranks=self._ranks,
                p=self._p,
                radius=min(caliper + TOLERANCE, batch.max_distance),
                tolerance=TOLERANCE,
            )
            matched_rows[steps] = np.where(member < 0, -1, self.members[member])
            distances[steps] = np.where(distance <= batch.max_distance, distance, np.inf)
        return matched_rows, distances

    def _iterate_batches(self, queries: Codes, references: Codes) -> Iterator[_SearchBatch]:
        """Yield one batch for all small strata, and one for each large stratum."""
        counts = np.bincount(self.stratum[references], minlength=self.stratum.max() + 1)
        is_large = counts >= _MIN_CELLS_PER_INDEX
        batch_count = int(is_large.sum()) + 1
        stratum_batches = np.where(counts > 0, np.cumsum(is_large) * is_large, batch_count)
        groups = (
            group_indices(stratum_batches[self.stratum[cells]], batch_count)
            for cells in (queries, references)
        )
        for query_indices, reference_indices in zip(*groups, strict=True):
            if len(query_indices) == 0:
                continue
            cell_sets = queries[query_indices], references[reference_indices]
            coordinates = [self._coordinates.take(cells, axis=0) for cells in cell_sets]
            max_distance = np.inf
            if np.ptp(self.stratum[cell_sets[1]]):
                # An extra dimension separates the strata by more than any within-stratum distance.
                max_distance = float(np.ptp(self._coordinates, axis=0).sum() + 1)
                coordinates = [
                    np.column_stack([values, 2 * max_distance * self.stratum[cells]])
                    for values, cells in zip(coordinates, cell_sets, strict=True)
                ]
            yield _SearchBatch(
                query_indices, cell_sets[1], coordinates[0], coordinates[1], max_distance
            )


def _compute_kth_distances(query: Codes, distance: Floats, sizes: Codes, k: int) -> Floats:
    """Return, for each link, the distance to its query's k-th row, or to its last if fewer."""
    order = np.lexsort((distance, query))
    cumulative_sizes, link_counts = np.cumsum(sizes[order]), np.bincount(query)
    starts = compute_run_starts(link_counts)
    kth = np.searchsorted(cumulative_sizes, cumulative_sizes[starts] - sizes[order[starts]] + k)
    return distance[order[np.minimum(kth, starts + link_counts - 1)]][query]
