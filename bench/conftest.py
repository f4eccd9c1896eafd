"""Fixtures that the benchmarks share: the data directory, and tables printed after the run."""

import os
from pathlib import Path

import pytest
from tabulate import tabulate

TABLES = pytest.StashKey[dict]()


@pytest.fixture(scope="session")
def data_home():
    """Return the directory of public data sets, or skip the benchmark if there is none."""
    # Not imported from tests/: some peers install a top-level package that is also named `tests`.
    directory = os.environ.get("NNCI_DATA_HOME")
    if not directory or not Path(directory, "ihdp").is_dir():
        pytest.skip("NNCI_DATA_HOME is not the directory of the public data sets.")
    return Path(directory)


@pytest.fixture(scope="session")
def report(pytestconfig):
    """``report(title, **columns)`` adds a row to the Markdown table of that title."""
    tables = pytestconfig.stash.setdefault(TABLES, {})
    return lambda title, **columns: tables.setdefault(title, []).append(columns)


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in config.stash.get(TABLES, {}).items():
        terminalreporter.section(title)
        terminalreporter.line(tabulate(rows, "keys", "github", disable_numparse=True))
