"""Error metrics for estimated effects."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci.exceptions import InputError


def _compute_errors(true_effect: ArrayLike, estimated_effect: ArrayLike) -> NDArray[np.float64]:
    """Validate both vectors, and return `estimated_effect` minus `true_effect`."""
    vectors = []
    for name, values in (("true", true_effect), ("estimated", estimated_effect)):
        vector = np.asarray(values, dtype=np.float64)
        # Many estimators return shape (n, 1), which would broadcast to (n, n) against a vector.
        if vector.ndim == 2 and vector.shape[1] == 1:
            vector = vector[:, 0]
        if vector.ndim != 1 or not vector.size:
            raise InputError(f"{name}_effect must have shape (n_rows,), not {vector.shape}.")
        if invalid_count := np.count_nonzero(~np.isfinite(vector)):
            raise InputError(
                f"{invalid_count} of the {vector.size} values of {name}_effect are missing "
                "or infinite."
            )
        vectors.append(vector)
    true, estimated = vectors
    if true.size != estimated.size:
        raise InputError(f"There are {true.size} true effects but {estimated.size} estimated ones.")
    return estimated - true


def ate_error(true_effect: ArrayLike, estimated_effect: ArrayLike) -> float:
    """Compute the absolute error of the average treatment effect (ATE).

    Parameters
    ----------
    true_effect, estimated_effect : array-like of shape (n_rows,) or (n_rows, 1)
        Each row's true and estimated effect.

    Returns
    -------
    float
        The absolute difference between the two means.

    Raises
    ------
    InputError
        If the lengths differ, or a value is missing or infinite.
    """
    return float(abs(_compute_errors(true_effect, estimated_effect).mean()))


def pehe(true_effect: ArrayLike, estimated_effect: ArrayLike) -> float:
    """Compute the precision in estimation of heterogeneous effects (PEHE).

    Parameters
    ----------
    true_effect, estimated_effect : array-like of shape (n_rows,) or (n_rows, 1)
        Each row's true and estimated effect.

    Returns
    -------
    float
        The mean squared error, which Kiriakidou and Diou (2023) report.

    Raises
    ------
    InputError
        If the lengths differ, or a value is missing or infinite.
    """
    return float(np.square(_compute_errors(true_effect, estimated_effect)).mean())


def root_pehe(true_effect: ArrayLike, estimated_effect: ArrayLike) -> float:
    """Compute the square root of `pehe`, which most papers report.

    Parameters
    ----------
    true_effect, estimated_effect : array-like of shape (n_rows,) or (n_rows, 1)
        Each row's true and estimated effect.

    Returns
    -------
    float
        The root mean squared error.

    Raises
    ------
    InputError
        If the lengths differ, or a value is missing or infinite.

    Examples
    --------
    >>> from nnci.evaluation import root_pehe
    >>> root_pehe([1.0, 2.0], [3.0, 0.0])
    2.0
    """
    return float(np.sqrt(pehe(true_effect, estimated_effect)))


METRICS: dict[str, Callable[[ArrayLike, ArrayLike], float]] = {
    "ate_error": ate_error,
    "pehe": pehe,
    "root_pehe": root_pehe,
}

# Maps each column suffix to the data split and the `Dataset` attribute that it is scored on.
METRIC_VARIANTS = {
    "": ("test", "true_effect"),
    "_train": ("train", "true_effect"),
    "_realized": ("test", "realized_effect"),
    "_train_realized": ("train", "realized_effect"),
}
MEASURES = [metric + suffix for suffix in METRIC_VARIANTS for metric in METRICS]
