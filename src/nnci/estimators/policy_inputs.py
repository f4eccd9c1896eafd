"""What a policy needs from a fitted estimator: predictions, support and tie-break keys."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnci._statistics import Floats
from nnci.estimators import row_effects
from nnci.estimators.fitted import NEW_ROW, FittedModel, Indices, RowPredictions
from nnci.inputs import CausalData
from nnci.inputs.columns import get_native_numbers, read_labels
from nnci.inputs.tables import Table, find_columns
from nnci.policy.rules import CONTROL, Mask
from nnci.policy.support import PolicyInputs
from nnci.policy.tie_breaking import MIN_UNSHIFTED_ROWS, RepeatedPatterns, choose_key_shift

# A tail runs from this quantile to the extreme, and new values may extend it by twice its length.
_TAIL_QUANTILE = 0.1
_TAIL_EXTENSION = 2


def build_policy_inputs(
    fitted: FittedModel,
    x: Floats,
    predictions: RowPredictions,
    keys: Floats,
    *,
    check_neighbors: bool,
) -> PolicyInputs:
    """Combine the `predictions` and tie-break `keys` of the encoded rows `x` with their support.

    `has_neighbors` is all False without `check_neighbors`, or for a model without row intervals.
    """
    has_neighbors = np.zeros(predictions.outcomes.shape, bool)
    if check_neighbors and row_effects.has_intervals(fitted):
        for arm in range(1, fitted.data.n_arms):
            intervals = row_effects.compute_intervals(fitted, x, predictions, (arm, CONTROL), 0.95)
            has_neighbors[:, arm] = intervals.supported
        has_neighbors[:, CONTROL] = has_neighbors.any(axis=1)
    in_range = find_rows_in_range(fitted, x)
    return PolicyInputs(predictions.outcomes, predictions.propensity, keys, in_range, has_neighbors)


def find_rows_in_range(fitted: FittedModel, x: Floats) -> Mask:
    """Return the mask of the encoded rows `x` that are not far outside the training data.

    A skewed covariate often exceeds its training range by several standard deviations, so a value
    that is a plausible continuation of its tail counts as being at the end of that range.
    """
    in_range = fitted.training_range.compute_excess(x) == 0
    if not in_range.all():
        clipped = _clip_long_tails(x[~in_range], fitted.observed_data)
        in_range[~in_range] = fitted.training_range.compute_excess(clipped) == 0
    return in_range


def find_repeated_patterns(fitted: FittedModel) -> RepeatedPatterns:
    """Return the covariate patterns that are point masses among the rows with an outcome."""
    data = fitted.observed_data
    return RepeatedPatterns.from_data(data.x, data.unit_counts.astype(np.float64))


def predict_as_new_rows(
    fitted: FittedModel, x: Floats, rows: Indices, patterns: RepeatedPatterns
) -> RowPredictions:
    """Predict with the average of the folds' models, even where `rows` has a training index.

    A training row is still excluded from its neighbors, unless it has one of the repeated
    `patterns`, all of whose rows must get the same prediction.
    """
    rows = np.where(patterns.select_rows(x), NEW_ROW, rows)
    return replace(fitted, predicts_out_of_fold=False).predict(x, rows)


def shift_small_table_keys(
    keys: Floats,
    x: Floats,
    row_ids: Sequence[Any] | None,
    data: CausalData,
    patterns: RepeatedPatterns,
) -> Floats:
    """Shift the `keys` of repeated patterns in the whole table `x`, if it has few rows.

    A table with as many rows as `data` is never shifted, since the budget was met with its keys.
    """
    if len(x) >= min(MIN_UNSHIFTED_ROWS, len(data)):
        return keys
    return (keys + patterns.select_rows(x) * choose_key_shift(x, row_ids)) % 1


def find_empty_rows(X: Any, data: CausalData) -> Mask:
    """Return the mask of the rows of the user's table `X` in which every covariate is missing.

    Such a row, for example a footnote of a spreadsheet, is imputed to a typical row, so its
    encoding looks supported. The mask is all False if the training `data` had such a row.
    """
    table, encoder = Table(X), data.encoder
    sources = np.unique(encoder.source_indices).tolist()
    is_empty = np.full(table.n_rows, bool(sources))
    if encoder.has_names and table.names is not None:
        sources = find_columns([encoder.source_names[j] for j in sources], table.names, "X")
    for column in map(table.column, sources):
        numbers = get_native_numbers(column, "X")
        is_empty &= read_labels(column, "X").codes < 0 if numbers is None else np.isnan(numbers)
        if not is_empty.any():
            return is_empty
    all_have_indicators = np.count_nonzero(encoder.missing_indicator_mask) == len(sources)
    return is_empty & ~(
        all_have_indicators & data.x[:, encoder.missing_indicator_mask].all(axis=1).any()
    )


def _clip_long_tails(x: Floats, data: CausalData) -> Floats:
    """Clip to the training range the continuous values of `x` that are within the extended tail."""
    low, high, clipped = data.x.min(axis=0), data.x.max(axis=0), x.copy()
    for j in np.flatnonzero(data.encoder.continuous_mask & ((x < low) | (x > high)).any(axis=0)):
        extremes = np.array([low[j], high[j]])
        quantiles = np.quantile(data.x[:, j], [_TAIL_QUANTILE, 1 - _TAIL_QUANTILE])
        lower_limit, upper_limit = extremes + _TAIL_EXTENSION * (extremes - quantiles)
        is_plausible = (x[:, j] >= lower_limit) & (x[:, j] <= upper_limit)
        clipped[is_plausible, j] = x[is_plausible, j].clip(*extremes)
    return clipped
