"""Each row's CATE with its interval, and the table of all of a row's predictions."""

from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from nnci import hyperparameters
from nnci._parallel import map_in_threads, one_blas_thread
from nnci._statistics import Floats, subtract_control
from nnci.cate.column_names import get_interval_names, get_prediction_names
from nnci.cate.support import CommonSupport, compute_balancing_scores
from nnci.estimators.cross_fit_table import build_cross_fit
from nnci.estimators.fitted import FittedModel, Indices, RowPredictions
from nnci.exceptions import NotEstimableError
from nnci.inference import average_effect
from nnci.inference.estimate import check_level
from nnci.neighbors.runtime import resolve_thread_count

ArmPair = tuple[int, int]

# A row's last digit can depend on its index in a matrix product, so all callers use this size.
BATCH_ROWS = 8192

NO_INTERVALS = (
    'This model has no intervals for single rows: they need recipe="auto", fitted by nnci 0.2 or '
    "later. Fit it again to get them."
)


class RowIntervals(NamedTuple):
    low: Floats
    high: Floats
    supported: NDArray[np.bool_]


def has_intervals(fitted: FittedModel) -> bool:
    return fitted.predictor.variance is not None


def compute_intervals(
    fitted: FittedModel, x: Floats, predictions: RowPredictions, pair: ArmPair, level: float
) -> RowIntervals:
    """Return the intervals and support for the first arm of ``pair`` against the second."""
    check_level(level)
    if not has_intervals(fitted):
        raise NotEstimableError(NO_INTERVALS)
    sorted_pair, model = (min(pair), max(pair)), predictions.model
    scaling, excess = fitted.predictor.scaling, fitted.training_range.compute_excess(x)
    scores = compute_balancing_scores(
        scaling.transform_outcome(model.outcomes), model.propensity, sorted_pair
    )
    supported, extrapolation = _get_common_support(fitted, sorted_pair).evaluate(scores)
    extrapolation += (hyperparameters.EXTRAPOLATION_ERROR_PER_SD * excess) ** 2
    column = [*combinations(range(fitted.data.n_arms), 2)].index(sorted_pair)
    variances = model.variances[:, column] + extrapolation * scaling.outcome_scale**2
    variances += fitted.bias_allowance[sorted_pair] ** 2
    half_width = -ndtri((1 - level) / 2) * np.sqrt(variances)

    effect = predictions.outcomes[:, pair[0]] - predictions.outcomes[:, pair[1]]
    max_effect = np.ptp(fitted.outcome_range) if fitted.outcome_range else np.inf
    low, high = np.clip([effect - half_width, effect + half_width], -max_effect, max_effect)
    if not fitted.predictor.members:
        # Without covariates the CATE is the ATE, whose interval allows for rare events.
        arm, versus = (fitted.data.arms[index] for index in pair)
        with suppress(NotEstimableError):
            ate = average_effect(build_cross_fit(fitted), level=level, arm=arm, versus=versus)
            low, high = np.minimum(ate.interval[0], effect), np.maximum(ate.interval[1], effect)
    return RowIntervals(low, high, supported & (excess == 0))


def is_effect_constant(fitted: FittedModel, pair: ArmPair) -> bool:
    """Return whether calibration removed all the heterogeneity in this pair's effect."""
    predictor = fitted.predictor
    slopes = np.column_stack([np.zeros(fitted.data.n_arms - 1), predictor.calibration.slope])
    is_corrected = predictor.correction is not None and bool(
        np.append(0, predictor.correction.effect_weights)[[*pair]].any()
    )
    is_heterogeneous = is_corrected or np.any(slopes[:, pair[0]] != slopes[:, pair[1]])
    return not (predictor.members and is_heterogeneous)


def predict_table(
    fitted: FittedModel, x: Floats, identities: Indices, level: float = 0.95
) -> dict[str, Any]:
    """Return the prediction columns, and the interval columns if the model has them."""

    def predict_batch(start: int) -> dict[str, Any]:
        rows = slice(start, start + BATCH_ROWS)
        return build_columns(fitted, x[rows], fitted.predict(x[rows], identities[rows]), level)

    if len(x) <= BATCH_ROWS:
        with one_blas_thread:
            return predict_batch(0)
    starts = zip(range(0, len(x), BATCH_ROWS))
    batches = list(
        map_in_threads(predict_batch, starts, resolve_thread_count(fitted.settings.n_threads))
    )
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def build_columns(
    fitted: FittedModel, x: Floats, predictions: RowPredictions, level: float
) -> dict[str, Any]:
    """Return the columns of ``predict_table`` for one batch of rows."""
    data, outcomes = fitted.data, predictions.outcomes
    propensity = predictions.propensity[:, 1:] if data.n_arms == 2 else predictions.propensity
    values = np.hstack([subtract_control(outcomes), outcomes, propensity]).T
    columns = dict(zip(get_prediction_names(data), values, strict=True))
    if has_intervals(fitted):
        pairs = [(arm, 0) for arm in range(1, data.n_arms)]
        by_arm = [compute_intervals(fitted, x, predictions, pair, level) for pair in pairs]
        by_field = [column for field in zip(*by_arm, strict=True) for column in field]
        columns |= dict(zip(get_interval_names(data), by_field, strict=True))
    return columns


def _get_common_support(fitted: FittedModel, pair: ArmPair) -> CommonSupport:
    if pair not in fitted.support_cache:
        out_of_fold = fitted.out_of_fold
        assert out_of_fold is not None and out_of_fold.predictor_propensity is not None
        outcomes = fitted.predictor.scaling.transform_outcome(out_of_fold.predictor_outcomes)
        scores = compute_balancing_scores(outcomes, out_of_fold.predictor_propensity, pair)
        arm = fitted.data.arm[fitted.training_indices]
        fitted.support_cache[pair] = CommonSupport(
            scores[arm == pair[0]], scores[arm == pair[1]], fitted.settings.n_threads
        )
    return fitted.support_cache[pair]
