"""Speed, memory and type 1 error benchmarks of nnci.evaluation."""

import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest

import nnci
from nnci.evaluation import compare, performance_profiles, run_benchmark


def simulate_null_errors(rng, n_problems, n_models):
    """Return skewed errors of equally good models, on problems of very different scales."""
    return rng.lognormal(size=(n_problems, 1)) * rng.lognormal(size=(n_problems, n_models))


# 99 is the largest problem count that uses permutations, and therefore the slowest case.
@pytest.mark.parametrize("n_problems", [99, 1_000, 100_000])
def test_compare_and_profiles_take_under_a_second_per_thousand_problems(benchmark, n_problems):
    errors = simulate_null_errors(np.random.default_rng(0), n_problems, 12)

    def compare_and_profile():
        return compare(errors), performance_profiles(errors).curves()

    benchmark.pedantic(compare_and_profile, rounds=3)
    assert benchmark.stats["median"] < max(1, n_problems / 1_000)


@pytest.mark.parametrize(
    ("n_problems", "n_models", "n_correlated"),
    [(10, 2, 0), (10, 4, 0), (10, 4, 3), (100, 4, 0), (100, 4, 3), (1_000, 12, 0)],
)
def test_default_post_hoc_test_controls_type_1_error_level(
    n_problems, n_models, n_correlated, report
):
    rng, n_draws = np.random.default_rng(n_problems + n_models), 2_000
    rejected = {"permutation": 0, "paper": 0}
    for _ in range(n_draws):
        errors = simulate_null_errors(rng, n_problems, n_models)
        errors[:, :n_correlated] = errors[:, :1]
        errors *= rng.lognormal(sigma=0.1, size=errors.shape)
        for method in rejected:
            rejected[method] += compare(errors, method=method).table["worse"].any()
    rates = {method: f"{count / n_draws:.1%}" for method, count in rejected.items()}
    report(
        "False positive rate",
        problems=n_problems,
        models=n_models,
        n_correlated=n_correlated,
        **rates,
    )
    assert rejected["permutation"] / n_draws < 0.05 + 3 * (0.05 * 0.95 / n_draws) ** 0.5


def measure_fits_per_minute(directory, n_workers):
    """Return the throughput with 16 identical fits per worker, including worker start-up."""
    models = {f"copy {number}": nnci.NNTARnet(recipe="paper") for number in range(n_workers)}
    start = time.perf_counter()
    results = run_benchmark("synthetic", models, directory, realizations=16, n_jobs=n_workers)
    assert results["failure"].isna().all()
    return 60 * len(results) / (time.perf_counter() - start)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_two_workers_nearly_double_throughput(tmp_path, report):
    one_worker_rate, two_worker_rate = (
        measure_fits_per_minute(tmp_path / "one", 1),
        measure_fits_per_minute(tmp_path / "two", 2),
    )
    report(
        "Fits per minute",
        one_worker=round(one_worker_rate, 1),
        two_workers=round(two_worker_rate, 1),
    )
    assert two_worker_rate / one_worker_rate >= 1.7


def test_memory_does_not_grow_during_a_run(tmp_path, report):
    models = {"m": nnci.NNDragonnet(recipe="paper", epochs=5)}
    driver, rss_samples = psutil.Process(), []
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(
            run_benchmark, "synthetic", models, tmp_path, realizations=200, n_jobs=1
        )
        while not run.done():
            try:
                rss_samples.append(
                    sum(p.memory_info().rss for p in (driver, *driver.children())) / 2**20
                )
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
    assert run.result()["failure"].isna().all()
    _, middle, last = (part.max() for part in np.array_split(rss_samples, 3))
    report("Peak MiB of a run", middle_third=round(middle), last_third=round(last))
    assert last < 1.03 * middle
