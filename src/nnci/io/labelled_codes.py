"""Report labelled Stata and SPSS values that may be undeclared missing-value codes."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnci.exceptions import FileWarning, MissingValueCodeError
from nnci.inputs.columns import format_label
from nnci.inputs.missing_codes import MissingValueCodes
from nnci.inputs.sentinels import match_codes
from nnci.io.table import FileTable


def check_labelled_codes(
    table: FileTable, covariate_names: Sequence[str], outcome_name: str | None, na_values: Any
) -> None:
    """Raise if a covariate or the outcome has a labelled code that `na_values` doesn't cover.

    Parameters
    ----------
    table : FileTable
        The file, after its columns have been converted.
    covariate_names : sequence of str
        The names of the covariates.
    outcome_name : str or None
        The name of the outcome, if there is one.
    na_values : None, list of float, or dict of str to list of float
        The parsed values of --na-values.

    Raises
    ------
    MissingValueCodeError
        If such a value is declared neither missing nor real. The message names every such column.
    """
    declaration = MissingValueCodes.from_declaration(na_values, covariate_names, outcome_name)
    declared_codes = {}
    if outcome_name is not None and not declaration.is_outcome_declared:
        declared_codes[outcome_name] = declaration.outcome
    for name in covariate_names:
        if name not in declaration.declared_covariates:
            declared_codes[name] = declaration.covariates.get(name, ())
    if suspects := _find_undeclared_codes(table, declared_codes):
        as_missing = " ".join(
            f"--na-values {name}={','.join(map(format_label, labels))}"
            for name, labels in suspects.items()
        )
        as_real = " ".join(f"--na-values {name}=" for name in suspects)
        raise MissingValueCodeError(
            f"{_describe_codes(suspects)} If they mean missing, pass {as_missing}. If they are "
            f"real values, pass {as_real}.",
            column=next(iter(suspects)),
        )


def warn_about_labelled_codes(
    table: FileTable, declared_codes: Mapping[str, Iterable[float]]
) -> None:
    """Warn about labelled codes in columns to which --na-values doesn't apply.

    Parameters
    ----------
    table : FileTable
        The file, after its columns have been converted.
    declared_codes : mapping of str to iterable of float
        For each column to check, the codes that are already read as missing.
    """
    if suspects := _find_undeclared_codes(table, declared_codes):
        warnings.warn(
            f"{_describe_codes(suspects)} They are read as numbers. If they mean missing, declare "
            "them missing in the file.",
            FileWarning,
            stacklevel=2,
        )


def _find_undeclared_codes(
    table: FileTable, declared_codes: Mapping[str, Iterable[float]]
) -> dict[str, dict[float, str]]:
    """Return the labels of the suspected codes outside `declared_codes`, by column."""
    suspects: dict[str, dict[float, str]] = {}
    for name, codes in declared_codes.items():
        for value, label in table.find_labelled_missing_codes(name).items():
            if not match_codes(np.array(value), codes):
                suspects.setdefault(name, {})[value] = label
    return suspects


def _describe_codes(suspects: dict[str, dict[float, str]]) -> str:
    descriptions = (
        f"in column {name!r}, "
        + " and ".join(
            f"{format_label(code)} is labelled {text!r}" for code, text in labels.items()
        )
        for name, labels in suspects.items()
    )
    return (
        "Labelled values look like missing-value codes, but the file doesn't declare them missing: "
        f"{'; '.join(descriptions)}."
    )
