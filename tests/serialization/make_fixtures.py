"""The stored models, and the results that each must reproduce.

``python -m tests.serialization.make_fixtures FORMAT`` writes the fixtures of one format, and must
be run with the release that saves it: 0.2.0 for format 2. A released format's files never change.
"""

import json
import sys
import zipfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

import nnci

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
ROW_COUNT = 200
# A file holds each fold's models, so two folds keep it small.
PARAMETERS = {"random_state": 0, "epochs": 20, "n_folds": 2}


def make_study(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(50, 10, ROW_COUNT), "score": rng.normal(size=ROW_COUNT)})
    treatment = (rng.random(ROW_COUNT) < expit((X.age - 50) / 20)).astype(int)
    y = (X.age - 50) / 10 + treatment * (1 + X.score) + rng.normal(0, 0.5, ROW_COUNT)
    return rng, X, y, treatment


def fit_ranking_policy():
    _, X, y, treatment = make_study(0)
    model = nnci.NNDragonnet(**PARAMETERS).fit(X, y, treatment=treatment)
    model.policy(budget=0.3, depth=None)
    return model


def fit_binary_outcome_with_strata():
    rng, X, y, treatment = make_study(1)
    clinic = rng.integers(12, size=ROW_COUNT)
    has_event = y + rng.logistic(size=ROW_COUNT) + rng.normal(size=12)[clinic] > 0.5
    X["clinic"] = [f"c{code}" for code in clinic]
    model = nnci.TARnet(**PARAMETERS).fit(X, has_event, treatment=treatment)
    model.policy(cost=0.1)
    return model


def fit_trial_with_missing_outcomes():
    rng, X, _, _ = make_study(2)
    treatment = rng.integers(2, size=ROW_COUNT)
    y = X.age / 10 + treatment * (1 + X.score) + rng.normal(0, 0.5, ROW_COUNT)
    y = y.mask(rng.random(ROW_COUNT) < expit(treatment * X.score - 1.5))
    model = nnci.NNTARnet(**PARAMETERS, drop_missing=True)
    return model.fit(X, y, treatment=treatment, propensity=0.5)


def fit_paper_recipe():
    from nnci.networks.architecture import Architecture

    _, X, y, treatment = make_study(3)
    # Narrow layers keep the file small. Their widths are saved with the weights.
    defaults = (*Architecture.__init__.__defaults__[:-2], (12, 12, 12), (6, 6))
    with patch.object(Architecture.__init__, "__defaults__", defaults):
        model = nnci.NNDragonnet("paper", random_state=0, epochs=30).fit(X, y, treatment=treatment)
        model.cross_fit()
    return model


def fit_frequencies():
    """The total is too large to expand, so the saved rows keep their frequencies."""
    cells = product([40, 50, 60], [-1.5, 0, 1.5], [0, 1], [0, 1, np.nan])
    table = pd.DataFrame(cells, columns=["age", "score", "treatment", "y"])
    risk = expit((table.age - 50) / 20 + table.treatment * (0.5 + table.score))
    outcome_probability = np.where(table.y.isna(), 0.1, np.where(table.y == 1, risk, 1 - risk))
    cell_size = np.where(table.treatment, 20 * table.age, 1000)
    frequency = np.random.default_rng(4).poisson(cell_size * outcome_probability)
    frequency[2] = 0
    model = nnci.StackedLearner(**PARAMETERS, drop_missing=True, pretreatment=["age"])
    with patch("nnci.hyperparameters.REPLICATED_ROW_COUNT", 300):
        model.fit(table[["age", "score"]], table.y, treatment=table.treatment, frequency=frequency)
    model.policy(budget=0.3)
    return model


FIXTURES = {
    2: {
        "ranking-policy": fit_ranking_policy,
        "binary-strata": fit_binary_outcome_with_strata,
        "trial-missing-outcomes": fit_trial_with_missing_outcomes,
        "paper": fit_paper_recipe,
    },
    3: {"frequencies": fit_frequencies},
}


def compute_results(model):
    """Return a model's predictions, intervals and assignments as lists, by name."""
    rows = pd.DataFrame({"age": np.linspace(42, 58, 8), "score": np.resize([-1, 0, 0.7, 1.3], 8)})
    if "clinic" in model.feature_names_in_:
        rows["clinic"] = [f"c{code}" for code in range(8)]
    results = {f"new {name}": column for name, column in model.predictions(rows).items()}
    results |= {f"training {name}": column[:8] for name, column in model.predictions().items()}
    estimates = {f"ate {p}": model.ate(p) for p in ("all", "treated", "overlap")}
    if hasattr(model, "policy_"):
        estimates["policy gain"] = model.policy_.gain
        results["new assignment"] = model.policy_.assign(rows)
        results["training assignment"] = model.policy_.assign()[:40]
    results |= {name: [e.value, e.std_error, *e.interval] for name, e in estimates.items()}
    results["row scores"] = model.row_scores()[:6]
    return {name: np.asarray(values, float).ravel().tolist() for name, values in results.items()}


def write_fixtures(format_version):
    directory = FIXTURE_DIRECTORY / f"format-{format_version}"
    directory.mkdir(parents=True, exist_ok=True)
    for name, fit_model in FIXTURES[format_version].items():
        model, path = fit_model(), directory / f"{name}.nnci"
        model.save(path)
        with zipfile.ZipFile(path) as archive:
            assert json.loads(archive.read("model.json"))["format"] == format_version
        path.with_suffix(".json").write_text(json.dumps(compute_results(model)) + "\n")


if __name__ == "__main__":
    write_fixtures(int(sys.argv[1]))
