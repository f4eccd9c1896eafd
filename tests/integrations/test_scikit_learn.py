from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils import estimator_checks

import nnci
from nnci.estimators import MODELS
from tests.integrations.support import (
    ERROR_MESSAGE_CHECKS,
    CheckableNeighborOutcomes,
    collect_failed_checks,
    make_model,
    make_table,
    run_example,
    split_table,
)


def test_example_routes_treatment(monkeypatch):
    monkeypatch.setattr(nnci, "NNDragonnet", partial(nnci.NNDragonnet, epochs=3, n_folds=2))
    example = run_example("with_scikit_learn")
    scores = example["search"].cv_results_["mean_test_score"]
    assert (scores < 0).all()
    assert scores[0] != scores[1]
    model = example["best"][-1]
    assert model.data_.treatment.tolist() == example["data"].treatment.astype(bool).tolist()
    assert example["effects"] == pytest.approx(model.effect(), abs=1e-4)
    columns = example["regression"][:-1].transform(example["X"]).columns
    assert columns[-1].endswith("neighbor_outcome_treated")


def test_grid_search_applies_declarations_to_fit_and_score():
    table = make_table(row_count=300)
    table.loc[::10, "age"] = -99
    X, y, treatment = split_table(pd.concat([table, table]).sort_index().reset_index(drop=True))
    model = make_model(duplicates="keep", na_values={"age": [-99]})
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"k": [5]}, cv=KFold(2), error_score="raise")
        search.fit(X, y, treatment=treatment)
    assert np.isfinite(search.best_score_)
    assert search.best_estimator_.data_.encoder.names_with_missing == ["age"]


def test_transformer_passes_applicable_estimator_checks():
    assert set(collect_failed_checks(CheckableNeighborOutcomes(k=1))) <= ERROR_MESSAGE_CHECKS


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_dataframe_column_names_consistency,
    ],
)
def test_transformer_passes_data_frame_checks(check):
    check("NeighborOutcomes", CheckableNeighborOutcomes(k=1))


@pytest.mark.parametrize("name", MODELS)
def test_estimator_follows_parameter_conventions(name):
    """The checks that fit an estimator are slow, and are in tests_ecosystem/."""
    for check in (
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ):
        check(name, MODELS[name]())
