import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnci.networks import _elu


def apply_elu(values, bias):
    values = values.copy()
    _elu.activate(values, bias)
    return values


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 0), (np.float32, 1e-7)])
@pytest.mark.parametrize("units", [1, 7, 32])
def test_elu_matches_numpy(dtype, rtol, units):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 500, units)) * 10 ** rng.uniform(-3, 3, (3, 500, 1))
    values, bias = values.astype(dtype), rng.normal(size=(3, units))
    sums = values + bias[:, None]
    expected = np.where(sums > 0, sums, np.expm1(np.minimum(sums, 0)))
    actual = apply_elu(values, bias)
    assert_allclose(actual, expected, rtol=rtol, atol=1e-14)
    assert_array_equal(apply_elu(values[:, 7:8], bias), actual[:, 7:8])


def test_non_finite_values_propagate():
    values = np.array([[[np.nan, np.inf, -np.inf, -1e300, 0]]])
    assert_array_equal(apply_elu(values, np.zeros((1, 5))).ravel(), [np.nan, np.inf, -1, -1, 0])


@pytest.mark.parametrize("shape", [(1, 3), (2, 2)])
def test_wrong_bias_shape_raises(shape):
    with pytest.raises(ValueError, match="bias"):
        apply_elu(np.ones((2, 4, 3)), np.zeros(shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float32_bias_gives_the_same_bits_as_its_float64_conversion(dtype):
    rng = np.random.default_rng(0)
    values, bias = rng.normal(size=(3, 50, 7)).astype(dtype), rng.normal(size=(3, 7)).astype("f4")
    assert_array_equal(apply_elu(values, bias), apply_elu(values, bias.astype(np.float64)))
