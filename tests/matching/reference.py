"""A brute-force reference implementation of matching, on the dense distance matrix."""

import numpy as np
from scipy.spatial.distance import cdist

TOLERANCE = 1e-9


def compute_distances(X, distance="mahalanobis", metric="euclidean", exact=()):
    if distance == "mahalanobis":
        inverse = np.linalg.pinv(np.atleast_2d(np.cov(X.T)), rcond=1e-10, hermitian=True)
        matrix = cdist(X, X, "mahalanobis", VI=inverse)
    else:
        standardized = X / X.std(axis=0, ddof=1)
        matrix = cdist(standardized, standardized, metric.replace("manhattan", "cityblock"))
    for j in exact:
        matrix[X[:, [j]] != X[:, j]] = np.inf
    return matrix


def find_nearest(distances, allowed, k):
    """Return each row's mask of the allowed rows that are as near as the k-th."""
    distances = np.where(allowed, distances, np.inf)
    return np.isfinite(distances) & (distances <= np.sort(distances)[:, [k - 1]] + TOLERANCE)


def compute_weight_matrix(distances, t, k=1, population="treated", caliper=None):
    """Return the (n, n) matrix whose entry (i, j) is row j's weight among row i's matches."""
    is_focal = {"treated": t, "control": ~t, "all": t | ~t}[population]
    is_linked = find_nearest(distances, is_focal[:, None] & (t[:, None] != t), k)
    is_linked &= distances <= (np.inf if caliper is None else caliper)
    return is_linked / np.maximum(is_linked.sum(axis=1, keepdims=True), 1)


def find_greedy_pairs(distances, t, focal_rows, k=1, caliper=None):
    is_available, pairs = ~t, []
    for row in list(focal_rows) * k:
        candidates = np.where(is_available, distances[row], np.inf)
        if np.isfinite(candidates.min()) and (caliper is None or candidates.min() <= caliper):
            match = np.argmax(candidates <= candidates.min() + TOLERANCE)
            is_available[match] = False
            pairs.append((row, match))
    return sorted(pairs)


def compute_differences(weights, X, t, y, bias_correction):
    """Return each matched row's treated outcome minus its control outcome, one of them imputed."""
    match_weights, imputed = weights.sum(axis=0), weights @ y
    for arm_mask in (t, ~t):
        if bias_correction and match_weights[arm_mask].any():
            root, basis = np.sqrt(match_weights * arm_mask), np.column_stack([np.ones(len(y)), X])
            fitted = basis @ np.linalg.lstsq(basis * root[:, None], y * root)[0]
            imputed += ~arm_mask * (fitted - weights @ fitted)
    return np.where(t, y - imputed, imputed - y)[weights.any(axis=1)]


def estimate_effect(weights, distances, X, t, y, bias_correction, n_neighbors=2):
    differences = compute_differences(weights, X, t, y, bias_correction)
    neighbor_mask = find_nearest(distances, t[:, None] == t, n_neighbors + 1)
    local_variances = [
        y[rows if rows.sum() > 1 else t == t[i]].var(ddof=1) for i, rows in enumerate(neighbor_mask)
    ]
    match_weights = weights.sum(axis=0)
    reuse_weights = (
        match_weights**2 + 2 * match_weights * weights.any(axis=1) - (weights**2).sum(axis=0)
    )
    return differences.mean(), np.sqrt(
        len(differences) * differences.var() + reuse_weights @ local_variances
    ) / len(differences)
