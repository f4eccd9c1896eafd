"""Neighbour features, as a function and as an index for repeated queries."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci import _knn
from nnci._checks import validate_integer
from nnci.exceptions import InputError, SizeLimitError
from nnci.neighbors import checks, runtime
from nnci.neighbors.arms import encode_treatment, get_arm_names, validate_arms
from nnci.neighbors.groups import NO_GROUP, GroupEncoder
from nnci.neighbors.recognition import RowRecognizer
from nnci.neighbors.subsampling import Seed, select_references

MAX_LISTED = 50_000_000

# The attribute for each key of a pickled NeighborIndex. The keys must not change.
_PICKLE_ATTRIBUTES = {
    "arms": "arms",
    "k": "k",
    "p": "p",
    "n_threads": "n_threads",
    "_x": "_x",
    "_y": "_y",
    "_weights": "_weights",
    "_groups": "_groups",
    "_sides": "_row_arms",
}


class Neighbors(NamedTuple):
    """The neighbours of each query, sorted by query, arm, distance and row.

    Ties can give a query more than k entries in an arm. ``pandas.DataFrame(neighbors._asdict())``
    converts the arrays to a table.

    Attributes
    ----------
    query : ndarray of shape (n_entries,)
        The index of the query.
    arm : ndarray of shape (n_entries,)
        The index in ``arms``; by default 0 for control and 1 for treated.
    row : ndarray of shape (n_entries,)
        The index of the neighbour in the reference table.
    distance : ndarray of shape (n_entries,)
        The distance from the query to the neighbour.
    weight : ndarray of shape (n_entries,)
        The neighbour's weight. The weights of one query and arm sum to 1.
    outcome : ndarray of shape (n_entries,)
        The neighbour's outcome. Its weighted sum is the feature.
    """

    query: NDArray[np.int64]
    arm: NDArray[np.int64]
    row: NDArray[np.int64]
    distance: NDArray[np.float64]
    weight: NDArray[np.float64]
    outcome: NDArray[np.float64]


class NeighborIndex:
    """A search index of reference rows, for repeated queries.

    The index copies the data, can be pickled, and is thread-safe.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The reference rows. Columns are not rescaled; see ``feature_weights``.
    y : array-like of shape (n_rows,)
        The outcomes.
    treatment : array-like of shape (n_rows,)
        Booleans, or 0 and 1. With ``arms``, any labels.
    arms : sequence of labels, optional
        The 2 to 20 labels of ``treatment``, in the order of the result's columns.
    k : int, default=11
        The number of neighbours in each arm.
    metric : {"euclidean", "manhattan", "chebyshev", "minkowski"}, default="euclidean"
        The distance metric. ``p`` sets the power of "minkowski".
    p : float, optional
        A Minkowski power of at least 1. It overrides the default metric.
    feature_weights : array-like of shape (n_columns,), optional
        Factors on each column's differences, such as 1 / standard deviation.
    groups : array-like of shape (n_rows,), optional
        Group labels. A row of ``X`` excludes every reference row in its group.
    subsample : int, optional
        The size of a random subsample of reference rows to search, stratified by arm.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the subsample.
    n_threads : int, optional
        The thread count, by default OpenMP's limit. It doesn't affect the result.

    Raises
    ------
    InputError
        If an argument is invalid, or an arm has fewer than ``k`` eligible rows.

    Examples
    --------
    >>> from nnci.neighbors import NeighborIndex
    >>> index = NeighborIndex([[0], [1], [2], [4]], [10, 20, 30, 40], treatment=[0, 1, 0, 1], k=1)
    >>> index.outcomes([[3.5]])
    array([[30., 40.]])
    """

    _copies_input = True

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        treatment: ArrayLike,
        arms: Iterable[Hashable] | None = None,
        k: int = 11,
        metric: str = "euclidean",
        p: float | None = None,
        feature_weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        subsample: int | None = None,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.arms = validate_arms(arms)
        self.k = validate_integer(k, "k")
        self.p = checks.resolve_metric_power(metric, p)
        self.n_threads = n_threads
        self._x = checks.validate_matrix(X, "X", copy=self._copies_input)
        n_rows, n_columns = self._x.shape
        self._y = checks.validate_outcome(y, n_rows, copy=self._copies_input)
        self._weights = checks.validate_feature_weights(feature_weights, n_columns)
        self._groups = None if groups is None else GroupEncoder(groups, n_rows)
        codes = encode_treatment(treatment, self.arms, n_rows)
        self._row_arms = select_references(
            codes, self._group_codes, self.k, subsample, random_state, get_arm_names(self.arms)
        )
        self._build_kernel_index()

    def outcomes(
        self,
        queries: ArrayLike | None = None,
        *,
        query_groups: ArrayLike | None = None,
        recognize: bool = False,
    ) -> NDArray[np.float64]:
        """Compute the mean outcome of each query's neighbours in each arm.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_columns), optional
            By default the rows of ``X``, each of which excludes itself and its group.
        query_groups : array-like of shape (n_queries,), optional
            Group labels. A query excludes the reference rows with its label.
        recognize : bool, default=False
            Whether a query that equals a unique row of ``X``, up to floating-point rounding,
            excludes that row and its group. ``query_groups`` takes precedence.

        Returns
        -------
        ndarray of shape (n_queries, n_arms)

        Raises
        ------
        InputError
            If an argument is invalid, or an arm has fewer than ``k`` eligible rows.
        """
        x, groups = self._validate_queries(queries, query_groups, recognize)
        with self._translate_kernel_errors(x):
            return self._kernel.compute_means(
                x, groups, runtime.resolve_thread_count(self.n_threads)
            )

    def neighbors(
        self,
        queries: ArrayLike | None = None,
        *,
        query_groups: ArrayLike | None = None,
        recognize: bool = False,
    ) -> Neighbors:
        """List the neighbours that :meth:`outcomes` averages for the same arguments.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_columns), optional
            By default the rows of ``X``, each of which excludes itself and its group.
        query_groups : array-like of shape (n_queries,), optional
            Group labels. A query excludes the reference rows with its label.
        recognize : bool, default=False
            Whether a query that equals a unique row of ``X``, up to floating-point rounding,
            excludes that row and its group. ``query_groups`` takes precedence.

        Returns
        -------
        Neighbors

        Raises
        ------
        InputError
            If an argument is invalid, or an arm has fewer than ``k`` eligible rows.
        SizeLimitError
            If there are more than 50 million entries.
        """
        x, groups = self._validate_queries(queries, query_groups, recognize)
        with self._translate_kernel_errors(x):
            counts, entries = self._kernel.find_neighbors(
                x, groups, MAX_LISTED, runtime.resolve_thread_count(self.n_threads)
            )
        if entries is None:
            raise SizeLimitError(
                f"These queries have {counts.sum():,} neighbours, counting ties, and at most "
                f"{MAX_LISTED:,} can be listed; pass fewer queries per call."
            )
        row, distance, weight = entries
        list_indices = np.repeat(np.arange(len(counts)), counts)
        order = np.lexsort((row, distance, list_indices))
        row = row[order]
        query, arm = np.divmod(list_indices, self.n_arms)
        return Neighbors(query, arm, row, distance[order], weight[order], self._y[row])

    def __getstate__(self) -> dict[str, Any]:
        # The kernel's index depends on the instruction set, so __setstate__ rebuilds it.
        return {key: getattr(self, name) for key, name in _PICKLE_ATTRIBUTES.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"arms": None} | state  # A pickle from 0.1.0 has no "arms" key.
        vars(self).update({name: state[key] for key, name in _PICKLE_ATTRIBUTES.items()})
        self._build_kernel_index()

    @property
    def n_arms(self) -> int:
        """The number of arms, which is the column count of :meth:`outcomes`."""
        return 2 if self.arms is None else len(self.arms)

    @property
    def _group_codes(self) -> NDArray[np.int32] | None:
        return None if self._groups is None else self._groups.codes

    def _build_kernel_index(self) -> None:
        self._recognizer: RowRecognizer | None = None
        with self._translate_kernel_errors(None):
            self._kernel = _knn.Index(
                self._x,
                self._y,
                self._row_arms,
                self.n_arms,
                self._group_codes,
                self._weights,
                self.k,
                self.p,
                runtime.get_instruction_set(),
                runtime.resolve_thread_count(self.n_threads),
            )

    def _validate_queries(
        self, queries: ArrayLike | None, query_groups: ArrayLike | None, recognize: bool
    ) -> tuple[NDArray[np.float64] | None, NDArray[np.int32] | None]:
        """Return the queries as float64, and the code of the group that each one excludes."""
        if queries is None:
            if query_groups is not None:
                raise InputError("query_groups needs queries; the rows of X use groups.")
            return None, None
        x = checks.validate_matrix(queries, "queries")
        if x.shape[1] != self._x.shape[1]:
            raise InputError(
                f"queries has {x.shape[1]} columns, but X has {self._x.shape[1]}; "
                "pass the same columns in the same order."
            )
        if query_groups is not None:
            if self._groups is None:
                raise InputError("query_groups needs groups, which label the rows of X.")
            return x, self._groups.encode_labels(query_groups, len(x))
        if not recognize:
            return x, None
        if self._recognizer is None:
            self._recognizer = RowRecognizer(self._x, self._weights)
        rows = self._recognizer.find_rows(x)
        if self._groups is None:
            return x, rows
        return x, np.where(rows < 0, NO_GROUP, self._groups.codes[rows])

    @contextmanager
    def _translate_kernel_errors(self, queries: NDArray[np.float64] | None) -> Iterator[None]:
        """Convert the kernel's exceptions to an ``InputError`` that names the argument."""
        try:
            yield
        except _knn.TooFewRowsError as error:
            arm, count = error.args
            raise InputError(
                f"The {get_arm_names(self.arms)[arm]} arm of treatment has only {count} eligible "
                f"rows once a row or its group is excluded, fewer than k={self.k}; lower k."
            ) from None
        except _knn.OutOfRangeError:
            name = "X" if queries is None else "queries"
            checks.check_finite(self._x if queries is None else queries, name)
            raise InputError(
                f"The distances for {name} overflow or underflow float64 at p={self.p:g}; "
                "rescale the columns, drop extreme values, or lower p."
            ) from None


class _NonCopyingIndex(NeighborIndex):
    """An index that is used within one call, and so can reference the caller's arrays."""

    _copies_input = False


def neighbor_outcomes(
    X: ArrayLike,
    y: ArrayLike,
    *,
    treatment: ArrayLike,
    arms: Iterable[Hashable] | None = None,
    k: int = 11,
    metric: str = "euclidean",
    p: float | None = None,
    queries: ArrayLike | None = None,
    feature_weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    query_groups: ArrayLike | None = None,
    subsample: int | None = None,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> NDArray[np.float64]:
    """Compute the mean outcome of each row's k nearest neighbours in each treatment arm.

    The search is exact in float64. A row is never its own neighbour, since its outcome would leak
    into its features, but a duplicate of it is a neighbour. Rows tied at the k-th distance get
    equal fractional weights, so the result doesn't depend on the row order.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The reference rows. Columns are not rescaled; see ``feature_weights``.
    y : array-like of shape (n_rows,)
        The outcomes.
    treatment : array-like of shape (n_rows,)
        Booleans, or 0 and 1. With ``arms``, any labels.
    arms : sequence of labels, optional
        The 2 to 20 labels of ``treatment``, in the order of the result's columns.
    k : int, default=11
        The number of neighbours in each arm.
    metric : {"euclidean", "manhattan", "chebyshev", "minkowski"}, default="euclidean"
        The distance metric. ``p`` sets the power of "minkowski".
    p : float, optional
        A Minkowski power of at least 1. It overrides the default metric.
    queries : array-like of shape (n_queries, n_columns), optional
        Rows to compute features for, instead of those of ``X``. They exclude no reference row,
        unless ``query_groups`` is given.
    feature_weights : array-like of shape (n_columns,), optional
        Factors on each column's differences, such as 1 / standard deviation.
    groups : array-like of shape (n_rows,), optional
        Group labels. A row of ``X`` excludes every reference row in its group.
    query_groups : array-like of shape (n_queries,), optional
        Group labels. A query excludes the reference rows with its label.
    subsample : int, optional
        The size of a random subsample of reference rows to search, stratified by arm.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the subsample.
    n_threads : int, optional
        The thread count, by default OpenMP's limit. It doesn't affect the result.

    Returns
    -------
    ndarray of shape (n_rows, n_arms) or (n_queries, n_arms)
        The float64 means. Without ``arms``, the columns are control and treated, in that order.

    Raises
    ------
    InputError
        If an argument is invalid, or an arm has fewer than ``k`` eligible rows.

    Examples
    --------
    >>> from nnci import neighbor_outcomes
    >>> neighbor_outcomes([[0], [1], [2], [4]], [10, 20, 30, 40], treatment=[0, 1, 0, 1], k=1)
    array([[30., 20.],
           [20., 40.],
           [10., 20.],
           [30., 20.]])
    """
    index = _NonCopyingIndex(
        X,
        y,
        treatment=treatment,
        arms=arms,
        k=k,
        metric=metric,
        p=p,
        feature_weights=feature_weights,
        groups=groups,
        subsample=subsample,
        random_state=random_state,
        n_threads=n_threads,
    )
    return index.outcomes(queries, query_groups=query_groups)
