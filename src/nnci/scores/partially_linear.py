"""Robinson's partialling-out score for the partially linear model."""

import numpy as np

from nnci._statistics import Floats
from nnci.inputs.causal_data import CausalData
from nnci.nuisance.specs import (
    MEAN_OUTCOME,
    OBSERVATION_PROBABILITY,
    PROPENSITY,
    NuisanceSpec,
    declare_mean_outcome,
    declare_observation_probability,
    declare_propensity,
)
from nnci.scores.base import OrthogonalScore, PairwiseData, Predictions, ScoreElements


class PartiallyLinearScore(OrthogonalScore[PairwiseData]):
    """The regression of outcome residuals on treatment residuals.

    It estimates the effect on the overlap population (ATO), in which a row with propensity ``e``
    has weight ``e * (1 - e)``. It never divides by a propensity.
    """

    def get_nuisance_specs(self, data: CausalData) -> list[NuisanceSpec]:
        """Declare E[Y | X], the propensity and any observation probability.

        Parameters
        ----------
        data : CausalData
            The training rows.

        Returns
        -------
        list of NuisanceSpec
        """
        required = [declare_mean_outcome(data), declare_propensity(data)]
        return required + declare_observation_probability(data)

    def compute_elements(self, data: PairwiseData, predictions: Predictions) -> ScoreElements:
        """Return the product of the two residuals, and the squared treatment residual.

        Parameters
        ----------
        data : PairwiseData
            The rows of the comparison.
        predictions : mapping of str to ndarray
            The out-of-fold predictions, by the name of each nuisance function.

        Returns
        -------
        ScoreElements
        """
        treatment_residuals = self.compute_treatment_residuals(data, predictions)
        numerator = treatment_residuals * self.compute_outcome_residuals(data, predictions)
        return ScoreElements(numerator, treatment_residuals**2, treatment_residuals)

    def compute_treatment_residuals(self, data: PairwiseData, predictions: Predictions) -> Floats:
        """Return the treatment minus its propensity, or 0 for a row that is not compared.

        Parameters
        ----------
        data : PairwiseData
            The rows of the comparison.
        predictions : mapping of str to ndarray
            The out-of-fold predictions, by the name of each nuisance function.

        Returns
        -------
        ndarray of shape (n,)
        """
        joint = predictions[PROPENSITY] * predictions.get(OBSERVATION_PROBABILITY, 1.0)
        propensity = joint[:, 1] / np.maximum(joint.sum(axis=1), 1e-300)
        return (data.compared_mask[:, 1] - propensity) * data.compared_mask.any(axis=1)

    def compute_outcome_residuals(self, data: PairwiseData, predictions: Predictions) -> Floats:
        """Return the outcome minus ``E[Y | X]``, or 0 for a row that is not compared.

        Parameters
        ----------
        data : PairwiseData
            The rows of the comparison.
        predictions : mapping of str to ndarray
            The out-of-fold predictions, by the name of each nuisance function.

        Returns
        -------
        ndarray of shape (n,)
        """
        is_compared = data.compared_mask.any(axis=1)
        return np.where(is_compared, data.adjusted_y - predictions[MEAN_OUTCOME], 0)
