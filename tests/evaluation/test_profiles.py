import io

import numpy as np
import pytest

from nnci.evaluation import performance_profiles
from nnci.exceptions import InputError


def test_ratios_with_zeros_and_failures():
    profiles = performance_profiles([[1, 2], [0, 0], [0, 3], [np.nan, 5], [np.nan, np.nan]])
    expected = [[1, 2], [1, 1], [1, np.inf], [np.inf, 1], [np.inf, np.inf]]
    np.testing.assert_array_equal(profiles.ratios, expected)
    assert profiles.curves().to_dict("list") == {0: [0.6, 0.6], 1: [0.4, 0.6]}
    assert profiles.curves(np.inf).iloc[0].tolist() == [0.6, 0.6]


def test_curves_follow_the_definition():
    errors = np.random.default_rng(0).integers(1, 9, (40, 5))
    curves = performance_profiles(errors).curves()
    for tau, proportions in curves.iterrows():
        expected = (errors / errors.min(axis=1, keepdims=True) <= tau).mean(axis=0)
        np.testing.assert_array_equal(proportions, expected)


def test_score_ratios_use_the_maximum():
    ratios = performance_profiles([[0.8, 0.4, 0]], lower_is_better=False).ratios
    np.testing.assert_array_equal(ratios, [[1, 2, np.inf]])


def test_negative_values_raise():
    with pytest.raises(InputError, match="'b' has negative"):
        performance_profiles({"a": [1], "b": [-1]})


def test_twelve_curves_have_distinct_styles_in_greyscale():
    names = ["_hidden", r"$\bad$", *"abcdefghij"]
    errors = dict(zip(names, np.random.default_rng(0).random((12, 30)), strict=True))
    ax = performance_profiles(errors).plot()
    assert len({(line.get_linestyle(), line.get_marker()) for line in ax.lines}) == 12
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    assert sum(line.get_ydata()[0] for line in ax.lines) == pytest.approx(1)
    ax.figure.savefig(io.BytesIO())
