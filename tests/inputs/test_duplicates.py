import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from nnci.exceptions import DuplicateRowsError, DuplicateRowsWarning, InputError
from nnci.inputs import check_training_data
from nnci.inputs.duplicates import MISSING_ID, resolve_duplicates
from nnci.inputs.hashing import hash_rows


def draw_binary(rng, shape, probability=0.5):
    return 1.0 * (rng.random(shape) < probability)


def randomize(rng, x, y):
    return x, y, rng.integers(0, 2, len(y))


def draw_demographics(rng, n):
    return np.c_[rng.normal(50, 12, n).round(), draw_binary(rng, n)]


def make_correlated_symptoms(rng, n):
    x = 1.0 * (rng.normal(size=(n, 1)) + 0.3 * rng.normal(size=(n, 25)) > 0.5)
    return x, draw_binary(rng, n, 0.02 + 0.2 * x[:, 0]), draw_binary(rng, n, 0.1 + 0.8 * x[:, 1])


def make_digit_preference(rng, n):
    y = rng.lognormal(4, 1, n)
    y = np.log1p(np.where(draw_binary(rng, n), y.round(-1), y))
    return randomize(rng, draw_binary(rng, (n, 2)), y)


def make_fixed_fees(rng, n):
    x, y, arm = randomize(rng, draw_binary(rng, (n, 3)), rng.normal(size=n))
    return x, np.where(draw_binary(rng, n, 0.3), x @ [0.11, 0.23, 0.47] + arm, y), arm


def make_separated_cells(rng, n):
    x, y, arm = randomize(rng, draw_binary(rng, (n, 3)), rng.normal(size=n))
    return x, (x @ [100, 200, 400] + 50 * arm + y).round(1), arm


def make_log_change(rng, n):
    before, after = rng.normal(160, 25, (2, n)).round()
    return randomize(rng, before[:, None], np.log1p((after - 160) // 3 / before))


def make_list_prices(rng, n, discount=0.0, surcharge_probability=0.25):
    """The price is a function of the product, the arm and a binary surcharge."""
    product, arm = rng.zipf(1.3, n) % 60, rng.integers(0, 2, n)
    surcharge = 1 + 0.6 * draw_binary(rng, n, surcharge_probability)
    y = rng.lognormal(5, 1, 60)[product] * (1 - discount * arm) * surcharge
    return 1.0 * product[:, None], y.round(2), arm


def make_price_test(rng, n, product_count):
    """Revenue is a quantity times a price that depends on the product and the arm."""
    product, arm = rng.integers(0, product_count, n), rng.integers(0, 2, n)
    price = rng.uniform(5, 50, product_count)[product] * (1 - 0.15 * arm)
    return 1.0 * product[:, None], (price * rng.poisson(1.2, n)).round(2), arm


def make_cluster_covariates(rng, n):
    cluster = rng.integers(0, 40, n)
    return rng.normal(size=(40, 3))[cluster], draw_binary(rng, n, 0.1), cluster % 2


def make_two_visits(rng, n):
    patient = np.arange(n) // 2
    y = 1.0 * (rng.normal(size=n)[patient] + rng.normal(size=n) > 0)
    return rng.normal(size=(n, 3))[patient], y, rng.integers(0, 2, n)[patient]


# Designs in which no two units are identical.
UNIQUE_DESIGNS = {
    "continuous": lambda r, n: randomize(r, r.normal(size=(n, 4)), r.normal(size=n)),
    "binary outcome": lambda r, n: randomize(r, r.normal(size=(n, 4)), draw_binary(r, n, 0.1)),
    "one covariate": lambda r, n: randomize(r, r.normal(size=(n, 1)), draw_binary(r, n)),
    "binary covariates": lambda r, n: randomize(r, draw_binary(r, (n, 3)), r.normal(size=n)),
    "age and sex": lambda r, n: randomize(r, draw_demographics(r, n), r.normal(size=n)),
    "no covariates": lambda r, n: randomize(r, np.empty((n, 0)), r.normal(size=n)),
    "missing outcomes": lambda r, n: randomize(
        r, r.normal(size=(n, 2)), np.where(draw_binary(r, n), np.nan, r.normal(size=n))
    ),
}
# Designs in which distinct units are often identical.
COINCIDENT_DESIGNS = {
    "discrete": lambda r, n: randomize(r, draw_binary(r, (n, 4)), draw_binary(r, n)),
    "wide": lambda r, n: randomize(r, draw_binary(r, (n, 16)), draw_binary(r, n)),
    "skewed": lambda r, n: randomize(r, 1.0 * r.geometric(0.8, (n, 12)), draw_binary(r, n, 0.05)),
    "correlated": make_correlated_symptoms,
    "zero-inflated": lambda r, n: randomize(
        r, draw_binary(r, (n, 3)), draw_binary(r, n, 0.2) * r.random(n)
    ),
    "digit preference": make_digit_preference,
    "fixed fees": make_fixed_fees,
    "separated cells": make_separated_cells,
    "cluster covariates": make_cluster_covariates,
    "log change": make_log_change,
    "rounded": lambda r, n: randomize(r, r.normal(size=(n, 2)).round(1), r.normal(size=n).round(1)),
    "fine rounding": lambda r, n: randomize(r, draw_binary(r, (n, 1)), r.normal(size=n).round(3)),
    "age, sex and event": lambda r, n: randomize(r, draw_demographics(r, n), draw_binary(r, n)),
    "two visits": make_two_visits,
    "balanced": lambda r, n: (np.c_[np.arange(n) // 10.0], draw_binary(r, n), np.arange(n) % 2),
    "list prices": make_list_prices,
    "discounted list prices": lambda r, n: make_list_prices(r, n, 0.1),
    "rare surcharge": lambda r, n: make_list_prices(r, n, 0.1, 0.02),
    "one product": lambda r, n: make_price_test(r, n, 1),
    "many products": lambda r, n: make_price_test(r, n, 50),
}
JOINS = {
    "doubled": lambda rng, n: np.full(n, 2),
    "partly doubled": lambda rng, n: 1 + (rng.random(n) < 0.2),
    "one to three": lambda rng, n: rng.integers(1, 4, n),
    "geometric": lambda rng, n: rng.geometric(0.5, n),
}


def repeat_rows(rng, table, multiplicities):
    """Return the shuffled indices of the repeated rows, and those rows of `table`."""
    rows = rng.permutation(np.repeat(np.arange(len(multiplicities)), multiplicities))
    return rows, [column[rows] for column in table]


def drop_duplicates(table, **options):
    with pytest.warns(DuplicateRowsWarning, match="duplicates='keep'"):
        return resolve_duplicates(*table, **{"duplicates": "drop"} | options)


def find_first_occurrences(rows):
    return np.unique(rows, return_index=True)[1][rows]


@pytest.mark.parametrize("design", UNIQUE_DESIGNS)
@pytest.mark.parametrize("join", JOINS)
def test_joined_table_requires_a_declaration(design, join):
    rng = np.random.default_rng(0)
    table = UNIQUE_DESIGNS[design](rng, 600)
    assert resolve_duplicates(*table, duplicates="drop") is None
    rows, joined = repeat_rows(rng, table, JOINS[join](rng, 600))
    with pytest.raises(DuplicateRowsError, match=r"duplicates='drop'.*duplicates='keep'"):
        resolve_duplicates(*joined)
    assert resolve_duplicates(*joined, duplicates="keep") is None
    assert_array_equal(drop_duplicates(joined), find_first_occurrences(rows))


@pytest.mark.parametrize("design", COINCIDENT_DESIGNS)
@pytest.mark.parametrize("row_count", [300, 3000])
def test_coincidental_repeats_are_kept_silently(design, row_count):
    rng = np.random.default_rng(0)
    for _ in range(5):
        assert resolve_duplicates(*COINCIDENT_DESIGNS[design](rng, row_count)) is None


@pytest.mark.parametrize("design", ["discrete", "correlated", "zero-inflated", "list prices"])
@pytest.mark.parametrize("multiplicity", [2, 3])
def test_dropping_a_whole_repetition_keeps_coincidental_repeats(design, multiplicity):
    rng = np.random.default_rng(0)
    table = COINCIDENT_DESIGNS[design](rng, 500)
    _, joined = repeat_rows(rng, table, np.full(500, multiplicity))
    with pytest.raises(DuplicateRowsError, match=f"a multiple of {multiplicity} times"):
        resolve_duplicates(*joined)
    first_occurrences = drop_duplicates(joined)
    assert np.unique(first_occurrences, return_counts=True)[1].tolist() == [multiplicity] * 500
    assert_array_equal(np.column_stack(joined)[first_occurrences], np.column_stack(joined))


@pytest.mark.parametrize("design", ["zero-inflated", "rounded", "wide"])
def test_partial_join_is_detected_among_coincidental_repeats(design):
    rng = np.random.default_rng(0)
    table = COINCIDENT_DESIGNS[design](rng, 3000)
    with pytest.raises(DuplicateRowsError):
        resolve_duplicates(*repeat_rows(rng, table, 1 + (rng.random(3000) < 0.4))[1])


@pytest.mark.parametrize("design", [UNIQUE_DESIGNS["continuous"], make_fixed_fees])
def test_duplicates_that_do_not_change_the_result_are_kept(design):
    rng = np.random.default_rng(0)
    _, joined = repeat_rows(rng, design(rng, 3000), 1 + (np.arange(3000) < 20))
    assert resolve_duplicates(*joined) is None


def test_few_heavily_repeated_rows_require_a_declaration():
    rng = np.random.default_rng(0)
    table = UNIQUE_DESIGNS["binary outcome"](rng, 600)
    with pytest.raises(DuplicateRowsError):
        resolve_duplicates(*repeat_rows(rng, table, np.where(np.arange(600) < 2, 100, 1))[1])


def test_ids_separate_duplicates_from_coincidental_repeats():
    rng = np.random.default_rng(0)
    table = COINCIDENT_DESIGNS["discrete"](rng, 400)
    rows, joined = repeat_rows(rng, table, JOINS["geometric"](rng, 400))
    first_occurrences = drop_duplicates(joined, duplicates="auto", ids=rows)
    assert_array_equal(first_occurrences, find_first_occurrences(rows))


def test_unique_ids_groups_and_weights_make_identical_rows_distinct():
    rng = np.random.default_rng(0)
    rows, joined = repeat_rows(rng, UNIQUE_DESIGNS["continuous"](rng, 200), np.full(200, 2))
    for option in ("ids", "groups", "sample_weight"):
        assert resolve_duplicates(*joined, **{option: np.arange(1, 401)}) is None
    assert resolve_duplicates(*joined, groups=rows // 5) is None
    for uninformative_ids in (np.full(400, MISSING_ID), rows // 5):
        with pytest.raises(DuplicateRowsError):
            resolve_duplicates(*joined, ids=uninformative_ids)


def test_training_data_maps_duplicates_to_input_rows():
    rng = np.random.default_rng(0)
    x, y, arm = (np.concatenate([column] * 2) for column in UNIQUE_DESIGNS["continuous"](rng, 50))
    arm = np.where(np.arange(100) == 0, np.nan, arm)
    with pytest.warns(DuplicateRowsWarning, match="49 of the 99 rows"):
        data = check_training_data(x, y, arm, duplicates="drop", drop_missing=True)
    assert data.first_occurrence.tolist() == [-1] * 50 + list(range(1, 50))
    options = {"frequency": np.ones(100), "drop_missing": True}
    assert check_training_data(x, y, arm, **options).first_occurrence is None
    with pytest.raises(InputError, match="frequency"):
        check_training_data(x, y, arm, **options, duplicates="drop")
    with pytest.raises(InputError, match=r"duplicates .* not 'merge'"):
        check_training_data(x, y, arm, duplicates="merge")


def test_hash_ignores_signs_of_zero_and_nan_and_adds_over_slices():
    table = np.array([[0.0, np.nan, 1], [-0.0, -np.nan, 1], [1, np.nan, 0]])
    hashes = hash_rows(table)
    assert hashes[0] == hashes[1] != hashes[2]
    assert_array_equal(hash_rows(table[:, :1]) + hash_rows(table[:, 1:], 1), hashes)


def test_birth_records_pass_until_they_are_doubled(data_home):
    births = pd.read_csv(data_home / "studies" / "cattaneo2.csv.gz")
    doubled = pd.concat([births, births], ignore_index=True)
    for columns in (["fbaby"], ["mmarried", "mage", "fbaby", "medu"]):

        def validate(table, columns=columns, **options):
            smoked = table.mbsmoke != "Nonsmoker"
            return check_training_data(table[columns], table.bweight, smoked, **options)

        assert validate(births).first_occurrence is None
        with pytest.raises(DuplicateRowsError):
            validate(doubled)
        with pytest.warns(DuplicateRowsWarning):
            assert validate(doubled, duplicates="drop").weights.sum() == len(births)
