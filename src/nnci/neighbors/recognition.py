"""Recognition of training rows among queries, up to floating-point rounding.

An earlier step of a pipeline may round differently in ``fit_transform`` and in ``transform``, as
PCA does. A training row that isn't recognised becomes its own nearest neighbour, and its outcome
leaks into its features.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nnci import _knn

# Tolerances as fractions of a column's scale. They allow for the cancellation in a centred
# matrix product: 2**11 units in the last place of float32, and 2**20 of float64.
FLOAT32_TOLERANCE = 2.0**-12
FLOAT64_TOLERANCE = 2.0**-32

_MAX_SAMPLE_ROWS = 4096  # rows from which the columns' scales are estimated
_MAX_FLOAT32_INTEGER = 2**24  # every larger float32 is an integer, whatever it measures


class RowRecognizer:
    """Find the training row that each query equals, exactly or up to rounding.

    The result for a query doesn't depend on the other queries. Rows that occur more than once in
    ``x`` are never recognised, because they can't be told apart.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_columns)
        The finite, C-ordered float64 training rows. They are not copied.
    feature_weights : ndarray of shape (n_columns,)
        The factors on each column's differences in the search.
    """

    def __init__(self, x: NDArray[np.float64], feature_weights: NDArray[np.float64]) -> None:
        self._x, self._feature_weights = x, feature_weights
        self._exact_finder = _knn.RowFinder(x)

    def find_rows(self, queries: NDArray[np.float64]) -> NDArray[np.int32]:
        """Return the index of the training row that each query equals, or -1 for a new row."""
        rows = self._exact_finder.find(queries)
        is_unmatched = rows < 0
        if is_unmatched.any():
            is_unmatched &= self._approximate_finder.screen_queries(queries)
            if is_unmatched.any():
                is_unmatched &= np.isfinite(queries).all(axis=1)
                rows[is_unmatched] = self._approximate_finder.find_rows(queries[is_unmatched])
        return rows

    @cached_property
    def _approximate_finder(self) -> _ApproximateRowFinder:
        unique_rows = np.flatnonzero(self._exact_finder.find(self._x) >= 0)
        return _ApproximateRowFinder(self._x, unique_rows, self._feature_weights)


class _ApproximateRowFinder:
    """A k-d tree over ``x[unique_rows]``, in units where rounding errors have a known size."""

    def __init__(
        self,
        x: NDArray[np.float64],
        unique_rows: NDArray[np.intp],
        feature_weights: NDArray[np.float64],
    ) -> None:
        from scipy.spatial import KDTree  # Imported here, so that the search needs only NumPy.

        self._x, self._unique_rows = x, unique_rows
        self._is_integer = np.all((x == np.rint(x)) & (np.abs(x) < _MAX_FLOAT32_INTEGER), axis=0)
        self._center, self._scale = _estimate_location_and_scale(
            x, np.where(self._is_integer, 0, feature_weights)
        )
        self._tree = KDTree(self._standardize(x[unique_rows]), balanced_tree=False)
        float64_columns = np.flatnonzero(~_is_float32(x).any(axis=0))
        self._screen_column = float64_columns[0] if len(float64_columns) else None
        if self._screen_column is not None:
            column = self._screen_column
            values = np.sort(x[:, column])
            # The factor exceeds the largest contraction in _standardize.
            radius = 2**6 * FLOAT64_TOLERANCE * (self._scale[column] + np.abs(values))
            self._screen_starts, self._screen_stops = np.sort([values - radius, values + radius])

    def screen_queries(self, queries: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return False for the queries that one float64 column shows to be new rows.

        This binary search is much cheaper than a query of the k-d tree.
        """
        if self._screen_column is None:
            return np.ones(len(queries), bool)
        values = queries[:, self._screen_column]
        is_near = self._screen_starts.searchsorted(values) > self._screen_stops.searchsorted(values)
        return is_near | _is_float32(values)

    def find_rows(self, queries: NDArray[np.float64]) -> NDArray[np.int32]:
        """Return each query's nearest row if every column is within its tolerance, or else -1."""
        rows = np.full(len(queries), -1, np.int32)
        standardized = self._standardize(queries)
        distances, nearest = self._tree.query(
            standardized, p=np.inf, distance_upper_bound=FLOAT32_TOLERANCE
        )
        is_close = np.isfinite(distances)
        if is_close.any():
            candidates = self._unique_rows[nearest[is_close]]
            # The values show their precision even after a later step has cast them to float64.
            is_float32 = _is_float32(queries[is_close]) | _is_float32(self._x[candidates])
            tolerance = np.where(
                is_float32 & ~self._is_integer, FLOAT32_TOLERANCE, FLOAT64_TOLERANCE
            )
            differences = np.abs(standardized[is_close] - self._tree.data[nearest[is_close]])
            rows[is_close] = np.where((differences <= tolerance).all(axis=1), candidates, -1)
        return rows

    def _standardize(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """Centre and scale ``x``, and contract outliers, whose rounding errors are larger.

        The error of a matrix product grows with the norm of the row, so a row more than 4 scales
        from the centre is divided by up to 16. Beyond that, arcsinh makes differences relative.
        """
        with np.errstate(over="ignore"):
            scores = ((x - self._center) / self._scale).clip(-1e300, 1e300)
        row_norms = np.abs(scores).max(axis=1, keepdims=True)
        scores /= np.sqrt(row_norms / 4).clip(1, 16)
        return 16 * np.arcsinh(scores / 16)


def _estimate_location_and_scale(
    x: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's median, and the magnitude to which its rounding error is relative.

    The scale is the interquartile range of the distinct values, which a missing-value code doesn't
    inflate. It has two lower bounds. One covers the rounding of a column that is far from zero. The
    other covers the error that a column with a positive weight, such as a principal component
    with no variance, inherits from the widest range of any column.
    """
    sample = x[:: -(-len(x) // _MAX_SAMPLE_ROWS)]
    lower, median, upper = np.transpose(
        [np.quantile(np.unique(column), [0.25, 0.5, 0.75]) for column in sample.T]
    )
    with np.errstate(over="ignore"):
        ranges = np.minimum(np.ptp(x, axis=0), 2**10 * (upper - lower))
        widest_range = np.max(ranges * weights)
        inherited = np.divide(widest_range, weights, out=np.zeros(len(weights)), where=weights > 0)
    scale = np.max([upper - lower, np.abs(median) / 2**9, inherited / 2**8], axis=0)
    return median, np.where(scale > 0, scale, 1.0)


def _is_float32(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    with np.errstate(over="ignore"):
        return np.equal(values, values.astype(np.float32))
