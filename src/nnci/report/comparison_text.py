"""Sentences on the estimates of one arm against the control."""

import math

from nnci.inference import Estimate
from nnci.report.estimands import ESTIMANDS
from nnci.report.formatting import (
    EffectFormatter,
    Finding,
    capitalize_first,
    format_count,
    format_level,
    format_list,
    format_p_value,
    format_percent,
    format_ratio,
)
from nnci.report.results import PositivityViolation, Results, SubgroupTable

# Any study has a few rows at the edges of its common support.
_MAX_UNREPORTED_UNSUPPORTED = 0.05
_MAX_LISTED_SUBGROUPS = 8


class ComparisonText(EffectFormatter):
    """Describes the effect of the arm labelled ``arm``.

    Attributes
    ----------
    arm_names, population_names : dict of str to str
        How sentences refer to the "control" and "treated" arms, and to each population.
    estimand : Estimand
        That of ``result.primary_estimate``.
    """

    def __init__(self, results: Results, arm: str) -> None:
        super().__init__(results.sample.binary_outcome)
        self.arm, self.sample, self.result = arm, results.sample, results.comparisons[arm]
        self.diagnostics = self.result.diagnostics
        self.title = f"{arm} against {self.sample.control_label}"
        self.has_two_arms = len(results.comparisons) == 1
        self.arm_names = {"control": "the control arm", "treated": "the treated arm"}
        self.population_names = {
            "all": "all rows",
            "treated": "the treated rows",
            "control": "the control rows",
            "overlap": "the overlap population",
        }
        if not self.has_two_arms:
            labels = {"control": self.sample.control_label, "treated": arm}
            self.arm_names = {role: f"arm {label}" for role, label in labels.items()}
            self.population_names |= {k: f"the rows of {v}" for k, v in self.arm_names.items()}
        self.population_name = self.population_names[self.diagnostics.population]
        self.estimand = ESTIMANDS[self.diagnostics.population]

    def describe_effects(self) -> list[str]:
        """Give the primary estimate, then why it is not the ATE, then the other estimates."""
        result, lines = self.result, [self.describe_primary_estimate()]
        if result.primary_estimate and not result.ate:
            lines.append(f"The {ESTIMANDS['all']} cannot be estimated. {result.reason}")
        if not result.ate:
            lines += filter(None, [self.describe_positivity_violations()])
            lines += [
                f"The {ESTIMANDS[population]} is {self.format_estimate(estimate)}."
                for population, estimate in list(result.estimates.items())[1:]
            ]
        return [*lines, *filter(None, [self.describe_unadjusted_difference()])]

    def describe_primary_estimate(self) -> str:
        """State the first estimable effect, or the reason that there is none."""
        result, sample = self.result, self.sample
        subject = f"The {self.estimand} of {sample.treatment} ({self.title}) on {sample.outcome}"
        if not (estimate := result.primary_estimate):
            return f"{subject} cannot be estimated. {result.reason}"
        text = f"{subject} is {self.format_estimate(estimate, result.joint)}."
        low, high = (result.joint or estimate).interval
        if low <= 0 <= high:
            interval = "simultaneous interval" if result.joint else "interval"
            text += f" The {interval} includes zero, so there may be no effect."
        return text

    def describe_unadjusted_difference(self) -> str:
        """State the difference in means, if there is one."""
        if not (difference := self.result.difference_in_means):
            return ""
        text = f"The unadjusted difference in means is {self.format_value(difference)}{self.unit}."
        if self.result.ate or self.sample.is_trial:
            return text
        return f"{text} It compares unlike rows, so it is not an estimate of the effect."

    def describe_positivity_violations(self) -> str:
        """Name the subgroups that lack an arm, if any were found."""
        violations = list(map(self._describe_violation, self.diagnostics.positivity_violations))
        if not violations:
            return ""
        return (
            "Positivity, the condition that every kind of row can be in either arm, fails: "
            f"{'; and '.join(violations)}."
        )

    def _describe_violation(self, violation: PositivityViolation) -> str:
        subject = format_count(violation.n_in_arm) if violation.n_in_arm else "none"
        predicate = "are in" if violation.n_in_arm else "is in"
        if self.sample.has_missing_outcomes:
            predicate = "have an outcome in" if violation.n_in_arm else "has an outcome in"
        article = "the " if isinstance(violation.n_rows, int) else ""
        return (
            f"of {article}{format_count(violation.n_rows)} rows where {violation.rule}, "
            f"{subject} {predicate} {self.arm_names[violation.absent_arm]}"
        )

    def describe_reduced_estimate(self) -> str:
        """State the effect without the covariates of informative missingness, if it is needed."""
        if not self.sample.informative_missingness or self.sample.excluded_covariates:
            return ""
        names = format_list(self.sample.informative_missingness, max_items=8)
        subject = "" if self.has_two_arms else f" of {self.title}"
        if not (reduced := self.result.reduced_estimate):
            return f"Without {names}, the effect{subject} cannot be estimated."
        precision = (reduced.interval[1] - reduced.interval[0]) / 4
        value, low, high = (
            self.format_number(v, precision) for v in (reduced.value, *reduced.interval)
        )
        return (
            f"Without {names}, the {ESTIMANDS[reduced.population].abbreviation}{subject} is "
            f"{value}{self.unit} ({format_level(reduced.level)} {low} to {high})."
        )

    def describe_ratios(self) -> list[str]:
        """State the ratios, the number needed to treat and the E-value."""
        result, lines = self.result, []
        names = {"ratio": "risk ratio" if self.sample.binary_outcome else "ratio of means"}
        names["odds_ratio"] = "odds ratio"
        if ratios := [f"the {names[s]} is {format_ratio(e)}" for s, e in result.ratios.items()]:
            prefix = "" if result.ate else f"for {self.population_name}, "
            lines.append(capitalize_first(f"{prefix}{', and '.join(ratios)}."))
        if (number_needed := result.number_needed) and number_needed.interval:
            numbers = number_needed.value, *number_needed.interval
            value, low, high = (f"{math.ceil(number):,}" for number in numbers)
            direction = "more" if number_needed.more_events else "fewer"
            lines.append(
                f"The number needed to treat for one {direction} event is {value} "
                f"({low} to {high})."
            )
        elif number_needed:
            lines.append("The number needed to treat has no upper limit: there may be no effect.")
        if e_value := result.e_value:
            lines.append(
                f"The E-value is {e_value.value:.2f} ({e_value.for_interval:.2f} for the interval)"
                ": to explain the effect away, an unmeasured confounder needs that risk ratio with "
                "both treatment and outcome."
            )
        return lines

    def describe_subgroups(self) -> list[str]:
        """Return one sentence for each covariate's subgroup effects."""
        subject = "" if self.has_two_arms else f" of {self.title}"
        unit = f", in{self.unit}" if self.unit else ""
        lines = []
        for name, table in self.result.subgroups.items():
            effects = [
                f"{label}: {self.format_value(e.estimate)} ({self.format_bounds(e.estimate)})"
                if e.estimate
                else f"{label}: too few comparable rows"
                for label, e in table.effects.items()
            ]
            if len(effects) > _MAX_LISTED_SUBGROUPS:
                effects = [*effects[:_MAX_LISTED_SUBGROUPS], "and more"]
            lines.append(
                f"The effect{subject} by {name}{unit} ({self.format_interaction_test(table)}): "
                f"{'; '.join(effects) or 'every subgroup is too small to show'}."
            )
        return lines

    def format_interaction_test(self, table: SubgroupTable) -> str:
        """Format the p-value for equal effects in the subgroups of ``table``."""
        if table.interaction_p_value is None:
            return "no test of interaction"
        return f"interaction {format_p_value(table.interaction_p_value)}"

    def list_subgroup_estimates(self) -> list[Estimate | None]:
        """Return the estimate of every subgroup of every covariate."""
        return [e.estimate for t in self.result.subgroups.values() for e in t.effects.values()]

    def describe_cate_limitations(self) -> list[Finding]:
        """Say whether the CATE is constant, and whether many rows' CATEs are extrapolated."""
        result, texts = self.result, []
        if result.effect_is_constant and self.sample.covariates:
            texts.append(
                "The model found no reliable heterogeneity, so every row gets the same CATE. That "
                "doesn't prove that the effect is the same for all."
            )
        if (proportion := result.unsupported_share or 0) > _MAX_UNREPORTED_UNSUPPORTED:
            texts.append(
                f"The CATEs of {format_percent(proportion)} of the rows are not supported: one of "
                "the arms has no rows like them, so each is an extrapolation."
            )
        return list(map(Finding, texts))
