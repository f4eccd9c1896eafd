"""Iteratively reweighted least squares, by which a Gaussian model is fitted under a link."""

from typing import Any

import numpy as np

from nnci._statistics import Floats, sum_by_code
from nnci.learners.base import TrainingSample
from nnci.learners.links import LINKS

# Under a link, a longer step can overshoot.
_MAX_STEP = 2


class WorkingResponse:
    """Holds each row's ``linear_predictor``, which starts at the mean outcome's, ``intercept``."""

    def __init__(self, sample: TrainingSample, link: str) -> None:
        self._sample, self._link_name, self._link = sample, link, LINKS[link]
        self.intercept = self._link.forward(np.average(sample.y, weights=sample.weights))
        self.linear_predictor = np.full(len(sample), self.intercept)
        self._draw_deviation = np.zeros(len(sample))

    def compute_residuals(self) -> Floats:
        """Return the Pearson residuals under the link's canonical variance function."""
        mean = self._link.inverse(self.linear_predictor)
        return (self._sample.y - mean) / np.sqrt(self._link.inverse_derivative(mean))

    def compute_target(self, residuals: Floats, variances: Any = 1) -> tuple[Floats, Floats]:
        """Return the working response less ``intercept``, and its precisions."""
        derivative = self._link.inverse_derivative(self._link.inverse(self.linear_predictor))
        step = residuals / np.sqrt(derivative)
        precisions = self._sample.weights * derivative / variances
        dispersion = self._estimate_dispersion(step, precisions)
        return self.linear_predictor - self.intercept + step, precisions / dispersion

    def update(self, fitted: Floats, drawn: Floats, step_size: float = 1) -> None:
        """Move to the posterior mean ``fitted``; under a link, only ``step_size`` of the way."""
        step = self.intercept + fitted - self.linear_predictor
        self._draw_deviation = drawn - fitted
        if self._link_name != "identity":
            step = step_size * step.clip(-_MAX_STEP, _MAX_STEP)
        self.linear_predictor = self.linear_predictor + step

    @property
    def limits(self) -> Floats:
        """The range of a new row's linear predictor."""
        return np.array(self._link.get_limits(self.linear_predictor, self._sample.y))

    def _estimate_dispersion(self, step: Floats, precisions: Floats) -> float:
        """Return the ratio of a weighted mean's sandwich variance to its nominal variance."""
        sample = self._sample
        frequency = 1 if sample.frequency is None else sample.frequency
        scores = precisions * (step - np.average(step, weights=precisions))
        # In-sample residuals are too small, by about as much as a draw differs from the mean.
        variance: Any = scores / frequency @ scores
        variance += precisions**2 / frequency @ self._draw_deviation**2
        unit_weights = sample.weights / frequency
        if self._link_name == "logit" and np.ptp(unit_weights) <= 1e-12 * unit_weights[0]:
            # The binomial variance is known, and a rare event would estimate it poorly.
            variance = precisions.sum() * unit_weights[0]
        if sample.groups is not None:
            variance = max(variance, np.sum(sum_by_code(sample.groups, scores) ** 2))
        return variance / precisions.sum() + 1e-10
