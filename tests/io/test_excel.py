import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from nnci.exceptions import (
    AmbiguousDataError,
    FileFormatError,
    FileWarning,
    InputError,
    SizeLimitError,
)
from nnci.io import read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.xlsx"


def save_worksheet(path, *rows, merge=(), edits=()):
    """Save a worksheet, applying ``edits`` to its XML to emulate other programs' output."""
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merge:
        workbook.active.merge_cells(cells)
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).replace(b" />", b"/>") for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            for old, new in edits:
                content = content.replace(old, new)
            archive.writestr(name, content)
    return path


def read_values(path, name, **options):
    return read_table(path, **options).to_frame({name: "either"})[name].fillna(-1).tolist()


def test_numeric_cells_ignore_the_decimal_mark(path):
    save_worksheet(path, ["a", "b"], [3.125, 3.125], [850, "1.200"], [2.875, "0,5"])
    assert read_values(path, "a", decimal=",") == [3.125, 850, 2.875]
    assert read_values(path, "b") == [3.125, 1200, 0.5]


def test_integer_cell_makes_three_decimal_text_ambiguous(path):
    with pytest.raises(AmbiguousDataError, match=r"'1\.925'.*--decimal"):
        read_values(save_worksheet(path, ["a", "b"], [1, "1.925"], [2, 850]), "b")


def test_error_cell_raises_only_in_a_used_column(path):
    save_worksheet(path, ["a", "site", "c"], [1, "north", "x"], ["#N/A", "#REF!", "#N/A"])
    assert read_values(path, "a") == [1, -1]
    assert read_table(path).to_frame({"c": "labels"}).c.isna().tolist() == [False, True]
    with pytest.raises(FileFormatError, match=r"'site'.*#REF! in row 3"):
        read_values(path, "site")
    with pytest.warns(FileWarning, match="'site' is copied"):
        assert read_table(path).to_arrow()["site"].to_pylist() == ["north", "#REF!"]


def test_merged_cells_raise_only_in_a_used_column(path):
    save_worksheet(path, ["Title"], ["site", "a"], ["x", 1], [None, 2], merge=["A1:B1", "A3:A4"])
    assert read_values(path, "a") == [1, 2]
    with pytest.raises(FileFormatError, match=r"'site'.*merged cells in rows 3 to 4"):
        read_values(path, "site")


@pytest.mark.parametrize("saved", [b"<v/>", b"", b"<v>0</v>"])
def test_uncached_formula_raises_with_its_cell_reference(path, saved):
    edits = [(b"<v></v>", b"<v/>"), (b"<v/>", saved)]
    save_worksheet(path, [], [None, "a", "bmi"], [None, 1, 5], [None, 2, "=B4/2"], edits=edits)
    assert read_values(path, "a") == [1, 2]
    with pytest.raises(FileFormatError, match=r"'bmi'.*no saved value, in cell C4"):
        read_values(path, "bmi")


def test_cached_formula_values_include_zero_and_empty_text(path):
    edits = [
        (b"<v></v>", b"<v/>"),
        (b"<f>1-1</f><v/>", b"<f>1-1</f><v>0</v>"),
        (b'><f>""</f>', b' t="str"><f>""</f>'),
        (b' fullCalcOnLoad="1"', b""),
    ]
    assert read_values(
        save_worksheet(path, ["a", "b"], [1, "=1-1"], [2, '=""'], edits=edits), "b"
    ) == [0, -1]


def test_timestamp_column_with_midnight_keeps_its_times(path):
    times = [datetime(2020, 1, 1), datetime(2020, 1, 2, 9, 30)]
    save_worksheet(path, ["a", "when"], *([1, time] for time in times))
    assert read_table(path).to_arrow()["when"].to_pylist() == times


def test_worksheet_over_the_cell_limit_raises_before_allocation(path):
    workbook = Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "a"
    workbook.save(path)
    with pytest.raises(SizeLimitError, match="extends to cell XFD1048576"):
        read_table(path)


def test_worksheet_is_selected_by_expected_columns(path):
    workbook = Workbook()
    workbook.active.append(["Notes"])
    for title, row in (("2019", [1, 2]), ("2020", [3, 4])):
        worksheet = workbook.create_sheet(title)
        worksheet.append(["a", f"b{title}"])
        worksheet.append(row)
    workbook.save(path)
    assert read_values(path, "a", expected=["b2020"]) == [3]
    assert read_values(path, "a", sheet="2019") == [1]
    with pytest.raises(InputError, match=r"'2019', '2020'.*--sheet"):
        read_table(path, expected=["a"])
