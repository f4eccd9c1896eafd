"""The instruction set and the thread count of the compiled search."""

import math
import os
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from nnci import _knn
from nnci._checks import validate_integer
from nnci.exceptions import InputError

# True inside a task of an outer parallel loop, where more threads would oversubscribe the CPUs.
single_threaded = ContextVar("single_threaded", default=False)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_knn.release_threads)


def get_instruction_set() -> str:
    """Return ``NNCI_INSTRUCTION_SET`` if it is set, or else the fastest supported one."""
    supported = _knn.get_instruction_sets()
    name = os.environ.get("NNCI_INSTRUCTION_SET") or supported[0]
    if name not in supported:
        raise InputError(f"NNCI_INSTRUCTION_SET is {name!r}; unset it or use one of {supported}.")
    return name


@cache
def _read_cpu_quota() -> int | None:
    """Return the cgroup v2 CPU quota in CPUs, which OpenMP ignores, or None if there is none."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except OSError, ValueError:  # There is no cgroup, or the quota is "max".
        return None


def resolve_thread_count(n_threads: int | None) -> int:
    """Return ``n_threads``, or OpenMP's limit for None or -1, capped at the available CPUs."""
    thread_limit, cpu_count = _knn.get_thread_limits()
    if n_threads is not None and n_threads != -1:
        thread_limit = validate_integer(n_threads, "n_threads")
    if single_threaded.get():
        return 1
    return min(thread_limit, cpu_count, _read_cpu_quota() or cpu_count)


def build_info() -> dict[str, Any]:
    """Describe how the compiled search runs on this machine.

    Returns
    -------
    dict
        ``instruction_set`` is the one in use, and ``instruction_sets`` lists those that the CPU
        supports, fastest first. ``openmp`` is whether the build has OpenMP, and ``threads`` is the
        default thread count.

    Raises
    ------
    InputError
        If ``NNCI_INSTRUCTION_SET`` names an unsupported instruction set.
    """
    return {
        "instruction_set": get_instruction_set(),
        "instruction_sets": _knn.get_instruction_sets(),
        "openmp": _knn.OPENMP,
        "threads": resolve_thread_count(None),
    }
