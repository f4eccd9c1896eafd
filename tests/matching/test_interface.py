"""Cautions, argument validation and accepted input types."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnci
from nnci.exceptions import MatchingWarning, NotEstimableError
from tests.matching.synthetic import make_study

pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")
X, T, Y = make_study()
FRAME = pd.DataFrame(X, columns=["site", "a", "b", "c"])


def test_imbalance_caution_precedes_the_unmatched_rows_caution():
    matches = nnci.match(FRAME.assign(a=FRAME.a + 2 * T), treatment=T, caliper=1.5)
    with pytest.warns(MatchingWarning) as records:
        estimate = matches.ate(Y)
    first, second, last = str(estimate).splitlines()
    assert first.startswith("Balance is poor: after matching, the arms still differ on a by")
    assert f"changed: {len(matches.unmatched)} of the {T.sum()} treated rows" in second
    assert "95% interval" in last
    assert [str(w.message) for w in records] == [first, second] == estimate.to_json()["cautions"]
    assert isinstance(estimate, nnci.Estimate) and estimate.population == "matched treated"
    assert repr(matches).startswith(first) and estimate._repr_html_().startswith(f"<p>{first}")
    assert set(matches.unmatched.reason) == {"outside the caliper"}


def test_a_balanced_design_has_no_cautions():
    x, t, y = make_study(n=4000)
    estimate = nnci.match(x, treatment=t, population="ATE").ate(y, level=0.99)
    assert (estimate.cautions, estimate.population, estimate.level) == ((), "all", 0.99)
    assert estimate.interval[0] < 1 < estimate.interval[1]


def test_unequal_variances_are_reported_when_means_are_equal():
    x = np.r_[np.linspace(-1, 1, 100), np.linspace(4, 5, 20), np.linspace(-5, -4, 20)]
    matches = nnci.match(x[:, None], treatment=np.abs(x) > 2)
    assert matches.balance().after == pytest.approx(0)
    assert "differ in the variance of x0" in matches.cautions[0]


def test_an_outlier_that_inflates_the_scale_is_reported():
    age = (50 + 10 * (FRAME.a + T)).mask(FRAME.index == (~T).argmax(), 99999)
    matches = nnci.match(FRAME.assign(a=age), treatment=T)
    assert abs(matches.balance().after[1]) < 0.01
    assert "Outliers inflate the standard deviation of 'a'" in matches.cautions[-1]


def test_the_interval_widens_when_the_correction_extrapolates():
    is_covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        t = np.arange(200) < 90
        x = rng.normal(size=(200, 2)) + 2 * t[:, None]
        estimate = nnci.match(x, treatment=t, replace=False).ate(x[:, 0] + rng.normal(size=200))
        is_covered.append(
            [abs(estimate.value) < 2 * estimate.std_error, np.prod(estimate.interval) < 0]
        )
    default, widened = np.mean(is_covered, axis=0)
    assert default < 0.75 and widened > 0.88


@pytest.mark.parametrize("distance", ["mahalanobis", "propensity"])
def test_residual_bias_from_nonlinearity_widens_the_interval(distance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 8))
    t = rng.random(3000) < 0.2 + 0.2 * (np.abs(x[:, 0]) > 1)
    y = (x**2).sum(axis=1) / 2 + x[:, 0] ** 2 + t + rng.normal(size=3000)
    matches = nnci.match(x, treatment=t, distance=distance)
    with pytest.warns(MatchingWarning, match="linear correction leaves a bias"):
        estimate = matches.ate(y)
    assert not matches.cautions and estimate.value - 1 > 2.5 * estimate.std_error
    assert estimate.interval[0] < 1 < estimate.interval[1]


@pytest.mark.parametrize(("stratum_count", "kind"), [(300, "category"), (300, int), (150, int)])
def test_stratum_effects_do_not_bias_the_correction(stratum_count, kind):
    rng = np.random.default_rng(0)
    site, deviation = np.arange(3000) % stratum_count, rng.normal(size=3000)
    level, t = (
        rng.normal(size=stratum_count)[site],
        rng.random(3000) < 0.3 + 0.25 * np.tanh(deviation),
    )
    table = pd.DataFrame({"site": site, "x": 2 * level + deviation}).astype({"site": kind})
    options = {"exact": "site", "drop_unmatched": True}
    matches = nnci.match(table, treatment=t, **options)
    y = 8 * level + t + rng.normal(size=3000)
    estimate = matches.ate(y)
    if stratum_count > 200:
        assert estimate.interval[0] < 1 < estimate.interval[1]
    else:
        categorical = nnci.match(table.astype({"site": "category"}), treatment=t, **options).ate(y)
        assert estimate.interval == pytest.approx(categorical.interval, abs=0.005)
    assert abs(estimate.value - 1) < 0.15


def test_exact_columns_are_not_checked_for_outliers():
    site = np.where(np.arange(240) < 8, 99999, X[:, 0])
    assert "Outliers" in nnci.match(FRAME.assign(site=site), treatment=T).cautions[-1]
    assert "Outliers" not in str(nnci.match(FRAME.assign(site=site), treatment=T, exact="site"))


def test_results_convert_to_text_html_and_data_frames():
    matches = nnci.match(X, treatment=T, caliper=0.5)
    table, estimate = matches.to_frame(), matches.ate(Y)
    assert table["rows"].tolist() == [(~T).sum(), T.sum()]
    assert table["matched"].tolist() == [matches.pairs[c].nunique() for c in ("match", "row")]
    assert repr(estimate) == str(estimate) and "effective_size" in repr(matches)
    assert matches._repr_html_().startswith(f"<p>{matches.cautions[0]}")
    assert estimate.to_frame()["estimate"].tolist() == [estimate.value]


def test_residual_variances_are_smaller_when_the_covariates_predict_the_outcome():
    matches, y = nnci.match(X, treatment=T), Y + 10 * X[:, 1]
    default, residual = matches.ate(y), matches.ate(y, local_variance="residual")
    assert residual.value == default.value and residual.std_error < default.std_error / 1.5
    assert residual.std_error == pytest.approx(matches.ate(Y, local_variance="residual").std_error)


def test_an_arm_without_events_gets_the_rare_event_variance():
    y = T & (np.cumsum(T) == 1)
    estimate = nnci.match(X, treatment=T).ate(y, False)
    assert estimate.bias_allowance > estimate.std_error


def test_only_matched_rows_need_an_outcome():
    matches = nnci.match(X, treatment=T)
    y = np.where(matches.weights > 0, Y, np.nan)
    assert matches.ate(y).value == pytest.approx(matches.ate(Y).value)
    assert matches.ate(y).std_error == pytest.approx(matches.ate(Y).std_error, rel=0.2)
    y[T.argmax()] = np.nan
    with pytest.raises(ValueError, match="outcome is missing in 1 of the"):
        matches.ate(y)


def test_frames_labels_and_pickles_give_the_same_estimate():
    expected = nnci.match(X, treatment=T, exact=[0]).ate(Y)
    arm = np.where(T, "drug", "placebo")
    for table, label in (
        (FRAME, {"treated": "drug"}),
        (pl.from_pandas(FRAME), {"control": "placebo"}),
    ):
        matches = nnci.match(table, treatment=arm, exact="site", population="att", **label)
        assert pickle.loads(pickle.dumps(matches)).ate(Y).interval == expected.interval


def test_exact_columns_may_have_many_categories_or_be_the_only_ones():
    rng = np.random.default_rng(0)
    family = pd.DataFrame({"family": [f"f{i // 3}" for i in range(900)]})
    t = np.arange(900) % 3 == 0
    y = np.repeat(rng.normal(size=300), 3) + t + rng.normal(size=900)
    for distance in ("mahalanobis", "standardized", "propensity"):
        estimate = nnci.match(family, treatment=t, exact="family", distance=distance).ate(y)
        assert estimate.value == pytest.approx(y[t].mean() - y[~t].mean())
    with pytest.raises(ValueError, match=r"300 categories.*Match on it exactly"):
        nnci.match(family, treatment=t)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": FRAME.assign(a=FRAME.a.where(FRAME.a > -1))}, "in 'a'.*Impute"),
        ({"X": FRAME.assign(copy=3 * T)}, "'copy' is a copy of the treatment"),
        (
            {"X": FRAME.assign(site=np.where(T & (X[:, 1] > 1), 9, 1)), "exact": "site"},
            "stratum site='9' has no control rows",
        ),
        (
            {
                "X": FRAME.assign(site=np.arange(240) % 20 + 20 * T),
                "exact": "site",
                "drop_unmatched": True,
            },
            "no stratum has both arms",
        ),
        ({"exact": "sight"}, "Did you mean 'site'"),
        ({"exact": X[:, 0]}, "names or positions"),
        ({"treatment": ~T, "replace": False}, "too few control rows .* drop_unmatched=True"),
        ({"k": 200}, "too few control rows for k=200"),
        ({"k": 10**9}, "Lower k"),
        ({"k": 0}, "k must be a whole number"),
        ({"caliper": 1e-6}, "no pair is within the caliper of 1e-06"),
        ({"caliper": np.nan}, "caliper must be"),
        ({"treatment": X[:, 0], "control": 0}, "keep only the rows of the two"),
        ({"treatment": np.where(Y > 3, np.nan, T)}, "treatment is missing in"),
        ({"treatment": pd.Series(T)[::-1]}, "index of treatment differs"),
        ({"distance": "cosine"}, "distance must be one of"),
        ({"population": "overlap"}, "population must be one of"),
        ({"population": "all", "replace": False}, "population='all' needs replace=True"),
        ({"order": "data"}, "only with replace=False"),
        ({"replace": "no"}, "True or False"),
        ({"metric": "manhattan"}, "needs distance='standardized'"),
        ({"distance": "standardized", "p": 5000}, "lower p"),
        ({"propensity": np.full(240, 0.5)}, "only with distance='propensity'"),
        ({"propensity": Y, "distance": "propensity"}, "not logits or percentages"),
    ],
)
def test_invalid_match_arguments_raise_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        nnci.match(**{"X": FRAME, "treatment": T} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[1:]}, "y has 239 rows"),
        ({"y": pd.Series(Y)[::-1]}, "index of y differs"),
        ({"y": 2 * FRAME.b}, "'b' is a converted, rounded or recoded form of the outcome"),
        ({"y": np.where(T, np.inf, 0)}, "infinity"),
        ({"y": np.ones(240)}, "same in every matched row"),
        ({"level": 95}, "level must lie"),
        ({"bias_correction": 0.9}, "True or False"),
        ({"variance_neighbors": 0}, "variance_neighbors"),
        ({"local_variance": "residual", "bias_correction": False}, "needs bias_correction=True"),
    ],
)
def test_invalid_ate_arguments_raise_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        nnci.match(FRAME, treatment=T).ate(**{"y": Y} | arguments)


def test_too_few_matches_raise_not_estimable_error():
    with pytest.raises(NotEstimableError, match="at least 5 matched rows"):
        nnci.match(X, treatment=np.arange(240) < 4).ate(Y)
    matches = nnci.match(X, treatment=np.arange(240) < 7)
    with pytest.raises(NotEstimableError, match="bias_correction=False"):
        matches.ate(Y)
    assert matches.ate(Y, bias_correction=False).degrees_of_freedom <= 6


def test_documentation_example_runs_without_importing_tensorflow():
    page = (Path(__file__).parents[2] / "docs/matching.md").read_text("utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    code += "assert abs(estimate.value - 2) < 0.2 and not estimate.cautions\nimport sys\n"
    code += "assert not {'tensorflow', 'keras', 'sklearn', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
