"""``nnci features`` preserves the input columns."""

import csv
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

ROWS = 12
STUDY = ("--treatment", "t", "--outcome", "y", "--k", 2, "--threads", 1)
OUTPUTS = {"csv": ",", "tsv": "\t", "parquet": None}
TEXT_FRAGMENTS = [
    "007",
    "3,7",
    "1.10",
    "1e5",
    "NA",
    "é",
    "日本",
    '"',
    "'",
    " ",
    ";",
    "\t",
    "\n",
    "true",
    "x",
]


def draw_text(rng):
    return "".join(rng.choice(TEXT_FRAGMENTS, rng.integers(1, 4))).lstrip("\t") or "x"


# For each column: its Arrow type, a generator of values, and a parser of their text form.
KINDS = {
    "text": (pa.string(), draw_text, str),
    "int": (pa.int64(), lambda rng: int(rng.integers(-(2**62), 2**62)), int),
    "small": (pa.int8(), lambda rng: int(rng.integers(-9, 9)), int),
    "float": (pa.float64(), lambda rng: rng.normal() * 10.0 ** rng.integers(-30, 30), float),
    "flag": (pa.bool_(), lambda rng: bool(rng.integers(2)), json.loads),
    "price": (pa.decimal128(22, 2), lambda rng: Decimal(int(rng.integers(2**62))) / 100, Decimal),
    "day": (pa.date32(), lambda rng: date(int(rng.integers(1, 9999)), 2, 3), date.fromisoformat),
    "moment": (
        pa.timestamp("us", "UTC"),
        lambda rng: datetime(2020, 1, 1, tzinfo=UTC) + timedelta(rng.random()),
        datetime.fromisoformat,
    ),
    "code": (pa.dictionary(pa.int32(), pa.string()), draw_text, str),
    "vector": (pa.list_(pa.float64()), lambda rng: rng.normal(size=1100).tolist(), json.loads),
    "record": (pa.struct({"a": pa.string()}), lambda rng: {"a": draw_text(rng)}, json.loads),
}


def make_study_columns(rng):
    return {"t": [0, 1] * (ROWS // 2), "y": rng.normal(size=ROWS).round(6).tolist()}


def draw_cells(rng, make):
    return [None if rng.random() < 0.2 else make(rng) for _ in range(ROWS)]


def run_features(command, source, suffix, covariates="age"):
    """Return the input columns of the output file, as an Arrow table or as lists of text."""
    command("features", source, *STUDY, "--covariates", covariates, "--out", f"out.{suffix}")
    if suffix == "parquet":
        table = pq.read_table("out.parquet")
        return table.select(table.column_names[:-2])
    with Path(f"out.{suffix}").open(newline="", encoding="utf-8") as stream:
        columns = list(zip(*csv.reader(stream, delimiter=OUTPUTS[suffix]), strict=True))
    return {name: column for name, *column in columns[:-2]}


@pytest.mark.parametrize("suffix", OUTPUTS)
@pytest.mark.parametrize("seed", range(5))
def test_typed_columns_round_trip(command, seed, suffix):
    rng = np.random.default_rng(seed)
    columns = {
        name: pa.array(draw_cells(rng, make), kind) for name, (kind, make, _) in KINDS.items()
    }
    columns |= make_study_columns(rng)
    pq.write_table(pa.table(columns).select(rng.permutation(list(columns)).tolist()), "in.parquet")
    table = pq.read_table("in.parquet")
    result = run_features(command, "in.parquet", suffix, "small,float,flag,price")
    if suffix == "parquet":
        assert result.equals(table)
        return
    assert list(result) == table.column_names
    for name, (_, _, parse) in KINDS.items():
        assert [parse(cell) if cell else None for cell in result[name]] == table[name].to_pylist()


@pytest.mark.parametrize("suffix", OUTPUTS)
@pytest.mark.parametrize("source", ["csv", "xlsx"])
@pytest.mark.parametrize("seed", range(8))
def test_text_columns_round_trip(command, seed, source, suffix):
    rng = np.random.default_rng(seed)
    columns = {
        f"n{j}{draw_text(rng)}z": draw_cells(rng, lambda rng: draw_text(rng) + ".")
        for j in range(3)
    }
    columns["Zip"] = [f"0{number}" for number in rng.integers(1000, 1003, ROWS)]
    numbers = make_study_columns(rng)
    numbers["age"] = [*rng.integers(20, 80, ROWS - 1).tolist(), None]
    rows = [[*columns, *numbers], *zip(*columns.values(), *numbers.values(), strict=True)]
    if source == "csv":
        with Path("in.csv").open("w", newline="", encoding="utf-8") as stream:
            dialect = {"delimiter": ",;\t|"[seed % 4], "quoting": seed // 4}
            csv.writer(stream, **dialect).writerows(rows)
    else:
        book = Workbook()
        for row in rows:
            book.active.append(row)
        book.save("in.xlsx")
    result = run_features(command, f"in.{source}", suffix, "age,zip")
    if suffix == "parquet":
        assert result.equals(pa.table(columns | numbers))
    else:
        written = [list(result), *map(list, zip(*result.values(), strict=True))]
        assert written == [["" if cell is None else str(cell) for cell in row] for row in rows]


def test_pandas_dtypes_and_index_round_trip(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(make_study_columns(rng)).rename_axis("patient")
    table["age"] = pd.array([*range(ROWS - 1), None], "Int16")
    table["arm"] = pd.Categorical(["low", "high"] * 6, ["low", "high", "none"], ordered=True)
    table.to_parquet("in.parquet")
    run_features(command, "in.parquet", "parquet")
    expected = pd.read_parquet("in.parquet").reset_index()
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").iloc[:, :-2], expected)


def test_index_and_periods_are_written_to_csv(command):
    table = pd.DataFrame(make_study_columns(np.random.default_rng(0)), index=list("abcdefghijkl"))
    months = pd.period_range("2020-01", periods=ROWS, freq="M")
    table.assign(age=range(ROWS), month=months).to_parquet("in.parquet")
    *_, month, names = run_features(command, "in.parquet", "csv").values()
    assert (month[0], names) == ("2020-01", table.index.tolist())


def test_decimal_comma_is_converted_only_in_used_columns(command):
    rows = (f"{20 + i};{i % 2};1.00{i % 10},50;3,7;-0,5\n" for i in range(ROWS))
    Path("in.csv").write_text("age;t;y;wards;other\n" + "".join(rows))
    result = run_features(command, "in.csv", "csv")
    assert [column[0] for column in result.values()] == ["20", "0", "1000.50", "3,7", "-0,5"]


def test_unused_duplicate_column_name_is_kept(command):
    Path("in.csv").write_text(
        "age,t,y,x,x\n" + "".join(f"{i},{i % 2},1{i},a,b\n" for i in range(9))
    )
    assert run_features(command, "in.csv", "parquet").to_pylist()[0]["x (column 5)"] == "b"


def test_empty_explicit_covariate_is_an_error(command):
    Path("in.csv").write_text("age,t,y,bmi\n" + "".join(f"{i},{i % 2},1,NA\n" for i in range(9)))
    error = command("features", "in.csv", *STUDY, "--covariates", "age,bmi", status=1).err
    assert "no values for 'bmi'" in error
    assert (
        "Warning: in.csv has no values"
        in command("features", "in.csv", *STUDY, "--all-but", "").err
    )
