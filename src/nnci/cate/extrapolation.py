"""How far a row's covariates lie outside those of the training rows.

The models clip a column beyond its range and ignore an unseen category, so their predictions don't
reveal this.
"""

import numpy as np

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.inputs import CovariateEncoder, Scaling

_BLOCK_SIZE = 4096


class TrainingRange:
    """The range of each column, and of each nearly constant linear combination of columns."""

    def __init__(self, x: Floats, encoder: CovariateEncoder, scaling: Scaling) -> None:
        self._scaling, self._is_continuous = scaling, encoder.continuous_mask
        subsample = x[:: len(x) // hyperparameters.MAX_SUBSAMPLE_ROWS + 1]
        continuous = scaling.transform_covariates(subsample)[:, self._is_continuous]
        continuous -= continuous.mean(axis=0)
        variances, axes = np.linalg.eigh(continuous.T @ continuous / len(continuous))
        # With few rows for each column, a small eigenvalue can be sampling noise.
        is_collinear = variances < hyperparameters.COLLINEAR_COMPONENT_SD**2
        self._axes = axes[:, is_collinear & (len(continuous) >= 10 * len(axes))]
        # These sum each covariate's one-hot columns, which gives zero for an unseen category.
        sources = np.where(
            encoder.continuous_mask | encoder.category_code_mask, -1, encoder.source_indices
        )
        one_hot_sources = np.flatnonzero(np.bincount(sources + 1)[1:] > 2)
        self._category_sums = 1.0 * (sources[:, None] == one_hot_sources)
        margins = np.repeat(
            [hyperparameters.EXTRAPOLATION_MARGIN, hyperparameters.SUPPORT_CALIPER, 0],
            [x.shape[1], self._axes.shape[1], len(one_hot_sources)],
        )
        lower, upper = np.full(len(margins), np.inf), np.full(len(margins), -np.inf)
        for start in range(0, len(x), _BLOCK_SIZE):
            projections = self._project(x[start : start + _BLOCK_SIZE])
            lower = np.minimum(lower, projections.min(axis=0))
            upper = np.maximum(upper, projections.max(axis=0))
        self._lower, self._upper = lower - margins, upper + margins

    def compute_excess(self, x: Floats) -> Floats:
        """Return each row's largest distance beyond the margins, in standard deviations."""

        def compute_block(block: Floats) -> Floats:
            projections = self._project(block)
            excess = np.maximum(self._lower - projections, projections - self._upper)
            return excess.max(axis=1, initial=0)

        return apply_in_blocks(compute_block, x, block_size=_BLOCK_SIZE)

    def _project(self, x: Floats) -> Floats:
        X = self._scaling.transform_covariates(x)
        return np.hstack([X, X[:, self._is_continuous] @ self._axes, x @ self._category_sums])
