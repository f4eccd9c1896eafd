"""Encoding of treatment labels as integer arm codes."""

from collections import Counter
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci.exceptions import InputError, MissingValuesError
from nnci.neighbors import checks

Labels = tuple[Hashable, ...]

_REMEDY = "list them in order with arms=[...]"


def validate_arms(arms: Iterable[Hashable] | None) -> Labels | None:
    """Return ``arms`` as a tuple of at least two distinct, non-missing labels."""
    if arms is None:
        return None
    try:
        # A string would be split into characters, and a set has no column order.
        if isinstance(arms, str | bytes | set | frozenset):
            raise TypeError
        labels = tuple(map(_convert_to_builtin, arms))
        counts = Counter(labels)
    except TypeError:
        raise InputError(
            f"arms must be a list of the treatment's labels, in order, not {arms!r}."
        ) from None
    for label, count in counts.items():
        if _is_missing(label):
            raise InputError(f"arms has the missing value {label!r}; give that arm a label.")
        if count > 1:
            raise InputError(f"arms repeats {label!r}; list each arm once.")
    if len(labels) < 2:
        raise InputError(f"arms must list at least two labels, not {list(labels)}.")
    return labels


def get_arm_names(arms: Labels | None) -> tuple[str, ...]:
    """Return the name of each arm for error messages."""
    return checks.ARM_NAMES if arms is None else tuple(map(repr, arms))


def encode_treatment(treatment: ArrayLike, arms: Labels | None, n_rows: int) -> NDArray[np.int8]:
    """Return a new array of each row's index in ``arms``. Without ``arms``, 1 is treated."""
    values = _validate_treatment(treatment, n_rows)
    labels = (0, 1) if arms is None else arms
    if len(labels) > checks.MAX_ARMS:
        _count_labels(values)  # Raises a more specific error if treatment has too many values.
        raise InputError(f"arms has {len(labels):,} labels, and the limit is {checks.MAX_ARMS}.")
    codes = _find_label_indices(values, labels)
    min_code = codes.min()
    if arms is None and (min_code < 0 or min_code == codes.max()):
        raise _make_not_binary_error(_count_labels(values))
    if min_code < 0:
        unknown_counts = {v: n for v, n in _count_labels(values).items() if v not in labels}
        raise InputError(
            f"treatment has values that are not in arms={list(labels)}: "
            f"{checks.format_label_counts(unknown_counts, unknown_counts.values())}. "
            "Add them to arms or drop their rows."
        )
    return codes


def _validate_treatment(treatment: ArrayLike, n_rows: int) -> NDArray[Any]:
    checks.check_unmasked(treatment, "treatment")
    values = np.asarray(treatment)
    if values.dtype.kind == "U" and isinstance(treatment, list | tuple):
        values = np.array(treatment, dtype=object)  # NumPy would cast a mixed list to str.
    values = checks.validate_column(values, "treatment", n_rows)
    if n_rows == 0:
        raise InputError("X has no rows.")
    if values.dtype.kind == "f":
        values = values.astype(np.float64, copy=False)
        checks.check_finite(values, "treatment")
    return values


def _find_label_indices(values: NDArray[Any], labels: Labels) -> NDArray[np.int8]:
    """Return the index of each value in ``labels``, or -1 if it is absent."""
    kind = values.dtype.kind
    are_codes = kind in "biu" and labels == tuple(range(len(labels)))
    if are_codes and values.min() >= 0 and values.max() < len(labels):
        return values.astype(np.int8)
    if kind in "biufU":
        codes = np.full(len(values), -1, np.int8)
        for code, label in enumerate(labels):
            if isinstance(label, str if kind == "U" else Real):
                codes += (values == label) * np.int8(code + 1)
        return codes
    codes_by_label = {label: code for code, label in enumerate(labels)}
    try:
        return np.array([codes_by_label.get(value, -1) for value in values.tolist()], np.int8)
    except TypeError as error:
        raise InputError(f"treatment must hold one label for each row ({error}).") from error


def _count_labels(values: NDArray[Any]) -> dict[Hashable, int]:
    """Count the rows per label. Raises for a missing value or over MAX_ARMS labels."""
    rows = list(map(_convert_to_builtin, values.tolist()))
    for row, value in enumerate(rows):
        if _is_missing(value):
            raise MissingValuesError(
                f"treatment has missing values, first at row {row}; drop those rows."
            )
    counts = Counter(rows)
    if len(counts) > checks.MAX_ARMS:
        raise checks.make_many_arms_error(counts, counts.values(), remedy=_REMEDY)
    return counts


def _make_not_binary_error(counts: dict[Hashable, int]) -> InputError:
    """Return the error for a treatment that is constant, or isn't 0/1 and so needs ``arms``."""
    labels = sorted(counts, key=str)
    if len(labels) == 1:
        return InputError(
            f"treatment has only one arm: every value is {labels[0]!r}. Both arms are needed."
        )
    if len(labels) > 2:
        return checks.make_many_arms_error(counts, counts.values(), remedy=_REMEDY)
    return InputError(
        f"treatment must be 0 and 1, or booleans, but it has {labels[0]!r} and {labels[1]!r}; "
        f"say which arm is treated with a comparison, such as treatment == {labels[1]!r}, "
        f"or {_REMEDY}."
    )


def _convert_to_builtin(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def _is_missing(label: object) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True
