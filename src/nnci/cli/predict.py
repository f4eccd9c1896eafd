"""``nnci predict``."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import nnci
from nnci import io
from nnci.cli import decision, options
from nnci.exceptions import NNCIWarning


def predict(
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", exists=True, help="A model.nnci, or the directory that holds it."
        ),
    ],
    file: options.File,
    out: options.OutFile = None,
    id_column: options.Id = None,
    overwrite: options.Overwrite = False,
    level: Annotated[float, Option(help="The confidence level of the intervals.")] = 0.95,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Predict each row's effect with a saved model, and its arm if the model has a policy."""
    from nnci.cate.column_names import get_interval_names, get_prediction_names
    from nnci.estimators import row_effects
    from nnci.estimators.batches import BatchScorer

    model = model / "model.nnci" if model.is_dir() else model
    io.check_output_file(out, overwrite, [file, model])
    id_column = id_column and io.clean_name(id_column)
    estimator = nnci.load(model)
    data, policy = estimator.data_, _get_applicable_policy(estimator)
    output_names = get_prediction_names(data) + [decision.RECOMMENDATION_COLUMN] * bool(policy)
    if row_effects.has_intervals(estimator.fitted_):
        output_names += get_interval_names(data)
    else:
        warnings.warn(row_effects.NO_INTERVALS, NNCIWarning, stacklevel=2)
    io.check_name_conflicts([id_column or ""], output_names)
    batches = io.read_new_rows(
        file, data.encoder, id_column, encoding=encoding, decimal=decimal, sheet=sheet
    )
    scorer = BatchScorer(estimator.fitted_, policy, level)
    with closing(_generate_results(scorer, batches, bool(id_column), threads, scheduler)) as tables:
        io.write_batches(tables, out)


def _get_applicable_policy(estimator: Any) -> Any:
    """Return the estimator's policy, or None if it has none that a file of covariates can use."""
    policy = getattr(estimator, "policy_", None)
    if policy and policy.needs_row_costs:
        warnings.warn(
            "No arm is recommended, because the model's policy needs each row's cost. Learn it "
            "with the name of a covariate as cost (--cost).",
            NNCIWarning,
            stacklevel=3,
        )
        return None
    return policy


def _generate_results(
    scorer: Any,
    batches: Iterator[tuple[Any, Any]],
    has_ids: bool,
    threads: int | None,
    scheduler: str | None,
) -> Generator[Any]:
    """Yield Arrow tables of row labels and predictions, in the order of the input rows."""
    import numpy as np
    import pyarrow as pa

    from nnci.estimators.policy_inputs import find_empty_rows
    from nnci.policy.rules import NO_RECOMMENDATION
    from nnci.policy.tie_breaking import MIN_UNSHIFTED_ROWS

    # The scorer regroups the rows, so their labels and masks are buffered until they are scored.
    pending_labels, pending_empty_masks = [], []
    first_ids: list[Any] = []

    def generate_covariates() -> Iterator[Any]:
        for labels, X in batches:
            pending_labels.append(labels)
            first_ids.extend(labels[: MIN_UNSHIFTED_ROWS - len(first_ids)].column(0).to_pylist())
            if scorer.policy:
                pending_empty_masks.append(find_empty_rows(X, scorer.fitted.data))
            yield X

    tasks = scorer.generate_tasks(generate_covariates(), first_ids if has_ids else None)
    for columns, arms in _run_tasks(scorer, tasks, threads, scheduler):
        labels, n_rows = pa.concat_tables(pending_labels), len(next(iter(columns.values())))
        pending_labels[:] = [labels[n_rows:]]
        if arms is not None:
            is_empty = np.concatenate(pending_empty_masks)
            pending_empty_masks[:] = [is_empty[n_rows:]]
            arms = np.where(is_empty[:n_rows], NO_RECOMMENDATION, arms)
            columns |= decision.build_recommendation_column(arms, scorer.policy.arms)
        yield io.append_columns(labels[:n_rows], columns)


def _run_tasks(
    scorer: Any, tasks: Iterator[Any], threads: int | None, scheduler: str | None
) -> Iterator[Any]:
    """Score `tasks` in order, on the Dask cluster at `scheduler` or else on local threads."""
    from nnci._parallel import call_single_threaded, map_in_threads
    from nnci.evaluation.cluster import map_on_cluster
    from nnci.neighbors.runtime import resolve_thread_count

    if scheduler:
        return map_on_cluster(
            scheduler, partial(call_single_threaded, type(scorer).score_batch), scorer, tasks
        )
    return map_in_threads(scorer.score_batch, tasks, resolve_thread_count(threads))
