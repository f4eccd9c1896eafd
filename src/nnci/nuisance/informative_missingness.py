"""Tests of whether a covariate's missingness depends on the arm or on the outcome.

A value that is missing because of what happened after the treatment, such as death, makes the
missing indicator a post-treatment variable. Adjusting for it biases even a randomised comparison.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from nnci import hyperparameters
from nnci._statistics import Floats, compute_unit_errors
from nnci.inputs import CausalData
from nnci.nuisance.additive_model import AdditiveDesign, WithinRegression, draw_subsample
from nnci.nuisance.strata import StratumCovariate, create_fixed_effects, get_covariate_columns


def find_informative_missingness(
    data: CausalData, stratum_covariates: Sequence[StratumCovariate], rng: np.random.Generator
) -> tuple[str, ...]:
    """Return the covariates whose missingness predicts the outcome, or in a trial, the arm.

    A category such as "NA" counts as missing. Covariates that are declared to precede the
    treatment are not tested.
    """
    data, encoder = data.reweight(data.weights), data.encoder
    candidates = {*encoder.names_with_missing, *encoder.categories} - {*data.pretreatment}
    masks = {
        name: mask
        for index, name in enumerate(encoder.source_names)
        if name in candidates
        and (mask := encoder.get_unrecorded_mask(data.x, index)).any()
        and not mask.all()
    }
    if not masks:
        return ()
    indicators = np.column_stack([*masks.values()]).astype(np.float64)
    p_values = _test_outcome_dependence(data, stratum_covariates, [*masks], indicators, rng)
    level = hyperparameters.FAMILYWISE_MISSINGNESS_LEVEL / len(masks)
    if data.known_propensity is not None:
        p_values = np.minimum(p_values, _test_arm_dependence(data, indicators))
        level = hyperparameters.TRIAL_MISSINGNESS_LEVEL if data.observed.all() else level
    return tuple(name for name, p_value in zip(masks, p_values, strict=True) if p_value < level)


def _test_outcome_dependence(
    data: CausalData,
    stratum_covariates: Sequence[StratumCovariate],
    names: list[str],
    indicators: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Test each missing indicator against the outcome, given the arm and the covariates' values."""
    indicators, data = indicators[data.observed], data.reweight(data.weights * data.observed)
    # Fixed effects for a tested covariate would absorb its missing indicator.
    hidden = get_covariate_columns(data.encoder, [c.name for c in stratum_covariates])
    stratum_covariates = [c for c in stratum_covariates if c.name not in names]
    fixed_effects = create_fixed_effects(stratum_covariates, data)
    rows = draw_subsample(fixed_effects, rng)
    design = AdditiveDesign.from_data(data, hidden | data.encoder.missing_indicator_mask)
    data, fixed_effects, indicators = data.take(rows), fixed_effects.take(rows), indicators[rows]
    matrix = design.build_matrix(data.x, data.treatment_one_hot)
    # Mean imputation of each term makes it uncorrelated with its covariate's missing indicator.
    terms = matrix[:, data.n_arms - 1 :]
    for name, is_missing in zip(names, indicators.T > 0, strict=True):
        is_term = get_covariate_columns(data.encoder, [name])[design.source_columns[:, 0]]
        if not is_missing.all():
            means = np.average(terms[:, is_term], 0, data.weights * ~is_missing)
            terms[np.ix_(is_missing, is_term)] = means
    fit = WithinRegression(matrix, data.y, data.weights, fixed_effects)
    # Under a small penalty, a constant column's residuals are zero and its p-value is 1.
    return _compute_p_values(data, fit.residualize(indicators), fit.residuals)


def _test_arm_dependence(data: CausalData, indicators: Floats) -> Floats:
    """Test each missing indicator against each arm's declared propensity."""
    assert data.known_propensity is not None
    root_weights = np.sqrt(data.weights)[:, None]
    centered = root_weights * (indicators - np.average(indicators, 0, data.weights))
    residuals = root_weights * (data.treatment_one_hot - data.known_propensity)
    # With two arms, the second arm's test equals the first's.
    tested = residuals.T[: 1 if data.n_arms == 2 else None]
    p_values = np.array([_compute_p_values(data, centered, residual) for residual in tested])
    return p_values.min(axis=0) * len(tested)


def _compute_p_values(data: CausalData, columns: Floats, residuals: Floats) -> Floats:
    """Return the robust score test of each column against ``residuals``."""
    scores = columns * residuals[:, None]
    variances = (compute_unit_errors(scores, data.groups, data.frequency) ** 2).sum(axis=0)
    return chdtrc(1, scores.sum(axis=0) ** 2 / (variances + 1e-300))
