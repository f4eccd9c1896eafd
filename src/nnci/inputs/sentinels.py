"""Find values that look like missing-value codes (sentinels), from a column's distribution alone.

A suspected code has a conventional spelling, lies at one end of the distribution, and is detached
from the other values. A ceiling that the distribution runs up to is not detached.
"""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats

_CONVENTIONAL_CODE = re.compile(r"-[1-9]|[789]|-?(9+[5-9]|66+6|77+|88+|9{2,}\.9+)|-9\.9+")
_MAX_CODE_COUNT = 10  # Distinct codes at one end of a column.
_MAX_DISCRETE_VALUES = 12  # Up to this many distinct values, there is no tail to extrapolate.
_MIN_TAIL_ROWS = 20
_GAP_P_VALUE = 1e-3
_MIN_POINT_MASS = 5  # Rows that must share a value before its frequency counts as evidence.


def is_conventional_code(value: float) -> bool:
    """Return whether `value` is spelled like a missing-value code: -1, -99, 9, 98, 777, 999.9."""
    # Seven significant digits undo the rounding of a fractional code that was stored as float32.
    text = f"{value:.0f}" if float(value).is_integer() else f"{value:.7g}"
    return _CONVENTIONAL_CODE.fullmatch(text) is not None


def match_codes(values: NDArray[np.generic], codes: Iterable[float]) -> NDArray[np.bool_]:
    """Return a mask of the `values` that equal one of `codes`, in float64 or float32 precision."""
    exact = np.array(list(codes), dtype=np.float64)
    return np.isin(values, np.concatenate([exact, exact[exact % 1 != 0].astype(np.float32)]))


def find_suspected_codes(values: Floats, frequency: Floats | None = None) -> list[float]:
    """Return the values of a column that look like missing-value codes.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
        Finite values, with missing values left out.
    frequency : ndarray of shape (n_rows,), optional
        The number of observations that each row represents.

    Returns
    -------
    list of float
        The suspected codes, in ascending order.
    """
    if not len(values) or not any(map(is_conventional_code, (values.min(), values.max()))):
        return []
    distinct, inverse = np.unique(values, return_inverse=True)
    counts = np.bincount(inverse, frequency).astype(np.float64)
    start = _count_negative_codes(distinct, counts)
    stop = len(distinct) - _count_detached_codes(distinct[start:], counts[start:], sign=1)
    start = start or _count_detached_codes(distinct[:stop][::-1], counts[:stop][::-1], sign=-1)
    return [*distinct[:start].tolist(), *distinct[stop:].tolist()]


def _count_negative_codes(distinct: Floats, counts: Floats) -> int:
    """Return the number of negative values if they are codes in a non-negative column, else 0."""
    code_count = int(np.searchsorted(distinct, 0))
    codes, others = distinct[:code_count], distinct[code_count:]
    if not 0 < code_count <= _MAX_CODE_COUNT or len(others) < 2:
        return 0
    if not all(map(is_conventional_code, codes)):
        return 0
    if codes[-1] > -9 and counts[:code_count].sum() < _MIN_POINT_MASS:
        return 0
    if codes[0] <= -7 and codes[-1] - codes[0] >= code_count + 2 and counts[0] >= _MIN_POINT_MASS:
        return code_count  # Separate families, such as -9, -8, -2 and -1.
    if len(others) <= _MAX_DISCRETE_VALUES and others[-1] == -codes[0]:
        return 0  # A symmetric scale, such as -3, -1, 1, 3.
    if others[0] - codes[-1] > np.diff(others[:4]).max():
        return code_count
    # The codes adjoin the other values, as -1 adjoins 0, so only the frequencies are evidence.
    if others[-1] < -5 * codes[0] or codes[0] <= -7:
        return 0
    outermost, first, second = counts[0], counts[code_count], counts[code_count + 1]
    has_floor_at_zero = first >= max(second, 2 * counts[code_count - 1], 4 * _MIN_POINT_MASS)
    # A Gaussian tail through the three lowest frequencies would put this many rows at -2.
    expected_beyond = (outermost / first) ** 3 * second if code_count == 1 else 0
    is_truncated = outermost >= 4 * _MIN_POINT_MASS and expected_beyond >= 4 * _MIN_POINT_MASS
    return code_count if has_floor_at_zero or is_truncated else 0


def _count_detached_codes(distinct: Floats, counts: Floats, sign: int) -> int:
    """Return how many of the last `distinct` values are codes. `sign` is -1 if they descend."""
    detached_count = 0
    for code_count in range(1, min(_MAX_CODE_COUNT, len(distinct) - 2) + 1):
        code, others = distinct[-code_count], distinct[:-code_count]
        if not is_conventional_code(code) or sign * code < 0:
            break
        if _is_price_list(others) or not _fits_code_family(distinct[-code_count:], others):
            continue
        code_rows = counts[-code_count:].sum()
        if _is_detached(sign * code, code_rows, sign * others, counts[:-code_count]):
            detached_count = code_count
    return detached_count


def _is_price_list(values: Floats) -> bool:
    """Return whether most positive `values` end in 9, as in 49, 199 and 9.99."""
    cents = np.round(values[values > 0] * 100)
    return bool(2 * np.count_nonzero((cents % 1000 == 900) | (cents % 100 == 99)) > len(cents))


def _fits_code_family(codes: Floats, others: Floats) -> bool:
    """Return False for 7, 8 or 9 unless `others` is a scale of consecutive whole numbers."""
    if not 0 < codes[0] < 10:
        return True
    is_scale = others[0] % 1 == 0 and (np.diff(others) == 1).all()
    return bool(is_scale and (codes[-1] >= 9 or codes[0] - others[-1] >= 3))


def _is_detached(code: float, code_rows: float, others: Floats, counts: Floats) -> bool:
    """Return whether the gap below `code` is too wide for the upper tail of ascending `others`."""
    gap, spacings = code - others[-1], np.diff(others)
    if len(others) <= _MAX_DISCRETE_VALUES:
        if (spacings != 1).any():
            return bool(len(others) > 2 and gap >= 5 * spacings.max())
        # Extrapolate the decay of the last two frequencies over the unobserved values in the gap.
        decay = min(counts[-1] / counts[-2], 1)
        is_bounded = counts[-1] * decay >= _MIN_POINT_MASS and (len(others) > 2 or abs(code) >= 9)
        return bool(
            gap >= 2 and (is_bounded or code_rows >= _MIN_POINT_MASS or gap > 5 * len(others))
        )

    resolution = np.median(spacings[-5:])
    rows_above = np.cumsum(counts[::-1])[::-1]
    center = min(int((rows_above > rows_above[0] / 2).sum()) - 1, len(others) // 2)
    tail_start = int((rows_above > max(code_rows, _MIN_TAIL_ROWS)).sum()) - 1
    tail_start = int(np.clip(tail_start, center + 1, len(others) - 4))
    if gap < max(2 * resolution, (others[-1] - others[tail_start]) / 10):
        return False
    # In a Pareto tail, each spacing of the logarithms times its rank is exponential with a common
    # mean (Renyi's representation). Lighter tails make this test conservative.
    log_distances = np.log(np.append(others[tail_start:], code - resolution) - others[center])
    scaled_spacings = np.diff(log_distances) * (
        np.append(rows_above[tail_start + 1 :], 0) + code_rows
    )
    p_value = (1 - scaled_spacings[-1] / scaled_spacings.sum()) ** rows_above[tail_start + 1]
    return bool(p_value < _GAP_P_VALUE)
