from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nnci import inference
from nnci.exceptions import InputError
from nnci.inference import CovariateModel
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.variable_types import OutcomeType
from tests.inference.generators import make_multiarm_study, make_study, mask_outcomes

DIAGNOSTICS = [
    "overlap",
    "balance",
    "placebo_test",
    "sensitivity",
    "heterogeneity_test",
    "calibration",
    "targeting",
    "effect_drivers",
]


def attach_model(x, cross_fit, slopes):
    """Add a linear model in which each arm's outcome has one of ``slopes`` on "age"."""
    table = pd.DataFrame({"severity": x[:, 0], "age": x[:, 1]})
    encoder = CovariateEncoder().fit(table)
    model = CovariateModel(
        encoder.transform(table), encoder, lambda z: z[:, [0]] + np.outer(z[:, 1], slopes)
    )
    return replace(cross_fit, covariate_model=model)


@pytest.mark.parametrize("name", DIAGNOSTICS)
def test_every_diagnostic_needs_only_the_cross_fit(name):
    cross_fit = mask_outcomes(attach_model(*make_study(), [0, 1]), np.full((1000, 2), 0.8))
    assert len(getattr(inference, name)(cross_fit).to_frame())


def test_default_covariates_follow_the_selected_rows():
    x, cross_fit = make_study()
    rows = x[:, 2] > 0
    actual = inference.balance(attach_model(x, cross_fit, [0, 1]).take(rows))
    assert actual.names == ("severity", "age")
    assert actual.after == pytest.approx(inference.balance(cross_fit.take(rows), x[rows, :2]).after)


def test_default_drivers_describe_the_requested_pair_of_arms():
    cross_fit = attach_model(*make_multiarm_study(), [0, 3, 1, 0])
    drivers = inference.effect_drivers(cross_fit, arm="c", versus="b")
    assert drivers.describe_directions()[0] == "falls with age"
    assert drivers.importance == pytest.approx([2, 0], rel=0.1, abs=1e-9)


@pytest.mark.parametrize("diagnostic", [inference.balance, inference.effect_drivers])
def test_covariates_are_required_without_a_covariate_model(diagnostic):
    with pytest.raises(InputError, match="x is required"):
        diagnostic(make_study()[1])


def test_only_a_derived_outcome_type_follows_a_replaced_outcome():
    cross_fit = make_study()[1]
    assert cross_fit.outcome_type.kind == "continuous"
    assert replace(cross_fit, y=cross_fit.y > 0).outcome_type.is_indicator
    declared = replace(cross_fit, outcome_type=OutcomeType("binary", 0, 1))
    assert replace(declared, y=np.zeros(1000)).outcome_type.is_indicator


@pytest.mark.parametrize("value", [-1, 0.5, np.nan])
def test_frequency_must_hold_non_negative_integers(value):
    with pytest.raises(InputError, match="frequency"):
        replace(make_study()[1], frequency=np.full(1000, value))


def test_subgroup_sizes_count_the_rows_of_the_population():
    x, cross_fit = make_study(shift=-1)
    labels, treatment = x[:, 1] > 0, cross_fit.treatment
    for population, members in [("att", treatment), ("atc", ~treatment), ("ate", True)]:
        effects = inference.subgroup_effects(cross_fit, labels, population)
        assert effects[True].n_rows == np.sum(labels & members)


def test_the_overlap_effect_within_strata_is_the_fixed_effects_regression():
    rng, strata = np.random.default_rng(0), np.arange(900) % 30
    treatment = rng.random(900) < np.linspace(0.2, 0.8, 30)[strata]
    y, zeros = 0.2 * strata + treatment + rng.normal(size=900), np.zeros(900)
    outcomes = np.column_stack([zeros, zeros])
    cross_fit = inference.CrossFit(
        y, treatment, outcomes, zeros + 0.5, zeros, zeros, strata % 5, strata=strata[:, None]
    )
    expected = np.linalg.lstsq(np.column_stack([treatment, np.eye(30)[strata]]), y)[0][0]
    assert inference.average_effect(cross_fit, "overlap").value == pytest.approx(expected, rel=1e-4)
