"""Fit time and memory, against grf and causalml, and the paper recipe's error on IHDP."""

import json
import os
import subprocess
import sys
import time
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nnci
from bench.accuracy import panel, peers

pytestmark = pytest.mark.usefixtures("data_home")

# Fit time depends on early stopping, so each time is averaged over these seeds.
SEEDS = {"ihdp": (1, 2, 3), "acic2016": (1,)}


def fit_model(recipe, data, seed, **settings):
    model = nnci.NNDragonnet(recipe, random_state=seed, **settings)
    return model.fit(data.X, data.y, treatment=data.treatment)


@cache
def time_causalml(backend, name):
    import keras
    from causalml.inference import jax, tf

    def time_fit(seed, **settings):
        train, test = panel.load_split(name, seed)
        x, y = peers.encode_covariates(train, test)[0], (train.y - train.y.mean()) / train.y.std()
        keras.utils.set_random_seed(seed)
        model = {"TensorFlow": tf, "JAX": jax}[backend].DragonNet(verbose=False, **settings)
        start = time.perf_counter()
        model.fit(x, treatment=train.treatment, y=y)
        return time.perf_counter() - start

    time_fit(1, adam_epochs=1, epochs=1)
    return np.mean([time_fit(seed) for seed in SEEDS[name]])


@pytest.mark.parametrize(
    ("recipe", "name", "min_speedups"),
    [
        ("paper", "ihdp", {"TensorFlow": 5, "JAX": 2}),
        ("auto", "ihdp", {"TensorFlow": 2}),
        ("auto", "acic2016", {"TensorFlow": 2}),
    ],
)
def test_warm_fit_is_faster_than_causalml(benchmark, report, recipe, name, min_speedups):
    import_module("tensorflow")  # Import first, so that nnci doesn't set the peer's thread count.
    training_sets = {seed: panel.load_split(name, seed)[0] for seed in SEEDS[name]}
    fit_model(recipe, training_sets[1], 0, epochs=1)

    def fit_all_sets():
        for seed, data in training_sets.items():
            model = fit_model(recipe, data, seed)
            if recipe == "auto":
                model.ate("treated")

    benchmark.pedantic(fit_all_sets, rounds=1)
    nnci_seconds = benchmark.stats["mean"] / len(training_sets)
    ratios = {backend: time_causalml(backend, name) / nnci_seconds for backend in min_speedups}
    for backend, ratio in ratios.items():
        times = {
            "nnci": f"{nnci_seconds:.2f} s",
            "causalml": f"{ratio * nnci_seconds:.1f} s ({backend})",
        }
        report("Warm fit", recipe=recipe, data=name, **times, ratio=f"{ratio:.1f}")
    assert all(ratios[backend] >= minimum for backend, minimum in min_speedups.items())


def test_paper_recipe_meets_its_ihdp_target(report):
    errors = []
    for i in range(1, 51):
        train, test = panel.load_split("ihdp", i)
        effect = fit_model("paper", train, i).effect(test.X)
        errors.append(nnci.evaluation.root_pehe(test.true_effect, effect))
    report("Paper recipe, IHDP 1-50", mean_test_root_pehe=f"{np.mean(errors):.3f}")
    assert np.mean(errors) <= 1.28


def run_json_command(*command, cores=None):
    """Return the JSON that `command` prints, with its CPU affinity limited to `cores` cores."""
    set_affinity = cores and partial(
        os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores]
    )
    return json.loads(subprocess.check_output(list(map(str, command)), preexec_fn=set_affinity))


def call_in_subprocess(function, *arguments, cores=None):
    script = (
        f"import json, bench.test_fit as b; print(json.dumps(b.{function.__name__}{arguments}))"
    )
    return run_json_command(sys.executable, "-c", script, cores=cores)


def make_dataset(n_rows, n_columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_columns))
    control = x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3]
    return panel.simulate_gaussian(rng, x, 1 / (1 + np.exp(-x[:, 0])), control, 1 + np.abs(x[:, 4]))


def time_complete_fits(n_rows, n_columns, *weighted_flags):
    """Time a warm fit, ``ate()`` and the CATE intervals, once for each of `weighted_flags`."""
    data = make_dataset(n_rows, n_columns)
    weights = np.random.default_rng(1).lognormal(0, 0.5, n_rows)

    def time_fit(is_weighted, **settings):
        start = time.perf_counter()
        model = nnci.NNDragonnet(random_state=0, **settings)
        sample_weight = weights if is_weighted else None
        model.fit(data.X, data.y, treatment=data.treatment, sample_weight=sample_weight).ate()
        model.effect_interval()
        return time.perf_counter() - start

    time_fit(False, epochs=1)
    return list(map(time_fit, weighted_flags))


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize(("n_rows", "min_speedup"), [(2_000, 2), (10_000, 5)])
def test_warm_fit_is_faster_than_grf(tmp_path, report, n_rows, min_speedup, cores):
    """Requires ``Rscript`` on PATH, with the package grf."""
    data, path = make_dataset(n_rows, 10), tmp_path / "table.csv"
    np.savetxt(path, np.column_stack([data.y, data.treatment, data.X]), delimiter=",")
    script = Path(__file__).with_name("grf_seconds.R")
    grf_seconds = run_json_command("Rscript", script, path, cores, cores=cores)
    nnci_seconds = min(
        call_in_subprocess(time_complete_fits, n_rows, 10, False, False, cores=cores)
    )
    times = {
        "nnci": f"{nnci_seconds:.2f} s",
        "grf": f"{grf_seconds:.1f} s",
        "ratio": f"{grf_seconds / nnci_seconds:.1f}",
    }
    report("Fit, average and intervals on 10 columns", rows=n_rows, cores=cores, **times)
    assert grf_seconds / nnci_seconds >= min_speedup


@pytest.mark.parametrize("n_rows", [2_000, 20_000])
def test_sample_weights_add_under_30_percent_to_fit_time(report, n_rows):
    seconds = call_in_subprocess(time_complete_fits, n_rows, 25, False, True, False, True)
    unweighted, weighted = min(seconds[::2]), min(seconds[1::2])
    times = {"unweighted": f"{unweighted:.2f} s", "weighted": f"{weighted:.2f} s"}
    report("Weights, on 25 columns", rows=n_rows, **times, ratio=f"{weighted / unweighted:.2f}")
    assert weighted / unweighted < 1.3


def measure_memory_growth(recipe):
    import psutil

    sizes = []
    for i, n in enumerate(np.random.default_rng(0).integers(300, 1000, 100)):
        fit_model(
            recipe, nnci.datasets.make_confounded(int(n), random_state=i), i, epochs=10
        ).effect()
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    return max(sizes[5:]) - sizes[4]


@pytest.mark.parametrize("recipe", ["paper", "auto"])
def test_memory_does_not_grow_over_repeated_fits(report, recipe):
    growth = call_in_subprocess(measure_memory_growth, recipe)
    report("Memory growth from the 5th fit to the 100th", recipe=recipe, MB=f"{growth:.0f}")
    assert growth < 100


def measure_large_fit(n_rows):
    """Return seconds, peak gigabytes and root PEHE. ``n_rows=None`` selects ACIC 2018."""
    import resource

    data = make_dataset(n_rows, 25) if n_rows else nnci.datasets.load_acic2018(1, size=50_000)
    fit_model("auto", data.take(np.arange(2000)), 0, epochs=1)
    start = time.perf_counter()
    model = fit_model("auto", data, 0)
    model.ate("overlap")
    seconds = time.perf_counter() - start
    rows = data.take(np.arange(10_000))
    error = nnci.evaluation.root_pehe(rows.true_effect, model.effect(rows.X))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, error


def test_large_fits_have_bounded_memory_and_linear_time(report):
    sizes = {"ACIC 2018, 50,000 x 177": None, "100,000 x 25": 100_000, "1,000,000 x 25": 1_000_000}
    costs = {size: call_in_subprocess(measure_large_fit, size) for size in sizes.values()}
    for name, size in sizes.items():
        seconds, gigabytes, error = costs[size]
        cells = {"seconds": f"{seconds:.0f}", "GB": f"{gigabytes:.1f}", "root_pehe": f"{error:.3f}"}
        report("Default fit and ate on large tables", data=name, **cells)
    assert max(gigabytes for _, gigabytes, _ in costs.values()) < 6
    assert costs[1_000_000][0] < 12 * costs[100_000][0]
