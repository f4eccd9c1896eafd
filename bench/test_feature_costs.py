"""The search's thread scaling, memory use, scaling with rows, and start-up time."""

import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nnci
from bench import feature_workloads as workloads
from nnci.neighbors import build_info


def run_search(workload, n_rows=None, **settings):
    rows = slice(n_rows)
    settings |= {"k": workload.k, "subsample": workload.subsample, "random_state": 0}
    nnci.neighbor_outcomes(
        workload.X[rows], workload.y[rows], treatment=workload.treatment[rows], **settings
    )


def measure_best_times(*calls, rounds=5):
    """Return each call's minimum time, interleaving the calls so that load affects all equally."""
    return np.min(
        [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)], axis=0
    )


@pytest.mark.parametrize(
    ("name", "p"),
    [
        *((name, 2) for name in ("acic2018", "5000x1000", "30000x25", "50000x8", "100000x4")),
        *((name, 2) for name in ("1000000x1", "subsampled")),
        ("30000x25", 1),
    ],
)
def test_two_threads_meet_the_speedup_target(report, name, p):
    if build_info()["threads"] < 2:
        pytest.skip("needs two threads")
    workload = workloads.load_workload(name)
    one_thread_seconds, two_thread_seconds = measure_best_times(
        *(partial(run_search, workload, p=p, n_threads=n) for n in (1, 2))
    )
    report(
        "Two threads",
        workload=name,
        p=p,
        one_ms=round(1e3 * one_thread_seconds),
        gain=f"{one_thread_seconds / two_thread_seconds:.2f}",
    )
    assert one_thread_seconds / two_thread_seconds >= 1.8


@pytest.mark.parametrize("name", ["acic2018", "5000x1000"])
def test_search_is_within_twice_the_matmul_time(report, name):
    workload = workloads.load_workload(name)
    (n, d), x_float32 = workload.X.shape, workload.X.astype(np.float32)
    (nnci_seconds,) = measure_best_times(partial(run_search, workload))
    left, right, out = x_float32[:2000], x_float32.T.copy(), np.zeros((2000, n), np.float32)
    product = measure_best_times(partial(np.matmul, left, right, out=out))[0] * n / len(left)
    rates = {"nnci": n * n * d / nnci_seconds, "float32_product": n * n * d / product}
    report("G pair-columns/s", workload=name, **{k: round(v / 1e9) for k, v in rates.items()})
    assert nnci_seconds < 2 * product


def test_subsampled_time_is_linear(report):
    workload = workloads.load_workload("subsampled")
    small, large = measure_best_times(
        partial(run_search, workload, 100_000), partial(run_search, workload)
    )
    report("Subsampled mode", time_at_ten_times_the_rows=f"{large / small:.1f}")
    assert large / small <= 12


MEASURE_MEMORY = """
import re, sys
from pathlib import Path
import numpy as np
from nnci import neighbor_outcomes

def read_kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

X, y, treatment = (np.load(f"{sys.argv[1]}/{name}.npy") for name in ("X", "y", "treatment"))
Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
before = read_kilobytes("VmRSS")
neighbor_outcomes(X, y, treatment=treatment, **{settings})
print(1024 * (read_kilobytes("VmHWM") - before))
"""


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
@pytest.mark.parametrize(
    ("name", "metric"),
    [
        *((name, "euclidean") for name in ("5000x1000", "1000000x1", "few_values", "subsampled")),
        ("30000x25", "euclidean"),
        ("k100", "manhattan"),
        ("binary", "chebyshev"),
    ],
)
def test_peak_memory_is_bounded(report, tmp_path, name, metric):
    workload = workloads.load_workload(name)
    for field in ("X", "y", "treatment"):
        np.save(tmp_path / field, getattr(workload, field))
    settings = {"k": workload.k, "metric": metric, "subsample": workload.subsample}
    code = MEASURE_MEMORY.replace("{settings}", repr(settings))
    extra_bytes = int(subprocess.check_output([sys.executable, "-c", code, tmp_path]))
    max_bytes = 2 * workload.X.nbytes + 16 * len(workload.X) + 32e6
    sizes = {"X": workload.X.nbytes, "peak_with_output": extra_bytes, "allowed": max_bytes}
    report("Memory (MB)", workload=name, **{k: round(v / 1e6) for k, v in sizes.items()})
    assert extra_bytes <= max_bytes


def test_startup_time_is_bounded(report):
    code = (
        "import nnci, numpy as np; x = np.sin(np.arange(2500.0) ** 2).reshape(500, 5);"
        "nnci.neighbor_outcomes(x, x[:, 0], treatment=x[:, 1] > 0)"
    )
    (seconds,) = measure_best_times(partial(subprocess.check_call, [sys.executable, "-c", code]))
    report("A new process", import_and_small_call_ms=round(1e3 * seconds))
    assert seconds < 0.3
