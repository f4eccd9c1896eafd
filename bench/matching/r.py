"""Run R's Matching and MatchIt. ``python -m bench.matching.r`` rewrites the tests' values."""

import json
import os
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from tests.matching import real_studies

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
DEFAULTS = {
    "distance": "mahalanobis",
    "population": "treated",
    "k": 1,
    "replace": True,
    "bias_correction": True,
    "variance_neighbors": 2,
    "tolerance": 1e-13,
}


def run_r(X, treatment, y, cases):
    with tempfile.TemporaryDirectory() as directory:
        data, cases_path = Path(directory, "data.csv"), Path(directory, "cases.json")
        table = pd.DataFrame(X).assign(t=np.asarray(treatment, int), y=y)
        table.to_csv(data, index=False, float_format="%.17g")
        cases_path.write_text(json.dumps([DEFAULTS | case for case in cases]))
        script = Path(__file__).with_name("peers.R")
        return json.loads(subprocess.check_output([RSCRIPT, script, data, cases_path]))


def list_cases(study):
    exact = {"nhefs": ["sex"], "cattaneo": ["mmarried"]}.get(study, ["married"])
    estimates = [
        {"population": population, "bias_correction": corrected}
        for population, corrected in product(["treated", "control", "all"], [True, False])
    ]
    estimates += [
        {"k": 4, "variance_neighbors": 4},
        {"distance": "standardized", "k": 2},
        {"exact": exact},
        {"distance": "propensity", "bias_correction": False},
        {"distance": "propensity"},
    ]
    pairs = [
        {"order": "data"},
        {"order": "data", "exact": exact},
        {"distance": "propensity", "order": "largest"},
        {"distance": "propensity", "order": "smallest", "caliper": 0.2},
        {"distance": "propensity", "order": "data", "k": 2, "caliper": 0.1},
    ]
    pairs = [{"package": "MatchIt", "replace": False, **case} for case in pairs]
    return [{"package": "Matching", **case} for case in estimates], pairs


if __name__ == "__main__":
    lines = []
    for study in real_studies.NAMES:
        X, treatment, y = real_studies.load_study(study, Path(os.environ["NNCI_DATA_HOME"]))
        for table, cases in zip(
            (X, real_studies.add_jitter(study, X)), list_cases(study), strict=True
        ):
            for case, result in zip(cases, run_r(table, treatment, y, cases), strict=True):
                del result["seconds"]
                lines.append(json.dumps({"study": study, **case, **result}, separators=(",", ":")))
    real_studies.R_VALUES.write_text("\n".join(lines) + "\n")
