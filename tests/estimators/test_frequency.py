"""`frequency=`: each row represents that many independent units. No test needs TensorFlow."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import nnci
from nnci.exceptions import InputError
from tests.estimators.studies import fit_stacked
from tests.nuisance.helpers import use_linear_learners

UNIT_COUNT = 50_000_000
VARIANTS = ("weights", "groups", "strata", "missing outcomes", "zero counts")


def make_small_table(variant=None):
    """Return 120 rows with frequencies of at most 4."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=120), "b": rng.normal(size=120)})
    table["treatment"] = (rng.random(120) < expit(table.a / 2)).astype(int)
    table["y"] = table.a + table.treatment * (1 + table.b) + rng.normal(size=120)
    table["frequency"] = rng.integers(0 if variant == "zero counts" else 1, 5, 120)
    if variant == "weights":
        table["sample_weight"] = rng.uniform(0.5, 2, 120)
    if variant == "groups":
        table["groups"] = rng.integers(40, size=120)
    if variant == "strata":
        table["clinic"] = [f"c{code}" for code in rng.integers(12, size=120)]
    if variant == "missing outcomes":
        table["y"] = table.y.mask(rng.random(120) < expit(table.b - 1.2))
    return table


def make_large_table(variant=None, base_log_odds=-1.0):
    """Return the 100 combinations of two covariates, the treatment and a binary outcome.

    Neither the risks nor the propensities are additive in the covariates.
    """
    rng, names = np.random.default_rng(1), ["a", "b", "treatment", "y"]
    table = pd.DataFrame(product(range(5), range(5), (0, 1), (0, 1)), columns=names)
    cell = (5 * table.a + table.b).to_numpy()
    cell_proportion = rng.dirichlet(np.full(25, 10))[cell]
    propensity = expit(0.3 * (table.a - 2) + rng.normal(0, 0.4, 25)[cell])
    log_odds = 0.3 * table.a + 0.2 * table.treatment * (table.b - 1)
    risk = expit(base_log_odds + log_odds + rng.normal(0, 0.3, (25, 2))[cell, table.treatment])
    probability = cell_proportion * np.where(table.treatment, propensity, 1 - propensity)
    probability *= np.where(table.y, risk, 1 - risk)
    table["frequency"] = rng.multinomial(UNIT_COUNT, probability / probability.sum())
    if variant == "weights":
        table["sample_weight"] = 1 + table.b / 2
    if variant == "groups":
        table["groups"] = cell
    if variant == "strata":
        table["clinic"] = pd.Categorical(cell)
        table["groups"] = cell
    if variant in ("missing outcomes", "dropout in one cell"):
        dropout = expit(table.treatment * (table.b - 2) / 2 - 1)
        if variant == "dropout in one cell":
            dropout = 0.25 * (cell == 7) * table.treatment
        missing = table.assign(y=np.nan, frequency=rng.binomial(table.frequency, dropout))
        table["frequency"] -= missing.frequency
        table = pd.concat([table, missing[missing.frequency > 0]], ignore_index=True)
    if variant == "zero counts":
        table.loc[cell == 12, "frequency"] = 0
    return table


def fit_table(table, **parameters):
    fit_arguments = dict(table.filter(["sample_weight", "groups", "frequency"]).items())
    X = table.filter(["a", "b", "clinic"])
    return fit_stacked(X, table.y, table.treatment, fit_arguments, drop_missing=True, **parameters)


def expand_table(table):
    return table.loc[table.index.repeat(table.pop("frequency"))].reset_index(drop=True)


def compute_standardized_effect(table):
    """Return the saturated model's ATE, its standard error, and each row's CATE."""
    table = table[table.frequency > 0]
    sample_weight = table.get("sample_weight", 1)
    weight, cell = sample_weight * table.frequency, [table.a, table.b]

    def sum_in_cell(values):
        return values.groupby(cell).transform("sum")

    effect = residual_terms = 0
    for arm, sign in ((1, 1), (0, -1)):
        in_arm = (table.treatment == arm) & table.y.notna()
        arm_weight = sum_in_cell(weight * in_arm)
        risk = sum_in_cell(weight * in_arm * table.y.fillna(0)) / arm_weight
        effect += sign * risk
        residual_terms += (
            sign * in_arm * (table.y - risk).fillna(0) * sum_in_cell(weight) / arm_weight
        )
    ate = np.average(effect, weights=weight)
    influence = sample_weight * (effect - ate + residual_terms) / weight.sum()
    if "groups" in table:
        cluster_totals = (table.frequency * influence).groupby(table.groups).sum()
        return ate, np.sqrt(len(cluster_totals) * cluster_totals.var()), effect
    return ate, np.sqrt(np.sum(table.frequency * influence**2)), effect


@cache
def get_large_fit(variant):
    table = make_large_table(variant)
    return table, fit_table(table)


def assert_equals_expanded_fit(table):
    model, expanded = fit_table(table), fit_table(expand_table(table.copy()), duplicates="keep")
    for population in ("all", "treated", "overlap"):
        actual, expected = model.ate(population), expanded.ate(population)
        assert_allclose([actual.value, *actual.interval], [expected.value, *expected.interval])
    new_rows = table.assign(a=table.a / 2).filter(["a", "b", "clinic"])
    actual, expected = model.predictions(new_rows), expanded.predictions(new_rows)
    assert_allclose([*actual.values()], [*expected.values()], atol=1e-9)


def test_small_total_gives_the_fit_of_the_expanded_table():
    assert_equals_expanded_fit(make_small_table())


@pytest.mark.parametrize("variant", VARIANTS)
def test_small_total_gives_the_expanded_tables_fit_in_every_design(variant):
    with use_linear_learners():
        assert_equals_expanded_fit(make_small_table(variant))


@pytest.mark.parametrize(
    "variant",
    [
        None,
        *(
            pytest.param(variant, marks=pytest.mark.recovery)
            for variant in ("weights", "dropout in one cell", "zero counts", "missing outcomes")
        ),
    ],
)
def test_large_total_gives_the_standardized_effect_and_its_standard_error(variant):
    table, model = get_large_fit(variant)
    expected, std_error, _ = compute_standardized_effect(table)
    ate = model.ate()
    assert ate.value == pytest.approx(expected, abs=0.3 * std_error)
    assert ate.std_error == pytest.approx(std_error, rel=0.03)
    assert np.ptp(ate.interval) < 1.1 * 2 * 1.96 * std_error
    assert len(model.cross_fit().y) < 3000


@pytest.mark.recovery
def test_large_total_with_groups_gives_the_cluster_robust_standard_error():
    table, model = get_large_fit("groups")
    expected, std_error, _ = compute_standardized_effect(table)
    ate = model.ate()
    assert ate.value == pytest.approx(expected, abs=0.5 * std_error)
    assert ate.std_error == pytest.approx(std_error, rel=0.3)
    cross_fit = model.cross_fit()
    assert pd.Series(cross_fit.fold).groupby(cross_fit.groups).nunique().max() == 1


@pytest.mark.recovery
def test_large_total_with_fixed_effects_gives_the_standardized_effect():
    table, model = get_large_fit("strata")
    expected, std_error, _ = compute_standardized_effect(table.drop(columns="groups"))
    assert [c.name for c in model.fitted_.adjustment.stratum_covariates] == ["clinic"]
    # The fit's own standard error is cluster-robust, and about 200 times this one.
    assert model.ate().value == pytest.approx(expected, abs=std_error)


def test_large_total_gives_accurate_cates_and_covers_each_cell():
    table, model = get_large_fit(None)
    effect = compute_standardized_effect(table)[2]
    assert np.abs(model.effect() - effect).mean() < 0.1 * effect.std()
    low, high = model.effect_interval()
    assert np.mean((low <= effect) & (effect <= high)) > 0.9


@pytest.mark.recovery
def test_large_total_keeps_the_effect_on_a_rare_event():
    table = make_large_table(base_log_odds=-9)
    model, (expected, std_error, effect) = fit_table(table), compute_standardized_effect(table)
    assert model.ate().value == pytest.approx(expected, abs=0.3 * std_error)
    assert model.ate().std_error == pytest.approx(std_error, rel=0.05)
    mean_effect = np.average(model.effect(), weights=table.frequency)
    assert mean_effect == pytest.approx(expected, abs=2 * std_error)
    assert np.corrcoef(model.effect(), effect)[0, 1] > 0.7


@pytest.fixture(scope="module", params=["small", "large"])
def table_and_model(request):
    if request.param == "large":
        return get_large_fit(None)
    table = make_small_table("zero counts")
    return table, fit_table(table)


def test_predictions_have_one_row_for_each_input_row(table_and_model):
    table, model = table_and_model
    assert {len(column) for column in model.predictions().values()} == {len(table)}
    assert_array_equal(model.effect(table[["a", "b"]]), model.effect())
    assert model.neighbors().row.max() < len(table)


def test_row_scores_are_weighted_by_frequency_and_average_to_the_ate(table_and_model):
    table, model = table_and_model
    scores = model.row_scores()
    assert scores.index.equals(table.index)
    assert_allclose(scores.weight, table.frequency)
    differences = (scores.score_1 - scores.score_0).fillna(0)
    assert np.average(differences, weights=scores.weight) == pytest.approx(model.ate().value)


def test_subgroups_take_one_label_for_each_input_row_and_count_units(table_and_model):
    table, model = table_and_model
    labels = table.b > table.b.median()
    subgroups = model.subgroup_effects(labels)
    counts = {label: subgroup.n_rows for label, subgroup in subgroups.items()}
    assert counts == table.frequency.groupby(labels).sum().to_dict()
    assert sum(s.n_rows for s in model.subgroup_effects("b").values()) == table.frequency.sum()


@pytest.mark.filterwarnings("ignore::nnci.exceptions.CovariateShiftWarning")
def test_policy_assigns_input_rows_and_counts_units(table_and_model):
    table, model = table_and_model
    policy = model.policy(depth=1)
    assignment = policy.assign()
    assert len(assignment) == len(table)
    assert policy.n_rows == table.frequency.sum()
    assert policy.counts[1] == table.frequency[assignment == 1].sum()
    gain = model.policy_value(np.ones(len(table), int), versus=0)
    assert gain.value == pytest.approx(model.ate().value)


def test_saved_model_keeps_the_frequencies(table_and_model, tmp_path):
    table, model = table_and_model
    model.save(tmp_path / "model.nnci")
    loaded = nnci.load(tmp_path / "model.nnci")
    assert loaded.ate() == model.ate()
    assert_array_equal(loaded.effect(), model.effect())
    assert_allclose(loaded.row_scores().weight, table.frequency)
    assert_array_equal(loaded.data_.weights, table.frequency)


def test_training_data_keeps_a_frequency_of_zero():
    table = make_small_table("zero counts")
    with use_linear_learners():
        assert_array_equal(fit_table(table).data_.frequency, table.frequency)


@pytest.mark.parametrize("value", [-1, 1.5, np.nan, np.inf])
def test_invalid_frequency_raises(value):
    table = make_small_table()
    with pytest.raises(InputError, match="frequency"):
        fit_table(table.assign(frequency=np.where(table.index == 3, value, table.frequency)))
