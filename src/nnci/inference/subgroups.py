"""Average effects within subgroups, and a test of interaction."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import fdtrc

from nnci._checks import validate_integer
from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError
from nnci.inference.average import estimate_on_scale, solve_checked_effect
from nnci.inference.comparison import Comparison
from nnci.inference.covariates import Covariate, compute_cut_points, format_exact
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate, check_level
from nnci.inference.populations import check_population
from nnci.inference.ratios import check_scale
from nnci.inference.small_sample import PSEUDO_EVENTS
from nnci.inference.solver import ScoreSolution
from nnci.inference.tabular import Record, Tabular, format_rounded
from nnci.scores import AIPWScore

MAX_SUBGROUPS = 1000
# A numeric column with at most this many distinct values is ordinal, and is not binned.
_MAX_ORDINAL_VALUES = 6
# Below this, the pseudo-events alone give a 95% half-width of over five times the event rate.
_MIN_EXPECTED_EVENTS = 0.5


@dataclass(frozen=True, repr=False)
class SubgroupEffect(Tabular):
    """The average effect in one subgroup.

    Attributes
    ----------
    n_rows : int
        The number of the subgroup's rows that are in the population: for the ATT, its treated rows.
    estimate : Estimate or None
        None if the subgroup's rows can't give one.
    reason : str or None
        Why ``estimate`` is None.
    """

    n_rows: int
    estimate: Estimate | None
    reason: str | None = None

    def to_records(self) -> list[Record]:
        result = self.estimate.to_records()[0] if self.estimate else {"reason": self.reason}
        return [{"n_rows": self.n_rows, **result}]


class Subgroups(Tabular, dict[Hashable, SubgroupEffect]):
    """A dictionary of ``SubgroupEffect`` by label.

    Attributes
    ----------
    interaction_p_value : float or None
        For the null hypothesis of equal effects in the labelled subgroups that have an estimate.
        None if there are fewer than two of them.
    """

    interaction_p_value: float | None = None

    def to_records(self) -> list[Record]:
        return [{"subgroup": label, **effect.to_records()[0]} for label, effect in self.items()]

    def get_notes(self) -> list[str]:
        p_value = self.interaction_p_value
        return [] if p_value is None else [f"Test of interaction: p = {format_rounded(p_value)}."]


def subgroup_effects(
    cross_fit: CrossFit,
    by: ArrayLike,
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
    scale: str = "difference",
) -> Subgroups:
    """Estimate the average effect for each value of ``by``, with pointwise intervals.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    by : array-like of shape (n,)
        A pretreatment label for each row of ``cross_fit``, including those without an outcome.
        Rows with a missing label form the subgroup None.
    population, level, arm, versus, scale
        As in ``average_effect``.

    Returns
    -------
    Subgroups
        In sorted order. A subgroup that fails the checks of ``average_effect``, or has too few
        events for an informative interval, has a reason instead of an estimate.

    Raises
    ------
    InputError
        If ``by`` has the wrong shape or over 1,000 distinct values, or an option is invalid.
    """
    codes, labels = _factorize_labels(by, len(cross_fit.y))
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    codes = codes[comparison.indices]
    return estimate_effects_by_code(comparison, codes, labels, population, level, scale)


def estimate_covariate_subgroups(
    cross_fit: CrossFit,
    covariates: Sequence[Covariate],
    population: str = "all",
    level: float = 0.95,
    *,
    arm: Any = None,
    versus: Any = None,
    scale: str = "difference",
    bands: int | Sequence[float] = 4,
) -> Subgroups:
    """Estimate ``subgroup_effects`` for each combination of the covariates' levels or bins.

    Parameters
    ----------
    cross_fit : CrossFit
    covariates : sequence of Covariate
        In the row order of ``cross_fit``.
    population, level, arm, versus, scale
        As in ``average_effect``.
    bands : int or sequence of float, default 4
        The number of quantile bins of a continuous covariate, or its cut points.

    Returns
    -------
    Subgroups
        With several covariates, each label is a tuple.
    """
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    counts = comparison.units.unit_counts
    binned = [_bin_covariate(c.take(comparison.indices), bands, counts) for c in covariates]
    code_columns, label_lists = zip(*binned, strict=True)
    cells, codes = np.unique(np.column_stack(code_columns), axis=0, return_inverse=True)
    _check_subgroup_count(len(cells))
    crossed = [tuple(map(list.__getitem__, label_lists, cell, strict=False)) for cell in cells]
    labels = crossed if len(binned) > 1 else [label for (label,) in crossed]
    return estimate_effects_by_code(comparison, codes.ravel(), labels, population, level, scale)


def estimate_effects_by_code(
    comparison: Comparison,
    codes: NDArray[np.intp],
    labels: Sequence[Hashable],
    population: str,
    level: float,
    scale: str = "difference",
) -> Subgroups:
    """Estimate the effect in each subgroup, where ``codes`` are the rows' indices in ``labels``."""
    population = check_population(population)
    check_level(level)
    check_scale(scale)
    member_counts: NDArray[Any] = comparison.units.unit_counts
    if population != "overlap":
        member_counts = member_counts * AIPWScore(population).compute_membership(comparison)
    boundaries = np.cumsum(np.bincount(codes, minlength=len(labels)))[:-1]
    row_lists = np.split(np.argsort(codes, kind="stable"), boundaries)
    subgroups, tested = Subgroups(), []
    for label, rows in zip(labels, row_lists, strict=True):
        subgroup, row_count = comparison.take(rows), int(member_counts[rows].sum())
        try:
            solution = solve_checked_effect(subgroup, population)
            _check_event_counts(subgroup, solution)
            estimate, errors = estimate_on_scale(subgroup, solution, level, scale)
        except NotEstimableError as error:
            subgroups[label] = SubgroupEffect(row_count, None, str(error))
            continue
        subgroups[label] = SubgroupEffect(row_count, estimate)
        if label is not None and estimate.std_error:
            units = rows if comparison.groups is None else np.unique(comparison.groups[rows])
            tested.append((estimate, errors, units))
    subgroups.interaction_p_value = _test_interaction(tested) if len(tested) > 1 else None
    return subgroups


def _check_event_counts(subgroup: Comparison, solution: ScoreSolution) -> None:
    """Raise if an arm's expected event count rounds to 0, and it has at most ``PSEUDO_EVENTS``.

    The pseudo-events would then set the interval, at many times any risk that the study shows.
    """
    if not subgroup.event_size:
        return
    is_event = subgroup.y == subgroup.events.value
    subgroup_rate = np.average(is_event, weights=subgroup.weights * subgroup.observed)
    rate = max(subgroup.events.rate, subgroup_rate)
    event_counts = subgroup.units.count_rows(subgroup.compared_mask & is_event[:, None])
    by_arm = zip(subgroup.arm_names, event_counts, solution.outcome_weights, strict=True)
    for name, event_count, weights in by_arm:
        expected_count = rate * subgroup.count_effective_trials(weights)
        if event_count <= PSEUDO_EVENTS and expected_count < _MIN_EXPECTED_EVENTS:
            raise NotEstimableError(
                f"The subgroup has too few events for an informative interval: its {name} arm is "
                "too small to expect even one. Merge it with another subgroup."
            )


def _test_interaction(tested: list[tuple[Estimate, Floats, NDArray[Any]]]) -> float:
    """Return the p-value of Welch's ANOVA, from each subgroup's estimate, errors and unit codes."""
    from scipy.sparse import csr_array

    estimates, errors, units = zip(*tested, strict=True)
    k, offsets = len(estimates), np.cumsum([0, *map(len, units)])
    errors_by_unit = csr_array((np.concatenate(errors), np.concatenate(units), offsets))
    total_errors = np.array([np.hypot(e.std_error, e.bias_allowance) for e in estimates])
    covariance = (errors_by_unit @ errors_by_unit.T).toarray()
    np.fill_diagonal(covariance, total_errors**2)
    values = np.array([np.log(e.value) if e.scale else e.value for e in estimates])
    contrasts = np.diff(np.eye(k), axis=0) / total_errors.max()
    differences = contrasts @ values
    wald = differences @ np.linalg.pinv(contrasts @ covariance @ contrasts.T) @ differences

    precisions = total_errors**-2 / np.sum(total_errors**-2)
    correction = np.sum((1 - precisions) ** 2 / [e.degrees_of_freedom for e in estimates])
    statistic = wald / (k - 1) / (1 + 2 * (k - 2) * correction / (k**2 - 1))
    degrees_of_freedom = (k**2 - 1) / (3 * correction)
    if (unit_count := len(np.unique(errors_by_unit.indices))) < offsets[-1]:
        # Subgroups share clusters, so the covariances are estimated too, as in Hotelling's test.
        if unit_count < k + 1:
            return 1.0
        statistic *= 1 - (k - 2) / (unit_count - 1)
        degrees_of_freedom = min(degrees_of_freedom, unit_count - k + 1)
    return float(fdtrc(k - 1, degrees_of_freedom, statistic))


def _bin_covariate(
    covariate: Covariate, bands: int | Sequence[float], counts: NDArray[np.int64]
) -> tuple[NDArray[np.intp], list[Hashable]]:
    """Return each row's index in the labels, and the labels. The last, None, is for missing."""
    if (levels := covariate.levels) is not None:
        order = sorted(range(len(levels)), key=lambda i: (type(levels[i]) is str, levels[i]))
        ranks = np.append(np.argsort(order), len(levels))
        return ranks[covariate.values], [*(levels[i] for i in order), None]
    observed = covariate.observed
    cuts, labels = _choose_bins(covariate.values[observed], bands, counts[observed])
    codes = np.where(observed, np.searchsorted(cuts, covariate.values), len(labels))
    return codes, [*labels, None]


def _choose_bins(
    values: Floats, bands: int | Sequence[float], counts: NDArray[np.int64]
) -> tuple[Floats, list[Hashable]]:
    """Return the upper edges of a numeric covariate's bins, and the bins' labels."""
    if np.ndim(bands):
        cuts = np.asarray(bands, float)
        if not len(cuts) or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
            raise InputError(f"bands must be a count, or increasing cut points, not {bands}.")
    else:
        bin_count, distinct = validate_integer(bands, "bands", 2), np.unique(values)
        if 0 < len(distinct) <= max(bin_count, _MAX_ORDINAL_VALUES):
            return distinct, [int(v) if v == int(v) else v for v in distinct.tolist()]
        cuts = compute_cut_points(values, bin_count, counts)
    if not len(cuts):
        return cuts, ["any"]
    edges = list(map(format_exact, cuts))
    interior = [f"over {low}, up to {high}" for low, high in pairwise(edges)]
    return cuts, [f"up to {edges[0]}", *interior, f"over {edges[-1]}"]


def _check_subgroup_count(subgroup_count: int) -> None:
    if subgroup_count > MAX_SUBGROUPS:
        raise InputError(
            f"by has {subgroup_count:,} distinct values, and the limit is {MAX_SUBGROUPS:,}. "
            "Cut a continuous column into a few bands first."
        )


def _factorize_labels(by: ArrayLike, row_count: int) -> tuple[NDArray[np.intp], list[Hashable]]:
    """Return each row's index in the sorted labels, and the labels, with None for missing last."""
    import pandas as pd

    if np.shape(by) != (row_count,):
        raise InputError(
            f"by must hold one label for each of the {row_count:,} rows, not shape {np.shape(by)}."
        )
    # np.asarray would turn None among strings into text, and drop a categorical's order.
    column = by if isinstance(by, list | tuple | pd.Series | pd.Categorical) else np.asarray(by)
    codes, labels = pd.factorize(pd.Series(column), sort=True)
    _check_subgroup_count(len(labels))
    missing_label = [None] if (codes < 0).any() else []
    return np.where(codes < 0, len(labels), codes), [*labels.tolist(), *missing_label]
