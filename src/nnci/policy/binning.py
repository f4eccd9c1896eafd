"""Discretization of the covariates into the bins that the tree search splits on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inference.covariates import Covariate, compute_cut_points
from nnci.inference.sampling_units import MIN_UNITS
from nnci.policy.replicates import Replicates
from nnci.policy.rules import Condition, Mask

N_BINS = 32
_BLOCK_ROWS = 2**14

BinCodes = NDArray[np.uint8]


@dataclass(frozen=True)
class BinnedColumn:
    """A numeric covariate, a categorical covariate or a missing indicator, in bins.

    Attributes
    ----------
    name : str
        The covariate's name.
    codes : ndarray of shape (n_rows,)
        Each row's bin index. For a missing indicator it is 1 where the value is missing.
    thresholds : tuple of float
        For a numeric covariate, the inclusive upper bound of each bin but the last.
    levels : tuple
        For a categorical covariate, the level of each bin but the last, which holds missing
        values and rare levels.
    values : ndarray of shape (n_rows,) or None
        For a numeric covariate, its values.
    fill_value : float
        The imputed value, or NaN if no training value was missing.
    is_binary : bool
        Whether `levels` has two entries that cover every row.
    """

    name: str
    codes: BinCodes
    thresholds: tuple[float, ...] = ()
    levels: tuple[Any, ...] = ()
    values: Any = None
    fill_value: float = np.nan
    is_binary: bool = False

    def select_adjacent_rows(self, left_bins: Mask) -> Mask:
        """Return the mask of the rows in the two bins on either side of a numeric split."""
        last_bin = np.count_nonzero(left_bins) - 1
        return (self.codes == last_bin) | (self.codes == last_bin + 1)

    def rebin(self, thresholds: Floats) -> BinnedColumn:
        """Return this numeric column with other ascending `thresholds`."""
        codes = _digitize_values(self.values, thresholds)
        return replace(self, codes=codes, thresholds=tuple(thresholds.tolist()))

    def build_conditions(self, left_bins: Mask) -> tuple[Condition, Condition]:
        """Return the conditions that select the rows in `left_bins`, and the other rows."""
        name = self.name
        if self.thresholds:
            threshold = self.thresholds[np.count_nonzero(left_bins) - 1]
            return (
                Condition(name, "<=", threshold, includes_missing=self.fill_value <= threshold),
                Condition(name, ">", threshold, includes_missing=self.fill_value > threshold),
            )
        if not self.levels:
            return Condition(name, "is not blank"), Condition(name, "is blank")
        # List the levels on the side that excludes the last bin, which has no level of its own.
        is_last_left = left_bins[len(self.levels)]
        listed = tuple(level for j, level in enumerate(self.levels) if left_bins[j] != is_last_left)
        included, excluded = Condition(name, "is", listed), Condition(name, "is not", listed)
        if self.is_binary:
            others = tuple(level for level in self.levels if level not in listed)
            excluded = Condition(name, "is", others)
        return (excluded, included) if is_last_left else (included, excluded)


def bin_covariates(covariates: Iterable[Covariate], frequency: Floats) -> list[BinnedColumn]:
    """Return the columns to split on. Each row counts `frequency` times in a bin's size."""
    columns: list[BinnedColumn] = []
    for covariate in covariates:
        bin_covariate = _bin_numeric if covariate.levels is None else _bin_categorical
        columns += bin_covariate(covariate, frequency)
    return columns


def compute_thresholds(values: Floats, frequency: Floats) -> Floats:
    """Return rounded quantiles of `values`, weighted by `frequency`, for up to `N_BINS` bins."""
    if (frequency != 1).any():
        values = values[Replicates.from_frequency(frequency).rows]
    return compute_cut_points(values, N_BINS)


def _digitize_values(values: Floats, thresholds: Floats) -> BinCodes:
    """Count the `thresholds` below each value, which for so few beats a binary search."""
    codes = np.zeros(len(values), np.uint8)
    for start in range(0, len(values), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        (values[block] > thresholds[:, None]).view(np.uint8).sum(0, np.uint8, out=codes[block])
    return codes


def _bin_categorical(covariate: Covariate, frequency: Floats) -> Iterator[BinnedColumn]:
    assert covariate.levels is not None
    counts = np.bincount(covariate.values + 1, frequency, len(covariate.levels) + 1)[1:]
    frequent = np.sort(np.argsort(-counts, kind="stable")[: N_BINS - 1])
    # Rules are published with their levels, so a level with few rows gets no bin of its own.
    frequent = frequent[counts[frequent] >= MIN_UNITS]
    bin_by_level = np.full(len(counts) + 1, len(frequent), np.uint8)
    bin_by_level[frequent] = np.arange(len(frequent))
    if levels := tuple(covariate.levels[j] for j in frequent):
        is_binary = len(levels) == len(counts) == 2 and covariate.missing_mask is None
        codes = bin_by_level[covariate.values]
        yield BinnedColumn(covariate.name, codes, levels=levels, is_binary=is_binary)


def _bin_numeric(covariate: Covariate, frequency: Floats) -> Iterator[BinnedColumn]:
    values = np.ascontiguousarray(covariate.values)
    thresholds = compute_thresholds(values, frequency)
    if len(thresholds):
        yield BinnedColumn(
            covariate.name,
            _digitize_values(values, thresholds),
            thresholds=tuple(thresholds.tolist()),
            values=values,
            fill_value=np.nan if covariate.missing_mask is None else covariate.fill_value,
        )
    if covariate.missing_mask is not None:
        yield BinnedColumn(covariate.name, covariate.missing_mask.astype(np.uint8))
