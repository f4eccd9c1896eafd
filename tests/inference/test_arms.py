"""Inference with several arms and missing outcomes, against reference formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from nnci import inference
from nnci.inference import CrossFit, OverlapError, average_effect, joint_effects
from tests.inference.generators import make_multiarm_study, mask_outcomes


def compute_aipw_scores(cross_fit, arm, observation_probability=1, observed=True):
    weight = (
        (cross_fit.treatment == arm)
        * observed
        / cross_fit.propensity[:, arm]
        / observation_probability
    )
    return cross_fit.outcomes[:, arm] + weight * (cross_fit.y - cross_fit.outcomes[:, arm])


def approximate_mean_and_error(scores):
    return pytest.approx((scores.mean(), scores.std() / np.sqrt(len(scores))))


def test_an_effect_is_the_difference_of_two_arms_scores():
    cross_fit = make_multiarm_study()[1]
    result = average_effect(cross_fit, arm="d", versus="b")
    assert (result.value, result.std_error) == approximate_mean_and_error(
        compute_aipw_scores(cross_fit, 3) - compute_aipw_scores(cross_fit, 1)
    )


@pytest.mark.parametrize("population", ["treated", "control", "overlap"])
def test_other_populations_need_only_the_two_arms_rows(population):
    cross_fit = make_multiarm_study()[1]
    subset = cross_fit.take(cross_fit.treatment >= 2)
    probability = subset.propensity[:, 3] / subset.propensity[:, 2:].sum(axis=1)
    mean = subset.outcomes[:, 2] + probability
    pair = CrossFit(
        subset.y,
        subset.treatment == 3,
        subset.outcomes[:, 2:],
        probability,
        mean,
        0 * mean,
        subset.fold,
    )
    result = average_effect(cross_fit, population, arm="d", versus="c")
    assert result.interval == pytest.approx(average_effect(pair, population).interval)


def test_missing_outcomes_are_inverse_probability_weighted():
    x, cross_fit = make_multiarm_study()
    observation_probability = expit(1 + np.outer(x[:, 1], [0.3, -0.8, 0, 0]))
    masked = mask_outcomes(cross_fit, observation_probability)
    observed, result = masked.observed, average_effect(masked, arm="b")
    scores = compute_aipw_scores(
        cross_fit, 1, observation_probability[:, 1], observed
    ) - compute_aipw_scores(cross_fit, 0, observation_probability[:, 0], observed)
    assert (result.value, result.std_error) == approximate_mean_and_error(scores)


def test_overlap_is_checked_for_each_comparison():
    cross_fit = make_multiarm_study(selection=(0, 0, 0, 5))[1]
    cross_fit = cross_fit.take(cross_fit.propensity[:, 3] < 0.5)
    with pytest.raises(OverlapError, match="one of the two arms"):
        average_effect(cross_fit, arm="d")
    assert list(joint_effects(cross_fit)) == ["b", "c"]


def test_joint_intervals_are_dunnetts():
    cross_fit = make_multiarm_study(20_000, selection=(0, 0, 0, 0))[1]
    for arm, joint in joint_effects(cross_fit).items():
        single = average_effect(cross_fit, arm=arm)
        assert joint.value == single.value
        # The published two-sided value for three arms and a control, all of equal size.
        assert (joint.interval[1] - joint.value) / joint.std_error == pytest.approx(2.35, abs=0.015)
    shifted = replace(cross_fit, y=cross_fit.y - (cross_fit.treatment == 2) * 1.95)
    joint, single = joint_effects(shifted)["c"], average_effect(shifted, arm="c")
    assert single.p_value < joint.p_value < 3 * single.p_value
    assert single.p_value == pytest.approx(2 * norm.sf(single.value / single.std_error), rel=0.05)


def test_every_diagnostic_accepts_arm_and_versus():
    x, cross_fit = make_multiarm_study(8000)
    assert inference.heterogeneity_test(cross_fit, arm="b").p_value < 0.001
    assert inference.heterogeneity_test(cross_fit, arm="c").slope is None
    assert inference.targeting(cross_fit, arm="c", versus="b").autoc.interval[0] > 0
    bins = inference.calibration(cross_fit, arm="b")
    assert [b.observed.estimate.value for b in bins] == pytest.approx(
        [b.predicted for b in bins], abs=0.25
    )
    balance = inference.balance(cross_fit, x, arm="b", versus="c")
    assert abs(balance.after[0]) < 0.08 < 0.6 < balance.before[0]
    assert inference.placebo_test(cross_fit, arm="b", versus="c").passed
    small_effect, large_effect = (
        inference.sensitivity(cross_fit, arm=arm).robustness_value for arm in "bd"
    )
    assert 0.1 < small_effect < large_effect
    assert inference.difference_in_means(cross_fit, arm="b", versus="c").value > -0.5
