"""Fast estimators and benchmarks for the runner's tests. Worker processes import this module."""

import os
import time
from pathlib import Path

import numpy as np

from nnci.datasets import make_confounded
from nnci.evaluation import Benchmark


def load_small(realization):
    return make_confounded(120, random_state=realization)


SMALL = Benchmark("small", load_small, realizations=3)


class ShrinkageModel:
    """A difference in means divided by `k`, plus noise that depends on `random_state`."""

    def __init__(self, k=1, random_state=None):
        self.k = k
        self.random_state = random_state

    def fit(self, X, y, *, treatment):
        noise = np.random.default_rng(self.random_state).normal()
        self.value = (y[treatment == 1].mean() - y[treatment == 0].mean()) / self.k + noise
        return self

    def effect(self, X):
        return np.full(len(X), self.value)


class LoggingModel(ShrinkageModel):
    """Logs its seed, process id and thread count, and blocks while ``<log>.hold<seed>`` exists."""

    def __init__(self, log):
        super().__init__()
        self.log = str(log)

    def fit(self, X, y, *, treatment):
        with Path(self.log).open("a") as stream:
            stream.write(f"{self.random_state} {os.getpid()} {os.getenv('OMP_NUM_THREADS')}\n")
        while Path(f"{self.log}.hold{self.random_state}").exists():
            time.sleep(0.02)
        return super().fit(X, y, treatment=treatment)


class FailingModel(ShrinkageModel):
    """Fails on realization 2, with the failure mode `fault`."""

    def __init__(self, fault="raise"):
        super().__init__()
        self.fault = fault

    def effect(self, X):
        if self.random_state != 2:
            return super().effect(X)
        if self.fault == "crash":
            os._exit(1)
        if self.fault == "raise":
            raise RuntimeError("diverged")
        return np.full(len(X), np.nan) if self.fault == "nan" else np.zeros((len(X), 2))


def read_started_fits(log):
    """Return the (seed, process id) of each fit that `LoggingModel` started."""
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [tuple(map(int, line.split()[:2])) for line in lines]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def drop_timings(results):
    """Drop the only column of `results` that differs between identical runs."""
    return results.drop(columns="seconds")
