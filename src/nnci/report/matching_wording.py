"""The sentences that describe a matched design."""

import math
from typing import Any

import numpy as np

from nnci.matching.cautions import format_population
from nnci.report.formatting import EffectFormatter, format_count, format_list
from nnci.report.privacy import SMALL_COUNT

_METRIC_NAMES = {1: "Manhattan", 2: "Euclidean", math.inf: "Chebyshev"}
_ESTIMAND_NAMES = {"treated": "ATT", "control": "ATC", "all": "ATE"}


class MatchFormatter(EffectFormatter):
    """Formats a `MatchAnalysis` as sentences.

    Parameters
    ----------
    analysis : MatchAnalysis
        The results to describe.
    """

    def __init__(self, analysis: Any) -> None:
        super().__init__(analysis.binary_outcome)
        self.analysis, self.settings = analysis, analysis.settings
        self._focal_noun = format_population(self.settings["population"])
        has_unmatched = analysis.ate and analysis.ate.population.startswith("matched")
        self.population = f"the {'matched ' if has_unmatched else ''}{self._focal_noun}"
        if not has_unmatched:
            self.population += f" ({_ESTIMAND_NAMES[self.settings['population']]})"

    def describe_estimate(self) -> list[str]:
        """Return one description of the estimate, or none if there is no outcome."""
        analysis = self.analysis
        if analysis.outcome is None:
            return []
        control, treated = (arm.label for arm in analysis.arms)
        effect = (
            f"average effect of {analysis.treatment} ({treated} versus {control}) on "
            f"{analysis.outcome}"
        )
        if analysis.ate is None:
            return [f"The {effect} cannot be estimated. {analysis.reason}"]
        sentence = f"For {self.population}, the {effect} is {self.format_estimate(analysis.ate)}."
        if analysis.ate.interval[0] <= 0 <= analysis.ate.interval[1]:
            sentence += " The confidence interval includes zero, so there may be no effect."
        return [sentence]

    def describe_design(self) -> str:
        """Describe the matching rules and the sample sizes."""
        settings, (control, treated) = self.settings, self.analysis.arms
        rules = [f"by {self._describe_distance()}"]
        if settings["exact"]:
            rules.append(f"exactly on {format_list(settings['exact'])}")
        if settings["caliper"] is not None:
            rules.append(f"within a caliper (maximum distance) of {settings['caliper']:g}")
        rules.append("with replacement" if settings["replace"] else "without replacement")
        neighbors = "neighbour" if settings["k"] == 1 else "neighbours"
        description = (
            f"The {self._focal_noun} were matched to their {settings['k']:,} nearest {neighbors} "
            f"in the other arm, {format_list(rules)}. "
            f"Of {format_count(treated.n_rows)} treated rows, "
            f"{format_count(treated.n_matched)} are matched; "
            f"of {format_count(control.n_rows)} control rows, {format_count(control.n_matched)}."
        )
        if duplicate_count := self.analysis.n_duplicates:
            description += f" Declared duplicate rows excluded: {format_count(duplicate_count)}."
        return description

    def describe_balance(self) -> str:
        """Describe the largest standardized mean difference, before and after matching."""
        if (balance := self.analysis.balance) is None:
            return f"The balance is not shown, as it would describe {SMALL_COUNT} rows."
        before, after = (np.abs(values).max() for values in (balance.before, balance.after))
        return (
            "The largest standardized mean difference (the difference between the arms' means, in "
            f"standard deviations) in a covariate shown was {before:.2f} before matching, and is "
            f"{after:.2f} after."
        )

    def describe_method(self) -> str:
        """Describe the bias correction and the standard error."""
        verb = "is" if self.settings["bias_correction"] else "is not"
        variance = "Abadie and Imbens's" if self.settings["replace"] else "clustered on the pairs"
        return (
            f"The estimate {verb} bias-corrected by regression for the covariate differences "
            f"within pairs. Its standard error is {variance}."
        )

    def _describe_distance(self) -> str:
        distance, p = self.settings["distance"], self.settings["p"]
        if distance == "propensity":
            source = "supplied" if self.settings["given_propensity"] else "estimated"
            return f"the logit of the {source} propensity score (the probability of treatment)"
        if distance == "mahalanobis":
            return "the Mahalanobis distance"
        return f"the standardized {_METRIC_NAMES.get(p, f'Minkowski (p = {p:g})')} distance"
