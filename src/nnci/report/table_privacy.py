"""Small-cell suppression of event counts, the baseline table, subgroups and a policy."""

import math
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from nnci.inference import Baseline, SubgroupEffect, Subgroups
from nnci.inference.baseline import MISSING_LEVEL, Characteristic
from nnci.inference.sampling_units import Mask
from nnci.inputs import CovariateEncoder
from nnci.policy.ranking import GainCurve
from nnci.policy.record import Policy
from nnci.report.privacy import (
    MIN_CELL_SIZE,
    SMALL_COUNT,
    TOO_FEW_COMPARABLE,
    has_small_cell,
    suppress_count,
)
from nnci.report.results import Count, SubgroupTable


def has_few_events(event_counts: list[int], sizes: list[int]) -> bool:
    """Return whether an arm of at least ``MIN_CELL_SIZE`` rows has few events or non-events."""
    counts = np.array([event_counts, np.subtract(sizes, event_counts)])
    return has_small_cell(counts[:, np.greater_equal(sizes, MIN_CELL_SIZE)])


def suppress_event_counts(event_counts: list[int], sizes: list[int]) -> list[Count]:
    """Suppress all the counts if one is small, since the unadjusted differences link them."""
    is_rare = has_few_events(event_counts, sizes)

    def suppress_arm(event_count: int, size: int) -> Count:
        if has_small_cell([size, event_count]):
            return SMALL_COUNT
        if has_small_cell(size - event_count):
            return f"all but {SMALL_COUNT}"
        return "withheld" if is_rare else event_count

    return list(map(suppress_arm, event_counts, sizes, strict=True))


def suppress_baseline(baseline: Baseline) -> Baseline:
    """Remove the statistics of a line that is small in any arm, and a line that is small in all."""
    lines = [
        replace(line, n_distinctive=None)
        for _, group in groupby(baseline.lines, lambda line: line.covariate)
        for line in _suppress_covariate_lines(list(group))
    ]
    return replace(baseline, lines=tuple(lines))


def find_suppressed_columns(
    original: Baseline, published: Baseline, encoder: CovariateEncoder
) -> Mask:
    """Return the mask of the encoded columns whose statistics ``published`` lacks."""
    published_keys = {
        (line.covariate, line.level) for line in published.lines if np.isfinite(line.means).any()
    }
    is_suppressed = np.zeros(len(encoder.names), bool)
    for line in original.lines:
        name, level = line.covariate, line.level
        if (name, level) not in published_keys:
            columns = encoder.source_indices == encoder.source_names.index(name)
            columns &= encoder.missing_indicator_mask == (level == MISSING_LEVEL)
            # A binary covariate has one column for both of its levels.
            is_level = columns.sum() == 1 or np.equal(encoder.names, f"{name}={level}")
            is_suppressed |= columns & is_level
    return is_suppressed


def suppress_subgroups(subgroups: Subgroups) -> SubgroupTable:
    """Remove small subgroups, and the next smallest if their total is a small cell."""
    published = {label: e for label, e in subgroups.items() if e.n_rows >= MIN_CELL_SIZE}
    suppressed_count = sum(e.n_rows for label, e in subgroups.items() if label not in published)
    if published and has_small_cell(suppressed_count):
        smallest = min(published, key=lambda label: published[label].n_rows)
        suppressed_count += published.pop(smallest).n_rows
    effects = {
        MISSING_LEVEL if label is None else str(label): effect
        if effect.estimate
        else SubgroupEffect(effect.n_rows, None, TOO_FEW_COMPARABLE)
        for label, effect in published.items()
    }
    return SubgroupTable(effects, subgroups.interaction_p_value, suppress_count(suppressed_count))


def suppress_policy(policy: Policy, labels: tuple[str, ...]) -> Policy:
    """Suppress small counts and row-level thresholds. A tree has no small leaf or category."""
    policy = replace(
        policy,
        arms=labels,
        curve=_coarsen_gain_curve(policy.curve, policy.n_rows),
        min_propensities=(math.nan,) * len(policy.min_propensities),
    )
    if policy.ranking:  # Each of these thresholds is one row's prediction.
        ranking = replace(policy.ranking, price=math.nan, jitter=math.nan, min_propensities=())
        policy = replace(policy, ranking=ranking)
    unrecommended_count = policy.n_rows - sum(policy.counts)
    if has_small_cell([*policy.counts, unrecommended_count]):
        suppressed: Any = (math.nan,) * len(labels)
        policy = replace(policy, shares=suppressed, counts=suppressed, spending=math.nan)
    # With NaN counts, a non-empty `min_propensities` means that some row has no recommendation.
    return policy if unrecommended_count else replace(policy, min_propensities=())


def _coarsen_gain_curve(curve: GainCurve, row_count: int) -> GainCurve:
    """Keep points of the curve that are at least ``MIN_CELL_SIZE`` rows apart."""
    indices, previous = [], 0.0
    for index, proportion in enumerate(curve.shares):
        if (proportion - previous) * row_count >= MIN_CELL_SIZE:
            indices.append(index)
            previous = proportion
    return GainCurve(*(values[indices] for values in vars(curve).values()))


def _suppress_covariate_lines(lines: list[Characteristic]) -> list[Characteristic]:
    counts = np.array([line.counts for line in lines])
    is_suppressed = np.array([has_small_cell([line.n_distinctive, line.counts]) for line in lines])
    # Complementary suppression: an arm's categories sum to its published size.
    for index in np.argsort(counts.sum(axis=1), kind="stable"):
        if lines[index].level is not None and has_small_cell(counts[is_suppressed].sum(axis=0)):
            is_suppressed[index] = True
    # The count of non-missing numbers determines that of the missing values.
    suppresses_missing = MISSING_LEVEL in (lines[i].level for i in np.flatnonzero(is_suppressed))
    published = []
    for line, is_line_suppressed in zip(lines, is_suppressed, strict=True):
        if suppresses_missing and line.level is None:
            line = replace(line, counts=line.counts * np.nan)
        if not is_line_suppressed:
            published.append(line)
        elif line.level is None or line.counts.sum() >= MIN_CELL_SIZE:
            published.append(_remove_statistics(line))
    return published


def _remove_statistics(line: Characteristic) -> Characteristic:
    statistics = {name: getattr(line, name) for name in ("counts", "means", "sds", "gaps")}
    return replace(line, **{name: v * np.nan for name, v in statistics.items() if v is not None})
