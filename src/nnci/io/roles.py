"""Assignment of a file's columns to the roles that the command line names."""

import csv
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnci.exceptions import DataWarning, InputError, MissingValuesError
from nnci.inputs.columns import format_items
from nnci.inputs.tables import find_columns
from nnci.io.header import clean_name
from nnci.io.labelled_codes import check_labelled_codes, warn_about_labelled_codes
from nnci.io.reading import read_table
from nnci.io.table import FileTable, Kind

# Each role is named after the parameter of `fit` that receives its column.
_ROLE_KINDS: dict[str, Kind] = {
    "ids": "labels",
    "treatment": "treatment",
    "outcome": "outcome",
    "sample_weight": "numbers",
    "frequency": "numbers",
    "groups": "labels",
}
_MIN_ROWS_FOR_ROW_NUMBERS = 50


@dataclass(frozen=True)
class RoleColumns:
    """A file's columns, by role.

    Attributes
    ----------
    table : FileTable
        The whole file, as stored.
    X : DataFrame or None
        The covariates; None in a trial without any.
    by_role : dict of str to Series
        The column of each specified role.
    propensities : list of Series
        The propensity columns.
    """

    table: FileTable
    X: pd.DataFrame | None
    by_role: dict[str, pd.Series]
    propensities: list[pd.Series]


def read_role_columns(
    path: Path,
    roles: dict[str, str | None],
    *,
    covariates: list[str] | None,
    all_but: list[str] | None,
    categorical: list[str] | None,
    propensity_names: list[str],
    exact: Sequence[str] = (),
    cost_names: Sequence[str] = (),
    is_trial: bool = False,
    **file_format: Any,
) -> RoleColumns:
    """Read a file, and parse the columns that have a role.

    Parameters
    ----------
    path : Path
        The file.
    roles : dict of str to str or None
        The column name for each role, or None if the role is unspecified.
    covariates, all_but, categorical : list of str or None
        The values of the options with these names: comma-separated column names.
    propensity_names : list of str
        The propensity columns.
    exact : sequence of str
        Columns that are covariates whether or not `covariates` or `all_but` selects them.
    cost_names : sequence of str
        The covariates that are used as costs, and whose unit therefore changes the result.
    is_trial : bool, default False
        Whether the covariates are optional.
    **file_format
        Passed to `read_table`.

    Returns
    -------
    RoleColumns

    Raises
    ------
    InputError
        If a column is absent, has two conflicting roles, or is unusable as a covariate.
    """
    if (covariates is None) == (all_but is None) and not (is_trial and covariates is None):
        raise InputError(
            "State the covariates, either as --covariates A,B,C or as --all-but X,Y. Use only "
            "columns measured before the treatment: adjusting for a later one biases the effect."
        )
    selected, excluded, categorical_names = map(split_names, (covariates, all_but, categorical))
    selected += [name for name in exact if name not in selected]
    role_names = {role: clean_name(name) for role, name in roles.items() if name is not None}
    _check_single_role(role_names, [*selected, *propensity_names])
    required = [*role_names.values(), *selected, *categorical_names, *propensity_names]

    table = read_table(path, expected=[*required, *excluded], **file_format)
    absent_exclusions = [name for name in excluded if name not in table.names]
    find_columns([*required, *absent_exclusions], table.names, path.name)
    if all_but is not None:
        reserved = {*role_names.values(), *propensity_names, *excluded}
        selected = [name for name in table.names if name not in reserved or name in exact]
    if not selected and not is_trial:
        raise InputError("There are no covariates. Name at least one column to adjust for.")
    check_covariate_names(categorical_names, selected, "--categorical")

    # For a column with several roles, the later kind takes precedence.
    kinds = {role_names[role]: kind for role, kind in _ROLE_KINDS.items() if role in role_names}
    kinds |= dict.fromkeys(propensity_names, "numbers")
    kinds |= {name: "labels" if name in categorical_names else "either" for name in selected}
    unit_dependent = [name for role, name in role_names.items() if role in ("outcome", "frequency")]
    frame = table.to_frame(kinds, unit_dependent=[*unit_dependent, *cost_names])
    undeclarable = [name for name in kinds if name not in (*selected, role_names.get("outcome"))]
    warn_about_labelled_codes(table, dict.fromkeys(undeclarable, ()))
    X = frame[selected]
    _check_empty_columns(X, path.name, are_explicit=all_but is None)
    if all_but is not None:
        _check_row_numbers(X)
    if categorical_names:
        X = X.astype(dict.fromkeys(categorical_names, "category"))
    return RoleColumns(
        table,
        X if selected else None,
        {role: frame[name] for role, name in role_names.items()},
        [frame[name] for name in propensity_names],
    )


def split_names(option_values: Sequence[str] | None, *, unique: bool = True) -> list[str]:
    """Split comma-separated column names. A name that contains a comma must be in double quotes."""
    rows = csv.reader(map(clean_name, option_values or []), skipinitialspace=True)
    names = [clean_name(name) for row in rows for name in row if name.strip()]
    return list(dict.fromkeys(names)) if unique else names


def check_covariate_names(names: Sequence[str], covariates: Sequence[str], option: str) -> None:
    """Raise `InputError` if the command-line `option` names a column outside `covariates`."""
    if unknown := [name for name in names if name not in covariates]:
        raise InputError(f"{option} names {format_items(unknown)}, not among the covariates.")


def parse_declarations(
    columns: RoleColumns,
    duplicates: str,
    na_values: list[str] | None,
    pretreatment: list[str] | None,
) -> dict[str, Any]:
    """Convert --duplicates, --na-values and --pretreatment to the library's parameters.

    Parameters
    ----------
    columns : RoleColumns
        The columns that the options refer to.
    duplicates : str
        Passed through.
    na_values : list of str or None
        Each is "COLUMN=CODES", or "CODES" for every column. CODES is a comma-separated list of
        numbers; an empty one declares that all values are real.
    pretreatment : list of str or None
        Comma-separated column names.

    Returns
    -------
    dict
        The keyword arguments `duplicates`, `na_values` and `pretreatment`.

    Raises
    ------
    InputError
        If a code is not a number, or a name is not a covariate's.
    MissingValueCodeError
        If a value's label suggests a missing-value code, and `na_values` doesn't cover it.
    """
    by_name = {} if columns.X is None else dict(columns.X.items())
    covariate_names, outcome_name = list(map(str, by_name)), None
    pretreatment_names = split_names(pretreatment)
    check_covariate_names(pretreatment_names, covariate_names, "--pretreatment")
    if (outcome := columns.by_role.get("outcome")) is not None:
        outcome_name = str(outcome.name)
        by_name[outcome_name] = outcome
    codes = None if na_values is None else _parse_na_values(na_values, by_name)
    check_labelled_codes(columns.table, covariate_names, outcome_name, codes)
    return {
        "duplicates": duplicates,
        "na_values": codes,
        "pretreatment": pretreatment_names or None,
    }


def _parse_na_values(
    option_values: list[str], columns: dict[Any, pd.Series]
) -> list[float] | dict[str, list[float]]:
    """Return a list if every entry applies to all columns, and otherwise a dict by column."""
    codes_by_name: dict[str, list[float]] = {}
    for entry in option_values:
        name, _, codes = entry.rpartition("=")
        parsed = [_parse_code(code, entry) for code in codes.split(",") if code.strip()]
        codes_by_name.setdefault(clean_name(name), []).extend(parsed)
    common_codes = codes_by_name.pop("", None)
    if common_codes is None:
        return codes_by_name
    if not codes_by_name:
        return common_codes
    # An entry exempts its column from the search for other codes, so it is only added where the
    # common codes occur. An empty one declares the values of every column real.
    for name, column in columns.items():
        if not common_codes or pd.to_numeric(column, errors="coerce").isin(common_codes).any():
            codes_by_name.setdefault(name, []).extend(common_codes)
    return codes_by_name


def _parse_code(text: str, entry: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(
            f"--na-values {entry} has the code {text!r}, which is not a number. Write "
            "COLUMN=-99,-98 for one column, -99 for every column, or COLUMN= if all of its values "
            "are real."
        ) from None


def _check_single_role(role_names: dict[str, str], other_names: list[str]) -> None:
    role_counts = Counter([*role_names.values(), *other_names])
    for role in ("treatment", "outcome", "frequency"):
        if role in role_names and role_counts[role_names[role]] > 1:
            raise InputError(
                f"{role_names[role]!r} is the {role}, so it can't be a covariate or have any "
                "other role."
            )


def _check_empty_columns(X: pd.DataFrame, file_name: str, *, are_explicit: bool) -> None:
    """Raise an error for an empty covariate that the user named, and warn of any other."""
    if empty := [name for name, column in X.items() if column.isna().all()]:
        problem = f"{file_name} has no values for {format_items(empty)}"
        if are_explicit:
            raise MissingValuesError(f"{problem}. Supply them, or remove them from --covariates.")
        warnings.warn(f"{problem}, so they are not adjusted for.", DataWarning, stacklevel=2)


def _check_row_numbers(X: pd.DataFrame) -> None:
    """Reject strictly increasing integers, which determine the arm in a file sorted by it."""
    for name, column in X.select_dtypes("number").items():
        if len(column) >= _MIN_ROWS_FOR_ROW_NUMBERS and column.is_monotonic_increasing:
            values = column.to_numpy(dtype=float)
            if (np.diff(values) > 0).all() and (values % 1 == 0).all():
                raise InputError(
                    f"{name!r} rises with every row, like a row number or an identifier. Add it "
                    "to --all-but, or list it in --covariates if you mean to adjust for it."
                )
