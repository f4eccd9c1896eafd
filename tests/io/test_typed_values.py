"""Dates, times, durations, float32 labels and text keep their values in typed formats."""

from datetime import date, datetime, time, timedelta
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from openpyxl import Workbook

from nnci.exceptions import FileFormatError, FileWarning
from nnci.inputs import CovariateEncoder
from nnci.io import read_new_rows, read_table, write_table
from nnci.io.reading import read_batches

DATE = date(2020, 3, 26)
MORNING = datetime(2020, 3, 26, 9, 30)
DAYS = (DATE - date(1960, 1, 1)).days
SECONDS = (MORNING - datetime(1960, 1, 1)).total_seconds()
SPSS_SECONDS = (MORNING - datetime(1582, 10, 14)).total_seconds()
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def read_formatted(directory, suffix, display_format, value):
    path = directory / f"t.{suffix}"
    table = pd.DataFrame({"x": [value, np.nan], "age": [30, 40]})
    WRITERS[suffix](table, path, variable_format={"x": display_format})
    return read_table(path)


@pytest.mark.parametrize(
    ("suffix", "display_format", "value", "expected"),
    [
        ("dta", "%td", -1, date(1959, 12, 31)),
        ("dta", "%tdDD/NN/CCYY", DAYS, DATE),
        ("dta", "%-dD_m_Y", DAYS, DATE),
        ("dta", "%td", DAYS + 0.5, datetime(2020, 3, 26, 12)),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 1000 * SECONDS + 1, MORNING.replace(microsecond=1000)),
        ("dta", "%tC", 1000 * (SECONDS + 27), MORNING),
        ("dta", "%tcHH:MM", 34_200_000, time(9, 30)),
        ("dta", "%tcHH:MM", 1000 * SECONDS, MORNING),
        ("dta", "%tw", 60 * 52 + 1, date(2020, 1, 8)),
        ("dta", "%tm", 60 * 12 + 2, date(2020, 3, 1)),
        ("dta", "%tq", -1, date(1959, 10, 1)),
        ("dta", "%th", 121, date(2020, 7, 1)),
        ("dta", "%ty", 2020, 2020),
        ("sav", "EDATE10", SPSS_SECONDS - 34_200, DATE),
        ("sav", "MOYR8", SPSS_SECONDS - 34_200, DATE),
        ("sav", "DATETIME23.2", SPSS_SECONDS + 0.25, MORNING.replace(microsecond=250_000)),
        ("sav", "TIME8", 34_200, time(9, 30)),
        ("sav", "TIME8", 108_000, timedelta(hours=30)),
        ("sav", "DTIME11", 619_200, timedelta(days=7, hours=4)),
        ("sav", "DTIME11", -60, timedelta(minutes=-1)),
        ("xpt", "DDMMYYS10.", DAYS, DATE),
        ("xpt", "WORDDATE18.", DAYS, DATE),
        ("xpt", "E8601DT19.", SECONDS, MORNING),
        ("xpt", "TIME8.", 108_000, timedelta(hours=30)),
        ("xpt", "DOLLAR8.2", 5, 5),
    ],
)
def test_display_format_determines_the_value(tmp_path, suffix, display_format, value, expected):
    table = read_formatted(tmp_path, suffix, display_format, value)
    assert table.to_arrow()["x"].to_pylist() == [expected, None]


def test_stata_period_is_used_as_its_count(tmp_path):
    assert read_formatted(tmp_path, "dta", "%tm", 722).to_frame().x[0] == 722


@pytest.mark.parametrize("value", [99_999_999, 3_000_000, 1e30])
def test_out_of_range_date_affects_only_its_column(tmp_path, value):
    table = pd.DataFrame({"invalid": [1, value], "valid": [DAYS, DAYS]})
    pyreadstat.write_dta(table, tmp_path / "t.dta", variable_format=dict.fromkeys(table, "%td"))
    with pytest.warns(FileWarning, match="'invalid' has a date"):
        columns = read_table(tmp_path / "t.dta").to_arrow().to_pydict()
    assert columns == {"invalid": [1, value], "valid": [DATE, DATE]}


@pytest.mark.parametrize("suffix", ["sav", "parquet", "xlsx"])
def test_duration_is_used_as_seconds_and_copied_in_full(tmp_path, suffix):
    path, durations = tmp_path / f"t.{suffix}", [timedelta(hours=4), timedelta(days=7, hours=4)]
    if suffix == "sav":
        table = pd.DataFrame({"wait": [14_400, 619_200]})
        pyreadstat.write_sav(table, path, variable_format={"wait": "DTIME11"})
    elif suffix == "parquet":
        pq.write_table(pa.table({"wait": durations}), path)
    else:
        workbook = Workbook()
        for cell in ["wait", *durations]:
            workbook.active.append([cell])
        workbook.save(path)
    table = read_table(path)
    assert table.to_frame().wait.tolist() == [14_400, 619_200]
    write_table(table, {}, tmp_path / "out.csv")
    assert pd.to_timedelta(pd.read_csv(tmp_path / "out.csv").wait).tolist() == durations


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    "timestamps",
    [pa.array([MORNING, datetime(9999, 12, 31), None]), pa.array([1], pa.timestamp("ns"))],
    ids=["year 9999", "nanoseconds"],
)
def test_int96_timestamps_keep_their_values(tmp_path, timestamps, whole):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"end": timestamps}), path, use_deprecated_int96_timestamps=True)
    (table,) = read_batches(path, whole=whole)
    assert table.to_arrow()["end"].combine_chunks().equals(timestamps)


def test_json_and_uuid_columns_are_text(tmp_path):
    identifier = UUID(int=7)
    columns = {"tag": pa.array(["[1]"], pa.json_()), "id": pa.array([identifier.bytes], pa.uuid())}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.to_frame().values.tolist() == [["[1]", str(identifier)]]
    write_table(table, {}, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == f"tag,id\n[1],{identifier}\n"


@pytest.mark.parametrize("kind", ["labels", "treatment"])
def test_float32_labels_equal_their_decimal_text(tmp_path, kind):
    pd.DataFrame({"dose": np.float32([0.1, 250.1, 123_456_792])}).to_stata(tmp_path / "t.dta")
    doses = read_table(tmp_path / "t.dta").to_frame({"dose": kind}).dose
    assert doses.tolist() == [0.1, 250.1, 123_456_792]


@pytest.mark.parametrize("training_dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("error")
def test_float32_categories_match_either_training_precision(tmp_path, training_dtype):
    codes = np.array([0.1, 0.2, 0.3] * 4)
    training = pd.DataFrame({"code": pd.Categorical(codes.astype(training_dtype))})
    encoder = CovariateEncoder().fit(training)
    pq.write_table(pa.table({"code": codes.astype(np.float32)}), tmp_path / "t.parquet")
    ((_, X),) = read_new_rows(tmp_path / "t.parquet", encoder, None)
    assert np.array_equal(encoder.transform(X), encoder.transform(training))


@pytest.fixture
def write_old_stata(tmp_path):
    """Return a writer of a Stata 10 file, which has no encoding field, with the given text."""

    def write_file(text, encoding):
        raw_text = text.encode(encoding).decode("latin-1")
        table = pd.DataFrame({"age": [30], "town": [raw_text], "site": pd.Categorical([raw_text])})
        table.to_stata(tmp_path / "t.dta", version=114, write_index=False)
        return tmp_path / "t.dta"

    return write_file


@pytest.mark.parametrize(
    ("stored", "declared"), [("UTF-8", "UTF-8"), ("latin-1", "latin-1"), ("cp1252", None)]
)
def test_stata_text_is_decoded_with_any_python_codec(write_old_stata, stored, declared):
    table = read_table(write_old_stata("Ávila", stored), encoding=declared)
    assert table.to_frame({"town": "labels", "site": "labels"}).values.tolist() == [["Ávila"] * 2]


def test_undecodable_stata_text_raises_only_if_used(write_old_stata):
    table = read_table(write_old_stata("Ávila", "utf-8"))
    assert table.to_frame({"age": "numbers"}).age.tolist() == [30]
    with pytest.raises(FileFormatError, match=r"'town'.*--encoding"):
        table.to_frame({"town": "labels"})
