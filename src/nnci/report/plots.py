"""A plot for each diagnostic. None uses pyplot or changes matplotlib's ``rcParams``."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, PercentFormatter

from nnci import inference
from nnci.exceptions import InputError
from nnci.inference import Estimate
from nnci.inference.baseline import MISSING_LEVEL
from nnci.inference.covariate_balance import BALANCE_LIMIT
from nnci.neighbors.index import Neighbors
from nnci.policy.record import Policy
from nnci.report.formatting import format_p_value

# These colours are distinguishable in every common form of colour blindness.
BLUE, ORANGE, GREY = "#0b62a4", "#d9730d", "#6b7480"
_ARM_STYLES = (("Control", BLUE), ("Treated", ORANGE))
_COLORS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#000000")
_WIDTH, _HEIGHT = 4.6, 2.9
_MAX_LABEL_LENGTH = 28


def plot_estimates(estimates: Mapping[Any, Estimate], ax: Axes | None = None) -> Figure:
    """Draw a forest plot of estimates and their confidence intervals.

    Parameters
    ----------
    estimates : mapping of label to Estimate
        Effects or ratios, such as ``analysis.estimates``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = _prepare_row_axes(ax, list(estimates))
    scale = next((estimate.scale for estimate in estimates.values()), None)
    ax.axvline(1 if scale else 0, color=GREY, linewidth=0.8)
    values, margins = _compute_error_bars(list(estimates.values()))
    ax.errorbar(values, range(len(values)), xerr=margins, fmt="o", color=BLUE)
    ax.set_xlabel((scale or "effect").replace("_", " ").capitalize())
    if scale:
        ax.set_xscale("log")
        low, high = np.log10(ax.get_xlim())
        ticks = {float(f"{tick:.2g}") for tick in np.logspace(low, high, 7)[1:-1]}
        ax.set_xticks(sorted(ticks), [f"{tick:g}" for tick in sorted(ticks)])
        ax.minorticks_off()
    return _get_figure(ax)


def plot_subgroups(subgroups: inference.Subgroups, ax: Axes | None = None) -> Figure:
    """Draw a forest plot of the subgroups' effects, with the test of interaction.

    Parameters
    ----------
    subgroups : Subgroups
        From ``model.subgroup_effects``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If no subgroup has an estimate.
    """
    estimates = {
        MISSING_LEVEL if label is None else label: effect.estimate
        for label, effect in subgroups.items()
        if effect.estimate
    }
    if not estimates:
        raise InputError("No subgroup has an estimate to plot. Print them to see why.")
    ax = _prepare_row_axes(ax, list(estimates))
    if subgroups.interaction_p_value is not None:
        ax.set_title(
            f"Interaction {format_p_value(subgroups.interaction_p_value)}",
            loc="right",
            size="medium",
        )
    return plot_estimates(estimates, ax)


def plot_overlap(overlap: inference.Overlap, ax: Axes | None = None) -> Figure:
    """Draw mirrored histograms of the propensity score, with the treated arm above.

    Parameters
    ----------
    overlap : Overlap
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = _prepare_axes(ax)
    starts, widths = overlap.edges[:-1], np.diff(overlap.edges)
    for arm, sign in ((1, 1), (0, -1)):
        name, color = _ARM_STYLES[arm]
        heights = sign * overlap.shares[:, arm]
        ax.bar(starts, heights, widths, align="edge", color=color, edgecolor="white", label=name)
    ax.set(xlim=(0, 1), xlabel="Propensity score", ylabel="Percentage of the arm")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{abs(round(100 * tick, 6)):g}%"))
    _add_legend(ax)
    return _get_figure(ax)


def plot_balance(balance: inference.Balance, ax: Axes | None = None, top: int = 20) -> Figure:
    """Draw a Love plot of the standardized mean differences, before and after weighting.

    Parameters
    ----------
    balance : Balance
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.
    top : int, default 20
        The number of covariates, the least balanced first.

    Returns
    -------
    matplotlib.figure.Figure
    """
    indices = balance.argsort_by_imbalance()[:top]
    ax = _prepare_row_axes(ax, [balance.names[j] for j in indices])
    ax.axvspan(0, BALANCE_LIMIT, color=GREY, alpha=0.15, linewidth=0)
    positions = range(len(indices))
    ax.plot(np.abs(balance.before[indices]), positions, "o", mfc="none", color=GREY, label="Before")
    ax.plot(np.abs(balance.after[indices]), positions, "o", color=BLUE, label="After weighting")
    ax.set_xlabel("Absolute standardized mean difference")
    _add_legend(ax)
    return _get_figure(ax)


def plot_sensitivity(sensitivity: inference.Sensitivity, ax: Axes | None = None) -> Figure:
    """Plot the bounds on the effect against the strength of an unmeasured confounder.

    Parameters
    ----------
    sensitivity : Sensitivity
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = _prepare_axes(ax)
    strengths = sensitivity.strengths
    for bounds, alpha, label in (
        (sensitivity.bounds, 0.4, "Bounds"),
        (sensitivity.intervals, 0.15, "With sampling error"),
    ):
        ax.fill_between(strengths, *bounds.T, color=BLUE, alpha=alpha, linewidth=0, label=label)
    ax.axhline(sensitivity.estimate.value, color=BLUE)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.margins(x=0)
    ax.set(xlabel="Strength of the confounder", ylabel="Effect")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(ax)
    return _get_figure(ax)


def plot_placebo(placebo: inference.Placebo, ax: Axes | None = None) -> Figure:
    """Plot a placebo's apparent effect, with a band of the real estimate's standard error.

    Parameters
    ----------
    placebo : Placebo
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = ax or _prepare_axes(None, height=1.6)
    plot_estimates({"Unadjusted": placebo.unadjusted, "Adjusted": placebo.adjusted}, ax)
    ax.axvspan(-placebo.tolerance, placebo.tolerance, color=GREY, alpha=0.15, linewidth=0)
    ax.set_xlabel("Apparent effect of the placebo")
    return _get_figure(ax)


def plot_calibration(bins: Sequence[inference.CalibrationBin], ax: Axes | None = None) -> Figure:
    """Plot the observed and predicted effects in each quantile of the predicted CATE.

    Parameters
    ----------
    bins : sequence of CalibrationBin
        From ``nnci.inference.calibration``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = _prepare_axes(ax)
    positions = range(1, len(bins) + 1)
    ax.plot(positions, [b.predicted for b in bins], "D--", color=ORANGE, label="Predicted")
    observed = {i: b.observed.estimate for i, b in enumerate(bins, 1) if b.observed.estimate}
    if observed:
        values, margins = _compute_error_bars(list(observed.values()))
        ax.errorbar(list(observed), values, yerr=margins, fmt="o", color=BLUE, label="Observed")
    ax.set(xticks=positions, xlabel="Quantile of the predicted CATE", ylabel="Effect")
    _add_legend(ax)
    return _get_figure(ax)


def plot_targeting(
    targeting: inference.Targeting, ax: Axes | None = None, cost: float | None = None
) -> Figure:
    """Plot the targeting operator characteristic: the top-ranked rows' effect above the average.

    Parameters
    ----------
    targeting : Targeting
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.
    cost : float, optional
        The cost of treating one row, which adds an axis of spending.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = _prepare_axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(targeting.fractions, targeting.gains, color=BLUE)
    ax.fill_between(
        targeting.fractions, *targeting.intervals.T, color=BLUE, alpha=0.15, linewidth=0
    )
    ax.set(xlim=(0, 1), xlabel="Percentage treated, highest CATE first")
    ax.set_ylabel("Effect above the average")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    if cost:
        _add_cost_axis(ax, np.array([0, 1]), np.array([0, cost]))
    return _get_figure(ax)


def plot_gain_curve(policy: Policy, ax: Axes | None = None) -> Figure:
    """Plot the net gain over the control against the proportion treated: the uplift curve.

    Parameters
    ----------
    policy : Policy
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax, curve = _prepare_axes(ax, _HEIGHT + 0.5), policy.curve
    proportions, spending, gains, low, high = (
        np.append(0, v) for v in (curve.shares, curve.spending, curve.gains, *curve.intervals.T)
    )
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.fill_between(proportions, low, high, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(proportions, gains, color=BLUE, label="Ranked")
    ax.plot(proportions[[0, -1]], gains[[0, -1]], "--", color=GREY, label="In random order")
    ax.set(xlim=(0, 1), xlabel="Percentage treated", ylabel="Net gain per row")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    if policy.has_costs:
        _add_cost_axis(ax, proportions, spending)
    return _get_figure(ax)


def plot_drivers(drivers: inference.Drivers, ax: Axes | None = None, top: int = 10) -> Figure:
    """Draw a bar chart of the covariates' importances for the predicted CATE.

    Parameters
    ----------
    drivers : Drivers
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.
    top : int, default 10
        The number of covariates.

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax = _prepare_row_axes(ax, drivers.names[:top])
    ax.barh(range(len(drivers.names[:top])), drivers.importance[:top], color=BLUE)
    ax.set_xlabel("Importance for the CATE")
    return _get_figure(ax)


def plot_neighbors(
    neighbors: Neighbors,
    query: int = 0,
    ax: Axes | None = None,
    arms: Sequence[Any] | None = None,
) -> Figure:
    """Plot one query's neighbours' outcomes against their distances, with each arm's mean.

    This shows row-level data, so the report never includes it.

    Parameters
    ----------
    neighbors : Neighbors
        From ``model.neighbors(X)``.
    query : int, default 0
        The index of the query row.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.
    arms : sequence, optional
        The arms' labels, such as ``model.arms_``.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If ``query`` was not searched, or ``arms`` has the wrong length.
    """
    if query not in neighbors.query:
        raise InputError(f"query must be the index of a row that was searched, not {query!r}.")
    arm_count = int(neighbors.arm.max()) + 1
    if arms is None:
        arms = (
            [name for name, _ in _ARM_STYLES]
            if arm_count == 2
            else [f"Arm {a}" for a in range(arm_count)]
        )
    if len(arms) != arm_count:
        raise InputError(
            f"arms must have a label for each of the {arm_count} arms, not {len(arms)}."
        )
    ax, scatters = _prepare_axes(ax, _HEIGHT + 0.22 * ((arm_count - 1) // 2)), []
    for arm in range(arm_count):
        marker, color = "os^D"[arm // len(_COLORS) % 4], _COLORS[arm % len(_COLORS)]
        mask = (neighbors.query == query) & (neighbors.arm == arm)
        outcome, weight = neighbors.outcome[mask], neighbors.weight[mask]
        sizes = 10 + 30 * weight / weight.max()
        scatters.append(ax.scatter(neighbors.distance[mask], outcome, sizes, color, marker=marker))
        ax.axhline(np.average(outcome, weights=weight), color=color, linestyle="--")
    ax.set(xlabel="Distance from the row", ylabel="Outcome")
    for text in _add_legend(ax, scatters, list(map(_truncate_label, arms))).get_texts():
        text.set(parse_math=False, usetex=False)
    return _get_figure(ax)


def _prepare_axes(ax: Axes | None, height: float = _HEIGHT) -> Axes:
    if ax is None:
        ax = Figure((_WIDTH, height), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        ax.locator_params(nbins=5)
    return ax


def _add_cost_axis(ax: Axes, proportions: Any, spending: Any) -> None:
    ticks, top = np.linspace(0, proportions[-1], 6), ax.secondary_xaxis("top")
    top.set_xticks(ticks, [f"{cost:z.3g}" for cost in np.interp(ticks, proportions, spending)])
    top.set_xlabel("Mean cost per row")


def _get_figure(ax: Axes) -> Figure:
    return cast(Figure, ax.figure)


def _prepare_row_axes(ax: Axes | None, labels: Sequence[Any]) -> Axes:
    ax = _prepare_axes(ax, height=1 + 0.28 * len(labels))
    texts = list(map(_truncate_label, labels))
    # Otherwise a name such as "cost in $ (US$)" is parsed as mathtext.
    ax.set_yticks(range(len(texts)), texts, parse_math=False, usetex=False)
    ax.set_ylim(max(len(texts), 1) - 0.5, -0.5)
    return ax


def _truncate_label(label: Any) -> str:
    text, half = " ".join(str(label).split()), _MAX_LABEL_LENGTH // 2
    # The end of an encoded column's name is its category, so the middle is cut.
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def _add_legend(ax: Axes, *entries: Any) -> Legend:
    return ax.legend(
        *entries, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0
    )


def _compute_error_bars(estimates: Sequence[Estimate]) -> tuple[Any, Any]:
    values = np.array([e.value for e in estimates])
    return values, np.abs(np.transpose([e.interval for e in estimates]) - values)
