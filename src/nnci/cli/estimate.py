"""The ``nnci estimate`` command."""

import json
import sys
from contextlib import suppress
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nnci import io
from nnci._files import atomic_write
from nnci.cli import decision, options, result_tables
from nnci.cli.descriptions import compute_sha256, describe_covariates, print_wrapped
from nnci.cli.info import get_versions
from nnci.exceptions import InputError, NotEstimableError

# summary.json is written last, so its presence marks a complete result.
_RESULT_FILES = (
    "model.nnci",
    "effects.csv",
    "scores.csv",
    "baseline.csv",
    "report.html",
    "summary.json",
)


def estimate(
    file: options.File,
    treatment: options.Treatment,
    outcome: options.Outcome,
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="The output directory.")],
    covariates: options.Covariates = None,
    all_but: options.AllBut = None,
    categorical: options.Categorical = None,
    treated: options.Treated = None,
    control: options.Control = None,
    randomized: Annotated[
        bool, Option("--randomized", help="A trial with one propensity for all rows.")
    ] = False,
    propensity: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A trial's known propensity score; or a column for each arm, control first.",
        ),
    ] = None,
    drop_missing: options.DropMissing = False,
    duplicates: options.Duplicates = "auto",
    na_values: options.NaValues = None,
    pretreatment: options.Pretreatment = None,
    id_column: options.RowId = None,
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Sampling weights.")] = None,
    frequency: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The number of independent units that each row represents."),
    ] = None,
    groups: options.Groups = None,
    subgroups: Annotated[
        list[str] | None,
        Option(metavar="A,B,C", help="Covariates whose levels or bins define subgroups."),
    ] = None,
    cost: decision.Cost = None,
    budget: decision.Budget = None,
    minimize: decision.Minimize = False,
    depth: decision.Depth = None,
    treatment_name: Annotated[
        str | None, Option(metavar="TEXT", help="The treatment's name in the report.")
    ] = None,
    outcome_name: Annotated[
        str | None, Option(metavar="TEXT", help="The outcome's name in the report.")
    ] = None,
    level: Annotated[float, Option(help="The confidence level of the intervals.")] = 0.95,
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Dragonnet, TARnet or NEDnet, with or without NN-; "
            "or stacked, which has no networks and needs no TensorFlow.",
        ),
    ] = "NN-Dragonnet",
    recipe: Annotated[
        str, Option(metavar="auto|paper", help="Train as tuned here, or as in the paper.")
    ] = "auto",
    k: options.K = None,
    metric: options.Metric = None,
    subsample: options.Subsample = None,
    folds: Annotated[int | None, Option(min=2, help="Cross-fitting folds.  [default: 5]")] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Passes over the data.  [default: by the recipe]")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Estimate a treatment's effect, and write a report.

    DIR gets report.html, summary.json, baseline.csv, model.nnci, and for each row of FILE,
    effects.csv and scores.csv.
    """
    if not 0 < level < 1:
        raise InputError(f"--level must lie between 0 and 1, such as 0.95, not {level:g}.")
    id_column = id_column and io.clean_name(id_column)
    reader_options: dict[str, Any] = {
        "treatment": treatment,
        "outcome": outcome,
        "categorical": categorical,
        "weights": weights,
        "frequency": frequency,
        "groups": groups,
        "propensity": propensity,
        "randomized": randomized,
        "encoding": encoding,
        "decimal": decimal,
        "sheet": sheet,
    }
    with io.open_result_directory(out, _RESULT_FILES, overwrite, [file]) as temporary_directory:
        # Every input is validated before TensorFlow is imported, so that errors appear at once.
        study = io.read_study(
            file,
            covariates=covariates,
            all_but=all_but,
            id_column=id_column,
            treated=treated,
            control=control,
            drop_missing=drop_missing,
            duplicates=duplicates,
            na_values=na_values,
            pretreatment=pretreatment,
            cost_names=[text.rpartition("=")[2] for text in cost or []],
            **reader_options,
        )
        _check_id_name(id_column, study.data)
        policy_terms = decision.parse_policy_options(study.data, cost, budget, depth, minimize)
        subgroup_names = _validate_subgroups(study.data, subgroups)
        excluded_rows = study.encode_excluded_rows()
        estimator = _build_estimator(
            model,
            recipe=recipe,
            random_state=seed,
            verbose=not quiet,
            **study.parameters,
            **options.omit_none(k=k, metric=metric, subsample=subsample),
            **options.omit_none(n_folds=folds, epochs=epochs, n_threads=threads),
        )
        if not quiet:
            print_wrapped(describe_covariates(study.data), sys.stderr)
        estimator.fit(study.X, study.y, **study.fit_keywords)

        names = {"treatment_name": treatment_name, "outcome_name": outcome_name}
        analysis = _analyze_fit(estimator, level, policy_terms, subgroups=subgroup_names, **names)
        summary = analysis.summary()
        settings = {
            "file": file.name,
            "sha256": compute_sha256(file),
            **reader_options,
            "covariates": study.data.encoder.source_names,
            "categorical": list(study.data.encoder.categories),
            "id": id_column,
            "level": level,
            "subgroups": subgroup_names,
            "policy": policy_terms,
            **names,
            "model": type(estimator).__name__,
            **summary["model"]["settings"],
        }
        del settings["verbose"]
        summary |= {"settings": settings, "seed": seed, "versions": get_versions()}
        row_labels = study.table.get_row_labels(id_column)
        _write_row_results(estimator, row_labels, excluded_rows, level, temporary_directory)
        _write_analysis(analysis, summary, temporary_directory)
    if not quiet:
        print_wrapped(analysis.sentences(), sys.stdout)
        print(f"\nThe evidence and the assumptions are in {out / 'report.html'}")


def _check_id_name(id_column: str | None, data: Any) -> None:
    """Check that effects.csv and scores.csv have no result column named like --id."""
    from nnci.cate.column_names import get_interval_names, get_prediction_names

    effect_names = [*get_prediction_names(data), *get_interval_names(data), "used_in_fit"]
    score_names = ["weight", "balancing_weight", *(f"score_{label}" for label in data.labels)]
    io.check_name_conflicts(
        [id_column or ""], [*effect_names, decision.RECOMMENDATION_COLUMN, *score_names]
    )


def _build_estimator(name: str, **parameters: Any) -> Any:
    _, estimator_class = options.find_model(name)
    if unsupported := [p for p in parameters if p not in signature(estimator_class).parameters]:
        raise InputError(f"{name} uses no neighbours, so --{unsupported[0]} doesn't apply to it.")
    return estimator_class(**parameters)


def _validate_subgroups(data: Any, option_values: list[str] | None) -> list[str]:
    """Return the covariates that --subgroups names, after checking their numbers of levels."""
    if not (names := io.split_names(option_values)):
        return []
    from nnci.inference.covariates import decode_covariates
    from nnci.inference.subgroups import MAX_SUBGROUPS
    from nnci.io.roles import check_covariate_names

    check_covariate_names(names, data.encoder.source_names, "--subgroups")
    for covariate in decode_covariates(data.encoder, data.x, names):
        if len(covariate.levels or ()) >= MAX_SUBGROUPS:
            raise InputError(
                f"--subgroups: {covariate.name!r} has too many values, and must have fewer than "
                f"{MAX_SUBGROUPS}. Merge some."
            )
    return names


def _analyze_fit(
    estimator: Any, level: float, policy_terms: dict[str, Any] | None, **settings: Any
) -> Any:
    """Learn the policy if one is requested, and run the report's analysis."""
    from nnci.report import analyze

    if policy_terms:
        # The estimable effects are still reported, with a note that the policy is not estimable.
        with suppress(NotEstimableError):
            estimator.policy(**policy_terms, level=level)
    policy_failed = bool(policy_terms) and not hasattr(estimator, "policy_")
    return replace(analyze(estimator, level, **settings), policy_refused=policy_failed)


def _write_row_results(
    estimator: Any, row_labels: Any, excluded_rows: Any, level: float, directory: Path
) -> None:
    """Write the files that contain row-level data: model.nnci, effects.csv and scores.csv."""
    estimator.save(directory / "model.nnci")
    effects = result_tables.build_effect_columns(estimator, excluded_rows, level)
    effects |= result_tables.build_policy_columns(estimator, excluded_rows)
    io.write_table(row_labels, effects, directory / "effects.csv")
    io.write_table(
        row_labels, result_tables.build_score_columns(estimator), directory / "scores.csv"
    )


def _write_analysis(analysis: Any, summary: dict[str, Any], directory: Path) -> None:
    """Write baseline.csv, report.html and summary.json."""
    result_tables.write_baseline(analysis.baseline, directory / "baseline.csv")
    analysis.save(directory / "report.html")
    with atomic_write(directory / "summary.json") as stream:
        stream.write(json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n")
