"""Collect the invalid cells of a table over its batches, and report them once."""

import warnings
from collections import defaultdict
from typing import Any

from numpy.typing import NDArray

from nnci.exceptions import CovariateShiftWarning
from nnci.inputs.column_specs import ColumnSpec, make_infinity_error
from nnci.inputs.columns import InvalidCells, format_items, make_non_numeric_error
from nnci.inputs.ranges import RangeChecker, RangeCounts, make_third_value_error


class ValidationReport:
    """The invalid cells of a table, by the index of their input column.

    Parameters
    ----------
    specs : list of ColumnSpec
        The description of each input column.
    range_checker : RangeChecker
        The training ranges of those columns.
    check : bool
        Whether to compare the values with the training ranges.

    Attributes
    ----------
    row_count : int
        The number of rows encoded so far.
    non_numeric, unseen, infinite : dict of int to InvalidCells
        The cells of a numeric column that are not numbers, the cells whose category was not in
        the training table, and the cells that hold infinity.
    """

    def __init__(self, specs: list[ColumnSpec], range_checker: RangeChecker, check: bool) -> None:
        self._specs, self._range_checker, self._check = specs, range_checker, check
        self._range_counts = RangeCounts()
        self.row_count = 0
        self.non_numeric: dict[int, InvalidCells] = defaultdict(InvalidCells)
        self.unseen: dict[int, InvalidCells] = defaultdict(InvalidCells)
        self.infinite: dict[int, InvalidCells] = defaultdict(InvalidCells)

    def add_block(self, block: NDArray[Any]) -> None:
        """Count the next rows. `block` has one numeric column for each covariate."""
        if self._check:
            self._range_checker.count_block(block, self._range_counts, self.row_count)
        self.row_count += len(block)

    @property
    def is_fatal(self) -> bool:
        """Whether `raise_or_warn` will raise an error, regardless of the remaining rows."""
        return (
            bool(self.non_numeric or self.infinite)
            or any(map(self._rejects_unseen, self.unseen))
            or (bool(self._range_counts.third_values) and not self._range_checker.has_rare_values)
        )

    def raise_or_warn(self) -> None:
        """Raise an ``InputError`` for cells that can't be encoded, and warn of covariate shift."""
        for index in sorted({*self.non_numeric, *self.unseen}):
            spec = self._specs[index]
            subject = f"Covariate {spec.name!r}"
            if index in self.non_numeric:
                raise make_non_numeric_error(subject, self.non_numeric[index])
            unseen = self.unseen[index]
            if self._rejects_unseen(index):
                raise make_third_value_error(spec, unseen)
            warnings.warn(
                f"{subject} has categories unseen in training: {unseen.format_values()}, in "
                f"{unseen.count:,} of {self.row_count:,} rows. They count as none of "
                f"{format_items(spec.levels or [])}.",
                CovariateShiftWarning,
                stacklevel=3,
            )
        for index, cells in sorted(self.infinite.items()):
            raise make_infinity_error(self._specs[index].name, cells.first_row_number)
        self._range_checker.validate_counts(self._range_counts, self.row_count)

    def _rejects_unseen(self, index: int) -> bool:
        return self._check and len(self._specs[index].levels or []) == 2
