"""Robinson's decomposition, in which effects are calibrated against out-of-fold residuals.

The model is y = m(x) + sum over arms a of (t_a - e_a(x)) * effect_a(x). An error in the mean
outcome m biases the effects only through its product with the error in the propensity e.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nnci import hyperparameters
from nnci._shrinkage import SpikeAndSlabPrior, shrink_estimate
from nnci._statistics import Floats, compute_unit_errors, subtract_control
from nnci.nuisance.folds import CrossFitPlan
from nnci.nuisance.probabilities import ClassProbabilities
from nnci.nuisance.stacking import NonNegative, SquaredLoss, Stack, fit_stack


@dataclass(frozen=True)
class Calibration:
    """The calibrated effects against the control are ``intercept + effects @ slope``."""

    intercept: Floats
    slope: Floats

    @classmethod
    def create_identity(cls, arm_count: int) -> Self:
        return cls(np.zeros(arm_count - 1), np.eye(arm_count - 1))

    def __call__(self, effects: Floats) -> Floats:
        return self.intercept + effects @ self.slope


class RobinsonFit(NamedTuple):
    """A calibration, with its out-of-fold m, its (n, arms - 1) effects and its residuals."""

    calibration: Calibration
    mean_outcome: Floats
    effects: Floats
    residuals: Floats


class ShrunkSlope(NamedTuple):
    """A slope, the squared error that it removes, and the probability that it is not zero."""

    value: float = 0.0
    error_reduction: float = 0.0
    nonzero_probability: float = 0.0


@dataclass(frozen=True)
class RobinsonProblem:
    """A standardised outcome ``y`` on the rows of ``plan``, with the weights to fit it by.

    ``mean_candidates`` are the out-of-fold models of m that are stacked with the outcome's own.
    """

    plan: CrossFitPlan
    y: Floats
    weights: Floats
    propensities: ClassProbabilities
    mean_candidates: Sequence[Floats]

    @cached_property
    def treatment_residuals(self) -> Floats:
        """The (n, arms - 1) arm indicators less their propensities."""
        return (self.plan.data.treatment_one_hot - self.propensities.conditional)[:, 1:]

    @cached_property
    def constant_design(self) -> Floats:
        """The columns for an intercept and for a constant effect of each arm."""
        return np.column_stack([np.ones(len(self.y)), self.demean(self.treatment_residuals)])

    @cached_property
    def information_factor(self) -> Floats:
        """Each arm's sum of squared treatment residuals, up to a maximum of 1."""
        return np.minimum(self.weights @ self.treatment_residuals**2, 1)

    def demean(self, values: Floats) -> Floats:
        return self.plan.fixed_effects.demean(values, self.weights)

    def stack_mean_candidates(self, outcomes: Floats) -> Floats:
        """Return the (n, candidates) models of m, the one that ``outcomes`` imply first."""
        implied = (self.propensities.conditional * outcomes).sum(axis=1)
        return np.column_stack([implied, *self.mean_candidates])

    def center_effects(self, effects: Floats, fold_predictions: Floats) -> tuple[Floats, Floats]:
        """Subtract each fold's mean effect from its rows, and return the mean of those means too.

        Otherwise a fold with high effects would be predicted low, by the other folds' models.
        """
        information = self.weights[:, None] * self.treatment_residuals**2 + 1e-300
        information = information[self.plan.subsample]
        means = np.array(
            [np.average(subtract_control(p), 0, information) for p in fold_predictions]
        )
        return effects - means[self.plan.fold], means.mean(axis=0)

    def calibrate(
        self,
        outcomes: Floats,
        fold_predictions: Floats,
        prior: SpikeAndSlabPrior = hyperparameters.CALIBRATION_SLOPE_PRIOR,
    ) -> RobinsonFit:
        """Stack the models of m, and refit the intercept and slope of the effects in ``outcomes``.

        ``fold_predictions`` is as in ``BaseLearnerResult``.
        """
        weights, treatment_residuals = self.weights, self.treatment_residuals
        centered, raw_mean = self.center_effects(subtract_control(outcomes), fold_predictions)
        means = self.stack_mean_candidates(outcomes)
        # Unrelated treatments vary independently, whereas the doses of one drug vary together.
        bases = [np.eye(centered.shape[1])]
        overlap = np.array([self.compute_overlap_factor(v, a) for a, v in enumerate(centered.T, 1)])
        if len(overlap) > 1:
            bases.append(self._compute_principal_basis(centered * (overlap > 0)))
        fits = [self._fit_slope(centered, overlap, means, basis, prior) for basis in bases]
        slope, stack = min(fits, key=lambda fit: weights @ fit[1].residuals ** 2)

        # With almost no overlap, the fitted mean effect would be noise divided by nearly zero.
        mean_effect = raw_mean + self.information_factor * (stack.coefficients[1:] - raw_mean)
        effects = mean_effect + centered @ slope
        mean_outcome = means @ stack.weights
        unexplained = self.y - mean_outcome - (treatment_residuals * effects).sum(axis=1)
        mean_outcome += np.average(unexplained, weights=weights)
        calibration = Calibration(mean_effect - raw_mean @ slope, slope)
        return RobinsonFit(calibration, mean_outcome, effects, stack.residuals)

    def estimate_constant_effects(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each arm's constant effect on ``values``, and their sandwich covariance."""
        data, weights = self.plan.data, self.weights
        design, values = (
            self.demean(v - np.average(v, 0, weights)) for v in (self.treatment_residuals, values)
        )
        gram = design.T * weights @ design + 1e-9 * np.eye(design.shape[1])
        projection = np.linalg.solve(gram, design.T * weights)
        effects = projection @ values
        # Leave-one-out residuals (HC3), so that an arm of a few rows doesn't look precise.
        leverage = (projection.T * design).sum(axis=1) / data.unit_counts
        influence = projection * (values - design @ effects) / (1 - leverage).clip(0.01)
        errors = compute_unit_errors(influence.T, data.groups, data.frequency)
        return effects, errors.T @ errors

    def estimate_slope(
        self, x: Floats, y: Floats, prior: SpikeAndSlabPrior, variance_inflation: float = 1
    ) -> ShrunkSlope:
        """Return the posterior mean of the slope of ``y`` on ``x`` through the origin."""
        data, weights = self.plan.data, self.weights
        sum_of_squares, cross_product = np.sum(weights * x * x), np.sum(weights * x * y)
        if sum_of_squares < 1e-20:
            return ShrunkSlope()
        estimate = cross_product / sum_of_squares
        # Leave-one-out residuals (HC3), so that a slope from a single row doesn't look precise.
        leverage = np.minimum(weights * x * x / sum_of_squares / data.unit_counts, 0.99)
        scores = weights * x * (y - estimate * x) / (1 - leverage)
        errors = compute_unit_errors(scores, data.groups, data.frequency)
        variance = max(variance_inflation * np.sum(errors**2) / sum_of_squares**2, 1e-12)
        slope, probability = shrink_estimate(estimate, variance, prior)
        return ShrunkSlope(
            slope, 2 * slope * cross_product - slope**2 * sum_of_squares, probability
        )

    def compute_overlap_factor(self, centered_effects: Floats, arm: int) -> float:
        """Return 0 if nearly all the heterogeneity lies where ``arm`` or the control is absent.

        There a model can confuse a covariate with the treatment, and no comparison can check it.
        The factor rises to 1 as more of the heterogeneity lies where the arms overlap.
        """
        propensities, weights = self.propensities.marginal[:, [0, arm]], self.plan.data.weights
        proportions = np.average(propensities, axis=0, weights=weights)
        overlap = propensities.prod(axis=1) / propensities.sum(axis=1)
        average_overlap = proportions.prod() / proportions.sum()
        is_identified = overlap >= hyperparameters.MIN_RELATIVE_OVERLAP * average_overlap
        squares = weights * centered_effects**2
        proportion = squares[is_identified].sum() / (squares.sum() or 1)
        return float(np.interp(proportion, hyperparameters.OVERLAP_FACTOR_RANGE, (0, 1)))

    def _fit_slope(
        self,
        centered: Floats,
        overlap: Floats,
        means: Floats,
        basis: Floats,
        prior: SpikeAndSlabPrior,
    ) -> tuple[Floats, Stack]:
        """Shrink each component of the heterogeneity in ``basis``, then refit the rest."""
        y, means, inverse = self.demean(self.y), self.demean(means), np.linalg.inv(basis)
        components = (centered * (overlap > 0)) @ basis * (self.treatment_residuals @ inverse.T)
        components = self.demean(components)
        free_columns = np.hstack([components, self.constant_design])
        joint = fit_stack(means, SquaredLoss(y, self.weights, free_columns), NonNegative())
        slopes = [
            self.estimate_slope(x, joint.residuals + coefficient * x, prior).value
            for x, coefficient in zip(components.T, joint.coefficients, strict=False)
        ]
        slope = (overlap > 0)[:, None] * (basis * slopes @ inverse) * overlap
        explained = self.demean((self.treatment_residuals * (centered @ slope)).sum(axis=1))
        loss = SquaredLoss(y - explained, self.weights, self.constant_design)
        return slope, fit_stack(means, loss, NonNegative())

    def _compute_principal_basis(self, centered: Floats) -> Floats:
        """Return the principal components of the arms' effects, in the metric of the R-loss."""
        information = self.treatment_residuals.T * self.weights @ self.treatment_residuals
        root = np.linalg.cholesky(information + 1e-9 * np.eye(len(information)))
        whitened = centered @ root
        return root @ np.linalg.eigh(whitened.T * self.weights @ whitened)[1]


def compose_outcomes(mean_outcome: Floats, effects: Floats, propensity: Floats) -> Floats:
    """Return the (n, arms) outcomes that have these effects and this propensity-weighted mean."""
    control = mean_outcome - (propensity[:, 1:] * effects).sum(axis=1)
    return np.concatenate([control[:, None], control[:, None] + effects], axis=1)
