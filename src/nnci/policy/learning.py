"""The entry points: learning a policy, and estimating the value of a given assignment."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from nnci._checks import validate_integer
from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError, OverlapError
from nnci.inference.arm_scores import score_arms_against_control
from nnci.inference.covariates import Covariate
from nnci.inference.cross_fit import CrossFit
from nnci.inference.estimate import Estimate, check_level
from nnci.inference.positivity import MAX_UNSUPPORTED
from nnci.inference.sampling_units import MIN_UNITS
from nnci.policy.binning import bin_covariates
from nnci.policy.budget import choose_single_arm
from nnci.policy.costs import Costs
from nnci.policy.nodes import Split, make_leaf, predict_probabilities
from nnci.policy.problem import PolicyProblem
from nnci.policy.ranking import cross_validate_ranking, estimate_gain_curve, fit_ranking
from nnci.policy.record import Policy
from nnci.policy.rules import CONTROL, CostSpec, Indices, Leaf, Ranking
from nnci.policy.support import PolicyInputs, fit_min_propensities
from nnci.policy.trees import extract_leaves, fit_tree

# A deeper tree is no longer interpretable.
MAX_DEPTH = 4


class _Baseline(NamedTuple):
    """The best policy that ignores covariates: `arm` for a random `fraction` of the rows."""

    arm: int
    fraction: float


class _FittedRule(NamedTuple):
    """A tree or a ranking, with its evaluation.

    `arms` has the arm of each replicate. `probabilities` estimates the rule's value: they are the
    held-out ones if `is_targeted`. `gain` and `is_significant` are those of `_compare_to_baseline`.
    """

    leaves: tuple[Leaf, ...]
    ranking: Ranking | None
    arms: Indices
    probabilities: Floats
    is_targeted: bool
    gain: Estimate
    is_significant: bool


def learn_policy(
    cross_fit: CrossFit,
    covariates: Iterable[Covariate],
    costs: Costs,
    inputs: PolicyInputs,
    *,
    budget: float | None = None,
    depth: int | None = 2,
    minimize: bool = False,
    level: float = 0.95,
    outcome: str = "the outcome",
    is_heterogeneous: Sequence[bool] | None = None,
) -> Policy:
    """Learn a policy tree or a ranking, and estimate its gain by cross-validation.

    Parameters
    ----------
    cross_fit : CrossFit
        The out-of-fold nuisance predictions.
    covariates : iterable of Covariate
    costs : Costs
    inputs : PolicyInputs
        These three have a row for each row of `cross_fit`, in the same order.
    budget : float, optional
        The maximum mean cost per row; without costs, the maximum proportion treated.
    depth : int or None
        The maximum depth of the tree, or None for a ranking.
    minimize : bool
        Whether a lower outcome is better.
    level : float
        The confidence level.
    outcome : str
        The outcome's name.
    is_heterogeneous : sequence of bool, optional
        For a ranking of calibrated predictions, whether each arm's predicted effect varies. If
        None, the predictions are calibrated to the scores.

    Returns
    -------
    Policy

    Raises
    ------
    InputError
        If `budget`, `depth` or `level` is invalid.
    NotEstimableError
        If no arm's average effect can be estimated, or all rows are in one fold.
    """
    check_level(level)
    validate_policy_options(costs, budget, depth)
    arm_indices, scores, arm_errors = score_arms_against_control(cross_fit)
    rows = scores.rows.indices
    inputs, row_costs = inputs.select_subset(rows, arm_indices), costs.values[rows][:, arm_indices]
    # If only excluded arms have a cost, a monetary budget doesn't constrain the other arms.
    is_free = costs.values.any() and not row_costs.any()
    problem = PolicyProblem.from_scores(scores, row_costs, None if is_free else budget, minimize)
    if len(problem.folds) < 2:
        raise NotEstimableError("All the rows are in one fold, so a policy can't be validated.")
    min_propensities = fit_min_propensities(
        inputs.propensities, problem.unsupported, problem.frequency, problem.propensity_floors
    )
    problem = replace(problem, eligible=inputs.find_eligible_arms(min_propensities))
    baseline = _choose_baseline(problem)
    if depth is None:
        slopes = None if is_heterogeneous is None else 1.0 * np.take(is_heterogeneous, arm_indices)
        rule = _learn_ranking(
            problem, inputs, min_propensities, slopes, costs.specs, baseline, level
        )
    else:
        covariates = (covariate.take(rows) for covariate in covariates)
        rule = _learn_tree(problem, covariates, inputs.keys, depth, baseline, level)

    assigned = problem.replicates.average_arms(rule.arms, problem.n_arms) * problem.eligible
    proportions, counts = np.zeros((2, len(cross_fit.arms)))
    proportions[arm_indices] = problem.weights @ assigned / problem.weights.sum()
    counts[arm_indices] = problem.frequency @ assigned
    over_control = problem.compute_contrast(rule.probabilities, problem.encode_arms(CONTROL))
    violates_positivity = not problem.eligible[inputs.in_range].all()
    return Policy(
        arms=cross_fit.arms,
        outcome=outcome,
        minimize=bool(minimize),
        costs=costs.specs,
        budget=None if budget is None else float(budget),
        leaves=tuple(replace(leaf, arm=arm_indices[leaf.arm]) for leaf in rule.leaves),
        ranking=rule.ranking,
        gain=rule.gain,
        helps=rule.is_significant and rule.is_targeted,
        gain_over_control=problem.estimate_gain(over_control, level, is_fitted=rule.is_targeted),
        single_arm=arm_indices[baseline.arm],
        single_arm_fraction=baseline.fraction,
        shares=tuple(proportions.round(14).tolist()),
        counts=tuple(map(round, counts)),
        spending=0.0 if is_free else float(problem.weights @ (assigned * problem.spending).sum(1)),
        n_rows=round(problem.frequency.sum()),
        excluded_arms=tuple(arm_errors),
        curve=estimate_gain_curve(problem, level),
        min_propensities=tuple(min_propensities.tolist()) if violates_positivity else (),
    )


def estimate_policy_value(
    cross_fit: CrossFit,
    assignment: Indices,
    costs: Costs,
    *,
    versus: Indices | None = None,
    minimize: bool = False,
    level: float = 0.95,
) -> Estimate:
    """Estimate the mean outcome, net of cost, under a fixed assignment.

    Parameters
    ----------
    cross_fit : CrossFit
        The out-of-fold nuisance predictions.
    assignment : ndarray of shape (n_rows,)
        The arm index of each row of `cross_fit`.
    costs : Costs
        The costs of the same rows.
    versus : ndarray of shape (n_rows,), optional
        Another assignment. If given, the result is the benefit of `assignment` over it.
    minimize : bool
        Whether a lower outcome is better.
    level : float
        The confidence level.

    Returns
    -------
    Estimate

    Raises
    ------
    OverlapError
        If the assignment violates positivity for more than 10% of the rows.
    NotEstimableError
        If too few rows received an arm that they are assigned.
    """
    arm_indices, scores, arm_errors = score_arms_against_control(cross_fit, require_overlap=False)
    rows = scores.rows.indices
    problem = PolicyProblem.from_scores(scores, costs.values[rows][:, arm_indices], None, minimize)

    def encode_assignment(arms: Indices) -> Floats:
        for arm in set(arm_errors) & set(np.unique(arms[rows]).tolist()):
            raise NotEstimableError(f"Arm {cross_fit.arms[arm]!r} has no value. {arm_errors[arm]}")
        return problem.encode_arms(np.searchsorted(arm_indices, arms[rows]))

    contrast = encode_assignment(assignment)
    if versus is not None:
        contrast = contrast - encode_assignment(versus)
    _check_assignment_support(problem, contrast, [cross_fit.arms[arm] for arm in arm_indices])
    if versus is None:
        return problem.estimate_value(contrast, level)
    return problem.estimate_gain(contrast, level, is_fitted=False)


def validate_policy_options(costs: Costs, budget: float | None, depth: int | None) -> None:
    """Raise an `InputError` if `depth` is invalid, or `budget` is invalid for these `costs`."""
    if depth is not None:
        validate_integer(depth, "depth", 1, MAX_DEPTH)
    if budget is None:
        return
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < budget < np.inf:
        raise InputError(f"budget must be a number above zero, not {budget!r}.")
    if (min_cost := costs.values.min()) < 0:
        raise InputError(f"With a budget, no cost may be negative; the minimum is {min_cost:g}.")
    max_cost = costs.values.max()
    if max_cost == 0 and budget > 1:
        raise InputError(
            "Without a cost, budget is the share of rows that may be treated, such as 0.2, "
            f"not {budget:g}."
        )
    if 0 < max_cost < budget:
        raise InputError(
            f"budget is the mean cost per row, and {budget:g} exceeds the maximum cost, "
            f"{max_cost:g}. Divide a total by its number of rows, or omit budget (--budget)."
        )


def _choose_baseline(problem: PolicyProblem) -> _Baseline:
    rewards = problem.weights @ ((problem.benefit_scores - problem.costs) * problem.eligible)
    spending = problem.weights @ problem.spending
    return _Baseline(*choose_single_arm(rewards, spending, problem.budget or np.inf))


def _compare_to_baseline(
    problem: PolicyProblem, probabilities: Floats, baseline: _Baseline, level: float
) -> tuple[Estimate, bool]:
    """Return the gain, and whether it is significant both on all rows and on supported rows."""
    contrast = problem.compute_contrast(probabilities, problem.encode_arms(*baseline))
    is_supported = ~(problem.unsupported & (contrast != 0)).any(axis=1, keepdims=True)
    gain, supported_gain = (
        problem.estimate_gain(values, level) for values in (contrast, contrast * is_supported)
    )
    return gain, bool(min(gain.interval[0], supported_gain.interval[0]) > 0)


def _learn_tree(
    problem: PolicyProblem,
    covariates: Iterable[Covariate],
    keys: Floats,
    depth: int,
    baseline: _Baseline,
    level: float,
) -> _FittedRule:
    tree, probabilities = fit_tree(problem, bin_covariates(covariates, problem.frequency), depth)
    gain, is_significant = _compare_to_baseline(problem, probabilities, baseline, level)
    # The baseline replaces a tree with no held-out gain. Without a binding budget, the tree stays
    # if it is needed to keep the baseline's arm from rows that violate positivity.
    is_baseline_supported = not (problem.unsupported & problem.eligible)[:, baseline.arm].any()
    if gain.value <= 0 and (baseline.fraction < 1 or is_baseline_supported):
        tree = make_leaf(*baseline)
    if not (is_targeted := isinstance(tree, Split)):
        probabilities = predict_probabilities(tree, *probabilities.shape)
    leaves, arms = extract_leaves(tree, problem, keys)
    return _FittedRule(leaves, None, arms, probabilities, is_targeted, gain, is_significant)


def _learn_ranking(
    problem: PolicyProblem,
    inputs: PolicyInputs,
    min_propensities: Floats,
    slopes: Floats | None,
    cost_specs: tuple[CostSpec, ...],
    baseline: _Baseline,
    level: float,
) -> _FittedRule:
    ranking, arms = fit_ranking(problem, inputs, min_propensities, slopes)
    probabilities = _evaluate_ranking(problem, ranking, arms, cost_specs)
    gain, is_significant = _compare_to_baseline(problem, probabilities, baseline, level)
    if gain.value <= 0 and baseline.fraction < 1 and any(ranking.slopes):
        # The ranking has no held-out gain over random assignment, so use constant benefits.
        ranking, arms = fit_ranking(problem, inputs, min_propensities, np.zeros(problem.n_arms))
        probabilities = _evaluate_ranking(problem, ranking, arms, cost_specs)
    if not (is_varying := bool(np.ptp(arms))):
        probabilities = problem.replicates.average_arms(arms, problem.n_arms)
    is_targeted = is_varying and not ranking.ties_all_rows(cost_specs)
    return _FittedRule((), ranking, arms, probabilities, is_targeted, gain, is_significant)


def _evaluate_ranking(
    problem: PolicyProblem, ranking: Ranking, arms: Indices, cost_specs: tuple[CostSpec, ...]
) -> Floats:
    """Return the assignment probabilities from which the value of `ranking` is estimated."""
    if any(ranking.slopes):
        return cross_validate_ranking(problem)
    # With constant benefits, `arms` doesn't depend on any single row's outcome.
    probabilities = problem.replicates.average_arms(arms, problem.n_arms)
    if ranking.ties_all_rows(cost_specs) and not problem.unsupported.any():
        # Average over the random tie-breaking, whose realization would only add noise.
        return np.tile(problem.weights @ probabilities, (len(probabilities), 1))
    return probabilities


def _check_assignment_support(
    problem: PolicyProblem, contrast: Floats, labels: Sequence[object]
) -> None:
    """Raise an error unless the data can estimate the arms with a nonzero `contrast`."""
    is_used, scores = contrast != 0, problem.scores
    proportion = problem.weights @ (is_used & problem.unsupported).any(axis=1)
    if proportion > MAX_UNSUPPORTED:
        raise OverlapError(
            f"The assignment gives {proportion:.1%} of the rows an arm whose propensity is near "
            f"zero for them, and the limit is {MAX_UNSUPPORTED:.0%}. Change those rows' arm."
        )
    for label, assigned, observed in zip(
        labels, is_used.T, scores.riesz_representers.T > 0, strict=True
    ):
        is_common = problem.weights @ assigned > MAX_UNSUPPORTED
        if is_common and scores.units.count_units(assigned & observed) < MIN_UNITS:
            raise NotEstimableError(
                f"Fewer than {MIN_UNITS} of the rows or clusters that are assigned arm {label!r} "
                "received it, which is too few for a standard error."
            )
