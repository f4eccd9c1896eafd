"""Simulated data with known effects."""

import numpy as np
import pandas as pd
from scipy.special import expit

from nnci._checks import validate_integer
from nnci.datasets.dataset import Dataset
from nnci.datasets.loaders import load_ihdp

Seed = int | np.random.Generator | None


def _build_dataset(
    X: pd.DataFrame, treatment: np.ndarray, means: np.ndarray, outcomes: np.ndarray, name: str
) -> Dataset:
    """Select each row's observed outcome. `means` and `outcomes` have shape (2, n_rows)."""
    y = np.where(treatment, outcomes[1], outcomes[0])
    return Dataset(X, y, treatment, means[1] - means[0], outcomes[1] - outcomes[0], name)


def make_ihdp(seed: Seed = None) -> Dataset:
    """Generate an IHDP realization: the published covariates and treatment, with new outcomes.

    Control outcomes are exponential in a sparse linear predictor, and treated outcomes are linear
    in it. The average effect on the treated is 4. The average effect over all rows is not.

    Parameters
    ----------
    seed : int, numpy.random.Generator or None, default=None
        The random seed.

    Returns
    -------
    Dataset
        747 rows and 25 covariates, with true and realized effects.

    Raises
    ------
    OSError
        If the data are not cached and can't be downloaded.
    """
    published = load_ihdp(1)
    x = published.X.to_numpy()
    rng = np.random.default_rng(seed)
    intercept = rng.choice(np.linspace(-1, 1, 9))
    slopes = rng.choice([0, 0.1, 0.2, 0.3, 0.4], size=x.shape[1], p=[0.6, 0.1, 0.1, 0.1, 0.1])
    control = np.exp(intercept + (x + 0.5) @ slopes)
    treated = intercept + x @ slopes
    treated += 4 - (treated - control)[published.treatment == 1].mean()
    means = np.stack([control, treated])
    outcomes = means + rng.standard_normal(means.shape)
    return _build_dataset(published.X, published.treatment, means, outcomes, "IHDP (generated)")


def make_synthetic(n: int = 1_000, random_state: Seed = None) -> Dataset:
    """Generate the toy problem of Louizos et al. (2017): a noisy proxy of a hidden confounder.

    Parameters
    ----------
    n : int, default=1000
        The number of rows.
    random_state : int, numpy.random.Generator or None, default=None
        The random seed.

    Returns
    -------
    Dataset
        One covariate and a binary outcome. ``true_effect`` is conditional on the confounder, and
        its population mean is 0.97375.
    """
    n = validate_integer(n, "n")
    rng = np.random.default_rng(random_state)
    confounder = rng.random(n) < 0.5
    treatment = rng.random(n) < np.where(confounder, 0.75, 0.25)
    proxy = rng.normal(confounder, np.where(confounder, 5.0, 3.0))
    means = expit(3.0 * np.stack([confounder - 2, confounder + 2]))
    outcomes = (rng.random(means.shape) < means).astype(np.float64)
    return _build_dataset(pd.DataFrame({"x": proxy}), treatment, means, outcomes, "Synthetic")


def make_confounded(n: int = 2_000, random_state: Seed = None) -> Dataset:
    """Generate a fictional observational study of a therapy and a recovery score.

    Older and sicker patients are treated more often and recover less, so the difference in means is
    negative although the average effect is 4. The effect increases with severity and is smaller for
    smokers. Every confounder is observed, and every propensity is between 0.1 and 0.9.

    Parameters
    ----------
    n : int, default=2000
        The number of rows.
    random_state : int, numpy.random.Generator or None, default=None
        The random seed.

    Returns
    -------
    Dataset
        Five covariates, with true and realized effects.

    Examples
    --------
    >>> from nnci.datasets import make_confounded
    >>> make_confounded(500, random_state=0).X.shape
    (500, 5)
    """
    n = validate_integer(n, "n")
    rng = np.random.default_rng(random_state)
    age = rng.integers(30, 81, n)
    severity = rng.uniform(0, 10, n).round(1)
    smoker = (rng.random(n) < 0.25).astype(np.int64)
    bmi = rng.normal(27, 4, n).round(1)
    exercise = rng.gamma(2, 1.5, n).round(1)
    X = pd.DataFrame(
        {"age": age, "severity": severity, "smoker": smoker, "bmi": bmi, "exercise": exercise}
    )
    scaled_age, scaled_severity = (age - 55) / 15, (severity - 5) / 3
    treatment = rng.random(n) < 0.1 + 0.8 * expit(
        1.2 * scaled_severity + 0.6 * scaled_age + 0.5 * smoker - 0.3
    )
    control = (
        60
        - 6 * scaled_severity
        - 3 * scaled_age
        - scaled_age**2
        - 3 * smoker
        + 2 * np.log1p(exercise)
    ) - 0.04 * (bmi - 25) ** 2
    means = np.stack([control, control + 4 + 2 * scaled_severity - 2 * (smoker - 0.25)])
    outcomes = means + rng.normal(0, 3, means.shape)
    return _build_dataset(X, treatment, means, outcomes, "Therapy (generated)")
