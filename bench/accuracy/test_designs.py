"""CATEs and their intervals on every outcome type, compared with BCF and two causal forests."""

import numpy as np
import pytest
from scipy.stats import gmean

from bench.accuracy import designs, holdout_designs, panel
from bench.accuracy.results import DEFAULT_MODEL, measure_errors

PEERS = ("BCF", "grf", "causal forest")
GROUPS = {"development": panel.DEVELOPMENT_DESIGNS, "hold-out": panel.HOLDOUT_DESIGNS}
HETEROSCEDASTIC = (*designs.HETEROSCEDASTIC, *holdout_designs.HETEROSCEDASTIC)


def compare_with_peers(name, report, title):
    """Return nnci's root PEHE ratio, coverage and interval score ratio against the best peer."""
    means = measure_errors(DEFAULT_MODEL, name).mean()
    peer_means = {peer: measure_errors(peer, name).mean() for peer in PEERS}
    best_peers = {
        metric: min(PEERS, key=lambda peer: peer_means[peer][metric])
        for metric in ("root_pehe", "interval_score")
    }
    ratios = {
        metric: means[metric] / peer_means[peer][metric] for metric, peer in best_peers.items()
    }
    peer_coverages = [metrics.coverage for metrics in peer_means.values()]
    report(
        title,
        design=name.replace("_", " "),
        root_pehe=f"{means.root_pehe:.3g}",
        best_peer=best_peers["root_pehe"],
        ratio=f"{ratios['root_pehe']:.2f}",
        coverage=f"{means.coverage:.0%}",
        peer_coverage=f"{min(peer_coverages):.0%} to {max(peer_coverages):.0%}",
        score_ratio=f"{ratios['interval_score']:.2f}",
    )
    return ratios["root_pehe"], means.coverage, ratios["interval_score"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("group", GROUPS)
def test_cate_error_and_interval_score_are_below_the_best_peer(group, report):
    results = [compare_with_peers(name, report, f"The {group} designs") for name in GROUPS[group]]
    error_ratios, coverages, score_ratios = np.transpose(results)
    report(
        "All designs",
        group=group,
        root_pehe_ratio=f"{gmean(error_ratios):.2f} (worst {error_ratios.max():.2f})",
        coverage=f"{coverages.mean():.1%} (worst {coverages.min():.0%})",
        score_ratio=f"{gmean(score_ratios):.2f}",
    )
    assert gmean(error_ratios) <= 0.65
    assert coverages.mean() >= 0.92
    assert coverages.min() >= 0.8
    assert gmean(score_ratios) <= 0.8
    assert error_ratios.max() <= 1.05


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cate_error_is_below_outcome_specific_bcf(report):
    """Only the first draw is used, because BCF's variance forest takes minutes."""
    ratios = []
    for name in HETEROSCEDASTIC:
        errors = {
            model: measure_errors(model, name, instance_count=1).root_pehe.item()
            for model in (DEFAULT_MODEL, "BCF", "outcome-specific BCF")
        }
        cells = {model: f"{error:.3g}" for model, error in errors.items()}
        ratios.append(errors.pop(DEFAULT_MODEL) / min(errors.values()))
        report("Root PEHE, first draw", design=name, **cells, ratio=f"{ratios[-1]:.2f}")
    assert gmean(ratios) < 1


@pytest.mark.usefixtures("data_home")
def test_acic2017_error_and_interval_score_are_below_the_best_peer(report):
    error_ratio, coverage, score_ratio = compare_with_peers("acic2017", report, "ACIC 2017")
    assert error_ratio <= 0.65
    assert coverage >= 0.92
    assert score_ratio <= 0.8
