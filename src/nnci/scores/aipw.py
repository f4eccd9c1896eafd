"""The augmented inverse probability weighting (AIPW) score of Robins, Rotnitzky and Zhao."""

from dataclasses import dataclass

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs.causal_data import CausalData
from nnci.nuisance.specs import (
    OBSERVATION_PROBABILITY,
    OUTCOME,
    PROPENSITY,
    NuisanceSpec,
    declare_observation_probability,
    declare_outcome,
    declare_propensity,
)
from nnci.scores.base import OrthogonalScore, PairwiseData, Predictions, ScoreElements

_POPULATION_ARMS = {"control": 0, "treated": 1}


@dataclass(frozen=True)
class AIPWScore(OrthogonalScore[PairwiseData]):
    """The doubly robust score of a contrast between two arms' mean potential outcomes.

    Parameters
    ----------
    population : {"all", "treated", "control"}, default "all"
        The rows to average over, which gives the ATE, the ATT or the ATC.
    contrast : tuple of two floats, default (-1, 1)
        The coefficients of the control and treated means. ``(1, 0)`` is the control mean.

    Raises
    ------
    InputError
        If ``population`` is none of the three.
    """

    population: str = "all"
    contrast: tuple[float, float] = (-1, 1)

    def __post_init__(self) -> None:
        if self.population not in ("all", *_POPULATION_ARMS):
            raise InputError(
                f"population must be one of 'all', 'treated', 'control', not {self.population!r}."
            )

    def get_nuisance_specs(self, data: CausalData) -> list[NuisanceSpec]:
        """Declare the outcome regression, the propensity and any observation probability.

        Parameters
        ----------
        data : CausalData
            The training rows.

        Returns
        -------
        list of NuisanceSpec
        """
        required = [declare_outcome(data), declare_propensity(data)]
        return required + declare_observation_probability(data)

    def compute_elements(self, data: PairwiseData, predictions: Predictions) -> ScoreElements:
        """Return the plug-in contrast plus the inverse-probability-weighted residuals.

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
        outcomes, membership = predictions[OUTCOME], self.compute_membership(data)
        residuals = np.where(data.compared_mask, data.adjusted_y[:, None] - outcomes, 0)
        representers = data.compared_mask * self.compute_inverse_weights(data, predictions)
        arm_numerators = membership[:, None] * outcomes + representers * residuals
        contrast = np.array(self.contrast, np.float64)
        return ScoreElements(arm_numerators @ contrast, membership, representers @ contrast)

    def compute_membership(self, data: PairwiseData) -> Floats:
        """Return the indicator of the rows that belong to ``population``.

        Parameters
        ----------
        data : PairwiseData
            The rows of the comparison.

        Returns
        -------
        ndarray of shape (n,)
        """
        if self.population == "all":
            return np.ones(len(data.arm_mask))
        return data.arm_mask[:, _POPULATION_ARMS[self.population]].astype(np.float64)

    def compute_inverse_weights(self, data: PairwiseData, predictions: Predictions) -> Floats:
        """Return the weight that each row would have if it were observed in each arm.

        Parameters
        ----------
        data : PairwiseData
            The rows of the comparison.
        predictions : mapping of str to ndarray
            The out-of-fold predictions, by the name of each nuisance function.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        member_weights = data.weights * self.compute_membership(data)
        thresholds = data.propensity_thresholds.copy()
        population_arm = _POPULATION_ARMS.get(self.population)
        if population_arm is not None:
            # This arm's propensity is the numerator of the other arm's weights. A threshold near
            # its proportion would give that arm more total weight than the population has.
            proportion = member_weights.sum() / data.weights.sum()
            thresholds[population_arm] = min(thresholds[population_arm], proportion / 5)
        propensities = np.clip(
            predictions[PROPENSITY], np.maximum(thresholds, 1e-12), 1 - thresholds[::-1]
        )
        numerator = 1 if population_arm is None else propensities[:, [population_arm]]
        observation_probability = np.maximum(
            predictions.get(OBSERVATION_PROBABILITY, 1.0), data.observation_thresholds
        )
        # Rows in mixed strata are upweighted to represent the strata that lack an arm.
        stratum_weight = member_weights.sum() / (member_weights[data.in_mixed_strata].sum() or 1)
        return stratum_weight * numerator / (propensities * observation_probability)
