import numpy as np
import pytest
from scipy.special import expit, logit

import nnci
from tests.matching.synthetic import make_study

pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")


@pytest.mark.parametrize("kind", ["continuous", "one-hot", "collinear"])
def test_the_fit_solves_the_likelihood_equations(kind):
    X, t, _ = make_study(kind)
    matches = nnci.match(X, treatment=t, distance="propensity", caliper=0.05)
    basis, score = np.c_[np.ones(len(X)), X], logit(matches.propensity)
    assert basis.T @ (t - matches.propensity) == pytest.approx(0, abs=1e-8)
    assert basis @ np.linalg.lstsq(basis, score)[0] == pytest.approx(score)
    distances = np.abs(score[t, None] - score[~t]).min(axis=1) / score.std(ddof=1)
    assert matches.unmatched.row.tolist() == np.flatnonzero(t)[distances > 0.05].tolist()


def test_quasi_complete_separation_uses_firth_penalty():
    kind = np.repeat(["a", "b", "c"], [40, 30, 9])
    t = np.r_[np.arange(40) < 10, np.arange(30) < 15, np.zeros(9, bool)]
    matches = nnci.match(kind[:, None], treatment=t, distance="propensity")
    # In a saturated model, the penalty adds half a row to each arm of each category.
    assert matches.propensity[[0, 40, 70]] == pytest.approx([10.5 / 41, 15.5 / 31, 0.5 / 10])
    assert "Firth" in matches.cautions[-1]


def test_complete_separation_raises_overlap_error():
    X, *_ = make_study()
    t = X[:, 1] + X[:, 2] > 0.5
    with pytest.raises(nnci.OverlapError, match="separate the arms completely"):
        nnci.match(X, treatment=t, distance="propensity")
    assert nnci.match(X, treatment=t, replace=False).cautions[0].startswith("Balance is poor")


def test_a_constant_propensity_ties_every_row():
    X = np.tile(np.arange(20.0), 2)[:, None] / 7
    t = np.arange(40) < 20
    for given in (None, np.full(40, 0.3)):
        matches = nnci.match(X, treatment=t, distance="propensity", propensity=given)
        assert (matches.n_pairs, matches.pairs.distance.max()) == (400, 0)


@pytest.mark.parametrize("population", ["treated", "control", "all"])
def test_standard_error_accounts_for_the_estimated_propensity(population):
    values, errors = [], []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 2))
        t = rng.random(500) < expit(X[:, 0] / 2)
        y = (2 + 2 * t) * X[:, 1] + rng.normal(size=500)
        options = {"treatment": t, "distance": "propensity", "population": population, "k": 4}
        matches = nnci.match(X, **options)
        estimate = matches.ate(y, bias_correction=False)
        values.append(estimate.value)
        errors.append(estimate.std_error)
    as_known = nnci.match(X, **options, propensity=matches.propensity).ate(y, False).std_error
    assert np.mean(errors) == pytest.approx(np.std(values), rel=0.2)
    assert as_known > 1.25 * np.std(values)
