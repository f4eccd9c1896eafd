import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nnci
from nnci.io import open_result_directory
from nnci.neighbors import build_info

ROLES = ("--treatment", "arm", "--outcome", "score", "--treated", "drug", "--drop-missing")
COVARIATES = ["age", "region", "site"]
STUDY = (*ROLES, "--covariates", "age, region", "--covariates", "site", "--categorical", "site")
SHORT_TRAINING = ("--epochs", "3", "--folds", "2")
STACKED = ("--model", "stacked", "--folds", "2")
RESULT_FILES = {
    "baseline.csv",
    "effects.csv",
    "scores.csv",
    "model.nnci",
    "report.html",
    "summary.json",
}


def make_table(row_count=240):
    rng = np.random.default_rng(0)
    age = rng.normal(50, 10, row_count).round(2)
    is_treated = age / 20 + rng.logistic(size=row_count) > 2.5
    table = pd.DataFrame(
        {
            "id": ["=1+1", *(f"{i:04}" for i in range(1, row_count))],
            "age": age,
            "region": rng.choice(["<b>north</b>", "south, far", "east"], row_count),
            "site": rng.integers(1, 4, row_count),
            "arm": np.where(is_treated, "drug", "usual"),
            "score": age / 10 + 2 * is_treated + rng.normal(size=row_count),
        }
    )
    table.loc[3, "score"] = table.loc[5, "age"] = np.nan
    return table


def read_csv(source):
    return pd.read_csv(source, dtype={"id": str})


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def run_subprocess(*arguments, env, python_options=()):
    program = [sys.executable, *python_options, "-m", "nnci.cli"]
    return subprocess.run([*program, *arguments], capture_output=True, text=True, env=env)


def run_with_import_log(*arguments):
    """Run ``nnci`` in a subprocess that lists every imported module on stderr."""
    env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    return run_subprocess(*arguments, env=env, python_options=("-X", "importtime"))


@pytest.fixture(scope="module")
def input_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "study.csv"
    make_table().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def completed_run(input_path):
    """Run ``nnci estimate`` once with the default model, in a subprocess."""
    directory = input_path.parent / "result"
    arguments = ["estimate", input_path, *STUDY, *SHORT_TRAINING, "--id", "id", "--out", directory]
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    process = run_subprocess(*arguments, env=env)
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(directory=directory, process=process)


def test_estimate_writes_consistent_files(completed_run):
    directory = completed_run.directory
    assert {path.name for path in directory.iterdir()} == RESULT_FILES
    summary = read_summary(directory)
    model = nnci.load(directory / "model.nnci")
    assert summary["ate"]["value"] == model.ate().value
    assert abs(summary["ate"]["value"] - 2) < 4 * summary["ate"]["std_error"]
    assert summary["seed"] == 0 and summary["versions"]["nnci"] == nnci.__version__
    settings = summary["settings"]
    assert (settings["covariates"], settings["categorical"]) == (COVARIATES, COVARIATES[1:])
    assert (settings["epochs"], settings["n_folds"]) == (3, 2)

    effects = read_csv(directory / "effects.csv")
    assert effects.id.tolist() == ["'=1+1", *make_table().id[1:]]
    assert effects.index[~effects.used_in_fit].tolist() == [3]
    assert_allclose(effects.effect[effects.used_in_fit], model.effect(), atol=1e-9)
    assert_allclose(effects.effect[3], model.effect(make_table()[3:4]), atol=1e-9)
    assert "<b>north" not in (directory / "report.html").read_text()
    if os.name == "posix":
        assert (directory / "model.nnci").stat().st_mode & 0o077 == 0


def test_estimate_suppresses_library_logs(completed_run):
    process = completed_run.process
    assert "report.html" in process.stdout
    prefixes = (
        "Covariates:",
        "Read as categories:",
        "With missing values",
        "Training",
        "Cross-fitting",
    )
    assert all(line.startswith(prefixes) for line in process.stderr.splitlines()), process.stderr


def test_csv_dialect_and_all_but_give_identical_estimate(completed_run, command):
    make_table().to_csv("other.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    arguments = (*ROLES, "--all-but", "id", "--categorical", "site", *SHORT_TRAINING, "--quiet")
    assert command("estimate", "other.csv", *arguments, "--out", "out").out == ""
    assert read_summary("out")["ate"] == read_summary(completed_run.directory)["ate"]


def test_estimate_succeeds_without_overlap(command):
    table = make_table(400).dropna()
    table.assign(arm=table.arm.where(table.age < 50, "usual")).to_csv("split.csv", index=False)
    command("estimate", "split.csv", *STUDY, *STACKED, "--out", "out")
    summary = read_summary("out")
    assert summary["ate"] is None and summary["reason"]
    assert "overlap" in summary["estimates"]


def test_stacked_model_does_not_import_tensorflow(input_path, tmp_path):
    process = run_with_import_log(
        "estimate", input_path, *STUDY, *STACKED, "--out", tmp_path / "out"
    )
    assert process.returncode == 0, process.stderr[-2000:]
    modules = set(re.findall(r"^import time:.*\| +(\w+)", process.stderr, re.MULTILINE))
    assert "sklearn" in modules and not modules & {"tensorflow", "keras"}
    summary = read_summary(tmp_path / "out")
    assert summary["settings"]["model"] == "StackedLearner"
    assert abs(summary["ate"]["value"] - 2) < 4 * summary["ate"]["std_error"]


def test_frequency_gives_estimate_of_expanded_table(command):
    table = make_table(120).dropna()
    table["count"] = np.arange(len(table)) % 4
    table.to_csv("counts.csv", index=False)
    table.loc[table.index.repeat(table["count"])].to_csv("expanded.csv", index=False)
    command("estimate", "counts.csv", *STUDY, *STACKED, "--frequency", "count", "--out", "counts")
    command("estimate", "expanded.csv", *STUDY, *STACKED, "--duplicates", "keep", "--out", "rows")
    estimate, expected = (read_summary(directory)["ate"] for directory in ("counts", "rows"))
    assert estimate["value"] == pytest.approx(expected["value"], abs=expected["std_error"] / 4)
    assert estimate["std_error"] == pytest.approx(expected["std_error"], rel=0.1)
    assert len(read_csv("counts/effects.csv")) == len(table)


@pytest.mark.parametrize("command_name", ["estimate", "features", "match"])
def test_repeated_outcome_option_is_rejected(input_path, command, command_name):
    arguments = (command_name, input_path, *STUDY, "--outcome", "age", "--out", "out")
    error = command(*arguments, status=2).err
    assert "--outcome takes one column" in error
    assert not Path("out").exists()


def test_float32_treatment_label_in_stata_file_equals_csv_label(command):
    table = make_table().drop(columns="id")
    table["arm"] = np.where(table.arm == "drug", 0.1, 0.3)
    table.to_csv("doses.csv", index=False)
    table.astype({"arm": np.float32}).to_stata("doses.dta", write_index=False)
    arguments = (*ROLES[:4], "--treated", "0.1", "--drop-missing", "--covariates", "age", *STACKED)
    for suffix in ("csv", "dta"):
        result = command("estimate", f"doses.{suffix}", *arguments, "--out", suffix)
        assert "(0.1 against 0.3)" in result.out
    assert read_summary("dta")["ate"] == read_summary("csv")["ate"]


def test_encoding_option_decodes_stata_file(command):
    table = make_table().drop(columns="id")
    table["arm"] = table.arm.replace({"drug": "médicament"})
    table["note"] = pd.Categorical(["治療", "対照"] * 120)  # An unused column of value labels.
    table.to_stata("labels.dta", write_index=False, version=118)
    arguments = (*ROLES[:4], "--treated", "médicament", "--drop-missing", "--covariates", "age")
    command("estimate", "labels.dta", *arguments, *STACKED, "--encoding", "utf-8", "--out", "out")
    model = nnci.load("out/model.nnci")
    assert model.arms_ == ["usual", "médicament"]
    assert abs(model.ate().value - 2) < 4 * model.ate().std_error


def test_predict_matches_columns_by_name(completed_run, command):
    new_rows = make_table()[10:20].assign(age=lambda table: table.age + 1)
    new_rows[["site", "id", "region", "age"]].to_excel("new.xlsx", index=False)
    predictions = read_csv(
        io.StringIO(command("predict", completed_run.directory, "new.xlsx", "--id", "id").out)
    )
    model = nnci.load(completed_run.directory / "model.nnci")
    assert predictions.id.tolist() == new_rows.id.tolist()
    assert_allclose(predictions.effect, model.effect(new_rows), atol=1e-9)
    assert_allclose(predictions.propensity, model.propensity(new_rows), atol=1e-9)

    new_rows.drop(columns="site").to_csv("short.csv")
    assert (
        "no column 'site'" in command("predict", completed_run.directory, "short.csv", status=1).err
    )
    assert "Error: " in command("predict", "short.csv", "new.xlsx", status=1).err


def test_features_match_brute_force_search_and_preserve_input(input_path, command):
    table = make_table().assign(**{"@note": "-x", "bmi": np.arange(240) ** 0.5})
    table = table.fillna({"age": 50.123})
    table.to_csv("in.csv", index=False)
    command("features", "in.csv", *ROLES, "--covariates", "age,bmi", "--k", 3, "--out", "out.csv")
    result = read_csv("out.csv")
    assert result["'@note"].eq("'-x").all()
    pd.testing.assert_frame_equal(result.iloc[1:, :6], table.iloc[1:, :6], rtol=1e-12)

    complete_rows = table.dropna()
    x = (complete_rows[["age", "bmi"]] / complete_rows[["age", "bmi"]].std()).to_numpy()
    distance = np.linalg.norm(x[:, None] - x, axis=2) + np.diag(np.full(len(x), np.inf))
    for arm, name in (("usual", "control"), ("drug", "treated")):
        nearest = np.where(complete_rows.arm == arm, distance, np.inf).argsort(axis=1)[:, :3]
        means = result[f"neighbor_outcome_{name}"]
        assert_allclose(means.drop(3), complete_rows.score.to_numpy()[nearest].mean(axis=1))
        assert np.isnan(means[3])
    second_run = command("features", "in.csv", *STUDY, "--out", "out.csv", status=1)
    assert "--overwrite" in second_run.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (ROLES, "State the covariates"),
        ((*STUDY, "--all-but", "id"), "State the covariates"),
        ((*ROLES, "--covariates", "age,regoin"), "Did you mean 'region'?"),
        ((*ROLES, "--all-but", "id,stie"), "Did you mean 'site'?"),
        ((*ROLES, "--all-but", ""), "Covariate 'id'"),
        ((*ROLES, "--covariates", "age,score"), "'score' is the outcome"),
        ((*ROLES, "--covariates", "age", "--categorical", "site"), "not among the covariates"),
        ((*ROLES[:4], "--covariates", "age"), "--treated"),
        ((*ROLES[:6], "--covariates", "age"), "in 1 of 240 rows"),
        ((*STUDY, "--level", "95"), "--level"),
        ((*STUDY, "--model", "forest"), "NN-Dragonnet"),
        ((*STUDY, "--model", "tarnet", "--k", "3"), "--k doesn't apply"),
        ((*STUDY, "--metric", "cosine"), "cosine"),
        ((*STUDY, "--weights", "region"), "must be numeric"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(input_path, command, arguments, message):
    error = command("estimate", input_path, *arguments, "--quiet", "--out", "out", status=1).err
    assert error.startswith("Error: ") and error.count("\n") == 1 and message in error
    assert not Path("out").exists()


def test_output_never_overwrites_input(completed_run, input_path, command):
    Path("effects.csv").write_bytes(input_path.read_bytes())
    Path("link.csv").hardlink_to("effects.csv")
    for arguments in (
        ("features", "effects.csv", *STUDY, "--out", "link.csv"),
        ("predict", completed_run.directory, "effects.csv", "--out", Path("effects.csv").resolve()),
        ("estimate", "effects.csv", *STUDY, "--out", "."),
    ):
        assert "this command's input" in command(*arguments, "--overwrite", status=1).err
    assert Path("effects.csv").read_bytes() == input_path.read_bytes()


def test_log_filter_forwards_only_errors_after_crash():
    native_output = (
        b"I0000 00:00:1.2  91 port.cc:153] oneDNN custom operations are on.\n"
        b"E0000 00:00:1.3  91 cuda_platform.cc:57] failed call to cuInit: INTERNAL\n"
        b"=== Source Location Trace: ===\nexternal/cuda_status.cc:50\n\n"
        b"E0000 00:00:1.4  91 allocator.cc:9] out of memory\n"
        b"libc++abi: mutex lock failed"
    )
    code = (
        "import os, nnci.cli.native_logs as logs; logs.filter_tensorflow_logs();"
        f"os.write(2, {native_output!r}); os._exit(134)"
    )
    env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"}
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, env=env)
    assert process.stderr.splitlines() == native_output.splitlines()[-2:]


def test_all_but_rejects_row_number_column(command):
    make_table().to_csv("indexed.csv")
    error = command("features", "indexed.csv", *ROLES, "--all-but", "id", status=1).err
    assert "'column 1' rises with every row" in error


def test_validation_precedes_slow_imports(input_path, tmp_path):
    arguments = [
        "estimate",
        input_path,
        *ROLES[:6],
        "--covariates",
        "age",
        "--out",
        tmp_path / "out",
    ]
    process = run_with_import_log(*arguments)
    assert "--drop-missing" in process.stderr and "pyarrow" in process.stderr
    assert not re.search("tensorflow|sklearn|scipy|matplotlib|Traceback", process.stderr)


def test_existing_result_is_unchanged_after_error_or_interrupt(completed_run, input_path, command):
    directory = completed_run.directory
    expected_contents = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert (
        "--overwrite" in command("estimate", input_path, *STUDY, "--out", directory, status=1).err
    )
    with (
        pytest.raises(KeyboardInterrupt),
        open_result_directory(directory, [*RESULT_FILES], True) as temporary_directory,
    ):
        (temporary_directory / "effects.csv").write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == expected_contents


def test_overwrite_replaces_only_result_files(tmp_path):
    for name in ("summary.json", "notes.txt"):
        (tmp_path / name).write_text("old")
    with open_result_directory(tmp_path, ["summary.json"], True) as temporary_directory:
        (temporary_directory / "summary.json").write_text("new")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"summary.json": "new", "notes.txt": "old"}


def test_demo_is_more_accurate_than_difference_in_means(command):
    stdout = command("demo", "--rows", 400).out
    true_effect, estimate, unadjusted = (
        float(re.search(rf"^  {name} +(-?[\d.]+)", stdout, re.MULTILINE)[1])
        for name in ("true", "NN-Dragonnet", "difference in means")
    )
    assert abs(estimate - true_effect) < abs(unadjusted - true_effect) / 3


def test_info_and_version_describe_build(command):
    assert command("--version").out == f"nnci {nnci.__version__}\n"
    assert re.search(rf"instruction set +{build_info()['instruction_set']}", command("info").out)
