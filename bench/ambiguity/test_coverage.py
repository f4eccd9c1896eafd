"""The default estimator's 95% intervals cover on tables that invite a wrong interpretation."""

import numpy as np
import pytest

from bench.ambiguity.designs import DESIGNS
from bench.ambiguity.interval_coverage import DRAW_COUNT, measure_draw, summarize_design


@pytest.mark.parametrize("name", DESIGNS)
def test_design_coverage_is_at_least_86_percent(name, report):
    results = [measure_draw(name, draw) for draw in range(DRAW_COUNT)]
    report("Coverage on ambiguous tables", **summarize_design(name, results))
    assert np.mean([result["coverage"] for result in results]) >= 0.86


def test_pooled_coverage_is_at_least_92_percent(report):
    results = [measure_draw(name, draw) for draw in range(DRAW_COUNT) for name in DESIGNS]
    coverage = np.mean([result["coverage"] for result in results])
    report("Pooled coverage on ambiguous tables", draws=len(results), coverage=f"{coverage:.1%}")
    assert coverage >= 0.92
