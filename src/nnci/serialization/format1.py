"""Migrating a document of format 1, which release 0.1.0 wrote, to format 2.

Such a model has two arms, and gives the predictions and estimates that it always did. It keeps its
own propensity clipping threshold, and predicts its training rows in sample.
"""

from itertools import groupby
from typing import Any

import numpy as np

from nnci.inputs import CovariateEncoder
from nnci.inputs.columns import parse_number
from nnci.serialization.schema import Document

_PROPENSITY_FLOOR = 0.01


def migrate_document(document: Document) -> Document:
    state = _unwrap_records(document["state"])
    settings, data, predictor = state["settings_"], state["data_"], state["predictor_"]
    encoder = CovariateEncoder.from_json(data["encoder"]["encoder"])
    encoder.fit_ranges(data["x"])
    scaling, references, is_paper = (
        predictor["scaling"],
        predictor["pool"],
        settings["recipe"] == "paper",
    )
    neighbors = references and {
        key: references[key] for key in ("values", "feature_weights", "seed")
    }
    unbounded = np.full(len(scaling["center"]), np.inf)
    name = document["class"]
    return {
        "estimator": f"NN-{name[2:]}" if name.startswith("NN") else name,
        "parameters": _unwrap_records(document["parameters"]),
        "fit": {
            "recipe": settings["recipe"],
            "seed": state["seed_"],
            "predicts_out_of_fold": False,
            "propensity_floor": _PROPENSITY_FLOOR,
            "outcome_range": (0, 1) if data["binary_outcome"] else None,
        },
        "settings": settings | {"folds": settings["n_folds"], "threads": settings["n_threads"]},
        "search": references and references["search"],
        "names": {
            "outcome": data["outcome_name"],
            "treatment": data["treatment_name"],
            "arms": [_parse_label(label) for label in data["labels"]],
        },
        "encoder": encoder.to_json(),
        "rows": {
            "covariates": data["x"],
            "outcome": data["y"],
            "arm": data["treatment"].astype(np.int8),
            "in_table": data["kept"],
            "weight": data["sample_weight"],
            "group": data["groups"],
            "known_propensity": None,
            "copy_of": None,
        },
        "lost_rows": None,
        "adjustment": {
            "site_offset": None,
            "site_outcomes": [],
            "response": None,
            "lost_completeness": None,
        },
        "sites": [],
        "blanks": None,
        "scaling": scaling | {"low": -unbounded, "high": unbounded},
        "neighbors": neighbors,
        "errors": None,
        **(
            _migrate_paper_predictor(predictor)
            if is_paper
            else _migrate_default_predictor(predictor, neighbors)
        ),
        "out_of_fold": state["nuisances_"] and _migrate_out_of_fold(state["nuisances_"], scaling),
    }


def _migrate_paper_predictor(old: Document) -> Document:
    weights = {name: np.atleast_2d(value)[None] for name, value in old["weights"].items()}
    terms = [
        _build_network_term("paper network", old, weights, 1.0, float(old["logistic"] is None))
    ]
    if old["logistic"]:
        terms.append(_build_logistic_term(old["logistic"], 1.0))
    return {
        "terms": terms,
        "logits": {"intercepts": np.zeros(1), "sites": []},
        "calibration": {"level": np.zeros(1), "spread": np.eye(1)},
        "correction": None,
    }


def _migrate_default_predictor(old: Document, neighbors: Document | None) -> Document:
    *network_slope, logistic_slope = old["logit_stack"]["slopes"].tolist()
    terms, start = [], 0
    for weight, run in groupby(old["member_shares"].tolist()):
        members = slice(start, start := start + len(list(run)))
        total = weight * (members.stop - members.start)
        weights = {name: value[members] for name, value in old["weights"].items()}
        terms.append(
            _build_network_term("sparse networks", old, weights, total, total * sum(network_slope))
        )
    stack_weights = {
        "shares": old["neighbor_shares"],
        "effect_shares": np.array([old["neighbor_effect_share"]]),
    }
    return {
        "terms": [*terms, _build_logistic_term(old["logistic"], logistic_slope)],
        "logits": {"intercepts": np.array([old["logit_stack"]["intercept"]]), "sites": []},
        "calibration": {
            "level": np.array([old["calibration"]["level"]]),
            "spread": np.array([[old["calibration"]["spread"]]]),
        },
        "correction": neighbors and stack_weights | {"neighbors": neighbors},
    }


def _build_network_term(
    learner: str, old: Document, weights: Any, weight: float, slope: float
) -> Document:
    layers = old["architecture"]
    model = layers | {"reads_neighbors": layers["neighbors"], "n_arms": 2, "weights": weights}
    model["encoding"] = old.get("features")
    return _build_term(learner, model, weight, slope)


def _build_logistic_term(old: Document, slope: float) -> Document:
    model = {"slopes": old["slopes"][:, None], "intercepts": np.array([old["intercept"]])}
    return _build_term("linear", model, 0.0, slope)


def _build_term(learner: str, model: Document, weight: float, slope: float) -> Document:
    stack_weights = {"outcome_share": weight, "effect_share": weight}
    return {"learner": learner, "model": model, **stack_weights, "logit_slope": slope}


def _migrate_out_of_fold(old: Document, scaling: Document) -> Document:
    center, scale = scaling["outcome_center"], scaling["outcome_scale"]
    outcomes = old["outcomes"] * scale + center
    return {
        "outcomes": outcomes,
        "own_outcomes": outcomes,
        "propensity": np.column_stack([1 - old["propensity"], old["propensity"]]),
        "mean_outcome": old["mean_outcome"] * scale + center,
        "raw_effects": old["effect"][:, None] * scale,
        "fold": old["fold"],
        "leftover_confounding": old["leftover_confounding"] * scale * (1 - np.eye(2)),
        "variances": None,
        "own_propensity": None,
    }


def _parse_label(label: str) -> Any:
    """Recover the type of an arm's label, which format 1 stored as text."""
    if label in ("False", "True"):
        return label == "True"
    if label.isalpha() or (number := parse_number(label)) is None:
        return label
    return int(number) if number.is_integer() else number


def _unwrap_records(value: Any) -> Any:
    """Replace each record, which format 1 stored with its class name, by its fields."""
    if isinstance(value, dict) and "fields" in value:
        return {name: _unwrap_records(part) for name, part in value["fields"].items()}
    return value
