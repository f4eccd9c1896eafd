"""Rare events, and the quantities that require a risk difference."""

import json
from dataclasses import replace

import numpy as np
import pytest

from nnci.exceptions import InputError
from nnci.inference import (
    CrossFit,
    Estimate,
    arm_means,
    average_effect,
    difference_in_means,
    number_needed_to_treat,
    subgroup_effects,
)
from tests.inference.generators import make_study


def make_trial(y, treatment, propensity=0.5, groups=None):
    """Build the CrossFit of a trial whose outcome model predicts the overall risk."""
    risk, zeros = np.full(len(y), np.mean(y)), np.zeros(len(y))
    outcomes, fold = np.column_stack([risk, risk]), np.arange(len(y)) % 5
    return CrossFit(y, treatment, outcomes, zeros + propensity, risk, zeros, fold, groups=groups)


def make_rare_event_study(propensity, cluster_count=None):
    """Return a trial at 0.5% risk, and the mask of a subgroup with 3 events in 685 rows."""
    rng, n = np.random.default_rng(0), 20_000
    in_subgroup, treatment = np.arange(n) < 685, rng.random(n) < propensity
    y = (rng.random(n) < 0.005) & ~in_subgroup
    y[np.flatnonzero(~treatment)[:3]] = True
    groups = None if cluster_count is None else rng.integers(cluster_count, size=n)
    return make_trial(y, treatment, propensity, groups), in_subgroup


@pytest.mark.parametrize("cluster_count", [None, 10, 40])
def test_a_subgroup_with_three_events_has_a_usable_interval(cluster_count):
    cross_fit, in_subgroup = make_rare_event_study(0.5, cluster_count)
    low, high = subgroup_effects(cross_fit, in_subgroup)[True].estimate.interval
    assert -0.04 < low < -0.01 and 0 < high < 0.03


@pytest.mark.parametrize("codes", [(0, 1), (1, 0), (1, 2)])
def test_a_subgroup_whose_arm_expects_no_event_has_too_few_events(codes):
    cross_fit, in_subgroup = make_rare_event_study(0.015)
    y = np.where(cross_fit.y, codes[1], codes[0])
    effects = subgroup_effects(make_trial(y, cross_fit.treatment, 0.015), in_subgroup)
    assert effects[True].estimate is None and "too few events" in effects[True].reason
    assert effects[False].estimate is not None


def test_a_small_arm_with_many_events_keeps_its_estimate():
    cross_fit, in_subgroup = make_rare_event_study(0.015)
    y = np.maximum(cross_fit.y, in_subgroup & cross_fit.treatment)
    effects = subgroup_effects(replace(cross_fit, y=y), in_subgroup)
    assert effects[True].estimate.value > 0.5


def test_clustered_rare_events_have_narrow_intervals_that_cover():
    groups, intervals = np.arange(1200) % 20, []
    treatment = groups % 2 == 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        risk = np.where(treatment, 0.002, 0.012) * rng.gamma(0.5, 2, 20)[groups]
        if (y := rng.random(1200) < risk).any():
            intervals.append(average_effect(make_trial(y, treatment, groups=groups)).interval)
    low, high = np.transpose(intervals)
    assert np.mean((low < -0.01) & (high > -0.01)) > 0.93
    assert np.median(high - low) < 0.05


def test_a_cluster_level_outcome_counts_pseudo_events_in_clusters():
    groups = np.arange(1200) % 40
    clustered = average_effect(make_trial(groups == 1, groups % 2 == 0, groups=groups))
    assert clustered.std_error > np.sqrt(2) / 20


@pytest.mark.parametrize("estimate_effect", [average_effect, difference_in_means])
def test_the_number_needed_to_treat_requires_a_risk_difference(estimate_effect):
    cross_fit = make_study(selection=0)[1]
    y, treatment = cross_fit.y, cross_fit.treatment
    risk_difference = estimate_effect(make_trial(y > 1, treatment))
    assert number_needed_to_treat(risk_difference).value == 1 / risk_difference.value
    for other_outcome in (y / 100, (y > 1) / 2, (y > 1) + 1.0 * (y > 6)):
        estimate = estimate_effect(make_trial(other_outcome, treatment))
        assert 0 < estimate.value < 1
        with pytest.raises(InputError, match="not a difference in risk"):
            number_needed_to_treat(estimate)
    with pytest.raises(InputError, match="not a difference in risk"):
        number_needed_to_treat(arm_means(make_trial(y > 1, treatment))[1])


def test_the_risk_difference_flag_affects_neither_json_nor_equality():
    cross_fit = make_study()[1]
    estimate = average_effect(make_trial(cross_fit.y > 1, cross_fit.treatment))
    document = json.loads(json.dumps(estimate.to_json()))
    expected_keys = "value std_error interval p_value level degrees_of_freedom population"
    assert list(document) == [*expected_keys.split(), "bias_allowance"]
    assert Estimate(**document | {"interval": tuple(document["interval"])}) == estimate
