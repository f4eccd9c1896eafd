"""A search for the subgroup in which an arm is absent, to explain poor overlap.

It is a beam search over rules of one or two conditions. A rule is scored, like a split of a
classification tree, by the binomial log-likelihood ratio of its subgroup against the other rows.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from nnci.inference import CrossFit
from nnci.inference.comparison import Comparison
from nnci.inference.covariates import Covariate, compute_cut_points
from nnci.inference.sampling_units import Mask
from nnci.policy.rules import Condition
from nnci.report.privacy import (
    MIN_CELL_SIZE,
    Counts,
    approximate_count,
    has_small_cell,
    suppress_count,
)
from nnci.report.results import PositivityViolation

_BIN_COUNT = 32
_BEAM_WIDTH = 5
_MAX_LISTED_LEVELS = 5
# An upper bound on the probability of naming a subgroup when the arm is assigned at random.
_FALSE_POSITIVE_RATE = 0.001


class _Candidate(NamedTuple):
    log_likelihood_ratio: float
    conditions: tuple[Condition, ...]
    row_count: int
    member_count: int


@dataclass(frozen=True)
class _BinnedCovariate:
    """A covariate's bin or level in each row. The last code is for a missing value."""

    covariate: Covariate
    codes: NDArray[np.intp]
    cut_points: list[float]

    @classmethod
    def from_covariate(cls, covariate: Covariate, frequency: Counts | None) -> _BinnedCovariate:
        observed, codes = covariate.observed, covariate.values
        cut_points: list[float] = []
        if covariate.levels is None:
            counts = None if frequency is None else frequency[observed]
            cut_points = compute_cut_points(codes[observed], _BIN_COUNT, counts).tolist()
            codes = np.searchsorted(cut_points, codes)
        missing_code = len(covariate.levels or [*cut_points, None])
        return cls(covariate, np.where(observed & (codes >= 0), codes, missing_code), cut_points)

    def iter_conditions(self, counts: NDArray[Any]) -> Iterator[tuple[Condition, NDArray[Any]]]:
        """Yield each condition with its totals of ``counts``: the rows, then the arm's members."""
        name, levels = self.covariate.name, self.covariate.levels
        code_count = len(levels or [*self.cut_points, None]) + 1
        totals = np.column_stack([np.bincount(self.codes, c, code_count) for c in counts])
        totals, missing_totals = totals[:-1], totals[-1]
        if missing_totals[0]:
            yield Condition(name, "is blank"), missing_totals
        if levels is None:
            for cut_point, below in zip(self.cut_points, totals.cumsum(axis=0), strict=False):
                yield Condition(name, "<=", cut_point), below
                yield Condition(name, ">", cut_point), totals.sum(axis=0) - below
            return
        common = np.flatnonzero(totals[:, 0] >= MIN_CELL_SIZE)
        order = common[np.lexsort((-totals[common, 0], totals[common, 1] / totals[common, 0]))]
        for length in range(1, min(len(order), _MAX_LISTED_LEVELS) + 1):
            condition = Condition(name, "is", tuple(levels[code] for code in order[:length]))
            yield condition, totals[order[:length]].sum(axis=0)

    def select_rows(self, condition: Condition) -> Mask:
        """Return the rows that meet ``condition``. A missing value meets no threshold."""
        mask = condition.select_rows(self.covariate)
        return mask if condition.value is None else mask & self.covariate.observed


def find_positivity_violations(
    cross_fit: CrossFit, arm: str, covariates: Iterable[Covariate]
) -> tuple[PositivityViolation, ...]:
    """Return, for the treated arm and the control, the clearest subgroup that lacks that arm.

    A subgroup lacks an arm if the proportion of its rows that have an outcome in that arm is at
    most the arm's clipping threshold for propensities.
    """
    binned = {c.name: _BinnedCovariate.from_covariate(c, cross_fit.frequency) for c in covariates}
    thresholds = Comparison.from_cross_fit(cross_fit, arm).default_propensity_thresholds
    row_counts = cross_fit.unit_counts * (cross_fit.weights > 0)
    arms = {"treated": (cross_fit.arms.index(arm), thresholds[1]), "control": (0, thresholds[0])}
    violations = []
    for name, (index, max_rate) in arms.items():
        is_member = (cross_fit.treatment == index) & cross_fit.observed
        counts = np.array([row_counts, row_counts * is_member])
        if best := _search_rules(binned, counts, max_rate):
            violations.append(_build_violation(best, name, *counts.sum(axis=1)))
    return tuple(violations)


def _search_rules(
    binned: dict[str, _BinnedCovariate], counts: NDArray[Any], max_rate: float
) -> _Candidate | None:
    """Return the best rule that is significant after a Bonferroni correction, if there is one."""
    totals = counts.sum(axis=1)
    single_rules = list(_extend_rule((), binned.values(), counts, totals))
    candidates = list(single_rules)
    for parent in heapq.nlargest(_BEAM_WIDTH, single_rules, lambda c: c.log_likelihood_ratio):
        condition = parent.conditions[0]
        parent_counts = counts * binned[condition.covariate].select_rows(condition)
        others = [c for name, c in binned.items() if name != condition.covariate]
        candidates += _extend_rule(parent.conditions, others, parent_counts, totals)

    def compute_penalized_score(candidate: _Candidate) -> float:
        # A list of levels is selected from all such lists, so each level is a separate choice.
        choice_counts = [
            math.comb(len(levels), len(c.value))
            if (levels := binned[c.covariate].covariate.levels) and c.value
            else 2 * _BIN_COUNT
            for c in candidate.conditions
        ]
        penalty = sum(math.log(len(binned) * count) for count in choice_counts)
        return candidate.log_likelihood_ratio - penalty

    violations = [c for c in candidates if c.member_count <= max_rate * c.row_count]
    best = max(violations, key=compute_penalized_score, default=None)
    is_significant = best and compute_penalized_score(best) > -math.log(_FALSE_POSITIVE_RATE)
    return best if is_significant else None


def _extend_rule(
    conditions: tuple[Condition, ...],
    binned: Iterable[_BinnedCovariate],
    counts: NDArray[Any],
    totals: NDArray[Any],
) -> Iterator[_Candidate]:
    """Yield the rules with one more condition whose subgroups have a below-average arm rate."""
    parent_size, null_log_likelihood = counts[0].sum(), _compute_log_likelihood(*totals)
    for covariate in binned:
        for condition, inside in covariate.iter_conditions(counts):
            row_count, member_count = map(int, inside)
            is_publishable = min(row_count, parent_size - row_count) >= MIN_CELL_SIZE
            if is_publishable and member_count / row_count < totals[1] / totals[0]:
                ratio = _compute_log_likelihood(*inside) + _compute_log_likelihood(*totals - inside)
                ratio -= null_log_likelihood
                yield _Candidate(ratio, (*conditions, condition), row_count, member_count)


def _compute_log_likelihood(row_count: float, member_count: float) -> float:
    rate = member_count / row_count
    return float(xlogy(member_count, rate) + xlogy(row_count - member_count, 1 - rate))


def _build_violation(
    candidate: _Candidate, absent_arm: str, total_row_count: int, total_member_count: int
) -> PositivityViolation:
    """Round the subgroup's size if its two-by-two table with the arm has a small cell."""
    row_count, member_count = candidate.row_count, candidate.member_count
    members_outside = total_member_count - member_count
    cells = [member_count, members_outside, total_row_count - row_count - members_outside]
    return PositivityViolation(
        " and ".join(map(str, candidate.conditions)),
        absent_arm,
        approximate_count(row_count) if has_small_cell(cells) else row_count,
        suppress_count(member_count),
    )
