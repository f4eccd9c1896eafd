"""Migrating a document of format 2, which release 0.2.0 wrote, to format 3.

Format 2 stored the rows without an outcome as a second table, after the others. Format 3 has one
table, in the order of the input.
"""

from typing import Any

import numpy as np

from nnci.inputs.variable_types import OutcomeType
from nnci.serialization.schema import Document, write_outcome_type

_ROW_KEYS = ("covariates", "outcome", "arm", "weight", "group", "known_propensity", "copy_of")


def migrate_document(document: Document) -> Document:
    tables = [table for table in (document["rows"], document["lost_rows"]) if table]
    row_indices = np.concatenate([np.flatnonzero(table["in_table"]) for table in tables])
    order = np.argsort(row_indices)
    unobserved_count = len(order) - len(tables[0]["outcome"])

    def merge(*parts: Any) -> Any:
        return None if parts[0] is None else np.concatenate(parts)[order]

    adjustment, missing = document["adjustment"], document["blanks"]
    zeros = np.zeros(unobserved_count)
    if missing:
        unobserved_weight = adjustment["lost_completeness"]
        unobserved_weight = zeros + 1 if unobserved_weight is None else unobserved_weight
        missing = missing | {
            "completeness": merge(missing["completeness"], unobserved_weight),
            "offset": merge(missing["offset"], zeros),
        }
    rows = {key: merge(*(table[key] for table in tables)) for key in _ROW_KEYS}
    rows |= {"row_indices": row_indices[order], "input_row_count": len(tables[0]["in_table"])}
    rows |= {"frequency": None, "unit_indices": None, "assigned_fold": None}
    rows |= {"pretreatment": [], "index_digest": None}
    return document | {
        "fit": document["fit"]
        | {
            "observation_probability": merge(adjustment["response"]),
            "calibrates_unobserved_rows": False,
        },
        "rows": rows,
        "outcome_type": write_outcome_type(_derive_outcome_type(rows, missing)),
        "adjustment": {
            "site_offset": merge(adjustment["site_offset"], zeros),
            "site_outcomes": adjustment["site_outcomes"],
            "informative_missingness": [],
            "excluded_covariates": [],
        },
        "blanks": missing,
        "terms": [term | {"padding_column_count": 0} for term in document["terms"]],
        "reduced_estimates": [],
        "policy": _migrate_policy(document.get("policy")),
    }


def _derive_outcome_type(rows: Document, missing: Document | None) -> OutcomeType:
    """Format 2 derived the type from the training rows whenever it was needed."""
    weights = np.ones(len(rows["outcome"])) if rows["weight"] is None else rows["weight"]
    weights = weights if rows["copy_of"] is None else weights * (rows["copy_of"] < 0)
    weights = weights * missing["completeness"] if missing else weights
    return OutcomeType.from_values(rows["outcome"], weights)


def _migrate_policy(policy: Document | None) -> Document | None:
    """In format 2, every leaf was treated whole, and positivity withheld no recommendation."""
    if policy is None:
        return None
    whole_leaf, ranking = {"treated_fraction": 1.0, "key_offset": 0.0}, policy["ranking"]
    return policy | {
        "min_propensities": [],
        "leaves": [whole_leaf | leaf for leaf in policy["leaves"]],
        "ranking": ranking and {"predicts_as_new_rows": False} | ranking,
    }
