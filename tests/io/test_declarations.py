"""Ambiguous decimal marks and labelled missing-value codes must be declared."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnci.exceptions import AmbiguousDataError, FileFormatError, FileWarning, MissingValueCodeError
from nnci.inputs import CovariateEncoder
from nnci.io import read_design, read_new_rows, read_study, read_table

ROW_COUNT = 200
AGES = list(range(18, 100))
AGREEMENT = {1: "disagree", 2: "neutral", 3: "agree"}
OPTIONS = {"treatment": "t", "outcome": "y", "covariates": ["x"], "drop_missing": False}
OPTIONS |= dict.fromkeys(["treated", "control", "all_but", "categorical"])


def read_for_fit(path, **options):
    return read_study(path, groups=None, **OPTIONS | options)


def read_for_match(path, **options):
    return read_design(path, exact=None, propensity=None, id_column=None, **OPTIONS | options)


def make_table(**columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.integers(50, 150, ROW_COUNT) for name in ("x", "y")})
    return table.assign(t=np.arange(ROW_COUNT) % 2, **columns)


def write_three_decimals(tmp_path, name, separator, **columns):
    values = np.random.default_rng(1).integers(2_000, 9_000, ROW_COUNT) / 1_000
    table = make_table(**{name: values}, **columns)
    table.to_csv(tmp_path / "t.csv", sep=separator, float_format="%.3f", index=False)
    return tmp_path / "t.csv", values


@pytest.fixture(params=["dta", "sav"])
def write_labelled(request, tmp_path):
    def write_file(table, **labels):
        path = tmp_path / f"t.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(table, path, variable_value_labels=labels)
        return path

    return write_file


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("read_file", [read_for_fit, read_for_match])
def test_three_decimal_outcome_requires_a_decimal_mark(tmp_path, read_file, separator):
    path, values = write_three_decimals(tmp_path, "y", separator)
    with pytest.raises(AmbiguousDataError, match=r"'y'.*--decimal \..*--decimal ,"):
        read_file(path)
    assert_allclose(read_file(path, decimal=".").y, values)
    assert_allclose(read_file(path, decimal=",").y, 1_000 * values)


@pytest.mark.parametrize(
    ("name", "options"), [("n", {"frequency": "n"}), ("x", {"cost_names": ["x"]})]
)
def test_three_decimal_frequency_or_cost_requires_a_decimal_mark(tmp_path, name, options):
    path, _ = write_three_decimals(tmp_path, name, "\t")
    with pytest.raises(AmbiguousDataError, match=f"'{name}'.*--decimal"):
        read_for_fit(path, **options)


@pytest.mark.parametrize(("name", "separator"), [("y", ","), ("x", "\t")])
def test_three_decimal_covariate_or_comma_separated_outcome_is_accepted(tmp_path, name, separator):
    path, values = write_three_decimals(tmp_path, name, separator)
    with pytest.warns(FileWarning, match="--decimal"):
        study = read_for_fit(path)
    assert_allclose(study.X.assign(y=study.y)[name], values)


@pytest.mark.filterwarnings("error::nnci.exceptions.FileWarning")
def test_covariate_determines_the_decimal_mark_of_the_outcome(tmp_path):
    path, values = write_three_decimals(tmp_path, "y", "\t", x=np.linspace(0, 1, ROW_COUNT))
    assert_allclose(read_for_fit(path).y, values)


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        (AGES, {99: "Refused"}, [99]),
        (AGES, {98: "98. weiss nicht", 99: "99. verweigert"}, [98, 99]),
        ([-1, 0, 1, 2, 3], {-1: "sans objet"}, [-1]),
        ([0, 20, 35], {0: "Not applicable"}, [0]),
        ([1, 2, 3, 4], AGREEMENT | {4: "Don't know"}, [4]),
        ([1, 2, 3, 9] * 9, AGREEMENT | {9: "keine Angabe"}, [9]),
        ([*AGES, 999], {99: "99+", 999: "ukjent"}, [999]),
        (AGES, {99: "99 or older"}, []),
        ([18, 40, 71, 99], {99: "99+"}, []),
        ([10, 250, 999_999], {999_999: "Top-coded"}, []),
        ([30, 40, 50], {99: "Refused"}, []),
        (range(1, 10), {1: "not at all", 9: "extremely"}, []),
        (range(1, 10), dict(zip(range(1, 10), "abcdefghi", strict=True)), []),
        (range(-2, 3), dict(zip(range(-2, 3), "abcde", strict=True)), []),
        ([1, 2, 3], AGREEMENT | {2: "Don't know"}, []),
        ([1, 2], {1: "Accepted", 2: "Refused"}, []),
        ([0, 1, 2], {0: "No response", 1: "Partial", 2: "Complete"}, []),
        ([0, 1, 2, 5], {0: "No missing teeth"}, []),
    ],
)
def test_labels_distinguish_missing_codes_from_top_codes_and_scales(
    write_labelled, values, labels, expected
):
    table = read_table(write_labelled(pd.DataFrame({"y": values}), y=labels))
    table.to_frame({"y": "outcome"})
    assert list(table.find_labelled_missing_codes("y")) == expected


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("read_file", [read_for_fit, read_for_match])
def test_labelled_code_within_the_range_must_be_declared(write_labelled, read_file, name):
    table = make_table()
    table.loc[:9, name] = 99
    path = write_labelled(table, **{name: {99: "Refused"}})
    remedies = f"'Refused'.*--na-values {name}=99.*--na-values {name}=\\."
    for na_values in (None, ["-99"], ["y=" if name == "x" else "x="]):
        with pytest.raises(MissingValueCodeError, match=remedies) as error_info:
            read_file(path, na_values=na_values)
        assert error_info.value.column == name
    for declaration in (f"{name}=99", "99", f"{name}=", ""):
        read_file(path, na_values=[declaration])


def test_declaration_determines_whether_a_labelled_outcome_is_missing(write_labelled):
    table = make_table()
    table.loc[:9, "y"] = 99
    path = write_labelled(table, y={99: "Refused"})
    assert_array_equal(np.isnan(read_for_fit(path, na_values=["y=99"]).data.y), table.y == 99)
    assert_array_equal(read_for_fit(path, na_values=["y="]).data.y, table.y)


def test_labelled_code_in_a_categorical_covariate_is_accepted(write_labelled):
    path = write_labelled(make_table(x=np.resize([1, 2, 9], ROW_COUNT)), x={9: "Refused"})
    assert set(read_for_fit(path, categorical=["x"]).X.x) == {"1", "2", "Refused"}


def test_boolean_outcome_with_a_labelled_code_is_one_for_yes(write_labelled):
    path = write_labelled(pd.DataFrame({"y": [1, 2, 9]}), y={1: "Yes", 2: "No", 9: "Refused"})
    assert read_table(path).to_frame({"y": "outcome"}).y.tolist() == [1, 0, 9]
    path = write_labelled(pd.DataFrame({"y": [1, 2, 0]}), y={1: "Yes", 2: "No", 0: "Refused"})
    with pytest.raises(FileFormatError, match=r"'y'.*0 is labelled 'Refused'"):
        read_table(path).to_frame({"y": "outcome"})


def test_labelled_code_in_the_weights_warns(write_labelled):
    path = write_labelled(make_table(w=np.resize([90, 99, 110], ROW_COUNT)), w={99: "Unknown"})
    with pytest.warns(FileWarning, match="'w', 99 is labelled 'Unknown'"):
        read_for_fit(path, weights="w")


@pytest.mark.filterwarnings("error::nnci.exceptions.FileWarning")
def test_labelled_code_in_new_rows_warns_unless_the_model_declares_it(write_labelled):
    table = pd.DataFrame({"x": AGES})
    path = write_labelled(table, x={99: "Refused"})
    list(read_new_rows(path, CovariateEncoder().fit(table, na_values={"x": [99]}), None))
    with pytest.warns(FileWarning, match="'x', 99 is labelled 'Refused'"):
        list(read_new_rows(path, CovariateEncoder().fit(table), None))
