"""Neighbour features, with the queries distributed over a Dask cluster."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci.evaluation.cluster import connect_dask_client, count_cluster_threads, map_on_cluster
from nnci.exceptions import InputError
from nnci.neighbors import NeighborIndex

# Several chunks per thread balance the load, and limit the work that is redone if a worker dies.
CHUNKS_PER_THREAD = 8


def cluster_neighbor_outcomes(
    X: ArrayLike,
    y: ArrayLike,
    *,
    treatment: ArrayLike,
    scheduler: Any,
    queries: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    n_threads: int | None = 1,
    **settings: Any,
) -> NDArray[np.float64]:
    """Compute `nnci.neighbor_outcomes` on a Dask cluster.

    Every worker holds all the reference rows, and searches for a subset of the queries.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The reference rows' covariates.
    y, treatment : array-like of shape (n_rows,)
        Their outcomes and arms.
    scheduler : str or distributed.Client
        The scheduler's address, or a connected client.
    queries : array-like of shape (n_queries, n_features), optional
        The query rows. By default, the reference rows, each excluded from its own search.
    groups, query_groups : array-like of shape (n_rows,) and (n_queries,), optional
        Group labels. A query's neighbours exclude its group.
    n_threads : int or None, default=1
        The number of threads per Dask task.
    **settings
        Other arguments of `nnci.neighbor_outcomes`, such as ``k`` and ``metric``.

    Returns
    -------
    ndarray of shape (n_queries, n_arms)
        The neighbours' mean outcome in each arm.

    Raises
    ------
    InputError
        If `query_groups` doesn't match `queries` and `groups`.
    OSError
        If the cluster is unreachable or fails.
    """
    if query_groups is not None and (queries is None or groups is None):
        raise InputError("query_groups needs both queries and groups.")
    if queries is None:
        # With one group per row, each query excludes its own reference row (leave-one-out).
        groups = np.arange(len(np.atleast_1d(y))) if groups is None else groups
        queries, query_groups = X, groups
    index = NeighborIndex(X, y, treatment=treatment, groups=groups, n_threads=n_threads, **settings)
    query_rows: Any = queries if hasattr(queries, "columns") else np.atleast_1d(queries)
    group_labels = None if query_groups is None else np.atleast_1d(query_groups)
    if group_labels is not None and len(group_labels) != len(query_rows):
        raise InputError(
            f"query_groups has {len(group_labels)} values for {len(query_rows)} queries."
        )

    with connect_dask_client(scheduler) as client:
        chunk_size = -(-len(query_rows) // (CHUNKS_PER_THREAD * count_cluster_threads(client))) or 1
        chunks = [
            slice(start, start + chunk_size)
            for start in range(0, max(len(query_rows), 1), chunk_size)
        ]
        tasks = (
            (query_rows[chunk], None if group_labels is None else group_labels[chunk])
            for chunk in chunks
        )
        return np.concatenate(list(map_on_cluster(client, _query_chunk, index, tasks)))


def _query_chunk(index: NeighborIndex, rows: Any, group_labels: Any) -> NDArray[np.float64]:
    return index.outcomes(rows, query_groups=group_labels)
