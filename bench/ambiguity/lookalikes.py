"""Valid tables that resemble duplicated, coded or leaking ones, and need no declaration.

Each design maps a random generator and a row count to a `Table`. Every row is a distinct unit,
every value is real, and every numeric column is a measurement.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.ambiguity.designs import create_generator, draw_bernoulli

ROW_COUNTS = (300, 600, 1200, 2500, 5000)


@dataclass(frozen=True)
class Table:
    """The arguments of a fit. `code_columns` names the numeric columns that are categories."""

    X: pd.DataFrame
    y: np.ndarray
    treatment: np.ndarray
    fit_arguments: dict = field(default_factory=dict)
    code_columns: tuple[str, ...] = ()


def _standardize(values):
    return (values - np.mean(values)) / np.std(values)


def _make_confounded_table(rng, values, confounder=None, transform=lambda y: y.round(2)):
    """The column `values` confounds through `confounder`, which is a function of it."""
    confounder = _standardize(values if confounder is None else confounder)
    age, is_female = rng.integers(18, 81, len(values)), rng.integers(0, 2, len(values))
    treatment = draw_bernoulli(rng, expit(0.7 * confounder.clip(-3, 3) + 0.3 * is_female))
    y = rng.normal(confounder + 0.02 * (age - 50) + 0.4 * treatment)
    X = pd.DataFrame({"value": values, "age": age, "female": is_female})
    return Table(X, transform(y), treatment)


def _make_outcome_table(rng, row_count, transform):
    """The outcome is `transform` of a latent variable with a standard deviation near 1.5."""
    return _make_confounded_table(rng, rng.normal(size=row_count).round(1), transform=transform)


def _make_discrete_table(rng, row_count, level_counts, draw_outcome):
    """Discrete covariates only, so that many distinct units have identical rows."""
    levels = rng.integers(0, level_counts, (row_count, len(level_counts)))
    risk = _standardize(levels[:, 0] + levels[:, 1])
    treatment = draw_bernoulli(rng, expit(0.5 * risk))
    X = pd.DataFrame(levels).add_prefix("x")
    return Table(X, draw_outcome(0.6 * risk + 0.4 * treatment), treatment)


def make_list_prices(rng, row_count):
    prices = np.array([0, 9.99, 19.99, 49.99, 99.99])
    return _make_discrete_table(
        rng, row_count, (3, 2, 4), lambda risk: prices[rng.binomial(4, expit(risk - 0.5))]
    )


def make_prices_ending_in_nines(rng, row_count):
    prices = np.array([99, 199, 299, 499, 999])
    return _make_outcome_table(rng, row_count, lambda y: prices[np.digitize(y, [-1, 0, 1, 2.3])])


def make_catalog_prices(rng, row_count):
    """Each of 150 products has one price, and a few products account for most orders."""
    popularity = 1 / np.arange(1, 151)
    product = rng.choice(150, row_count, p=popularity / popularity.sum())
    price, treatment = rng.lognormal(3, 0.8, 150).round(2)[product], rng.integers(0, 2, row_count)
    X = pd.DataFrame({"price": price, "member": rng.integers(0, 2, row_count)})
    return Table(X, (price * (1 + rng.poisson(0.2 + 0.2 * treatment))).round(2), treatment)


def make_zero_inflated_revenue(rng, row_count):
    return _make_outcome_table(
        rng, row_count, lambda y: (y > 1.8) * rng.lognormal(4.5, 0.4, row_count).round(2)
    )


def make_zero_inflated_earnings_covariate(rng, row_count):
    earnings = (rng.random(row_count) < 0.65) * rng.lognormal(10.3, 0.35, row_count).round()
    return _make_confounded_table(rng, earnings, np.log1p(earnings))


def make_top_coded_income_outcome(rng, row_count):
    return _make_outcome_table(
        rng, row_count, lambda y: np.exp(10.7 + 0.35 * y).round().clip(max=99_999)
    )


def make_top_coded_income_covariate(rng, row_count):
    income = rng.lognormal(11, 0.7, row_count).round(-2)
    return _make_confounded_table(rng, income.clip(max=150_000), np.log(income))


def make_ages_to_99(rng, row_count):
    """Care-home residents, with ages top-coded at 99."""
    age = rng.normal(86, 8, row_count).round().clip(60)
    return _make_confounded_table(rng, age.clip(max=99), np.exp(age / 15))


def make_percentile_ranks(rng, row_count):
    latent = rng.normal(size=row_count)
    return _make_confounded_table(rng, (100 * expit(2.5 * latent)).round().clip(1, 99), latent)


def make_calendar_years(rng, row_count):
    year = rng.integers(1985, 2025, row_count)
    return _make_confounded_table(rng, year, (year - 2005) / 12 + np.sin(year / 3) - (year > 2008))


def make_years_of_schooling(rng, row_count):
    """Point masses and jumps in the outcome at 12 and 16 years."""
    years = rng.integers(6, 21, row_count)
    years = np.where(rng.random(row_count) < 0.5, rng.choice([12, 16], row_count), years)
    return _make_confounded_table(rng, years, 0.2 * years + (years >= 12) + (years >= 16))


def make_overdispersed_counts(rng, row_count):
    visits = rng.negative_binomial(1, 0.12, row_count)
    return _make_confounded_table(
        rng, visits, np.log1p(visits), lambda y: rng.poisson(np.exp(0.5 + 0.5 * y))
    )


def make_hour_of_day(rng, row_count):
    hour = rng.integers(0, 24, row_count)
    peaks = np.exp(-(((hour - 8) / 2) ** 2)) + np.exp(-(((hour - 18) / 2.5) ** 2))
    return _make_confounded_table(rng, hour, peaks)


def make_likert_items(rng, row_count):
    """Correlated five-point items, on which many respondents give identical answers."""
    attitude = rng.normal(size=row_count)
    items = rng.normal(3.6 + attitude[:, None], 0.5, (row_count, 5)).round().clip(1, 5)
    treatment = draw_bernoulli(rng, expit(0.5 * (items[:, 0] - 3.5)))
    y = rng.normal(3.4 + attitude + 0.3 * treatment, 0.6).round().clip(1, 5)
    return Table(pd.DataFrame(items).add_prefix("item"), y, treatment)


def make_nine_point_scale(rng, row_count):
    """A U-shaped rating from 1 to 9, as a covariate and as the outcome."""
    rating = rng.normal(5.5, 4, row_count).round().clip(1, 9)
    return _make_confounded_table(rng, rating, transform=lambda y: (5 + 3 * y).round().clip(1, 9))


def make_signed_scale(rng, row_count):
    """A real -1 beside 0 and 1."""
    vote = rng.choice([-1, 0, 1], row_count, p=[0.15, 0.45, 0.4])
    return _make_confounded_table(rng, vote, transform=lambda y: np.digitize(y, [-1.5, 0.5]) - 1)


def make_digit_preference(rng, row_count):
    """Most of the weights and outcomes are rounded to a multiple of ten."""

    def round_values(values):
        return np.where(rng.random(row_count) < 0.6, values.round(-1), values.round())

    weight = round_values(rng.normal(80, 14, row_count))
    return _make_confounded_table(rng, weight, transform=lambda y: round_values(135 + 12 * y))


def make_weekly_hours(rng, row_count):
    """Point masses at 0 and 40 hours, and a top code of 99."""
    hours = rng.gamma(6, 7, row_count).round().clip(max=99)
    hours = np.choose(rng.choice(3, row_count, p=[0.2, 0.4, 0.4]), [0, 40, hours])
    return _make_confounded_table(rng, hours, np.sqrt(hours))


def make_detection_limit(rng, row_count):
    """Concentrations below 0.5 are recorded as half of that limit."""
    concentration = rng.lognormal(0, 1, row_count).round(2)
    recorded = np.where(concentration < 0.5, 0.25, concentration)
    return _make_confounded_table(rng, recorded, np.log(recorded))


def make_winter_temperatures(rng, row_count):
    """Real values of -1 and -9."""
    temperature = rng.normal(3, 5, row_count).round()
    return _make_confounded_table(rng, temperature, transform=lambda y: (3 * y).round())


def make_fixed_bonus(rng, row_count):
    """A real, isolated outcome of 1,000 for about 5% of the rows."""
    return _make_outcome_table(
        rng, row_count, lambda y: np.where(y > 2.7, 1000, rng.gamma(3, 20, row_count).round())
    )


def make_binary_table(rng, row_count):
    return _make_discrete_table(
        rng, row_count, (2, 2, 2, 2), lambda risk: draw_bernoulli(rng, expit(risk - 1))
    )


def make_sparse_discrete_table(rng, row_count):
    return _make_discrete_table(
        rng, row_count, (5, 4, 6, 3, 2), lambda risk: rng.poisson(np.exp(0.5 * risk))
    )


def make_balanced_factorial(rng, row_count):
    """A trial with equally many units in each cell of the covariates and the arm."""
    index = np.arange(row_count // 24 * 24)
    X = pd.DataFrame({"dose": index % 3, "layout": index // 3 % 4})
    treatment = index // 12 % 2
    y = draw_bernoulli(rng, expit(0.4 * X.dose.to_numpy() + 0.5 * treatment - 2))
    return Table(X, y, treatment, {"propensity": 0.5})


def make_strong_baseline(rng, row_count):
    """The baseline's correlation with the outcome is 0.99."""
    baseline = rng.normal(80, 15, row_count).round(1)
    treatment = draw_bernoulli(rng, expit((baseline - 80) / 25))
    X = pd.DataFrame({"baseline": baseline, "age": rng.integers(18, 81, row_count)})
    return Table(X, rng.normal(baseline - 1.5 * treatment, 2).round(1), treatment)


def make_persistent_binary_state(rng, row_count):
    """About 94% of the outcomes equal the baseline state."""
    was_employed, treatment = rng.integers(0, 2, (2, row_count))
    y = draw_bernoulli(rng, np.where(was_employed, 0.96, 0.05 + 0.06 * treatment))
    X = pd.DataFrame({"employed": was_employed, "age": rng.integers(18, 66, row_count)})
    return Table(X, y, treatment)


def make_missing_at_random(rng, row_count):
    """The confounder's missingness depends on age, which also predicts the outcome."""
    table = _make_confounded_table(rng, rng.normal(27, 4, row_count).round(1))
    table.X.loc[rng.random(row_count) < expit(0.04 * (table.X.age - 75)), "value"] = np.nan
    return table


def make_trial_with_missing_baselines(rng, row_count):
    """Each of four baselines is missing completely at random in 15% of the rows."""
    x, treatment = rng.normal(size=(row_count, 4)).round(2), rng.integers(0, 2, row_count)
    y = rng.normal(x @ [1, 0.5, 0.3, 0] + 0.4 * treatment).round(2)
    x[rng.random(x.shape) < 0.15] = np.nan
    return Table(pd.DataFrame(x).add_prefix("x"), y, treatment, {"propensity": 0.5})


LOOKALIKES = {
    name.removeprefix("make_"): design
    for name, design in list(globals().items())
    if name.startswith("make_")
}


def draw_lookalike(name: str, draw: int) -> Table:
    """Return one draw of the design `name`. Successive draws cycle through `ROW_COUNTS`."""
    return LOOKALIKES[name](create_generator(name, draw), ROW_COUNTS[draw % len(ROW_COUNTS)])
