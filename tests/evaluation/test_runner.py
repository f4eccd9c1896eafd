import functools
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

from nnci.datasets import make_confounded
from nnci.evaluation import (
    BENCHMARKS,
    Benchmark,
    compare,
    error_table,
    read_results,
    run_benchmark,
    sweep,
    trial,
)
from nnci.evaluation.models import describe_settings
from nnci.exceptions import InputError, NNCIWarning
from tests.evaluation.plugins import (
    SMALL,
    FailingModel,
    LoggingModel,
    ShrinkageModel,
    drop_timings,
    load_small,
    read_started_fits,
)

run = functools.partial(run_benchmark, n_jobs=0)


def test_result_row_matches_a_manual_fit(tmp_path):
    row = run(SMALL, {"m": ShrinkageModel(k=2)}, tmp_path).iloc[1]
    train, test = load_small(2).split(2)
    value = ShrinkageModel(2, random_state=2).fit(train.X, train.y, treatment=train.treatment).value
    assert row[["dataset", "realization", "model", "seed", "k"]].tolist() == ["small", 2, "m", 2, 2]
    assert row["ate_error"] == pytest.approx(abs(test.true_effect.mean() - value))
    assert row["pehe_train"] == pytest.approx(np.mean((train.true_effect - value) ** 2))
    assert row["root_pehe_realized"] == pytest.approx(
        np.mean((test.realized_effect - value) ** 2) ** 0.5
    )
    assert json.loads(row["settings"])["k"] == 2
    assert f"numpy {np.__version__}" in row["versions"]
    assert pd.read_csv(tmp_path / "results.csv")["ate_error"][1] == pytest.approx(row["ate_error"])


def test_extending_a_run_does_not_repeat_fits(tmp_path):
    log = tmp_path / "log"
    run(SMALL, {"a": LoggingModel(log)}, tmp_path / "steps", realizations=2)
    models = {"a": LoggingModel(log), "b": ShrinkageModel()}
    incremental = run(SMALL, models, tmp_path / "steps")
    assert [seed for seed, _ in read_started_fits(log)] == [1, 2, 3]
    pd.testing.assert_frame_equal(
        drop_timings(incremental), drop_timings(run(SMALL, models, tmp_path / "once"))
    )
    assert len(run(SMALL, {"b": ShrinkageModel()}, tmp_path / "steps", realizations=1)) == 1


def test_data_sets_are_interleaved(tmp_path):
    other = replace(SMALL, name="other", realizations=6)
    run([SMALL, other], {"a": LoggingModel(tmp_path / "log")}, tmp_path)
    assert [seed for seed, _ in read_started_fits(tmp_path / "log")] == [1, 1, 2, 2, 3, 4, 3, 5, 6]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {"m": ShrinkageModel(k=5)}}, "k was 1, is now 5"),
        ({"models": {"new": ShrinkageModel(), "m": FailingModel()}}, "class was 'ShrinkageModel"),
        ({"overrides": {"small": {"k": 3}}}, "k was 1, is now 3"),
        ({"seed": 1}, "the seed: was 0, is now 1"),
        ({"datasets": replace(SMALL, test_size=0.5)}, "test_size was 0.2"),
        ({"datasets": replace(SMALL, load=lambda i: load_small(i + 1))}, "data was"),
    ],
)
def test_changed_settings_raise_and_leave_the_store_unchanged(tmp_path, change, message):
    call = {"datasets": SMALL, "models": {"m": ShrinkageModel()}, "out": tmp_path}
    run(**call)
    before = (tmp_path / "run.sqlite").read_bytes()
    with pytest.raises(InputError, match=message):
        run(**call | change)
    assert (tmp_path / "run.sqlite").read_bytes() == before


def test_settings_description_distinguishes_nested_values():
    def make_scaler(factor):
        return lambda x: factor * x

    factories = [
        lambda: ShrinkageModel(RandomForestRegressor(max_depth=2)),
        lambda: ShrinkageModel(RandomForestRegressor(max_depth=3)),
        lambda: ShrinkageModel(make_scaler(1)),
        lambda: ShrinkageModel(make_scaler(2)),
        lambda: ShrinkageModel(np.arange(5_000)),
        lambda: ShrinkageModel(np.arange(5_000) % 4_000),
        lambda: ShrinkageModel(functools.partial(max, 1)),
        lambda: ShrinkageModel(functools.partial(min, 1)),
        lambda: ShrinkageModel(Path("a")),
        lambda: ShrinkageModel(Path("b")),
        lambda: ShrinkageModel(np.nan),
    ]
    texts = [json.dumps(describe_settings(make()), allow_nan=False) for make in factories]
    assert len(set(texts)) == len(factories)
    assert [json.loads(text) for text in texts] == [describe_settings(make()) for make in factories]


def test_nondeterministic_loader_raises(tmp_path):
    nondeterministic = Benchmark(
        "nondeterministic", lambda i: make_confounded(99, 1 if i == 1 else None), 2
    )
    with pytest.raises(InputError, match="Realization 2 of 'nondeterministic' is not the data"):
        run(nondeterministic, {"a": ShrinkageModel(), "b": ShrinkageModel()}, tmp_path)


def test_mixed_library_versions_warn(tmp_path, monkeypatch):
    run(SMALL, {"m": ShrinkageModel()}, tmp_path, realizations=1)
    monkeypatch.setattr(trial, "_get_library_versions", lambda: "numpy 99")
    with pytest.warns(NNCIWarning, match="different library versions"):
        run(SMALL, {"m": ShrinkageModel()}, tmp_path)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("raise", "RuntimeError: diverged"), ("nan", "missing"), ("shape", "shape")],
)
def test_a_failed_fit_is_recorded_and_counts_against_its_model(tmp_path, fault, reason):
    results = run(SMALL, {"faulty": FailingModel(fault), "working": ShrinkageModel()}, tmp_path)
    (failure,) = results["failure"].dropna()
    assert reason in failure
    table = compare(error_table(results)).table
    assert table["failures"].to_dict() == {"working": 0, "faulty": 1}
    assert table.index[0] == "working"


def test_failed_fit_is_rerun_only_with_retry_failed(tmp_path):
    call = SMALL, {"m": LoggingModel(tmp_path / "missing/log")}, tmp_path
    assert run(*call)["failure"].notna().all()
    (tmp_path / "missing").mkdir()
    assert run(*call)["failure"].notna().all()
    assert run(*call, retry_failed=True)["failure"].isna().all()


def test_retry_allows_new_settings_only_for_a_model_with_no_successful_fit(tmp_path):
    run(SMALL, {"never": ShrinkageModel(k="one"), "once": FailingModel()}, tmp_path)
    with pytest.raises(InputError, match="other settings for model 'once'"):
        run(
            SMALL,
            {"never": ShrinkageModel(), "once": ShrinkageModel()},
            tmp_path,
            retry_failed=True,
        )
    assert len(read_results(tmp_path)) == 6
    assert (
        run(SMALL, {"never": ShrinkageModel()}, tmp_path, retry_failed=True)["failure"].isna().all()
    )


def test_pending_fit_is_not_a_failure(tmp_path):
    run(SMALL, {"a": ShrinkageModel()}, tmp_path)
    run(SMALL, {"b": FailingModel()}, tmp_path, realizations=2)
    errors = error_table(read_results(tmp_path))
    assert errors.isna().to_numpy().tolist() == [[False, False], [False, True]]
    assert errors.attrs["unfinished"] == 1


def test_unavailable_measure_raises(tmp_path):
    no_realized_effect = Benchmark(
        "no_realized_effect", lambda i: replace(load_small(i), realized_effect=None), 1
    )
    with pytest.raises(InputError, match="no pehe_realized"):
        error_table(run(no_realized_effect, {"m": ShrinkageModel()}, tmp_path), "pehe_realized")


def test_a_sweep_labels_and_configures_its_copies(tmp_path):
    original = ShrinkageModel()
    results = run(SMALL, sweep("m", original, k=np.array([2, 3])), tmp_path, realizations=1)
    assert results[["model", "k"]].to_numpy().tolist() == [["m (k=2)", 2], ["m (k=3)", 3]]
    assert vars(original) == vars(ShrinkageModel())
    with pytest.raises(InputError, match="no parameter metric"):
        sweep("m", original, metric=["manhattan"])
    with pytest.raises(InputError, match="k must be a non-empty list"):
        sweep("m", original, k=5)


def test_builtin_benchmarks_have_numeric_covariates_and_true_effects(data_home):
    for benchmark in BENCHMARKS.values():
        data = trial.load_problem(benchmark, 1)
        assert np.isfinite(data.X.to_numpy(float)).all()
    assert len(BENCHMARKS["acic2018"].load(6)) == 10_000
    assert BENCHMARKS["ihdp"].load(51).name == "IHDP (generated)"


def test_format_1_still_opens(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "run")
    results, written = read_results(directory), pd.read_csv(directory / "results.csv")
    assert results["failure"].dropna().tolist() == ["RuntimeError: diverged"]
    assert error_table(results).shape == (3, 2)
    pd.testing.assert_frame_equal(error_table(results), error_table(written))

    with closing(sqlite3.connect(directory / "run.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        read_results(directory)


def test_run_stored_by_an_earlier_release_resumes_on_a_builtin_benchmark(tmp_path):
    log = tmp_path / "log"
    models = {"m": LoggingModel(log)}
    run("confounded", models, tmp_path, realizations=1)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection, connection:
        update = "UPDATE settings SET value = json_set(value, '$.load', json(?)) WHERE name = ?"
        loader = json.dumps(["nnci._confounded 0.1.0", None, None, []])
        assert connection.execute(update, (loader, "data set 'confounded'")).rowcount == 1
    assert len(run("confounded", models, tmp_path, realizations=2)) == 2
    assert [seed for seed, _ in read_started_fits(log)] == [1, 2]
    with pytest.raises(InputError, match="data was"):
        run(replace(BENCHMARKS["synthetic"], name="confounded"), models, tmp_path)


def test_corrupt_database_raises_and_is_not_modified(tmp_path):
    (tmp_path / "run.sqlite").write_text("not a database, but a user's file")
    with pytest.raises(OSError, match="Cannot use the benchmark run"):
        run(SMALL, {"m": ShrinkageModel()}, tmp_path)
    assert (tmp_path / "run.sqlite").read_text().startswith("not a database")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"datasets": "nhefs"}, "not a benchmark"),
        ({"datasets": [SMALL, SMALL]}, "each once"),
        (
            {"datasets": Benchmark("x", lambda i: replace(load_small(i), true_effect=None), 1)},
            "true_effect",
        ),
        ({"models": [ShrinkageModel()]}, "models must map labels"),
        ({"models": {"m": ShrinkageModel}}, r"Give ShrinkageModel\(\)"),
        ({"models": {"m": RandomForestRegressor()}}, "effect"),
        ({"realizations": 0}, "realizations must be"),
        ({"realizations": {"ihdp": 2}}, "does not include"),
        ({"seed": -1}, "seed must be"),
        ({"n_jobs": 1.5}, "n_jobs.* must be"),
    ],
)
def test_invalid_arguments_raise_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        run(
            **{"datasets": SMALL, "models": {"m": ShrinkageModel()}, "out": tmp_path / "run"}
            | change
        )
    assert not (tmp_path / "run").exists()
