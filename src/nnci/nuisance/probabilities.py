"""Stacking the classifiers: propensities within strata, and binary probabilities by arm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from nnci import hyperparameters
from nnci._statistics import Floats, compute_softmax, subtract_control, sum_by_code
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.folds import CrossFitPlan
from nnci.nuisance.stacking import LogLoss, NonNegative, combine_logits, fit_stack
from nnci.nuisance.strata import encode_high_cardinality_covariates

_LOGIT_WEIGHTS = NonNegative(hyperparameters.MAX_LOGIT_WEIGHT)


class ClassProbabilities(NamedTuple):
    """Out-of-fold class probabilities, and the stack that gave them.

    Attributes
    ----------
    marginal : ndarray of shape (n, classes)
        Given the covariates and the strata.
    conditional : ndarray of shape (n, classes)
        Given also the class counts of each row's strata.
    weights, intercepts : ndarray
        The stack's weight on each candidate's logits, and its intercepts.
    stratum_offsets : tuple of ndarray
        For each factor, what each stratum adds to the stacked logits.
    """

    marginal: Floats
    conditional: Floats
    weights: Floats
    intercepts: Floats
    stratum_offsets: tuple[Floats, ...]


def stack_class_probabilities(
    plan: CrossFitPlan, one_hot: NDArray[np.bool_], candidates: Sequence[Floats]
) -> ClassProbabilities:
    """Stack out-of-fold logits, each of shape (n, classes - 1)."""
    shape = (len(candidates), len(one_hot), one_hot.shape[1] - 1)
    logits = np.reshape(candidates, shape).astype(np.float64)
    loss = LogLoss(one_hot, plan.data.weights, plan.fixed_effects)
    weights, intercepts, _ = fit_stack(logits, loss, _LOGIT_WEIGHTS)
    stacked = combine_logits(logits, weights, intercepts)
    return _condition_on_strata(plan, one_hot, stacked, weights, intercepts)


def apply_known_probabilities(
    plan: CrossFitPlan, one_hot: NDArray[np.bool_], known: Floats
) -> ClassProbabilities:
    """Use the (n, classes) ``known`` probabilities. ``intercepts`` are the first row's logits."""
    logits = subtract_control(np.log(known))
    return _condition_on_strata(plan, one_hot, logits, np.empty(0), logits[0])


def stack_binary_by_arm(
    plan: CrossFitPlan, is_positive: NDArray[np.bool_], candidates: Sequence[Floats]
) -> Floats:
    """Return the (n, arms) probability of ``is_positive``, from (n, arms) candidate logits.

    The arms' own rates, and the leave-one-out rates of each row's strata, are candidates too.
    """
    data, weights, one_hot = plan.data, plan.data.weights, plan.data.treatment_one_hot
    rates = (weights * is_positive) @ one_hot / (weights @ one_hot)
    if min(is_positive.sum(), (~is_positive).sum()) < hyperparameters.MIN_CLASS_SIZE:
        return np.tile(rates, (len(data), 1))

    arm_sizes = data.unit_counts @ one_hot
    smoothed_rates = (rates * arm_sizes + 0.5) / (arm_sizes + 1)
    factors = encode_high_cardinality_covariates(plan.stratum_covariates, data)
    all_candidates = [np.tile(logit(smoothed_rates), (len(data), 1)), *candidates]
    for strata in factors:
        all_candidates += _compute_stratum_logits(plan, strata, is_positive, smoothed_rates)
    logits = np.array(all_candidates)
    classes = np.column_stack([~is_positive, is_positive])
    loss = LogLoss(classes, weights, FixedEffects.create_empty(len(data), data.frequency))
    stack = fit_stack(data.select_factual(logits)[..., None], loss, _LOGIT_WEIGHTS)
    probabilities = expit(combine_logits(logits, stack.weights, stack.coefficients))

    prior_weight = hyperparameters.STRATUM_PRIOR_SIZE / data.unit_counts.mean()
    for strata in factors:
        # Noise in a stratum's rate inflates its inverse weights, so they are scaled to its size.
        inverse_weights = weights * is_positive / data.select_factual(probabilities)
        represented, size = (sum_by_code(strata, w) for w in (inverse_weights, weights))
        probabilities *= ((represented + prior_weight) / (size + prior_weight))[strata, None]
    return np.where(rates < 1, np.minimum(probabilities, 1), 1)


def _condition_on_strata(
    plan: CrossFitPlan,
    one_hot: NDArray[np.bool_],
    logits: Floats,
    weights: Floats,
    intercepts: Floats,
) -> ClassProbabilities:
    fixed_effects, sample_weight = plan.fixed_effects, plan.data.weights
    # A prior of one unit stops a small stratum with a single class from excluding the others.
    offsets = fixed_effects.fit_logit_offsets(logits, one_hot, sample_weight, prior_size=1)
    marginal = compute_softmax(logits + fixed_effects.predict(offsets))
    conditional = fixed_effects.compute_conditional_probabilities(logits, one_hot, sample_weight)
    return ClassProbabilities(marginal, conditional, weights, intercepts, tuple(offsets))


def _compute_stratum_logits(
    plan: CrossFitPlan, strata: NDArray[np.intp], is_positive: NDArray[np.bool_], rates: Floats
) -> list[Floats]:
    """Return how each stratum's other units differ from the arms' ``rates``: by arm, and pooled."""
    one_hot, unit_counts = plan.data.treatment_one_hot, plan.data.unit_counts[:, None]
    totals, positives = (
        sum_by_code(strata, mask * unit_counts)[strata] - mask
        for mask in (one_hot, one_hot & is_positive[:, None])
    )
    prior_size = hyperparameters.STRATUM_PRIOR_SIZE
    by_arm = logit((positives + prior_size * rates) / (totals + prior_size)) - logit(rates)
    observed_rate, expected_rate = (
        (count + prior_size * rates.mean()) / (totals.sum(axis=1) + prior_size)
        for count in (positives.sum(axis=1), (totals * rates).sum(axis=1))
    )
    pooled = logit(observed_rate) - logit(expected_rate)
    return [by_arm, np.repeat(pooled[:, None], len(rates), axis=1)]
