"""Ranking policies, which treat rows in order of predicted benefit, and their gain curve."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.inference.sampling_units import MIN_UNITS
from nnci.inference.tabular import Record, Tabular
from nnci.policy.budget import find_shadow_price
from nnci.policy.problem import PolicyProblem
from nnci.policy.rules import CONTROL, Indices, Mask, Ranking
from nnci.policy.support import PolicyInputs
from nnci.policy.tie_breaking import TieBreaker

# The jitter relative to the mean benefit: above float32 rounding error, but negligible.
_RELATIVE_JITTER = 1e-4
_MAX_CURVE_POINTS = 20


@dataclass(frozen=True, repr=False)
class GainCurve(Tabular):
    """The ranking's gain over the control for everyone, as the treated proportion increases.

    Attributes
    ----------
    shares : ndarray of shape (n_points,)
        The proportion of rows treated.
    spending : ndarray of shape (n_points,)
        The mean cost per row; without costs, the proportion treated.
    gains : ndarray of shape (n_points,)
        The mean benefit per row, net of cost, on held-out rows.
    intervals : ndarray of shape (n_points, 2)
        Pointwise confidence intervals for `gains`.
    """

    shares: Floats
    spending: Floats
    gains: Floats
    intervals: Floats

    def to_records(self) -> list[Record]:
        """Return one table row for each point of the curve."""
        points = np.column_stack([self.shares, self.spending, self.gains, self.intervals]).tolist()
        names = ("share_treated", "spending", "gain", "low", "high")
        return [dict(zip(names, point, strict=True)) for point in points]


class _TestFold(NamedTuple):
    """The `mask` of one fold's replicates, and their priorities, spending and weights."""

    mask: Mask
    priorities: Floats
    spending: Floats
    weights: Floats


def apply_ranking(
    ranking: Ranking, inputs: PolicyInputs, sign: int, costs: Floats, spending: Floats
) -> Indices:
    """Return each row's arm index. `costs` and `spending` have shape (n_rows, n_arms)."""
    priorities = _predict_priorities(ranking, inputs, sign, costs)
    return (priorities - ranking.price * spending).argmax(axis=1)


def fit_ranking(
    problem: PolicyProblem, inputs: PolicyInputs, min_propensities: Floats, slopes: Floats | None
) -> tuple[Ranking, Indices]:
    """Calibrate the model's predicted benefits to the scores, and find the budget's price.

    Parameters
    ----------
    problem : PolicyProblem
        The training data.
    inputs : PolicyInputs
        The estimator's outputs for the same rows and arms.
    min_propensities : ndarray of shape (n_arms,)
        The propensity below which each arm is not recommended.
    slopes : ndarray of shape (n_arms,) or None
        The calibration slopes, or None to fit them. The intercepts are always fitted, so that the
        mean benefits equal the means of the scores, as they do in the held-out evaluation.

    Returns
    -------
    ranking : Ranking
    arms : ndarray of shape (n_replicates,)
        The arm index of each of ``problem.replicates``.
    """
    means, fitted_slopes = problem.fit_calibration(np.ones(len(problem.fold), bool))
    slopes = fitted_slopes if slopes is None else slopes
    intercepts = means - slopes * (problem.weights @ inputs.compute_benefits(problem.sign))
    ranking = Ranking(
        price=0.0,
        jitter=_compute_jitter(problem),
        min_propensities=tuple(min_propensities.tolist()),
        intercepts=tuple(intercepts.tolist()),
        slopes=tuple(slopes.tolist()),
        predicts_as_new_rows=not inputs.is_out_of_fold,
    )

    replicates, rows = problem.replicates, problem.replicates.rows
    keys = replicates.expand_keys(inputs.keys)
    inputs = inputs.select_subset(rows, np.s_[:])._replace(keys=keys)
    priorities = _predict_priorities(ranking, inputs, problem.sign, problem.costs[rows])
    spending, weights = problem.spending[rows], replicates.split_weights(problem.weights)
    price = _find_price(problem, priorities, spending, weights)
    return replace(ranking, price=price), (priorities - price * spending).argmax(axis=1)


def cross_validate_ranking(problem: PolicyProblem) -> Floats:
    """Return each row's assignment probabilities under a ranking fitted without its fold."""
    arms = np.zeros(len(problem.replicates.rows), np.intp)
    for fold in _iterate_test_folds(problem):
        price = _find_price(problem, fold.priorities, fold.spending, fold.weights)
        arms[fold.mask] = (fold.priorities - price * fold.spending).argmax(axis=1)
    return problem.replicates.average_arms(arms, problem.n_arms)


def estimate_gain_curve(problem: PolicyProblem, level: float) -> GainCurve:
    """Estimate the gain of treating rows in order of net benefit per unit of spending."""
    fold_size = problem.effective_size / len(problem.folds)
    n_points = int(np.clip(fold_size // MIN_UNITS, 1, _MAX_CURVE_POINTS))
    proportions = np.arange(1, n_points + 1) / n_points
    points = []
    for arms in _assign_by_proportion(problem, proportions):
        probabilities = problem.replicates.average_arms(arms, problem.n_arms)
        contrast = problem.compute_contrast(probabilities, problem.encode_arms(CONTROL))
        gain = problem.estimate_gain(contrast, level)
        treated = problem.weights @ contrast[:, 1:].sum(axis=1)
        spending = problem.weights @ (probabilities * problem.spending).sum(axis=1)
        points.append((treated, spending, gain.value, gain.interval))
    return GainCurve(*map(np.array, zip(*points, strict=True)))


def _assign_by_proportion(problem: PolicyProblem, proportions: Floats) -> Any:
    """Return the held-out arms, of shape (n_points, n_replicates), at each treated proportion."""
    arms = np.zeros((len(proportions), len(problem.replicates.rows)), np.int8)
    for fold in _iterate_test_folds(problem):
        # With this lower bound, a free arm ranks first if it is beneficial, and otherwise last.
        spending = np.maximum(fold.spending[:, 1:], 1e-9 * np.abs(problem.spending).max())
        priorities = fold.priorities[:, 1:]
        efficiency = (priorities / spending).max(axis=1)
        prices = np.quantile(
            efficiency, 1 - proportions, method="inverted_cdf", weights=fold.weights
        )
        for point_arms, price in zip(arms, prices, strict=True):
            best_arms = 1 + (priorities - max(price, 0) * spending).argmax(axis=1)
            point_arms[fold.mask] = best_arms * ((efficiency >= price) & np.isfinite(efficiency))
    return arms


def _iterate_test_folds(problem: PolicyProblem) -> Iterator[_TestFold]:
    """Yield each fold, with priorities that were calibrated on the other folds."""
    replicates, jitter = problem.replicates, _compute_jitter(problem)
    weights = replicates.split_weights(problem.weights)
    excluded = problem.unsupported.copy()
    excluded[:, 1:] |= ~problem.eligible[:, 1:]
    for fold in problem.folds:
        mask = problem.fold[replicates.rows] == fold
        rows = replicates.rows[mask]
        benefits = (problem.predict_benefits(problem.fold != fold) - problem.costs)[rows]
        keys = TieBreaker().draw_keys(np.empty((len(rows), 0)))
        priorities = _compute_priorities(benefits, jitter * keys, excluded[rows])
        yield _TestFold(mask, priorities, problem.spending[rows], weights[mask])


def _find_price(
    problem: PolicyProblem, priorities: Floats, spending: Floats, weights: Floats
) -> float:
    if problem.budget is None:
        return 0.0
    return find_shadow_price(priorities, spending, weights, problem.budget)


def _predict_priorities(ranking: Ranking, inputs: PolicyInputs, sign: int, costs: Floats) -> Floats:
    benefits = np.add(ranking.intercepts, inputs.compute_benefits(sign) * ranking.slopes) - costs
    unsupported = inputs.propensities < ranking.min_propensities
    return _compute_priorities(benefits, ranking.jitter * inputs.keys, unsupported)


def _compute_priorities(benefits: Floats, jitters: Floats, unsupported: Mask) -> Floats:
    """Return the net `benefits` minus `jitters`, with -inf for an `unsupported` treatment arm.

    The control keeps a finite priority, so that every budget is feasible. If it is unsupported, it
    ranks just below the best other arm.
    """
    priorities = np.where(unsupported, -np.inf, benefits) - jitters[:, None]
    below_best = np.nextafter(priorities[:, 1:].max(axis=1), -np.inf).clip(max=0)
    is_demoted = unsupported[:, CONTROL] & np.isfinite(below_best)
    priorities[:, CONTROL] = np.where(is_demoted, below_best, 0)
    return priorities


def _compute_jitter(problem: PolicyProblem) -> float:
    return _RELATIVE_JITTER * float(np.abs(problem.weights @ problem.benefit_scores).max())
