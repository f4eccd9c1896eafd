"""The solution of a linear estimating equation, and its sandwich variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError
from nnci.inference.estimate import Estimate
from nnci.inference.sampling_units import MIN_UNITS, SamplingUnits
from nnci.inference.small_sample import compute_degrees_of_freedom
from nnci.scores import ScoreElements


@dataclass(frozen=True)
class ScoreSolution:
    """The root of ``sum(weights * (score_numerator - score_denominator * value)) = 0``.

    Attributes
    ----------
    elements : ScoreElements
    units : SamplingUnits
    population : str or None
        The population that the estimate averages over, if it is an average effect.
    extra_variance : float
        Added to the sandwich variance.
    bias_allowance : float
        Combined with the standard error in the interval and the p-value.
    event_size : float
        For an effect on a binary outcome, the difference between the outcome's values; otherwise 0.
    """

    elements: ScoreElements
    units: SamplingUnits
    population: str | None = None
    extra_variance: float = 0.0
    bias_allowance: float = 0.0
    event_size: float = 0.0

    @cached_property
    def normalized_weights(self) -> Floats:
        """The row weights, scaled so that the weighted sum of the denominator is 1."""
        weights = self.units.weights
        return weights / (weights * self.elements.score_denominator).sum()

    @cached_property
    def population_weights(self) -> Floats:
        """Each row's proportion of the weighted denominator."""
        return self.normalized_weights * self.elements.score_denominator

    @cached_property
    def value(self) -> float:
        """The point estimate."""
        return float((self.normalized_weights * self.elements.score_numerator).sum())

    @cached_property
    def residuals(self) -> Floats:
        """Each row's score at ``value``."""
        return self.elements.score_numerator - self.elements.score_denominator * self.value

    @cached_property
    def influence(self) -> Floats:
        """Each row's contribution to the estimation error."""
        return self.normalized_weights * self.residuals

    @cached_property
    def outcome_weights(self) -> Floats:
        """The (arms, n) absolute coefficients of the outcomes in ``value``."""
        weights = np.abs(self.normalized_weights * self.elements.riesz_representer)
        return weights[None] if self.units.arm_mask is None else weights * self.units.arm_mask.T

    @cached_property
    def effective_sizes(self) -> tuple[float, ...]:
        """Each arm's effective number of rows or clusters, the control first."""
        return tuple(map(self.units.compute_effective_size, self.outcome_weights))

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of the arm with the smallest effective size."""
        return compute_degrees_of_freedom(self.effective_sizes)

    def compute_unit_errors(self, influence: Floats | None = None) -> Floats:
        """Return independent terms whose squares sum to the variance of ``sum(influence)``."""
        influence = self.influence if influence is None else influence
        errors = self.units.aggregate_by_unit(influence * self.units.error_inflation)
        if self.units.groups is None:
            return errors
        # The CR2 correction: a cluster's residual is shrunk in proportion to its leverage.
        leverage = self.units.aggregate_by_unit(self.population_weights)
        return errors / np.sqrt(np.maximum(1 - leverage, np.finfo(float).eps))

    def compute_variance(self, influence: Floats | None = None) -> float:
        """Return the sandwich variance of ``sum(influence)``; by default, that of ``value``."""
        return float(np.sum(self.compute_unit_errors(influence) ** 2))

    def to_estimate(self, level: float, variance_inflation: float = 1.0) -> Estimate:
        """Return ``value`` with its standard error, confidence interval and p-value."""
        variance = variance_inflation * self.compute_variance() + self.extra_variance
        estimate = Estimate.from_std_error(
            self.value,
            np.sqrt(variance),
            self.degrees_of_freedom,
            level,
            self.population,
            self.bias_allowance,
        )
        return estimate.clip_to_event_size(self.event_size)


def solve_score(elements: ScoreElements, units: SamplingUnits, level: float = 0.95) -> Estimate:
    """Solve any linear score.

    Parameters
    ----------
    elements : ScoreElements
        From ``OrthogonalScore.compute_elements``. Rows of zero weight are ignored.
    units : SamplingUnits
        The weights, clusters and frequencies of the same rows.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate

    Raises
    ------
    InputError
        If an element has the wrong shape, or is not finite in a row of positive weight.
    NotEstimableError
        If fewer than five units contribute, or the weighted sum of the denominator is zero.

    Examples
    --------
    The mean of ``y`` solves the score ``y - theta``.

    >>> import numpy as np
    >>> from nnci.inference import SamplingUnits, solve_score
    >>> from nnci.scores import ScoreElements
    >>> y, ones = np.arange(9.0), np.ones(9)
    >>> round(solve_score(ScoreElements(y, ones, ones), SamplingUnits(ones)).value, 9)
    4.0
    """
    elements = ScoreElements(
        **{name: _validate_element(name, values, units) for name, values in vars(elements).items()}
    )
    if (unit_count := units.count_units(elements.riesz_representer != 0)) < MIN_UNITS:
        raise NotEstimableError(
            f"The score has too few {'rows' if units.groups is None else 'clusters'} for a "
            f"standard error: {unit_count}, where at least {MIN_UNITS} are needed."
        )
    if not units.weights @ elements.score_denominator:
        raise NotEstimableError("score_denominator sums to 0, so the parameter is not identified.")
    return ScoreSolution(elements, units).to_estimate(level)


def _validate_element(name: str, values: Floats, units: SamplingUnits) -> Floats:
    """Check the shape and finiteness of ``values``, and zero them in the rows of zero weight."""
    if np.shape(values) != units.weights.shape:
        raise InputError(f"{name} must have shape {units.weights.shape}, not {np.shape(values)}.")
    values = np.where(units.weights > 0, values, 0.0)
    if invalid_count := np.count_nonzero(~np.isfinite(values)):
        raise InputError(
            f"{name} is missing or infinite in {invalid_count:,} of {len(values):,} rows. A score "
            "must also be defined for the rows whose outcome is not observed."
        )
    return values
