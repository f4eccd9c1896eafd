"""The command-line options that request a policy, and its output column."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Option

from nnci.exceptions import InputError

RECOMMENDATION_COLUMN = "recommended_arm"

Cost = Annotated[
    list[str] | None,
    Option(
        metavar="[ARM=]COST",
        help="Learn whom to treat, at this cost per row in the outcome's units: a number or a "
        "covariate. Repeat it as ARM=COST for each arm.",
    ),
]
Budget = Annotated[
    float | None,
    Option(help="The maximum mean cost per row; with no --cost, the proportion to treat."),
]
Minimize = Annotated[
    bool, Option("--minimize", help="Learn whom to treat, when a lower outcome is better.")
]
Depth = Annotated[
    str | None,
    Option(metavar="1-4|none", help="Conditions in a rule; none ranks by effect.  [default: 2]"),
]


def parse_policy_options(
    data: Any, cost: list[str] | None, budget: float | None, depth: str | None, minimize: bool
) -> dict[str, Any] | None:
    """Convert the policy options to arguments of ``policy``, and validate them against `data`.

    Returns
    -------
    dict or None
        The keyword arguments, or None if no option requests a policy.

    Raises
    ------
    InputError
        If an option is invalid.
    """
    if cost is None and budget is None and depth is None and not minimize:
        return None
    from nnci.estimators.decisions import parse_training_costs
    from nnci.policy.learning import validate_policy_options

    parsed_cost = _parse_cost_options(cost or [], data.encoder.source_names)
    parsed_depth = _parse_depth(depth)
    validate_policy_options(parse_training_costs(data, parsed_cost), budget, parsed_depth)
    return {"cost": parsed_cost, "budget": budget, "depth": parsed_depth, "minimize": minimize}


def build_recommendation_column(arm_indices: Any, arms: Sequence[Any]) -> dict[str, Any]:
    """Return the output column of arm labels, with a null for `NO_RECOMMENDATION`.

    Its Arrow type depends only on `arms`, so every batch has the same schema. Labels of mixed
    types are written as text.
    """
    import pyarrow as pa

    from nnci.policy.rules import NO_RECOMMENDATION

    labels = list(map(str, arms)) if len(set(map(type, arms))) > 1 else list(arms)
    indices = pa.array(arm_indices, mask=arm_indices == NO_RECOMMENDATION)
    return {RECOMMENDATION_COLUMN: pa.array(labels).take(indices)}


def _parse_depth(text: str | None) -> Any:
    """Convert --depth. Invalid text is returned as it is, for the validation error to quote."""
    if text is None:
        return 2
    if text.lower() == "none":
        return None
    return int(text) if text.isdecimal() else text


def _parse_cost_options(texts: list[str], covariates: list[str]) -> Any:
    """Convert the values of --cost to one cost, a dict of costs by arm, or None."""
    cost_by_arm: dict[str, float | str] = {}
    for text in texts:
        arm, _, amount = ("", "", text) if text in covariates else text.rpartition("=")
        if arm in cost_by_arm or (len(texts) > 1 and not arm):
            raise InputError(
                f"Give one --cost for all the arms, or one ARM=COST for each; got {texts}."
            )
        try:
            cost_by_arm[arm] = float(amount)
        except ValueError:
            if amount not in covariates:
                raise InputError(
                    f"--cost must be a number such as 0.5, or a covariate, not {amount!r}. To use "
                    "a column of costs, list it among the covariates."
                ) from None
            cost_by_arm[arm] = amount
    return cost_by_arm.get("", cost_by_arm or None)
