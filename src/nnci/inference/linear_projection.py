"""The best linear projection of the CATE on covariates (Semenova and Chernozhukov)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError
from nnci.inference.arm_scores import ArmScores
from nnci.inference.average import solve_checked_effect
from nnci.inference.comparison import Comparison
from nnci.inference.covariates import Covariate
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimates
from nnci.inference.populations import check_population
from nnci.inference.positivity import check_overlap, check_sample
from nnci.inference.sampling_units import Mask
from nnci.inference.solver import ScoreSolution
from nnci.inputs.encoder import MAX_INDICATORS

INTERCEPT = "(intercept)"


def effect_modifiers(
    cross_fit: CrossFit,
    covariates: Sequence[Covariate],
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
) -> Estimates:
    """Regress the rows' effect scores on covariates, with HC3 errors summed over clusters.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    covariates : sequence of Covariate
        In the row order of ``cross_fit``. A category's reference is the most frequent level.
    population : str, default "all"
        As in ``average_effect``.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    Estimates
        By term: the change in the effect per unit of the term, with the others held fixed.

    Raises
    ------
    NotEstimableError
        If the terms are collinear or too many, or the effect can't be estimated in a category.
    InputError
        If a covariate has too many categories.
    """
    population = check_population(population)
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    effect = solve_checked_effect(comparison, population)
    terms = [(INTERCEPT, np.ones(len(comparison)))]
    for covariate in covariates:
        terms += _encode_terms(covariate.take(comparison.indices), comparison, population)
    names, design = [name for name, _ in terms], np.column_stack([column for _, column in terms])

    projections, leverage = _compute_projections(design, effect, names)
    numerator, denominator = effect.elements.score_numerator, effect.elements.score_denominator
    slopes = projections @ (effect.normalized_weights * numerator)
    residuals = (numerator - denominator * (design @ slopes)) / np.maximum(1 - leverage, 1e-9)

    scores, estimates = ArmScores.from_comparisons([comparison], population), Estimates("term")
    for name, slope, projection in zip(names, slopes, projections, strict=True):
        # A cluster's leverage on this slope is proportional to its squared projection weights.
        elements = replace(effect.elements, score_denominator=denominator * projection**2)
        influence = effect.normalized_weights * projection * residuals
        variance = ScoreSolution(elements, effect.units).compute_variance(influence)
        contrast = np.outer(projection, [-1, 1])
        estimates[name] = scores.build_estimate(slope, variance, contrast, level)
    return estimates


def _compute_projections(
    design: Floats, effect: ScoreSolution, names: list[str]
) -> tuple[Floats, Floats]:
    """Return each coefficient's (terms, n) weights on the scores, and one repeat's leverage."""
    weights, counts = effect.population_weights, effect.units.unit_counts
    if counts.sum() <= len(names):
        raise NotEstimableError(f"{len(names)} terms are too many for {counts.sum()} rows.")
    factor = np.linalg.qr(design * np.sqrt(weights)[:, None], mode="r")
    # With fewer distinct rows than terms, the last terms have no pivot.
    pivots = np.pad(np.abs(np.diag(factor)), (0, len(names) - len(factor)))
    if (is_collinear := pivots <= 1e-9 * np.sqrt(weights @ design**2)).any():
        raise NotEstimableError(
            f"{names[is_collinear.argmax()]!r} is constant, or collinear with the covariates "
            "before it, so its slope is not identified. Remove it from covariates."
        )
    whitened = solve_triangular(factor, design.T, trans="T")
    return solve_triangular(factor, whitened), weights / counts * (whitened**2).sum(axis=0)


def _encode_terms(
    covariate: Covariate, comparison: Comparison, population: str
) -> Iterator[tuple[str, Floats]]:
    """Yield the name and the column of each regression term of ``covariate``."""
    name, values, levels = covariate.name, covariate.values, covariate.levels
    categories = {}
    if levels is None:
        yield name, values
    else:
        if len(levels) > MAX_INDICATORS:
            raise InputError(
                f"Covariate {name!r} has too many categories: {len(levels):,}, where the limit is "
                f"{MAX_INDICATORS}. Merge the rare ones."
            )
        totals = np.bincount(values + 1, comparison.weights, len(levels) + 1)[1:]
        categories = {f"{name}={levels[j]}": values == j for j in np.flatnonzero(totals)}
        if len(levels) == 2 and str not in map(type, levels):
            yield name, np.nan_to_num(covariate.to_numeric(), nan=levels[0])
        else:
            reference = f"{name}={levels[_find_mode(totals)]}"
            yield from (
                (term, 1.0 * rows) for term, rows in categories.items() if term != reference
            )
    if not covariate.observed.all():
        categories[f"{name} missing"] = ~covariate.observed
        yield f"{name} missing", (~covariate.observed).astype(np.float64)
    _check_categories(categories, comparison, population)


def _find_mode(totals: Floats) -> int:
    """Return the first index of the maximum, with ties judged up to rounding error."""
    return int(np.argmax(totals >= totals.max() * (1 - 1e-12)))


def _check_categories(categories: dict[str, Mask], comparison: Comparison, population: str) -> None:
    """Raise for a category without overlap, whose slope would be an extrapolation."""
    for term, rows in categories.items():
        subgroup = comparison.take(rows)
        try:
            check_sample(subgroup)
            check_overlap(subgroup, population)
        except NotEstimableError as error:
            raise NotEstimableError(
                f"The effect can't be estimated in the rows with {term}. {error} Merge that "
                "category with another, or remove the covariate."
            ) from None
