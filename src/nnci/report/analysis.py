"""The computation of every estimate and diagnostic of a fitted model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnci import inference
from nnci._statistics import Floats
from nnci.estimators.fitted import FittedModel
from nnci.estimators.fitted_access import decode_training_covariates
from nnci.estimators.row_effects import compute_intervals, has_intervals, is_effect_constant
from nnci.exceptions import NotEstimableError
from nnci.inference import CrossFit, Estimate
from nnci.inference.baseline import build_baseline_table
from nnci.inference.comparison import Comparison
from nnci.inference.leakage import SuspectedLeak, detect_leak
from nnci.inference.means import estimate_means, score_estimable_arms
from nnci.inference.sampling_units import Mask
from nnci.inference.subgroups import estimate_covariate_subgroups
from nnci.report import privacy, table_privacy
from nnci.report.model_summary import summarize_model
from nnci.report.positivity_search import find_positivity_violations
from nnci.report.results import (
    ComparisonResult,
    Diagnostics,
    ReducedEffect,
    Results,
    SampleSummary,
)
from nnci.report.sample_summary import count_events, summarize_sample
from nnci.report.weights import summarize_weights

# Under this proportion, even a gross error on the unsupported rows barely changes the estimate.
MIN_NOTABLE_UNSUPPORTED = 0.02


def compute_results(
    model: Any,
    level: float,
    subgroups: Sequence[str],
    treatment_name: str | None,
    outcome_name: str | None,
) -> Results:
    """Compute the results of the fitted estimator ``model``, with small cells suppressed."""
    cross_fit = model.cross_fit()  # The paper's recipe replaces `model.fitted_` in this call.
    fitted, data = model.fitted_, model.fitted_.data
    labels = privacy.suppress_arm_labels(data)
    # Error messages name the arms, so they must be given the suppressed labels.
    cross_fit = replace(cross_fit, arms=labels)
    names = outcome_name or data.outcome_name, treatment_name or data.treatment_name
    sample = summarize_sample(fitted, labels, model.na_values, *names)
    # One arm's risk and the differences would determine a suppressed event count.
    has_few_events = data.outcome_type.is_binary and table_privacy.has_few_events(
        *count_events(data)
    )
    arm_means, baseline, suppressed_columns = _summarize_by_arm(fitted, cross_fit, level)

    subgroup_covariates = list(decode_training_covariates(fitted, subgroups))
    joint = inference.joint_effects(cross_fit, level=level) if data.n_arms > 2 else {}
    comparisons = {}
    for arm in labels[1:]:
        analyzer = _ComparisonAnalyzer(fitted, cross_fit, sample, arm, level)
        result = analyzer.compute_result(subgroup_covariates, include_ratios=not has_few_events)
        result = replace(result, joint=joint.get(arm) if len(joint) > 1 else None)
        result = privacy.suppress_comparison(result, cross_fit, arm, data, suppressed_columns)
        comparisons[arm] = _remove_excluded_covariates(result, fitted)

    top_level = comparisons[labels[1]]
    if data.n_arms > 2:
        reason = f"The treatment has {data.n_arms} arms: see comparisons for each."
        top_level = ComparisonResult(reason=reason)
    policy = fitted.policy and replace(fitted.policy, outcome=sample.outcome)
    return Results(
        estimates=top_level.estimates,
        reason=top_level.reason,
        difference_in_means=top_level.difference_in_means,
        diagnostics=top_level.diagnostics,
        sample=sample,
        model=summarize_model(model, cross_fit),
        comparisons=comparisons,
        leak=_detect_leak(fitted, cross_fit),
        few_rows_decide=bool(inference.find_influential_rows(cross_fit)),
        arm_means={} if has_few_events else arm_means,
        baseline=baseline,
        policy=policy and table_privacy.suppress_policy(policy, labels),
    )


@dataclass(frozen=True)
class _ComparisonAnalyzer:
    """Computes the unsuppressed results of the arm labelled ``arm`` against the control."""

    fitted: FittedModel
    cross_fit: CrossFit
    sample: SampleSummary
    arm: str
    level: float

    @property
    def arm_index(self) -> int:
        return self.cross_fit.arms.index(self.arm)

    def compute_result(
        self, subgroup_covariates: list[inference.Covariate], *, include_ratios: bool
    ) -> ComparisonResult:
        estimates, reason = self._estimate_populations()
        result = ComparisonResult(
            estimates,
            reason,
            effect_is_constant=is_effect_constant(self.fitted, (self.arm_index, 0)),
            unsupported_share=self._compute_unsupported_proportion(),
            reduced_estimate=self._get_reduced_effect(),
        )
        with suppress(NotEstimableError):  # `reason` explains an arm that is too small for these.
            unadjusted = inference.difference_in_means(self.cross_fit, self.level, arm=self.arm)
            result = replace(result, difference_in_means=unadjusted)
            result = replace(result, diagnostics=self._run_diagnostics(list(estimates)))
        if not estimates:
            return result
        result = self._add_subgroups(result, subgroup_covariates)
        return self._add_ratios(result) if include_ratios else result

    def _estimate_effect(self, population: str, scale: str = "difference") -> Estimate:
        return inference.average_effect(
            self.cross_fit, population, self.level, arm=self.arm, scale=scale
        )

    def _estimate_populations(self) -> tuple[dict[str, Estimate], str | None]:
        """Return the estimable effects, and the reason if the ATE is not among them."""
        estimates, errors = {}, {}
        for population in inference.POPULATIONS:
            try:
                estimates[population] = self._estimate_effect(population)
            except NotEstimableError as error:
                errors[population] = str(error)
        return estimates, errors.get("all")

    def _add_ratios(self, result: ComparisonResult) -> ComparisonResult:
        population, ratios = result.diagnostics.population, {}
        for scale in ("ratio", "odds_ratio"):
            with suppress(NotEstimableError):
                ratios[scale] = self._estimate_effect(population, scale)
        if not self.sample.binary_outcome:
            return replace(result, ratios=ratios)
        has_e_value = "ratio" in ratios and not self.sample.is_trial
        return replace(
            result,
            ratios=ratios,
            number_needed=inference.number_needed_to_treat(result.estimates[population]),
            e_value=inference.e_value(ratios["ratio"]) if has_e_value else None,
        )

    def _add_subgroups(
        self, result: ComparisonResult, covariates: list[inference.Covariate]
    ) -> ComparisonResult:
        population, tables = result.diagnostics.population, {}
        for covariate in covariates:
            subgroups = estimate_covariate_subgroups(
                self.cross_fit, [covariate], population, self.level, arm=self.arm
            )
            tables[covariate.name] = table_privacy.suppress_subgroups(subgroups)
        return replace(result, subgroups=tables)

    def _compute_unsupported_proportion(self) -> float | None:
        fitted = self.fitted
        if not has_intervals(fitted):
            return None
        data = fitted.data.take(fitted.data.observed)
        predictions = fitted.predict(data.x, fitted.data_identities[fitted.data.observed])
        intervals = compute_intervals(fitted, data.x, predictions, (self.arm_index, 0), self.level)
        return privacy.suppress_proportion(~intervals.supported, privacy.count_included_units(data))

    def _get_reduced_effect(self) -> ReducedEffect | None:
        for estimate in self.fitted.reduced_estimates:
            if estimate.arm == self.arm_index:
                interval = estimate.low, estimate.high
                return ReducedEffect(estimate.population, estimate.value, interval)
        return None

    def _run_diagnostics(self, estimable_populations: list[str]) -> Diagnostics:
        cross_fit, arm = self.cross_fit, self.arm
        population = estimable_populations[0] if estimable_populations else "all"
        bin_count = privacy.choose_histogram_bin_count(cross_fit)
        overlap = inference.overlap(cross_fit, bin_count, arm=arm)
        balance = inference.balance(cross_fit, population=population, arm=arm)
        diagnostics = Diagnostics(population, overlap, balance)
        if "all" not in overlap.estimable or overlap.unsupported["all"] >= MIN_NOTABLE_UNSUPPORTED:
            covariates = decode_training_covariates(self.fitted)
            violations = find_positivity_violations(cross_fit, arm, covariates)
            diagnostics = replace(diagnostics, positivity_violations=violations)
        if not estimable_populations:
            return diagnostics
        weights = summarize_weights(Comparison.from_cross_fit(cross_fit, arm), population)
        diagnostics = replace(diagnostics, weights=weights)
        if not self.sample.is_trial:
            diagnostics = self._add_confounding_diagnostics(diagnostics)
        if self.fitted.data.encoder.names:
            diagnostics = self._add_heterogeneity_diagnostics(diagnostics)
        return diagnostics

    def _add_confounding_diagnostics(self, diagnostics: Diagnostics) -> Diagnostics:
        cross_fit, arm, level = self.cross_fit, self.arm, self.level
        covariates = decode_training_covariates(self.fitted)
        sensitivity = inference.sensitivity(
            cross_fit, diagnostics.population, level, arm=arm, covariates=covariates
        )
        placebo = None
        # A placebo is assigned by the propensities, so it can't fail if they are constant.
        if self.fitted.data.constant_propensity is None:
            placebo = inference.placebo_test(cross_fit, level, arm=arm)
        return replace(diagnostics, sensitivity=sensitivity, placebo=placebo)

    def _add_heterogeneity_diagnostics(self, diagnostics: Diagnostics) -> Diagnostics:
        cross_fit, arm, level = self.cross_fit, self.arm, self.level
        population = diagnostics.population
        drivers = inference.effect_drivers(cross_fit, random_state=self.fitted.seed, arm=arm)
        if is_effect_constant(self.fitted, (self.arm_index, 0)):
            # The importances for a constant CATE are rounding errors.
            drivers = replace(drivers, importance=np.zeros_like(drivers.importance))
        return replace(
            diagnostics,
            heterogeneity=inference.heterogeneity_test(cross_fit, level, arm=arm),
            calibration=inference.calibration(
                cross_fit, population=population, level=level, arm=arm
            ),
            targeting=inference.targeting(cross_fit, population, level, arm=arm),
            drivers=drivers,
        )


def _summarize_by_arm(
    fitted: FittedModel, cross_fit: CrossFit, level: float
) -> tuple[dict[str, Estimate], inference.Baseline | None, Mask]:
    """Return the adjusted means, the baseline table, and the encoded columns that it suppresses."""
    encoder = fitted.data.encoder
    if not (estimable := score_estimable_arms(cross_fit)):
        return {}, None, np.zeros(len(encoder.names), bool)
    arm_indices, scores = estimable
    arms = [cross_fit.arms[index] for index in arm_indices]
    original = build_baseline_table(scores, arms, decode_training_covariates(fitted))
    published = table_privacy.suppress_baseline(original)
    suppressed_columns = table_privacy.find_suppressed_columns(original, published, encoder)
    return dict(estimate_means(scores, arms, level)), published, suppressed_columns


def _remove_excluded_covariates(result: ComparisonResult, fitted: FittedModel) -> ComparisonResult:
    """Remove from the balance the covariates that no model adjusts for."""
    excluded, encoder = fitted.adjustment.excluded_covariates, fitted.data.encoder
    if not excluded or not (balance := result.diagnostics.balance):
        return result
    sources = dict(zip(encoder.names, encoder.source_indices, strict=True))
    mask = np.array([encoder.source_names[sources[n]] not in excluded for n in balance.names], bool)
    balance = privacy.select_balance_columns(balance, mask)
    return replace(result, diagnostics=replace(result.diagnostics, balance=balance))


def _detect_leak(fitted: FittedModel, cross_fit: CrossFit) -> SuspectedLeak | None:
    def predict_mean_outcome(x: Floats) -> Floats:
        return fitted.predict_new_outcomes(x).mean(axis=1)

    x, encoder = fitted.data.x, fitted.data.encoder
    return detect_leak(
        cross_fit,
        x,
        predict_mean_outcome,
        encoder.source_names,
        encoder.source_indices,
        fitted.seed,
    )
