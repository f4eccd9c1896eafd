"""The spline outcome model: runs a chain, re-estimates the noise and collects the draws."""

import numpy as np

from nnci._statistics import Floats
from nnci.hyperparameters import COEFFICIENT_SCALES
from nnci.learners.base import TrainingSample
from nnci.learners.posterior import PosteriorLearner, PosteriorModel
from nnci.learners.splines import hyperparameters
from nnci.learners.splines.chain import Chain
from nnci.learners.splines.draws import Draws
from nnci.learners.splines.noise import Noise, estimate_noise, estimate_tail_noise
from nnci.learners.splines.terms import InputTransformer, Terms, build_arm_contrasts
from nnci.learners.working_response import WorkingResponse


class SplineModel(PosteriorModel):
    """Posterior draws of spline regressions, for each fold and each part of the outcome family."""

    name, part_type = "splines", Draws


class SplineLearner(PosteriorLearner):
    """Bayesian adaptive regression splines."""

    model_type, max_rows = SplineModel, hyperparameters.MAX_TRAINING_ROWS

    def fit_part(self, sample: TrainingSample, link: str, rng: np.random.Generator) -> Draws:
        return fit_splines(sample, link, rng)


def fit_splines(
    rows: TrainingSample,
    link: str,
    rng: np.random.Generator,
    iteration_count: int = hyperparameters.ITERATION_COUNT,
) -> Draws:
    """Sample the posterior of a spline regression of `rows.y` on the covariates and the arm.

    Parameters
    ----------
    rows : TrainingSample
        Training rows with standardized `x`, and weights with mean 1.
    link : {"identity", "log", "logit"}
        The link function.
    rng : numpy.random.Generator
        The source of all randomness.
    iteration_count : int, optional
        The length of the chain, including the burn-in.

    Returns
    -------
    Draws
    """
    transformer = InputTransformer.from_data(rows.x, _compute_treatment_directions(rows))
    inputs, contrasts = transformer.transform(rows.x), build_arm_contrasts(rows.n_arms)
    row_contrasts, coefficient_scale = contrasts[:, rows.arm], COEFFICIENT_SCALES[link]
    intercept_count = min(rows.n_arms + 1, len(contrasts))
    chain = Chain(inputs, row_contrasts, intercept_count, coefficient_scale, rng)
    working, noise, samples = WorkingResponse(rows, link), Noise.make_homoscedastic(rows), []
    for iteration in range(iteration_count):
        residuals = working.compute_residuals()
        is_warm_up = iteration < hyperparameters.NOISE_UPDATE_ITERATIONS[0]
        is_burn_in = iteration < hyperparameters.BURN_IN
        if link != "logit" and is_warm_up:
            # Clip until `noise` is estimated, so that no term is fitted to a single outlier.
            residuals = residuals.clip(*np.quantile(residuals, (0.01, 0.99)))
        elif link != "logit" and iteration in hyperparameters.NOISE_UPDATE_ITERATIONS:
            noise = estimate_noise(rows, working.linear_predictor, residuals, rng)
        target = working.compute_target(
            noise.winsorize(residuals), rows.select_factual(noise.variances)
        )
        if is_warm_up:
            # Otherwise effect terms would absorb confounders that are not yet in the model.
            chain.suppress_effect_terms()
        state = chain.run_iteration(*target, hyperparameters.MOVES_PER_ITERATION, is_burn_in)
        # A step size of 0.5 stabilizes the IRLS weights while the terms change.
        working.update(state.fitted_values, state.sampled_values, 1 if is_warm_up else 0.5)
        if not is_burn_in:
            state.coefficients[0] += working.intercept
            samples.append((state.terms, state.coefficients))
    if noise.inlier_proportion < 1:
        tail_chain = Chain(inputs, row_contrasts, intercept_count, coefficient_scale, rng)
        samples = _add_tail_terms(samples, tail_chain, working, rows, noise.scale)
    return Draws.from_samples(transformer, rows.x, contrasts, samples, link, working.limits)


def _add_tail_terms(
    samples: list[tuple[Terms, Floats]],
    chain: Chain,
    working: WorkingResponse,
    rows: TrainingSample,
    scale: Floats,
) -> list[tuple[Terms, Floats]]:
    """Extend each of `samples` with a sample from `chain`, fitted to the unwinsorized residuals.

    A winsorized fit estimates the mean only if the noise has the same shape in every row and arm.
    `chain` models the difference. Its prior is sparse, so it adds few terms where the shape is
    constant, and its posterior variance covers effects in the tails that are too weak to detect.
    """
    offset, combined = working.linear_predictor - working.intercept, []
    residuals = working.compute_residuals()
    tail_noise = estimate_tail_noise(rows, residuals, scale)
    # Fixed once: clipping the updated residuals at asymmetric limits would make the fit drift.
    excess = residuals - tail_noise.winsorize(residuals)
    for iteration in range(-hyperparameters.BURN_IN, len(samples)):
        residuals = working.compute_residuals() - excess
        target, precisions = working.compute_target(
            residuals, rows.select_factual(tail_noise.variances)
        )
        state = chain.run_iteration(
            target - offset, precisions, hyperparameters.MOVES_PER_ITERATION, greedy=iteration < 0
        )
        working.update(offset + state.fitted_values, offset + state.sampled_values, 0.5)
        if iteration >= 0:
            terms, coefficients = samples[iteration]
            combined.append(
                (np.vstack([terms, state.terms]), np.append(coefficients, state.coefficients))
            )
    return combined


def _compute_treatment_directions(rows: TrainingSample) -> Floats:
    """Return (n_covariates, n_arms - 1) ridge coefficients of the arm indicators on `rows.x`.

    Without these projections as inputs, the sparse prior attributes confounding by many columns to
    the treatment (regularization-induced confounding; Hahn, Murray and Carvalho 2020).
    """
    centered = rows.x - np.average(rows.x, 0, rows.weights)
    weighted, d = centered.T * rows.weights, rows.x.shape[1]
    return np.linalg.solve(
        weighted @ centered + d * np.eye(d), weighted @ rows.treatment_one_hot[:, 1:]
    )
