import numpy as np
import pytest

from nnci.inputs.scaling import compute_column_scale

DISTRIBUTIONS = {
    "normal": lambda rng, row_count: rng.normal(50, 10, row_count),
    "income": lambda rng, row_count: rng.lognormal(10, 1.5, row_count),
    "spending": lambda rng, row_count: (
        rng.lognormal(5, 1.5, row_count) * (rng.random(row_count) < 0.05)
    ),
    "rare counts": lambda rng, row_count: rng.negative_binomial(0.05, 0.4, row_count).astype(float),
}


@pytest.mark.parametrize("sample_values", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
@pytest.mark.parametrize("row_count", [5, 100, 5000])
def test_columns_without_outliers_use_weighted_moments(sample_values, row_count):
    rng = np.random.default_rng(0)
    for _ in range(10):
        values, weights = sample_values(rng, row_count), rng.random(row_count)
        mean = np.average(values, weights=weights)
        std = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert compute_column_scale(values, weights) == pytest.approx((mean, std, -np.inf, np.inf))
        assert compute_column_scale(values) == compute_column_scale(values, np.ones(row_count))


@pytest.mark.parametrize(
    "outliers", [[9999], [1e9], [999] * 4, [99999] * 5, [-9999, 9999, 1e9], [1e300]]
)
@pytest.mark.parametrize("row_count", [60, 3000])
def test_outliers_are_excluded(outliers, row_count):
    rng = np.random.default_rng(0)
    ages, weights = (
        rng.integers(20, 81, row_count).astype(float),
        rng.uniform(1, 2, row_count + len(outliers)),
    )
    expected = compute_column_scale(ages, weights[:row_count])
    assert compute_column_scale(np.append(ages, outliers), weights) == (
        *expected[:2],
        ages.min(),
        ages.max(),
    )


def test_frequent_extreme_value_is_included():
    ages = np.append(np.arange(3000) % 60 + 20.0, [999] * 5)
    assert compute_column_scale(ages) == (
        pytest.approx(ages.mean()),
        pytest.approx(ages.std()),
        -np.inf,
        np.inf,
    )


def test_outlier_with_small_variance_contribution_is_included():
    ages = np.append(np.resize(np.arange(20.0, 81), 50_000), 999)
    assert compute_column_scale(ages).high == np.inf


def test_outlier_is_detected_in_small_sample():
    assert (
        compute_column_scale(np.array([20.0, 31, 44, 47, 49, 50, 52, 55, 63, 80, 9999])).high == 80
    )


def test_constant_column_has_zero_scale():
    assert compute_column_scale(np.full(50, 0.1)) == (0.1, 0, -np.inf, np.inf)
