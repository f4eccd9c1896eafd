"""An nnci estimator with EconML's interface, which DoWhy's EconML wrapper also uses."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError
from nnci.integrations.arms import Indices, resolve_arm_indices
from nnci.integrations.econml_inputs import fit_modifier_encoder, join_covariates, squeeze_column
from nnci.integrations.final_stage import FinalStage, bound_effects, get_max_effect
from nnci.integrations.resampling import SourceTable


class EconMLAdapter(BaseEstimator):
    """An nnci estimator with EconML's ``fit(Y, T, X=, W=)`` and ``effect(X, T0=, T1=)``.

    The model is trained on X and W together. Without W, ``effect(X)`` is the model's CATE. With W,
    it is the CATE given X alone: ``final_model`` regresses the model's CATEs on X, and its
    predictions are centred on the doubly robust ATE. For a binary outcome, no effect exceeds the
    difference between its two values.

    Parameters
    ----------
    model : EffectEstimator
        The nnci estimator, which ``fit`` clones. For a fitted one, see ``from_fitted``.
    final_model : regressor, optional
        A scikit-learn regressor that accepts ``sample_weight``. The default is boosted trees.

    Attributes
    ----------
    model_ : EffectEstimator
        The fitted estimator.
    encoder_ : CovariateEncoder or None
        The encoder of X, or None if the fit had only W.
    final_stage_ : FinalStage or None
        The regression of the CATEs on X, if the fit had both X and W.

    Examples
    --------
    >>> adapter = EconMLAdapter(nnci.NNDragonnet()).fit(y, treatment, X=modifiers, W=confounders)
    >>> adapter.effect(modifiers)
    """

    # The shape of one outcome, which EconML's policy interpreter reads.
    _d_y = ()
    _source: SourceTable | None = None

    def __init__(self, model: Any, final_model: Any = None) -> None:
        self.model = model
        self.final_model = final_model

    @classmethod
    def from_fitted(cls, model: Any) -> Self:
        """Wrap a fitted estimator without refitting it.

        Parameters
        ----------
        model : EffectEstimator
            A fitted estimator. X then consists of all its covariates.

        Returns
        -------
        EconMLAdapter
        """
        check_is_fitted(model)
        adapter = cls(model)
        adapter.model_, adapter.encoder_, adapter.final_stage_ = model, model.data_.encoder, None
        return adapter

    def fit(
        self,
        Y: Any,
        T: Any,
        *,
        X: Any = None,
        W: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model.

        If a fitted adapter is refitted to a bootstrap sample of its pandas rows, as by DoWhy's
        wrapper, each distinct row is fitted once and weighted by its count.

        Parameters
        ----------
        Y, T : array-like of shape (n,) or (n, 1)
            The outcomes and the treatments.
        X : array-like or data frame of shape (n, d_x), optional
            The effect modifiers, on which ``effect`` conditions.
        W : array-like or data frame of shape (n, d_w), optional
            The other confounders, over which ``effect`` averages.
        sample_weight, groups : array-like of shape (n,), optional
            Sampling weights and cluster labels, as in the model's ``fit``.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If neither ``X`` nor ``W`` is given, or their rows differ.
        OverlapError
            If ``W`` is given and the ATE is not estimable.
        """
        if X is None and W is None:
            raise InputError("The model needs covariates: pass X, W or both.")
        model = self._fit_model(
            join_covariates(X, W), squeeze_column(Y), squeeze_column(T), sample_weight, groups
        )
        encoder, final_stage = model.data_.encoder, None
        if W is not None:
            averages = np.array([model.ate(arm=arm).value for arm in model.arms_[1:]])
            encoder = None if X is None else fit_modifier_encoder(X, encoder)
            if encoder is not None:
                x = encoder.transform(X)
                final_stage = FinalStage.from_model(model, x, averages, self.final_model)
        self.model_, self.encoder_, self.final_stage_ = model, encoder, final_stage
        return self

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Floats:
        """Predict the effect of arm ``T1`` against arm ``T0``.

        Parameters
        ----------
        X : array-like or data frame of shape (n, d_x), optional
            The effect modifiers. Without them, the result is the ATE.
        T0, T1 : label or array-like of shape (n,), optional
            The arms. ``T0`` is the control by default. Two arms need neither, and may also be
            given as 0 (control) and 1 (treated).

        Returns
        -------
        ndarray of shape (n,), or (1,) without ``X``
        """
        control, treated = self._resolve_arms(X, T0, T1)
        if X is None or self.encoder_ is None:
            effects = np.zeros(len(control))
            for mask, options in self._group_by_contrast(control, treated):
                effects[mask] = self.model_.ate(**options).value
        else:
            by_arm, rows = self._predict_effects_by_arm(X), np.arange(len(X))
            effects = by_arm[rows, treated] - by_arm[rows, control]
        # Inverse probability weighting can give an ATE outside the outcome's bounds.
        return self._clip_effects(effects)

    def const_marginal_effect(self, X: Any = None) -> Floats:
        """Predict each arm's effect against the control.

        Parameters
        ----------
        X : array-like or data frame of shape (n, d_x), optional
            The effect modifiers. Without them, the result has one row, of ATEs.

        Returns
        -------
        ndarray of shape (n, arms - 1), or (n,) with two arms
            The columns are in the order of ``model_.arms_[1:]``.
        """
        check_is_fitted(self)
        arms = self.model_.arms_
        if len(arms) == 2:
            return self.effect(X)
        if X is None or self.encoder_ is None:
            return np.column_stack([self.effect(X, T1=arm) for arm in arms[1:]])
        return self._predict_effects_by_arm(X)[:, 1:]

    def effect_interval(
        self, X: Any = None, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[Floats, Floats]:
        """Return the confidence intervals of ``effect``.

        Parameters
        ----------
        X, T0, T1
            As in ``effect``.
        alpha : float, default 0.05
            One minus the confidence level.

        Returns
        -------
        low, high : ndarray of the shape of ``effect``

        Raises
        ------
        NotEstimableError
            If ``X`` is given and the fit had both X and W.
        """
        control, treated = self._resolve_arms(X, T0, T1)
        if X is not None and self.final_stage_ is not None:
            raise NotEstimableError(
                "The CATE given X alone, averaged over W, has no interval. Fit with W's columns "
                "in X, or omit X for the interval of the ATE."
            )
        limits = np.zeros((2, len(control)))
        for mask, options in self._group_by_contrast(control, treated):
            if X is None or self.encoder_ is None:
                interval = self.model_.ate(level=1 - alpha, **options).interval
                limits[:, mask] = np.reshape(interval, (2, 1))
            else:
                interval = self.model_.effect_interval(self._restore_names(X), 1 - alpha, **options)
                limits[:, mask] = np.array(interval)[:, mask]
        low, high = self._clip_effects(limits)
        return low, high

    def const_marginal_effect_interval(
        self, X: Any = None, *, alpha: float = 0.05
    ) -> tuple[Floats, Floats]:
        """Return the confidence intervals of ``const_marginal_effect``.

        Parameters
        ----------
        X, alpha
            As in ``effect_interval``.

        Returns
        -------
        low, high : ndarray of the shape of ``const_marginal_effect``

        Raises
        ------
        NotEstimableError
            If ``X`` is given and the fit had both X and W.
        """
        check_is_fitted(self)
        by_arm = [self.effect_interval(X, T1=arm, alpha=alpha) for arm in self.model_.arms_[1:]]
        low, high = by_arm[0] if len(by_arm) == 1 else np.stack(by_arm, axis=-1)
        return low, high

    def _fit_model(self, X: Any, y: Any, treatment: Any, sample_weight: Any, groups: Any) -> Any:
        """Fit a clone of ``model``, and record the table if DoWhy could resample it."""
        is_resamplable = (
            isinstance(X, pd.DataFrame)
            and isinstance(y, pd.Series)
            and isinstance(treatment, pd.Series)
            and sample_weight is None
            and groups is None
        )
        source = self._source
        if is_resamplable and source is not None and source.is_resample(y, treatment):
            X = source.restore_codes(X, y, treatment)
            return source.fit_simulation(self.model, X, y, treatment)
        model = clone(self.model).fit(
            X, y, treatment=treatment, sample_weight=sample_weight, groups=groups
        )
        self._source = SourceTable.from_fit(model, X, y, treatment) if is_resamplable else None
        return model

    def _resolve_arms(self, X: Any, T0: Any, T1: Any) -> tuple[Indices, Indices]:
        """Return the indices of arms ``T0`` and ``T1`` for each row of the result."""
        check_is_fitted(self)
        control, treated = resolve_arm_indices(self.model_.arms_, T0, T1, ("T0", "T1"))
        row_count = max(len(control), len(treated)) if X is None else len(X)
        if not {len(control), len(treated)} <= {1, row_count}:
            raise InputError(
                "T0 and T1 must each be one label, or one for each row of X; their lengths are "
                f"{len(control):,} and {len(treated):,}, for {row_count:,} rows."
            )
        return np.broadcast_to(control, row_count), np.broadcast_to(treated, row_count)

    def _group_by_contrast(
        self, control: Indices, treated: Indices
    ) -> list[tuple[Any, dict[str, Any]]]:
        """List the row mask and the model's options for each pair of different arms."""
        arms = self.model_.arms_
        return [
            ((control == i) & (treated == j), {"arm": arms[j], "versus": arms[i]})
            for i, j in np.unique(np.column_stack([control, treated]), axis=0)
            if i != j
        ]

    def _restore_names(self, X: Any) -> Any:
        """Restore the column names, which EconML and DoWhy remove without reordering columns."""
        if self.encoder_.has_names and isinstance(X, np.ndarray) and X.ndim == 2:
            return pd.DataFrame(X, columns=list(self.encoder_.source_names)).infer_objects()
        return X

    def _predict_effects_by_arm(self, X: Any) -> Floats:
        """Return the (n, arms) effects against the control, whose column is zero."""
        X = self._restore_names(X)
        if self.final_stage_ is None:
            return bound_effects(self.model_.predict(X), get_max_effect(self.model_))
        return self.final_stage_.predict(self.encoder_.transform(X))

    def _clip_effects(self, effects: Floats) -> Floats:
        max_effect = get_max_effect(self.model_)
        return effects.clip(-max_effect, max_effect)
