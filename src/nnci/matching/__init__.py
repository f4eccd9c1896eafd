"""Nearest-neighbour matching: the design, its diagnostics and its effect estimate.

Rows are sorted by value first, so that results don't depend on the input order. Rows with equal
coordinates form a cell, and the search runs on cells, so its cost is independent of tie sizes.
"""

from nnci.matching.api import match
from nnci.matching.estimation import MatchedEstimate
from nnci.matching.matches import Matches

__all__ = ["MatchedEstimate", "Matches", "match"]


def __dir__() -> list[str]:
    return __all__
