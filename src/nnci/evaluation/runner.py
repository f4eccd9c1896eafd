"""The resumable benchmark runner."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from nnci._checks import validate_integer
from nnci._progress import show_progress
from nnci.evaluation import workers
from nnci.evaluation.benchmarks import Benchmark, get_benchmark, has_builtin_loader
from nnci.evaluation.export import write_csv
from nnci.evaluation.models import clone_with_parameters, describe_settings
from nnci.evaluation.results import KEY_COLUMNS, read_results
from nnci.evaluation.store import (
    DATABASE_FILE,
    SEED_KEY,
    Store,
    format_dataset_key,
    format_model_key,
    open_store,
)
from nnci.evaluation.trial import Trial, compute_data_hash, load_problem
from nnci.exceptions import InputError, NNCIWarning

RESULTS_FILE = "results.csv"
# Realization i of a run with seed s is split and fitted with the seed s * SEED_STRIDE + i.
SEED_STRIDE = 1_000_000
MAX_SEED = 2**31 // SEED_STRIDE - 1  # Third-party estimators need 32-bit seeds.


def run_benchmark(
    datasets: str | Benchmark | Iterable[str | Benchmark],
    models: Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    realizations: int | Mapping[str, int] | None = None,
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    scheduler: Any = None,
    retry_failed: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Fit and score every model on every realization of every data set.

    Each fit is stored in `out` when it finishes, and a repeated call runs only the missing fits.
    Models, data sets and realizations can be added to a run, but stored settings can't be changed.

    Parameters
    ----------
    datasets : str, Benchmark, or iterable of them
        Names in `BENCHMARKS`, or custom benchmarks.
    models : mapping
        Unfitted estimators by label, each with ``fit(X, y, *, treatment)`` and ``effect(X)``. A
        ``random_state`` of None is replaced by the realization's seed.
    out : path-like
        The run's output directory. Its ``results.csv`` has every fit stored so far.
    realizations : int or mapping, optional
        The number of realizations, for all data sets or by name. It is capped at a benchmark's
        ``limit``.
    overrides : mapping, optional
        For each data set name, parameters to set in every model.
    seed : int, default=0
        The seed of the splits and the models.
    n_jobs : int, optional
        The number of single-threaded worker processes, by default one per core. 0 runs the fits in
        the calling process, for debugging.
    scheduler : str or distributed.Client, optional
        A Dask scheduler to use instead of local workers.
    retry_failed : bool, default=False
        Whether to rerun the fits that are stored as failed.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    pandas.DataFrame
        One row per requested fit. A model's exception is recorded in the ``failure`` column.

    Raises
    ------
    InputError
        If an argument is invalid, or `out` has a run with different settings or data.
    OSError
        If the data, the run's database or the cluster is unavailable.

    Examples
    --------
    >>> import nnci
    >>> from nnci.evaluation import compare, error_table, run_benchmark
    >>> models = {"NN-TARnet": nnci.NNTARnet(), "TARnet": nnci.TARnet()}
    >>> results = run_benchmark("confounded", models, "run", realizations=10)  # doctest: +SKIP
    >>> compare(error_table(results, "root_pehe"))  # doctest: +SKIP
    """
    names = [datasets] if isinstance(datasets, str | Benchmark) else datasets
    benchmarks = [get_benchmark(dataset) for dataset in names]
    validate_models(models)
    seed = validate_integer(seed, "seed", 0, MAX_SEED)
    if n_jobs not in (None, -1):
        validate_integer(n_jobs, "n_jobs (--jobs)", 0, 4096)
    counts = _count_realizations(benchmarks, realizations)
    _validate_dataset_names("overrides", overrides or {}, benchmarks)

    directory = Path(out)
    _validate_output_directory(directory)
    trials, settings = _plan_trials(benchmarks, models, counts, overrides or {}, seed)

    with open_store(directory, create=True) as store:
        if retry_failed:
            _delete_failed_models(store, trials)
        store.register_settings(settings)
        _run_missing_trials(trials, store, n_jobs, scheduler, retry_failed, progress)
    results = read_results(directory)
    write_csv(results, directory / RESULTS_FILE)
    if results["versions"].nunique() > 1:
        warnings.warn(
            f"The fits in {directory} were made with different library versions; "
            "see the 'versions' column.",
            NNCIWarning,
            stacklevel=2,
        )
    keys = pd.MultiIndex.from_frame(results[KEY_COLUMNS])
    return results[keys.isin([trial.key for trial in trials])].reset_index(drop=True)


def _plan_trials(
    benchmarks: list[Benchmark],
    models: Mapping[str, Any],
    counts: Mapping[str, int],
    overrides: Mapping[str, Mapping[str, Any]],
    seed: int,
) -> tuple[list[Trial], dict[str, Any]]:
    """Return the trials in execution order, and the settings that a resumed run must match."""
    settings: dict[str, Any] = {SEED_KEY: seed}
    trials = []
    for benchmark in benchmarks:
        settings[format_dataset_key(benchmark.name)] = _describe_benchmark(benchmark)
        for label, estimator in models.items():
            estimator = clone_with_parameters(estimator, overrides.get(benchmark.name, {}))
            settings[format_model_key(benchmark.name, label)] = _describe_model(estimator)
            trials += [
                Trial(benchmark, realization, label, estimator, seed * SEED_STRIDE + realization)
                for realization in range(1, counts[benchmark.name] + 1)
            ]
    # Interleave the data sets, so that a partial run has the same fraction of each.
    trials.sort(key=lambda trial: (trial.realization - 1) / counts[trial.benchmark.name])
    return trials, settings


def _describe_benchmark(benchmark: Benchmark) -> dict[str, Any]:
    data = load_problem(benchmark, 1)
    data.split(0, benchmark.test_size)  # Validates test_size before anything is stored.
    # Built-in data are identified by their hash alone, so that a run can resume in a later release.
    loader = {} if has_builtin_loader(benchmark) else {"load": benchmark.load}
    return describe_settings(
        {**loader, "test_size": benchmark.test_size, "data": compute_data_hash(data)}
    )


def _delete_failed_models(store: Store, trials: list[Trial]) -> None:
    """Delete each model with no successful fit on a data set, so that its settings may change."""
    succeeded = {(r["dataset"], r["model"]) for r in store.read_records() if "failure" not in r}
    for dataset, label in {(trial.benchmark.name, trial.model) for trial in trials} - succeeded:
        store.delete_model(dataset, label)


def _run_missing_trials(
    trials: list[Trial],
    store: Store,
    n_jobs: int | None,
    scheduler: Any,
    retry_failed: bool,
    progress: bool,
) -> None:
    hashes: dict[tuple[str, int], str] = {}
    completed = set()
    for record in store.read_records():
        _validate_data_hash(record, hashes)
        if not (retry_failed and "failure" in record):
            completed.add(tuple(record[name] for name in KEY_COLUMNS))
    missing = [trial for trial in trials if trial.key not in completed]
    if not missing:
        return
    if scheduler is not None:
        records = workers.run_on_cluster(missing, scheduler)
    elif n_jobs == 0:
        records = workers.run_in_process(missing)
    else:
        records = workers.run_in_local_workers(
            missing, n_jobs if n_jobs and n_jobs > 0 else joblib.cpu_count()
        )
    title = f"{len(missing):,} of {len(trials):,} fits to do"
    with (
        warnings.catch_warnings(),
        closing(records),
        show_progress(title, len(missing), show=progress) as update_progress,
    ):
        # joblib restarts a worker whose memory grew by 300 MB between fits. No result is affected.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        for record in records:
            _validate_data_hash(record, hashes)
            store.write_record(record)
            update_progress()


def _validate_data_hash(record: Mapping[str, Any], hashes: dict[tuple[str, int], str]) -> None:
    """Raise if the data hash of `record` differs from that of earlier fits of the same problem."""
    problem, data_hash = (record["dataset"], record["realization"]), record.get("data_hash")
    if data_hash and hashes.setdefault(problem, data_hash) != data_hash:
        raise InputError(
            f"Realization {problem[1]} of {problem[0]!r} is not the data that other models were "
            "fitted on. Its loader must be deterministic; if the data were changed "
            "on purpose, use a new directory."
        )


def _describe_model(estimator: Any) -> dict[str, Any]:
    description = describe_settings(estimator)
    return description if isinstance(description, dict) else {"class": description}


def validate_models(models: Mapping[str, Any]) -> None:
    """Raise unless `models` maps labels to estimator instances with ``fit`` and ``effect``."""
    if not isinstance(models, Mapping) or not models or not all(type(n) is str for n in models):
        raise InputError(
            "models must map labels to estimators, as in {'NN-TARnet': nnci.NNTARnet()}."
        )
    for label, estimator in models.items():
        if isinstance(estimator, type):
            raise InputError(f"Model {label!r} is a class. Give {estimator.__name__}() instead.")
        try:
            inspect.signature(estimator.fit).bind("X", "y", treatment="t")
            inspect.signature(estimator.effect).bind("X")
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"Model {label!r} needs fit(X, y, *, treatment) and effect(X): {error}. "
                "Wrap it in a small class that has them."
            ) from error


def _validate_output_directory(directory: Path) -> None:
    """Raise if `directory` has a ``results.csv`` that no run wrote, which would be overwritten."""
    path = directory / RESULTS_FILE
    if not path.exists():
        return
    with path.open("rb") as stream:
        has_results_header = stream.readline(1000).startswith(",".join([*KEY_COLUMNS, ""]).encode())
    if not (has_results_header and (directory / DATABASE_FILE).exists()):
        raise InputError(
            f"{path} was not written by a run in this directory, and would be replaced. "
            "Move it, or pass another directory as out (--out)."
        )


def _validate_dataset_names(
    argument: str, names: Iterable[str], benchmarks: list[Benchmark]
) -> None:
    if unknown := set(names) - {benchmark.name for benchmark in benchmarks}:
        raise InputError(f"{argument} names {sorted(unknown)}, which this run does not include.")


def _count_realizations(
    benchmarks: list[Benchmark], realizations: int | Mapping[str, int] | None
) -> dict[str, int]:
    if isinstance(realizations, Mapping):
        _validate_dataset_names("realizations", realizations, benchmarks)
    counts = {}
    for benchmark in benchmarks:
        requested = (
            realizations.get(benchmark.name) if isinstance(realizations, Mapping) else realizations
        )
        count = benchmark.realizations if requested is None else requested
        count = validate_integer(count, "realizations", 1, SEED_STRIDE - 1)
        counts[benchmark.name] = min(count, benchmark.limit or count)
    if not counts or len(counts) < len(benchmarks):
        raise InputError(
            "datasets must list one or more data sets, each once, "
            f"not {[benchmark.name for benchmark in benchmarks]}."
        )
    return counts
