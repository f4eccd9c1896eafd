"""A test of the assigned arms against the propensities that a design declares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inference.sampling_units import SamplingUnits
from nnci.inference.tabular import Record, Tabular
from nnci.inputs.causal_data import CausalData
from nnci.inputs.scaling import compute_column_scale

# The false positive rate for a correctly declared trial.
SIGNIFICANCE = 0.001
# Frequencies with a larger total are scaled down before outliers are identified.
_MAX_EXPANDED_ROWS = 200_000


@dataclass(frozen=True)
class RandomizationCheck(Tabular):
    """A score test of the declared propensities against the arms' sizes and each covariate.

    Attributes
    ----------
    p_value : float
        Small if the weighted rows contradict the declaration.
    covariate : str or None
        The covariate that best predicts the arm, or None if the arms' sizes deviate most.
    caused_by_weights : bool
        True if the unweighted rows agree with the declaration, and the contradiction arises only
        because ``sample_weight`` depends on the arm.
    """

    p_value: float
    covariate: str | None
    caused_by_weights: bool = False

    @property
    def contradicted(self) -> bool:
        """Whether ``p_value`` is below ``SIGNIFICANCE``."""
        return self.p_value < SIGNIFICANCE

    def to_records(self) -> list[Record]:
        record = {"p_value": self.p_value, "covariate": self.covariate}
        return [
            record
            | {"contradicted": self.contradicted, "caused_by_weights": self.caused_by_weights}
        ]

    def __str__(self) -> str:
        if not self.contradicted:
            return "The arms' sizes and covariates agree with the declared propensities."
        if self.caused_by_weights:
            return (
                f"The weights (sample_weight=, --weights) depend on the arm (p < {SIGNIFICANCE}), "
                "although the unweighted rows agree with the declared propensities. The treatment "
                "probably changed the weights, so the weighted estimate is not the effect on one "
                "fixed population. Use weights that were fixed before the treatment, or omit them "
                "and use each row's total (clicks, not clicks per view) as the outcome. If the "
                "weights undo the oversampling of an arm, declare the design's probability with "
                "propensity= (--propensity)."
            )
        evidence = (
            "the arms' sizes are far from their expected values"
            if self.covariate is None
            else f"{self.covariate!r} predicts the treatment"
        )
        return (
            f"The data contradict the declared propensities: {evidence} (p < {SIGNIFICANCE}). "
            "Check propensity= (--propensity or --randomized), or omit it so that the "
            "propensities are estimated."
        )


def randomization_check(data: CausalData) -> RandomizationCheck:
    """Test whether the assigned arms are consistent with the declared propensities.

    Parameters
    ----------
    data : CausalData
        ``model.data_``, from a fit with ``propensity=``. Rows without an outcome are included.

    Returns
    -------
    RandomizationCheck

    Raises
    ------
    InputError
        If no propensity was declared.
    """
    if data.known_propensity is None:
        raise InputError("There is nothing to check: the fit was given no propensity.")
    weights = SamplingUnits.from_data(data).weights
    check = _test_assignment(data, data.known_propensity, weights, weights)
    if data.sample_weight is None:
        return check
    proportions = np.average(data.treatment_one_hot, axis=0, weights=weights)
    # propensity="randomized" takes the weighted proportions, which no weights can contradict.
    is_estimated = np.allclose(data.known_propensity, proportions, rtol=1e-9, atol=0)
    if not (check.contradicted or is_estimated):
        return check
    unweighted, variation = _test_weights(data, None if is_estimated else data.known_propensity)
    if unweighted.contradicted or variation.p_value >= unweighted.p_value:
        return check
    result = check if check.contradicted else variation
    return replace(result, caused_by_weights=True) if result.contradicted else check


def _test_weights(
    data: CausalData, propensities: Floats | None
) -> tuple[RandomizationCheck, RandomizationCheck]:
    """Test the unweighted rows, and the weights' deviations from their mean.

    By default, `propensities` are the arms' unweighted proportions.
    """
    weights, one_hot = SamplingUnits.from_data(data).weights, data.treatment_one_hot
    counts = data.unit_counts.astype(np.float64)
    if data.first_occurrence is not None:
        counts *= data.first_occurrence < 0
    if propensities is None:
        propensities = np.broadcast_to(np.average(one_hot, axis=0, weights=counts), one_hot.shape)
    deviations = weights - counts * (weights.sum() / counts.sum())
    deviations[np.abs(deviations) < 1e-9 * weights] = 0  # Equal weights leave rounding errors.
    return (
        _test_assignment(data, propensities, counts, counts),
        _test_assignment(data, propensities, deviations, weights),
    )


def _test_assignment(
    data: CausalData, propensities: Floats, weights: Floats, centering_weights: Floats
) -> RandomizationCheck:
    """Test the weighted treatment residuals against a constant and each centred covariate."""
    units = SamplingUnits.from_data(data)
    residuals = weights[:, None] * (data.treatment_one_hot - propensities)
    null_variances = (weights**2 / units.unit_counts)[:, None] * propensities * (1 - propensities)

    def compute_statistic(column: Floats) -> float:
        terms = residuals * column[:, None]
        empirical_variance = np.sum(units.aggregate_by_unit(terms) ** 2, axis=0)
        # Either variance alone gives false positives where an arm or a category is rare.
        variance = np.maximum(empirical_variance, column**2 @ null_variances)
        return float(np.max(terms.sum(axis=0) ** 2 / (variance + 1e-300)))

    tests: list[tuple[float, str | None]] = [(compute_statistic(np.ones(len(data))), None)]
    for name, column, is_recorded in _iterate_test_columns(data):
        recorded_weights = centering_weights * is_recorded
        centered = is_recorded * (column - np.average(column, weights=recorded_weights))
        tests.append((compute_statistic(centered), name))
    statistic, covariate = max(tests, key=lambda test: test[0])
    # The Bonferroni correction. With two arms, the tests of both arms are identical.
    test_count = len(tests) * (data.n_arms if data.n_arms > 2 else 1)
    return RandomizationCheck(min(1.0, test_count * float(chdtrc(1, statistic))), covariate)


def _iterate_test_columns(data: CausalData) -> Iterator[tuple[str, Floats, NDArray[np.bool_]]]:
    """Yield the covariate's name, the winsorized values and the rows that have a value.

    Missing values are left out, because missingness may follow a correctly randomized treatment.
    """
    encoder, counts = data.encoder, data.unit_counts * data.observed
    repeats = np.ceil(counts * min(1, _MAX_EXPANDED_ROWS / counts.sum())).astype(np.int64)
    rows = np.repeat(np.arange(len(data)), repeats)
    weights = data.weights[rows] / repeats[rows]
    is_tested = ~encoder.missing_indicator_mask & ~encoder.category_code_mask
    for source_index, name in enumerate(encoder.source_names):
        is_recorded = ~encoder.get_unrecorded_mask(data.x, source_index)
        for j in np.flatnonzero(is_tested & (encoder.source_indices == source_index)):
            column = data.x[:, j]
            values = column[rows][is_recorded[rows] & (weights > 0)]
            if not len(values) or not np.ptp(values):
                continue
            if encoder.continuous_mask[j]:
                _, scale, low, high = compute_column_scale(column[rows], weights)
                column = column.clip(low, high) / (scale or 1)
            yield name, column, is_recorded
