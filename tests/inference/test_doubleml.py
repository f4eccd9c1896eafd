"""Given the same nuisance predictions, DoubleML gives the same numbers."""

import numpy as np
import pytest
from scipy.special import stdtrit

from nnci.inference import POPULATIONS, arm_means, average_effect, sensitivity
from tests.inference.generators import make_study
from tests.inference.simulate import fit_linear_nuisances

doubleml = pytest.importorskip("doubleml")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:doubleml")


def fit_reference(x, cross_fit, population):
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

    treatment, propensity, outcomes = cross_fit.treatment, cross_fit.propensity, cross_fit.outcomes
    y = cross_fit.y
    if population == "control":  # the effect on the treated, with arms and sign exchanged
        treatment, propensity, outcomes, y = ~treatment, 1 - propensity, -outcomes[:, ::-1], -y
    data = doubleml.DoubleMLData.from_arrays(x, y, treatment.astype(int))
    learners = DMLDummyRegressor(), DMLDummyClassifier()
    if population == "overlap":
        model = doubleml.DoubleMLPLR(data, *learners)
        predictions = {"ml_l": cross_fit.mean_outcome, "ml_m": propensity}
    else:
        model = doubleml.DoubleMLIRM(
            data, *learners, score="ATE" if population == "all" else "ATTE"
        )
        predictions = {"ml_g0": outcomes[:, 0], "ml_g1": outcomes[:, 1], "ml_m": propensity}
    return model.fit(external_predictions={"d": {k: v[:, None] for k, v in predictions.items()}})


@pytest.mark.parametrize("population", POPULATIONS)
def test_estimates_and_sensitivity_match(population):
    x, truth = make_study(2000, selection=1.8)
    cross_fit = fit_linear_nuisances(x, truth.y, truth.treatment)
    assert (
        cross_fit.propensity.min() < 0.01 < 0.99 < cross_fit.propensity.max()
    )  # Some propensities are clipped.
    reference = fit_reference(x, cross_fit, population)
    actual = average_effect(cross_fit, population)
    assert (actual.value, actual.std_error) == pytest.approx(
        (reference.coef[0], reference.se[0]), rel=1e-10
    )

    expected = reference.sensitivity_analysis(cf_y=0.1, cf_d=0.1).sensitivity_params
    result = sensitivity(cross_fit, population, strengths=[0.1])
    assert result.bounds[0] == pytest.approx(np.ravel([*expected["theta"].values()]))
    assert result.robustness_value == pytest.approx(
        expected["rv"][0], abs=2e-5
    )  # DoubleML's tolerance
    # The same two standard errors, but DoubleML 0.11 gives each to the opposite bound. The
    # jackknife in test_diagnostics.py verifies the assignment.
    errors = np.abs(result.intervals[0] - result.bounds[0]) / stdtrit(
        actual.degrees_of_freedom, 0.975
    )
    std_errors = np.sqrt(errors**2 - actual.bias_allowance**2)
    assert sorted(std_errors) == pytest.approx(sorted(np.ravel([*expected["se"].values()])))


def test_arm_means_match():
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

    x, truth = make_study(2000)
    cross_fit = fit_linear_nuisances(x, truth.y, truth.treatment)
    data = doubleml.DoubleMLData.from_arrays(x, cross_fit.y, cross_fit.treatment.astype(int))
    for arm, actual in arm_means(cross_fit).items():
        predictions = {
            "ml_g_d_lvl0": cross_fit.outcomes[:, 1 - arm],
            "ml_g_d_lvl1": cross_fit.outcomes[:, arm],
            "ml_m": cross_fit.propensity if arm else 1 - cross_fit.propensity,
        }
        reference = doubleml.DoubleMLAPO(data, DMLDummyRegressor(), DMLDummyClassifier(), arm)
        reference.fit(external_predictions={"d": {k: v[:, None] for k, v in predictions.items()}})
        expected = reference.coef[0], reference.se[0]
        assert (actual.value, actual.std_error) == pytest.approx(expected, rel=1e-10)
