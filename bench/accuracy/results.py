"""The cached errors of each model on each instance of a data set.

A peer's result is valid until the data or its function changes, and nnci's until any source does.
"""

import inspect

import numpy as np
import pandas as pd

from bench.accuracy import panel, peers
from bench.accuracy.cache import hash_package_source, hash_text, load_or_compute
from nnci.estimators import MODELS

DEFAULT_MODEL = "NN-Dragonnet"
PARTIALLING_OUT = "partialling-out"
_PEERS = peers.TREE_PEERS | peers.NETWORK_PEERS | peers.INTERVAL_PEERS


def compute_metrics(true_effect, effect, low=None, high=None) -> dict:
    """Return the errors of `effect`, and with `low` and `high`, the metrics of its 95% intervals.

    The interval score (Gneiting and Raftery 2007) is the width plus 2 / alpha times the distance
    from `true_effect` to the interval.
    """
    metrics = {
        "root_pehe": float(np.sqrt(np.mean((effect - true_effect) ** 2))),
        "ate_error": float(abs(np.mean(effect - true_effect))),
    }
    if low is not None:
        distance = abs(true_effect - true_effect.clip(low, high))
        metrics["coverage"] = float(np.mean(distance == 0))
        metrics["interval_score"] = float(np.mean(high - low + 40 * distance))
    return metrics


def _evaluate_model(model_name: str, seed: int, train, test) -> dict:
    metrics, bounds = {"outcome_sd": float(train.y.std())}, ()
    if model_name in MODELS:
        model = MODELS[model_name](random_state=seed)
        model.fit(train.X, train.y, treatment=train.treatment)
        effect, bounds = model.effect(test.X), model.effect_interval(test.X)
        metrics["training_ate_error"] = abs(model.effect().mean() - train.true_effect.mean())
    else:
        x, x_test = peers.encode_covariates(train, test)
        arguments = (x, train.y, train.treatment)
        if model_name == PARTIALLING_OUT:
            effect, metrics["std_error"] = peers.run_partialling_out(*arguments, seed)
        else:
            effect, *bounds = np.atleast_2d(_PEERS[model_name](*arguments, x_test, seed))
    return compute_metrics(test.true_effect, effect, *bounds) | metrics


def measure_errors(model_name: str, name: str, instance_count: int | None = None) -> pd.DataFrame:
    """Return a row of metrics for each instance of `name`, or for the first `instance_count`."""
    if model_name in MODELS:
        version = hash_package_source()
    else:
        version = hash_text(inspect.getsource(_PEERS.get(model_name, peers.run_partialling_out)))

    def measure_instance(instance: int) -> dict:
        train, test = panel.load_split(name, instance)
        data_hash = hash_text(str(train.y.round(9).tolist()))
        key = f"{model_name}-{version}/{name}-{instance}-{data_hash}"
        return load_or_compute(key, lambda: _evaluate_model(model_name, instance, train, test))

    instances = panel.get_instances(name)[:instance_count]
    return pd.DataFrame(map(measure_instance, instances), index=instances)
