"""`nnci.match`."""

from typing import Any

from nnci.inputs.design import check_design
from nnci.matching.design import build_sample
from nnci.matching.matches import Matches
from nnci.matching.settings import Settings
from nnci.matching.table import SortedTable


def match(
    X: Any,
    *,
    treatment: Any,
    k: int = 1,
    distance: str = "mahalanobis",
    population: str = "treated",
    exact: Any = None,
    caliper: float | None = None,
    replace: bool = True,
    order: str | None = None,
    metric: str = "euclidean",
    p: float | None = None,
    propensity: Any = None,
    drop_unmatched: bool = False,
    treated: Any = None,
    control: Any = None,
    ids: Any = None,
    duplicates: str = "auto",
    na_values: Any = None,
    pretreatment: Any = None,
    n_threads: int | None = None,
) -> Matches:
    """Match each row of a target population to its nearest rows in the other arm.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows, n_columns)
        The covariates, without missing values.
    treatment : array-like of shape (n_rows,)
        Each row's arm, of two.
    k : int, default 1
        The number of matches for each row. With replacement, ties with the k-th are included.
    distance : {"mahalanobis", "standardized", "propensity"}, default "mahalanobis"
        The Mahalanobis distance under the covariance of all rows, the distance between
        standardized columns, or that between standardized logits of the propensity score.
    population : {"treated", "control", "all"}, default "treated"
        The target population. "att", "atc" and "ate" are equivalent.
    exact : str, int or list of those, optional
        The names or indices of the columns of `X` on which matched rows must be equal.
    caliper : float, optional
        The maximum distance of a match. Rows without a match within it are unmatched.
    replace : bool, default True
        Whether a row may be the match of several rows. If False, matching is greedy.
    order : {"largest", "smallest", "data"}, optional
        The order of greedy matching: by decreasing (the default) or increasing probability of the
        row's own arm, or as in `X`.
    metric : str, default "euclidean"
        The metric of the "standardized" distance, as in `nnci.neighbor_outcomes`.
    p : float, optional
        The power of the Minkowski metric.
    propensity : array-like of shape (n_rows,), optional
        The propensity scores. By default they come from a logistic regression on `X`.
    drop_unmatched : bool, default False
        Whether to accept rows whose stratum has too few counterparts. `caliper` implies True.
    treated, control : optional
        The label of one arm, unless the labels are 0/1, booleans or yes/no.
    ids : array-like of shape (n_rows,), optional
        Row identifiers. Identical rows count once if they share an ID, and are otherwise distinct.
    duplicates : {"auto", "keep", "drop"}, default "auto"
        Whether rows with identical covariates, treatment and outcome are distinct units or count
        once. It takes effect in `Matches.ate` and `Matches.rematch`, which have the outcome.
    na_values : list of float, or dict of str to list of float, optional
        Missing-value codes, for every column or by name, where "y" also names the outcome. An
        empty list declares that the values are real.
    pretreatment : str, int or list of those, optional
        Covariates that precede the treatment, which are kept even if they separate the outcome.
    n_threads : int, optional
        The number of search threads. The default is OpenMP's.

    Returns
    -------
    Matches

    Raises
    ------
    InputError
        If an argument is invalid, a covariate has missing values or an undeclared missing-value
        code, or a stratum has too few counterparts.
    OverlapError
        If no row has a match, or the propensity score separates the arms completely.

    Examples
    --------
    >>> import nnci
    >>> matches = nnci.match([[1.0], [5.0], [1.2], [3.0], [4.9]], treatment=[1, 1, 0, 0, 0])
    >>> matches.weights.tolist()
    [1.0, 1.0, 1.0, 0.0, 1.0]
    """
    settings = Settings.from_arguments(
        k=k,
        distance=distance,
        population=population,
        caliper=caliper,
        replace=replace,
        order=order,
        metric=metric,
        p=p,
        has_propensity=propensity is not None,
        drop_unmatched=drop_unmatched,
        n_threads=n_threads,
    )
    data = check_design(
        X,
        treatment,
        treated=treated,
        control=control,
        exact=exact,
        propensity=propensity,
        ids=ids,
        duplicates=duplicates,
        na_values=na_values,
        pretreatment=pretreatment,
    )
    table = SortedTable.from_data(data, X)
    del data  # Frees the unsorted covariates before the search.
    return Matches(build_sample(table, table.find_design_exclusions(), settings))
