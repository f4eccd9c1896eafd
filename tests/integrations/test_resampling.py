"""Refits to the tables that DoWhy simulates. These tests validate the input, and train nothing."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nnci
from nnci.exceptions import CategoryCodeWarning, DuplicateRowsWarning, InputError
from nnci.integrations.resampling import SourceTable
from tests.integrations.support import make_table, split_table

pytestmark = pytest.mark.filterwarnings("error::nnci.exceptions.NNCIWarning")


@pytest.fixture(autouse=True)
def skip_training(monkeypatch):
    monkeypatch.setattr(
        "nnci.estimators.fitting.fit_model", lambda data, *_: SimpleNamespace(data=data)
    )


def record_source(table, **options):
    """Return a function that validates a simulated table and returns its ``CausalData``."""
    X, y, treatment = split_table(table)
    model = nnci.StackedLearner(**options).fit(X, y, treatment=treatment)
    source = SourceTable.from_fit(model, X, y, treatment)

    def validate_simulation(simulated, outcome_name="recovery"):
        X, y, treatment = split_table(simulated)
        X = source.restore_codes(X, y, treatment)
        return source.fit_simulation(model, X, y.rename(outcome_name), treatment).fitted_.data

    return validate_simulation


def draw_bootstrap_sample(table, noisy_columns=()):
    """Resample and add noise, as DoWhy's bootstrap refuter does."""
    sample, rng = table.sample(frac=1, replace=True, random_state=0), np.random.default_rng(0)
    for name in noisy_columns:
        sample[name] += rng.normal(0, 0.1 * sample[name].std(), len(sample))
    return sample


@pytest.mark.parametrize("noisy_columns", [(), ("severity", "age")])
@pytest.mark.parametrize("index_period", [1500, 500])
def test_resampled_row_is_fitted_once_with_its_count_as_weight(noisy_columns, index_period):
    table = make_table().set_axis(np.arange(1500) % index_period)
    sample = draw_bootstrap_sample(table, noisy_columns)
    weights = record_source(table)(sample).weights
    counts = sample.groupby("recovery").recovery.transform("size")
    assert weights.tolist() == counts.mask(sample.recovery.duplicated(), 0).tolist()


def test_noise_is_removed_from_missing_value_codes():
    table = make_table()
    table.loc[::10, "age"] = -99
    sample = draw_bootstrap_sample(table, ["age"])
    data = record_source(table, na_values={"age": [-99]})(sample)
    is_missing = data.encoder.get_missing_mask(data.x, 1)
    assert is_missing.tolist() == (sample.index % 10 == 0).tolist()
    assert data.x[~is_missing, 1].tolist() == sample.age[~is_missing].tolist()


def test_inferred_categories_persist_under_noise():
    table, rng = make_table(), np.random.default_rng(1)
    hospital = rng.integers(20, size=len(table))
    table["hospital"] = rng.choice(9000, 20, replace=False)[hospital] + 1000.0
    table["recovery"] += 2 * rng.normal(size=20)[hospital]
    with pytest.warns(CategoryCodeWarning, match="hospital"):
        validate_simulation = record_source(table)
    data = validate_simulation(draw_bootstrap_sample(table, ["hospital"]))
    assert len(data.encoder.categories["hospital"]) == 20


def test_outcome_codes_apply_to_renamed_outcome():
    table = make_table()
    table.loc[::10, "recovery"] = -99
    data = record_source(table, na_values={"recovery": [-99]})(table, "dummy_outcome")
    assert np.flatnonzero(~data.observed).tolist() == list(range(0, 1500, 10))


def test_dropped_duplicates_stay_excluded_after_perturbation():
    table = pd.concat([make_table(row_count=500)] * 2, ignore_index=True)
    with pytest.warns(DuplicateRowsWarning):
        validate_simulation = record_source(table, duplicates="drop")
    data = validate_simulation(table.assign(random_cause=np.random.default_rng(1).random(1000)))
    assert data.weights.tolist() == [1] * 500 + [0] * 500


def test_resampling_indistinguishable_rows_raises():
    table = make_table().set_axis(np.arange(1500) % 100)
    table["recovery"] = table.recovery > 1
    validate_simulation = record_source(table)
    assert validate_simulation(table[::2]).weights.tolist() == [1] * 750
    with pytest.raises(InputError, match="reset_index"):
        validate_simulation(draw_bootstrap_sample(table))
