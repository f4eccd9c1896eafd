"""The parameters of tree and ranking policies. An arm is identified by its index."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inference.covariates import Covariate, format_exact

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
# An arm's cost: a constant, the name of a covariate, or None if it was given for each row.
CostSpec = float | str | None

CONTROL = 0
NO_RECOMMENDATION = -1


@dataclass(frozen=True)
class Condition:
    """A test on one covariate.

    Attributes
    ----------
    covariate : str
        The covariate's name.
    relation : {"<=", ">", "is", "is not", "is blank", "is not blank"}
        The comparison. Saved models store these strings.
    value : float, tuple or None
        A threshold, a tuple of levels, or None for a test of missingness.
    includes_missing : bool
        Whether a missing value, which is imputed by the training median, meets the threshold.
    """

    covariate: str
    relation: str
    value: Any = None
    includes_missing: bool = False

    def select_rows(self, covariate: Covariate) -> Mask:
        """Return the mask of the rows of `covariate` that meet the condition."""
        if self.value is None:
            return covariate.observed == (self.relation == "is not blank")
        if covariate.levels is None:
            return (covariate.values <= self.value) == (self.relation == "<=")
        is_listed = np.array([*(level in self.value for level in covariate.levels), False])
        return is_listed[covariate.values] == (self.relation == "is")

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.covariate} {self.relation.replace('blank', 'missing')}"
        if self.relation in ("<=", ">"):
            suffix = " (or missing)" if self.includes_missing else ""
            return f"{self.covariate} {self.relation} {format_exact(self.value)}{suffix}"
        if len(self.value) == 1:
            return f"{self.covariate} {self.relation} {self.value[0]}"
        operator = "is in" if self.relation == "is" else "is not in"
        levels = sorted(self.value, key=lambda level: (isinstance(level, str), level))
        return f"{self.covariate} {operator} ({', '.join(map(str, levels))})"


@dataclass(frozen=True)
class Leaf:
    """One rule of a policy tree. The leaves of a tree partition the rows.

    Attributes
    ----------
    conditions : tuple of Condition
        The conditions that all of the leaf's rows meet.
    arm : int
        The index of the recommended arm.
    n_rows : int
        The number of training rows in the leaf.
    share : float
        The weighted proportion of the population in the leaf.
    supported : bool
        False if more than 10% of the leaf's rows violate positivity for some arm.
    treated_fraction : float
        The fraction of the leaf that gets `arm`, chosen at random. The other rows get the
        control. It is less than 1 only where the budget can't cover the leaf.
    key_offset : float
        A row gets `arm` if ``(tie_break_key - key_offset) % 1 < treated_fraction``.
    """

    conditions: tuple[Condition, ...]
    arm: int
    n_rows: int
    share: float
    supported: bool
    treated_fraction: float = 1.0
    key_offset: float = 0.0

    @property
    def is_partial(self) -> bool:
        """Whether only a random fraction of the leaf gets its arm."""
        return self.treated_fraction < 1

    def assign_arms(self, keys: Floats) -> Indices:
        """Return the arm index of each of the leaf's rows, given their tie-break `keys`."""
        if not self.is_partial:
            return np.full(len(keys), self.arm)
        return np.where((keys - self.key_offset) % 1 < self.treated_fraction, self.arm, CONTROL)

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions)) or "everyone"


@dataclass(frozen=True)
class Ranking:
    """A policy that gives each row the arm with the largest predicted benefit, net of cost.

    Attributes
    ----------
    price : float
        The shadow price of the budget in the outcome's units; 0 if the budget doesn't bind.
    jitter : float
        The multiple of a row's tie-break key that is subtracted from its benefits.
    min_propensities : tuple of float
        For each arm, the propensity below which it is not recommended.
    intercepts, slopes : tuple of float
        For each arm, the linear calibration of the model's predicted benefit.
    predicts_as_new_rows : bool
        Whether training rows are predicted as new rows are, instead of out of fold. A budget
        needs this, because out-of-fold predictions differ by fold, and a `price`
        between two folds' values can treat either all or none of the similar new rows.
    """

    price: float
    jitter: float
    min_propensities: tuple[float, ...]
    intercepts: tuple[float, ...]
    slopes: tuple[float, ...]
    predicts_as_new_rows: bool

    def ties_all_rows(self, costs: tuple[CostSpec, ...]) -> bool:
        """Return whether every row has the same predicted benefits and the same `costs`."""
        return not any(self.slopes) and all(isinstance(cost, float) for cost in costs)


def apply_leaves(
    leaves: tuple[Leaf, ...], covariates: Mapping[str, Covariate], keys: Floats
) -> Indices:
    """Return each row's arm index, from its `covariates` by name and its tie-break key."""
    arms = np.zeros(len(keys), np.intp)
    for leaf in leaves:
        leaf_mask = np.ones(len(keys), bool)
        for condition in leaf.conditions:
            leaf_mask &= condition.select_rows(covariates[condition.covariate])
        arms[leaf_mask] = leaf.assign_arms(keys[leaf_mask])
    return arms


def select_by_arm(values: NDArray[Any], arms: NDArray[Any]) -> NDArray[Any]:
    """Return ``values[i, arms[i]]`` for each row ``i``."""
    return values[np.arange(len(arms)), arms]
