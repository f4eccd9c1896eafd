"""Conversion of result records to the values that ``json.dumps`` accepts."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from nnci.inference import Estimate
from nnci.policy.record import Policy
from nnci.policy.rules import Condition, Ranking

# The released keys of the attributes whose names differ from them.
_KEY_BY_ATTRIBUTE: dict[tuple[type, str], str] = {
    (Policy, "single_arm_fraction"): "single_share",
    (Policy, "excluded_arms"): "left_out",
    (Condition, "includes_missing"): "or_blank",
    (Ranking, "intercepts"): "levels",
    (Ranking, "min_propensities"): "least_chances",
}


def convert_to_json(value: Any) -> Any:
    """Convert ``value`` recursively. NaN becomes None, and a value of an unknown type, text."""
    if isinstance(value, Estimate):
        return value.to_json()
    if is_dataclass(value):
        names = [*getattr(value, "json_properties", ()), *(field.name for field in fields(value))]
        return {
            _KEY_BY_ATTRIBUTE.get((type(value), name), name): convert_to_json(getattr(value, name))
            for name in names
        }
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return convert_to_json(value.tolist())
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Iterable):
        return [convert_to_json(item) for item in value]
    if isinstance(value, float) and not math.isinf(value):
        return None if math.isnan(value) else value
    return str(value)  # This includes infinity, which is a valid Minkowski p but not valid JSON.
