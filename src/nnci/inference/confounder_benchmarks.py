"""The confounding strength of each measured covariate, as a benchmark for unmeasured ones.

As in Cinelli and Hazlett, "Making sense of sensitivity", strength is the variance of the outcome
and of the treatment that a covariate explains given all the others. One additive model of linear
splines approximates refitting the estimator without each covariate.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inference.comparison import Comparison
from nnci.inference.covariates import Covariate, compute_cut_points
from nnci.inference.solver import ScoreSolution
from nnci.inputs.encoder import MAX_INDICATORS

_MAX_ROWS, _MAX_CELLS = 50_000, 20_000_000
_SPLINE_SEGMENTS = 4
_MIN_ROWS_PER_COLUMN = 10


class ConfounderStrength(NamedTuple):
    """A covariate's partial Cohen's f-squared for the outcome and for the Riesz representer."""

    covariate: str
    outcome: float
    representer: float


def estimate_confounder_strengths(
    comparison: Comparison, solution: ScoreSolution, covariates: Iterable[Covariate]
) -> list[ConfounderStrength]:
    """Return the strengths in decreasing order, or none if the rows are too few to fit them."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(comparison.is_compared))[:_MAX_ROWS]
    columns = [covariate.take(comparison.indices[rows]) for covariate in covariates]
    max_width = sum(
        min(len(column.levels or range(_SPLINE_SEGMENTS)), MAX_INDICATORS) + 1 for column in columns
    )
    rows = rows[: _MAX_CELLS // max(max_width, 1)]
    sample = comparison.take(rows)
    sample_size = int(sample.units.unit_counts.sum())
    use_splines = sample_size >= _MIN_ROWS_PER_COLUMN * max_width
    bases = {
        column.name: list(_expand_basis(column.take(np.arange(len(rows))), sample, use_splines))
        for column in columns
    }
    widths = [len(basis) for basis in bases.values()]
    if not 0 < sum(widths) < sample_size / 2:
        return []

    features = [feature for basis in bases.values() for feature in basis]
    moments, sds = _compute_moments([*features, sample.arm_mask[:, 1], sample.y], sample)
    blocks = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    outcome, _ = _compute_partial_effects(moments, blocks, sample_size)
    treatment, residual_variance = _compute_partial_effects(moments[:-1, :-1], blocks, sample_size)

    # The treatment's explained variance is converted to the representer's through the logit.
    logit_variance = treatment / max(residual_variance * sds[-2] ** 2, 1e-12)
    elasticity = _compute_representer_elasticity(comparison, solution)
    representer = np.expm1(np.minimum(logit_variance * elasticity, 50))
    strengths = map(ConfounderStrength, bases, outcome.tolist(), representer.tolist(), strict=True)
    return sorted(strengths, key=lambda strength: -strength.outcome * strength.representer)


def _expand_basis(covariate: Covariate, sample: Comparison, use_splines: bool) -> Iterator[Floats]:
    """Yield a numeric covariate's spline basis and missing indicator, or a category's dummies."""
    values = covariate.values
    if covariate.levels is None:
        yield values
        if use_splines:
            knots = compute_cut_points(values, _SPLINE_SEGMENTS, sample.frequency)
            yield from (np.maximum(values, knot) for knot in knots)
        if not covariate.observed.all():
            yield covariate.observed.astype(np.float64)
    elif len(covariate.levels) <= MAX_INDICATORS:
        yield from (1.0 * (values == code) for code in np.unique(values)[1:])


def _compute_moments(columns: list[NDArray], sample: Comparison) -> tuple[Floats, Floats]:
    """Return the within-stratum covariance of the standardized columns, and their SDs."""
    weights, table = sample.weights / sample.weights.sum(), np.array(columns).T
    table = table - weights @ table
    sds = np.sqrt(weights @ table**2)
    table = sample.fixed_effects.demean(table / np.where(sds > 0, sds, 1), weights)
    return table.T * weights @ table, sds


def _compute_partial_effects(
    moments: Floats, blocks: list[NDArray[np.intp]], sample_size: int
) -> tuple[Floats, float]:
    """Return each block's partial f-squared for the last column, and the residual variance."""
    inverse = np.linalg.inv(moments[:-1, :-1] + 1e-9 * np.eye(len(moments) - 1))
    slopes = inverse @ moments[:-1, -1]
    residual_variance = max(moments[-1, -1] - slopes @ moments[:-1, -1], 1e-12)
    residual_variance *= sample_size / (sample_size - len(moments))
    explained = [slopes[j] @ np.linalg.solve(inverse[np.ix_(j, j)], slopes[j]) for j in blocks]
    # A block of pure noise has an expected f-squared of its width over the sample size.
    null_effects = np.array([len(block) for block in blocks]) / sample_size
    return np.maximum(np.array(explained) / residual_variance - null_effects, 0), residual_variance


def _compute_representer_elasticity(comparison: Comparison, solution: ScoreSolution) -> float:
    """Return the mean square of the representer's derivative in the logit, relative to its own."""
    representer, propensity = solution.elements.riesz_representer, comparison.conditional_propensity
    derivative = {
        "all": representer * comparison.treatment_residuals,
        "treated": representer * comparison.arm_mask[:, 0],
        "control": representer * comparison.arm_mask[:, 1],
        "overlap": propensity * (1 - propensity) * comparison.is_compared,
    }[str(solution.population)]
    return float(comparison.weights @ derivative**2 / (comparison.weights @ representer**2))
