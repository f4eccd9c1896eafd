import numpy as np
import pandas as pd
import pytest

from nnci.cli.app import run
from nnci.evaluation import compare, error_table, paper, read_results, summarize, summary
from tests.evaluation.plugins import ShrinkageModel

SHRINKAGE_MODEL, FAILING_MODEL = (
    "tests.evaluation.plugins:ShrinkageModel",
    "tests.evaluation.plugins:FailingModel",
)
TABLE = "A,B,C\n3,4,4\n4,3,3\n5,2,5\n6,1,6\n1,2,3\n5,6,7\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in `tmp_path`, and returns its status and output."""
    monkeypatch.chdir(tmp_path)

    def invoke_cli(line):
        with pytest.raises(SystemExit) as exit_info:
            run(line.split())
        return exit_info.value.code, "".join(capsys.readouterr())

    return invoke_cli


@pytest.fixture
def skip_figures(monkeypatch):
    """Skip figure rendering, which dominates a command's time and is tested separately."""
    monkeypatch.setattr(summary.Figure, "savefig", lambda *_, **__: None)


def test_benchmark_sweeps_and_compare_reads_its_results(run_command, tmp_path, skip_figures):
    code, text = run_command(
        f"benchmark confounded --model {SHRINKAGE_MODEL},{FAILING_MODEL} --k 1,2 "
        "--realizations 3 --jobs 0 --out run"
    )
    assert code == 0
    assert "1 of FailingModel (k=2)'s fits failed: RuntimeError: diverged" in text
    assert "Fits: 12, of which 2 failed" in text
    expected = compare(error_table(read_results("run"), "pehe_train")).table
    for source, out in (("run", "a"), ("run/results.csv", "b")):
        assert run_command(f"compare {source} --measure pehe_train --out {out}")[0] == 0
        table = pd.read_csv(tmp_path / out / "confounded_pehe_train_ranks.csv", index_col=0)
        pd.testing.assert_frame_equal(table, expected)


def test_builtin_model_runs_end_to_end(run_command, skip_figures):
    line = (
        "benchmark synthetic --model nn-tarnet --recipe paper --epochs 2 --realizations 1 --jobs 0"
    )
    assert run_command(line)[0] == 0
    (row,) = read_results("nnci-benchmark").to_dict("records")
    assert (row["model"], row["recipe"], row["k"]) == ("NN-TARnet", "paper", 11)
    assert row["ate_error"] < 0.5  # An estimate of zero has an error of 0.97.


def test_paper_study_writes_its_figures_and_tables(
    run_command, tmp_path, data_home, monkeypatch, skip_figures
):
    from nnci.evaluation import benchmarks

    stubs = {label: ShrinkageModel(k) for k, label in enumerate(paper.build_paper_models(), 1)}
    for model in stubs.values():
        model.batch_size = None
    monkeypatch.setattr(paper, "build_paper_models", lambda **_: stubs)
    small = benchmarks.datasets.make_synthetic(50, 0)
    monkeypatch.setattr(benchmarks.datasets, "load_acic2018", lambda *_, **__: small)
    assert (
        run_command(
            f"benchmark paper --realizations 2 --jobs 0 --out run --model {SHRINKAGE_MODEL}"
        )[0]
        == 0
    )

    results = read_results("run")
    assert len(results) == 3 * 2 * 13
    batched = results[results["settings"].str.contains('"batch_size": 512')]
    assert batched["dataset"].tolist() == ["acic2018"] * 24
    report = tmp_path / "run/report"
    assert [path.stem[:7] for path in sorted(report.glob("figure*.png"))] == [
        "figure5",
        "figure6",
        "figure7",
    ]
    assert len(list(report.glob("table?_*.tex"))) == 6
    assert "ShrinkageModel" in (report / "ihdp_root_pehe_ranks.md").read_text()
    errors = error_table(results[results["dataset"] == "ihdp"], "pehe")[paper.FAMILIES["NEDnet"]]
    block = pd.read_csv(report / "table2_ihdp_pehe.csv").query("family == 'NEDnet'")
    for column, method in (("p_finner", "paper"), ("p_permutation", "permutation")):
        np.testing.assert_allclose(
            block[column], compare(errors, method=method).table["p_adjusted"]
        )


def test_paper_study_has_twelve_models_of_six_classes():
    models = paper.build_paper_models()
    assert len(models) == 12
    assert len({type(model) for model in models.values()}) == 6
    assert {model.recipe for model in models.values()} == {"paper"}
    chosen = models["NN-NEDnet (chebyshev)"]
    assert (type(chosen).__name__, chosen.k, chosen.metric) == ("NNNEDnet", 11, "chebyshev")


def test_summarize_accepts_a_run_with_no_complete_problem():
    fits = pd.DataFrame({"dataset": "d", "realization": [1, 2], "model": ["a", "b"], "pehe": 1.0})
    assert "No problem of d" in summarize(fits, ["pehe"]).text


def test_compare_writes_outputs_and_does_not_overwrite_by_default(run_command, tmp_path):
    (tmp_path / "e.csv").write_text(TABLE)
    code, text = run_command("compare e.csv")
    assert code == 0
    assert "T = 3.70, p = 0.157" in text
    assert (tmp_path / "e-report/e_profiles.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "e-report/e_profiles.pdf").read_bytes().startswith(b"%PDF")
    assert "--overwrite" in run_command("compare e.csv --method paper")[1]
    assert "Finner" not in (tmp_path / "e-report/e_ranks.md").read_text()


@pytest.mark.parametrize(
    ("header", "labels"),
    [("", range(6)), ("n", range(1, 7)), ("name", "uvwxyz"), ("seed", [9, 2, 7, 4, 1, 0])],
)
def test_compare_excludes_label_columns_from_ranking(
    run_command, tmp_path, header, labels, skip_figures
):
    rows = zip([header, *labels], TABLE.splitlines(), strict=True)
    (tmp_path / "e.csv").write_text("".join(f"{label},{row}\n" for label, row in rows))
    assert "T = 3.70, p = 0.157" in run_command("compare e.csv")[1]


def test_compare_accepts_trailing_labels_and_rejects_an_all_failed_column(
    run_command, tmp_path, skip_figures
):
    (tmp_path / "e.csv").write_text("A,B,name\n1,2,x\n3,1,y\n")
    assert "Problems: 2" in run_command("compare e.csv")[1]
    (tmp_path / "f.csv").write_text("A,B,C\n1,2,failed\n3,1,failed\n")
    assert "'C' holds no numbers" in run_command("compare f.csv")[1]


def test_compare_counts_a_problem_that_every_model_failed(run_command, tmp_path, skip_figures):
    (tmp_path / "e.csv").write_text("name,A,B\nx,1,2\ny,,\nz,NA,-1\n")
    text = run_command("compare e.csv --higher-is-better")[1]
    assert "Problems: 3; higher is better" in text
    assert "no profiles" in text
    assert pd.read_csv(tmp_path / "e-report/e_ranks.csv")["failures"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("benchmark ihpd", "not a benchmark"),
        ("benchmark confounded --model BART", "not a model"),
        ("benchmark confounded --model nowhere:Model", "No module named 'nowhere'"),
        ("benchmark confounded --model TARnet --k 5", "None of TARnet takes --k"),
        ("benchmark confounded --k five", "positive integers"),
        ("benchmark confounded --metric cosine", "cosine"),
        ("benchmark confounded --recipe best", "recipe"),
        ("benchmark paper --k 5", "fixes its data sets"),
        ("compare .", "holds no benchmark run"),
        ("compare typo.csv", "'0.4x'"),
        ("compare transposed.csv", "rows of this table seem to be models"),
        ("compare mean.csv", "summarizes the others"),
        ("compare mean.csv --labels nope", "no column 'nope'"),
        ("compare mean.csv --measure pehe", "another table"),
    ],
)
def test_invalid_arguments_exit_with_a_message_and_write_nothing(
    run_command, tmp_path, line, message
):
    (tmp_path / "typo.csv").write_text("A,B\n0.4x,1\n0.2,2\n")
    (tmp_path / "mean.csv").write_text("name,A,B\nx,1,2\ny,3,2\nMean,2,2\n")
    (tmp_path / "transposed.csv").write_text("Model,ihdp,acic\nA,1,2\nB,3,2\n")
    code, text = run_command(line)
    assert code == 1
    assert message in text
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", ["results.csv", "report/summary.md"])
def test_benchmark_does_not_overwrite_unrelated_files(run_command, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("user data")
    code, text = run_command(
        f"benchmark confounded --model {SHRINKAGE_MODEL} --realizations 1 --jobs 0 --out ."
    )
    assert code == 1 and "was not written by a run" in text
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["user data"]
