"""The estimators, and loading a saved one."""

from nnci.estimators.models import (
    MODELS,
    Dragonnet,
    NEDnet,
    NNDragonnet,
    NNNEDnet,
    NNTARnet,
    StackedLearner,
    TARnet,
    load,
)

__all__ = [
    "MODELS",
    "Dragonnet",
    "NEDnet",
    "NNDragonnet",
    "NNNEDnet",
    "NNTARnet",
    "StackedLearner",
    "TARnet",
    "load",
]
