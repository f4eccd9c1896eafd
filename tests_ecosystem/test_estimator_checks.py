import pytest

from nnci.exceptions import LeakageError
from tests.integrations.support import (
    ERROR_MESSAGE_CHECKS,
    CheckableNNDragonnet,
    CheckableStackedLearner,
    collect_failed_checks,
)


@pytest.mark.parametrize("estimator_class", [CheckableStackedLearner, CheckableNNDragonnet])
def test_estimator_passes_applicable_estimator_checks(estimator_class):
    failures = collect_failed_checks(estimator_class(k=1, epochs=1, n_folds=2, random_state=0))
    # This check expects the class name in the message, where nnci has "the model".
    width_error = failures.pop("check_n_features_in_after_fitting", None)
    assert width_error is None or "expecting 4 features" in str(width_error.__cause__)
    # This check's outcome is a rounded covariate. The scikit-learn example tests pipelines instead.
    leakage_error = failures.pop("check_pipeline_consistency", None)
    assert leakage_error is None or isinstance(leakage_error, LeakageError)
    assert {
        name: error for name, error in failures.items() if name not in ERROR_MESSAGE_CHECKS
    } == {}
