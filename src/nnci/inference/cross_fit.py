"""The table of out-of-fold predictions from which every estimate and diagnostic is computed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inputs.arms import Label
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.variable_types import OutcomeType

_INTEGER_FIELDS = ("treatment", "fold", "groups", "strata", "row_indices", "frequency")
_PROBABILITY_FIELDS = ("propensity", "observation_probability")
_WEIGHT_FIELDS = ("sample_weight", "complete_case_weight")
_ROW_FIELDS = (
    *("y", "outcomes", "mean_outcome", "effect", "offset"),
    *_INTEGER_FIELDS,
    *_PROBABILITY_FIELDS,
    *_WEIGHT_FIELDS,
)


@dataclass(frozen=True)
class CovariateModel:
    """The covariates of a ``CrossFit``'s rows, and the fitted model as a function of them.

    Attributes
    ----------
    x : ndarray of shape (n, d)
        The encoded covariates, in the ``CrossFit``'s row order.
    encoder : CovariateEncoder
        The encoder that produced ``x``.
    predict_outcomes : callable
        Maps encoded rows of shape (m, d) to potential outcomes of shape (m, arms).
    """

    x: Floats
    encoder: CovariateEncoder
    predict_outcomes: Callable[[Floats], Floats]


@dataclass(frozen=True)
class CrossFit:
    """Each row's data, with predictions from models that were not trained on its fold.

    Where two shapes are given, the first is for two arms and the second for more.

    Attributes
    ----------
    y : ndarray of shape (n,)
        The outcomes in their original units, with NaN where ``observed`` is False.
    treatment : ndarray of shape (n,)
        True for the treated rows; with more than two arms, each row's index in ``arms``.
    outcomes : ndarray of shape (n, arms)
        The expected outcome in each arm, the control first.
    propensity : ndarray of shape (n,) or (n, arms)
        The unclipped propensity score.
    mean_outcome : ndarray of shape (n,)
        The expected outcome given the covariates alone, for partialling-out.
    effect : ndarray of shape (n,) or (n, arms - 1)
        The estimator's CATE against the control. It precedes any pooled calibration, so that it
        is not tested on the rows that tuned it.
    fold : ndarray of shape (n,)
        The fold in which each row was held out.
    sample_weight : ndarray of shape (n,) or None
        Non-negative sampling weights.
    groups : ndarray of shape (n,) or None
        Cluster codes counted from 0.
    leftover_confounding : float or ndarray of shape (arms, arms)
        The estimated residual confounding bias of each comparison, which widens its interval.
    arms : tuple
        The arms' labels; by default 0, 1 and so on.
    strata : ndarray of shape (n, factors) or None
        The codes of the fixed effects' strata, counted from 0.
    offset : ndarray of shape (n,) or None
        The part of ``y`` that fixed effects and missing covariates explain. ``outcomes`` and
        ``mean_outcome`` exclude it.
    complete_case_weight : ndarray of shape (n,) or None
        Zero for a row with a missing confounder, and an inverse probability weight for the others.
    observation_probability : ndarray of shape (n, arms) or None
        The probability of an observed outcome in each arm. Required if ``y`` has NaN.
    row_indices : ndarray of shape (n,) or None
        Each row's index in the input table. Several rows may share one.
    propensity_floor : float or None
        The propensities' clipping threshold. By default it follows each arm's proportion. It is 0
        for propensities that are known by design.
    frequency : ndarray of shape (n,) or None
        The number of independent, identical rows that each row represents. Results equal those of
        the table in which each row is repeated that many times.
    outcome_type : OutcomeType
        Derived from ``y`` if it is not given.
    covariate_model : CovariateModel or None
        Lets ``balance`` and ``effect_drivers`` be called without covariates.

    Raises
    ------
    InputError
        If a field has an invalid shape or value.
    """

    y: Floats
    treatment: NDArray[Any]
    outcomes: Floats
    propensity: Floats
    mean_outcome: Floats
    effect: Floats
    fold: NDArray[np.int64]
    sample_weight: Floats | None = None
    groups: NDArray[np.int64] | None = None
    leftover_confounding: Any = 0.0
    arms: tuple[Label, ...] = ()
    strata: NDArray[np.int64] | None = None
    offset: Floats | None = None
    complete_case_weight: Floats | None = None
    observation_probability: Floats | None = None
    row_indices: NDArray[np.int64] | None = None
    propensity_floor: float | None = None
    frequency: NDArray[np.int64] | None = None
    outcome_type: OutcomeType = None  # type: ignore[assignment]
    covariate_model: CovariateModel | None = field(default=None, repr=False, compare=False)
    # `replace` copies this, which shows that `outcome_type` was derived and must follow a new `y`.
    _derived_outcome_type: OutcomeType | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.arms:
            arm_count = np.shape(self.propensity)[1] if np.ndim(self.propensity) == 2 else 2
            object.__setattr__(self, "arms", tuple(range(arm_count)))
        for name, values in self._get_row_fields().items():
            object.__setattr__(self, name, self._validate_field(name, np.asarray(values)))
        if self.observation_probability is None and not self.observed.all():
            raise InputError("y has missing values, so observation_probability is required.")
        if self.outcome_type is None or self.outcome_type is self._derived_outcome_type:
            outcome_type = OutcomeType.from_values(self.y, self.analysis_weights)
            object.__setattr__(self, "outcome_type", outcome_type)
            object.__setattr__(self, "_derived_outcome_type", outcome_type)

    @property
    def observed(self) -> NDArray[np.bool_]:
        """The (n,) mask of the rows that have an outcome."""
        return ~np.isnan(self.y)

    @property
    def unit_counts(self) -> NDArray[np.int64]:
        """``frequency``, or ones where there is none."""
        return np.ones(len(self.y), np.int64) if self.frequency is None else self.frequency

    @property
    def weights(self) -> Floats:
        """``sample_weight`` scaled to a maximum of 1, times ``frequency``."""
        weights = np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight
        return weights / (weights.max(initial=0) or 1) * self.unit_counts

    @property
    def analysis_weights(self) -> Floats:
        """``weights`` times ``complete_case_weight``: each row's weight in an estimate."""
        if self.complete_case_weight is None:
            return self.weights
        return self.weights * self.complete_case_weight

    @property
    def propensity_by_arm(self) -> Floats:
        """``propensity`` with shape (n, arms) for any number of arms."""
        if self.propensity.ndim == 2:
            return self.propensity
        return np.column_stack([1 - self.propensity, self.propensity])

    @property
    def effect_by_arm(self) -> Floats:
        """``effect`` with shape (n, arms), in which the control's column is zero."""
        return np.column_stack([np.zeros(len(self.y)), self.effect])

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> CrossFit:
        """Select rows.

        Parameters
        ----------
        rows : ndarray
            Row indices, or a mask of shape (n,).

        Returns
        -------
        CrossFit
        """
        selected = {name: values[rows] for name, values in self._get_row_fields().items()}
        if self.covariate_model is not None:
            x = self.covariate_model.x[rows]
            selected["covariate_model"] = replace(self.covariate_model, x=x)
        return replace(self, **selected)

    def _get_row_fields(self) -> dict[str, Any]:
        return {name: v for name in _ROW_FIELDS if (v := getattr(self, name)) is not None}

    def _get_expected_shape(self, name: str) -> tuple[int, ...]:
        row_count, arm_count = len(self.y), len(self.arms)
        widths = {"outcomes": arm_count, "observation_probability": arm_count}
        if name == "strata":
            widths[name] = (*np.asarray(self.strata).shape, 1, 1)[1]
        if arm_count > 2:
            widths |= {"propensity": arm_count, "effect": arm_count - 1}
        return (row_count, widths[name]) if name in widths else (row_count,)

    def _validate_field(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """Check the shape and range of a row field, and convert it to its dtype."""
        if values.shape != (shape := self._get_expected_shape(name)):
            raise InputError(f"{name} must have shape {shape}, not {values.shape}.")
        if name == "y" and np.isinf(values).any():
            raise InputError("y has infinite values.")
        if name != "y" and not np.isfinite(values).all():
            raise InputError(f"{name} has missing or infinite values.")
        if name in _INTEGER_FIELDS:
            return self._validate_integers(name, values)
        values = values.astype(np.float64, copy=False)
        if name in _PROBABILITY_FIELDS and ((values < 0) | (values > 1)).any():
            raise InputError(f"{name} must lie between 0 and 1.")
        if name in _WEIGHT_FIELDS and (values < 0).any():
            raise InputError(f"{name} must not be negative.")
        return values

    def _validate_integers(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        integers, arm_count = values.astype(np.int64, copy=False), len(self.arms)
        is_invalid = (integers != values) | (integers < 0)
        if name != "treatment":
            if is_invalid.any():
                raise InputError(f"{name} must hold non-negative integers.")
            return integers
        if (is_invalid | (integers >= arm_count)).any():
            expected = "0 or 1" if arm_count == 2 else f"an integer from 0 to {arm_count - 1}"
            raise InputError(f"treatment must be {expected}.")
        return integers.astype(bool) if arm_count == 2 else integers
