"""Models of heteroscedastic, heavy-tailed noise: each row's scale, and limits for winsorizing."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.hyperparameters import COEFFICIENT_SCALES, MAX_SUBSAMPLE_ROWS
from nnci.learners.base import TrainingSample
from nnci.learners.splines import hyperparameters
from nnci.learners.splines.chain import Chain
from nnci.learners.splines.draws import Draws
from nnci.learners.splines.terms import InputTransformer
from nnci.neighbors import NeighborIndex


@dataclass(frozen=True)
class NoiseScale:
    """Predicts a row's noise scale, relative to the geometric mean over the training rows.

    Attributes
    ----------
    log_scale_models : tuple of Draws
        Models of the log scale. Their inputs are the covariates and the predicted outcome.
    prediction_sd : float
        The standard deviation by which the predicted outcome is divided.
    """

    log_scale_models: tuple[Draws, ...]
    prediction_sd: float

    def __call__(self, x: Floats, predictions: Floats) -> Floats:
        """Return the (n_rows,) scales for standardized covariates `x` and outcome `predictions`."""
        inputs = np.column_stack([x, predictions / self.prediction_sd])
        return np.exp(
            np.concatenate([model(inputs) for model in self.log_scale_models]).mean(axis=0)[0]
        )


@dataclass(frozen=True)
class Noise:
    """The estimated noise of the training rows.

    Attributes
    ----------
    scale : ndarray of shape (n_rows,)
        Each row's relative noise scale.
    variances : ndarray of shape (n_rows, n_arms)
        The variances of the winsorized residuals, up to a common factor.
    lower, upper : float
        Residuals are winsorized at these multiples of `scale`.
    inlier_proportion : float
        The divisor of the clipped residuals: the proportion of rows between the limits, or 1.
    shift : float
        The multiple of `scale` that is added to restore the mean of the residuals.
    model : NoiseScale or None
        Predicts `scale` for new rows.
    """

    scale: Floats
    variances: Floats
    lower: float = -np.inf
    upper: float = np.inf
    inlier_proportion: float = 1.0
    shift: float = 0.0
    model: Any = None

    @classmethod
    def make_homoscedastic(cls, rows: TrainingSample) -> Self:
        """Return noise with unit variance for all of `rows`, and no winsorizing."""
        return cls(np.ones(len(rows)), np.ones((len(rows), rows.n_arms)))

    def winsorize(self, residuals: Floats) -> Floats:
        """Return Huber's pseudo-residuals, whose mean has slope 1 in a shift of `residuals`."""
        clipped = residuals.clip(self.lower * self.scale, self.upper * self.scale)
        return clipped / self.inlier_proportion + self.shift * self.scale


def estimate_noise(
    rows: TrainingSample,
    predictions: Floats,
    residuals: Floats,
    rng: np.random.Generator,
    fold: Any = None,
) -> Noise:
    """Estimate each row's noise scale and variance, and the limits for winsorizing.

    Parameters
    ----------
    rows : TrainingSample
        Training rows with standardized `x`.
    predictions : ndarray of shape (n_rows,)
        Predicted outcomes, on any scale. The noise often increases with them.
    residuals : ndarray of shape (n_rows,)
        The residuals of the outcome model.
    rng : numpy.random.Generator
        Drives the chains of the log-scale models.
    fold : ndarray of shape (n_rows,), optional
        Fold indices, to cross-fit the scale. Without them, a large residual slightly reduces its
        own row's weight, which biases a weighted mean if the noise is skewed.

    Returns
    -------
    Noise
    """
    scale, model = _fit_scale(rows, predictions, residuals, rng, fold)
    noise = replace(Noise.make_homoscedastic(rows), scale=scale, model=model)
    max_frequency = np.unique(rows.y, return_counts=True)[1].max()
    if max_frequency <= hyperparameters.MAX_POINT_MASS * len(rows):
        noise = _select_winsorizing_limits(noise, residuals, rows)
    squares = (noise.winsorize(residuals) / scale) ** 2
    variance_ratios = _estimate_variance_ratios(
        np.log(scale), squares / (squares.mean() or 1), rows
    )
    return replace(noise, variances=scale[:, None] ** 2 * variance_ratios)


def estimate_tail_noise(rows: TrainingSample, residuals: Floats, scale: Floats) -> Noise:
    """Estimate the noise for a least-squares fit that keeps the tails of `residuals`.

    Only the `MAX_CLIPPED_ROWS` most extreme rows in each tail are winsorized. That count is fixed,
    so the bias vanishes as the sample grows.

    Parameters
    ----------
    rows : TrainingSample
        Training rows.
    residuals : ndarray of shape (n_rows,)
        The residuals of the outcome model.
    scale : ndarray of shape (n_rows,)
        The scale of typical residuals. Rare large residuals need not be proportional to it.

    Returns
    -------
    Noise
        Its scale is `scale ** exponent`, for the exponent in [0, 1] of highest Gaussian likelihood.
    """
    clipped_count, candidates = min(hyperparameters.MAX_CLIPPED_ROWS, len(rows) // 20), []
    for exponent in np.linspace(0, 1, 5):
        deviation = scale**exponent
        standardized = residuals / deviation
        lower, upper = np.sort(standardized)[[clipped_count, -1 - clipped_count]]
        clipped = standardized.clip(lower, upper)
        loss = np.log(clipped.var() + 1e-300) + 2 * np.log(deviation).mean()
        shift = float(np.average(standardized - clipped, weights=rows.weights))
        variances = np.tile(deviation[:, None] ** 2, rows.n_arms)
        candidates.append((loss, Noise(deviation, variances, lower, upper, shift=shift)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _fit_scale(
    rows: TrainingSample,
    predictions: Floats,
    residuals: Floats,
    rng: np.random.Generator,
    fold: Any,
) -> tuple[Floats, NoiseScale]:
    """Return the scales of `rows`, cross-fitted if `fold` is given, and the model for new rows."""
    prediction_sd, all_rows = float(predictions.std() or 1), np.ones(len(rows), bool)
    models, scale = [], np.empty(len(rows))
    for fold_mask in [all_rows] if fold is None else fold == np.unique(fold)[:, None]:
        training = np.flatnonzero(all_rows if fold is None else ~fold_mask)
        training = training[:: len(training) // hyperparameters.MAX_TRAINING_ROWS + 1]
        inputs = np.column_stack([rows.x[training], predictions[training] / prediction_sd])
        models.append(_fit_log_scale(inputs, residuals[training], rows.weights[training], rng))
        model = NoiseScale((models[-1],), prediction_sd)
        scale[fold_mask] = apply_in_blocks(
            model, rows.x[fold_mask], predictions[fold_mask], block_size=4096
        )
    return scale, NoiseScale(tuple(models), prediction_sd)


def _fit_log_scale(
    x: Floats, residuals: Floats, weights: Floats, rng: np.random.Generator
) -> Draws:
    """Fit a log-link model of `abs(residuals)`, which is more robust than one of their squares."""
    transformer, limits = InputTransformer.from_data(x), hyperparameters.LOG_SCALE_LIMITS
    contrasts, coefficient_scale = np.ones((1, len(x))), COEFFICIENT_SCALES["log"]
    chain = Chain(transformer.transform(x), contrasts, 1, coefficient_scale, rng)
    magnitudes, log_scale, states = np.abs(residuals) + 1e-12, np.zeros(len(x)), []
    for _ in range(hyperparameters.NOISE_ITERATION_COUNT):
        ratios = magnitudes / np.exp(log_scale)
        ratios /= np.average(ratios, weights=weights)
        ratios = np.minimum(ratios, hyperparameters.MAX_RESIDUAL_RATIO)
        ratios /= np.average(ratios, weights=weights)
        precisions = weights * weights.sum() / (weights @ weights) / max(ratios.var(), 0.1)
        target, move_count = log_scale + ratios - 1, hyperparameters.NOISE_MOVES_PER_ITERATION
        states.append(chain.run_iteration(target, precisions, move_count, greedy=True))
        retained_states = states[len(states) // 2 :]
        log_scale = np.mean([state.fitted_values for state in retained_states], axis=0)
        center = log_scale.mean()
        log_scale = (log_scale - center).clip(*limits)
    for state in retained_states:
        state.mean_coefficients[0] -= center
    samples = [(state.terms, state.mean_coefficients) for state in retained_states]
    return Draws.from_samples(transformer, x, np.ones((1, 1)), samples, "identity", limits)


def _select_winsorizing_limits(noise: Noise, residuals: Floats, rows: TrainingSample) -> Noise:
    """Return `noise` with the limits of least asymptotic variance, if they reduce it enough.

    Outliers that depend on the arm may be a misfit that the chain has yet to correct, such as a
    discontinuity in a confounder. Winsorizing would impede that, so `noise` is then unchanged.
    """
    standardized, row_count = residuals / noise.scale, len(residuals)
    tail_counts = np.round(np.array(hyperparameters.WINSORIZED_PROPORTIONS) * row_count).astype(int)
    sorted_residuals, candidates = np.sort(standardized), []
    for lower_count, upper_count in product(tail_counts, repeat=2):
        lower, upper = sorted_residuals[lower_count], sorted_residuals[-1 - upper_count]
        proportion = 1 - (lower_count + upper_count) / row_count
        variance = sorted_residuals.clip(lower, upper).var() / proportion**2
        candidates.append((variance, lower, upper, proportion))
    variance, lower, upper, proportion = min(candidates)
    if not variance < hyperparameters.MAX_WINSORIZED_VARIANCE_RATIO * standardized.var():
        return noise
    excess = standardized - standardized.clip(lower, upper) / proportion
    shift = float(np.average(excess, weights=rows.weights))
    if _detect_arm_dependence(excess - shift, rows):
        return noise
    return replace(noise, lower=lower, upper=upper, inlier_proportion=proportion, shift=shift)


def _detect_arm_dependence(centered_values: Floats, rows: TrainingSample) -> bool:
    """Run Bonferroni-corrected score tests of `centered_values` on the arm and its interactions."""
    one_hot, x = rows.treatment_one_hot, rows.x - rows.x.mean(axis=0)
    scores = (one_hot - np.average(one_hot, 0, rows.weights)).T * rows.weights * centered_values

    def is_significant(design: Floats, test_count: int) -> bool:
        level = hyperparameters.ARM_DEPENDENCE_LEVEL / 2 / ((rows.n_arms - 1) * test_count)
        standard_errors = np.sqrt(scores**2 @ design**2)
        return bool((np.abs(scores @ design) > -ndtri(level) * standard_errors).any())

    thresholds = np.quantile(x[:: len(x) // MAX_SUBSAMPLE_ROWS + 1], (0.125, 0.5, 0.875), axis=0)
    designs = [x, np.abs(x), *(x > threshold for threshold in thresholds)]
    return is_significant(np.ones((len(x), 1)), 1) or any(
        is_significant(design - design.mean(axis=0), len(designs) * x.shape[1])
        for design in designs
    )


def _estimate_variance_ratios(log_scale: Floats, squares: Floats, rows: TrainingSample) -> Floats:
    """Return (n_rows, n_arms) shrunken means of `squares` over each arm's neighbors in `log_scale`.

    `squares` are squared standardized residuals with mean 1, so the results are variance ratios.
    """
    treatment_one_hot = rows.treatment_one_hot
    arm_sizes = treatment_one_hot.sum(axis=0)
    k = min(int(arm_sizes.min()) // 4, hyperparameters.NOISE_NEIGHBOR_COUNT)
    if k < 5:
        return np.ones(treatment_one_hot.shape)
    points, arms = log_scale[:, None].round(2), range(rows.n_arms)
    index = NeighborIndex(points, squares, treatment=rows.arm, arms=arms, k=k, n_threads=1)
    local_log_ratios = np.log(index.outcomes() + 1e-3)
    local_log_ratios -= local_log_ratios.mean(axis=0)
    arm_means = squares @ treatment_one_hot / arm_sizes + 1e-3
    # By the delta method, the log of a mean of m `squares` has variance `squared_cv / m`.
    squared_cv = np.array([squares[mask].var() for mask in treatment_one_hot.T]) / arm_means**2
    arm_log_ratios = np.log(arm_means)
    arm_log_ratios *= _compute_shrinkage_factor(arm_log_ratios**2, squared_cv / arm_sizes)
    local_log_ratios *= _compute_shrinkage_factor(local_log_ratios.var(axis=0), squared_cv / k)
    return np.exp(arm_log_ratios + local_log_ratios)


def _compute_shrinkage_factor(mean_square: Floats, sampling_variance: Floats) -> Floats:
    """Return a positive-part James-Stein factor, with twice the usual `sampling_variance`."""
    return np.maximum(1 - 2 * sampling_variance / (mean_square + 1e-12), 0)
