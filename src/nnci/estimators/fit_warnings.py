"""The warnings of a fit: failed randomisation, informative missingness and influential rows."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnci import inference
from nnci.estimators.cross_fit_table import build_cross_fit
from nnci.estimators.fitted import FittedModel
from nnci.exceptions import (
    InfluentialObservationWarning,
    InformativeMissingnessWarning,
    NotEstimableError,
    RandomizationWarning,
)
from nnci.inputs import CausalData
from nnci.inputs.columns import format_items
from nnci.serialization.state import ReducedEstimate

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def warn_of_failed_randomization(data: CausalData) -> None:
    if data.known_propensity is not None:
        check = inference.randomization_check(data)
        if check.contradicted:
            _warn(str(check), RandomizationWarning)


def estimate_reduced_effects(cross_fit: inference.CrossFit) -> tuple[ReducedEstimate, ...]:
    """Return each arm's effect on the first population for which it can be estimated."""
    estimates = []
    for index, arm in enumerate(cross_fit.arms[1:], 1):
        for population in inference.POPULATIONS:
            with suppress(NotEstimableError):
                effect = inference.average_effect(cross_fit, population, arm=arm)
                estimates.append(ReducedEstimate(index, population, effect.value, *effect.interval))
                break
    return tuple(estimates)


def warn_of_informative_missingness(fitted: FittedModel) -> None:
    names, data = format_items(fitted.adjustment.informative_missingness), fitted.data
    declaration = "list it in pretreatment= (--pretreatment on the command line)"
    if fitted.adjustment.excluded_covariates:
        message = (
            f"The missingness of {names} depends on the arm or on the outcome, so adjusting for it "
            "could bias this trial. The fit excludes such a covariate. If a covariate's values "
            f"were already missing before randomisation, {declaration} to keep it."
        )
        if not data.observed.all():
            message += " Excluding it assumes that the loss of outcomes does not depend on it."
    else:
        effects = "; ".join(
            f"{f'{data.arms[e.arm]!r}: ' if data.n_arms > 2 else ''}{e.value:.4g} "
            f"(95% interval {e.low:.4g} to {e.high:.4g}, population {e.population!r})"
            for e in fitted.reduced_estimates
        )
        message = (
            f"The missingness of {names} predicts the outcome. If a covariate's values were lost "
            "after the treatment began, adjusting for it biases the effect, and it should be left "
            f"out. Without {names} the average effect is {effects or 'not estimable'}. If the "
            f"values were already missing before the treatment, {declaration}."
        )
    _warn(message, InformativeMissingnessWarning)


def warn_of_influential_rows(fitted: FittedModel) -> None:
    data = fitted.data
    if rows := inference.find_influential_rows(build_cross_fit(fitted)):
        indices, first = np.unique(data.row_indices[rows], return_index=True)
        descriptions = ", ".join(
            f"data row {index + 1:,} (position {index}, {data.outcome_name} = {outcome:g})"
            for index, outcome in zip(indices.tolist(), data.y[rows][first], strict=True)
        )
        _warn(
            f"The estimate depends more on {descriptions} than on all the other rows together. "
            "Check for a typing error or a missing-value code, and compare a fit without.",
            InfluentialObservationWarning,
        )


def _warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)
