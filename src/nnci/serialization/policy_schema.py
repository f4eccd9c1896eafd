"""Serialization of a policy, under the "policy" key of a saved model.

Each table maps a key in the file to an attribute. The keys are part of the format, so renaming an
attribute changes only the right side.
"""

from typing import Any

from nnci.inference import Estimate
from nnci.inputs import CausalData
from nnci.policy.ranking import GainCurve
from nnci.policy.record import Policy
from nnci.policy.rules import Condition, Leaf, Ranking

Document = dict[str, Any]

_ATTRIBUTE_BY_KEY: dict[type, dict[str, str]] = {
    Policy: {
        "minimize": "minimize",
        "costs": "costs",
        "budget": "budget",
        "leaves": "leaves",
        "ranking": "ranking",
        "gain": "gain",
        "helps": "helps",
        "gain_over_control": "gain_over_control",
        "single_arm": "single_arm",
        "single_share": "single_arm_fraction",
        "shares": "shares",
        "counts": "counts",
        "spending": "spending",
        "n_rows": "n_rows",
        "left_out": "excluded_arms",
        "curve": "curve",
        "min_propensities": "min_propensities",
    },
    Leaf: {
        "conditions": "conditions",
        "arm": "arm",
        "n_rows": "n_rows",
        "share": "share",
        "supported": "supported",
        "treated_fraction": "treated_fraction",
        "key_offset": "key_offset",
    },
    Condition: {
        "covariate": "covariate",
        "relation": "relation",
        "value": "value",
        "or_blank": "includes_missing",
    },
    Ranking: {
        "price": "price",
        "jitter": "jitter",
        "least_chances": "min_propensities",
        "levels": "intercepts",
        "slopes": "slopes",
        "predicts_as_new_rows": "predicts_as_new_rows",
    },
    GainCurve: {
        "shares": "shares",
        "spending": "spending",
        "gains": "gains",
        "intervals": "intervals",
    },
    Estimate: {
        "value": "value",
        "std_error": "std_error",
        "interval": "interval",
        "p_value": "p_value",
        "level": "level",
        "degrees_of_freedom": "degrees_of_freedom",
        "population": "population",
        "bias_allowance": "bias_allowance",
    },
}
# The keys whose values are records, or lists of records.
_RECORD_TYPE_BY_KEY: dict[str, type] = {
    "leaves": Leaf,
    "conditions": Condition,
    "ranking": Ranking,
    "curve": GainCurve,
    "gain": Estimate,
    "gain_over_control": Estimate,
}


def to_document(value: Any) -> Any:
    """Convert a policy, or a part of one, to dicts, lists and arrays."""
    if isinstance(value, tuple):
        return [to_document(item) for item in value]
    if type(value) not in _ATTRIBUTE_BY_KEY:
        return value
    attributes = _ATTRIBUTE_BY_KEY[type(value)]
    return {key: to_document(getattr(value, attribute)) for key, attribute in attributes.items()}


def from_document(document: Document | None, data: CausalData) -> Policy | None:
    """Rebuild the policy of the model that was fitted to `data`, or return None if it had none."""
    if document is None:
        return None
    return _read_record(document, Policy, arms=data.arms, outcome=data.outcome_name)


def _read_record(entry: Any, record_type: Any, **extra_attributes: Any) -> Any:
    if isinstance(entry, list):
        return tuple(_read_record(item, record_type) for item in entry)
    if entry is None or record_type is None:
        return entry
    attributes = {
        attribute: _read_record(entry[key], _RECORD_TYPE_BY_KEY.get(key))
        for key, attribute in _ATTRIBUTE_BY_KEY[record_type].items()
    }
    if record_type is Estimate:
        attributes["is_risk_difference"] = False  # A gain is net of the cost.
    return record_type(**attributes, **extra_attributes)
