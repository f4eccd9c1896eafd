"""Strata, missing covariates and outcomes, duplicates and trials, with one draw of each design.

`bench/accuracy` measures the coverage of the intervals over many draws.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import nnci
from bench.accuracy import studies as designs
from nnci.exceptions import (
    DuplicateRowsWarning,
    InfluentialObservationWarning,
    InputError,
    NotEstimableError,
    RandomizationWarning,
)
from tests.estimators.studies import (
    T,
    X,
    Y,
    fit_model,
    fit_stacked,
    get_fitted_model,
    is_within_sampling_error,
    parametrize_recipe,
)
from tests.nuisance.helpers import use_linear_learners

pytestmark = pytest.mark.recovery


def fit_default(X, y, treatment, fit_arguments=None, **parameters):
    return fit_model("auto", X, y, treatment, fit_arguments=fit_arguments, epochs=20, **parameters)


@use_linear_learners()
def fit_linear(X, y, treatment, **fit_arguments):
    return fit_stacked(X, y, treatment, fit_arguments, drop_missing=True)


def list_subgroup_values(subgroups):
    return [subgroup.estimate.value for subgroup in subgroups.values()]


@pytest.mark.filterwarnings("ignore::nnci.exceptions.DuplicateRowsWarning")
@pytest.mark.parametrize(
    "make_design", [d for kind in designs.KINDS.values() for d in kind], ids=lambda d: d.__name__
)
def test_ate_is_accurate_and_unchanged_by_saving(make_design, tmp_path):
    study = make_design(np.random.default_rng(0))
    parameters = {"drop_missing": True} | study.parameters
    model = fit_default(study.X, study.y, study.treatment, study.fit_arguments, **parameters)
    ate = model.ate()
    assert is_within_sampling_error(ate, study.effect)
    assert ate.interval[1] - ate.interval[0] < 1.6 * study.compute_oracle_width()
    assert_array_equal(model.effect(study.X)[model.data_.kept], model.effect())
    model.save(tmp_path / "model.nnci")
    loaded = nnci.load(tmp_path / "model.nnci")
    assert loaded.ate() == ate
    assert_array_equal(*(m.potential_outcomes(study.X[::-1][:50]) for m in (model, loaded)))


@pytest.mark.parametrize("stratum_count", [3, 10_000])
def test_fixed_effects_adjust_for_few_or_many_strata(stratum_count):
    rng = np.random.default_rng(0)
    clinic = np.arange(max(600, 2 * stratum_count)) % stratum_count
    risk = np.linspace(-1.5, 1.5, stratum_count)[clinic]
    treatment = rng.random(len(clinic)) < expit(risk)
    X = pd.DataFrame({"clinic": clinic.astype(str)}).radd("s")
    model = fit_default(X, 2 * risk + rng.normal(size=len(clinic)), treatment, {"groups": clinic})
    assert is_within_sampling_error(model.ate(), 0)
    assert model.ate().std_error < 0.12
    assert model.data_.x.shape[1] <= 3
    extreme_clinics = pd.DataFrame({"clinic": ["s0", f"s{stratum_count - 1}"]})
    low, high = model.potential_outcomes(extreme_clinics)[:, 0]
    assert high - low > 2


def test_subgroup_effects_are_correct_under_pair_fixed_effects():
    rng = np.random.default_rng(0)
    pair, is_responder = np.arange(4000) // 2, rng.random(4000) < 0.5
    risk = rng.normal(size=2000)[pair]
    treatment = rng.random(4000) < expit(risk)
    X = pd.DataFrame({"pair": pd.Categorical(pair)})
    # The outcome has no noise, so the two rows of a pair are often identical.
    model = fit_default(X, risk + 2 * treatment * is_responder, treatment, duplicates="keep")
    subgroups = model.subgroup_effects(is_responder)
    values = [subgroups[label].estimate.value for label in (False, True)]
    assert values == pytest.approx([0, 2], abs=0.1)


def test_only_a_missing_confounder_excludes_rows_and_it_adds_no_heterogeneity():
    study = designs.make_missing_completely_at_random(np.random.default_rng(1))
    study.X[::2, 3] = np.nan
    model = fit_default(study.X, study.y, study.treatment)
    assert model.fitted_.adjustment.missing_covariates.required_covariates == ("x0",)
    effect, is_complete = model.effect(), study.oracle_mask
    assert abs(effect[~is_complete].mean() - effect[is_complete].mean()) < 0.1


def test_structurally_missing_covariate_excludes_no_rows():
    rng = np.random.default_rng(0)
    is_woman, births = rng.random(2000) < 0.5, rng.poisson(2, 2000)
    treatment = rng.random(2000) < expit(is_woman * (births - 2) / 2)
    y = is_woman * births + treatment * np.where(is_woman, 1, 0.5) + rng.normal(size=2000)
    x = np.column_stack([is_woman, np.where(is_woman, births, np.nan)])
    model = fit_default(x, y, treatment)
    assert model.fitted_.adjustment.missing_covariates.required_covariates == ()
    assert model.ate().value == pytest.approx(0.75, abs=0.12)


def test_subgroup_with_no_observed_outcomes_violates_positivity():
    rng = np.random.default_rng(0)
    x, treatment = rng.normal(size=(1500, 2)), rng.random(1500) < 0.5
    y = np.where(treatment & (x[:, 0] > 0.7), np.nan, x[:, 1] + treatment + rng.normal(size=1500))
    model = fit_default(x, y, treatment, drop_missing=True)
    with pytest.raises(nnci.OverlapError, match="outcome"):
        model.ate()
    assert is_within_sampling_error(model.ate("overlap"), 1)
    assert is_within_sampling_error(model.subgroup_effects(x[:, 0] < 0.5)[True].estimate, 1)


@parametrize_recipe
def test_dropped_duplicates_count_once_with_a_warning(recipe):
    rows = np.append(np.arange(300), np.arange(0, 300, 2))
    with pytest.warns(DuplicateRowsWarning, match="150 of the 450 rows"):
        model = fit_model(recipe, X[rows], Y[rows], T[rows], duplicates="drop")
    assert_allclose(model.effect(), get_fitted_model(recipe).effect()[rows], atol=1e-9)
    assert model.neighbors().row.max() < 300
    if recipe == "auto":
        assert_allclose(model.ate().interval, get_fitted_model(recipe).ate().interval)


def test_training_rows_are_predicted_out_of_fold():
    def predict_factual(model, row):
        """Return the prediction for `row` as a training row, and as a new row."""
        return np.array([model.potential_outcomes(x)[row, T[row]] for x in (X, X + 1e-9)])

    def measure_self_influence(row):
        perturbed = fit_model("auto", y=Y + 3 * (np.arange(300) == row))
        return predict_factual(perturbed, row) - predict_factual(get_fitted_model("auto"), row)

    influences = [measure_self_influence(row) for row in np.argsort(-X[:, 3])[:3]]
    out_of_fold, in_sample = np.mean(influences, axis=0)
    assert abs(out_of_fold) < 0.07 < in_sample


def test_training_table_is_recognised_when_rows_have_equal_covariates():
    table = pd.DataFrame(X[:, :2].round())
    model, subset = fit_model("auto", table), table.sample(200, random_state=0)
    assert_array_equal(model.effect(table.to_numpy()), model.effect())
    assert_array_equal(model.effect(subset), model.effect()[subset.index])


@parametrize_recipe
@pytest.mark.parametrize("propensity", ["randomized", 0.5, [0.5, 0.5], {1: 0.5, 0: 0.5}])
def test_declared_trial_needs_no_covariates(propensity, recipe):
    treatment = np.arange(300) % 2
    y = Y + treatment
    model = nnci.NNDragonnet(recipe).fit(None, y, treatment=treatment, propensity=propensity)
    unadjusted = nnci.inference.difference_in_means(model.cross_fit())
    assert_allclose(model.ate().interval, unadjusted.interval)
    assert_allclose(model.effect(X), unadjusted.value)
    assert_allclose(model.propensity(X), 0.5)
    assert model.score(None, y, treatment=treatment) == pytest.approx(-Y.var(), rel=0.01)


@pytest.mark.parametrize(("propensity", "cause"), [("randomized", "'x0'"), (0.05, "sizes")])
def test_contradicted_propensity_warns(propensity, cause):
    with pytest.warns(RandomizationWarning, match=cause):
        fit_linear(X, Y, T, propensity=propensity)


@pytest.mark.filterwarnings("error::UserWarning")
def test_known_propensities_are_used_as_given():
    model = fit_model("auto", fit_arguments={"propensity": expit(X[:, 0])})
    assert_allclose(model.cross_fit().propensity, expit(X[:, 0]))
    assert_allclose(model.propensity(X), expit(X[:, 0]))


@pytest.mark.parametrize(
    ("propensity", "message"),
    [
        (50, "above 0 and below 1"),
        ([0.2, 0.2], "sum to 1"),
        (X[:9, 0], "shape"),
        ("yes", "must be"),
    ],
)
def test_invalid_propensity_raises(propensity, message):
    with pytest.raises(InputError, match=f"propensity.*{message}"):
        fit_model("auto", fit_arguments={"propensity": propensity})


def test_influential_observation_is_named_in_a_warning():
    message = r"data row 8 \(position 7, outcome = 9999\)"
    with pytest.warns(InfluentialObservationWarning, match=message):
        fit_model("auto", y=np.where(np.arange(300) == 7, 9999, Y), na_values=[])


def test_covariate_outlier_does_not_suppress_its_column():
    x = np.where((np.arange(300) == 7)[:, None] & [True, True, False, False], 1e6, X)
    differences = fit_model("auto", x).effect() - get_fitted_model("auto").effect()
    assert np.median(np.abs(differences)) < 0.1


def test_declared_trial_keeps_the_rows_of_small_strata():
    rng = np.random.default_rng(0)
    town = np.append(np.arange(1000) % 10, 10 + np.arange(1000) % 900)
    treatment, X = rng.random(2000) < 0.5, pd.DataFrame({"town": pd.Categorical(town)})
    y = treatment * (town < 10) + rng.normal(size=2000)
    ate = fit_linear(X, y, treatment, propensity=0.5).ate()
    assert is_within_sampling_error(ate, 0.5)
    assert ate.std_error < 0.06
    with pytest.raises(NotEstimableError, match=r"'town'.*groups"):
        fit_linear(X, rng.normal(size=2000), treatment[town], propensity="randomized")


def test_dropout_that_differs_by_stratum_is_reweighted():
    rng = np.random.default_rng(0)
    clinic, treatment = np.arange(8400) % 210, rng.random(8400) < 0.5
    y = treatment * (clinic % 2) + rng.normal(size=8400)
    y[rng.random(8400) < 0.65 * (clinic % 2)] = np.nan
    ate = fit_linear(pd.DataFrame({"clinic": pd.Categorical(clinic)}), y, treatment).ate()
    assert ate.value == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("propensity", [None, 0.5])
def test_ate_is_accurate_with_missing_covariates_and_missing_outcomes(propensity):
    rng = np.random.default_rng(0)
    x, treatment = rng.exponential(size=(8000, 2)), rng.random(8000) < 0.5
    y = 2 * x[:, 0] + treatment * 2 * x[:, 0] + rng.normal(size=8000)
    y[rng.random(8000) < expit(treatment * (1 - x[:, 0]) - 0.5)] = np.nan
    x[rng.random(8000) < 0.4, 0] = np.nan
    model = fit_linear(x, y, treatment, propensity=propensity)
    assert model.ate().value == pytest.approx(2, abs=0.1)
    assert propensity is None or (model.propensity(x) == 0.5).all()


def test_subgroup_labels_align_with_the_input_when_outcomes_are_missing():
    rng = np.random.default_rng(0)
    is_old, treatment = rng.random(3000) < 0.5, rng.random(3000) < 0.5
    y = np.where(rng.random(3000) < 0.3, np.nan, 2 * treatment * is_old + rng.normal(size=3000))
    model = fit_linear(rng.normal(size=(3000, 1)), y, treatment)
    subgroups = nnci.inference.subgroup_effects(model.cross_fit(), is_old)
    assert list_subgroup_values(subgroups) == pytest.approx([0, 2], abs=0.2)
    with pytest.raises(InputError, match="3,000 rows"):
        nnci.inference.subgroup_effects(model.cross_fit(), is_old[~np.isnan(y)])


def test_paired_clusters_get_the_standard_error_of_the_pair_differences():
    rng = np.random.default_rng(0)
    cluster = np.arange(1000) // 25
    treatment, y = cluster % 2 == 0, rng.normal(size=40)[cluster] + rng.normal(size=1000)
    X = pd.DataFrame({"pair": pd.Categorical(cluster // 2)})
    differences = np.diff(y.reshape(20, 2, 25).mean(axis=2))
    ate = fit_linear(X, y, treatment, groups=cluster).ate()
    assert ate.std_error == pytest.approx(differences.std(ddof=1) / np.sqrt(20), rel=0.1)


def test_score_adjusts_for_strata():
    train, test = (designs.make_pairs(np.random.default_rng(seed)) for seed in (0, 1))
    # Without the strata, the model attributes their differences to the treatment.
    models = (fit_linear(X, train.y, train.treatment) for X in (train.X, train.X[[1, 2]]))
    adjusted, confounded = (m.score(test.X, test.y, treatment=test.treatment) for m in models)
    assert adjusted > confounded + 0.05


def test_propensity_data_frame_is_matched_by_column_name():
    treatment, expected = np.where(T, "drug", "placebo"), expit(X[:, 0])
    fit_arguments = {"propensity": pd.DataFrame({"drug": expected, "placebo": 1 - expected})}
    with use_linear_learners():
        model = fit_stacked(X, Y, treatment, fit_arguments, control="placebo")
    assert_allclose(model.propensity(), expected)


def test_project_star_agrees_with_a_regression_within_schools(data_home):
    table = pd.read_csv(data_home / "studies" / "star.csv.gz").dropna(subset=["stark", "mathk"])
    X, school = table[["gender", "lunchk", "schoolidk"]], table.schoolidk
    model = nnci.NNDragonnet(control="regular", random_state=0, epochs=10)
    ate = model.fit(X, table.mathk, treatment=table.stark, groups=school).ate(arm="small")
    formula = "mathk ~ C(stark, Treatment('regular')) + gender + lunchk + C(schoolidk)"
    table = table.fillna({"lunchk": "missing"})
    reference = smf.ols(formula, table).fit(cov_type="cluster", cov_kwds={"groups": school})
    assert ate.value == pytest.approx(reference.params.iloc[2], abs=reference.bse.iloc[2] / 2)
    assert ate.std_error == pytest.approx(reference.bse.iloc[2], rel=0.15)


def test_actg_175_agrees_with_inverse_probability_weighting_for_dropout(data_home):
    table = pd.read_csv(data_home / "studies" / "actg175.csv.gz")
    names = ["age", "wtkg", "karnof", "drugs", "race", "gender", "symptom", "str2", "cd40", "cd80"]
    model = nnci.NNDragonnet(control=0, drop_missing=True, random_state=0, epochs=15)
    model.fit(table[names], table.cd496, treatment=table.arms)
    table["observed"] = table.cd496.notna().astype(int)
    terms = f"C(arms) + {' + '.join(names)}"
    weights = 1 / smf.logit(f"observed ~ {terms}", table).fit(disp=0).predict()
    reference = smf.wls(f"cd496 ~ {terms}", table, weights=weights).fit(cov_type="HC1")
    for arm in (1, 2, 3):
        ate, std_error = model.ate(arm=arm), reference.bse.iloc[arm]
        assert ate.value == pytest.approx(reference.params.iloc[arm], abs=std_error / 2)
        assert ate.std_error == pytest.approx(std_error, rel=0.1)
