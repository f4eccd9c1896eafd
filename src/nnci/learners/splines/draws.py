"""Posterior draws of a spline model, stored as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.learners.links import LINKS
from nnci.learners.splines import _splines, hyperparameters
from nnci.learners.splines.terms import (
    COLUMNS,
    CONTRAST,
    KNOT_COUNT,
    KNOT_INDICES,
    SHAPES,
    TERM_WIDTH,
    InputTransformer,
    Terms,
)

# Saved key -> attribute. The keys are part of the saved format and must not change.
_TRANSFORMER_ATTRIBUTES = {
    "directions": "directions",
    "source": "source_indices",
    "center": "center",
    "low": "lower",
    "high": "upper",
    "knots": "knots",
    "two_valued": "is_binary",
}
_DRAWS_ATTRIBUTES = {
    "patterns": "contrasts",
    "terms": "terms",
    "coefficients": "coefficients",
    "reaches": "term_bounds",
    "sizes": "term_counts",
    "link": "link",
    "limits": "score_limits",
}


@dataclass(frozen=True)
class Draws:
    """Posterior draws, concatenated: draw i consists of the next `term_counts[i]` terms.

    A draw's prediction is the inverse `link` of the sum of its terms, clipped to `score_limits`.
    Each term's magnitude is clipped at `term_bounds`, because a product of skewed columns can
    otherwise exceed its training range by many orders of magnitude.
    """

    transformer: InputTransformer
    contrasts: Floats
    terms: Terms
    coefficients: Floats
    term_bounds: Floats
    term_counts: NDArray[np.int32]
    link: str
    score_limits: Floats

    @classmethod
    def from_samples(
        cls,
        transformer: InputTransformer,
        x: Floats,
        contrasts: Floats,
        samples: Sequence[tuple[Terms, Floats]],
        link: str,
        score_limits: Any,
    ) -> Self:
        """Concatenate a chain's samples, and drop the columns that no term reads.

        Parameters
        ----------
        transformer : InputTransformer
            The transformer whose columns the terms index.
        x : ndarray of shape (n_rows, n_covariates)
            Training covariates, which determine `term_bounds`.
        contrasts : ndarray of shape (n_contrasts, n_arms)
            The contrasts that the terms index.
        samples : sequence of (terms, coefficients)
            One pair for each draw.
        link : str
            A key of `LINKS`.
        score_limits : (float, float)
            Bounds on the linear predictor.

        Returns
        -------
        Draws
        """
        terms, coefficients = map(np.concatenate, zip(*samples, strict=True))
        term_counts = np.array([len(sample_terms) for sample_terms, _ in samples], np.int32)
        active_columns = terms[:, COLUMNS] * (terms[:, SHAPES] > 0)
        used_columns, new_indices = np.unique(active_columns, return_inverse=True)
        terms[:, COLUMNS] = new_indices.reshape(-1, 3)
        transformer = transformer.select_columns(used_columns)
        bounds, limits = _compute_term_bounds(transformer, x, terms), np.array(score_limits)
        return cls(transformer, contrasts, terms, coefficients, bounds, term_counts, link, limits)

    def __call__(self, x: Floats) -> Floats:
        """Return expected outcomes of shape (n_draws, n_arms, n_rows) for covariates `x`."""
        columns, knots, is_binary = self.transformer.transform(x)
        scores = _splines.predict(
            columns,
            knots,
            is_binary,
            self.terms,
            self.coefficients,
            self.term_bounds,
            self.term_counts,
            self.contrasts,
        )
        return LINKS[self.link].inverse(scores.clip(*self.score_limits, out=scores))

    def to_arrays(self) -> dict[str, Any]:
        """Return the state to save, under the saved format's keys."""
        return {
            **{
                key: getattr(self.transformer, name)
                for key, name in _TRANSFORMER_ATTRIBUTES.items()
            },
            **{key: getattr(self, name) for key, name in _DRAWS_ATTRIBUTES.items()},
        }

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        """Restore draws from the result of `to_arrays`.

        Raises
        ------
        ValueError
            If the arrays in `state` have inconsistent shapes, or an index is out of range.
        """
        transformer = InputTransformer(
            **{name: state[key] for key, name in _TRANSFORMER_ATTRIBUTES.items()}
        )
        draws = cls(transformer, **{name: state[key] for key, name in _DRAWS_ATTRIBUTES.items()})
        draws._validate_arrays()
        return draws

    def _validate_arrays(self) -> None:
        """Check every shape and index, because the compiled functions have no bounds checks."""
        terms, column_count = self.terms, len(self.transformer.source_indices)
        index_limits = np.empty(TERM_WIDTH)
        index_limits[COLUMNS], index_limits[SHAPES] = column_count, len(_splines.Shape)
        index_limits[KNOT_INDICES], index_limits[CONTRAST] = KNOT_COUNT, len(self.contrasts)
        if not (
            ((terms >= 0) & (terms < index_limits)).all()
            and terms.shape == (self.term_counts.sum(), TERM_WIDTH)
            and self.coefficients.shape == self.term_bounds.shape == (len(terms),)
            and self.term_counts.min() >= 0
            and self.transformer.knots.shape == (column_count, KNOT_COUNT)
            and self.transformer.is_binary.shape == (column_count,)
        ):
            raise ValueError("The spline arrays have inconsistent shapes or out-of-range indices.")


def _compute_term_bounds(transformer: InputTransformer, x: Floats, terms: Terms) -> Floats:
    """Return `TERM_BOUND_FACTOR` times each term's largest magnitude on `x` (at least 1)."""
    inputs = transformer.transform(x)

    def compute_max_magnitudes(term_batch: Terms) -> Floats:
        values = _splines.compute_factor_products(*inputs, term_batch)
        return np.maximum(values.max(axis=1), -values.min(axis=1))

    unique_terms, inverse = np.unique(terms, axis=0, return_inverse=True)
    magnitudes = apply_in_blocks(compute_max_magnitudes, unique_terms).clip(min=1)
    return hyperparameters.TERM_BOUND_FACTOR * magnitudes[inverse.ravel()]
