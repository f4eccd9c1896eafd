"""The matched sample, and the statistics that derive from it without an outcome."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, compute_effective_size
from nnci.inference import Balance
from nnci.inference.covariate_balance import compute_standardized_differences
from nnci.inputs.design import DesignData
from nnci.inputs.scaling import compute_column_scale
from nnci.matching.cells import Cells
from nnci.matching.distances import TOLERANCE
from nnci.matching.pairing import Pairing
from nnci.matching.propensity import PropensityFit
from nnci.matching.settings import Settings
from nnci.matching.table import Exclusions, SortedTable
from nnci.neighbors.points import Codes

_HEAVY_TAIL_KURTOSIS = 4


@dataclass(frozen=True)
class MatchedSample:
    """The included rows of a design, in sorted order, and their matches.

    Attributes
    ----------
    table : SortedTable
        Every input row, included or not.
    exclusions : ndarray of int8, shape (n_input_rows,)
        The exclusion code of each row of `table`.
    data : DesignData
        The included rows.
    input_indices : ndarray of int, shape (n_rows,)
        Each included row's index in `X`.
    standardized : ndarray of shape (n_rows, n_columns)
        The standardized covariates.
    settings : Settings
    cells : Cells
    pairing : Pairing
    propensity : PropensityFit or None
        None unless the distance or the greedy order uses the propensity score.
    """

    table: SortedTable
    exclusions: Exclusions
    data: DesignData
    input_indices: Codes
    standardized: Floats
    settings: Settings
    cells: Cells
    pairing: Pairing
    propensity: PropensityFit | None

    def restore_input_order(self, values: NDArray[Any], fill_value: Any) -> NDArray[Any]:
        """Return `values` in the order of `X`, with `fill_value` for the excluded rows."""
        result = np.full(len(self.exclusions), fill_value, values.dtype)
        result[self.input_indices] = values
        return result

    def count_excluded(self, exclusion_code: int) -> int:
        """Return the number of input rows with `exclusion_code`."""
        return int(np.count_nonzero(self.exclusions == exclusion_code))

    def count_matched(self, arm: int) -> int:
        """Return the number of rows of `arm` that have a match or, if it isn't focal, are one."""
        mask = self.pairing.is_matched if arm in self.settings.focal_arms else self.weights > 0
        return int(np.count_nonzero(self.arm_masks[arm] & mask))

    def find_unsupported_rows(self) -> tuple[NDArray[np.bool_], list[str]]:
        """Return the mask of matched rows in a single-arm category, and the columns concerned."""
        data, names = self.data, []
        mask = np.zeros(len(data.x), bool)
        for name in data.encoder.categories:
            keys = 2 * np.unique(data.encoder.get_level_codes(data.x, name), return_inverse=True)[1]
            counts = np.bincount(keys + data.arm, minlength=keys.max() + 2)
            is_unsupported = self.pairing.is_matched & (counts[keys + 1 - data.arm] == 0)
            mask |= is_unsupported
            names += [name] * bool(is_unsupported.any())
        return mask, names

    @cached_property
    def weights(self) -> Floats:
        """Each row's weight as a focal row plus its weight as a match."""
        return self.pairing.focal_weights + self.pairing.match_weights

    @cached_property
    def arm_masks(self) -> NDArray[np.bool_]:
        """The masks of the control and the treated rows, with shape (2, n_rows)."""
        return self.data.arm == np.arange(2)[:, None]

    @cached_property
    def match_indices(self) -> list[Codes]:
        """For each focal arm, the indices of the rows that are its matches."""
        is_match = self.pairing.match_weights > 0
        return [np.flatnonzero(is_match & ~self.arm_masks[arm]) for arm in self.settings.focal_arms]

    @cached_property
    def strata(self) -> Codes:
        """Each row's stratum code."""
        return self.cells.stratum[self.cells.row_cells]

    @cached_property
    def continuous_mask(self) -> NDArray[np.bool_]:
        """The mask of the continuous columns of `standardized` that are not matched exactly."""
        encoder = self.data.encoder
        is_exact = np.isin(encoder.source_indices, self.data.exact)
        return (encoder.continuous_mask & ~is_exact)[~encoder.category_code_mask]

    @property
    def focal_count(self) -> int:
        """The number of rows in the target population."""
        return int(self.arm_masks[list(self.settings.focal_arms)].sum())

    @property
    def matched_count(self) -> int:
        """The number of focal rows that have a match."""
        return int(np.count_nonzero(self.pairing.is_matched))

    @property
    def unmatched_count(self) -> int:
        """The number of focal rows that have no match."""
        return self.focal_count - self.matched_count

    @cached_property
    def balance(self) -> Balance:
        """The standardized mean differences before and after matching."""
        encoder, matched_weights = self.data.encoder, self.arm_masks * self.weights
        names = tuple(np.array(encoder.names, object)[~encoder.category_code_mask])
        weights = np.concatenate([self.arm_masks, matched_weights], dtype=np.float64)
        before, after = compute_standardized_differences(
            self.standardized, np.arange(len(self.weights)), weights
        )
        control_size, treated_size = map(compute_effective_size, matched_weights)
        return Balance(names, before, after, (control_size, treated_size))

    @property
    def degrees_of_freedom(self) -> float:
        """One less than the smaller arm's effective sample size, and at least 1."""
        return max(min(*self.balance.effective_sizes, float(self.matched_count)) - 1, 1)

    @cached_property
    def variance_ratios(self) -> dict[str, float]:
        """For each continuous column, the larger matched arm variance over the smaller."""
        stds = []
        for arm_mask in self.arm_masks:
            indices = np.flatnonzero(arm_mask & (self.weights > 0))
            values, weights = self.standardized.T.take(indices, axis=1), self.weights[indices]
            values -= (values @ weights / weights.sum())[:, None]
            stds.append(np.sqrt(values**2 @ weights / weights.sum()) + TOLERANCE)
        ratios = (np.max(stds, axis=0) / np.min(stds, axis=0)) ** 2
        return {self.balance.names[j]: ratios[j] for j in np.flatnonzero(self.continuous_mask)}

    @cached_property
    def outlier_columns(self) -> list[str]:
        """The names of the continuous columns whose variance is mostly due to outliers."""
        names = []
        for j in np.flatnonzero(self.continuous_mask):
            squares = self.standardized[:, j] ** 2
            # The kurtosis is a fast screen before the robust scale estimate.
            is_heavy_tailed = squares @ squares > _HEAVY_TAIL_KURTOSIS * len(squares)
            if is_heavy_tailed and np.isfinite(compute_column_scale(self.standardized[:, j]).low):
                names.append(self.balance.names[j])
        return names
