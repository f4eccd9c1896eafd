import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnci
from nnci.matching import matches as matches_module
from tests.matching.synthetic import make_study

pytestmark = pytest.mark.filterwarnings("ignore:(Balance is poor|The population has)")
MATCH = ("match", "study.csv", "--treatment", "arm", "--treated", "drug", "--out", "out")


@pytest.fixture
def table(command):
    X, t, y = make_study()
    table = pd.DataFrame(X.round(3), columns=["site", "a", "b", "c"])
    table = table.assign(arm=np.where(t, "drug", "none"), score=y.round(3), note="=1+1")
    table.insert(0, "id", [f"{i:05}" for i in range(len(y))])
    table.to_csv("study.csv", index=False)
    return table


def test_output_files_equal_the_library_results(command, table):
    options = ("--covariates", "a,b,c", "--exact", "site", "--caliper", 1, "--no-replace")
    result = command(*MATCH, *options, "--outcome", "score", "--id", "id")
    X, t = table[["a", "b", "c", "site"]], table.arm == "drug"
    matches = nnci.match(X, treatment=t, exact="site", caliper=1, replace=False)

    written, original = (pd.read_csv(name, dtype=str) for name in ("out/matched.csv", "study.csv"))
    pd.testing.assert_frame_equal(written[original.columns], original.assign(note="'=1+1"))
    assert written.match_weight.astype(float).tolist() == matches.weights.tolist()
    assert set(written.match_status[matches.unmatched.row]) == {"outside the caliper"}
    pairs = pd.read_csv("out/pairs.csv", dtype={"row": str, "match": str})
    for column in ("row", "match"):
        assert pairs[column].tolist() == table.id[matches.pairs[column]].tolist()
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["ate"]["interval"] == pytest.approx(matches.ate(table.score).interval)
    assert "The population has changed" in result.out
    assert "for the matched treated rows" in Path("out/report.html").read_text("utf-8")


def test_missing_outcomes_raise_or_are_excluded_with_a_status(command, table):
    table.assign(score=table.score.mask(table.index < 9)).to_csv("study.csv", index=False)
    options = (*MATCH, "--all-but", "id,note", "--outcome", "score")
    assert "--drop-missing" in command(*options, status=1).err
    assert not Path("out").exists()
    assert "excluded before matching: 9." in command(*options, "--drop-missing").out
    written, pairs = pd.read_csv("out/matched.csv"), pd.read_csv("out/pairs.csv")
    assert (written.match_status == "no treatment or outcome").tolist() == [True] * 9 + [
        False
    ] * 231
    assert set(written.arm[pairs.row - 1]) == {"drug"} and set(written.arm[pairs.match - 1]) == {
        "none"
    }


def test_a_design_needs_no_outcome_and_leaves_no_stale_pairs(command, table, monkeypatch):
    table.assign(p=np.linspace(0.1, 0.9, len(table))).to_csv("study.csv", index=False)
    options = (*MATCH, "--covariates", "a,b", "--distance", "propensity", "--propensity", "p")
    command(*options)
    assert json.loads(Path("out/summary.json").read_text())["ate"] is None
    written = pd.read_csv("out/matched.csv")
    assert written.match_propensity.tolist() == pytest.approx(written.p.tolist())
    assert "already exists" in command(*options, status=1).err

    monkeypatch.setattr(matches_module, "MAX_PAIRS", 10)
    pairs = Path("out/pairs.csv").read_bytes()
    assert "pairs.csv is not written" in command(*options, "--overwrite", "--quiet").err
    (renamed,) = Path("out").glob("pairs*")
    assert renamed.name.startswith("pairs-old-") and renamed.read_bytes() == pairs


def read_summary():
    return json.loads(Path("out/summary.json").read_text())


def test_duplicates_raise_or_are_dropped_before_matching(command, table):
    arguments = (*MATCH, "--covariates", "a,b,c", "--outcome", "score", "--no-replace")
    command(*arguments)
    expected, expected_pairs = read_summary(), Path("out/pairs.csv").read_text()
    pd.concat([table, table]).to_csv("study.csv", index=False)
    assert "--duplicates drop" in command(*arguments, "--overwrite", status=1).err
    output = command(*arguments, "--overwrite", "--duplicates", "drop").out
    assert "duplicate rows excluded: 240" in " ".join(output.split())
    assert read_summary()["ate"] == expected["ate"]
    assert Path("out/pairs.csv").read_text() == expected_pairs
    written = pd.read_csv("out/matched.csv")
    assert (written.match_status == "duplicate").tolist() == [False] * 240 + [True] * 240
    assert not written.match_weight[240:].any()
    command(*arguments, "--overwrite", "--id", "id")
    assert read_summary()["ate"] == expected["ate"]
    assert pd.read_csv("out/matched.csv").match_status.tolist() == written.match_status.tolist()


def test_a_missing_value_code_raises_or_is_excluded(command, table):
    table.assign(score=table.score.mask(table.index < 20, -999)).to_csv("study.csv", index=False)
    arguments = (*MATCH, "--covariates", "a,b,c", "--outcome", "score")
    assert "--na-values score=-999" in command(*arguments, status=1).err
    command(*arguments, "--na-values", "score=-999", "--pretreatment", "a")
    complete, summary = table[20:], read_summary()
    matches = nnci.match(complete[["a", "b", "c"]], treatment=complete.arm == "drug")
    assert summary["ate"]["interval"] == pytest.approx(matches.ate(complete.score).interval)
    assert summary["settings"]["pretreatment"] == ["a"]
    assert set(pd.read_csv("out/matched.csv").match_status[:20]) == {"no treatment or outcome"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--covariates", "a,b", "--exact", "c"), "has no control rows"),
        (("--covariates", "a,b", "--exact", "sight"), "Did you mean 'site'"),
        (("--covariates", "a,b", "--exact", "arm"), "'arm' is the treatment"),
        (("--covariates", "a,b", "--caliper", 0), "no pair is within the caliper"),
        (("--covariates", "a,b", "--no-replace", "--k", 5), "too few control rows"),
        (("--covariates", "a,score", "--outcome", "score"), "'score' is the outcome"),
        (("--covariates", "a,b", "--id", "site"), "in 237 of 240"),
        ((), "State the covariates"),
    ],
)
def test_invalid_options_fail_without_writing_files(command, table, arguments, message):
    assert message in command(*MATCH, *arguments, status=1).err
    assert not Path("out").exists()
