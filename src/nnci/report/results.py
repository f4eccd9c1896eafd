"""The records of an analysis. Their field names are the keys of ``summary()``.

No record describes fewer than five rows. A count is that of the expanded table, in which each row
is repeated as many times as its frequency.
"""

from dataclasses import dataclass, field
from typing import Any

from nnci import inference
from nnci.inference import Estimate
from nnci.inference.leakage import SuspectedLeak
from nnci.policy.record import Policy
from nnci.report.json_conversion import convert_to_json

# A number of rows, or text such as "fewer than 5" if the number is suppressed.
Count = int | str


@dataclass(frozen=True)
class ArmSummary:
    """The size of one arm, without dropped duplicates and rows of zero weight.

    Attributes
    ----------
    label : str
    n_rows, n_lost : int or str
        The numbers of rows with and without an outcome.
    lost_share : float or None
        The proportion without an outcome, or None if it is suppressed.
    n_events : int, str or None
        The number of rows whose outcome is 1, or None unless the outcome is coded 0/1.
    """

    label: str
    n_rows: Count
    n_lost: Count
    lost_share: float | None
    n_events: Count | None = None


@dataclass(frozen=True)
class MissingCovariateSummary:
    """Missing covariate values among the rows with an outcome, and the adjustment for them.

    Attributes
    ----------
    counts : dict of str to int or str
        The number of missing values of each incomplete covariate.
    required : tuple of str
        The covariates in which a row must be complete to be compared.
    n_set_aside : int or str
        The number of rows that are excluded for a missing value in one of ``required``.
    corrected : bool
        Whether a predicted bias was subtracted for the remaining missing values.
    """

    counts: dict[str, Count]
    required: tuple[str, ...]
    n_set_aside: Count
    corrected: bool


@dataclass(frozen=True)
class SampleSummary:
    """The analysed sample and its design.

    Attributes
    ----------
    outcome, treatment, control_label : str
    treated_label, n_treated : str, int or None
        None if there are more than two arms.
    n_control : int or str
    covariates : tuple of str
        Every input covariate, including ``excluded_covariates``.
    binary_outcome : bool
        Whether the outcome is coded 0/1.
    weighted : bool
        Whether there are sampling weights.
    n_clusters : int or None
        The number of clusters of a cluster-robust standard error.
    n_dropped : int or str
        The number of rows without an outcome or a treatment.
    n_zero_weight, n_copies : int or str
        The numbers of rows of zero weight and of dropped duplicates.
    arms : tuple of ArmSummary
        The control first.
    n_left_out : int or str
        The number of the ``n_dropped`` rows that no weighting represents.
    n_fixed_groups : int or None
        The number of groups, if they are too few for a cluster-robust standard error.
    sites : dict of str to int
        The number of strata of each covariate that has fixed effects.
    blanks : MissingCovariateSummary or None
    declared : bool
        Whether the propensities were declared, as in a trial.
    contradiction : str or None
        The evidence against the declared propensities, if there is any.
    weights_depend_on_arm : bool
        Whether ``contradiction`` is due only to the sampling weights.
    outcome_kind : {"binary", "nonnegative", "real"}
        Whether the outcome has two values, no negative value, or neither.
    n_frequency_rows : int, str or None
        The number of input rows, if they have frequencies.
    na_values : dict of str to tuple of float
        The declared missing-value codes, by column.
    inferred_categories : tuple of str
        The numeric covariates that were adjusted for as categorical.
    informative_missingness : tuple of str
        The covariates whose missingness predicts the outcome, or in a trial, the arm.
    excluded_covariates : tuple of str
        Those of them that were excluded from a trial's adjustment.
    """

    outcome: str
    treatment: str
    control_label: str
    treated_label: str | None
    covariates: tuple[str, ...]
    binary_outcome: bool
    weighted: bool
    n_treated: Count | None
    n_control: Count
    n_clusters: int | None
    n_dropped: Count
    n_zero_weight: Count
    arms: tuple[ArmSummary, ...]
    n_left_out: Count
    n_copies: Count
    n_fixed_groups: int | None
    sites: dict[str, int]
    blanks: MissingCovariateSummary | None
    declared: bool
    contradiction: str | None
    weights_depend_on_arm: bool
    outcome_kind: str
    n_frequency_rows: Count | None
    na_values: dict[str, tuple[float, ...]]
    inferred_categories: tuple[str, ...]
    informative_missingness: tuple[str, ...]
    excluded_covariates: tuple[str, ...]

    @property
    def is_trial(self) -> bool:
        """Whether propensities were declared, and the unweighted rows don't contradict them."""
        return self.declared and (self.contradiction is None or self.weights_depend_on_arm)

    @property
    def has_missing_outcomes(self) -> bool:
        """Whether any arm has a row without an outcome."""
        return any(arm.n_lost for arm in self.arms)

    @property
    def adjusted_covariates(self) -> tuple[str, ...]:
        """``covariates`` without ``excluded_covariates``."""
        return tuple(name for name in self.covariates if name not in self.excluded_covariates)


@dataclass(frozen=True)
class WeightSummary:
    """The distribution of one arm's weights in an estimate, scaled to a mean of 1.

    Attributes
    ----------
    n_rows : int
        The number of rows whose outcome enters the estimate.
    effective_size : float
        Kish's effective number of rows. It is NaN if it is under five.
    effective_clusters : float or None
        Kish's effective number of clusters, or None without clusters.
    percentiles : dict of str to float
        The weights at percentiles "1", "25", "50", "75" and "99". One is NaN if it has fewer than
        five rows on either side.
    largest_mean : float
        The mean of the five largest weights. It is NaN in an arm of under ten rows.
    """

    n_rows: int
    effective_size: float
    effective_clusters: float | None
    percentiles: dict[str, float]
    largest_mean: float


@dataclass(frozen=True)
class PositivityViolation:
    """A subgroup in which one arm has no, or almost no, observed outcome.

    Attributes
    ----------
    rule : str
        The conditions that define the subgroup, such as "nodes <= 0".
    absent_arm : {"control", "treated"}
    n_rows : int or str
        The size of the subgroup. It is rounded if it would disclose a small count.
    n_in_arm : int or str
        The number of its rows that have an outcome in ``absent_arm``.
    """

    rule: str
    absent_arm: str
    n_rows: Count
    n_in_arm: Count


@dataclass(frozen=True)
class Diagnostics:
    """The diagnostics of one comparison. One that doesn't apply is None; a suppressed value, NaN.

    Attributes
    ----------
    population : str
        The population of the balance, weights, sensitivity, calibration and targeting: "all" if
        its effect is estimable, and otherwise the first whose effect is.
    overlap, balance, sensitivity, placebo, heterogeneity, calibration, targeting, drivers
        The results of the corresponding functions of ``nnci.inference``.
    withheld_imbalance : tuple of str
        The imbalanced covariates whose standardized mean differences are suppressed.
    weights : dict of str to WeightSummary
        For "control" and "treated". Empty if no effect is estimable.
    positivity_violations : tuple of PositivityViolation
        At most one for each arm, and only if overlap is poor.
    """

    population: str = "all"
    overlap: inference.Overlap | None = None
    balance: inference.Balance | None = None
    sensitivity: inference.Sensitivity | None = None
    placebo: inference.Placebo | None = None
    heterogeneity: inference.HeterogeneityTest | None = None
    calibration: list[inference.CalibrationBin] | None = None
    targeting: inference.Targeting | None = None
    drivers: inference.Drivers | None = None
    withheld_imbalance: tuple[str, ...] = ()
    weights: dict[str, WeightSummary] = field(default_factory=dict)
    positivity_violations: tuple[PositivityViolation, ...] = ()


@dataclass(frozen=True)
class SubgroupTable:
    """The effects in one covariate's subgroups.

    Attributes
    ----------
    effects : dict of str to SubgroupEffect
    interaction_p_value : float or None
    n_withheld : int or str
        The number of rows in suppressed subgroups.
    """

    effects: dict[str, inference.SubgroupEffect]
    interaction_p_value: float | None
    n_withheld: Count


@dataclass(frozen=True)
class ReducedEffect:
    """An average effect from a refit without the covariates of informative missingness.

    Attributes
    ----------
    population : str
    value : float
    interval : tuple of two floats
    level : float
        The confidence level, which is fixed when the model is fitted.
    """

    population: str
    value: float
    interval: tuple[float, float]
    level: float = 0.95


class AverageEffects:
    """The base class of the records that have ``estimates`` by population."""

    estimates: dict[str, Estimate]
    json_properties = ("ate",)

    @property
    def ate(self) -> Estimate | None:
        """The average effect on all rows, or None. It is never that of another population."""
        return self.estimates.get("all")


@dataclass(frozen=True)
class ComparisonResult(AverageEffects):
    """The results for one arm against the control.

    Attributes
    ----------
    estimates : dict of str to Estimate
        The average effect on each estimable population.
    reason : str or None
        Why ``ate`` is None.
    difference_in_means : Estimate or None
        The unadjusted difference.
    diagnostics : Diagnostics
    joint : Estimate or None
        ``ate`` with a simultaneous interval and p-value. None unless two arms have an ``ate``.
    ratios : dict of str to Estimate
        The defined ratios, by scale. This and the next three are for ``diagnostics.population``.
    number_needed : NumberNeeded or None
    e_value : EValue or None
    subgroups : dict of str to SubgroupTable
        By the name of each requested covariate.
    effect_is_constant : bool
        Whether the model predicts the same CATE for every row.
    unsupported_share : float or None
        The proportion of rows outside the common support, or None for a model without intervals.
    reduced_estimate : ReducedEffect or None
        For an observational study with ``sample.informative_missingness``.
    """

    estimates: dict[str, Estimate] = field(default_factory=dict)
    reason: str | None = None
    difference_in_means: Estimate | None = None
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    joint: Estimate | None = None
    ratios: dict[str, Estimate] = field(default_factory=dict)
    number_needed: inference.NumberNeeded | None = None
    e_value: inference.EValue | None = None
    subgroups: dict[str, SubgroupTable] = field(default_factory=dict)
    effect_is_constant: bool = False
    unsupported_share: float | None = None
    reduced_estimate: ReducedEffect | None = None

    @property
    def primary_estimate(self) -> Estimate | None:
        """The ATE, or else the first estimable of the ATT, the ATC and the ATO."""
        return next(iter(self.estimates.values()), None)


@dataclass(frozen=True)
class Results(AverageEffects):
    """The estimates and diagnostics of a fitted model. It holds no row-level data.

    Attributes
    ----------
    estimates, reason, difference_in_means, diagnostics
        Those of the only comparison of two arms. With more arms they are empty, so that no single
        arm's effect can be mistaken for the study's.
    sample : SampleSummary
    model : dict
        The estimator's "name" and "settings", and the "learners" and "n_folds" of its fit.
    comparisons : dict of str to ComparisonResult
        Each arm except the control, by label.
    leak : SuspectedLeak or None
        The covariates that predict the outcome almost perfectly.
    few_rows_decide : bool
        Whether a few influential observations outweigh all the others.
    arm_means : dict of str to Estimate
        Each arm's adjusted mean, unless it is not estimable or is suppressed.
    baseline : Baseline or None
    policy : Policy or None
        The model's ``policy_``.
    policy_refused : bool
        Whether a policy was requested and was not estimable.
    """

    estimates: dict[str, Estimate]
    reason: str | None
    difference_in_means: Estimate | None
    diagnostics: Diagnostics
    sample: SampleSummary
    model: dict[str, Any]
    comparisons: dict[str, ComparisonResult]
    leak: SuspectedLeak | None
    few_rows_decide: bool
    arm_means: dict[str, Estimate]
    baseline: inference.Baseline | None
    policy: Policy | None
    policy_refused: bool = False

    def summary(self) -> dict[str, Any]:
        """Convert the results to JSON values.

        Returns
        -------
        dict
            ``ate`` and every attribute, as values that ``json.dumps`` accepts.
        """
        return convert_to_json(self)
