"""Validation of a propensity that the user declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_series

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs.arguments import align_column
from nnci.inputs.arms import Label, find_arm
from nnci.inputs.causal_data import CausalData
from nnci.inputs.columns import read_numbers
from nnci.inputs.tables import Table

RANDOMIZED = "randomized"

_ROUNDING_TOLERANCE = 0.005  # For each arm: 1/3 is often written as 0.33.


def validate_known_propensity(propensity: Any, data: CausalData) -> Floats:
    """Convert any form of `propensity` that ``fit`` accepts to a matrix.

    Parameters
    ----------
    propensity : "randomized", float, mapping or array-like
        For "randomized", the arms' proportions; otherwise the probability of each arm but the
        control, of each arm, or of each arm for each input row.
    data : CausalData
        The rows that have a treatment.

    Returns
    -------
    ndarray of shape (len(data), n_arms)
        Probabilities that sum to 1 in each row.

    Raises
    ------
    InputError
        If the shape is invalid, a value is outside (0, 1), or a row does not sum to 1.
    """
    probabilities = np.broadcast_to(_read_propensity(propensity, data), (len(data), data.n_arms))
    check_probabilities(probabilities)
    totals = probabilities.sum(axis=1, keepdims=True)
    if np.abs(totals - 1).max() > _ROUNDING_TOLERANCE * data.n_arms:
        raise InputError(f"propensity must sum to 1 over the arms {list(data.arms)}.")
    return probabilities / totals


def check_probabilities(probabilities: Floats) -> None:
    """Raise `InputError` unless every value of the (n_rows, n_columns) matrix is in (0, 1)."""
    is_valid = ((probabilities > 0) & (probabilities < 1)).all(axis=1)
    if invalid_count := np.count_nonzero(~is_valid):
        raise InputError(
            f"propensity must be above 0 and below 1 for every arm; in {invalid_count:,} of "
            f"{len(is_valid):,} rows it is not. Give probabilities, not logits or percentages, and "
            "exclude rows that could not have been assigned to every arm."
        )


def _read_propensity(propensity: Any, data: CausalData) -> Floats:
    """Return probabilities of shape (n_arms,) or (len(data), n_arms)."""
    row_count, arm_count = data.input_row_count, data.n_arms
    requirement = (
        f"propensity must be {RANDOMIZED!r}, a number, a probability for each of the {arm_count} "
        f"arms, or those for each of the {row_count:,} rows"
    )
    if isinstance(propensity, str):
        if propensity.lower() not in (RANDOMIZED, "randomised"):
            raise InputError(f"{requirement}, not {propensity!r}.")
        return np.average(data.treatment_one_hot, axis=0, weights=data.weights)
    shape = () if isinstance(propensity, Mapping) else np.shape(propensity)
    if shape in ((), (arm_count,)):
        return _read_arm_probabilities(propensity, data.arms)
    is_one_column = shape in ((row_count,), (row_count, 1))
    if shape == (row_count, arm_count) or (arm_count == 2 and is_one_column):
        return _read_row_probabilities(propensity, data)
    raise InputError(f"{requirement}, but its shape is {shape}.")


def _read_arm_probabilities(propensity: Any, arms: Sequence[Label]) -> Floats:
    """Read a number, or one probability for each arm, by position or by label."""
    if is_pandas_series(propensity) and set(propensity.index) == set(arms):
        propensity = propensity.to_dict()
    if isinstance(propensity, Mapping):
        by_index = {find_arm(arms, key, "A key of propensity"): p for key, p in propensity.items()}
        propensity = [by_index.get(index, np.nan) for index in range(len(arms))]
    probabilities = np.asarray(propensity, np.float64)
    if probabilities.ndim == 0:
        treated_count = len(arms) - 1
        return np.append(1 - probabilities * treated_count, np.full(treated_count, probabilities))
    return probabilities


def _read_row_probabilities(propensity: Any, data: CausalData) -> Floats:
    """Read the treated arm's column, or one column for each arm, by position or by name."""
    columns = [propensity]
    if len(np.shape(propensity)) == 2:
        table = Table(propensity)
        names = table.names or []
        is_named = sorted(names) == sorted(data.labels)
        indices = map(names.index, data.labels) if is_named else range(table.n_columns)
        columns = [table.column(index) for index in indices]
    aligned = (align_column(c, "propensity", data.input_row_count, data.index) for c in columns)
    matrix = np.column_stack([read_numbers(column, "propensity") for column in aligned])[data.kept]
    return matrix if len(columns) > 1 else np.column_stack([1 - matrix, matrix])
