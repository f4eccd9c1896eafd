"""Everything that a fit stores."""

from dataclasses import dataclass
from typing import NamedTuple

from nnci._statistics import Floats
from nnci.cate.predictor import Predictor
from nnci.cate.stage import OutOfFold
from nnci.inputs import CausalData
from nnci.learners.settings import Settings
from nnci.nuisance.adjustment import Adjustment
from nnci.policy.record import Policy


class ReducedEstimate(NamedTuple):
    """An arm's effect against the control, without the covariates of informative missingness."""

    arm: int
    population: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class FitState:
    """The fields of a fitted model, as they are saved.

    Attributes
    ----------
    data : CausalData
        Every row that has an arm, with any frequencies expanded.
    out_of_fold : OutOfFold or None
        None until the paper's recipe is cross-fitted.
    observation_probability : ndarray of shape (n, arms) or None
        Out of fold, for every row of ``data``. None if every outcome is observed.
    predicts_out_of_fold : bool
        Whether a training row gets its out-of-fold prediction. Otherwise it is only excluded from
        its own neighbours.
    propensity_floor : float or None
        As in ``CrossFit``.
    outcome_range : tuple of float or None
        The two values of a binary outcome, to which predictions are clipped.
    calibrates_unobserved_rows : bool
        Whether a row without an outcome gets the scores' calibration of its effects, as the other
        rows do. A model of format 2 gives it the calibration of the CATEs.
    reduced_estimates : tuple of ReducedEstimate
        For an observational study with ``adjustment.informative_missingness``.
    policy : Policy or None
        The last policy that was learned.
    """

    recipe: str
    settings: Settings
    seed: int
    data: CausalData
    adjustment: Adjustment
    predictor: Predictor
    out_of_fold: OutOfFold | None
    observation_probability: Floats | None
    predicts_out_of_fold: bool
    propensity_floor: float | None
    outcome_range: tuple[float, float] | None
    calibrates_unobserved_rows: bool = True
    reduced_estimates: tuple[ReducedEstimate, ...] = ()
    policy: Policy | None = None
