import numpy as np
import pytest

from nnci.exceptions import InputError
from nnci.integrations.arms import resolve_arm_indices


@pytest.mark.parametrize(
    ("arms", "control", "treated", "expected"),
    [
        (["placebo", "drug"], 0, 1, [0, 1]),
        (["placebo", "drug"], "drug", "placebo", [1, 0]),
        (["yes", "no"], 0, 1, [0, 1]),
        ([1, 2], 0, 1, [0, 1]),
        ([1, 2], 1, 2, [0, 1]),
        ([2, 1], 0, 1, [0, 1]),
        ([2, 1], 1, 2, [1, 0]),
        ([False, True], 1, 0, [1, 0]),
        ([1, 0], None, None, [0, 1]),
        ([2, 0, 1], 0, 1, [1, 2]),
        (["none", "a", "b"], None, "b", [0, 2]),
    ],
)
def test_arms_are_resolved_by_label_or_binary_index(arms, control, treated, expected):
    assert np.ravel(resolve_arm_indices(arms, control, treated, ("T0", "T1"))).tolist() == expected


@pytest.mark.parametrize(
    ("arms", "control", "treated", "message"),
    [
        ([1, 0], 0, 1, "ambiguous"),
        ([True, False], 0, 1, "ambiguous"),
        (["1", "0"], 0, 1, "ambiguous"),
        ([1, 2], None, 1, "ambiguous"),
        ([1, 2], 0, 2, "T0 must be one of"),
        (["none", "a", "b"], 0, 1, "T0 must be one of"),
        ([0, 1, 2], None, None, "T1=1"),
        ([0, 1], 0, [1, np.nan], "T1 must be one of"),
    ],
)
def test_ambiguous_or_unknown_arm_raises(arms, control, treated, message):
    with pytest.raises(InputError, match=message):
        resolve_arm_indices(arms, control, treated, ("T0", "T1"))
