"""Neyman-orthogonal scores. Each declares its nuisances and turns them into score elements."""

from nnci.scores.aipw import AIPWScore
from nnci.scores.base import OrthogonalScore, PairwiseData, Predictions, ScoreElements
from nnci.scores.partially_linear import PartiallyLinearScore

__all__ = [
    "AIPWScore",
    "OrthogonalScore",
    "PairwiseData",
    "PartiallyLinearScore",
    "Predictions",
    "ScoreElements",
]


def __dir__() -> list[str]:
    return __all__
