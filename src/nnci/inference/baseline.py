"""The table of baseline characteristics: each arm, before and after weighting."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inference.arm_scores import ArmScores
from nnci.inference.covariate_balance import standardize_differences
from nnci.inference.covariates import Covariate
from nnci.inference.sampling_units import Mask
from nnci.inference.tabular import Record, Tabular
from nnci.inputs.encoder import MAX_INDICATORS

MISSING_LEVEL = "(missing)"
STAGES = ("before", "after")


@dataclass(frozen=True)
class Characteristic:
    """A numeric covariate, or one level of a categorical covariate.

    An axis of length 2 is before weighting, then after.

    Attributes
    ----------
    covariate : str
    level : str or None
        None for a numeric covariate.
    counts : ndarray of shape (arms,)
        The number of rows that have the level, or a non-missing number.
    means : ndarray of shape (2, arms)
        The mean, or the level's proportion.
    sds : ndarray of shape (2, arms) or None
        The standard deviation, or None for a level.
    gaps : ndarray of shape (2,)
        The signed standardized mean difference of the arm that differs most from the first.
    n_distinctive : ndarray of shape (arms,) or None
        The number of rows that the statistics could disclose: the smaller of the counts with and
        without the level, or the count of values other than the arm's median. None in a report.
    """

    covariate: str
    level: str | None
    counts: NDArray[Any]
    means: Floats
    sds: Floats | None
    gaps: Floats
    n_distinctive: NDArray[Any] | None


@dataclass(frozen=True, repr=False)
class Baseline(Tabular):
    """The baseline characteristics of the rows that have an outcome.

    Attributes
    ----------
    arms : tuple
        The arms' labels.
    sizes : tuple of int
        The number of rows in each arm.
    population : str
        The population whose weights give the statistics after weighting.
    lines : tuple of Characteristic
    """

    arms: tuple[Any, ...]
    sizes: tuple[int, ...]
    population: str
    lines: tuple[Characteristic, ...]

    def to_records(self) -> list[Record]:
        return [self._build_record(line) for line in self.lines]

    def _build_record(self, line: Characteristic) -> Record:
        record: Record = {"covariate": line.covariate, "level": line.level}
        record |= {f"n_{arm}": n for arm, n in zip(self.arms, line.counts.tolist(), strict=True)}
        for i, stage in enumerate(STAGES):
            for j, arm in enumerate(self.arms):
                record[f"mean_{stage}_{arm}"] = float(line.means[i, j])
                record[f"sd_{stage}_{arm}"] = np.nan if line.sds is None else line.sds[i, j]
            record[f"smd_{stage}"] = float(line.gaps[i])
        return record


def build_baseline_table(
    scores: ArmScores, arms: Sequence[Any], covariates: Iterable[Covariate]
) -> Baseline:
    """Summarize covariates by arm.

    Parameters
    ----------
    scores : ArmScores
    arms : sequence
        The label of each column of ``scores``.
    covariates : iterable of Covariate
        In the row order of the ``CrossFit``.

    Returns
    -------
    Baseline
    """
    members = get_arm_members(scores).T
    row_counts = members * scores.units.unit_counts
    weights = np.stack([members, scores.riesz_representers.T]) * scores.units.weights
    lines: list[Characteristic] = []
    for covariate in covariates:
        covariate = covariate.take(scores.rows.indices)
        if covariate.levels is None:
            lines.append(_summarize_numeric(covariate, row_counts, weights))
        lines += _summarize_levels(covariate, row_counts, weights)
    sizes = tuple(row_counts.sum(axis=1).tolist())
    return Baseline(tuple(arms), sizes, scores.population, tuple(lines))


def get_arm_members(scores: ArmScores) -> Mask:
    """Return the (n, arms) mask of the rows that have an outcome in each arm."""
    others = (comparison.observed_arm_mask[:, 1] for comparison in scores.comparisons)
    return np.column_stack([scores.rows.observed_arm_mask[:, 0], *others])


def _summarize_numeric(
    covariate: Covariate, row_counts: NDArray[np.int64], weights: Floats
) -> Characteristic:
    """Summarize the non-missing values, given (arms, n) counts and (2, arms, n) weights."""
    values = covariate.values
    row_counts, weights = row_counts * covariate.observed, weights * covariate.observed
    with np.errstate(invalid="ignore"):  # All of an arm's values may be missing.
        weights /= weights.sum(axis=2, keepdims=True)
    means = weights @ values
    variances = (weights * (values - means[..., None]) ** 2).sum(axis=2)
    return Characteristic(
        covariate.name,
        None,
        row_counts.sum(axis=1),
        means,
        np.sqrt(variances),
        _find_largest_differences(means, variances),
        np.array([_count_off_median(values, counts) for counts in row_counts]),
    )


def _summarize_levels(
    covariate: Covariate, row_counts: NDArray[np.int64], weights: Floats
) -> Iterator[Characteristic]:
    """Yield each level that occurs, and then the missing values, which have code 0."""
    levels = covariate.levels or ()
    if len(levels) > MAX_INDICATORS:
        return
    codes = covariate.observed if covariate.levels is None else covariate.values + 1
    size = max(len(levels), 1) + 1
    counts = np.array([np.bincount(codes, arm_counts, size) for arm_counts in row_counts], np.int64)
    proportions = np.array([[np.bincount(codes, w, size) / w.sum() for w in by] for by in weights])
    # The first level of a complete binary covariate is redundant.
    first_code = 2 if len(levels) == 2 and covariate.missing_mask is None else 1
    for code in [*range(first_code, len(levels) + 1), 0]:
        if (level_counts := counts[:, code]).any():
            means = proportions[..., code]
            yield Characteristic(
                covariate.name,
                str(levels[code - 1]) if code else MISSING_LEVEL,
                level_counts,
                means,
                None,
                _find_largest_differences(means, means * (1 - means)),
                np.minimum(level_counts, counts.sum(axis=1) - level_counts),
            )


def _find_largest_differences(means: Floats, variances: Floats) -> Floats:
    """Return each stage's standardized difference from the first arm of largest magnitude."""
    pairs = np.array([[0, arm] for arm in range(1, means.shape[1])]).T
    differences = standardize_differences(
        means[:, pairs].reshape(4, -1), variances[0, pairs].mean(axis=0)
    )
    return np.take_along_axis(differences, np.abs(differences).argmax(axis=1)[:, None], 1)[:, 0]


def _count_off_median(values: Floats, counts: NDArray[np.int64]) -> int:
    """Count the rows that differ from the median, where each value has ``counts`` repeats."""
    if not (total := counts.sum()):
        return 0
    values, counts = values[counts > 0], counts[counts > 0]
    order = np.argsort(values)
    middle = np.searchsorted(np.cumsum(counts[order]), [(total - 1) // 2, total // 2], "right")
    return int(counts @ (values != values[order[middle]].mean()))
