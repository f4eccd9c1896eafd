"""Coverage of the default estimator's ATE interval, and its estimates on real studies."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nnci
from bench.accuracy.cache import measure_draws
from bench.accuracy.panel import simulate_gaussian
from bench.accuracy.seeds import get_design_name
from nnci.datasets import Dataset

ROW_COUNT = 800
SEEDS = range(200)


def make_linear(rng, n):
    x = rng.normal(size=(n, 8))
    control = x[:, :4] @ [1, 1, 0.5, -0.5]
    return simulate_gaussian(
        rng, x, expit(0.6 * x[:, 0] - 0.4 * x[:, 2]), control, 1 + 0.5 * x[:, 1]
    )


def make_binary_outcome(rng, n):
    x = np.column_stack([rng.normal(size=(n, 3)), rng.random((n, 3)) < 0.4])
    treatment = rng.random(n) < expit(0.7 * x[:, 0] + 0.6 * x[:, 3] - 0.9)
    linear_predictor = x[:, 0] - 0.5 * x[:, 1] + x[:, 3] - 1
    control, treated = expit(linear_predictor), expit(linear_predictor + 0.5 + 0.6 * x[:, 4])
    y = rng.random(n) < np.where(treatment, treated, control)
    return Dataset(x, y, treatment, true_effect=treated - control)


def make_nonlinear_confounded(rng, n):
    """The unadjusted difference in means is about four times the effect."""
    x = rng.normal(size=(n, 6))
    linear_predictor = (
        np.tanh(1.5 * x[:, 0]) + np.abs(x[:, 1]) - 0.8 + 0.5 * np.sign(x[:, 2]) * (x[:, 3] > 0)
    )
    control = 2.5 * linear_predictor + np.sin(2 * x[:, 4])
    return simulate_gaussian(
        rng, x, expit(1.6 * linear_predictor), control, 1 + 0.5 * np.sin(x[:, 0]) + 0.3 * x[:, 5]
    )


GENERATORS = (make_linear, make_binary_outcome, make_nonlinear_confounded)


def fit_model(data, seed=0):
    return nnci.NNDragonnet(random_state=seed).fit(data.X, data.y, treatment=data.treatment)


def estimate_ate(generator, seed):
    data = generator(np.random.default_rng([GENERATORS.index(generator), seed]), ROW_COUNT)
    model = fit_model(data, seed)
    try:
        ate = model.ate()
    except nnci.OverlapError:
        return [np.nan] * 6
    placebo = nnci.inference.placebo_test(model.cross_fit())
    return [ate.value, ate.std_error, ate.bias_allowance, *ate.interval, float(placebo.passed)]


def test_ate_interval_covers(report):
    coverages = []
    for generator in GENERATORS:
        true_ate = generator(np.random.default_rng(2**31), 2_000_000).true_effect.mean()
        name = get_design_name(generator)
        draws = measure_draws(f"coverage/{name}", partial(estimate_ate, generator), SEEDS)
        value, std_error, allowance, low, high, placebo_passed = np.transpose(draws)
        # A draw with no estimate has NaN bounds, and counts as not covered.
        coverages.append(np.mean((low <= true_ate) & (true_ate <= high)))
        report(
            "Coverage of 95% intervals",
            generator=name,
            coverage=f"{coverages[-1]:.1%}",
            without_allowance=f"{np.mean(np.abs(value - true_ate) <= 1.96 * std_error):.1%}",
            no_estimate=int(np.isnan(value).sum()),
            bias=f"{np.nanmean(value) - true_ate:+.4f}",
            standard_deviation=f"{np.nanstd(value):.4f}",
            mean_std_error=f"{np.nanmean(std_error):.4f}",
            mean_allowance=f"{np.nanmean(allowance):.4f}",
            placebo_failed=f"{1 - np.nanmean(placebo_passed):.1%}",
        )
    assert min(coverages) >= 0.90
    assert 0.92 <= np.mean(coverages) <= 0.98


@pytest.mark.usefixtures("data_home")
class TestRealStudies:
    def test_nhefs_matches_the_textbook_estimate(self, report):
        ate = fit_model(nnci.datasets.load_nhefs()).ate()
        report("Real studies", study="NHEFS", estimate=str(ate))
        assert ate.value == pytest.approx(3.4, abs=0.3)

    def test_lalonde_interval_covers_the_difference_in_means(self, report):
        ate = fit_model(nnci.datasets.load_lalonde("experiment")).ate()
        report("Real studies", study="LaLonde, experiment", estimate=str(ate))
        assert ate.interval[0] < 1794.34 < ate.interval[1]

    def test_lalonde_with_survey_controls_supports_only_the_att(self, report):
        model = fit_model(nnci.datasets.load_lalonde("psid"))
        with pytest.raises(nnci.OverlapError, match="treated"):
            model.ate()
        report("Real studies", study="LaLonde, PSID, treated", estimate=str(model.ate("treated")))

    @pytest.mark.parametrize("study", ["Cattaneo", "LaLonde, PSID"])
    def test_seed_variation_is_small_relative_to_the_standard_error(self, study, report, data_home):
        if study == "Cattaneo":
            births = pd.read_csv(data_home / "studies" / "cattaneo2.csv.gz")
            X = births.drop(columns=["bweight", "lbweight", "msmoke", "mbsmoke"])
            data, population = Dataset(X, births.bweight, births.mbsmoke == "Smoker"), "all"
        else:
            data, population = nnci.datasets.load_lalonde("psid"), "treated"
        estimates = [fit_model(data, seed).ate(population) for seed in range(12)]
        values = [ate.value for ate in estimates]
        ratio = np.std(values, ddof=1) / np.mean([ate.std_error for ate in estimates])
        report(
            "Twelve seeds",
            study=study,
            mean=f"{np.mean(values):.0f}",
            sd_over_std_error=f"{ratio:.2f}",
        )
        assert ratio < 0.25

    def test_pension_matches_doubleml(self, report):
        from doubleml import DoubleMLData, DoubleMLIRM
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        data = nnci.datasets.load_pension()
        forest_options = {"n_estimators": 100, "max_depth": 7, "max_features": 3, "random_state": 0}
        peer = DoubleMLIRM(
            DoubleMLData.from_arrays(data.X.to_numpy(float), data.y, data.treatment),
            RandomForestRegressor(min_samples_leaf=3, **forest_options),
            RandomForestClassifier(min_samples_leaf=7, **forest_options),
            draw_sample_splitting=False,
        )
        fold = np.random.default_rng(0).permutation(len(data)) % 5
        peer.set_sample_splitting(
            [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in range(5)]
        ).fit()
        ate = fit_model(data).ate()
        report("Real studies", study="401(k)", estimate=str(ate))
        peer_estimate = f"{peer.coef[0]:.0f} (standard error {peer.se[0]:.0f})"
        report("Real studies", study="401(k), DoubleML", estimate=peer_estimate)
        assert abs(ate.value - peer.coef[0]) < peer.se[0]
