"""Nearest-neighbour search in one set of distinct points, with or without replacement."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci import _knn
from nnci.exceptions import InputError, SizeLimitError
from nnci.neighbors import runtime

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

MAX_TIES = 20_000_000
_FIRST_BLOCK_SIZE = 256


class Links(NamedTuple):
    """Query-point pairs and their distances, as a sparse matrix in coordinate format."""

    query: Codes
    point: Codes
    distance: Floats

    @staticmethod
    def concatenate(parts: list[Links]) -> Links:
        """Concatenate the entries of ``parts``."""
        return Links(*map(np.concatenate, zip(*parts, strict=True)))


@contextmanager
def _translate_kernel_errors() -> Iterator[None]:
    try:
        yield
    except _knn.OutOfRangeError:
        raise InputError("The distances overflow or underflow float64; lower p.") from None


@_translate_kernel_errors()
def find_nearest_points(
    points: Floats, queries: Floats, k: int, p: float, tolerance: float, n_threads: int | None
) -> Links:
    """Return each query's ``k`` nearest points, and those within ``tolerance`` of the k-th."""
    k, n_threads = min(k, len(points)), runtime.resolve_thread_count(n_threads)
    index = _build_index(points, k, p, n_threads)
    blocks, start, n_ties = [], 0, 0
    while start < len(queries):
        # Block sizes grow geometrically, so that exceeding MAX_TIES is detected early.
        block = queries[start : 4 * start + _FIRST_BLOCK_SIZE]
        limit = k * len(block) + MAX_TIES - n_ties
        counts, entries = index.find_neighbors(block, None, limit, n_threads, tolerance)
        if entries is None:
            raise _make_too_many_ties_error()
        query_indices = np.arange(start, start + len(block))
        blocks.append(Links(np.repeat(query_indices, counts), entries[0], entries[1]))
        start, n_ties = start + len(block), n_ties + len(entries[0]) - k * len(block)
    return Links.concatenate(blocks)


@_translate_kernel_errors()
def match_points_greedily(
    points: Floats,
    queries: Floats,
    query_order: Codes,
    *,
    starts: Codes,
    sizes: Codes,
    ranks: Codes,
    p: float,
    radius: float,
    tolerance: float,
) -> tuple[Codes, Floats]:
    """Match each query in ``query_order`` to the next unit of its nearest available point.

    Point i has the ``sizes[i]`` units that start at index ``starts[i]`` of ``ranks``. Among points
    within ``tolerance`` of the nearest, the unit with the lowest rank is chosen. Returns each
    query's unit, or -1 if no point is within ``radius``, and its distance to the nearest point.
    """
    matches = _build_index(points, 1, p, 1).match_greedily(
        queries,
        query_order.astype(np.int32),
        starts.copy(),
        starts + sizes,
        ranks,
        radius,
        tolerance,
        MAX_TIES,
    )
    if matches is None:
        raise _make_too_many_ties_error()
    return matches


def _make_too_many_ties_error() -> SizeLimitError:
    return SizeLimitError(
        f"Over {MAX_TIES:,} pairs of distinct rows are tied for nearest, which is the limit. This "
        "distance has too few distinct values: use the Euclidean metric or the propensity."
    )


def _build_index(points: Floats, k: int, p: float, n_threads: int) -> _knn.Index:
    n, d = points.shape
    row_arms, instruction_set = np.zeros(n, np.int8), runtime.get_instruction_set()
    return _knn.Index(
        points, np.zeros(n), row_arms, 1, None, np.ones(d), k, p, instruction_set, n_threads
    )
