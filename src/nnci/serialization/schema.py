"""Format 3 of a saved model.

Each table maps a key in the file to an attribute. Renaming an attribute changes only the right
side. Changing a key, or its meaning, requires a new format and a migration.
"""

from dataclasses import replace
from typing import Any

from nnci.cate.predictor import EnsembleMember, Predictor
from nnci.cate.stage import OutOfFold
from nnci.cate.variance import CalibrationVariance
from nnci.inputs import CausalData, CovariateEncoder, Scaling
from nnci.inputs.hashing import hash_index
from nnci.inputs.variable_types import OutcomeType, TreatmentType
from nnci.learners.library import MODEL_TYPES
from nnci.learners.references import ReferenceSet
from nnci.learners.settings import NeighborSettings, Settings
from nnci.learners.splines.draws import Draws
from nnci.learners.splines.noise import NoiseScale
from nnci.networks.architecture import Family
from nnci.nuisance.adjustment import Adjustment
from nnci.nuisance.missing_covariates import MissingCovariateAdjustment
from nnci.nuisance.residual_correction import ResidualCorrection
from nnci.nuisance.robinson import Calibration
from nnci.nuisance.strata import StratumCovariate
from nnci.serialization import policy_schema
from nnci.serialization.state import FitState, ReducedEstimate

Document = dict[str, Any]

_FIT = {
    "recipe": "recipe",
    "seed": "seed",
    "predicts_out_of_fold": "predicts_out_of_fold",
    "calibrates_unobserved_rows": "calibrates_unobserved_rows",
    "propensity_floor": "propensity_floor",
    "outcome_range": "outcome_range",
    "observation_probability": "observation_probability",
}
_SETTINGS = {
    "folds": "n_folds",
    "batch_size": "batch_size",
    "epochs": "epochs",
    "threads": "n_threads",
}
_SEARCH = {"k": "k", "metric": "metric", "p": "p", "subsample": "subsample"}
_NAMES = {"outcome": "outcome_name", "treatment": "treatment_name"}
_ROWS = {
    "covariates": "x",
    "outcome": "y",
    "arm": "arm",
    "row_indices": "row_indices",
    "input_row_count": "input_row_count",
    "weight": "sample_weight",
    "frequency": "frequency",
    "group": "groups",
    "known_propensity": "known_propensity",
    "copy_of": "first_occurrence",
    "unit_indices": "unit_indices",
    "assigned_fold": "assigned_fold",
    "pretreatment": "pretreatment",
    "index_digest": "index_digest",
}
_OUTCOME_TYPE = {
    "kind": "kind",
    "minimum": "minimum",
    "maximum": "maximum",
    "has_repeated_zeros": "has_repeated_zeros",
}
_ADJUSTMENT = {
    "site_offset": "stratum_offset",
    "site_outcomes": "stratum_effects",
    "informative_missingness": "informative_missingness",
    "excluded_covariates": "excluded_covariates",
}
_STRATUM_COVARIATE = {"covariate": "name", "keys": "keys"}
_MISSING_COVARIATES = {
    "required": "required_covariates",
    "completeness": "complete_case_weight",
    "offset": "offset",
    "allowance": "bias_allowance",
}
_SCALING = {
    "center": "center",
    "scale": "scale",
    "low": "low",
    "high": "high",
    "outcome_center": "outcome_center",
    "outcome_scale": "outcome_scale",
}
_MEMBER = {
    "outcome_share": "outcome_weight",
    "effect_share": "effect_weight",
    "logit_slope": "logit_weight",
    "padding_column_count": "padding_column_count",
}
_LOGITS = {"intercepts": "logit_intercepts", "sites": "stratum_logits"}
_CALIBRATION = {"level": "intercept", "spread": "slope"}
_VARIANCE = {"level": "intercept", "missed": "unmodeled"}
_REFERENCES = {"feature_weights": "feature_weights", "seed": "seed"}
_CORRECTION = {"shares": "outcome_weights", "effect_shares": "effect_weights"}
_OUT_OF_FOLD = {
    "outcomes": "outcomes",
    "propensity": "propensity",
    "mean_outcome": "mean_outcome",
    "raw_effects": "raw_effects",
    "fold": "fold",
    "leftover_confounding": "residual_confounding",
    "own_outcomes": "predictor_outcomes",
    "own_propensity": "predictor_propensity",
    "variances": "predictor_variances",
}
_REDUCED_ESTIMATE = {
    "arm": "arm",
    "population": "population",
    "value": "value",
    "low": "low",
    "high": "high",
}


def write_state(state: FitState) -> Document:
    """Convert a fit to dicts, lists and arrays."""
    data, adjustment = state.data, state.adjustment
    if data.index is not None:
        data = replace(data, index_digest=hash_index(data.index))
    return {
        "fit": _write_record(state, _FIT),
        "settings": _write_record(state.settings, _SETTINGS),
        "search": _write_record(state.settings.neighbors, _SEARCH),
        "names": _write_record(data, _NAMES, arms=data.arms),
        "encoder": data.encoder.to_json(),
        "rows": _write_record(data, _ROWS),
        "outcome_type": write_outcome_type(data.outcome_type),
        "adjustment": _write_record(adjustment, _ADJUSTMENT),
        "sites": [_write_record(c, _STRATUM_COVARIATE) for c in adjustment.stratum_covariates],
        "blanks": _write_record(adjustment.missing_covariates, _MISSING_COVARIATES),
        **_write_predictor(state.predictor),
        "out_of_fold": _write_record(state.out_of_fold, _OUT_OF_FOLD),
        "reduced_estimates": [_write_record(e, _REDUCED_ESTIMATE) for e in state.reduced_estimates],
        "policy": state.policy and policy_schema.to_document(state.policy),
    }


def read_state[State: FitState](
    document: Document, family: Family | None, state_type: type[State]
) -> State:
    """Invert ``write_state``, for an estimator whose networks are of ``family``."""
    search = _read_record(NeighborSettings, document["search"], _SEARCH)
    settings = _read_record(
        Settings, document["settings"], _SETTINGS, family=family, neighbors=search
    )
    data = _read_record(
        CausalData,
        document["rows"],
        _ROWS,
        **_read_record(dict, document["names"], _NAMES),
        outcome_type=_read_record(OutcomeType, document["outcome_type"], _OUTCOME_TYPE),
        treatment_type=TreatmentType(tuple(document["names"]["arms"])),
        encoder=CovariateEncoder.from_json(document["encoder"]),
    )
    adjustment = _read_record(
        Adjustment,
        document["adjustment"],
        _ADJUSTMENT,
        stratum_covariates=_read_records(StratumCovariate, document["sites"], _STRATUM_COVARIATE),
        missing_covariates=_read_record(
            MissingCovariateAdjustment, document["blanks"], _MISSING_COVARIATES
        ),
    )
    return _read_record(
        state_type,
        document["fit"],
        _FIT,
        settings=settings,
        data=data,
        adjustment=adjustment,
        predictor=_read_predictor(document, adjustment.select_training_rows(data), settings),
        out_of_fold=_read_record(OutOfFold, document["out_of_fold"], _OUT_OF_FOLD),
        reduced_estimates=_read_records(
            ReducedEstimate, document["reduced_estimates"], _REDUCED_ESTIMATE
        ),
        policy=policy_schema.from_document(document["policy"], data),
    )


def write_outcome_type(outcome_type: OutcomeType) -> Document | None:
    return _write_record(outcome_type, _OUTCOME_TYPE)


def _write_predictor(predictor: Predictor) -> Document:
    def write_references(references: ReferenceSet | None) -> Document | None:
        return _write_record(references, _REFERENCES, values=references and references.data.y)

    correction, variance = predictor.correction, predictor.variance
    noise = variance and variance.noise_scale
    return {
        "scaling": _write_record(predictor.scaling, _SCALING),
        "terms": [
            _write_record(
                member, _MEMBER, learner=member.model.name, model=member.model.to_arrays()
            )
            for member in predictor.members
        ],
        "logits": _write_record(predictor, _LOGITS),
        "calibration": _write_record(predictor.calibration, _CALIBRATION),
        "errors": _write_record(
            variance,
            _VARIANCE,
            noise=noise
            and {
                "logs": [m.to_arrays() for m in noise.log_scale_models],
                "spread": noise.prediction_sd,
            },
        ),
        "neighbors": write_references(predictor.references),
        "correction": _write_record(
            correction,
            _CORRECTION,
            neighbors=correction and write_references(correction.references),
        ),
    }


def _read_predictor(document: Document, training_rows: CausalData, settings: Settings) -> Predictor:
    def read_references(entry: Document | None) -> ReferenceSet | None:
        return _read_record(
            ReferenceSet,
            entry,
            _REFERENCES,
            data=entry and replace(training_rows, y=entry["values"]),
            settings=settings.neighbors,
            n_threads=settings.n_threads,
        )

    def read_member(entry: Document) -> EnsembleMember:
        model = MODEL_TYPES[entry["learner"]].from_arrays(entry["model"])
        return _read_record(EnsembleMember, entry, _MEMBER, model=model)

    correction, variance = document["correction"], document["errors"]
    noise = variance and variance["noise"]
    return _read_record(
        Predictor,
        document["logits"],
        _LOGITS,
        scaling=_read_record(Scaling, document["scaling"], _SCALING),
        members=tuple(map(read_member, document["terms"])),
        calibration=_read_record(Calibration, document["calibration"], _CALIBRATION),
        variance=_read_record(
            CalibrationVariance,
            variance,
            _VARIANCE,
            noise_scale=noise
            and NoiseScale(tuple(map(Draws.from_arrays, noise["logs"])), noise["spread"]),
        ),
        references=read_references(document["neighbors"]),
        correction=_read_record(
            ResidualCorrection,
            correction,
            _CORRECTION,
            references=correction and read_references(correction["neighbors"]),
        ),
    )


def _write_record(record: Any, attributes: dict[str, str], **extra_keys: Any) -> Document | None:
    if record is None:
        return None
    return {key: getattr(record, attribute) for key, attribute in attributes.items()} | extra_keys


def _read_record(
    record_type: Any, entry: Document | None, attributes: dict[str, str], **extra_fields: Any
) -> Any:
    """JSON has no tuples, so each list becomes one."""
    if entry is None:
        return None
    fields = {attribute: entry[key] for key, attribute in attributes.items()}
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    return record_type(**fields, **extra_fields)


def _read_records(record_type: Any, entries: list[Document], attributes: dict[str, str]) -> Any:
    return tuple(_read_record(record_type, entry, attributes) for entry in entries)
