"""Threads, forks, signals, memory and imports."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from nnci.neighbors import NeighborIndex, build_info
from nnci.neighbors.runtime import resolve_thread_count
from tests.neighbors.tables import make_table

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process interfaces")

PRELUDE = """
import os, sys, time
import numpy as np
import nnci

def make_search(n=4000, d=10, **settings):
    X = np.random.default_rng(0).random((n, d))
    return lambda: nnci.neighbor_outcomes(X, X[:, 0], treatment=np.arange(n) % 2, **settings)
"""


def run_script(code, **environment):
    """Run ``code`` in a subprocess, and return its output split on whitespace."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment
    return subprocess.check_output(command, env=environment, text=True, timeout=120).split()


def test_search_imports_only_numpy():
    assert (
        run_script(
            "make_search()(); print(*{'tensorflow', 'pandas', 'sklearn', 'scipy'} & {*sys.modules})"
        )
        == []
    )


@linux_only
@pytest.mark.parametrize(
    ("code", "environment"),
    [
        ("make_search(n_threads=1)()", {}),
        ("make_search()()", {"OMP_NUM_THREADS": "1"}),
        (
            "make_search(n=50)(); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
            "make_search()()",
            {},
        ),
    ],
)
def test_thread_limit_of_one_starts_no_thread(code, environment):
    assert run_script(code + "; print(len(os.listdir('/proc/self/task')))", **environment) == ["1"]


@linux_only
def test_n_threads_sets_the_os_thread_count():
    code = "make_search(n_threads=2)(); print(len(os.listdir('/proc/self/task')))"
    assert run_script(code) == [str(resolve_thread_count(2))]


def test_threadpoolctl_limit_is_respected():
    with threadpool_limits(1, user_api="openmp"):
        assert build_info()["threads"] == 1


def test_index_is_thread_safe():
    X, y, treatment = make_table(n=3000, d=10)
    index = NeighborIndex(X, y, treatment=treatment)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: index.outcomes(X, recognize=True), range(8)))
    for result in results:
        assert_array_equal(result, index.outcomes())


@linux_only
def test_search_works_in_a_forked_child():
    code = """
        import signal
        search = make_search(n_threads=2)
        expected = search()
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int((search() != expected).any()))
        print(os.wait()[1], (search() == expected).all())
    """
    assert run_script(code) == ["0", "True"]


@pytest.mark.parametrize("kernel_first", [True, False])
def test_result_is_independent_of_import_order(kernel_first):
    steps = [
        "print(make_search()().sum())",
        "import tensorflow as tf, sklearn.neighbors as s; tf.ones((99, 99)) @ tf.ones((99, 99));"
        "s.NearestNeighbors(algorithm='brute').fit(np.eye(300)).kneighbors()",
    ]
    sums = run_script("\n".join([*(steps if kernel_first else steps[::-1]), steps[0]]))
    assert sums[0] == sums[1]


@linux_only
@pytest.mark.parametrize("settings", ["200_000, 30, p=1.5", "40_000, 512"])
def test_keyboard_interrupt_stops_a_long_search(settings):
    code = f"""
        import signal
        search = make_search({settings})
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_PROF, 0.6)
        start = time.process_time()
        try:
            search()
        except KeyboardInterrupt:
            print(time.process_time() - start - 0.6)
    """
    # CPU time doesn't depend on the machine's load. The full search takes many seconds.
    assert float(run_script(code, OMP_NUM_THREADS="2")[0]) < 1


@linux_only
def test_a_failed_allocation_raises_memory_error():
    code = """
        import resource
        X = np.eye(20)[np.arange(300_000) % 20] + np.arange(300_000)[:, None] * 1e-15
        arguments = dict(treatment=np.arange(len(X)) % 2, queries=-X[:2], n_threads=1)
        pages = int(open("/proc/self/statm").read().split()[0])
        for megabytes in range(2, 200, 3):
            limit = pages * resource.getpagesize() + megabytes * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
            try:
                print(nnci.neighbor_outcomes(X, np.ones(len(X)), **arguments).mean())
                break
            except MemoryError:
                print("MemoryError")
    """
    *failures, result = run_script("make_search(n_threads=1)()" + textwrap.dedent(code))
    assert (set(failures), result) == ({"MemoryError"}, "1.0")
