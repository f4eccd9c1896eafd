"""Detection of a covariate that is a transformation of the outcome or of the treatment.

Such a covariate agrees with its source in every row, whereas a baseline measurement has
exceptions. A small sample reveals one for most covariates; only the others are compared in full.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import LeakageError, SeparatingCovariateError
from nnci.inputs.columns import MAX_SMALL_LEVEL_COUNT
from nnci.inputs.encoder import CovariateEncoder

type Floats = NDArray[np.float64]
type Codes = NDArray[np.intp]

_FALSE_POSITIVE_RATE = 1e-6  # For a table whose covariates are independent of both.
_MIN_ROWS = 30  # In fewer rows, a baseline with a correlation of 0.99 can be perfectly concordant.
_MIN_EVENTS = 5  # Fewer events can coincide with a rare risk factor.
_MIN_ROWS_PAST_THRESHOLD = 10  # Fewer can be exactly the rows that a strong predictor ranks first.
_MAX_LEVELS_PER_ARM = 3  # A column with more is a fixed effect or a score: see the overlap checks.
_SAMPLE_SIZE = 300
_SCREENING_SIZE = 40


class _Covariate(NamedTuple):
    """One input column, NaN where missing, or the indicator of its missing values."""

    name: str
    values: Floats
    category_count: int = 0
    is_missing_indicator: bool = False


def check_leakage(
    x: Floats,
    encoder: CovariateEncoder,
    y: Floats | None,
    arm: NDArray[np.integer[Any]],
    *,
    outcome: str,
    treatment: str | None,
    pretreatment: Collection[str] = (),
) -> None:
    """Raise an error for the first covariate that is a transformation of `y` or of `arm`.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_columns)
        The encoded covariates.
    encoder : CovariateEncoder
        The encoder of `x`.
    y : ndarray of shape (n_rows,), or None
        The outcomes, if they are known yet. Rows with NaN are only compared with the treatment.
    arm : ndarray of int, shape (n_rows,)
        The arm indices.
    outcome, treatment : str
        Their names in error messages. If `treatment` is None, the treatment is not checked.
    pretreatment : collection of str
        Covariates that precede the treatment. They may separate the outcome, but not equal it.

    Raises
    ------
    SeparatingCovariateError
        If a covariate outside `pretreatment` is perfectly concordant with the outcome.
    LeakageError
        If a covariate is a copy of the outcome, or determines the treatment.
    """
    log_threshold = math.log(_FALSE_POSITIVE_RATE / max(len(encoder.source_names), 1))
    y = np.full(len(x), np.nan) if y is None else y
    arm_codes, is_observed = np.asarray(arm, np.intp), ~np.isnan(y)
    max_levels = _MAX_LEVELS_PER_ARM * int(np.count_nonzero(np.bincount(arm_codes)))
    cleared = _screen_covariates(x, encoder, y, None if treatment is None else arm_codes)
    for covariate in _iterate_covariates(x, encoder, cleared):
        is_present = ~np.isnan(covariate.values)
        with_outcome = _select_rows(is_present & is_observed, covariate.values, y)
        with_arm = _select_rows(is_present, covariate.values, arm_codes)
        is_fixed_effect = covariate.category_count > max_levels
        # A fixed effect that determines the treatment too is reported as a lack of overlap.
        if _restates_outcome(*with_outcome, covariate.category_count > 0, log_threshold) and not (
            is_fixed_effect and _determines_arm(*with_arm)
        ):
            _report_outcome_leakage(covariate, *with_outcome, outcome, pretreatment)
        if treatment is None or is_fixed_effect:
            continue
        if _restates_treatment(*with_arm, max_levels, log_threshold):
            relation = _describe_relation(covariate, is_copy=np.array_equal(*with_arm))
            raise LeakageError(
                f"{relation} the treatment {treatment}, so the arms have no overlap. Remove it "
                "from the covariates."
            )


def _report_outcome_leakage(
    covariate: _Covariate, values: Floats, y: Floats, outcome: str, pretreatment: Collection[str]
) -> None:
    """Raise the error for a concordant covariate, unless it is a declared baseline and no copy."""
    name = covariate.name
    # A binary column is a copy of a binary outcome under any two labels.
    is_copy = np.array_equal(values, y) or len(np.unique(values + 1j * y)) == 2
    relation = f"{_describe_relation(covariate, is_copy=is_copy)} the outcome {outcome}"
    if is_copy:
        raise LeakageError(
            f"{relation}, and adjusting for it would remove any effect. Remove it from the "
            "covariates."
        )
    if name not in pretreatment:
        raise SeparatingCovariateError(
            f"{relation}, or else a baseline that separates it: the two are in the same order in "
            f"all {len(y):,} rows. If {name!r} was derived from the outcome or measured after the "
            "treatment, adjusting for it would remove the effect, so remove it from the "
            "covariates. If it precedes the treatment, it may be a confounder, so keep it with "
            f"pretreatment=[{name!r}] (--pretreatment {name} on the command line).",
            name,
        )


def _describe_relation(covariate: _Covariate, *, is_copy: bool) -> str:
    if covariate.is_missing_indicator:
        return f"The missingness of covariate {covariate.name!r} determines"
    form = "a copy" if is_copy else "a converted, rounded or recoded form"
    return f"The covariate {covariate.name!r} is {form} of"


def _screen_covariates(x: Floats, encoder: CovariateEncoder, y: Floats, arm: Codes | None) -> Codes:
    """Return the complete numeric input columns that a small sample shows to be free of leakage.

    They have many values, are not monotonic in `y`, and vary within every arm.
    """
    columns = np.flatnonzero(encoder.continuous_mask)
    columns = columns[
        ~np.isin(
            encoder.source_indices[columns], encoder.source_indices[encoder.missing_indicator_mask]
        )
    ]
    rows = np.flatnonzero(~np.isnan(y))
    rows = np.arange(len(x)) if len(rows) == 0 else rows
    rows = rows[:: len(rows) // _SCREENING_SIZE + 1]
    rows = rows[np.argsort(y[rows])]
    values = x[np.ix_(rows, columns)]
    value_counts = 1 + np.count_nonzero(_compute_differences(np.sort(values, axis=0)), axis=0)
    is_cleared = value_counts > MAX_SMALL_LEVEL_COUNT
    if not np.isnan(y[rows]).any():
        differences = _compute_differences(values)[_compute_differences(y[rows]) > 0]
        is_cleared &= (differences > 0).any(axis=0) & (differences < 0).any(axis=0)
    if arm is not None:
        arm_codes = np.flatnonzero(np.bincount(arm))
        is_cleared &= value_counts > _MAX_LEVELS_PER_ARM * len(arm_codes)
        for code in arm_codes:
            is_cleared &= _compute_differences(values[arm[rows] == code]).any(axis=0)
    return encoder.source_indices[columns[is_cleared]]


def _compute_differences(values: Floats) -> Floats:
    """Return the differences between consecutive rows, with rounding errors set to 0."""
    differences = np.diff(values, axis=0)
    return differences * (np.abs(differences) > 1e-12 * np.abs(values[1:]))


def _iterate_covariates(
    x: Floats, encoder: CovariateEncoder, skipped: Codes
) -> Iterator[_Covariate]:
    """Decode each input column outside `skipped`, followed by its missing indicator if any."""
    for j, name in enumerate(encoder.source_names):
        columns = np.flatnonzero(encoder.source_indices == j)
        if len(columns) == 0 or j in skipped:
            continue
        if name in encoder.categories:
            values = encoder.get_level_codes(x, name).astype(np.float64)
            is_missing = values < 0
        else:
            values = x[:, columns[0]].copy()
            is_missing = (x[:, columns[-1]] == 1) & encoder.missing_indicator_mask[columns[-1]]
        values[is_missing] = np.nan
        yield _Covariate(name, values, len(encoder.categories.get(name, ())))
        if is_missing.any():
            yield _Covariate(name, is_missing.astype(np.float64), is_missing_indicator=True)


def _restates_outcome(values: Floats, y: Floats, is_nominal: bool, log_threshold: float) -> bool:
    """Test whether no pair is discordant, and neither sampling nor a large effect explains it."""
    if len(y) == 0 or _rank_if_concordant(*_sample_rows(values, y), is_nominal) is None:
        return False
    if (ranks := _rank_if_concordant(values, y, is_nominal)) is None:
        return False
    level_sizes, outcome_sizes = map(np.bincount, ranks)
    # In a monotonic contingency table, the sum of the two ranks identifies the cell.
    _, first_rows, cell_sizes = np.unique(sum(ranks), return_index=True, return_counts=True)
    is_bijection = len(cell_sizes) == len(level_sizes) == len(outcome_sizes)
    minority_count = len(y) - max(level_sizes.max(), outcome_sizes.max())
    if minority_count < (_MIN_EVENTS if is_bijection else _MIN_ROWS_PAST_THRESHOLD):
        return False
    if len(y) < _MIN_ROWS and abs(np.corrcoef(values, y)[0, 1]) < 0.9999:
        return False
    is_functional = len(cell_sizes) == max(len(level_sizes), len(outcome_sizes))
    if not is_functional and not _are_two_roundings(values, y, ranks, first_rows):
        return False
    level_count = len(level_sizes)
    log_order_count = min(math.lgamma(level_count + 1), level_count * math.log(len(outcome_sizes)))
    if not is_nominal and level_count > MAX_SMALL_LEVEL_COUNT:
        log_order_count = math.log(2)
    log_probability = _compute_log_probability(level_sizes, outcome_sizes, cell_sizes)
    return log_order_count + log_probability < log_threshold and not _has_gaps(y, level_sizes)


def _are_two_roundings(
    values: Floats, y: Floats, ranks: tuple[Codes, Codes], first_rows: Codes
) -> bool:
    """Test whether concordant columns, neither a function of the other, round one measurement.

    Two roundings are ambiguous only at the bin edges, unlike a disease stage that can only advance
    or a table with one empty cell. `first_rows` has one row of each cell of the contingency table.
    """
    determined_fraction = max(np.mean(np.bincount(rank[first_rows])[rank] == 1) for rank in ranks)
    level_count = min(rank.max() for rank in ranks) + 1
    return bool(
        level_count > MAX_SMALL_LEVEL_COUNT
        and determined_fraction >= 1 / 3
        and np.mean(values == y) <= 0.5
    )


def _rank_if_concordant(values: Floats, y: Floats, is_nominal: bool) -> tuple[Codes, Codes] | None:
    """Return the ranks of both, if an ordering of the covariate's levels has no discordant pair."""
    value_ranks, outcome_ranks = _compute_ranks(values), _compute_ranks(y)
    means = np.bincount(value_ranks, outcome_ranks) / np.bincount(value_ranks)
    if is_nominal or len(means) <= MAX_SMALL_LEVEL_COUNT:
        value_ranks = means.argsort().argsort()[value_ranks]
    elif means[0] > means[-1]:
        value_ranks = value_ranks.max() - value_ranks
    radix = outcome_ranks.max() + 1
    is_concordant = (np.diff(np.sort(value_ranks * radix + outcome_ranks) % radix) >= 0).all()
    return (value_ranks, outcome_ranks) if is_concordant else None


def _has_gaps(y: Floats, level_sizes: Codes) -> bool:
    """Test whether the outcome's density has gaps between levels, as a very large effect produces.

    Binning or rounding the outcome instead leaves values close to each boundary.
    """
    edges = np.append(0, level_sizes.cumsum())
    by_level = np.sort(y)
    support = np.minimum(level_sizes[:-1], level_sizes[1:])
    boundaries = [k for k in np.argsort(-support)[:9] if support[k] >= _MIN_EVENTS]
    gap_count = sum(
        _is_gap(by_level[edges[k] : edges[k + 1]], by_level[edges[k + 1] : edges[k + 2]])
        for k in boundaries
    )
    # Among the many small levels of a fine rounding, a few gaps are sampling noise.
    return (
        gap_count >= 8
        if len(level_sizes) > MAX_SMALL_LEVEL_COUNT
        else 2 * gap_count > len(boundaries)
    )


def _is_gap(below: Floats, above: Floats) -> bool:
    """Test whether the density is low between the sorted outcomes of two adjacent levels."""
    width = above[0] - below[-1]
    low, median, high = np.transpose([np.percentile(side, [25, 50, 75]) for side in (below, above)])
    # Under a uniform density, each median is one interquartile range from the boundary.
    is_distant = (high > low) & (abs(median - below[-1] - width / 2) > 1.5 * (high - low))
    # At a bin edge, `width` is an ordinary spacing, narrower than the ten next to it combined.
    nearest = np.unique(below)[-11:], np.unique(above)[:11]
    return bool(is_distant.all()) or all(0 < 1.5 * np.ptp(side) < width for side in nearest)


def _restates_treatment(values: Floats, arm: Codes, max_levels: int, log_threshold: float) -> bool:
    """Test whether a few levels determine the arm, or one value identifies a subset of arms."""
    if len(arm) == 0:
        return False
    sample, sample_arm = _sample_rows(values, arm)
    arm_sizes = np.bincount(arm)
    if len(np.unique(sample)) <= max_levels and _determines_arm(sample, sample_arm):
        level_count = len(np.unique(values))
        log_map_count = level_count * math.log(np.count_nonzero(arm_sizes))
        if (
            level_count <= max_levels
            and len(arm) - arm_sizes.max() >= _MIN_EVENTS
            and log_map_count + _compute_log_probability(*[arm_sizes] * 3) < log_threshold
            and _determines_arm(values, arm)
        ):
            return True
    samples_by_arm = (sample[sample_arm == code] for code in np.unique(sample_arm))
    constants = {arm_sample[0] for arm_sample in samples_by_arm if np.ptp(arm_sample) == 0}
    return any(_identifies_arms(values == value, arm, log_threshold) for value in constants)


def _identifies_arms(mask: NDArray[np.bool_], arm: Codes, log_threshold: float) -> bool:
    """Test whether `mask` is the union of some arms, with a log p-value below `log_threshold`."""
    arm_sizes = np.bincount(arm)
    masked_sizes = np.bincount(arm[mask], minlength=len(arm_sizes))
    margins = np.array([masked_sizes.sum(), len(arm) - masked_sizes.sum()])
    return bool(
        ((masked_sizes == 0) | (masked_sizes == arm_sizes)).all()
        and margins.min() >= _MIN_EVENTS
        and math.log(len(arm_sizes)) + _compute_log_probability(*[margins] * 3) < log_threshold
    )


def _determines_arm(values: Floats, arm: Codes) -> bool:
    levels = _compute_ranks(values)
    arm_by_level = np.empty(levels.max() + 1, np.intp)
    arm_by_level[levels] = arm
    return np.array_equal(arm_by_level[levels], arm)


def _compute_log_probability(row_sums: Codes, column_sums: Codes, cells: Codes) -> float:
    """Return the log probability of a contingency table given its margins, as in Fisher's test."""
    log_factorial = np.append(0, np.log(np.arange(1, row_sums.sum() + 1)).cumsum())
    margins = log_factorial[row_sums].sum() + log_factorial[column_sums].sum()
    return float(margins - log_factorial[cells].sum() - log_factorial[-1])


def _compute_ranks(values: Floats) -> Codes:
    """Return dense ranks from 0. Values that differ by a rounding error are tied."""
    distinct, codes = np.unique(values, return_inverse=True)
    return np.append(0, np.cumsum(_compute_differences(distinct) > 0))[codes]


def _select_rows(
    mask: NDArray[np.bool_], values: Floats, target: NDArray[Any]
) -> tuple[Floats, NDArray[Any]]:
    return (values, target) if mask.all() else (values[mask], target[mask])


def _sample_rows(values: Floats, target: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """Return a systematic sample, plus rows with the rare values of a nearly constant column."""
    if len(values) <= 3 * _SAMPLE_SIZE:
        return values, target
    systematic = np.arange(0, len(values), len(values) // _SAMPLE_SIZE)
    parts = [systematic]
    for column in (values, target):
        median = np.median(column[systematic])
        if np.mean(column[systematic] == median) > 0.9:
            parts.append(np.flatnonzero(column != median)[:_SAMPLE_SIZE])
    rows = np.concatenate(parts)
    return values[rows], target[rows]
