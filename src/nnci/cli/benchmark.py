"""``nnci benchmark`` and ``nnci compare``."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nnci import io
from nnci.cli import options
from nnci.exceptions import InputError

if TYPE_CHECKING:
    from nnci.evaluation import Summary

_REPORT_DIRECTORY = "report"


def benchmark(
    datasets: Annotated[
        list[str],
        Argument(
            metavar="DATASET",
            help="ihdp, synthetic, acic2018, acic2016, twins or confounded; or paper, for the "
            "paper's whole study.",
        ),
    ],
    out: Annotated[
        Path, Option(file_okay=False, help="The run's directory. Pass it again to resume.")
    ] = Path("nnci-benchmark"),
    model: Annotated[
        list[str] | None,
        Option(
            "--model",
            "--models",
            metavar="A,B,C",
            help="Models such as NN-TARnet, or your own as module:Class.  "
            "[default: NN-Dragonnet,Dragonnet]",
        ),
    ] = None,
    realizations: Annotated[
        int | None, Option(min=1, help="How many realizations of each data set, at most.")
    ] = None,
    recipe: Annotated[str | None, Option(metavar="auto|paper", help="[default: auto]")] = None,
    k: Annotated[
        list[str] | None, Option("--k", metavar="5,11,21", help="Neighbour counts to sweep.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(metavar="A,B,C", help="Distances to sweep: euclidean, manhattan, chebyshev."),
    ] = None,
    subsample: Annotated[
        list[str] | None, Option(metavar="100,300,all", help="Reference sizes to sweep.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="Limit the epochs, for a quick test.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the splits and the models.")] = 0,
    jobs: Annotated[
        int | None, Option(min=0, help="Worker processes; 0 for none.  [default: one per core]")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run failed fits again.")] = False,
) -> None:
    """Measure models' errors on data with known effects.

    Each fit is stored when it finishes, so the same command resumes an interrupted run.
    """
    from nnci import evaluation
    from nnci.evaluation.store import DATABASE_FILE

    if scheduler and jobs is not None:
        raise InputError("--jobs is for local workers. Omit it with --scheduler.")
    if recipe not in (None, "auto", "paper"):
        raise InputError(f"--recipe must be auto or paper, not {recipe!r}.")
    if not (out / DATABASE_FILE).exists() and any((out / _REPORT_DIRECTORY).glob("*")):
        raise InputError(
            f"{out / _REPORT_DIRECTORY} was not written by a run in this directory, and its "
            "files could be replaced. Move it, or choose another --out."
        )
    names = _split_values(datasets)
    grid = options.omit_none(
        k=_split_values(k, _make_count_parser("--k")) or None,
        metric=_split_values(metric, _parse_metric) or None,
        subsample=_split_values(subsample, _make_count_parser("--subsample", none_token="all"))
        or None,
    )
    run_options: dict[str, Any] = {"realizations": realizations, "seed": seed, "progress": True}
    run_options |= {"n_jobs": jobs, "scheduler": scheduler, "retry_failed": retry_failed}
    if "paper" in names:
        if len(names) > 1 or grid or recipe:
            raise InputError(
                "The paper's study fixes its data sets, recipe, k and metrics. To vary them, name "
                "the data sets, as in: nnci benchmark ihdp --recipe paper --k 5,11"
            )
        extra_models = _build_models(_split_values(model), {}, {})
        results = evaluation.run_paper(out, extra_models=extra_models, epochs=epochs, **run_options)
    else:
        model_names = _split_values(model) or ["NN-Dragonnet", "Dragonnet"]
        models = _build_models(model_names, options.omit_none(recipe=recipe, epochs=epochs), grid)
        results = evaluation.run_benchmark(names, models, out, **run_options)

    failed = results.dropna(subset="failure")
    for (label, reason), count in failed.value_counts(["model", "failure"]).head(10).items():
        print(f"{count} of {label}'s fits failed: {reason}", file=sys.stderr)
    if len(failed) == len(results):
        raise InputError("Every fit failed. Fix the cause, then add --retry-failed.")
    _write_summary(evaluation.summarize(results), out / _REPORT_DIRECTORY, overwrite=True)
    print(f"Fits: {len(results):,}, of which {len(failed):,} failed; see {out / 'results.csv'}")


def _split_values(values: list[str] | None, convert: Callable[[str], Any] = str) -> list[Any]:
    """Split repeated, comma-separated option `values`, convert each, and drop duplicates."""
    tokens = (token.strip() for entry in values or [] for token in entry.split(","))
    return list(dict.fromkeys(convert(token) for token in tokens if token))


def _make_count_parser(option: str, none_token: str | None = None) -> Callable[[str], int | None]:
    def parse_count(token: str) -> int | None:
        if token != none_token and not (token.isdecimal() and int(token) > 0):
            raise InputError(f"{option} takes positive integers, not {token!r}.")
        return None if token == none_token else int(token)

    return parse_count


def _parse_metric(token: str) -> str:
    from nnci.neighbors.checks import resolve_metric_power

    resolve_metric_power(token.lower(), None)
    return token.lower()


def _build_models(
    names: list[str], settings: dict[str, Any], grid: dict[str, Any]
) -> dict[str, Any]:
    """Return the models by label, each with the `settings` and `grid` parameters it supports."""
    from nnci.evaluation.models import clone_with_parameters, get_parameters, sweep

    models: dict[str, Any] = {}
    unused = {*settings, *grid}
    for name in names:
        label, estimator = _load_model(name)
        supported = get_parameters(estimator).keys()
        unused -= supported
        estimator = clone_with_parameters(
            estimator, {key: settings[key] for key in settings if key in supported}
        )
        variants = sweep(label, estimator, **{key: grid[key] for key in grid if key in supported})
        if variants.keys() & models.keys():
            raise InputError(f"Two of the models are named {label}. Rename one.")
        models |= variants
    if unused:
        raise InputError(f"None of {', '.join(names)} takes --{min(unused)}.")
    return models


def _load_model(name: str) -> tuple[str, Any]:
    """Return the label and estimator for a built-in `name`, or for ``module:attribute``."""
    module, colon, attribute = name.rpartition(":")
    if colon:
        sys.path.append(str(Path.cwd()))
        try:
            factory = getattr(import_module(module.removesuffix(".py")), attribute)
            return attribute, factory() if callable(factory) else factory
        except (ImportError, AttributeError, TypeError) as error:
            raise InputError(
                f"Can't load the model {name}: {error}. Name an estimator, or a class or function "
                "that returns one without arguments, in an installed or local module."
            ) from error
    label, model = options.find_model(name, "module:Class")
    return label, model()


def compare(
    results: Annotated[
        Path,
        Argument(
            metavar="RESULTS",
            exists=True,
            help="A run's directory, its results.csv, or any table of problems (rows) by models.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(
            file_okay=False,
            help="The output directory.  [default: a run's report/, or NAME-report]",
        ),
    ] = None,
    measure: Annotated[
        list[str] | None,
        Option(metavar="A,B,C", help="A run's columns to compare.  [default: ate_error,root_pehe]"),
    ] = None,
    method: Annotated[
        str, Option(metavar="permutation|paper", help="The test against the best model.")
    ] = "permutation",
    alpha: Annotated[float, Option(help="The significance level.")] = 0.05,
    higher_is_better: Annotated[
        bool, Option("--higher-is-better", help="The table holds scores, not errors.")
    ] = False,
    labels: Annotated[
        list[str] | None,
        Option(metavar="A,B,C", help='The columns that name the problems ("" for none).'),
    ] = None,
    overwrite: options.Overwrite = False,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Rank models over problems, with tests and performance profiles.

    An empty cell is a failed fit, and counts against its model.
    """
    from nnci.evaluation import Summary, read_results, summarize
    from nnci.evaluation.results import KEY_COLUMNS
    from nnci.evaluation.store import DATABASE_FILE

    results = results.parent if results.name == DATABASE_FILE else results
    if results.is_dir():
        table = read_results(results)
        out, overwrite = (out, overwrite) if out else (results / _REPORT_DIRECTORY, True)
    else:
        file = io.read_table(results, encoding=encoding, decimal=decimal, sheet=sheet)
        label_columns = _split_values(labels)
        table = file.to_frame(
            {name: "labels" if name in label_columns else "either" for name in file.names}
        )
        out = out or Path(f"{results.stem}-{_REPORT_DIRECTORY}")
    if set(KEY_COLUMNS) <= set(table.columns):
        if higher_is_better or labels:
            raise InputError("--higher-is-better and --labels don't apply to a run's results.")
        summary = summarize(table, _split_values(measure), method=method, alpha=alpha)
    elif measure:
        raise InputError(f"--measure is for a run's results, and {results.name} is another table.")
    else:
        summary = Summary()
        summary.add_comparison(
            results.stem,
            results.stem,
            io.select_model_columns(table, _split_values(labels) if labels else None),
            method=method,
            alpha=alpha,
            lower_is_better=not higher_is_better,
        )
    _write_summary(summary, out, overwrite, results)


def _write_summary(summary: Summary, directory: Path, overwrite: bool, *inputs: Path) -> None:
    with io.open_result_directory(
        directory, list(summary.files), overwrite, inputs
    ) as temporary_directory:
        for name, content in summary.files.items():
            (temporary_directory / name).write_bytes(content)
    print(summary.text)
    if summary.files:
        print(f"Tables and figures: {directory}")
