import numpy as np
import pytest
from scipy import stats

from nnci.exceptions import InputError, NotEstimableError
from nnci.inference import SamplingUnits, solve_score
from nnci.scores import ScoreElements

ONES = np.ones(60)
Y = np.random.default_rng(0).normal(0.2, size=60)


def test_a_slope_has_the_hc0_standard_error():
    import statsmodels.api as sm

    x, weights = np.random.default_rng(1).lognormal(size=(2, 60))
    expected = sm.WLS(Y, x, weights).fit(cov_type="HC0")
    actual = solve_score(ScoreElements(x * Y, x**2, x), SamplingUnits(weights))
    assert (actual.value, actual.std_error) == pytest.approx((*expected.params, *expected.bse))


def test_a_clustered_mean_gives_the_t_test_on_cluster_means():
    units = SamplingUnits(ONES, groups=np.arange(60) // 6)
    expected = stats.ttest_1samp(Y.reshape(10, 6).mean(axis=1), 0)
    actual = solve_score(ScoreElements(Y, ONES, ONES), units, level=0.9)
    assert actual.interval == pytest.approx(tuple(expected.confidence_interval(0.9)))


def test_a_missing_element_is_an_error_unless_its_weight_is_zero():
    elements = ScoreElements(np.where(Y > 0, Y, np.nan), ONES, ONES)
    assert solve_score(elements, SamplingUnits(1.0 * (Y > 0))).value == pytest.approx(
        Y[Y > 0].mean()
    )
    with pytest.raises(InputError, match="score_numerator"):
        solve_score(elements, SamplingUnits(ONES))


@pytest.mark.parametrize(
    ("elements", "groups", "error", "message"),
    [
        (ScoreElements(Y, ONES[1:], ONES), None, InputError, "score_denominator"),
        (ScoreElements(Y, 0 * ONES, ONES), None, NotEstimableError, "score_denominator"),
        (ScoreElements(Y, ONES, ONES), np.arange(60) % 4, NotEstimableError, "too few clusters"),
    ],
)
def test_an_unsolvable_score_raises(elements, groups, error, message):
    with pytest.raises(error, match=message):
        solve_score(elements, SamplingUnits(ONES, groups))
