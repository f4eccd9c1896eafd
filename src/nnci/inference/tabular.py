"""Results as tables: a data frame, text, HTML, Markdown and LaTeX."""

from __future__ import annotations  # inspect.signature must not evaluate the lazy imports.

import math
import re
from collections.abc import Callable, Mapping
from html import escape
from numbers import Integral
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]

# The exported headers that are not simply a column's name with spaces for its underscores.
_HEADERS = {
    "std_error": "SE",
    "std_error_of_log": "SE of log",
    "low": "CI lower",
    "high": "CI upper",
    "p_value": "p",
    "n_rows": "n",
    "smd_before": "SMD before",
    "smd_after": "SMD after",
}
_HEADER_PREFIXES = {"n": "n", "sd": "SD"}
_MIN_EXPORTED_P_VALUE = 0.001
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$]")
# tabulate's rules lack these. After a row's final "\\", a "[" or "*" would be read as its argument.
_EXTRA_LATEX_ESCAPES = {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}"}


class Tabular:
    """The base class of results that display as a table, with optional notes below it."""

    def to_records(self) -> list[Record]:
        """Return one dictionary, from column name to value, for each row of the table."""
        raise NotImplementedError

    def get_notes(self) -> list[str]:
        """Return the sentences that are displayed below the table."""
        return []

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a table.

        Returns
        -------
        pandas.DataFrame
            The unrounded values.
        """
        import pandas as pd

        return pd.DataFrame(self.to_records())

    def to_markdown(
        self, *, decimals: int | None = None, headers: Mapping[str, str] | None = None
    ) -> str:
        """Format the result as a Markdown table, with labels escaped.

        Parameters
        ----------
        decimals : int, optional
            The number of decimal places. By default, numbers have four significant digits.
        headers : mapping of str to str, optional
            Replacement headers, by the column's name in ``to_frame``.

        Returns
        -------
        str
            A pipe table, which GitHub, Quarto and Pandoc read.

        Examples
        --------
        >>> from nnci.inference import Estimate
        >>> print(Estimate.from_std_error(2, 0.5, 1000, 0.95).to_markdown(decimals=2))
        |   Estimate |   SE |   CI lower |   CI upper |       p |
        |-----------:|-----:|-----------:|-----------:|--------:|
        |       2.00 | 0.50 |       1.02 |       2.98 | \\<0.001 |
        """
        return self._export_table("pipe", _escape_markdown, decimals, headers)

    def to_latex(
        self, *, decimals: int | None = None, headers: Mapping[str, str] | None = None
    ) -> str:
        """Format the result as a LaTeX table, with labels escaped.

        Parameters
        ----------
        decimals : int, optional
            The number of decimal places. By default, numbers have four significant digits.
        headers : mapping of str to str, optional
            Replacement headers, by the column's name in ``to_frame``.

        Returns
        -------
        str
            A ``tabular`` environment, which needs the booktabs package.
        """
        table = self._export_table("latex_raw", _escape_latex, decimals, headers)
        # "latex_booktabs" has these rules, but would escape the cells a second time.
        table = table.replace(r"\hline", r"\toprule", 1).replace(r"\hline", r"\midrule", 1)
        return table.replace(r"\hline", r"\bottomrule")

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self._format_table("simple"), *self.get_notes()]))

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.get_notes())
        return self._format_table("html") + notes

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        # IPython would otherwise ignore __repr__ for a subclass of dict or list.
        printer.text(repr(self))

    def _format_table(self, style: str) -> str:
        return _tabulate(self.to_records(), style, str, lambda _, value: _format_cell(value))

    def _export_table(
        self,
        style: str,
        escape_text: Callable[[str], str],
        decimals: int | None,
        headers: Mapping[str, str] | None,
    ) -> str:
        replacements = _HEADERS | dict(headers or {})
        return _tabulate(
            self.to_records(),
            style,
            lambda name: escape_text(replacements.get(name, _format_header(name))),
            lambda name, value: escape_text(_format_exported_cell(name, value, decimals)),
        )


def _tabulate(
    records: list[Record],
    style: str,
    format_header: Callable[[str], str],
    format_cell: Callable[[str, Any], str],
) -> str:
    from tabulate import tabulate

    names = list(dict.fromkeys(name for record in records for name in record))
    columns = [[record.get(name) for record in records] for name in names]
    alignment = ["left" if str in map(type, column) else "right" for column in columns]
    rows = [[format_cell(name, record.get(name)) for name in names] for record in records]
    headers = list(map(format_header, names))
    return str(tabulate(rows, headers, style, disable_numparse=True, colalign=alignment or None))


def _format_header(name: str) -> str:
    first, *rest = name.split("_")
    return " ".join([_HEADER_PREFIXES.get(first, first[:1].upper() + first[1:]), *rest])


def _format_exported_cell(name: str, value: Any, decimals: int | None) -> str:
    is_count = name.startswith("n_") and isinstance(value, Integral | float)
    if is_count and not math.isnan(value):
        return f"{value:,.0f}"
    if not isinstance(value, float) or math.isnan(value):
        return _format_cell(value)
    if name == "p_value":
        return f"<{_MIN_EXPORTED_P_VALUE}" if value < _MIN_EXPORTED_P_VALUE else f"{value:.3f}"
    return format_rounded(value) if decimals is None else f"{value:z,.{decimals}f}"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    from tabulate import LATEX_ESCAPE_RULES

    escapes = str.maketrans(LATEX_ESCAPE_RULES | _EXTRA_LATEX_ESCAPES)
    return re.sub(r"^-(?=\d)", "$-$", " ".join(text.split()).translate(escapes))


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else format_rounded(value)
    return "" if value is None else str(value)


def format_rounded(value: float) -> str:
    """Format ``value`` with four significant digits, or as an integer from 1,000 upwards."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:z.4g}"
