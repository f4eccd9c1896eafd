"""Stream a file of new rows for prediction, with the column types of the training table."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs import CovariateEncoder
from nnci.inputs.columns import format_items
from nnci.inputs.tables import find_columns
from nnci.io.header import clean_name
from nnci.io.labelled_codes import warn_about_labelled_codes
from nnci.io.reading import read_batches
from nnci.io.table import FileTable, Kind


def read_new_rows(
    path: Path, encoder: CovariateEncoder, id_column: str | None, **file_format: Any
) -> Iterator[tuple[Any, pd.DataFrame | Floats]]:
    """Read the covariates of a fitted model from a file, in batches.

    Parameters
    ----------
    path : Path
        The file to read.
    encoder : CovariateEncoder
        The model's encoder. If it was fitted to an array, columns are matched by position.
    id_column : str or None
        The name of the identifier column.
    **file_format
        ``encoding``, ``decimal`` and ``sheet``, as for ``read_batches``.

    Yields
    ------
    row_labels : pyarrow.Table
        The batch's identifiers or row numbers.
    X : DataFrame or ndarray of shape (n_rows, n_covariates)
        The batch's covariates. It is an array if the model has none.

    Raises
    ------
    InputError
        If the file is unreadable, or its columns don't match the model's.
    """
    covariates = [clean_name(name) for name in encoder.source_names]
    id_columns = [id_column] if id_column else []
    by_position = bool(covariates) and not encoder.has_names
    expected = [*covariates, *id_columns]
    open_batches = partial(
        read_batches, path, expected=expected, all_columns=by_position, **file_format
    )
    batches = open_batches()
    first_batch = next(batches)
    if by_position:
        covariates = [name for name in first_batch.names if name not in id_columns]
        if len(covariates) != len(encoder.source_names):
            raise InputError(
                f"{path.name} has {len(covariates)} columns of covariates, but the model was "
                f"fitted to an array of {len(encoder.source_names)}, and takes them by position."
            )
    kinds: dict[str, Kind] = dict.fromkeys(id_columns, "labels")
    for name, source_name in zip(covariates, encoder.source_names, strict=True):
        kinds[name] = "labels" if source_name in encoder.categories else "numbers"
    find_columns(list(kinds), first_batch.names, path.name)
    # This second pass is lazy: it runs only if the first batch doesn't prove the decimal mark.
    later_batches = () if first_batch.is_whole else islice(open_batches(), 1, None)
    decimal = first_batch.infer_decimal_mark(kinds, later_batches)
    specs = zip(covariates, encoder.column_specs, strict=True)
    declared_codes = {name: spec.na_values or () for name, spec in specs}
    for table in chain([first_batch], batches):
        if by_position:
            _check_same_columns(table, first_batch)
        table.decimal = decimal
        X = np.empty((len(table), 0))
        if covariates:
            X = table.to_frame(kinds)[covariates].set_axis(encoder.source_names, axis="columns")
            _match_float32_categories(X, encoder)
            warn_about_labelled_codes(table, declared_codes)
        yield table.get_row_labels(id_column), X


def _match_float32_categories(X: pd.DataFrame, encoder: CovariateEncoder) -> None:
    """Replace 0.1 with 0.10000000149011612 in ``X`` where the encoder has only that category.

    Such categories come from float32 training columns, in Python or in a saved model.
    """
    for name, categories in encoder.categories.items():
        if X[name].dtype.kind == "f":
            labels = pd.Series(categories, dtype=object)
            known = labels[pd.to_numeric(labels, errors="coerce").notna()].to_numpy(np.float64)
            rounded = X[name].astype(np.float32).astype(np.float64)
            is_alias = ~X[name].isin(known) & rounded.isin(known) & (rounded % 1 > 0)
            X[name] = X[name].mask(is_alias, rounded)


def _check_same_columns(table: FileTable, first_batch: FileTable) -> None:
    """Raise if an unnamed column is empty, and so dropped, in only one of the two batches."""
    if differing_names := sorted(set(table.names) ^ set(first_batch.names)):
        raise InputError(
            f"In {table.file_name}, {format_items(differing_names)} has no name, and has values "
            f"either in the first rows or in data rows {table.row_offset + 1:,} to "
            f"{table.row_offset + len(table):,}, but not in both. The model takes its columns by "
            "position, so name that column or remove it."
        )
