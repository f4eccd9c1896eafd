"""Reading a run's results, and pivoting them to problems-by-models tables."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

from nnci.evaluation.metrics import MEASURES
from nnci.evaluation.store import FORMAT, format_model_key, open_store, validate_format
from nnci.exceptions import InputError

KEY_COLUMNS = ["dataset", "realization", "model"]
SWEEP_COLUMNS = ["recipe", "k", "metric", "subsample"]
COLUMNS = [
    *(*KEY_COLUMNS, *MEASURES, "failure", "seconds", "seed", *SWEEP_COLUMNS),
    *("settings", "data_hash", "versions", "format"),
]


def read_results(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Read every finished fit of a benchmark run, which may still be in progress.

    Parameters
    ----------
    folder : path-like
        The run's output directory.

    Returns
    -------
    pandas.DataFrame
        One row per fit, with the columns of ``results.csv``.

    Raises
    ------
    InputError
        If the directory has no run, or the run's format is newer than this release.
    OSError
        If the run's database is corrupt or unreadable.
    """
    with open_store(Path(folder)) as store:
        records, settings = store.read_records(), store.read_settings()
    model_order = {name: index for index, name in enumerate(settings)}
    dataset_order: dict[str, int] = {}
    for record in records:
        model_key = format_model_key(record["dataset"], record["model"])
        record |= {name: settings[model_key].get(name) for name in SWEEP_COLUMNS}
        record |= {"settings": json.dumps(settings[model_key]), "format": FORMAT}
        record["model_order"] = model_order[model_key]
        dataset_order[record["dataset"]] = min(
            model_order[model_key], dataset_order.get(record["dataset"], model_order[model_key])
        )
    records.sort(
        key=lambda row: (dataset_order[row["dataset"]], row["realization"], row["model_order"])
    )
    table = pd.DataFrame(records, columns=COLUMNS)
    return table.astype(dict.fromkeys([*MEASURES, "seconds"], np.float64))


def error_table(results: pd.DataFrame, measure: str = "root_pehe") -> pd.DataFrame:
    """Pivot one measure to a problems-by-models table for `compare`.

    Parameters
    ----------
    results : pandas.DataFrame
        Results from `run_benchmark` or `read_results`.
    measure : str, default="root_pehe"
        The column to pivot.

    Returns
    -------
    pandas.DataFrame of shape (n_problems, n_models)
        NaN marks a failed fit. Problems that some model has not yet been run on are excluded, and
        ``attrs["unfinished"]`` counts them.

    Raises
    ------
    InputError
        If `measure` is unknown or unavailable, or a fit appears twice in `results`.
    """
    if measure not in MEASURES:
        raise InputError(f"{measure!r} is not a measure. Choose from {', '.join(MEASURES)}.")
    if missing := [name for name in (*KEY_COLUMNS, measure) if name not in results]:
        raise InputError(
            f"results is not a table of benchmark results: it has no column {', '.join(missing)}."
        )
    if "format" in results:
        validate_format(results["format"].max(), "The table")
    if (duplicates := results[results.duplicated(KEY_COLUMNS)]).size:
        dataset, realization, model = duplicates[KEY_COLUMNS].iloc[0]
        raise InputError(
            f"{model} appears more than once on {dataset} {realization}. "
            "Give the models of different runs different names."
        )
    if "failure" in results and (results[measure].isna() & results["failure"].isna()).any():
        raise InputError(
            f"Some fits that succeeded have no {measure}: their Dataset has no realized_effect."
        )
    fits = results.set_index(KEY_COLUMNS)[measure]
    models = results["model"].unique()
    is_complete = pd.Series(True, fits.index).unstack(fill_value=False).all(axis=1)
    errors = fits.unstack().loc[is_complete, models]
    errors.attrs["unfinished"] = int((~is_complete).sum())
    return errors
