"""Results that use only public names. `pinned.json` holds their values in release 0.1.0."""

from dataclasses import replace

import numpy as np

from nnci import inference
from tests.inference.generators import make_study
from tests.inference.simulate import fit_linear_nuisances

DESIGNS = ("plain", "weighted", "clustered", "yes/no", "poor overlap")


def list_statistics(estimate):
    return [estimate.value, estimate.std_error, *estimate.interval, estimate.p_value]


def compute_inference_results(design):
    """Return every estimate and diagnostic, from fixed out-of-fold predictions."""
    x, truth = make_study(600, selection=1.9 if design == "poor overlap" else 1)
    y = truth.y > 1 if design == "yes/no" else truth.y
    cross_fit = replace(fit_linear_nuisances(x, y, truth.treatment), leftover_confounding=0.01)
    if design == "weighted":
        cross_fit = replace(cross_fit, sample_weight=np.arange(600) % 4)
    if design == "clustered":
        cross_fit = replace(cross_fit, groups=np.arange(600) % 35)
    averages = {
        population: list_statistics(inference.average_effect(cross_fit, population))
        for population in inference.POPULATIONS
    }
    test, sensitivity = inference.heterogeneity_test(cross_fit), inference.sensitivity(cross_fit)
    subgroups = inference.subgroup_effects(cross_fit, x[:, 1] > 0)
    return averages | {
        "raw": list_statistics(inference.difference_in_means(cross_fit)),
        "subgroups": [list_statistics(subgroup.estimate) for subgroup in subgroups.values()],
        "heterogeneity": [test.p_value, *list_statistics(test.slope)],
        "sensitivity": [sensitivity.robustness_value, sensitivity.interval_robustness_value],
        "placebo": list_statistics(inference.placebo_test(cross_fit).adjusted),
        "targeting": list_statistics(inference.targeting(cross_fit).autoc),
        "calibration": [quantile.predicted for quantile in inference.calibration(cross_fit)],
        "balance": inference.balance(cross_fit, x).after.tolist(),
        "unsupported": list(inference.overlap(cross_fit).unsupported.values()),
    }
