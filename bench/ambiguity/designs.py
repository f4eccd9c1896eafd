"""Simulated studies whose tables invite a wrong interpretation, two for each of six kinds.

Each design maps a random generator to a `Study` whose population ATE is known exactly.
"""

import itertools
import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm


@dataclass(frozen=True)
class Study:
    """The arguments of a fit, with the true effects.

    `fit_arguments` is passed to every fit. `declarations` holds the estimator's parameters that
    state the correct interpretation, where that is not "distinct rows and real values".
    `true_cate` is given if the CATE intervals are scored instead of the ATE's.
    """

    X: pd.DataFrame
    y: np.ndarray
    treatment: np.ndarray
    true_ate: float
    true_cate: np.ndarray | None = None
    fit_arguments: dict = field(default_factory=dict)
    declarations: dict = field(default_factory=dict)


def create_generator(name: str, draw: int) -> np.random.Generator:
    """Return the random generator for one draw of the design `name`."""
    return np.random.default_rng([zlib.crc32(name.encode()), draw])


def draw_bernoulli(rng, probability) -> np.ndarray:
    return (rng.random(len(probability)) < probability).astype(int)


def make_prescription_costs(rng, row_count=1000):
    """Distinct patients pay a drug's list price for each pack. Treatment adds 0.4 packs."""
    prices = np.array([4.37, 11.92, 18.45, 27.13, 41.68, 63.29])
    drug = rng.integers(0, len(prices), row_count)
    is_chronic, is_retired = rng.integers(0, 2, (2, row_count))
    treatment = draw_bernoulli(rng, expit(is_chronic + 0.5 * is_retired - 0.8))
    packs = 1 + rng.poisson(0.3 + 0.7 * is_chronic + 0.3 * is_retired + 0.4 * treatment)
    X = pd.DataFrame({"drug": np.array(list("ABCDEF"))[drug], "chronic": is_chronic})
    cost = (prices[drug] * packs).round(2)
    return Study(X.assign(retired=is_retired), cost, treatment, 0.4 * prices.mean())


def make_address_join(rng, customer_count=400):
    """A join repeats each customer once for each of their addresses."""
    tenure, orders = rng.integers(1, 73, customer_count), rng.poisson(4, customer_count)
    has_app = rng.integers(0, 2, customer_count)
    treatment = draw_bernoulli(rng, expit(0.02 * (tenure - 36) + 0.6 * has_app - 0.3))
    mean = 40 + 6 * np.sqrt(tenure) + 3 * orders + 8 * has_app + 5 * treatment
    spend = rng.normal(mean, 12).round(2)
    rows = rng.permutation(np.repeat(np.arange(customer_count), 1 + rng.poisson(1.2, len(spend))))
    X = pd.DataFrame({"tenure": tenure[rows], "orders": orders[rows], "app": has_app[rows]})
    return Study(X, spend[rows], treatment[rows], 5.0, declarations={"duplicates": "drop"})


def _split_frequency_table(table, true_ate):
    """Build a study from a table of covariates, `y`, `treatment` and `count`."""
    X = table.drop(columns=["y", "treatment", "count"])
    y, treatment, counts = (table[name].to_numpy() for name in ("y", "treatment", "count"))
    return Study(X, y, treatment, true_ate, fit_arguments={"frequency": counts})


def make_tabulated_visits(rng, person_count=4000):
    """The clinic visits of 4,000 people, tabulated into about 850 rows."""
    decade, region = rng.integers(2, 9, person_count), rng.integers(0, 5, person_count)
    is_smoker = draw_bernoulli(rng, np.full(person_count, 0.35))
    treatment = draw_bernoulli(rng, expit(0.25 * (decade - 5) + 0.7 * is_smoker - 0.3))
    rate = 1 + 0.04 * decade**2 + 0.8 * is_smoker + 0.3 * (region == 2) - 0.4 * treatment
    people = pd.DataFrame({"decade": decade, "region": np.array(list("NESWC"))[region]})
    people = people.assign(smoker=is_smoker, treatment=treatment, y=rng.poisson(rate))
    return _split_frequency_table(people.value_counts(sort=False).reset_index(), -0.4)


def make_national_register(rng, person_count=30_000_000):
    """Vaccination and admission for 30 million people in 960 rows. Risks vary by cell."""
    districts = [f"district {letter}" for letter in "ABCDEFGHIJKL"]
    cells = itertools.product(range(40, 90, 5), districts, (0, 1))
    cells = pd.DataFrame(cells, columns=["age", "district", "male"])
    cell_probability = rng.dirichlet(np.full(len(cells), 4.0))
    frailty = 0.04 * (cells.age.to_numpy() - 62) + rng.normal(0, 0.25, len(cells))
    propensity = expit(0.9 * frailty + 0.2)
    risks = expit(np.add.outer([-2.6, -3.0], frailty + 0.3 * cells.male.to_numpy()))
    tables = []
    for arm, y in itertools.product((0, 1), (0, 1)):
        arm_probability = propensity if arm else 1 - propensity
        probability = cell_probability * arm_probability * (risks[arm] if y else 1 - risks[arm])
        tables.append(cells.assign(treatment=arm, y=y, count=probability))
    table = pd.concat(tables, ignore_index=True)
    table["count"] = rng.multinomial(person_count, table["count"])
    return _split_frequency_table(table, float(cell_probability @ (risks[1] - risks[0])))


def make_catastrophic_claims(rng, row_count=2000):
    """Treatment cuts the risk of a large claim from 14% to 2% for the 25% in a flood zone."""
    X = pd.DataFrame(rng.normal(size=(row_count, 3)).round(2), columns=["area", "age", "value"])
    X["flood_zone"] = draw_bernoulli(rng, np.full(row_count, 0.25))
    treatment = draw_bernoulli(rng, expit(0.4 * X.value.to_numpy()))
    in_flood_zone, mean_claim = X.flood_zone.to_numpy(), 900
    has_claim = draw_bernoulli(rng, 0.02 + 0.12 * in_flood_zone * (1 - treatment))
    y = rng.normal(100 + 8 * X.value, 10) + has_claim * rng.gamma(9, mean_claim / 9, row_count)
    effect = -0.12 * mean_claim
    return Study(X, y.round(2), treatment, 0.25 * effect, true_cate=effect * in_flood_zone)


def make_major_gifts(rng, row_count=2000):
    """A call raises the probability of a large gift by 0.2 if three conditions all hold."""
    wealth, engagement, distance, age = rng.normal(size=(4, row_count))
    is_alumnus, treatment = rng.integers(0, 2, (2, row_count))
    is_responsive = (wealth > 0) & (engagement > -0.5) & (is_alumnus == 1)
    has_gift, mean_gift = draw_bernoulli(rng, 0.01 + 0.2 * is_responsive * treatment), 1500
    y = rng.gamma(4, 10 * np.exp(0.2 * wealth)) + has_gift * rng.uniform(1000, 2000, row_count)
    X = pd.DataFrame({"wealth": wealth, "engagement": engagement, "distance": distance, "age": age})
    effect, responsive_fraction = 0.2 * mean_gift, 0.5 * norm.cdf(0.5) * 0.5
    X, true_cate = X.assign(alumnus=is_alumnus), effect * is_responsive
    return Study(X, y.round(2), treatment, responsive_fraction * effect, true_cate=true_cate)


def make_coded_blood_pressure(rng, row_count=900):
    """The outcome is 999 where it wasn't measured, which is more common in the treated arm."""
    baseline, weight = rng.normal(145, 14, row_count).round(), rng.normal(82, 13, row_count).round()
    is_diabetic = draw_bernoulli(rng, np.full(row_count, 0.3))
    treatment = draw_bernoulli(rng, expit(0.04 * (baseline - 145) + 0.5 * is_diabetic - 0.2))
    y = rng.normal(50 + 0.55 * baseline + 0.1 * weight + 4 * is_diabetic - 6 * treatment, 9).round()
    y[rng.random(row_count) < expit(-3 + 0.8 * treatment + 0.6 * is_diabetic)] = 999
    X = pd.DataFrame({"baseline": baseline, "weight": weight, "diabetic": is_diabetic})
    return Study(X, y, treatment, -6.0, declarations={"na_values": {"y": [999]}})


def make_coded_hemoglobin(rng, row_count=1000):
    """The main confounder is -9 in a random quarter of the rows."""
    hemoglobin, age = rng.normal(12.5, 1.6, row_count).round(1), rng.integers(25, 86, row_count)
    is_emergency = rng.integers(0, 2, row_count)
    treatment = draw_bernoulli(rng, expit(-0.6 * (hemoglobin - 12.5) + 0.4 * is_emergency - 0.2))
    y = rng.normal(30 - 1.4 * hemoglobin + 0.04 * age + is_emergency - treatment, 2).round(1)
    hemoglobin[rng.random(row_count) < 0.25] = -9
    X = pd.DataFrame({"hemoglobin": hemoglobin, "age": age, "emergency": is_emergency})
    return Study(X, y, treatment, -1.0, declarations={"na_values": {"hemoglobin": [-9]}})


def _make_coded_strata(rng, name, codes, stratum_probabilities, row_count):
    """An unobserved attribute of each stratum confounds the treatment, whose effect is 2."""
    stratum = rng.choice(len(codes), row_count, p=stratum_probabilities)
    confounder = rng.normal(size=len(codes))[stratum]
    score, is_female = rng.normal(50, 10, row_count).round(), rng.integers(0, 2, row_count)
    treatment = draw_bernoulli(rng, expit(0.8 * confounder + 0.03 * (score - 50)))
    y = rng.normal(20 + 0.6 * score + is_female + 5 * confounder + 2 * treatment, 6).round(1)
    X = pd.DataFrame({"score": score, "female": is_female, name: codes[stratum]})
    return Study(X, y, treatment, 2.0)


def make_sparse_postcodes(rng):
    """Seventy five-digit codes, for strata of unequal sizes."""
    codes = rng.choice(np.arange(10_000, 99_000), 70, replace=False)
    return _make_coded_strata(rng, "area", codes, rng.dirichlet(np.full(70, 3.0)), 1200)


def make_consecutive_schools(rng):
    """Codes from 1 to 45, which have the type and range of a count."""
    return _make_coded_strata(rng, "unit", np.arange(1, 46), None, 900)


def _make_trial_with_missing_covariate(rng, compute_missing_log_odds, row_count=1000):
    """`compute_missing_log_odds(standardized_y, treatment)` sets where `mobility` is missing."""
    mobility, age = rng.normal(60, 12, row_count).round(), rng.integers(40, 86, row_count)
    has_surgery, treatment = rng.integers(0, 2, (2, row_count))
    y = rng.normal(35 + 0.4 * mobility - 0.15 * age - 3 * has_surgery + 6 * treatment, 9).round(1)
    log_odds = compute_missing_log_odds((y - 51) / 11, treatment)
    mobility[rng.random(row_count) < expit(log_odds)] = np.nan
    X = pd.DataFrame({"mobility": mobility, "age": age, "surgery": has_surgery})
    return Study(X, y, treatment, 6.0, fit_arguments={"propensity": 0.5})


def make_missing_by_outcome(rng):
    """A baseline form is collected at follow-up, which patients with poor outcomes miss."""
    return _make_trial_with_missing_covariate(rng, lambda y, treatment: -1.2 - 2 * y)


def make_missing_by_arm_and_outcome(rng):
    """The same, mostly in the control arm."""
    return _make_trial_with_missing_covariate(
        rng, lambda y, treatment: -0.4 - 1.4 * treatment - (1.8 - 1.2 * treatment) * y
    )


KINDS = {
    "identical rows": (make_prescription_costs, make_address_join),
    "frequencies": (make_tabulated_visits, make_national_register),
    "tail effects": (make_catastrophic_claims, make_major_gifts),
    "missing-value codes": (make_coded_blood_pressure, make_coded_hemoglobin),
    "category codes": (make_sparse_postcodes, make_consecutive_schools),
    "post-treatment missingness": (make_missing_by_outcome, make_missing_by_arm_and_outcome),
}
# Maps each design's name to its kind and its function.
DESIGNS = {
    design.__name__.removeprefix("make_"): (kind, design)
    for kind, designs in KINDS.items()
    for design in designs
}


def draw_study(name: str, draw: int) -> Study:
    return DESIGNS[name][1](create_generator(name, draw))
