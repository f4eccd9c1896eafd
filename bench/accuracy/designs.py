"""The development designs: simulated studies of every outcome type, used to tune the recipe.

Each is ``make_<name>(rng, n) -> Dataset``. The hold-out designs are in ``holdout_designs.py``.
"""

import numpy as np
from scipy.special import expit

from nnci.datasets import Dataset


def simulate_dataset(rng, x, propensity, control, effect, draw_outcome=None) -> Dataset:
    """Draw the treatment and the outcome. ``draw_outcome(mean)`` adds N(0, 1) noise by default."""
    treatment = rng.random(len(x)) < propensity
    y = (draw_outcome or rng.normal)(control + treatment * effect)
    return Dataset(x, y, treatment, true_effect=np.broadcast_to(effect, len(x)))


def make_hard_nuisances(rng, n):
    """Nie and Wager (2021), setup A."""
    x = rng.random((n, 12))
    interaction = np.sin(np.pi * x[:, 0] * x[:, 1])
    effect = (x[:, 0] + x[:, 1]) / 2
    mean = interaction + 2 * (x[:, 2] - 0.5) ** 2 + x[:, 3] + x[:, 4] / 2
    return simulate_dataset(rng, x, interaction.clip(0.1, 0.9), mean - effect / 2, effect)


def make_constant_effect(rng, n):
    """Nie and Wager (2021), setup C."""
    x = rng.normal(size=(n, 12))
    mean = 2 * np.logaddexp(0, x[:, :3].sum(axis=1))
    return simulate_dataset(rng, x, expit(-x[:, 1] - x[:, 2]), mean, 1.0)


def make_smooth_steps(rng, n):
    """Wager and Athey (2018), equation 28, with the confounding of equation 27."""
    x = rng.random((n, 10))
    effect = (1 + expit(20 * (x[:, :2] - 1 / 3))).prod(axis=1)
    propensity = (1 + 20 * x[:, 2] * (1 - x[:, 2]) ** 3) / 4
    return simulate_dataset(rng, x, propensity, 2 * x[:, 2] - 1 - effect / 2, effect)


def make_targeted_selection(rng, n):
    """After Hahn, Murray and Carvalho (2020): the propensity depends on the control mean."""
    x = np.column_stack([rng.normal(size=(n, 3)), rng.integers(2, size=n), rng.integers(3, size=n)])
    control = -6 + np.choose(x[:, 4].astype(int), [2, -1, -4]) + 6 * abs(x[:, 2] - 1)
    propensity = 0.8 * expit(5 * control / control.std() - x[:, 0]) + 0.05 + rng.random(n) / 10
    return simulate_dataset(rng, x, propensity, control, 1 + 2 * x[:, 1] * x[:, 3])


def make_sharp_subgroup(rng, n):
    x = rng.normal(size=(n, 10))
    effect = 2.0 * ((x[:, 0] > 0.5) & (x[:, 1] < 0.3))
    control = x[:, 2] + np.sin(x[:, 3]) + 0.5 * x[:, 0]
    return simulate_dataset(rng, x, expit(0.6 * x[:, 2] - 0.4 * x[:, 0]), control, effect)


def _draw_customer_covariates(rng, n):
    """Six continuous columns, one of them skewed, and four binary ones."""
    x = np.column_stack([rng.normal(size=(n, 6)), rng.random((n, 4)) < [0.5, 0.3, 0.2, 0.5]])
    x[:, 5] = np.exp(x[:, 5] / 2)
    return x


def make_revenue(rng, n):
    """A zero-inflated lognormal outcome. Treatment changes its probability and its mean."""
    x, treatment = _draw_customer_covariates(rng, n), rng.random(n) < 0.5
    log_odds = -1.8 + 0.7 * x[:, 0] + 0.4 * x[:, 6] - 0.3 * x[:, 1]
    purchase_probability = expit(np.stack([log_odds, log_odds + 0.4 + 0.3 * x[:, 2]]))
    mean_purchase = np.exp(3 + 0.4 * np.log(x[:, 5]) + 0.3 * x[:, 0] + np.array([[0], [0.1]]))
    spend = (
        (rng.random((2, n)) < purchase_probability) * mean_purchase * rng.lognormal(-0.32, 0.8, n)
    )
    effect = np.diff(purchase_probability * mean_purchase, axis=0)[0]
    return Dataset(x, np.where(treatment, *spend[::-1]), treatment, true_effect=effect)


def make_counts(rng, n):
    x = _draw_customer_covariates(rng, n)
    rate = np.exp(0.4 + 0.6 * x[:, 0] + 0.3 * np.tanh(2 * x[:, 1]) + 0.4 * x[:, 6] - 0.2 * x[:, 3])
    effect = rate * np.expm1(0.3 + 0.2 * x[:, 2] - 0.3 * x[:, 7])

    def draw_outcome(mean):
        return rng.poisson(mean * rng.gamma(5, 1 / 5, n))

    return simulate_dataset(
        rng, x, expit(0.5 * x[:, 0] - 0.4 * x[:, 3]), rate, effect, draw_outcome
    )


def make_costs(rng, n):
    """A gamma outcome with a log-linear control mean and an additive effect."""
    x = _draw_customer_covariates(rng, n)
    control = np.exp(1.5 + 0.5 * x[:, 0] + 0.2 * x[:, 1] ** 2 / 2 + 0.4 * x[:, 7])
    effect = 1 + 2 * x[:, 6] + np.logaddexp(0, x[:, 2])

    def draw_outcome(mean):
        return mean * rng.gamma(2.5, 1 / 2.5, n)

    return simulate_dataset(
        rng, x, expit(0.6 * x[:, 0] + 0.5 * x[:, 7] - 0.3), control, effect, draw_outcome
    )


def _make_smooth_design(rng, n, draw_noise, selection=1.0, log_odds=0.0):
    x = rng.normal(size=(n, 10))
    control = x[:, 0] + np.cos(1.5 * x[:, 1]) + 0.4 * x[:, 2] * x[:, 3] + 0.5 * x[:, 5]
    effect = 1 + 0.6 * x[:, 0] + np.tanh(x[:, 4]) / 2
    propensity = expit(log_odds + selection * (0.6 * x[:, 0] - 0.4 * x[:, 5]))
    return simulate_dataset(rng, x, propensity, control, effect, lambda mean: mean + draw_noise(x))


def make_heavy_tails(rng, n):
    return _make_smooth_design(rng, n, lambda x: rng.standard_t(2.2, n))


def make_skewed_noise(rng, n):
    """Centred lognormal noise, whose nonzero median grows with its scale."""
    return _make_smooth_design(
        rng, n, lambda x: (rng.lognormal(0, 1, n) - np.exp(0.5)) * (1 + (x[:, 4] > 0))
    )


def make_heteroscedastic_noise(rng, n):
    return _make_smooth_design(
        rng, n, lambda x: rng.normal(0, np.exp(0.7 * x[:, 6] + 0.3 * x[:, 0]))
    )


def make_poor_overlap(rng, n):
    return _make_smooth_design(rng, n, lambda x: rng.normal(size=n), selection=5)


def make_two_hundred_rows(rng, n):
    return _make_smooth_design(rng, n, lambda x: rng.normal(size=n))


def make_rare_arm(rng, n):
    return _make_smooth_design(rng, n, lambda x: rng.normal(size=n), log_odds=-3.3)


def _make_binary_design(rng, x, log_odds, log_odds_ratio):
    effect = expit(log_odds + log_odds_ratio) - expit(log_odds)
    propensity = expit(0.6 * x[:, 0] - 0.4 * x[:, 6])
    return simulate_dataset(
        rng, x, propensity, expit(log_odds), effect, lambda risk: rng.random(len(x)) < risk
    )


def make_binary_outcome(rng, n):
    x = _draw_customer_covariates(rng, n)
    log_odds = -0.5 + x[:, 0] + 0.6 * abs(x[:, 1]) - 0.5 * x[:, 3] + 0.6 * x[:, 6]
    return _make_binary_design(rng, x, log_odds, 0.6 + 0.5 * x[:, 2] - 0.6 * x[:, 7])


def make_rare_events(rng, n):
    x = _draw_customer_covariates(rng, n)
    return _make_binary_design(rng, x, -4.2 + 0.9 * x[:, 0] + 0.5 * x[:, 1] + 0.7 * x[:, 8], -0.6)


# Maps each design to its training row count.
DESIGNS = {
    make_hard_nuisances: 2_000,
    make_constant_effect: 2_000,
    make_smooth_steps: 2_000,
    make_targeted_selection: 500,
    make_sharp_subgroup: 3_000,
    make_revenue: 6_000,
    make_counts: 3_000,
    make_costs: 2_000,
    make_heavy_tails: 2_000,
    make_skewed_noise: 2_000,
    make_heteroscedastic_noise: 2_000,
    make_poor_overlap: 2_000,
    make_two_hundred_rows: 200,
    make_rare_arm: 3_000,
    make_binary_outcome: 3_000,
    make_rare_events: 8_000,
}
# The designs whose noise variance depends on the covariates.
HETEROSCEDASTIC = (
    "revenue",
    "counts",
    "costs",
    "skewed_noise",
    "heteroscedastic_noise",
    "binary_outcome",
    "rare_events",
)


def make_tail_effect(rng, n):
    """All of the CATE's variation comes from rare large outcomes in the treated arm."""
    x = rng.normal(size=(n, 8))
    treatment, tail_probability = rng.random(n) < expit(x[:, 0] / 2), 0.01 + 0.08 * (x[:, 1] > 0)
    individual_effect = 0.3 + (rng.random(n) < tail_probability) * rng.exponential(20, n)
    y = x[:, 0] + treatment * individual_effect + rng.normal(size=n)
    return Dataset(x, y, treatment, true_effect=0.3 + 20 * tail_probability)


def make_weak_and_dense(rng, n):
    x = rng.normal(size=(n, 20))
    return simulate_dataset(
        rng, x, 0.5, x @ rng.normal(0, 0.1, 20), 0.5 + x @ rng.normal(0, 0.08, 20)
    )


def make_joint_confounding(rng, n):
    """A constant effect, confounded by the sum of eight columns."""
    x = rng.normal(size=(n, 15))
    total, product = x[:, :8].sum(axis=1) / 2.8, x[:, 0] * x[:, 1]
    control = 3 * np.tanh(total) + total**2 / 2 + product
    return simulate_dataset(rng, x, expit(1.5 * total + product / 2), control, 0.5)


# Each of these tests one component of the recipe. No peer is run on them.
COMPONENT_DESIGNS = {
    make_tail_effect: 3_000,
    make_weak_and_dense: 2_000,
    make_joint_confounding: 1_500,
}
