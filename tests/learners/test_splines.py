"""Knot placement, greedy proposals, and saving posterior draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnci.learners.splines.chain import Chain
from nnci.learners.splines.draws import Draws
from nnci.learners.splines.terms import InputTransformer, build_arm_contrasts
from tests.learners.test_spline_loops import make_covariates, make_random_terms


def test_knots_lie_between_values():
    x = make_covariates(np.random.default_rng(0), 500)
    inputs = InputTransformer.from_data(x).transform(x)
    assert inputs.is_binary.tolist() == [0, 0, 1, 0]
    for values, knots in zip(inputs.x, inputs.knots, strict=True):
        assert not np.isin(knots, values).any()
        assert values.min() < knots.min() <= knots.max() < values.max()


def test_greedy_proposals_find_an_interaction_among_many_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 150))
    truth = x[:, 70] + 2 * x[:, 70] * (x[:, 111] > 0)
    chain = Chain(InputTransformer.from_data(x).transform(x), np.ones((1, 600)), 1, 0.3, rng)
    target, precisions = truth + rng.normal(0, 0.5, 600), np.full(600, 4.0)
    for _ in range(8):
        state = chain.run_iteration(target, precisions, 200, greedy=True)
    assert np.std(state.fitted_values - truth) < 0.2 * truth.std()


@pytest.mark.parametrize(
    ("key", "corrupt"),
    [
        ("terms", lambda terms: terms + np.int32([99] + [0] * 9)),
        ("terms", lambda terms: -terms),
        ("terms", lambda terms: terms + np.int32([0] * 9 + [9])),
        ("sizes", lambda sizes: sizes + 1),
        ("reaches", lambda reaches: reaches[1:]),
        ("knots", lambda knots: knots[:, :3]),
    ],
)
def test_from_arrays_rejects_inconsistent_shapes_and_indices(key, corrupt):
    rng = np.random.default_rng(0)
    x, samples = make_covariates(rng, 50), [(make_random_terms(rng, 9, 4), rng.normal(size=9))]
    draws = Draws.from_samples(
        InputTransformer.from_data(x), x, build_arm_contrasts(2), samples, "identity", (-9, 9)
    )
    state = draws.to_arrays()
    assert_allclose(Draws.from_arrays(state)(x), draws(x))
    with pytest.raises(ValueError, match="inconsistent shapes"):
        Draws.from_arrays(state | {key: corrupt(state[key])})
