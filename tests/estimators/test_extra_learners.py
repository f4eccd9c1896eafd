"""`extra_learners=`: scikit-learn estimators in the nuisance stacks. No test needs TensorFlow."""

import zipfile
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

import nnci
from nnci.exceptions import InputError
from nnci.inputs import check_training_data
from nnci.learners.base import Target
from nnci.learners.library import LearnerLibrary
from nnci.learners.scikit_learn import ScikitLearnLearner, wrap_extra_learners
from nnci.nuisance.engine import cross_fit_nuisances
from nnci.nuisance.specs import (
    declare_mean_outcome,
    declare_observation_probability,
    declare_propensity,
)
from tests.estimators.studies import fit_stacked, is_within_sampling_error

RNG = np.random.default_rng(0)
ROW_COUNT = 400
# Learners receive standardised covariates, and these columns are already standardised.
X = StandardScaler().fit_transform(RNG.normal(size=(ROW_COUNT, 4)))
T = RNG.integers(2, size=ROW_COUNT)


def compute_true_feature(x):
    """Return a function of `x` that no built-in learner can fit from `ROW_COUNT` rows."""
    return np.sin(6 * x[:, :4].sum(axis=1))[:, None]


FEATURE = compute_true_feature(X)[:, 0]
Y = 3 * FEATURE + T + RNG.normal(0, 0.5, ROW_COUNT)
EVENT = RNG.random(ROW_COUNT) < expit(4 * FEATURE)


def make_oracle(estimator):
    return make_pipeline(FunctionTransformer(compute_true_feature), estimator)


class UnweightedMean(RegressorMixin, BaseEstimator):
    """A regressor whose `fit` has no `sample_weight`."""

    def fit(self, X, y):
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def fit_with_extra_learners():
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(5, max_depth=2))
    return fit_stacked(X, Y, T, extra_learners=[make_oracle(LinearRegression()), forest])


get_shared_fit = cache(fit_with_extra_learners)


def test_learner_that_knows_the_outcome_function_lowers_the_standard_error():
    ate, default_ate = get_shared_fit().ate(), fit_stacked(X, Y, T).ate()
    assert ate.std_error < 0.35 * default_ate.std_error
    assert is_within_sampling_error(ate, 1)


@pytest.mark.parametrize("nuisance", ["propensity", "binary outcome", "observation probability"])
def test_classifier_improves_each_binary_nuisance(nuisance):
    if nuisance == "propensity":
        data = check_training_data(X, Y, EVENT)
        spec = declare_propensity(data)
    elif nuisance == "binary outcome":
        data = check_training_data(X, EVENT, T)
        spec = declare_mean_outcome(data)
    else:
        data = check_training_data(X, np.where(EVENT, Y, np.nan), T, drop_missing=True)
        [spec] = declare_observation_probability(data)
    errors = []
    for extra_learners in (None, make_oracle(LogisticRegression())):
        library = LearnerLibrary(False, wrap_extra_learners(extra_learners))
        predictions = cross_fit_nuisances(data, [spec], library=library)[spec.name]
        errors.append(np.abs(predictions.reshape(ROW_COUNT, -1)[:, -1] - expit(4 * FEATURE)).mean())
    assert errors[1] < 0.08 < 0.3 < errors[0]


def test_regressors_and_classifiers_get_only_the_targets_that_they_support():
    regressor, classifier = wrap_extra_learners([LinearRegression(), LogisticRegression()])
    targets = Target(Y), Target(EVENT * 1.0), Target(T, class_count=2)
    assert [regressor.supports_target(target) for target in targets] == [True, True, False]
    assert [classifier.supports_target(target) for target in targets] == [False, True, True]


@pytest.mark.parametrize(
    ("estimator", "tolerance"),
    [(LinearRegression(), 1e-9), (UnweightedMean(), 0.04), (make_pipeline(UnweightedMean()), 0.04)],
)
def test_sample_weights_apply_even_if_fit_does_not_accept_them(estimator, tolerance):
    values, weights = np.arange(2000) % 2 * 1.0, np.resize([0.2, 1.8], 2000)
    model = ScikitLearnLearner(estimator).fit(np.zeros((2000, 1)), Target(values), weights, (0, 0))
    assert model.predict(np.zeros((1, 1))).mean == pytest.approx(0.9, abs=tolerance)


def test_probabilities_of_zero_and_one_give_finite_logits():
    learner = ScikitLearnLearner(DecisionTreeClassifier())
    logits = learner.fit(X, Target(T, class_count=2), np.ones(ROW_COUNT), (0, 0)).predict(X).logits
    assert np.isfinite(logits).all()
    assert_array_equal(logits[:, 0] > 0, T == 1)


def test_unseeded_estimators_follow_the_fits_seed_and_seeded_ones_keep_theirs():
    def predict(random_state, seed):
        learner = ScikitLearnLearner(
            make_pipeline(RandomForestRegressor(2, random_state=random_state))
        )
        return learner.fit(X, Target(Y), np.ones(ROW_COUNT), (seed, 0)).predict(X).mean

    assert_array_equal(predict(None, 1), predict(None, 1))
    assert (predict(None, 1) != predict(None, 2)).any()
    assert_array_equal(predict(7, 1), predict(7, 2))


def test_fit_with_an_unseeded_forest_is_reproducible():
    model = clone(get_shared_fit()).fit(X, Y, treatment=T)
    assert model.ate() == get_shared_fit().ate()
    assert_array_equal(model.cross_fit().propensity, get_shared_fit().cross_fit().propensity)


def test_users_estimators_are_not_fitted_or_modified():
    pipelines = get_shared_fit().extra_learners
    assert pipelines[1][-1].random_state is None
    for pipeline in pipelines:
        with pytest.raises(NotFittedError):
            check_is_fitted(pipeline[-1])


def test_saved_model_keeps_the_results_and_holds_no_pickle(tmp_path):
    model, path = get_shared_fit(), tmp_path / "model.nnci"
    model.save(path)
    assert b"sklearn" not in path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        for name in set(archive.namelist()) - {"model.json"}:
            assert np.load(archive.open(name), allow_pickle=False).dtype != object
    loaded = nnci.load(path)
    assert loaded.extra_learners is None
    assert loaded.ate() == model.ate()
    assert_allclose(loaded.effect(X / 2), model.effect(X / 2), atol=1e-12)


@pytest.mark.parametrize(
    "extra_learners",
    [[LinearRegression], [LinearSVC()], [KMeans()], StandardScaler(), [object()], ["ridge"], 3],
    ids=["class", "no predict_proba", "clusterer", "transformer", "object", "name", "number"],
)
def test_invalid_extra_learner_raises(extra_learners):
    with pytest.raises(InputError, match="extra_learners"):
        fit_stacked(extra_learners=extra_learners)
