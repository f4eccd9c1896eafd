"""Tight pins of the default recipe. `default_recipe.py` writes both JSON files.

`default_recipe_0_2_0.json` comes from release 0.2.0, and never changes. It pins NNDragonnet's
average effects, out-of-fold predictions and propensities.

`default_recipe_current.json` comes from the current code, and is regenerated when an answer changes
on purpose. It pins everything else: the CATEs and their intervals, whose calibration keeps the
outcome's tails; the outcome model of the zero-inflated design; and all of StackedLearner.
"""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.regression.default_recipe import DESIGNS, ESTIMATORS, compute_results

RELEASED, CURRENT = (
    json.loads(Path(__file__).with_name(f"default_recipe_{source}.json").read_text())
    for source in ("0_2_0", "current")
)
CATE_RESULTS = ("training effect", "potential outcomes", "effect interval")

# Without oneDNN, AVX and FMA, the results moved by at most 3e-6 with the float32 networks and 1e-10
# without them. The CATEs of the zero-inflated design moved by 8e-5.
TOLERANCES = {"NNDragonnet": 2e-5, "StackedLearner": 1e-8}
ZERO_INFLATED_CATE_TOLERANCE = 1e-3


def is_pinned_by_release(estimator_name, design, result_name):
    if estimator_name != "NNDragonnet" or result_name in CATE_RESULTS:
        return False
    return design != "zero-inflated" or result_name.endswith("propensity")


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("estimator_name", ESTIMATORS)
def test_results_equal_their_pinned_values(estimator_name, design):
    for name, values in compute_results(estimator_name, design).items():
        key, tolerance = f"{estimator_name}: {design}: {name}", TOLERANCES[estimator_name]
        if design == "zero-inflated" and name in CATE_RESULTS:
            tolerance = ZERO_INFLATED_CATE_TOLERANCE
        pinned = RELEASED if is_pinned_by_release(estimator_name, design, name) else CURRENT
        assert_allclose(values, pinned[key], rtol=0, atol=tolerance, err_msg=key)
        if name.startswith("ate") and key in RELEASED:
            assert_allclose(values, RELEASED[key], rtol=0, atol=1e-3, err_msg=key)
