import numpy as np
import pytest

from nnci import datasets

pytestmark = pytest.mark.usefixtures("data_home")


def compute_difference_in_means(data):
    return data.y[data.treatment == 1].mean() - data.y[data.treatment == 0].mean()


def test_ihdp_matches_its_file(data_home):
    data = datasets.load_ihdp(7)
    raw = np.loadtxt(data_home / "ihdp/ihdp_npci_7.csv", delimiter=",")
    assert data.X.shape == (747, 25)
    assert data.treatment.sum() == 139
    np.testing.assert_allclose(data.X, raw[:, 5:])
    np.testing.assert_allclose(data.y, raw[:, 1])
    np.testing.assert_allclose(data.true_effect, raw[:, 4] - raw[:, 3])
    realized = np.where(raw[:, 0] == 1, raw[:, 1] - raw[:, 2], raw[:, 2] - raw[:, 1])
    np.testing.assert_allclose(data.realized_effect, realized)


def test_acic2016_observes_the_outcome_of_the_assigned_arm(data_home):
    data = datasets.load_acic2016(2)
    z, y0, y1, mu0, mu1 = np.loadtxt(data_home / "acic2016/zymu_2.csv", delimiter=",", skiprows=1).T
    assert data.X.shape == (4802, 58)
    assert data.X.select_dtypes(exclude="number").shape[1] == 3
    np.testing.assert_allclose(data.y, np.where(z, y1, y0))
    np.testing.assert_allclose(data.true_effect, mu1 - mu0)


def test_acic2018_joins_on_the_sample_id(data_home):
    import pandas as pd

    data = datasets.load_acic2018(3, size=1_000)
    observed = pd.read_csv(data_home / "acic2018/00ea30e866f141d9880d5824a361a76a.csv")
    joined = observed.merge(pd.read_parquet(data_home / "acic2018/covariates.parquet"), how="left")
    assert data.X.shape == (1_000, 177)
    np.testing.assert_allclose(data.X, joined[data.X.columns])
    np.testing.assert_allclose(data.y, joined["y"])
    np.testing.assert_allclose(
        data.true_effect, -0.798503210944
    )  # effect_size in scaling_params.csv


def test_twins_covariates_exclude_outcome_and_treatment_columns():
    data = datasets.load_twins()
    assert data.X.shape == (11_984, 75)
    assert not {"T", "y0", "y1", "yf", "y_cf", "Propensity"} & set(data.X)
    assert data.true_effect.mean() == pytest.approx(-0.0252, abs=1e-4)


@pytest.mark.parametrize(
    ("controls", "rows", "published"),
    [("experiment", 445, 1794.34), ("psid", 2675, -15204.78), ("cps", 16177, -8497.52)],
)
def test_lalonde_gives_the_published_differences(controls, rows, published):
    data = datasets.load_lalonde(controls)
    assert data.X.shape == (rows, 8)
    assert data.true_effect is None
    assert compute_difference_in_means(data) == pytest.approx(published, abs=0.01)


def test_real_studies_give_their_published_differences():
    nhefs, pension = datasets.load_nhefs(), datasets.load_pension()
    assert (nhefs.X.shape, pension.X.shape) == ((1566, 9), (9915, 9))
    assert compute_difference_in_means(nhefs) == pytest.approx(2.54, abs=0.005)
    assert compute_difference_in_means(pension) == pytest.approx(19_559, abs=0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.load_ihdp(0), "1 to 50.*make_ihdp"),
        (lambda: datasets.load_ihdp(1.0), "1 to 50"),
        (lambda: datasets.load_acic2016(11), "1 to 10"),
        (lambda: datasets.load_acic2018(6), "1 to 5"),
        (lambda: datasets.load_acic2018(size=3), "sizes"),
        (lambda: datasets.load_lalonde("nsw"), "'experiment', 'psid' or 'cps'"),
    ],
)
def test_unknown_instance_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
