"""The independent units behind a table's rows: its clusters, or else each repeat of each row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, compute_effective_size, compute_unit_errors, sum_by_code
from nnci.inputs.causal_data import CausalData

Mask = NDArray[np.bool_]

# The minimum number of rows or clusters in an arm for a standard error.
MIN_UNITS = 5
_MAX_STRATUM_LEVERAGE = 0.75


@dataclass(frozen=True)
class SamplingUnits:
    """The weights and the dependence structure of some rows.

    A row's weight, and any value that is proportional to it, is the total over its ``frequency``
    repeats. Every method returns what it would for the expanded table.

    Attributes
    ----------
    weights : ndarray of shape (n,)
        Each row's sampling weight times its frequency.
    groups : ndarray of shape (n,) or None
        Cluster codes counted from 0. All repeats of a row are in its cluster.
    frequency : ndarray of shape (n,) or None
        The positive number of repeats of each row.
    arm_mask : ndarray of shape (n, arms) or None
        The arms of a comparison, the smallest of which sets the degrees of freedom.
    error_inflation : float or ndarray of shape (n,), default 1
        A factor on each row's influence value, which corrects for estimated fixed effects.
    """

    weights: Floats
    groups: NDArray[np.int64] | None = None
    frequency: NDArray[np.int64] | None = None
    arm_mask: Mask | None = None
    error_inflation: Any = 1.0

    @classmethod
    def from_data(cls, data: CausalData) -> Self:
        """Take the weights, clusters and frequencies of the training rows.

        Parameters
        ----------
        data : CausalData

        Returns
        -------
        SamplingUnits
        """
        weights = data.weights
        # A row of frequency 0 has weight 0, so any positive divisor gives it a zero error.
        frequency = None if data.frequency is None else np.maximum(data.frequency, 1)
        return cls(weights / (weights.max(initial=0) or 1), data.groups, frequency)

    @property
    def unit_counts(self) -> NDArray[np.int64]:
        """``frequency``, or ones where there is none."""
        return np.ones(len(self.weights), np.int64) if self.frequency is None else self.frequency

    def count_rows(self, mask: Mask) -> Any:
        """Count the rows in ``mask``, each as many times as its frequency weight.

        Parameters
        ----------
        mask : ndarray of bool, shape (n,) or (n, columns)
            The rows to count.

        Returns
        -------
        scalar or ndarray of shape (columns,)
        """
        return self.unit_counts @ mask

    def count_units(self, mask: Mask) -> int:
        """Count the independent units that have a row in ``mask``.

        Parameters
        ----------
        mask : ndarray of bool, shape (n,)
            The rows to count.

        Returns
        -------
        int
        """
        if self.groups is None:
            return int(self.count_rows(mask))
        return int(np.count_nonzero(sum_by_code(self.groups, mask)))

    def aggregate_by_unit(self, values: Floats) -> Floats:
        """Return terms whose sums of squares and of products are those of the units' totals.

        Parameters
        ----------
        values : ndarray of shape (n,) or (n, columns)
            Each row's contribution.

        Returns
        -------
        ndarray
        """
        return compute_unit_errors(values, self.groups, self.frequency)

    def compute_effective_size(self, weights: Floats) -> float:
        """Return Kish's effective number of independent units.

        Parameters
        ----------
        weights : ndarray of shape (n,)
            The row weights.

        Returns
        -------
        float
        """
        if self.groups is None:
            return self.compute_effective_row_count(weights)
        return compute_effective_size(sum_by_code(self.groups, weights))

    def compute_effective_row_count(self, weights: Floats) -> float:
        """Return Kish's effective number of rows, ignoring any clusters.

        Parameters
        ----------
        weights : ndarray of shape (n,)
            The row weights.

        Returns
        -------
        float
        """
        sum_of_squares = (weights**2 / self.unit_counts).sum()
        return float(weights.sum() ** 2 / sum_of_squares) if sum_of_squares > 0 else 0.0

    def compute_design_effect(self, is_event: Mask, observed: Mask) -> float:
        """Return the ratio, at least 1, of the clustered to the binomial variance of a count.

        Parameters
        ----------
        is_event, observed : ndarray of bool, shape (n,)
            The rows that have the event, and the rows that have an outcome.

        Returns
        -------
        float
        """
        event_count = self.count_rows(is_event)
        if self.groups is None or not event_count:
            return 1.0
        rate = event_count / self.count_rows(observed)
        errors = self.aggregate_by_unit(self.unit_counts * observed * (is_event - rate))
        return max(float(errors @ errors / (event_count * (1 - rate))), 1.0)

    def compute_stratum_inflation(self, strata: NDArray[np.int64], mask: Mask) -> Floats:
        """Return the HC2 factors for residuals that were demeaned within strata.

        Parameters
        ----------
        strata : ndarray of int, shape (n, n_fixed_effects)
            Each row's stratum for each fixed effect.
        mask : ndarray of bool, shape (n,)
            The rows that the stratum means were computed from.

        Returns
        -------
        ndarray of shape (n,)
        """
        counts, leverage = self.unit_counts[mask], np.zeros(len(mask))
        for codes in strata[mask].T:
            unit_sizes: Any = 1
            if self.groups is not None:
                cell_keys = codes * (self.groups.max() + 1) + self.groups[mask]
                cells = np.unique(cell_keys, return_inverse=True)[1]
                unit_sizes = sum_by_code(cells, counts)[cells]
            proportion = unit_sizes / sum_by_code(codes, counts)[codes]
            # Demeaning a stratum that is nested in a cluster leaves that cluster's total intact.
            leverage[mask] += np.where(proportion < 1, proportion, 0)
        return 1 / np.sqrt(1 - np.minimum(leverage, _MAX_STRATUM_LEVERAGE))


def center_by_code(codes: NDArray[np.int64], values: Floats, weights: Floats) -> Floats:
    """Subtract from ``values`` their weighted mean among the rows that have the same code."""
    totals = sum_by_code(codes, weights)
    return values - (sum_by_code(codes, weights * values) / np.where(totals > 0, totals, 1))[codes]
