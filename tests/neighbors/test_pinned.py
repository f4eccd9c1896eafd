"""Two-arm results are bitwise equal to release 0.1.0, because saved models repeat the search."""

import hashlib

import numpy as np
import pytest

from nnci.neighbors import neighbor_outcomes

GROUPS = np.arange(600) % 7
SUBSAMPLE = {"subsample": 101, "random_state": 5}
# Each case is (n_columns, n_levels, n_treated, settings), for 600 rows.
CASES = {
    "plain": (9, 1000, 240, {}),
    "ties": (3, 4, 240, {"metric": "chebyshev"}),
    "groups": (3, 6, 240, {"metric": "manhattan", "groups": GROUPS}),
    "wide": (520, 1000, 240, {}),
    "subsample": (9, 1000, 240, SUBSAMPLE),
    "subsample, a half rounded down": (9, 1000, 300, SUBSAMPLE),
    "subsample, a half rounded up": (9, 1000, 300, SUBSAMPLE | {"subsample": 103}),
    "subsample, few treated": (3, 6, 30, SUBSAMPLE | {"groups": GROUPS}),
    "subsample, few controls": (3, 6, 570, SUBSAMPLE | {"groups": GROUPS}),
}
DIGESTS = {
    "plain": "81dfce3020e0cd95",
    "ties": "aa763cceeb51d7a5",
    "groups": "78f145835fd77953",
    "wide": "42a84e67873d1cb4",
    "subsample": "e6b945fe7a19217a",
    "subsample, a half rounded down": "5478dd94745b9a93",
    "subsample, a half rounded up": "441ad24771e54677",
    "subsample, few treated": "0cca39c67879fa69",
    "subsample, few controls": "e9a849289f3301ef",
}


def compute_digest(n_columns, n_levels, n_treated, settings):
    rng = np.random.default_rng(0)
    X, y = rng.integers(n_levels, size=(600, n_columns)), rng.random(600)
    means = neighbor_outcomes(X, y, treatment=rng.permutation(600) < n_treated, **settings)
    return hashlib.sha256(means.astype("<f8").tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("case", CASES)
def test_two_arm_results_match_the_pinned_digests(case):
    assert compute_digest(*CASES[case]) == DIGESTS[case]
