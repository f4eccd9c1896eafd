"""Stacking: the weights of several predictions that minimise a loss under a constraint."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, nnls

from nnci._statistics import Floats, fit_weighted_least_squares
from nnci.hyperparameters import MAX_LOGIT
from nnci.nuisance.fixed_effects import FixedEffects

_DIRICHLET_DRAW_COUNT = 4000


class Stack(NamedTuple):
    """The ``weights`` of the predictions, the unconstrained ``coefficients``, and any residuals."""

    weights: Floats
    coefficients: Floats
    residuals: Any = None


class NonNegative(NamedTuple):
    """Weights of at least zero. ``maximum`` applies under the log loss."""

    maximum: float | None = None

    def solve_least_squares(self, predictions: Floats, target: Floats) -> Floats:
        return nnls(predictions, target)[0]


class Simplex:
    """Non-negative weights that sum to one."""

    def solve_least_squares(self, predictions: Floats, target: Floats) -> Floats:
        errors = target[:, None] - predictions
        errors /= np.linalg.norm(errors, axis=0).min() or 1
        # The normalised solution of this non-negative problem is the solution on the simplex.
        system = np.vstack([errors, np.ones(errors.shape[1])])
        solution = nnls(system, np.append(np.zeros(len(target)), 1))[0]
        return solution / solution.sum()


class DirichletPrior(NamedTuple):
    """Weights on the simplex, as their posterior mean under Gaussian noise."""

    concentration: Floats
    noise_variance: float

    def solve_least_squares(self, predictions: Floats, target: Floats) -> Floats:
        errors = target[:, None] - predictions
        draws = np.random.default_rng(0).dirichlet(self.concentration, _DIRICHLET_DRAW_COUNT)
        losses = (draws @ (errors.T @ errors) * draws).sum(axis=1)
        return np.average(draws, 0, np.exp((losses.min() - losses) / (2 * self.noise_variance)))


@dataclass(frozen=True)
class SquaredLoss:
    """For predictions of shape (n, candidates). ``free_columns`` get unconstrained coefficients."""

    target: Floats
    sample_weight: Floats
    free_columns: Floats | None = None

    def minimize(self, predictions: Floats, constraint: Any) -> Stack:
        columns = np.column_stack([predictions, self.target])
        coefficients = np.empty((0, columns.shape[1]))
        if self.free_columns is not None:
            # The free columns are partialled out first (Frisch-Waugh-Lovell).
            coefficients = fit_weighted_least_squares(
                self.free_columns, columns, self.sample_weight
            )
            columns = columns - self.free_columns @ coefficients
        weighted, weights = np.sqrt(self.sample_weight)[:, None] * columns, np.empty(0)
        if predictions.shape[1]:
            weights = constraint.solve_least_squares(weighted[:, :-1], weighted[:, -1])
        combination = np.append(-weights, 1)
        return Stack(weights, coefficients @ combination, columns @ combination)


@dataclass(frozen=True)
class LogLoss:
    """For logits of shape (candidates, n, classes - 1), with a free intercept for each class.

    The likelihood is conditional on the class counts of the strata in ``fixed_effects``.
    """

    one_hot: NDArray[np.bool_]
    sample_weight: Floats
    fixed_effects: FixedEffects

    def minimize(self, predictions: Floats, constraint: NonNegative) -> Stack:
        logits, weights = _clip_logits(predictions), self.sample_weight / self.sample_weight.sum()
        candidate_count, _, logit_count = logits.shape
        one_hot, fixed_effects = self.one_hot, self.fixed_effects

        def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
            stack_weights, intercepts = np.split(parameters, [candidate_count])
            stacked = np.tensordot(stack_weights, logits, 1) + intercepts
            probabilities = fixed_effects.compute_conditional_probabilities(
                stacked, one_hot, weights
            )
            errors = (probabilities - one_hot)[:, 1:] * weights[:, None]
            gradient = np.tensordot(logits, errors * fixed_effects.conditional_logit_scale, 2)
            loss = -weights @ np.log(probabilities[one_hot] + 1e-300)
            return float(loss), np.append(gradient, errors.sum(axis=0))

        proportions = weights @ one_hot
        start = np.append(np.zeros(candidate_count), np.log(proportions[1:] / proportions[0]))
        bounds = [(0, constraint.maximum)] * candidate_count + [(None, None)] * logit_count
        # The tolerance scales with a rare class's proportion, and with the sampling error.
        unit_count = (
            len(one_hot) if fixed_effects.frequency is None else fixed_effects.frequency.sum()
        )
        options = {"maxiter": 200, "gtol": min(2e-4, 0.1 / unit_count**0.5) * proportions.min()}
        result = minimize(
            compute_loss_and_gradient, start, jac=True, bounds=bounds, options=options
        )
        return Stack(*np.split(result.x, [candidate_count]))


def fit_stack(predictions: Floats, loss: SquaredLoss | LogLoss, constraint: Any) -> Stack:
    """Return the weights of ``predictions`` that minimise ``loss`` subject to ``constraint``."""
    return loss.minimize(predictions, constraint)


def combine_logits(logits: Floats, weights: Floats, intercepts: Floats) -> Floats:
    """Apply a stack to (candidates, n, classes - 1) logits."""
    return _clip_logits(np.einsum("c,cna->na", weights, _clip_logits(logits)) + intercepts)


def _clip_logits(logits: Floats) -> Floats:
    return np.minimum(np.maximum(logits, -MAX_LOGIT), MAX_LOGIT)
