"""Small-cell suppression of counts, labels and diagnostics.

No label or statistic may describe fewer than ``MIN_CELL_SIZE`` rows. Every result is suppressed
before it is stored, so the text, the plots and the page need no checks of their own.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci import inference
from nnci._statistics import Floats
from nnci.inference import CrossFit
from nnci.inference.comparison import Comparison
from nnci.inference.populations import solve_effect
from nnci.inference.sampling_units import Mask
from nnci.inputs import CausalData, CovariateEncoder
from nnci.report.results import ArmSummary, ComparisonResult, Count, Diagnostics
from nnci.scores import AIPWScore

Counts = NDArray[np.int64]

MIN_CELL_SIZE = 5
SMALL_COUNT = f"fewer than {MIN_CELL_SIZE}"
TOO_FEW_COMPARABLE = "This group has too few comparable rows."
_MAX_BENCHMARKS = 3


def has_small_cell(counts: Any) -> bool:
    """Return whether any of ``counts`` is positive and under ``MIN_CELL_SIZE``."""
    counts = np.asarray(counts)
    return bool(((counts > 0) & (counts < MIN_CELL_SIZE)).any())


def suppress_count(row_count: Any) -> Count:
    """Return ``row_count`` as an integer, or ``SMALL_COUNT`` if it is a small cell."""
    return SMALL_COUNT if has_small_cell(row_count) else int(row_count)


def round_count(row_count: int) -> int:
    """Round ``row_count`` to a multiple of ``MIN_CELL_SIZE``."""
    return MIN_CELL_SIZE * round(row_count / MIN_CELL_SIZE)


def approximate_count(row_count: int) -> Count:
    """Return text such as "about 40", from which no small cell follows by subtraction."""
    if row_count < MIN_CELL_SIZE:
        return suppress_count(row_count)
    return f"about {round_count(row_count):,}"


def suppress_proportion(mask: Mask, unit_counts: Counts) -> float:
    """Return the proportion of units in ``mask``, or NaN if it or its complement is small."""
    counts = [unit_counts @ mask, unit_counts @ ~mask]
    return math.nan if has_small_cell(counts) else float(counts[0] / sum(counts))


def count_included_units(data: CausalData) -> Counts:
    """Return each row's frequency, or 0 for a dropped duplicate or a row of zero weight."""
    return data.unit_counts * (data.weights > 0)


def suppress_attrition(
    labels: Sequence[str], sizes: Sequence[int], missing_counts: Sequence[int], excluded_count: int
) -> tuple[tuple[ArmSummary, ...], Count]:
    """Return the arms' summaries, and the number of rows without a treatment.

    The sum of ``missing_counts`` and ``excluded_count`` is published too, so if one of them is a
    small cell, the others are rounded.
    """
    is_rounded = has_small_cell([*missing_counts, excluded_count])
    publish_count = approximate_count if is_rounded else suppress_count
    arms = []
    for label, size, missing_count in zip(labels, sizes, missing_counts, strict=True):
        proportion = None
        if not has_small_cell([size, missing_count]):
            numerator = round_count(missing_count) if is_rounded else missing_count
            proportion = numerator / (numerator + size)
        n_lost = publish_count(missing_count)
        arms.append(ArmSummary(label, suppress_count(size), n_lost, proportion))
    return tuple(arms), publish_count(excluded_count)


def suppress_arm_labels(data: CausalData) -> tuple[str, ...]:
    """Return the arms' labels, with a placeholder for that of a small arm."""
    sizes = count_included_units(data) @ data.treatment_one_hot
    return tuple(
        label if size >= MIN_CELL_SIZE else f"[small arm {index + 1}]"
        for index, (label, size) in enumerate(zip(data.labels, sizes, strict=True))
    )


def suppress_parameters(parameters: dict[str, Any], data: CausalData) -> dict[str, Any]:
    """Replace the ``control`` and ``treated`` parameters if they name a small arm."""
    labels = suppress_arm_labels(data)
    return parameters | {
        name: labels[index]
        for index, name in enumerate(("control", "treated"))
        if parameters.get(name) is not None and labels[index] != data.labels[index]
    }


def choose_histogram_bin_count(cross_fit: CrossFit) -> int:
    """Return fewer bins for a small study, so that most of its rows are in unsuppressed bins."""
    mean_arm_size = cross_fit.unit_counts @ cross_fit.observed / len(cross_fit.arms)
    return 20 if mean_arm_size >= 150 else 10 if mean_arm_size >= 50 else 5


def count_minority_rows(
    x: Floats, row_indices: NDArray[np.intp], frequency: Counts | None = None
) -> Counts:
    """Count the rows that differ from each column's median, which are all that its mean reveals."""
    columns = (column[row_indices] for column in x.T)
    if frequency is None:
        return np.array([np.count_nonzero(v != np.median(v)) for v in columns], np.int64)
    weights = frequency[row_indices]
    counts = [
        weights @ (v != np.quantile(v, 0.5, weights=weights, method="inverted_cdf"))
        for v in columns
    ]
    return np.array(counts, np.int64)


def suppress_comparison(
    result: ComparisonResult,
    cross_fit: CrossFit,
    arm: str,
    data: CausalData,
    suppressed_columns: Mask,
) -> ComparisonResult:
    """Remove the small cells of ``result``, and the balance of ``suppressed_columns``."""
    diagnostics, reason = result.diagnostics, result.reason
    if reason:
        reason = re.sub(r": \d, where at least \d+ are needed\.$", f": {SMALL_COUNT}.", reason)
    if diagnostics.overlap is None:
        return replace(result, reason=reason)
    comparison = Comparison.from_cross_fit(cross_fit, arm)
    overlap = _suppress_overlap(diagnostics.overlap, comparison, cross_fit, arm)
    if reason and math.isnan(overlap.unsupported["all"]):
        reason = re.sub(r"[\d.]+% of them", f"{SMALL_COUNT} of them", reason, count=1)

    row_indices = comparison.indices[comparison.observed_arm_mask.any(axis=1)]
    minority_counts = count_minority_rows(data.x, row_indices, data.frequency)
    drivers, sensitivity = diagnostics.drivers, diagnostics.sensitivity
    calibration, targeting = diagnostics.calibration, diagnostics.targeting
    diagnostics = replace(
        _suppress_balance_diagnostic(diagnostics, minority_counts, suppressed_columns, data),
        overlap=overlap,
        drivers=drivers and _suppress_drivers(drivers, minority_counts, data.encoder),
        sensitivity=sensitivity
        and _suppress_benchmarks(sensitivity, minority_counts, data.encoder),
        calibration=calibration and _suppress_calibration(calibration),
        targeting=targeting and _coarsen_targeting(targeting, comparison, diagnostics.population),
    )
    return replace(result, reason=reason, diagnostics=diagnostics)


def suppress_balance(
    balance: inference.Balance, minority_counts: Counts, data: CausalData
) -> inference.Balance:
    """Remove the columns that describe a small cell. ``balance`` omits the category codes."""
    is_numeric = ~data.encoder.category_code_mask
    minority_counts, sources = minority_counts[is_numeric], data.encoder.source_indices[is_numeric]
    is_published = minority_counts >= MIN_CELL_SIZE
    for source in np.unique(sources[~is_published]):
        siblings = np.flatnonzero((sources == source) & is_published)
        suppressed_count = minority_counts[(sources == source) & ~is_published].sum()
        if len(siblings) > 1 and has_small_cell(suppressed_count):
            # One-hot columns sum to 1, so the best balanced sibling is suppressed too.
            differences = np.abs([balance.before[siblings], balance.after[siblings]]).max(axis=0)
            is_published[siblings[differences.argmin()]] = False
    return select_balance_columns(balance, is_published)


def select_balance_columns(balance: inference.Balance, mask: Mask) -> inference.Balance:
    """Return ``balance`` for the columns in ``mask``."""
    names = tuple(balance.names[index] for index in np.flatnonzero(mask))
    return replace(balance, names=names, before=balance.before[mask], after=balance.after[mask])


def _suppress_overlap(
    overlap: inference.Overlap, comparison: Comparison, cross_fit: CrossFit, arm: str
) -> inference.Overlap:
    units, proportions = comparison.units, overlap.unsupported
    # A weighted proportion doesn't determine the number of rows.
    if any(proportions.values()) and np.ptp(comparison.weights / units.unit_counts):
        unit_weights = np.sign(cross_fit.analysis_weights)
        unweighted = replace(cross_fit, sample_weight=unit_weights, complete_case_weight=None)
        proportions = inference.overlap(unweighted, arm=arm).unsupported
    suppressed = set()
    for population, proportion in proportions.items():
        size = float(units.unit_counts @ AIPWScore(population).compute_membership(comparison))
        if overlap.unsupported[population] and round(proportion * size) < MIN_CELL_SIZE:
            # Either arm's proportion follows from the other's and the overall one.
            suppressed |= {population, "treated", "control"}
    is_published = overlap.counts >= MIN_CELL_SIZE
    unmixed_count = units.count_rows(~comparison.in_mixed_strata)
    return replace(
        overlap,
        unsupported=overlap.unsupported | dict.fromkeys(suppressed, math.nan),
        # A small bin is zero instead of NaN, which would reveal where its rows are.
        shares=overlap.shares * is_published,
        counts=overlap.counts * is_published,
        carried=math.nan if has_small_cell(unmixed_count) else overlap.carried,
    )


def _suppress_balance_diagnostic(
    diagnostics: Diagnostics, minority_counts: Counts, suppressed_columns: Mask, data: CausalData
) -> Diagnostics:
    """Suppress the balance, and name the covariates whose suppressed imbalance is large."""
    if not (balance := diagnostics.balance):
        return diagnostics
    encoder, is_numeric = data.encoder, ~data.encoder.category_code_mask
    # The baseline table has already applied complementary suppression to `suppressed_columns`.
    published = suppress_balance(balance, np.where(suppressed_columns, 0, minority_counts), data)
    is_named = (np.abs(balance.after) > balance.limit) & ~np.isin(balance.names, published.names)
    is_named &= minority_counts[is_numeric] >= MIN_CELL_SIZE
    names = (
        encoder.source_names[j] for j in np.unique(encoder.source_indices[is_numeric][is_named])
    )
    return replace(diagnostics, balance=published, withheld_imbalance=tuple(names))


def _find_publishable_covariates(minority_counts: Counts, encoder: CovariateEncoder) -> set[str]:
    """Return the covariates in which at least ``MIN_CELL_SIZE`` rows differ from the rest."""
    totals = np.bincount(encoder.source_indices, minority_counts * ~encoder.missing_indicator_mask)
    sources = [
        *np.flatnonzero(totals >= MIN_CELL_SIZE),
        *encoder.source_indices[minority_counts >= MIN_CELL_SIZE],
    ]
    return {encoder.source_names[j] for j in sources}


def _suppress_drivers(
    drivers: inference.Drivers, minority_counts: Counts, encoder: CovariateEncoder
) -> inference.Drivers:
    publishable = _find_publishable_covariates(minority_counts, encoder)
    indices = [i for i, name in enumerate(drivers.names) if name in publishable]
    rare_columns = {encoder.names[j] for j in np.flatnonzero(minority_counts < MIN_CELL_SIZE)}
    is_rare = [column in rare_columns for column in drivers.columns]
    return inference.Drivers(
        tuple(drivers.names[i] for i in indices),
        drivers.importance[indices],
        tuple(0 if is_rare[i] else drivers.directions[i] for i in indices),
        tuple(drivers.names[i] if is_rare[i] else drivers.columns[i] for i in indices),
    )


def _suppress_benchmarks(
    sensitivity: inference.Sensitivity, minority_counts: Counts, encoder: CovariateEncoder
) -> inference.Sensitivity:
    publishable = _find_publishable_covariates(minority_counts, encoder)
    benchmarks = [b for b in sensitivity.benchmarks if b.covariate in publishable and b.strength]
    return replace(sensitivity, benchmarks=tuple(benchmarks[:_MAX_BENCHMARKS]))


def _suppress_calibration(bins: list[inference.CalibrationBin]) -> list[inference.CalibrationBin]:
    """Only a bin with an estimate is known to have ``MIN_CELL_SIZE`` rows in each arm."""
    return [
        b
        if b.observed.estimate
        else inference.CalibrationBin(math.nan, replace(b.observed, reason=TOO_FEW_COMPARABLE))
        for b in bins
        if b.observed.n_rows >= MIN_CELL_SIZE
    ]


def _coarsen_targeting(
    targeting: inference.Targeting, comparison: Comparison, population: str
) -> inference.Targeting:
    """Keep points of the curve that are at least ``MIN_CELL_SIZE`` rows apart."""
    weights = solve_effect(comparison, population).population_weights
    row_count = comparison.units.compute_effective_row_count(weights)
    point_count = len(targeting.fractions)
    step = min(math.ceil(MIN_CELL_SIZE * point_count / row_count - 1e-9), point_count)
    indices = np.arange(point_count - 1, step - 2, -step)[::-1]
    curves = ("fractions", "gains", "intervals")
    return replace(targeting, **{name: getattr(targeting, name)[indices] for name in curves})
