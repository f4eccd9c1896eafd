"""Prevent formula injection in CSV files that are opened in a spreadsheet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"(?:[\t\r]|\s*[-+=@])"
# Signed numbers, with either decimal mark, and a lone sign are not executable.
_SIGNED_NUMBER = r" *[-+](?:[0-9.,]+(?:[eE][-+]?[0-9]+)?%?)? *"


def escape_formulas(text: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each value of ``text`` that a spreadsheet would evaluate."""
    is_formula = text.str.match(_FORMULA, na=False)
    if is_formula.any():
        is_formula &= ~text.str.fullmatch(_SIGNED_NUMBER, na=False)
    # slice_replace is used because pandas 2.3 can't concatenate str and Arrow large_string.
    return text.mask(is_formula, text.str.slice_replace(0, 0, "'")) if is_formula.any() else text
