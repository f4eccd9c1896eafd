"""Shrinking a noisy estimate: its posterior mean under one of a few priors."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, log_ndtr, logit


class ShrunkEstimate(NamedTuple):
    """A posterior mean, and the posterior probability that the quantity is not zero."""

    value: Any
    nonzero_probability: Any = 1.0


class Prior(Protocol):
    def compute_posterior(self, value: Any, variance: Any) -> ShrunkEstimate: ...


def shrink_estimate(value: Any, variance: Any, prior: Prior) -> ShrunkEstimate:
    """Shrink the estimate ``value``, whose error is normal with ``variance``, under ``prior``."""
    return prior.compute_posterior(value, variance)


class NormalPrior(NamedTuple):
    """A normal distribution with mean zero."""

    variance: float

    def compute_posterior(self, value: Any, variance: Any) -> ShrunkEstimate:
        return ShrunkEstimate(value * self.variance / (self.variance + variance + 1e-300))


class GarrotePrior(NamedTuple):
    """The non-negative garrote: zero up to ``threshold`` standard errors, then nearly unbiased."""

    threshold: float

    def compute_posterior(self, value: Any, variance: Any) -> ShrunkEstimate:
        factor = np.maximum(1 - self.threshold**2 * variance / (value**2 + 1e-300), 0)
        return ShrunkEstimate(value * factor, factor > 0)


class ZeroOrOnePrior(NamedTuple):
    """Equal odds of 0 and of 1, each blurred by normal noise with standard deviation ``sd``."""

    sd: float

    def compute_posterior(self, value: Any, variance: Any) -> ShrunkEstimate:
        probability = float(expit((value - 0.5) / (variance + self.sd**2)))
        return ShrunkEstimate(probability, probability)


class SpikeAndSlabPrior(NamedTuple):
    """Zero, or with ``slab_probability`` a normal distribution truncated below zero.

    The spike has the width ``spike_sd``, since errors in the other nuisances can produce a slope
    that large. A negative estimate is shrunk to exactly zero unless the prior outweighs it,
    because a trace of noise would still rank the rows.
    """

    slab_probability: float
    mean: float
    sd: float
    spike_sd: float = 0.04

    def compute_posterior(self, value: Any, variance: Any) -> ShrunkEstimate:
        marginal_variance = variance + self.sd**2
        slab_mean = (value * self.sd**2 + self.mean * variance) / marginal_variance
        slab_sd = np.sqrt(variance * self.sd**2 / marginal_variance)
        z = slab_mean / slab_sd
        log_odds = (
            logit(self.slab_probability)
            + _compute_log_density(value - self.mean, marginal_variance)
            + log_ndtr(z)
            - log_ndtr(self.mean / self.sd)
            - _compute_log_density(value, variance + self.spike_sd**2)
        )
        if value <= 0 and (log_odds < 0 or self.slab_probability <= 0.5):
            return ShrunkEstimate(0.0, 0.0)
        truncated_mean = slab_mean + slab_sd * np.exp(_compute_log_density(z, 1) - log_ndtr(z))
        return ShrunkEstimate(float(expit(log_odds) * truncated_mean), float(expit(log_odds)))


def _compute_log_density(deviation: float, variance: float) -> float:
    return -(deviation**2 / variance + np.log(2 * np.pi * variance)) / 2
