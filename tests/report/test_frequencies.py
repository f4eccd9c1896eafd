"""The report of a frequency table counts units, not input rows."""

import numpy as np
import pandas as pd
import pytest

from nnci.report import analyze
from tests.report.factories import fit_linear_model
from tests.report.parsing import collect_all_text, round_trip_summary


def make_frequency_table(multiplier=1):
    """Return 26 rows. "kuru" has 2 * multiplier units, and the last row has no outcome."""
    levels = [["flu", "gout", "mumps"], [0, 1], [False, True], [0.0, 1.0]]
    names = ["illness", "old", "therapy", "cured"]
    table = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
    table["count"] = np.random.default_rng(0).integers(15, 60, len(table))
    extra_rows = [("kuru", 0, True, 1.0, 2), ("flu", 1, True, np.nan, 12)]
    table = pd.concat([table, pd.DataFrame(extra_rows, columns=table.columns)], ignore_index=True)
    return table.assign(count=table["count"] * multiplier)


def fit_table(table, **options):
    return fit_linear_model(table[["illness", "old"]], table.cured, table.therapy, **options)


def test_report_equals_that_of_the_expanded_table():
    table = make_frequency_table()
    expanded = table.loc[table.index.repeat(table["count"])].reset_index(drop=True)
    models = [fit_table(table, frequency=table["count"]), fit_table(expanded)]
    actual, expected = (analyze(model, subgroups="old") for model in models)
    summary = round_trip_summary(actual)
    assert summary["sample"]["n_frequency_rows"] == 26
    summary["sample"]["n_frequency_rows"] = None
    assert summary == round_trip_summary(expected)
    assert [line for line in actual.sentences() if "frequenc" not in line] == expected.sentences()
    assert "kuru" not in collect_all_text(actual)


@pytest.mark.parametrize("multiplier", [3, 100_000])
def test_counts_and_cell_sizes_are_in_units(multiplier):
    table = make_frequency_table(multiplier)
    table.loc[len(table)] = ("gout", 0, False, np.nan, 0)
    analysis = analyze(fit_table(table, frequency=table["count"]))
    sample, treated = analysis.sample, table[table.therapy].dropna()
    assert sample.n_treated == analysis.baseline.sizes[1] == treated["count"].sum()
    assert sample.n_treated == analysis.diagnostics.weights["treated"].n_rows
    assert sample.arms[1].n_events == treated["count"] @ treated.cured
    assert sample.arms[1].n_lost == sample.n_dropped == 12 * multiplier
    assert (sample.n_zero_weight, sample.weighted) == (0, False)
    assert "kuru" in collect_all_text(analysis)
