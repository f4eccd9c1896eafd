"""A common interface to arrays, lists of rows, and every data frame that narwhals supports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_dataframe
from numpy.typing import NDArray

from nnci.exceptions import InputError
from nnci.inputs.columns import format_items


class Table:
    """A read-only view of the user's covariates.

    Parameters
    ----------
    X : array-like, mapping of columns or data frame of shape (n_rows, n_columns)
        A lazy frame is collected.

    Attributes
    ----------
    names : list of str or None
        The column names, or None for an array.
    index : pandas.Index or None
        The index of a pandas frame.
    n_rows, n_columns : int
        The shape.

    Raises
    ------
    InputError
        If `X` is sparse, ragged or not two-dimensional.
    """

    def __init__(self, X: Any) -> None:
        if hasattr(type(X), "toarray"):
            raise InputError("X is sparse, which is not supported. Pass X.toarray().")
        if isinstance(X, Mapping) or getattr(getattr(X, "dtype", None), "names", None):
            import pandas as pd

            X = pd.DataFrame(X)
        self.index = None
        self.names: list[str] | None = None
        if is_pandas_dataframe(X):  # narwhals rejects duplicate names, even of unused columns.
            self.index, self.names = X.index, [str(name) for name in X.columns.tolist()]
        elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
            X = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
            self.names = X.columns
        else:
            X = _convert_to_matrix(X)
        self._data = X
        self.n_rows, self.n_columns = X.shape

    def column(self, position: int) -> Any:
        """Return one column, as an array or as a series of the frame's library."""
        if isinstance(self._data, nw.DataFrame):
            return self._data[:, position].to_native()
        return self._data[:, position] if self.index is None else self._data.iloc[:, position]

    def cells(self) -> NDArray[Any]:
        """Return the table as one array. For a frame, this creates a Python object per cell."""
        if isinstance(self._data, nw.DataFrame):
            return np.array(self._data.rows(), dtype=object).reshape(self.n_rows, self.n_columns)
        return self._data if self.index is None else self._data.to_numpy(dtype=object)

    def take(self, mask: NDArray[np.bool_]) -> Any:
        """Return the rows where `mask` is True, in the user's table type."""
        if isinstance(self._data, nw.DataFrame):
            return self._data[np.flatnonzero(mask)].to_native()
        return self._data[mask]


def find_columns(requested: Sequence[str], names: Sequence[str], table_name: str) -> list[int]:
    """Return the index in `names` of each name in `requested`.

    Raises
    ------
    InputError
        If a requested name is absent or not unique. The message starts with `table_name`, and
        suggests the closest name.
    """
    indices = {name: j for j, name in enumerate(names)}
    if len(indices) < len(names):
        counts = Counter(names)
        if repeated := [name for name in dict.fromkeys(requested) if counts[name] > 1]:
            raise InputError(
                f"{table_name} has more than one column named {format_items(repeated)}."
            )
    if absent := [name for name in requested if name not in indices]:
        unused = {name.lower(): name for name in names if name not in requested}
        nearest = get_close_matches(absent[0].lower(), unused, n=1)
        hint = (
            f"Did you mean {unused[nearest[0]]!r}?"
            if nearest
            else f"Its columns are {format_items(names, 12)}."
        )
        raise InputError(f"{table_name} has no column {format_items(absent)}. {hint}")
    return [indices[name] for name in requested]


def convert_to_array(values: Any) -> NDArray[Any]:
    """Convert to an array, with masked values as NaN and without casting numbers to strings."""
    if isinstance(values, np.ndarray):
        mask = getattr(values, "mask", False)
        return np.asarray(values) if mask is False else np.where(mask, np.nan, np.asarray(values))
    array = np.asarray(values)
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def _convert_to_matrix(X: Any) -> NDArray[Any]:
    try:
        matrix = convert_to_array(X)
    except ValueError:
        raise InputError("The rows of X must all have the same length.") from None
    if matrix.ndim != 2:
        raise InputError(
            f"X must be a table of rows and columns, but its shape is {matrix.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one covariate or X.reshape(1, -1) for one row; "
            "for one row of a frame, use X.iloc[[i]]."
        )
    return matrix
