"""Neighbour features computed with other libraries, the peers, and their timings.

A peer maps (references, p) to a search function, which maps (queries, k) to row indices. It may
use float32 and break ties arbitrarily.
"""

import math
import os
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_info

from nnci.neighbors import build_info

THREADS = build_info()["threads"]


def import_faiss():
    """Import faiss, with its OpenBLAS set to the kernels that NumPy's OpenBLAS selected.

    faiss bundles an old OpenBLAS, which is several times slower on a CPU that it doesn't detect.
    """
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])
    return import_module("faiss")


faiss = import_faiss()


def build_sklearn_index(algorithm, references, p):
    metric = {"metric": "chebyshev"} if p == math.inf else {"p": p}
    # Brute force uses OpenMP threads, and the trees use n_jobs.
    n_jobs = None if algorithm == "brute" else THREADS
    model = NearestNeighbors(algorithm=algorithm, n_jobs=n_jobs, **metric).fit(references)
    return partial(model.kneighbors, return_distance=False)


def build_sklearnex_index(algorithm, dtype, references, p):
    metrics = {2: "euclidean", 1: "manhattan", math.inf: "chebyshev"}
    metric = {"metric": metrics[p]} if p in metrics else {"p": p}
    estimator = import_module("sklearnex.neighbors").NearestNeighbors
    model = estimator(algorithm=algorithm, n_jobs=THREADS, **metric)
    model.fit(references.astype(dtype, copy=False))
    return lambda queries, k: model.kneighbors(queries.astype(dtype, copy=False), k, False)


def build_scipy_index(references, p):
    tree = cKDTree(references, balanced_tree=False)
    return lambda queries, k: tree.query(queries, k, p=p, workers=min(THREADS, len(queries)))[1]


def build_pykdtree_index(dtype, references, p):
    tree = KDTree(references.astype(dtype, copy=False))
    return lambda queries, k: tree.query(queries.astype(dtype, copy=False), k, sqr_dists=True)[1]


def build_faiss_index(references, p, blas_threshold=faiss.cvar.distance_compute_blas_threshold):
    metrics = {2: faiss.METRIC_L2, 1: faiss.METRIC_L1, math.inf: faiss.METRIC_Linf}
    index = faiss.IndexFlat(references.shape[1], metrics.get(p, faiss.METRIC_Lp))
    index.metric_arg = p
    index.add(references.astype(np.float32))

    def search(queries, k):
        faiss.cvar.distance_compute_blas_threshold = blas_threshold
        return index.search(queries.astype(np.float32), k)[1]

    return search


def get_peers(p, n_columns):
    peers = {
        "faiss": build_faiss_index,
        "sklearn brute": partial(build_sklearn_index, "brute"),
        "sklearn kd_tree": partial(build_sklearn_index, "kd_tree"),
        "sklearn ball_tree": partial(build_sklearn_index, "ball_tree"),
        "cKDTree": build_scipy_index,
    }
    if p == 2:  # By default, faiss doesn't use BLAS for a small sample of queries.
        peers["faiss BLAS"] = partial(build_faiss_index, blas_threshold=0)
    if p == 2 and n_columns <= 127:  # pykdtree supports at most 127 columns.
        peers["pykdtree"] = partial(build_pykdtree_index, np.float64)
        peers["pykdtree float32"] = partial(build_pykdtree_index, np.float32)
    if find_spec("sklearnex"):  # sklearnex is available only on x86-64.
        peers["sklearnex"] = partial(build_sklearnex_index, "brute", np.float64)
        peers["sklearnex float32"] = partial(build_sklearnex_index, "brute", np.float32)
        if p == 2:  # Its k-d tree supports only Euclidean distance.
            peers["sklearnex kd_tree"] = partial(build_sklearnex_index, "kd_tree", np.float32)
    return peers


class FittedPeer:
    """One peer index per arm, over the rows that ``row_arms`` assigns to that arm."""

    def __init__(self, peer, workload, row_arms, p):
        self.k, self.arms = workload.k, []
        for arm in range(workload.n_arms):
            rows = np.flatnonzero(row_arms == arm)
            self.arms.append((peer(workload.X[rows], p), rows, workload.y[rows]))

    def query_new_rows(self, queries):
        means = [y[search(queries, self.k)].mean(axis=-1) for search, _, y in self.arms]
        return np.column_stack(means)

    def query_training_rows(self, queries, query_rows):
        """Return leave-one-out means: find k + 1 neighbours, and drop the query or the farthest."""
        means = np.empty((len(queries), len(self.arms)))
        for arm, (search, rows, y) in enumerate(self.arms):
            neighbor_indices = search(queries, self.k + 1)
            outcomes = y[neighbor_indices]
            excluded_column = np.full(len(queries), self.k)
            hits = np.flatnonzero(rows[neighbor_indices] == query_rows[:, None])
            excluded_column[hits // (self.k + 1)] = hits % (self.k + 1)
            means[:, arm] = (
                outcomes.sum(axis=1) - outcomes[np.arange(len(queries)), excluded_column]
            )
        return means / self.k


@dataclass
class Timing:
    name: str
    seconds: float  # build time plus query time, extrapolated to all rows
    rows: np.ndarray  # the indices of the timed queries
    means: np.ndarray


def time_peer(name, peer, workload, row_arms, p, time_limit, n_queries=16):
    """Time growing, evenly spaced samples of the queries, up to all rows or ``time_limit``."""
    n = len(workload.X)
    start = perf_counter()
    fitted = FittedPeer(peer, workload, row_arms, p)
    build_seconds = perf_counter() - start
    while True:
        rows = np.arange(n_queries) * n // n_queries
        queries = workload.X if n_queries == n else workload.X[rows]
        start = perf_counter()
        means = fitted.query_training_rows(queries, rows)
        query_seconds = perf_counter() - start
        if n_queries == n or query_seconds > time_limit / 2:
            return Timing(name, build_seconds + query_seconds * n / n_queries, rows, means)
        n_queries = min(n, int(n_queries * min(16, time_limit / query_seconds)))


def time_peers(workload, row_arms, p):
    """Return every peer's timing, fastest first. Peers within 2x of the fastest are retimed."""
    peers, n = get_peers(p, workload.X.shape[1]), len(workload.X)
    timings = [time_peer(name, peer, workload, row_arms, p, 0.1) for name, peer in peers.items()]
    max_seconds = 2 * min(timing.seconds for timing in timings)
    for i, initial in enumerate(timings):
        if initial.seconds < max_seconds:
            n_queries = min(n, max(len(initial.rows), int(n * 0.7 / initial.seconds)))
            repeats = [
                time_peer(initial.name, peers[initial.name], workload, row_arms, p, 0, n_queries)
                for _ in range(min(100, math.ceil(0.4 / initial.seconds)))
            ]
            timings[i] = min(repeats, key=lambda timing: timing.seconds)
    return sorted(timings, key=lambda timing: timing.seconds)
