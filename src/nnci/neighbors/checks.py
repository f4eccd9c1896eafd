"""Validation of the search's arguments."""

import math
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci._knn import VALUE_LIMIT
from nnci.exceptions import InputError, MissingValuesError, SizeLimitError

MAX_ROWS = 2_000_000_000  # The kernel stores row indices as int32.
MAX_COLUMNS = 500_000  # The kernel's float32 error bound holds up to this column count.
MAX_ARMS = 20  # A treatment with more values is usually a dose or an identifier.
ARM_NAMES = ("control", "treated")
METRIC_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}


def check_unmasked(values: ArrayLike, name: str) -> None:
    if isinstance(values, np.ndarray) and getattr(values, "mask", np.False_).any():
        raise MissingValuesError(f"{name} has masked values; impute them or drop their rows.")


def convert_to_float64(values: ArrayLike, name: str, copy: bool = False) -> NDArray[np.float64]:
    """Return ``values`` as C-ordered float64, copying only if necessary or if ``copy`` is set."""
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is sparse, which is not supported; pass {name}.toarray().")
    check_unmasked(values, name)
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float64, order="C", copy=copy or not array.flags.aligned)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only real numbers ({error}); "
            "encode text as numbers and impute missing values."
        ) from error


def check_finite(array: NDArray[np.float64], name: str) -> None:
    """Raise if ``array`` has NaN, infinity, or a value so large that sums could overflow."""
    if array.size == 0 or -VALUE_LIMIT <= array.min() <= array.max() <= VALUE_LIMIT:
        return
    index = np.unravel_index(np.argmin(np.abs(array) <= VALUE_LIMIT), array.shape)
    location = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
    value = array[index]
    cause = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
    raise (MissingValuesError if np.isnan(value) else InputError)(
        f"{name} contains {cause}, first at {location}; values must be finite and at most "
        f"{VALUE_LIMIT:g} in magnitude, so replace them or drop their rows."
    ) from None


def validate_matrix(values: ArrayLike, name: str, copy: bool = False) -> NDArray[np.float64]:
    """Return ``values`` as a float64 matrix. The kernel checks that it is finite."""
    matrix = convert_to_float64(values, name, copy)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(
            f"{name} must be a table of rows by at least one column, but its shape is "
            f"{matrix.shape}; use reshape(-1, 1) for one column or reshape(1, -1) for one row."
        )
    if len(matrix) > MAX_ROWS or matrix.shape[1] > MAX_COLUMNS:
        raise SizeLimitError(
            f"{name} has shape {matrix.shape}, and the limit is {MAX_ROWS:,} rows by "
            f"{MAX_COLUMNS:,} columns; pass fewer rows or columns."
        )
    return matrix


def validate_column(array: NDArray[Any], name: str, n_rows: int, table: str = "X") -> NDArray[Any]:
    """Return ``array`` as one dimension, after checking that it has ``n_rows`` values."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be one column, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise InputError(
            f"{name} has length {len(array)}, but {table} has {n_rows} rows; they must be equal."
        )
    return array


def validate_outcome(y: ArrayLike, n_rows: int, copy: bool) -> NDArray[np.float64]:
    outcome = validate_column(convert_to_float64(y, "y", copy), "y", n_rows)
    check_finite(outcome, "y")
    return outcome


def format_label_counts(labels: Iterable[Any], counts: Iterable[int]) -> str:
    """Format labels with their row counts in decreasing order, truncating a long list."""
    pairs = sorted(zip(labels, counts, strict=True), key=lambda pair: -pair[1])
    shown_pairs = pairs if len(pairs) <= MAX_ARMS else pairs[:5]
    text = ", ".join(
        f"{label.item() if isinstance(label, np.generic) else label!r} "
        f"({count:,} {'row' if count == 1 else 'rows'})"
        for label, count in shown_pairs
    )
    return text if shown_pairs is pairs else f"{text} and {len(pairs) - len(shown_pairs):,} more"


def make_many_arms_error(
    labels: Collection[Any], counts: Iterable[int], *, remedy: str, name: str = "treatment"
) -> InputError:
    """Return the error for over two undeclared treatment values, or over MAX_ARMS values.

    ``remedy`` says how to declare the arms, such as "name the control with control=".
    """
    summary = f"{name} has {len(labels):,} values: {format_label_counts(labels, counts)}."
    if len(labels) <= MAX_ARMS:
        return InputError(f"{summary} More than two arms are never guessed; {remedy}.")
    numeric = all(isinstance(label, Real) for label in labels)
    advice = "cut it into bands, such as with pandas.cut" if numeric else "merge its rarer values"
    return InputError(f"{summary} The limit is {MAX_ARMS} arms; {advice}, then {remedy}.")


def validate_feature_weights(
    feature_weights: ArrayLike | None, n_columns: int
) -> NDArray[np.float64]:
    if feature_weights is None:
        return np.ones(n_columns)
    weights = convert_to_float64(feature_weights, "feature_weights", copy=True)
    if weights.shape != (n_columns,):
        raise InputError(
            f"feature_weights must have one value for each of the {n_columns} columns of X, "
            f"but its shape is {weights.shape}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        column = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
        raise InputError(
            f"feature_weights must be finite and not negative, but feature_weights[{column}] is "
            f"{weights[column]:g}."
        )
    return weights


def validate_group_labels(groups: ArrayLike, name: str, n_rows: int, table: str) -> NDArray[Any]:
    labels = validate_column(np.asarray(groups), name, n_rows, table)
    try:
        missing = (labels != labels).any() or (labels.dtype == object and None in labels)
    except TypeError:  # pandas.NA has no truth value.
        missing = True
    if missing:
        raise MissingValuesError(f"{name} has missing values; give each such row a unique label.")
    return labels


def resolve_metric_power(metric: str, p: float | None) -> float:
    """Return the Minkowski power that ``metric`` and ``p`` specify.

    ``p`` overrides the default metric, and must agree with any other.
    """
    if not isinstance(metric, str) or metric not in (*METRIC_POWERS, "minkowski"):
        raise InputError(
            f"metric {metric!r} is unknown; "
            "use 'euclidean', 'manhattan', 'chebyshev', or 'minkowski' with p."
        )
    if p is None:
        return METRIC_POWERS.get(metric, 2.0)
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) >= 1:
        raise InputError(f"p must be a number of at least 1, not {p!r}.")
    if metric in ("manhattan", "chebyshev") and p != METRIC_POWERS[metric]:
        raise InputError(f"p={p} contradicts metric={metric!r}; use metric='minkowski' with p.")
    return float(p)
