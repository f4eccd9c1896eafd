"""The choice of an outcome's link functions, its noise model, and the Bayesian learners' fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from nnci.inputs import check_training_data
from nnci.learners.ridge import BayesianRidgeLearner
from nnci.learners.settings import Settings
from nnci.learners.splines.learner import SplineLearner
from nnci.learners.splines.noise import estimate_noise
from nnci.nuisance.adjustment import fit_adjustment
from nnci.nuisance.engine import cross_fit_nuisances
from nnci.nuisance.specs import OUTCOME, declare_outcome
from tests.nuisance.helpers import create_training_sample

RNG = np.random.default_rng(0)
N = 3000
X, T, Z = RNG.normal(size=(N, 3)), RNG.integers(2, size=N), RNG.normal(size=N)
IDENTITY = ("identity",)


class RecordingLibrary:
    """Records the families that the engine offers, and fits any `learner_type` in the first."""

    def __init__(self, learner_type=None):
        self.learner_type, self.links = learner_type, None

    def select_learners(self, target, families):
        self.links = [family.links for family in families]
        return [self.learner_type(families[0])] if self.learner_type else []


def fit_outcome(data, library, **options):
    specs = [declare_outcome(data)]
    return cross_fit_nuisances(data, specs, library=library, **options).fits[OUTCOME]


@pytest.mark.parametrize(
    ("y", "links"),
    [
        (Z, [IDENTITY]),
        (Z + 100, [IDENTITY]),
        (np.where(Z > 2, 7, -2), [("logit",)]),
        (np.exp(Z), [("log",), IDENTITY]),
        (np.floor(np.exp(Z)), [("log",), IDENTITY]),
        (np.exp(Z) * (X[:, 0] > 1), [("logit", "log"), IDENTITY]),
        (np.round(50 * np.exp(Z)) * (X[:, 0] > 1), [("logit", "log"), IDENTITY]),
        (np.exp(Z) * (np.arange(N) < 20), [("log",), IDENTITY]),
    ],
)
def test_families_follow_the_outcomes_values(y, links):
    library = RecordingLibrary()
    fit_outcome(check_training_data(X, y, T), library)
    assert library.links == links


@pytest.mark.parametrize("link", ["logit", "log"])
def test_outcome_keeps_its_link_under_fixed_effects(link):
    rng, stratum = np.random.default_rng(3), np.arange(N) % 100
    predictor = X[:, 0] + 0.5 * T + 0.5 * rng.normal(size=100)[stratum] - 1
    y = rng.random(N) < expit(predictor) if link == "logit" else rng.poisson(np.exp(predictor))
    data = check_training_data(pd.DataFrame(X).assign(clinic=pd.Categorical(stratum)), y, T)
    adjustment, library = fit_adjustment(data, Settings(), rng), RecordingLibrary()
    assert adjustment.stratum_offset.std() > 0
    fit_outcome(adjustment.apply(data), library, stratum_covariates=adjustment.stratum_covariates)
    assert library.links[0] == (link,)


def fit_noise(residuals):
    sample = create_training_sample(X, residuals, T)
    return estimate_noise(sample, np.zeros(N), residuals, np.random.default_rng(1))


def test_homoscedastic_normal_noise_is_not_winsorized():
    noise = fit_noise(Z)
    assert_allclose(noise.winsorize(Z), Z)
    assert np.log(noise.variances).std() < 0.1


def test_noise_model_follows_a_covariate_and_the_arm():
    sd = np.exp(0.6 * X[:, 1:2]) * [1, 3]
    variances = fit_noise(Z * sd[np.arange(N), T]).variances
    assert np.log(variances / sd**2).std() < 0.4 * np.log(sd**2).std()


def test_winsorizing_reduces_the_variance_and_keeps_the_mean():
    skewed = np.exp(1.2 * Z) - np.exp(0.72)
    winsorized = fit_noise(skewed).winsorize(skewed)
    assert winsorized.var() < skewed.var() / 3
    assert winsorized.mean() == pytest.approx(skewed.mean(), abs=0.02)


@pytest.mark.parametrize("learner_type", [BayesianRidgeLearner, SplineLearner])
@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_posterior_mean_is_near_the_correctly_specified_glm(learner_type, family):
    design, rng = np.column_stack([np.ones(N), X, T]), np.random.default_rng(2)
    predictor = design @ [-1, 0.8, -0.5, 0.3, 0.7]
    is_binary = isinstance(family, sm.families.Binomial)
    y = rng.random(N) < expit(predictor) if is_binary else rng.poisson(np.exp(predictor))
    fit = fit_outcome(check_training_data(X, y, T), RecordingLibrary(learner_type))
    scaling = fit.plan.scaling
    outcomes = fit.results[0].model.predict(scaling.transform_covariates(X)).outcomes
    expected = sm.GLM(y * 1.0, design, family).fit().predict()
    ratios = scaling.inverse_transform_outcome(fit.plan.data.select_factual(outcomes)) / expected
    assert np.median(np.abs(np.log(ratios))) < 0.05
