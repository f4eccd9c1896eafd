"""Time and memory of each Python and command-line step, at a base size and at ten times it.

Run with ``pytest bench/test_interfaces.py``; the tables are those of docs/performance.md.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench.interfaces_steps import (
    LARGE_MULTIPLIER,
    MATCHING_MULTIPLIER,
    fill_missing_values,
    make_table,
    save_table,
)

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="measuring peak memory requires Linux"
)

ROW_COUNTS = (2_000, 20_000)
NNCI = (sys.executable, "-m", "nnci.cli")
COLUMN_OPTIONS = ("--treatment", "t", "--outcome", "y", "--all-but", "")
# A child inherits its parent's peak memory, so each command is launched from this small process.
TIMER_SCRIPT = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
process = subprocess.run(sys.argv[1:], capture_output=True, text=True)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak / 1024, process.returncode, process.stderr]))
"""


def run_json_command(*command, cwd=None):
    # Allow bytecode caching, as in an ordinary installation.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return json.loads(subprocess.check_output(list(map(str, command)), cwd=cwd, env=env))


def time_command(*command, cwd=None, repeats=0, expected_status=0):
    runs = [
        run_json_command(sys.executable, "-c", TIMER_SCRIPT, *command, cwd=cwd)
        for _ in range(1 + repeats)
    ]
    assert runs[0][2] == expected_status, runs[0][3]
    warm = min((run[0] for run in runs[1:]), default=None)
    return {"cold": runs[0][0], "warm": warm, "mb": runs[0][1]}


def report_costs(report, title, *sizes):
    def format_duration(seconds):
        return f"{seconds * 1e3:.2g} ms" if seconds < 0.0995 else f"{seconds:.3g} s"

    for name in sizes[0]:
        row = {}
        for measurements, size in zip(sizes, ("", " (x10)"), strict=False):
            cold, warm, mb = measurements[name].values()
            row[f"first{size}"], row[f"repeated{size}"] = (
                format_duration(cold),
                warm and format_duration(warm),
            )
            row[f"MB{size}"] = f"{mb:.0f}"
        report(title, step=name, **row)


def assert_linear_scaling(base, tenfold):
    """Assert that ten times the rows cost under 20 times as much, allowing for caches and noise."""
    for name, costs in base.items():
        # An exact search is O(queries x references), so its cost can grow 100-fold.
        is_search = name.startswith(("effect, 50n", "predictions", "match")) or "mahal" in name
        for metric, minimum, max_ratio in (
            ("cold", 0.05, 100 if is_search else 20),
            ("mb", 30, 20),
        ):
            assert tenfold[name][metric] < max_ratio * max(costs[metric], minimum), (name, metric)


def test_startup_is_fast(tmp_path, report):
    (tmp_path / "small.csv").write_text("t,y,age\n0,1,30\n1,2,40\n")
    features = (
        "import nnci, numpy as np; X = np.random.default_rng(0).random((747, 25));"
        "nnci.neighbor_outcomes(X, X[:, 0], treatment=X[:, 1] > 0.8)"
    )
    invalid_arguments = (
        "estimate",
        "small.csv",
        *COLUMN_OPTIONS[:4],
        "--covariates",
        "aeg",
        "--out",
        "out",
    )
    measurements = {
        "import nnci": time_command(sys.executable, "-c", "import nnci", repeats=3),
        "import and features, 747 x 25": time_command(sys.executable, "-c", features, repeats=3),
        "nnci estimate --help": time_command(*NNCI, "estimate", "--help", repeats=3),
        "nnci info": time_command(*NNCI, "info", repeats=3),
        "a misspelt column": time_command(
            *NNCI, *invalid_arguments, cwd=tmp_path, repeats=3, expected_status=1
        ),
    }
    report_costs(report, "Start-up", measurements)
    assert measurements["import and features, 747 x 25"]["warm"] < 0.3
    assert all(measurement["warm"] < 1.2 for measurement in measurements.values())


def run_steps(part, directory):
    script = Path(__file__).with_name("interfaces_steps.py")
    return (run_json_command(sys.executable, script, part, rows, directory) for rows in ROW_COUNTS)


def test_file_io_scales_linearly(tmp_path, report):
    base, tenfold = run_steps("files", tmp_path)
    report_costs(report, "Files", base, tenfold)
    assert_linear_scaling(base, tenfold)


def test_python_steps_scale_linearly(tmp_path, report):
    base, tenfold = run_steps("model", tmp_path)
    report_costs(report, "Python", base, tenfold)
    assert base["effect, one row"]["warm"] < 2e-3
    assert_linear_scaling(base, tenfold)


def test_matching_scales_with_its_search(tmp_path, report):
    base, tenfold = run_steps("matching", tmp_path)
    report_costs(report, "Python", base, tenfold)
    assert_linear_scaling(base, tenfold)


def test_commands_scale_linearly(tmp_path, report):
    model = tmp_path / str(ROW_COUNTS[0]) / "result"
    commands = {
        "estimate": ("estimate", "small.csv", *COLUMN_OPTIONS, "--out", "result"),
        "estimate, with subgroups and a policy": (
            *("estimate", "small.csv", *COLUMN_OPTIONS, "--out", "decision"),
            *("--subgroups", "region,x2", "--cost", "1", "--budget", "0.2"),
        ),
        "match, 5n": ("match", "complete.csv", *COLUMN_OPTIONS, "--out", "matched"),
        "features": ("features", "small.csv", *COLUMN_OPTIONS, "--out", "features.csv"),
        "predict, one row": ("predict", "result", "one.csv"),
        "predict, 50n, with the smaller model": ("predict", model, "large.csv", "--out", "all.csv"),
    }
    sizes = []
    for rows in ROW_COUNTS:
        directory = tmp_path / str(rows)
        directory.mkdir()
        for name, count, seed in (
            ("small", rows, 0),
            ("large", LARGE_MULTIPLIER * rows, 1),
            ("one", 1, 2),
        ):
            save_table(make_table(count, seed), directory / f"{name}.csv")
        save_table(
            fill_missing_values(make_table(MATCHING_MULTIPLIER * rows, 1)),
            directory / "complete.csv",
        )
        sizes.append(
            {
                name: time_command(*NNCI, *arguments, cwd=directory)
                for name, arguments in commands.items()
            }
        )
    report_costs(report, "Command line", *sizes)
    assert_linear_scaling(*sizes)


def test_nhefs_estimate_takes_little_longer_than_importing_tensorflow(tmp_path, data_home, report):
    covariates = "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71"
    arguments = ("--treatment", "qsmk", "--outcome", "wt82_71", "--covariates", covariates)
    path = data_home / "nhefs" / "NHEFS.csv"
    arguments += ("--drop-missing", "--overwrite", "--out", tmp_path / "out")
    import_time = time_command(sys.executable, "-c", "import tensorflow", repeats=4)
    command_time = time_command(*NNCI, "estimate", path, *arguments, repeats=4)
    report_costs(
        report, "Start-up", {"import tensorflow": import_time, "estimate, NHEFS": command_time}
    )
    assert min(command_time["cold"], command_time["warm"]) <= 1.5 * min(
        import_time["cold"], import_time["warm"]
    )
