"""A new estimand is one class: the engine and the solver need no change."""

import numpy as np
import pytest

from nnci.inference import SamplingUnits, solve_score
from nnci.nuisance.engine import cross_fit_nuisances
from nnci.nuisance.specs import NuisanceSpec
from nnci.scores import OrthogonalScore, ScoreElements
from tests.inference.generators import make_causal_data


class DoseSlopeScore(OrthogonalScore):
    """The slope of the outcome on a continuous dose, in a partially linear model."""

    def __init__(self, dose):
        self.dose = dose

    def get_nuisance_specs(self, data):
        return [NuisanceSpec("outcome_mean", data.y), NuisanceSpec("dose_mean", self.dose)]

    def compute_elements(self, data, predictions):
        dose_residuals = self.dose - predictions["dose_mean"]
        outcome_residuals = data.y - predictions["outcome_mean"]
        return ScoreElements(dose_residuals * outcome_residuals, dose_residuals**2, dose_residuals)


def test_a_new_score_removes_confounding():
    rng, n = np.random.default_rng(0), 1500
    x = rng.normal(size=(n, 3))
    dose = x[:, 0] + np.abs(x[:, 1]) + rng.normal(size=n)
    y = 0.5 * dose + 2 * x[:, 0] + np.abs(x[:, 1]) + rng.normal(size=n)
    assert np.polyfit(dose, y, 1)[0] > 1.3
    data, score = make_causal_data(x, y, rng.random(n) < 0.5), DoseSlopeScore(dose)

    predictions = cross_fit_nuisances(data, score.get_nuisance_specs(data))
    elements = score.compute_elements(data, predictions)
    estimate = solve_score(elements, SamplingUnits.from_data(data), level=0.99)

    assert estimate.interval[0] < 0.5 < estimate.interval[1]
    assert estimate.std_error == pytest.approx(n**-0.5, rel=0.2)
