"""Coverage and width of the ATE's interval on the designs in `studies.py`."""

import pytest

from bench.accuracy.seeds import get_design_name
from bench.accuracy.studies import KINDS
from bench.accuracy.study_results import measure_study_draws

DRAW_COUNT = 100
NULL_TESTS = ("heterogeneity_rejected", "median_split_rejected")


@pytest.mark.parametrize(
    ("kind", "design"),
    [
        pytest.param(kind, design, id=get_design_name(design))
        for kind, designs in KINDS.items()
        for design in designs
    ],
)
def test_interval_covers_and_is_near_the_oracle_width(kind, design, report):
    draws = measure_study_draws(design, DRAW_COUNT)
    means = draws.mean()
    false_positive_rates = {name: means[name] for name in NULL_TESTS if name in means}
    report(
        "Coverage with strata, missing values and duplicates",
        kind=kind,
        design=get_design_name(design).replace("_", " "),
        coverage=f"{means.covered:.0%}",
        no_estimate=draws.width.isna().sum(),
        width_ratio=f"{means.width / means.oracle_width:.2f}",
        bias=f"{means.error:+.3f}",
        **{name: f"{rate:.0%}" for name, rate in false_positive_rates.items()},
    )
    assert means.covered >= 0.91
    assert means.width <= 1.5 * means.oracle_width
    assert all(rate <= 0.10 for rate in false_positive_rates.values())
