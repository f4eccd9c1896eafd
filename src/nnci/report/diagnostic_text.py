"""Sentences on the diagnostics of one arm against the control."""

import math
from functools import cached_property

import numpy as np

from nnci.inference import Overlap, Sensitivity
from nnci.inference.covariate_balance import BALANCE_LIMIT
from nnci.inference.sensitivity_analysis import Benchmark
from nnci.report.analysis import MIN_NOTABLE_UNSUPPORTED
from nnci.report.comparison_text import ComparisonText
from nnci.report.formatting import Finding, format_list, format_p_value, format_percent
from nnci.report.privacy import MIN_CELL_SIZE, SMALL_COUNT
from nnci.report.results import Results, WeightSummary

# From this proportion, the estimate depends noticeably on the effect being equal across strata.
_MIN_NOTABLE_UNMIXED = 0.1
# A significant effect with a smaller robustness value than this is flagged.
_MIN_ROBUSTNESS_VALUE = 0.02
# An arm is flagged if its five largest weights have this mean, and this proportion of the total.
_MIN_EXTREME_WEIGHT, _MIN_NOTABLE_CONCENTRATION = 5, 0.25
SECTION_TITLES = {
    "overlap": "Positivity (overlap)",
    "strata": "Strata that lack an arm",
    "weights": "Weights and effective sample sizes",
    "balance": "Covariate balance",
    "placebo": "Placebo treatment",
    "sensitivity": "Unmeasured confounding",
    "heterogeneity": "Calibration of the CATE",
    "targeting": "Gain from targeting",
    "drivers": "Feature importances",
}


class DiagnosticText(ComparisonText):
    """Adds a finding for each diagnostic to the description of an arm's effect."""

    def __init__(self, results: Results, arm: str) -> None:
        super().__init__(results, arm)
        self._comparison_number = list(results.comparisons).index(arm) + 1
        # The tests of heterogeneity and targeting have a Bonferroni correction for this count.
        self._test_count = sum(
            bool(result.diagnostics.heterogeneity) for result in results.comparisons.values()
        )

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """The finding of each diagnostic that applies, by its key in ``SECTION_TITLES``."""
        findings = {
            "overlap": self._describe_overlap(),
            "strata": self._describe_unmixed_strata(),
            "weights": self._describe_weights(),
            "balance": self._describe_balance(),
            "placebo": self._describe_placebo(),
            "sensitivity": self._describe_sensitivity(),
            "heterogeneity": self._describe_heterogeneity(),
            "targeting": self._describe_targeting(),
            "drivers": self._describe_importances(),
        }
        return {topic: finding for topic, finding in findings.items() if finding}

    @property
    def caution_topics(self) -> list[str]:
        """The keys of the findings that are cautions."""
        return [topic for topic, finding in self.findings.items() if finding.is_caution]

    def get_anchor(self, topic: str) -> str:
        """Return the HTML id of this comparison's section on ``topic``."""
        return topic if self.has_two_arms else f"{topic}-{self._comparison_number}"

    def reverses_sign(self, benchmark: Benchmark) -> bool:
        """Return whether the benchmark's worst-case estimate and the estimate differ in sign."""
        sensitivity = self.diagnostics.sensitivity
        return bool(sensitivity and benchmark.estimate * sensitivity.estimate.value < 0)

    def _describe_overlap(self) -> Finding | None:
        if not (overlap := self.diagnostics.overlap):
            return None
        if not overlap.estimable:
            return Finding("The arms have almost no comparable rows.", is_caution=True)
        proportions, has_ate = overlap.unsupported, bool(self.result.ate)
        if not proportions["all"]:
            return Finding(self._describe_full_overlap(overlap))
        text = f"{_format_proportion(proportions['all'], 'of all')} rows have no counterpart in "
        text += "one of the two arms"
        if not math.isnan(proportions["treated"]):
            by_arm = [
                f"{format_percent(proportions[population])} of {self.population_names[population]}"
                for population in ("treated", "control")
            ]
            text += f" ({', '.join(by_arm)})"
        text += f". Such a row {', or '.join(self._list_overlap_causes(overlap))}."
        is_notable = proportions["all"] >= MIN_NOTABLE_UNSUPPORTED
        if is_notable and has_ate:
            text += " Their effects are extrapolated, so the interval has an added margin. "
            text += self.describe_positivity_violations()
        return Finding(text.rstrip(), is_notable or not has_ate)

    def _list_overlap_causes(self, overlap: Overlap) -> list[str]:
        causes = ["is more extreme than any row in that arm"]
        if any(overlap.floors):
            causes.insert(0, f"has under {self._format_thresholds(overlap, 'that arm')}")
        if self.sample.has_missing_outcomes:
            causes.append("has a near-zero probability of an observed outcome there")
        if overlap.carried and not self.result.ate:
            causes.append("is in a stratum that lacks that arm")
        return causes

    def _describe_full_overlap(self, overlap: Overlap) -> str:
        if self.sample.declared and not self.sample.is_trial:
            return "Overlap was assessed by the declared propensities, which the data contradict."
        if not any(overlap.floors):
            return "By the declared propensities, every row could have been in either arm."
        if self.has_two_arms and not overlap.carried:
            return f"Every row has at least {self._format_thresholds(overlap, 'the other arm')}."
        subject = "In strata that have both arms, no row" if overlap.carried else "No row"
        threshold = self._format_thresholds(overlap, "either arm")
        return f"{subject} has under {threshold}, unless it is in that arm."

    def _format_thresholds(self, overlap: Overlap, arm_phrase: str) -> str:
        low, high = (f"{100 * threshold:.2g}%" for threshold in sorted(overlap.floors))
        small_arm = self.arm_names[("control", "treated")[np.argmin(overlap.floors)]]
        exception = f" ({low} for {small_arm}, which is small)" if low != high else ""
        return f"a {high} probability of being in {arm_phrase}{exception}"

    def _describe_unmixed_strata(self) -> Finding | None:
        if not (overlap := self.diagnostics.overlap) or not overlap.carried:
            return None
        text = f"{_format_proportion(overlap.carried, 'of the')} rows are in strata that lack an "
        text += "outcome in one of the two arms."
        if self.result.ate:
            text += " The effect in the other strata is assumed to hold for them too."
        return Finding(text, overlap.carried >= _MIN_NOTABLE_UNMIXED)

    def _describe_weights(self) -> Finding | None:
        if not (weights := self.diagnostics.weights):
            return None
        sizes = [
            f"{format_effective_size(weights[role])} of {weights[role].n_rows:,} rows in "
            f"{self.arm_names[role]}"
            for role in ("treated", "control")
        ]
        text = (
            f"For the {self.estimand.abbreviation}, the effective sample size (the number of "
            f"equally weighted rows that would be as precise) is {format_list(sizes)}."
        )
        concentrations = [
            f" Five rows have {format_percent(proportion)} of the weight in {self.arm_names[role]}."
            for role, arm in weights.items()
            if arm.largest_mean >= _MIN_EXTREME_WEIGHT
            and (proportion := MIN_CELL_SIZE * arm.largest_mean / arm.n_rows)
            >= _MIN_NOTABLE_CONCENTRATION
        ]
        return Finding(text + "".join(concentrations), is_caution=bool(concentrations))

    def _describe_balance(self) -> Finding | None:
        published = self._describe_published_balance()
        if not (names := self.diagnostics.withheld_imbalance) or not self.result.estimates:
            return published
        text = (
            f"A large imbalance remains in {format_list(names, max_items=5)}. Its size is "
            f"withheld, because it would reveal {SMALL_COUNT} rows."
        )
        text += f" Of the others: {published.text}" if published else ""
        return Finding(text, is_caution=not self.sample.is_trial)

    def _describe_published_balance(self) -> Finding | None:
        if not (balance := self.diagnostics.balance) or not balance.names:
            return None
        before, after = np.abs(balance.before).argmax(), np.abs(balance.after).argmax()
        text = (
            "The largest standardized mean difference (the difference between the arms in standard "
            f"deviations) is {balance.before[before]:+z.2f} (in {balance.names[before]})"
        )
        if not self.result.estimates:
            return Finding(f"{text}.", is_caution=not self.sample.is_trial)
        text += f" before weighting, and {balance.after[after]:+z.2f} (in {balance.names[after]})"
        text += " after it."
        if abs(balance.after[after]) > balance.limit:
            text += " The estimate relies on the outcome model to remove that imbalance."
            return Finding(text, is_caution=not self.sample.is_trial)
        if abs(balance.after[after]) > BALANCE_LIMIT:
            text += " Sampling error alone can leave that much in a sample of this size."
        return Finding(text)

    def _describe_placebo(self) -> Finding | None:
        if not (placebo := self.diagnostics.placebo):
            return None
        unadjusted, adjusted = (
            self.format_number(estimate.value, placebo.tolerance, signed=True)
            for estimate in (placebo.unadjusted, placebo.adjusted)
        )
        text = (
            f"A placebo with no effect appears to have one of {unadjusted}{self.unit} before "
            f"adjustment, and {adjusted} after it."
        )
        if placebo.passed:
            return Finding(f"{text} That is within sampling error.")
        return Finding(
            f"{text} The outcome model leaves some confounding, so the average relies on the "
            "propensity model, and the CATEs may be biased.",
            is_caution=True,
        )

    def _describe_sensitivity(self) -> Finding | None:
        if not (sensitivity := self.diagnostics.sensitivity):
            return None
        strength = format_percent(sensitivity.robustness_value)
        text = (
            f"An unmeasured confounder that explained {strength} (the robustness value) of what "
            "the covariates leave unexplained, in both treatment and outcome, "
            f"could move the {self.estimand.abbreviation} to zero"
        )
        interval = "its own interval" if self.result.joint else "the interval"
        if interval_value := sensitivity.interval_robustness_value:
            text += f"; at {format_percent(interval_value)} {interval} reaches zero."
        else:
            text += f"; {interval} includes zero already."
        is_reversed = any(map(self.reverses_sign, sensitivity.benchmarks))
        is_fragile = 0 < interval_value < _MIN_ROBUSTNESS_VALUE
        return Finding(text + self._describe_benchmark(sensitivity), is_fragile or is_reversed)

    def _describe_benchmark(self, sensitivity: Sensitivity) -> str:
        if not sensitivity.benchmarks:
            return ""
        strongest, estimate = sensitivity.benchmarks[0], sensitivity.estimate
        worst_case = self.format_number(strongest.estimate, estimate.std_error, signed=True)
        return (
            f" A confounder as strong as {strongest.covariate}, the strongest that was measured, "
            f"would at worst move it from {self.format_value(estimate, signed=True)} to "
            f"{worst_case}{self.unit}"
        ) + (", which reverses its sign." if self.reverses_sign(strongest) else ".")

    def _describe_heterogeneity(self) -> Finding | None:
        if not (test := self.diagnostics.heterogeneity):
            return None
        cate = (
            "the conditional average treatment effect (CATE), the effect given a row's covariates"
        )
        if test.slope is None:
            return Finding(f"The model predicts one value for {cate}.")
        p_value = format_p_value(test.p_value)
        if self._test_count > 1:
            p_value += f", in one of {self._test_count} such tests"
        if not self._is_heterogeneous:
            text = f"There is no clear evidence that {cate}, varies between rows ({p_value})"
            consequence = ", so differences between rows' predictions may be noise."
        else:
            text = f"There is evidence that {cate}, varies between rows ({p_value})"
            consequence = ": those predicted to have larger effects do have them."
        return Finding(text + ("." if self.result.effect_is_constant else consequence))

    def _describe_targeting(self) -> Finding | None:
        if not (targeting := self.diagnostics.targeting) or not targeting.autoc.std_error:
            return None
        area = targeting.autoc
        is_significant = area.value > 0 and area.p_value * self._test_count < 1 - area.level
        text = (
            f"Targeting by the CATE {'helps' if is_significant else 'shows no clear gain'}: the "
            "rank-weighted average treatment effect (RATE), which is the area under the curve, is "
            f"{self.format_estimate(area)}."
        )
        if area.interval[0] > 0 and not is_significant:
            text += f" Among {self._test_count} comparisons, that may be a false positive."
        return Finding(text)

    def _describe_importances(self) -> Finding | None:
        if not (drivers := self.diagnostics.drivers) or not drivers.importance.any():
            return None
        count = np.count_nonzero(drivers.importance[:3] >= drivers.importance[0] / 3)
        text = f"The predicted CATE depends most on {format_list(drivers.names[:count])}."
        descriptions = drivers.describe_directions()
        if directions := [descriptions[i] for i in range(count) if drivers.directions[i]]:
            text += f" It {format_list(directions)}."
        if not self._is_heterogeneous:
            text += " With no clear evidence of heterogeneity, this may be noise."
        return Finding(text)

    @property
    def _is_heterogeneous(self) -> bool:
        test = self.diagnostics.heterogeneity
        return bool(test and test.slope and test.p_value * self._test_count < 1 - test.slope.level)


def format_effective_size(weights: WeightSummary) -> str:
    """Format an arm's effective number of rows, which may be suppressed."""
    size = weights.effective_size
    return f"under {MIN_CELL_SIZE}" if math.isnan(size) else f"{size:,.0f}"


def _format_proportion(proportion: float, suffix: str) -> str:
    """Format the subject of a sentence. A suppressed ``proportion`` is NaN."""
    if math.isnan(proportion):
        return SMALL_COUNT.capitalize()
    return f"{format_percent(proportion)} {suffix}"
