"""The estimator methods that predict for single rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, subtract_control
from nnci.estimators import row_effects
from nnci.estimators.docstrings import document_parameters
from nnci.estimators.fitted_access import FittedAccess
from nnci.exceptions import NotEstimableError
from nnci.inputs.arms import find_pair
from nnci.learners.networks import NetworkEnsemble
from nnci.networks.backend import require_tensorflow


class PredictionMixin(FittedAccess):
    """Gives an estimator its CATEs, potential outcomes, propensities and networks."""

    @document_parameters
    def potential_outcomes(self, X: Any = None) -> Floats:
        """Predict the expected outcome in each arm.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n, arms)
            The columns are in the order of ``arms_``.
        """
        return self._fitted.predict(*self._encode_rows(X)).outcomes

    @document_parameters
    def effect(self, X: Any = None, *, arm: Any = None, versus: Any = None) -> Floats:
        """Predict each row's conditional average treatment effect (CATE).

        Where one arm has no similar rows, the effect is an extrapolation: see ``supported``.

        Parameters
        ----------
        $X
        $arms

        Returns
        -------
        ndarray of shape (n,)
            The difference of two columns of ``potential_outcomes``.
        """
        first, second = find_pair(self._fitted.data.arms, arm, versus)
        outcomes = self.potential_outcomes(X)
        return outcomes[:, first] - outcomes[:, second]

    @document_parameters
    def effect_interval(
        self, X: Any = None, level: float = 0.95, *, arm: Any = None, versus: Any = None
    ) -> tuple[Floats, Floats]:
        """Return a confidence interval for each row's CATE.

        It covers the mean effect among all who share the row's covariates. An individual's effect
        can lie far outside it.

        Parameters
        ----------
        $X
        $level
        $arms

        Returns
        -------
        low, high : ndarray of shape (n,)

        Raises
        ------
        NotEstimableError
            For ``recipe="paper"``, and for models saved by nnci 0.1.
        """
        return self._compute_intervals(X, level, arm, versus)[:2]

    @document_parameters
    def supported(self, X: Any = None, *, arm: Any = None, versus: Any = None) -> NDArray[np.bool_]:
        """Return whether each row is in the common support of the two arms.

        Parameters
        ----------
        $X
        $arms

        Returns
        -------
        ndarray of bool, of shape (n,)
            True where both arms have similar training rows.

        Raises
        ------
        NotEstimableError
            For ``recipe="paper"``, and for models saved by nnci 0.1.
        """
        return self._compute_intervals(X, 0.95, arm, versus).supported

    @document_parameters
    def effect_is_constant(self, *, arm: Any = None, versus: Any = None) -> bool:
        """Return whether the fit found no reliable heterogeneity, and gives every row one effect.

        That does not prove that the effect is homogeneous: see ``effect_interval``. The effect is
        still reduced for a row that it would move past the outcome's bounds.

        Parameters
        ----------
        $arms

        Returns
        -------
        bool
        """
        fitted = self._fitted
        return row_effects.is_effect_constant(fitted, find_pair(fitted.data.arms, arm, versus))

    @document_parameters
    def predict(self, X: Any) -> Floats:
        """Predict the CATEs, under the name that a scikit-learn ``Pipeline`` calls.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n,) or (n, arms - 1)
            With more than two arms, each arm's effect against the control.
        """
        effects = subtract_control(self.potential_outcomes(X))
        return effects[:, 0] if effects.shape[1] == 1 else effects

    @document_parameters
    def propensity(self, X: Any = None) -> Floats:
        """Predict the propensity score, the probability of treatment given the covariates.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n,) or (n, arms)
            With more than two arms, the probability of each.
        """
        propensity = self._fitted.predict(*self._encode_rows(X)).propensity
        return propensity[:, 1] if propensity.shape[1] == 2 else propensity

    @document_parameters
    def predictions(self, X: Any = None, level: float = 0.95) -> dict[str, NDArray[Any]]:
        """Predict the effects, outcomes, propensities and any intervals in one pass.

        Parameters
        ----------
        $X
        $level

        Returns
        -------
        dict of ndarray of shape (n,)
            The columns of ``effects.csv``.
        """
        return row_effects.predict_table(self._fitted, *self._encode_rows(X), level)

    def networks(self) -> list[Any]:
        """Return the fitted networks, whose inputs ``network_inputs`` builds.

        Returns
        -------
        list of keras.Model
            Their outcomes are standardised, and are from before stacking and calibration.
        """
        if ensembles := self._get_network_ensembles():
            require_tensorflow()
        return [model for ensemble in ensembles for model in ensemble.build_keras_models()]

    @document_parameters
    def network_inputs(self, X: Any = None) -> Any:
        """Return the inputs of ``networks()``.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray or list of two ndarray
            The encoded covariates, and for an NN- model the neighbour means too.

        Raises
        ------
        NotEstimableError
            If the model has no networks.
        """
        fitted, (x, identities) = self._fitted, self._encode_rows(X)
        if not (ensembles := self._get_network_ensembles()):
            raise NotEstimableError(
                "This model has no networks, because it has no covariates or is a StackedLearner."
            )
        predictor, means = fitted.predictor, None
        if predictor.references:
            excluded_groups = fitted.get_excluded_groups(identities)
            means = predictor.references.index.outcomes(x, query_groups=excluded_groups)
        inputs = ensembles[0].build_inputs(predictor.scaling.transform_covariates(x), means)
        return inputs if len(inputs) > 1 else inputs[0]

    def _compute_intervals(
        self, X: Any, level: float, arm: Any, versus: Any
    ) -> row_effects.RowIntervals:
        fitted, (x, identities) = self._fitted, self._encode_rows(X)
        pair = find_pair(fitted.data.arms, arm, versus)
        return row_effects.compute_intervals(fitted, x, fitted.predict(x, identities), pair, level)

    def _get_network_ensembles(self) -> list[NetworkEnsemble]:
        models = (member.model for member in self._fitted.predictor.members)
        return [model for model in models if isinstance(model, NetworkEnsemble)]
