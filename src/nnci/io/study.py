"""Conversion of a file and command-line options to the validated arguments of a fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs import CausalData, check_training_data
from nnci.inputs.arms import read_arms
from nnci.inputs.columns import format_items
from nnci.inputs.propensity import RANDOMIZED
from nnci.io.roles import parse_declarations, read_role_columns, split_names
from nnci.io.table import FileTable


@dataclass(frozen=True)
class Study:
    """The arguments of a fit, read from a file.

    Attributes
    ----------
    table : FileTable
        The whole file, as stored.
    X : DataFrame or None
        The covariates; None in a trial without any.
    y : Series
        The outcome.
    fit_keywords : dict
        The keyword arguments of ``fit``.
    parameters : dict
        The estimator's parameters that govern validation.
    data : CausalData
        The result of validating all of these.
    """

    table: FileTable
    X: pd.DataFrame | None
    y: pd.Series
    fit_keywords: dict[str, Any]
    parameters: dict[str, Any]
    data: CausalData

    def encode_excluded_rows(self) -> Floats:
        """Encode the rows that lack a treatment or an outcome.

        The covariate-shift checks for new rows are skipped, because these rows are expected to
        differ from the complete ones.
        """
        is_excluded = ~self.data.take(self.data.observed).kept
        if self.X is None or not is_excluded.any():
            return np.empty((is_excluded.sum(), self.data.x.shape[1]))
        return self.data.encoder.transform(self.X[is_excluded], check=False)


def read_study(
    path: Path,
    *,
    treatment: str,
    outcome: str,
    treated: str | None,
    control: str | None,
    drop_missing: bool,
    groups: str | None,
    weights: str | None = None,
    frequency: str | None = None,
    id_column: str | None = None,
    propensity: list[str] | None = None,
    randomized: bool = False,
    duplicates: str = "auto",
    na_values: list[str] | None = None,
    pretreatment: list[str] | None = None,
    **reader_options: Any,
) -> Study:
    """Read a file and validate it for a fit, without importing TensorFlow.

    Parameters
    ----------
    path : Path
        The file.
    treatment, outcome, groups, weights, frequency, id_column : str or None
        The names of the columns with these roles.
    treated, control, drop_missing, propensity, randomized, duplicates, na_values, pretreatment
        The values of the options of ``nnci estimate`` with these names.
    **reader_options
        The covariate selection and the file format, for `read_role_columns`.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If an option, the file or its data are invalid.
    """
    if randomized and propensity is not None:
        raise InputError("Give --randomized or --propensity, not both.")
    roles = {
        "treatment": treatment,
        "outcome": outcome,
        "sample_weight": weights,
        "frequency": frequency,
        "groups": groups,
        "ids": id_column,
    }
    columns = read_role_columns(
        path,
        roles,
        # Arms with equal probabilities may share a column.
        propensity_names=split_names(propensity, unique=False),
        is_trial=randomized or propensity is not None,
        **reader_options,
    )
    fit_keywords: dict[str, Any] = dict(columns.by_role)
    y = fit_keywords.pop("outcome")
    if randomized:
        fit_keywords["propensity"] = RANDOMIZED
    elif propensity is not None:
        column_count = len(columns.propensities)
        _check_propensity_count(column_count, fit_keywords["treatment"], treated, control)
        fit_keywords["propensity"] = pd.DataFrame(dict(enumerate(columns.propensities)))
    parameters: dict[str, Any] = {"treated": treated, "control": control}
    parameters["drop_missing"] = drop_missing
    parameters |= parse_declarations(columns, duplicates, na_values, pretreatment)
    data = check_training_data(columns.X, y, **fit_keywords, **parameters)
    return Study(columns.table, columns.X, y, fit_keywords, parameters, data)


def _check_propensity_count(
    column_count: int, treatment: pd.Series, treated: str | None, control: str | None
) -> None:
    """Check that --propensity names one column for each arm, or a single one for two arms."""
    _, arms = read_arms(treatment, f"The treatment ({treatment.name!r})", treated, control)
    if column_count != len(arms) and (column_count, len(arms)) != (1, 2):
        alternative = f"one column, the probability of {arms[1]!r}, or " if len(arms) == 2 else ""
        raise InputError(
            f"--propensity needs {alternative}a column for each arm, in the order "
            f"{format_items(arms, len(arms))}, but it names {column_count}."
        )
