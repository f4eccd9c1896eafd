"""The treatment of identical rows: ``duplicates="auto"``, ``"keep"`` or ``"drop"``.

Rows are merged only by declaration: by ``"drop"``, or by an identifier that repeats on identical
rows. Otherwise ``"auto"`` keeps every row, or raises an error if `duplicate_evidence` rejects
independent sampling and merging the excess rows would change the result.
"""

import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci.exceptions import DuplicateRowsError, DuplicateRowsWarning, InputError
from nnci.inputs.duplicate_evidence import (
    Counts,
    Floats,
    Records,
    find_common_divisor,
    find_duplicate_evidence,
)
from nnci.inputs.hashing import hash_rows

DUPLICATES_OPTIONS = ("auto", "keep", "drop")
MISSING_ID = -1

# Either limit takes less than 3 points from the coverage of a 95% confidence interval.
_MAX_STD_ERROR_RATIO = 1.05
_MAX_SHIFT_IN_STD_ERRORS = 0.5


def validate_duplicates_option(duplicates: Any) -> str:
    """Return `duplicates`, after checking that it is one of `DUPLICATES_OPTIONS`."""
    if not isinstance(duplicates, str) or duplicates not in DUPLICATES_OPTIONS:
        raise InputError(
            "duplicates (--duplicates on the command line) must be 'auto', 'keep' or 'drop', "
            f"not {duplicates!r}."
        )
    return duplicates


def resolve_duplicates(
    x: Floats,
    y: Floats,
    arm: NDArray[Any],
    *,
    duplicates: str = "auto",
    source: NDArray[np.intp] | None = None,
    ids: NDArray[np.int64] | None = None,
    groups: NDArray[np.int64] | None = None,
    sample_weight: Floats | None = None,
) -> Counts | None:
    """Decide which rows duplicate an earlier row, and warn if any do.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_columns)
        The encoded covariates.
    y : ndarray of shape (n_rows,)
        The outcomes, NaN where missing.
    arm : ndarray of int, shape (n_rows,)
        The arm indices.
    duplicates : {"auto", "keep", "drop"}
        With "drop", each set of identical rows counts once; but where a whole table with
        coincidental repeats was repeated, only that repetition is removed.
    source : ndarray of int, shape (n_columns,), optional
        The input column that each column of `x` encodes. By default each is its own.
    ids : ndarray of int, shape (n_rows,), optional
        Codes of a row identifier, `MISSING_ID` where it is missing.
    groups, sample_weight : ndarray of shape (n_rows,), optional
        Rows that differ in either, or in `ids`, are not identical. With `groups`, "auto" raises
        no error, because cluster-robust standard errors allow for repeats within a cluster.

    Returns
    -------
    ndarray of int, shape (n_rows,), or None
        The index of each row's first occurrence, which is its own unless it is a duplicate.
        None if no row is a duplicate.

    Raises
    ------
    DuplicateRowsError
        If `duplicates` is "auto", identical rows are more frequent than independent units would
        produce, and the estimate or its standard error depends on whether they are duplicates.
    """
    if duplicates == "keep":
        return None
    identifying = [column for column in (ids, groups, sample_weight) if column is not None]
    hashes = hash_rows(x) + hash_rows(np.column_stack([y, arm, *identifying]), x.shape[1])
    if np.diff(np.sort(hashes)).all():
        return None
    order = np.argsort(hashes, kind="stable")
    starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
    first_rows, counts = order[starts], np.diff(starts, append=len(order))
    design = np.column_stack([column[first_rows] for column in (arm, x, *identifying)])
    variables = _list_variables(np.arange(x.shape[1]) if source is None else source, identifying)
    records = Records(design.astype(np.float64, copy=False), variables, y[first_rows], counts)

    if ids is not None and _identifies_records(ids[first_rows], counts):
        unit_counts, reason = np.ones_like(counts), "have the same ID"
    elif duplicates == "drop":
        unit_counts, reason = _count_declared_units(records), "duplicates='drop' was declared"
    else:
        if groups is None:
            _check_independence(
                records, None if sample_weight is None else sample_weight[first_rows]
            )
        return None
    _warn_about_duplicates(len(order) - int(unit_counts.sum()), len(order), reason)
    record_starts = np.repeat(starts, counts)
    offsets = (np.arange(len(order)) - record_starts) % np.repeat(unit_counts, counts)
    first_occurrences = np.empty(len(order), np.intp)
    first_occurrences[order] = order[record_starts + offsets]
    return first_occurrences


def find_repeated_units(ids: NDArray[np.int64] | None) -> NDArray[np.int64] | None:
    """Return a cluster code for each ID, and for each row without one; None if no ID repeats."""
    if ids is None:
        return None
    units = np.where(ids == MISSING_ID, -1 - np.arange(len(ids)), ids)
    distinct, clusters = np.unique(units, return_inverse=True)
    return None if len(distinct) == len(ids) else clusters.astype(np.int64)


def _list_variables(source: NDArray[np.intp], identifying: list[Any]) -> list[slice]:
    """Return the columns of `Records.design` that each input variable occupies."""
    widths = [1, *np.unique(source, return_counts=True)[1], *[1] * len(identifying)]
    return [slice(start, stop) for start, stop in pairwise(np.cumsum([0, *widths]).tolist())]


def _identifies_records(record_ids: NDArray[np.int64], counts: Counts) -> bool:
    """Return whether every repeated record has an ID, and no ID belongs to two records."""
    is_missing = record_ids == MISSING_ID
    present_ids = np.sort(record_ids[~is_missing])
    return bool(np.diff(present_ids).all() and (counts[is_missing] == 1).all())


def _count_declared_units(records: Records) -> Counts:
    """Return the number of units behind each record under ``duplicates="drop"``."""
    if divisor_evidence := find_common_divisor(records):
        unit_counts = divisor_evidence.unit_counts
        if not any(find_duplicate_evidence(replace(records, counts=unit_counts))):
            return unit_counts
    return np.ones_like(records.counts)


def _check_independence(records: Records, weights: Floats | None) -> None:
    """Raise `DuplicateRowsError` if there is evidence of duplicates that change the result."""
    if not _describe_consequence(records, np.ones_like(records.counts), weights):
        return
    for evidence in find_duplicate_evidence(records):
        if consequence := _describe_consequence(records, evidence.unit_counts, weights):
            row_count = int(records.counts.sum())
            raise DuplicateRowsError(
                f"{row_count - len(records.counts):,} of the {row_count:,} rows are identical to "
                "an earlier row in covariates, treatment and outcome. Independent units would "
                f"not repeat in this pattern: {evidence.description}. If they are duplicates, as "
                f"after a join, {consequence}. To count identical rows once, pass "
                "duplicates='drop' (--duplicates drop on the command line). If they are distinct "
                "units, pass duplicates='keep' (--duplicates keep). If there are both kinds, give "
                "a row identifier as ids= (--id); for repeated measurements of one unit, give "
                "groups= (--groups)."
            )


def _describe_consequence(records: Records, unit_counts: Counts, weights: Floats | None) -> str:
    """Describe how duplicates would distort a difference in means; empty if negligibly."""
    weights = np.ones(len(unit_counts)) if weights is None else weights
    arm, is_observed = records.design[:, 0], ~np.isnan(records.y)
    masks = [is_observed & (arm == code) for code in np.unique(arm[is_observed])]
    if len(masks) < 2:
        return ""
    control, *others = (
        _compare_means(records.y[mask], weights[mask], records.counts[mask], unit_counts[mask])
        for mask in masks
    )
    for other in others:
        shift = abs(other[0] - control[0])
        naive_error, true_error = np.sqrt(other[1:] + control[1:])
        if true_error > _MAX_STD_ERROR_RATIO * naive_error:
            return f"the standard error is too small by a factor of {true_error / naive_error:.2f}"
        if shift > _MAX_SHIFT_IN_STD_ERRORS * naive_error > 0:
            return f"they shift the estimate by {shift / naive_error:.1f} standard errors"
    return ""


def _compare_means(y: Floats, weights: Floats, counts: Counts, unit_counts: Counts) -> Floats:
    """Return the change in the mean from merging duplicates, and two variances of the mean.

    The first variance treats all rows as independent. The second is cluster-robust, with the
    duplicates of each unit as a cluster.
    """
    y = y - y[0]  # Makes the residuals of a constant outcome exactly 0.
    residuals = y - np.average(y, weights=weights * counts)
    squares = (weights * residuals / (weights @ counts)) ** 2
    shift = np.average(residuals, weights=weights * unit_counts)
    return np.array([shift, squares @ counts, squares @ (counts**2 / unit_counts)])


def _warn_about_duplicates(duplicate_count: int, row_count: int, reason: str) -> None:
    warnings.warn(
        f"{duplicate_count:,} of the {row_count:,} rows are identical to an earlier row, and "
        f"{reason}, so they are not counted again. If they are distinct units, pass "
        "duplicates='keep' (--duplicates keep on the command line).",
        DuplicateRowsWarning,
        stacklevel=2,
    )
