"""A covariate whose values are missing because of the outcome. No test needs TensorFlow."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import nnci
from nnci.exceptions import InformativeMissingnessWarning
from tests.estimators.studies import fit_stacked, is_within_sampling_error
from tests.nuisance.helpers import use_linear_learners

pytestmark = pytest.mark.filterwarnings("error::nnci.exceptions.InformativeMissingnessWarning")

ROW_COUNT, RISK_DIFFERENCE = 2000, -0.2
TRIAL = {"propensity": 0.5}


@pytest.fixture(autouse=True)
def linear_learners():
    with use_linear_learners():
        yield


def make_mortality_study(*, is_trial=True, is_missing_at_random=False):
    """Return `X`, `died` and the treatment. By default, deaths cause most missing `creatinine`."""
    rng = np.random.default_rng(0)
    frailty, creatinine = rng.uniform(-1, 1, (2, ROW_COUNT))
    treatment = (rng.random(ROW_COUNT) < (0.5 if is_trial else expit(frailty))).astype(int)
    risk = 0.5 + 0.15 * frailty + 0.1 * creatinine + RISK_DIFFERENCE * treatment
    died = rng.random(ROW_COUNT) < risk
    is_missing = rng.random(ROW_COUNT) < (0.3 if is_missing_at_random else 0.03 + 0.8 * died)
    X = pd.DataFrame({"frailty": frailty, "creatinine": np.where(is_missing, np.nan, creatinine)})
    return X, died, treatment


def measure_creatinine_dependence(model):
    """Return the range of the predicted control risk over low, high and missing `creatinine`."""
    rows = pd.DataFrame({"frailty": 0.0, "creatinine": [-0.8, 0.8, np.nan]})
    return np.ptp(model.potential_outcomes(rows)[:, 0])


def test_trial_excludes_the_covariate_and_gives_the_true_effect(tmp_path):
    X, died, treatment = make_mortality_study()
    with pytest.warns(InformativeMissingnessWarning, match=r"'creatinine'.*pretreatment="):
        model = fit_stacked(X, died, treatment, TRIAL)
    assert is_within_sampling_error(model.ate(), RISK_DIFFERENCE)
    without_covariate = fit_stacked(X[["frailty"]], died, treatment, TRIAL)
    assert_allclose(model.ate().interval, without_covariate.ate().interval, atol=1e-3)
    model.save(tmp_path / "model.nnci")
    for fitted in (model, nnci.load(tmp_path / "model.nnci")):
        assert measure_creatinine_dependence(fitted) < 1e-9
        assert not any("creatinine" in term for term in fitted.effect_modifiers())


@pytest.mark.parametrize("is_trial", [True, False])
def test_pretreatment_declaration_keeps_the_covariate_without_a_warning(is_trial):
    study = make_mortality_study(is_trial=is_trial)
    model = fit_stacked(*study, TRIAL if is_trial else None, pretreatment=["creatinine"])
    assert measure_creatinine_dependence(model) > 0.1


@pytest.mark.parametrize("is_trial", [True, False])
def test_random_missingness_keeps_the_covariate_without_a_warning(is_trial):
    study = make_mortality_study(is_trial=is_trial, is_missing_at_random=True)
    model = fit_stacked(*study, TRIAL if is_trial else None)
    assert measure_creatinine_dependence(model) > 0.05  # The true value is 0.16.
    assert is_within_sampling_error(model.ate(), RISK_DIFFERENCE)


def test_observational_study_warns_with_the_estimate_without_the_covariate(tmp_path):
    X, died, treatment = make_mortality_study(is_trial=False)
    with pytest.warns(InformativeMissingnessWarning, match="Without 'creatinine'") as records:
        model = fit_stacked(X, died, treatment)
    assert measure_creatinine_dependence(model) > 0.1
    [reduced] = model.fitted_.reduced_estimates
    assert any(f"{reduced.value:.4g}" in str(record.message) for record in records)
    expected = fit_stacked(X[["frailty"]], died, treatment).ate()
    assert_allclose([reduced.low, reduced.high], expected.interval, atol=expected.std_error / 4)
    assert reduced.low < RISK_DIFFERENCE < reduced.high
    model.save(tmp_path / "model.nnci")
    assert nnci.load(tmp_path / "model.nnci").fitted_.reduced_estimates == (reduced,)


@pytest.mark.parametrize("is_trial", [True, False])
def test_fit_succeeds_when_the_only_covariate_has_informative_missingness(is_trial):
    X, died, treatment = make_mortality_study()
    with pytest.warns(InformativeMissingnessWarning, match="'creatinine'"):
        model = fit_stacked(X[["creatinine"]], died, treatment, TRIAL if is_trial else None)
    estimate = model.ate() if is_trial else model.fitted_.reduced_estimates[0]
    unadjusted = died[treatment == 1].mean() - died[treatment == 0].mean()
    assert estimate.value == pytest.approx(unadjusted, abs=1e-3)
    assert np.isfinite([*model.predictions(X[["creatinine"]] / 2).values()]).all()
