"""Time each Python step in a fresh process.

Usage: python bench/interfaces_steps.py files|model|matching ROWS DIRECTORY. It trains on ROWS
rows, matches 5 times as many, and reads, encodes and predicts 50 times as many. Measuring the peak
memory of each step requires Linux.
"""

import json
import re
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import nnci
from nnci.inputs import CovariateEncoder
from nnci.io import read_table, write_table

LARGE_MULTIPLIER, MATCHING_MULTIPLIER = 50, 5


def make_table(row_count, seed):
    """Return `t`, `y` and 25 covariates: 12 continuous (`x5` has NaN), 11 binary and 2 text."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 12)).round(4)
    table = pd.DataFrame(np.c_[x, rng.random((row_count, 11)) < 0.3]).add_prefix("x")
    table["region"] = pd.Series(["north", "south", "east", "west"]).array[
        rng.integers(4, size=row_count)
    ]
    table["sex"] = pd.Series(["female", "male"]).array[rng.integers(2, size=row_count)]
    table.loc[rng.random(row_count) < 0.02, "x5"] = np.nan
    table["t"] = (x[:, 0] + rng.logistic(size=row_count) > 0.5).astype(int)
    table["y"] = x[:, 0] + np.sin(x[:, 1]) + table.t * (1 + x[:, 2]) + rng.normal(size=row_count)
    return table


def fill_missing_values(table):
    """Return `table` without NaN, which `nnci.match` rejects."""
    return table.fillna({"x5": 0})


def save_table(table, path):
    write_table(pa.Table.from_pandas(table, preserve_index=False), {}, path)


def read_megabytes(field):
    """Return a memory field of /proc/self/status, in megabytes."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class StepTimer:
    """Records each step's first time, best repeated time and increase in peak memory."""

    def __init__(self, clock):
        self.clock, self.measurements = clock, {}

    def measure(self, name, function, repeats=2):
        """Call `function` 1 + `repeats` times, and return its last result."""
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
        initial_megabytes, seconds = read_megabytes("VmRSS"), []
        for _ in range(1 + repeats):
            result = None  # Free the previous result, so that it doesn't add to the peak.
            start = self.clock()
            result = function()
            seconds.append(self.clock() - start)
        self.measurements[name] = {
            "cold": seconds[0],
            "warm": min(seconds[1:], default=None),
            "mb": max(read_megabytes("VmHWM") - initial_megabytes, 0),
        }
        return result


def measure_file_steps(timer, row_count, directory):
    small, large = make_table(row_count, 0), make_table(LARGE_MULTIPLIER * row_count, 1)

    def read_frame(path):
        return read_table(path).to_frame()

    for suffix in ("csv", "parquet"):
        path = directory / f"large.{suffix}"
        timer.measure(f"write {suffix}, 50n", partial(save_table, large, path), repeats=0)
        timer.measure(f"read {suffix}, 50n", partial(read_frame, path), repeats=1)
    small.to_excel(directory / "small.xlsx", index=False)
    timer.measure("read xlsx", partial(read_frame, directory / "small.xlsx"), repeats=1)


def measure_matching_steps(timer, row_count, directory):
    table = fill_missing_values(make_table(MATCHING_MULTIPLIER * row_count, 1))
    for distance, replace in (("mahalanobis", True), ("propensity", False)):
        options = {"treatment": table.t, "distance": distance, "replace": replace}
        name = f"{distance}{'' if replace else ', greedy'}"
        match_rows = partial(nnci.match, table.drop(columns=["t", "y"]), **options)
        matches = timer.measure(f"match, 5n, {name}", match_rows, repeats=1)
        timer.measure(f"matched ate ({name})", partial(matches.ate, table.y), repeats=1)
    timer.measure(
        "matching report page", lambda: nnci.report.analyze_matches(matches, table.y).to_html()
    )


def measure_model_steps(timer, row_count, directory):
    small, large = make_table(row_count, 0), make_table(LARGE_MULTIPLIER * row_count, 1)
    X, X_new = (table.drop(columns=["t", "y"]) for table in (small, large))
    timer.measure("encode, 50n", lambda: CovariateEncoder().fit(X_new).transform(X_new), repeats=1)
    model = timer.measure(
        "fit",
        lambda: nnci.NNDragonnet(random_state=0).fit(X, small.y, treatment=small.t),
        repeats=0,
    )
    one_row = X_new[:1]
    timer.measure("effect, one row", lambda: model.effect(one_row), repeats=200)
    timer.measure("effect, 50n", lambda: model.effect(X_new), repeats=0)
    timer.measure("interval, one row", lambda: model.effect_interval(one_row), repeats=200)
    timer.measure("predictions, 50n", lambda: model.predictions(X_new), repeats=0)
    timer.measure("ate", model.ate)
    timer.measure("arm means and baseline", lambda: (model.arm_means(), model.baseline()))
    timer.measure("subgroups", lambda: model.subgroup_effects(["region", "x2"]))
    timer.measure("modifiers", lambda: model.effect_modifiers(list(X)))
    timer.measure("sensitivity", model.sensitivity)
    timer.measure(
        "policy, ranking with a budget", lambda: model.policy(cost=1, budget=0.2, depth=None)
    )
    timer.measure("policy, tree with a budget", lambda: model.policy(cost=1, budget=0.2, depth=3))
    policy = timer.measure("policy, tree", lambda: model.policy(cost=1))
    timer.measure("assign, 50n", lambda: policy.assign(X_new), repeats=1)
    analysis = timer.measure("diagnostics", lambda: nnci.report.analyze(model), repeats=1)
    timer.measure("report page", analysis.to_html, repeats=1)
    timer.measure("save", lambda: model.save(directory / "model.nnci"))
    timer.measure("load", lambda: nnci.load(directory / "model.nnci"))


def main(part, row_count, directory):
    timer = StepTimer(time.process_time if part == "files" else time.perf_counter)
    measure_steps = {
        "files": measure_file_steps,
        "matching": measure_matching_steps,
        "model": measure_model_steps,
    }[part]
    measure_steps(timer, int(row_count), Path(directory))
    print(json.dumps(timer.measurements))


if __name__ == "__main__":
    main(*sys.argv[1:])
