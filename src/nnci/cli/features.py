"""The ``nnci features`` command."""

from functools import partial
from typing import Any

import nnci
from nnci import io
from nnci.cli import options


def features(
    file: options.File,
    treatment: options.Treatment,
    outcome: options.Outcome,
    covariates: options.Covariates = None,
    all_but: options.AllBut = None,
    out: options.OutFile = None,
    categorical: options.Categorical = None,
    treated: options.Treated = None,
    control: options.Control = None,
    drop_missing: options.DropMissing = False,
    duplicates: options.Duplicates = "auto",
    na_values: options.NaValues = None,
    pretreatment: options.Pretreatment = None,
    id_column: options.RowId = None,
    groups: options.Groups = None,
    k: options.K = None,
    metric: options.Metric = None,
    subsample: options.Subsample = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Add a neighbour column for each arm to a table.

    Each is the mean outcome of the row's nearest rows in that arm. A row is never its own
    neighbour. Continuous covariates are standardized.
    """
    from nnci.inputs.design import check_category_counts

    io.check_output_file(out, overwrite, [file])
    study = io.read_study(
        file,
        treatment=treatment,
        outcome=outcome,
        covariates=covariates,
        all_but=all_but,
        categorical=categorical,
        treated=treated,
        control=control,
        drop_missing=drop_missing,
        duplicates=duplicates,
        na_values=na_values,
        pretreatment=pretreatment,
        id_column=id_column,
        groups=groups,
        encoding=encoding,
        decimal=decimal,
        sheet=sheet,
    )
    data = study.data
    arms = ("control", "treated") if data.n_arms == 2 else data.labels
    feature_names = [f"neighbor_outcome_{arm}" for arm in arms]
    io.check_name_conflicts(study.table.names, feature_names)
    check_category_counts(
        data.encoder,
        (),
        "Merge the rare categories or remove it from the covariates. To adjust for it as a fixed "
        "effect, use nnci estimate.",
    )
    search: Any = nnci.neighbor_outcomes
    if scheduler:
        search = partial(nnci.evaluation.cluster_neighbor_outcomes, scheduler=scheduler)
    settings = options.omit_none(k=k, metric=metric, subsample=subsample, n_threads=threads)
    means = _compute_neighbor_means(data, arms, partial(search, random_state=seed, **settings))
    io.write_table(study.table, dict(zip(feature_names, means.T, strict=True)), out)


def _compute_neighbor_means(data: Any, arms: tuple[str, ...], search: Any) -> Any:
    """Return the (n_file_rows, n_arms) features, with NaN for the rows that `data` excludes."""
    import numpy as np

    from nnci.inputs import Scaling

    data = data.take(data.observed)
    # Duplicates are not searched: each would leak the outcome of its first occurrence to that row.
    units = data.take(data.weights > 0)
    means = np.full((data.input_row_count, data.n_arms), np.nan)
    means[units.kept] = search(
        units.x,
        units.y,
        treatment=units.treatment if data.n_arms == 2 else np.array(arms)[units.arm],
        arms=None if data.n_arms == 2 else arms,
        feature_weights=Scaling.from_data(units).feature_weights,
        groups=units.groups,
    )
    if data.first_occurrence is not None:
        means[data.kept & ~units.kept] = means[data.first_occurrence[data.first_occurrence >= 0]]
    return means
