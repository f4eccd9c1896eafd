"""Assignments of arms to rows: the array that a policy returns, and the parsing of a user's."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import NDArray

from nnci.exceptions import InputError, MissingValuesError
from nnci.inputs import CausalData, align_vector
from nnci.inputs.arms import find_arm
from nnci.inputs.columns import read_labels
from nnci.inputs.hashing import hash_index
from nnci.policy.rules import NO_RECOMMENDATION, Indices


class Assignment(np.ndarray[Any, Any]):
    """An array of arm labels that references the table for which they were assigned.

    `policy_value` uses the reference to reject an assignment for other rows. Indexing, ufuncs and
    ``np.asarray`` give plain arrays.
    """

    source_table: Any = None
    source_index: Any = None

    @classmethod
    def from_labels(cls, labels: NDArray[Any], source_table: Any, source_index: Any) -> Self:
        """Attach a table and its pandas index, or None, to a view of `labels`."""
        assignment = labels.view(cls)
        assignment.source_table, assignment.source_index = source_table, source_index
        return assignment

    def __array_finalize__(self, original: Any) -> None:
        if isinstance(original, Assignment) and original.shape == self.shape:
            self.source_table, self.source_index = original.source_table, original.source_index

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def convert_to_labels(arm_indices: Indices, arms: Sequence[Any]) -> NDArray[Any]:
    """Return the label in `arms` of each index, and a missing value for `NO_RECOMMENDATION`.

    As in pandas, a missing value is NaN among numbers, and None in an object array otherwise.
    """
    labels = np.array(arms, object if len(set(map(type, arms))) > 1 else None)
    if (arm_indices == NO_RECOMMENDATION).any():
        # The index -1 selects the appended entry.
        is_numeric = labels.dtype.kind in "iuf"
        labels = np.append(labels, np.nan) if is_numeric else np.array([*arms, None], object)
    return labels[arm_indices]


def align_training_column(data: CausalData, values: Any, name: str) -> NDArray[Any]:
    """Validate a value for each row given to `fit`, and select those of the rows of `data`."""
    digest = data.index_digest
    if digest and is_pandas_series(values) and hash_index(values.index) != digest:
        raise InputError(
            f"The index of {name} differs from that of the table given to fit, so their rows may "
            f"not match. Align them, or pair them by position with {name}.to_numpy()."
        )
    return align_vector(values, name, data.input_row_count, data.index)[data.row_indices]


def parse_assignment(data: CausalData, assignment: Any, name: str) -> Indices:
    """Convert the argument `name`, one arm label or one for each training row, to arm indices.

    Raises
    ------
    InputError
        If `assignment` was made for another table, or has an unknown or missing label.
    """
    if np.isscalar(assignment):
        return np.full(len(data), find_arm(data.arms, assignment, name))
    values = align_training_column(data, assignment, name)
    if isinstance(assignment, Assignment) and (difference := _compare_source(assignment, data)):
        raise InputError(
            f"{name} was made for a table whose {difference} from that of the table given to fit, "
            "and policy_value can only score the rows given to fit. Call policy.assign on those "
            f"rows, or pair the rows by position with np.asarray({name})."
        )
    labels = read_labels(values, name)
    if missing_count := np.count_nonzero(labels.codes < 0):
        raise MissingValuesError(
            f"{name} is missing in {missing_count:,} rows, and every row needs an arm. Fill in the "
            "arm that a row without a recommendation would get."
        )
    return np.array([find_arm(data.arms, level, name) for level in labels.levels])[labels.codes]


def check_same_index(**arguments: Any) -> None:
    """Raise an `InputError` if two of the row-wise `arguments` have different pandas indexes."""
    indexes: dict[str, Any] = {
        name: value.index if is_pandas_series(value) else getattr(value, "source_index", None)
        for name, value in arguments.items()
    }
    names = [name for name, index in indexes.items() if index is not None]
    for name in names[1:]:
        if not indexes[name].equals(indexes[names[0]]):
            raise InputError(
                f"The index of {name} differs from that of {names[0]}, so their rows may not "
                f"match. Align them, or pair them by position with np.asarray({name})."
            )


def _compare_source(assignment: Assignment, data: CausalData) -> str | None:
    """Return a phrase for how the assignment's table differs from the training table, or None."""
    index = assignment.source_index
    if index is not None and data.index is not None and not index.equals(data.index):
        return "index differs"
    if assignment.source_table is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            x = data.encoder.transform(assignment.source_table, check=False)
    except ValueError:
        return None  # Another model's table need not have this model's covariates.
    # The tolerance allows for a table that was stored as float32.
    is_same = len(x) == data.input_row_count and np.allclose(x[data.row_indices], data.x, 1e-6, 0)
    return None if is_same else "covariate content differs"
