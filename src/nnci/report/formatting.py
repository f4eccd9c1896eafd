"""The formatting of numbers, counts and lists for sentences and tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnci.inference import Estimate
from nnci.inference.baseline import Characteristic
from nnci.report.results import Count

SUPPRESSED_CELL = "\N{EN DASH}"


@dataclass(frozen=True)
class Finding:
    """Sentences about one topic, and whether they are flagged as a caution."""

    text: str
    is_caution: bool = False


class EffectFormatter:
    """Formats effects to the precision of their standard errors.

    Parameters
    ----------
    binary_outcome : bool
        Whether effects are risk differences, which are shown in percentage points.
    """

    def __init__(self, binary_outcome: bool) -> None:
        self.scale = 100 if binary_outcome else 1
        self.unit = " percentage points" if binary_outcome else ""

    def format_number(self, value: float, precision: float, *, signed: bool = False) -> str:
        """Format ``value`` in the displayed unit, to the second digit of ``precision``."""
        return format_to_precision(value * self.scale, precision * self.scale, signed=signed)

    def format_value(self, estimate: Estimate, *, signed: bool = False) -> str:
        """Format the point estimate."""
        return self.format_number(estimate.value, estimate.std_error, signed=signed)

    def format_bounds(self, estimate: Estimate) -> str:
        """Format the confidence interval as "low to high"."""
        return " to ".join(self.format_number(b, estimate.std_error) for b in estimate.interval)

    def format_interval(self, estimate: Estimate) -> str:
        """Format the confidence interval with its level."""
        return f"{format_level(estimate.level)} {self.format_bounds(estimate)}"

    def format_estimate(self, estimate: Estimate, joint: Estimate | None = None) -> str:
        """Format the point estimate, its unit, its interval and any simultaneous interval."""
        suffix = f"; simultaneous {self.format_bounds(joint)}" if joint else ""
        interval = f"{self.format_interval(estimate)}{suffix}"
        return f"{self.format_value(estimate)}{self.unit} ({interval})"


def format_to_precision(value: float, precision: float, *, signed: bool = False) -> str:
    """Round ``value`` at the second significant digit of ``precision``, or to an integer."""
    sign = "+" if signed else ""
    if not 1e-6 < precision < 1e12:
        return f"{value:{sign}.4g}"
    return f"{value:{sign}z,.{max(1 - math.floor(math.log10(precision)), 0)}f}"


def format_level(level: float) -> str:
    """Name the confidence interval of ``level``."""
    return f"{100 * level:g}% confidence interval"


def format_percent(proportion: float) -> str:
    """Format a percentage to one decimal, without rounding a positive one to zero."""
    is_tiny = 0 < proportion < 0.001
    return f"{100 * proportion:.1g}%" if is_tiny else f"{proportion:.1%}"


def format_ratio(estimate: Estimate) -> str:
    """Format a ratio, whose standard error is that of its logarithm, with its interval."""
    precision = 3 * estimate.value * estimate.std_error
    value, low, high = (
        format_to_precision(v, min(precision, v, 0.5)) for v in (estimate.value, *estimate.interval)
    )
    return f"{value} ({format_level(estimate.level)} {low} to {high})"


def format_p_value(p_value: float) -> str:
    """Format as "p = 0.012" or "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_cell(value: float, specification: str) -> str:
    """Format a table cell, with a dash for a suppressed value."""
    return SUPPRESSED_CELL if math.isnan(value) else format(value, specification)


def format_baseline_cells(line: Characteristic) -> list[str]:
    """Format each arm and then the standardized mean difference, before and after weighting."""
    cells = []
    for stage, means in enumerate(line.means):
        cells += [_format_baseline_statistic(line, stage, arm) for arm in range(len(means))]
        cells.append(format_cell(line.gaps[stage], "+z.2f"))
    return cells


def _format_baseline_statistic(line: Characteristic, stage: int, arm: int) -> str:
    if math.isnan(mean := line.means[stage, arm]):
        return SUPPRESSED_CELL
    if line.sds is None:
        return format_percent(mean) if stage else f"{line.counts[arm]:,} ({format_percent(mean)})"
    precision = max(sd for sd in line.sds[0] if not math.isnan(sd)) / 3
    sd = line.sds[stage, arm]
    return f"{format_to_precision(mean, precision)} ({format_to_precision(sd, precision)})"


def format_count(count: Count | None) -> str:
    """Format a count with thousands separators. A suppressed count is already text."""
    return f"{count:,}" if isinstance(count, int) else str(count)


def format_list(items: Sequence[str], conjunction: str = "and", max_items: int = 20) -> str:
    """Join ``items`` as "a, b and c", with a count in place of those after ``max_items``."""
    if len(items) > max_items:
        items = [*items[:max_items], f"{len(items) - max_items:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def capitalize_first(text: str) -> str:
    """Capitalize the first character, and unlike ``str.capitalize``, keep the others' case."""
    return text[:1].upper() + text[1:]
