import csv
import warnings
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from nnci.exceptions import AmbiguousDataError, FileFormatError, FileWarning, SizeLimitError
from nnci.inputs import CovariateEncoder
from nnci.io import limits, read_table

CLEAN = "id,income,bmi,region\n007,950,21.5,Zürich\n008,1200,,NA\n009,35000,-0.25,north\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
TABLE = pd.DataFrame(
    {
        "id": ["007", "008", "009"],
        "income": [950, 1200, 35000],
        "bmi": [21.5, np.nan, -0.25],
        "region": ["Zürich", "NA", "north"],
    }
)
TEXT_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": COMMAS,
    "quoted decimal commas": CLEAN.replace("21.5", '"21,5"').replace("-0.25", '"-0,25"'),
    "thousands points": COMMAS.replace("1200", "1.200").replace("35000", "35.000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("35000", '"35,000"'),
    "thousands spaces": COMMAS.replace("35000", "35\u00a0000"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "titles": 'Visits, 2020\n\n"Two\nlines",,,\n' + CLEAN,
    "separator line": "sep=;\n" + COMMAS,
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace(",north", ', "north" ').replace(",950", ', "950"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,"),
}


def read_frame(directory, content, name="table.csv", **options):
    if content is not None:
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(directory / name, **options)
    return table.to_frame({name: "labels" if name == "id" else "either" for name in table.names})


def assert_clean(table):
    pd.testing.assert_frame_equal(table, TABLE, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("expected", [(), ("bmi", "income")])
@pytest.mark.parametrize("content", TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)
def test_text_variants_read_as_the_clean_table(tmp_path, content, expected):
    assert_clean(read_frame(tmp_path, content, expected=expected))


def test_expected_names_find_the_header_in_any_case(tmp_path):
    content = "who,money,body,place\n" + CLEAN.replace("bmi", "BMI")
    assert_clean(read_frame(tmp_path, content, expected=["bmi"]))


def test_typed_formats_read_as_the_clean_table(tmp_path):
    TABLE.set_index("id").to_parquet(tmp_path / "t.parquet")
    TABLE.to_stata(tmp_path / "t.dta", write_index=False, version=118)
    TABLE.to_excel(tmp_path / "t.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    pyreadstat.write_sav(TABLE, tmp_path / "t.sav")
    pyreadstat.write_xport(TABLE, tmp_path / "t.xpt")
    TABLE.to_stata(tmp_path / "t.dta.gz", write_index=False, version=118)
    for name in ("t.parquet", "t.dta", "t.XLSX", "t.sav", "t.xpt", "t.dta.gz"):
        assert_clean(read_frame(tmp_path, None, name))


@pytest.mark.parametrize("suffix", ["gz", "GZ", "bz2", "xz", "zst", "Zip", "tar", "TAR.GZ"])
def test_compression_suffixes_are_case_insensitive(tmp_path, suffix):
    if suffix == "zst":  # pandas would need the zstandard package.
        (tmp_path / "t.CSV.zst").write_bytes(zstd.compress(TABLE.to_csv(index=False).encode()))
    else:
        TABLE.to_csv(tmp_path / f"t.CSV.{suffix}", index=False)
    assert (tmp_path / f"t.CSV.{suffix}").read_bytes()[:3] != b"id,"
    assert_clean(read_frame(tmp_path, None, f"t.CSV.{suffix}"))


@pytest.mark.parametrize(
    "cell",
    ["a, b, c\nd, e, f", 'say "hi" , "bye"', "x\r\n\r\ny", "long, " * 400_000, "a, "],
    ids=["two lines", "quotes", "empty line", "long", "padded closing quote"],
)
@pytest.mark.parametrize("padding", ["", " "])
@pytest.mark.filterwarnings("error")
def test_valid_quoted_cells_are_read_frame(tmp_path, cell, padding):
    limit, quoted = csv.field_size_limit(), cell.replace('"', '""')
    content = f'a,note,b\n1,{padding}"{quoted}",2\n3,5" pipe,4\n'
    assert read_frame(tmp_path, content).values.tolist() == [
        [1, cell.strip(), 2],
        [3, '5" pipe', 4],
    ]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('a,b\n1,x\n2,"y\n3,z\n', 3),
        ('a,b\n1,"x\n2,"y"\n3,z\n', 2),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', 2),
        ('Title\nb,a\nw,0\n"x,1\ny,2\n', 4),
        ('a,b\n"1,"0,"x\n2,y\n', 2),
        ('a,"b\n1,"x"\n2,y\n', 1),
        ("a,b\n" + "1,x\n" * 1000 + '2,"y\n3, "z"\n', 1002),
    ],
)
def test_unclosed_quote_raises_with_its_line_number(tmp_path, content, line):
    with pytest.raises(FileFormatError, match=f"quote isn't closed .* line {line:,}\\."):
        read_frame(tmp_path, content, expected=["a"])


def test_partially_quoted_cell_keeps_its_quotes(tmp_path):
    assert read_frame(tmp_path, 'a\tb\n1\t"big" pipe\n2\t"x"\n').b.tolist() == ['"big" pipe', "x"]


def test_ditto_marks_that_merge_rows_warn(tmp_path):
    with pytest.warns(FileWarning, match="'b'.*looks like several rows"):
        read_frame(tmp_path, 'a,b,c\n1,x,1\n2,",2\n3,",3\n')


@pytest.mark.parametrize("separator", ",;\t|")
def test_three_decimals_with_an_integer_are_ambiguous(tmp_path, separator):
    with pytest.raises(AmbiguousDataError, match=r"'1\.925' in column 'y'.*--decimal"):
        read_frame(tmp_path, "t,y\n0,1.925\n1,850\n".replace(",", separator))


def test_three_decimals_in_every_cell_warn(tmp_path):
    with pytest.warns(FileWarning, match="--decimal"):
        assert read_frame(tmp_path, "t,y\n0,1.925\n1,2.100\n").y.tolist() == [1.925, 2.1]


def test_decimal_mark_inference_ignores_unused_columns(tmp_path):
    (tmp_path / "t.csv").write_text("y;z;wards;x;x\n1.5;1.925;3,7;1,200;\n2;850;1,2;5;\n")
    table = read_table(tmp_path / "t.csv")
    assert table.to_frame({"y": "either"}).y.tolist() == [1.5, 2]
    with pytest.raises(AmbiguousDataError, match="--decimal"):
        table.to_frame({"z": "either"})


def test_decimal_mark_inference_ignores_mostly_text_columns(tmp_path):
    with pytest.raises(AmbiguousDataError, match="--decimal"):
        read_frame(tmp_path, "y;wards\n1.925;3,7\n850;none\n2;all\n")


@pytest.mark.parametrize("other", ["ZÜRICH", "Zürich.", "Zu\u0308rich", "\uff3aürich"])
def test_category_with_two_spellings_warns(tmp_path, other):
    table = read_frame(tmp_path, f"a,town\n1,Zürich\n2,Bern\n3,{other}\n")
    with pytest.warns(UserWarning, match="'town'.*'Zürich'.*different categories"):
        CovariateEncoder().fit(table)


def test_na_is_not_missing_in_a_label_column(tmp_path):
    assert read_frame(tmp_path, "id,x\nNA,NA\n1,1\n").fillna(-1).values.tolist() == [
        ["NA", -1],
        ["1", 1],
    ]


def test_parquet_categorical_of_integers_stays_categorical(tmp_path):
    pd.DataFrame({"site": pd.Categorical([10, 2, 3, None])}).to_parquet(tmp_path / "pandas.pq")
    site = pa.array([10, 2, 3, None]).dictionary_encode()
    pq.write_table(pa.table({"site": site}), tmp_path / "arrow.pq")
    for name in ("pandas.pq", "arrow.pq"):
        encoder = CovariateEncoder().fit(read_frame(tmp_path, None, name))
        assert encoder.categories == {"site": ["10", "2", "3"]}


def test_long_identifiers_with_nulls_stay_distinct(tmp_path):
    pq.write_table(pa.table({"id": [2**60, 2**60 + 1, None]}), tmp_path / "t.parquet")
    assert read_frame(tmp_path, None, "t.parquet").id.nunique() == 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("row_offset", [0, 5000])
def test_non_utf8_text_requires_the_encoding_option(tmp_path, encoding, row_offset):
    content = CLEAN.replace("\n", "\n" + "1,2,3,x\n" * row_offset, 1).encode(encoding)
    with pytest.raises(FileFormatError, match="--encoding"):
        read_frame(tmp_path, content)
    assert_clean(read_frame(tmp_path, content, encoding=encoding).tail(3).reset_index(drop=True))


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
@pytest.mark.parametrize("row_offset", [0, 1000])
def test_ambiguous_numbers_require_the_decimal_option(tmp_path, mark, other, row_offset):
    content = "a;b\n" + "5;5\n" * row_offset + f"1{mark}200;1\n950;2\n"
    with pytest.raises(AmbiguousDataError, match=f"'1{mark}200'.*--decimal"):
        read_frame(tmp_path, content)
    assert read_frame(tmp_path, content, decimal=mark).a.tolist()[-2:] == [1.2, 950]
    assert read_frame(tmp_path, content, decimal=other).a.tolist()[-2:] == [1200, 950]
    assert read_frame(tmp_path, content + f"0{mark}5;3").a.tolist()[-3:] == [1.2, 950, 0.5]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "no table"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,b\n1,x\0y\n", "t.csv", "NUL character"),
        (CLEAN + "010,5", "t.csv", "4 columns, but this row has 2: '010,5'"),
        (CLEAN + "010,5,1,5,x\n", "t.csv", "this row has 5"),
        (
            CLEAN.replace("NA", '"NA'),
            "t.csv",
            "quote isn't closed in the row that starts on line 3",
        ),
        ("a;b\n" + "1,5;2\n" * 600 + "1.5;2\n", "t.csv", "'a' has both '1.5' and '1,5'"),
        ("a;b\n" + "1,5;2\n" * 1600 + "1.5;2\n", "t.csv", "comma, but column 'a' has '1.5'"),
        (CLEAN, "t.xlsx", "Can't read t.xlsx"),
        (CLEAN, "t.parquet", "Can't read t.parquet"),
        (CLEAN, "t.dta", "Can't read t.dta"),
        (CLEAN, "t.sav", "Can't read t.sav"),
        (CLEAN, "t.sas7bdat", "Can't read t.sas7bdat"),
        (CLEAN, "t.csv.gz", "Can't read t.csv.gz"),
        (CLEAN, "t.xls", "Save it as"),
    ],
)
def test_malformed_file_raises_with_its_cause(tmp_path, content, name, message):
    with pytest.raises(FileFormatError, match=message):
        read_frame(tmp_path, content, name)


def test_non_numeric_cell_in_the_last_row_raises(tmp_path):
    table = read_frame(tmp_path, "a,b\n" + "1.25,2\n3.5,4\n" * 100_000 + "oops,2\n")
    with pytest.raises(ValueError, match=r"'a' looks numeric.*'oops'.*row 200,001"):
        CovariateEncoder().fit(table)


def test_floats_round_trip_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=(500, 2)) * [1e-9, 1e9]
    content = "a,b\n" + "".join(f"{a!r},{b!r}\n" for a, b in values.tolist())
    assert np.array_equal(read_frame(tmp_path, content), values)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.dta"])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_FILE_COLUMNS"])
def test_file_over_a_size_limit_raises(tmp_path, monkeypatch, name, limit):
    TABLE.to_csv(tmp_path / "t.csv")
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_stata(tmp_path / "t.dta")
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(SizeLimitError, match=r"limit.*Save only"):
        read_frame(tmp_path, None, name)


@pytest.mark.parametrize("name", ["t.csv.zip", "t.xlsx"])
def test_archive_over_the_compression_ratio_raises(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MIN_RATIO_CHECK_BYTES", 10**6)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", "0,0\n" * 10**6)
    with pytest.raises(SizeLimitError, match="decompresses to over 1 MB"):
        read_frame(tmp_path, None, name)


def test_repeated_text_in_parquet_counts_at_its_full_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**5)
    pq.write_table(pa.table({"note": ["x" * 1000] * 1000}), tmp_path / "t.parquet")
    with pytest.raises(SizeLimitError, match="limit"):
        read_table(tmp_path / "t.parquet")


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_random_quoted_cells_round_trip_with_padding(tmp_path, separator, line_ending):
    rng = np.random.default_rng(0)
    characters = ["x", " ", '"', "\n", "\r", separator]
    cells = [["".join(rng.choice(characters, 6)) for _ in range(2)] for _ in range(300)]

    def quote_cell(cell):
        return " " * rng.integers(3) + '"' + cell.replace('"', '""') + '"'

    lines = [separator.join([*map(quote_cell, row), "1"]) for row in cells]
    path = tmp_path / "t.csv"
    path.write_bytes(line_ending.join([separator.join("abc"), *lines]).encode())
    with warnings.catch_warnings(action="ignore", category=FileWarning):
        rows = read_table(path, expected=["a", "b"]).to_arrow().to_pylist()
    assert [[row["a"], row["b"]] for row in rows] == cells
