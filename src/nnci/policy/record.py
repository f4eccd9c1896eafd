"""The result of policy learning, and its description in text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnci.inference.estimate import Estimate
from nnci.inference.tabular import Record, Tabular, format_rounded
from nnci.inputs.columns import parse_number
from nnci.policy.ranking import GainCurve
from nnci.policy.rules import CONTROL, CostSpec, Leaf, Ranking


@dataclass(frozen=True, repr=False, eq=False)
class Policy(Tabular):
    """A treatment rule and its estimated value. `nnci.FittedPolicy` documents the attributes."""

    arms: tuple[Any, ...]
    outcome: str
    minimize: bool
    costs: tuple[CostSpec, ...]
    budget: float | None
    leaves: tuple[Leaf, ...]
    ranking: Ranking | None
    gain: Estimate
    helps: bool
    gain_over_control: Estimate
    single_arm: int
    single_arm_fraction: float
    shares: tuple[float, ...]
    counts: tuple[int, ...]
    spending: float
    n_rows: int
    excluded_arms: tuple[int, ...]
    curve: GainCurve
    min_propensities: tuple[float, ...]

    @property
    def has_costs(self) -> bool:
        """Whether any arm has a nonzero cost."""
        return any(cost != 0 for cost in self.costs)

    @property
    def needs_row_costs(self) -> bool:
        """Whether assigning new rows requires a cost for each of them."""
        return self.ranking is not None and None in self.costs

    @property
    def uses_tie_breaking(self) -> bool:
        """Whether a row's arm can depend on its tie-break key."""
        return self.ranking is not None or any(leaf.is_partial for leaf in self.leaves)

    @property
    def is_targeted(self) -> bool:
        """Whether a row's arm depends on its covariates."""
        if self.ranking is None:
            return len(self.leaves) > 1
        return self._uses_several_arms and not self._ties_all_rows

    @property
    def _uses_several_arms(self) -> bool:
        return bool(np.count_nonzero(self.counts) > 1)

    @property
    def _ties_all_rows(self) -> bool:
        return self.ranking is not None and self.ranking.ties_all_rows(self.costs)

    def to_records(self) -> list[Record]:
        """Return one table row for each leaf of a tree, or for each arm of a ranking."""
        if self.ranking:
            return [{"arm": a, "share": s} for a, s in zip(self.arms, self.shares, strict=True)]
        return [
            {"rule": str(leaf), "arm": self.arms[leaf.arm], "share": leaf.share}
            | {"n_rows": leaf.n_rows, "supported": leaf.supported}
            | ({"treated_fraction": leaf.treated_fraction} if self.uses_tie_breaking else {})
            for leaf in self.leaves
        ]

    def get_notes(self) -> list[str]:
        """Return the sentences that are printed below the table."""
        return [
            self.describe_objective(),
            *self.describe_gains(_format_estimate),
            *self.describe_limitations(),
        ]

    def format_arm(self, arm: int) -> str:
        """Return an arm's label for use in a sentence, with "arm" before a number or a boolean.

        Parameters
        ----------
        arm : int
            The arm's index in `arms`.

        Returns
        -------
        str
        """
        label = str(self.arms[arm])
        return label if parse_number(label) is None else f"arm {label}"

    def describe_objective(self) -> str:
        """Return sentences on the objective, the costs, the budget and any random choice."""
        text = f"The aim is to {'lower' if self.minimize else 'raise'} {self.outcome}"
        if self.has_costs:
            costs = [
                f"{self.format_arm(j)}: {_format_cost(cost)}" for j, cost in enumerate(self.costs)
            ]
            text += f", net of cost ({'; '.join(costs[1:])})"
        if self.budget is not None and self.has_costs:
            text += f", on a budget of {self.budget:g} a row"
            # `spending` is NaN if the report suppresses it.
            text += f". The rule spends {self.spending:.3g}" if self.spending >= 0 else ""
        elif self.budget is not None:
            text += f", treating at most {_format_percent(self.budget)} of the rows"
        if self.has_costs:
            text += f". Costs are in the units of {self.outcome}"
        if self.minimize:
            text += f". A gain is a fall in {self.outcome}"
        if self._ties_all_rows and self._uses_several_arms:
            text += ". Every row has the same predicted benefit, so a lottery chooses among them"
        elif self.ranking:
            text += ". Rows are ranked by their predicted benefit"
        for leaf in filter(lambda leaf: leaf.is_partial, self.leaves):
            rows = f"the rows where {leaf}" if leaf.conditions else "the rows"
            text += (
                f". The budget gives {self.format_arm(leaf.arm)} to a random "
                f"{_format_percent(leaf.treated_fraction)} of {rows}, and "
                f"{self.format_arm(CONTROL)} to the rest"
            )
        return f"{text}."

    def describe_gains(self, format_estimate: Callable[[Estimate], str]) -> list[str]:
        """Return sentences on the policy's gains.

        Parameters
        ----------
        format_estimate : callable
            Converts an `Estimate` to text.

        Returns
        -------
        list of str
        """
        recipients = "everyone"
        if self.single_arm_fraction < 1:
            recipients = f"a random {_format_percent(self.single_arm_fraction)}"
        baseline = f"giving {self.format_arm(self.single_arm)} to {recipients}"
        held_out, gain = "On rows that didn't choose it", format_estimate(self.gain)
        if self.helps:
            lines = ["Targeting helps.", f"{held_out}, the rule beats {baseline} by {gain} a row."]
        else:
            lines = [f"Targeting is not shown to help: {baseline} may do as well or better."]
            rule = "the rule" if self.is_targeted else "the best targeted rule"
            if self.gain.std_error and not self._ties_all_rows:
                lines.append(f"{held_out}, {rule} gains {gain} a row over that.")
        if any(self.counts[1:]) and (self.single_arm != CONTROL or not self.helps):
            lines.append(
                f"Against giving {self.format_arm(CONTROL)} to everyone, this policy gains "
                f"{format_estimate(self.gain_over_control)} a row."
            )
            if self.gain_over_control.interval[0] <= 0:
                lines[-1] += f" So it is not shown to beat {self.format_arm(CONTROL)}."
        return lines

    def describe_limitations(self) -> list[str]:
        """Return a sentence for each limitation that is due to a positivity violation."""
        lines = [
            f"Arm {self.arms[arm]} is never given, as its effect on all rows can't be estimated."
            for arm in self.excluded_arms
        ]
        lines += [
            f"Where {leaf}, one arm has too few comparable rows, so the data can't confirm that "
            f"{self.format_arm(leaf.arm)} is best."
            for leaf in self.leaves
            if not leaf.supported and leaf.conditions
        ]
        if self.min_propensities and sum(self.counts) != self.n_rows:
            lines.append(
                "Some rows have almost no counterpart in one of the arms, so the data can't "
                "confirm which arm is best. They get no recommendation, and use none of a budget."
            )
        if self.gain.interval[0] > 0 and self.is_targeted and not self.helps:
            lines.append("The gain rests on rows that have no counterpart in one of the arms.")
        return lines


def _format_cost(cost: CostSpec) -> str:
    return "by row" if cost is None else cost if isinstance(cost, str) else f"{cost:g}"


def _format_percent(proportion: float) -> str:
    return f"{100 * proportion:.3g}%"


def _format_estimate(estimate: Estimate) -> str:
    low, high = map(format_rounded, estimate.interval)
    return f"{format_rounded(estimate.value)} ({100 * estimate.level:g}% interval {low} to {high})"
