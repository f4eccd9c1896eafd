"""A file of any format gives the results of the release that saved it. No test needs TensorFlow."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nnci
from nnci.serialization.archive import FORMAT_VERSION
from tests.serialization.make_fixtures import FIXTURE_DIRECTORY, FIXTURES, compute_results

ESTIMATOR_TESTS = Path(__file__).parents[1] / "estimators"


@pytest.fixture(params=["stored", "saved again"])
def load_model(request, tmp_path):
    """Return a function that loads a file, directly or after converting it to today's format."""

    def load_converted(path):
        nnci.load(path).save(tmp_path / "model.nnci")
        return nnci.load(tmp_path / "model.nnci")

    return nnci.load if request.param == "stored" else load_converted


@pytest.mark.parametrize("name", ["auto", "paper", "rare-arm"])
def test_format_1_model_gives_its_original_results(name, load_model):
    directory = ESTIMATOR_TESTS / "format-1"
    model = load_model(directory / f"{name}.nnci")
    expected = json.loads((directory / "expected.json").read_text())[name]
    rows = pd.DataFrame({"age": [30.0, None], "b": [0.2, 0.9], "site": ["north", "south"]})
    assert_allclose(model.potential_outcomes(rows), expected["outcomes"], rtol=1e-9)
    assert_allclose(model.propensity(rows), expected["propensity"], rtol=1e-9)
    assert_allclose(model.effect()[:3], expected["training_effects"], rtol=1e-9)
    for key in expected.keys() & {"interval", "treated", "overlap"}:
        estimate = model.ate("all" if key == "interval" else key)
        assert_allclose(estimate.interval, expected[key], rtol=1e-9)


def test_format_2_three_arm_model_gives_its_original_results(load_model):
    """The model has strata, missing covariates and outcomes, duplicates and a policy."""
    directory = ESTIMATOR_TESTS / "format-2"
    model = load_model(directory / "auto.nnci")
    expected = json.loads((directory / "expected.json").read_text())
    rows = pd.DataFrame({"age": [30.0, None], "b": [0.2, 0.9], "site": [3, 8]})
    assert model.arms_ == ["none", "high", "low"]
    assert_allclose(model.potential_outcomes(rows), expected["outcomes"], rtol=1e-9)
    assert_allclose(model.propensity(rows), expected["propensity"], rtol=1e-9)
    assert_allclose(model.effect(arm="low")[:3], expected["training_effects"], rtol=1e-9)
    assert_allclose(model.ate(arm="low").interval, expected["interval"], rtol=1e-6)
    intervals = model.effect_interval(rows, arm="high", versus="low")
    assert_allclose(intervals, expected["row_intervals"], rtol=1e-6)
    assert model.policy_.assign(rows).tolist() == expected["recommended"]


@pytest.mark.parametrize(
    "name", [f"format-{version}/{name}" for version, names in FIXTURES.items() for name in names]
)
def test_generated_fixture_gives_its_original_results(name, load_model):
    results = compute_results(load_model(FIXTURE_DIRECTORY / f"{name}.nnci"))
    for key, expected in json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text()).items():
        assert_allclose(results[key], expected, rtol=1e-6, atol=1e-9, err_msg=key)


def test_current_format_has_a_fixture():
    assert FORMAT_VERSION in FIXTURES
