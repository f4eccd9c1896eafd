"""Greedy proposals for the burn-in. With many columns, random proposals find good terms slowly."""

import numpy as np

from nnci._statistics import Floats
from nnci.learners.splines import _splines
from nnci.learners.splines._splines import Shape
from nnci.learners.splines.terms import (
    CONTRAST,
    KNOT_COUNT,
    SHAPES,
    TERM_WIDTH,
    SplineInputs,
    Terms,
)

# (shape, the knot's octile) of the nonlinear factors that are tried on each non-binary column.
_NONLINEAR_FACTORS = [(Shape.SQUARE, 4), *((Shape.STEP_UP, octile) for octile in (1, 4, 7))]
_PROPOSAL_COUNT, _MAX_PARENTS = 12, 24


class ProposalGenerator:
    """Scores products of a current term and a factor from a coarse grid against the residuals.

    Parameters
    ----------
    inputs : SplineInputs
        The training rows.
    """

    def __init__(self, inputs: SplineInputs) -> None:
        factors = [(column, Shape.LINEAR, 0) for column in range(len(inputs.x))]
        factors += [
            (column, shape, octile * KNOT_COUNT // 8)
            for column in np.flatnonzero(inputs.is_binary == 0).tolist()
            for shape, octile in _NONLINEAR_FACTORS
        ]
        self._factors = np.zeros((len(factors), TERM_WIDTH), np.int32)
        self._factors[:, :3] = factors
        values = _splines.compute_factor_products(*inputs, self._factors).astype(np.float32)
        self._factor_values = values - values.mean(axis=1, keepdims=True)
        self._factor_squares = self._factor_values**2

    def propose_terms(
        self,
        terms: Terms,
        factor_products: Floats,
        contrasts: Floats,
        residuals: Floats,
        rng: np.random.Generator,
    ) -> tuple[Terms, float]:
        """Return the highest-scoring new terms.

        Parameters
        ----------
        terms : ndarray of shape (n_terms, TERM_WIDTH)
            The chain's current terms.
        factor_products : ndarray of shape (n_terms, n_rows)
            The values of `terms` without their contrasts.
        contrasts : ndarray of shape (n_contrasts, n_rows)
            Each contrast at each row's arm, times the square root of the row's precision.
        residuals : ndarray of shape (n_rows,)
            Residuals, weighted in the same way.
        rng : numpy.random.Generator
            Samples the parent terms.

        Returns
        -------
        proposals : ndarray of shape (n_proposals, TERM_WIDTH)
        log_threshold : float
            The log Bayes factor required for acceptance: the log of the number of terms scored.
        """
        factor_counts = (terms[:, SHAPES] > 0).sum(axis=1)
        extendable = np.flatnonzero((factor_counts > 0) & (factor_counts < 3))
        parent_indices = rng.permutation(extendable)[:_MAX_PARENTS]
        intercepts = np.zeros((len(contrasts), TERM_WIDTH), np.int32)
        intercepts[:, CONTRAST] = np.arange(len(contrasts))
        parents = np.vstack([intercepts, terms[parent_indices]])
        term_values = factor_products[parent_indices] * contrasts[terms[parent_indices, CONTRAST]]
        scores = self._score_products(np.vstack([contrasts, term_values]), residuals)

        # Each factor is proposed at most once, with its highest-scoring parent.
        factor_indices = np.argsort(-scores.max(axis=0))[:_PROPOSAL_COUNT]
        proposals = parents[scores.argmax(axis=0)[factor_indices]]
        free_offsets = 3 * (proposals[:, SHAPES] == 0).argmax(axis=1)
        field_indices = free_offsets[:, None] + np.arange(3)
        np.put_along_axis(proposals, field_indices, self._factors[factor_indices, :3], axis=1)
        return proposals, float(np.log(scores.size))

    def _score_products(self, parent_values: Floats, residuals: Floats) -> Floats:
        """Return (n_parents, n_factors) explained sums of squares, up to a common factor."""
        # Normalizing both arguments prevents overflow in float32.
        magnitudes = np.abs(parent_values).max(axis=1, keepdims=True) + 1e-300
        parent_values = (parent_values / magnitudes).astype(np.float32)
        residuals = (residuals / (np.abs(residuals).max() or 1)).astype(np.float32)
        inner_products = (parent_values * residuals) @ self._factor_values.T
        scores = inner_products**2 / (parent_values**2 @ self._factor_squares.T + 1e-6)
        scores[0] *= 1.5  # Prefer a main effect to a treatment effect with a similar score.
        return scores
