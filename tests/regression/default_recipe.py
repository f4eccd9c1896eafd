"""Default-recipe fits whose results are pinned. It uses only names that release 0.2.0 has too.

``python -m tests.regression.default_recipe OUTPUT.json`` writes the installed release's results.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import nnci

DESIGNS = ("plain", "binary", "zero-inflated", "weighted and clustered", "trial", "three arms")
ESTIMATORS = ("NNDragonnet", "StackedLearner")
ROW_COUNT, PINNED_ROW_COUNT = 400, 8


def make_design(design):
    """Return `X`, `y`, the keywords of `fit` and the estimator's parameters."""
    rng, fit_options, parameters = np.random.default_rng(DESIGNS.index(design)), {}, {}
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "c"])
    treatment = (rng.random(ROW_COUNT) < expit(0.8 * X.a.to_numpy())).astype(int)
    if design == "trial":
        treatment, fit_options["propensity"] = rng.integers(2, size=ROW_COUNT), "randomized"
    if design == "three arms":
        treatment = np.where(rng.random(ROW_COUNT) < 1 / 3, 2, treatment)
        parameters["control"] = 0
    y = (X.a + np.sin(2 * X.c) + treatment * (1 + X.b)).to_numpy() + rng.normal(size=ROW_COUNT)
    if design == "binary":
        y = (y > 0.5).astype(float)
    if design == "zero-inflated":
        y = np.exp(y / 3) * (rng.random(ROW_COUNT) < 0.6)
    if design == "weighted and clustered":
        fit_options["sample_weight"] = rng.uniform(0.2, 3, ROW_COUNT) * (X.index % 20 > 0)
        fit_options["groups"] = rng.integers(60, size=ROW_COUNT)
        y += 0.5 * rng.normal(size=60)[fit_options["groups"]]
    return X, y, fit_options | {"treatment": treatment}, parameters


def compute_results(estimator_name, design):
    """Fit one design, and return its results by name."""
    X, y, fit_options, parameters = make_design(design)
    model = getattr(nnci, estimator_name)(random_state=0, epochs=20, **parameters)
    model.fit(X, y, **fit_options)
    arm, new_rows = model.arms_[-1], X[:PINNED_ROW_COUNT] / 2
    training_rows = slice(1, 1 + PINNED_ROW_COUNT)
    estimates = {p: model.ate(p, arm=arm) for p in ("all", "treated", "overlap")}
    results = {f"ate {p}": [e.value, e.std_error, *e.interval] for p, e in estimates.items()}
    slope = model.heterogeneity_test(arm=arm).slope
    results |= {
        "heterogeneity slope": [slope.value, slope.std_error],
        "out-of-fold outcomes": model.cross_fit().outcomes[training_rows],
        "out-of-fold propensity": model.cross_fit().propensity[training_rows],
        "propensity": model.propensity(new_rows),
        "training effect": model.effect(arm=arm)[training_rows],
        "potential outcomes": model.potential_outcomes(new_rows),
        "effect interval": model.effect_interval(new_rows, arm=arm),
    }
    return {name: np.round(values, 10).ravel().tolist() for name, values in results.items()}


def write_results(path):
    """Write one JSON line for each estimator, design and result."""
    lines = [
        f"{json.dumps(f'{name}: {design}: {key}')}: {json.dumps(values)}"
        for name in ESTIMATORS
        if hasattr(nnci, name)
        for design in DESIGNS
        for key, values in compute_results(name, design).items()
    ]
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_results(sys.argv[1])
