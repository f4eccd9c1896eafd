"""The column names of a table of predictions."""

from nnci.exceptions import InputError
from nnci.inputs import CausalData


def get_prediction_names(data: CausalData) -> list[str]:
    """Return the first columns of a table of predictions: effects, outcomes and propensities."""
    if data.n_arms == 2:
        return ["effect", "outcome_control", "outcome_treated", "propensity"]
    labels = data.labels
    prefixes = (("effect", labels[1:]), ("outcome", labels), ("propensity", labels))
    return [f"{prefix}_{arm}" for prefix, arms in prefixes for arm in arms]


def get_interval_names(data: CausalData) -> list[str]:
    """Return the columns that follow those, for a model that has intervals."""
    prefixes = ["effect_low", "effect_high", "supported"]
    if data.n_arms == 2:
        return prefixes
    names = [f"{prefix}_{arm}" for prefix in prefixes for arm in data.labels[1:]]
    if conflicts := set(names) & set(get_prediction_names(data)):
        raise InputError(
            f"Two columns of results would be named {min(conflicts)!r}. Rename an arm."
        )
    return names
