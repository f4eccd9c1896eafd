import pandas as pd
import pyreadstat
import pytest

from nnci.exceptions import FileWarning
from nnci.io import read_table


@pytest.fixture(params=["dta", "sav"])
def read_labelled(request, tmp_path):
    """Return a function that writes one labelled column and reads it back."""

    def read_column(values, labels, kind="either"):
        path = tmp_path / f"t.{request.param}"
        write = getattr(pyreadstat, f"write_{request.param}")
        write(pd.DataFrame({"x": values}), path, variable_value_labels={"x": labels})
        return read_table(path).to_frame({"x": kind}).x.tolist()

    return read_column


@pytest.mark.parametrize(
    ("values", "labels", "kind", "expected"),
    [
        ([1, 2, 3], {1: "a", 2: "b", 3: "c"}, "either", ["a", "b", "c"]),
        ([1, 2, 3], {1: "bad", 2: "fair", 3: "good"}, "outcome", [1, 2, 3]),
        ([1, 2, 3], {1: "worst", 3: "best"}, "either", [1, 2, 3]),
        ([1, 2, 3], {1: "1", 2: "2", 3: "3 or more"}, "either", [1, 2, 3]),
        ([1, 2, 3], {1: "a"}, "labels", ["a", "2", "3"]),
        ([0, 1], {0: "usual", 1: "drug"}, "either", [0, 1]),
        ([1, 2], {1: "Yes", 2: "No"}, "outcome", ["Yes", "No"]),
        ([1, 2], {1: "Other", 2: "Other"}, "either", ["Other (1)", "Other (2)"]),
        ([79], {79: "79 or older"}, "numbers", [79]),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_value_labels_and_kind_determine_the_column_type(
    read_labelled, values, labels, kind, expected
):
    assert read_labelled(values, labels, kind) == expected


def test_declared_missing_codes_are_missing(tmp_path):
    table = pd.DataFrame({"age": [30, 99, -2], "town": ["x", "?", "y"]})
    declared = {"age": [99, {"lo": -9, "hi": -1}], "town": ["?"]}
    pyreadstat.write_sav(table, tmp_path / "t.sav", missing_ranges=declared)
    missing = read_table(tmp_path / "t.sav").to_frame().isna().to_dict("list")
    assert missing == {"age": [False, True, True], "town": [False, True, False]}

    pyreadstat.write_dta(
        pd.DataFrame({"age": [30, "a", 40]}),
        tmp_path / "t.dta",
        missing_user_values={"age": ["a"]},
        variable_value_labels={"age": {"a": "refused"}},
    )
    assert read_table(tmp_path / "t.dta").to_frame().age.fillna(-1).tolist() == [30, -1, 40]


def test_out_of_range_date_in_an_unused_column_only_warns(tmp_path):
    table = pd.DataFrame({"age": [30, 40], "day": [1, 99_999_999]})
    pyreadstat.write_dta(table, tmp_path / "t.dta", variable_format={"day": "%td"})
    with pytest.warns(FileWarning, match="date"):
        assert read_table(tmp_path / "t.dta").to_frame({"age": "either"}).age.tolist() == [30, 40]
