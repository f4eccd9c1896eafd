"""Random partitions of the rows, for folds and for validation sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import InputError
from nnci.inputs.arms import Label, format_arm_name

_MAX_ATTEMPTS = 100


def partition_rows(
    arm: NDArray[Any],
    arms: Sequence[Label],
    groups: NDArray[np.int64] | None,
    part_count: int,
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """Assign each row to a random part, stratified by arm, with each group in one part."""
    unit = np.arange(len(arm)) if groups is None else np.unique(groups, return_inverse=True)[1]
    unit_sizes, codes = np.bincount(unit), np.arange(len(arms))
    unit_count, unit_name = len(unit_sizes), "rows" if groups is None else "groups"
    has_arm = np.stack([np.bincount(unit, arm == code) > 0 for code in codes])
    for code, count in enumerate(has_arm.sum(axis=1)):
        if count < 2 or unit_count < part_count:
            raise InputError(
                f"treatment has {count} {format_arm_name(arms, code)} {unit_name} among "
                f"{unit_count}. Holding {unit_name} out needs at least 2 in each arm and "
                f"{part_count} in all."
            )
    # Sorting by these keys makes units with the same arms, and then a similar size, consecutive.
    arm_keys: tuple[Any, Any] = (2**codes @ has_arm, codes @ has_arm / has_arm.sum(axis=0))
    part = np.empty(unit_count, np.int64)
    for _ in range(_MAX_ATTEMPTS):
        order = np.lexsort((rng.random(unit_count), np.log2(unit_sizes).astype(int), *arm_keys))
        part[order] = np.arange(unit_count) % part_count
        if all(np.ptp(part[units_with_arm]) for units_with_arm in has_arm):
            return part[unit]
        # An arm fell entirely in one part, so retry without the stratification.
        arm_keys = (rng.random(unit_count),) * 2
    raise InputError(f"Some arm has too few {unit_name} to spread over {part_count} folds.")
