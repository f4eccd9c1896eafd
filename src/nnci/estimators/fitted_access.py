"""What the estimators' mixins need from a fitted estimator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from narwhals.stable.v2.dependencies import is_pandas_dataframe
from sklearn.exceptions import NotFittedError

from nnci import inference
from nnci._statistics import Floats
from nnci.estimators.fitted import FittedModel, Indices
from nnci.inference.covariates import decode_covariates


class FittedAccess:
    """The base class of the mixins."""

    fitted_: FittedModel

    if TYPE_CHECKING:

        def cross_fit(self) -> inference.CrossFit: ...

    @property
    def _fitted(self) -> FittedModel:
        if not hasattr(self, "fitted_"):
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted. Call fit(X, y, treatment=...) first."
            )
        return self.fitted_

    def _encode_rows(self, X: Any) -> tuple[Floats, Indices]:
        """Return the encoded rows of ``X``, or else of ``data_``, and their identities."""
        fitted = self._fitted
        if X is None:
            data = fitted.observed_data
            return data.x, fitted.input_identities[data.row_indices]
        x = fitted.data.encoder.transform(X)
        return x, fitted.identify_rows(x, X.index if is_pandas_dataframe(X) else None)

    def _decode_covariates(self, names: Any = None) -> Iterator[inference.Covariate]:
        return decode_training_covariates(
            self._fitted, [names] if isinstance(names, str) else names
        )


def decode_training_covariates(
    fitted: FittedModel, names: Any = None
) -> Iterator[inference.Covariate]:
    """Yield the named covariates for the rows of ``cross_fit()``; by default, all those in use."""
    data, excluded = fitted.data, fitted.adjustment.excluded_covariates
    if names is None:
        return (c for c in decode_covariates(data.encoder, data.x) if c.name not in excluded)
    return decode_covariates(data.encoder, data.x, list(map(str, names)))
