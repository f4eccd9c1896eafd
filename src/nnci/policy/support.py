"""The arms that may be recommended for a row, given the positivity assumption."""

from typing import Any, NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.policy.rules import Mask


class PolicyInputs(NamedTuple):
    """The estimator's outputs that a policy needs for each row.

    Attributes
    ----------
    outcomes, propensities : ndarray of shape (n_rows, n_arms)
        The predicted outcome and the propensity of each arm.
    keys : ndarray of shape (n_rows,)
        The tie-break keys.
    in_range : ndarray of bool, shape (n_rows,)
        False for a row that is far outside the training data.
    has_neighbors : ndarray of bool, shape (n_rows, n_arms)
        Whether the arm is in a comparison for which both arms have similar training rows.
    is_out_of_fold : bool
        Whether the predictions for training rows are out of fold.
    """

    outcomes: Floats
    propensities: Floats
    keys: Floats
    in_range: Mask
    has_neighbors: Mask
    is_out_of_fold: bool = True

    def select_subset(self, rows: Any, arms: Any) -> PolicyInputs:
        """Return the inputs of the given `rows` and `arms`, each an index array or a slice."""
        return self._replace(
            outcomes=self.outcomes[rows][:, arms],
            propensities=self.propensities[rows][:, arms],
            keys=self.keys[rows],
            in_range=self.in_range[rows],
            has_neighbors=self.has_neighbors[rows][:, arms],
        )

    def compute_benefits(self, sign: int) -> Floats:
        """Return each arm's predicted outcome minus the control's, times `sign`."""
        return sign * (self.outcomes - self.outcomes[:, :1])

    def find_eligible_arms(self, min_propensities: Any) -> Mask:
        """Return the mask, of shape (n_rows, n_arms), of the arms that may be recommended.

        An arm is ineligible if its propensity is below its entry in `min_propensities` and it has
        no similar training rows. A row that is out of range, or has no two arms to compare, has no
        eligible arm.
        """
        eligible = self.has_neighbors | (self.propensities >= min_propensities)
        return eligible & (self.in_range & (eligible.sum(axis=1) > 1))[:, None]


def fit_min_propensities(
    propensities: Floats, unsupported: Mask, frequency: Floats, floors: Floats
) -> Floats:
    """Express the training rows' positivity violations as thresholds that apply to new rows.

    Parameters
    ----------
    propensities, unsupported : ndarray of shape (n_rows, n_arms)
        The propensities, and the mask of the positivity violations.
    frequency : ndarray of shape (n_rows,)
        The number of rows that each row represents.
    floors : ndarray of shape (n_arms,)
        The lower bound of each threshold.

    Returns
    -------
    ndarray of shape (n_arms,)
        For each arm, the threshold on the propensity that misclassifies the fewest rows.
    """
    thresholds = np.zeros(len(floors))
    for arm, propensity in enumerate(propensities.T):
        order = np.argsort(propensity, kind="stable")
        net_correct = np.cumsum(np.where(unsupported[order, arm], 1, -1) * frequency[order])
        if net_correct.max() > 0:
            thresholds[arm] = np.nextafter(propensity[order[net_correct.argmax()]], 1)
    return np.maximum(thresholds, floors)
