"""Link functions, which map a linear predictor to an expected outcome."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from nnci._statistics import Floats
from nnci.hyperparameters import MAX_LOGIT


class Link(NamedTuple):
    """A link function. The keys of ``LINKS`` are part of the saved format.

    Attributes
    ----------
    forward, inverse : callable
        From a mean to a linear predictor, and back.
    inverse_derivative : callable
        The derivative of ``inverse`` as a function of the mean, kept above zero.
    get_limits : callable
        The range of a new row's linear predictor, from the training rows' predictors and outcomes.
    """

    forward: Callable[[float], float]
    inverse: Callable[[Floats], Floats]
    inverse_derivative: Callable[[Floats], Floats]
    get_limits: Callable[[Floats, Floats], tuple[float, float]]


LINKS = {
    "identity": Link(
        float,
        lambda predictor: predictor,
        np.ones_like,
        lambda predictor, y: (y.min() - np.ptp(y), y.max() + np.ptp(y)),
    ),
    "logit": Link(
        lambda mean: logit(np.clip(mean, 1e-6, 1 - 1e-6)),
        expit,
        lambda mean: mean * (1 - mean) + 1e-6,
        lambda predictor, y: (-MAX_LOGIT, MAX_LOGIT),
    ),
    "log": Link(
        lambda mean: np.log(max(mean, 1e-6)),
        lambda predictor: np.exp(predictor.clip(-30, 30)),
        lambda mean: mean + 1e-3 * mean.mean(),
        lambda predictor, y: (predictor.min() - 1, predictor.max() + 1),
    ),
}
