"""Construction of a matched sample from the sorted input rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from nnci._statistics import Floats
from nnci.exceptions import InputError, MissingValuesError, OverlapError, SizeLimitError
from nnci.inputs.design import DesignData
from nnci.matching import distances
from nnci.matching.cells import Cells
from nnci.matching.pairing import Pairing, match_with_replacement, match_without_replacement
from nnci.matching.propensity import PropensityFit, fit_propensity
from nnci.matching.sample import MatchedSample
from nnci.matching.settings import Settings
from nnci.matching.sorting import compute_run_starts, sort_rows
from nnci.matching.table import INCLUDED, Exclusions, SortedTable, take_rows
from nnci.neighbors.checks import ARM_NAMES
from nnci.neighbors.index import MAX_LISTED
from nnci.neighbors.points import Codes


def build_sample(table: SortedTable, exclusions: Exclusions, settings: Settings) -> MatchedSample:
    """Match the rows of `table` whose code in `exclusions` is `INCLUDED`."""
    included = np.flatnonzero(exclusions == INCLUDED)
    data = take_rows(table.data, included) if len(included) < len(exclusions) else table.data
    input_indices, pattern_codes = table.input_indices[included], table.pattern_codes[included]
    is_exact, stratum = np.isin(data.encoder.source_indices, data.exact), np.zeros_like(included)
    if data.exact:
        stratum = sort_rows(data.x.T[is_exact], np.arange(len(included)))[1]
    _check_counterpart_counts(table, input_indices, data.arm, stratum, settings)

    standardized = distances.standardize_columns(data.covariates)
    propensity = _resolve_propensity(data, standardized, settings)
    is_inexact = ~is_exact[~data.encoder.category_code_mask]
    coordinates = _compute_coordinates(standardized, is_inexact, propensity, settings.distance)
    if not np.diff(pattern_codes).all():
        # A matrix product can round identical rows differently, so copy each pattern's first row.
        coordinates = coordinates[compute_run_starts(np.bincount(pattern_codes))[pattern_codes]]
    order = _compute_tie_break_order(input_indices, data.arm, standardized, propensity, settings)
    cells = Cells(data.arm, stratum, coordinates, order, settings.p, settings.n_threads)
    del coordinates

    pairing = _match_cells(cells, order, propensity, settings)
    if not pairing.is_matched.any():
        raise _make_no_matches_error(cells, settings)
    return MatchedSample(
        table, exclusions, data, input_indices, standardized, settings, cells, pairing, propensity
    )


def attach_outcome(sample: MatchedSample, y: Any) -> tuple[MatchedSample, Floats]:
    """Return the sample to estimate from, and the validated outcome of its rows.

    The rows are matched again if `y` shows declared duplicates or declared missing-value codes.
    """
    table = sample.table
    outcome, is_code = table.read_outcome(y)
    exclusions = table.find_outcome_exclusions(outcome, is_code, sample.exclusions)
    is_included = exclusions == INCLUDED
    if not np.array_equal(exclusions, sample.exclusions):
        if len(np.unique(table.data.arm[is_included])) < 2:
            raise MissingValuesError(
                "Every outcome in one arm is a missing-value code declared in na_values "
                "(--na-values on the command line), so no effect can be estimated."
            )
        sample = build_sample(table, exclusions, sample.settings)
    return sample, outcome[is_included]


def _resolve_propensity(
    data: DesignData, standardized: Floats, settings: Settings
) -> PropensityFit | None:
    """Return the supplied or fitted propensity, or None if the design doesn't use one."""
    if data.propensity is not None:
        return PropensityFit(logit(data.propensity))
    if settings.distance == "propensity" or settings.order in ("largest", "smallest"):
        return fit_propensity(standardized, data.arm == 1)
    return None


def _compute_coordinates(
    standardized: Floats,
    is_inexact: NDArray[np.bool_],
    propensity: PropensityFit | None,
    distance: str,
) -> Floats:
    if distance == "mahalanobis":
        coordinates = distances.compute_mahalanobis_coordinates(standardized, is_inexact)
    elif distance == "standardized":
        coordinates = standardized[:, is_inexact]
    else:
        assert propensity is not None
        if propensity.is_completely_separated:
            raise OverlapError(
                "The covariates separate the arms completely, so no row has a counterpart with a "
                "similar propensity score. Check whether a covariate restates the treatment or was "
                "measured after it. With few rows, use fewer covariates."
            )
        coordinates = distances.standardize_logits(propensity.logits)
    return distances.round_to_grid(coordinates)


def _compute_tie_break_order(
    input_indices: Codes,
    arm: NDArray[np.int8],
    standardized: Floats,
    propensity: PropensityFit | None,
    settings: Settings,
) -> Codes:
    """Return the row indices, by decreasing priority in the ties of greedy matching."""
    order = np.arange(len(arm))
    if settings.replace:
        return order
    if settings.order == "data":
        return np.argsort(input_indices)
    assert propensity is not None
    # The keys are invariant to the order, units and signs of the columns. The fixed permutation
    # keeps ties from favouring low keys, or the first rows of a table that is sorted by outcome.
    keys = propensity.logits, np.einsum("ij,ij->i", standardized, standardized), arm
    order = sort_rows((np.round(key / distances.TOLERANCE) for key in keys), order)[0]
    return order[np.random.default_rng(0).permutation(len(arm))]


def _match_cells(
    cells: Cells, tie_break_order: Codes, propensity: PropensityFit | None, settings: Settings
) -> Pairing:
    if settings.replace:
        return match_with_replacement(cells, settings.focal_arms, settings.k, settings.max_distance)
    (arm,) = settings.focal_arms
    focal_rows = tie_break_order[cells.arm[cells.row_cells[tie_break_order]] == arm]
    if propensity is not None and settings.order != "data":
        # Rounding lets tie_break_order, not floating-point error, order equal propensity scores.
        keys = np.round(propensity.logits[focal_rows] / distances.TOLERANCE)
        is_descending = (settings.order == "largest") == (arm == 1)
        focal_rows = focal_rows[np.argsort(-keys if is_descending else keys, kind="stable")]
    return match_without_replacement(cells, focal_rows, settings.k, settings.max_distance)


def _make_no_matches_error(cells: Cells, settings: Settings) -> OverlapError:
    if np.intersect1d(cells.stratum[cells.arm == 0], cells.stratum[cells.arm == 1]).size:
        cause = f"no pair is within the caliper of {settings.caliper:g}. Increase caliper."
    else:
        cause = "no stratum has both arms. Match exactly on fewer or coarser columns."
    return OverlapError(f"No row has a match: {cause}")


def _check_counterpart_counts(
    table: SortedTable,
    input_indices: Codes,
    arm: NDArray[np.int8],
    stratum: Codes,
    settings: Settings,
) -> None:
    """Raise an error if a stratum has too few counterparts, unless `drop_unmatched` is set."""
    k = settings.k
    counts = np.bincount(2 * stratum + arm, minlength=2 * stratum.max() + 2).reshape(-1, 2).T
    if (pair_count := k * int(counts[list(settings.focal_arms)].sum())) > MAX_LISTED:
        raise SizeLimitError(
            f"k={k} needs {pair_count:,} pairs; the limit is {MAX_LISTED:,}. Lower k."
        )
    for focal_arm in settings.focal_arms:
        focal, available, name = counts[focal_arm], counts[1 - focal_arm], ARM_NAMES[1 - focal_arm]
        if available.sum() < k:
            raise InputError(
                f"There are too few {name} rows for k={k}: {available.sum():,}. Lower k."
            )
        required = k * (focal > 0 if settings.replace else focal)
        deficient = np.flatnonzero(available < required)
        if settings.drop_unmatched or len(deficient) == 0:
            continue
        largest = deficient[focal[deficient].argmax()]
        deficit = (
            f"too few {name} rows ({available[largest]:,} of the {required[largest]:,} needed)"
        )
        deficit = deficit if available[largest] else f"no {name} rows"
        subject, remedies = "There are", []
        if table.data.exact:
            label = table.format_stratum(input_indices[np.argmax(stratum == largest)])
            subject = f"The stratum {label} has"
            remedies.append("match exactly on fewer or coarser columns")
        remedies += ["lower k"] * (k > 1) + ["match with replacement"] * (not settings.replace)
        total = f" In all, {len(deficient):,} strata have too few." if len(deficient) > 1 else ""
        raise InputError(
            f"{subject} {deficit} for {focal[largest]:,} {ARM_NAMES[focal_arm]}.{total} "
            f"{', '.join(remedies).capitalize()}, or accept a smaller population with "
            "drop_unmatched=True (--drop-unmatched)."
        )
