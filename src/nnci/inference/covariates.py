"""Encoded covariates, decoded to the user's columns, units and labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.tables import find_columns

# Quantiles are computed from a random sample of at most this many rows.
_MAX_QUANTILE_ROWS = 20_000


@dataclass(frozen=True)
class Covariate:
    """One column of the input table.

    Attributes
    ----------
    name : str
    values : ndarray of shape (n,)
        Numbers, with ``fill_value`` for missing ones; or indices in ``levels``, with -1 for a
        missing value or a category that was not in the training rows.
    missing_mask : ndarray of shape (n,) or None
        The rows whose value is missing, or None if no training row's was.
    levels : tuple or None
        The categories, or the two values of a binary column. None for other numeric columns.
    fill_value : float
        The value that replaces a missing number.
    """

    name: str
    values: NDArray[Any]
    missing_mask: NDArray[np.bool_] | None = None
    levels: tuple[Any, ...] | None = None
    fill_value: float = math.nan

    @property
    def observed(self) -> NDArray[np.bool_]:
        """The (n,) mask of the rows that have a value."""
        return np.ones(len(self.values), bool) if self.missing_mask is None else ~self.missing_mask

    def take(self, rows: NDArray[Any]) -> Covariate:
        """Select rows by a mask or by indices.

        Parameters
        ----------
        rows : ndarray of bool or int
            The mask or the indices.

        Returns
        -------
        Covariate
        """
        missing_mask = None if self.missing_mask is None else self.missing_mask[rows]
        return Covariate(self.name, self.values[rows], missing_mask, self.levels, self.fill_value)

    def to_numeric(self) -> Floats:
        """Return the column with NaN for missing values. Raises ``InputError`` if it is text."""
        if self.levels is None:
            return np.where(self.observed, self.values, np.nan)
        if str in map(type, self.levels):
            raise InputError(f"Covariate {self.name!r} holds labels, where numbers are needed.")
        return np.array([*self.levels, np.nan], float)[self.values]


def decode_covariates(
    encoder: CovariateEncoder, x: Floats, names: Sequence[str] | None = None
) -> Iterator[Covariate]:
    """Decode covariates from encoded rows.

    Parameters
    ----------
    encoder : CovariateEncoder
    x : ndarray of shape (n, d)
        Rows that ``encoder`` encoded.
    names : sequence of str, optional
        The covariates to decode; by default, all that are not constant.

    Yields
    ------
    Covariate

    Raises
    ------
    InputError
        If a named covariate is unknown or constant.
    """
    columns, indices = encoder.to_json()["columns"], np.unique(encoder.source_indices).tolist()
    if names is not None:
        indices = find_columns(names, encoder.source_names, "The fit's X")
    for index in indices:
        yield _decode_covariate(
            encoder, x, columns[index], np.flatnonzero(encoder.source_indices == index)
        )


def compute_cut_points(
    values: Floats, bin_count: int, frequency: NDArray[np.int64] | None = None
) -> Floats:
    """Return round numbers that cut ``values`` into bins of similar size.

    Parameters
    ----------
    values : ndarray of shape (n,)
    bin_count : int
        The maximum number of bins. Each includes its upper edge, and none is empty.
    frequency : ndarray of shape (n,), optional
        The number of repeats of each value.

    Returns
    -------
    ndarray
        At most ``bin_count - 1`` increasing cut points.
    """
    ordered = np.sort(_sample_values(values, frequency))
    cuts = ordered[:-1][ordered[1:] > ordered[:-1]]
    if len(cuts) >= bin_count:
        cuts = np.unique(ordered[np.arange(1, bin_count) * len(ordered) // bin_count - 1])
    if not len(cuts):
        return cuts
    # Each cut is rounded up, by at most a fraction of the distance to the neighbouring cuts.
    next_values = ordered[np.searchsorted(ordered, cuts, "right").clip(max=len(ordered) - 1)]
    spacings = np.minimum(np.diff(cuts, append=ordered[-1]), np.diff(cuts, prepend=-np.inf))
    tolerances = np.maximum(spacings / max(16 / bin_count, 2), next_values - cuts)
    decimals = -np.floor(np.log10(np.where(tolerances > 0, tolerances, 1)) + 1e-9).astype(int)
    cuts = _round_up(cuts, decimals)
    ranks, first_indices = np.unique(np.searchsorted(ordered, cuts, "right"), return_index=True)
    return cuts[first_indices[ranks < len(ordered)]]


def format_exact(number: float) -> str:
    """Format a cut point or a level with all of its significant digits."""
    return f"{number:z,.15g}"


def _decode_covariate(
    encoder: CovariateEncoder, x: Floats, column: dict[str, Any], outputs: NDArray[np.intp]
) -> Covariate:
    """Decode the input ``column``, whose encoded columns have the indices ``outputs``."""
    name = column["name"]
    if not len(outputs):
        raise InputError(f"Covariate {name!r} is the same in every row. Choose another.")
    if column["kind"] == "category":
        codes = encoder.get_level_codes(x, name)
        levels = tuple(map(_parse_level, column["levels"]))
        return Covariate(name, codes, codes < 0 if column["missing"] else None, levels)
    missing_mask = x[:, outputs[-1]] > 0 if encoder.missing_indicator_mask[outputs[-1]] else None
    if column["kind"] == "continuous":
        return Covariate(name, x[:, outputs[0]], missing_mask, fill_value=column["median"])
    levels = tuple(int(v) if v == int(v) else v for v in column.get("levels", []))
    codes = (x[:, outputs[0]] > 0.5).astype(np.intp)
    codes = codes if missing_mask is None else np.where(missing_mask, -1, codes)
    levels = tuple(column.get("spelling", levels)) or ("recorded",)
    return Covariate(name, codes, missing_mask, levels)


def _sample_values(values: Floats, frequency: NDArray[np.int64] | None) -> Floats:
    """Return the expanded ``values``, or a random sample if they exceed ``_MAX_QUANTILE_ROWS``."""
    counts = np.ones(len(values), np.int64) if frequency is None else frequency
    if counts.sum() <= _MAX_QUANTILE_ROWS:
        return np.repeat(values, counts)
    # A systematic sample could coincide with a period in the row order.
    draws = np.random.default_rng(0).integers(counts.sum(), size=_MAX_QUANTILE_ROWS)
    return values[np.searchsorted(np.cumsum(counts), draws, "right")]


def _round_up(numbers: Floats, decimals: NDArray[np.intp]) -> Floats:
    # 3 / 10 is the float that prints as 0.3, whereas 3 * 0.1 is not.
    divisor, multiplier = 10.0 ** decimals.clip(0, 300), 10.0 ** np.maximum(-decimals, 0)
    steps = np.rint(numbers * divisor / multiplier)
    return (steps + (steps * multiplier / divisor < numbers)) * multiplier / divisor


def _parse_level(level: str) -> Any:
    """Convert a category that the encoder stores as text, such as "3", back to an integer."""
    is_integer = level.removeprefix("-").isdecimal() and len(level) < 16
    return int(level) if is_integer and str(int(level)) == level else level
