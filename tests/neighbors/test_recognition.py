"""``transform`` recognises training rows that an earlier pipeline step has rounded differently."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from nnci import NeighborOutcomes
from nnci.neighbors.recognition import RowRecognizer

ROW_COUNT = 500
Y = np.arange(ROW_COUNT, dtype=float)
TREATMENT = np.arange(ROW_COUNT) % 2


def make_covariates(kind, dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROW_COUNT, 60))
    if kind == "offset":
        x += 50
    elif kind == "unequal_scales":
        x *= np.r_[1000, np.ones(59)]
    elif kind == "heavy_tails":
        x *= rng.lognormal(sigma=2, size=(ROW_COUNT, 1))
    elif kind == "rank_deficient":
        x = x[:, :3] @ rng.normal(size=(3, 60))
    return x.astype(dtype)


def fit_pipeline(x, *steps):
    pipeline = make_pipeline(PCA(4), *steps, NeighborOutcomes(k=1))
    return pipeline, pipeline.fit_transform(x, Y, neighboroutcomes__treatment=TREATMENT)


def find_rows(x, queries):
    return RowRecognizer(x, np.ones(x.shape[1])).find_rows(queries)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "kind", ["normal", "offset", "unequal_scales", "heavy_tails", "rank_deficient"]
)
def test_no_training_row_gets_its_own_outcome_after_pca(kind, dtype):
    x = make_covariates(kind, dtype)
    pipeline, _ = fit_pipeline(x)
    shuffled = np.random.default_rng(1).permutation(ROW_COUNT)
    for rows in (np.arange(ROW_COUNT), shuffled, shuffled[:37], shuffled[:1]):
        assert (pipeline.transform(x[rows]) != Y[rows, None]).all()


def test_float32_rounding_is_recognized_after_a_cast_to_float64():
    x = make_covariates("normal", np.float32)
    pipeline, expected = fit_pipeline(x, FunctionTransformer(np.float64))
    assert_array_equal(pipeline.transform(x), expected)


@pytest.mark.parametrize(("dtype", "shift"), [(np.float64, 1e-8), (np.float32, 1e-3)])
def test_a_nearby_row_is_a_new_row(dtype, shift):
    x = make_covariates("normal", dtype)
    pipeline, _ = fit_pipeline(x)
    features = pipeline.transform(x + shift * pipeline[0].components_[2])
    assert_array_equal(features[np.arange(ROW_COUNT), TREATMENT], Y)


def test_consecutive_large_integers_are_different_rows():
    x = np.arange(0.0, 1e7, 1e4)[:, None]
    assert (find_rows(x, x + 1) == -1).all()


def test_a_missing_value_code_does_not_widen_the_tolerance():
    x = make_covariates("normal", np.float32)[:, :2].astype(float)
    x[:100, 0] = 1e9
    assert (find_rows(x, x[100:] + np.array([0.01, 0])) == -1).all()
    assert (find_rows(x, x[:100] + np.array([0, 10])) == -1).all()


def test_duplicated_and_non_finite_rows_are_not_recognized():
    x = np.array([[0.1, 0.2], [0.1, 0.2], [0.3, 0.7]])
    queries = np.vstack([np.nextafter(x, 1), [[np.nan, 0.2], [np.inf, 1e308], [0.3, 1e308]]])
    assert_array_equal(find_rows(x, queries), [-1, -1, 2, -1, -1, -1])
    assert_array_equal(find_rows(x[:2], queries), -1)


def test_training_rows_cast_to_float32_are_recognized():
    x = make_covariates("normal", np.float64)
    assert_array_equal(find_rows(x, x.astype(np.float32).astype(float)), np.arange(ROW_COUNT))
