"""Validation of the arguments that have one value for each row, for fits and for matching."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_into_series, is_pandas_series
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError, LeakageError, MissingValuesError
from nnci.inputs.arms import Label, read_arms
from nnci.inputs.columns import read_labels, read_numbers
from nnci.inputs.tables import Table, convert_to_array, find_columns

_MAX_TOTAL_FREQUENCY = 2**53  # float64 represents every integer up to this.


class AlignedInputs:
    """A covariate table and a treatment, with which the other arguments are aligned.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows, n_columns)
        The covariates.
    treatment : array-like of shape (n_rows,)
        Each row's arm.
    other_columns : iterable of array-like, optional
        If `X` has no pandas index, the first Series among these and `treatment` provides it.

    Attributes
    ----------
    table : Table
        The covariates.
    index : pandas.Index or None
        The index that every pandas argument must have.
    treatment : array or series of shape (n_rows,)
        The treatment column.
    treatment_description : str
        The treatment's name in error messages.
    """

    def __init__(self, X: Any, treatment: Any, other_columns: Iterable[Any] = ()) -> None:
        self.table = Table(X)
        indexes = (c.index for c in (*other_columns, treatment) if is_pandas_series(c))
        self.index = next(indexes, None) if self.table.index is None else self.table.index
        self.treatment = self.align(treatment, "treatment")
        self.treatment_description = describe_argument(self.treatment, "treatment")

    @property
    def covariate_names(self) -> list[str]:
        """The names of the columns of `X`; x0, x1, ... for an array."""
        return self.table.names or [f"x{j}" for j in range(self.table.n_columns)]

    def align(self, values: Any, parameter: str) -> Any:
        """Return the argument of `parameter` as a column with one value for each row."""
        return align_column(values, parameter, self.table.n_rows, self.index)

    def read_arms(
        self, treated: Any, control: Any, *, only_two: bool = False
    ) -> tuple[NDArray[np.int8], tuple[Label, ...]]:
        """Return each row's arm index and the arms' labels, as `arms.read_arms` does."""
        subject = f"The {self.treatment_description}"
        return read_arms(self.treatment, subject, treated, control, only_two=only_two)

    def check_not_covariate(self, column: Any, role: str) -> None:
        """Raise `LeakageError` if `X` has a column with the name and the values of `column`."""
        name, names = get_column_name(column), self.table.names or []
        if name not in names:
            return
        # The values are compared too, because a Series derived from a covariate inherits its name.
        labels = read_labels(column, name)
        covariate = read_labels(self.table.column(names.index(name)), name)
        if labels.levels == covariate.levels and np.array_equal(labels.codes, covariate.codes):
            raise LeakageError(f"X includes the {role} {name!r}. Remove it from the covariates.")

    def find_covariates(self, selection: Any, parameter: str) -> tuple[int, ...]:
        """Return the sorted indices of the columns of `X` that `selection` names or indexes."""
        if selection is None:
            return ()
        names = self.covariate_names
        is_single = isinstance(selection, str) or not isinstance(selection, Iterable)
        items = [selection] if is_single else list(selection)
        if len(items) > len(names) or any(isinstance(item, bool | np.bool_) for item in items):
            raise InputError(
                f"{parameter} must list the names or positions of some columns of X, each once."
            )

        def get_name(item: Any) -> str:
            is_index = isinstance(item, Integral) and 0 <= int(item) < len(names)
            return names[item] if is_index and str(item) not in names else str(item)

        selected = [get_name(item) for item in items]
        return tuple(sorted(set(find_columns(selected, names, f"{parameter}: X"))))

    def read_ids(self, ids: Any) -> NDArray[np.int64] | None:
        """Return an integer code for each row identifier, -1 where it is missing."""
        if ids is None:
            return None
        import pandas as pd

        # `read_labels` would process each of the distinct values in Python.
        codes, values = pd.Series(np.asarray(self.align(ids, "ids"))).factorize()
        return np.where(np.isin(codes, np.flatnonzero(values.isin([""]))), -1, codes)

    def read_groups(self, groups: Any, required: NDArray[np.bool_]) -> NDArray[np.int64] | None:
        """Return each row's cluster code. Only rows outside `required` may lack a label."""
        if groups is None:
            return None
        column = self.align(groups, "groups")
        description = describe_argument(column, "groups")
        codes = read_labels(column, description).codes
        if missing_count := np.count_nonzero(codes[required] < 0):
            raise MissingValuesError(
                f"{description} is missing in {missing_count:,} of {required.sum():,} rows. "
                "Every row needs a group."
            )
        # Each unlabelled row becomes a cluster of size 1.
        codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
        # Numbering by first occurrence makes the folds independent of the labels' spelling.
        _, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
        return first_rows.argsort().argsort()[codes].astype(np.int64)

    def read_sample_weight(self, sample_weight: Any, required: NDArray[np.bool_]) -> Floats | None:
        """Return the weights as float64. An invalid one outside `required` becomes 0."""
        if sample_weight is None:
            return None
        weights, description = self._read_numbers(sample_weight, "sample_weight")
        is_valid = np.isfinite(weights) & (weights >= 0)
        if invalid_count := np.count_nonzero(required & ~is_valid):
            raise InputError(
                f"{description} is negative, missing or infinite in {invalid_count:,} of "
                f"{required.sum():,} rows."
            )
        # Survey weights that exist only for respondents already adjust for non-response.
        return np.where(is_valid, weights, 0)

    def read_frequency(
        self, frequency: Any, required: NDArray[np.bool_]
    ) -> NDArray[np.int64] | None:
        """Return the row counts as int64. An invalid one outside `required` becomes 0."""
        if frequency is None:
            return None
        counts, description = self._read_numbers(frequency, "frequency")
        is_valid = np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))
        if (is_invalid := required & ~is_valid).any():
            raise InputError(
                f"{description} must be a non-negative whole number; {is_invalid.sum():,} of "
                f"{required.sum():,} values are not, such as {counts[is_invalid][0]:g}. Pass "
                "sampling weights as sample_weight= (--weights on the command line)."
            )
        counts = np.where(is_valid, counts, 0)
        if counts.sum() > _MAX_TOTAL_FREQUENCY:
            raise InputError(f"{description} sums to {counts.sum():g}, and the limit is 2**53.")
        return counts.astype(np.int64)

    def _read_numbers(self, values: Any, parameter: str) -> tuple[Floats, str]:
        """Return an argument as float64, with its name in error messages."""
        column = self.align(values, parameter)
        description = describe_argument(column, parameter)
        return read_numbers(column, description).astype(np.float64), description


def align_vector(values: Any, name: str, n_rows: int, index: Any = None) -> NDArray[Any]:
    """Return the result of `align_column` as a NumPy array."""
    return np.asarray(align_column(values, name, n_rows, index))


def align_column(values: Any, name: str, n_rows: int, index: Any) -> Any:
    """Check that an argument has one value for each row of `X`.

    Parameters
    ----------
    values : array-like, series or one-column data frame
        The argument.
    name : str
        The parameter's name, for error messages.
    n_rows : int
        The number of rows of `X`.
    index : pandas.Index or None
        The index that a pandas Series must have.

    Returns
    -------
    ndarray or series of shape (n_rows,)
        A series if `values` is one, or has categories whose order an array would lose.

    Raises
    ------
    InputError
        If `values` has another shape or another index.
    """
    if values is None or isinstance(values, str):
        raise InputError(f"{name} must have a value for each row of X, but it is {values!r}.")
    if is_into_dataframe(values) and values.shape[1] == 1:
        values = nw.from_native(values, eager_only=True)[:, 0].to_native()
    if hasattr(values, "categories"):  # A pandas Categorical.
        import pandas as pd

        values = pd.Series(values, index if index is not None and len(values) == n_rows else None)
    elif hasattr(type(values), "dictionary"):  # An Arrow DictionaryArray.
        import pyarrow as pa

        values = pa.chunked_array([values])
    elif is_pandas_series(values) and str(values.dtype).startswith("dictionary<"):
        import pyarrow as pa

        values = pa.array(values).to_pandas().set_axis(values.index).rename(values.name)
    if not is_into_series(values):
        values = convert_to_array(values)
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise InputError(f"{name} must be one column, but its shape is {values.shape}.")
        values = values.reshape(-1)
    if len(values) != n_rows:
        raise InputError(
            f"{name} has {len(values):,} rows but X has {n_rows:,}. Their lengths must be equal."
        )
    if is_pandas_series(values) and index is not None and not values.index.equals(index):
        raise InputError(
            f"The index of {name} differs from that of the other inputs, so their rows may not "
            f"match. Align them ({name}.loc[X.index]), or pair them by position with "
            f"{name}.to_numpy()."
        )
    return values


def get_column_name(column: Any) -> str:
    """Return the name of a series, or "" if it has none."""
    name = getattr(column, "name", None)
    return "" if name is None else str(name)


def describe_argument(column: Any, parameter: str) -> str:
    """Return `parameter` for an error message, followed by the name of `column` if it has one."""
    name = get_column_name(column)
    return f"{parameter} ({name!r})" if name and name != parameter else parameter


def validate_outcome(y: Any) -> Floats:
    """Return the outcome column as float64, NaN where missing, after checking that it is finite."""
    subject = f"The outcome {describe_argument(y, 'y')}"
    outcome = read_numbers(y, subject).astype(np.float64)
    if np.isinf(outcome).any():
        raise InputError(f"{subject} holds infinity. Every outcome must be finite.")
    return outcome
