"""A policy bound to its estimator, which applies it to tables of covariates."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.estimators import policy_inputs
from nnci.estimators.assignment import Assignment, convert_to_labels
from nnci.estimators.fitted import NEW_ROW, RowPredictions
from nnci.exceptions import CovariateShiftWarning, InputError
from nnci.inference.covariates import decode_covariates
from nnci.inputs import align_vector
from nnci.policy.costs import compute_spending, parse_costs
from nnci.policy.ranking import apply_ranking
from nnci.policy.record import Policy
from nnci.policy.rules import NO_RECOMMENDATION, Indices, apply_leaves, select_by_arm
from nnci.policy.support import PolicyInputs
from nnci.policy.tie_breaking import RepeatedPatterns, TieBreaker


@dataclass(frozen=True, repr=False, eq=False)
class FittedPolicy(Policy):
    """A treatment rule and its estimated value, as an estimator's ``policy`` method returns it.

    Gains are means per row, net of cost.

    Attributes
    ----------
    arms : tuple
        The treatment's labels, the control first. Other attributes identify an arm by its index.
    outcome : str
        The outcome's label.
    minimize : bool
        Whether a lower outcome is better.
    costs : tuple
        For each arm a constant, a covariate, or None if the cost was given for each row.
    budget : float or None
        The maximum mean cost per row; without costs, the maximum proportion treated.
    leaves : tuple of Leaf
        The rules of a tree. Empty for a ranking.
    ranking : Ranking or None
        The parameters of a ranking.
    gain : Estimate
        The held-out gain over giving `single_arm` to a random `single_arm_fraction` of the rows.
    helps : bool
        Whether the interval of `gain` is above zero, on all rows and on the supported rows.
    gain_over_control : Estimate
        The gain over giving the control to every row.
    single_arm : int
        The best arm to give regardless of the covariates.
    single_arm_fraction : float
        The fraction of the rows to which the budget can give `single_arm`.
    shares : tuple of float
        The weighted proportion of the training rows that gets each arm. Rows without a
        recommendation count for no arm.
    counts : tuple of int
        The number of training rows that get each arm.
    spending : float
        The mean cost per training row; without costs, the proportion treated.
    n_rows : int
        The number of training rows.
    excluded_arms : tuple of int
        The arms whose average effect can't be estimated. They are never recommended.
    curve : GainCurve
        The gain of a ranking at each proportion treated.
    min_propensities : tuple of float
        For each arm that is not excluded, the propensity below which a row needs similar training
        rows to get a recommendation. Empty if no training row violates positivity.
    model : estimator
        The fitted estimator that the policy was learned from.
    """

    model: Any

    def assign(self, X: Any = None, *, cost: Any = None) -> NDArray[Any]:
        """Recommend an arm for each row.

        Parameters
        ----------
        X : table of shape (n_rows, n_covariates), optional
            The covariates. By default, the training rows that have an outcome.
        cost : array-like of shape (n_rows,) or dict, optional
            The costs of these rows, for a ranking that was learned with a cost for each row.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's arm label. A row that is far outside the training data, has no covariate
            values or violates positivity gets a missing value: NaN if the labels are numbers, and
            otherwise None in an object array.

        Raises
        ------
        InputError
            If `cost` is needed and omitted, or is given for a tree.

        Warns
        -----
        CovariateShiftWarning
            If any row gets no recommendation.

        Examples
        --------
        >>> import nnci
        >>> data = nnci.datasets.make_confounded(500, random_state=0)
        >>> model = nnci.StackedLearner(random_state=0)
        >>> model = model.fit(data.X, data.y, treatment=data.treatment)
        >>> arms = model.policy(budget=0.2).assign(data.X)
        """
        data, (x, rows) = self.model.data_, self.model._encode_rows(X)
        index = X.index if is_pandas_dataframe(X) else None
        arms = self.predict_arms(x, rows, self._draw_keys(x, index), cost=cost)
        if X is not None:
            arms[policy_inputs.find_empty_rows(X, data)] = NO_RECOMMENDATION
        if missing_count := np.count_nonzero(arms == NO_RECOMMENDATION):
            warnings.warn(
                f"{missing_count:,} of {len(x):,} rows get no recommendation (a missing value), "
                "because they are far outside the training data or one arm has no similar rows.",
                CovariateShiftWarning,
                stacklevel=2,
            )
        labels = convert_to_labels(arms, self.arms)
        return labels if X is None else Assignment.from_labels(labels, X, index)

    def predict_arms(
        self,
        x: Floats,
        rows: Indices,
        keys: Floats,
        *,
        cost: Any = None,
        predictions: RowPredictions | None = None,
    ) -> Indices:
        """Apply the policy to encoded rows.

        Parameters
        ----------
        x : ndarray of shape (n_rows, n_columns)
            The encoded rows.
        rows : ndarray of shape (n_rows,)
            Each row's index in the training data, or `NEW_ROW`.
        keys : ndarray of shape (n_rows,)
            The tie-break keys.
        cost : array-like or dict, optional
            As in `assign`.
        predictions : RowPredictions, optional
            The model's predictions for `x` and `rows`, if they are already computed.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's index in `arms`, or `NO_RECOMMENDATION`.
        """
        if self.ranking is None and cost is not None:
            raise InputError("A tree's rules already account for the cost. Omit cost.")
        if self.ranking is None and not self.min_propensities:
            in_range = policy_inputs.find_rows_in_range(self.model.fitted_, x)
            return np.where(in_range, self._apply_tree(x, keys), NO_RECOMMENDATION)
        inputs = self._build_inputs(x, rows, keys, predictions)
        arms = self._apply_ranking(x, inputs, cost) if self.ranking else self._apply_tree(x, keys)
        eligible = inputs.find_eligible_arms(self.min_propensities or 0)
        is_eligible = select_by_arm(eligible, self._included_arms.searchsorted(arms))
        return np.where(is_eligible, arms, NO_RECOMMENDATION)

    @cached_property
    def repeated_patterns(self) -> RepeatedPatterns:
        """The covariate patterns that are point masses in the training data."""
        return policy_inputs.find_repeated_patterns(self.model.fitted_)

    @property
    def _included_arms(self) -> Indices:
        return np.delete(np.arange(len(self.arms)), self.excluded_arms)

    def _draw_keys(self, x: Floats, index: Any) -> Floats:
        if not self.uses_tie_breaking:
            return np.zeros(len(x))
        # A default index numbers the rows of every table alike, so it identifies none.
        row_ids = None if index is None or np.array_equal(index, np.arange(len(x))) else index
        return policy_inputs.shift_small_table_keys(
            TieBreaker().draw_keys(x), x, row_ids, self.model.data_, self.repeated_patterns
        )

    def _build_inputs(
        self, x: Floats, rows: Indices, keys: Floats, predictions: RowPredictions | None
    ) -> PolicyInputs:
        fitted = self.model.fitted_
        if self.ranking and self.ranking.predicts_as_new_rows and (rows != NEW_ROW).any():
            predictions = policy_inputs.predict_as_new_rows(fitted, x, rows, self.repeated_patterns)
        elif predictions is None:
            predictions = fitted.predict(x, rows)
        inputs = policy_inputs.build_policy_inputs(
            fitted, x, predictions, keys, check_neighbors=bool(self.min_propensities)
        )
        return inputs.select_subset(np.s_[:], self._included_arms)

    def _apply_tree(self, x: Floats, keys: Floats) -> Indices:
        names = list({c.covariate: None for leaf in self.leaves for c in leaf.conditions})
        covariates = dict(
            zip(names, decode_covariates(self.model.data_.encoder, x, names), strict=True)
        )
        return apply_leaves(self.leaves, covariates, keys)

    def _apply_ranking(self, x: Floats, inputs: PolicyInputs, cost: Any) -> Indices:
        assert self.ranking is not None
        if cost is None and self.needs_row_costs:
            raise InputError(
                "This policy ranks rows by costs that were given row by row. Pass the new rows' "
                "costs to assign(X, cost=), or learn it with the name of a covariate as the cost."
            )
        cost = dict(zip(self.arms, self.costs, strict=True)) if cost is None else cost
        align_column = partial(align_vector, name="cost", n_rows=len(x))
        costs = parse_costs(cost, self.arms, self.model.data_.encoder, x, align_column)
        values = costs.values[:, self._included_arms]
        spending = compute_spending(values, has_costs=self.has_costs)
        sign = -1 if self.minimize else 1
        return self._included_arms[apply_ranking(self.ranking, inputs, sign, values, spending)]
