"""A trial: one fit of one model on one realization, which is the unit of work of a worker."""

import functools
import hashlib
import platform
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import pandas as pd

import nnci
from nnci.datasets import Dataset
from nnci.evaluation.benchmarks import Benchmark
from nnci.evaluation.metrics import METRIC_VARIANTS, METRICS
from nnci.evaluation.models import clone_with_parameters, get_parameters
from nnci.exceptions import InputError


@dataclass(frozen=True)
class Trial:
    """The inputs that determine one row of the results."""

    benchmark: Benchmark
    realization: int
    model: str
    estimator: Any
    seed: int

    @property
    def key(self) -> tuple[str, int, str]:
        return self.benchmark.name, self.realization, self.model

    def build_record(self, **fields: Any) -> dict[str, Any]:
        """Return this trial's key and seed, together with `fields`."""
        dataset, realization, model = self.key
        identity = {"dataset": dataset, "realization": realization, "model": model}
        return {**identity, "seed": self.seed, **fields}


def load_problem(benchmark: Benchmark, realization: int) -> Dataset:
    """Load a realization, and check that it has true effects."""
    data = benchmark.load(realization)
    if not isinstance(data, Dataset) or data.true_effect is None:
        raise InputError(
            f"Benchmark {benchmark.name!r} must load a Dataset with true_effect: "
            "errors can be measured only against known effects."
        )
    return data


def run_trial(trial: Trial) -> dict[str, Any]:
    """Fit and score the model. Its exceptions are recorded, and the loader's propagate."""
    data = load_problem(trial.benchmark, trial.realization)
    train, test = data.split(trial.seed, trial.benchmark.test_size)
    start = time.perf_counter()
    try:
        fields: dict[str, Any] = _fit_and_score(trial, train, test)
    except (Exception, SystemExit) as error:
        fields = {"failure": f"{type(error).__name__}: {error}"}
    seconds = round(time.perf_counter() - start, 4)
    return trial.build_record(
        **fields,
        seconds=seconds,
        data_hash=compute_data_hash(data),
        versions=_get_library_versions(),
    )


def _fit_and_score(trial: Trial, train: Dataset, test: Dataset) -> dict[str, float]:
    parameters = get_parameters(trial.estimator)
    defaults = {"random_state": trial.seed, "n_threads": 1}
    unset = {name: value for name, value in defaults.items() if parameters.get(name, 0) is None}
    model = clone_with_parameters(trial.estimator, unset)
    model.fit(train.X.copy(), train.y, treatment=train.treatment)
    splits = {"train": train, "test": test}
    effects = {split: model.effect(subset.X) for split, subset in splits.items()}
    return {
        name + suffix: metric(getattr(splits[split], attribute), effects[split])
        for suffix, (split, attribute) in METRIC_VARIANTS.items()
        if getattr(splits[split], attribute) is not None
        for name, metric in METRICS.items()
    }


def compute_data_hash(data: Dataset) -> str:
    """Return a hash of the covariates, outcomes, treatment and true effects."""
    # Hash the outcomes as float32, because the last bit of float64 exp() differs between CPUs.
    vectors = pd.DataFrame({"y": data.y, "effect": data.true_effect, "treatment": data.treatment})
    digest = hashlib.sha256()
    for table in (data.X, vectors.astype("float32")):
        digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
    return digest.hexdigest()[:12]


@functools.cache
def _get_library_versions() -> str:
    versions = [f"nnci {nnci.__version__}", f"python {platform.python_version()}"]
    for package in ("numpy", "scikit-learn", "tensorflow", "keras"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return ", ".join(versions)
