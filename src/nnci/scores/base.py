"""The interface between an estimand, the cross-fitting engine and the solver."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs.causal_data import CausalData
from nnci.nuisance.specs import NuisanceSpec

Predictions = Mapping[str, Floats]


@dataclass(frozen=True)
class ScoreElements:
    """The terms of ``sum(weights * (score_numerator - score_denominator * theta)) = 0``.

    Attributes
    ----------
    score_numerator : ndarray of shape (n,)
        The term that does not depend on the parameter ``theta``: DoubleML's ``psi_b``.
    score_denominator : ndarray of shape (n,)
        The coefficient of ``theta``: DoubleML's ``-psi_a``.
    riesz_representer : ndarray of shape (n,)
        The signed coefficient of each row's outcome in ``score_numerator``. It determines the
        effective sample size, and so the degrees of freedom.
    """

    score_numerator: Floats
    score_denominator: Floats
    riesz_representer: Floats


class OrthogonalScore[Data](ABC):
    """An estimating equation that is linear in its parameter and insensitive to nuisance errors.

    A new estimand is a subclass with the two methods below. The cross-fitting engine estimates the
    nuisances that it declares, and ``nnci.inference.solve_score`` solves its elements.
    """

    @abstractmethod
    def get_nuisance_specs(self, data: CausalData) -> list[NuisanceSpec]:
        """Declare the nuisance functions that ``compute_elements`` reads.

        Parameters
        ----------
        data : CausalData
            The training rows.

        Returns
        -------
        list of NuisanceSpec
        """

    @abstractmethod
    def compute_elements(self, data: Data, predictions: Predictions) -> ScoreElements:
        """Evaluate the score at each row.

        Parameters
        ----------
        data : CausalData or PairwiseData
            The rows. A score that compares two arms takes the pairwise view of them.
        predictions : mapping of str to ndarray
            The out-of-fold predictions, by the name of each ``NuisanceSpec``.

        Returns
        -------
        ScoreElements
        """


class PairwiseData(Protocol):
    """All rows, seen from a comparison of two arms. Column 0 is the control, column 1 the treated.

    Predictions that depend on the arm have the same two columns.
    """

    @property
    def weights(self) -> Floats:
        """The (n,) row weights."""

    @property
    def arm_mask(self) -> NDArray[np.bool_]:
        """The (n, 2) arm memberships. A row of a third arm is False in both columns."""

    @property
    def in_mixed_strata(self) -> NDArray[np.bool_]:
        """The (n,) mask of the rows whose strata have observed outcomes in both arms."""

    @property
    def compared_mask(self) -> NDArray[np.bool_]:
        """``arm_mask``, restricted to the rows in mixed strata that have an outcome."""

    @property
    def adjusted_y(self) -> Floats:
        """The (n,) outcomes minus their offsets and fixed effects; NaN if unobserved."""

    @property
    def propensity_thresholds(self) -> Floats:
        """The (2,) lower clipping thresholds of the propensities."""

    @property
    def observation_thresholds(self) -> Floats:
        """The (2,) lower clipping thresholds of the observation probabilities."""
