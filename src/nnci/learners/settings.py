"""An estimator's validated parameters, as the learners receive them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnci._checks import validate_integer
from nnci.networks.architecture import Family


@dataclass(frozen=True)
class NeighborSettings:
    """The parameters of the neighbour search, which ``NeighborIndex`` validates."""

    k: int
    metric: str
    p: float | None
    subsample: int | None


@dataclass(frozen=True)
class Settings:
    """``family`` is None for an estimator without networks, and ``neighbors`` for a baseline."""

    family: Family | None = None
    neighbors: NeighborSettings | None = None
    n_folds: int = 5
    batch_size: int | None = None
    epochs: int | None = None
    n_threads: int | None = None

    def __post_init__(self) -> None:
        validate_integer(self.n_folds, "n_folds", 2)
        if self.neighbors:
            validate_integer(self.neighbors.k, "k")
        for name in ("batch_size", "epochs"):
            if getattr(self, name) is not None:
                validate_integer(getattr(self, name), name)
        if self.n_threads not in (None, -1):
            validate_integer(self.n_threads, "n_threads")


def draw_seed(random_state: Any) -> int:
    """Return the one integer from which all the randomness of a fit is derived."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return validate_integer(random_state, "random_state", 0)
