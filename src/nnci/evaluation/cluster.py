"""Helpers for Dask, which is an optional dependency."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from nnci._parallel import iterate_results_in_order
from nnci.exceptions import InputError

# The number of pending tasks per worker thread, so that none idles while results arrive in order.
TASKS_PER_THREAD = 4


@contextmanager
def connect_dask_client(scheduler: Any) -> Iterator[Any]:
    """Yield a client for the address `scheduler`, or `scheduler` itself if it is a ``Client``."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A scheduler needs Dask: pip install 'nnci[dask]'.") from error
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler` and give "
            f"the address that it prints. ({error})"
        ) from error
    with client:
        try:
            yield client
        except ValueError, OSError:
            raise
        except Exception as error:  # Dask has no common base class for its cluster errors.
            raise OSError(
                f"The cluster at {scheduler} failed ({type(error).__name__}: {error}). Check that "
                "it is running, and that its scheduler and workers can import nnci and your models."
            ) from error


def map_on_cluster(
    scheduler: Any, function: Callable[..., Any], shared: Any, tasks: Iterable[Any]
) -> Iterator[Any]:
    """Yield ``function(shared, *task)`` for each task, in order. `shared` is sent only once."""
    with connect_dask_client(scheduler) as client, warnings.catch_warnings():
        from dask import delayed

        warnings.filterwarnings("ignore", "Sending large graph")
        # Unlike scattered data, a value in the task graph can be resent after a worker dies.
        shared_future = client.compute(delayed(shared, traverse=False, pure=False))
        submit = partial(client.submit, function, shared_future, pure=False)
        yield from iterate_results_in_order(
            submit, tasks, TASKS_PER_THREAD * count_cluster_threads(client)
        )


def count_cluster_threads(client: Any) -> int:
    """Return the total number of worker threads, or 1 if there are no workers yet."""
    return max(sum(client.nthreads().values()), 1)
