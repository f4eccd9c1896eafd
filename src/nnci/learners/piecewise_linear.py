"""A piecewise-linear encoding of the continuous covariates, beside the covariates themselves."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._statistics import Floats
from nnci.inputs import Scaling

# Each key of the saved format, and the attribute that it holds.
_SAVED_KEYS = {
    "source": "source_columns",
    "low": "lower_bounds",
    "high": "upper_bounds",
    "center": "center",
    "scale": "scale",
}


@dataclass(frozen=True)
class PiecewiseLinearEncoding:
    """Output i is the standardised column ``source_columns[i]``, clipped, centred and scaled.

    The covariates come first. Each later output is a piece that rises by one across a quantile bin.
    """

    source_columns: NDArray[np.int64]
    lower_bounds: Floats
    upper_bounds: Floats
    center: Floats
    scale: Floats

    @classmethod
    def from_data(
        cls, x: Floats, is_continuous: NDArray[np.bool_], scaling: Scaling, max_bins: int
    ) -> Self:
        """Place the bins from the encoded covariates ``x``."""
        row_count, column_count = x.shape
        lower = scaling.transform_covariates(x.min(axis=0)) - hyperparameters.EXTRAPOLATION_MARGIN
        upper = scaling.transform_covariates(x.max(axis=0)) + hyperparameters.EXTRAPOLATION_MARGIN
        outputs = list(zip(range(column_count), lower, upper, strict=True))

        subsample = scaling.transform_covariates(
            x[:: row_count // hyperparameters.MAX_SUBSAMPLE_ROWS + 1]
        )
        continuous_columns = np.flatnonzero(is_continuous).tolist()
        max_pieces = min(
            row_count // hyperparameters.MIN_ROWS_PER_PIECE,
            hyperparameters.MAX_PIECES,
            hyperparameters.MAX_INPUT_CELLS // row_count - column_count,
        )
        pieces_per_column = max_pieces // max(len(continuous_columns), 1)
        bin_count = min(round(row_count ** (1 / 3)), max_bins, pieces_per_column)
        for j in continuous_columns if bin_count > 1 else ():
            levels = np.linspace(0, 1, bin_count + 1)
            edges = np.unique(np.quantile(subsample[:, j], levels, method="nearest"))
            if len(edges) > 2:
                outputs += zip([j] * (len(edges) - 1), edges[:-1], edges[1:], strict=True)

        source_columns, lower, upper = map(np.array, zip(*outputs, strict=True))
        scale = np.where(np.arange(len(outputs)) < column_count, 1, upper - lower)
        uncentered = cls(source_columns, lower, upper, np.zeros(len(outputs)), scale)
        return replace(uncentered, center=uncentered.transform(subsample).mean(axis=0) * scale)

    def transform(self, X: Floats) -> Floats:
        """Encode the standardised covariates ``X``."""
        outputs = X.take(self.source_columns, axis=1)
        np.maximum(outputs, self.lower_bounds, out=outputs)
        np.minimum(outputs, self.upper_bounds, out=outputs)
        outputs -= self.center
        outputs /= self.scale
        return outputs

    def sum_by_covariate(self, weight_norms: Floats) -> Floats:
        """Sum each row of ``weight_norms`` over the outputs that come from each covariate."""
        sources = self.source_columns
        # A piece's standard deviation is about a third of a standardised covariate's.
        sds = np.where(np.arange(len(sources)) > sources.max(), 1 / 3, 1)
        return np.stack([np.bincount(sources, row * sds) for row in weight_norms])

    def to_arrays(self) -> dict[str, Any]:
        return {key: getattr(self, attribute) for key, attribute in _SAVED_KEYS.items()}

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        return cls(**{attribute: state[key] for key, attribute in _SAVED_KEYS.items()})
