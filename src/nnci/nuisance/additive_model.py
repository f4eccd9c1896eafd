"""A fast additive regression, which assesses missing covariates and strata before cross-fitting."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.inputs import CausalData, Scaling
from nnci.learners.piecewise_linear import PiecewiseLinearEncoding
from nnci.nuisance.fixed_effects import FixedEffects

# Enough bins for a bend or a U shape, and few enough to need almost no penalty.
_MAX_BINS = 5
_RIDGE_PENALTY = 1.0


@dataclass(frozen=True)
class AdditiveDesign:
    """Columns for each arm but the control, each covariate's curve, and the ``interactions``."""

    scaling: Scaling
    encoding: PiecewiseLinearEncoding
    inclusion_mask: NDArray[np.bool_]
    interactions: NDArray[np.intp]

    @classmethod
    def from_data(cls, data: CausalData, hidden_columns: NDArray[np.bool_]) -> Self:
        scaling = Scaling.from_data(data)
        is_continuous = data.encoder.continuous_mask
        encoding = PiecewiseLinearEncoding.from_data(data.x, is_continuous, scaling, _MAX_BINS)
        is_excluded = hidden_columns | (scaling.feature_weights == 0)
        inclusion_mask = ~is_excluded[encoding.source_columns]
        return cls(scaling, encoding, inclusion_mask, np.empty((0, 2), np.intp))

    def add_interactions(self, data: CausalData, residuals: Floats) -> Self:
        """Add the products of two columns that are significantly related to ``residuals``."""
        columns = np.flatnonzero(
            self.inclusion_mask[: data.x.shape[1]] & ~data.encoder.missing_indicator_mask
        )
        x = self.encoding.transform(self.scaling.transform_covariates(data.x))[:, columns]
        pairs = np.triu_indices(len(columns), 1)
        statistics = ((x.T * residuals @ x) ** 2 / (x.T**2 * residuals**2 @ x**2 + 1e-300))[pairs]
        best = np.argsort(-statistics)[: hyperparameters.MAX_INTERACTIONS]
        # Under the null, the largest of this many squared normal scores rarely exceeds the bound.
        best = best[statistics[best] > 2 * np.log(20 * len(statistics) + 1)]
        return replace(self, interactions=columns[np.transpose(pairs)[best]])

    @property
    def source_columns(self) -> NDArray[np.int64]:
        """The (columns, 2) encoded columns behind each piece of a curve, and each interaction."""
        pieces = self.encoding.source_columns[self.inclusion_mask, None]
        return np.vstack([np.tile(pieces, 2), self.interactions])

    def build_matrix(self, x: Floats, one_hot: NDArray[Any], arm_slopes: bool = False) -> Floats:
        """With ``arm_slopes``, each arm also gets its own slope on each covariate."""
        inputs, arms = self.encoding.transform(self.scaling.transform_covariates(x)), one_hot[:, 1:]
        blocks = [arms, inputs[:, self.inclusion_mask], inputs[:, self.interactions].prod(axis=2)]
        if arm_slopes:
            linear = inputs[:, : x.shape[1]][:, self.inclusion_mask[: x.shape[1]]]
            blocks += [linear * arm[:, None] for arm in arms.T]
        return np.hstack(blocks)

    def predict(self, data: CausalData, coefficients: Floats, arm_slopes: bool) -> Floats:
        def predict_block(x: Floats, one_hot: NDArray[Any]) -> Floats:
            return self.build_matrix(x, one_hot, arm_slopes) @ coefficients

        return apply_in_blocks(predict_block, data.x, data.treatment_one_hot)


class WithinRegression:
    """A lightly penalised weighted regression within strata, or else about the mean."""

    def __init__(
        self, design: Floats, y: Floats, weights: Floats, fixed_effects: FixedEffects
    ) -> None:
        self._fixed_effects = fixed_effects or FixedEffects(np.zeros((len(y), 1), np.intp))
        self._weights = weights
        self._design = self._whiten(design)
        gram = self._design.T @ self._design
        self.inverse_gram = np.linalg.inv(gram + _RIDGE_PENALTY * np.eye(len(gram)))
        self.coefficients = self.inverse_gram @ (self._design.T @ self._whiten(y))
        self.residuals = self.residualize(y)

    def residualize(self, values: Floats) -> Floats:
        """Return the residuals of ``values`` on the design, times the root of the weights."""
        whitened = self._whiten(values)
        return whitened - self._design @ (self.inverse_gram @ (self._design.T @ whitened))

    def _whiten(self, values: Floats) -> Floats:
        return (self._fixed_effects.demean(values, self._weights).T * np.sqrt(self._weights)).T


def draw_subsample(fixed_effects: FixedEffects, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return a mask of about ``MAX_SUBSAMPLE_ROWS`` rows. Small strata are sampled whole."""
    row_count = len(fixed_effects.strata)
    probability = hyperparameters.MAX_SUBSAMPLE_ROWS / row_count
    if probability >= 1:
        return np.ones(row_count, bool)
    unit = np.arange(row_count)
    if fixed_effects:
        finest = fixed_effects.strata[:, fixed_effects.strata.max(axis=0).argmax()]
        unit = np.where(np.bincount(finest)[finest] * probability < 2, finest, row_count + unit)
    return rng.random(unit.max() + 1)[unit] < probability
