"""Public data sets and generators, all returning a `Dataset`."""

from nnci.datasets.cache import data_home, fetch
from nnci.datasets.dataset import Dataset
from nnci.datasets.generators import make_confounded, make_ihdp, make_synthetic
from nnci.datasets.loaders import (
    load_acic2016,
    load_acic2018,
    load_ihdp,
    load_lalonde,
    load_nhefs,
    load_pension,
    load_twins,
)

__all__ = [
    "Dataset",
    "data_home",
    "fetch",
    "load_acic2016",
    "load_acic2018",
    "load_ihdp",
    "load_lalonde",
    "load_nhefs",
    "load_pension",
    "load_twins",
    "make_confounded",
    "make_ihdp",
    "make_synthetic",
]


def __dir__() -> list[str]:
    return __all__
