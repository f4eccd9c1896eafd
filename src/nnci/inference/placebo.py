"""A placebo treatment that has no effect, but is confounded in the same way as the real one.

A permuted treatment is unconfounded, so even an unadjusted comparison passes that test. This
placebo is assigned within each real arm with each row's propensity, so only an adequate outcome
model removes its apparent effect. The result is the expectation over all such assignments, and
needs no random seed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnci._statistics import Floats
from nnci.inference.average import solve_checked_effect
from nnci.inference.comparison import Comparison
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate, Estimates
from nnci.inference.sampling_units import center_by_code
from nnci.inference.solver import ScoreSolution
from nnci.inference.tabular import Record, Tabular
from nnci.scores import ScoreElements


@dataclass(frozen=True, repr=False)
class Placebo(Tabular):
    """The apparent effect of a placebo whose true effect is zero.

    Attributes
    ----------
    unadjusted : Estimate
        On the outcomes: the confounding bias that adjustment must remove.
    adjusted : Estimate
        On the residuals of the outcome model.
    tolerance : float
        The standard error of the real effect on the overlap population.
    passed : bool
        False if ``adjusted`` exceeds ``tolerance`` and its interval excludes zero.
    """

    unadjusted: Estimate
    adjusted: Estimate
    tolerance: float
    passed: bool

    def to_records(self) -> list[Record]:
        estimates = {"unadjusted": self.unadjusted, "adjusted": self.adjusted}
        return Estimates("placebo", estimates).to_records()

    def get_notes(self) -> list[str]:
        return [f"The check {'passed' if self.passed else 'failed'}."]


def placebo_test(
    cross_fit: CrossFit, level: float = 0.95, *, arm: Any = None, versus: Any = None
) -> Placebo:
    """Test whether the outcome model removes the confounding by measured covariates.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions, as from ``model.cross_fit()``.
    level : float, default 0.95
        The confidence level.
    arm, versus : label, optional
        The arms to compare, as in ``average_effect``.

    Returns
    -------
    Placebo

    Raises
    ------
    NotEstimableError
        If the effect on the overlap population can't be estimated.
    """
    comparison = Comparison.from_cross_fit(cross_fit, arm, versus)
    real_effect = solve_checked_effect(comparison, "overlap").to_estimate(level)
    compared = comparison.take(comparison.is_compared)
    unadjusted, adjusted = (
        _estimate_placebo_effect(compared, outcome, real_effect.degrees_of_freedom, level)
        for outcome in (compared.y, compared.residuals)
    )
    failed = adjusted.p_value < 1 - level and abs(adjusted.value) > real_effect.std_error
    return Placebo(unadjusted, adjusted, real_effect.std_error, not failed)


def _estimate_placebo_effect(
    comparison: Comparison, outcome: Floats, degrees_of_freedom: float, level: float
) -> Estimate:
    """Return the expected slope of ``outcome`` on the placebo, within each fold and real arm."""
    cells = 2 * comparison.fold + comparison.arm_mask[:, 1]
    centered = center_by_code(cells, comparison.conditional_propensity, comparison.weights)
    cell_means = comparison.conditional_propensity - centered
    numerator = centered * center_by_code(cells, outcome, comparison.weights)
    elements = ScoreElements(numerator, cell_means * (1 - cell_means), centered)
    solution = ScoreSolution(elements, comparison.units)
    std_error = np.sqrt(solution.compute_variance())
    return Estimate.from_std_error(solution.value, std_error, degrees_of_freedom, level)
