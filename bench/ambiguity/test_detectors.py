"""Input validation alters no real table, and rarely stops a valid one."""

import pytest

from bench.ambiguity.designs import draw_study
from bench.ambiguity.detectors import run_detectors
from bench.ambiguity.lookalikes import LOOKALIKES, Table, draw_lookalike
from bench.ambiguity.real_tables import REAL_TABLES
from nnci.exceptions import AmbiguousDataError

DRAW_COUNT = 50
MAX_FALSE_POSITIVE_RATE = 0.01


@pytest.fixture(scope="module", params=["fit", "match"])
def method(request):
    return request.param


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("address_join", "rows dropped or merged"),
        ("coded_blood_pressure", "outcomes changed"),
        ("sparse_postcodes", "area recoded as categorical"),
    ],
)
def test_positive_control_is_reported_as_altered(name, expected, method):
    study = draw_study(name, 0)
    result = run_detectors(Table(study.X, study.y, study.treatment), method, **study.declarations)
    assert any(expected in alteration for alteration in result.alterations)


def test_positive_control_is_reported_as_masked():
    study = draw_study("coded_hemoglobin", 0)
    result = run_detectors(Table(study.X, study.y, study.treatment), "fit", **study.declarations)
    assert result.alterations == ("hemoglobin masked",)


def test_positive_control_is_reported_as_informative_missingness():
    study = draw_study("missing_by_outcome", 0)
    result = run_detectors(Table(study.X, study.y, study.treatment, study.fit_arguments), "fit")
    assert result.informative_missingness == ("mobility",)


def test_positive_control_is_reported_as_stopped(method):
    table = draw_lookalike("digit_preference", 2)
    table.y[table.treatment.nonzero()[0][:60]] = 9999
    assert isinstance(run_detectors(table, method).error, AmbiguousDataError)


@pytest.mark.usefixtures("data_home")
@pytest.mark.parametrize("name", REAL_TABLES)
def test_real_table_is_not_altered(name, method, report):
    table = REAL_TABLES[name]()
    result = run_detectors(table, method)
    if result.error:
        report("Real tables that are stopped", method=method, table=name, error=repr(result.error))
        # The table must also be unaltered once its rows and values are declared real.
        declarations = {"duplicates": "keep", "na_values": [], "pretreatment": list(table.X)}
        result = run_detectors(table, method, **declarations)
    if covariates := result.informative_missingness:
        report("Real tables with informative missingness", table=name, covariates=covariates)
    assert result.error is None
    assert result.alterations == ()


@pytest.fixture(scope="module")
def lookalike_results(method, report):
    all_results = []
    for name in LOOKALIKES:
        results = [run_detectors(draw_lookalike(name, draw), method) for draw in range(DRAW_COUNT)]
        report(
            f"Valid look-alike tables in {method}, {DRAW_COUNT} draws each",
            design=name.replace("_", " "),
            stopped=sum(result.error is not None for result in results),
            altered=sum(bool(result.alterations) for result in results),
            informative_missingness=sum(bool(result.informative_missingness) for result in results),
        )
        all_results += results
    return all_results


def test_at_most_one_percent_of_lookalikes_are_stopped(lookalike_results):
    stopped_count = sum(result.error is not None for result in lookalike_results)
    assert stopped_count <= MAX_FALSE_POSITIVE_RATE * len(lookalike_results)


def test_at_most_one_percent_of_lookalikes_are_altered(lookalike_results):
    altered_count = sum(bool(result.alterations) for result in lookalike_results)
    assert altered_count <= MAX_FALSE_POSITIVE_RATE * len(lookalike_results)
