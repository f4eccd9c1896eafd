"""A point estimate with its uncertainty."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from scipy.special import stdtr, stdtrit

from nnci.exceptions import InputError
from nnci.inference.tabular import Record, Tabular


@dataclass(frozen=True)
class Estimate(Tabular):
    """An estimate with its standard error, two-sided confidence interval and p-value.

    Attributes
    ----------
    value : float
    std_error : float
        The sampling error alone. For a ratio, it is that of the logarithm.
    interval : tuple of two floats
        The confidence interval, from Student's t distribution.
    p_value : float
        Against 0, or against 1 for a ratio. It is NaN for a mean.
    level : float
        The confidence level.
    degrees_of_freedom : float
    population : str or None
        The population of an average effect, and None for any other quantity.
    bias_allowance : float
        The likely size of the bias from extrapolation and residual confounding. The interval and
        the p-value combine it with ``std_error`` as a root sum of squares.
    scale : {"ratio", "odds_ratio"} or None
        None for a difference or a mean.
    is_risk_difference : bool or None
        Whether ``value`` is a difference between two risks, or None if that is not recorded. It
        takes no part in equality or in ``to_json``.
    """

    value: float
    std_error: float
    interval: tuple[float, float]
    p_value: float
    level: float
    degrees_of_freedom: float
    population: str | None = None
    bias_allowance: float = 0.0
    scale: str | None = None
    is_risk_difference: bool | None = field(default=None, kw_only=True, compare=False, repr=False)

    @classmethod
    def from_std_error(
        cls,
        value: float,
        std_error: float,
        degrees_of_freedom: float,
        level: float,
        population: str | None = None,
        bias_allowance: float = 0.0,
    ) -> Estimate:
        """Compute the interval and the p-value.

        Parameters
        ----------
        value, std_error, degrees_of_freedom, level, population, bias_allowance
            As the attributes.

        Returns
        -------
        Estimate

        Raises
        ------
        InputError
            If ``level`` is not in (0, 1).
        """
        check_level(level)
        value, std_error = float(value), float(std_error)
        degrees_of_freedom = float(degrees_of_freedom)
        total_error = math.hypot(std_error, bias_allowance)
        half_width = float(stdtrit(degrees_of_freedom, (1 + level) / 2)) * total_error
        if total_error > 0:
            p_value = float(2 * stdtr(degrees_of_freedom, -abs(value) / total_error))
        else:
            p_value = float(value == 0)
        return cls(
            value,
            std_error,
            (value - half_width, value + half_width),
            p_value,
            level,
            degrees_of_freedom,
            population,
            bias_allowance,
            is_risk_difference=False,
        )

    def clip_to_event_size(self, event_size: float) -> Estimate:
        """Bound an effect on a binary outcome by ``event_size``.

        Parameters
        ----------
        event_size : float
            The difference between the outcome's two values, or 0 if it isn't binary.

        Returns
        -------
        Estimate
        """
        if not event_size:
            return self
        return replace(self.clip(-event_size, event_size), is_risk_difference=event_size == 1)

    def clip(self, minimum: float, maximum: float) -> Estimate:
        """Clip ``value``, shift the interval by the same amount, and then clip the interval.

        Parameters
        ----------
        minimum, maximum : float
            The bounds.

        Returns
        -------
        Estimate
        """
        value = min(max(self.value, minimum), maximum)
        low, high = (bound + (value - self.value) for bound in self.interval)
        return replace(self, value=value, interval=(max(low, minimum), min(high, maximum)))

    def drop_p_value(self) -> Estimate:
        """Return a copy whose p-value is NaN, for a quantity with no null hypothesis."""
        return replace(self, p_value=math.nan)

    @property
    def p_value_above_zero(self) -> float:
        """The one-sided p-value for the alternative that the effect is positive."""
        return self.p_value / 2 if self.value > (1 if self.scale else 0) else 1 - self.p_value / 2

    def to_json(self) -> dict[str, Any]:
        """Return the attributes that are not None, as values that ``json.dumps`` accepts."""
        document = {name: value for name, value in vars(self).items() if value is not None}
        document.pop("is_risk_difference", None)
        p_value = None if math.isnan(self.p_value) else self.p_value
        return document | {"interval": list(self.interval), "p_value": p_value}

    def to_records(self) -> list[Record]:
        low, high = self.interval
        error = "std_error_of_log" if self.scale else "std_error"
        test = {} if math.isnan(self.p_value) else {"p_value": self.p_value}
        return [{"estimate": self.value, error: self.std_error, "low": low, "high": high, **test}]

    def __str__(self) -> str:
        low, high = self.interval
        error = "standard error of the log" if self.scale else "standard error"
        test = "" if math.isnan(self.p_value) else f", p = {self.p_value:.2g}"
        return (
            f"{self.value:.4g} ({100 * self.level:g}% interval {low:.4g} to {high:.4g}, "
            f"{error} {self.std_error:.3g}{test})"
        )


class Estimates(Tabular, dict[Any, Estimate]):
    """A dictionary of estimates by label.

    Parameters
    ----------
    heading : str
        The name of the table column that holds the labels.
    *estimates : mapping or iterable of pairs
        As for ``dict``.
    """

    def __init__(self, heading: str, *estimates: Any) -> None:
        super().__init__(*estimates)
        self.heading = heading

    def to_records(self) -> list[Record]:
        return [{self.heading: label, **e.to_records()[0]} for label, e in self.items()]


def check_level(level: float) -> None:
    """Raise ``InputError`` unless the confidence ``level`` is in (0, 1)."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
