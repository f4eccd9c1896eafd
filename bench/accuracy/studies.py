"""Simulated studies with strata, missing values, duplicates or unbalanced arms.

Each design maps a random generator to a ``Study``. Its reference is the oracle regression: least
squares on the complete cases, with the true functional form.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit


@dataclass
class Study:
    """The arguments of a fit, the true ATE, and the inputs of the oracle regression.

    ``true_terms`` holds the regressors of the true outcome model, and ``modifier`` the centred
    effect modifier, if any. The regression uses the rows in ``oracle_mask``. ``parameters`` is
    passed to the estimator's constructor, and ``fit_arguments`` to ``fit``.
    """

    X: Any
    y: np.ndarray
    treatment: np.ndarray
    effect: float
    true_terms: np.ndarray
    oracle_mask: Any = Ellipsis
    modifier: np.ndarray | None = None
    stratum: np.ndarray | None = None
    fit_arguments: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)

    def compute_oracle_width(self) -> float:
        """Return the width of the oracle's 95% interval, with fixed effects and any clusters."""
        t, mask = self.treatment.astype(float), self.oracle_mask
        interactions = [] if self.modifier is None else [t * self.modifier]
        table = pd.DataFrame(np.column_stack([self.y, t, self.true_terms, *interactions])[mask])
        stratum = np.zeros(len(table)) if self.stratum is None else self.stratum[mask]
        table -= table.groupby(stratum).transform("mean")
        y, x = table[0].to_numpy(), table.iloc[:, 1:].to_numpy()
        pseudoinverse = np.linalg.pinv(x)
        influence = pseudoinverse[0] * (y - x @ (pseudoinverse @ y))
        if (groups := self.fit_arguments.get("groups")) is not None:
            influence = pd.Series(influence).groupby(groups[mask]).sum().to_numpy()
            degrees_of_freedom = len(influence) - 1
        else:
            degrees_of_freedom = len(y) - x.shape[1] - len(set(stratum))
        variance = np.sum(influence**2) * len(influence) / degrees_of_freedom
        if self.modifier is not None:  # Add the sampling variance of the modifier's mean.
            variance += (pseudoinverse[-1] @ y) ** 2 * self.modifier.var() / len(t)
        return 2 * stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance)


def _make_stratified_study(rng, stratum, *, selection=1.0, is_clustered=True, groups=None):
    n, confounder = len(stratum), rng.normal(size=stratum.max() + 1)[stratum]
    x = rng.normal(size=(n, 3)) + 0.5 * confounder[:, None] * [1, 0, 0]
    t = rng.random(n) < expit(selection * confounder + 0.5 * x[:, 0] - 0.3 * x[:, 1])
    terms = np.column_stack([x[:, 0], np.sin(2 * x[:, 1])])
    y = 2 * confounder + terms.sum(axis=1) + 0.5 * t + rng.normal(size=n)
    X = pd.DataFrame(x).assign(site=pd.Categorical(stratum))
    fit_arguments = {"groups": stratum if groups is None else groups} if is_clustered else {}
    return Study(X, y, t, 0.5, terms, stratum=stratum, fit_arguments=fit_arguments)


def make_few_large_strata(rng):
    return _make_stratified_study(rng, rng.integers(0, 8, 800), selection=0.7)


def make_pairs(rng):
    return _make_stratified_study(rng, np.arange(1600) // 2, is_clustered=False)


def make_visits(rng):
    return _make_stratified_study(rng, np.repeat(np.arange(300), rng.integers(1, 6, 300)))


def make_classes_in_schools(rng):
    stratum = np.arange(960) // 12
    return _make_stratified_study(rng, stratum, groups=stratum // 4)


def _make_missing_confounder(rng, missing_probability, *, confounds_if_missing=True, n=800):
    """``missing_probability(x, t)`` gives each row's probability that column 0 is missing."""
    x = rng.normal(size=(n, 4))
    x[:, 0] = 0.9 * x[:, 0] + 0.4 * x[:, 1]
    treatment_uniform, missing_uniform = rng.random(n), rng.random(n)
    is_confounded = confounds_if_missing | (missing_uniform >= missing_probability(x, 0))
    t = treatment_uniform < expit(x[:, 0] * is_confounded - 0.3 * x[:, 1])
    is_missing = missing_uniform < missing_probability(x, t)
    terms = np.column_stack([x[:, 0], np.abs(x[:, 1])])
    y = terms @ [2, 1] + t + rng.normal(size=n)
    x[is_missing, 0] = np.nan
    return Study(x, y, t, 1, terms, oracle_mask=~is_missing)


def make_missing_completely_at_random(rng):
    return _make_missing_confounder(rng, lambda x, t: 0.25)


def make_missing_by_arm_and_covariate(rng):
    return _make_missing_confounder(rng, lambda x, t: expit(1.2 * t + 0.7 * x[:, 2] - 1.8))


def make_confounding_only_if_observed(rng):
    """Low values are missing more often, and only observed values affect the treatment."""
    return _make_missing_confounder(
        rng, lambda x, t: expit(-1 - x[:, 0]), confounds_if_missing=False
    )


def make_missing_in_an_interaction(rng, n=1000):
    x = rng.normal(size=(n, 3))
    product, is_missing = x[:, 0] * x[:, 1], rng.random(n) < 0.2
    t = rng.random(n) < expit(product.clip(-2, 2))
    x[is_missing, 0] = np.nan
    return Study(x, 1.5 * product + t + rng.normal(size=n), t, 1, product, oracle_mask=~is_missing)


def _make_wide_study(rng, confounder_count, n=1200):
    """Each of 30 columns is missing in a sixth of the rows, so about five rows are complete."""
    x = rng.normal(size=(n, 30))
    confounders = x[:, :confounder_count]
    score = confounders.sum(axis=1) / np.sqrt(confounder_count)
    t = rng.random(n) < expit(score)
    y = 2 * score + t + rng.normal(size=n)
    is_missing = rng.random(x.shape) < 1 / 6
    is_complete = ~is_missing[:, :confounder_count].any(axis=1)
    return Study(np.where(is_missing, np.nan, x), y, t, 1, confounders, oracle_mask=is_complete)


def make_wide_with_four_confounders(rng):
    return _make_wide_study(rng, 4)


def make_wide_with_twelve_confounders(rng):
    return _make_wide_study(rng, 12)


def _make_attrition(rng, selection, observation_log_odds, *, effect_slope, n=1000):
    x = rng.normal(size=(n, 4))
    t = rng.random(n) < expit(selection * x[:, 1])
    terms = np.column_stack([x[:, 0], x[:, 1], x[:, 2] ** 2])
    y = terms @ [1, 1, 0.5] + t * (1 + effect_slope * x[:, 0]) + rng.normal(size=n)
    is_observed = rng.random(n) < expit(observation_log_odds(x, t))
    modifier = x[:, 0] - x[:, 0].mean() if effect_slope else None
    y = np.where(is_observed, y, np.nan)
    return Study(x, y, t, 1, terms, oracle_mask=is_observed, modifier=modifier)


def make_attrition_by_effect_modifier(rng):
    return _make_attrition(rng, 0, lambda x, t: 0.8 - x[:, 0], effect_slope=1)


def make_attrition_in_one_arm(rng):
    return _make_attrition(
        rng, 0.6, lambda x, t: 2 - t * (1 + x[:, 0] + 0.4 * x[:, 2] ** 2), effect_slope=0
    )


def _make_complete_study(
    rng, n, selection=0.6, *, treated_fraction=0.5, is_discrete=False, declares_propensity=False
):
    x = (rng.random((n, 5)) < 0.4).astype(float) if is_discrete else rng.normal(size=(n, 6))
    intercept = np.log(treated_fraction / (1 - treated_fraction))
    propensity = expit(selection * (x[:, 0] - x[:, 1]) + intercept)
    t = rng.random(n) < propensity
    terms = np.column_stack([x[:, 0], x[:, 1], x[:, 2] * x[:, 3]])
    y = terms @ [1, -1, 0.5] + t + rng.normal(size=n)
    fit_arguments = {"propensity": propensity} if declares_propensity else {}
    return Study(x, y, t, 1, terms, fit_arguments=fit_arguments)


def _duplicate_rows(study, repeat_counts):
    rows = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
    arrays = {name: getattr(study, name)[rows] for name in ("X", "y", "treatment", "true_terms")}
    is_first_occurrence = np.append(True, np.diff(rows) > 0)
    return replace(
        study, **arrays, oracle_mask=is_first_occurrence, parameters={"duplicates": "drop"}
    )


def make_every_row_twice(rng):
    return _duplicate_rows(_make_complete_study(rng, 500), np.full(500, 2))


def make_uneven_join(rng):
    study = _make_complete_study(rng, 500, is_discrete=True)
    return _duplicate_rows(study, 1 + rng.poisson(0.8, 500))


def make_constant_effect_in_a_trial(rng):
    return _make_complete_study(rng, 800, selection=0)


def make_constant_effect_confounded(rng):
    return _make_complete_study(rng, 800)


def make_one_percent_holdout(rng):
    return _make_complete_study(rng, 4000, selection=0, treated_fraction=0.99)


def make_declared_propensity(rng):
    return _make_complete_study(
        rng, 800, selection=0.4, treated_fraction=0.15, declares_propensity=True
    )


KINDS = {
    "fixed effects": (make_few_large_strata, make_pairs, make_visits, make_classes_in_schools),
    "missing covariates": (
        make_missing_completely_at_random,
        make_missing_by_arm_and_covariate,
        make_confounding_only_if_observed,
        make_missing_in_an_interaction,
        make_wide_with_four_confounders,
        make_wide_with_twelve_confounders,
    ),
    "missing outcomes": (make_attrition_by_effect_modifier, make_attrition_in_one_arm),
    "duplicates": (make_every_row_twice, make_uneven_join),
    "complete data": (make_constant_effect_in_a_trial, make_constant_effect_confounded),
    "trials": (make_one_percent_holdout, make_declared_propensity),
}
