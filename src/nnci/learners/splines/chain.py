"""Reversible-jump MCMC over sums of spline terms (Denison, Mallick and Smith 1998).

The prior is hierarchical. The chain also updates the number of terms, the frequencies of columns,
shapes, contrasts and interactions, and the scale of the coefficients.
"""

from typing import Any, NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.learners.posterior import compute_gaussian_posterior
from nnci.learners.splines import _splines, hyperparameters
from nnci.learners.splines._splines import Move, Shape
from nnci.learners.splines.proposals import ProposalGenerator
from nnci.learners.splines.terms import (
    COLUMNS,
    CONTRAST,
    KNOT_COUNT,
    KNOT_INDICES,
    SHAPES,
    TERM_WIDTH,
    SplineInputs,
    Terms,
)

# The acceptance ratio assumes that BIRTH and DEATH are equally likely. The rest affect only mixing.
_MOVE_PROBABILITIES = {
    Move.BIRTH: 0.3,
    Move.DEATH: 0.3,
    Move.SHIFT_KNOT: 0.1,
    Move.CHANGE_SHAPE: 0.12,
    Move.CHANGE_FACTOR: 0.13,
    Move.CHANGE_CONTRAST: 0.05,
}
# The four sigmoid shapes are similar, so each has half the prior weight of another shape.
_SHAPE_PRIOR = np.where(np.arange(len(Shape)) >= Shape.STEEP_UP, 0.5, 1.0)
_SHAPE_PRIOR[[Shape.ABSENT, Shape.LINEAR]] = 0, hyperparameters.LINEAR_SHAPE_ODDS
_SHAPE_PRIOR /= _SHAPE_PRIOR.sum()
_MAX_NEW_TERMS_PER_ITERATION = 24


class ChainState(NamedTuple):
    """The chain's state after one iteration.

    Attributes
    ----------
    terms : ndarray of shape (n_terms, TERM_WIDTH)
    coefficients, mean_coefficients : ndarray of shape (n_terms,)
        A posterior draw and the posterior mean, both given `terms`.
    sampled_values, fitted_values : ndarray of shape (n_rows,)
        The training rows' predictions from `coefficients` and from `mean_coefficients`.
    """

    terms: Terms
    coefficients: Floats
    mean_coefficients: Floats
    sampled_values: Floats
    fitted_values: Floats


class Chain:
    """A Markov chain over the terms of a Gaussian regression, and their coefficients.

    Parameters
    ----------
    inputs : SplineInputs
        The training rows.
    contrasts : ndarray of shape (n_contrasts, n_rows)
        Each contrast at each row's arm. The first is all ones.
    intercept_count : int
        The first `intercept_count` contrasts each have a constant term, which is never removed.
    coefficient_scale : float
        The prior scale of a coefficient.
    rng : numpy.random.Generator
        The source of all randomness.
    """

    def __init__(
        self,
        inputs: SplineInputs,
        contrasts: Floats,
        intercept_count: int,
        coefficient_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self._inputs, self._rng, self._intercept_count = inputs, rng, intercept_count
        self._contrasts = np.ascontiguousarray(contrasts)
        self._proposal_generator = ProposalGenerator(inputs)
        self._terms = np.zeros((intercept_count, TERM_WIDTH), np.int32)
        self._terms[:, CONTRAST] = np.arange(intercept_count)
        self._prior_squared_scale = self._squared_scale = coefficient_scale**2
        intercept_scale = hyperparameters.INTERCEPT_SCALE_FACTOR * coefficient_scale
        self._prior_variances = np.full(intercept_count, intercept_scale**2)
        self._prior_variances[0] = (100 * coefficient_scale) ** 2
        # The Poisson rates of main-effect terms and of treatment-effect terms.
        self._term_rates = np.array(hyperparameters.EXPECTED_TERM_COUNTS, float)

    def run_iteration(
        self, target: Floats, precisions: Floats, move_count: int, greedy: bool
    ) -> ChainState:
        """Attempt reversible-jump moves, then sample the coefficients and the hyperparameters.

        Parameters
        ----------
        target, precisions : ndarray of shape (n_rows,)
            The response, and the inverse variances of its Gaussian noise.
        move_count : int
            The number of moves to attempt.
        greedy : bool
            Whether to try greedy proposals first. They break detailed balance, so they are valid
            only during burn-in.

        Returns
        -------
        ChainState
        """
        root_precisions = np.sqrt(precisions)
        weighted_target = target * root_precisions
        basis = self._update_terms(weighted_target, root_precisions, move_count, greedy)
        mean, covariance_root = self._compute_posterior(basis, weighted_target)
        coefficients = mean + covariance_root @ self._rng.normal(size=len(mean))
        self._sample_hyperparameters(coefficients)
        sampled_values, fitted_values = np.stack([coefficients, mean]) @ basis / root_precisions
        return ChainState(self._terms, coefficients, mean, sampled_values, fitted_values)

    def suppress_effect_terms(self) -> None:
        """Prevent births of treatment-effect terms during the next iteration."""
        self._term_rates[1] = 1e-300

    def _update_terms(
        self, weighted_target: Floats, root_precisions: Floats, move_count: int, greedy: bool
    ) -> Floats:
        """Attempt the moves, and return the resulting terms' weighted (n_terms, n_rows) basis."""
        rng, size, contrasts = self._rng, len(self._terms), self._contrasts * root_precisions
        capacity = min(
            size + _MAX_NEW_TERMS_PER_ITERATION, hyperparameters.MAX_TERMS + self._intercept_count
        )
        terms, variances = np.zeros((capacity, TERM_WIDTH), np.int32), np.zeros(capacity)
        terms[:size], variances[:size] = self._terms, self._prior_variances
        basis = np.empty((capacity, len(weighted_target)))
        factor_products = _splines.compute_factor_products(*self._inputs, self._terms)
        np.multiply(factor_products, contrasts[self._terms[:, CONTRAST]], out=basis[:size])
        mean, covariance = np.zeros(capacity), np.zeros((capacity, capacity))
        mean[:size], covariance_root = self._compute_posterior(basis[:size], weighted_target)
        covariance[:size, :size] = covariance_root @ covariance_root.T

        arrays = (terms, variances, basis, mean, covariance, contrasts, weighted_target)
        posterior = _splines.Posterior(self._inputs, *arrays, self._intercept_count, size)
        if greedy:
            residuals = weighted_target - mean[:size] @ basis[:size]
            proposals, log_threshold = self._proposal_generator.propose_terms(
                self._terms, factor_products, contrasts, residuals, rng
            )
            moves = np.full(len(proposals), Move.GREEDY_BIRTH)
            self._attempt_moves(posterior, moves, proposals, np.full(len(moves), log_threshold))
        move_indices = self._sample_categorical([*_MOVE_PROBABILITIES.values()], move_count)
        moves = np.array([*_MOVE_PROBABILITIES])[move_indices]
        proposals = self._sample_proposals(moves)
        self._attempt_moves(posterior, moves, proposals, -rng.exponential(size=move_count))

        self._terms, self._prior_variances = terms[: posterior.size], variances[: posterior.size]
        return basis[: posterior.size]

    def _compute_posterior(self, basis: Floats, weighted_target: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients' posterior mean, and a square root of their covariance."""
        return compute_gaussian_posterior(
            basis @ basis.T, basis @ weighted_target, self._prior_variances
        )

    def _attempt_moves(
        self, posterior: _splines.Posterior, moves: Any, proposals: Terms, log_thresholds: Floats
    ) -> None:
        """Sample each move's prior variance and uniform variates, and run the compiled loop."""
        degrees = hyperparameters.COEFFICIENT_DEGREES_OF_FREEDOM
        variances = degrees * self._squared_scale / self._rng.chisquare(degrees, len(moves))
        uniforms = self._rng.random((len(moves), 3))
        posterior.attempt_moves(
            moves.astype(np.int32), proposals, variances, uniforms, log_thresholds, self._term_rates
        )

    def _sample_hyperparameters(self, coefficients: Floats) -> None:
        """Gibbs-sample the prior variances, their common scale and the Poisson rates.

        The t and Cauchy priors are scale mixtures of normals. The squared scale and the rates have
        exponential priors.
        """
        rng, start = self._rng, self._intercept_count
        degrees = hyperparameters.COEFFICIENT_DEGREES_OF_FREEDOM
        intercept_squares, squares = coefficients[1:start] ** 2, coefficients[start:] ** 2
        intercept_squares += hyperparameters.INTERCEPT_SCALE_FACTOR**2 * self._prior_squared_scale
        self._prior_variances[1:start] = intercept_squares / rng.chisquare(2, start - 1)
        chi_squares = rng.chisquare(degrees + 1, len(squares))
        variances = (degrees * self._squared_scale + squares) / chi_squares
        self._prior_variances[start:] = variances

        gamma_rate = 1 / self._prior_squared_scale + degrees / 2 * np.sum(1 / variances)
        self._squared_scale = rng.gamma(1 + degrees / 2 * len(squares)) / gamma_rate

        term_counts = np.bincount(self._terms[start:, CONTRAST] > 0, minlength=2)
        gamma_rates = 1 + 1 / np.array(hyperparameters.EXPECTED_TERM_COUNTS)
        self._term_rates = rng.gamma(1 + term_counts) / gamma_rates + 1e-9

    def _sample_proposals(self, moves: Any) -> Terms:
        """Sample one term for each of `moves`, from the prior given the current terms.

        For `SHIFT_KNOT`, the knot indices hold an offset. For `CHANGE_FACTOR`, the term may have
        no factors, which proposes a deletion.
        """
        rng, count, terms = self._rng, len(moves), self._terms[self._intercept_count :]
        is_present = terms[:, SHAPES] > 0
        columns, shapes = terms[:, COLUMNS][is_present], terms[:, SHAPES][is_present]
        shapes = shapes[self._inputs.is_binary[columns] == 0]
        column_count, contrast_count = len(self._inputs.x), len(self._contrasts)
        column_prior = hyperparameters.COLUMN_CONCENTRATION / column_count
        shape_prior = hyperparameters.SHAPE_CONCENTRATION * _SHAPE_PRIOR
        column_weights = np.bincount(columns, minlength=column_count) + column_prior
        shape_weights = np.bincount(shapes, minlength=len(Shape)) + shape_prior

        # The odds that a factor is present increase with the number of second and third factors.
        extra_factor_count = len(columns) - len(terms)
        odds = min(
            (extra_factor_count + 1) / (len(terms) + hyperparameters.TERMS_PER_INTERACTION), 1
        )
        factor_counts = 1 + self._sample_categorical([3 * odds, 3 * odds**2, odds**3], count)
        factor_counts[(moves == Move.CHANGE_FACTOR) & (rng.random(count) * (1 + odds) > odds)] = 0

        proposals = np.zeros((count, TERM_WIDTH), np.int32)
        proposals[:, COLUMNS] = self._sample_categorical(column_weights, (count, 3))
        proposals[:, SHAPES] = self._sample_categorical(shape_weights, (count, 3))
        proposals[:, SHAPES] *= np.arange(3) < factor_counts[:, None]
        distances = np.ceil((KNOT_COUNT / 4) ** rng.uniform(-0.15, 1, count))
        offsets = (distances * rng.choice([-1, 1], count))[:, None]
        indices = rng.integers(KNOT_COUNT, size=(count, 3))
        proposals[:, KNOT_INDICES] = np.where((moves == Move.SHIFT_KNOT)[:, None], offsets, indices)
        if contrast_count > 1:
            frequencies = np.bincount(terms[:, CONTRAST], minlength=contrast_count)[1:]
            weights = frequencies + hyperparameters.CONTRAST_CONCENTRATION / len(frequencies)
            effect_contrasts = 1 + self._sample_categorical(weights, count)
            proposals[:, CONTRAST] = effect_contrasts * (rng.random(count) < 0.5)
        return proposals

    def _sample_categorical(self, weights: Any, size: Any) -> Any:
        """Return an array of shape `size` of indices, sampled in proportion to `weights`."""
        cumulative = np.cumsum(weights)
        return np.searchsorted(cumulative[:-1], self._rng.random(size) * cumulative[-1], "right")
