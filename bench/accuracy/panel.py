"""The data sets on which accuracy is measured, and six generators of difficult cases."""

import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.accuracy import designs, holdout_designs
from bench.accuracy.seeds import get_design_name, get_seed_key
from nnci import datasets
from nnci.datasets import Dataset

TEST_ROW_COUNT, DRAWS = 1_000, range(1, 6)


def simulate_gaussian(rng, x, propensity, control, effect, noise_scale=1.0) -> Dataset:
    return designs.simulate_dataset(
        rng, x, propensity, control, effect, lambda y: rng.normal(y, noise_scale)
    )


def make_no_effect(seed: int, n: int = 2_000) -> Dataset:
    rng = np.random.default_rng([1, seed])
    x = rng.normal(size=(n, 10))
    prognostic_score = (
        x[:, 0] + 0.7 * x[:, 1] + 0.5 * (x[:, 2] ** 2 - 1) + 0.5 * np.sin(2 * x[:, 3])
    )
    return simulate_gaussian(
        rng, x, expit(1.5 * prognostic_score), 2 * prognostic_score + x[:, 4], 0.0
    )


def make_dense_linear(seed: int, n: int = 2_000) -> Dataset:
    rng = np.random.default_rng([2, seed])
    x = rng.normal(size=(n, 100))
    slopes, effect_slopes, selection = rng.normal(0, 0.1, (3, 100))
    propensity = expit(x @ (slopes + selection) / 2)
    return simulate_gaussian(rng, x, propensity, 3 * x @ slopes, 1 + x @ effect_slopes)


def make_binary_noise(seed: int, n: int = 2_000) -> Dataset:
    rng = np.random.default_rng([3, seed])
    x = (rng.random((n, 7)) < 0.5).astype(float)
    return simulate_gaussian(rng, x, expit(x[:, 0] - x[:, 1]), 0.0, 0.0)


def make_local_structure(seed: int, n: int = 4_000) -> Dataset:
    """Forty narrow Gaussian bumps in each arm, over two of the four columns."""
    rng = np.random.default_rng([4, seed])
    x = rng.random((n, 4))

    def draw_bumps():
        distances = ((x[:, None, :2] - rng.random((40, 2))) ** 2).sum(axis=2)
        return np.exp(-distances / (2 * 0.05**2)) @ rng.choice([-2.0, 2.0], 40)

    return simulate_gaussian(
        rng,
        x,
        expit(x[:, 0] + x[:, 2] - 1),
        x[:, 2] + draw_bumps(),
        1 + draw_bumps(),
        noise_scale=0.3,
    )


def _make_smooth_design(rng, n: int, log_odds: float) -> Dataset:
    x = rng.normal(size=(n, 10))
    control = x[:, 0] + np.sin(x[:, 1]) + 0.5 * x[:, 2] * x[:, 3]
    effect = 1 + 0.5 * x[:, 0] + 0.5 * (x[:, 4] > 0)
    return simulate_gaussian(
        rng, x, expit(log_odds + 0.6 * x[:, 0] - 0.4 * x[:, 1]), control, effect
    )


def make_few_rows(seed: int) -> Dataset:
    return _make_smooth_design(np.random.default_rng([5, seed]), 200, log_odds=0)


def make_rare_treatment(seed: int) -> Dataset:
    return _make_smooth_design(np.random.default_rng([6, seed]), 3_000, log_odds=-3.17)


def _load_acic2018(instance: int) -> Dataset:
    return datasets.load_acic2018((instance - 1) % 5 + 1, size=5_000 if instance <= 5 else 10_000)


def _load_setting_arrays(directory: str, setting: int) -> dict:
    sets = np.load(Path(os.environ["NNCI_DATA_HOME"], directory, "sets.npz"))
    (index,) = np.flatnonzero(sets["setting"] == setting)
    return {name: values[index] for name, values in sets.items()}


def load_acic2017(setting: int) -> Dataset:
    arrays = _load_setting_arrays("acic2017", setting)
    x = pd.read_csv(Path(os.environ["NNCI_DATA_HOME"], "acic2017", "x.csv.gz"))
    return Dataset(x, arrays["y"], arrays["z"], true_effect=arrays["tau"])


def load_acic2016_competition(setting: int) -> Dataset:
    arrays, x = _load_setting_arrays("acic2016_competition", setting), datasets.load_acic2016(1).X
    return Dataset(x, arrays["y"], arrays["z"], true_effect=arrays["mu1"] - arrays["mu0"])


# Maps each name to a function of the instance number, and to the instance numbers.
GENERATED: dict[str, tuple[Callable[[int], Dataset], Sequence[int]]] = {
    "no_effect": (make_no_effect, range(1, 6)),
    "dense_linear": (make_dense_linear, range(1, 6)),
    "binary_noise": (make_binary_noise, range(1, 6)),
    "local_structure": (make_local_structure, range(1, 6)),
    "few_rows": (make_few_rows, range(1, 21)),
    "rare_treatment": (make_rare_treatment, range(1, 11)),
}
PANEL = {
    "ihdp": (datasets.load_ihdp, range(1, 51)),
    "acic2016": (datasets.load_acic2016, range(1, 6)),
    "acic2018": (_load_acic2018, range(1, 11)),
    "twins": (lambda _: datasets.load_twins(), range(1, 4)),
    "synthetic": (lambda instance: datasets.make_synthetic(random_state=instance), range(1, 21)),
    **GENERATED,
}
# The ACIC 2017 settings are a half fraction that contains every pair of factor levels.
DATASETS = {**PANEL, "acic2017": (load_acic2017, (9, 12, 14, 15, 18, 19, 21, 24))}

DEVELOPMENT_DESIGNS, HOLDOUT_DESIGNS, COMPONENT_DESIGNS = (
    {get_design_name(design): (design, row_count) for design, row_count in group.items()}
    for group in (designs.DESIGNS, holdout_designs.DESIGNS, designs.COMPONENT_DESIGNS)
)
DESIGNS = DEVELOPMENT_DESIGNS | HOLDOUT_DESIGNS | COMPONENT_DESIGNS


def get_instances(name: str) -> Sequence[int]:
    return DRAWS if name in DESIGNS else DATASETS[name][1]


def load_split(name: str, instance: int) -> tuple[Dataset, Dataset]:
    """Return the training and test rows of one instance of the data set or design `name`."""
    if name not in DESIGNS:
        return DATASETS[name][0](instance).split(instance)
    design, row_count = DESIGNS[name]
    rng = np.random.default_rng([zlib.crc32(get_seed_key(design)), instance])
    data = design(rng, row_count + TEST_ROW_COUNT)
    return data.take(np.arange(row_count)), data.take(np.arange(row_count, len(data)))
