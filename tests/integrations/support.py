"""Data, models and helpers for the tests of the adapters, here and in tests_ecosystem/."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils.estimator_checks import check_estimator

import nnci

# These checks pass invalid input, and match the text or the class of scikit-learn's own errors.
ERROR_MESSAGE_CHECKS = {
    "check_complex_data",
    "check_dtype_object",
    "check_estimators_empty_data_messages",
    "check_fit2d_1sample",
    "check_fit2d_predict1d",
    "check_requires_y_none",
}


def make_model(**options):
    """Return an estimator that fits quickly."""
    return nnci.StackedLearner(n_folds=2, random_state=0, **options)


def make_table(labels=(0, 1), row_count=1500):
    """Return a table confounded by severity, in which arm k's effect is k * (2 + age)."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["severity", "age"])
    codes = np.arange(len(labels))
    logits = 0.7 * table[["severity"]].to_numpy() * codes / codes[-1]
    arm = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    recovery = 2 * table.severity + arm * (2 + table.age) + rng.normal(size=row_count)
    return table.assign(therapy=np.array(labels)[arm], recovery=recovery)


def split_table(table):
    """Return the covariates, the outcome and the treatment of a result of ``make_table``."""
    return table.drop(columns=["recovery", "therapy"]), table.recovery, table.therapy


def run_example(name):
    """Run examples/``name``.py, and return its global variables."""
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def make_alternating_treatment(X):
    """Treat every second row, since scikit-learn's checks pass no treatment."""
    return np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 2


class CheckableNeighborOutcomes(nnci.NeighborOutcomes):
    def fit(self, X, y, **options):
        return super().fit(X, y, **{"treatment": make_alternating_treatment(X)} | options)

    def fit_transform(self, X, y):
        return super().fit_transform(X, y, treatment=make_alternating_treatment(X))


class AlternatingTreatmentMixin:
    def fit(self, X, y):
        return super().fit(X, y, treatment=make_alternating_treatment(X))

    def score(self, X, y):
        return super().score(X, y, treatment=make_alternating_treatment(X))


class CheckableNNDragonnet(AlternatingTreatmentMixin, nnci.NNDragonnet):
    pass


class CheckableStackedLearner(AlternatingTreatmentMixin, nnci.StackedLearner):
    pass


def collect_failed_checks(estimator):
    """Run scikit-learn's estimator checks, and return each failure's exception by check name."""
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 25
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
