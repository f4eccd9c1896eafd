"""Bounds on the omitted-variable bias of an average effect.

The bound is from Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long story short". A
confounder of strength ``s`` explains a proportion ``s`` of the outcome's residual variance and of
the Riesz representer's variance. It moves the estimate by at most ``s / sqrt(1 - s) * sigma * nu``,
where ``sigma`` and ``nu`` are the root mean squares of the residuals and of the representer.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inference.average import solve_checked_effect
from nnci.inference.comparison import Comparison
from nnci.inference.confounder_benchmarks import ConfounderStrength, estimate_confounder_strengths
from nnci.inference.covariates import Covariate
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate
from nnci.inference.populations import check_population
from nnci.inference.solver import ScoreSolution
from nnci.inference.tabular import Record, Tabular, format_rounded
from nnci.scores import AIPWScore, PartiallyLinearScore

_MAX_STRENGTH = 1 - 1e-9


@dataclass(frozen=True)
class Benchmark:
    """The worst case of an unmeasured confounder that is as strong as a measured covariate.

    Attributes
    ----------
    covariate : str
    strength : float
        On the scale of the robustness value.
    estimate : float
        The estimate after the largest possible bias towards zero.
    interval : tuple of two floats
        The bounds on the effect, widened for sampling error.
    """

    covariate: str
    strength: float
    estimate: float
    interval: tuple[float, float]


@dataclass(frozen=True, repr=False)
class Sensitivity(Tabular):
    """The sensitivity of an estimate to unmeasured confounding.

    Attributes
    ----------
    estimate : Estimate
    robustness_value : float
        The minimum strength, from 0 to 1, that could move the estimate to zero.
    interval_robustness_value : float
        The minimum strength at which the confidence interval includes zero.
    strengths : ndarray of shape (m,)
        The strengths at which ``bounds`` and ``intervals`` are evaluated.
    bounds : ndarray of shape (m, 2)
        The lower and upper bounds on the effect.
    intervals : ndarray of shape (m, 2)
        ``bounds``, widened for sampling error.
    benchmarks : tuple of Benchmark
        One for each covariate that was given, the strongest first.
    """

    estimate: Estimate
    robustness_value: float
    interval_robustness_value: float
    strengths: Floats
    bounds: Floats
    intervals: Floats
    benchmarks: tuple[Benchmark, ...] = ()

    def to_records(self) -> list[Record]:
        """Return the benchmarks, or if there are none, the bounds at each strength."""
        if self.benchmarks:
            names = ("as_strong_as", "strength", "moves_estimate_to", "low", "high")
            rows = [(b.covariate, b.strength, b.estimate, *b.interval) for b in self.benchmarks]
        else:
            names = ("strength", "least", "greatest", "low", "high")
            rows = np.column_stack([self.strengths, self.bounds, self.intervals]).tolist()
        return [dict(zip(names, row, strict=True)) for row in rows]

    def get_notes(self) -> list[str]:
        return [
            f"A confounder of strength {format_rounded(self.robustness_value)} could move the "
            f"estimate, {format_rounded(self.estimate.value)}, to zero. At "
            f"{format_rounded(self.interval_robustness_value)} the interval reaches zero."
        ]


def sensitivity(
    cross_fit: CrossFit,
    population: str = "all",
    level: float = 0.95,
    strengths: ArrayLike | None = None,
    *,
    arm: Any = None,
    versus: Any = None,
    covariates: Iterable[Covariate] = (),
) -> Sensitivity:
    """Compute robustness values and bias bounds for an average effect.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    population : str, default "all"
        As in ``average_effect``.
    level : float, default 0.95
        The confidence level.
    strengths : array-like of shape (m,), optional
        Confounder strengths in [0, 1). The default grid extends past the robustness value.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.
    covariates : iterable of Covariate, optional
        The covariates to use as benchmarks, in the row order of ``cross_fit``.

    Returns
    -------
    Sensitivity

    Raises
    ------
    InputError
        If a strength is not in [0, 1).
    NotEstimableError
        If ``average_effect`` raises it.
    """
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    solution = solve_checked_effect(comparison, check_population(population))
    bound = _BiasBound.from_solution(comparison, solution, level)
    robustness_value = bound.find_robustness_value(0)
    if strengths is None:
        strengths = np.linspace(0, np.clip(1.3 * robustness_value, 0.05, 0.95), 25)
    grid = np.atleast_1d(np.asarray(strengths, dtype=np.float64))
    if not ((grid >= 0) & (grid < 1)).all():
        raise InputError(f"strengths are proportions of variance in [0, 1), not {grid.tolist()}.")
    measured = estimate_confounder_strengths(comparison, solution, covariates)
    max_effect = cross_fit.outcome_type.event_size or np.inf
    return Sensitivity(
        bound.estimate,
        robustness_value,
        bound.find_robustness_value(bound.critical_value),
        grid,
        np.array([bound.compute_interval(strength, 0) for strength in grid]),
        np.array([bound.compute_interval(strength, bound.critical_value) for strength in grid]),
        tuple(bound.build_benchmark(strength, max_effect) for strength in measured),
    )


@dataclass(frozen=True)
class _BiasBound:
    """The bias scale ``sigma * nu``, with its variance and its covariance with the estimate."""

    estimate: Estimate
    bias_scale: float
    bias_variance: float
    covariance: float

    @classmethod
    def from_solution(cls, comparison: Comparison, solution: ScoreSolution, level: float) -> Self:
        bias_scale, influence = _estimate_bias_scale(comparison, solution)
        errors = solution.compute_unit_errors(influence)
        variance, covariance = (
            float(errors @ errors),
            float(errors @ solution.compute_unit_errors()),
        )
        return cls(solution.to_estimate(level), bias_scale, variance, covariance)

    @property
    def critical_value(self) -> float:
        return float(stdtrit(self.estimate.degrees_of_freedom, (1 + self.estimate.level) / 2))

    def compute_limit(self, strength: float, sign: float, critical_value: float) -> float:
        """Return the bound in direction ``sign``, widened by ``critical_value`` standard errors."""
        estimate, factor = self.estimate, sign * strength / np.sqrt(1 - strength)
        variance = estimate.std_error**2 + estimate.bias_allowance**2
        variance += 2 * factor * self.covariance + factor**2 * self.bias_variance
        half_width = critical_value * np.sqrt(max(variance, 0))
        return float(estimate.value + factor * self.bias_scale + sign * half_width)

    def compute_interval(self, strength: float, critical_value: float) -> tuple[float, float]:
        low, high = (self.compute_limit(strength, sign, critical_value) for sign in (-1, 1))
        return low, high

    def find_robustness_value(self, critical_value: float) -> float:
        """Return the minimum strength at which the limit nearer to zero reaches zero."""
        from scipy.optimize import brentq

        sign = np.sign(self.estimate.value)
        if sign * self.compute_limit(0, -sign, critical_value) <= 0:
            return 0.0
        if sign * self.compute_limit(_MAX_STRENGTH, -sign, critical_value) > 0:
            return 1.0
        return float(brentq(self.compute_limit, 0, _MAX_STRENGTH, args=(-sign, critical_value)))

    def build_benchmark(self, measured: ConfounderStrength, max_effect: float) -> Benchmark:
        """Return the bounds at the `measured` strength, clipped to the possible effects."""
        # The strength s with the same bound solves s**2 / (1 - s) = product.
        product = measured.outcome * measured.representer
        strength = float(min(2 / (1 + np.sqrt(1 + 4 / product)), _MAX_STRENGTH)) if product else 0.0
        worst_case = self.compute_limit(strength, -1 if self.estimate.value > 0 else 1, 0)
        interval = self.compute_interval(strength, self.critical_value)
        worst_case, low, high = np.clip([worst_case, *interval], -max_effect, max_effect).tolist()
        return Benchmark(measured.covariate, strength, worst_case, (low, high))


def _estimate_bias_scale(comparison: Comparison, solution: ScoreSolution) -> tuple[float, Floats]:
    """Return ``sigma * nu`` and its influence values."""
    weights = comparison.weights / comparison.weights.sum()
    residuals = comparison.residuals
    if solution.population == "overlap":
        score = PartiallyLinearScore()
        residuals = score.compute_outcome_residuals(comparison, comparison.predictions)
        residuals = residuals - solution.value * solution.elements.riesz_representer
    sigma2_scores = (residuals * comparison.units.error_inflation) ** 2
    nu2_scores = _compute_nu2_scores(comparison, solution, weights)
    inclusion = comparison.is_compared / (weights @ comparison.is_compared)
    sigma2, nu2 = weights @ (inclusion * sigma2_scores), weights @ nu2_scores
    bias_scale = float(np.sqrt(sigma2 * nu2))
    influence = weights * (sigma2 * (nu2_scores - nu2) + nu2 * inclusion * (sigma2_scores - sigma2))
    return bias_scale, influence / (2 * bias_scale or 1)


def _compute_nu2_scores(comparison: Comparison, solution: ScoreSolution, weights: Floats) -> Floats:
    """Return the (n,) scores whose weighted mean is the representer's second moment."""
    denominator = solution.elements.score_denominator
    representer, mean_denominator = solution.elements.riesz_representer, weights @ denominator
    if solution.population == "overlap":
        return (2 * mean_denominator - denominator) / mean_denominator**2
    score = AIPWScore(str(solution.population))
    inverse_weights = score.compute_inverse_weights(comparison, comparison.predictions)
    functional = denominator * comparison.in_mixed_strata * inverse_weights.sum(axis=1)
    debiased = (2 * functional - representer**2) / mean_denominator**2
    # Extreme weights drive the debiased estimate towards zero, which overstates robustness. The
    # true value is at least that of a randomized experiment, so below it the plug-in is used.
    if weights @ debiased < 0.9 * np.sum(1 / (weights @ comparison.compared_mask)):
        return (representer / mean_denominator) ** 2
    return debiased
