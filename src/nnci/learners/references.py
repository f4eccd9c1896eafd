"""The reference set: the training rows over which neighbour means are taken."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs import CausalData
from nnci.inputs.arms import format_arm_name
from nnci.learners.settings import NeighborSettings
from nnci.neighbors import NeighborIndex


@dataclass(frozen=True)
class ReferenceSet:
    """The rows of ``data``, whose ``y`` is averaged, and the distance that finds them."""

    data: CausalData
    feature_weights: Floats
    settings: NeighborSettings
    seed: int
    n_threads: int | None

    @cached_property
    def index(self) -> NeighborIndex:
        return NeighborIndex(
            self.data.x,
            self.data.y,
            treatment=self.data.arm,
            arms=range(self.data.n_arms),
            groups=self.data.neighbor_groups,
            feature_weights=self.feature_weights,
            random_state=self.seed,
            n_threads=self.n_threads,
            **asdict(self.settings),
        )

    def count_eligible_neighbors(self) -> NDArray[np.intp]:
        """Return, for each arm, the smallest number of its rows outside any one row's group."""
        by_arm = (self.data.neighbor_groups[mask] for mask in self.data.treatment_one_hot.T)
        return np.array([len(groups) - np.bincount(groups).max(initial=0) for groups in by_arm])

    def validate(self) -> Self:
        """Raise for a small arm or an invalid setting now, rather than after the training."""
        counts, k = self.count_eligible_neighbors(), self.settings.k
        if counts.min() < k:
            arm = int(counts.argmin())
            raise InputError(
                f"treatment's {format_arm_name(self.data.arms, arm)} arm has "
                f"{np.sum(self.data.arm == arm):,} rows, so some row has only {counts[arm]:,} "
                f"eligible neighbours in it, fewer than k={k}. Lower k."
            )
        self.index  # noqa: B018
        return self

    def take(self, rows: NDArray[np.bool_], **columns: Any) -> Self:
        """Select rows, optionally with another ``y`` or ``groups``, and reduce k to fit them."""
        subset = replace(self, data=replace(self.data, **columns).take(rows))
        k_limits = [self.settings.k, int(subset.count_eligible_neighbors().min())]
        if self.settings.subsample and "groups" in columns:
            k_limits.append(self.settings.subsample // (2 * self.data.n_arms))
        return replace(subset, settings=replace(self.settings, k=max(1, min(k_limits))))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "index"}
