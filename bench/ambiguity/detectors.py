"""Run the input validation on a table without fitting, and describe what it did."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from bench.ambiguity.lookalikes import Table
from nnci.exceptions import InputError, NNCIWarning
from nnci.inputs import check_training_data
from nnci.inputs.design import check_design
from nnci.learners.settings import Settings
from nnci.nuisance.informative_missingness import find_informative_missingness
from nnci.nuisance.strata import select_stratum_covariates


@dataclass(frozen=True)
class DetectorResult:
    """The error that stopped the analysis, if any, and a description of each alteration.

    `informative_missingness` names the covariates that a fit would warn about and, in a declared
    trial, not adjust for.
    """

    error: InputError | None = None
    alterations: tuple[str, ...] = ()
    informative_missingness: tuple[str, ...] = ()


def run_detectors(table: Table, method: str, **declarations) -> DetectorResult:
    """Validate `table` as `method` does, which is "fit" or "match"."""
    validate = {"fit": _validate_for_fit, "match": _validate_for_match}[method]
    try:
        with warnings.catch_warnings(action="ignore", category=NNCIWarning):
            return validate(table, declarations)
    except InputError as error:
        return DetectorResult(error)


def _validate_for_fit(table: Table, declarations: dict) -> DetectorResult:
    arguments = table.fit_arguments | declarations
    data = check_training_data(table.X, table.y, table.treatment, **arguments)
    alterations = _find_alterations(table, data, data.y, np.count_nonzero(data.weights))
    strata = select_stratum_covariates(data, Settings().n_folds)
    informative = find_informative_missingness(data, strata, np.random.default_rng(0))
    return DetectorResult(None, alterations, informative)


def _validate_for_match(table: Table, declarations: dict) -> DetectorResult:
    """Matching needs two arms and no missing value, so this uses only the complete columns."""
    table = replace(table, X=table.X.dropna(axis="columns"))
    if table.X.empty:
        return DetectorResult()
    treatment = table.treatment == np.unique(table.treatment)[-1]
    options = dict.fromkeys(("treated", "control", "exact", "propensity"))
    data, rows = (
        check_design(table.X, treatment, **options, **declarations),
        np.arange(len(table.y)),
    )
    outcome = data.outcome(table.y, rows)
    first_occurrences = data.find_duplicates(outcome, rows)
    row_count = len(rows if first_occurrences is None else np.unique(first_occurrences))
    return DetectorResult(None, _find_alterations(table, data, outcome, row_count))


def _find_alterations(table: Table, data, outcome, row_count: int) -> tuple[str, ...]:
    """Compare `table` with the validated `data` and `outcome`, of which `row_count` rows count."""
    if row_count != len(table.y):
        return (f"{len(table.y) - row_count} rows dropped or merged",)
    alterations = [] if np.array_equal(outcome, table.y) else ["outcomes changed"]
    encoder = data.encoder
    for index, name in enumerate(encoder.source_names):
        if (encoder.get_missing_mask(data.x, index) & table.X[name].notna().to_numpy()).any():
            alterations.append(f"{name} masked")
        if name in encoder.inferred_categories and name not in table.code_columns:
            alterations.append(f"{name} recoded as categorical")
    return tuple(alterations)
