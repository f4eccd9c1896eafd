"""The rows that a nuisance is cross-fitted on, and their folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._statistics import Floats
from nnci.inputs import CausalData, Scaling
from nnci.learners.partitions import partition_rows
from nnci.learners.references import ReferenceSet
from nnci.learners.settings import Settings
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.strata import (
    StratumCovariate,
    create_fixed_effects,
    get_covariate_columns,
    is_nested_in_groups,
)


@dataclass(frozen=True)
class CrossFitPlan:
    """The training rows of one or more nuisances.

    Attributes
    ----------
    data : CausalData
        The rows, with weights of mean one, ``y`` standardised and ``x`` not yet standardised. Its
        groups are the clusters that must stay within one fold.
    fold : ndarray of shape (n,)
        The fold in which each row is held out.
    stratum_covariates : tuple of StratumCovariate
        The covariates that ``fixed_effects`` comes from.
    references : ReferenceSet or None
        The same rows as the neighbours' reference set, if ``settings`` has a neighbour search.
    seed : int
        The seed of the learners, which run on several threads.
    rng : numpy.random.Generator
        The generator of the one batched learner, which runs on the calling thread.
    """

    data: CausalData
    scaling: Scaling
    fold: NDArray[np.int64]
    stratum_covariates: tuple[StratumCovariate, ...]
    fixed_effects: FixedEffects
    references: ReferenceSet | None
    settings: Settings
    seed: int
    rng: np.random.Generator

    @classmethod
    def from_data(
        cls,
        data: CausalData,
        stratum_covariates: Sequence[StratumCovariate],
        settings: Settings,
        rng: np.random.Generator,
    ) -> Self:
        """Standardise ``data``, whose weights are all positive, and assign its folds."""
        scaling = Scaling.from_data(replace(data, y=np.nan_to_num(data.y)))
        seed = int(rng.integers(2**32))
        fixed_effects = create_fixed_effects(stratum_covariates, data)
        data, references = replace(data, y=scaling.transform_outcome(data.y)), None
        if settings.neighbors and scaling.feature_weights.any():
            references = ReferenceSet(
                data, scaling.feature_weights, settings.neighbors, seed, settings.n_threads
            ).validate()
        clusters = get_fold_clusters(fixed_effects, data.groups)
        data = replace(data, groups=clusters)
        fold = data.assigned_fold
        if fold is None:
            fold = partition_rows(data.arm, data.arms, clusters, settings.n_folds, rng)
        covariates = tuple(stratum_covariates)
        return cls(data, scaling, fold, covariates, fixed_effects, references, settings, seed, rng)

    @property
    def fold_count(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def has_covariates(self) -> bool:
        """Whether any covariate varies. A trial may have none."""
        return bool(self.scaling.feature_weights.any())

    @property
    def subsample(self) -> slice:
        """Evenly spaced rows, on which the folds' models are compared."""
        return slice(None, None, len(self.data) // hyperparameters.MAX_SUBSAMPLE_ROWS + 1)

    @cached_property
    def stratum_columns(self) -> NDArray[np.bool_]:
        """A mask of the encoded columns that identify a stratum."""
        return get_covariate_columns(self.data.encoder, [c.name for c in self.stratum_covariates])

    def draw_repeated_splits(self) -> list[Self]:
        """Return this plan, and copies with other folds, to average the noise of one split."""
        data, rng, plans = self.data, np.random.default_rng([self.seed, 1]), [self]
        if data.assigned_fold is not None:
            return plans
        for _ in range(hyperparameters.get_propensity_split_count(len(data)) - 1):
            fold = partition_rows(data.arm, data.arms, data.groups, self.fold_count, rng)
            plans.append(replace(self, fold=fold, seed=int(rng.integers(2**32))))
        return plans

    def gather_folds(self, by_fold: Sequence[Any]) -> Floats:
        """Put each fold's predictions for its held-out rows in row order."""
        gathered = np.empty((len(self.fold), *by_fold[0].shape[1:]))
        for fold_index, predictions in enumerate(by_fold):
            gathered[self.fold == fold_index] = predictions
        return gathered


def get_fold_clusters(
    fixed_effects: FixedEffects, groups: NDArray[np.int64] | None
) -> NDArray[np.int64] | None:
    """Return the clusters that must stay within one fold: the groups, or else the small strata.

    A large stratum is split even if it is a group, so that the learners see how it differs.
    """
    if not fixed_effects:
        return groups
    sizes = fixed_effects.row_stratum_sizes
    finest_factor = np.median(sizes, axis=0).argmin()
    strata = fixed_effects.strata[:, finest_factor]
    clusters = strata if groups is None else groups
    is_split = sizes[:, finest_factor] >= hyperparameters.MIN_SPLIT_STRATUM_SIZE
    if groups is not None:
        is_split &= is_nested_in_groups(strata, groups)
    return np.where(is_split, clusters.max() + 1 + np.arange(len(clusters)), clusters)
