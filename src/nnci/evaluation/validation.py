"""Validation of the problems-by-models table for the profiles and the rank tests."""

from typing import Any

import numpy as np
import pandas as pd

from nnci.exceptions import InputError


def validate_error_table(errors: Any) -> pd.DataFrame:
    """Return `errors` as a float64 data frame, with NaN for each missing or infinite value."""
    try:
        table = pd.DataFrame(errors.to_pandas() if hasattr(errors, "to_pandas") else errors)
    except ValueError as error:
        raise InputError(
            f"errors must be a table of problems (rows) by models (columns): {error}"
        ) from error
    n_problems, n_models = table.shape
    if n_problems < 1 or n_models < 2:
        raise InputError(
            "A comparison needs at least one problem (row) and two models (columns), "
            f"but the table is {n_problems} by {n_models}."
        )
    if table.columns.has_duplicates:
        duplicate = table.columns[table.columns.duplicated()][0]
        raise InputError(f"Two models are named {duplicate!r}. Column names must be unique.")
    values = np.empty(table.shape)
    for index, (model, column) in enumerate(table.items()):
        numbers = pd.to_numeric(column, errors="coerce")
        if (non_numeric := column[numbers.isna() & column.notna()]).size:
            raise InputError(
                f"Column {model!r} holds {non_numeric.iloc[0]!r}, which is not a number. Each "
                "column must be one model's errors, left empty where its fit failed."
            )
        values[:, index] = numbers.to_numpy(np.float64, na_value=np.nan)
    values[np.isinf(values)] = np.nan
    return pd.DataFrame(values, table.index, table.columns)
