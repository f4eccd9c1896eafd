import numpy as np
import pytest

from nnci.exceptions import InputError
from nnci.inference import POPULATIONS, average_effect, solve_score
from nnci.inference.comparison import Comparison
from nnci.scores import AIPWScore, PartiallyLinearScore
from tests.inference.generators import make_causal_data, make_study, mask_outcomes


def create_score(population):
    return PartiallyLinearScore() if population == "overlap" else AIPWScore(population)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("population", POPULATIONS)
def test_the_declared_nuisances_and_the_solver_give_the_average_effect(population, missing):
    x, cross_fit = make_study(selection=0.3, clusters=50)
    if missing:
        cross_fit = mask_outcomes(cross_fit, np.tile([0.9, 0.7], (1000, 1)))
    score, comparison = create_score(population), Comparison.from_cross_fit(cross_fit)
    specs = score.get_nuisance_specs(make_causal_data(x, cross_fit.y, cross_fit.treatment))
    assert len(specs) == 2 + missing
    predictions = {spec.name: comparison.predictions[spec.name] for spec in specs}
    actual = solve_score(score.compute_elements(comparison, predictions), comparison.units)
    expected = average_effect(cross_fit, population)
    for name in ("value", "std_error", "degrees_of_freedom"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=1e-12)


@pytest.mark.parametrize("population", POPULATIONS)
def test_scores_are_neyman_orthogonal(population):
    x, cross_fit = make_study(100_000, selection=0.3, variation=0)
    score, comparison = create_score(population), Comparison.from_cross_fit(cross_fit)
    predictions, step = comparison.predictions, 1e-3
    baseline = solve_score(score.compute_elements(comparison, predictions), comparison.units).value
    direction = np.tanh(x[:, 0] + 1)
    for name, shift in [
        ("outcome", np.outer(direction, [-1, 1])),
        ("mean_outcome", direction),
        ("propensity", np.outer(direction, [-0.2, 0.2])),
    ]:
        perturbed = {**predictions, name: predictions[name] + step * shift}
        value = solve_score(score.compute_elements(comparison, perturbed), comparison.units).value
        assert abs(value - baseline) / step < 0.03, name


def test_the_aipw_score_rejects_the_overlap_population():
    with pytest.raises(InputError, match="population"):
        AIPWScore("overlap")
