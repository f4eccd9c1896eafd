"""Validation and encoding of the inputs. Imports neither pandas nor scikit-learn."""

from nnci.inputs.arguments import align_vector
from nnci.inputs.causal_data import CausalData
from nnci.inputs.encoder import MAX_CATEGORIES, MAX_COLUMNS, CovariateEncoder
from nnci.inputs.standardizing import Scaling
from nnci.inputs.training import check_training_data

__all__ = [
    "MAX_CATEGORIES",
    "MAX_COLUMNS",
    "CausalData",
    "CovariateEncoder",
    "Scaling",
    "align_vector",
    "check_training_data",
]
