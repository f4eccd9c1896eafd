"""Covariate balance: standardized mean differences before and after propensity weighting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CovariateModel, CrossFit
from nnci.inference.populations import check_population, solve_effect
from nnci.inference.positivity import check_sample
from nnci.inference.tabular import Record, Tabular

# The conventional limit for a standardized mean difference.
BALANCE_LIMIT = 0.1

_BLOCK_CELLS = 2**15  # A block of this size fits in the CPU cache.


@dataclass(frozen=True, repr=False)
class Balance(Tabular):
    """Each covariate's standardized mean difference, treated minus control.

    The unit is the root of the mean of the arms' variances before weighting.

    Attributes
    ----------
    names : tuple of str
    before : ndarray of shape (d,)
        With the sampling weights alone.
    after : ndarray of shape (d,)
        With the weights of the population's estimate.
    effective_sizes : tuple of two floats
        Each weighted arm's effective number of rows or clusters, the control first.
    """

    names: tuple[str, ...]
    before: Floats
    after: Floats
    effective_sizes: tuple[float, float]

    def to_records(self) -> list[Record]:
        rows = zip(self.names, self.before.tolist(), self.after.tolist(), strict=True)
        return [dict(zip(("covariate", "before", "after"), row, strict=True)) for row in rows]

    @property
    def limit(self) -> float:
        """The largest difference to expect: ``BALANCE_LIMIT``, or more in a small sample."""
        std_error = math.sqrt(sum(1 / max(size, 1) for size in self.effective_sizes))
        critical_value = math.sqrt(2 * math.log(20 * max(len(self.names), 1)))
        return max(BALANCE_LIMIT, std_error * critical_value)

    def argsort_by_imbalance(self) -> NDArray[np.intp]:
        """Return the covariates' indices, in decreasing order of their larger difference."""
        return np.argsort(-np.maximum(np.abs(self.before), np.abs(self.after)), kind="stable")


def balance(
    cross_fit: CrossFit,
    x: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    population: str = "all",
    *,
    arm: Any = None,
    versus: Any = None,
) -> Balance:
    """Compute standardized mean differences among the rows that have an outcome.

    Poor overlap raises no error here, because the balance shows its cause.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    x : array-like of shape (n, d), optional
        Numeric covariates, in the row order of ``cross_fit``. By default, the model's encoded
        covariates, except those that hold category codes.
    names : sequence of str, optional
        The name of each column of ``x``.
    population : str, default "all"
        As in ``average_effect``.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    Balance

    Raises
    ------
    InputError
        If ``x`` or ``names`` is invalid, or neither ``x`` nor ``cross_fit`` has covariates.
    NotEstimableError
        If an arm has too few rows or clusters, or the outcome is constant.
    """
    population = check_population(population)
    if x is None:
        x, encoded_names = _select_numeric_columns(require_covariate_model(cross_fit, "x"))
        names = encoded_names if names is None else names
    x = validate_covariate_matrix(cross_fit, x)
    names = tuple((f"x{j}" for j in range(x.shape[1])) if names is None else names)
    if len(names) != x.shape[1]:
        raise InputError(f"names has {len(names)} entries, but x has {x.shape[1]} columns.")
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    check_sample(comparison)
    solution, observed = solve_effect(comparison, population), comparison.observed
    sampling_weights = comparison.observed_arm_mask.T * comparison.weights
    weights = np.concatenate([sampling_weights, solution.outcome_weights])[:, observed]
    before, after = compute_standardized_differences(x, comparison.indices[observed], weights)
    control_size, treated_size = solution.effective_sizes
    return Balance(names, before, after, (control_size, treated_size))


def compute_standardized_differences(
    x: Floats, row_indices: NDArray[np.intp], weights: Floats
) -> tuple[Floats, Floats]:
    """Compute each column's standardized mean difference before and after an adjustment.

    Parameters
    ----------
    x : ndarray of shape (n, d)
    row_indices : ndarray of shape (m,)
        The rows of ``x`` to use.
    weights : ndarray of shape (4, m)
        The control and treated weights before the adjustment, then both after it.

    Returns
    -------
    before, after : ndarray of shape (d,)
    """
    weights = weights / weights.sum(axis=1, keepdims=True)
    means, second_moments = np.zeros((4, x.shape[1])), np.zeros((2, x.shape[1]))
    block_size = max(_BLOCK_CELLS // max(x.shape[1], 1), 1)
    for start in range(0, len(row_indices), block_size):
        block = slice(start, start + block_size)
        # Shifting by one row avoids cancellation in the variance of a column far from zero.
        shifted = x[row_indices[block]] - x[row_indices[0]]
        means += weights[:, block] @ shifted
        second_moments += weights[:2, block] @ shifted**2
    before, after = standardize_differences(means, (second_moments - means[:2] ** 2).mean(axis=0))
    return before, after


def standardize_differences(means: Floats, within_variance: Floats) -> Floats:
    """Return (2, d) differences from two arms' (4, d) means, before and then after weighting."""
    # A column that is constant within each arm is scaled by its between-arm variance instead.
    between_variance = ((means[1] - means[0]) / 2) ** 2
    is_varying = within_variance > 1e-9 * between_variance
    sd = np.sqrt(np.where(is_varying, within_variance, between_variance))
    return (means[1::2] - means[::2]) / np.where(sd > 0, sd, 1)


def validate_covariate_matrix(cross_fit: CrossFit, x: ArrayLike) -> Floats:
    """Return ``x`` as a finite float64 matrix with a row for each row of ``cross_fit``."""
    matrix = np.asarray(x, dtype=np.float64)
    if matrix.ndim != 2 or len(matrix) != len(cross_fit.y):
        raise InputError(f"x must have shape ({len(cross_fit.y)}, columns), not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise InputError("x has missing or infinite values. Omit x to use the encoded covariates.")
    return matrix


def require_covariate_model(cross_fit: CrossFit, parameter: str) -> CovariateModel:
    """Return the ``covariate_model`` that supplies the default for ``parameter``, or raise."""
    if cross_fit.covariate_model is None:
        raise InputError(
            f"{parameter} is required, because cross_fit has no covariate_model. Pass "
            f"{parameter}=, or use the result of model.cross_fit()."
        )
    return cross_fit.covariate_model


def _select_numeric_columns(model: CovariateModel) -> tuple[Floats, list[str]]:
    """Return the encoded columns whose mean is meaningful, and their names."""
    columns = np.flatnonzero(~model.encoder.category_code_mask)
    x = model.x[:, columns] if model.encoder.category_code_mask.any() else model.x
    return x, [model.encoder.names[j] for j in columns]
