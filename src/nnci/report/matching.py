"""The analysis of a matched design, with every count under five rows suppressed."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from nnci._files import atomic_write
from nnci._statistics import Floats
from nnci.exceptions import NotEstimableError
from nnci.inference import Balance
from nnci.inputs import CausalData
from nnci.inputs.arguments import get_column_name
from nnci.inputs.columns import format_label
from nnci.matching import MatchedEstimate, Matches, cautions
from nnci.matching.design import attach_outcome
from nnci.matching.estimation import estimate_effect
from nnci.matching.sample import MatchedSample
from nnci.matching.table import CODED_OUTCOME, DUPLICATE
from nnci.report import privacy
from nnci.report.formatting import format_count
from nnci.report.json_conversion import convert_to_json
from nnci.report.matching_wording import MatchFormatter
from nnci.report.results import Count

_SUPPRESSED_COMPLEMENT = f"all but {privacy.SMALL_COUNT}"
_SUPPRESSED_COUNT = "some"
_SUPPRESSED_IMBALANCE = (
    "Balance is poor on a covariate or category that can't be shown without revealing "
    f"{privacy.SMALL_COUNT} rows. An estimate may be biased."
)


@dataclass(frozen=True)
class MatchedArm:
    """The sample sizes of one arm.

    Attributes
    ----------
    label : str
        The arm's label, or a placeholder if it has under five rows.
    n_rows, n_matched : int or str
        The numbers of rows and of matched rows. A suppressed count is text.
    effective_size : int or None
        Kish's effective sample size, or None if it is suppressed.
    """

    label: str
    n_rows: Count
    n_matched: Count
    effective_size: int | None

    @property
    def is_suppressed(self) -> bool:
        """Whether `n_matched` is suppressed."""
        return isinstance(self.n_matched, str)


@dataclass(frozen=True, repr=False)
class MatchAnalysis:
    """The aggregate results of a matched design. It contains no individual row.

    Attributes
    ----------
    cautions : tuple of str
        The diagnostic messages, by decreasing severity.
    ate : MatchedEstimate or None
        None if there is no outcome, or if the effect is not estimable.
    reason : str or None
        Why the effect is not estimable.
    arms : tuple of MatchedArm
        The control arm, then the treated arm.
    n_duplicates : int or str
        The number of rows excluded as duplicates.
    balance : Balance or None
        The standardized mean differences, without columns that would describe under five rows.
    treatment, outcome : str
        The column names. `outcome` is None if there is no outcome.
    binary_outcome : bool
        Whether every outcome is 0 or 1.
    settings : dict
        The settings of the design and the estimate.
    """

    cautions: tuple[str, ...]
    ate: MatchedEstimate | None
    reason: str | None
    arms: tuple[MatchedArm, ...]
    n_duplicates: Count
    balance: Balance | None
    treatment: str
    outcome: str | None
    binary_outcome: bool
    settings: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        """Return every attribute in a JSON-serializable dict."""
        return convert_to_json(self)

    def sentences(self) -> list[str]:
        """Return the cautions, then descriptions of the estimate, the design and the balance."""
        formatter = MatchFormatter(self)
        descriptions = formatter.describe_design(), formatter.describe_balance()
        return [*self.cautions, *formatter.describe_estimate(), *descriptions]

    def to_html(self) -> str:
        """Return a self-contained HTML page."""
        from nnci.report.matching_page import render_page

        return render_page(MatchFormatter(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the HTML page atomically.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        with atomic_write(path) as stream:
            stream.write(self.to_html().encode())

    def __repr__(self) -> str:
        return "\n".join(self.sentences())


def analyze_matches(
    matches: Matches,
    y: Any = None,
    *,
    bias_correction: bool = True,
    level: float = 0.95,
    incomplete_count: int = 0,
) -> MatchAnalysis:
    """Summarize a matched design and, given an outcome, its effect estimate.

    Parameters
    ----------
    matches : Matches
        The result of `nnci.match`.
    y : array-like of shape (n_rows,), optional
        The outcome. With it, the design described is ``matches.rematch(y)``.
    bias_correction : bool, default True
        As in `Matches.ate`.
    level : float, default 0.95
        The confidence level.
    incomplete_count : int, default 0
        The number of rows that the caller excluded for a missing treatment or outcome.

    Returns
    -------
    MatchAnalysis

    Raises
    ------
    InputError
        If an argument is invalid, or `y` needs a declaration.
    """
    sample, outcome = (matches.sample, None) if y is None else attach_outcome(matches.sample, y)
    return analyze_sample(
        sample, outcome, get_column_name(y), bias_correction, level, incomplete_count
    )


def analyze_sample(
    sample: MatchedSample,
    outcome: Floats | None,
    outcome_name: str,
    bias_correction: bool,
    level: float,
    incomplete_count: int,
) -> MatchAnalysis:
    """Do what `analyze_matches` does, for the results of `attach_outcome`."""
    data, balance, arms = sample.data, _suppress_balance(sample), _summarize_arms(sample)
    messages = _list_cautions(sample, balance, arms, incomplete_count)
    ate, reason, is_binary = None, None, False
    if outcome is not None:
        limit = _compute_max_degrees_of_freedom(sample, arms)
        try:
            ate = estimate_effect(
                sample, outcome, bias_correction, level, max_degrees_of_freedom=limit
            )
            # The design's cautions come first, and are replaced by their suppressed forms.
            messages += ate.cautions[len(cautions.list_design_cautions(sample)) :]
            ate = replace(ate, cautions=messages)
        except NotEstimableError as error:
            reason = str(error)
        is_binary = bool(np.isin(outcome[~np.isnan(outcome)], (0, 1)).all())
    elif pending := cautions.describe_pending_duplicates(sample):
        messages += (pending,)
    names = data.encoder.source_names
    settings = vars(sample.settings) | {
        "covariates": names,
        "exact": [names[j] for j in data.exact],
        "given_propensity": data.propensity is not None,
        "duplicates": data.duplicates,
        "pretreatment": data.pretreatment,
        "bias_correction": bias_correction,
    }
    return MatchAnalysis(
        cautions=messages,
        ate=ate,
        reason=reason,
        arms=arms,
        n_duplicates=privacy.suppress_count(sample.count_excluded(DUPLICATE)),
        balance=balance,
        treatment=data.treatment_name,
        outcome=None if outcome is None else outcome_name or "outcome",
        binary_outcome=is_binary,
        settings=settings,
    )


def _suppress_subcount(row_count: int, total: int) -> Count:
    """Suppress `row_count` if it is small, or if its complement in the published `total` is."""
    if (
        privacy.suppress_count(row_count) != privacy.SMALL_COUNT
        and privacy.suppress_count(total - row_count) == privacy.SMALL_COUNT
    ):
        return _SUPPRESSED_COMPLEMENT
    return privacy.suppress_count(row_count)


def _summarize_arms(sample: MatchedSample) -> tuple[MatchedArm, ...]:
    arms = _summarize_arm(sample, 0), _summarize_arm(sample, 1)
    is_any_suppressed = any(arm.is_suppressed for arm in arms)
    if sample.settings.replace or not sample.unmatched_count or not is_any_suppressed:
        return arms
    # Without replacement the matched counts have the ratio k, so either one discloses the other.
    return tuple(
        arm if arm.is_suppressed else replace(arm, n_matched=_SUPPRESSED_COUNT, effective_size=None)
        for arm in arms
    )


def _summarize_arm(sample: MatchedSample, arm: int) -> MatchedArm:
    row_count = int(sample.arm_masks[arm].sum())
    matched_count = _suppress_subcount(sample.count_matched(arm), row_count)
    size, is_small = round(sample.balance.effective_sizes[arm]), row_count < privacy.MIN_CELL_SIZE
    return MatchedArm(
        f"[small arm {arm + 1}]" if is_small else format_label(sample.data.arms[arm]),
        privacy.suppress_count(row_count),
        matched_count,
        size if isinstance(matched_count, int) and size >= privacy.MIN_CELL_SIZE else None,
    )


def _compute_max_degrees_of_freedom(sample: MatchedSample, arms: tuple[MatchedArm, ...]) -> float:
    """Return a limit that keeps the degrees of freedom from disclosing a suppressed count.

    It is an integer, and no larger than any count in the suppressed range would give.
    """
    settings, limit = sample.settings, math.inf
    for index, arm in enumerate(arms):
        if arm.n_matched == _SUPPRESSED_COMPLEMENT and sample.unmatched_count:
            rows_per_set = 1 if settings.replace or index in settings.focal_arms else settings.k
            min_count = int(sample.arm_masks[index].sum()) - privacy.MIN_CELL_SIZE + 1
            limit = min(limit, min_count // rows_per_set - 1, math.floor(sample.degrees_of_freedom))
    return max(limit, 1)


def _suppress_balance(sample: MatchedSample) -> Balance | None:
    has_weight, x = sample.weights > 0, sample.data.x
    if (sample.arm_masks & has_weight).sum(axis=1).min() < privacy.MIN_CELL_SIZE:
        return None
    # A value can be common in the table but rare among the matched rows.
    overall = privacy.count_minority_rows(x, np.arange(len(x)))
    matched = privacy.count_minority_rows(x, np.flatnonzero(has_weight))
    minority_counts = np.where(matched > 0, np.minimum(matched, overall), overall)
    balance = privacy.suppress_balance(
        sample.balance, minority_counts, cast(CausalData, sample.data)
    )
    # MatchedArm publishes the effective sizes, and suppresses them where necessary.
    return replace(balance, effective_sizes=(np.nan, np.nan)) if balance.names else None


def _list_cautions(
    sample: MatchedSample,
    balance: Balance | None,
    arms: tuple[MatchedArm, ...],
    incomplete_count: int,
) -> tuple[str, ...]:
    """Return the design's cautions, with small counts and rare categories suppressed."""
    imbalance = cautions.describe_imbalance(sample, balance) if balance else None
    if not imbalance and cautions.describe_imbalance(sample, sample.balance):
        imbalance = _SUPPRESSED_IMBALANCE
    unmatched_count = _suppress_subcount(sample.unmatched_count, sample.focal_count)
    is_any_suppressed = any(arms[index].is_suppressed for index in sample.settings.focal_arms)
    if is_any_suppressed and isinstance(unmatched_count, int):
        # Together with the other arm's count, it would disclose the suppressed one.
        unmatched_count = _SUPPRESSED_COUNT
    incomplete_count += sample.count_excluded(CODED_OUTCOME)
    incomplete = cautions.describe_incomplete_rows(
        format_count(privacy.suppress_count(incomplete_count))
    )
    messages = (
        imbalance,
        cautions.describe_unmatched(
            sample,
            format_count(unmatched_count),
            format_count(privacy.suppress_count(sample.focal_count)),
        ),
        incomplete if incomplete_count else None,
        cautions.describe_outliers(sample),
        cautions.describe_separation(sample),
    )
    return tuple(filter(None, messages))
