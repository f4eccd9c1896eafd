"""Benchmark a custom model against nnci's: a T-learner of scikit-learn's boosted trees.

If the script is interrupted, running it again resumes the benchmark.
"""

from sklearn.ensemble import HistGradientBoostingRegressor

import nnci
from nnci.evaluation import compare, error_table, run_benchmark


class TLearner:
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y, *, treatment):
        self.outcome_models = [
            HistGradientBoostingRegressor(random_state=self.random_state) for _ in (0, 1)
        ]
        for arm, model in enumerate(self.outcome_models):
            model.fit(X[treatment == arm], y[treatment == arm])
        return self

    def effect(self, X):
        return self.outcome_models[1].predict(X) - self.outcome_models[0].predict(X)


if __name__ == "__main__":
    models = {"NN-Dragonnet": nnci.NNDragonnet(), "T-learner": TLearner()}
    results = run_benchmark("confounded", models, "peer-run", realizations=6, progress=True)
    print(compare(error_table(results, "root_pehe")))
