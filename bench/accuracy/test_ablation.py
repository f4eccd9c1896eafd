"""The networks' CATE error without each of their training techniques."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import gmean

import nnci
from bench.accuracy import panel
from bench.accuracy.ablations import NETWORK_ABLATIONS, NETWORKS_ONLY, apply_patches
from bench.accuracy.cache import measure_draws
from bench.accuracy.results import compute_metrics

pytestmark = pytest.mark.usefixtures("data_home")

INSTANCE_COUNTS = {
    "ihdp": 6,
    "acic2016": 2,
    "no_effect": 3,
    "dense_linear": 1,
    "local_structure": 1,
    "tiny": 8,
}


def measure_root_pehe(name, instance):
    if name == "tiny":
        train, test = panel.make_no_effect(instance, 150).split(instance)
    else:
        train, test = panel.load_split(name, instance)
    model = nnci.NNDragonnet(random_state=instance).fit(train.X, train.y, treatment=train.treatment)
    return compute_metrics(test.true_effect, model.effect(test.X))["root_pehe"]


def measure_mean_errors(variant, patches):
    """Return the mean root PEHE on each data set, with `patches` applied."""
    means = []
    with apply_patches([*NETWORKS_ONLY, *patches]):
        for name, count in INSTANCE_COUNTS.items():
            key, measure = f"ablation/{variant}/{name}", partial(measure_root_pehe, name)
            means.append(np.mean(measure_draws(key, measure, range(1, count + 1))))
    return np.array(means)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("technique", NETWORK_ABLATIONS)
def test_removing_technique_increases_error_on_some_data_set(technique, report):
    errors = measure_mean_errors(technique, NETWORK_ABLATIONS[technique])
    ratios = errors / measure_mean_errors("baseline", [])
    report(
        "Ratio of root PEHE without a technique to that with it",
        without=technique,
        geometric_mean=f"{gmean(ratios):.2f}",
        **{name: f"{ratio:.2f}" for name, ratio in zip(INSTANCE_COUNTS, ratios, strict=True)},
    )
    assert ratios.max() > 1.05
