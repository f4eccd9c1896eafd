import numpy as np
import pandas as pd
import pytest

from nnci import datasets
from nnci.exceptions import LeakageError, SeparatingCovariateError
from nnci.inputs import CovariateEncoder, check_training_data
from nnci.inputs.leakage import check_leakage


def run_check(X, y, arm, **options):
    encoder = CovariateEncoder().fit(X)
    y, arm = np.asarray(y, float), np.asarray(arm, int)
    check_leakage(encoder.transform(X), encoder, y, arm, outcome="y", treatment="t", **options)


def make_table(rng, suspect, missing_rate=0.0):
    suspect = pd.Series(suspect).mask(rng.random(len(suspect)) < missing_rate)
    return pd.DataFrame({"age": rng.normal(size=len(suspect)), "suspect": suspect})


# Each maps a weight in kg to a covariate and an outcome.
OUTCOMES = {
    "units": lambda v: (v * 2.20462, v),
    "sign": lambda v: (-v, v),
    "log": lambda v: (np.log(v), v),
    "rounded": lambda v: (v.round(-1), v),
    "converted and rounded": lambda v: ((v * 2.20462).round(), v),
    "both rounded": lambda v: ((v * 2.20462).round(), v.round()),
    "bands": lambda v: (np.array(["low", "mid", "high"])[np.digitize(v, [65, 80])], v),
    "codes": lambda v: (np.array([2, 0, 1])[np.digitize(v, [65, 80])], v),
    "threshold": lambda v: (1.0 * (v > 80), v),
    "outcome a threshold": lambda v: (v, v > 80),
    "outcome rounded": lambda v: (v, v.round(-1)),
    "any spending": lambda v: (1.0 * (v > 75), v * (v > 75)),
    "missing for survivors": lambda v: (np.where(v > 75, np.sin(v), np.nan), v > 75),
}
# Each maps four arms to a covariate and a treatment.
TREATMENTS = {
    "labels": lambda a: (np.array(list("dbca"))[a], a),
    "merged": lambda a: (a % 2, a),
    "finer": lambda a: (np.array(list("dbca"))[a], a % 2),
    "dose": lambda a: ((a > 0) * (2 + np.sin(np.arange(len(a)))), a > 0),
    "dose in several arms": lambda a: ((a > 0) * (2 + np.sin(np.arange(len(a)))), a),
}


@pytest.mark.parametrize("name", OUTCOMES)
@pytest.mark.parametrize(("n", "missing_rate"), [(150, 0), (3000, 0), (3000, 0.3)])
def test_transformed_outcome_is_rejected(name, n, missing_rate):
    rng = np.random.default_rng(0)
    suspect, y = OUTCOMES[name](rng.normal(70, 12, n))
    X = make_table(rng, suspect, 0 if name.startswith("missing") else missing_rate)
    with pytest.raises(LeakageError, match=r"'suspect' .* the outcome y, .* it from the cov"):
        run_check(X, y, rng.integers(0, 2, n))


@pytest.mark.parametrize("make", TREATMENTS.values(), ids=TREATMENTS)
@pytest.mark.parametrize(("n", "missing_rate"), [(80, 0), (3000, 0.3)])
def test_transformed_treatment_is_rejected(make, n, missing_rate):
    rng = np.random.default_rng(0)
    suspect, arm = make(rng.integers(0, 4, n))
    with pytest.raises(LeakageError, match=r"'suspect' .* the treatment t, "):
        run_check(make_table(rng, suspect, missing_rate), rng.normal(size=n), arm)


def test_exact_copy_of_the_outcome_is_rejected_even_if_declared():
    rows = np.arange(60)
    died = rows % 7 == 0
    for y, copy in ((np.sin(rows[:15]),) * 2, (died, np.where(died, "dead", "alive"))):
        with pytest.raises(LeakageError, match="'status' is a copy of the outcome") as error:
            run_check({"status": copy}, y, rows[: len(y)] % 2, pretreatment=["status"])
        assert type(error.value) is LeakageError


def test_separating_baseline_is_kept_only_if_declared():
    rng = np.random.default_rng(0)
    band, arm = rng.integers(0, 4, 500), rng.integers(0, 2, 500)
    X = make_table(rng, band)
    rent = 400 + 200 * band + rng.uniform(0, 170, 500) + 25 * arm
    remedies = r"remove it from.*pretreatment=\['suspect'\] \(--pretreatment suspect"
    for other_declarations in (None, ["age"]):
        with pytest.raises(SeparatingCovariateError, match=remedies) as error:
            check_training_data(X, rent, arm, pretreatment=other_declarations)
        assert error.value.column == "suspect"
    for declaration in (["suspect"], "suspect", [1]):
        data = check_training_data(X, rent, arm, pretreatment=declaration)
        assert data.pretreatment == ("suspect",)
    with pytest.raises(LeakageError, match="the treatment"):
        check_training_data(X, rent, band > 1, pretreatment="suspect")


def test_leakage_is_detected_despite_missing_outcomes():
    y = np.sin(np.arange(100))
    with pytest.raises(LeakageError, match="'x' is a converted"):
        run_check({"x": 2 * y}, np.where(y > 0.8, np.nan, y), np.arange(100) % 2)


@pytest.mark.parametrize("correlation", [0.97, 0.99])
@pytest.mark.parametrize("n", [8, 20, 40, 2000])
def test_correlated_baseline_passes(correlation, n):
    rng = np.random.default_rng(0)
    for _ in range(20):
        before = rng.normal(size=n)
        y = correlation * before + (1 - correlation**2) ** 0.5 * rng.normal(size=n)
        run_check({"before": before}, y, np.arange(n) % 2)


def test_large_effects_and_rare_events_pass():
    rng = np.random.default_rng(0)
    v, binary, stage = rng.normal(size=600), rng.integers(0, 2, 600), rng.integers(0, 20, 600)
    arm = rng.integers(0, 2, 600)
    run_check({"huge effect": binary}, 8 * binary + v, arm)
    run_check({"huge effect": stage % 3}, 50 * (stage % 3) + v, arm)
    run_check({"two large effects": binary}, 5 * binary + 3 * arm + np.tanh(v) / 2, arm)
    run_check({"needed for the event": binary}, binary * (v > 0), arm)
    run_check({"only advances": stage}, stage + binary, arm)
    run_check({"risk": v, "marker": v > np.sort(v)[-4]}, v > np.sort(v)[-4], arm)
    run_check({"score": v}, binary, v > 0)
    run_check({"site": pd.Categorical(stage)}, v, stage % 2)
    run_check({"site": pd.Categorical(stage)}, np.sin(stage), stage % 2)


def test_public_data_pass(data_home):
    loaders = (datasets.load_ihdp, datasets.load_acic2018, datasets.load_lalonde)
    for data in (load() for load in loaders):
        run_check(data.X, data.y, data.treatment)


def test_low_birth_weight_is_rejected_in_cattaneo(data_home):
    births = pd.read_csv(data_home / "studies" / "cattaneo2.csv.gz")
    y, smoked = births.pop("bweight"), births.pop("mbsmoke") != "Nonsmoker"
    run_check(births.drop(columns=["lbweight", "msmoke"]), y, smoked)
    for leak, other in (("lbweight", "msmoke"), ("msmoke", "lbweight")):
        with pytest.raises(LeakageError, match=f"'{leak}' is a converted"):
            run_check(births.drop(columns=other), y, smoked)
