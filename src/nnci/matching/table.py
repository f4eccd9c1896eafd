"""The input rows in sorted order, and the rows that the user's declarations exclude."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError, MissingValuesError
from nnci.inputs.arguments import align_column, validate_outcome
from nnci.inputs.columns import format_label
from nnci.inputs.design import DesignData
from nnci.inputs.duplicates import MISSING_ID
from nnci.inputs.tables import Table
from nnci.matching.distances import iterate_row_blocks
from nnci.matching.sorting import sort_rows
from nnci.neighbors.points import Codes

type Exclusions = NDArray[np.int8]
INCLUDED, DUPLICATE, CODED_OUTCOME = range(3)


@dataclass(frozen=True)
class SortedTable:
    """Every input row, in lexicographic order. Identical rows stay in input order.

    Attributes
    ----------
    data : DesignData
        The sorted rows.
    input_indices : ndarray of int, shape (n_rows,)
        Each sorted row's index in `X`.
    pattern_codes : ndarray of int, shape (n_rows,)
        Non-decreasing codes, equal for rows with the same covariates, propensity score and arm.
    exact_columns : dict of str to ndarray
        The unencoded `exact` columns in input order, for error messages.
    """

    data: DesignData
    input_indices: Codes
    pattern_codes: Codes
    exact_columns: dict[str, NDArray[Any]]

    @classmethod
    def from_data(cls, data: DesignData, X: Any) -> Self:
        """Sort `data`, which is the validated form of `X`."""
        propensity = [] if data.propensity is None else [data.propensity]
        order, codes = sort_rows([*data.x.T, *propensity, data.arm], np.arange(len(data.x)))
        names = data.encoder.source_names
        exact_columns = {names[j]: np.asarray(Table(X).column(j)) for j in data.exact}
        return cls(take_rows(data, order), order, codes[order], exact_columns)

    @property
    def may_have_duplicates(self) -> bool:
        """Whether rows may be identical, and neither `ids` nor "keep" has settled their status."""
        data = self.data
        if data.ids is not None or data.duplicates == "keep":
            return False
        # Duplicates can have different propensity scores, such as out-of-fold predictions.
        return data.propensity is not None or bool(self.pattern_codes[-1] + 1 < len(data.x))

    def format_stratum(self, input_index: int) -> str:
        """Return the `exact` values of row `input_index` of `X`, as "name='value', ..."."""
        columns = self.exact_columns.items()
        return ", ".join(
            f"{name}={format_label(values[input_index])!r}" for name, values in columns
        )

    def find_design_exclusions(self) -> Exclusions:
        """Return the exclusion codes that need no outcome: those of rows with a repeated ID."""
        data, row_count = self.data, len(self.data.x)
        if data.ids is None:
            return np.full(row_count, INCLUDED, np.int8)
        if missing_count := np.count_nonzero(data.ids == MISSING_ID):
            raise MissingValuesError(
                f"ids (--id on the command line) is missing in {missing_count:,} of "
                f"{row_count:,} rows. Give every row an ID, or omit ids."
            )
        self._check_constant_within_ids(self.pattern_codes, "covariates, propensity or treatment")
        return self._mark_duplicates(np.zeros(row_count))

    def read_outcome(self, y: Any) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the sorted outcome, NaN where missing, and the mask of its declared codes."""
        data = self.data
        outcome = data.outcome(y, self.input_indices)
        is_code = np.isnan(outcome)
        if is_code.any():
            unmasked = validate_outcome(align_column(y, "y", len(data.x), data.index))
            is_code &= ~np.isnan(unmasked[self.input_indices])
        self._check_constant_within_ids(outcome, "outcome")
        return outcome, is_code

    def find_outcome_exclusions(
        self, outcome: Floats, is_code: NDArray[np.bool_], previous: Exclusions
    ) -> Exclusions:
        """Return the exclusion codes for `outcome`. Duplicates by ID are those of `previous`."""
        if self.may_have_duplicates:
            exclusions = self._mark_duplicates(outcome)
        else:
            exclusions = np.where(previous == DUPLICATE, DUPLICATE, INCLUDED).astype(np.int8)
        exclusions[is_code & (exclusions == INCLUDED)] = CODED_OUTCOME
        return exclusions

    def _mark_duplicates(self, outcome: Floats) -> Exclusions:
        exclusions = np.full(len(outcome), INCLUDED, np.int8)
        first_occurrences = self.data.find_duplicates(outcome, self.input_indices)
        if first_occurrences is not None:
            exclusions[first_occurrences != np.arange(len(outcome))] = DUPLICATE
        return exclusions

    def _check_constant_within_ids(self, values: NDArray[Any], description: str) -> None:
        """Raise `InputError` if rows that share an ID differ in `values`."""
        if self.data.ids is None:
            return
        ids = self.data.ids[self.input_indices]
        _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
        is_equal = np.isclose(values, values[first_rows[inverse]], rtol=0, atol=0, equal_nan=True)
        if conflict_count := np.count_nonzero(~is_equal):
            raise InputError(
                f"ids (--id on the command line) repeats in {conflict_count:,} of {len(ids):,} "
                f"rows that differ in their {description}. Matching needs independent rows: keep "
                "one row for each ID, or use nnci estimate with groups= (--groups)."
            )


def take_rows(data: DesignData, indices: Codes) -> DesignData:
    """Return the rows `indices` of `data`, with the covariates in column-major order."""
    x = np.empty((len(indices), data.x.shape[1]), order="F")
    for block in iterate_row_blocks(len(indices)):
        x[block] = data.x[indices[block]]
    propensity = None if data.propensity is None else data.propensity[indices]
    return replace(data, x=x, arm=data.arm[indices], propensity=propensity)
