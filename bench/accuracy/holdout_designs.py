"""The hold-out designs: simulated studies that were not used to tune the recipe.

Do not read this file if you work on the estimator. Each design is ``make_<name>(rng, n) ->
Dataset``. Treatment depends only on ``x``, and ``true_effect`` is exactly E[y(1) - y(0) | x].
"""

import numpy as np
from scipy.special import expit, ndtr

from bench.accuracy.designs import simulate_dataset
from nnci.datasets import Dataset


def _draw_autoregressive_normals(rng, n, column_count, correlation):
    """Standard normal columns. Those k apart have a correlation of ``correlation ** k``."""
    z = rng.normal(size=(n, column_count))
    for j in range(1, column_count):
        z[:, j] = correlation * z[:, j - 1] + np.sqrt(1 - correlation**2) * z[:, j]
    return z


def _draw_equicorrelated_normals(rng, n, column_count, correlation):
    """Standard normal columns. Every pair has the same correlation."""
    common_factor, idiosyncratic = rng.normal(size=(n, 1)), rng.normal(size=(n, column_count))
    return np.sqrt(correlation) * common_factor + np.sqrt(1 - correlation) * idiosyncratic


def make_biomarker_threshold(rng, n):
    """The CATE is a step function of a biomarker and of kidney function."""
    z = _draw_equicorrelated_normals(rng, n, 14, 0.25)
    age = np.round(62 + 11 * z[:, 0]).clip(25, 95)
    marker = np.exp(1 + 0.8 * z[:, 1])
    kidney = (78 - 18 * z[:, 2]).clip(10)
    stage = 1 + np.digitize(z[:, 3], [-0.6, 0.3, 1.1])
    history = z[:, 4:8] > [0, 0.5, 0.8, 1.2]
    labs = z[:, 8:]
    x = np.column_stack([age, marker, kidney, stage, history, labs])
    control = (
        10
        - 0.04 * (age - 62)
        - 0.2 * stage**2
        - 0.5 * np.log1p(marker)
        - 0.7 * history[:, 1]
        + 0.6 * labs[:, 0]
        - 0.3 * labs[:, 1] ** 2
    )
    effect = 0.2 + 1.6 * (marker > 4) - 1.1 * (kidney < 60)
    propensity = expit(-0.9 + 0.45 * stage - 0.03 * (age - 62) - 0.5 * history[:, 1])
    return simulate_dataset(rng, x, propensity, control, effect, lambda mean: rng.normal(mean, 1.2))


def make_zero_inflated_spend(rng, n):
    """A trial of a coupon, which raises the purchase probability and lowers the mean bill."""
    z = _draw_equicorrelated_normals(rng, n, 6, 0.35)
    inactive_months = np.ceil(18 * ndtr(-z[:, 0]))
    orders = rng.poisson(np.exp(0.7 + 0.6 * z[:, 1]))
    usual_bill = np.exp(3.7 + 0.55 * z[:, 2])
    opened = ndtr(z[:, 3]) ** 2
    member = z[:, 4] > 0.6
    years = np.exp(0.6 + 0.6 * z[:, 5])
    channel = np.eye(3)[rng.choice(3, n, p=[0.5, 0.35, 0.15])]
    age = rng.integers(18, 76, n)
    urban = rng.random(n) < 0.6
    x = np.column_stack(
        [inactive_months, orders, usual_bill, opened, member, years, channel, age, urban]
    )
    visits = 0.22 * (1 + orders) ** 0.6 * np.exp(-inactive_months / 11 + 0.3 * member)
    extra_visits = (
        0.35 * np.sqrt(opened) * inactive_months / (inactive_months + 4) * (1 + channel[:, 1] / 2)
    )
    purchase_probability = -np.expm1(-np.stack([visits, visits + extra_visits]))
    bill = (12 + 0.8 * usual_bill) * np.stack([np.ones(n), 0.95 - 0.1 * member])
    spend = (rng.random((2, n)) < purchase_probability) * rng.wald(bill, 1.8 * bill)
    treatment = rng.random(n) < 0.6
    effect = purchase_probability[1] * bill[1] - purchase_probability[0] * bill[0]
    return Dataset(x, np.where(treatment, spend[1], spend[0]), treatment, true_effect=effect)


def make_clinic_visit_counts(rng, n):
    """Overdispersed visit counts. The CATE falls with chronic illness and rises with distance."""
    z = _draw_autoregressive_normals(rng, n, 5, 0.45)
    age = np.round(20 + 70 * ndtr(z[:, 0]))
    conditions = rng.binomial(6, expit(-1.1 + 0.9 * z[:, 1]))
    past_visits = rng.negative_binomial(2, 2 / (3 + 0.7 * conditions))
    bmi = np.exp(3.3 + 0.18 * z[:, 2])
    smoker = z[:, 3] > 0.8
    deprivation = np.ceil(10 * ndtr(z[:, 4]))
    distance = rng.exponential(9, n)
    alone, female = (rng.random((n, 2)) < [0.3, 0.52]).T
    x = np.column_stack(
        [age, conditions, past_visits, bmi, smoker, deprivation, distance, alone, female]
    )
    routine = 0.6 + 1.2 * ((age - 40) / 50) ** 2 + 0.3 * female
    chronic = 0.5 * conditions * (1 + 0.4 * smoker) + 0.6 * past_visits**0.7
    effect = -(0.25 + 0.25 * alone) * chronic + 0.7 * distance / (distance + 10)
    propensity = 0.12 + 0.65 * -np.expm1(-0.14 * conditions - 0.1 * past_visits)

    def draw_outcome(mean):
        return rng.poisson(mean * rng.lognormal(-(0.45**2) / 2, 0.45, n))

    return simulate_dataset(rng, x, propensity, routine + chronic, effect, draw_outcome)


def make_contaminated_readings(rng, n):
    """After Nie and Wager (2021), setup D, with correlated columns and 6% outliers."""
    x = _draw_autoregressive_normals(rng, n, 20, 0.3)
    first, second = x[:, :3].sum(axis=1).clip(0), x[:, 3:5].sum(axis=1).clip(0)
    effect = first - second
    propensity = 1 / (1 + np.exp(-x[:, 0]) + np.exp(-x[:, 1]))

    def draw_outcome(mean):
        return rng.normal(mean, np.where(rng.random(n) < 0.06, 9, 1))

    return simulate_dataset(rng, x, propensity, (first + second - effect) / 2, effect, draw_outcome)


def make_heteroscedastic_wages(rng, n):
    """Job training. Wage noise (in thousands) grows with past wage and self-employment."""
    z = _draw_equicorrelated_normals(rng, n, 3, 0.4)
    school = np.round(12 + 2.4 * z[:, 0]).clip(6, 20)
    age = np.round(19 + 42 * rng.beta(1.6, 2.8, n))
    past_wage = (z[:, 1] > -0.9) * np.exp(3 + 0.45 * z[:, 2])
    unemployment = 3 + rng.gamma(3, 1.1, n)
    children = rng.poisson(1.1, n)
    self_employed, female, city = (rng.random((n, 3)) < [0.18, 0.48, 0.55]).T
    x = np.column_stack(
        [school, age, past_wage, unemployment, children, self_employed, female, city]
    )
    control = (
        14
        + 0.55 * past_wage
        + 0.9 * school
        - 0.012 * (age - 46) ** 2
        - 0.5 * unemployment
        - 1.2 * female * np.minimum(children, 2)
        + 2 * city
    )
    effect = 7 * np.exp(-past_wage / 25 - (age - 19) / 40) + 1.5 * female - 0.3 * (unemployment - 6)
    noise_scale = (1.5 + 0.13 * past_wage) * (1 + 1.3 * self_employed)
    propensity = 0.1 + 0.75 * ndtr(0.2 - past_wage / 35 + 0.1 * (unemployment - 6) - (age > 45) / 2)
    return simulate_dataset(
        rng, x, propensity, control, effect, lambda mean: rng.normal(mean, noise_scale)
    )


def make_binary_turnout(rng, n):
    """Voter turnout with a probit link. The CATE depends on housing, age and the vote margin."""
    z = _draw_equicorrelated_normals(rng, n, 12, 0.3)
    voted = z[:, :5] > [-0.5, -0.2, 0.1, 0.4, 0.8]
    age = np.round(18 + 70 * ndtr(z[:, 5]) ** 1.3)
    income = np.exp(3.9 + 0.6 * z[:, 6])
    house = z[:, 7] > -0.3
    area = ndtr(z[:, 8:])
    household = 1 + rng.binomial(5, 0.28, n)
    margin = rng.beta(1.5, 5, n)
    party, moved = (rng.random((n, 2)) < [0.4, 0.15]).T
    x = np.column_stack([voted, age, income, house, area, household, margin, party, moved])
    voting_history = voted @ [0.55, 0.45, 0.4, 0.3, 0.3]
    index = -1.5 + voting_history + 0.7 * np.sin((age - 18) / 35) + 0.5 * area[:, 0] - 0.5 * moved
    probit_shift = (0.25 + 0.45 * house) * np.exp(-2.5 * margin) * (1 + 0.6 * (age < 35))
    control, treated = 0.03 + 0.93 * ndtr(np.stack([index, index + probit_shift]))
    propensity = expit(-0.7 + 0.8 * party + 0.5 * voting_history - 2.5 * margin + 0.4 * house)
    return simulate_dataset(
        rng, x, propensity, control, treated - control, lambda p: rng.random(n) < p
    )


def make_smooth_with_poor_overlap(rng, n):
    """After Nie and Wager (2021), setup B, with selection on the baseline in place of a trial.

    Six columns are normal, six skewed, six integer and seven binary.
    """
    z = _draw_autoregressive_normals(rng, n, 25, 0.4)[:, np.arange(25) * 7 % 25]
    x = np.column_stack(
        [z[:, :6], np.exp(0.6 * z[:, 6:12]), np.floor(5 * ndtr(z[:, 12:18])), z[:, 18:] > 0.4]
    )
    mean = np.maximum(x[:, 0] + x[:, 1], x[:, 2]).clip(0) + (x[:, 3] + x[:, 4]).clip(0)
    effect = (x[:, 0] + np.logaddexp(0, x[:, 1])) / 2
    score = 1.5 * (mean - 1.6) + 1.2 * np.log(x[:, 6]) + 0.4 * (x[:, 12] - 2)
    control = mean + 0.4 * np.sqrt(x[:, 6]) + 0.15 * x[:, 12] - effect / 2
    return simulate_dataset(rng, x, 0.01 + 0.98 * expit(score), control, effect)


def make_small_flat_study(rng, n):
    """A tutoring study with selection on the pretest score and a nearly constant effect."""
    z = _draw_equicorrelated_normals(rng, n, 4, 0.45)
    pretest = np.round(100 * expit(0.3 + 0.7 * z[:, 0]))
    absences = rng.poisson(np.exp(1.3 - 0.6 * z[:, 1]))
    free_meals = z[:, 2] < -0.4
    homework = np.exp(1 + 0.5 * z[:, 3])
    grade = rng.integers(3, 9, n)
    x = np.column_stack([pretest, absences, free_meals, homework, grade])
    control = (
        24
        + 55 * (pretest / 100) ** 1.3
        - 1.8 * np.sqrt(absences)
        - 2.5 * free_meals
        + 8 * homework / (homework + 2)
    )
    effect = 4 - 0.015 * (pretest - 57)
    propensity = expit(-0.7 - 0.035 * (pretest - 57) + 0.6 * free_meals)
    return simulate_dataset(rng, x, propensity, control, effect, lambda mean: rng.normal(mean, 6.5))


# Maps each design to its training row count.
DESIGNS = {
    make_biomarker_threshold: 2_000,
    make_zero_inflated_spend: 5_000,
    make_clinic_visit_counts: 2_000,
    make_contaminated_readings: 2_000,
    make_heteroscedastic_wages: 2_000,
    make_binary_turnout: 3_000,
    make_smooth_with_poor_overlap: 2_000,
    make_small_flat_study: 400,
}

# The designs whose noise variance depends on the covariates.
HETEROSCEDASTIC = (
    "zero_inflated_spend",
    "clinic_visit_counts",
    "heteroscedastic_wages",
    "binary_turnout",
)
