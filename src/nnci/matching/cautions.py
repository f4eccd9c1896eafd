"""The diagnostic messages of a matched design and its estimate."""

import numpy as np

from nnci.inference import Balance
from nnci.inference.covariate_balance import BALANCE_LIMIT
from nnci.inputs.columns import format_items
from nnci.matching.pairing import UNMATCHED_REASONS
from nnci.matching.sample import MatchedSample
from nnci.matching.table import CODED_OUTCOME, DUPLICATE

_MAX_VARIANCE_RATIO = 2  # From Rubin (2001).

RESIDUAL_BIAS = (
    "The linear correction leaves a bias: a regression with quadratic terms and stratum fixed "
    "effects changes the estimate by more than its standard error, so the confidence interval is "
    "widened. Add the squares of the covariates, or use nnci estimate."
)


def format_population(population: str) -> str:
    """Return the noun phrase for the rows of `population`, such as "treated rows"."""
    return "rows" if population == "all" else f"{population} rows"


def describe_imbalance(sample: MatchedSample, balance: Balance) -> str | None:
    """Describe the largest imbalance among the columns of `balance`, if any exceeds its limit."""
    differences = np.abs(balance.after)
    ratios = {name: sample.variance_ratios.get(name, 1) for name in balance.names}
    if imbalanced_count := np.count_nonzero(differences > BALANCE_LIMIT):
        name = balance.names[differences.argmax()]
        detail = f"on {name} by {differences.max():.2f} standard deviations"
        if imbalanced_count > 1:
            detail += f", and on {imbalanced_count - 1:,} more by over {BALANCE_LIMIT}"
    elif max(ratios.values(), default=1) > _MAX_VARIANCE_RATIO:
        name = max(ratios, key=ratios.__getitem__)
        detail = f"in the variance of {name}, by a ratio of over {_MAX_VARIANCE_RATIO}"
    else:
        return None
    return (
        f"Balance is poor: after matching, the arms still differ {detail}. An estimate may be "
        "biased, even with the regression correction."
    )


def describe_unmatched(sample: MatchedSample, unmatched_text: str, focal_text: str) -> str | None:
    """Describe the unmatched rows. The counts are text, so that a report can suppress them."""
    if not sample.unmatched_count:
        return None
    codes, noun = sample.pairing.reason_codes, format_population(sample.settings.population)
    reasons = "; ".join(UNMATCHED_REASONS[code] for code in np.unique(codes[codes >= 0]))
    return (
        f"The population has changed: {unmatched_text} of the {focal_text} {noun} are unmatched "
        f"({reasons}). An estimate is for the matched {noun} only."
    )


def describe_incomplete_rows(count_text: str) -> str:
    """Describe the rows that were excluded for a missing treatment or outcome."""
    return (
        f"Rows with a missing treatment or outcome were excluded before matching: {count_text}. "
        "An estimate is biased unless those values are missing at random, which means "
        "independently of the outcome, given the covariates and the arm."
    )


def describe_pending_duplicates(sample: MatchedSample) -> str | None:
    """Describe a declaration of ``duplicates="drop"`` that has not been applied to `sample`."""
    is_pending = sample.data.duplicates == "drop" and not sample.count_excluded(DUPLICATE)
    if not (is_pending and sample.table.may_have_duplicates and sample.cells.sizes.max() > 1):
        return None
    return (
        "Duplicates are still in this design: duplicates='drop' compares outcomes too, so it takes "
        "effect in ate(y) and rematch(y) (with --outcome on the command line). To drop duplicates "
        "without an outcome, pass ids= (--id)."
    )


def describe_unsupported_categories(names: list[str]) -> str:
    """Describe the covariates in which focal rows have a category that the other arm lacks."""
    return (
        f"Some categories of {format_items(names)} occur in one arm only, so their rows are "
        "matched to other categories. That changes the estimate, and the confidence interval is "
        "widened. To exclude those rows, match on the column with exact= and drop_unmatched=True "
        "(--exact, --drop-unmatched)."
    )


def describe_outliers(sample: MatchedSample) -> str | None:
    """Describe the columns whose standard deviation is dominated by outliers."""
    if not sample.outlier_columns:
        return None
    return (
        f"Outliers inflate the standard deviation of {format_items(sample.outlier_columns)}, so "
        "the distance and the balance statistics understate differences among the other rows. "
        "Correct those values, or match on a logarithm or a rank."
    )


def describe_separation(sample: MatchedSample) -> str | None:
    """Describe quasi-complete separation in the model behind the propensity distance."""
    propensity = sample.propensity
    if sample.settings.distance != "propensity" or not (propensity and propensity.is_penalized):
        return None
    return (
        "Some covariate values occur in one arm only (separation), so the propensity score was "
        "fitted with Firth's penalty. Rows with those values have no comparable counterpart."
    )


def list_design_cautions(sample: MatchedSample) -> tuple[str, ...]:
    """Return the cautions that apply to every use of `sample`, by decreasing severity."""
    coded_count = sample.count_excluded(CODED_OUTCOME)
    messages = (
        describe_imbalance(sample, sample.balance),
        describe_unmatched(sample, f"{sample.unmatched_count:,}", f"{sample.focal_count:,}"),
        describe_incomplete_rows(f"{coded_count:,}") if coded_count else None,
        describe_outliers(sample),
        describe_separation(sample),
    )
    return tuple(filter(None, messages))
