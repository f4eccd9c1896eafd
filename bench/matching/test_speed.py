"""Matching speed against other libraries, and its scaling. Times are CPU seconds on one thread."""

import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import nnci
from bench.matching import workloads
from bench.matching.r import RSCRIPT, run_r

pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")
DESIGNS = [(d, replace) for d in ("mahalanobis", "propensity") for replace in (True, False)]


def measure_cpu_time(call, rounds=3):
    with threadpool_limits(1):
        return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=rounds))


def match_and_estimate(X, treated, y, **settings):
    return nnci.match(X, treatment=treated, **settings).ate(y)


def time_nnci(distance, replace):
    """Return the CPU times of the design alone, and of the design with the estimate."""
    X, treated, y = workloads.make_gaussian(20_000)
    settings = {"distance": distance, "replace": replace}
    calls = partial(nnci.match, X, treatment=treated), partial(match_and_estimate, X, treated, y)
    return [measure_cpu_time(partial(call, **settings), 15) for call in calls]


def format_measurements(measurements):
    return {name: value and f"{value:.3g}" for name, value in measurements.items()}


@pytest.mark.skipif(not RSCRIPT, reason="needs Rscript, with Matching, MatchIt and jsonlite")
@pytest.mark.parametrize(("distance", "replace"), DESIGNS)
def test_speed_relative_to_r(report, distance, replace):
    case = {"distance": distance, "replace": replace, "fast": True, "tolerance": 1e-5}
    case |= {"bias_correction": False, "variance_neighbors": 0}
    packages = ["Matching"] + ["MatchIt"] * (4 if distance == "propensity" else 1)
    X, treated, y = workloads.make_gaussian(20_000)
    cases = [case | {"package": package} for package in packages]
    first, *others = run_r(X, treated, y, cases)
    regression = min(result["estimate_seconds"] for result in others)
    matchit = min(result["seconds"] - result["estimate_seconds"] for result in others)
    pairs, whole = time_nnci(distance, replace)
    best = min(first["seconds"], matchit)
    measurements = {"nnci": pairs, "Matching": first["seconds"], "MatchIt": matchit}
    measurements |= {"ratio": best / pairs, "nnci with ate": whole, "R with lm": best + regression}
    measurements["whole ratio"] = (best + regression) / whole
    report(
        "Against R, 20,000 x 15",
        distance=distance,
        replace=replace,
        **format_measurements(measurements),
    )
    target = 100 if distance == "mahalanobis" else 3
    assert min(measurements["ratio"], measurements["whole ratio"]) >= target


def compute_coordinates(X, treated, distance):
    from sklearn.linear_model import LogisticRegression

    if distance == "mahalanobis":
        return pd.DataFrame(X @ np.linalg.cholesky(np.linalg.inv(np.cov(X.T))))
    model = LogisticRegression(C=np.inf).fit(X, treated)
    return pd.DataFrame(model.decision_function(X))


def run_causalml(X, treated, y, distance, replace):
    from causalml.match import NearestNeighborMatch

    scores = compute_coordinates(X, treated, distance).add_prefix("x")
    if distance == "mahalanobis":
        scores["padding"] = 0.0  # From 16 columns, scikit-learn uses its faster brute force.
    matcher = NearestNeighborMatch(caliper=1e9, replace=replace, shuffle=False, n_jobs=1)
    matcher.match(scores.assign(t=treated.astype(int)), "t", list(scores))


def run_causallib(X, treated, y, distance, replace):
    from causallib.contrib.faissknn import FaissNearestNeighbors
    from causallib.estimation import Matching

    scores, arm = compute_coordinates(X, treated, distance), pd.Series(treated.astype(int))
    matcher = Matching(
        metric="euclidean", matching_mode="treatment_to_control", knn_backend=FaissNearestNeighbors
    )
    matcher.fit(scores, arm, pd.Series(y)).match(scores, arm)


# Without replacement, causalml takes only one column, and causallib solves another problem.
@pytest.mark.parametrize(("distance", "replace"), [d for d in DESIGNS if d != DESIGNS[1]])
def test_speed_relative_to_python_libraries(report, distance, replace):
    for module in ("bench.feature_peers", "causalml.match", "causallib"):
        pytest.importorskip(module)
    arguments = *workloads.make_gaussian(20_000), distance, replace
    peers = {
        "causalml": measure_cpu_time(partial(run_causalml, *arguments), 3 if replace else 1),
        "causallib": measure_cpu_time(partial(run_causallib, *arguments), 2) if replace else None,
    }
    nnci_seconds = time_nnci(distance, replace)[0]
    measurements = {
        "nnci": nnci_seconds,
        **peers,
        "ratio": min(filter(None, peers.values())) / nnci_seconds,
    }
    report(
        "Against Python, pairs only",
        distance=distance,
        replace=replace,
        **format_measurements(measurements),
    )
    assert measurements["ratio"] >= 1


SCARCE = {"replace": False, "drop_unmatched": True}
GROWTH = {
    "scarce controls, propensity": (
        partial(workloads.make_gaussian, intercept=0, strength=0.6),
        SCARCE | {"distance": "propensity"},
    ),
    "the same, in the data's order": (
        partial(workloads.make_gaussian, intercept=0, strength=0.6),
        SCARCE | {"distance": "propensity", "order": "data"},
    ),
    "scarce controls, 3 columns": (
        partial(workloads.make_gaussian, d=3, intercept=0, strength=1),
        SCARCE,
    ),
    "the same, 3 columns, in the data's order": (
        partial(workloads.make_gaussian, d=3, intercept=0, strength=1),
        SCARCE | {"order": "data"},
    ),
    "8 binary columns": (workloads.make_binary, {}),
    "8 binary columns, greedy": (workloads.make_binary, SCARCE),
    "strata of ten": (workloads.make_small_strata, {"exact": 0, "drop_unmatched": True}),
    "strata of ten, greedy": (workloads.make_small_strata, SCARCE | {"exact": 0}),
}


@pytest.mark.parametrize("name", GROWTH)
def test_time_is_not_quadratic(report, name):
    make, settings = GROWTH[name]
    small, large = (
        measure_cpu_time(partial(match_and_estimate, *make(n), **settings), rounds)
        for n, rounds in ((40_000, 2), (400_000, 1))
    )
    times = {"40,000": f"{small:.2f}", "400,000": f"{large:.2f}", "ratio": f"{large / small:.0f}"}
    report("Ten times the rows", design=name, **times)
    assert large / small < 10**1.5


MILLION = """
import resource, time, warnings
import nnci
from bench.matching.workloads import make_gaussian

warnings.filterwarnings("ignore", "Balance is poor")
X, treated, y = make_gaussian(1_000_000)
start = time.process_time()
estimate = nnci.match(X, treatment=treated, **{settings}).ate(y)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.process_time() - start, peak, estimate.value)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's units of memory")
@pytest.mark.parametrize(("distance", "replace"), DESIGNS)
def test_memory_for_a_million_rows(report, distance, replace):
    code = MILLION.format(settings={"distance": distance, "replace": replace, "n_threads": 1})
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    seconds, kilobytes, value = map(float, output.split())
    measured = {"seconds": f"{seconds:.1f}", "peak_GB": f"{kilobytes * 1024e-9:.2f}"}
    report("1,000,000 x 15", distance=distance, replace=replace, **measured)
    assert kilobytes * 1024 < 2e9 and value == pytest.approx(1, abs=0.02)
