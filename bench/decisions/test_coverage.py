"""Coverage of the confidence intervals for means, ratios, effect modifiers and policies.

The estimator has only linear learners, so that hundreds of fits are affordable.
"""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.policy.studies import (
    fit_model,
)

ROWS, DRAWS = 2000, 400
DESIGNS = ["plain", "weights", "40 clusters", "100 strata", "missing outcomes", "three arms"]


def fit_study(design, seed, draw_outcome, n=ROWS):
    """Return covariates, and a model fitted to ``draw_outcome(X, treated, level, rng)``."""
    rng = np.random.default_rng([seed, DESIGNS.index(design)])
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    arm = 1 * (rng.random(n) < expit(0.6 * X.a.to_numpy()))
    options, level = {}, np.zeros(n)
    if design == "three arms":
        arm, options = np.where(rng.random(n) < 1 / 3, 2, arm), {"control": 0}
    elif design == "weights":
        options = {"sample_weight": rng.lognormal(0, 0.6, n)}
    elif design in ("40 clusters", "100 strata"):
        groups = rng.integers(int(design.split()[0]), size=n)
        level, options = rng.choice([-1, 1], groups.max() + 1)[groups], {"groups": groups}
        X = X.assign(site=pd.Categorical(groups)) if "strata" in design else X
    y = draw_outcome(X, arm > 0, level, rng)
    if design == "missing outcomes":
        y = np.where(rng.random(n) < expit(1.2 + 0.6 * X.c + 0.4 * arm), y, np.nan)
    return X, fit_model(X, y, arm, **options)


def contains_truth(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def report_rates(report, title, design, hits):
    rates = {name: np.mean(values) for name, values in hits.items()}
    report(title, design=design, **{name: f"{rate:.1%}" for name, rate in rates.items()})
    return rates


@pytest.mark.parametrize("design", DESIGNS)
def test_risk_ratio_and_modifier_coverage(design, report):
    def draw_event(X, treated, level, rng):
        risk = 0.25 + 0.1 * np.tanh(X.a + X.c) + 0.05 * level + 0.04 * level * treated
        return 1.0 * (rng.random(len(X)) < risk + treated * (0.15 + 0.1 * np.tanh(X.b)))

    # By Stein's lemma, the slope of tanh on a normal covariate is its mean derivative.
    slope = 0.1 * np.mean(1 - np.tanh(np.random.default_rng(0).normal(size=10**6)) ** 2)
    hits = defaultdict(list)
    for seed in range(DRAWS):
        model = fit_study(design, seed, draw_event)[1]
        modifiers = model.effect_modifiers(["a", "b"], arm=1)
        means = model.arm_means().values()
        hits["risk"] += map(contains_truth, means, (0.25, 0.4, 0.4)[: len(means)], strict=True)
        hits["ratio"].append(contains_truth(model.ate(arm=1, scale="ratio"), 1.6))
        hits["odds ratio"].append(contains_truth(model.ate(arm=1, scale="odds_ratio"), 2))
        hits["modifier"] += map(contains_truth, modifiers.values(), (0.15, 0, slope), strict=True)
        hits["no false interaction"].append(
            model.subgroup_effects("d", arm=1).interaction_p_value > 0.05
        )
    rates = report_rates(report, f"Coverage of 95% intervals, {DRAWS} draws", design, hits)
    assert all(0.92 <= rate <= 0.98 for rate in rates.values())


@pytest.mark.parametrize("design", DESIGNS)
def test_policy_gain_coverage(design, report):
    """The target is the learned rule's gain on new rows over the true best single arm."""
    test_X = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 4)), columns=list("abcd"))
    test_X = test_X.assign(site=0) if "strata" in design else test_X

    def compute_effect(X):
        return 0.7 + 0.4 * X.b + 0.4 * (X.c > 0)

    def draw_outcome(X, treated, level, rng):
        return X.a + 0.5 * level + treated * compute_effect(X) + rng.normal(size=len(X))

    hits, net_effect = defaultdict(list), compute_effect(test_X).to_numpy() - 0.8
    rules = {"tree": {}, "ranking": {"depth": None}, "tree, budget": {"budget": 0.2}}
    for seed in range(DRAWS // 2):
        X, model = fit_study(design, seed, draw_outcome)
        rows = test_X.assign(site=np.resize(X.site, len(test_X))) if "strata" in design else test_X
        for name, options in rules.items():
            policy = model.policy(cost=0.8, **options)
            baseline = net_effect.mean() * (0.25 if "budget" in options else 1)
            truth = np.mean(net_effect * (policy.assign(rows) > 0)) - baseline
            hits[name].append(contains_truth(policy.gain, truth))
        value = model.policy_value(1 * (X.b > 0), 0.8, versus=0)
        hits["policy_value"].append(contains_truth(value, np.mean(net_effect * (test_X.b > 0))))
    rates = report_rates(report, f"Coverage of a policy's gain, {DRAWS // 2} draws", design, hits)
    assert min(rates.values()) >= 0.92


@pytest.mark.parametrize("design", DESIGNS)
def test_false_positive_rate_with_a_constant_effect(design, report):
    def draw_outcome(X, treated, level, rng):
        return X.a + 0.5 * level + 0.5 * treated + rng.normal(size=len(X))

    # A cost equal to the effect is the hardest case, since every true net benefit is zero.
    rules = {
        "tree": {"cost": 0.5},
        "tree, cost below effect": {"cost": 0.4},
        "ranking": {"cost": 0.5, "depth": None},
        "ranking, budget": {"budget": 0.3, "depth": None},
    }
    hits = defaultdict(list)
    for seed in range(DRAWS // 2):
        model = fit_study(design, seed, draw_outcome)[1]
        for name, options in rules.items():
            hits[name].append(model.policy(**options).helps)
    rates = report_rates(
        report, f"Claims of a gain with a constant effect, {DRAWS // 2} draws", design, hits
    )
    assert max(rates.values()) <= 0.05
