"""The built-in benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pandas as pd

from nnci import datasets
from nnci.datasets import Dataset
from nnci.datasets.loaders import ACIC2016_INSTANCES, ACIC2018_INSTANCES, IHDP_INSTANCES
from nnci.exceptions import InputError


@dataclass(frozen=True)
class Benchmark:
    """A numbered sequence of data sets with known effects.

    Parameters
    ----------
    name : str
        The value of the results' ``dataset`` column.
    load : callable
        ``load(i)`` returns realization i, counted from 1, as a `Dataset` with ``true_effect``. It
        must be deterministic.
    realizations : int
        The default number of realizations to run.
    test_size : float, default=0.2
        The fraction of rows in the test set.
    limit : int, optional
        The number of realizations that exist, if it is finite.
    """

    name: str
    load: Callable[[int], Dataset]
    realizations: int
    test_size: float = 0.2
    limit: int | None = None


def _load_ihdp(realization: int) -> Dataset:
    is_published = realization <= IHDP_INSTANCES
    return datasets.load_ihdp(realization) if is_published else datasets.make_ihdp(realization)


def _load_synthetic(realization: int) -> Dataset:
    return datasets.make_synthetic(random_state=realization)


def _load_confounded(realization: int) -> Dataset:
    return datasets.make_confounded(random_state=realization)


def _load_acic2016(realization: int) -> Dataset:
    # One-hot encode the text columns, so that X is numeric in every built-in benchmark.
    data = datasets.load_acic2016(realization)
    return replace(data, X=pd.get_dummies(data.X, dtype=float))


def _load_acic2018(realization: int) -> Dataset:
    is_large, index = divmod(realization - 1, ACIC2018_INSTANCES)
    return datasets.load_acic2018(index + 1, size=10_000 if is_large else 5_000)


def _load_twins(realization: int) -> Dataset:
    # Twins is a single table, so realizations differ only in their train-test split.
    return datasets.load_twins()


BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark("ihdp", _load_ihdp, IHDP_INSTANCES),
        Benchmark("synthetic", _load_synthetic, 100, test_size=0.1),
        Benchmark("acic2018", _load_acic2018, 2 * ACIC2018_INSTANCES, limit=2 * ACIC2018_INSTANCES),
        Benchmark("acic2016", _load_acic2016, ACIC2016_INSTANCES, limit=ACIC2016_INSTANCES),
        Benchmark("twins", _load_twins, 10),
        Benchmark("confounded", _load_confounded, 10),
    )
}


def get_benchmark(dataset: str | Benchmark) -> Benchmark:
    """Return the built-in benchmark named `dataset`, or `dataset` itself if it is a `Benchmark`."""
    if isinstance(dataset, Benchmark):
        return dataset
    if not isinstance(dataset, str) or dataset not in BENCHMARKS:
        raise InputError(
            f"{dataset!r} is not a benchmark. The built-in benchmarks are {', '.join(BENCHMARKS)}."
        )
    return BENCHMARKS[dataset]


def has_builtin_loader(benchmark: Benchmark) -> bool:
    """Return whether `benchmark` loads its data with one of this module's functions."""
    return any(benchmark.load is builtin.load for builtin in BENCHMARKS.values())
