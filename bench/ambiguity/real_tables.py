"""The public studies under `NNCI_DATA_HOME`, with the columns that their analyses use."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.accuracy import panel
from bench.ambiguity.lookalikes import Table
from nnci import datasets

_ACTG175 = "age wtkg hemo homo drugs karnof oprior z30 preanti race gender str2 symptom cd40 cd80"
_CARD = "exper expersq black smsa south smsa66 " + " ".join(f"reg66{i}" for i in range(2, 10))
_CATTANEO = """mmarried mhisp fhisp foreign alcohol deadkids mage medu fage fedu nprenatal monthslb
    order mrace frace prenatal birthmonth fbaby prenatal1"""
_COLON = "sex age obstruct perfor adhere nodes differ extent surg node4"
_HILLSTROM = "recency history_segment history mens womens zip_code newbie channel"
_JTPA = """site afdc sex class_tr ojt_jsa age prevearn married hsorged black hispanic f2sms
    wkless13"""
_LOTTERY = "male workthen tixbot yearw agew educ " + " ".join(f"xearn.{i}" for i in range(1, 7))
_NMES = "AGESMOKE LASTAGE MALE RACE3 beltuse marital SREGION POVSTALB"
_PBC = """age sex ascites hepato spiders edema bili chol albumin copper alk.phos ast trig platelet
    protime stage"""
_STAR = "gender ethnicity birth lunchk schoolk degreek ladderk experiencek tethnicityk schoolidk"
_NHEFS = """sex race age education smokeintensity smokeyrs exercise active wt71 ht income marital
    school cholesterol alcoholfreq alcoholtype alcoholhowmuch hbp diabetes pregnancies
    birthcontrol birthplace price71 tax71"""
_RHC_EXCLUDED = "sadmdte dschdte dthdte lstctdte death t3d30 dth30 ptid time event swang1"

_TRIAL = {"propensity": "randomized"}
# file: (treatment expression, outcomes, covariates or None for all others, fit arguments).
# A dose is split at a threshold, and a study with an instrument uses that as the treatment.
_STUDIES = {
    "actg175": ("arms", "cd420 cd496 days cens", _ACTG175, _TRIAL | {"control": 0}),
    "card": ("nearc4", "lwage wage", _CARD + " fatheduc motheduc IQ KWW", {}),
    "cattaneo2": ("mbsmoke == 'Smoker'", "bweight lbweight", _CATTANEO, {}),
    "colon": ("rx", "death dtime recur", _COLON, _TRIAL | {"control": "Obs"}),
    "gbsg": ("hormon", "status rfstime", "age meno size grade nodes pgr er", {}),
    "hillstrom": (
        "segment",
        "visit conversion spend",
        _HILLSTROM,
        _TRIAL | {"control": "No E-Mail"},
    ),
    "jtpa": ("assignmt", "earnings training", _JTPA, _TRIAL),
    "lottery": ("winner", "yearn.2 yearn.7", _LOTTERY, {}),
    "nmes": ("packyears > 17", "TOTALEXP", _NMES, {}),
    "pbc": ("trt == 1", "time status", _PBC, _TRIAL),
    "rhc": ("RHC", "survival", None, {}),
    "rhc_times": ("swang1 == 'RHC'", "t3d30 time event", None, {}),
    "rotterdam": ("hormon", "death dtime", "year age meno size grade nodes pgr er chemo", {}),
    "star": ("stark", "mathk readk", _STAR, {"control": "regular"}),
}
_EXCLUDED_COLUMNS = {"rhc": "RHC survival", "rhc_times": _RHC_EXCLUDED}
_CODE_COLUMNS = {"star": ("schoolidk",)}
_PLASMODES = ("deliveries", "diamonds", "hotels", "housing", "wages", "weather")


def _get_path(relative_path: str) -> Path:
    return Path(os.environ["NNCI_DATA_HOME"], relative_path)


def _select_complete_rows(X, y, treatment, fit_arguments, code_columns=()) -> Table:
    rows = y.notna() & treatment.notna()
    y, treatment = y[rows].to_numpy(float), treatment[rows].to_numpy()
    return Table(X[rows].reset_index(drop=True), y, treatment, fit_arguments, code_columns)


def _load_study(name: str, outcome: str) -> Table:
    expression, _, covariates, fit_arguments = _STUDIES[name]
    table = pd.read_csv(_get_path(f"studies/{name}.csv.gz"))
    if covariates:
        X = table[covariates.split()]
    else:
        X = table.drop(columns=_EXCLUDED_COLUMNS[name].split())
    treatment = table.eval(expression, engine="python")
    code_columns = _CODE_COLUMNS.get(name, ())
    return _select_complete_rows(X, table[outcome], treatment, fit_arguments, code_columns)


def _load_wide_nhefs() -> Table:
    """NHEFS with more of its 1971 columns, several of which have missing values."""
    table = pd.read_csv(_get_path("nhefs/NHEFS.csv"))
    X = table[_NHEFS.split()]
    return _select_complete_rows(X, table.wt82_71, table.qsmk, {}, ("birthplace",))


def _load_plasmode(name: str, effect_column: str | None) -> Table:
    table = pd.read_parquet(_get_path(f"plasmode/{name}.parquet"))
    y = table.y0 + (table.treatment * table[effect_column] if effect_column else 0)
    return _select_complete_rows(table.iloc[:, :-5], y, table.treatment, {})


def _load_dataset(load, *arguments, **options) -> Table:
    dataset = load(*arguments, **options)
    X = pd.DataFrame(dataset.X).rename(columns=str)
    return Table(X, np.asarray(dataset.y, float), np.asarray(dataset.treatment))


_INSTANCES = {
    "ihdp": (datasets.load_ihdp, range(1, 11)),
    "acic2016": (datasets.load_acic2016, range(1, 6)),
    "acic2016_competition": (panel.load_acic2016_competition, range(1, 78, 2)),
    "acic2017": (panel.load_acic2017, range(9, 25)),
    **{
        f"acic2018_{size}": (partial(datasets.load_acic2018, size=size), range(1, 6))
        for size in (1_000, 5_000, 10_000)
    },
    "acic2018_50000": (partial(datasets.load_acic2018, size=50_000), [1]),
    "lalonde": (datasets.load_lalonde, ("experiment", "psid", "cps")),
}
# Maps each table's name to a function that loads it.
REAL_TABLES = {
    **{
        f"{name}-{outcome}": partial(_load_study, name, outcome)
        for name, (_, outcomes, _, _) in _STUDIES.items()
        for outcome in outcomes.split()
    },
    "nhefs": partial(_load_dataset, datasets.load_nhefs),
    "nhefs-wide": _load_wide_nhefs,
    "pension": partial(_load_dataset, datasets.load_pension),
    "twins": partial(_load_dataset, datasets.load_twins),
    **{
        f"{name}-{effect_column or 'y0'}": partial(_load_plasmode, name, effect_column)
        for name in _PLASMODES
        for effect_column in (None, "tau_prognostic", "tau_auxiliary")
    },
    **{
        f"{name}-{instance}": partial(_load_dataset, load, instance)
        for name, (load, instances) in _INSTANCES.items()
        for instance in instances
    },
}
