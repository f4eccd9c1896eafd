"""Options that several commands share, and the lookup of a model by name."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from nnci.exceptions import InputError

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file.",
    ),
]
Treatment = Annotated[
    str, Option(metavar="COLUMN", help="The treatment: a column with each row's arm.")
]
Outcome = Annotated[str, Option(metavar="COLUMN", help="The outcome: numbers, or yes/no.")]
Covariates = Annotated[
    list[str] | None,
    Option(metavar="A,B,C", help="The columns to adjust for, all measured before the treatment."),
]
AllBut = Annotated[
    list[str] | None,
    Option(metavar="A,B,C", help='Or adjust for every other column but these ("" for none).'),
]
Categorical = Annotated[
    list[str] | None, Option(metavar="A,B,C", help="Covariates whose numbers are category codes.")
]
Treated = Annotated[
    str | None,
    Option(metavar="LABEL", help="The treated arm's label, unless it is 1, true or yes."),
]
Control = Annotated[
    str | None, Option(metavar="LABEL", help="The control arm's label. More than two arms need it.")
]
DropMissing = Annotated[
    bool, Option("--drop-missing", help="Accept rows that have no treatment or no outcome.")
]
Groups = Annotated[
    str | None, Option(metavar="COLUMN", help="Cluster labels, such as a family or a clinic.")
]
Id = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="A column to copy into the table of effects.")
]
RowId = Annotated[
    str | None,
    Option(
        "--id",
        metavar="COLUMN",
        help="A row identifier, copied to the results. Identical rows are duplicates if they "
        "share one, and otherwise distinct.",
    ),
]
Duplicates = Annotated[
    str,
    Option(
        metavar="auto|keep|drop",
        help="Count identical rows as distinct units (keep) or once (drop). auto keeps them, but "
        "stops if they repeat more than independent units would.",
    ),
]
NaValues = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]CODES",
        help="Missing-value codes: bmi=-99,-98 for one column, -99 for every column, or bmi= if "
        "its values are all real. Repeatable.",
    ),
]
Pretreatment = Annotated[
    list[str] | None,
    Option(
        metavar="A,B,C",
        help="Covariates known to precede the treatment, kept even if they separate the outcome.",
    ),
]

K = Annotated[int | None, Option("--k", min=1, help="Neighbours in each arm.  [default: 11]")]
Metric = Annotated[
    str | None,
    Option(metavar="NAME", help="euclidean, manhattan or chebyshev.  [default: euclidean]"),
]
Subsample = Annotated[
    int | None, Option(min=1, help="Search only this many rows, drawn at random, for neighbours.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same numbers.")]
Threads = Annotated[int | None, Option(min=1, help="Threads to use.  [default: every core]")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over this Dask scheduler's workers."),
]

OutFile = Annotated[
    Path | None,
    Option(dir_okay=False, help="A .csv, .tsv or .parquet file.  [default: standard output]"),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]

Encoding = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The text encoding, such as cp1252.  [default: utf-8, or the file's own]",
    ),
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, if the file is ambiguous.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of an Excel workbook.")]


class SingleColumnCommand(TyperCommand):
    """A command that rejects a repeated single-column option instead of using its last value.

    It applies to every option that has the metavar COLUMN and doesn't accept a list.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Check for repeated options, and then parse `args` as usual."""
        *_, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and option.metavar == "COLUMN" and not option.multiple:
                ctx.fail(f"{option.opts[0]} takes one column, but occurs {count} times.")
        return super().parse_args(ctx, args)


def omit_none(**settings: Any) -> dict[str, Any]:
    """Return the `settings` that are not None, so that the others get the library's defaults."""
    return {name: value for name, value in settings.items() if value is not None}


def find_model(name: str, *other_forms: str) -> tuple[str, Any]:
    """Return the label and the class of a built-in model, ignoring case and hyphens in `name`.

    Raises
    ------
    InputError
        If there is no such model. The message lists the models and the caller's `other_forms`.
    """
    from nnci.estimators import MODELS

    for label, model in MODELS.items():
        if label.lower().replace("-", "") == name.lower().replace("-", ""):
            return label, model
    raise InputError(f"{name!r} is not a model. Choose from {', '.join([*MODELS, *other_forms])}.")
