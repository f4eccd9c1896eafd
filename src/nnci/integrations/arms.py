"""Resolve another library's control and treatment values to arm indices."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnci.exceptions import InputError
from nnci.inputs.arms import Label, find_arm

type Indices = NDArray[np.intp]


def resolve_arm_indices(
    arms: Sequence[Label], control: Any, treated: Any, parameter_names: tuple[str, str]
) -> tuple[Indices, Indices]:
    """Return the indices in ``arms`` of ``control`` and ``treated``.

    Parameters
    ----------
    arms : sequence of label
        The model's arms, the control first.
    control, treated : label, array-like of labels, or None
        None is the control arm for ``control``, and the second of two arms for ``treated``. With
        two arms, 0 and 1 may also be indices.
    parameter_names : tuple of two str
        The caller's names for ``control`` and ``treated``, for error messages.

    Returns
    -------
    control_indices, treated_indices : ndarray of shape (1,) or (n,)

    Raises
    ------
    InputError
        If a value is not an arm, or 0 and 1 give different contrasts as labels and as indices.
    """
    control_name, treated_name = parameter_names
    if treated is None and len(arms) > 2:
        raise InputError(
            f"The treatment has {len(arms)} arms, {list(arms)}. Specify which to compare with the "
            f"control, as in {treated_name}={arms[1]!r}."
        )

    def look_up_pair(labels: Sequence[Label]) -> tuple[Indices, Indices]:
        return (
            np.array([0]) if control is None else _find_arms(labels, control, control_name),
            np.array([1]) if treated is None else _find_arms(labels, treated, treated_name),
        )

    if len(arms) > 2 or not (_is_index_like(control) and _is_index_like(treated)):
        return look_up_pair(arms)
    by_index = look_up_pair((0, 1))
    # `find_arm` would match 1 to the label "yes", but here a number never denotes a text label.
    if all(isinstance(arm, str) and arm.isalpha() for arm in arms):
        return by_index
    try:
        by_label = look_up_pair(arms)
    except InputError:
        return by_index
    if not np.array_equal(np.subtract(*by_label), np.subtract(*by_index)):
        raise InputError(
            f"{control_name} and {treated_name} are ambiguous: 0 and 1 can mean control and "
            f"treated, but the control is labelled {arms[0]!r} and the treated arm {arms[1]!r}. "
            "Omit both for the effect of treatment, or recode the control as 0 and refit."
        )
    return by_label


def _is_index_like(values: Any) -> bool:
    """Return whether ``values`` is None or contains only the numbers 0 and 1."""
    return values is None or all(
        isinstance(value, Real | np.bool_) and value in (0, 1)
        for value in pd.unique(_flatten_labels(values))
    )


def _flatten_labels(values: Any) -> NDArray[Any]:
    return np.asarray(values, object).ravel()


def _find_arms(arms: Sequence[Label], values: Any, parameter_name: str) -> Indices:
    codes, labels = pd.factorize(_flatten_labels(values), use_na_sentinel=False)
    return np.array([find_arm(arms, label, parameter_name) for label in labels], np.intp)[codes]
