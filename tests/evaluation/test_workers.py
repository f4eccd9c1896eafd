import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from nnci import neighbor_outcomes
from nnci.evaluation import cluster_neighbor_outcomes, read_results, run_benchmark
from tests.evaluation.plugins import (
    SMALL,
    FailingModel,
    LoggingModel,
    ShrinkageModel,
    drop_timings,
    read_started_fits,
    wait_until,
)

ROOT = Path(__file__).parents[2]


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_matches_in_process_run(results, models, directory):
    expected = run_benchmark(SMALL, models, directory / "expected", realizations=8, n_jobs=0)
    pd.testing.assert_frame_equal(drop_timings(results), drop_timings(expected), check_exact=True)


def test_killed_run_resumes_without_losing_or_repeating_fits(tmp_path):
    log, out = tmp_path / "log", tmp_path / "run"
    hold_files = [tmp_path / "log.hold3", tmp_path / "log.hold6"]
    script = (
        "import sys; from nnci.evaluation import run_benchmark; "
        "from tests.evaluation.plugins import SMALL, LoggingModel; "
        "run_benchmark(SMALL, {'m': LoggingModel(sys.argv[1])}, sys.argv[2], "
        "realizations=8, n_jobs=2)"
    )
    for hold_file in hold_files:
        hold_file.touch()
    with subprocess.Popen([sys.executable, "-c", script, log, out], cwd=ROOT) as process:
        try:
            wait_until(lambda: len(read_started_fits(log)) == 6)
        finally:
            process.kill()
    workers = {pid for _, pid in read_started_fits(log)}
    assert len(workers) == 2
    assert {line.split()[2] for line in log.read_text().splitlines()} == {"1"}  # OMP_NUM_THREADS
    wait_until(lambda: all(map(has_exited, workers)))
    assert read_results(out)["realization"].tolist() == [1, 2, 4, 5]

    for path in (log, *hold_files):
        path.unlink()
    results = run_benchmark(SMALL, {"m": LoggingModel(log)}, out, realizations=8, n_jobs=0)
    assert [seed for seed, _ in read_started_fits(log)] == [3, 6, 7, 8]
    assert_matches_in_process_run(results, {"m": LoggingModel(log)}, tmp_path)


def test_worker_crash_is_recorded_and_the_run_continues(tmp_path):
    results = run_benchmark(SMALL, {"m": FailingModel("crash")}, tmp_path, n_jobs=1)
    assert results["pehe"].notna().tolist() == [True, False, True]
    assert "worker process died" in results["failure"][1]


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    import dask

    with (
        # Otherwise fetching a result from a worker that was just killed waits for 30 seconds.
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local,
    ):
        yield local


def test_a_cluster_gives_the_same_results_when_a_worker_is_killed(cluster, tmp_path):
    log, hold_file = tmp_path / "log", tmp_path / "log.hold4"
    models = {"a": LoggingModel(log), "b": ShrinkageModel(k=2)}
    hold_file.touch()
    with ThreadPoolExecutor(1) as thread:
        options = {"realizations": 8, "scheduler": cluster.scheduler_address}
        running = thread.submit(run_benchmark, SMALL, models, tmp_path / "run", **options)
        try:
            wait_until(lambda: 4 in dict(read_started_fits(log)))
            psutil.Process(dict(read_started_fits(log))[4]).kill()
        finally:
            hold_file.unlink()
        results = running.result()
    assert [seed for seed, _ in read_started_fits(log)].count(4) == 2
    assert os.getpid() not in dict(read_started_fits(log)).values()
    assert_matches_in_process_run(results, models, tmp_path)


def assert_almost_equal(actual, expected):
    """Tied neighbours may be summed in another order when the queries are grouped differently."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14)


def make_tied_table(n):
    rng = np.random.default_rng(0)
    return rng.integers(0, 4, (n, 5)).astype(float), rng.normal(size=n), rng.random(n) < 0.3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "chebyshev", "subsample": 90, "random_state": 1, "k": 3},
        {"groups": np.arange(301) % 17},
        {"queries": np.ones((3, 5))},
        {"groups": np.arange(301) % 17, "queries": np.eye(5), "query_groups": [0, 1, 2, 3, 99]},
    ],
)
def test_features_on_a_cluster_equal_the_local_ones(cluster, options):
    X, y, t = make_tied_table(301)
    actual = cluster_neighbor_outcomes(
        X, y, treatment=t, scheduler=cluster.scheduler_address, **options
    )
    assert_almost_equal(actual, neighbor_outcomes(X, y, treatment=t, **options))


def test_the_features_command_gives_the_same_file_on_a_cluster(cluster, tmp_path):
    X, y, t = make_tied_table(301)
    pd.DataFrame(X, columns=list("abcde")).assign(y=y, t=t).to_csv(tmp_path / "in.csv", index=False)
    command = [sys.executable, "-m", "nnci.cli", "features", "in.csv", "--covariates", "a,b,c,d,e"]
    command += ["--treatment", "t", "--outcome", "y", "--out"]
    for arguments in (["local.csv"], ["remote.csv", "--scheduler", cluster.scheduler_address]):
        subprocess.run(command + arguments, cwd=tmp_path, check=True)
    local, remote = (
        pd.read_csv(tmp_path / name).astype(float) for name in ("local.csv", "remote.csv")
    )
    assert local.shape == (301, 9)
    assert_almost_equal(remote, local)


def test_cluster_features_recover_from_a_killed_worker(cluster, tmp_path):
    from distributed import Client, WorkerPlugin

    marker = tmp_path / "killed"

    class KillOnce(WorkerPlugin):
        """Kills the first worker that finishes a chunk, before its result is fetched."""

        def transition(self, key, start, finish, **_):
            if "query_chunk" in str(key) and (start, finish) == ("executing", "memory"):
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    return
                psutil.Process().kill()

    X, y, t = make_tied_table(2_000)
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        client.register_plugin(KillOnce())
        actual = cluster_neighbor_outcomes(X, y, treatment=t, scheduler=client)
    assert marker.exists()
    assert_almost_equal(actual, neighbor_outcomes(X, y, treatment=t))


def test_unreachable_scheduler_raises(tmp_path):
    distributed = pytest.importorskip("distributed")
    import dask

    with distributed.LocalCluster(0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as stopped:
        address = stopped.scheduler_address
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        pytest.raises(OSError, match="No Dask scheduler answers"),
    ):
        run_benchmark(SMALL, {"m": ShrinkageModel()}, tmp_path, scheduler=address)
