"""Results that must equal those of release 0.1.0."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnci.estimators import MODELS
from tests.estimators.studies import NETWORK_MODELS, fit_model, get_fitted_model, make_study
from tests.regression import cases

PINNED = json.loads((Path(__file__).parent / "pinned.json").read_text())
NEW_ROWS = make_study(20, seed=1)[0]


@pytest.mark.parametrize("design", cases.DESIGNS)
def test_two_arm_inference_is_unchanged(design):
    for name, values in cases.compute_inference_results(design).items():
        assert_allclose(values, PINNED[design][name], rtol=1e-7, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("name", NETWORK_MODELS)
def test_paper_recipe_is_unchanged(name):
    # After more epochs, rounding differences between processors would change the training path.
    model, pinned = fit_model("paper", model_type=MODELS[name], epochs=2), PINNED[f"paper {name}"]
    assert_allclose(model.effect(NEW_ROWS), pinned["effect"], atol=5e-3)
    assert_allclose(model.propensity(NEW_ROWS), pinned["propensity"], atol=5e-3)


@pytest.mark.parametrize("name", NETWORK_MODELS)
def test_default_recipe_agrees_on_the_propensities_and_the_ate(name):
    model, pinned = get_fitted_model("auto", name), PINNED[f"auto {name}"]
    assert np.abs(model.propensity(NEW_ROWS) - pinned["propensity"]).mean() < 0.04
    ate, (value, std_error) = model.ate(), pinned["ate"]
    assert [ate.value, ate.std_error] == pytest.approx([value, std_error], abs=std_error / 2)
