"""Export of tables as CSV, Markdown and LaTeX, with text cells escaped."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from nnci._files import atomic_write
from nnci._formulas import escape_formulas


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` atomically."""
    with atomic_write(path) as stream:
        stream.write(to_csv(table).encode())


def to_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV at full precision, with spreadsheet formulas escaped."""
    text = table.select_dtypes(exclude="number").astype("string").apply(escape_formulas)
    header = escape_formulas(pd.Series(table.columns, dtype="string")).tolist()
    cells = table.copy()
    cells[text.columns] = text
    return cells.to_csv(index=False, header=header, lineterminator="\n")


def escape_markdown(text: str) -> str:
    """Escape the characters in `text` that Markdown would interpret."""
    return re.sub(r"([\\|*`<\[$~&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def to_markdown(table: pd.DataFrame) -> str:
    """Return `table` as a Markdown pipe table."""
    return _render_table(table, "pipe", escape_markdown)


def to_latex(table: pd.DataFrame) -> str:
    """Return `table` as a LaTeX ``tabular`` that needs no package."""
    return _render_table(table, "latex", str)


def _render_table(table: pd.DataFrame, table_format: str, escape: Callable[[str], str]) -> str:
    names = [str(name) for name in table.columns]
    cells = (map(_format_cell, names, row, strict=True) for row in table.itertuples(index=False))
    rows = [list(map(escape, row)) for row in cells]
    alignment = ["right" if dtype.kind in "iuf" else "left" for dtype in table.dtypes]
    headers = list(map(escape, names))
    return tabulate(rows, headers, table_format, disable_numparse=True, colalign=alignment) + "\n"


def _format_cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if column.endswith("rank"):
            return f"{value:.2f}"
        return f"{value:.3g}" if column.startswith("p_") else f"{value:.4g}"
    return " ".join(str(value).split())
