"""The effective sample sizes of an estimate, and the distribution of its weights."""

import math

import numpy as np

from nnci._statistics import Floats
from nnci.inference.comparison import Comparison
from nnci.inference.populations import solve_effect
from nnci.inference.sampling_units import SamplingUnits
from nnci.report.privacy import MIN_CELL_SIZE, Counts
from nnci.report.results import WeightSummary

PERCENTILES = (1, 25, 50, 75, 99)


def summarize_weights(comparison: Comparison, population: str) -> dict[str, WeightSummary]:
    """Summarize the weight of each outcome in the effect on ``population``, by arm."""
    weights_by_arm = solve_effect(comparison, population).outcome_weights
    return {
        arm: _summarize_arm(weights, comparison.units)
        for arm, weights in zip(("control", "treated"), weights_by_arm, strict=True)
    }


def _summarize_arm(row_weights: Floats, units: SamplingUnits) -> WeightSummary:
    """``row_weights`` are totals over each row's frequency, and zero outside the arm."""
    in_arm = row_weights > 0
    counts = units.unit_counts[in_arm]
    row_count = int(counts.sum())
    weights = row_weights[in_arm] / counts * (row_count / row_weights.sum())
    levels = np.array(PERCENTILES)
    percentiles = np.percentile(weights, levels, weights=counts, method="inverted_cdf")
    percentiles[np.minimum(levels, 100 - levels) * row_count < 100 * MIN_CELL_SIZE] = np.nan
    effective_size = units.compute_effective_row_count(row_weights)
    return WeightSummary(
        row_count,
        effective_size if round(effective_size) >= MIN_CELL_SIZE else math.nan,
        None if units.groups is None else units.compute_effective_size(row_weights),
        dict(zip(map(str, PERCENTILES), percentiles.tolist(), strict=True)),
        _average_largest_weights(weights, counts) if row_count >= 2 * MIN_CELL_SIZE else math.nan,
    )


def _average_largest_weights(weights: Floats, counts: Counts) -> float:
    """Return the mean of the ``MIN_CELL_SIZE`` largest weights. The maximum is one row's."""
    largest = np.argsort(-weights)[:MIN_CELL_SIZE]
    repeated = np.repeat(weights[largest], counts[largest].clip(max=MIN_CELL_SIZE))
    return float(repeated[:MIN_CELL_SIZE].mean())
