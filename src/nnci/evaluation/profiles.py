"""Performance profiles (Dolan and Moré 2002)."""

from __future__ import annotations  # Lets inspect.signature work without importing matplotlib.

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nnci.evaluation.validation import validate_error_table
from nnci.exceptions import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The Okabe-Ito palette. Line styles and markers have other periods, so curves differ in greyscale.
_COLORS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "os^DvP<X>*h"
_MARKERS_PER_CURVE = 5


@dataclass(frozen=True, eq=False)
class Profiles:
    """The result of `performance_profiles`.

    Attributes
    ----------
    ratios : pandas.DataFrame of shape (n_problems, n_models)
        Each model's performance ratio to the best model on each problem. The best has 1.
    """

    ratios: pd.DataFrame

    def curves(self, tau: ArrayLike | None = None) -> pd.DataFrame:
        """Compute each model's proportion of problems with a ratio of at most `tau`.

        Parameters
        ----------
        tau : array-like, optional
            The ratios at which to evaluate the curves. By default, every breakpoint.

        Returns
        -------
        pandas.DataFrame of shape (n_tau, n_models)
            The proportions, indexed by `tau`.
        """
        sorted_ratios = np.sort(self.ratios.to_numpy(), axis=0)
        breakpoints = np.union1d(sorted_ratios[np.isfinite(sorted_ratios)], 1.0)
        factors = breakpoints if tau is None else np.atleast_1d(np.asarray(tau, dtype=np.float64))
        # Clipping ensures that a failed fit's infinite ratio isn't counted even for tau=inf.
        clipped = np.minimum(factors, breakpoints[-1])
        counts = [np.searchsorted(column, clipped, side="right") for column in sorted_ratios.T]
        proportions = np.column_stack(counts) / len(sorted_ratios)
        return pd.DataFrame(proportions, pd.Index(factors, name="tau"), self.ratios.columns)

    def plot(self, ax: Axes | None = None, *, max_tau: float | None = None) -> Axes:
        """Plot the curves against log10 tau.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.
        max_tau : float, optional
            The end of the horizontal axis. By default, just above the 98th percentile of the finite
            ratios above 1, so that a few near-zero errors don't compress the rest of the plot.

        Returns
        -------
        matplotlib.axes.Axes
            The axes. ``ax.figure.savefig(path)`` saves the plot.

        Raises
        ------
        InputError
            If `max_tau` is not above 1.
        """
        if ax is None:
            from matplotlib.figure import Figure

            ax = Figure(figsize=(7, 4.5), layout="constrained").subplots()
        if max_tau is None:
            ratios = self.ratios.to_numpy()
            log_ratios = np.log10(ratios[np.isfinite(ratios) & (ratios > 1)])
            x_max = (
                1.05 * np.quantile(log_ratios, 0.98, method="higher") if log_ratios.size else 1.0
            )
        elif max_tau > 1:
            x_max = np.log10(max_tau)
        else:
            raise InputError(f"max_tau must be above 1, not {max_tau!r}.")
        positions = np.linspace(0, x_max, 1_000)
        curves = self.curves(10**positions)
        spacing = len(positions) // _MARKERS_PER_CURVE
        for index, (_, proportions) in enumerate(curves.items()):
            ax.step(
                positions,
                proportions.to_numpy(),
                where="post",
                color=_COLORS[index % len(_COLORS)],
                linestyle=_LINE_STYLES[index % len(_LINE_STYLES)],
                marker=_MARKERS[index % len(_MARKERS)],
                markevery=(spacing * (2 * index + 1) // (2 * curves.shape[1]), spacing),
                markerfacecolor="white",
                markersize=5,
                linewidth=1.4,
            )
        ax.set(xlim=(0, x_max), ylim=(0, 1.02), ylabel="Proportion of problems")
        ax.set_xlabel(r"$\log_{10}\tau$ (within a factor $\tau$ of the best)")
        ax.grid(color="0.9", linewidth=0.6)
        lines = ax.lines[-curves.shape[1] :]
        legend = ax.legend(lines, [""] * len(lines), loc="lower right", fontsize=8, handlelength=4)
        for text, model in zip(legend.get_texts(), curves.columns, strict=True):
            text.set(text=str(model), parse_math=False)  # A name may contain "$".
        return ax


def performance_profiles(errors: Any, *, lower_is_better: bool = True) -> Profiles:
    """Compute the performance profiles of Dolan and Moré (2002).

    A ratio is the error divided by the problem's smallest error, or the problem's largest score
    divided by the score. 0/0 is 1. x/0 and a failed fit are infinite.

    Parameters
    ----------
    errors : table of shape (n_problems, n_models)
        Non-negative errors or scores. A missing or infinite value is a failed fit.
    lower_is_better : bool, default=True
        False for scores such as accuracy.

    Returns
    -------
    Profiles
        The ratios, with methods for the curves and their plot.

    Raises
    ------
    InputError
        If `errors` has negative or non-numeric values, no row, or fewer than two columns.
    """
    table = validate_error_table(errors)
    values = table.to_numpy()
    if (values < 0).any():
        model = table.columns[(values < 0).any(axis=0)][0]
        raise InputError(f"Profiles need non-negative errors, but {model!r} has negative values.")
    best = (np.fmin if lower_is_better else np.fmax).reduce(values, axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = np.abs(values / best if lower_is_better else best / values)  # x / -0.0 is -inf.
    ratios[values == best] = 1
    ratios[np.isnan(values)] = np.inf
    return Profiles(pd.DataFrame(ratios, table.index, table.columns))
