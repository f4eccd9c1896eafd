"""Checks of sample size and positivity, which decide the populations that can be estimated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import NotEstimableError, OverlapError
from nnci.inference.comparison import PROPENSITY_THRESHOLD, Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.populations import POPULATIONS
from nnci.inference.sampling_units import MIN_UNITS, Mask
from nnci.inference.tabular import Record, Tabular
from nnci.scores import AIPWScore

MAX_UNSUPPORTED = 0.10
# The assumed error of an extrapolated effect, in residual SDs, so that a 95% interval allows for
# one SD. Without it, intervals would converge on the extrapolation as the sample grows.
EXTRAPOLATION_ERROR = 0.5
# The sum of squared treatment residuals in an experiment with four rows in each arm.
MIN_INFORMATION = 2.0
# Mixed strata may represent the other strata only if they hold this proportion of some arm.
MIN_MIXED_PROPORTION = 0.10
_POPULATION_NAMES = {
    "all": "all rows",
    "treated": "the treated rows",
    "control": "the control rows",
}


@dataclass(frozen=True, repr=False)
class Overlap(Tabular):
    """The overlap of two arms' propensity distributions.

    Attributes
    ----------
    unsupported : dict of str to float
        For "all", "treated" and "control", the proportion of the population that has a near-zero
        probability of being observed in one of the arms.
    estimable : tuple of str
        The populations that ``average_effect`` accepts.
    edges : ndarray of shape (bins + 1,)
        The bin edges of the propensity histogram.
    shares : ndarray of shape (bins, 2)
        The weighted proportion of each arm in each bin, the control first.
    counts : ndarray of shape (bins, 2)
        The number of rows of each arm in each bin.
    floors : tuple of two floats
        The clipping thresholds of the control and treated propensities.
    carried : float
        The proportion of rows in strata that lack an arm, whose effect is extrapolated from the
        other strata.
    """

    unsupported: dict[str, float]
    estimable: tuple[str, ...]
    edges: Floats
    shares: Floats
    counts: Any
    floors: tuple[float, float]
    carried: float

    def to_records(self) -> list[Record]:
        return [
            {
                "population": population,
                "unsupported": self.unsupported.get(population),
                "estimable": population in self.estimable,
            }
            for population in POPULATIONS
        ]


@dataclass(frozen=True)
class Positivity:
    """The rows of a comparison that violate positivity, and the consequences."""

    comparison: Comparison

    @cached_property
    def unsupported_mask(self) -> Mask:
        """The (n, 2) mask of the rows that could hardly be observed in each arm."""
        unmixed = self._in_unrepresented_strata[:, None] & ~self.comparison.observed_arm_mask
        return self._low_propensity_mask | self._low_observation_mask | unmixed

    @cached_property
    def unsupported_proportions(self) -> dict[str, float]:
        """The weighted proportion of each population that violates positivity."""
        is_unsupported = np.any(list(self._causes.values()), axis=0)
        proportions = {}
        for population in _POPULATION_NAMES:
            membership = AIPWScore(population).compute_membership(self.comparison)
            weights = self.comparison.weights * membership
            proportions[population] = float(np.average(is_unsupported, weights=weights))
        return proportions

    @cached_property
    def estimable(self) -> tuple[str, ...]:
        """The populations whose average effect can be estimated."""
        if self._is_separated():
            return ()
        proportions = self.unsupported_proportions
        return tuple(p for p in POPULATIONS if proportions.get(p, 0) <= MAX_UNSUPPORTED)

    @property
    def main_cause(self) -> str:
        """The violation that affects the most weight, as the predicate of a sentence."""
        return max(self._causes, key=lambda cause: self.comparison.weights @ self._causes[cause])

    @cached_property
    def _causes(self) -> dict[str, Mask]:
        comparison = self.comparison
        has_two_arms = comparison.arm_mask.any(axis=1).all()
        arm = "the other arm" if has_two_arms else "one of the two arms"
        worst_arm = np.argmax(comparison.weights @ self._low_propensity_mask)
        threshold = comparison.propensity_thresholds[worst_arm] or PROPENSITY_THRESHOLD
        # The propensity is fitted on rows with an outcome, so missing outcomes can make it small.
        rarely_observed = self._low_observation_mask.any(axis=1)
        rarely_assigned = self._low_propensity_mask.any(axis=1) & ~rarely_observed
        return {
            "have a near-zero probability of an observed outcome in one of the arms": (
                rarely_observed
            ),
            "are in strata that lack one of the arms": self._in_unrepresented_strata,
            f"have under a {100 * threshold:.2g}% probability of being in {arm}": rarely_assigned,
        }

    @cached_property
    def _tail_mask(self) -> Mask:
        return self._find_tails(self.comparison.joint_probabilities)

    @cached_property
    def _low_propensity_mask(self) -> Mask:
        comparison, thresholds = self.comparison, self.comparison.propensity_thresholds
        below_threshold = ~comparison.arm_mask & (comparison.propensities < thresholds)
        # A regularized model may never predict below the threshold. A tail of 1 / threshold units
        # with no row of an arm is direct evidence of so small a propensity.
        if not thresholds.all():
            thresholds = comparison.default_propensity_thresholds
        return below_threshold | self._select_long_tails(self._tail_mask, thresholds)

    @cached_property
    def _low_observation_mask(self) -> Mask:
        comparison = self.comparison
        probabilities = comparison.observation_probability
        thresholds = comparison.observation_thresholds
        below_threshold = ~comparison.observed_arm_mask & (probabilities < thresholds)
        min_rates = thresholds * comparison.arm_proportions / 2
        return below_threshold | self._select_long_tails(self._find_tails(probabilities), min_rates)

    @cached_property
    def _in_unrepresented_strata(self) -> Mask:
        """The rows in strata that lack an arm, if too few rows are in mixed strata."""
        comparison, weights = self.comparison, self.comparison.weights
        mixed = weights @ comparison.compared_mask / (weights @ comparison.observed_arm_mask)
        return ~comparison.in_mixed_strata & (mixed.max() < MIN_MIXED_PROPORTION)

    def _find_tails(self, probabilities: Floats) -> Mask:
        """Mask the rows whose probability for an arm is below that of every row observed in it."""
        members = self.comparison.observed_arm_mask.T
        minima = [probabilities[rows, arm].min() for arm, rows in enumerate(members)]
        # In a stratum that lacks an arm, a small probability reflects only that sampling accident.
        return (probabilities < minima) & self.comparison.in_mixed_strata[:, None]

    def _select_long_tails(self, tail_mask: Mask, min_probabilities: Floats) -> Mask:
        """Keep each arm's tail if its unit count times ``min_probabilities[arm]`` is at least 1."""
        unit_counts = np.array([self.comparison.units.count_units(tail) for tail in tail_mask.T])
        return tail_mask & (unit_counts * min_probabilities >= 1)

    def _is_separated(self) -> bool:
        """Return whether the propensity separates the arms, so that no effect is identified."""
        comparison, units = self.comparison, self.comparison.units
        if units.unit_counts @ comparison.treatment_residuals**2 < MIN_INFORMATION:
            return True
        in_tail = self._tail_mask.any(axis=1)
        common_support_sizes = units.count_rows(comparison.compared_mask & ~in_tail[:, None])
        # A small sample can have few rows in the common support at random, so most of the rows
        # must also be outside it.
        compared_counts = units.unit_counts * comparison.is_compared
        tail_proportion = np.average(in_tail, weights=compared_counts)
        return bool(common_support_sizes.min() < MIN_UNITS and tail_proportion > 0.9)


def overlap(cross_fit: CrossFit, bins: int = 20, *, arm: Any = None, versus: Any = None) -> Overlap:
    """Describe the overlap of two arms. Poor overlap is reported, not raised.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    bins : int, default 20
        The number of bins in the propensity histogram.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    Overlap

    Raises
    ------
    NotEstimableError
        If an arm has too few rows or clusters, or the outcome is constant.
    """
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    check_sample(comparison)
    positivity = Positivity(comparison)
    bin_weights = _compute_histograms(comparison, bins, comparison.weights)
    return Overlap(
        unsupported=positivity.unsupported_proportions,
        estimable=positivity.estimable,
        edges=np.linspace(0, 1, bins + 1),
        shares=bin_weights / bin_weights.sum(axis=0),
        counts=_compute_histograms(comparison, bins, comparison.units.unit_counts),
        floors=tuple(comparison.propensity_thresholds.tolist()),
        carried=float(np.average(~comparison.in_mixed_strata, weights=comparison.weights)),
    )


def check_sample(comparison: Comparison) -> None:
    """Raise ``NotEstimableError`` if the rows can't give a standard error for any population."""
    for name, rows in zip(comparison.arm_names, comparison.compared_mask.T, strict=True):
        if (count := comparison.units.count_units(rows)) < MIN_UNITS:
            units = "rows" if comparison.groups is None else "clusters"
            units += " of positive weight" if comparison.is_weighted else ""
            units += "" if comparison.in_mixed_strata.all() else " in strata that have both arms"
            raise NotEstimableError(
                f"The {name} arm has too few {units} for a standard error: "
                f"{count}, where at least {MIN_UNITS} are needed."
            )
    if not comparison.event_size and np.ptp(comparison.y[comparison.is_compared]) == 0:
        raise NotEstimableError(
            "The outcome is the same in every row, so its variance can't be estimated."
        )


def check_overlap(comparison: Comparison, population: str) -> float:
    """Return the population's unsupported proportion, or raise ``OverlapError`` if it is large."""
    positivity = Positivity(comparison)
    proportion = positivity.unsupported_proportions.get(population, 0.0)
    if population in positivity.estimable:
        return proportion
    if not positivity.estimable:
        control, treated = comparison.arm_names
        raise OverlapError(
            "The covariates separate the arms almost perfectly, so there are no comparable "
            f"{treated} and {control} rows and no population's effect can be estimated. Check "
            "whether a covariate restates the treatment or was measured after it."
        )
    raise OverlapError(
        f"Overlap is too poor to estimate the effect on {_POPULATION_NAMES[population]}: "
        f"{proportion:.1%} of them {positivity.main_cause}, and the limit is "
        f"{MAX_UNSUPPORTED:.0%}. Populations that can be estimated: "
        f"{', '.join(map(repr, positivity.estimable))}.",
        positivity.estimable,
    )


def _compute_histograms(comparison: Comparison, bins: int, weights: Any) -> Any:
    """Return the (bins, 2) totals of ``weights`` by propensity bin and arm."""
    histograms = [
        np.histogram(comparison.marginal_propensity, bins, (0, 1), weights=weights * rows)[0]
        for rows in comparison.observed_arm_mask.T
    ]
    return np.column_stack(histograms)
