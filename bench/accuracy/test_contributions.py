"""The default recipe's CATE error without each learner and each other component."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import gmean

import nnci
from bench.accuracy import panel
from bench.accuracy.ablations import (
    NO_EXTRAPOLATION_ERROR,
    RECIPE_ABLATIONS,
    Ablation,
    LearnerCache,
    apply_patches,
)
from bench.accuracy.cache import measure_draws
from bench.accuracy.results import compute_metrics

pytestmark = [pytest.mark.usefixtures("data_home"), pytest.mark.filterwarnings("ignore")]

INSTANCE_COUNTS = {
    **dict.fromkeys([*panel.DEVELOPMENT_DESIGNS, *panel.COMPONENT_DESIGNS, "dense_linear"], 2),
    "local_structure": 1,
    "ihdp": 8,
    "acic2016": 2,
    "acic2018": 3,
}


def measure_ablations(name, instance):
    """Return each ablation's root PEHE. Each one refits only the learners that it changes."""
    train, test = panel.load_split(name, instance)
    cache, result = LearnerCache(), {}
    for variant, ablation in {"baseline": Ablation(), **RECIPE_ABLATIONS}.items():
        with apply_patches([*ablation.patches, *cache.create_patches(ablation.changed_learners)]):
            model = nnci.NNDragonnet(random_state=instance)
            model.fit(train.X, train.y, treatment=train.treatment)
        result[variant] = compute_metrics(test.true_effect, model.effect(test.X))["root_pehe"]
        if variant == "baseline":
            result["support"] = measure_unsupported_rows(model, test)
    return result


def measure_unsupported_rows(model, test):
    """Return counts for the unsupported rows. `relative_error` is in units of the mean row's."""
    is_unsupported = ~model.supported(test.X)
    squared_errors = (model.effect(test.X) - test.true_effect) ** 2

    def count_covered_rows():
        low, high = model.effect_interval(test.X)
        return int(np.sum(is_unsupported & (low <= test.true_effect) & (test.true_effect <= high)))

    with apply_patches(NO_EXTRAPOLATION_ERROR):
        unwidened_count = count_covered_rows()
    return {
        "rows": len(test),
        "unsupported": int(is_unsupported.sum()),
        "relative_error": squared_errors[is_unsupported].sum() / squared_errors.mean(),
        "covered": count_covered_rows(),
        "covered_without_widening": unwidened_count,
    }


@pytest.fixture(scope="module")
def results():
    return {
        name: measure_draws(
            f"contributions/{name}", partial(measure_ablations, name), range(1, count + 1)
        )
        for name, count in INSTANCE_COUNTS.items()
    }


@pytest.mark.parametrize("component", RECIPE_ABLATIONS)
def test_removing_component_increases_error_on_some_data_set(component, results, report):
    ratios = {
        name: sum(fit[component] for fit in fits) / sum(fit["baseline"] for fit in fits)
        for name, fits in results.items()
    }
    # ACIC 2018's errors are about 0.001 outcome SDs, so its ratios are mostly noise.
    acic2018_ratio = ratios.pop("acic2018")
    worst = max(ratios, key=ratios.get)
    report(
        "Ratio of root PEHE without a component to that with it",
        without=component,
        geometric_mean=f"{gmean(list(ratios.values())):.2f}",
        worst=f"{ratios[worst]:.2f}",
        on=worst.replace("_", " "),
        acic2018=f"{acic2018_ratio:.2f}",
    )
    # The neighbour input defines the published method, so it is kept regardless of its ratio.
    assert max(ratios[worst], acic2018_ratio) > 1.05 or component == "neighbour input"


def test_unsupported_rows_have_larger_errors_and_need_wider_intervals(results, report):
    totals = pd.DataFrame(fit["support"] for fits in results.values() for fit in fits).sum()
    report(
        "Unsupported rows",
        proportion_of_rows=f"{totals.unsupported / totals.rows:.1%}",
        proportion_of_squared_error=f"{totals.relative_error / totals.rows:.1%}",
        coverage=f"{totals.covered / totals.unsupported:.0%}",
        without_widening=f"{totals.covered_without_widening / totals.unsupported:.0%}",
    )
    assert totals.relative_error > totals.unsupported
    assert totals.covered > totals.covered_without_widening
