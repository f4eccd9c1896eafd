"""Loaders of the public data sets. docs/datasets.md gives each one's source and licence."""

import numpy as np
import pandas as pd

from nnci._checks import validate_integer
from nnci.datasets.cache import fetch
from nnci.datasets.dataset import Dataset
from nnci.exceptions import InputError

IHDP_INSTANCES = 50
ACIC2016_INSTANCES = 10
ACIC2018_INSTANCES = 5
ACIC2018_SIZES = (1_000, 2_500, 5_000, 10_000, 25_000, 50_000)


def _read_csv(path: str, **options: object) -> pd.DataFrame:
    return pd.read_csv(fetch(path), **options)


def load_ihdp(instance: int = 1) -> Dataset:
    """Load a published IHDP realization (Hill 2011).

    Parameters
    ----------
    instance : int, default=1
        The instance number, from 1 to 50.

    Returns
    -------
    Dataset
        747 rows and 25 covariates, with simulated outcomes and their effects.

    Raises
    ------
    ValueError
        If `instance` is out of range.
    OSError
        If the data are not cached and can't be downloaded.
    """
    try:
        validate_integer(instance, "instance", maximum=IHDP_INSTANCES)
    except ValueError as error:
        raise InputError(f"{error} make_ihdp(seed) generates more.") from None
    covariates = [f"x{number}" for number in range(1, 26)]
    table = _read_csv(
        f"ihdp/ihdp_npci_{instance}.csv", names=["t", "y", "y_cf", "mu0", "mu1", *covariates]
    )
    return Dataset(
        table[covariates].astype(np.float64),
        table["y"],
        table["t"],
        true_effect=table["mu1"] - table["mu0"],
        realized_effect=(table["y"] - table["y_cf"]) * (2 * table["t"] - 1),
        name=f"IHDP {instance}",
    )


def load_acic2016(instance: int = 1) -> Dataset:
    """Load an ACIC 2016 instance (Dorie et al. 2019).

    Parameters
    ----------
    instance : int, default=1
        The instance number, from 1 to 10.

    Returns
    -------
    Dataset
        4,802 rows and 58 covariates, three of them text, with simulated outcomes and their effects.

    Raises
    ------
    ValueError
        If `instance` is out of range.
    OSError
        If the data are not cached and can't be downloaded.
    """
    validate_integer(instance, "instance", maximum=ACIC2016_INSTANCES)
    outcomes = _read_csv(f"acic2016/zymu_{instance}.csv")
    return Dataset(
        _read_csv("acic2016/x.csv"),
        np.where(outcomes["z"] == 1, outcomes["y1"], outcomes["y0"]),
        outcomes["z"],
        true_effect=outcomes["mu1"] - outcomes["mu0"],
        realized_effect=outcomes["y1"] - outcomes["y0"],
        name=f"ACIC 2016 {instance}",
    )


def load_acic2018(instance: int = 1, *, size: int = 5_000) -> Dataset:
    """Load an ACIC 2018 scaling set (Shimoni et al. 2018).

    Parameters
    ----------
    instance : int, default=1
        The instance number, from 1 to 5, in the order of the organisers' ``scaling_params.csv``.
    size : {1000, 2500, 5000, 10000, 25000, 50000}, default=5000
        The number of rows.

    Returns
    -------
    Dataset
        177 covariates, with simulated outcomes and a constant effect.

    Raises
    ------
    ValueError
        If `instance` or `size` is out of range.
    OSError
        If the data are not cached and can't be downloaded.
    """
    validate_integer(instance, "instance", maximum=ACIC2018_INSTANCES)
    if size not in ACIC2018_SIZES:
        raise InputError(f"size must be one of the ACIC 2018 sizes {ACIC2018_SIZES}, not {size!r}.")
    catalog = _read_csv("acic2018/scaling_params.csv")
    ufid = catalog.loc[catalog["size"] == size, "ufid"].iloc[instance - 1]
    observed = _read_csv(f"acic2018/{ufid}.csv", index_col="sample_id")
    potential = _read_csv(f"acic2018/{ufid}_cf.csv", index_col="sample_id").loc[observed.index]
    covariates = pd.read_parquet(
        fetch("acic2018/covariates.parquet"), filters=[("sample_id", "in", observed.index.tolist())]
    )
    effect = potential["y1"] - potential["y0"]
    return Dataset(
        covariates.set_index("sample_id").loc[observed.index].astype(np.float64),
        observed["y"],
        observed["z"],
        true_effect=effect,
        realized_effect=effect,
        name=f"ACIC 2018 {ufid}",
    )


def load_twins() -> Dataset:
    """Load Twins: the effect of being the heavier twin on death in the first year.

    Returns
    -------
    Dataset
        11,984 pairs and 75 covariates. The other twin's outcome is the counterfactual, so
        ``true_effect`` equals ``realized_effect``, and is -1, 0 or 1.

    Raises
    ------
    OSError
        If the data are not cached and can't be downloaded.
    """
    table = _read_csv("twins/twins.csv", index_col=0)
    effect = table["y1"] - table["y0"]
    return Dataset(
        table.drop(columns=["T", "y0", "y1", "yf", "y_cf", "Propensity"]),
        table["yf"],
        table["T"],
        true_effect=effect,
        realized_effect=effect,
        name="Twins",
    )


def load_lalonde(controls: str = "experiment") -> Dataset:
    """Load LaLonde's study of job training and 1978 earnings.

    Parameters
    ----------
    controls : {"experiment", "psid", "cps"}, default="experiment"
        The source of the control rows. The two surveys have very poor overlap with the treated.

    Returns
    -------
    Dataset
        445, 2,675 or 16,177 rows and 8 covariates, without true effects.

    Raises
    ------
    InputError
        If `controls` is unknown.
    OSError
        If the data are not cached and can't be downloaded.
    """
    if controls not in ("experiment", "psid", "cps"):
        raise InputError(f"controls must be 'experiment', 'psid' or 'cps', not {controls!r}.")
    table = pd.read_stata(fetch("lalonde/nsw_dw.dta"))
    if controls != "experiment":
        survey = pd.read_stata(fetch(f"lalonde/{controls}_controls.dta"))
        table = pd.concat([table[table["treat"] == 1], survey])
    covariates = table.drop(columns=["data_id", "treat", "re78"]).astype(np.float64)
    return Dataset(covariates, table["re78"], table["treat"], name=f"LaLonde ({controls})")


def load_nhefs() -> Dataset:
    """Load NHEFS: the effect of quitting smoking on weight gain, in kg.

    Returns
    -------
    Dataset
        The 1,566 of 1,629 people who were weighed in 1982, with the nine pretreatment covariates of
        Hernán and Robins, and without true effects.

    Raises
    ------
    OSError
        If the data are not cached and can't be downloaded.
    """
    table = _read_csv("nhefs/NHEFS.csv").dropna(subset="wt82_71")
    covariates = [
        *("sex", "race", "age", "education", "smokeintensity"),
        *("smokeyrs", "exercise", "active", "wt71"),
    ]
    return Dataset(table[covariates], table["wt82_71"], table["qsmk"], name="NHEFS")


def load_pension() -> Dataset:
    """Load the study of 401(k) eligibility and net financial assets, in dollars.

    Returns
    -------
    Dataset
        9,915 households and nine covariates, without true effects.

    Raises
    ------
    OSError
        If the data are not cached and can't be downloaded.
    """
    table = pd.read_stata(fetch("pension/sipp1991.dta"))
    covariates = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    return Dataset(
        table[covariates].astype(np.float64), table["net_tfa"], table["e401"], name="401(k)"
    )
