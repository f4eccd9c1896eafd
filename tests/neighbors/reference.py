"""A brute-force float64 reference implementation of the neighbour features."""

import math

import numpy as np


def compute_powered_distances(X, query, p, weights):
    """Return the distance from ``query`` to every row, without the p-th root."""
    terms = np.abs(X - query) * weights
    if p == math.inf:
        return terms.max(axis=1)
    # np.power may differ from the C library's pow in the last bit, which would change ties.
    powers = terms if p == 1 else terms * terms if p == 2 else np.vectorize(math.pow)(terms, p)
    return np.cumsum(powers, axis=1)[:, -1]  # Unlike np.sum, this adds from left to right.


def compute_neighbor_weights(distances, eligible, k):
    """Return each row's weight: 1/k if closer than the k-th, and an equal fraction if tied."""
    kth = np.sort(distances[eligible])[k - 1]
    closer, tied = eligible & (distances < kth), eligible & (distances == kth)
    return (closer + tied * (k - closer.sum()) / tied.sum()) / k


def compute_reference_outcomes(
    X,
    y,
    treatment,
    *,
    arms=(0, 1),
    k=11,
    p=2,
    feature_weights=1.0,
    groups=None,
    queries=None,
    query_groups=None,
):
    X = np.asarray(X, dtype=float)
    groups = np.arange(len(X)) if groups is None else np.asarray(groups)
    if queries is None:
        queries, query_groups = X, groups
    means = np.empty((len(queries), len(arms)))
    for i, query in enumerate(np.asarray(queries, dtype=float)):
        distances = compute_powered_distances(X, query, p, feature_weights)
        allowed = True if query_groups is None else groups != query_groups[i]
        for arm, label in enumerate(arms):
            weights = compute_neighbor_weights(distances, (treatment == label) & allowed, k)
            means[i, arm] = math.fsum(weights[weights > 0] * y[weights > 0])
    return means
