"""``nnci predict``: memory at ten million rows, and speed against EconML's causal forest.

Run with ``pytest bench/test_predict.py``. It needs 3 GB of disk.
"""

import pickle
import sys
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from threadpoolctl import threadpool_limits

import nnci
from bench import predict_peer
from bench.interfaces_steps import make_table
from bench.test_interfaces import NNCI, time_command
from nnci.io import write_batches
from nnci.neighbors.runtime import resolve_thread_count

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="measuring peak memory requires Linux"
)

FILE_ROW_COUNT, PYTHON_ROW_COUNT, SAMPLE_ROW_COUNT = 10**6, 100_000, 10_000
MAX_MEMORY_RATIO, MIN_SPEEDUP = 1.15, 2


@pytest.fixture(scope="module")
def X():
    return make_table(FILE_ROW_COUNT, 1).drop(columns=["t", "y"])


def write_repeated_table(X, path, repeat_count=1):
    write_batches([pa.Table.from_pandas(X, preserve_index=False)] * repeat_count, path)


def fit_model(row_count, estimator=nnci.NNDragonnet):
    table = make_table(row_count, 0)
    return estimator(random_state=0).fit(table.iloc[:, :-2], table.y, treatment=table.t)


def time_call(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_memory_does_not_grow_with_the_row_count(suffix, X, tmp_path, report):
    # No learner keeps state between batches, so the faster estimator without networks suffices.
    fit_model(2_000, nnci.StackedLearner).save(tmp_path / "model.nnci")
    input_path, output_path, peaks = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}", []
    for repeat_count in (1, 10):
        write_repeated_table(X, input_path, repeat_count)
        peaks.append(
            time_command(*NNCI, "predict", tmp_path, input_path, "--out", output_path)["mb"]
        )
        input_path.unlink()
        output_path.unlink()
    row = {"1M rows": f"{peaks[0]:.0f}", "10M rows": f"{peaks[1]:.0f}"}
    report("nnci predict: peak MB", format=suffix, **row, ratio=f"{peaks[1] / peaks[0]:.2f}")
    assert peaks[1] < MAX_MEMORY_RATIO * peaks[0]


@pytest.fixture(scope="module", params=[2_000, 20_000])
def models(request, X):
    """Return the training row count, nnci's model, and the forests for one thread and for all."""
    dml = pytest.importorskip("econml.dml")
    from sklearn.linear_model import LinearRegression, LogisticRegression

    table = make_table(request.param, 0)
    # The first stage doesn't affect prediction time, so linear models suffice.
    first_stage = {"model_y": LinearRegression(), "model_t": LogisticRegression()}
    forests = {
        n_jobs: dml.CausalForestDML(
            **first_stage, discrete_treatment=True, n_jobs=n_jobs, random_state=0
        ).fit(table.y, table.t, X=predict_peer.encode_covariates(table.iloc[:, :-2]))
        for n_jobs in {1, resolve_thread_count(None)}
    }
    predict_sample = partial(predict_peer.predict_effects, X=X[:SAMPLE_ROW_COUNT])
    fastest = min(
        forests.values(), key=lambda forest: time_call(partial(predict_sample, forest), repeats=2)
    )
    return request.param, fit_model(request.param), {"one": forests[1], "all": fastest}


def assert_faster(report, nnci_time, peer_time, **row):
    cells = {"nnci": f"{nnci_time:.2f} s", "EconML": f"{peer_time:.2f} s"}
    report("CATEs with intervals", **row, **cells, speedup=f"{peer_time / nnci_time:.1f}x")
    assert peer_time > MIN_SPEEDUP * nnci_time


@pytest.mark.parametrize("threads", ["one", "all"])
def test_python_predictions_are_faster_than_econml(threads, models, X, report):
    trained_on, model, forests = models
    X = X[:PYTHON_ROW_COUNT]
    with threadpool_limits(1 if threads == "one" else None):
        nnci_time = time_call(partial(model.predictions, X), repeats=2)
        peer_time = time_call(partial(predict_peer.predict_effects, forests[threads], X), repeats=2)
    job = f"Python, {len(X):,} rows"
    assert_faster(
        report, nnci_time, peer_time, job=job, trained_on=f"{trained_on:,}", threads=threads
    )


def test_predict_command_is_faster_than_econml(models, X, tmp_path, report):
    trained_on, model, forests = models
    model.save(tmp_path / "model.nnci")
    (tmp_path / "forest.pickle").write_bytes(pickle.dumps(forests["all"]))
    write_repeated_table(X, tmp_path / "in.csv")
    peer = (sys.executable, Path(predict_peer.__file__), "forest.pickle")
    nnci_time = time_command(
        *NNCI, "predict", "model.nnci", "in.csv", "--out", "nnci.csv", cwd=tmp_path
    )
    peer_time = time_command(*peer, "in.csv", "peer.csv", cwd=tmp_path)
    row = {"job": f"command, {len(X):,} rows of CSV", "trained_on": f"{trained_on:,}"}
    assert_faster(report, nnci_time["cold"], peer_time["cold"], **row, threads="all")
