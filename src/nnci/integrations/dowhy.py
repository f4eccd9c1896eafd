"""An nnci estimator as a DoWhy ``CausalEstimator``."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from dowhy.causal_estimator import CausalEstimate, CausalEstimator
from sklearn.base import clone

from nnci._statistics import Floats
from nnci.exceptions import InputError, NotEstimableError
from nnci.inference import Estimate
from nnci.inference.subgroups import MAX_SUBGROUPS
from nnci.integrations.arms import Indices, resolve_arm_indices
from nnci.integrations.resampling import SourceTable, hash_indexed_rows

_POPULATIONS = {"ate": "all", "att": "treated", "atc": "control", "ato": "overlap"}
_EXCLUDED = -1  # The subgroup code of the rows that a query excludes.


@dataclass(frozen=True)
class _EffectQuery:
    """A contrast of two arms, over the rows at ``row_indices`` in the table of ``model``'s fit."""

    model: Any
    row_indices: Indices
    population: str
    arm_options: dict[str, Any]

    def estimate_average(self, level: float = 0.95) -> Estimate:
        """Estimate the average effect over all the query's rows."""
        if len(self.row_indices) == self.model.data_.input_row_count:
            return self.model.ate(self.population, level, **self.arm_options)
        subgroup = self._estimate_subgroups(np.zeros(len(self.row_indices), int), level).get(0)
        if subgroup is None or subgroup.estimate is None:
            reason = subgroup.reason if subgroup else "No row of data has a treatment."
            raise NotEstimableError(reason)
        return subgroup.estimate

    def estimate_subgroup_averages(self, codes: Indices) -> Floats:
        """Return the average effect for each subgroup code, or NaN where it is not estimable."""
        averages, batches = np.full(codes.max() + 1, np.nan), codes // (MAX_SUBGROUPS - 1)
        for batch in np.unique(batches):
            batch_codes = np.where(batches == batch, codes, _EXCLUDED)
            for code, subgroup in self._estimate_subgroups(batch_codes).items():
                if code != _EXCLUDED and subgroup.estimate is not None:
                    averages[code] = subgroup.estimate.value
        return averages

    def _estimate_subgroups(self, codes: Indices, level: float = 0.95) -> dict[int, Any]:
        labels = np.full(self.model.data_.input_row_count, _EXCLUDED)
        labels[self.row_indices] = codes
        return self.model.subgroup_effects(labels, self.population, level, **self.arm_options)


class DoWhyEstimator(CausalEstimator):
    """Backdoor adjustment by an nnci estimator, for DoWhy's estimates and refuters.

    The value, standard error, confidence interval and p-value are those of ``model.ate()``.

    Parameters
    ----------
    identified_estimand : dowhy.causal_identifier.IdentifiedEstimand
        An effect that is identified by the backdoor criterion.
    model : EffectEstimator
        The nnci estimator, which ``fit`` clones.
    **options
        The options of DoWhy's ``CausalEstimator``.

    Attributes
    ----------
    model_ : EffectEstimator
        The fitted estimator.

    Examples
    --------
    >>> estimand = graph.identify_effect()
    >>> estimator = DoWhyEstimator(estimand, nnci.NNDragonnet()).fit(table)
    >>> estimate = estimator.estimate_effect(table, target_units="att")
    >>> graph.refute_estimate(estimand, estimate, "random_common_cause")
    """

    _source: SourceTable

    def __init__(self, identified_estimand: Any, model: Any, **options: Any) -> None:
        super().__init__(identified_estimand, **options)
        self.model = model
        self._is_simulation = False

    def fit(self, data: pd.DataFrame, effect_modifier_names: list[str] | None = None) -> Self:
        """Fit the model, with the backdoor variables and the effect modifiers as covariates.

        Parameters
        ----------
        data : pandas.DataFrame
            The outcome, the treatment and the covariates.
        effect_modifier_names : list of str, optional
            The columns by which ``conditional_estimates`` is grouped.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the estimand has several treatments or outcomes, or no backdoor adjustment set.
        """
        estimand = self._target_estimand
        _validate_estimand(estimand)
        self.reset_encoders()
        self._set_effect_modifiers(data, effect_modifier_names)
        # DoWhy's order comes from a set, so without sorting the fit would differ between runs.
        self._covariate_names = sorted(
            {*estimand.get_backdoor_variables(), *self._effect_modifier_names}
        )
        self._response_names = [*estimand.outcome_variable, *estimand.treatment_variable]
        row_keys = self._compute_row_keys(data)
        X, y, treatment = self._split_table(data)
        if self._is_simulation:
            self.model_ = self._source.fit_simulation(self.model, X, y, treatment)
        else:
            self.model_ = clone(self.model).fit(X, y, treatment=treatment)
            self._source = SourceTable.from_fit(self.model_, X, y, treatment)
        self._fitted_keys = row_keys
        return self

    def estimate_effect(
        self,
        data: pd.DataFrame,
        treatment_value: Any = None,
        control_value: Any = None,
        target_units: Any = "ate",
        **_: Any,
    ) -> CausalEstimate:
        """Estimate the average effect over the rows of ``data``.

        Parameters
        ----------
        data : pandas.DataFrame
            The fitted table, or a subset of it, which is estimated as a subgroup of the same fit.
            Any other table is fitted separately.
        treatment_value, control_value : label, optional
            The arms to compare. Two arms need neither.
        target_units : {"ate", "att", "atc", "ato"}, default "ate"
            The population: all rows, the treated, the controls or the overlap population.

        Returns
        -------
        dowhy.causal_estimator.CausalEstimate

        Raises
        ------
        InputError
            If an argument is invalid.
        NotEstimableError
            If the rows are too few, or the arms don't overlap.
        """
        if not isinstance(target_units, str) or target_units not in _POPULATIONS:
            raise InputError(
                f"target_units must be one of {', '.join(map(repr, _POPULATIONS))}, not "
                f"{target_units!r}. For another subgroup, pass its rows as data."
            )
        arm_options = self._resolve_arms(control_value, treatment_value)
        fitted, row_indices = self._get_or_fit_estimator(data)
        model, estimand = fitted.model_, self._target_estimand
        self._query = _EffectQuery(model, row_indices, _POPULATIONS[target_units], arm_options)
        # Refuters pass these values back, and the labels 1 (control) and 0 would be ambiguous.
        if set(self.model_.arms_) != {0, 1} or self.model_.arms_[0] == 0:
            control_value, treatment_value = arm_options["versus"], arm_options["arm"]
        self.update_input(treatment_value, control_value, target_units)
        self._bootstrap_estimates = self._bootstrap_null_estimates = None
        estimate = CausalEstimate(
            data=data,
            treatment_name=estimand.treatment_variable,
            outcome_name=estimand.outcome_variable,
            estimate=self._query.estimate_average().value,
            control_value=control_value,
            treatment_value=treatment_value,
            target_estimand=estimand,
            realized_estimand_expr=self.construct_symbolic_estimator(estimand),
            conditional_estimates=self._compute_conditional_estimates(data),
            cate_estimates=model.effect(self._split_table(data)[0], **arm_options),
        )
        # `estimate` computes its interval lazily, so it needs a copy that keeps this query.
        snapshot = copy.copy(self)
        snapshot._source = fitted._source
        estimate.add_estimator(snapshot)
        return estimate

    def get_new_estimator_object(self, *args: Any, **kwargs: Any) -> Self:
        """Return the copy that DoWhy fits to each simulated table. The arguments are DoWhy's."""
        estimator = super().get_new_estimator_object(*args, **kwargs)
        estimator._is_simulation = hasattr(self, "model_")
        estimator.need_conditional_estimates = False
        return estimator

    def construct_symbolic_estimator(self, estimand: Any) -> str:
        """Return the formula that DoWhy prints as the realized ``estimand``."""
        terms = [*estimand.treatment_variable, *self._covariate_names]
        return f"b: {estimand.outcome_variable[0]}~{'+'.join(map(str, terms))}"

    def _split_table(self, data: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
        """Return the covariates, the outcome and the treatment."""
        X, (y, treatment) = data[self._covariate_names], (data[n] for n in self._response_names)
        if self._is_simulation:
            X = self._source.restore_codes(X, y, treatment)
        return X, y, treatment

    def _resolve_arms(self, control_value: Any, treatment_value: Any) -> dict[str, Any]:
        """Return the ``arm`` and ``versus`` options of the model's methods."""
        arms, names = self.model_.arms_, ("control_value", "treatment_value")
        control, treated = resolve_arm_indices(arms, control_value, treatment_value, names)
        if len(control) != 1 or len(treated) != 1 or control[0] == treated[0]:
            raise InputError(
                f"control_value and treatment_value must be two different arms of {arms}, not "
                f"{control_value!r} and {treatment_value!r}."
            )
        return {"arm": arms[treated[0]], "versus": arms[control[0]]}

    def _compute_row_keys(self, data: pd.DataFrame) -> pd.Index:
        names = [*self._response_names, *self._covariate_names]
        if missing_names := [name for name in names if name not in data]:
            raise InputError(
                f"data lacks the columns {missing_names}, which an average effect needs. For the "
                "CATEs of rows without an outcome, use a fitted estimator's model_.effect()."
            )
        return hash_indexed_rows(data[names])

    def _get_or_fit_estimator(self, data: pd.DataFrame) -> tuple[Self, Indices]:
        """Return an estimator fitted to the rows of ``data``, and their indices in its table."""
        keys, all_rows = self._compute_row_keys(data), np.arange(len(data))
        if keys.equals(self._fitted_keys):
            return self, all_rows
        if keys.is_unique and self._fitted_keys.is_unique:
            row_indices = self._fitted_keys.get_indexer(keys)
            if (row_indices >= 0).all():
                return self, row_indices
        refitted = copy.copy(self).fit(data, self._effect_modifier_names)
        if set(refitted.model_.arms_) != set(self.model_.arms_):
            raise InputError(
                f"data has the arms {refitted.model_.arms_}, not {self.model_.arms_}. "
                "Call fit(data) first."
            )
        return refitted, all_rows

    def _compute_conditional_estimates(self, data: pd.DataFrame) -> pd.Series | None:
        """Return the subgroup effect for each combination of the effect modifiers' values."""
        if self.need_conditional_estimates is False or not self._effect_modifier_names:
            return None
        bin_count, columns = self.num_quantiles_to_discretize_cont_cols, []
        for name in self._effect_modifier_names:
            column = data[name]
            # DoWhy bins every numeric column by quantiles, which gives a binary column one bin.
            if pd.api.types.is_numeric_dtype(column) and column.nunique() > bin_count:
                column = pd.qcut(column, bin_count, duplicates="drop")
                column = column.rename(f"{self.TEMP_CAT_COLUMN_PREFIX}{name}")
            columns.append(column)
        groups = data.groupby(columns, observed=True, dropna=False)
        averages = self._query.estimate_subgroup_averages(groups.ngroup().to_numpy())
        return pd.Series(averages, groups.size().index)

    def _estimate_confidence_intervals(
        self, confidence_level: float, method: Any = None
    ) -> tuple[float, float]:
        return self._query.estimate_average(confidence_level).interval

    def _estimate_std_error(self, method: Any = None) -> float:
        return self._query.estimate_average().std_error

    def _test_significance(self, estimate_value: float, method: Any = None) -> dict[str, float]:
        return {"p_value": self._query.estimate_average().p_value}


def _validate_estimand(estimand: Any) -> None:
    """Check that ``estimand`` is one backdoor effect, and select that method if none is set."""
    treatments, outcomes = estimand.treatment_variable, estimand.outcome_variable
    if len(treatments) != 1 or len(outcomes) != 1:
        raise InputError(
            "identified_estimand must have one treatment and one outcome, not "
            f"{treatments} and {outcomes}."
        )
    if estimand.identifier_method is None:
        estimand.set_identifier_method("backdoor")
    method = estimand.identifier_method
    if not method.startswith("backdoor") or estimand.estimands.get(method) is None:
        raise InputError(
            "DoWhyEstimator adjusts for confounders, so identified_estimand must be identified "
            "by the backdoor criterion."
        )
