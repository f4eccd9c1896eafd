"""The matching estimator of an average effect, and its confidence interval."""

import math
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci._checks import validate_integer
from nnci._statistics import Floats
from nnci.exceptions import InputError, MissingValuesError, NotEstimableError
from nnci.inference import Estimate
from nnci.inference.estimate import check_level
from nnci.inference.sampling_units import MIN_UNITS
from nnci.inference.small_sample import compute_rare_event_variance
from nnci.matching import cautions
from nnci.matching.bias_correction import (
    check_regression_size,
    estimate_residual_bias,
    fit_linear_correction,
)
from nnci.matching.distances import TOLERANCE
from nnci.matching.sample import MatchedSample
from nnci.matching.settings import validate_boolean, validate_choice
from nnci.matching.variance import (
    Neighborhoods,
    compute_propensity_adjustment,
    compute_sampling_variance,
)

DEFAULT_VARIANCE_NEIGHBORS = 2
_MAX_VARIANCE_NEIGHBORS = 50
_LOCAL_VARIANCES = ("outcome", "residual")
# A residual bias with this z-score widens the interval. A caution needs twice this z-score.
_BIAS_Z_SCORE = 2


@dataclass(frozen=True, repr=False)
class MatchedEstimate(Estimate):
    """An `Estimate` from a matched design.

    If rows are unmatched, `population` is "matched treated", "matched control" or "matched".

    Attributes
    ----------
    cautions : tuple of str
        The diagnostic messages, which are printed before the value.
    """

    cautions: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the estimate and its cautions as a JSON-serializable dict."""
        return super().to_json() | {"cautions": list(self.cautions)}

    def __str__(self) -> str:
        return "\n".join([*self.cautions, super().__str__()])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in str(self).splitlines())


class _PointEstimate(NamedTuple):
    """An estimate on the rescaled outcome. `extra_variance` widens only the interval."""

    value: float
    deviations: Floats
    variance: float
    extra_variance: float = 0.0
    has_residual_bias: bool = False


def estimate_effect(
    sample: MatchedSample,
    y: Floats,
    bias_correction: bool,
    level: float,
    variance_neighbors: int = DEFAULT_VARIANCE_NEIGHBORS,
    local_variance: str | None = None,
    max_degrees_of_freedom: float = math.inf,
) -> MatchedEstimate:
    """Estimate the effect from the results of `attach_outcome`, without issuing warnings.

    See `Matches.ate` for the other parameters.
    """
    check_level(level)
    bias_correction = validate_boolean(bias_correction, "bias_correction")
    neighbor_count = validate_integer(
        variance_neighbors, "variance_neighbors", maximum=_MAX_VARIANCE_NEIGHBORS
    )
    use_residuals = _resolve_local_variance(local_variance, sample, bias_correction) == "residual"
    _check_outcome(sample, y)

    is_observed, outcome_range = ~np.isnan(y), float(np.nanmax(y) - np.nanmin(y))
    y = np.where(
        is_observed, (y - np.nanmin(y)) / outcome_range, 0
    )  # Prevents overflow in squares.
    neighborhoods = Neighborhoods(sample, is_observed, neighbor_count)
    if bias_correction:
        result = _estimate_corrected(sample, y, neighborhoods, use_residuals)
    else:
        result = _estimate_uncorrected(sample, y, neighborhoods)

    is_binary = bool(((y == 0) | (y == 1)).all())
    extra_variance = result.extra_variance + (
        _sum_rare_event_variances(sample, y) if is_binary else 0
    )
    is_unsupported, unsupported_names = sample.find_unsupported_rows()
    positivity_bias = _estimate_positivity_bias(sample, result.deviations, is_unsupported)
    extra_variance += positivity_bias**2
    population = sample.settings.population
    if sample.unmatched_count:
        population = "matched" if population == "all" else f"matched {population}"
    estimate = Estimate.from_std_error(
        outcome_range * result.value,
        outcome_range * np.sqrt(result.variance),
        min(sample.degrees_of_freedom, max_degrees_of_freedom),
        level,
        population,
        float(outcome_range * np.sqrt(extra_variance)),
    ).clip_to_event_size(outcome_range if is_binary else 0)
    messages = cautions.list_design_cautions(sample)
    messages += (cautions.RESIDUAL_BIAS,) * result.has_residual_bias
    if positivity_bias:
        messages += (cautions.describe_unsupported_categories(unsupported_names),)
    return MatchedEstimate(**vars(estimate), cautions=messages)


def _resolve_local_variance(value: str | None, sample: MatchedSample, bias_correction: bool) -> str:
    if value is None:
        # Neighbours in the propensity score differ in the covariates, which inflates the variance.
        return "residual" if sample.settings.distance == "propensity" else "outcome"
    value = validate_choice(value, "local_variance", _LOCAL_VARIANCES)
    if value == "residual" and not bias_correction:
        raise InputError("local_variance='residual' needs bias_correction=True.")
    return value


def _average_differences(
    sample: MatchedSample, y: Floats, adjustment: Floats | float
) -> tuple[float, Floats]:
    """Return the mean treated-minus-control difference, and each row's deviation from it."""
    imputed = sample.pairing.matrix.compute_means(y) + adjustment
    differences = (2.0 * sample.data.arm - 1) * (y - imputed)
    value = float(sample.pairing.focal_weights @ differences / sample.matched_count)
    return value, differences - value


def _estimate_corrected(
    sample: MatchedSample,
    y: Floats,
    neighborhoods: Neighborhoods,
    use_residuals: bool,
    prefer_fixed_effects: bool = False,
) -> _PointEstimate:
    check_regression_size(sample)
    correction = fit_linear_correction(sample, y, prefer_fixed_effects)
    value, deviations = _average_differences(sample, y, correction.adjustment)
    residual_variances = neighborhoods.compute_local_variances(y - correction.fitted)
    variances = residual_variances if use_residuals else neighborhoods.compute_local_variances(y)
    variance = compute_sampling_variance(sample, deviations, variances)
    # That variance treats the slopes as known, so it is too small if the correction extrapolates.
    variance_with_slopes = compute_sampling_variance(
        sample, deviations, residual_variances, correction.implied_weights
    )
    extra_variance = max(variance_with_slopes - variance, 0)

    bias, bias_std_error = estimate_residual_bias(sample, y, correction)
    threshold = _BIAS_Z_SCORE * bias_std_error + TOLERANCE
    has_residual_bias = abs(bias) > max(math.sqrt(variance + extra_variance), 2 * threshold)
    if has_residual_bias and sample.strata.any() and not prefer_fixed_effects:
        # Linear terms in the exact columns may misfit the strata, which fixed effects never do.
        return _estimate_corrected(sample, y, neighborhoods, use_residuals, True)
    extra_variance += bias**2 if abs(bias) > threshold else 0
    return _PointEstimate(value, deviations, variance, extra_variance, has_residual_bias)


def _estimate_uncorrected(
    sample: MatchedSample, y: Floats, neighborhoods: Neighborhoods
) -> _PointEstimate:
    value, deviations = _average_differences(sample, y, 0.0)
    variances = neighborhoods.compute_local_variances(y)
    variance = compute_sampling_variance(sample, deviations, variances)
    if adjustment := compute_propensity_adjustment(sample, neighborhoods, y, deviations):
        # The adjustment is noisy, so the variance of the linear regression is its lower bound.
        correction = fit_linear_correction(sample, y, prefer_fixed_effects=False)
        lower_bound = compute_sampling_variance(
            sample,
            _average_differences(sample, y, correction.adjustment)[1],
            neighborhoods.compute_local_variances(y - correction.fitted),
            correction.implied_weights,
        )
        variance = max(variance + adjustment, min(lower_bound, variance))
    return _PointEstimate(value, deviations, variance)


def _estimate_positivity_bias(
    sample: MatchedSample, deviations: Floats, is_unsupported: NDArray[np.bool_]
) -> float:
    """Return the estimate minus that without the rows `is_unsupported`, or 0 if insignificant."""
    is_supported = sample.pairing.is_matched & ~is_unsupported
    if not is_unsupported.any() or np.count_nonzero(is_supported) < MIN_UNITS:
        return 0.0
    supported, fraction = deviations[is_supported], is_unsupported.sum() / sample.matched_count
    bias = -float(supported.mean())
    std_error = math.sqrt(supported.var(ddof=1) * fraction / len(supported))
    return bias if abs(bias) > _BIAS_Z_SCORE * std_error + TOLERANCE else 0.0


def _sum_rare_event_variances(sample: MatchedSample, y: Floats) -> float:
    arms = zip(sample.arm_masks & (sample.weights > 0), sample.balance.effective_sizes, strict=True)
    return sum(compute_rare_event_variance(y[mask], size) for mask, size in arms)


def _check_outcome(sample: MatchedSample, y: Floats) -> None:
    """Check that `y` is observed and varies in the rows of positive weight, which must suffice."""
    has_weight = sample.weights > 0
    if missing_count := np.count_nonzero(np.isnan(y[has_weight])):
        raise MissingValuesError(
            f"The outcome is missing in {missing_count:,} of the {has_weight.sum():,} matched "
            "rows. Exclude the rows without one and match again (--drop-missing on the command "
            "line), or use nnci estimate, which adjusts for missing outcomes."
        )
    arm_counts = (sample.arm_masks & has_weight).sum(axis=1)
    if min(int(arm_counts.min()), sample.matched_count) < MIN_UNITS:
        raise NotEstimableError(
            f"A standard error needs at least {MIN_UNITS} matched rows in each arm, and there are "
            "fewer."
        )
    if np.ptp(y[has_weight]) == 0:
        raise NotEstimableError(
            "The outcome is the same in every matched row, so its variance can't be estimated."
        )
