"""Thread limits are inherited by workers and restored afterwards."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nnci._parallel import call_single_threaded, create_thread_pool, map_in_threads, one_blas_thread
from nnci.neighbors.runtime import resolve_thread_count

TIMEOUT = 60


def get_limits(user_api):
    return {entry["num_threads"] for entry in threadpool_info() if entry["user_api"] == user_api}


@pytest.fixture
def three_blas_threads():
    """Set BLAS to three threads, with no thread in control of OpenBLAS, as at start-up."""
    if not get_limits("blas"):
        pytest.skip("threadpoolctl can't control this BLAS")
    limiter = threadpool_limits(3, user_api="blas")
    with threadpool_limits(None):  # Exiting releases control of OpenBLAS.
        pass
    yield
    with limiter:
        pass


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_limit_is_restored_when_the_first_thread_to_enter_exits_first():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(one_blas_thread.__enter__).result()
        second.submit(one_blas_thread.__enter__).result()
        first.submit(one_blas_thread.__exit__).result()
        limits_inside = second.submit(get_limits, "blas").result()
        second.submit(one_blas_thread.__exit__).result()
        assert limits_inside == {1}
        assert get_limits("blas") == {3}
        with threadpool_limits(2, user_api="blas"):
            assert get_limits("blas") == {2}


@pytest.mark.usefixtures("three_blas_threads")
def test_parallel_map_limits_blas_and_restores_it():
    barrier = threading.Barrier(2, timeout=TIMEOUT)

    def get_blas_limits():
        barrier.wait()
        return get_limits("blas")

    assert list(map_in_threads(get_blas_limits, [()] * 4, 2)) == [{1}] * 4
    assert get_limits("blas") == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_workers_limit_blas_inside_the_callers_own_limit():
    with threadpool_limits(2, user_api="blas"):
        with create_thread_pool(2) as executor:
            assert executor.submit(get_limits, user_api="blas").result() == {1}
        assert get_limits("blas") == {2}
    assert get_limits("blas") == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_limit_is_restored_after_an_exception():
    with pytest.raises(ZeroDivisionError), create_thread_pool(1) as executor:
        executor.submit(divmod, 1, 0).result()
    assert get_limits("blas") == {3}


@pytest.mark.parametrize("limit", [1, 5])
def test_nested_workers_inherit_the_openmp_limit(limit):
    def get_nested_limits():
        with create_thread_pool(1) as executor:
            return executor.submit(get_limits, "openmp").result()

    with threadpool_limits(limit, user_api="openmp"), create_thread_pool(1) as executor:
        assert executor.submit(get_nested_limits).result() == get_limits("openmp")


def test_workers_inherit_single_threaded_mode():
    def get_worker_thread_count():
        with create_thread_pool(1) as executor:
            return executor.submit(resolve_thread_count, 2).result()

    assert call_single_threaded(get_worker_thread_count) == 1
    assert get_worker_thread_count() == resolve_thread_count(2)
