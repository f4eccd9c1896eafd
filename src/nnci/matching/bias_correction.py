"""Abadie and Imbens's (2011) regression bias correction, and an estimate of its residual bias."""

from typing import NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import NotEstimableError
from nnci.inference.sampling_units import MIN_UNITS, center_by_code
from nnci.inputs.encoder import MAX_INDICATORS
from nnci.matching.distances import compute_gram_matrix, compute_whitening_matrix
from nnci.matching.sample import MatchedSample
from nnci.neighbors.checks import ARM_NAMES
from nnci.neighbors.points import Codes

_MIN_ROWS_PER_COEFFICIENT = 3  # With fewer matches, the quadratic terms are omitted.


class Correction(NamedTuple):
    """The outcome regressions among the matches of each focal arm.

    Attributes
    ----------
    adjustment : ndarray of shape (n_rows,)
        The amount added to the mean outcome of each focal row's matches.
    fitted : ndarray of shape (n_rows,)
        Each row's prediction from its own arm's regression, up to a constant.
    implied_weights : ndarray of shape (n_rows,)
        The additional weight that each row's outcome has in the estimate through the slopes.
    residuals : ndarray of shape (n_rows,)
        The residuals of the matches, and 0 for other rows.
    slopes : list of ndarray
        The coefficients of each regression.
    """

    adjustment: Floats
    fitted: Floats
    implied_weights: Floats
    residuals: Floats
    slopes: list[Floats]


def fit_linear_correction(
    sample: MatchedSample, y: Floats, prefer_fixed_effects: bool
) -> Correction:
    """Regress `y` on the covariates among the matches.

    The regression has stratum fixed effects if `prefer_fixed_effects` is set or the strata are too
    many for indicators, provided that enough residual degrees of freedom remain.
    """
    strata, min_degrees = sample.strata, sample.standardized.shape[1] + MIN_UNITS
    has_fixed_effects = (prefer_fixed_effects or int(strata.max()) >= MAX_INDICATORS) and all(
        len(indices) - len(np.unique(strata[indices])) >= min_degrees
        for indices in sample.match_indices
    )
    return _fit_regressions(sample, y, np.arange(len(y)), sample.standardized, has_fixed_effects)


def estimate_residual_bias(
    sample: MatchedSample, y: Floats, linear: Correction
) -> tuple[float, float]:
    """Return the estimate's change with quadratic terms and fixed effects, and its standard error.

    Matches are nearer to the covariate mean than their focal rows, so curvature in the outcome
    causes a bias that the `linear` correction doesn't remove.
    """
    indices, focal_weights = np.flatnonzero(sample.weights > 0), sample.pairing.focal_weights
    design = _build_quadratic_design(sample, indices, linear.slopes)
    flexible = _fit_regressions(sample, y, indices, design, bool(sample.strata.any()))
    changes = (2.0 * sample.data.arm - 1) * (linear.adjustment - flexible.adjustment)
    bias = focal_weights @ changes / sample.matched_count
    variance = (flexible.implied_weights - linear.implied_weights) ** 2 @ flexible.residuals**2
    variance += focal_weights @ (changes - bias) ** 2
    return float(bias), float(np.sqrt(variance) / sample.matched_count)


def _build_quadratic_design(sample: MatchedSample, indices: Codes, slopes: list[Floats]) -> Floats:
    """Return the covariates of rows `indices`, and their squares if there are enough matches."""
    continuous, linear_count = np.flatnonzero(sample.continuous_mask), sample.standardized.shape[1]
    square_count = len(continuous) + len(slopes)
    min_match_count = min(map(len, sample.match_indices))
    square_count *= min_match_count >= _MIN_ROWS_PER_COEFFICIENT * (linear_count + square_count)
    columns = np.empty((linear_count + square_count, len(indices)))
    linear, squares = columns[:linear_count], columns[linear_count:]
    sample.standardized.T.take(indices, axis=1, out=linear, mode="clip")  # "clip" is unbuffered.
    if square_count:
        linear.take(continuous, axis=0, out=squares[: len(continuous)], mode="clip")
        # The squared linear predictor approximates the interactions, as in Ramsey's RESET test.
        for column, arm_slopes in zip(squares[len(continuous) :], slopes, strict=True):
            column[:] = arm_slopes @ linear / (np.linalg.norm(arm_slopes) or 1)
        squares **= 2
    return columns.T


def _fit_regressions(
    sample: MatchedSample, y: Floats, indices: Codes, design: Floats, has_fixed_effects: bool
) -> Correction:
    """Fit one regression for each focal arm, weighted by the match weights.

    `design` contains the rows `indices`, which include every row of positive weight.
    """
    pairing, all_slopes = sample.pairing, []
    adjustment, fitted, implied_weights, residuals, predicted = np.zeros((5, len(y)))
    for arm, matches in zip(sample.settings.focal_arms, sample.match_indices, strict=True):
        is_focal, match_weights = sample.arm_masks[arm], pairing.match_weights[matches]
        weights = match_weights / match_weights.sum()
        design_rows = np.flatnonzero(pairing.match_weights[indices] * ~is_focal[indices])
        centered = design.T.take(design_rows, axis=1).T
        match_mean = weights @ centered
        centered -= match_mean
        outcome = y[matches] - weights @ y[matches]
        if has_fixed_effects:
            for column in (*centered.T, outcome):
                column[:] = center_by_code(sample.strata[matches], column, weights)
        # One factorization of the Gram matrix gives both the slopes and the implied weights.
        whitening = compute_whitening_matrix(compute_gram_matrix(centered, weights))
        slopes = whitening @ (whitening.T @ (centered.T @ (weights * outcome)))
        predicted[indices] = design @ slopes
        adjustment += is_focal * (predicted - pairing.matrix.compute_means(predicted))
        fitted += ~is_focal * predicted
        focal_weights = (pairing.focal_weights * is_focal)[indices]
        mean_difference = focal_weights @ design / focal_weights.sum() - match_mean
        direction = whitening @ (whitening.T @ mean_difference)
        implied_weights[matches] = match_weights * (centered @ direction)
        residuals[matches] = outcome - centered @ slopes
        all_slopes.append(slopes)
    return Correction(adjustment, fitted, implied_weights, residuals, all_slopes)


def check_regression_size(sample: MatchedSample) -> None:
    """Raise `NotEstimableError` if the matches leave under `MIN_UNITS` degrees of freedom."""
    for arm, matches in zip(sample.settings.focal_arms, sample.match_indices, strict=True):
        if len(matches) >= sample.standardized.shape[1] + MIN_UNITS:
            continue
        design = sample.standardized[matches]
        if len(matches) < np.linalg.matrix_rank(design - design[:1]) + MIN_UNITS:
            raise NotEstimableError(
                f"Too few {ARM_NAMES[1 - arm]} rows are matches for a regression on these "
                "covariates. Increase k, use fewer covariates, or pass bias_correction=False "
                "(--no-bias-correction)."
            )
