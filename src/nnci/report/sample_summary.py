"""The description of a fitted model's sample: its sizes, its missing values and its design."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnci import inference
from nnci.estimators.fitted import FittedModel
from nnci.inputs import CausalData
from nnci.inputs.missing_codes import MissingValueCodes
from nnci.report import table_privacy
from nnci.report.privacy import (
    Counts,
    count_included_units,
    suppress_attrition,
    suppress_count,
)
from nnci.report.results import ArmSummary, Count, MissingCovariateSummary, SampleSummary

# A bias correction of under this many standard deviations of the outcome is not reported.
_MIN_REPORTED_CORRECTION = 1e-3


def summarize_sample(
    fitted: FittedModel, labels: tuple[str, ...], na_values: Any, outcome: str, treatment: str
) -> SampleSummary:
    """Describe the rows of ``fitted``. ``outcome`` and ``treatment`` are the displayed names."""
    data, adjustment = fitted.data, fitted.adjustment
    unit_counts, is_weighted = _recover_frequencies(data)
    unassigned_count = int(np.sum(~data.kept))
    arms, n_left_out = _summarize_arms(data, labels, unassigned_count)
    duplicate_count = 0
    if data.first_occurrence is not None:
        duplicate_count = int(unit_counts @ (data.first_occurrence >= 0))
    group_count = None if data.groups is None else len(np.unique(data.groups[data.weights > 0]))
    check = None if data.known_propensity is None else inference.randomization_check(data)
    return SampleSummary(
        outcome=outcome,
        treatment=treatment,
        control_label=labels[0],
        treated_label=labels[1] if data.n_arms == 2 else None,
        covariates=tuple(data.encoder.source_names),
        binary_outcome=data.outcome_type.is_indicator,
        weighted=is_weighted,
        n_treated=arms[1].n_rows if data.n_arms == 2 else None,
        n_control=arms[0].n_rows,
        n_clusters=group_count if fitted.is_clustered else None,
        n_dropped=suppress_count(unassigned_count + unit_counts @ ~data.observed),
        n_zero_weight=suppress_count(unit_counts @ (data.weights == 0) - duplicate_count),
        arms=arms,
        n_left_out=n_left_out,
        n_copies=suppress_count(duplicate_count),
        n_fixed_groups=None if fitted.is_clustered else group_count,
        sites={covariate.name: len(covariate.keys) for covariate in adjustment.stratum_covariates},
        blanks=_summarize_missing_covariates(fitted),
        declared=check is not None,
        contradiction=str(check) if check and check.contradicted else None,
        weights_depend_on_arm=bool(check and check.caused_by_weights),
        outcome_kind=_classify_outcome(data),
        n_frequency_rows=None if data.unit_indices is None else data.input_row_count,
        na_values=_collect_na_values(data, na_values, outcome),
        inferred_categories=tuple(data.encoder.inferred_categories),
        informative_missingness=adjustment.informative_missingness,
        excluded_covariates=adjustment.excluded_covariates,
    )


def count_events(data: CausalData) -> tuple[list[int], list[int]]:
    """Return each arm's numbers of rows with the maximum outcome, and with any outcome."""
    counts, one_hot = count_included_units(data) * data.observed, data.treatment_one_hot
    is_event = data.y == data.outcome_type.maximum
    return (counts * is_event @ one_hot).tolist(), (counts @ one_hot).tolist()


def _recover_frequencies(data: CausalData) -> tuple[Counts, bool]:
    """Return each row's frequency, and whether the user gave sampling weights.

    ``expand_frequencies`` stores a frequency of 0 as one unit of zero weight, and if there are no
    sampling weights, gives every other unit a weight of 1.
    """
    if data.unit_indices is None or data.sample_weight is None:
        return data.unit_counts, data.sample_weight is not None
    input_frequency = np.bincount(data.row_indices, data.unit_counts)[data.row_indices]
    is_empty = (input_frequency == 1) & (data.sample_weight == 0)
    is_weighted = not is_empty.any() or bool((data.sample_weight[~is_empty] != 1).any())
    return data.unit_counts * ~is_empty, is_weighted


def _summarize_arms(
    data: CausalData, labels: tuple[str, ...], unassigned_count: int
) -> tuple[tuple[ArmSummary, ...], Count]:
    event_counts, sizes = count_events(data)
    missing_counts = count_included_units(data) * ~data.observed @ data.treatment_one_hot
    arms, n_left_out = suppress_attrition(labels, sizes, missing_counts.tolist(), unassigned_count)
    if data.outcome_type.is_indicator:
        published = table_privacy.suppress_event_counts(event_counts, sizes)
        arms = tuple(replace(arm, n_events=n) for arm, n in zip(arms, published, strict=True))
    return arms, n_left_out


def _classify_outcome(data: CausalData) -> str:
    if data.outcome_type.is_binary:
        return "binary"
    return "nonnegative" if data.outcome_type.minimum >= 0 else "real"


def _collect_na_values(
    data: CausalData, declaration: Any, outcome: str
) -> dict[str, tuple[float, ...]]:
    """The encoder stores the covariates' codes, and only ``declaration`` has the outcome's."""
    encoder = data.encoder
    parsed = MissingValueCodes.from_declaration(
        declaration, encoder.source_names, data.outcome_name
    )
    codes = {outcome: parsed.outcome} | {spec.name: spec.na_values for spec in encoder.column_specs}
    return {name: tuple(values) for name, values in codes.items() if values}


def _summarize_missing_covariates(fitted: FittedModel) -> MissingCovariateSummary | None:
    data, adjustment = fitted.data, fitted.adjustment.missing_covariates
    encoder, unit_counts = data.encoder, count_included_units(data) * data.observed
    missing_counts = {
        name: int(unit_counts @ encoder.get_missing_mask(data.x, encoder.source_names.index(name)))
        for name in encoder.names_with_missing
    }
    names = sorted(filter(missing_counts.get, missing_counts), key=lambda n: -missing_counts[n])
    if not names:
        return None
    counts = {name: suppress_count(missing_counts[name]) for name in names}
    if adjustment is None:
        return MissingCovariateSummary(counts, (), 0, corrected=False)
    return MissingCovariateSummary(
        counts,
        adjustment.required_covariates,
        suppress_count(unit_counts @ (adjustment.complete_case_weight == 0)),
        bool(np.abs(adjustment.offset).max() > _MIN_REPORTED_CORRECTION * np.nanstd(data.y)),
    )
