"""The estimator methods that learn a policy and estimate the value of an assignment."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from nnci.estimators.assignment import align_training_column, check_same_index, parse_assignment
from nnci.estimators.fitted import FittedModel
from nnci.estimators.fitted_access import FittedAccess
from nnci.estimators.fitted_policy import FittedPolicy
from nnci.estimators.policy_inputs import (
    build_policy_inputs,
    find_repeated_patterns,
    predict_as_new_rows,
)
from nnci.estimators.row_effects import is_effect_constant
from nnci.inference import Estimate
from nnci.inputs import CausalData
from nnci.policy.costs import Costs, parse_costs
from nnci.policy.learning import estimate_policy_value, learn_policy, validate_policy_options
from nnci.policy.rules import CONTROL
from nnci.policy.support import PolicyInputs
from nnci.policy.tie_breaking import TieBreaker


class DecisionMixin(FittedAccess):
    """A mixin that gives an estimator `policy`, `policy_` and `policy_value`."""

    def policy(
        self,
        cost: Any = None,
        budget: float | None = None,
        depth: int | None = 2,
        minimize: bool = False,
        *,
        level: float = 0.95,
    ) -> FittedPolicy:
        """Learn whom to treat. The result is stored as `policy_`, and saved with the model.

        Parameters
        ----------
        cost : float, str, array-like of shape (n_rows,) or dict, optional
            The cost of treating a row beyond the control's, in the outcome's units: a constant, a
            covariate's name or a value for each row; or a dict of those by arm.
        budget : float, optional
            The maximum mean cost per row. Without `cost`, the maximum proportion of rows treated.
        depth : int or None, default 2
            The maximum number of conditions in a rule, from 1 to 4. None ranks the rows by their
            predicted effect instead.
        minimize : bool, default False
            Whether a lower outcome is better.
        level : float, default 0.95
            The confidence level of the gains' intervals.

        Returns
        -------
        FittedPolicy
            The rules and their estimated gain. Its `assign` applies them to a table.

        Raises
        ------
        InputError
            If `cost`, `budget`, `depth` or `level` is invalid.
        NotEstimableError
            If no arm's average effect on all rows can be estimated.

        Examples
        --------
        >>> import nnci
        >>> data = nnci.datasets.make_confounded(500, random_state=0)
        >>> model = nnci.StackedLearner(random_state=0)
        >>> model = model.fit(data.X, data.y, treatment=data.treatment)
        >>> policy = model.policy(cost=4, budget=1)
        >>> rules = policy.to_frame()
        """
        data = self._fitted.data
        costs = parse_training_costs(data, cost)
        validate_policy_options(costs, budget, depth)
        cross_fit, fitted = self.cross_fit(), self.fitted_
        is_heterogeneous = None
        if fitted.recipe != "paper":
            treated_arms = range(1, data.n_arms)
            is_heterogeneous = [
                False,
                *(not is_effect_constant(fitted, (j, CONTROL)) for j in treated_arms),
            ]
        policy = learn_policy(
            cross_fit,
            self._decode_covariates(),
            costs,
            _build_training_inputs(fitted, out_of_fold=depth is not None or budget is None),
            budget=budget,
            depth=depth,
            minimize=minimize,
            level=level,
            outcome=data.outcome_name,
            is_heterogeneous=is_heterogeneous,
        )
        self.fitted_ = replace(self.fitted_, policy=policy)
        return self.policy_

    @property
    def policy_(self) -> FittedPolicy:
        """The last policy that was learned since the fit."""
        if not hasattr(self, "fitted_") or self.fitted_.policy is None:
            raise AttributeError("policy_ exists only after a fit and a call of policy().")
        # The policy gets a shallow copy, so that refitting this estimator doesn't change it.
        return FittedPolicy(**vars(self.fitted_.policy), model=copy(self))

    def policy_value(
        self,
        assignment: Any,
        cost: Any = None,
        *,
        versus: Any = None,
        minimize: bool = False,
        level: float = 0.95,
    ) -> Estimate:
        """Estimate the mean outcome, net of cost, under an assignment of the training rows.

        The interval is valid only if the assignment was chosen independently of these outcomes.

        Parameters
        ----------
        assignment : label or array-like of shape (n_rows,)
            One arm label for all rows, or one for each row given to `fit`.
        cost : float, str, array-like of shape (n_rows,) or dict, optional
            As in `policy`.
        versus : label or array-like of shape (n_rows,), optional
            Another assignment. If given, the result is the benefit of `assignment` over it.
        minimize : bool, default False
            Whether a lower outcome is better. Costs are then added to the outcome.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        Estimate

        Raises
        ------
        InputError
            If an assignment was made for another table, or has an unknown or missing label.
        OverlapError
            If it violates positivity for more than 10% of the rows.
        NotEstimableError
            If too few rows received an arm that they are assigned.

        Examples
        --------
        >>> import nnci
        >>> data = nnci.datasets.make_confounded(500, random_state=0)
        >>> model = nnci.StackedLearner(random_state=0)
        >>> model = model.fit(data.X, data.y, treatment=data.treatment)
        >>> gain = model.policy_value(data.X["smoker"] == 1, cost=4, versus=0)
        """
        data = self._fitted.data
        arms = parse_assignment(data, assignment, "assignment")
        reference_arms = None if versus is None else parse_assignment(data, versus, "versus")
        # A loaded or array-fitted model has no index, but the arguments must still agree.
        check_same_index(assignment=assignment, versus=versus, cost=cost)
        costs = parse_training_costs(data, cost)
        return estimate_policy_value(
            self.cross_fit(), arms, costs, versus=reference_arms, minimize=minimize, level=level
        )


def parse_training_costs(data: CausalData, cost: Any) -> Costs:
    """Convert the argument `cost` to the costs of the rows of ``cross_fit()``."""
    align_column = partial(align_training_column, data, name="cost")
    return parse_costs(cost, data.arms, data.encoder, data.x, align_column)


def _build_training_inputs(fitted: FittedModel, *, out_of_fold: bool) -> PolicyInputs:
    """Return the `PolicyInputs` of the rows of ``cross_fit()``, `out_of_fold` or as new rows."""
    x, rows = fitted.data.x, fitted.data_identities
    if out_of_fold:
        predictions = fitted.predict(x, rows)
    else:
        predictions = predict_as_new_rows(fitted, x, rows, find_repeated_patterns(fitted))
    keys = TieBreaker().draw_keys(x)
    inputs = build_policy_inputs(fitted, x, predictions, keys, check_neighbors=True)
    return inputs._replace(is_out_of_fold=out_of_fold)
