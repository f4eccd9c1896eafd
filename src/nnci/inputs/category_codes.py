"""Detect whole-number covariates that are category codes, such as hospital numbers or postcodes.

The evidence is a variance-component score test: rows with the same value resemble each other, in
the treatment or the outcome, more than the other covariates and a smooth function of the value
explain. A column whose values are distributed like identifiers needs less evidence than one that
could be a measurement.
"""

import warnings
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import CategoryCodeWarning
from nnci.inputs.additive_regression import LeastSquares, build_basis, encode_arms, subsample_rows
from nnci.inputs.column_specs import MAX_CATEGORIES
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.hashing import hash_rows
from nnci.inputs.lack_of_fit import LackOfFit, LevelSummary
from nnci.inputs.missing_codes import MissingValueCodes
from nnci.inputs.sentinels import find_suspected_codes

type Integers = NDArray[np.integer]

_MIN_LEVELS = 5
_MIN_ROWS_PER_LEVEL = 1.5
_MAX_SCALE_LEVELS = 12  # A run of up to this many whole numbers may be a rating scale or months.
_CALENDAR_RANGES = {(0, 23), (1, 24), (1, 31), (1, 52), (1, 53), (0, 59)}
# The false-positive rate of each test, divided between the columns that look like identifiers.
_IDENTIFIER_FALSE_POSITIVE_RATE = 0.004
# Any other column needs the first z-score, and the second after its largest steps are removed.
_MEASUREMENT_Z_SCORE, _CONFIRMATION_Z_SCORE = 3.5, 2.5
_MIN_SHIFT = 0.4  # The confounding, in standard errors, that justifies recoding any other column.
# Without an outcome, that confounding is unknown. A trend and steps must then leave this fraction
# of the variation between levels unexplained.
_MIN_UNEXPLAINED_FRACTION = 0.05


class _Levels(NamedTuple):
    """The distinct `values` of a column, and each row's index in them (-1 if it is missing)."""

    values: Floats
    codes: NDArray[np.intp]
    counts: Floats


def encode_covariates(
    X: Any,
    arm: Integers,
    outcome: Floats | None,
    codes: MissingValueCodes,
    *,
    groups: Integers | None = None,
    frequency: Floats | None = None,
    allow_empty: bool = False,
    is_randomized: bool = False,
    has_duplicates: bool = False,
) -> tuple[CovariateEncoder, Floats]:
    """Fit an encoder that treats numeric category codes as categories, and encode `X`.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows, n_columns)
        The covariates.
    arm : ndarray of int, shape (n_rows,)
        Each row's arm index.
    outcome : ndarray of shape (n_rows,) or None
        The outcome, with NaN where it is missing.
    codes : MissingValueCodes
        The declared missing-value codes.
    groups : ndarray of int, shape (n_rows,), optional
        Non-negative cluster indices. Similarity within a cluster is not evidence.
    frequency : ndarray of shape (n_rows,), optional
        The number of observations that each row represents.
    allow_empty : bool, default False
        Whether a table in which no column varies is valid.
    is_randomized : bool, default False
        Whether the propensity is known. Only evidence from the treatment then counts.
    has_duplicates : bool, default False
        Whether duplicates are declared but not yet removed. Identical rows then form a cluster.

    Returns
    -------
    encoder : CovariateEncoder
    x : ndarray of shape (n_rows, n_encoded)

    Warns
    -----
    CategoryCodeWarning
        For each numeric column that is encoded as categorical.
    """
    encoder = CovariateEncoder().fit(X, allow_empty, na_values=codes.covariates)
    x = encoder.transform(X, check=False)
    if has_duplicates and groups is None:
        groups = np.unique(hash_rows(np.column_stack([x, arm])), return_inverse=True)[1]
    names = find_category_codes(
        x, encoder, arm, None if is_randomized else outcome, groups=groups, frequency=frequency
    )
    if not names:
        return encoder, x
    encoder = CovariateEncoder().fit(X, allow_empty, na_values=codes.covariates, categorical=names)
    for name in names:
        warnings.warn(
            f"Covariate {name!r} is adjusted for as {len(encoder.categories[name]):,} categories, "
            "not as a number: rows with the same value are alike in the treatment or the outcome, "
            "and rows with adjacent values are not. To declare it categorical, give it a "
            "categorical dtype (--categorical on the command line).",
            CategoryCodeWarning,
            stacklevel=2,
        )
    return encoder, encoder.transform(X, check=False)


def find_category_codes(
    x: Floats,
    encoder: CovariateEncoder,
    arm: Integers,
    outcome: Floats | None,
    *,
    groups: Integers | None = None,
    frequency: Floats | None = None,
) -> list[str]:
    """Return the names of the numeric covariates that are category codes.

    `x` and `encoder` are the encoded covariates and their encoder. See `encode_covariates` for
    the other parameters.
    """
    frequency = np.ones(len(x)) if frequency is None else np.asarray(frequency, dtype=np.float64)
    rows = subsample_rows(frequency > 0, encoder)
    if len(rows) < len(x):
        x, arm, frequency = x[rows], arm[rows], frequency[rows]
        outcome = None if outcome is None else outcome[rows]
        groups = None if groups is None else groups[rows]
    candidates = {
        index: levels
        for index in np.flatnonzero(encoder.continuous_mask).tolist()
        if (levels := _find_levels(x, encoder, index, frequency)) is not None
        and not _is_zero_inflated(levels)
        and _has_comparable_arms(levels, arm, frequency)
    }
    if not candidates:
        return []
    targets, has_outcome = _build_targets(arm, outcome)
    clusters = _cluster_duplicates(x, targets) if groups is None else groups
    code_masks = {j: levels.codes < 0 for j, levels in candidates.items() if levels.codes.min() < 0}
    basis = build_basis(x, encoder, code_masks)
    coefficients, residuals = _regress_targets(basis.matrix, targets, frequency, has_outcome)
    identifiers = {index for index, levels in candidates.items() if _looks_like_identifier(levels)}
    min_z_score = -NormalDist().inv_cdf(_IDENTIFIER_FALSE_POSITIVE_RATE / max(len(identifiers), 1))
    categorical = [encoder.get_level_codes(x, name) for name in encoder.categories]
    numeric: list[NDArray[np.intp]] = []
    names = []
    # The finest column comes first, so that a hospital's code is chosen over its bed count.
    for index in sorted(
        candidates, key=lambda j: (-len(candidates[j].values), j not in identifiers)
    ):
        levels, terms = candidates[index], basis.encoded_index == index
        partial_residuals = residuals + basis.matrix[:, terms] @ coefficients[terms]
        summary = LevelSummary(levels.codes, partial_residuals, frequency, clusters)
        if index in identifiers:
            is_code = _has_level_effects(levels, summary, min_z_score, has_outcome)
            finer_columns = categorical
        else:
            is_code = _has_confounding_level_effects(levels, summary, has_outcome)
            finer_columns = [*categorical, *numeric]  # Age bands are a function of the age.
        if is_code and not any(_is_nested(finer, levels.codes) for finer in finer_columns):
            categorical.append(levels.codes)
            names.append(encoder.names[index])
        else:
            numeric.append(levels.codes)
    return names


def _regress_targets(
    basis: Floats, targets: Floats, frequency: Floats, has_outcome: bool
) -> tuple[Floats, Floats]:
    """Return the coefficients and residuals of `targets`, with the outcome adjusted for the arm."""
    coefficients = LeastSquares(basis, frequency).compute_coefficients(targets)
    residuals = targets - basis @ coefficients
    if has_outcome:
        arm_residuals = residuals[:, :-1]
        effects = LeastSquares(arm_residuals, frequency).compute_coefficients(residuals[:, -1])
        residuals[:, -1] -= arm_residuals @ effects
        coefficients[:, -1] -= coefficients[:, :-1] @ effects
        # Winsorize, so that a few extreme outcomes don't dominate the test.
        residuals[:, -1] = residuals[:, -1].clip(*np.quantile(residuals[:, -1], [0.005, 0.995]))
    return coefficients, residuals


def _find_levels(
    x: Floats, encoder: CovariateEncoder, index: int, frequency: Floats
) -> _Levels | None:
    """Return the levels of encoded column `index` if it has repeated whole numbers, else None."""
    column = x[:, index]
    if (column != np.round(column)).any() or np.abs(column).max() >= 2**53:
        return None
    is_observed = ~encoder.get_missing_mask(x, encoder.source_indices[index])
    is_observed &= ~np.isin(column, find_suspected_codes(column[is_observed]))
    values, inverse = np.unique(column[is_observed], return_inverse=True)
    if not _MIN_LEVELS <= len(values) <= min(MAX_CATEGORIES, len(inverse) / _MIN_ROWS_PER_LEVEL):
        return None
    codes = np.full(len(x), -1)
    codes[is_observed] = inverse
    return _Levels(values, codes, np.bincount(inverse, frequency[is_observed]).astype(np.float64))


def _has_comparable_arms(levels: _Levels, arm: Integers, frequency: Floats) -> bool:
    """Return False if the value nearly determines the arm, as in a cluster-randomized trial."""
    is_observed, arm_count = levels.codes >= 0, int(arm.max()) + 1
    cells = levels.codes[is_observed] * arm_count + arm[is_observed]
    cell_counts = np.bincount(cells, frequency[is_observed], len(levels.values) * arm_count)
    table = cell_counts.reshape(-1, arm_count)
    comparable_rows = levels.counts @ (np.count_nonzero(table, axis=1) > 1)
    single_arm_probability = np.power.outer(table.sum(axis=0) / table.sum(), levels.counts).sum(0)
    expected_rows = levels.counts @ (1 - single_arm_probability)
    # Clusters often share the value of a measurement, which makes some of its levels comparable.
    min_ratio = 0.25 if _is_sparse(levels) or _is_enumeration(levels) else 0.75
    return bool(comparable_rows > min_ratio * expected_rows)


def _build_targets(arm: Integers, outcome: Floats | None) -> tuple[Floats, bool]:
    """Return the arm indicators, then the rescaled outcome if it varies, and whether it does."""
    arms = encode_arms(arm)
    if outcome is None or len(np.unique(observed := outcome[~np.isnan(outcome)])) < 2:
        return arms, False
    standardized = (outcome - observed.mean()) / np.ptp(observed)
    # A missing outcome gets its arm's mean, so that it carries no evidence about the levels.
    for arm_index in np.unique(arm):
        in_arm = standardized[arm == arm_index]
        mean = np.nansum(in_arm) / max(np.count_nonzero(~np.isnan(in_arm)), 1)
        standardized[(arm == arm_index) & np.isnan(standardized)] = mean
    return np.column_stack([arms, standardized]), True


def _cluster_duplicates(x: Floats, targets: Floats) -> Integers | None:
    """Return one cluster for each distinct row if identical rows can't be a coincidence."""
    rng = np.random.default_rng(0)
    columns = [*x.T, *targets.T]
    hashes = sum(column * rng.normal() / (np.ptp(column) or 1) for column in columns)
    distinct, clusters = np.unique(hashes, return_inverse=True)
    if len(distinct) == len(x):
        return None
    # Distinct units rarely coincide if the fractional columns allow many combinations of values.
    fractional = (column for column in columns if (column % 1).any())
    value_count = np.prod([float(len(np.unique(column))) for column in fractional][:10])
    return clusters if value_count > max(len(distinct) / 10, 20) else None


def _is_nested(fine_codes: Integers, coarse_codes: Integers) -> bool:
    """Return whether `coarse_codes` is constant within each level of `fine_codes`."""
    pairs = fine_codes * (coarse_codes.max() + 2) + coarse_codes
    return len(np.unique(pairs)) == len(np.unique(fine_codes))


def _is_zero_inflated(levels: _Levels) -> bool:
    """Return whether most rows are zero and the others positive, as in a count of rare events."""
    return bool(levels.values[0] == 0 and levels.counts[0] > levels.counts.sum() / 2)


def _is_sparse(levels: _Levels) -> bool:
    """Return whether values repeat although most whole numbers between them never occur."""
    gaps = np.diff(levels.values).astype(np.int64)
    is_round = levels.values % 5 == 0
    is_heaped = levels.counts @ is_round > levels.counts.sum() / 2
    # Small numbers with short gaps are usually a measurement in converted units.
    min_gap = (2 if levels.values[0] >= 100 else 5) * np.gcd.reduce(gaps)
    return bool(np.median(gaps) > min_gap and not is_heaped and not _has_smooth_frequencies(levels))


def _is_enumeration(levels: _Levels) -> bool:
    """Return whether the values number the levels from 0, 1, 101 or 1001, with few gaps."""
    first, last = levels.values[[0, -1]]
    starts_enumeration = first in (0, 1) or (first >= 100 and first % 100 <= 1 and last > first)
    is_year = first >= 1800 and last <= 2100
    return bool(starts_enumeration and not is_year and last - first < 1.5 * len(levels.values))


def _has_smooth_frequencies(levels: _Levels) -> bool:
    """Return whether adjacent values have similar frequencies, as those of a measurement do."""
    deviations = np.log(levels.counts) - np.log(levels.counts).mean()
    autocovariance, variance = deviations[1:] @ deviations[:-1], deviations @ deviations
    return bool(autocovariance > variance * min(3 / np.sqrt(len(deviations)), 0.5))


def _looks_like_identifier(levels: _Levels) -> bool:
    first, last = levels.values[[0, -1]].tolist()
    is_long = len(levels.values) > _MAX_SCALE_LEVELS
    if _is_sparse(levels):
        return is_long or 1000 <= first < last < 10 * first
    is_calendar = (first, last) in _CALENDAR_RANGES
    is_run = is_long and _is_enumeration(levels) and not is_calendar
    return is_run and not _has_smooth_frequencies(levels)


def _has_level_effects(
    levels: _Levels, summary: LevelSummary, min_z_score: float, has_outcome: bool
) -> bool:
    """Return whether the levels of an identifier-like column differ in the treatment or outcome."""
    fit = LackOfFit(summary, levels.values)
    if fit.has_dominant_trend():
        return _has_confounding_level_effects(levels, summary, has_outcome)
    covariance_scores = np.abs(np.triu(fit.z_scores, 1))
    return bool(max(np.diag(fit.z_scores).max(), covariance_scores.max()) > min_z_score)


def _has_confounding_level_effects(
    levels: _Levels, summary: LevelSummary, has_outcome: bool
) -> bool:
    """Return whether level effects confound the treatment, beyond any trend, step or heaping."""
    fit = LackOfFit(summary, levels.values)
    if not _is_confounded(fit, has_outcome, _MEASUREMENT_Z_SCORE):
        return False
    # A sparse column, such as a postcode, can have both a regional trend and level effects.
    if fit.has_dominant_trend() and not _is_sparse(levels):
        return False
    fit = LackOfFit(summary, levels.values, allow_discontinuities=True)
    if not has_outcome and fit.unexplained_fraction < _MIN_UNEXPLAINED_FRACTION:
        return False
    return _is_confounded(fit, has_outcome, _CONFIRMATION_Z_SCORE)


def _is_confounded(fit: LackOfFit, has_outcome: bool, min_z_score: float) -> bool:
    variance_scores = np.diag(fit.z_scores)
    if not has_outcome:
        return bool(variance_scores.max() > min_z_score)
    is_significant = (np.abs(fit.z_scores[-1, :-1]) > min_z_score) | (
        (variance_scores[:-1] > min_z_score) & (variance_scores[-1] > 2)
    )
    return bool((is_significant & (np.abs(fit.shifts[-1, :-1]) > _MIN_SHIFT)).any())
