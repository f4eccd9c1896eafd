"""Execution of trials in this process, in local worker processes, or on a Dask cluster.

Each function yields records in order of completion. Every fit is single-threaded, so that workers
don't oversubscribe the cores and results don't depend on the executor.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits

from nnci.evaluation.cluster import connect_dask_client, count_cluster_threads
from nnci.evaluation.trial import Trial, run_trial

Records = Generator[dict[str, Any]]

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
        "LOKY_MAX_CPU_COUNT",
    ),
    "1",
)
WORKER_CRASH_MESSAGE = (
    "The worker process died repeatedly during this fit: a crash, or too little memory."
)


def run_in_process(trials: Sequence[Trial]) -> Records:
    """Run `trials` sequentially in the calling process."""
    with threadpool_limits(1):
        yield from map(run_trial, trials)


def run_in_local_workers(trials: Sequence[Trial], n_workers: int) -> Records:
    """Run `trials` with one process pool per worker, so that a crash affects only one fit."""
    pending = deque(trials)
    pools = [_start_pool() for _ in range(min(n_workers, len(trials)))]
    running: dict[Future, tuple[int, Trial]] = {}
    crashed: set[tuple[str, int, str]] = set()

    def submit_next(pool_index: int) -> None:
        if pending:
            trial = pending.popleft()
            running[pools[pool_index].submit(run_trial, trial)] = pool_index, trial

    try:
        for pool_index in range(len(pools)):
            submit_next(pool_index)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool_index, trial = running.pop(future)
                if not isinstance(future.exception(), TerminatedWorkerError):
                    yield future.result()
                else:
                    pools[pool_index].shutdown()
                    pools[pool_index] = _start_pool()
                    if trial.key in crashed:
                        yield trial.build_record(failure=WORKER_CRASH_MESSAGE)
                    else:  # Retry once, because the cause may be external.
                        crashed.add(trial.key)
                        pending.appendleft(trial)
                submit_next(pool_index)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _start_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        1, env=SINGLE_THREAD_ENVIRONMENT, initializer=_exit_with_parent, initargs=(os.getpid(),)
    )


def _exit_with_parent(parent_pid: int) -> None:
    """Start a thread that terminates this worker once `parent_pid` has exited."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=poll_parent, daemon=True).start()


def run_on_cluster(trials: Sequence[Trial], scheduler: Any) -> Records:
    """Run `trials` on Dask. Records return to this process, so no shared filesystem is needed."""
    with connect_dask_client(scheduler) as client:
        from distributed import KilledWorker, as_completed

        pending = deque(trials)
        running: dict[Any, Trial] = {}
        completed = as_completed(loop=client.loop)

        def fill_queue() -> None:
            # A short queue preserves the trials' order, and adapts when workers join.
            capacity = 2 * count_cluster_threads(client) - len(running)
            for _ in range(min(capacity, len(pending))):
                trial = pending.popleft()
                future = client.submit(_run_single_threaded, trial, pure=False)
                running[future] = trial
                completed.add(future)

        try:
            fill_queue()
            for future in completed:
                trial = running.pop(future)
                try:
                    record = future.result()
                except KilledWorker:
                    record = trial.build_record(failure=WORKER_CRASH_MESSAGE)
                yield record
                fill_queue()
        finally:
            for future in running:
                future.release()


def _run_single_threaded(trial: Trial) -> dict[str, Any]:
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # For libraries that are not yet loaded.
    with threadpool_limits(1):
        return run_trial(trial)
