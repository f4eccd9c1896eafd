"""How a score declares a nuisance function, and the declarations that the built-in scores share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs.causal_data import CausalData
from nnci.inputs.variable_types import OutcomeType

OUTCOME = "outcome"
MEAN_OUTCOME = "mean_outcome"
PROPENSITY = "propensity"
OBSERVATION_PROBABILITY = "observation_probability"


@dataclass(frozen=True, eq=False)
class NuisanceSpec:
    """A conditional expectation given the covariates, to be estimated out of fold.

    Attributes
    ----------
    name : str
        The key of the predictions.
    values : ndarray of shape (n,)
        The variable to predict: numbers, or class indices. A row with NaN is left out, and its
        prediction is NaN.
    class_count : int, default 0
        The number of classes. With 0 it is a regression, and the predictions have shape (n,).
        Otherwise they are probabilities of shape (n, class_count).
    by_arm : bool, default False
        Whether to condition on the arm too. The predictions then have shape (n, arms). For a
        classification, which must be binary, they are the probabilities of class 1.
    outcome_type : OutcomeType or None
        Selects the link functions of a regression by arm. By default the link is the identity.
    known_probabilities : ndarray of shape (n, class_count) or None
        Probabilities that the design sets, which are used instead of estimates.
    shares_models_with : str or None
        The name of a regression whose models may also predict these classes, as Dragonnet does.
    excluded_columns : ndarray of shape (d,) or None
        A mask of the encoded covariates that the learners must not see.
    """

    name: str
    values: Floats
    class_count: int = 0
    by_arm: bool = False
    outcome_type: OutcomeType | None = None
    known_probabilities: Floats | None = None
    shares_models_with: str | None = None
    excluded_columns: NDArray[np.bool_] | None = None


def declare_outcome(data: CausalData) -> NuisanceSpec:
    """Declare E[Y | X, arm]."""
    return NuisanceSpec(OUTCOME, data.y, by_arm=True, outcome_type=data.outcome_type)


def declare_mean_outcome(data: CausalData) -> NuisanceSpec:
    """Declare E[Y | X]."""
    return NuisanceSpec(MEAN_OUTCOME, data.y)


def declare_propensity(data: CausalData) -> NuisanceSpec:
    """Declare P(arm | X) among the rows that have an outcome."""
    return NuisanceSpec(
        PROPENSITY,
        np.where(data.observed, data.arm, np.nan),
        class_count=data.n_arms,
        known_probabilities=data.known_propensity,
        shares_models_with=OUTCOME,
    )


def declare_observation_probability(data: CausalData) -> list[NuisanceSpec]:
    """Declare P(Y is observed | X, arm), or nothing if every outcome is observed."""
    if data.observed.all():
        return []
    observed = data.observed.astype(np.float64)
    return [NuisanceSpec(OBSERVATION_PROBABILITY, observed, class_count=2, by_arm=True)]
