"""Test whether the means of a column's levels vary more than a smooth function explains."""

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats

_MAX_SEGMENTS = 8
_LEVELS_PER_TERM = 6
_TREND_P_VALUE = 0.005
_TINY = 1e-100  # Avoids a division by zero for a constant target.


class LevelSummary:
    """Sufficient statistics of several targets, for each level of a column.

    Parameters
    ----------
    codes : ndarray of int, shape (n_rows,)
        Each row's level, or -1 to ignore the row. Every level occurs.
    targets : ndarray of shape (n_rows, n_targets)
        Partial residuals.
    frequency : ndarray of shape (n_rows,)
        The number of observations that each row represents.
    clusters : ndarray of int, shape (n_rows,), or None
        Each row's cluster. The rows of one cluster at one level form a single independent unit.

    Attributes
    ----------
    counts, unit_counts : ndarray of shape (n_levels,)
        The number of observations, and of independent units, at each level.
    means : ndarray of shape (n_levels, n_targets)
        The mean of each target at each level.
    """

    def __init__(
        self,
        codes: NDArray[np.intp],
        targets: Floats,
        frequency: Floats,
        clusters: NDArray[np.integer] | None,
    ) -> None:
        is_used = codes >= 0
        codes, targets, frequency = codes[is_used], targets[is_used], frequency[is_used]
        self.counts = np.bincount(codes, frequency).astype(np.float64)
        self.means = _sum_by_index(codes, targets, frequency) / self.counts[:, None]
        if clusters is None:
            self._levels, self._totals, self._repeats = codes, targets, frequency
            self._sizes = np.ones(len(codes))
        else:
            keys, units = np.unique(
                clusters[is_used] * len(self.counts) + codes, return_inverse=True
            )
            self._levels, self._repeats = keys % len(self.counts), np.ones(len(keys))
            self._totals = _sum_by_index(units, targets, frequency)
            self._sizes = np.bincount(units, frequency).astype(np.float64)
        self.unit_counts = np.bincount(self._levels, self._repeats)

    def sum_products(self, fitted: Floats) -> tuple[Floats, Floats]:
        """Return the sums by level of the units' residual cross-products, and of their squares.

        `fitted` has the shape of `means`. Each result has shape (n_levels, n_targets, n_targets).
        """
        residuals = self._totals - self._sizes[:, None] * fitted[self._levels]
        products = (residuals[:, :, None] * residuals[:, None, :]).reshape(len(residuals), -1)
        shape = (-1, fitted.shape[1], fitted.shape[1])
        return (
            _sum_by_index(self._levels, products, self._repeats).reshape(shape),
            _sum_by_index(self._levels, products**2, self._repeats).reshape(shape),
        )


class LackOfFit:
    """The covariance of the targets between levels, beyond a linear spline of the level's rank.

    The statistic is a U-statistic over pairs of independent units at the same level, so it is
    robust to heteroskedasticity and to correlation within clusters.

    Parameters
    ----------
    summary : LevelSummary
        The statistics of each level.
    values : ndarray of shape (n_levels,)
        The levels' values, in ascending order.
    allow_discontinuities : bool, default False
        Whether the smooth function also has terms for round values, and the steps or single
        levels that fit best.

    Attributes
    ----------
    z_scores : ndarray of shape (n_targets, n_targets)
        The standardized excess covariance of each pair of targets.
    shifts : ndarray of shape (n_targets, n_targets)
        The bias that this covariance causes in the slope of one target on the other, in standard
        errors of that slope.
    """

    def __init__(
        self, summary: LevelSummary, values: Floats, allow_discontinuities: bool = False
    ) -> None:
        root_counts = np.sqrt(summary.counts)[:, None]
        centered = summary.means - np.average(summary.means, axis=0, weights=summary.counts)
        self._scaled_means = root_counts * centered
        terms = _build_terms(values, allow_discontinuities)
        self._basis = _orthonormalize_columns(root_counts * terms)
        if allow_discontinuities:
            for _ in range(1 if len(values) <= 2 * _LEVELS_PER_TERM else 2):
                self._add_best_term(root_counts[:, 0])
        self._residuals = self._compute_residuals()
        self._compute_scores(summary, summary.means - self._residuals / root_counts)

    @property
    def unexplained_fraction(self) -> float:
        """The fraction of the sum of squares between levels that the smooth function leaves."""
        return float((self._residuals**2).sum() / ((self._scaled_means**2).sum() + _TINY))

    def has_dominant_trend(self) -> bool:
        """Return whether adjacent levels are much more alike than distant ones, in any target."""
        from scipy.special import fdtrc  # Imported on demand, to keep the start-up short.

        level_count, term_count = self._basis.shape
        residual_squares = (self._residuals**2).sum(axis=0)
        explained = ((self._scaled_means**2).sum(axis=0) - residual_squares).clip(0)
        mean_square = residual_squares / (level_count - term_count)
        f_ratio = explained / (term_count - 1) / (mean_square + _TINY)
        is_significant = fdtrc(term_count - 1, level_count - term_count, f_ratio) < _TREND_P_VALUE
        has_smooth_trend = is_significant & (explained > self._excess)
        lag_products = (self._residuals[1:] * self._residuals[:-1]).sum(axis=0)
        is_autocorrelated = lag_products > np.maximum(
            self._excess / 2, 3 * residual_squares / np.sqrt(level_count)
        )
        return bool((has_smooth_trend | is_autocorrelated).any())

    def _compute_residuals(self) -> Floats:
        return self._scaled_means - self._basis @ (self._basis.T @ self._scaled_means)

    def _add_best_term(self, root_counts: Floats) -> None:
        """Extend the basis by the step, single level or parabola that removes most lack of fit."""
        level_count, term_count = self._basis.shape
        if level_count - term_count < 2:
            return
        residuals = self._compute_residuals()
        residuals /= np.linalg.norm(residuals, axis=0) + _TINY
        # The candidates are each level alone, a step after each level, and a parabola.
        ranks = np.arange(level_count)
        parabola = (ranks - ranks.mean()) ** 2
        inner_products, projections = (
            np.vstack([part, part.cumsum(axis=0), parabola @ part])
            for part in (root_counts[:, None] * residuals, root_counts[:, None] * self._basis)
        )
        counts = root_counts**2
        norms = np.concatenate([counts, counts.cumsum(), [counts @ parabola**2]])
        remaining_norms = np.maximum(norms - (projections**2).sum(axis=1), 1e-9 * norms)
        kind, rank = divmod(
            ((inner_products**2).sum(axis=1) / remaining_norms).argmax(), level_count
        )
        term = (ranks == rank, ranks <= rank, parabola)[kind]
        self._basis = _orthonormalize_columns(np.column_stack([self._basis, root_counts * term]))

    def _compute_scores(self, summary: LevelSummary, fitted: Floats) -> None:
        products, squared_products = summary.sum_products(fitted)
        squares = np.einsum("kii->ki", products)
        leverage = (self._basis**2).sum(axis=1).clip(max=1)
        is_replicated = summary.unit_counts > 1
        # The expected product of a level's scaled residuals, for each unit of `products`.
        null_factor = (1 - leverage) / (1 - leverage / summary.unit_counts.clip(2)) / summary.counts
        residuals = self._residuals[is_replicated]
        excess = residuals.T @ residuals - np.tensordot(null_factor * is_replicated, products, 1)
        pair_squares = (
            squares[:, :, None] * squares[:, None, :] + products**2 - 2 * squared_products
        )
        factor = is_replicated * (1 - leverage) / summary.counts**2
        variances = factor[:, None, None] * pair_squares.clip(0)
        self.z_scores = _compute_z_scores(excess, variances, 1 - leverage.mean())
        self._excess = np.diag(excess)
        scales = np.sqrt(squares.sum(axis=0)) + _TINY
        self.shifts = excess * np.sqrt(summary.counts.sum()) / np.outer(scales, scales)


def _compute_z_scores(excess: Floats, variances: Floats, residual_fraction: float) -> Floats:
    """Standardize `excess`, and transform it to be approximately normal even with few levels.

    `variances` has each level's contribution to the variance of `excess`, and `residual_fraction`
    is the residual degrees of freedom divided by the number of levels.
    """
    total_variance = variances.sum(axis=0) + _TINY
    ratios = excess / np.sqrt(total_variance)
    fractions = np.einsum("kii->ki", variances / total_variance)
    skewness = np.sqrt(8 / residual_fraction) * (fractions**1.5).sum(axis=0) + 1e-6
    # A covariance is a sum of products of normals: shrink it to allow for its exponential tails.
    degrees = 16 / skewness.max() ** 2
    z_scores = np.sign(ratios) * np.sqrt(degrees * (np.sqrt(1 + 2 * ratios**2 / degrees) - 1))
    # A variance is skewed like a chi-squared variable: use the Wilson-Hilferty transformation.
    cube_root = np.cbrt(1 + np.diag(ratios) * skewness / 2)
    np.fill_diagonal(z_scores, 6 / skewness * (cube_root - 1) + skewness / 6)
    return np.asarray(z_scores)


def _build_terms(values: Floats, include_round_values: bool) -> Floats:
    """Return an intercept and a linear spline of the rank, and optionally terms for heaping."""
    ranks = np.linspace(0, 1, len(values))
    segment_count = int(np.clip(len(values) // _LEVELS_PER_TERM, 1, _MAX_SEGMENTS))
    terms = [np.ones(len(values))]
    terms += [np.maximum(ranks - knot, 0) for knot in np.arange(segment_count) / segment_count]
    if len(values) // _LEVELS_PER_TERM == 2:
        terms[2:] = [ranks**2, ranks**3]  # Two segments can't follow a seasonal cycle.
    if include_round_values and len(values) >= 3 * _LEVELS_PER_TERM:
        terms += [(values % base == 0).astype(np.float64) for base in (5, 10, 100)]
    return np.array(terms).T


def _orthonormalize_columns(matrix: Floats) -> Floats:
    vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(vectors[:, singular_values > 1e-9 * singular_values[0]])


def _sum_by_index(indices: NDArray[np.integer], columns: Floats, weights: Floats) -> Floats:
    return np.array([np.bincount(indices, weights * column) for column in columns.T]).T
