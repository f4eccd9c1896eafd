"""Validation of the arguments of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError, MissingValuesError
from nnci.inputs.arguments import (
    AlignedInputs,
    align_column,
    describe_argument,
    get_column_name,
    validate_outcome,
)
from nnci.inputs.arms import NO_ARM, Label, format_arm_name
from nnci.inputs.category_codes import encode_covariates
from nnci.inputs.causal_data import CausalData
from nnci.inputs.duplicates import (
    find_repeated_units,
    resolve_duplicates,
    validate_duplicates_option,
)
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.leakage import check_leakage
from nnci.inputs.missing_codes import MissingValueCodes, check_missing_codes
from nnci.inputs.propensity import validate_known_propensity
from nnci.inputs.tables import Table
from nnci.inputs.variable_types import OutcomeType, TreatmentType

__all__ = ["align_column", "check_training_data", "get_column_name", "validate_outcome"]

type Mask = NDArray[np.bool_]


def check_training_data(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    sample_weight: Any = None,
    frequency: Any = None,
    groups: Any = None,
    ids: Any = None,
    propensity: Any = None,
    treated: Any = None,
    control: Any = None,
    drop_missing: bool = False,
    duplicates: str = "auto",
    na_values: Any = None,
    pretreatment: Any = None,
) -> CausalData:
    """Validate and encode the arguments of a fit.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows, n_columns), or None
        The covariates. None requires `propensity`.
    y, treatment : array-like of shape (n_rows,)
        The outcomes and the arms.
    sample_weight : array-like of shape (n_rows,), optional
        Sampling weights.
    frequency : array-like of shape (n_rows,), optional
        The number of independent units that each row represents.
    groups : array-like of shape (n_rows,), optional
        Cluster labels.
    ids : array-like of shape (n_rows,), optional
        Row identifiers. Identical rows are duplicates if they share one, and otherwise distinct.
        Without `groups`, different rows that share one form a cluster.
    propensity : "randomized", float, mapping or array-like, optional
        The assignment probabilities, if the design sets them.
    treated, control : label, optional
        The label of either arm, unless the labels are 0/1, booleans or yes/no. More than two arms
        require `control`.
    drop_missing : bool, default False
        Whether to accept rows with a missing outcome or treatment.
    duplicates : {"auto", "keep", "drop"}
        How to count identical rows. See `nnci.inputs.duplicates`.
    na_values : number, list or dict, optional
        Missing-value codes, for every column or by column name; "y" also names the outcome.
    pretreatment : list of str or int, optional
        The covariates that are known to precede the treatment.

    Returns
    -------
    CausalData

    Raises
    ------
    InputError
        If an argument is invalid. The subclass `AmbiguousDataError` means that the data allow two
        interpretations, and that its message names the parameter that declares either.
    """
    duplicates = _select_duplicates_option(duplicates, has_frequency=frequency is not None)
    is_randomized = propensity is not None
    if X is None and is_randomized:
        X = np.empty((len(np.atleast_1d(y)), 0))
    inputs = AlignedInputs(X, treatment, (y, treatment, sample_weight, groups, frequency, ids))
    y = inputs.align(y, "y")
    outcome_description = describe_argument(y, "y")
    codes = MissingValueCodes.from_declaration(
        na_values, inputs.covariate_names, get_column_name(y)
    )
    pretreatment_indices = inputs.find_covariates(pretreatment, "pretreatment")

    outcome = validate_outcome(y)
    arm, arms = inputs.read_arms(treated, control)
    has_arm = arm != NO_ARM
    counts = inputs.read_frequency(frequency, has_arm)
    missing_masks = {
        f"outcome {outcome_description}": np.isnan(outcome),
        inputs.treatment_description: ~has_arm,
    }
    _check_missing_rows(missing_masks, counts, drop_missing)
    inputs.check_not_covariate(y, "outcome")
    inputs.check_not_covariate(inputs.treatment, "treatment")
    outcome = codes.mask_outcome(outcome)  # Declared codes don't require `drop_missing`.
    is_complete = has_arm & ~np.isnan(outcome)
    weights = inputs.read_sample_weight(sample_weight, is_complete)
    multipliers = {"sample_weight": weights, "frequency": counts}
    _check_every_arm_observed(arm, arms, is_complete, multipliers, inputs.treatment_description)

    data = CausalData(
        x=np.empty((np.count_nonzero(has_arm), 0)),
        y=outcome[has_arm],
        arm=arm[has_arm],
        row_indices=np.flatnonzero(has_arm),
        input_row_count=len(has_arm),
        outcome_type=OutcomeType("continuous", 0, 0),  # Decided below, once the weights are final.
        treatment_type=TreatmentType(arms),
        encoder=CovariateEncoder(),
        sample_weight=_select_rows(weights, has_arm),
        frequency=_select_rows(counts, has_arm),
        groups=_select_rows(inputs.read_groups(groups, is_complete), has_arm),
        pretreatment=tuple(inputs.covariate_names[j] for j in pretreatment_indices),
        outcome_name=get_column_name(y) or "outcome",
        treatment_name=get_column_name(inputs.treatment) or "treatment",
        index=inputs.index,
    )
    covariates = X if has_arm.all() else inputs.table.take(has_arm)
    id_codes = _select_rows(inputs.read_ids(ids), has_arm)
    data = _encode_rows(data, covariates, codes, duplicates, id_codes, is_randomized)
    if is_randomized:
        data = replace(data, known_propensity=validate_known_propensity(propensity, data))
    _check_values(data, codes, outcome_description, inputs.treatment_description)
    return replace(data, outcome_type=OutcomeType.from_values(data.y, data.weights, data.frequency))


def _select_duplicates_option(duplicates: Any, *, has_frequency: bool) -> str:
    """Return the effective option: with `frequency`, rows are distinct by declaration."""
    if validate_duplicates_option(duplicates) == "drop" and has_frequency:
        raise InputError(
            "duplicates='drop' (--duplicates drop) contradicts frequency= (--frequency), which "
            "declares that every row represents distinct units. Omit one of them."
        )
    return "keep" if has_frequency else duplicates


def _select_rows[T: np.generic](values: NDArray[T] | None, mask: Mask) -> NDArray[T] | None:
    return None if values is None else values[mask]


def _convert_to_float(counts: NDArray[np.int64] | None) -> Floats | None:
    return None if counts is None else counts.astype(np.float64)


def _check_missing_rows(
    missing_masks: dict[str, Mask], frequency: NDArray[np.int64] | None, drop_missing: bool
) -> None:
    """Raise `MissingValuesError` for rows in `missing_masks`, unless their frequency is 0."""
    is_missing = np.logical_or(*missing_masks.values())
    needs_value = is_missing if frequency is None else is_missing & (frequency > 0)
    if is_missing.all() or (needs_value.any() and not drop_missing):
        problems = " and the ".join(
            f"{description} is missing (NaN) in {mask.sum():,} of {len(mask):,} rows"
            for description, mask in missing_masks.items()
            if mask.any()
        )
        remedy = (
            " To exclude those rows, pass drop_missing=True (--drop-missing on the command line)."
        )
        raise MissingValuesError(f"The {problems}.{'' if is_missing.all() else remedy}")


def _check_every_arm_observed(
    arm: NDArray[np.int8],
    arms: tuple[Label, ...],
    is_complete: Mask,
    multipliers: dict[str, NDArray[Any] | None],
    description: str,
) -> None:
    """Raise `InputError` if an arm has no complete row whose `multipliers` are all positive."""
    is_counted, conditions = is_complete.copy(), "an outcome"
    for parameter, values in multipliers.items():
        if values is not None:
            is_counted &= values > 0
            conditions += f" and a {parameter} above zero"
    arm_sizes = np.bincount(arm[is_counted], minlength=len(arms))
    if not arm_sizes.all():
        empty_arm = format_arm_name(arms, int(arm_sizes.argmin()))
        problem = "one arm only" if len(arms) == 2 else f"no {empty_arm} arm"
        raise InputError(
            f"The {description} has {problem} among the rows with {conditions}. Every arm needs "
            "at least one such row."
        )


def _encode_rows(
    data: CausalData,
    covariates: Any,
    codes: MissingValueCodes,
    duplicates: str,
    ids: NDArray[np.int64] | None,
    is_randomized: bool,
) -> CausalData:
    """Return `data` with its encoder, its encoded covariates and its duplicates filled in."""
    has_repeated_ids = find_repeated_units(ids) is not None
    may_merge = duplicates == "drop" or (duplicates == "auto" and has_repeated_ids)
    if may_merge:
        # Duplicates resemble category effects, so they are found before categories are inferred.
        encoder = CovariateEncoder().fit(covariates, allow_empty=True)
        data = replace(data, x=encoder.transform(covariates, check=False), encoder=encoder)
        data = replace(data, first_occurrence=_find_duplicates(data, duplicates, ids))
    is_unit = (
        np.ones(len(data), bool) if data.first_occurrence is None else data.first_occurrence < 0
    )
    if data.frequency is not None:
        is_unit &= data.frequency > 0
    if ids is not None and data.groups is None and find_repeated_units(ids[is_unit]) is not None:
        # Different rows with one ID are repeated measurements, which are not independent.
        data = replace(data, groups=find_repeated_units(ids))
    units = data.take(is_unit)
    encoder, x = encode_covariates(
        covariates if is_unit.all() else Table(covariates).take(is_unit),
        units.arm,
        units.y,
        codes,
        groups=units.groups,
        frequency=_convert_to_float(units.frequency),
        allow_empty=is_randomized,
        is_randomized=is_randomized,
    )
    x = x if is_unit.all() else encoder.transform(covariates, check=False)
    data = replace(data, x=x, encoder=encoder)
    return (
        data
        if may_merge
        else replace(data, first_occurrence=_find_duplicates(data, duplicates, ids))
    )


def _find_duplicates(
    data: CausalData, duplicates: str, ids: NDArray[np.int64] | None
) -> NDArray[np.intp] | None:
    """Return the input row that each row duplicates, or -1; None if there are no duplicates."""
    is_counted = data.weights > 0
    counted = data.take(is_counted)
    first_occurrences = resolve_duplicates(
        counted.x,
        counted.y,
        counted.arm,
        duplicates=duplicates,
        source=data.encoder.source_indices,
        ids=_select_rows(ids, is_counted),
        groups=counted.groups,
        sample_weight=counted.sample_weight,
    )
    if first_occurrences is None:
        return None
    is_duplicate = first_occurrences != np.arange(len(counted))
    input_rows = np.full(len(data), -1)
    input_rows[is_counted] = np.where(is_duplicate, counted.row_indices[first_occurrences], -1)
    return input_rows


def _check_values(data: CausalData, codes: MissingValueCodes, outcome: str, treatment: str) -> None:
    """Check the rows of positive weight for undeclared missing-value codes and for leakage."""
    weights = data.weights
    counted = data.take(weights > 0)
    is_weighted = data.sample_weight is not None or data.frequency is not None
    check_missing_codes(
        counted.x,
        data.encoder,
        counted.arm,
        counted.y,
        codes,
        weights=weights[weights > 0] if is_weighted else None,
        groups=counted.groups,
        frequency=_convert_to_float(counted.frequency),
        is_randomized=data.known_propensity is not None,
    )
    check_leakage(
        counted.x,
        data.encoder,
        counted.y,
        counted.arm,
        outcome=outcome,
        treatment=treatment,
        pretreatment=data.pretreatment,
    )
