"""The tables and figures of a comparison, as a set of named files."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from nnci.evaluation import export
from nnci.evaluation.paper import FAMILIES, PAPER_MEASURES, REALIZATIONS
from nnci.evaluation.profiles import performance_profiles
from nnci.evaluation.ranks import compare
from nnci.evaluation.results import error_table
from nnci.exceptions import InputError

_PAPER_MODELS = [model for models in FAMILIES.values() for model in models]
_NO_COMPLETE_PROBLEM = "No problem of {} has been run with every model yet.\n"
TITLES = {"ihdp": "IHDP", "synthetic": "Synthetic", "acic2018": "ACIC 2018"}
TITLES |= {"ate_error": "ATE error", "pehe": "PEHE", "root_pehe": "root PEHE"}


@dataclass
class Summary:
    """The tables and figures from `summarize`.

    Attributes
    ----------
    sections : list of str
        One Markdown section per table.
    files : dict of str to bytes
        The content of each table and figure, by file name.
    """

    sections: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """All the sections, as one Markdown document."""
        return "\n".join(self.sections)

    def add_table(self, stem: str, title: str, table: pd.DataFrame, caption: str) -> None:
        """Add `table` as a section, and as Markdown, LaTeX and CSV files.

        Parameters
        ----------
        stem : str
            The files' name, without a suffix.
        title : str
            The section's heading.
        table : pandas.DataFrame
        caption : str
            The text below the table.
        """
        markdown = f"## {export.escape_markdown(title)}\n\n{export.to_markdown(table)}\n{caption}\n"
        self.sections.append(markdown)
        latex = f"% {caption}\n{export.to_latex(table)}"
        for suffix, text in (("md", markdown), ("tex", latex), ("csv", export.to_csv(table))):
            self._add_file(f"{stem}.{suffix}", text.encode())

    def add_figure(self, stem: str, figure: Figure) -> None:
        """Add `figure` as PNG and PDF files.

        Parameters
        ----------
        stem : str
            The files' name, without a suffix.
        figure : matplotlib.figure.Figure
        """
        for suffix in ("png", "pdf"):
            stream = io.BytesIO()
            figure.savefig(stream, format=suffix, dpi=120)
            self._add_file(f"{stem}.{suffix}", stream.getvalue())

    def _add_file(self, name: str, content: bytes) -> None:
        name = re.sub(r"[^\w.-]", "_", name)
        if name in self.files:
            raise InputError(f"Two data sets would have the same file name, {name}. Rename one.")
        self.files[name] = content

    def add_comparison(self, stem: str, title: str, errors: pd.DataFrame, **options: Any) -> None:
        """Add the rank table and the performance profiles of `errors`.

        Parameters
        ----------
        stem : str
            The files' name, without a suffix.
        title : str
            The heading of the section and of the figure.
        errors : pandas.DataFrame of shape (n_problems, n_models)
            Each model's error on each problem.
        **options
            Passed to `compare`.
        """
        result = compare(errors, **options)
        caption = result.caption + _describe_unfinished(errors)
        if (errors.apply(pd.to_numeric) < 0).any(axis=None):
            caption += " There are no profiles, because ratios of negative values are undefined."
        else:
            figure = Figure(figsize=(7, 4.5), layout="constrained")
            profiles = performance_profiles(errors, lower_is_better=result.lower_is_better)
            profiles.plot(figure.subplots()).set_title(title, parse_math=False)
            self.add_figure(f"{stem}_profiles", figure)
        self.add_table(f"{stem}_ranks", title, result.table.reset_index(), caption)


def summarize(
    results: pd.DataFrame,
    measures: Sequence[str] | None = None,
    *,
    method: str = "permutation",
    alpha: float = 0.05,
) -> Summary:
    """Build the rank tables and profile figures for each data set and measure of a run.

    Parameters
    ----------
    results : pandas.DataFrame
        Results from `run_benchmark` or `read_results`.
    measures : sequence of str, optional
        The columns to compare. By default, ``ate_error`` and ``root_pehe``, or, for the paper's
        twelve models, the counterparts of its Figures 5 to 7 and Tables 1 to 6.
    method : {"permutation", "paper"}, default="permutation"
        The post-hoc test, as in `compare`.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    Summary
        The Markdown text and the files' contents. Nothing is written to disk.

    Raises
    ------
    InputError
        If `results` is empty, or a measure is unknown.
    """
    if results.empty:
        raise InputError("The run has no finished fit yet.")
    summary = Summary()
    for dataset, fits in results.groupby("dataset", sort=False):
        name, models = TITLES.get(dataset, str(dataset)), set(fits["model"])
        if not measures and dataset in REALIZATIONS and models >= set(_PAPER_MODELS):
            _add_paper_outputs(summary, dataset, fits[fits["model"].isin(_PAPER_MODELS)], alpha)
            if models == set(_PAPER_MODELS):
                continue
        for measure in measures or ("ate_error", "root_pehe"):
            errors = error_table(fits, measure)
            stem, title = f"{dataset}_{measure}", f"{name}: {TITLES.get(measure, measure)}"
            if errors.empty:
                summary.sections.append(_NO_COMPLETE_PROBLEM.format(name))
                break
            if len(models) > 1:
                summary.add_comparison(stem, title, errors, method=method, alpha=alpha)
            else:
                table = pd.DataFrame({"mean": errors.mean(), "failures": errors.isna().sum()})
                summary.add_table(stem, title, table.reset_index(), f"Problems: {len(errors):,}.")
    return summary


def build_family_table(errors: pd.DataFrame, alpha: float = 0.05) -> pd.DataFrame:
    """Build one of the paper's tables: each family's four models, under both post-hoc tests."""
    blocks = []
    for family, models in FAMILIES.items():
        result = compare(errors[models], alpha=alpha)
        block = result.table.rename(columns={"p_adjusted": "p_permutation"})
        block.insert(1, "p_finner", compare(errors[models], method="paper").table["p_adjusted"])
        blocks.append(block.assign(p_friedman=result.p_value).reset_index().assign(family=family))
    return pd.concat(blocks).set_index("family").reset_index()


def _add_paper_outputs(summary: Summary, dataset: str, fits: pd.DataFrame, alpha: float) -> None:
    dataset_index, name = list(REALIZATIONS).index(dataset), TITLES[dataset]
    figure = Figure(figsize=(12, 7), layout="constrained")
    grid = figure.subplots(len(PAPER_MEASURES), len(FAMILIES), sharey=True)
    for row, measure in enumerate(PAPER_MEASURES):
        errors = error_table(fits, measure)
        if errors.empty:
            summary.sections.append(_NO_COMPLETE_PROBLEM.format(name))
            return
        for ax, (family, models) in zip(grid[row], FAMILIES.items(), strict=True):
            performance_profiles(errors[models]).plot(ax)
            ax.set_title(f"{family} family: {TITLES[measure]}", fontsize=10)
        table_number = 2 * dataset_index + row + 1
        summary.add_table(
            f"table{table_number}_{dataset}_{measure}",
            f"Table {table_number}. {name}: {TITLES[measure]}",
            build_family_table(errors, alpha),
            f"Problems: {len(errors):,}; test rows; lower is better. Each model is tested against "
            f"its family's best; 'worse' follows the permutation test at level {alpha:g}."
            + _describe_unfinished(errors),
        )
    for ax in grid[:, 1:].flat:
        ax.set_ylabel("")
    figure.suptitle(f"{name}: performance profiles on the test rows of {len(errors):,} problems")
    summary.add_figure(f"figure{5 + dataset_index}_{dataset}", figure)


def _describe_unfinished(errors: pd.DataFrame) -> str:
    count = errors.attrs.get("unfinished")
    return (
        f" Excluded, because some model has not yet been run on them: {count:,}." if count else ""
    )
