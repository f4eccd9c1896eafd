import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from nnci import NeighborOutcomes, neighbor_outcomes
from tests.neighbors.tables import make_table

X, Y, TREATMENT = make_table(n=150, d=3)
FRAME = pd.DataFrame(X, columns=["age", "bmi", "dose"], index=np.arange(150) + 1000)


def test_only_training_rows_exclude_themselves():
    settings = {"k": 4, "p": 3, "feature_weights": [1, 2, 0], "subsample": 90, "random_state": 0}
    features = sklearn.clone(NeighborOutcomes(**settings))
    expected = neighbor_outcomes(X, Y, treatment=TREATMENT, **settings)
    assert_array_equal(features.fit_transform(X, Y, treatment=TREATMENT), expected)
    assert_array_equal(features.transform(X), expected)
    new = neighbor_outcomes(X, Y, treatment=TREATMENT, queries=X + 1e-9, **settings)
    assert_array_equal(pickle.loads(pickle.dumps(features)).transform(X + 1e-9), new)


def test_neighbors_exclude_the_query_group():
    groups = np.arange(150) % 5
    features = NeighborOutcomes().fit(X, Y, treatment=TREATMENT, groups=groups)
    for actual in features.neighbors(), features.neighbors(X + 0.01, query_groups=groups):
        assert (groups[actual.row] != groups[actual.query]).all()
    shifted_means = features.transform(X + 1e-12, query_groups=groups)
    assert_allclose(shifted_means, neighbor_outcomes(X, Y, treatment=TREATMENT, groups=groups))


def test_feature_names_are_set_and_validated():
    features = NeighborOutcomes().set_output(transform="pandas")
    table = features.fit_transform(FRAME, Y, treatment=TREATMENT)
    assert list(table) == ["neighbor_outcome_control", "neighbor_outcome_treated"]
    assert table.index.equals(FRAME.index)
    assert table.equals(features.transform(FRAME))
    assert list(features.feature_names_in_) == list(FRAME)
    with pytest.raises(ValueError, match="same order"):
        features.transform(FRAME[["bmi", "age", "dose"]])


def test_treatment_is_routed_through_a_grid_search():
    y = X[:, 0] + 0.1 * Y
    search = GridSearchCV(
        make_pipeline(NeighborOutcomes(), Ridge()), {"neighboroutcomes__k": [3, 35]}, cv=3
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, y, treatment=TREATMENT)
    assert search.best_score_ > 0.8


def test_transform_before_fit_raises():
    with pytest.raises(NotFittedError):
        NeighborOutcomes().transform(X)


def test_columns_are_named_after_the_arms():
    arms = ["none", "mens", "womens"]
    treatment = np.resize(arms, 150)
    features = sklearn.clone(NeighborOutcomes(arms=arms)).set_output(transform="pandas")
    table = features.fit_transform(FRAME, Y, treatment=treatment)
    assert list(table) == [f"neighbor_outcome_{arm}" for arm in arms]
    assert_array_equal(table, neighbor_outcomes(X, Y, treatment=treatment, arms=arms))
    assert table.equals(pickle.loads(pickle.dumps(features)).transform(FRAME))


def test_pickle_without_arms_loads(monkeypatch):
    features = NeighborOutcomes().fit(X, Y, treatment=TREATMENT)
    expected = features.transform(X)
    del features.arms
    state = features.index_.__getstate__()
    del state["arms"]
    monkeypatch.setattr(type(features.index_), "__getstate__", lambda self: state)
    loaded = pickle.loads(pickle.dumps(features))
    assert_array_equal(loaded.transform(X), expected)
    assert loaded.get_params()["arms"] is None


def test_row_identifiers_exclude_training_rows_after_target_encoding():
    row_ids = np.arange(len(X))
    categories, encoder = (row_ids % 5)[:, None], TargetEncoder(target_type="continuous")
    training_rows = np.c_[X, encoder.fit_transform(categories, Y)]
    queries = np.c_[X, encoder.transform(categories)]
    features = NeighborOutcomes().fit(training_rows, Y, treatment=TREATMENT, groups=row_ids)
    as_training = features.neighbors(queries, query_groups=row_ids)
    as_new = features.neighbors(queries, query_groups=row_ids + len(X))
    assert not (as_training.query == as_training.row).any()
    assert (as_new.query == as_new.row).any()
