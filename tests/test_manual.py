"""Every code block of the manual runs, and every link in it resolves.

A page's blocks run in order, in one namespace and one directory, which has the example input files.
Only three things differ from what a reader runs: ``nnci estimate`` defaults to ``--model stacked``,
the Dask scheduler is local, and benchmarks are shortened by ``shorten_benchmarks``.
"""

import re
import shlex
from functools import partial
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

import nnci
from nnci.cli.app import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# The only exemption: a shell command or a Python block that matches this pattern is not run.
EXEMPT_CODE = re.compile(
    r"""
    \A(pip|micromamba|git|cd|make)\s    # Installation and build commands.
    | \A(pytest|python)\s(-m\s)?bench   # The scripts of bench/, which `make bench` runs.
    | \Adask\s                          # Servers; the scheduler_address fixture replaces them.
    | (?i:dowhy|econml)                 # Peer libraries that are not in the test environment.
    """,
    re.VERBOSE,
)
# tests/cli/test_tutorial.py and tests/cli/test_decisions.py run these, and check their output.
TUTORIALS = ("tutorial.md", "mailing.md")

SHELL_LANGUAGES = ("sh", "bash", "")
DISPLAY_LANGUAGES = ("text", "math")
CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
USES_PUBLIC_DATA = re.compile(r"ihdp|acic|twins|benchmark paper|datasets\.(load_|fetch)")
PLACEHOLDER_SCHEDULER = "tcp://HOST:8786"

# For each page, an expression in its variables, the true value, and the absolute tolerance.
EXPECTED_RESULTS = {
    **{
        page: [("model.ate().value", 4, 0.7)]
        for page in ("README.md", "inference.md", "decisions.md", "declarations.md", "rows.md")
    },
    "api.md": [
        ("model.ate().value", 4, 0.7),
        ("extended.ate().value", 4, 0.7),
        ("doses.ate(arm='high', versus='low').value", 1, 0.25),
    ],
    "ab-test.md": [
        ("views_model.ate().value", 2, 0.8),
        ("views_model.ate().std_error / unadjusted.ate().std_error", 0.4, 0.1),
        ("conversion.ate().value", 0.0015, 1e-5),
        ("conversion.ate().std_error", ((0.04 * 0.96 + 0.0415 * 0.9585) / 1e6) ** 0.5, 1e-6),
        ("difference", 0.05, 0.02),
    ],
    "before-after.md": [("model.ate('treated').value", 2, 0.3)],
    "keras.md": [("effects.mean()", 4, 1)],
}


def read_snippets(page):
    """Return `(language, code)` for each Python block and each shell command that isn't exempt."""
    snippets = []
    for _, language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            snippets.append((language, dedent(code)))
        elif language in SHELL_LANGUAGES:
            lines = code.replace("\\\n", "").splitlines()
            snippets += [("sh", line.strip()) for line in lines if shlex.split(line, comments=True)]
        else:
            assert language in DISPLAY_LANGUAGES, f"{page.name} has a block of type {language!r}."
    return [(language, code) for language, code in snippets if not EXEMPT_CODE.search(code)]


def write_example_files():
    """Write the tables that the manual's commands name to the working directory."""
    rng, row_count = np.random.default_rng(0), 300
    patients = pd.DataFrame(
        {
            "patient": [f"{index:04}" for index in range(row_count)],
            "age": rng.integers(20, 80, row_count),
            "sex": rng.choice(["female", "male"], row_count),
            "bmi": rng.normal(26, 4, row_count).round(1),
            "site": rng.integers(1, 4, row_count),
            "drug": rng.integers(0, 2, row_count),
            "dose": rng.choice(["placebo", "low", "high"], row_count),
        }
    )
    patients["arm"] = patients["drug"].map({0: "placebo", 1: "drug"})
    patients["score"] = patients["age"] / 10 + patients["drug"] + rng.normal(size=row_count)
    for name in ("patients.csv", "trial.csv", "new-patients.csv", "registry.csv.gz"):
        patients.to_csv(name, index=False)
    pd.DataFrame(rng.random((10, 3)), columns=["A", "B", "C"]).to_csv("errors.csv", index=False)


def run_command(command):
    program, *arguments = shlex.split(command, comments=True)
    assert program == "nnci", f"{command!r} is not an nnci command, and EXEMPT_CODE omits it."
    if arguments[0] == "estimate" and "--model" not in arguments:
        arguments += ["--model", "stacked"]
    with pytest.raises(SystemExit) as exit_info:
        run(arguments)
    assert exit_info.value.code == 0, command


class DifferenceInMeans:
    def fit(self, X, y, *, treatment):
        self.difference = y[treatment == 1].mean() - y[treatment == 0].mean()

    def effect(self, X):
        return np.full(len(X), self.difference)


@pytest.fixture
def shorten_benchmarks(monkeypatch):
    """Run two realizations in this process, with a difference in means as each trial's model.

    The manual's benchmarks take hours. The figures are not rendered either. tests/evaluation runs
    real models through the runner, and checks its figures.
    """

    def run_shortened(run_function, *arguments, **options):
        job_count = None if options.get("scheduler") else 0
        return run_function(*arguments, **options | {"realizations": 2, "n_jobs": job_count})

    for name in ("run_benchmark", "run_paper"):
        shortened = partial(run_shortened, getattr(nnci.evaluation, name))
        monkeypatch.setattr(nnci.evaluation, name, shortened)
    monkeypatch.setattr(
        "nnci.evaluation.trial.clone_with_parameters", lambda *_: DifferenceInMeans()
    )
    monkeypatch.setattr("nnci.evaluation.summary.Summary.add_figure", lambda *_: None)


@pytest.fixture
def scheduler_address():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
    ) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in TUTORIALS and read_snippets(page)],
    ids=lambda page: page.name,
)
def test_code_blocks_run_and_recover_the_true_effects(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    write_example_files()
    namespace = {}
    for language, code in read_snippets(page):
        if USES_PUBLIC_DATA.search(code):
            request.getfixturevalue("data_home")
        if "benchmark" in code:
            request.getfixturevalue("shorten_benchmarks")
        if PLACEHOLDER_SCHEDULER in code:
            code = code.replace(PLACEHOLDER_SCHEDULER, request.getfixturevalue("scheduler_address"))
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            run_command(code)
    for expression, expected, tolerance in EXPECTED_RESULTS.get(page.name, ()):
        assert eval(expression, namespace) == pytest.approx(expected, abs=tolerance), expression


def test_ratio_metric_example_equals_the_delta_method_without_covariates():
    namespace = {"np": np}
    code = next(code for _, code in read_snippets(ROOT / "docs/ab-test.md") if "def estim" in code)
    exec(code.split("\n\n\n")[0], namespace)
    rng, treatment = np.random.default_rng(0), np.arange(4000) % 2
    views = rng.poisson(rng.gamma(2, 5 + treatment))
    clicks = rng.binomial(views, rng.beta(2 + treatment, 8))
    models = [
        nnci.StackedLearner(duplicates="keep", random_state=0).fit(
            None, y, treatment=treatment, propensity=0.5
        )
        for y in (clicks, views)
    ]

    ratios, variance = [], 0
    for mask in (treatment == 0, treatment == 1):
        ratios.append(clicks[mask].sum() / views[mask].sum())
        gradient = np.array([1, -ratios[-1]]) / views[mask].mean()
        variance += gradient @ np.cov(clicks[mask], views[mask]) @ gradient / mask.sum()
    expected = (ratios[1] - ratios[0], variance**0.5)
    assert namespace["estimate_ratio_effect"](*models) == pytest.approx(expected, rel=0.01)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def read_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert not broken_links
