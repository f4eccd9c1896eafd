"""Parsing of the `cost` argument, and the spending that counts against a budget."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inference.covariates import decode_covariates
from nnci.inputs import CovariateEncoder
from nnci.inputs.arms import Label, find_arm
from nnci.inputs.columns import format_items, read_numbers
from nnci.policy.rules import CONTROL, CostSpec


class Costs(NamedTuple):
    """The cost of each arm beyond the control's, in the outcome's units.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_arms)
        The cost for each row.
    specs : tuple
        For each arm a constant, a covariate's name, or None if the cost was given for each row.
    """

    values: Floats
    specs: tuple[CostSpec, ...]


def parse_costs(
    cost: Any,
    arms: Sequence[Label],
    encoder: CovariateEncoder,
    x: Floats,
    align_column: Callable[[Any], Any],
) -> Costs:
    """Convert the user's `cost` to a cost for each row and arm.

    Parameters
    ----------
    cost : float, str, array-like, dict or None
        A constant, a covariate's name or a value for each row; or a dict of those by arm.
    arms : sequence
        The arms' labels, the control first.
    encoder : CovariateEncoder
        The encoder that produced `x`.
    x : ndarray of shape (n_rows, n_columns)
        The encoded rows.
    align_column : callable
        Validates a column of the user's, and returns it in the row order of `x`.

    Returns
    -------
    Costs

    Raises
    ------
    InputError
        If an arm has no entry, a cost is not finite, or the control has a cost.
    """
    values = np.zeros((len(x), len(arms)))
    specs: list[CostSpec] = [0.0] * len(arms)
    for arm, arm_cost in _index_costs_by_arm(cost, arms).items():
        if isinstance(arm_cost, Real):
            values[:, arm] = specs[arm] = float(arm_cost)
            continue
        if is_name := isinstance(arm_cost, str):
            values[:, arm] = next(decode_covariates(encoder, x, [arm_cost])).to_numeric()
        else:
            values[:, arm] = read_numbers(align_column(arm_cost), "cost")
        # A column of zeros keeps the spec 0.0, so that a budget remains a proportion of rows.
        if values[:, arm].any():
            specs[arm] = arm_cost if is_name else None
    if invalid_count := np.count_nonzero(~np.isfinite(values).all(axis=1)):
        raise InputError(f"cost is missing or infinite in {invalid_count:,} of {len(x):,} rows.")
    if values[:, CONTROL].any():
        raise InputError(
            f"The control, {arms[CONTROL]!r}, has no cost. In cost (--cost), give each other "
            "arm's cost minus the control's."
        )
    return Costs(values, tuple(specs))


def compute_spending(costs: Floats, *, has_costs: bool) -> Floats:
    """Return what counts against a budget: `costs`, or without `has_costs`, 1 if treated."""
    return costs if has_costs else np.ones_like(costs) * (np.arange(costs.shape[1]) != CONTROL)


def _index_costs_by_arm(cost: Any, arms: Sequence[Label]) -> dict[int, Any]:
    if not isinstance(cost, Mapping):
        return dict.fromkeys(range(1, len(arms)), 0 if cost is None else cost)
    by_arm = {find_arm(arms, label, "A key of cost"): value for label, value in cost.items()}
    if omitted := [arms[arm] for arm in range(1, len(arms)) if arm not in by_arm]:
        raise InputError(f"cost has no entry for {format_items(omitted)}. Give 0 for a free arm.")
    return by_arm
