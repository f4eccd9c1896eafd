"""The propensity score model: a logistic regression of the treatment on the covariates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from nnci._statistics import Floats
from nnci.matching.distances import compute_gram_matrix, compute_whitening_matrix

_MAX_ITERATIONS = 100
_HESSIAN_UPDATE_THRESHOLD = 1e-3  # The Hessian is reused after a smaller change in the logits.
_STEP_TOLERANCE = 1e-9
# Under separation, the smallest eigenvalue of the Hessian falls by a factor of e in each iteration.
_MIN_MEAN_INFORMATION = 1e-9


class PropensityFit(NamedTuple):
    """The logits of the propensity scores.

    Attributes
    ----------
    logits : ndarray of shape (n_rows,)
        Each row's log odds of treatment.
    is_penalized : bool
        Whether the likelihood has no maximum, so that `logits` come from Firth's penalized fit.
    is_completely_separated : bool
        Whether a linear combination of the covariates classifies every row's arm correctly.
    """

    logits: Floats
    is_penalized: bool = False
    is_completely_separated: bool = False


def build_orthogonal_basis(standardized: Floats) -> Floats:
    """Return an intercept and an orthogonal basis of the covariates, each with mean square 1."""
    transform = compute_whitening_matrix(standardized.T @ standardized / len(standardized))
    columns = np.empty((1 + transform.shape[1], len(standardized)))
    columns[0] = 1
    np.matmul(transform.T, standardized.T, out=columns[1:])
    return columns.T


def fit_propensity(standardized: Floats, is_treated: NDArray[np.bool_]) -> PropensityFit:
    """Fit by maximum likelihood, or under separation by Firth's (1993) penalized likelihood."""
    basis = build_orthogonal_basis(standardized)
    logits, has_converged = _run_newton(basis, is_treated, use_firth=False)
    if has_converged:
        return PropensityFit(logits)
    is_complete = bool(logits[is_treated].min() > logits[~is_treated].max() + 1)
    return PropensityFit(_run_newton(basis, is_treated, use_firth=True)[0], True, is_complete)


def _run_newton(
    basis: Floats, is_treated: NDArray[np.bool_], *, use_firth: bool
) -> tuple[Floats, bool]:
    """Return the logits from Newton's method with step halving, and whether it converged."""
    row_count, prevalence = len(basis), is_treated.mean()
    logits = np.full(row_count, np.log(prevalence / (1 - prevalence)))
    successes, trials = is_treated.astype(np.float64), np.ones(row_count)
    # The basis is orthogonal, so the initial Hessian is a multiple of the identity.
    hessian, step_size = np.eye(basis.shape[1]) * row_count * prevalence * (1 - prevalence), 0.0
    for _ in range(_MAX_ITERATIONS):
        probability = expit(logits)
        variance = probability * (1 - probability)
        if step_size > _HESSIAN_UPDATE_THRESHOLD or use_firth:
            hessian = compute_gram_matrix(basis, variance)
        if use_firth:
            # The penalty adds half of each row's leverage as a success, and half as a failure.
            inverse_hessian = np.linalg.pinv(hessian, hermitian=True)
            leverage = variance * np.einsum("ij,ij->i", basis @ inverse_hessian, basis)
            successes, trials = is_treated + leverage / 2, 1 + leverage
            hessian = compute_gram_matrix(basis, variance * trials)
        elif np.linalg.eigvalsh(hessian)[0] < _MIN_MEAN_INFORMATION * row_count:
            break
        gradient = basis.T @ (successes - trials * probability)
        step = basis @ np.linalg.lstsq(hessian, gradient)[0]
        step_size = np.abs(step).max()
        if step_size < _STEP_TOLERANCE:
            return logits + step, True
        # A step that changes no logit by more than 1 always increases the likelihood.
        previous = _compute_log_likelihood(logits, successes, trials) if step_size > 1 else 0
        while (
            step_size > 1 and _compute_log_likelihood(logits + step, successes, trials) < previous
        ):
            step, step_size = step / 2, step_size / 2
        logits += step
    return logits, False


def _compute_log_likelihood(logits: Floats, successes: Floats, trials: Floats) -> float:
    log_failure_probability = np.minimum(-logits, 0) - np.log1p(np.exp(-np.abs(logits)))
    return float(successes @ logits + trials @ log_failure_probability)
