"""The regression of a model's CATEs on a subset of its covariates, for ``EconMLAdapter``."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from nnci._statistics import Floats, subtract_control

_MAX_CENTERING_ITERATIONS = 200  # One suffices unless some effects are clipped.


def get_max_effect(model: Any) -> float:
    """Return the largest possible absolute effect, which is finite only for a binary outcome."""
    return model.fitted_.data.outcome_type.event_size or np.inf


def bound_effects(effects: Floats, max_effect: float) -> Floats:
    """Prepend the control's zero column, and clip so that no two arms differ by over the bound."""
    by_arm = np.column_stack([np.zeros(len(effects)), effects])
    midrange = (by_arm.min(axis=1, keepdims=True) + by_arm.max(axis=1, keepdims=True)) / 2
    by_arm = by_arm.clip(midrange - max_effect / 2, midrange + max_effect / 2)
    return (by_arm - by_arm[:, :1]).clip(-max_effect, max_effect)


@dataclass(frozen=True)
class FinalStage:
    """A regressor and an intercept for each arm's effect against the control."""

    regressors: list[Any]
    intercepts: Floats
    max_effect: float

    @classmethod
    def from_model(cls, model: Any, x: Floats, averages: Floats, regressor: Any = None) -> Self:
        """Regress the CATEs of ``model`` on ``x``, and centre the predictions on ``averages``.

        ``x`` has a row for each row of the model's input, and ``averages`` is each arm's ATE.
        """
        from sklearn.ensemble import HistGradientBoostingRegressor

        if regressor is None:
            regressor = HistGradientBoostingRegressor(max_depth=3, random_state=model.seed_ % 2**32)
        # The ATE includes the rows with a missing outcome, so the regression does too.
        fitted, max_effect = model.fitted_, get_max_effect(model)
        data = fitted.data
        x, weights = x[data.row_indices], data.weights
        effects = subtract_control(fitted.predict(data.x, fitted.data_identities).outcomes)
        regressors = [clone(regressor).fit(x, y, sample_weight=weights) for y in effects.T]
        predictions, intercepts = _predict_columns(regressors, x), np.zeros(len(averages))
        for _ in range(_MAX_CENTERING_ITERATIONS):
            bounded = bound_effects(intercepts + predictions, max_effect)
            means = np.average(bounded[:, 1:], axis=0, weights=weights)
            if np.allclose(means, averages, rtol=1e-9, atol=0):
                break
            intercepts += averages - means
        return cls(regressors, intercepts, max_effect)

    def predict(self, x: Floats) -> Floats:
        """Return the (n, arms) effects against the control, whose column is zero."""
        return bound_effects(
            self.intercepts + _predict_columns(self.regressors, x), self.max_effect
        )


def _predict_columns(regressors: list[Any], x: Floats) -> Floats:
    return np.column_stack([regressor.predict(x) for regressor in regressors])
