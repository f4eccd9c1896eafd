"""The pairwise view of a ``CrossFit``, in which one arm is compared with another.

Rows of other arms and rows without an outcome stay in it: they belong to the population, but have
no residual.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, sum_by_code
from nnci.inference.cross_fit import CrossFit
from nnci.inference.sampling_units import Mask, SamplingUnits
from nnci.inference.small_sample import compute_rare_event_variance
from nnci.inputs.arms import find_pair, format_arm_name
from nnci.inputs.variable_types import OutcomeType
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.specs import MEAN_OUTCOME, OBSERVATION_PROBABILITY, OUTCOME, PROPENSITY
from nnci.scores import Predictions

# Each clipping threshold is the smaller of its constant and this fraction of the arm's rate.
RELATIVE_THRESHOLD = 0.1
PROPENSITY_THRESHOLD = 0.01
OBSERVATION_THRESHOLD = 0.05


@dataclass(frozen=True)
class EventSummary:
    """The rarer value of a binary outcome in the full sample, which a subgroup may lack."""

    value: float = np.nan
    rate: float = 0.0
    design_effect: float = 1.0

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> Self:
        """Summarize the events, or return the defaults if the outcome is not binary."""
        outcome_type, observed = comparison.outcome_type, comparison.observed
        if not outcome_type.is_binary or not observed.any():
            return cls()
        y, weights = comparison.y, comparison.weights * observed
        maximum_rate = float(np.average(y == outcome_type.maximum, weights=weights))
        value = outcome_type.maximum if maximum_rate <= 0.5 else outcome_type.minimum
        units = SamplingUnits(weights, comparison.groups, comparison.frequency)
        design_effect = units.compute_design_effect(y == value, observed)
        return cls(value, min(maximum_rate, 1 - maximum_rate), design_effect)


@dataclass(frozen=True)
class Comparison:
    """The rows of positive weight. In (n, 2) arrays, column 0 is the control and 1 the treated.

    It implements ``nnci.scores.PairwiseData``. Fields not listed here are as in ``CrossFit``.

    Attributes
    ----------
    arm_names : tuple of two str
        The arms' names in messages.
    indices : ndarray of shape (n,)
        Each row's index in the ``CrossFit``.
    arm_mask : ndarray of shape (n, 2)
        Arm memberships. A row of a third arm is False in both columns.
    propensities : ndarray of shape (n, 2)
        The propensity of each arm, given the covariates.
    weights : ndarray of shape (n,)
        ``CrossFit.analysis_weights``, scaled to a maximum of 1.
    strata : ndarray of shape (n, factors)
        Stratum codes, with no columns if there are no fixed effects.
    is_weighted : bool
        Whether the ``CrossFit`` has sampling weights or rows of zero weight.
    confounding_bias : float
        This pair's ``leftover_confounding``.
    """

    arm_names: tuple[str, str]
    indices: NDArray[np.intp]
    arm_mask: Mask
    y: Floats
    offset: Floats
    outcomes: Floats
    propensities: Floats
    observation_probability: Floats
    mean_outcome: Floats
    effect: Floats
    fold: NDArray[np.int64]
    weights: Floats
    groups: NDArray[np.int64] | None
    frequency: NDArray[np.int64] | None
    strata: NDArray[np.int64]
    is_weighted: bool
    outcome_type: OutcomeType
    confounding_bias: float
    propensity_floor: float | None
    events: EventSummary = EventSummary()

    @classmethod
    def from_cross_fit(cls, cross_fit: CrossFit, arm: Any = None, versus: Any = None) -> Self:
        """Compare the arm labelled ``arm`` with ``versus``, which by default is the control."""
        arms, row_count = cross_fit.arms, len(cross_fit.y)
        treated, control = find_pair(arms, arm, versus)
        pair = [control, treated]
        propensities, effects = cross_fit.propensity_by_arm, cross_fit.effect_by_arm
        observation_probability = cross_fit.observation_probability
        if observation_probability is None:
            observation_probability = np.broadcast_to(1.0, propensities.shape)
        mean_outcome = cross_fit.mean_outcome
        if len(arms) > 2:
            # Replace the mean over all arms by the mean over this pair.
            joint = propensities * observation_probability
            mean_outcome = mean_outcome - _average_over_arms(cross_fit.outcomes, joint)
            mean_outcome += _average_over_arms(cross_fit.outcomes[:, pair], joint[:, pair])
        weights, strata = cross_fit.analysis_weights, cross_fit.strata
        biases = np.broadcast_to(cross_fit.leftover_confounding, (len(arms), len(arms)))
        comparison = cls(
            arm_names=(format_arm_name(arms, control), format_arm_name(arms, treated)),
            indices=np.arange(row_count),
            arm_mask=cross_fit.treatment[:, None] == pair,
            y=cross_fit.y,
            offset=np.zeros(row_count) if cross_fit.offset is None else cross_fit.offset,
            outcomes=cross_fit.outcomes[:, pair],
            propensities=propensities[:, pair],
            observation_probability=observation_probability[:, pair],
            mean_outcome=mean_outcome,
            effect=effects[:, treated] - effects[:, control],
            fold=cross_fit.fold,
            weights=weights / (weights.max(initial=0) or 1),
            groups=cross_fit.groups,
            frequency=cross_fit.frequency,
            strata=FixedEffects.create_empty(row_count).strata if strata is None else strata,
            is_weighted=cross_fit.sample_weight is not None
            or not weights[cross_fit.unit_counts > 0].all(),
            outcome_type=cross_fit.outcome_type,
            confounding_bias=float(biases[control, treated]),
            propensity_floor=cross_fit.propensity_floor,
        )
        comparison = comparison if weights.all() else comparison.take(weights > 0)
        return replace(comparison, events=EventSummary.from_comparison(comparison))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any]) -> Self:
        """Select rows by a mask or by indices. ``outcome_type`` and ``events`` are unchanged."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        selected: Any = {name: v[rows] for name, v in values.items() if isinstance(v, np.ndarray)}
        if self.groups is not None:
            selected["groups"] = np.unique(selected["groups"], return_inverse=True)[1]
        return replace(self, **selected)

    @property
    def event_size(self) -> float:
        """The difference between a binary outcome's two values, and 0 for any other outcome."""
        return self.outcome_type.event_size

    @cached_property
    def fixed_effects(self) -> FixedEffects:
        """The fixed effects of ``strata``."""
        return FixedEffects(self.strata, self.frequency)

    @cached_property
    def units(self) -> SamplingUnits:
        """The sampling units, with the variance correction for the fixed effects."""
        units = SamplingUnits(self.weights, self.groups, self.frequency, self.arm_mask)
        if not self.fixed_effects or not self.is_compared.any():
            return units
        inflation = units.compute_stratum_inflation(self.strata, self.is_compared)
        return replace(units, error_inflation=inflation)

    @cached_property
    def observed(self) -> Mask:
        """The (n,) mask of the rows that have an outcome."""
        return ~np.isnan(self.y)

    @cached_property
    def observed_arm_mask(self) -> Mask:
        """``arm_mask``, restricted to the rows that have an outcome."""
        return self.arm_mask & self.observed[:, None]

    @cached_property
    def in_mixed_strata(self) -> Mask:
        """The (n,) mask of the rows whose strata have observed outcomes in both arms."""
        is_mixed = np.ones(len(self), bool)
        # Excluding a stratum of one factor can remove an arm from a stratum of another.
        while self.fixed_effects and is_mixed.any():
            previous, members = is_mixed, self.observed_arm_mask & is_mixed[:, None]
            for codes in self.fixed_effects.factors:
                is_mixed = is_mixed & sum_by_code(codes, members).all(axis=1)[codes]
            if np.array_equal(is_mixed, previous):
                break
        return is_mixed

    @cached_property
    def compared_mask(self) -> Mask:
        """``observed_arm_mask``, restricted to mixed strata: the rows that have residuals."""
        return self.observed_arm_mask & self.in_mixed_strata[:, None]

    @cached_property
    def is_compared(self) -> Mask:
        """The (n,) mask of the rows in either column of ``compared_mask``."""
        return self.compared_mask[:, 0] | self.compared_mask[:, 1]

    @cached_property
    def joint_probabilities(self) -> Floats:
        """The (n, 2) probabilities of being in each arm and having an observed outcome."""
        return self.propensities * self.observation_probability

    @cached_property
    def marginal_propensity(self) -> Floats:
        """The (n,) probability of the treated arm, given an observed outcome in either arm."""
        return _average_over_arms(np.array([0.0, 1.0]), self.joint_probabilities)

    @cached_property
    def conditional_propensity(self) -> Floats:
        """``marginal_propensity``, conditioned also on the arm counts of the row's strata."""
        rows = self.is_compared
        if not self.fixed_effects or not rows.any():
            return self.marginal_propensity
        clipped = self.marginal_propensity[rows, None].clip(1e-9, 1 - 1e-9)
        propensity = self.marginal_propensity.copy()
        propensity[rows] = self.fixed_effects.take(rows).compute_conditional_probabilities(
            np.log(clipped / (1 - clipped)), self.compared_mask[rows], self.weights[rows]
        )[:, 1]
        return propensity

    @cached_property
    def predictions(self) -> Predictions:
        """The pair's nuisance predictions by name, conditioned on the strata's arm counts."""
        propensities, mean_outcome = self.propensities, self.mean_outcome
        if self.fixed_effects:
            treated = self.conditional_propensity
            pair_probability = self.joint_probabilities.sum(axis=1, keepdims=True)
            joint = np.column_stack([1 - treated, treated]) * pair_probability
            propensities = joint / np.maximum(self.observation_probability, 1e-9)
            effect = self.outcomes[:, 1] - self.outcomes[:, 0]
            mean_outcome = mean_outcome + (treated - self.marginal_propensity) * effect
        return {
            OUTCOME: self.outcomes,
            MEAN_OUTCOME: mean_outcome,
            PROPENSITY: propensities,
            OBSERVATION_PROBABILITY: self.observation_probability,
        }

    @cached_property
    def treatment_residuals(self) -> Floats:
        """The treatment minus ``conditional_propensity``, or 0 for a row that is not compared."""
        return (self.compared_mask[:, 1] - self.conditional_propensity) * self.is_compared

    @cached_property
    def _factual_outcomes(self) -> Floats:
        return np.where(self.arm_mask[:, 1], self.outcomes[:, 1], self.outcomes[:, 0])

    @cached_property
    def _stratum_effects(self) -> Any:
        """The strata's effects on the residuals of the outcome regression."""
        residuals = np.where(self.is_compared, self.y - self.offset - self._factual_outcomes, 0)
        tables = self.fixed_effects.fit(residuals, self.weights * self.is_compared)
        return self.fixed_effects.predict(tables)

    @cached_property
    def adjusted_y(self) -> Floats:
        """``y`` minus ``offset`` and the strata's remaining effects."""
        return self.y - self.offset - self._stratum_effects

    @cached_property
    def residuals(self) -> Floats:
        """``adjusted_y`` minus its prediction, or 0 for a row that is not compared."""
        return np.where(self.is_compared, self.adjusted_y - self._factual_outcomes, 0)

    @cached_property
    def residual_sd(self) -> float:
        """The weighted root mean square of ``residuals``."""
        variance = np.average(self.residuals**2, weights=self.weights * self.is_compared)
        return float(np.sqrt(variance))

    @cached_property
    def outcome_intercepts(self) -> Floats:
        """The (n,) term that ``outcomes`` omits from every arm: offset plus stratum effects."""
        if not self.fixed_effects:
            return self.offset
        # A row without an outcome has no offset, so it takes the mean offset of its strata.
        tables = self.fixed_effects.fit(self.offset, self.weights * self.observed)
        offset = np.where(self.observed, self.offset, self.fixed_effects.predict(tables))
        return offset + self._stratum_effects

    @cached_property
    def arm_proportions(self) -> Floats:
        """The (2,) weighted proportions of all rows that are in each arm."""
        return np.average(self.arm_mask, axis=0, weights=self.weights)

    @property
    def default_propensity_thresholds(self) -> Floats:
        """The (2,) clipping thresholds that apply when ``propensity_floor`` is None."""
        return np.minimum(PROPENSITY_THRESHOLD, RELATIVE_THRESHOLD * self.arm_proportions)

    @cached_property
    def propensity_thresholds(self) -> Floats:
        """The (2,) lower clipping thresholds of the propensities."""
        if self.propensity_floor is None:
            return self.default_propensity_thresholds
        return np.full(2, self.propensity_floor)

    @cached_property
    def observation_thresholds(self) -> Floats:
        """The (2,) lower clipping thresholds of the observation probabilities."""
        arm_weights = np.maximum(self.weights @ self.arm_mask, 1e-300)
        observation_rates = self.weights @ self.observed_arm_mask / arm_weights
        return np.minimum(OBSERVATION_THRESHOLD, RELATIVE_THRESHOLD * observation_rates)

    def count_effective_trials(self, outcome_weights: Floats) -> float:
        """Return the number of independent binary outcomes that an arm's weighted rows equal.

        An event is one row, not one cluster, so clusters reduce the number of rows only by the
        events' design effect, and never below the number of clusters.
        """
        row_count = self.units.compute_effective_row_count(outcome_weights)
        unit_count = self.units.compute_effective_size(outcome_weights)
        return max(row_count / self.events.design_effect, unit_count)

    def compute_rare_event_variance(
        self, rows: Mask, outcome_weights: Floats, coefficient: float = 1.0
    ) -> float:
        """Return the few-events variance of the arm in ``rows``, if the outcome is binary."""
        if not self.event_size:
            return 0.0
        return compute_rare_event_variance(
            self.y[rows],
            self.count_effective_trials(outcome_weights),
            coefficient * self.event_size,
            self.units.unit_counts[rows],
        )


def _average_over_arms(values: Floats, probabilities: Floats) -> Floats:
    return (values * probabilities).sum(axis=1) / np.maximum(probabilities.sum(axis=1), 1e-300)
