"""The default NN-Dragonnet, compared with fixed targets, its peers and the plain Dragonnet."""

import numpy as np
import pytest

from bench.accuracy import panel, peers
from bench.accuracy.results import DEFAULT_MODEL, PARTIALLING_OUT, measure_errors

pytestmark = pytest.mark.usefixtures("data_home")

# ACIC 2018 excludes the T-learner, which fits each arm separately: most rows there are outside
# the common support.
PEERS = dict.fromkeys(panel.PANEL, (*peers.TREE_PEERS,)) | {"acic2018": ("BCF", "causal forest")}


def get_best_peer_errors(name, metric="root_pehe"):
    return min((measure_errors(peer, name)[metric] for peer in PEERS[name]), key=np.mean)


def compute_mean_root_pehe(model, name, instance_count=None):
    return measure_errors(model, name, instance_count).root_pehe.mean()


@pytest.mark.parametrize("name", panel.PANEL)
def test_root_pehe_meets_its_target(name, report):
    means = {model: compute_mean_root_pehe(model, name) for model in (DEFAULT_MODEL, *PEERS[name])}
    columns = (DEFAULT_MODEL, *peers.TREE_PEERS)
    cells = {model: f"{means[model]:.3f}" if model in means else "" for model in columns}
    report("Mean test root PEHE", data=name, instances=len(panel.get_instances(name)), **cells)

    errors, peer_errors = measure_errors(DEFAULT_MODEL, name), get_best_peer_errors(name)
    limit = {"ihdp": 0.40, "acic2016": 0.45}.get(name, peer_errors.mean())
    if name in panel.GENERATED:
        limit += max(0.1 * limit, 0.02 * errors.outcome_sd.mean())
    elif name in ("twins", "synthetic"):
        limit += 2 * (errors.root_pehe - peer_errors).sem()
    assert means[DEFAULT_MODEL] <= limit


def test_root_pehe_is_at_most_half_that_of_other_networks(report):
    """The network peers are slow, so this uses ten instances of IHDP, their own benchmark."""
    models = (DEFAULT_MODEL, *peers.NETWORK_PEERS, *peers.TREE_PEERS)
    means = {model: compute_mean_root_pehe(model, "ihdp", 10) for model in models}
    cells = {model: f"{mean:.3f}" for model, mean in means.items()}
    report("Mean test root PEHE, IHDP 1-10", **cells)
    assert 2 * means.pop(DEFAULT_MODEL) <= min(means.values())


@pytest.mark.parametrize("name", ["twins", "synthetic"])
def test_ate_error_matches_the_best_peer(name, report):
    errors = measure_errors(DEFAULT_MODEL, name).ate_error
    peer_errors = get_best_peer_errors(name, "ate_error")
    cells = {"nnci": f"{errors.mean():.4f}", "peer": f"{peer_errors.mean():.4f}"}
    report("Mean test ATE error", data=name, **cells)
    assert errors.mean() <= peer_errors.mean() + 2 * (errors - peer_errors).sem()


@pytest.mark.parametrize("name", ["no_effect", "binary_noise"])
def test_cate_is_near_zero_under_the_null(name):
    errors = measure_errors(DEFAULT_MODEL, name)
    assert (errors.root_pehe / errors.outcome_sd).mean() < 0.1


def test_acic2018_ate_error_matches_partialling_out(report):
    errors = measure_errors(DEFAULT_MODEL, "acic2018")
    baseline = measure_errors(PARTIALLING_OUT, "acic2018")
    limit = baseline.ate_error + 2 * baseline.std_error
    columns = {"nnci": errors.training_ate_error, "baseline": baseline.ate_error, "limit": limit}
    for instance in errors.index:
        cells = {name: f"{values[instance]:.3f}" for name, values in columns.items()}
        report("ACIC 2018 ATE error", set=instance, **cells)
    assert (errors.training_ate_error <= limit).all()
    assert (errors.ate_error <= limit).all()


@pytest.mark.parametrize("name", panel.PANEL)
def test_neighbors_do_not_increase_root_pehe(name, report):
    baseline = compute_mean_root_pehe("Dragonnet", name)
    ratio = compute_mean_root_pehe(DEFAULT_MODEL, name) / baseline
    report("Ablation", data=name, Dragonnet=f"{baseline:.3f}", ratio=f"{ratio:.3f}")
    assert ratio <= (0.9 if name == "local_structure" else 1.03)
