import numpy as np
import pytest

from nnci.datasets import Dataset, load_ihdp, make_confounded, make_ihdp, make_synthetic
from nnci.exceptions import InputError


def test_generated_ihdp_keeps_the_design_and_the_effect_on_the_treated(data_home):
    published, data = load_ihdp(1), make_ihdp(51)
    assert data.X.equals(published.X)
    np.testing.assert_array_equal(data.treatment, published.treatment)
    assert data.true_effect[data.treatment == 1].mean() == pytest.approx(4)
    assert (data.realized_effect - data.true_effect).std() == pytest.approx(2**0.5, rel=0.1)
    np.testing.assert_array_equal(data.y, make_ihdp(51).y)


def test_generated_ihdp_matches_the_published_effect_distribution(data_home):
    from scipy.stats import ks_2samp

    published = [load_ihdp(i).true_effect.std() for i in range(1, 51)]
    generated = [make_ihdp(i).true_effect.std() for i in range(51, 101)]
    assert ks_2samp(published, generated).pvalue > 0.05


def test_synthetic_has_the_papers_moments():
    data = make_synthetic(200_000, random_state=0)
    confounder = data.true_effect < 0.97
    assert data.true_effect.mean() == pytest.approx(0.97375, abs=2e-4)
    assert data.realized_effect.mean() == pytest.approx(0.97375, abs=2e-3)
    for rows, propensity, mean, sd in ((confounder, 0.75, 1, 5), (~confounder, 0.25, 0, 3)):
        assert data.treatment[rows].mean() == pytest.approx(propensity, abs=0.01)
        assert data.X["x"][rows].mean() == pytest.approx(mean, abs=0.05)
        assert data.X["x"][rows].std() == pytest.approx(sd, abs=0.05)


def test_confounded_reverses_the_sign_of_a_naive_comparison():
    data = make_confounded(50_000, random_state=0)
    assert data.true_effect.mean() == pytest.approx(4, abs=0.05)
    assert data.y[data.treatment == 1].mean() < data.y[data.treatment == 0].mean()


@pytest.mark.parametrize("generator", [make_synthetic, make_confounded])
def test_generators_are_deterministic_given_a_seed(generator):
    assert generator(50, 1).to_frame().equals(generator(50, 1).to_frame())
    assert not generator(50, 1).to_frame().equals(generator(50, 2).to_frame())
    with pytest.raises(ValueError, match="at least 1"):
        generator(0)


@pytest.mark.parametrize(
    ("n", "test_size", "n_train"), [(747, 0.2, 597), (1000, 0.1, 900), (1000, 0.9, 100)]
)
def test_split_follows_the_stated_permutation(n, test_size, n_train):
    rows = np.arange(n)
    train, test = Dataset(rows[:, None], rows, rows % 2, true_effect=-rows).split(3, test_size)
    order = np.random.default_rng(3).permutation(n)
    for subset, expected in ((train, order[:n_train]), (test, order[n_train:])):
        np.testing.assert_array_equal(subset.X[0], expected)
        np.testing.assert_array_equal(subset.y, expected)
        np.testing.assert_array_equal(subset.treatment, expected % 2)
        np.testing.assert_array_equal(subset.true_effect, -expected)


def test_invalid_dataset_arguments_raise():
    with pytest.raises(InputError, match="X has 2 rows"):
        Dataset([[0], [1]], [1, 2, 3], [0, 1])
    with pytest.raises(InputError, match="treatment must be 1"):
        Dataset([[0], [1]], [1, 2], [1, 2])
    with pytest.raises(InputError, match="fraction between 0 and 1"):
        make_synthetic(10, 0).split(0, test_size=20)
