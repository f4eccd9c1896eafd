import numpy as np
import pytest

from nnci.evaluation import ate_error, pehe, root_pehe
from nnci.exceptions import InputError


def test_metrics_match_hand_computed_values():
    true, estimated = [1, 2, 3, 4], [2, 0, 3, 4]
    assert ate_error(true, estimated) == 0.25
    assert pehe(true, estimated) == 1.25
    assert root_pehe(true, estimated) == 1.25**0.5


def test_column_vector_is_not_broadcast():
    assert pehe([1, 2, 3], [[1], [2], [3]]) == 0


@pytest.mark.parametrize(
    ("estimated", "message"),
    [
        ([1], "2 true effects but 1"),
        ([1, np.nan], "1 of the 2"),
        (np.ones((2, 2)), "shape"),
        ([], "shape"),
    ],
)
def test_invalid_estimates_raise(estimated, message):
    with pytest.raises(InputError, match=message):
        ate_error([1, 2], estimated)
