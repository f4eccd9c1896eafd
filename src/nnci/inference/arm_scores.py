"""The AIPW scores of several arms' means.

A mean, a ratio, a projection coefficient and a policy's value are each a linear combination of
these scores. Its ``contrast`` weights have shape (arms,), or (n, arms) if they vary by row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import NotEstimableError
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate
from nnci.inference.populations import solve_effect
from nnci.inference.positivity import EXTRAPOLATION_ERROR, Positivity, check_overlap, check_sample
from nnci.inference.sampling_units import Mask, SamplingUnits
from nnci.inference.small_sample import compute_degrees_of_freedom
from nnci.inference.solver import ScoreSolution
from nnci.scores import AIPWScore, ScoreElements


@dataclass(frozen=True)
class ArmScores:
    """The score elements of each arm's mean outcome. Arm 0 is the reference.

    Attributes
    ----------
    comparisons : tuple of Comparison
        Each other arm against the reference.
    population : str
    score_denominator : ndarray of shape (n,)
        Each row's membership in the population.
    score_numerators : ndarray of shape (n, arms)
    riesz_representers : ndarray of shape (n, arms)
        The non-negative coefficient of each row's outcome in each numerator.
    """

    comparisons: tuple[Comparison, ...]
    population: str
    score_denominator: Floats
    score_numerators: Floats
    riesz_representers: Floats

    @classmethod
    def from_comparisons(cls, comparisons: list[Comparison], population: str = "all") -> Self:
        """Build the scores so that each column minus the first is that arm's effect score."""
        effects, references, representers = [], [], []
        for comparison in comparisons:
            effect = solve_effect(comparison, population).elements
            effects.append(effect)
            references.append(_compute_reference_elements(comparison, effect, population))
            representers.append(np.abs(effect.riesz_representer) * comparison.arm_mask[:, 1])
        numerator = np.mean([elements.score_numerator for elements in references], axis=0)
        representer = np.mean([elements.riesz_representer for elements in references], axis=0)
        return cls(
            tuple(comparisons),
            population,
            effects[0].score_denominator,
            np.column_stack([numerator, *(numerator + e.score_numerator for e in effects)]),
            np.column_stack([representer, *representers]),
        )

    @property
    def rows(self) -> Comparison:
        """The first comparison, for the fields that all share: indices, weights and folds."""
        return self.comparisons[0]

    @cached_property
    def units(self) -> SamplingUnits:
        """The sampling units, with each row's largest fixed-effect correction in any pair."""
        inflation = np.max([c.units.error_inflation for c in self.comparisons], axis=0)
        return replace(self.rows.units, arm_mask=None, error_inflation=inflation)

    @cached_property
    def normalized_weights(self) -> Floats:
        """The row weights, scaled so that the weighted sum of the denominator is 1."""
        return self.solve_contrast(np.zeros(1)).normalized_weights

    @cached_property
    def means(self) -> Floats:
        """The (arms,) estimated mean outcomes."""
        return self.normalized_weights @ self.score_numerators

    @cached_property
    def unsupported(self) -> Mask:
        """The (n, arms) mask of the rows that could hardly be observed in each arm."""
        if self.population == "overlap":
            return np.zeros(self.score_numerators.shape, bool)
        masks = [Positivity(comparison).unsupported_mask for comparison in self.comparisons]
        reference = np.all([mask[:, 0] for mask in masks], axis=0)
        return np.column_stack([reference, *(mask[:, 1] for mask in masks)])

    @cached_property
    def extrapolation_error(self) -> float:
        """The assumed error of an unsupported row's predicted outcome."""
        return EXTRAPOLATION_ERROR * max(comparison.residual_sd for comparison in self.comparisons)

    def solve_contrast(self, contrast: Floats, offset: Any = 0.0) -> ScoreSolution:
        """Solve a combination of the arms, plus a known ``offset`` such as minus a row's cost."""
        numerator = (contrast * self.score_numerators).sum(axis=1) + self.score_denominator * offset
        representer = (contrast * self.riesz_representers).sum(axis=1)
        elements = ScoreElements(numerator, self.score_denominator, representer)
        return ScoreSolution(elements, self.units)

    def estimate_contrast(self, contrast: Floats, level: float, offset: Any = 0.0) -> Estimate:
        """Estimate the population mean of a combination of the arms, plus ``offset``."""
        solution = self.solve_contrast(contrast, offset)
        return self.build_estimate(solution.value, solution.compute_variance(), contrast, level)

    def build_estimate(
        self, value: float, variance: float, contrast: Floats, level: float
    ) -> Estimate:
        """Apply the bias allowance and the small-sample corrections of ``contrast``."""
        magnitudes = np.broadcast_to(np.abs(contrast), self.score_numerators.shape)
        outcome_weights = (magnitudes * self.riesz_representers).T * self.normalized_weights
        outcome_weights = outcome_weights[outcome_weights.any(axis=1)]
        for weights in outcome_weights:
            variance += self.rows.compute_rare_event_variance(weights > 0, weights, weights.sum())
        degrees_of_freedom = compute_degrees_of_freedom(
            [self.units.compute_effective_size(weights) for weights in outcome_weights],
            np.array([np.sum(self.units.aggregate_by_unit(w) ** 2) for w in outcome_weights]),
            clustered=self.units.groups is not None,
        )
        bias_allowance = self._compute_bias_allowance(magnitudes)
        return Estimate.from_std_error(
            value, np.sqrt(variance), degrees_of_freedom, level, self.population, bias_allowance
        )

    def _compute_bias_allowance(self, magnitudes: Floats) -> float:
        population_weights = self.normalized_weights * self.score_denominator
        unsupported = population_weights @ (magnitudes * self.unsupported).max(axis=1)
        # Half of a comparison's confounding bias is attributed to each of its arms.
        biases = [comparison.confounding_bias for comparison in self.comparisons]
        confounding_bias = population_weights @ magnitudes @ [max(biases), *biases] / 2
        return float(np.hypot(self.extrapolation_error * unsupported, confounding_bias))


def score_arms_against_control(
    cross_fit: CrossFit, *, require_overlap: bool = True
) -> tuple[list[int], ArmScores, dict[int, NotEstimableError]]:
    """Score every arm whose effect on all rows can be estimated.

    Parameters
    ----------
    cross_fit : CrossFit
    require_overlap : bool, default True
        Whether to exclude an arm for poor overlap, as well as for too few rows.

    Returns
    -------
    arm_indices : list of int
        The scored arms, the control first.
    scores : ArmScores
    errors : dict of int to NotEstimableError
        The reason for excluding each other arm.

    Raises
    ------
    NotEstimableError
        If only the control remains.
    """
    comparisons, errors = {}, {}
    for index, arm in enumerate(cross_fit.arms[1:], 1):
        comparison = Comparison.from_cross_fit(cross_fit, arm)
        try:
            check_sample(comparison)
            if require_overlap:
                check_overlap(comparison, "all")
            comparisons[index] = comparison
        except NotEstimableError as error:
            errors[index] = error
    if not comparisons:
        raise errors[1]
    return [0, *comparisons], ArmScores.from_comparisons(list(comparisons.values())), errors


def _compute_reference_elements(
    comparison: Comparison, effect: ScoreElements, population: str
) -> ScoreElements:
    """Return the score of the reference arm's mean, with the intercepts that cancel in effects."""
    denominator = effect.score_denominator
    if population == "overlap":
        representer = np.abs(effect.riesz_representer) * comparison.arm_mask[:, 0]
        numerator = denominator * comparison.outcomes[:, 0] + representer * comparison.residuals
    else:
        score = AIPWScore(population, contrast=(1, 0))
        elements = score.compute_elements(comparison, comparison.predictions)
        numerator, representer = elements.score_numerator, elements.riesz_representer
    numerator = numerator + denominator * comparison.outcome_intercepts
    return ScoreElements(numerator, denominator, representer)
