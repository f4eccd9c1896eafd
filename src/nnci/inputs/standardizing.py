"""Standardize the covariates and the outcome for the learners."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs.causal_data import CausalData
from nnci.inputs.scaling import compute_column_scale, compute_moments


@dataclass(frozen=True)
class Scaling:
    """Standardizes the outcome and the continuous covariates, and leaves 0/1 columns unchanged.

    Attributes
    ----------
    center, scale : ndarray of shape (n_encoded,)
        Each column's mean and standard deviation. An infinite `scale` maps a column to zero: it
        holds category codes, or was constant in training.
    low, high : ndarray of shape (n_encoded,)
        The bounds beyond which a value is an outlier. Its excess is compressed logarithmically, so
        that it can't dominate a fit but stays distinct from the inliers.
    outcome_center, outcome_scale : float
        The outcome's mean and standard deviation.
    """

    center: Floats
    scale: Floats
    low: Floats
    high: Floats
    outcome_center: float
    outcome_scale: float

    @classmethod
    def from_data(cls, data: CausalData) -> Self:
        """Estimate the weighted centers and scales of the training `data`."""
        weights, column_count = data.weights, data.x.shape[1]
        center, scale = np.zeros(column_count), np.ones(column_count)
        low, high = np.full(column_count, -np.inf), np.full(column_count, np.inf)
        for index in np.flatnonzero(data.encoder.continuous_mask):
            center[index], std, low[index], high[index] = compute_column_scale(
                data.x[:, index], weights
            )
            scale[index] = std or 1
        scale[data.encoder.category_code_mask | (data.x.min(axis=0) == data.x.max(axis=0))] = np.inf
        return cls(center, scale, low, high, *compute_moments(data.y, weights))

    @property
    def feature_weights(self) -> Floats:
        """The column weights that measure distances in standard deviations."""
        return 1 / self.scale

    def transform_covariates(self, x: Floats) -> Floats:
        """Standardize the encoded rows `x`, of shape (..., n_encoded)."""
        scaled = (x - self.center) / self.scale
        if len(indices := self._bounded_indices):
            clipped = x[..., indices].clip(self.low[indices], self.high[indices])
            inlier_part = (clipped - self.center[indices]) / self.scale[indices]
            excess = (x[..., indices] - clipped) / self.scale[indices]
            scaled[..., indices] = inlier_part + np.sign(excess) * np.log1p(np.abs(excess))
        return scaled

    @cached_property
    def _bounded_indices(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.isfinite(self.low))

    def transform_outcome(self, y: Floats) -> Floats:
        """Standardize the outcomes `y`."""
        return (y - self.outcome_center) / (self.outcome_scale or 1)

    def inverse_transform_outcome(self, standardized: Floats) -> Floats:
        """Convert `standardized` outcomes back to the outcome's units."""
        return standardized * self.outcome_scale + self.outcome_center
