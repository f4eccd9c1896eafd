"""Processing a large table in blocks of rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

# TensorFlow uses an array without copying it if its address is a multiple of ALIGNMENT.
ALIGNMENT, MIN_ALIGNED_CELLS = 64, 2**20


def apply_in_blocks(
    function: Callable[..., NDArray[Any]], *arrays: Any, block_size: int = 256
) -> NDArray[Any]:
    """Compute ``function(*arrays)`` block by block, so that its temporaries stay in the cache."""
    row_count, result = len(arrays[0]), None
    for start in range(0, max(row_count, 1), block_size):
        rows = slice(start, start + block_size)
        block = function(*(None if array is None else array[rows] for array in arrays))
        if result is None:
            result = _allocate_aligned((row_count, *block.shape[1:]), block.dtype)
        result[rows] = block
    assert result is not None
    return result


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if prod(shape) < MIN_ALIGNED_CELLS:
        return np.empty(shape, dtype)
    buffer = np.empty(prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % ALIGNMENT)


@cache
def raise_malloc_trim_threshold() -> None:
    """Stop glibc from unmapping each block's temporaries and then page-faulting them in again.

    After freeing one large allocation, it retains up to twice that size for reuse.
    """
    np.empty(30 * 2**20, np.uint8)


def rebatch_rows(
    batches: Iterable[Any], batch_size: int, concatenate: Callable[[list[Any]], Any]
) -> Iterator[Any]:
    """Yield the same rows in batches of ``batch_size``, of which the last may be smaller.

    The last is yielded only after ``batches`` is exhausted, so an error at its end precedes it.
    """
    pending, row_count = [], 0
    for batch in batches:
        pending.append(batch)
        row_count += len(batch)
        if row_count > batch_size:
            rows, end = concatenate(pending), (row_count - 1) // batch_size * batch_size
            yield from (rows[start : start + batch_size] for start in range(0, end, batch_size))
            pending, row_count = [rows[end:]], row_count - end
    if pending:
        yield concatenate(pending)
