"""Multi-arm studies, trials, declarations about the data, and the commands' messages."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import nnci
from nnci.cate.column_names import get_interval_names, get_prediction_names
from nnci.cli import options
from nnci.networks import backend
from tests.report.factories import make_trial, use_linear_learners

ROLES = ("--treatment", "drug", "--outcome", "recovery", "--control", "b")
FEATURES = ("features", "in.csv", *ROLES, "--covariates", "age,noise", "--k", 1)
ESTIMATE = ("estimate", "in.csv", *ROLES, "--covariates", "age,noise", "--out", "out", "--quiet")
OUT = ("--out", "out", "--threads", 1)


@pytest.fixture(autouse=True)
def _use_linear_recipe():
    with use_linear_learners():
        yield


def write_trial(effects=(0, 1, 2), **columns):
    table = pd.concat(make_trial(300, effects=effects), axis=1).assign(**columns)
    table.to_csv("in.csv", index=False)
    return table


def read_summary():
    return json.loads(Path("out/summary.json").read_text())


def test_estimate_and_predict_have_columns_for_each_arm(command):
    table = write_trial(recovery=lambda table: table.recovery.mask(table.index < 9))
    result = command("estimate", "in.csv", *ROLES, "--covariates", "age", "--drop-missing", *OUT)
    assert "the control first: 'b', 'a', 'c'" in result.err
    model, effects = nnci.load("out/model.nnci"), pd.read_csv("out/effects.csv")
    names = get_prediction_names(model.data_)
    assert list(effects) == ["row", *names, "used_in_fit", *get_interval_names(model.data_)]
    assert_allclose(effects.effect_c[9:], model.effect(arm="c"))
    assert_allclose(effects.effect_a[:9], model.effect(table[:9], arm="a"))
    predicted = pd.read_csv(io.StringIO(command("predict", "out", "in.csv").out))
    pd.testing.assert_frame_equal(predicted, effects.drop(columns="used_in_fit"))
    error = command("predict", "out", "in.csv", "--id", "effect_c", status=1).err
    assert "its own column 'effect_c'" in error


def test_trial_needs_no_covariates(command):
    table = write_trial(recovery=lambda table: table.recovery.mask(table.index < 9))
    command("estimate", "in.csv", *ROLES, "--randomized", "--drop-missing", *OUT)
    means = table.groupby("drug").recovery.mean()
    actual = read_summary()["comparisons"]["c"]["ate"]["value"]
    assert actual == pytest.approx(means["c"] - means["b"], abs=0.01)
    table[:7].to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(command("predict", "out", "new.csv").out))
    assert predicted.effect_c.tolist() == pytest.approx([actual] * 7, abs=0.05)


@pytest.mark.parametrize(
    ("effects", "columns", "name"),
    [((0, 1), "p", "propensity"), ((0, 1, 2), "q,p,q", "propensity_a")],
)
def test_propensity_columns_are_used_and_are_not_covariates(command, effects, columns, name):
    p = 1 / len(effects) + np.resize([-0.02, 0.02], 300)
    write_trial(effects, p=p, q=(1 - p) / 2, recovery=lambda t: t.recovery.mask(t.index < 9))
    arguments = ("--propensity", columns, "--all-but", "q", "--drop-missing")
    command("estimate", "in.csv", *ROLES, *arguments, *OUT)
    assert read_summary()["settings"]["covariates"] == ["age", "noise"]
    assert_allclose(pd.read_csv("out/effects.csv")[name], p)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*ROLES[:4], "--randomized"), "--control"),
        ((*ROLES, "--propensity", "age"), "in the order 'b', 'a', 'c', but it names 1"),
        ((*ROLES, "--propensity", "age", "--randomized"), "not both"),
        ((*ROLES, "--propensity", "recovery"), "is the outcome"),
        ((*ROLES, "--randomized", "--covariates", "age", "--all-but", ""), "State the covariates"),
    ],
)
def test_invalid_design_options_are_rejected(command, arguments, message):
    write_trial()
    assert message in command("estimate", "in.csv", *arguments, *OUT, status=1).err


def test_covariate_shift_is_checked_for_new_rows_but_not_excluded_rows(command):
    table = write_trial(sex=[9, *np.resize([1, 2], 299)], drug=lambda t: t.drug.mask(t.index < 1))
    result = command(
        "estimate", "in.csv", *ROLES, "--covariates", "age,sex", "--drop-missing", *OUT
    )
    assert "Warning" not in result.err
    assert pd.read_csv("out/effects.csv").notna().all(axis=None)
    assert "'sex' had only the values" in command("predict", "out", "in.csv", status=1).err
    table[1:].assign(age=-99).to_csv("new.csv", index=False)
    assert "Warning: Covariate 'age' is outside" in command("predict", "out", "new.csv").err


@pytest.mark.filterwarnings("always")
def test_warning_is_printed_once(command):
    write_trial(region=np.resize(["North", "north", "south"], 300))
    result = command("estimate", "in.csv", *ROLES, "--covariates", "age,region", *OUT)
    assert result.err.count("Warning: ") == 1


def test_label_of_small_arm_is_suppressed_in_settings(command):
    write_trial(drug=["leeches"] * 3 + ["usual"] * 297)
    command("estimate", "in.csv", *ROLES[:4], "--treated", "leeches", "--randomized", *OUT)
    assert "leeches" not in json.dumps(read_summary())


def test_training_failure_prints_one_line_but_internal_error_propagates(command, monkeypatch):
    write_trial()
    arguments = ("estimate", "in.csv", *ROLES, "--covariates", "age", "--quiet", *OUT)
    monkeypatch.setattr(backend, "_training_process", -1)
    assert command(*arguments, status=1).err.startswith("Error: This process was forked")

    def raise_failure(*_):
        raise failure

    monkeypatch.setattr("nnci.estimators.fitting.fit_model", raise_failure)
    failure = FloatingPointError("No finite result.")
    assert command(*arguments, status=1).err == "Error: No finite result.\n"
    failure = RuntimeError("A bug.")
    with pytest.raises(RuntimeError, match="A bug"):
        command(*arguments)


def run_features(command, *arguments):
    out = command(*FEATURES, *arguments).out
    return pd.read_csv(io.StringIO(out)).filter(like="neighbor_outcome_")


def test_features_have_a_column_for_each_arm_despite_an_outlier(command):
    table = write_trial(age=lambda table: table.age.mask(table.index == 0, 1e7))[1:]
    actual = run_features(command)[1:]
    assert list(actual) == [f"neighbor_outcome_{arm}" for arm in "bac"]
    x = (table[["age", "noise"]] / table[["age", "noise"]].std()).to_numpy()
    distance = np.linalg.norm(x[:, None] - x, axis=2) + np.diag(np.full(len(x), np.inf))
    for arm in "abc":
        nearest = np.where(table.drug == arm, distance, np.inf).argmin(axis=1)
        expected = table.recovery.to_numpy()[nearest]
        assert np.isclose(actual[f"neighbor_outcome_{arm}"], expected).mean() > 0.98


@pytest.mark.filterwarnings("always::nnci.exceptions.DuplicateRowsWarning")
def test_duplicate_is_not_a_neighbor_of_its_first_occurrence(command):
    table, once = write_trial(patient=range(300)), run_features(command)
    doubled = pd.concat([table, table]).assign(stay=range(600))
    doubled.to_csv("in.csv", index=False)
    assert "--duplicates drop" in command(*FEATURES, status=1).err
    for declaration in (("--duplicates", "drop"), ("--id", "patient")):
        assert_allclose(run_features(command, *declaration), pd.concat([once, once]))
    for declaration in (("--duplicates", "keep"), ("--id", "stay")):
        is_control = (doubled.drug == "b").to_numpy()
        actual = run_features(command, *declaration).neighbor_outcome_b[is_control]
        assert_allclose(actual, doubled.recovery[is_control])


@pytest.mark.filterwarnings("always::nnci.exceptions.DuplicateRowsWarning")
def test_repeated_id_gives_the_estimate_of_the_original_table(command):
    table = write_trial(patient=range(300))
    command(*ESTIMATE)
    expected = read_summary()["comparisons"]["c"]["ate"]
    pd.concat([table, table[:150]]).to_csv("in.csv", index=False)
    result = command(*ESTIMATE, "--id", "patient", "--overwrite")
    assert result.err.count("Warning: 150 of the 450 rows") == 1
    actual = read_summary()["comparisons"]["c"]["ate"]
    for key in ("value", "std_error"):
        assert actual[key] == pytest.approx(expected[key])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["-99"], [-99]),
        (["recovery=-99,-98", "age="], {"recovery": [-99, -98], "age": []}),
        (["-99", "noise="], {"noise": [], "recovery": [-99]}),
    ],
)
def test_na_values_reach_the_saved_model(command, values, expected):
    write_trial(recovery=lambda table: table.recovery.mask(table.index < 20, -99))
    assert "--na-values" in command(*ESTIMATE, status=1).err
    command(*ESTIMATE, *(part for value in values for part in ("--na-values", value)))
    model = nnci.load("out/model.nnci")
    assert model.na_values == expected
    assert np.isnan(model.cross_fit().y).sum() == 20


def test_pretreatment_keeps_a_separating_covariate(command):
    write_trial(noise=lambda table: table.recovery.round())
    assert "--pretreatment noise" in command(*FEATURES, status=1).err
    command(*ESTIMATE, "--pretreatment", "noise")
    assert read_summary()["settings"]["pretreatment"] == ["noise"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--na-values", "age=unknown"), "--na-values age=unknown"),
        (("--pretreatment", "drug"), "--pretreatment names 'drug'"),
        (("--duplicates", "merge"), "--duplicates"),
        (("--frequency", "age"), "'age' is the frequency"),
        (("--frequency", "share"), "frequency ('share') must be a non-negative whole number"),
    ],
)
def test_invalid_declaration_is_rejected(command, arguments, message):
    write_trial(share=0.5)
    assert message in command(*ESTIMATE, *arguments, status=1).err


def test_repeated_single_column_option_is_rejected():
    app = typer.Typer()

    @app.command(cls=options.SingleColumnCommand)
    def print_columns(outcome: options.Outcome, covariates: options.Covariates = None):
        print(outcome, covariates)

    accepted = CliRunner().invoke(app, "--outcome a --covariates b --covariates c")
    assert accepted.output == "a ['b', 'c']\n"
    rejected = CliRunner().invoke(app, "--outcome a --outcome=b")
    assert rejected.exit_code == 2
    assert "occurs 2 times" in rejected.output


def test_features_reject_high_cardinality_covariate(command):
    write_trial(clinic=[f"c{i % 250}" for i in range(300)])
    error = command("features", "in.csv", *ROLES, "--covariates", "age,clinic", status=1).err
    assert "'clinic' has 250 categories" in error and "remove it" in error


@pytest.mark.parametrize(
    ("file", "treatment", "control", "outcome", "covariates", "design"),
    [
        ("actg175", "arms", "0", "cd420", "age,wtkg,karnof,cd40,cd80,str2", ["--randomized"]),
        ("cattaneo2", "msmoke", "0 daily", "bweight", "mage,medu,mmarried,fbaby,mrace", []),
    ],
)
def test_public_study_agrees_with_linear_regression(
    data_home, command, file, treatment, control, outcome, covariates, design
):
    path = data_home / "studies" / f"{file}.csv.gz"
    if not path.exists():
        pytest.skip(f"{path.name} is not among the public data sets")
    roles = ("--treatment", treatment, "--control", control, "--outcome", outcome)
    command("estimate", path, *roles, "--covariates", covariates, *design, *OUT)
    table = pd.read_csv(path, dtype={treatment: str})
    x = pd.get_dummies(table[covariates.split(",")], drop_first=True, dtype=float).assign(one=1)
    means = {
        arm: x.mean() @ np.linalg.lstsq(x.loc[rows.index], rows[outcome])[0]
        for arm, rows in table.groupby(treatment)
    }
    comparisons = read_summary()["comparisons"]
    assert {control, *comparisons} == set(means)
    for arm, actual in comparisons.items():
        ate = actual["ate"]
        assert ate["value"] == pytest.approx(means[arm] - means[control], abs=ate["std_error"])
