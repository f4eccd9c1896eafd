"""Thread pools, ordered parallel maps, and the thread limits of BLAS and OpenMP."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import partial
from typing import Any, Self, override

from threadpoolctl import OpenBLASController, get_cached_controller

from nnci.neighbors.runtime import single_threaded


def create_thread_pool(max_workers: int) -> ThreadPoolExecutor:
    """Return an executor whose workers inherit the calling thread's limits.

    OpenMP limits are thread-local, so the workers of a plain ``ThreadPoolExecutor`` ignore the
    caller's ``threadpool_limits``. BLAS is limited to one thread in every task, and in the
    calling thread for the duration of the executor's ``with`` block.

    Parameters
    ----------
    max_workers : int
        The maximum number of worker threads.

    Returns
    -------
    concurrent.futures.ThreadPoolExecutor
    """
    openmp_limits = [
        (library, library.num_threads)
        for library in get_cached_controller().select(user_api="openmp").lib_controllers
    ]
    is_single_threaded = single_threaded.get()

    def inherit_limits() -> None:
        single_threaded.set(is_single_threaded)
        for library, thread_limit in openmp_limits:
            library.set_num_threads(thread_limit)

    return _BlasLimitedExecutor(max_workers, initializer=inherit_limits)


def iterate_results_in_order(
    submit: Callable[..., Any], tasks: Iterable[Any], max_pending: int, /
) -> Iterator[Any]:
    """Yield the result of each future ``submit(*task)`` in order, with ``max_pending`` queued."""
    futures: deque[Any] = deque()
    try:
        for task in tasks:
            futures.append(submit(*task))
            if len(futures) >= max_pending:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


def map_in_threads(
    function: Callable[..., Any], tasks: Iterable[Any], n_threads: int
) -> Iterator[Any]:
    """Yield ``function(*task)`` for each task in order, on ``n_threads`` with no nested threads."""
    if n_threads == 1:
        yield from (call_single_threaded(function, *task) for task in tasks)
    else:
        with create_thread_pool(n_threads) as executor:
            submit = partial(executor.submit, call_single_threaded, function)
            yield from iterate_results_in_order(submit, tasks, 2 * n_threads)


def call_single_threaded(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return ``function(*arguments)``, with the neighbour search and BLAS limited to one thread."""
    with single_threaded.set(True), one_blas_thread:
        return function(*arguments)


class _BlasLimitedExecutor(ThreadPoolExecutor):
    """An executor that runs every task with BLAS limited to one thread."""

    @override
    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(one_blas_thread(partial(fn, *args, **kwargs)))

    @override
    def __enter__(self) -> Self:
        # Inside the caller's own threadpool_limits, only the calling thread can limit OpenBLAS.
        one_blas_thread.__enter__()
        return self

    @override
    def __exit__(self, *_: object) -> None:
        try:
            self.shutdown()
        finally:
            one_blas_thread.__exit__()


class _ThreadState(threading.local):
    """One thread's nesting depth in ``one_blas_thread``, and its thread-local limits to restore."""

    def __init__(self) -> None:
        self.depth = 0
        self.original_limits: list[tuple[Any, int]] = []


class _BlasThreadLimit(ContextDecorator):
    """Limit BLAS to one thread, so that its rounding doesn't depend on the number of cores.

    It is re-entrant, and threads may enter and exit in any order. A thread-local limit is restored
    by its own thread, and a process-wide limit by the last thread to exit. ``threadpool_limits``
    can't do the latter: it restores OpenBLAS only from the thread that set the limit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._original_limits: list[tuple[Any, int]] = []
        self._thread_state = _ThreadState()

    def __enter__(self) -> None:
        libraries = get_cached_controller().lib_controllers
        with self._lock:
            for library in libraries:
                if library.user_api != "blas" or (original_limit := library.num_threads) == 1:
                    continue
                _set_thread_limit(library, 1)
                # The call has no effect while another thread holds its own limit on OpenBLAS.
                if library.num_threads == 1:
                    is_local = _has_thread_local_limit(library)
                    limits = (
                        self._thread_state.original_limits if is_local else self._original_limits
                    )
                    limits.append((library, original_limit))
            self._depth += 1
            self._thread_state.depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            self._thread_state.depth -= 1
            if not self._thread_state.depth:
                _restore_thread_limits(self._thread_state.original_limits)
            if not self._depth:
                _restore_thread_limits(self._original_limits)


one_blas_thread = _BlasThreadLimit()


def _has_thread_local_limit(library: Any) -> bool:
    """Return whether threadpoolctl limits this BLAS per thread, rather than per process."""
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _set_thread_limit(library: Any, thread_limit: int) -> None:
    """Set the limit, and release control of OpenBLAS so that any thread can set the next one."""
    library.set_num_threads(thread_limit)
    OpenBLASController.clear_controlling_thread()


def _restore_thread_limits(original_limits: list[tuple[Any, int]]) -> None:
    while original_limits:
        _set_thread_limit(*original_limits.pop())
