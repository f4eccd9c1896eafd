"""``nnci match``."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import nnci
from nnci import io
from nnci._files import atomic_write
from nnci.cli import options
from nnci.cli.descriptions import compute_sha256, describe_covariates, print_wrapped
from nnci.cli.info import get_versions
from nnci.exceptions import MatchingWarning, SizeLimitError

# summary.json is written last, so its presence marks a complete result.
_OUTPUT_FILES = ("matched.csv", "pairs.csv", "report.html", "summary.json")
_ADDED_COLUMNS = ("match_weight", "match_status", "match_propensity")


def match(
    file: options.File,
    treatment: options.Treatment,
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="The output directory.")],
    covariates: options.Covariates = None,
    all_but: options.AllBut = None,
    outcome: Annotated[
        str | None, Option(metavar="COLUMN", help="Estimate the effect on this outcome.")
    ] = None,
    categorical: options.Categorical = None,
    treated: options.Treated = None,
    control: Annotated[str | None, Option(metavar="LABEL", help="The control arm's label.")] = None,
    population: Annotated[
        str, Option(metavar="treated|control|all", help="The target population: ATT, ATC or ATE.")
    ] = "treated",
    distance: Annotated[
        str, Option(metavar="NAME", help="mahalanobis, standardized or propensity.")
    ] = "mahalanobis",
    metric: options.Metric = None,
    propensity: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Your propensity scores, for --distance propensity."),
    ] = None,
    k: Annotated[int, Option("--k", min=1, help="Matches for each row.")] = 1,
    exact: Annotated[
        list[str] | None, Option(metavar="A,B,C", help="Columns on which a match must be equal.")
    ] = None,
    caliper: Annotated[
        float | None, Option(min=0, help="The maximum distance, in standard deviations.")
    ] = None,
    replace: Annotated[bool, Option(help="Whether a row may be the match of several.")] = True,
    order: Annotated[
        str | None,
        Option(
            metavar="largest|smallest|data",
            help="With --no-replace, the matching order: by propensity score, or as in the file.  "
            "[default: largest]",
        ),
    ] = None,
    drop_unmatched: Annotated[
        bool, Option("--drop-unmatched", help="Accept rows that have too few counterparts.")
    ] = False,
    drop_missing: options.DropMissing = False,
    bias_correction: Annotated[
        bool, Option(help="Adjust by regression for the differences within pairs.")
    ] = True,
    level: Annotated[float, Option(help="The confidence level.")] = 0.95,
    id_column: options.RowId = None,
    duplicates: options.Duplicates = "auto",
    na_values: options.NaValues = None,
    pretreatment: options.Pretreatment = None,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Match rows to their nearest neighbours in the other arm.

    DIR gets matched.csv (FILE with each row's weight), pairs.csv, report.html and summary.json.
    """
    from nnci.inference.estimate import check_level
    from nnci.matching import Matches
    from nnci.matching.design import attach_outcome
    from nnci.report.matching import analyze_sample

    check_level(level)
    id_column = id_column and io.clean_name(id_column)
    read_options: dict[str, Any] = {
        "treatment": treatment,
        "outcome": outcome,
        "propensity": propensity,
        "drop_missing": drop_missing,
        "na_values": na_values,
        "encoding": encoding,
        "decimal": decimal,
        "sheet": sheet,
    }
    with io.open_result_directory(out, _OUTPUT_FILES, overwrite, [file]) as temporary_directory:
        design = io.read_design(
            file,
            covariates=covariates,
            all_but=all_but,
            categorical=categorical,
            exact=exact,
            treated=treated,
            control=control,
            id_column=id_column,
            duplicates=duplicates,
            pretreatment=pretreatment,
            **read_options,
        )
        io.check_name_conflicts(design.table.names, _ADDED_COLUMNS)
        sample = nnci.match(
            design.X,
            **design.keywords,
            **design.declarations,
            k=k,
            distance=distance,
            population=population,
            caliper=caliper,
            replace=replace,
            order=order,
            drop_unmatched=drop_unmatched,
            **options.omit_none(metric=metric, n_threads=threads),
        ).sample
        if not quiet:
            print_wrapped(describe_covariates(sample.data), sys.stderr)
        y, outcome_name = None, ""
        if design.y is not None:
            (sample, y), outcome_name = attach_outcome(sample, design.y), str(design.y.name)
        incomplete_count = int((~design.inclusion_mask).sum())
        analysis = analyze_sample(sample, y, outcome_name, bias_correction, level, incomplete_count)

        matches = Matches(sample)
        added_columns = _build_added_columns(matches, design.inclusion_mask)
        io.write_table(design.table, added_columns, temporary_directory / "matched.csv")
        _write_pairs(matches, design, id_column, temporary_directory / "pairs.csv")
        analysis.save(temporary_directory / "report.html")
        summary = analysis.summary() | {"versions": get_versions()}
        categories = list(sample.data.encoder.categories)
        summary["settings"] |= {"file": file.name, "sha256": compute_sha256(file), **read_options}
        summary["settings"] |= {"categorical": categories, "id": id_column, "level": level}
        with atomic_write(temporary_directory / "summary.json") as stream:
            stream.write(json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n")
    if quiet:
        for caution in analysis.cautions:
            warnings.warn(caution, MatchingWarning, stacklevel=1)
    else:
        print_wrapped(analysis.sentences(), sys.stdout)
        print(f"\nThe balance and the assumptions are in {out / 'report.html'}")


def _build_added_columns(matches: Any, inclusion_mask: Any) -> dict[str, Any]:
    """Return `_ADDED_COLUMNS` for every row of the file. `matches` covers `inclusion_mask`."""
    import numpy as np

    from nnci.matching.matches import INCOMPLETE_STATUS

    sources = (
        (matches.weights, 0),
        (matches.status, INCOMPLETE_STATUS),
        (matches.propensity, np.nan),
    )
    columns = {}
    for name, (values, fill_value) in zip(_ADDED_COLUMNS, sources, strict=True):
        if values is not None:
            columns[name] = np.full(len(inclusion_mask), fill_value, values.dtype)
            columns[name][inclusion_mask] = values
    return columns


def _write_pairs(matches: Any, design: Any, id_column: str | None, path: Path) -> None:
    """Write the pairs by ID or row number, or warn if they exceed the size limit."""
    try:
        pairs = matches.pairs
    except SizeLimitError as error:
        warnings.warn(f"{path.name} is not written. {error}", MatchingWarning, stacklevel=1)
        return
    labels = design.table.get_row_labels(id_column).filter(design.inclusion_mask)
    focal_labels, match_labels = (labels.take(pairs[name].to_numpy()) for name in ("row", "match"))
    columns = {"match": match_labels.column(0), **pairs[["distance", "weight"]]}
    io.write_table(focal_labels.rename_columns(["row"]), columns, path)
