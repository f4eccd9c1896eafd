"""The matching algorithms: nearest neighbours with replacement, and greedy without it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.matching.cells import Cells
from nnci.matching.distances import TOLERANCE
from nnci.matching.sorting import compute_run_offsets
from nnci.matching.weight_matrix import WeightMatrix
from nnci.neighbors.points import Codes, Links

UNMATCHED_REASONS = ("outside the caliper", "no counterpart in its stratum", "no counterpart left")
_NO_REASON, _OUTSIDE_CALIPER, _EMPTY_STRATUM, _EXHAUSTED_STRATUM = range(-1, len(UNMATCHED_REASONS))


@dataclass(frozen=True)
class Pairing:
    """The matches of the focal rows, which are those of the target population.

    Attributes
    ----------
    matrix : WeightMatrix
        The weight of each row among the matches of each focal row.
    is_matched : ndarray of bool, shape (n_rows,)
        Whether each row is a focal row with at least one match.
    reason_codes : ndarray of int, shape (n_rows,)
        An index into `UNMATCHED_REASONS` for an unmatched focal row, and otherwise -1.
    links : Links
        Between cells with replacement, and between rows without it.
    """

    matrix: WeightMatrix
    is_matched: NDArray[np.bool_]
    reason_codes: Codes
    links: Links

    @cached_property
    def focal_weights(self) -> Floats:
        """`is_matched` as floats."""
        return self.is_matched.astype(np.float64)

    @cached_property
    def match_weights(self) -> Floats:
        """Each row's total weight as a match: K / M in Abadie and Imbens's notation."""
        return self.matrix.multiply_transposed(self.focal_weights)


def match_with_replacement(
    cells: Cells, focal_arms: tuple[int, ...], k: int, caliper: float
) -> Pairing:
    """Match each row of `focal_arms` to its `k` nearest rows in the other arm, including ties."""
    by_arm = [np.flatnonzero(cells.arm == arm) for arm in (0, 1)]
    parts = [cells.find_nearest(by_arm[arm], by_arm[1 - arm], k, cells.sizes) for arm in focal_arms]
    links = Links.concatenate(parts)
    reason_codes = np.where(np.isin(cells.arm, focal_arms), _EMPTY_STRATUM, _NO_REASON)
    reason_codes[links.query] = _OUTSIDE_CALIPER
    in_caliper = links.distance <= caliper + TOLERANCE
    links = Links(links.query[in_caliper], links.point[in_caliper], links.distance[in_caliper])
    is_matched = np.zeros(len(reason_codes), bool)
    reason_codes[links.query], is_matched[links.query] = _NO_REASON, True
    matrix = WeightMatrix.from_links(cells.row_cells, links)
    return Pairing(matrix, is_matched[cells.row_cells], reason_codes[cells.row_cells], links)


def match_without_replacement(cells: Cells, focal_rows: Codes, k: int, caliper: float) -> Pairing:
    """In each of `k` rounds, match `focal_rows` in order to their nearest unused counterparts."""
    row_count, focal_cells = len(cells.row_cells), cells.row_cells[focal_rows]
    references = np.flatnonzero(cells.arm != cells.arm[focal_cells[0]])
    matched_rows, distances = cells.match_greedily(np.tile(focal_cells, k), references, caliper)

    first_round, has_match = slice(len(focal_rows)), matched_rows >= 0
    has_counterparts = np.isin(cells.stratum[focal_cells], cells.stratum[references])
    reason_codes = np.full(row_count, _NO_REASON)
    reason_codes[focal_rows] = np.select(
        [has_match[first_round], np.isfinite(distances[first_round]), has_counterparts],
        [_NO_REASON, _OUTSIDE_CALIPER, _EXHAUSTED_STRATUM],
        _EMPTY_STRATUM,
    )
    links = Links(np.tile(focal_rows, k)[has_match], matched_rows[has_match], distances[has_match])
    is_matched = np.bincount(links.query, minlength=row_count) > 0
    matrix = WeightMatrix.from_links(np.arange(row_count), links)
    return Pairing(matrix, is_matched, reason_codes, links)


def expand_cell_links(cells: Cells, links: Links) -> Links:
    """Convert links between cells to links between all pairs of their rows."""
    target_sizes = cells.sizes[links.point]
    pair_counts = cells.sizes[links.query] * target_sizes
    link_indices = np.repeat(np.arange(len(pair_counts)), pair_counts)
    query_offsets, target_offsets = np.divmod(
        compute_run_offsets(pair_counts), target_sizes[link_indices]
    )
    return Links(
        cells.members[cells.starts[links.query][link_indices] + query_offsets],
        cells.members[cells.starts[links.point][link_indices] + target_offsets],
        links.distance[link_indices],
    )
