"""Saving and copying estimators that have networks. `tests/serialization` tests the file format."""

import copy
import pickle
import subprocess
import sys

import numpy as np
from numpy.testing import assert_array_equal

import nnci
from tests.estimators.studies import RECIPES, X, fit_model, get_fitted_model, parametrize_recipe


def test_new_process_gives_the_same_predictions_without_tensorflow(tmp_path):
    expected = []
    for recipe in RECIPES:
        model = get_fitted_model(recipe)
        expected.append([model.ate(), model.effect().tolist(), model.propensity(X + 1).tolist()])
        model.save(tmp_path / recipe)
    script = (
        "import sys, nnci\n"
        "models = [nnci.load(path) for path in sys.argv[1:]]\n"
        "print([[m.ate(), m.effect().tolist(), m.propensity(m.data_.x + 1).tolist()]"
        " for m in models], 'tensorflow' in sys.modules)"
    )
    paths = [tmp_path / recipe for recipe in RECIPES]
    process = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert process.stdout == f"{expected} False\n", process.stderr


def test_paper_model_saved_before_cross_fitting_gives_the_same_ate(tmp_path):
    model = fit_model("paper", epochs=2, random_state=np.random.default_rng(0), k=np.int64(5))
    model.save(tmp_path / "model.nnci")
    assert nnci.load(tmp_path / "model.nnci").ate() == model.ate()


@parametrize_recipe
def test_pickle_and_deepcopy_keep_the_fit(recipe):
    model = get_fitted_model(recipe)
    for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(duplicate.effect(X + 1), model.effect(X + 1))
