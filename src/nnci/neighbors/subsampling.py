"""Selection of the reference rows: all of them, or a subsample stratified by arm."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnci._checks import validate_integer
from nnci.exceptions import InputError
from nnci.neighbors.checks import ARM_NAMES

Seed = int | np.random.Generator | np.random.RandomState | None


def select_references(
    arm_codes: NDArray[np.int8],
    groups: NDArray[np.int32] | None,
    k: int,
    subsample: int | None,
    random_state: Seed,
    arm_names: Sequence[str] = ARM_NAMES,
) -> NDArray[np.int8]:
    """Return ``arm_codes``, with -1 for the rows that are not in the subsample.

    Each arm keeps at least ``k`` rows after any one group is excluded. ``arm_codes`` are indices
    into ``arm_names``, which appear in error messages.
    """
    arm_sizes = _count_arm_rows(arm_codes, k, arm_names)
    sample_size = len(arm_codes) if subsample is None else validate_integer(subsample, "subsample")
    if sample_size >= len(arm_codes):
        return arm_codes

    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    rng = np.random.default_rng(random_state)
    shuffled_rows = [
        rng.choice(np.flatnonzero(arm_codes == arm), min(sample_size, size), replace=False)
        for arm, size in enumerate(arm_sizes)
    ]
    min_counts = [_find_min_prefix_length(rows, groups, k) for rows in shuffled_rows]
    if sum(min_counts) > sample_size:
        min_sample_size = max(sum(min_counts), len(arm_sizes) * (k + 1))
        raise InputError(
            f"subsample={sample_size} is too small for every row to keep k={k} eligible "
            f"neighbours in each arm; raise it to at least {min_sample_size}."
        )
    row_arms = np.full(len(arm_codes), -1, np.int8)
    for arm, count in enumerate(_allocate_sample(sample_size, arm_sizes, min_counts)):
        row_arms[shuffled_rows[arm][:count]] = arm
    return row_arms


def _count_arm_rows(arm_codes: NDArray[np.int8], k: int, arm_names: Sequence[str]) -> list[int]:
    """Return each arm's row count, after checking that it is at least ``k``."""
    arm_sizes = [int(np.count_nonzero(arm_codes == arm)) for arm in range(len(arm_names))]
    for name, size in zip(arm_names, arm_sizes, strict=True):
        if size == 0:
            raise InputError(f"The {name} arm of treatment has no rows; remove it from arms.")
        if size < k:
            raise InputError(
                f"The {name} arm of treatment has {size} rows, fewer than k={k}; lower k."
            )
    return arm_sizes


def _find_min_prefix_length(
    rows: NDArray[np.intp], groups: NDArray[np.int32] | None, k: int
) -> int:
    """Return the length of the shortest prefix that has ``k`` rows outside its largest group."""

    def count_eligible_rows(length: int) -> int:
        return length - (1 if groups is None else int(np.bincount(groups[rows[:length]]).max()))

    return bisect_left(range(len(rows)), k, lo=min(k + 1, len(rows)), key=count_eligible_rows)


def _allocate_sample(sample_size: int, arm_sizes: list[int], min_counts: list[int]) -> list[int]:
    """Split ``sample_size`` in proportion to ``arm_sizes``, with at least ``min_counts`` each."""
    counts, arms, n_rows = list(min_counts), list(range(len(arm_sizes))), sum(arm_sizes)
    # Arms whose proportional count is below min_counts get that, and the rest is reallocated.
    while small_arms := [
        arm for arm in arms if sample_size * arm_sizes[arm] < min_counts[arm] * n_rows
    ]:
        arms = [arm for arm in arms if arm not in small_arms]
        sample_size -= sum(min_counts[arm] for arm in small_arms)
        n_rows -= sum(arm_sizes[arm] for arm in small_arms)
    # Saved models repeat this draw, so counts must always be rounded from the last arm backwards.
    while arms:
        arm = arms.pop()
        max_count = sample_size - sum(min_counts[other] for other in arms)
        proportional_count = round(sample_size * arm_sizes[arm] / n_rows)
        counts[arm] = min(max(proportional_count, min_counts[arm]), max_count)
        sample_size, n_rows = sample_size - counts[arm], n_rows - arm_sizes[arm]
    return counts
