"""Which covariates get fixed effects: a clinic, a school, a pair, a patient with several visits.

A learner can't adjust for a category that has few rows, or none outside one fold. Rows are compared
within each category of such a covariate instead, and the categories are called strata.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._statistics import Floats, sum_by_code
from nnci.exceptions import NotEstimableError
from nnci.inputs import CausalData, CovariateEncoder
from nnci.nuisance.fixed_effects import FixedEffects


@dataclass(frozen=True)
class StratumCovariate:
    """``keys`` are the sorted category codes, or the numbers, of the known strata."""

    name: str
    keys: Floats

    def encode_strata(self, x: Floats, encoder: CovariateEncoder) -> NDArray[np.intp]:
        """Return each row's stratum, or -1 for an unknown one."""
        keys = _get_keys(x, encoder, self.name)
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, indices, -1)


def encode_strata(
    covariates: Sequence[StratumCovariate], x: Floats, encoder: CovariateEncoder
) -> FixedEffects:
    """Return the strata of the encoded rows ``x``."""
    if not covariates:
        return FixedEffects.create_empty(len(x))
    return FixedEffects(np.column_stack([c.encode_strata(x, encoder) for c in covariates]))


def create_fixed_effects(covariates: Sequence[StratumCovariate], data: CausalData) -> FixedEffects:
    """Return the strata of ``data``. Its unknown strata of a covariate are merged into one."""
    strata = encode_strata(covariates, data.x, data.encoder).strata
    unknown_codes = np.array([len(covariate.keys) for covariate in covariates], np.intp)
    return FixedEffects(np.where(strata < 0, unknown_codes, strata), data.frequency)


def get_covariate_columns(encoder: CovariateEncoder, names: Iterable[str]) -> NDArray[np.bool_]:
    """Return a mask of the encoded columns that come from the named covariates."""
    return np.isin(encoder.source_indices, [encoder.source_names.index(name) for name in names])


def encode_high_cardinality_covariates(
    covariates: Sequence[StratumCovariate], data: CausalData
) -> list[NDArray[np.intp]]:
    """Return codes for each stratum covariate, and each that has too many categories to one-hot."""
    encoder = data.encoder
    names = {covariate.name for covariate in covariates}
    names |= {encoder.source_names[j] for j in encoder.source_indices[encoder.category_code_mask]}
    keys = (_get_keys(data.x, encoder, name) for name in sorted(names))
    return [np.unique(values, return_inverse=True)[1] for values in keys]


def select_stratum_covariates(data: CausalData, fold_count: int) -> tuple[StratumCovariate, ...]:
    """Return the covariates that need fixed effects.

    Raises
    ------
    NotEstimableError
        If the treatment never varies within the strata of such a covariate.
    """
    encoder, covariates = data.encoder, []
    for j in np.unique(encoder.source_indices[~encoder.missing_indicator_mask]):
        name = encoder.source_names[j]
        is_categorical = name in encoder.categories
        if not is_categorical and data.groups is None:
            continue
        values = _get_keys(data.x, encoder, name)
        if not is_categorical and (values % 1).any():
            continue
        keys, codes = np.unique(values, return_inverse=True)
        covariate = StratumCovariate(name, keys)
        if _has_strata(data, covariate, codes, fold_count) and _is_usable(data, covariate, codes):
            covariates.append(covariate)
    return tuple(covariates)


def is_nested_in_groups(codes: NDArray[np.intp], groups: Any) -> NDArray[np.bool_]:
    """Return whether each row's stratum lies entirely within one group."""
    return _count_groups_by_stratum(codes, groups)[codes] == 1


def _has_strata(
    data: CausalData, covariate: StratumCovariate, codes: NDArray[np.intp], fold_count: int
) -> bool:
    """Return whether the covariate's categories are too small or too clustered to be modelled."""
    encoder, stratum_count = data.encoder, len(covariate.keys)
    if stratum_count < 2:
        return False
    group_counts = _count_groups_by_stratum(codes, data.groups)
    if covariate.name not in encoder.categories:
        return bool((group_counts == 1).all() and 2 * stratum_count <= data.unit_counts.sum())
    are_small = (
        stratum_count >= hyperparameters.MIN_STRATUM_COUNT
        and data.unit_counts.sum() < stratum_count * hyperparameters.MIN_ROWS_PER_ONE_HOT_CATEGORY
    )
    are_clustered = data.groups is not None and np.median(group_counts[codes]) < fold_count
    has_no_one_hot = encoder.category_code_mask[
        get_covariate_columns(encoder, [covariate.name])
    ].any()
    return bool(has_no_one_hot or are_small or are_clustered)


def _is_usable(data: CausalData, covariate: StratumCovariate, codes: NDArray[np.intp]) -> bool:
    """Return whether enough strata have several arms for a comparison within them."""
    name, keys = covariate.name, covariate.keys
    arm_counts = (sum_by_code(codes, data.treatment_one_hot) > 0).sum(axis=1)[codes]
    comparable_proportion = np.mean(arm_counts > 1)
    # A cluster's size or income also identifies it, but its values are not nearly consecutive.
    is_label = name in data.encoder.categories or (len(keys) > 2 and np.ptp(keys) < 2 * len(keys))
    if not is_label and comparable_proportion < hyperparameters.MIN_COMPARABLE_PROPORTION:
        return False
    is_trial = data.known_propensity is not None
    if comparable_proportion:
        # A trial is already unconfounded, so it uses strata only if that loses almost no rows.
        blocked_proportion = np.mean(arm_counts == data.n_arms)
        return not is_trial or blocked_proportion >= hyperparameters.MIN_BLOCKED_PROPORTION
    if is_trial and data.groups is not None and is_nested_in_groups(codes, data.groups).all():
        return False
    raise NotEstimableError(
        f"The treatment never varies within a category of {name!r}, so its effect is not "
        f"identified separately from that covariate's. If whole clusters were assigned, leave "
        f"{name!r} out of the covariates, give it as groups (--groups on the command line), and "
        "adjust for what is known about each cluster instead."
    )


def _count_groups_by_stratum(codes: NDArray[np.intp], groups: Any) -> NDArray[np.intp]:
    """Without ``groups``, each row is a group."""
    if groups is None:
        return np.bincount(codes)
    group_count = int(groups.max()) + 1
    return np.bincount(np.unique(codes * group_count + groups) // group_count)


def _get_keys(x: Floats, encoder: CovariateEncoder, name: str) -> NDArray[Any]:
    if name in encoder.categories:
        return encoder.get_level_codes(x, name).astype(np.float64)
    columns = get_covariate_columns(encoder, [name])
    # Missing values form their own stratum, apart from the median that they were imputed with.
    return np.where(
        x[:, columns & encoder.missing_indicator_mask].any(axis=1),
        -(2.0**53),
        x[:, columns.argmax()],
    )
