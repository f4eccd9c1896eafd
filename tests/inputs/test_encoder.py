import datetime
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from nnci.exceptions import CovariateShiftWarning, InputError
from nnci.inputs import MAX_CATEGORIES, MAX_COLUMNS, CovariateEncoder

CELLS = {
    "age": [30.0, None, 50.0, 41.0, 62.0],
    "region": ["north", "south", " north ", "east", None],
    "smoker": [True, False, False, None, False],
    "sex": ["m", "f", "m", "m", "f"],
    "coded": [1, 2, 2, 1, 2],
    "constant": [7, 7, 7, 7, 7],
}
ENCODED = {
    "age": [30, 41, 50, 41, 62],
    "age missing": [0, 1, 0, 0, 0],
    "region=east": [0, 0, 0, 1, 0],
    "region=north": [1, 0, 1, 0, 0],
    "region=south": [0, 1, 0, 0, 0],
    "region missing": [0, 0, 0, 0, 1],
    "smoker": [1, 0, 0, 0, 0],
    "smoker missing": [0, 0, 0, 1, 0],
    "sex=f": [0, 1, 0, 0, 1],
    "coded": [0, 1, 1, 0, 1],
}
EXPECTED = np.array(list(ENCODED.values()), float).T
TABLES = {
    "pandas": pd.DataFrame,
    "objects": lambda cells: pd.DataFrame(cells, dtype=object),
    "nullable": lambda cells: pd.DataFrame(cells).convert_dtypes(),
    "arrow-backed": lambda cells: pd.DataFrame(cells).convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda cells: pd.DataFrame(cells).astype({"region": "category"}),
    "polars": pl.DataFrame,
    "polars categorical": lambda cells: pl.DataFrame(cells).cast({"region": pl.Categorical}),
    "lazy": pl.LazyFrame,
    "arrow": lambda cells: pl.DataFrame(cells).to_arrow(),
    "dict": dict,
    "rows": lambda cells: list(zip(*cells.values(), strict=True)),
}


def encode_table(X):
    return CovariateEncoder().fit(X).transform(X)


@pytest.mark.parametrize("make_table", TABLES.values(), ids=TABLES)
def test_encoding_is_independent_of_table_type_and_batch_size(make_table):
    encoder = CovariateEncoder().fit(make_table(CELLS))
    assert_array_equal(encoder.transform(make_table(CELLS)), EXPECTED)
    many = make_table({name: cells * 3000 for name, cells in CELLS.items()})
    assert_array_equal(encoder.transform(many), np.tile(EXPECTED, (3000, 1)))
    for i in range(4):
        one = make_table({name: cells[i : i + 1] for name, cells in CELLS.items()})
        assert_array_equal(encoder.transform(one), EXPECTED[i : i + 1])


def test_attributes_describe_encoded_columns():
    encoder = CovariateEncoder().fit(pd.DataFrame(CELLS))
    assert encoder.names == list(ENCODED)
    assert encoder.continuous_mask.tolist() == [True] + [False] * 9
    assert encoder.source_indices.tolist() == [0, 0, 1, 1, 1, 1, 2, 2, 3, 4]
    assert encoder.source_names == list(CELLS)
    assert encoder.names_with_missing == ["age", "region", "smoker"]


def test_json_and_pickle_round_trips_preserve_encoding():
    encoder = CovariateEncoder().fit(pd.DataFrame(CELLS))
    state = json.loads(json.dumps(encoder.to_json(), allow_nan=False))
    for copy in (CovariateEncoder.from_json(state), pickle.loads(pickle.dumps(encoder))):
        assert_array_equal(copy.transform(pl.DataFrame(CELLS)), EXPECTED)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, object])
def test_numeric_arrays_are_copied_unchanged(dtype):
    X = np.asfortranarray(np.random.default_rng(0).integers(0, 200, (50, 3)).astype(dtype))
    X.flags.writeable = False
    encoded = encode_table(X)
    assert encoded.dtype == np.float64 and encoded.flags.c_contiguous
    assert_array_equal(encoded, X)


def test_masked_cells_are_missing():
    X = np.ma.masked_equal([[1], [2], [-9], [4]], -9)
    assert_array_equal(encode_table(X), [[1, 0], [2, 0], [2, 1], [4, 0]])


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(CELLS)
    encoder = CovariateEncoder().fit(frame)
    shuffled = frame.iloc[:, ::-1].assign(when=pd.Timestamp("2020-01-01"))
    assert_array_equal(encoder.transform(shuffled), EXPECTED)
    assert encoder.transform(frame[:0]).shape == (0, 10)
    with pytest.raises(InputError, match=r"no column 'region'\. Did you mean 'Regoin'"):
        encoder.transform(frame.rename(columns={"region": "Regoin"}))
    with pytest.raises(InputError, match="more than one column named 'age'"):
        encoder.transform(pd.concat([frame, frame.age], axis=1))
    with pytest.raises(InputError, match="X has 2 features"):
        encoder.transform(np.ones((1, 2)))


def test_unseen_category_warns_and_encodes_as_zeros():
    encoder = CovariateEncoder().fit(pd.DataFrame(CELLS))
    new = pd.DataFrame(CELLS)[:2].assign(region="west", coded=[np.nan, 2])
    with pytest.warns(
        CovariateShiftWarning, match="'region' has categories unseen in training: 'west'"
    ):
        encoded = pd.DataFrame(encoder.transform(new), columns=encoder.names)
    assert not encoded.filter(like="region").any(axis=None)
    assert encoded.coded.tolist() == [1, 1]


def test_numeric_categories_match_across_dtypes():
    encoder = CovariateEncoder().fit(pd.DataFrame({"site": pd.Categorical([1, 2, 10, 2])}))
    for value in (10, 10.0, "10", "10.0"):
        assert encoder.transform(pd.DataFrame({"site": [value]})).tolist() == [[0, 1, 0]]


def test_numeric_strings_are_parsed():
    X = pd.DataFrame({"x": [" 1.5", "2e1", "NA", "-3", Decimal("0.25")]})
    assert_array_equal(encode_table(X), [[1.5, 0], [20, 0], [0.25, 1], [-3, 0], [0.25, 0]])


@pytest.mark.parametrize("invalid_cell", ["unknown", "?", "<5", "12,5", "1_0", "no", "#DIV/0!"])
@pytest.mark.parametrize("distinct_count", [3, 40])
@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame])
def test_non_numeric_cell_in_numeric_column_raises(invalid_cell, distinct_count, make_table):
    cells = [str(i % distinct_count) for i in range(120)]
    encoder = CovariateEncoder().fit(make_table({"dose": cells}))
    cells[7] = invalid_cell
    for step in (CovariateEncoder().fit, encoder.transform):
        with pytest.raises(InputError, match=r"'dose'.*1 cell is not.*data row 8") as error:
            step(make_table({"dose": cells}))
        assert invalid_cell in str(error.value)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,5", "2,5", "3,5"],
        ["$1,200", "$900", "$50"],
        ["5%", "10%", "15%"],
        [f"{i} kg" for i in range(20)],
        ["unknown"] * 50 + [1.5, 2.5, 3.5],
        ["NA"] * 50 + ["0", "1"] * 5 + ["?", "refused"],
    ],
)
def test_formatted_or_sparse_numbers_are_not_categories(cells):
    with pytest.raises(InputError, match="'x' looks numeric"):
        encode_table(pd.DataFrame({"x": cells * 5}))


@pytest.mark.parametrize(
    "cells",
    [
        ["18-24", "25-64", "65+"],
        ["1st", "2nd", "3rd"],
        ["NA", "EU", "None"],
        ["yes", "no", "maybe"],
    ],
)
def test_labels_with_digits_or_missing_markers_are_categories(cells):
    assert CovariateEncoder().fit(pd.DataFrame({"x": cells * 5})).categories == {"x": sorted(cells)}


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"when": pd.date_range("2020", periods=3, tz="UTC")}),
        pd.DataFrame({"when": [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]}),
        pl.DataFrame({"when": [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]}),
        *(
            pd.DataFrame({"when": [text, text.replace("3", "4")]})
            for text in ("2020-01-03", "03/01/2020", "3.1.20", "3 Jan 2020", "January 3, 2020")
        ),
    ],
)
def test_date_column_raises_with_its_name(X):
    with pytest.raises(InputError, match="'when' holds dates"):
        encode_table(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"id": [f"p{i}" for i in range(50)]}, "'id' .* unique to each row"),
        ({"town": [f"t{i}" for i in range(MAX_CATEGORIES + 1)] * 2}, "'town' .* is 100,000"),
        (np.zeros((2, MAX_COLUMNS + 1)), "limit is 2,000"),
        ({f"c{j}": [f"t{i}" for i in range(200)] * 2 for j in range(11)}, "encoded, X has 2,200"),
        ({"x": [1, np.inf, 3]}, "'x' of X holds infinity"),
        ({"x": [[1], [2]]}, "'x' must hold one number or label"),
        (np.ones((3, 2)) * 1j, "complex"),
        (np.ones((3, 2)), "No column of X varies"),
        (scipy.sparse.eye(3).todok(), "sparse"),
        (np.ones((0, 2)), "X is empty"),
        (np.arange(3), r"reshape\(-1, 1\)"),
        ([[1, 2], [3]], "same length"),
    ],
)
def test_invalid_covariates_raise(X, message):
    with pytest.raises(InputError, match=message):
        encode_table(X)


def test_infinity_in_new_row_raises_with_column_name():
    encoder = CovariateEncoder().fit(np.eye(3))
    with pytest.raises(InputError, match="'x1' of X holds infinity"):
        encoder.transform([[0, -np.inf, 0]])


@pytest.mark.parametrize("count", [1, 2, 3, 200, 201, 5000])
def test_level_codes_inverts_every_encoding(count):
    codes = np.random.default_rng(0).permutation(np.tile(np.arange(-1, count), 3))
    site = [None if code < 0 else f"s{code:04}" for code in codes]
    X = pd.DataFrame({"age": np.arange(len(codes)), "site": site})
    encoder = CovariateEncoder.from_json(CovariateEncoder().fit(X).to_json())
    assert_array_equal(encoder.get_level_codes(encoder.transform(X), "site"), codes)
    assert encoder.category_code_mask.any() == (count > 200) != encoder.missing_indicator_mask.any()
    with pytest.raises(InputError, match="'age' is not categorical"):
        encoder.get_level_codes(encoder.transform(X), "age")


def test_high_cardinality_column_is_encoded_as_codes():
    encoder = CovariateEncoder().fit({"site": [f"s{i:03}" for i in range(300)] * 2})
    assert (encoder.names, encoder.continuous_mask.tolist()) == (["site"], [False])
    assert encoder.transform({"site": ["s299"]}).tolist() == [[299]]
    with pytest.warns(CovariateShiftWarning, match="unseen in training: 'new'"):
        assert encoder.transform({"site": ["s007", "new", None]}).tolist() == [[7], [-1], [-1]]


@pytest.mark.parametrize("X", [np.ones((5, 0)), pd.DataFrame(index=range(5)), np.ones((5, 2))])
def test_allow_empty_encodes_zero_columns(X):
    encoder = CovariateEncoder.from_json(CovariateEncoder().fit(X, allow_empty=True).to_json())
    assert encoder.transform(X).shape == (5, 0)
    assert encoder.transform(np.ones((40, 2))).shape == (40, 0)
    with pytest.raises(InputError, match=r"X is empty|No column of X varies"):
        CovariateEncoder().fit(X)


def test_cell_limit_raises_before_allocation():
    rows = np.arange(250_000)
    X = pd.DataFrame({"age": rows} | {f"c{j}": pd.Categorical(rows % (191 + j)) for j in range(9)})
    for step in (CovariateEncoder().fit, CovariateEncoder().fit(X[:1000]).transform):
        with pytest.raises(InputError, match=r"3\.5 GB.*400,000,000.*of 'c8', 'c7'.*merge"):
            step(X)


def make_patients(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 81, row_count),
            "income": rng.lognormal(10, 1, row_count),
            "bmi": np.where(rng.random(row_count) < 0.3, np.nan, rng.normal(27, 4, row_count)),
            "sex": rng.integers(1, 3, row_count),
            "hand": rng.choice(["left", "right", None], row_count),
        }
    )


def remove_ranges(encoder):
    """Return the encoder as version 0.1.0 saved it."""
    format_1_keys = ("name", "missing", "kind", "levels", "common", "median")
    columns = [{k: c[k] for k in format_1_keys if k in c} for c in encoder.to_json()["columns"]]
    return CovariateEncoder.from_json({"has_names": encoder.has_names, "columns": columns})


@pytest.mark.parametrize("row_count", [1, 100])
@pytest.mark.parametrize(
    ("name", "value", "levels"),
    [("sex", 0, "'1' and '2'"), ("sex", 1.5, "'1' and '2'"), ("hand", "L", "'left' and 'right'")],
)
@pytest.mark.filterwarnings("ignore:.*unseen in training")
def test_third_value_in_binary_column_raises(row_count, name, value, levels):
    fitted, new = (
        CovariateEncoder().fit(make_patients(200)),
        make_patients(row_count).assign(**{name: value}),
    )
    for encoder in (fitted, remove_ranges(fitted)):
        with pytest.raises(
            InputError, match=f"'{name}' had only the values {levels}.*has '{value}'"
        ):
            encoder.transform(new)
        assert len(encoder.transform(new, check=False)) == row_count


def test_rare_third_value_warns_instead_of_raising():
    rows = np.arange(2000)
    fitted = CovariateEncoder().fit(pd.DataFrame({"strokes": rows < 9, "sex": 1 + rows % 2}))
    new = pd.DataFrame({"strokes": np.where(rows[:500] == 0, 2, 0), "sex": 1 + rows[:500] % 2})
    with pytest.warns(
        CovariateShiftWarning, match="'strokes' had only.*'2', which counts as the nearer"
    ):
        assert fitted.transform(new)[0].tolist() == [1, 0]
    with pytest.raises(InputError, match=r"'strokes' had only.*'9'.*na_values="):
        fitted.transform(new.replace({"strokes": {2: 9}}))
    for change in ({"strokes": 2}, {"strokes": 0, "sex": rows[:500] % 2}):
        with pytest.raises(InputError, match=f"'{list(change)[-1]}' had only"):
            fitted.transform(new.assign(**change))
    with pytest.raises(InputError, match="'sex' had only"):
        fitted.transform(pd.DataFrame({"strokes": [0], "sex": [0]}))


@pytest.mark.filterwarnings("error")
def test_binary_levels_tolerate_float32_rounding_only():
    X = np.column_stack([np.resize([0.1, 0.7], 90), np.resize([0.1, 0.3, 0.7], 90)])
    encoder = CovariateEncoder().fit(X)
    encoder.transform(X.astype(np.float32))
    with pytest.raises(InputError, match="'x0' had only"):
        encoder.transform(np.array([[1, 0]]))


@pytest.mark.parametrize(
    ("name", "change", "row_count"),
    [
        ("age", lambda v: v * 12, 1),
        ("age", lambda v: v * 12, 30_000),
        ("age", lambda v: v / 12, 20),
        ("age", lambda v: v.mask(v.index % 10 == 0, -99), 100),
        ("income", lambda v: v.mask(v.index % 10 == 0, -99), 100),
        ("age", lambda v: np.nan, 1),
        ("bmi", lambda v: np.nan, 50),
        ("hand", lambda v: None, 50),
    ],
)
@pytest.mark.filterwarnings("error")
def test_shifted_column_warns_with_its_name(name, change, row_count):
    training, new = make_patients(1000), make_patients(row_count, seed=1)
    training.loc[0, "age"] = 9999
    new[name] = change(new[name])
    encoder = CovariateEncoder().fit(training)
    with pytest.warns(
        CovariateShiftWarning, match=f"'{name}' is (outside its training range|missing)"
    ) as caught:
        encoded = encoder.transform(new)
    assert len(caught) == 1
    assert_array_equal(encoder.transform(new, check=False), encoded)


@pytest.mark.parametrize("row_count", [30, 1000])
@pytest.mark.filterwarnings("error")
def test_rows_from_training_distribution_do_not_warn(row_count):
    training, new = make_patients(row_count), make_patients(5000, seed=1)
    encoder = CovariateEncoder().fit(training)
    for rows in (training, new, new[new.age > 70], *(new[i : i + 1] for i in range(100))):
        encoder.transform(rows)


def test_format_1_state_encodes_identically_and_learns_ranges():
    X = make_patients(600).assign(site=[None, *(f"s{i % 250}" for i in range(599))], empty=np.nan)
    encoder = CovariateEncoder().fit(X)
    old = remove_ranges(encoder)
    assert_array_equal(old.transform(X), encoder.transform(X))
    assert old.to_json() != encoder.to_json()
    old.fit_ranges(old.transform(X))
    assert old.to_json() == encoder.to_json()


def test_saved_keys_are_fixed():
    X = {"dose": [1.0, 2, 3, -99], "smoker": ["no", "no", "yes", "no"], "ward": [7, 8, 8, 5]}
    encoder = CovariateEncoder().fit(X, na_values={"dose": [-99]}, categorical=["ward"])
    dose = {"name": "dose", "missing": True, "kind": "continuous", "median": 2, "blank": 0.25}
    smoker = {"name": "smoker", "missing": False, "kind": "binary", "levels": [0, 1], "common": 0}
    ward = {"name": "ward", "missing": False, "kind": "category", "levels": ["5", "7", "8"]}
    assert encoder.to_json()["columns"] == [
        dose | {"count": 3, "range": [1, 3, 1, 3], "na_values": [-99]},
        smoker | {"count": 4, "lopsided": False, "spelling": ["no", "yes"]},
        ward | {"common": 2, "inferred": True},
    ]


@pytest.mark.parametrize("make_table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.filterwarnings("error")
def test_declared_codes_are_missing_in_training_and_after_loading(make_table, repeats):
    cells = CELLS | {
        "age": [30.0, -99.0, 50.0, 41.0, 62.0],
        "region": [*CELLS["region"][:4], "-99"],
    }
    na_values = dict.fromkeys([*CELLS, "x0", "x1"], (-99,))
    state = CovariateEncoder().fit(make_table(cells), na_values=na_values).to_json()
    table = make_table({name: values * repeats for name, values in cells.items()})
    encoded = CovariateEncoder.from_json(json.loads(json.dumps(state))).transform(table)
    assert_array_equal(encoded, np.tile(EXPECTED, (repeats, 1)))


def test_declared_code_matches_float32_without_modifying_the_array():
    X = np.array([[1], [2], [-99.9], [4]], dtype=np.float32)
    X.flags.writeable = False
    encoded = CovariateEncoder().fit(X, na_values={"x0": [-99.9]}).transform(X)
    assert_array_equal(encoded, [[1, 0], [2, 0], [2, 1], [4, 0]])


@pytest.mark.filterwarnings("error")
def test_inferred_categories_match_zero_padded_text():
    X = {"postcode": ["01234", "02000", "30001", "NA"]}
    encoder = CovariateEncoder().fit(X, categorical=["postcode"])
    assert_array_equal(encoder.transform(X), np.eye(4))


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [("age", 999, 90), ("age", 999, 1), ("age", -1, 4), ("income", -99, 1), ("age", 450, 40)],
)
def test_rare_out_of_range_code_warns(name, value, count):
    encoder, new = CovariateEncoder().fit(make_patients(1000)), make_patients(2000, seed=1)
    new.loc[: count - 1, name] = value
    with pytest.warns(CovariateShiftWarning, match=f"'{name}' is outside") as caught:
        encoder.transform(new)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_long_tails_and_training_outliers_do_not_warn():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = np.column_stack(
            [
                rng.lognormal(2, 1.5, 6000).round(),
                rng.pareto(1.2, 6000),
                rng.negative_binomial(1, 0.4, 6000),
                np.append(9999, rng.integers(20, 80, 5999)),
            ]
        )
        CovariateEncoder().fit(X[:1000]).transform(X)
