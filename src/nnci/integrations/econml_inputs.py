"""Convert EconML's ``Y``, ``T``, ``X`` and ``W`` to the arguments of an nnci estimator."""

from typing import Any

import numpy as np
import pandas as pd

from nnci.exceptions import InputError
from nnci.inputs import CovariateEncoder


def squeeze_column(values: Any) -> Any:
    """Return a table of shape (n, 1) as a vector, and any other ``values`` unchanged."""
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        return values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.asarray(values)[:, 0]
    return values


def join_covariates(X: Any, W: Any) -> Any:
    """Return the columns of ``X``, followed by the other columns of ``W``. Either may be None."""
    if X is None or W is None:
        return W if X is None else X
    left, right = _convert_to_frame(X, "X"), _convert_to_frame(W, "W")
    indexes = [table.index for table in (X, W) if isinstance(table, pd.DataFrame)]
    if len(left) != len(right) or (len(indexes) == 2 and not left.index.equals(right.index)):
        raise InputError("X and W must have the same rows, and the same index if both have one.")
    left, right = (frame.set_axis(indexes[0] if indexes else left.index) for frame in (left, right))
    # DoWhy passes a confounder that is also an effect modifier in both X and W.
    common_names = left.columns.intersection(right.columns)
    if not left[common_names].equals(right[common_names]):
        raise InputError(f"X and W both have columns {list(common_names)}, with different values.")
    return pd.concat([left, right.drop(columns=common_names)], axis=1)


def fit_modifier_encoder(X: Any, joint_encoder: CovariateEncoder) -> CovariateEncoder:
    """Fit an encoder of ``X`` with the missing-value and category codes of ``joint_encoder``.

    ``joint_encoder`` was fitted to the result of ``join_covariates``, which starts with ``X``.
    """
    names = CovariateEncoder().fit(X).source_names
    specs = dict(zip(names, joint_encoder.column_specs, strict=False))
    return CovariateEncoder().fit(
        X,
        na_values={name: spec.na_values or () for name, spec in specs.items()},
        categorical=[name for name, spec in specs.items() if spec.kind == "category"],
    )


def _convert_to_frame(table: Any, prefix: str) -> pd.DataFrame:
    """Return ``table`` as a pandas frame, with ``prefix`` on each column that has no name."""
    if isinstance(table, pd.DataFrame):
        return table.rename(
            columns=lambda name: name if isinstance(name, str) else f"{prefix}{name}"
        )
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    return pd.DataFrame(table).add_prefix(prefix)
