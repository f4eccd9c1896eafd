"""Out-of-fold evaluation of the predicted CATE, ``CrossFit.effect``.

Rows are compared only within their fold. A fold's mean prediction is fitted to the other folds'
outcomes, so it is negatively correlated with the fold's own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, xlogy

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inference.average import solve_checked_effect
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate, check_level
from nnci.inference.populations import check_population
from nnci.inference.sampling_units import center_by_code
from nnci.inference.solver import ScoreSolution
from nnci.inference.subgroups import SubgroupEffect, estimate_effects_by_code
from nnci.inference.tabular import Record, Tabular
from nnci.scores import ScoreElements

# Row i's noise enters row j's prediction and vice versa. Under the null hypothesis each pair is
# therefore counted twice, and the sandwich variance is too small by up to this factor.
CROSS_FIT_VARIANCE_INFLATION = 2.0
_MIN_RANK_WIDTH = 1e-9


@dataclass(frozen=True, repr=False)
class HeterogeneityTest(Tabular):
    """A test of the null hypothesis that the effect is constant.

    Attributes
    ----------
    p_value : float
        One-sided: small if rows with higher predicted effects have larger effects.
    slope : Estimate or None
        The observed effect per unit of predicted effect: 1 if the predictions are calibrated, and
        0 if they are noise. None if the predictions are constant.
    """

    p_value: float
    slope: Estimate | None

    def to_records(self) -> list[Record]:
        slope = self.slope.to_records()[0] if self.slope else {}
        limits = {limit: slope.get(limit) for limit in ("low", "high")}
        return [{"p_value": self.p_value, "slope": slope.get("estimate"), **limits}]


@dataclass(frozen=True)
class CalibrationBin:
    """One quantile bin of the predicted effect.

    Attributes
    ----------
    predicted : float
        The mean predicted effect in the bin.
    observed : SubgroupEffect
        The average effect estimated from the bin's outcomes.
    """

    predicted: float
    observed: SubgroupEffect


class CalibrationBins(Tabular, list[CalibrationBin]):
    """A list of ``CalibrationBin``, in increasing order of predicted effect."""

    def to_records(self) -> list[Record]:
        return [{"predicted": b.predicted, **b.observed.to_records()[0]} for b in self]


@dataclass(frozen=True, repr=False)
class Targeting(Tabular):
    """The targeting operator characteristic (TOC) curve, and the areas under it.

    Attributes
    ----------
    fractions : ndarray of shape (m,)
        The fractions of the population that are treated, highest predictions first.
    gains : ndarray of shape (m,)
        The mean effect in each top fraction minus the overall mean effect.
    autoc : Estimate
        The area under ``gains``: the rank-weighted average treatment effect (RATE) of Yadlowsky
        et al. It is sensitive to large effects in few rows.
    qini : Estimate
        The area under ``fractions * gains``, which is sensitive to broad differences.
    intervals : ndarray of shape (m, 2)
        Pointwise confidence intervals for ``gains``.
    """

    fractions: Floats
    gains: Floats
    autoc: Estimate
    qini: Estimate
    intervals: Floats

    def to_records(self) -> list[Record]:
        points = np.column_stack([self.fractions, self.gains, self.intervals]).tolist()
        return [dict(zip(("share", "gain", "low", "high"), p, strict=True)) for p in points]

    def get_notes(self) -> list[str]:
        return [f"RATE: {self.autoc}", f"Qini: {self.qini}"]


def heterogeneity_test(
    cross_fit: CrossFit, level: float = 0.95, *, arm: Any = None, versus: Any = None
) -> HeterogeneityTest:
    """Test whether the effect varies with the out-of-fold predictions.

    This is the best linear predictor of Chernozhukov, Demirer, Duflo and Fernandez-Val, in
    partialling-out form, which tolerates poor overlap. A large p-value means that this model
    detected no variation, not that there is none.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    level : float, default 0.95
        The confidence level of the slope.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    HeterogeneityTest

    Raises
    ------
    NotEstimableError
        If the effect on the overlap population can't be estimated.
    """
    check_level(level)
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    average = solve_checked_effect(comparison, "overlap")
    weights = average.population_weights
    deviations = center_by_code(comparison.fold, comparison.effect, weights)
    if np.abs(deviations).max() <= _compute_tolerance(comparison):
        return HeterogeneityTest(1.0, None)
    # Under poor overlap, outlying predictions share their error with the outcome model and mimic
    # heterogeneity. The p-value uses normal scores of the ranks, which bound each row's leverage.
    lower, upper = _compute_rank_intervals(comparison, weights)
    normal_scores = -ndtri(np.clip((lower + upper) / 2, 0.01, 0.99))
    p_value = 1.0
    if np.ptp(normal_scores):
        regressor = center_by_code(comparison.fold, normal_scores, weights)
        p_value = _estimate_slope(average, regressor, level).p_value_above_zero
    return HeterogeneityTest(p_value, _estimate_slope(average, deviations, level))


def calibration(
    cross_fit: CrossFit,
    bins: int = 5,
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
) -> CalibrationBins:
    """Compare predicted and observed effects within quantile bins of the predicted effect.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    bins : int, default 5
        The maximum number of bins. Tied predictions are in one bin, so there may be fewer.
    population : str, default "all"
        As in ``average_effect``.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    list of CalibrationBin
        The lowest predictions first.

    Raises
    ------
    InputError
        If ``bins`` is less than 1.
    NotEstimableError
        If ``average_effect`` raises it.
    """
    population = check_population(population)
    if bins < 1:
        raise InputError(f"bins must be at least 1, not {bins}.")
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    weights = solve_checked_effect(comparison, population).population_weights
    lower, upper = _compute_rank_intervals(comparison, weights)
    # A rank on a bin edge goes to the upper bin, whatever the rounding error of its weights' sum.
    codes = np.clip(((1 - (lower + upper) / 2) * bins + 1e-10).astype(int), 0, bins - 1)
    effects = estimate_effects_by_code(comparison, codes, range(bins), population, level)
    return CalibrationBins(
        CalibrationBin(float(np.average(comparison.effect, weights=bin_weights)), observed)
        for code, observed in effects.items()
        if (bin_weights := weights * (codes == code)).any()
    )


def targeting(
    cross_fit: CrossFit,
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
) -> Targeting:
    """Estimate the gain from treating the highest predicted effects first, with ties at random.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    population : str, default "all"
        As in ``average_effect``.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    Targeting

    Raises
    ------
    NotEstimableError
        If ``average_effect`` raises it.
    """
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    average = solve_checked_effect(comparison, check_population(population))
    lower, upper = _compute_rank_intervals(comparison, average.population_weights)
    # A row outside the population, such as a control for the ATT, has an interval of zero width.
    widths = np.maximum(upper - lower, _MIN_RANK_WIDTH)
    upper = lower + widths
    is_ranked = widths <= 1 - _MIN_RANK_WIDTH  # False in a fold whose predictions are all tied.

    def estimate_rate(rank_weights: Floats) -> Estimate:
        elements = ScoreElements(
            np.where(is_ranked, rank_weights, 0) * average.residuals,
            average.elements.score_denominator,
            average.elements.riesz_representer,
        )
        solution = ScoreSolution(elements, average.units)
        return solution.to_estimate(level, CROSS_FIT_VARIANCE_INFLATION)

    fractions = np.linspace(0.05, 1, 20)
    points = [estimate_rate(np.clip((q - lower) / widths, 0, 1) / q - 1) for q in fractions]
    return Targeting(
        fractions=fractions,
        gains=np.array([point.value for point in points]),
        autoc=estimate_rate((xlogy(lower, lower) - xlogy(upper, upper)) / widths),
        qini=estimate_rate(0.5 - (lower + upper) / 2),
        intervals=np.array([point.interval for point in points]),
    )


def r_loss(
    y: ArrayLike,
    *,
    treatment: ArrayLike,
    effect: ArrayLike,
    mean_outcome: ArrayLike,
    propensity: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute Nie and Wager's R-loss, which ranks CATE estimates without the true effects.

    Parameters
    ----------
    y, treatment : array-like of shape (n,)
        The outcomes and the binary treatment.
    effect : float or array-like of shape (n,)
        The CATE estimates to evaluate.
    mean_outcome, propensity : array-like of shape (n,)
        Estimates of E[Y | X] and P(treated | X). Only losses that share them are comparable.
    sample_weight : array-like of shape (n,), optional

    Returns
    -------
    float
        Lower is better.
    """
    explained = np.subtract(treatment, propensity, dtype=np.float64) * np.asarray(effect)
    errors = np.subtract(y, mean_outcome) - explained
    weights = None if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
    return float(np.average(errors**2, weights=weights))


def _estimate_slope(average: ScoreSolution, regressor: Floats, level: float) -> Estimate:
    """Regress the residuals of the ``average`` effect's score on a centred ``regressor``."""
    elements = ScoreElements(
        regressor * average.residuals,
        regressor**2 * average.elements.score_denominator,
        regressor * average.elements.riesz_representer,
    )
    return ScoreSolution(elements, average.units).to_estimate(level, CROSS_FIT_VARIANCE_INFLATION)


def _compute_tolerance(comparison: Comparison) -> float:
    """Return the deviation in ``effect`` that single-precision rounding could cause."""
    observed = comparison.observed
    y, counts = comparison.y[observed], comparison.units.unit_counts[observed]
    outcome_sd = np.sqrt(np.average((y - np.average(y, weights=counts)) ** 2, weights=counts))
    return 1e-6 * max(np.abs(comparison.effect).max(), outcome_sd)


def _compute_rank_intervals(comparison: Comparison, weights: Floats) -> tuple[Floats, Floats]:
    """Return the proportions of each row's fold with a larger effect, and one at least as large."""
    lower, upper = np.zeros(len(weights)), np.ones(len(weights))
    tolerance, counts = _compute_tolerance(comparison), comparison.units.unit_counts
    for fold in np.unique(comparison.fold):
        rows = np.flatnonzero(comparison.fold == fold)
        effect = comparison.effect[rows]
        max_deviation = np.abs(effect - np.average(effect, weights=counts[rows])).max()
        if weights[rows].any() and max_deviation > tolerance:
            ranks = np.unique(-effect, return_inverse=True)[1]
            cumulative = np.cumulative_sum(np.bincount(ranks, weights[rows]), include_initial=True)
            cumulative /= cumulative[-1]
            lower[rows], upper[rows] = cumulative[ranks], cumulative[ranks + 1]
    return lower, upper
