import pytest

from tests.report.factories import fit_linear_model, make_observational_study


@pytest.fixture(scope="session")
def model():
    return fit_linear_model(*make_observational_study())
