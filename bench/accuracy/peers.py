"""Other libraries' estimators, each as ``run_<peer>(x, y, t, x_test, seed)``.

Each returns the CATEs of ``x_test``, and the bounds of their 95% intervals if it has any.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

from nnci.inputs import CovariateEncoder

_BART_DRAWS = {"num_gfr": 10, "num_burnin": 50, "num_mcmc": 200}


def encode_covariates(train, test):
    """Return both covariate matrices, one-hot encoded and with standardised continuous columns."""
    encoder = CovariateEncoder().fit(train.X)
    x, x_test = encoder.transform(train.X), encoder.transform(test.X)
    center = np.where(encoder.continuous_mask, x.mean(axis=0), 0)
    scale = np.where(encoder.continuous_mask, x.std(axis=0), 1)
    return (x - center) / scale, (x_test - center) / scale


def run_partialling_out(x, y, t, seed):
    """Return the constant effect of gradient-boosted partialling-out, and its standard error."""
    folds = KFold(5, shuffle=True, random_state=seed)
    outcome = HistGradientBoostingRegressor(random_state=seed)
    treatment = HistGradientBoostingClassifier(random_state=seed)
    y_residuals = y - cross_val_predict(outcome, x, y, cv=folds)
    t_residuals = t - cross_val_predict(treatment, x, t, cv=folds, method="predict_proba")[:, 1]
    effect = y_residuals @ t_residuals / (t_residuals @ t_residuals)
    return effect, np.linalg.norm((y_residuals - effect * t_residuals) * t_residuals) / (
        t_residuals @ t_residuals
    )


def run_bcf(x, y, t, x_test, seed):
    from stochtree import BCFModel

    model = BCFModel()
    arms = {"Z_train": t.astype(float), "Z_test": np.ones(len(x_test))}
    settings = {"general_params": {"random_seed": seed, "num_threads": 1}, **_BART_DRAWS}
    model.sample(X_train=x, y_train=y, X_test=x_test, **arms, **settings)
    return _summarize_draws(model.predict(x_test, arms["Z_test"], terms="cate"))


def run_outcome_specific_bcf(x, y, t, x_test, seed):
    """Run BCF with a probit link if `y` is binary, and otherwise with a variance forest."""
    from stochtree import BCFModel, OutcomeModel

    model, is_binary = BCFModel(), np.isin(y, (0, 1)).all()
    settings = {"general_params": {"random_seed": seed, "num_threads": 1}, **_BART_DRAWS}
    if is_binary:
        settings["general_params"]["outcome_model"] = OutcomeModel("binary", "probit")
    else:
        settings["variance_forest_params"] = {"num_trees": 20}
    settings["general_params"]["sample_sigma2_global"] = False
    model.sample(X_train=x, y_train=y, Z_train=t.astype(float), **settings)
    control, treated = (
        model.predict(x_test, np.full(len(x_test), arm), terms="y_hat") for arm in (0.0, 1.0)
    )
    return _summarize_draws(
        norm.cdf(treated) - norm.cdf(control) if is_binary else treated - control
    )


def _summarize_draws(draws):
    return draws.mean(axis=1), *np.quantile(draws, [0.025, 0.975], axis=1)


def run_grf(x, y, t, x_test, seed, tune="none"):
    """Run a causal forest in R. Requires ``Rscript`` on PATH, with the package grf."""
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "train.csv"), np.column_stack([y, t, x]), delimiter=",")
        np.savetxt(Path(directory, "test.csv"), x_test, delimiter=",")
        command = ["Rscript", Path(__file__).with_name("grf.R"), directory, str(seed), tune]
        lines = subprocess.check_output(command, text=True).splitlines()
    effect, variance = np.loadtxt(lines, delimiter=",", skiprows=1).T
    half_width = norm.ppf(0.975) * np.sqrt(variance)
    return effect, effect - half_width, effect + half_width


def run_bart_t_learner(x, y, t, x_test, seed):
    from stochtree import BARTModel

    def predict_arm(rows):
        if np.ptp(y[rows]) == 0:
            return np.full(len(x_test), y[rows][0])
        model = BARTModel()
        settings = {"general_params": {"random_seed": seed, "num_threads": 1}, **_BART_DRAWS}
        model.sample(X_train=x[rows], y_train=y[rows], X_test=x_test, **settings)
        return model.y_hat_test.mean(axis=1)

    return predict_arm(t == 1) - predict_arm(t == 0)


def run_causal_forest(x, y, t, x_test, seed):
    from econml.dml import CausalForestDML

    boosting_options = {"early_stopping": True, "random_state": seed}
    model = CausalForestDML(
        model_y=HistGradientBoostingRegressor(**boosting_options),
        model_t=HistGradientBoostingClassifier(**boosting_options),
        discrete_treatment=True,
        cv=5,
        n_estimators=200,
        n_jobs=1,
        random_state=seed,
    )
    return model.fit(y, t, X=x).effect(x_test), *model.effect_interval(x_test, alpha=0.05)


def run_causalml_dragonnet(x, y, t, x_test, seed):
    import keras
    from causalml.inference.tf import DragonNet

    keras.utils.set_random_seed(seed)
    model = DragonNet(verbose=False)
    model.fit(x, treatment=t, y=(y - y.mean()) / y.std())
    return model.predict_tau(x_test).ravel() * y.std()


def run_catenets_tarnet(x, y, t, x_test, seed):
    from catenets.models.jax import TARNet

    model = TARNet(seed=seed)
    model.fit(x, y, t)
    return np.asarray(model.predict(x_test)).ravel()


TREE_PEERS = {
    "BCF": run_bcf,
    "BART T-learner": run_bart_t_learner,
    "causal forest": run_causal_forest,
}
INTERVAL_PEERS = {
    "BCF": run_bcf,
    "outcome-specific BCF": run_outcome_specific_bcf,
    "grf": run_grf,
    "causal forest": run_causal_forest,
}
NETWORK_PEERS = {
    "causalml DragonNet": run_causalml_dragonnet,
    "CATENets TARNet": run_catenets_tarnet,
}
