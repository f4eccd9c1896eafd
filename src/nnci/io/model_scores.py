"""Select the model columns of a table that has one row of scores for each problem."""

import sys

import pandas as pd

from nnci.exceptions import InputError
from nnci.inputs.columns import MISSING_MARKERS

# "column 1" is the reader's default name for an unnamed first column.
_LABEL_NAMES = {"problem", "dataset", "instance", "realization", "id", "seed", "run", "column 1"}
_MODEL_LABEL_NAMES = {"model", "method", "estimator", "algorithm"}
_SUMMARY_LABEL = r"(?i)(mean|average|avg|median|total)\W*"


def select_model_columns(table: pd.DataFrame, labels: list[str] | None) -> pd.DataFrame:
    """Drop the columns that identify problems, so that they are not ranked as models.

    Parameters
    ----------
    table : DataFrame of shape (n_problems, n_columns)
        The scores and the label columns.
    labels : list of str or None
        The names of the label columns. If None, they are detected and printed.

    Returns
    -------
    DataFrame of shape (n_problems, n_models)

    Raises
    ------
    InputError
        If a label column is absent, the table is transposed, or a row summarizes the others.
    """
    table = table.mask(table.map(lambda cell: str(cell).lower() in MISSING_MARKERS))
    names = _detect_label_columns(table) if labels is None else labels
    if unknown_names := [name for name in names if name not in table]:
        raise InputError(f"--labels: the table has no column {unknown_names[0]!r}.")
    if names and labels is None:
        if _MODEL_LABEL_NAMES & {name.lower() for name in names}:
            raise InputError(
                "The rows of this table seem to be models. Give each model a column and each "
                "problem a row; if it is already so, list the other columns in --labels."
            )
        print(f"Taking {', '.join(names)} to name the problems; see --labels.", file=sys.stderr)
    for name in names:
        summary_mask = table[name].astype(str).str.fullmatch(_SUMMARY_LABEL)
        if summary_mask.any():
            raise InputError(
                f"The row {table[name][summary_mask].iloc[0]!r} summarizes the others. Remove it, "
                "or it would count as a problem."
            )
    return table.drop(columns=names)


def _detect_label_columns(table: pd.DataFrame) -> list[str]:
    names: list[str] = []
    for index, (name, column) in enumerate(table.items()):
        numbers = pd.to_numeric(column, errors="coerce")
        is_text = column.notna().any() and numbers.isna().all()
        is_counter = len(table) > 2 and (numbers % 1 == 0).all() and (numbers.diff()[1:] == 1).all()
        # After the first model column, repeated text may be a model's status, such as "failed".
        is_leading = index == len(names)
        is_label = (is_text or is_counter) if is_leading else (is_text and column.is_unique)
        if is_label or name.lower() in _LABEL_NAMES:
            names.append(name)
        elif is_text:
            raise InputError(
                f"Column {name!r} holds no numbers. If it is not a model, list it in --labels with "
                "the columns that identify the problems. If its fits failed, leave its cells empty."
            )
    return names
