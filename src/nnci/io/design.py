"""Conversion of a file and command-line options to the arguments of a match."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnci.exceptions import MissingValuesError
from nnci.inputs.arguments import describe_argument, validate_outcome
from nnci.inputs.arms import NO_ARM, read_arms
from nnci.inputs.missing_codes import MissingValueCodes
from nnci.io.header import clean_name
from nnci.io.roles import parse_declarations, read_role_columns, split_names
from nnci.io.table import FileTable


@dataclass(frozen=True)
class Design:
    """The arguments of a match, read from a file.

    Attributes
    ----------
    table : FileTable
        The whole file, as stored.
    inclusion_mask : ndarray of bool, shape (n_file_rows,)
        The rows of `table` that the other attributes contain.
    X : DataFrame
        The covariates.
    y : Series or None
        The outcome, if one was named.
    keywords : dict
        `treatment`, `exact`, `treated`, `control` and `propensity`, for ``match``.
    declarations : dict
        `duplicates`, `na_values`, `pretreatment` and `ids`, for `check_design`.
    """

    table: FileTable
    inclusion_mask: NDArray[np.bool_]
    X: pd.DataFrame
    y: pd.Series | None
    keywords: dict[str, Any]
    declarations: dict[str, Any]


def read_design(
    path: Path,
    *,
    treatment: str,
    outcome: str | None,
    exact: list[str] | None,
    propensity: str | None,
    treated: str | None,
    control: str | None,
    drop_missing: bool,
    id_column: str | None,
    duplicates: str = "auto",
    na_values: list[str] | None = None,
    pretreatment: list[str] | None = None,
    **reader_options: Any,
) -> Design:
    """Read a file for matching.

    Parameters
    ----------
    path : Path
        The file.
    treatment, outcome, propensity, id_column : str or None
        The names of the columns with these roles.
    drop_missing : bool
        Whether to exclude rows that lack the treatment or the outcome. Rows whose outcome is a
        declared missing-value code are always excluded.
    exact, treated, control, duplicates, na_values, pretreatment
        The values of the options of ``nnci match`` with these names.
    **reader_options
        The covariate selection and the file format, for `read_role_columns`.

    Returns
    -------
    Design

    Raises
    ------
    InputError
        If an option or the file is invalid.
    """
    exact_names = split_names(exact)
    columns = read_role_columns(
        path,
        {"treatment": treatment, "outcome": outcome, "ids": id_column},
        propensity_names=[] if propensity is None else [clean_name(propensity)],
        exact=exact_names,
        **reader_options,
    )
    assert columns.X is not None
    declarations = parse_declarations(columns, duplicates, na_values, pretreatment)
    treatment_column, y = columns.by_role["treatment"], columns.by_role.get("outcome")
    subject = f"The {describe_argument(treatment_column, 'treatment')}"
    is_missing = read_arms(treatment_column, subject, treated, control, only_two=True)[0] == NO_ARM
    is_code = np.zeros_like(is_missing)
    if y is not None:
        codes = MissingValueCodes.from_declaration(
            declarations["na_values"], list(columns.X), str(y.name)
        )
        values = validate_outcome(y)
        is_missing |= np.isnan(values)
        is_code = np.isnan(codes.mask_outcome(values)) & ~is_missing
    if (is_missing | is_code).all():
        raise MissingValuesError(f"No row of {path.name} has both a treatment and an outcome.")
    is_included = ~(is_code | (is_missing & drop_missing))

    def select_rows(values: Any) -> Any:
        return values if values is None or is_included.all() else values[is_included]

    keywords = {
        "treatment": select_rows(treatment_column),
        "exact": exact_names,
        "treated": treated,
        "control": control,
        "propensity": select_rows(next(iter(columns.propensities), None)),
    }
    declarations["ids"] = select_rows(columns.by_role.get("ids"))
    X = select_rows(columns.X)
    return Design(columns.table, is_included, X, select_rows(y), keywords, declarations)
