"""Sentences on the sample: its size, its design, and how its special values were handled."""

from itertools import groupby

from nnci.report.formatting import Finding, format_count, format_list, format_percent
from nnci.report.results import MissingCovariateSummary, Results, SampleSummary

# The conventional limit, beyond which attrition threatens a study's conclusions.
_MIN_NOTABLE_ATTRITION = 0.2
_MAX_LISTED_COLUMNS = 8


def describe_sample_size(sample: SampleSummary) -> str:
    """State the arms' sizes, the clusters and the excluded rows."""
    if len(sample.arms) == 2:
        treated, control = format_count(sample.n_treated), format_count(sample.n_control)
        text = f"The sample has {treated} treated and {control} control rows"
        text += " with an outcome" if sample.has_missing_outcomes else ""
    else:
        sizes = [f"{format_count(arm.n_rows)} rows in arm {arm.label}" for arm in sample.arms]
        text = f"The sample has {format_list(sizes)}"
        text += ", all with an outcome" if sample.has_missing_outcomes else ""
    text += ", with sampling weights." if sample.weighted else "."
    if sample.n_clusters:
        text += (
            f" They are in {sample.n_clusters:,} clusters, and the standard errors are "
            "cluster-robust: they allow for correlation within a cluster."
        )
    if sample.n_left_out:
        # A model from an earlier release also excluded its rows without an outcome.
        cause = "treatment" if sample.has_missing_outcomes else "outcome or treatment"
        unit = " input rows, whatever their frequencies" if sample.n_frequency_rows else ""
        text += f" Excluded for a missing {cause}: {format_count(sample.n_left_out)}{unit}."
    if sample.n_zero_weight:
        text += f" Excluded for a weight of zero: {format_count(sample.n_zero_weight)}."
    return text


def describe_data_handling(results: Results) -> list[Finding]:
    """Describe each special feature of the table, and what the fit did about it."""
    sample, texts = results.sample, []
    if sample.is_trial:
        texts.append("The treatment is declared to be randomised, so its probabilities are known.")
    if sample.n_frequency_rows:
        texts.append(
            f"The table's {format_count(sample.n_frequency_rows)} rows have frequencies. Each is "
            "counted that many times, so a row in this report is one of the units that they count."
        )
    if sample.n_copies:
        texts.append(
            f"Duplicate rows: {format_count(sample.n_copies)}. Each set of identical rows counts "
            "once, as declared."
        )
    if sample.na_values:
        texts.append(f"Declared codes for a missing value: {format_na_values(sample)}.")
    if sample.blanks:
        texts.append(_describe_missing_covariates(sample, sample.blanks))
    if sample.excluded_covariates:
        names = format_columns(sample.excluded_covariates)
        texts.append(
            f"Not adjusted for: {names}. Its missingness depends on the arm or on the outcome, so "
            "adjusting for it could bias this trial."
            if len(sample.excluded_covariates) == 1
            else f"Not adjusted for: {names}. Their missingness depends on the arm or on the "
            "outcome, so adjusting for them could bias this trial."
        )
    texts += _describe_categories(sample)
    attrition = [_describe_attrition(results)] if sample.has_missing_outcomes else []
    return [*attrition, *map(Finding, texts)]


def describe_follow_up(sample: SampleSummary) -> str:
    """State the assumption of equal follow-up, for an outcome that may be an event or a time."""
    if sample.outcome_kind == "binary":
        return (
            f"A binary outcome assumes equal follow-up: {sample.outcome} must be observed over the "
            "same period in every row. If some rows were followed for less time (censored), the "
            "estimate may be biased."
        )
    if sample.outcome_kind == "nonnegative":
        return (
            f"If {sample.outcome} is a time to an event or accumulates over time, the estimate "
            "assumes equal follow-up: no row's observation ended early (was censored)."
        )
    return ""


def format_columns(names: tuple[str, ...], conjunction: str = "and") -> str:
    """List the first few of the column ``names``."""
    return format_list(names, conjunction, _MAX_LISTED_COLUMNS)


def format_na_values(sample: SampleSummary) -> str:
    """List the missing-value codes, with the columns that share the same ones together."""
    names = sorted(sample.na_values, key=sample.na_values.__getitem__)
    return "; ".join(
        f"{format_list([f'{code:.15g}' for code in codes])} in {format_columns(tuple(columns))}"
        for codes, columns in groupby(names, sample.na_values.__getitem__)
    )


def format_fixed_effects(sample: SampleSummary) -> str:
    """List the covariates that have fixed effects, with their numbers of levels."""
    return format_list([f"{name} ({count:,} levels)" for name, count in sample.sites.items()])


def _describe_categories(sample: SampleSummary) -> list[str]:
    texts = []
    if sample.inferred_categories:
        texts.append(
            f"The numbers in {format_columns(sample.inferred_categories)} look like codes, not "
            "quantities, so they are adjusted for as categories."
        )
    if sample.sites:
        texts.append(
            f"The model has fixed effects for {format_fixed_effects(sample)}: each level, or "
            "stratum, has its own intercept, so rows are compared within it."
        )
    if sample.n_fixed_groups:
        texts.append(
            f"The {sample.n_fixed_groups} groups are too few for a cluster-robust standard error, "
            "so they are taken as fixed: intervals are for these groups only, and treat the rows "
            "within each as independent."
        )
    return texts


def _describe_attrition(results: Results) -> Finding:
    sample, arms = results.sample, results.sample.arms
    names = ["the control arm", "the treated arm"]
    names = names if len(arms) == 2 else [f"arm {arm.label}" for arm in arms]
    counts = []
    for name, arm in zip(names, arms, strict=True):
        percentage = f" ({format_percent(arm.lost_share)})" if arm.lost_share else ""
        counts.append(f"{format_count(arm.n_lost)}{percentage} in {name}")
    condition = "the arm and the covariates" if sample.adjusted_covariates else "the arm"
    text = (
        f"Rows with no outcome: {format_list(counts)}. The outcomes are assumed to be missing at "
        f"random: whether one is missing may depend on {condition}, but not on its value."
    )
    # The overlap population has only rows with an outcome, and is not reweighted.
    if any(set(result.estimates) - {"overlap"} for result in results.comparisons.values()):
        text += (
            " The observed rows are weighted by their inverse probability of being observed, so "
            "the estimate is for the full sample."
        )
    if is_notable := max(arm.lost_share or 0 for arm in arms) >= _MIN_NOTABLE_ATTRITION:
        text += " With this much attrition, a failure of that assumption could cause a large bias."
    return Finding(text, is_notable)


def _describe_missing_covariates(sample: SampleSummary, missing: MissingCovariateSummary) -> str:
    counts = tuple(f"{name} ({format_count(n)} rows)" for name, n in missing.counts.items())
    subject = "Among rows with an outcome, values" if sample.has_missing_outcomes else "Values"
    text = f"{subject} are missing in {format_columns(counts)}."
    if missing.required:
        text += (
            f" Rows that lack {format_columns(missing.required, 'or')} "
            f"({format_count(missing.n_set_aside)}) are excluded, and the complete cases are "
            "weighted to represent them."
        )
    if imputed := list_imputed_covariates(sample):
        is_partial = len(imputed) < len(missing.counts)
        subject = f"Those in {format_columns(imputed)}" if is_partial else "They"
        text += f" {subject} are imputed, with a missing indicator."
    if missing.corrected:
        text += (
            " The bias that imputation is predicted to leave is subtracted, as far as the outcomes "
            "confirm it, and the intervals allow for the error of that correction."
        )
    return text


def list_imputed_covariates(sample: SampleSummary) -> tuple[str, ...]:
    """Return the incomplete covariates that are neither required to be complete nor excluded."""
    if not sample.blanks:
        return ()
    not_imputed = {*sample.blanks.required, *sample.excluded_covariates}
    return tuple(name for name in sample.blanks.counts if name not in not_imputed)
