"""``nnci estimate`` with a policy, subgroups and row intervals."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.policy.studies import make_observational_study, make_trial, use_linear_learners

TUTORIAL = Path(__file__).parents[2] / "docs" / "mailing.md"
ESTIMATE = shlex.split("estimate in.csv --model stacked --outcome recovery --out out --all-but=")
ARMS = [*ESTIMATE, "--treatment", "drug", "--control", "a"]


@pytest.fixture(autouse=True)
def restrict_learners():
    with use_linear_learners():
        yield


@pytest.fixture
def rows(command):
    X, y, arm = make_trial(1500, effects=(0, 1, 1))
    y = (y + 2 * (arm == "c") * X.age).mask(X.index < 20).rename("recovery")
    frame = pd.concat([X.rename(columns={"noise": "=noise"}), y, arm.replace("c", "=c")], axis=1)
    frame.to_csv("in.csv", index=False)
    return frame


@pytest.mark.parametrize("depth", ["1", "none"])
def test_policy_is_written_by_estimate_and_applied_by_predict(command, rows, depth):
    costs = "--cost", "b=0.2", "--cost", "=c=0.2"
    output = command(*ARMS, *costs, "--depth", depth, "--subgroups", "age", "--drop-missing").out
    assert "Targeting helps" in output and "by age (interaction p < 0.001)" in output
    effects, scores = pd.read_csv("out/effects.csv"), pd.read_csv("out/scores.csv")
    assert np.mean(effects.recommended_arm == np.where(rows.age > 0, "'=c", "b")) > 0.9
    summary = json.loads(Path("out/summary.json").read_text())
    assert scores.score_b.mean() == pytest.approx(summary["arm_means"]["b"]["value"])
    assert pd.read_csv("out/baseline.csv").covariate.tolist() == ["age", "'=noise"]
    command("predict", "out", "in.csv", "--out", "new.csv")
    assert pd.read_csv("new.csv").recommended_arm.equals(effects.recommended_arm)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cost $5", "a number such as"),
        ("--cost b=1", "no entry for '=c'"),
        ("--cost 1 --cost b=2", "one --cost for all"),
        ("--budget 2000", "share of rows"),
        ("--depth deep", "depth must be"),
        ("--subgroups sex", "not among the covariates"),
    ],
)
def test_invalid_option_fails_before_the_fit(command, rows, options, message):
    err = command(*ARMS, "--drop-missing", *options.split(), status=1).err
    assert message in err and "Training" not in err and not Path("out").exists()


def test_poor_overlap_gives_a_report_with_no_policy(command):
    pd.concat(make_observational_study(2000, selection=2, shift=-3.5), axis=1).to_csv(
        "in.csv", index=False
    )
    output = command(*ESTIMATE, "--treatment", "therapy", "--minimize").out
    assert "No rule for whom to treat" in output
    assert "recommended_arm" not in pd.read_csv("out/effects.csv")


def test_mailing_tutorial_output_matches_the_manual(data_home, command):
    """The model has only linear learners, which changes a trial's estimates very little."""
    if not (source := Path(data_home, "studies/hillstrom.csv.gz")).exists():
        pytest.skip("Hillstrom's table is not in NNCI_DATA_HOME.")
    shutil.copy(source, source.name)
    namespace, printed = {}, ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, namespace)
        elif language == "sh":
            model_option = ["--model", "stacked"] * ("nnci estimate" in code)
            printed = command(*shlex.split(code.replace("\\\n", ""))[1:], *model_option).out
        else:
            for line in code.splitlines():
                parts = re.split(r"(-?\d[\d,]*(?:\.\d+)?)", line)
                match = re.search(r"(-?[\d,.]*\d)".join(map(re.escape, parts[::2])), printed)
                assert match, line
                expected, actual = (
                    [float(n.replace(",", "")) for n in p] for p in (parts[1::2], match.groups())
                )
                assert actual == pytest.approx(expected, rel=0.05, abs=0.1)
    assert set(pd.read_csv("campaign/effects.csv").recommended_arm) == {"Mens E-Mail"}
    assert len(namespace["mailing_list"]) == pytest.approx(16_000, abs=5)


def test_rhc_report_matches_the_published_estimate(data_home, command):
    if not (source := Path(data_home, "studies/rhc.csv.gz")).exists():
        pytest.skip("The RHC table is not in NNCI_DATA_HOME.")
    options = "--model stacked --treatment RHC --outcome survival --all-but= --out out"
    output = command("estimate", source, *options.split(), "--subgroups", "age,sex_Female").out
    assert all(
        text in output for text in ("risk ratio", "E-value", "as strong as", "by sex_Female")
    )
    summary = json.loads(Path("out/summary.json").read_text())
    assert [arm["n_events"] for arm in summary["sample"]["arms"]] == [1315, 698]
    low, high = summary["estimates"]["treated"]["interval"]
    assert low < -0.064 < high < 0  # The published estimate, by weighting.
    assert len(pd.read_csv("out/baseline.csv")) == 71  # The 72nd is nonzero in under five rows.


def test_row_intervals_are_written_by_estimate_and_predict(command, rows):
    command(*ARMS, "--drop-missing", "--level", "0.8")
    command("predict", "out", "in.csv", "--out", "same.csv", "--level", "0.8")
    command("predict", "out", "in.csv", "--out", "wider.csv")
    effects, same, wider = map(pd.read_csv, ("out/effects.csv", "same.csv", "wider.csv"))
    added = [
        f"{kind}_{arm}"
        for kind in ("effect_low", "effect_high", "supported")
        for arm in ("=c", "b")
    ]
    assert effects.columns[-6:].tolist() == added
    pd.testing.assert_frame_equal(same[added], effects[added])
    bounds = wider.effect_low_b, effects.effect_low_b, effects.effect_b, effects.effect_high_b
    assert (np.diff([*bounds, wider.effect_high_b], axis=0) > 0).all()
    assert effects.supported_b.dtype == bool and effects.supported_b.mean() > 0.9


def test_paper_recipe_warns_once_that_it_has_no_row_intervals(command):
    pd.concat(make_observational_study(100), axis=1).to_csv("in.csv", index=False)
    fitted = command(
        *ESTIMATE, "--treatment=therapy", "--recipe=paper", "--model=TARnet", "--epochs=1"
    )
    for output in (fitted, command("predict", "out", "in.csv", "--out", "new.csv")):
        assert output.err.count("no intervals for single rows") == 1
    assert not {"effect_low", "supported"} & {
        *pd.read_csv("out/effects.csv"),
        *pd.read_csv("new.csv"),
    }
