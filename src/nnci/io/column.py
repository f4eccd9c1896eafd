"""The column type that every format's reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Column:
    """One column of a file, in its stored type.

    Attributes
    ----------
    name : str
        The name as written in the file.
    cells : pyarrow.Array or pyarrow.ChunkedArray
        The values. They are strings for delimited text and for a mixed-type Excel column.
    numeric_text : pyarrow.Array or None
        For a mixed-type column, the text of its numeric cells, and null elsewhere. The decimal
        mark does not apply to these cells.
    missing_mask : pyarrow.Array or None
        For a mixed-type column, True where a non-empty cell, such as ``#N/A``, is missing.
    value_labels : Mapping
        The Stata or SPSS label of each labelled value.
    period_counts : pyarrow.Array or None
        For Stata weeks, months, quarters or half-years, the stored count of periods since 1960,
        which is the column's numeric value. ``cells`` has each period's first day.
    error_message : str
        If not empty, why the column is unusable, as a predicate whose subject is the column.
    """

    name: str
    cells: Any
    numeric_text: Any = None
    missing_mask: Any = None
    value_labels: Mapping[Any, str] = field(default_factory=dict)
    period_counts: Any = None
    error_message: str = ""

    @cached_property
    def trimmed_text(self) -> Any:
        """The trimmed string cells, with nulls for a worksheet's numeric and error cells."""
        cells = self.cells if self.cells.type == pa.string() else self.cells.cast(pa.large_string())
        trimmed = pc.utf8_trim_whitespace(cells)
        cells = cells if trimmed.equals(cells) else trimmed  # Frees the copy if it is identical.
        if self.numeric_text is not None:
            cells = pc.if_else(pc.or_(self.numeric_text.is_valid(), self.missing_mask), None, cells)
        return cells


def is_text(cells: Any) -> bool:
    """Return whether ``cells`` has an Arrow string type."""
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def compute_nonempty_mask(cells: Any) -> Any:
    """Return a mask of the ``cells`` that are neither null nor only whitespace."""
    if not is_text(cells):
        return cells.is_valid()
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False)


def decode_extension(cells: Any) -> Any:
    """Convert Arrow's built-in extension types: UUIDs to text, and others to their storage."""
    if cells.type == pa.uuid():
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    # pa.ExtensionType is the subclass for types defined in Python, such as pandas' periods.
    if isinstance(cells.type, pa.BaseExtensionType) and not isinstance(
        cells.type, pa.ExtensionType
    ):
        return cells.cast(cells.type.storage_type)
    return cells
