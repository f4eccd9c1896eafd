"""The neighbour features as a scikit-learn transformer."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nnci.neighbors.checks import ARM_NAMES
from nnci.neighbors.index import NeighborIndex, Neighbors
from nnci.neighbors.subsampling import Seed


class NeighborOutcomes(TransformerMixin, BaseEstimator):
    """Transform rows into the mean outcome of their k nearest neighbours in each arm.

    To keep a row's outcome out of its features, ``fit_transform`` excludes each row and its
    group. ``transform`` does the same for a row that equals a unique training row up to
    floating-point rounding. The two differ on duplicate rows, which ``transform`` can't
    distinguish, and after a step that changes the training rows' values between the two calls,
    such as ``TargetEncoder`` or randomized ``PCA``. In those cases, pass row identifiers as
    ``groups`` and ``query_groups``. With metadata routing enabled, ``treatment`` is requested by
    default.

    Parameters
    ----------
    k : int, default=11
        The number of neighbours in each arm.
    arms : sequence of labels, optional
        The 2 to 20 labels of ``treatment``, in the order of the result's columns.
    metric : {"euclidean", "manhattan", "chebyshev", "minkowski"}, default="euclidean"
        The distance metric. ``p`` sets the power of "minkowski".
    p : float, optional
        A Minkowski power of at least 1. It overrides the default metric.
    feature_weights : array-like of shape (n_columns,), optional
        Factors on each column's differences, such as 1 / standard deviation.
    subsample : int, optional
        The size of a random subsample of reference rows to search, stratified by arm.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the subsample.
    n_threads : int, optional
        The thread count, by default OpenMP's limit. It doesn't affect the result.

    Attributes
    ----------
    index_ : NeighborIndex
        The search index of the training rows.

    Examples
    --------
    >>> from nnci import NeighborOutcomes
    >>> X, y = [[0], [1], [2], [4]], [10, 20, 30, 40]
    >>> NeighborOutcomes(k=1).fit(X, y, treatment=[0, 1, 0, 1]).transform([[3.5]])
    array([[30., 40.]])
    """

    __metadata_request__fit: ClassVar = {"treatment": True}

    def __init__(
        self,
        k: int = 11,
        *,
        arms: Iterable[Hashable] | None = None,
        metric: str = "euclidean",
        p: float | None = None,
        feature_weights: ArrayLike | None = None,
        subsample: int | None = None,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.k = k
        self.arms = arms
        self.metric = metric
        self.p = p
        self.feature_weights = feature_weights
        self.subsample = subsample
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(
        self, X: ArrayLike, y: ArrayLike, *, treatment: ArrayLike, groups: ArrayLike | None = None
    ) -> Self:
        """Index the rows of ``X`` as reference rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The reference rows. Columns are not rescaled; see ``feature_weights``.
        y : array-like of shape (n_rows,)
            The outcomes.
        treatment : array-like of shape (n_rows,)
            Booleans, or 0 and 1. With ``arms``, any labels.
        groups : array-like of shape (n_rows,), optional
            Group labels. A row of ``X`` excludes every reference row in its group.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If an argument is invalid, or an arm has fewer than ``k`` eligible rows.
        """
        index = NeighborIndex(X, y, treatment=treatment, groups=groups, **self.get_params())
        validate_data(self, X, skip_check_array=True)
        self.index_ = index
        return self

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, *, treatment: ArrayLike, groups: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Fit, and return the leave-one-out features of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The reference rows. Columns are not rescaled; see ``feature_weights``.
        y : array-like of shape (n_rows,)
            The outcomes.
        treatment : array-like of shape (n_rows,)
            Booleans, or 0 and 1. With ``arms``, any labels.
        groups : array-like of shape (n_rows,), optional
            Group labels. A row of ``X`` excludes every reference row in its group.

        Returns
        -------
        ndarray of shape (n_rows, n_arms)

        Raises
        ------
        InputError
            If an argument is invalid, or an arm has fewer than ``k`` eligible rows.
        """
        return self.fit(X, y, treatment=treatment, groups=groups).index_.outcomes()

    def transform(
        self, X: ArrayLike, *, query_groups: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Compute the mean outcome of each row's neighbours in each arm.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns)
            The queries. One that equals a unique training row excludes that row and its group.
        query_groups : array-like of shape (n_queries,), optional
            Group labels. A query excludes the reference rows with its label.

        Returns
        -------
        ndarray of shape (n_queries, n_arms)

        Raises
        ------
        InputError
            If an argument is invalid, or an arm has fewer than ``k`` eligible rows.
        """
        return self._get_fitted_index(X).outcomes(X, query_groups=query_groups, recognize=True)

    def neighbors(
        self, X: ArrayLike | None = None, *, query_groups: ArrayLike | None = None
    ) -> Neighbors:
        """List the neighbours that ``transform(X)`` averages, or ``fit_transform`` if X is None.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_columns), optional
            The queries. One that equals a unique training row excludes that row and its group.
        query_groups : array-like of shape (n_queries,), optional
            Group labels. A query excludes the reference rows with its label.

        Returns
        -------
        Neighbors

        Raises
        ------
        InputError
            If an argument is invalid, or an arm has fewer than ``k`` eligible rows.
        """
        return self._get_fitted_index(X).neighbors(X, query_groups=query_groups, recognize=True)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the name of each arm's output column.

        Parameters
        ----------
        input_features : array-like of str, optional
            Ignored; present for scikit-learn's API.

        Returns
        -------
        ndarray of str of shape (n_arms,)
        """
        check_is_fitted(self)
        labels = self.index_.arms or ARM_NAMES
        return np.array([f"neighbor_outcome_{label}" for label in labels], dtype=object)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"arms": None} | state)  # A pickle from 0.1.0 has no "arms" key.

    def _get_fitted_index(self, X: ArrayLike | None) -> NeighborIndex:
        """Return ``index_``, after checking the column count and names of ``X``."""
        # scikit-learn's validation is slower than a one-row search, so it runs only if needed.
        if not hasattr(self, "index_"):
            check_is_fitted(self)
        is_matching_array = isinstance(X, np.ndarray) and X.shape[1:] == (self.n_features_in_,)
        if X is not None and (not is_matching_array or hasattr(self, "feature_names_in_")):
            validate_data(self, X, reset=False, skip_check_array=True)
        return self.index_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
