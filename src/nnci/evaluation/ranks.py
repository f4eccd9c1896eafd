"""The Friedman aligned-ranks test, and post-hoc tests of each model against the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtrc, ndtr

from nnci.evaluation import export
from nnci.evaluation.validation import validate_error_table
from nnci.exceptions import InputError

METHODS = {"permutation": "permutation test over all pairs", "paper": "Finner test"}
PERMUTATION_COUNT = 9_999
# With at least this many problems, the permutation distribution is replaced by its normal limit.
MIN_ASYMPTOTIC_PROBLEMS = 100
_MAX_BATCH_VALUES = 100_000
MIN_P_VALUE = float(np.finfo(np.float64).tiny)

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    statistic : float
        Friedman's aligned-ranks statistic.
    p_value : float
        Its p-value, for the null hypothesis that all models perform equally.
    table : pandas.DataFrame
        One row per model, sorted by ``mean_rank``. ``p_adjusted`` tests the model against the best,
        and ``worse`` is whether it is at most `alpha`. ``mean`` averages the successful fits, and
        ``failures`` counts the others.
    n_problems : int
        The number of problems compared.
    method, alpha, lower_is_better
        The arguments of `compare`.
    """

    statistic: float
    p_value: float
    table: pd.DataFrame
    n_problems: int
    method: str
    alpha: float
    lower_is_better: bool

    @property
    def best(self) -> Any:
        """The name of the model with the lowest mean rank. Ties go to the first column."""
        return self.table.index[0]

    @property
    def caption(self) -> str:
        """A description of the tests, the significance level and the direction."""
        return (
            f"Problems: {self.n_problems:,}; {'lower' if self.lower_is_better else 'higher'} "
            f"is better. Friedman aligned ranks: T = {self.statistic:.2f}, p = {self.p_value:.3g}. "
            f"Against the best-ranked model: {METHODS[self.method]}, at level {self.alpha:g}."
        )

    def to_markdown(self) -> str:
        """Return the table and its caption as Markdown."""
        return f"{export.to_markdown(self.table.reset_index())}\n{self.caption}\n"

    def to_latex(self) -> str:
        """Return the table as a LaTeX ``tabular``, with its caption as a comment."""
        return f"% {self.caption}\n{export.to_latex(self.table.reset_index())}"

    def to_csv(self) -> str:
        """Return the table as CSV, at full precision."""
        return export.to_csv(self.table.reset_index())

    def __str__(self) -> str:
        return self.to_markdown()


def compare(
    errors: Any, *, method: str = "permutation", alpha: float = 0.05, lower_is_better: bool = True
) -> Comparison:
    """Rank models over problems, and test each against the best.

    Parameters
    ----------
    errors : table of shape (n_problems, n_models)
        A missing or infinite value is a failed fit: it is excluded from its problem's mean, and
        ties for the worst rank.
    method : {"permutation", "paper"}, default="permutation"
        The post-hoc test. "permutation" is a max-statistic test over all pairs, with the models
        permuted within each problem. It accounts for the selection of the best model from the same
        data. "paper" is the Finner test, whose false positive rate exceeds `alpha`.
    alpha : float, default=0.05
        The significance level.
    lower_is_better : bool, default=True
        False for scores such as accuracy.

    Returns
    -------
    Comparison
        The omnibus test, and each model's mean rank and adjusted p-value.

    Raises
    ------
    InputError
        If `errors` has non-numeric values, no row or fewer than two columns, or an option is
        invalid.

    Examples
    --------
    >>> from nnci.evaluation import compare
    >>> compare({"A": [0.3, 0.4, 0.2], "B": [0.5, 0.9, 0.6]}).best
    'A'
    """
    if method not in METHODS:
        raise InputError(f"method must be {' or '.join(map(repr, METHODS))}, not {method!r}.")
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1, such as 0.05, not {alpha!r}.")
    table = validate_error_table(errors)
    n, k = table.shape
    ranks = compute_aligned_ranks(table.to_numpy() * (1 if lower_is_better else -1))
    mean_ranks = ranks.mean(axis=0)
    p_adjusted = finner_test(mean_ranks, n) if method == "paper" else _run_permutation_test(ranks)
    summary = pd.DataFrame(
        {
            "mean_rank": mean_ranks,
            "p_adjusted": p_adjusted,
            "worse": p_adjusted <= alpha,
            "mean": table.mean().to_numpy(),
            "failures": table.isna().sum().to_numpy(),
        },
        index=table.columns.to_flat_index().rename("model"),
    ).sort_values("mean_rank", kind="stable")
    statistic = _compute_friedman_statistic(ranks)
    p_value = max(float(chdtrc(k - 1, statistic)), MIN_P_VALUE)
    return Comparison(statistic, p_value, summary, n, method, alpha, lower_is_better)


def compute_aligned_ranks(errors: Floats) -> Floats:
    """Return the joint midranks of `errors` minus each problem's mean. NaN ranks last."""
    failed = np.isnan(errors)
    count = np.maximum((~failed).sum(axis=1, keepdims=True), 1)
    # This order of operations makes integers and equal values tie exactly, in any column order.
    shifted = errors - np.fmin.reduce(errors, axis=1, keepdims=True)
    total = np.nansum(np.sort(shifted, axis=1), axis=1, keepdims=True)
    aligned = np.where(failed, np.inf, (count * shifted - total) / count)
    return pd.Series(aligned.ravel()).rank().to_numpy().reshape(errors.shape)


def _compute_friedman_statistic(ranks: Floats) -> float:
    n, k = ranks.shape
    total = n * k
    # Centering the ranks avoids catastrophic cancellation in the textbook formula.
    centered = ranks - (total + 1) / 2
    sum_of_squares = total * (total**2 - 1) / 12 - np.square(centered.sum(axis=1)).sum() / k
    return float((k - 1) * np.square(centered.sum(axis=0)).sum() / sum_of_squares)


def finner_test(mean_ranks: ArrayLike, n_problems: int) -> Floats:
    """Test each model against the best, with Finner's step-down adjustment.

    Parameters
    ----------
    mean_ranks : array-like of shape (n_models,)
        Each model's mean aligned rank.
    n_problems : int
        The number of problems that were ranked.

    Returns
    -------
    ndarray of shape (n_models,)
        The adjusted p-values, in the order of `mean_ranks`. The best model's is NaN.
    """
    ranks = np.asarray(mean_ranks, dtype=np.float64)
    k = len(ranks)
    best, *rest = np.argsort(ranks, kind="stable")
    others = rest[::-1]  # Sorted by ascending p-value.
    z = (ranks[others] - ranks[best]) / np.sqrt(k * (k * n_problems + 1) / 6)
    with np.errstate(divide="ignore"):  # A model tied with the best has p = 1.
        step_down = -np.expm1((k - 1) / np.arange(1, k) * np.log1p(-2 * ndtr(-z)))
    adjusted = np.full(k, np.nan)
    adjusted[others] = np.maximum.accumulate(step_down).clip(MIN_P_VALUE, 1)
    return adjusted


def _run_permutation_test(ranks: Floats) -> Floats:
    """Return each model's max-statistic p-value against the best model.

    Each pair's difference is studentized. The unscaled range of the rank sums would be
    anti-conservative when some models are nearly identical, and conservative when one is far worse.
    """
    best, k = ranks.sum(axis=0).argmin(), ranks.shape[1]
    informative = ranks[np.ptp(ranks, axis=1) > 0]
    observed = _compute_squared_z(informative)[best]
    if len(informative) < MIN_ASYMPTOTIC_PROBLEMS:
        null_maxima = _simulate_null_maxima(informative)
        p_values = (1 + (null_maxima >= observed[:, None]).sum(axis=1)) / (1 + PERMUTATION_COUNT)
    else:
        p_values = np.array([compute_normal_range_tail(q, k) for q in np.sqrt(2 * observed)])
    p_values[best] = np.nan
    return p_values


def _compute_squared_z(ranks: Floats) -> Floats:
    """Return sum(d)^2 / sum(d^2) for each pair's rank differences d, with shape (..., k, k)."""
    ranks = ranks - ranks[..., :1]  # Reduces cancellation when two models have similar ranks.
    sums = ranks.sum(axis=-2)
    products = ranks.swapaxes(-1, -2) @ ranks
    squares = products.diagonal(axis1=-2, axis2=-1)
    sum_of_squares = squares[..., :, None] + squares[..., None, :] - 2 * products
    # Ranks are multiples of 1/2, so sum_of_squares is below 1/4 only for identical models.
    return np.square(sums[..., :, None] - sums[..., None, :]) / np.maximum(sum_of_squares, 0.25)


def _simulate_null_maxima(ranks: Floats) -> Floats:
    """Return the maximum squared z over all pairs, for each random permutation of `ranks`."""
    # A fixed seed and a canonical order make the p-values independent of row and column order.
    rng = np.random.default_rng(0)
    sorted_ranks = np.sort(ranks, axis=1)
    sorted_ranks = sorted_ranks[np.lexsort(sorted_ranks.T)]
    n, k = ranks.shape
    batch_size = max(1, _MAX_BATCH_VALUES // (k * max(n, k)))
    maxima = []
    for start in range(0, PERMUTATION_COUNT, batch_size):
        replicates = np.tile(sorted_ranks, (min(batch_size, PERMUTATION_COUNT - start), 1, 1))
        maxima.append(
            _compute_squared_z(rng.permuted(replicates, axis=2, out=replicates)).max(axis=(1, 2))
        )
    return np.concatenate(maxima)


def compute_normal_range_tail(q: float, k: int) -> float:
    """Return the probability that the range of `k` standard normal values exceeds `q`.

    SciPy's ``studentized_range.sf`` computes one minus the CDF, which underflows in the tail.
    """
    if q <= 0:
        return 1.0
    maximum, step = np.linspace(q / 2 - 12, q / 2 + 12, 1201, retstep=True)
    cdf = ndtr(maximum)
    density = k * np.exp(-(maximum**2) / 2) / np.sqrt(2 * np.pi) * cdf ** (k - 1)
    with np.errstate(divide="ignore"):
        exceedance_probability = -np.expm1(
            (k - 1) * np.log1p(-np.minimum(ndtr(maximum - q) / cdf, 1))
        )
    return float(np.clip(step * (density * exceedance_probability).sum(), MIN_P_VALUE, 1))
