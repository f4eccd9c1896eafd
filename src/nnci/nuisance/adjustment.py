"""The adjustments that precede cross-fitting: for strata and for missing covariates.

Each becomes a weight, an offset or a zeroed column, so the learners need not know about them.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnci import hyperparameters
from nnci._shrinkage import NormalPrior, shrink_estimate
from nnci._statistics import Floats
from nnci.inputs import CausalData
from nnci.learners.settings import Settings
from nnci.nuisance.additive_model import AdditiveDesign, WithinRegression, draw_subsample
from nnci.nuisance.informative_missingness import find_informative_missingness
from nnci.nuisance.missing_covariates import (
    MissingCovariateAdjustment,
    adjust_for_missing_covariates,
    compute_complete_case_weights,
)
from nnci.nuisance.strata import (
    StratumCovariate,
    create_fixed_effects,
    get_covariate_columns,
    select_stratum_covariates,
)


@dataclass(frozen=True)
class Adjustment:
    """The arrays have an entry for each row of the data, in the outcome's units.

    Attributes
    ----------
    stratum_covariates : tuple of StratumCovariate
        The covariates that get fixed effects.
    stratum_offset : ndarray of shape (n,) or None
        The effect of each row's strata on its outcome.
    stratum_effects : tuple of ndarray
        For each of ``stratum_covariates``, the strata's shrunken effects, for predictions.
    missing_covariates : MissingCovariateAdjustment or None
    informative_missingness : tuple of str
        The covariates whose missingness predicts the outcome, or in a trial, the arm.
    excluded_covariates : tuple of str
        The covariates that no model sees.
    """

    stratum_covariates: tuple[StratumCovariate, ...] = ()
    stratum_offset: Floats | None = None
    stratum_effects: tuple[Floats, ...] = ()
    missing_covariates: MissingCovariateAdjustment | None = None
    informative_missingness: tuple[str, ...] = ()
    excluded_covariates: tuple[str, ...] = ()

    @property
    def offset(self) -> Floats | None:
        """The amount that is subtracted from each outcome."""
        if self.missing_covariates is None:
            return self.stratum_offset
        stratum_offset = 0 if self.stratum_offset is None else self.stratum_offset
        return self.missing_covariates.offset + stratum_offset

    def apply(self, data: CausalData) -> CausalData:
        """Return every row of ``data`` with the weights, offsets and exclusions applied."""
        if self.excluded_covariates:
            is_excluded = get_covariate_columns(data.encoder, self.excluded_covariates)
            data = replace(data, x=np.where(is_excluded, 0, data.x))
        if self.missing_covariates:
            sample_weight = 1 if data.sample_weight is None else data.sample_weight
            complete_case_weight = self.missing_covariates.complete_case_weight
            data = replace(data, sample_weight=sample_weight * complete_case_weight)
        return data if self.offset is None else replace(data, y=data.y - self.offset)

    def select_training_rows(self, data: CausalData) -> CausalData:
        """Return the adjusted rows that have an outcome and a positive weight."""
        adjusted = self.apply(data)
        return adjusted.reweight(adjusted.weights * adjusted.observed)


def fit_adjustment(
    data: CausalData,
    settings: Settings,
    rng: np.random.Generator,
    excluded_covariates: tuple[str, ...] = (),
) -> Adjustment:
    """Choose the fixed effects and the treatment of missing covariates."""
    adjustment = Adjustment(excluded_covariates=excluded_covariates)
    covariates = select_stratum_covariates(adjustment.select_training_rows(data), settings.n_folds)
    informative = find_informative_missingness(adjustment.apply(data), covariates, rng)
    is_trial = data.known_propensity is not None
    if is_trial:
        # Randomisation makes adjustment optional, so excluding a covariate costs only precision.
        excluded_covariates += informative
        covariates = tuple(c for c in covariates if c.name not in informative)
    adjustment = Adjustment(covariates, None, (), None, informative, excluded_covariates)

    # A trial with every outcome observed needs no covariate to remove confounding.
    if not is_trial or not data.observed.all():
        missing_covariates = _fit_missing_covariates(data, adjustment, settings, rng)
        adjustment = replace(adjustment, missing_covariates=missing_covariates)
    return _fit_stratum_effects(data, adjustment, rng) if covariates else adjustment


def _fit_missing_covariates(
    data: CausalData, adjustment: Adjustment, settings: Settings, rng: np.random.Generator
) -> MissingCovariateAdjustment | None:
    """Fit on the rows with an outcome, and extend the weights and offsets to every row."""
    has_dropout, strata = not data.observed.all(), adjustment.stratum_covariates
    fitted = adjust_for_missing_covariates(
        adjustment.select_training_rows(data),
        strata,
        max(hyperparameters.MIN_COMPLETE_CASES, 2 * getattr(settings.neighbors, "k", 0)),
        hyperparameters.ADDITIVE_MODEL_ERROR_WITH_DROPOUT
        if has_dropout
        else hyperparameters.ADDITIVE_MODEL_ERROR,
        rng,
    )
    if fitted is None:
        return None
    weights, offset = np.ones(len(data)), np.zeros(len(data))
    is_training = (data.weights > 0) & data.observed
    weights[is_training], offset[is_training] = fitted.complete_case_weight, fitted.offset
    if has_dropout and fitted.required_covariates:
        # Incomplete rows without an outcome are excluded too, so the weights are for all the rows.
        full_sample = adjustment.apply(data).reweight(data.weights)
        weights[data.weights > 0] = compute_complete_case_weights(
            full_sample, fitted.required_covariates, strata, rng
        )[0]
    return replace(fitted, complete_case_weight=weights, offset=offset)


def _fit_stratum_effects(
    data: CausalData, adjustment: Adjustment, rng: np.random.Generator
) -> Adjustment:
    """Estimate each stratum's mean residual from an additive model fitted within strata."""
    rows, covariates = adjustment.select_training_rows(data), adjustment.stratum_covariates
    fixed_effects, weights = create_fixed_effects(covariates, rows), rows.weights
    hidden_columns = get_covariate_columns(data.encoder, [c.name for c in covariates])
    design = AdditiveDesign.from_data(rows, hidden_columns)
    subsample = draw_subsample(fixed_effects, rng)
    matrix = design.build_matrix(rows.x[subsample], rows.treatment_one_hot[subsample], True)
    fit = WithinRegression(
        matrix, rows.y[subsample], weights[subsample], fixed_effects.take(subsample)
    )
    residuals = rows.y - design.predict(rows, fit.coefficients, arm_slopes=True)
    residuals -= np.average(residuals, weights=weights)
    effects = fixed_effects.fit(residuals, weights)
    row_effects, offset = fixed_effects.predict(effects), np.zeros(len(data))
    offset[(adjustment.apply(data).weights > 0) & data.observed] = row_effects

    degrees_of_freedom = max(len(rows) - sum(map(len, effects)), 1)
    noise_variance = np.sum(weights * (residuals - row_effects) ** 2) / degrees_of_freedom
    shrunken_effects = []
    for effect, sizes in zip(effects, fixed_effects.stratum_sizes, strict=True):
        # Empirical Bayes, with the variance between strata by the method of moments.
        variances = noise_variance / sizes.clip(min=1)
        prior = NormalPrior(max(np.mean(effect**2 - variances), 0))
        shrunken_effects.append(shrink_estimate(effect, variances, prior).value)
    return replace(adjustment, stratum_offset=offset, stratum_effects=tuple(shrunken_effects))
