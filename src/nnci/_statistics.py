"""Numerical routines that several layers share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def sum_by_code(codes: NDArray[Any], values: NDArray[Any]) -> Floats:
    """Sum ``values``, of shape (n,) or (n, columns), over the rows that have each code."""
    if values.ndim == 1:
        return np.bincount(codes, values).astype(np.float64)
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def compute_unit_errors(
    influence: Floats, groups: NDArray[Any] | None, frequency: NDArray[Any] | None
) -> Floats:
    """Return independent terms whose squares sum to the sandwich variance of ``sum(influence)``.

    With ``groups`` they are the cluster totals. Otherwise a row's influence value is the total of
    ``frequency`` independent and equal terms.
    """
    if groups is not None:
        return sum_by_code(groups, influence)
    return influence if frequency is None else (influence.T / np.sqrt(frequency)).T


def compute_effective_size(weights: Floats) -> float:
    """Return Kish's effective sample size."""
    sum_of_squares = (weights**2).sum()
    return float(weights.sum() ** 2 / sum_of_squares) if sum_of_squares > 0 else 0.0


def normalize_weights(weights: Floats) -> Floats:
    """Scale ``weights`` to a mean of one, without overflow."""
    scaled = weights / weights.max()
    return scaled / scaled.mean()


def fit_weighted_least_squares(design: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return the minimum-norm coefficients for ``targets``, of shape (n,) or (n, columns)."""
    root_weights = np.sqrt(weights)
    weighted_design, weighted_targets = ((array.T * root_weights).T for array in (design, targets))
    return np.linalg.lstsq(weighted_design, weighted_targets, rcond=1e-10)[0]


def compute_softmax(logits: Floats) -> Floats:
    """Return (n, classes) probabilities from (n, classes - 1) log odds against the first class."""
    odds = np.concatenate([np.zeros((len(logits), 1)), logits], axis=1)
    odds -= odds.max(axis=1, keepdims=True)
    np.exp(odds, out=odds)
    return odds / odds.sum(axis=1, keepdims=True)


def subtract_control(by_arm: Floats) -> Floats:
    """Return (n, arms - 1) differences from the first column of (n, arms) values."""
    return by_arm[:, 1:] - by_arm[:, :1]


def compute_pair_differences(by_arm: Floats) -> Floats:
    """Replace the arms on axis 1 by their differences, in ``itertools.combinations`` order."""
    arm_count = by_arm.shape[1]
    differences = [by_arm[:, a + 1 :] - by_arm[:, a : a + 1] for a in range(arm_count - 1)]
    return differences[0] if arm_count == 2 else np.concatenate(differences, axis=1)
