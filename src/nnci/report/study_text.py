"""Sentences on a whole study, for both the terminal and the page."""

from dataclasses import replace

from nnci.inference import Estimate
from nnci.report import sample_text
from nnci.report.diagnostic_text import DiagnosticText
from nnci.report.estimands import ESTIMANDS
from nnci.report.formatting import EffectFormatter, Finding, format_list, format_percent
from nnci.report.policy_text import NO_POLICY, PolicyText
from nnci.report.results import Results

# `list_sentences` includes the other diagnostics only if they are cautions.
_ALWAYS_LISTED_TOPICS = ("strata", "weights", "sensitivity", "heterogeneity")


class StudyText(EffectFormatter):
    """Describes ``results``.

    Attributes
    ----------
    comparisons : list of DiagnosticText
        One for each arm except the control.
    policy : PolicyText or None
    """

    def __init__(self, results: Results) -> None:
        super().__init__(results.sample.binary_outcome)
        self.results, self.sample = results, results.sample
        self.comparisons = [DiagnosticText(results, arm) for arm in results.comparisons]
        self.policy = PolicyText(results.policy, self.sample) if results.policy else None

    def list_sentences(self) -> list[str]:
        """Return the warnings, the estimates, the sample, the policy and the notable findings."""
        lines = [f"Caution: {warning}" for warning in self.list_validity_warnings()]
        for comparison in self.comparisons:
            effects = comparison.describe_effects()
            effects += comparison.describe_ratios() if self.sample.binary_outcome else []
            lines += effects if comparison.has_two_arms else [" ".join(effects)]
        lines += [self.describe_simultaneous_intervals(), self._describe_risks()]
        lines += [self.define_terms(), sample_text.describe_sample_size(self.sample)]
        if self.policy:
            lines += self.policy.list_sentences()
        elif self.results.policy_refused:
            lines.append(NO_POLICY)
        lines += [line for c in self.comparisons for line in c.describe_subgroups()]
        lines += map(_format_finding, self.describe_data_handling())
        lines.append(sample_text.describe_follow_up(self.sample))
        for comparison in self.comparisons:
            prefix = "" if comparison.has_two_arms else f"For {comparison.title}: "
            findings = [
                finding
                for topic, finding in comparison.findings.items()
                if finding.is_caution or topic in _ALWAYS_LISTED_TOPICS
            ]
            findings += comparison.describe_cate_limitations()
            lines += [_format_finding(finding, prefix) for finding in findings]
        return list(filter(None, lines))

    def list_validity_warnings(self) -> list[str]:
        """Describe the problems that could invalidate every estimate, and so precede them."""
        warnings, sample = [], self.sample
        if leak := self.results.leak:
            # Rounding to 100.0% would claim a perfect prediction.
            r_squared = "over 99.9%" if leak.explained > 0.999 else format_percent(leak.explained)
            warnings.append(
                f"The covariates predict {sample.outcome} almost perfectly ({r_squared} of its "
                f"variance), mainly through {format_list(leak.covariates, max_items=5)}. If a "
                "covariate was measured after the treatment, or computed from the outcome (target "
                "leakage), the estimate below is wrong. Check, and exclude any such column."
            )
        if sample.contradiction:
            source = "weights" if sample.weights_depend_on_arm else "propensities"
            warnings.append(
                f"{sample.contradiction} The estimate below uses those {source}, and may be biased."
            )
        if self.results.few_rows_decide:
            warnings.append(
                "A few influential observations affect the estimate more than all the other rows "
                "together. Check them for a typing error or a missing-value code. The warning "
                "that the fit issued names them."
            )
        return warnings

    def define_terms(self) -> str:
        """Define the primary estimands, the confidence interval and the estimator."""
        estimated = [c for c in self.comparisons if c.result.estimates]
        populations = dict.fromkeys(c.diagnostics.population for c in estimated)
        if not populations:
            return ""
        lines = [
            f"The {ESTIMANDS[p].abbreviation} is {ESTIMANDS[p].definition}." for p in populations
        ]
        lines.append(
            "A confidence interval is the range of effects that the data are compatible with."
        )
        method = "augmented inverse probability weighting (AIPW)"
        if list(populations) == ["overlap"]:
            method = "partialling-out"
        lines.append(
            f"The estimate is by {method}, which combines a model of the outcome with the "
            "propensity score: each row's probability of treatment, given its covariates."
        )
        return " ".join(lines)

    def describe_data_handling(self) -> list[Finding]:
        """Describe how the table's special features were handled."""
        findings, sample = sample_text.describe_data_handling(self.results), self.sample
        if sample.informative_missingness and not sample.excluded_covariates:
            names = sample_text.format_columns(sample.informative_missingness)
            text = (
                f"The missingness of {names} predicts the outcome. If those values were lost after "
                "the treatment began, adjusting for them biases the estimate."
            )
            reduced = [comparison.describe_reduced_estimate() for comparison in self.comparisons]
            findings.append(Finding(" ".join([text, *reduced]), is_caution=True))
        return findings

    def describe_simultaneous_intervals(self) -> str:
        """Explain the simultaneous intervals, if there are any."""
        joint = [result.joint for result in self.results.comparisons.values() if result.joint]
        if not joint:
            return ""
        quantifier = "both" if len(joint) == 2 else f"all {len(joint)}"
        return (
            f"The simultaneous intervals hold for {quantifier} estimates at once, with "
            f"{100 * joint[0].level:g}% confidence. Use them if you select an arm by its result."
        )

    @property
    def arm_means(self) -> dict[str, Estimate]:
        """The adjusted means, all with the largest standard error so that they round alike."""
        means = self.results.arm_means
        max_std_error = max((mean.std_error for mean in means.values()), default=0)
        return {arm: replace(mean, std_error=max_std_error) for arm, mean in means.items()}

    def _describe_risks(self) -> str:
        if not self.sample.binary_outcome or not (means := self.arm_means):
            return ""
        risks = [f"{self.format_value(risk)}% in arm {arm}" for arm, risk in means.items()]
        population = next(iter(means.values())).population or "all"
        return (
            f"For {self.comparisons[0].population_names[population]}, the adjusted risk that "
            f"{self.sample.outcome} is 1 is {format_list(risks)}."
        )


def _format_finding(finding: Finding, prefix: str = "") -> str:
    return f"{'Caution: ' if finding.is_caution else ''}{prefix}{finding.text}"
