"""Three public studies, as covariates, treatment and outcome."""

from pathlib import Path

import numpy as np
import pandas as pd

NAMES = ("lalonde", "psid", "nhefs", "cattaneo")
R_VALUES = Path(__file__).with_name("r_values.jsonl")  # Matching 4.10-15 and MatchIt 4.7.2

LALONDE = ["age", "education", "black", "hispanic", "married", "nodegree", "re74", "re75"]
NHEFS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active"]
CATTANEO = ["mage", "medu", "mmarried", "fbaby", "prenatal1"]


def load_study(name, data_home):
    if name == "nhefs":
        table = pd.read_csv(data_home / "nhefs/NHEFS.csv").dropna(subset="wt82_71")
        columns = [*NHEFS, "wt71", "qsmk", "wt82_71"]
    elif name == "cattaneo":
        table = pd.read_csv(data_home / "studies/cattaneo2.csv.gz")
        binary_columns = ["mmarried", "fbaby", "prenatal1", "mbsmoke"]
        table[binary_columns] = table[binary_columns].isin(["Married", "Yes", "Smoker"])
        columns = [*CATTANEO, "mbsmoke", "bweight"]
    else:
        table, columns = (
            pd.read_stata(data_home / "lalonde/nsw_dw.dta"),
            [*LALONDE, "treat", "re78"],
        )
        if name == "psid":
            controls = pd.read_stata(data_home / "lalonde/psid_controls.dta")
            table = pd.concat([table[table.treat == 1], controls])
    table = table[columns].astype(float).reset_index(drop=True)
    return table.iloc[:, :-2], table.iloc[:, -2], table.iloc[:, -1]


def add_jitter(name, X):
    """Return ``X`` with noise in two columns, since MatchIt breaks ties by rounding error."""
    if name == "nhefs":  # It has no ties.
        return X
    X = X.copy()
    X.iloc[:, :2] += np.random.RandomState(0).uniform(-0.01, 0.01, (len(X), 2))
    return X
