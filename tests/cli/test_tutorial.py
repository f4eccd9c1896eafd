import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
DECIMAL = re.compile(r"\d+\.\d+")


def assert_output_matches(expected, actual):
    """Compare text exactly, and decimals with a tolerance for differences between platforms."""
    assert DECIMAL.sub("#", expected) in DECIMAL.sub("#", actual)
    expected_numbers, actual_numbers = (
        list(map(float, DECIMAL.findall(text))) for text in (expected, actual)
    )
    # The tolerance is about half of the estimate's standard error.
    assert actual_numbers[: len(expected_numbers)] == pytest.approx(expected_numbers, abs=0.25)


def test_tutorial_runs_with_documented_output(data_home, command):
    namespace, stdout = {}, ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, namespace)
        elif language == "sh":
            program, *arguments = shlex.split(code.replace("\\\n", ""))
            assert program == "nnci"
            stdout = command(*arguments).out
        else:
            assert_output_matches(code, stdout)

    nhefs, lalonde = (
        json.loads(Path(directory, "summary.json").read_text())
        for directory in ("nhefs", "lalonde")
    )
    assert nhefs["ate"]["value"] == pytest.approx(namespace["model"].ate().value)
    assert nhefs["diagnostics"]["heterogeneity"]["p_value"] > 0.05
    assert len(pd.read_csv("nhefs/effects.csv")) == 1629
    assert len(pd.read_csv("predicted.csv")) == 5
    assert lalonde["ate"] is None and lalonde["estimates"]
