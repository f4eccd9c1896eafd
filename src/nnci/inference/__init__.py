"""The solver of scores, and the estimates and diagnostics that are functions of a ``CrossFit``."""

from nnci.exceptions import NotEstimableError, OverlapError
from nnci.inference.average import average_effect, difference_in_means
from nnci.inference.baseline import Baseline
from nnci.inference.covariate_balance import Balance, balance
from nnci.inference.covariates import Covariate
from nnci.inference.cross_fit import CovariateModel, CrossFit
from nnci.inference.estimate import Estimate, Estimates
from nnci.inference.feature_importance import Drivers, effect_drivers
from nnci.inference.heterogeneity import (
    CalibrationBin,
    HeterogeneityTest,
    Targeting,
    calibration,
    heterogeneity_test,
    r_loss,
    targeting,
)
from nnci.inference.influence import find_influential_rows
from nnci.inference.linear_projection import effect_modifiers
from nnci.inference.means import arm_means
from nnci.inference.placebo import Placebo, placebo_test
from nnci.inference.populations import POPULATIONS
from nnci.inference.positivity import Overlap, overlap
from nnci.inference.randomization import RandomizationCheck, randomization_check
from nnci.inference.ratios import EValue, NumberNeeded, e_value, number_needed_to_treat
from nnci.inference.sampling_units import SamplingUnits
from nnci.inference.sensitivity_analysis import Benchmark, Sensitivity, sensitivity
from nnci.inference.simultaneous import joint_effects
from nnci.inference.solver import solve_score
from nnci.inference.subgroups import SubgroupEffect, Subgroups, subgroup_effects

__all__ = [
    "POPULATIONS",
    "Balance",
    "Baseline",
    "Benchmark",
    "CalibrationBin",
    "Covariate",
    "CovariateModel",
    "CrossFit",
    "Drivers",
    "EValue",
    "Estimate",
    "Estimates",
    "HeterogeneityTest",
    "NotEstimableError",
    "NumberNeeded",
    "Overlap",
    "OverlapError",
    "Placebo",
    "RandomizationCheck",
    "SamplingUnits",
    "Sensitivity",
    "SubgroupEffect",
    "Subgroups",
    "Targeting",
    "arm_means",
    "average_effect",
    "balance",
    "calibration",
    "difference_in_means",
    "e_value",
    "effect_drivers",
    "effect_modifiers",
    "find_influential_rows",
    "heterogeneity_test",
    "joint_effects",
    "number_needed_to_treat",
    "overlap",
    "placebo_test",
    "r_loss",
    "randomization_check",
    "sensitivity",
    "solve_score",
    "subgroup_effects",
    "targeting",
]


def __dir__() -> list[str]:
    return __all__
