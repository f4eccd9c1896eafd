"""``nnci predict`` in batches, against the same table read whole."""

import gzip
import io
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.csv import read_csv

import nnci
from nnci import _parallel
from nnci.estimators import row_effects
from nnci.inputs import CovariateEncoder
from nnci.io import limits, new_rows, numerals, parquet, reading, text_blocks, writing
from tests.policy.studies import (
    fit_model,
    make_discrete_trial,
)

SAVED = Path(__file__).parents[1] / "estimators"
MODEL = SAVED / "format-2" / "auto.nnci"  # Three arms, fixed effects, intervals and a policy.
ROWS = 90
load = cache(nnci.load)


def make_table(n_rows=ROWS):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"{i:05}" for i in range(n_rows)],
            "age": rng.integers(21, 69, n_rows).astype(str),
            "b": rng.uniform(0.1, 0.9, n_rows).round(2).astype(str),
            "site": rng.integers(14, size=n_rows).astype(str),
        }
    )


def make_csv(separator=",", **last_row):
    """Return the table as CSV, with the cells in `last_row` replaced."""
    rows = make_table()
    for name, cell in last_row.items():
        rows.loc[ROWS - 1, name] = cell
    return rows.to_csv(index=False, sep=separator, lineterminator="\n")


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(nnci, "load", load)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 301)
    monkeypatch.setattr(text_blocks, "BYTES_PER_COLUMN", 0)
    monkeypatch.setattr("nnci.io.delimited.SAMPLE_ROWS", 5)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 4 * 17)
    monkeypatch.setattr(numerals, "_SAMPLE_ROWS", 30)
    monkeypatch.setattr(row_effects, "BATCH_ROWS", 64)
    monkeypatch.setattr(writing, "TEXT_BATCH_ROWS", 25)
    monkeypatch.setattr(writing, "ROW_GROUP_SIZE", 40)


@pytest.fixture
def predict_both_ways(command, monkeypatch):
    """Return the output and stderr, after asserting that batched and whole reads agree."""

    def run(source, out="out.csv", model=MODEL, status=0):
        def run_once():
            arguments = (model, source, "--id", "id", "--out", out, "--overwrite")
            stderr = command("predict", *arguments, status=status).err
            return Path(out).read_bytes() if Path(out).exists() else None, stderr

        in_batches = run_once()
        with monkeypatch.context() as patch:
            patch.setattr(new_rows, "read_batches", partial(reading.read_batches, whole=True))
            assert run_once() == in_batches
        return in_batches

    return run


def test_output_equals_the_python_api_for_any_thread_count(command):
    Path("in.csv.gz").write_bytes(gzip.compress(make_csv().encode()))
    printed = {command("predict", MODEL, "in.csv.gz", "--threads", n).out for n in (1, 2)}
    (actual,) = (read_csv(io.BytesIO(out.encode())) for out in printed)
    model = load(MODEL)
    expected = model.predictions(make_table()) | {
        "recommended_arm": model.policy_.assign(make_table())
    }
    assert actual.to_pydict() == {"row": [*range(1, ROWS + 1)]} | {
        name: values.tolist() for name, values in expected.items()
    }


@pytest.mark.parametrize(
    "content",
    [
        make_csv(id='late, "quoted"\nid'),
        make_csv(id="=1+1", age="NA", b=""),
        "Title\n\n" + make_csv(";").replace(".", ",").replace("\n", "\r\n;;;\r\n"),
        make_table()
        .assign(b="1", age=["1.000"] * (ROWS - 1) + ["30,5"])
        .to_csv(index=False, sep=";"),
    ],
    ids=["late quotes", "late missing values", "spreadsheet", "late decimal mark"],
)
def test_irregular_csv_is_read_identically_in_batches(predict_both_ways, content):
    Path("in.csv").write_bytes(content.encode())
    assert len(pd.read_csv(io.BytesIO(predict_both_ways("in.csv")[0]))) == ROWS


@pytest.mark.parametrize(
    "ids",
    [
        pd.array([*range(2**60, 2**60 + ROWS - 1), None], "Int64"),
        pd.Categorical(make_table().id),
        pd.RangeIndex(5, 5 + ROWS),
    ],
    ids=["long numbers", "categories", "range"],
)
def test_parquet_keeps_the_type_of_its_ids(predict_both_ways, ids):
    rows = make_table().drop(columns="id").astype({"age": int, "b": float, "site": int})
    rows = rows.astype({"site": "category"}).assign(unused="x")
    rows.set_axis(pd.Index(ids, name="id")).to_parquet("in.parquet", row_group_size=50)
    written = pq.read_table(pa.BufferReader(predict_both_ways("in.parquet", "out.parquet")[0]))[
        "id"
    ]
    assert written.type == pa.array(ids).type or pa.types.is_dictionary(written.type)
    assert written.to_pylist() == pa.array(ids).to_pylist()


def test_warnings_are_aggregated_across_batches(predict_both_ways):
    rows = make_table()
    rows.loc[[3, 80], "site"], rows.loc[::9, "age"] = ["b", "a"], "-99"
    rows.to_csv("in.csv", index=False)
    unseen, outside = predict_both_ways("in.csv")[1].splitlines()
    assert "'a', 'b', in 2 of 90 rows" in unseen and "in 10 of 90 rows" in outside


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_csv(age="old"), "1 cell is not: 'old' (first in data row 90)"),
        (make_csv(age="?").replace("00070,", "00070,<"), "2 cells are not"),
        (make_csv(b="0,5"), "'0,5' (first in data row 90)"),
        (make_csv(b="inf"), "infinity (first in data row 90)"),
        (make_csv(";", b="!").replace(".", ",").replace("!", "0.5"), "'0.5' (data row 90)"),
        (make_csv() + "Total,5\n", "'Total,5' (line 92)"),
        (make_csv().replace("00070,", '"00070,'), "starts on line 72"),
    ],
    ids=["word", "words", "comma", "infinity", "point", "short row", "open quote"],
)
def test_error_in_a_late_batch_names_its_row_and_preserves_the_old_output(
    predict_both_ways, content, message
):
    Path("in.csv").write_text(content)
    Path("out.csv").write_text("old")
    output, stderr = predict_both_ways("in.csv", status=1)
    assert output == b"old" and message in stderr
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


def test_third_value_of_a_binary_covariate_is_validated_across_batches():
    rare = np.arange(200) < 4
    encoder = CovariateEncoder().fit(pd.DataFrame({"code": 1 * rare}))
    batches = [pd.DataFrame({"code": codes}) for codes in ([0] * 150, [2], ["no"] * 49)]
    with pytest.warns(UserWarning, match="nearer of the two, in 1 of 200 rows"):
        assert len(list(encoder.transform_batches(batches))) == 3
    with pytest.raises(ValueError, match=r"'2' \(first in data row 151\)"):
        list(encoder.transform_batches([batches[0], *[batches[1]] * 60]))


def test_training_table_is_recognized_across_batches(command):
    model = load(SAVED / "format-1" / "auto.nnci")
    data, encoder = model.data_, model.data_.encoder
    sites = np.array(encoder.categories["site"])[encoder.get_level_codes(data.x, "site")]
    rows = pd.DataFrame({"age": np.where(data.x[:, 1], np.nan, data.x[:, 0]), "site": sites})
    for X in (rows, pd.concat([rows, rows], ignore_index=True)):
        X.to_csv("in.csv", index=False)
        printed = command("predict", SAVED / "format-1" / "auto.nnci", "in.csv").out
        actual = read_csv(io.BytesIO(printed.encode()))["effect"].to_numpy()
        assert actual.tolist() == model.predictions(X)["effect"].tolist()
    assert not np.allclose(
        actual[: len(rows)], model.effect()
    )  # Duplicates are predicted as new rows.


def test_ranking_output_equals_the_python_api(command):
    model = load.__wrapped__(MODEL)
    policy = model.policy(budget=0.3, depth=None)
    model.save("ranking.nnci")
    Path("in.csv").write_text(make_csv())
    actual = pd.read_csv(
        io.StringIO(command("predict", Path("ranking.nnci").resolve(), "in.csv").out)
    )
    assert actual.recommended_arm.tolist() == policy.assign(make_table()).tolist()


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_size_limits_apply_to_each_batch(command, monkeypatch, name):
    make_table().to_csv("in.csv")
    make_table().to_parquet("in.parquet")
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_CELLS", 100)
    monkeypatch.setattr("nnci.inputs.encoder.MAX_CELLS", 50 * 17)
    assert len(command("predict", MODEL, name).out.splitlines()) == 1 + ROWS


def test_task_prefetch_is_bounded():
    submitted = []
    tasks = (submitted.append(i) or (i,) for i in range(50))
    for i, result in enumerate(_parallel.map_in_threads(str, tasks, 2)):
        assert result == str(i) and len(submitted) <= i + 4


def test_cluster_output_equals_local_output(command, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(row_effects, "BATCH_ROWS", 10)
    Path("in.csv").write_text(make_csv())
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(2, threads_per_worker=1, processes=False, **local) as cluster:
        on_cluster = command("predict", MODEL, "in.csv", "--scheduler", cluster.scheduler_address)
    assert on_cluster.out == command("predict", MODEL, "in.csv").out


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_unsupported_rows_get_no_recommendation(command, out):
    rows = make_table()
    rows.loc[[5, 30, 70, 71], "age"] = "999"
    rows.loc[ROWS] = ["Total", "4000", "45", ""]
    rows.loc[ROWS + 1] = ["Source: registry", "", "", ""]
    rows.to_csv("in.csv", index=False)
    command("predict", MODEL, "in.csv", "--id", "id", "--out", out)
    arms = (pd.read_csv if out.endswith("csv") else pd.read_parquet)(out).recommended_arm
    assert np.flatnonzero(arms.isna()).tolist() == [5, 30, 70, 71, ROWS, ROWS + 1]
    assert arms.dropna().tolist() == [*load(MODEL).policy_.assign(rows[arms.notna()])]


def test_partial_leaf_is_independent_of_the_batch_size_and_keyed_by_id(command, monkeypatch):
    trial = make_discrete_trial(300)
    policy = (model := fit_model(**trial)).policy(budget=0.25)
    members = trial["X"].query("member == 1")
    model.save("tree.nnci")
    path = Path("tree.nnci").resolve()
    monkeypatch.setattr(row_effects, "BATCH_ROWS", 16)

    def predict_arms(X, *options):
        X.to_csv("in.csv", index_label="id")
        output = command("predict", path, "in.csv", *options).out
        return pd.read_csv(io.StringIO(output)).recommended_arm.tolist()

    for X in (trial["X"], members[:120], members[:40].reset_index(drop=True)):
        assert predict_arms(X) == policy.assign(X).tolist()
    single_rows = [members[:1].set_axis([f"patient {i}"]) for i in range(8)]
    arms = [predict_arms(row, "--id", "id")[0] for row in single_rows]
    assert arms == [policy.assign(row)[0] for row in single_rows] and len(set(arms)) == 2
