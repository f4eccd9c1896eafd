"""Missing values in a confounder.

Imputation with a missing indicator is valid if the unmeasured value did not influence the
treatment. If it did, as when values are missing at random, the incomplete rows stay confounded.
Complete cases give a valid comparison either way. The adjustment has three steps:

1. An additive model predicts the bias from each row's missing values, by the omitted-variable
   formula.
2. Rows that lack the most important confounders are excluded, as far as that lowers the mean
   squared error. The complete cases get inverse probability weights.
3. For the remaining missing values, as in a wide table, the predicted bias is subtracted from the
   outcome in proportion to the evidence for it, and the intervals include its uncertainty.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._shrinkage import ZeroOrOnePrior, shrink_estimate
from nnci._statistics import Floats
from nnci.inputs import CausalData
from nnci.learners.settings import Settings
from nnci.nuisance.additive_model import AdditiveDesign, WithinRegression, draw_subsample
from nnci.nuisance.engine import cross_fit_nuisances
from nnci.nuisance.specs import NuisanceSpec
from nnci.nuisance.strata import StratumCovariate, create_fixed_effects, get_covariate_columns

# A value this many standard errors from an estimate is rejected.
_CRITICAL_VALUE = 3
# If slopes by arm inflate the standard error more than this, they are collinear with the bias.
_MAX_ERROR_INFLATION = 3


@dataclass(frozen=True)
class MissingCovariateAdjustment:
    """The adjustment for missing covariates, in the outcome's units.

    Attributes
    ----------
    required_covariates : tuple of str
        The covariates in which a row must be complete to be compared.
    complete_case_weight : ndarray of shape (n,)
        Zero for an excluded row, and otherwise the inverse probability of being complete.
    offset : ndarray of shape (n,)
        The predicted bias that is subtracted from each outcome.
    bias_allowance : ndarray of shape (arms, arms)
        The likely error of that correction, for each comparison.
    """

    required_covariates: tuple[str, ...]
    complete_case_weight: Floats
    offset: Floats
    bias_allowance: Floats


class _BiasCoefficient(NamedTuple):
    """The outcome's slope on the predicted bias: 1 if all of that bias is present, 0 if none."""

    estimate: float
    std_error: float

    @property
    def posterior_mean(self) -> float:
        prior = ZeroOrOnePrior(hyperparameters.INCOMPLETE_ROW_EFFECT_DIFFERENCE)
        return shrink_estimate(self.estimate, self.std_error**2, prior).value

    @property
    def rejects_both(self) -> bool:
        """If so, the incomplete rows have a different effect, and can't be replaced by weights."""
        margin = _CRITICAL_VALUE * self.std_error + hyperparameters.ADDITIVE_MODEL_ERROR
        if self.estimate > 1 - margin:
            return False
        # Once the bias is rejected it is safe to keep the rows, so weaker evidence suffices.
        return self.estimate < -2 * self.std_error or self.estimate > margin


def adjust_for_missing_covariates(
    data: CausalData,
    stratum_covariates: Sequence[StratumCovariate],
    min_arm_size: int,
    model_error: float,
    rng: np.random.Generator,
) -> MissingCovariateAdjustment | None:
    """Return None if nothing is missing. ``data`` has outcomes and positive weights in all rows."""
    encoder = data.encoder
    stratum_columns = get_covariate_columns(encoder, [c.name for c in stratum_covariates])
    indicators = np.flatnonzero(encoder.missing_indicator_mask & ~stratum_columns)
    indicators = indicators[data.x[:, indicators].any(axis=0)]
    if not len(indicators):
        return None
    model = _BiasModel(data, stratum_covariates, indicators, model_error, rng)
    required, weights = _select_complete_cases(model, stratum_covariates, min_arm_size, rng)

    inclusion_mask = weights > 0
    probability = model.estimate_bias_coefficient(inclusion_mask).posterior_mean
    mean_bias = np.average(model.effect_bias, axis=0, weights=data.weights * weights)
    relative_error = np.sqrt(probability * (1 - probability) + (probability * model_error) ** 2)
    return MissingCovariateAdjustment(
        required,
        weights,
        probability * model.outcome_bias * inclusion_mask,
        relative_error * np.abs(mean_bias[:, None] - mean_bias),
    )


def compute_complete_case_weights(
    data: CausalData,
    required_covariates: Sequence[str],
    stratum_covariates: Sequence[StratumCovariate],
    rng: np.random.Generator,
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the weights, and a mask of the rows that are almost never complete."""
    columns = get_covariate_columns(data.encoder, required_covariates)
    is_complete = data.x[:, columns & data.encoder.missing_indicator_mask].sum(axis=1) == 0
    spec = NuisanceSpec("complete", 1.0 * is_complete, 2, by_arm=True, excluded_columns=columns)
    nuisances = cross_fit_nuisances(
        data,
        [spec],
        settings=Settings(n_threads=1),
        stratum_covariates=stratum_covariates,
        seed=rng.integers(2**32),
    )
    probability = data.select_factual(nuisances[spec.name])
    threshold = hyperparameters.MIN_COMPLETE_CASE_PROBABILITY
    return is_complete / np.maximum(probability, threshold), probability < threshold


def _select_complete_cases(
    model: _BiasModel,
    stratum_covariates: Sequence[StratumCovariate],
    min_arm_size: int,
    rng: np.random.Generator,
) -> tuple[tuple[str, ...], Floats]:
    """Return the covariates in which to require a value, and the rows' weights."""
    data = model.data
    all_rows = np.ones(len(data), bool)
    is_candidate = np.full(
        len(model.covariate_indices), not model.estimate_bias_coefficient(all_rows).rejects_both
    )
    while len(required := model.select_required(is_candidate, min_arm_size)):
        names = tuple(
            data.encoder.source_names[j] for j in np.sort(model.covariate_indices[required])
        )
        weights, is_unrepresented = compute_complete_case_weights(
            data, names, stratum_covariates, rng
        )
        proportion = np.average(is_unrepresented, weights=data.weights)
        if proportion <= hyperparameters.MAX_UNREPRESENTED_PROPORTION:
            return names, weights
        # The value is structurally missing in some subgroup, as pregnancies are for men.
        missing_counts = model.is_missing[is_unrepresented][:, required].sum(axis=0)
        is_candidate[required[missing_counts.argmax()]] = False
    return (), np.ones(len(data))


class _BiasModel:
    """The additive model's predictions of what each row's missing values do.

    Attributes
    ----------
    is_missing : ndarray of shape (n, incomplete covariates)
    effect_bias : ndarray of shape (n, arms)
        The bias that they cause in each arm's effect against the control.
    outcome_bias : ndarray of shape (n,)
        The bias that they cause in the row's expected outcome, given its arm.
    added_variance : ndarray of shape (n,)
        The residual variance that they add.
    """

    def __init__(
        self,
        data: CausalData,
        stratum_covariates: Sequence[StratumCovariate],
        indicators: NDArray[np.intp],
        model_error: float,
        rng: np.random.Generator,
    ) -> None:
        self.data, self._model_error = data, model_error
        self.is_missing = data.x[:, indicators] > 0
        self.covariate_indices = data.encoder.source_indices[indicators]
        self._fixed_effects = create_fixed_effects(stratum_covariates, data)
        hidden_columns = get_covariate_columns(data.encoder, [c.name for c in stratum_covariates])
        self._design = AdditiveDesign.from_data(data, hidden_columns)
        self._subsample = draw_subsample(self._fixed_effects, rng)
        # A covariate may confound only through its interaction with another.
        residuals = self._fit(self._subsample, arm_slopes=False).residuals
        self._design = self._design.add_interactions(data.take(self._subsample), residuals)
        fit = self._fit(self._subsample, arm_slopes=False)

        self.effect_bias, self.added_variance = self._predict_omitted_variable_bias(fit)
        proportions = np.average(data.treatment_one_hot, axis=0, weights=data.weights)
        self.outcome_bias = data.select_factual(self.effect_bias) - self.effect_bias @ proportions
        total_variance = fit.residuals.var()
        self._noise_variance = max(total_variance - self.added_variance.mean(), total_variance / 20)
        # The variance of each effect from one row with unit noise.
        self._unit_variance = np.diag(fit.inverse_gram)[: data.n_arms - 1] * len(fit.residuals)

    def estimate_bias_coefficient(self, inclusion_mask: NDArray[np.bool_]) -> _BiasCoefficient:
        rows, estimates = inclusion_mask & self._subsample, []
        bias = self.outcome_bias[rows]
        if not bias.any():
            return _BiasCoefficient(0.5, np.inf)
        frequency = self.data.unit_counts[rows]
        for arm_slopes in (False, True):
            fit = self._fit(rows, arm_slopes)
            residual_bias = fit.residualize(bias)
            denominator = residual_bias @ bias + 1e-300
            slope = residual_bias @ fit.residuals / denominator
            scores = residual_bias * (fit.residuals - slope * residual_bias) / np.sqrt(frequency)
            estimates.append(_BiasCoefficient(slope, abs(np.linalg.norm(scores) / denominator)))
        # Slopes by arm stop effect modification by the predictors of missingness from seeming bias.
        common, by_arm = estimates
        return by_arm if by_arm.std_error < _MAX_ERROR_INFLATION * common.std_error else common

    def select_required(
        self, is_candidate: NDArray[np.bool_], min_arm_size: int
    ) -> NDArray[np.intp]:
        """Return the columns of ``is_missing`` to require, for the least mean squared error."""
        candidates = np.flatnonzero(is_candidate)
        errors_alone = [
            self._predict_error(~self.is_missing[:, j], min_arm_size) for j in candidates
        ]
        order = candidates[np.argsort(errors_alone, kind="stable")]
        inclusion_mask = np.ones(len(self.data), bool)
        errors = [self._predict_error(inclusion_mask, 0)]
        for j in order:
            inclusion_mask = inclusion_mask & ~self.is_missing[:, j]
            errors.append(self._predict_error(inclusion_mask, min_arm_size))
        return order[: np.argmin(errors)]

    def _predict_omitted_variable_bias(self, fit: WithinRegression) -> tuple[Floats, Floats]:
        """Return ``effect_bias`` and ``added_variance``, computed once for each missing pattern."""
        data, encoder, sources = self.data, self.data.encoder, self._design.source_columns
        effect_count = data.n_arms - 1
        covariates = np.where(
            encoder.missing_indicator_mask[sources], -1, encoder.source_indices[sources]
        )
        blocks = [
            effect_count + np.flatnonzero((covariates == j).any(axis=1))
            for j in self.covariate_indices
        ]
        complete_proportions = 1 - np.average(self.is_missing, axis=0, weights=data.weights)
        packed = np.ascontiguousarray(np.packbits(self.is_missing, axis=1))
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, first_rows, pattern = np.unique(keys, return_index=True, return_inverse=True)
        bias, explained = np.zeros((len(first_rows), data.n_arms)), np.zeros(len(first_rows))
        for index, is_missing in enumerate(self.is_missing[first_rows]):
            if not is_missing.any():
                continue
            omitted = np.unique(np.concatenate([blocks[j] for j in np.flatnonzero(is_missing)]))
            coefficients = fit.coefficients[omitted]
            solved = np.linalg.solve(fit.inverse_gram[np.ix_(omitted, omitted)], coefficients)
            # Omitting these columns changes only the rows that have them, hence the division.
            complete_proportion = complete_proportions[is_missing].mean()
            bias[index, 1:] = (
                -fit.inverse_gram[:effect_count, omitted] @ solved / complete_proportion
            )
            # As many columns of pure noise would explain this much.
            overfit = len(omitted) * fit.residuals.var()
            explained[index] = max(coefficients @ solved - overfit, 0) / complete_proportion
        return bias[pattern], explained[pattern] / len(fit.residuals)

    def _fit(self, rows: NDArray[np.bool_], arm_slopes: bool) -> WithinRegression:
        data = self.data.take(rows)
        design = self._design.build_matrix(data.x, data.treatment_one_hot, arm_slopes)
        if arm_slopes:
            # A missing indicator's slope by arm is the quantity being estimated, so it is removed.
            is_included = self._design.inclusion_mask[: data.x.shape[1]]
            is_indicator = np.tile(
                data.encoder.missing_indicator_mask[is_included], data.n_arms - 1
            )
            design[:, design.shape[1] - len(is_indicator) :][:, is_indicator] = 0
        return WithinRegression(design, data.y, data.weights, self._fixed_effects.take(rows))

    def _predict_error(self, inclusion_mask: NDArray[np.bool_], min_arm_size: int) -> Any:
        """Return the effects' summed mean squared error, if only these rows are compared."""
        data, frequency = self.data, self.data.unit_counts[inclusion_mask]
        if np.bincount(data.arm[inclusion_mask], minlength=data.n_arms).min() < min_arm_size:
            return np.inf
        noise_variance = self._noise_variance + self.added_variance[inclusion_mask].mean()
        variance = self._unit_variance * noise_variance / frequency.sum()
        bias = self.effect_bias[inclusion_mask, 1:]
        coefficient_variance = np.minimum(1 / 4, variance / (bias.var(axis=0) + 1e-300))
        relative_error = coefficient_variance + self._model_error**2
        return np.sum(variance + bias.mean(axis=0) ** 2 * relative_error)
