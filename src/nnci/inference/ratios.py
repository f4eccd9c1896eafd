"""Risk ratios and odds ratios, the number needed to treat, and the E-value."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError
from nnci.inference.arm_scores import ArmScores
from nnci.inference.comparison import Comparison
from nnci.inference.estimate import Estimate
from nnci.inference.tabular import Record, Tabular

SCALES = ("difference", "ratio", "odds_ratio")
_USE_DIFFERENCE = 'scale="difference"'


@dataclass(frozen=True, repr=False)
class NumberNeeded(Tabular):
    """The number of rows to treat for one more event, or one fewer.

    Attributes
    ----------
    value : float
    interval : tuple of two floats or None
        None if the risk difference's interval includes zero, so that there is no upper bound.
    more_events : bool
        Whether the treatment raises the risk.
    """

    value: float
    interval: tuple[float, float] | None
    more_events: bool

    def to_records(self) -> list[Record]:
        low, high = self.interval or (None, None)
        event = "one more event" if self.more_events else "one fewer event"
        return [{"for": event, "number_needed": self.value, "low": low, "high": high}]


@dataclass(frozen=True, repr=False)
class EValue(Tabular):
    """The minimum risk ratio that an unmeasured confounder needs with both treatment and outcome.

    Attributes
    ----------
    value : float
        To move the estimate to 1.
    for_interval : float
        To move the nearer confidence limit to 1.
    """

    value: float
    for_interval: float

    def to_records(self) -> list[Record]:
        return [{"e_value": self.value, "for_interval": self.for_interval}]


def number_needed_to_treat(difference: Estimate) -> NumberNeeded:
    """Invert a risk difference.

    Parameters
    ----------
    difference : Estimate
        An average effect on a binary outcome, as from ``model.ate()``.

    Returns
    -------
    NumberNeeded

    Raises
    ------
    InputError
        If ``difference`` is a ratio, or any other quantity than a risk difference.
    """
    if difference.scale:
        raise InputError(
            "The number needed to treat comes from a difference, not a ratio, but the estimate has "
            f"scale={difference.scale!r}. Use {_USE_DIFFERENCE}."
        )
    if difference.is_risk_difference is False or abs(difference.value) > 1:
        raise InputError(
            f"{difference.value:.3g} is not a difference in risk. The number needed to treat "
            "needs an average effect on a binary outcome that is coded 0 and 1."
        )
    low, high = difference.interval
    smaller, larger = sorted((abs(low), abs(high)))
    value = 1 / abs(difference.value) if difference.value else math.inf
    interval = (1 / larger, 1 / smaller) if low * high > 0 else None
    return NumberNeeded(value, interval, difference.value > 0)


def e_value(ratio: Estimate) -> EValue:
    """Compute VanderWeele and Ding's E-value.

    Parameters
    ----------
    ratio : Estimate
        A risk ratio, as from ``model.ate(scale="ratio")``.

    Returns
    -------
    EValue

    Raises
    ------
    InputError
        If ``ratio`` is on another scale.
    """
    if ratio.scale != "ratio":
        raise InputError('An E-value needs a risk ratio, as from ate(scale="ratio").')
    low, high = ratio.interval
    return EValue(_compute_e_value(ratio.value), _compute_e_value(min(max(low, 1), high)))


def estimate_ratio(
    comparison: Comparison, population: str, scale: str, level: float
) -> tuple[Estimate, Floats]:
    """Return the ratio by the delta method, and the units' errors in its logarithm."""
    is_odds = scale == "odds_ratio"
    _check_ratio_outcome(comparison, is_odds)
    scores = ArmScores.from_comparisons([comparison], population)
    means = scores.means
    _check_interior_means(comparison, means, scale)
    control, treated = means / (1 - means) if is_odds else means
    gradient = np.array([-1, 1]) / (means * (1 - means) if is_odds else means)
    errors = scores.solve_contrast(gradient).compute_unit_errors()
    log = scores.build_estimate(
        math.log(treated / control), float(errors @ errors), gradient, level
    )
    value, low, high = np.exp(np.clip([log.value, *log.interval], -700, 700)).tolist()
    return replace(log, value=value, interval=(low, high), scale=scale), errors


def check_scale(scale: str) -> None:
    """Raise ``InputError`` unless ``scale`` is in ``SCALES``."""
    if scale not in SCALES:
        raise InputError(f"scale must be one of {', '.join(map(repr, SCALES))}, not {scale!r}.")


def _compute_e_value(risk_ratio: float) -> float:
    risk_ratio = max(risk_ratio, 1 / risk_ratio)
    return risk_ratio + math.sqrt(risk_ratio * (risk_ratio - 1))


def _check_ratio_outcome(comparison: Comparison, is_odds: bool) -> None:
    """Raise if a ratio of this outcome's means is not meaningful."""
    y = comparison.y[comparison.observed]
    if is_odds and not np.isin(y, (0, 1)).all():
        raise NotEstimableError(
            f"An odds ratio needs an outcome of 0 and 1. Recode it, or use {_USE_DIFFERENCE}."
        )
    if y.min() < 0:
        raise NotEstimableError(
            "The outcome has negative values, so a ratio of its means is undefined. "
            f"Use {_USE_DIFFERENCE}."
        )
    if comparison.event_size and y.min() > 0:
        raise NotEstimableError(
            "The outcome's two values are codes, so a ratio of its means is not a risk ratio. "
            f"Recode it as 0 and 1, or use {_USE_DIFFERENCE}."
        )


def _check_interior_means(comparison: Comparison, means: Floats, scale: str) -> None:
    """Raise if an arm's mean is on a boundary at which the log ratio is infinite."""
    for name, rows, mean in zip(
        comparison.arm_names, comparison.compared_mask.T, means, strict=True
    ):
        for boundary in (0, 1) if scale == "odds_ratio" else (0,):
            if (comparison.y[rows] == boundary).all() or (mean >= 1 if boundary else mean <= 0):
                raise NotEstimableError(
                    f"The {name} arm's mean outcome is indistinguishable from {boundary}, so the "
                    f"{scale.replace('_', ' ')} has no finite interval. Use {_USE_DIFFERENCE}."
                )
