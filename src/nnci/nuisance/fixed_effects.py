"""Fixed effects for any number of strata, computed without a column for each stratum."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, compute_softmax, sum_by_code

_MAX_ITERATIONS, _TOLERANCE = 100, 1e-6


@dataclass(frozen=True)
class FixedEffects:
    """Each row's stratum under each factor. Several factors are fitted by backfitting.

    With no factors the object is falsy, and every method reduces to the unstratified case.

    Attributes
    ----------
    strata : ndarray of shape (n, factors)
        Stratum codes counted from 0. Only ``predict`` accepts -1, for an unknown stratum.
    frequency : ndarray of shape (n,) or None
        The number of units that each row represents, for the strata's sizes.
    """

    strata: NDArray[np.intp]
    frequency: NDArray[Any] | None = None

    @classmethod
    def create_empty(cls, row_count: int, frequency: NDArray[Any] | None = None) -> Self:
        """Create the null case, which has no factors."""
        return cls(np.empty((row_count, 0), np.intp), frequency)

    def __bool__(self) -> bool:
        return self.strata.shape[1] > 0

    @property
    def factors(self) -> NDArray[np.intp]:
        """The (factors, n) codes, for iterating over the factors."""
        return self.strata.T

    @cached_property
    def stratum_sizes(self) -> list[NDArray[Any]]:
        """For each factor, the number of units in each stratum."""
        return [np.bincount(codes, self.frequency) for codes in self.factors]

    @cached_property
    def row_stratum_sizes(self) -> NDArray[Any]:
        """The (n, factors) numbers of units in each row's strata."""
        sizes = [size[codes] for size, codes in zip(self.stratum_sizes, self.factors, strict=True)]
        return np.transpose(sizes).reshape(self.strata.shape)

    @cached_property
    def conditional_logit_scale(self) -> Floats:
        """The (n, 1) factor by which conditioning on a stratum's class counts scales the logits.

        It is exactly 2 for a pair, in which one row's treatment determines the other's.
        """
        if not self:
            return np.ones((len(self.strata), 1))
        size = self.row_stratum_sizes.min(axis=1, keepdims=True)
        return size / np.maximum(size - 1, 1)

    def take(self, rows: Any) -> Self:
        """Select rows by a mask, indices or a slice."""
        frequency = None if self.frequency is None else self.frequency[rows]
        return type(self)(self.strata[rows], frequency)

    def fit(self, values: Floats, weights: Floats) -> list[Floats]:
        """Return each factor's table of least-squares stratum effects on ``values``."""
        residuals = values.astype(np.float64)
        tables: list[Any] = [0.0] * len(self.factors)
        totals = [np.maximum(sum_by_code(codes, weights), 1e-300) for codes in self.factors]
        for _ in range(_MAX_ITERATIONS if len(tables) > 1 else len(tables)):
            max_step = 0.0
            for j, codes in enumerate(self.factors):
                step = (sum_by_code(codes, (residuals.T * weights).T).T / totals[j]).T
                tables[j] = tables[j] + step
                residuals -= step[codes]
                max_step = max(max_step, np.abs(step).max())
            if max_step <= _TOLERANCE * np.abs(residuals).max():
                break
        return tables

    def predict(self, tables: Sequence[Floats]) -> Any:
        """Sum each row's entries in ``tables``. A stratum that a table lacks contributes zero."""
        total: Any = 0.0
        for table, codes in zip(tables, self.factors, strict=False):
            is_known = (codes >= 0) & (codes < len(table))
            total = total + (table[np.where(is_known, codes, 0)].T * is_known).T
        return total

    def demean(self, values: Floats, weights: Floats) -> Floats:
        """Apply the within transformation: subtract the stratum effects from ``values``."""
        return values - self.predict(self.fit(values, weights)) if self else values

    def fit_logit_offsets(
        self, logits: Floats, one_hot: NDArray[Any], weights: Floats, prior_size: float = 0
    ) -> list[Floats]:
        """Return the offsets to ``logits`` that equate expected and observed counts by stratum.

        ``prior_size`` shrinks each stratum's class proportions towards the overall ones, as that
        many further units would.
        """
        proportions, target_counts = np.average(one_hot, axis=0, weights=weights), []
        for codes, sizes in zip(self.factors, self.stratum_sizes, strict=True):
            shrinkage = (prior_size / (sizes + prior_size).clip(min=1))[:, None]
            counts = sum_by_code(codes, one_hot * weights[:, None])
            totals = counts.sum(axis=1, keepdims=True)
            shrunk_counts = (1 - shrinkage) * counts + shrinkage * proportions * totals
            target_counts.append(shrunk_counts + _TOLERANCE * totals)
        logits = logits.astype(np.float64)
        tables: list[Any] = [0.0] * len(target_counts)
        for _ in range(_MAX_ITERATIONS):
            max_step = 0.0
            for j, codes in enumerate(self.factors):
                expected_counts = sum_by_code(codes, compute_softmax(logits) * weights[:, None])
                log_ratios = np.log((target_counts[j] + 1e-300) / (expected_counts + 1e-300))
                step = log_ratios[:, 1:] - log_ratios[:, :1]
                tables[j] = tables[j] + step
                logits += step[codes]
                max_step = max(max_step, np.abs(step).max())
            if max_step < _TOLERANCE**0.5:
                break
        return tables

    def compute_conditional_probabilities(
        self, logits: Floats, one_hot: NDArray[Any], weights: Floats
    ) -> Floats:
        """Return each row's class probabilities, given the class counts of its strata.

        Those counts are sufficient for a stratum's effect on the treatment (Arkhangelsky and
        Imbens 2024), so these propensities remove confounding by strata of any size.
        """
        if not self:
            return compute_softmax(logits)
        scaled = logits * self.conditional_logit_scale
        offsets = self.predict(self.fit_logit_offsets(scaled, one_hot, weights))
        return compute_softmax(scaled + offsets)

    def compute_mundlak_features(self, one_hot: NDArray[Any]) -> Floats:
        """Return the centred log odds of each class in each row's strata (Mundlak 1978)."""
        unit_counts = one_hot if self.frequency is None else one_hot * self.frequency[:, None]
        counts = [sum_by_code(codes, unit_counts)[codes] + 0.5 for codes in self.factors]
        log_odds = [np.log(count[:, 1:] / count[:, :1]) for count in counts]
        features = np.hstack([np.empty((len(one_hot), 0)), *log_odds])
        return features - features.mean(axis=0)
