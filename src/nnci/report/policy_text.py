"""Sentences and table rows for a treatment policy."""

import math

from nnci.policy.record import Policy
from nnci.policy.rules import CONTROL, Leaf
from nnci.report.formatting import EffectFormatter, format_list, format_percent, format_to_precision
from nnci.report.results import SampleSummary

NO_POLICY = "No rule for whom to treat is given, as no effect on all rows can be estimated."
_RANDOM_CHOICE_NOTE = "The random choice is reproducible: the model's recommended arms include it."


class PolicyText(EffectFormatter):
    """Describes ``policy``, whose counts and proportions are NaN if they are suppressed."""

    def __init__(self, policy: Policy, sample: SampleSummary) -> None:
        super().__init__(sample.binary_outcome)
        self.policy, self.sample = policy, sample

    def list_sentences(self) -> list[str]:
        """Return the objective, the rules, the gains and the limitations."""
        cautions = [f"Caution: {text}" for text in self.policy.describe_limitations()]
        objective = self.policy.describe_objective()
        return [objective, *self._describe_rules(), *self.describe_gains(), *cautions]

    def describe_gains(self) -> list[str]:
        """State the gains per row, and without sampling weights, the total gain."""
        policy, gain = self.policy, self.policy.gain_over_control
        lines = policy.describe_gains(self.format_estimate)
        if any(policy.counts[1:]) and not self.sample.weighted:
            value, low, high = (
                format_to_precision(policy.n_rows * v, policy.n_rows * gain.std_error)
                for v in (gain.value, *gain.interval)
            )
            unit = " events avoided" if policy.minimize else " events"
            lines.append(
                f"Over these {policy.n_rows:,} rows, its expected net gain against "
                f"{policy.format_arm(CONTROL)} is {value} ({low} to {high})"
                f"{unit if self.sample.binary_outcome else ''}."
            )
        return lines

    def format_assignment(self, leaf: Leaf) -> str:
        """Name the leaf's arm, and if it is partly treated, the random fraction that gets it."""
        arm = self.policy.format_arm(leaf.arm)
        if not leaf.is_partial:
            return arm
        fraction = format_percent(leaf.treated_fraction)
        return f"{arm} to a random {fraction} and {self.policy.format_arm(CONTROL)} to the rest"

    def list_allocations(self) -> list[tuple[str, str]]:
        """Return each arm's label and percentage of the rows, then the rows that get no arm."""
        policy = self.policy
        if math.isnan(total := sum(policy.shares)):
            return [(policy.format_arm(arm), "withheld") for arm in range(len(policy.arms))]
        rows = [(policy.format_arm(arm), format_percent(s)) for arm, s in enumerate(policy.shares)]
        if sum(policy.counts) < policy.n_rows:
            rows.append(("no recommendation", format_percent(1 - total)))
        return rows

    def _describe_rules(self) -> list[str]:
        policy = self.policy
        population = "the weighted rows" if self.sample.weighted else "the rows"
        rules = []
        for leaf in policy.leaves:
            assignment = self.format_assignment(leaf)
            if leaf.conditions:
                size = f"{format_percent(leaf.share)} of {population}"
                rules.append(f"Where {leaf} ({size}), give {assignment}.")
            else:
                rules.append(f"Give {assignment}{'' if leaf.is_partial else ' to everyone'}.")
        if any(leaf.is_partial for leaf in policy.leaves):
            rules.append(_RANDOM_CHOICE_NOTE)
        has_unrecommended_rows = sum(policy.counts) < policy.n_rows
        if has_unrecommended_rows or (policy.ranking and not math.isnan(policy.shares[CONTROL])):
            allocations = [f"{arm} to {percentage}" for arm, percentage in self.list_allocations()]
            verb = "Give" if policy.ranking else "In all, that gives"
            rules.append(f"{verb} {format_list(allocations)} of {population}.")
        return rules
