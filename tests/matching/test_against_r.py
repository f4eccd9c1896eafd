"""Equality with R's Matching and MatchIt, as recorded by ``python -m bench.matching.r``."""

import json

import numpy as np
import pytest

import nnci
from tests.matching import real_studies

pytestmark = pytest.mark.filterwarnings("ignore::nnci.exceptions.MatchingWarning")


def load_cases(study, package):
    records = map(json.loads, real_studies.R_VALUES.read_text().splitlines())
    cases = [
        case for case in records if (case.pop("study"), case.pop("package")) == (study, package)
    ]
    assert cases
    return cases


@pytest.mark.parametrize("study", real_studies.NAMES)
def test_estimates_and_standard_errors_equal_r_matching(data_home, study):
    X, t, y = real_studies.load_study(study, data_home)
    for case in load_cases(study, "Matching"):
        expected = case.pop("value"), case.pop("std_error")
        options = {
            key: case.pop(key) for key in ("bias_correction", "variance_neighbors") if key in case
        }
        if case.get("distance") == "propensity":  # Matching takes the fitted score as known.
            case["propensity"] = nnci.match(X, treatment=t, **case).propensity
            options["local_variance"] = "outcome"
        estimate = nnci.match(X, treatment=t, **case).ate(y, **options)
        assert (estimate.value, estimate.std_error) == pytest.approx(expected, rel=1e-8), case


@pytest.mark.parametrize("study", real_studies.NAMES)
def test_greedy_pairs_equal_r_matchit(data_home, study):
    X, t, _ = real_studies.load_study(study, data_home)
    for case in load_cases(study, "MatchIt"):
        matches_by_row = zip(np.flatnonzero(t), case.pop("matches"), strict=True)
        expected = {
            (row, match)
            for row, row_matches in matches_by_row
            for match in row_matches
            if match is not None
        }
        pairs = nnci.match(real_studies.add_jitter(study, X), treatment=t, **case).pairs
        assert set(zip(pairs.row, pairs.match, strict=True)) == expected, case
