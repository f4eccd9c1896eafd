"""Tests of whether identical rows are more frequent than independent units would produce.

A *record* is a distinct row, and its *count* is the number of rows equal to it. A *cell* is a
distinct combination of covariates and arm. Under independent sampling each count is Poisson with
an unknown mean, which has these testable consequences:

1. The counts have no common divisor.
2. The numbers of records that occur once, twice, and so on are log-convex (Good, 1953).
3. Units that coincide in every column also coincide in every column but one: records with a count
   above 1 are accompanied by *near matches*.
4. Units that coincide in their covariates sometimes differ in their arm or outcome.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci.inputs.hashing import hash_rows

type Floats = NDArray[np.float64]
type Counts = NDArray[np.intp]
type Hashes = NDArray[np.uint64]

_FALSE_POSITIVE_RATE = 1e-4  # Of each test.
_MAX_TESTED_COUNT = 4  # The largest count whose frequency is tested for log-convexity.
_DEPENDENCE_FACTOR = 1.25  # Dependence between columns makes near matches rarer than predicted.
_MAX_ODDS = 20  # Limits the weight of one near match in a nearly constant column.
_MIN_DISPERSION = 0.85  # Poisson counts have a dispersion of at least 1, up to sampling error.


class DuplicateEvidence(NamedTuple):
    """The result of a test that rejected independent sampling.

    Attributes
    ----------
    description : str
        The evidence, as a clause for an error message.
    unit_counts : ndarray of int, shape (n_records,)
        The number of distinct units behind each record, if the excess rows are duplicates.
    """

    description: str
    unit_counts: Counts


@dataclass(frozen=True)
class Records:
    """The distinct rows of a table.

    Attributes
    ----------
    design : ndarray of shape (n_records, n_columns)
        The arm, followed by the encoded covariates and any identifying columns.
    variables : sequence of slice
        The columns of `design` that each input variable occupies.
    y : ndarray of shape (n_records,)
        The outcomes, NaN where missing.
    counts : ndarray of int, shape (n_records,)
        The number of rows equal to each record.
    """

    design: Floats
    variables: Sequence[slice]
    y: Floats
    counts: Counts

    @cached_property
    def cell_hashes(self) -> Hashes:
        """The hash of each record's cell."""
        return hash_rows(self.design)

    @cached_property
    def cell_codes(self) -> Counts:
        """The index of each record's cell."""
        return np.unique(self.cell_hashes, return_inverse=True)[1]

    @cached_property
    def cell_sizes(self) -> Counts:
        """The number of rows in each cell."""
        return np.bincount(self.cell_codes, self.counts).astype(np.intp)

    @property
    def is_nearly_balanced(self) -> bool:
        """Whether most cells have one size above 1, as when a design fixes the sizes."""
        size_frequencies = np.bincount(self.cell_sizes)
        return bool(2 * size_frequencies[2:].max(initial=0) > len(self.cell_sizes))


def find_duplicate_evidence(records: Records) -> Iterator[DuplicateEvidence]:
    """Yield the result of each test that rejects independent sampling of the rows."""
    for run_test in (
        find_common_divisor,
        _find_excess_repeats,
        _find_concave_frequency,
        _find_isolated_repeats,
    ):
        if evidence := run_test(records):
            yield evidence


def find_common_divisor(records: Records) -> DuplicateEvidence | None:
    """Test whether the whole table was repeated."""
    divisor = int(np.gcd.reduce(records.counts))
    if divisor == 1:
        return None
    # A positive Poisson count is a multiple of `divisor` with probability at most 1 / divisor.
    # In a balanced design, the cell size determines one count of each cell.
    is_balanced = np.ptp(records.cell_sizes) == 0
    free_count = len(records.counts) - is_balanced * len(records.cell_sizes)
    if -free_count * math.log(divisor) > math.log(_FALSE_POSITIVE_RATE):
        return None
    return DuplicateEvidence(
        f"each of the {len(records.counts):,} distinct rows occurs a multiple of {divisor} times",
        records.counts // divisor,
    )


def _find_concave_frequency(records: Records) -> DuplicateEvidence | None:
    """Test the bound (k + 1) N[k - 1] N[k + 1] >= k N[k]**2; N[k] records occur k times."""
    if records.is_nearly_balanced:
        return None
    frequencies = np.bincount(records.counts, minlength=_MAX_TESTED_COUNT + 2) + 0.5
    for k in range(2, _MAX_TESTED_COUNT + 1):
        below, observed, above = frequencies[k - 1 : k + 2]
        # The square root of a Poisson count has variance 1/4. By the AM-GM inequality, the bound
        # makes the contrast non-positive for every `ratio`; the chosen one is nearly the tightest.
        ratio = math.sqrt(observed / below)
        contrast = np.array([-ratio / 2, math.sqrt(k / (k + 1)), -1 / (2 * ratio)])
        z_score = 2 * contrast @ np.sqrt([below, observed, above]) / np.linalg.norm(contrast)
        if z_score > NormalDist().inv_cdf(1 - _FALSE_POSITIVE_RATE):
            return DuplicateEvidence(
                f"{int(observed):,} distinct rows occur exactly {k} times, too many beside the "
                f"{int(below):,} with one occurrence fewer and the {int(above):,} with one more",
                np.where(records.counts <= _MAX_TESTED_COUNT, 1, records.counts),
            )
    return None


def _find_isolated_repeats(records: Records) -> DuplicateEvidence | None:
    """Test for a few heavily repeated records in a table whose covariates identify the rows."""
    excess_count = int(records.counts.sum()) - len(records.counts)
    # An independent unit with the same covariates would be in another arm about half of the time.
    if excess_count * math.log(0.5) > math.log(_FALSE_POSITIVE_RATE):
        return None
    covariate_hashes = records.cell_hashes - next(_hash_variables(records))
    if np.mean(records.counts > 1) > 0.5 or _count_equal_others(covariate_hashes).any():
        return None
    return DuplicateEvidence(
        "no two rows share their covariates without being identical", np.ones_like(records.counts)
    )


def _find_excess_repeats(records: Records) -> DuplicateEvidence | None:
    """Test whether more records are repeated than the near matches in any one column predict."""
    is_repeated = records.counts > 1
    repeat_count = int(is_repeated.sum())
    expected = _select_best_prediction(_predict_record_repeats(records), repeat_count)
    if expected is None:
        return None
    # An outcome that is a discrete function of the cell, such as a list price, has no near matches.
    # So either the cells must repeat in excess too, or the outcome must be continuous within them.
    if not (_has_continuous_outcome_ties(records, expected) or _has_excess_cell_repeats(records)):
        return None
    return DuplicateEvidence(
        f"{repeat_count:,} distinct rows occur more than once, where the rows that differ in "
        f"a single column suggest at most {math.ceil(expected.sum()):,}",
        np.where(expected < 1, 1, records.counts),
    )


def _has_continuous_outcome_ties(records: Records, expected: Floats) -> bool:
    """Test for excess repeats of an outcome that has an unbounded number of values in a cell."""
    value_counts = np.bincount(records.cell_codes).astype(np.float64)
    pair_counts = value_counts * (value_counts - 1)
    # The factorial moments of Poisson counts satisfy m1 * m3 >= m2**2. Bounded counts violate it.
    moment_product = value_counts.sum() * (pair_counts @ (value_counts - 2))
    if moment_product <= _MIN_DISPERSION * pair_counts.sum() ** 2:
        return False
    # In each cell, one record with more than two rows may be a point mass, such as a fixed fee.
    point_mass_count = len(np.unique(records.cell_codes[records.counts > 2]))
    repeat_count = int(np.sum(records.counts > 1)) - point_mass_count
    return _is_significant_excess(repeat_count, expected.sum())


def _has_excess_cell_repeats(records: Records) -> bool:
    """Apply the near-match test to the cells, ignoring the outcome."""
    representatives = np.empty(len(records.cell_sizes), np.intp)
    representatives[records.cell_codes] = np.arange(len(records.counts))
    predictions = (
        _predict_repeats(records.cell_hashes[representatives], hashes[representatives])
        for hashes in _hash_variables(records)
    )
    return _select_best_prediction(predictions, int(np.sum(records.cell_sizes > 1))) is not None


def _select_best_prediction(predictions: Iterator[Floats], repeat_count: int) -> Floats | None:
    """Return the prediction with the largest sum, or None if one explains `repeat_count`."""
    best = np.empty(0)
    for expected in predictions:
        if not _is_significant_excess(repeat_count, expected.sum()):
            return None
        best = expected if expected.sum() >= best.sum() else best
    return best


def _is_significant_excess(observed: float, expected: float) -> bool:
    """Apply the one-sided likelihood-ratio test of a Poisson count."""
    mean = _DEPENDENCE_FACTOR * expected + 1
    if observed <= mean:
        return False
    deviance = 2 * (observed * math.log(observed / mean) - observed + mean)
    return math.sqrt(deviance) > NormalDist().inv_cdf(1 - _FALSE_POSITIVE_RATE)


def _predict_record_repeats(records: Records) -> Iterator[Floats]:
    """Yield each record's expected number of repeats, as predicted from each variable in turn."""
    outcome_hashes = hash_rows(records.y[:, None], records.design.shape[1])
    record_hashes = records.cell_hashes + outcome_hashes
    for hashes in _hash_variables(records):
        yield _predict_repeats(record_hashes, hashes)
    yield _predict_repeats(record_hashes, outcome_hashes)
    yield _predict_rounding_ties(records)


def _hash_variables(records: Records) -> Iterator[Hashes]:
    for columns in records.variables:
        yield hash_rows(records.design[:, columns], columns.start)


def _predict_repeats(row_hashes: Hashes, variable_hashes: Hashes) -> Floats:
    """Multiply each row's number of near matches in one variable by the odds of its value.

    For independent units, the sum is about twice the number of repeated rows when repeats are
    rare, because a near match is counted at both of its rows.
    """
    near_match_counts = _count_equal_others(row_hashes - variable_hashes)
    if not near_match_counts.any():
        return np.zeros(len(row_hashes))
    same_value_counts = _count_equal_others(variable_hashes)
    odds = same_value_counts / np.maximum(len(row_hashes) - 1 - same_value_counts, 1)
    return np.minimum(near_match_counts * odds, _MAX_ODDS)


def _predict_rounding_ties(records: Records) -> Floats:
    """Return 1 for each record that is one rounding step from another outcome in its cell."""
    order = np.lexsort((records.y, records.cell_codes))
    gaps = np.diff(records.y[order])
    gaps[(np.diff(records.cell_codes[order]) != 0) | ~(gaps > 0)] = np.inf
    distances = np.empty(len(order))
    distances[order] = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    arm = records.design[:, 0].astype(np.intp)
    steps = np.full(arm.max() + 1, np.inf)
    np.minimum.at(steps, arm, distances)
    # The factor allows for a transformation that makes the steps unequal.
    return (distances < 2 * steps[arm]).astype(np.float64)


def _count_equal_others(hashes: Hashes) -> Counts:
    if np.diff(np.sort(hashes)).all():  # Several times faster than `np.unique` with an inverse.
        return np.zeros(len(hashes), np.intp)
    _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[codes] - 1
