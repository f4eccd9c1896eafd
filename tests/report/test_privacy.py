"""Small-cell suppression: no label or statistic describes fewer than five rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nnci import inference
from nnci.exceptions import DuplicateRowsWarning
from nnci.report import analyze
from tests.report.factories import fit_linear_model, make_observational_study, make_trial
from tests.report.parsing import collect_all_text, round_trip_summary

SMALL_COUNT = "fewer than 5"


@pytest.mark.parametrize("rare_count", [1, 4, 5])
@pytest.mark.parametrize("common", [["flu"], ["flu", "gout", "mumps"]])
def test_rare_value_is_suppressed_in_labels_and_balance(common, rare_count):
    X, y, treatment = make_observational_study(300)
    rare = treatment & (treatment.cumsum() <= rare_count)
    X = X.assign(
        illness=np.where(rare, "kuru", np.resize(common, 300)),
        twin=~rare,
        fines=rare * X.age,
        income=X.income.mask(rare),
    )
    analysis = analyze(fit_linear_model(X, y, treatment))
    diagnostics, is_published = analysis.diagnostics, rare_count == 5
    assert ("kuru" in collect_all_text(analysis)) == is_published
    for name in ("twin", "fines", "income missing"):
        assert (name in diagnostics.balance.names) == is_published
    assert ("twin" in diagnostics.drivers.names) == is_published
    assert analysis.sample.blanks.counts == {"income": 5 if is_published else SMALL_COUNT}
    # All the other categories together would determine the rare one.
    published_count = sum(name.startswith("illness=") for name in diagnostics.balance.names)
    assert published_count == ({1: 1, 3: 4} if is_published else {1: 0, 3: 2})[len(common)]


def test_duplicates_and_zero_weights_do_not_count_towards_cell_size():
    X, y, treatment = make_observational_study(300)
    X["illness"] = np.where(X.index < 6, "kuru", "flu")
    rows = np.tile(np.arange(300), 3)
    parts = [part.iloc[rows].reset_index(drop=True) for part in (X, y, treatment)]
    with pytest.warns(DuplicateRowsWarning, match="identical"):
        model = fit_linear_model(*parts, sample_weight=(rows > 1) * 1.0, duplicates="drop")
    assert "kuru" not in collect_all_text(analyze(model))


def test_small_arm_label_and_count_are_suppressed():
    X, y, arm = make_trial(300)
    arm[:3] = "leeches"
    analysis = analyze(fit_linear_model(X, y, arm, control="a"))
    assert "leeches" not in collect_all_text(analysis)
    assert analysis.comparisons["[small arm 4]"].reason.endswith(f"standard error: {SMALL_COUNT}.")
    assert analysis.comparisons["b"].joint
    arm = arm.where(arm == "leeches", "usual")
    assert "leeches" not in collect_all_text(
        analyze(fit_linear_model(X, y, arm, treated="leeches"))
    )


def test_small_counts_cannot_be_derived_from_the_total():
    X, y, treatment = make_observational_study(400)
    y[y.index[treatment][:2]] = y[y.index[~treatment][:41]] = np.nan
    analysis = analyze(fit_linear_model(X, y, treatment, sample_weight=(X.index < 397) * 1.0))
    sample = round_trip_summary(analysis)["sample"]
    assert [arm["n_lost"] for arm in sample["arms"]] == ["about 40", SMALL_COUNT]
    assert sample["arms"][1]["lost_share"] is None
    assert (sample["n_dropped"], sample["n_zero_weight"]) == (43, SMALL_COUNT)
    assert f"{SMALL_COUNT} in the treated arm" in str(analysis) and f"zero: {SMALL_COUNT}." in str(
        analysis
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_small_unsupported_proportion_is_suppressed(weighted):
    X, y, treatment = make_observational_study(1000, selection=0.7)
    X.loc[:1, "severity"], treatment[:2] = -9, False
    weights = np.where(X.index < 2, 8.0, 1) if weighted else None
    model = fit_linear_model(X, y, treatment, sample_weight=weights)
    assert inference.overlap(model.cross_fit()).unsupported["all"] > 0
    analysis = analyze(model)
    assert set(round_trip_summary(analysis)["diagnostics"]["overlap"]["unsupported"].values()) == {
        None
    }
    assert "Fewer than 5 rows have no counterpart" in analysis.to_html()


def test_small_proportion_is_suppressed_in_the_overlap_error():
    model = fit_linear_model(*make_observational_study(30, selection=0))
    rows = model.cross_fit()
    propensity = np.full(30, 0.5)
    propensity[np.flatnonzero(~rows.treatment)[:4]] = 0.001
    model.cross_fit = lambda: replace(rows, propensity=propensity)
    analysis = analyze(model)
    assert f"{SMALL_COUNT} of them" in analysis.reason and "13.3% of" not in collect_all_text(
        analysis
    )


def test_small_proportion_in_unmixed_strata_is_suppressed():
    X, y, treatment = make_observational_study(400, selection=0)
    X["clinic"] = pd.Categorical(np.where(X.index < 1, 99, X.index % 12))
    analysis = analyze(fit_linear_model(X, y, treatment))
    assert round_trip_summary(analysis)["diagnostics"]["overlap"]["carried"] is None
    assert "Fewer than 5 rows are in strata" in str(analysis)


@pytest.mark.parametrize("n", [22, 40, 70, 600])
def test_histogram_calibration_and_targeting_have_no_small_cells(n):
    model = fit_linear_model(*make_observational_study(n, selection=0.5))
    diagnostics = round_trip_summary(analyze(model))["diagnostics"]
    counts = np.array(diagnostics["overlap"]["counts"])
    unsuppressed = inference.overlap(model.cross_fit(), len(counts)).counts
    assert np.array_equal(counts, np.where(unsuppressed < 5, 0, unsuppressed))
    assert np.array_equal(counts > 0, np.array(diagnostics["overlap"]["shares"]) > 0)
    assert np.diff([0, *diagnostics["targeting"]["fractions"]]).min() * n > 4.99
    for quantile in diagnostics["calibration"]:
        observed = quantile["observed"]
        assert observed["n_rows"] >= 5
        assert (quantile["predicted"] is None) == (observed["estimate"] is None)
        assert not any(map(str.isdigit, observed["reason"] or ""))
