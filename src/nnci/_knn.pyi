from typing import final

import numpy as np
from numpy.typing import NDArray

OPENMP: bool
VALUE_LIMIT: float

class OutOfRangeError(Exception): ...
class TooFewRowsError(Exception): ...

def get_instruction_sets() -> list[str]: ...
def get_thread_limits() -> tuple[int, int]: ...
def release_threads() -> None: ...

@final
class RowFinder:
    def __init__(self, x: NDArray[np.float64]) -> None: ...
    def find(self, queries: NDArray[np.float64]) -> NDArray[np.int32]: ...

@final
class Index:
    def __init__(
        self,
        x: NDArray[np.float64],
        y: NDArray[np.float64],
        row_arms: NDArray[np.int8],
        n_arms: int,
        groups: NDArray[np.int32] | None,
        weights: NDArray[np.float64],
        k: int,
        p: float,
        instruction_set: str,
        n_threads: int,
    ) -> None: ...
    def compute_means(
        self, queries: NDArray[np.float64] | None, groups: NDArray[np.int32] | None, n_threads: int
    ) -> NDArray[np.float64]: ...
    def find_neighbors(
        self,
        queries: NDArray[np.float64] | None,
        groups: NDArray[np.int32] | None,
        limit: int,
        n_threads: int,
        tolerance: float = 0,
    ) -> tuple[
        NDArray[np.int64],
        tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]] | None,
    ]: ...
    def match_greedily(
        self,
        queries: NDArray[np.float64],
        query_order: NDArray[np.int32],
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        ranks: NDArray[np.int64],
        radius: float,
        tolerance: float,
        max_ties: int,
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]] | None: ...
