"""End-to-end timings of the public API against the fastest peer, on every workload.

    pytest bench/test_features.py

Each time is the minimum over its runs. A peer that needs more than 0.7 s runs an evenly spaced
sample of the queries, and its time is extrapolated; its index is always built in full. The printed
table is the one in docs/search-speed.md.
"""

import math
import statistics
import time
import timeit
from typing import NamedTuple

import numpy as np
import pytest

import nnci
from bench import feature_workloads as workloads
from bench.feature_peers import FittedPeer, get_peers, time_peers
from nnci.neighbors import build_info
from nnci.neighbors.subsampling import select_references
from tests.neighbors.reference import compute_reference_outcomes

MIN_AVX512_RATIO, MIN_AVX2_RATIO, MIN_MEAN_RATIO = 3, 2, 12
HAS_AVX512 = build_info()["instruction_set"] == "avx512"

CASES = [
    pytest.param(name, p, id=f"{name}-{metric}")
    for name in workloads.WORKLOADS
    for metric, p in workloads.METRICS.items()
]
CASES += [pytest.param("30000x25", p, id=f"30000x25-p{p}") for p in (3, 1.5)]
METRIC_NAMES = {p: metric.title() for metric, p in workloads.METRICS.items()}


class Result(NamedTuple):
    name: str
    ratio: float
    avx2_ratio: float  # NaN unless the CPU supports AVX-512


RESULTS = []


def format_milliseconds(seconds):
    return f"{float(f'{1e3 * seconds:.3g}'):,g}"


def measure_best_time(benchmark, run_search):
    time.sleep(0.2)  # Wait for the previous peer's idle threads to stop spinning.
    first_seconds = timeit.timeit(run_search, number=1)
    result = benchmark.pedantic(run_search, rounds=min(500, math.ceil(0.4 / first_seconds)))
    return min(first_seconds, benchmark.stats["min"]), result


def measure_avx2_time(monkeypatch, make_search):
    if not HAS_AVX512:
        return math.nan
    with monkeypatch.context() as patch:
        patch.setenv("NNCI_INSTRUCTION_SET", "avx2")
        run_search = make_search()
        first_seconds = timeit.timeit(run_search, number=1)
        repeat = min(500, math.ceil(0.4 / first_seconds))
        return min(first_seconds, *timeit.repeat(run_search, number=1, repeat=repeat))


@pytest.fixture(name="record_result")
def make_recorder(benchmark, report):
    def record_result(
        name, label, p, nnci_seconds, avx2_seconds, peers, sampled=False, mismatch_fraction=0.0
    ):
        fastest = min(peers, key=peers.get)
        result = Result(name, peers[fastest] / nnci_seconds, peers[fastest] / avx2_seconds)
        benchmark.extra_info.update({"peers": peers, "avx2": avx2_seconds, "ratio": result.ratio})
        columns = {
            "workload": "" if RESULTS and RESULTS[-1].name == name else label,
            "metric": METRIC_NAMES.get(p, f"p = {p}"),
            "nnci": format_milliseconds(nnci_seconds),
            **({"with AVX2": format_milliseconds(avx2_seconds)} if HAS_AVX512 else {}),
            "fastest peer": fastest,
            "its time": format_milliseconds(peers[fastest]) + "†" * sampled,
            "ratio": f"{result.ratio:,.{int(result.ratio < 10)}f}",
            "its rows that differ": f"{mismatch_fraction:.1%}" if mismatch_fraction else "",
        }
        report("Neighbour features (ms)", **columns)
        RESULTS.append(result)
        assert result.ratio >= (MIN_AVX512_RATIO if HAS_AVX512 else MIN_AVX2_RATIO)
        assert not result.avx2_ratio < MIN_AVX2_RATIO

    return record_result


@pytest.mark.parametrize(("name", "p"), CASES)
def test_full_table_is_faster_than_peers(benchmark, monkeypatch, record_result, name, p):
    workload = workloads.load_workload(name)
    X, y, treatment, k = workload.X, workload.y, workload.treatment, workload.k

    settings = {"k": k, "p": p, "arms": range(workload.n_arms) if workload.n_arms > 2 else None}

    def run_search():
        return nnci.neighbor_outcomes(
            X, y, treatment=treatment, subsample=workload.subsample, random_state=0, **settings
        )

    nnci_seconds, means = measure_best_time(benchmark, run_search)
    avx2_seconds = measure_avx2_time(monkeypatch, lambda: run_search)

    arms = range(workload.n_arms)
    row_arms = select_references(treatment, None, k, workload.subsample, 0, list(map(str, arms)))
    reference_rows, rows = np.flatnonzero(row_arms >= 0), np.arange(8) * len(X) // 8
    leave_one_out = {"groups": reference_rows, "queries": X[rows], "query_groups": rows}
    expected = compute_reference_outcomes(
        X[reference_rows],
        y[reference_rows],
        row_arms[reference_rows],
        arms=arms,
        k=k,
        p=p,
        **leave_one_out,
    )
    tolerance = {"rtol": 0, "atol": 1e-12 * np.abs(y).max()}
    np.testing.assert_allclose(means[rows], expected, **tolerance)

    timings = time_peers(workload, row_arms, p)
    best = timings[0]
    agrees = np.isclose(best.means, means[best.rows], **tolerance).all(axis=1)
    peers = {timing.name: timing.seconds for timing in timings}
    sampled = len(best.rows) < len(X)
    record_result(
        name,
        workloads.format_label(name),
        p,
        nnci_seconds,
        avx2_seconds,
        peers,
        sampled,
        1 - agrees.mean(),
    )


@pytest.mark.parametrize(
    "p", [pytest.param(p, id=f"one_query-{metric}") for metric, p in workloads.METRICS.items()]
)
def test_single_query_is_faster_than_peers(benchmark, monkeypatch, record_result, p):
    table = workloads.make_gaussian(100_001, 25)
    workload, query = workloads.make_workload(table[1:]), table[:1]

    def make_search():
        fitted = nnci.NeighborOutcomes(p=p).fit(
            workload.X, workload.y, treatment=workload.treatment
        )
        return lambda: fitted.transform(query)

    nnci_seconds, means = measure_best_time(benchmark, make_search())
    expected = compute_reference_outcomes(
        workload.X, workload.y, workload.treatment, p=p, queries=query
    )
    np.testing.assert_allclose(means, expected, rtol=0, atol=1e-12)
    peers, agrees = {}, {}
    for name, peer in get_peers(p, 25).items():
        fitted = FittedPeer(peer, workload, workload.treatment, p)
        peers[name] = min(
            timeit.repeat(lambda f=fitted: f.query_new_rows(query), number=1, repeat=30)
        )
        agrees[name] = np.allclose(fitted.query_new_rows(query), means)
    mismatch_fraction = 1 - agrees[min(peers, key=peers.get)]
    label = "One query, 100,000 × 25 fitted"  # noqa: RUF001
    avx2_seconds = measure_avx2_time(monkeypatch, make_search)
    record_result(
        "one_query",
        label,
        p,
        nnci_seconds,
        avx2_seconds,
        peers,
        mismatch_fraction=mismatch_fraction,
    )


def test_geometric_mean_speedup_meets_the_target(report):
    if len(RESULTS) < len(CASES):
        pytest.skip("needs the whole table")
    mean = statistics.geometric_mean(
        result.ratio for result in RESULTS if result.name not in workloads.FEW_DISTINCT_ROWS
    )
    report(
        "Ratios to the fastest peer",
        rows=len(RESULTS),
        lowest=f"{min(result.ratio for result in RESULTS):.1f}",
        **({"lowest_with_avx2": f"{min(r.avx2_ratio for r in RESULTS):.1f}"} if HAS_AVX512 else {}),
        geometric_mean_without_few_distinct_rows=f"{mean:.1f}",
    )
    assert mean >= MIN_MEAN_RATIO
