"""The methods paragraph of a paper, written from what one fit did."""

from nnci import __version__
from nnci.inference import Estimate
from nnci.report import sample_text
from nnci.report.estimands import ESTIMANDS
from nnci.report.formatting import format_count, format_list
from nnci.report.results import Results, SampleSummary


def describe_methods(results: Results) -> str:
    """Return the paragraph. Each sentence is included only if it applies to this fit."""
    estimates = [e for r in results.comparisons.values() if (e := r.primary_estimate)]
    model, sample = results.model, results.sample
    software = f"nnci {__version__} ({model['name']}, seed {model['settings']['random_state']})"
    if not estimates:
        return f"No average effect could be estimated from these data, in {software}."
    sentences = [
        *_describe_estimators(results),
        *_describe_nuisance_models(results, estimates),
        *_describe_missing_data(sample, estimates),
        *_describe_weighting(sample),
        *_describe_intervals(results, estimates),
        f"The analysis used {software}.",
    ]
    return " ".join(sentences)


def _describe_estimators(results: Results) -> list[str]:
    sample = results.sample
    arms_by_population: dict[str, list[str]] = {}
    for arm, result in results.comparisons.items():
        if result.estimates:
            arms_by_population.setdefault(result.diagnostics.population, []).append(arm)
    sentences = []
    for population, arms in arms_by_population.items():
        method = "augmented inverse probability weighting (AIPW; Robins et al. 1994)"
        method = "partialling-out (Robinson 1988)" if population == "overlap" else method
        reason = "" if population == "all" else ", because positivity failed in the full sample"
        sentences.append(
            f"We estimated the {ESTIMANDS[population]} of {sample.treatment} ({format_list(arms)} "
            f"against {sample.control_label}) on {sample.outcome}"
            f"{' as a risk difference' if sample.binary_outcome else ''}{reason}."
        )
        sentences.append(
            f"The estimator was {method}, with {results.model['n_folds']}-fold cross-fitting "
            "(Chernozhukov et al. 2018)."
        )
    return list(dict.fromkeys(sentences))


def _describe_nuisance_models(results: Results, estimates: list[Estimate]) -> list[str]:
    sample, learners = results.sample, results.model["learners"]
    covariates, sentences = sample.adjusted_covariates, []
    if not covariates or not learners:
        sentences.append("We adjusted for no covariates.")
    else:
        sentences.append(f"We adjusted for {format_list(covariates, max_items=30)}.")
        if sample.inferred_categories:
            names = sample_text.format_columns(sample.inferred_categories)
            sentences.append(f"The numeric codes in {names} were treated as categories.")
        if sample.sites:
            effects = sample_text.format_fixed_effects(sample)
            sentences.append(f"The models included fixed effects for {effects}.")
        subject = "The outcome model was a stacked ensemble"
        if not sample.declared:
            subject = "The outcome and propensity score models were stacked ensembles"
        sentences.append(f"{subject}, whose candidate learners included {format_list(learners)}.")
    if sample.declared:
        sentences.append("The propensity scores were taken from the design, and not modelled.")
    if sample.contradiction:
        subject = "weighted data" if sample.weights_depend_on_arm else "data"
        sentences.append(f"A test of randomisation found that the {subject} contradict them.")
    if any(estimate.population != "overlap" for estimate in estimates):
        sentences += _describe_clipping(results)
    return sentences


def _describe_clipping(results: Results) -> list[str]:
    overlaps = [r.diagnostics.overlap for r in results.comparisons.values() if r.estimates]
    thresholds = [value for overlap in overlaps if overlap for value in overlap.floors]
    if not any(thresholds):
        return []
    low, high = f"{min(thresholds):.2g}", f"{max(thresholds):.2g}"
    bound = high if low == high else f"between {low} and {high}, depending on the arm's size"
    return [f"Each arm's propensity score was clipped below at {bound}."]


def _describe_missing_data(sample: SampleSummary, estimates: list[Estimate]) -> list[str]:
    sentences = []
    if sample.na_values:
        codes = sample_text.format_na_values(sample)
        sentences.append(f"The following codes were treated as missing values: {codes}.")
    if sample.has_missing_outcomes:
        method = "those rows were excluded"
        if any(estimate.population != "overlap" for estimate in estimates):
            method = "the other rows were weighted by the inverse probability of being observed"
        sentences.append(f"Missing outcomes were assumed to be missing at random, and {method}.")
    if sample.n_left_out:
        cause = "a treatment" if sample.has_missing_outcomes else "an outcome or a treatment"
        sentences.append(f"Rows without {cause} were excluded.")
    if sample.excluded_covariates:
        sentences.append(
            f"We did not adjust for {sample_text.format_columns(sample.excluded_covariates, 'or')},"
            " whose missingness was associated with the arm or the outcome."
        )
    elif sample.informative_missingness:
        sentences.append(
            f"The missingness of {sample_text.format_columns(sample.informative_missingness)} "
            "predicted the outcome, so we repeated the analysis without that adjustment."
        )
    if sample.blanks and sample.blanks.required:
        sentences.append(
            f"Rows that lacked {sample_text.format_columns(sample.blanks.required, 'or')} "
            f"({format_count(sample.blanks.n_set_aside)}) were excluded, and complete cases were "
            "weighted by the inverse probability of being complete."
        )
    if imputed := sample_text.list_imputed_covariates(sample):
        is_corrected = sample.blanks and sample.blanks.corrected
        sentences.append(
            f"Missing values of {sample_text.format_columns(imputed)} were handled by the "
            "missing-indicator method"
            f"{', with a model-based correction for its bias' if is_corrected else ''}."
        )
    return sentences


def _describe_weighting(sample: SampleSummary) -> list[str]:
    sentences = []
    if sample.n_copies:
        sentences.append(f"Duplicate rows ({format_count(sample.n_copies)}) were removed.")
    if sample.n_frequency_rows:
        sentences.append("Aggregated rows were analysed with frequency weights.")
    if sample.weighted:
        sentences.append("The models and the estimates used the sampling weights.")
    if sample.outcome_kind == "binary":
        sentences.append("Follow-up was assumed to be equal for all units.")
    return sentences


def _describe_intervals(results: Results, estimates: list[Estimate]) -> list[str]:
    cluster_count, comparisons = results.sample.n_clusters, results.comparisons.values()
    clustering = f", and were cluster-robust ({cluster_count:,} clusters)" if cluster_count else ""
    allowance = ""
    if any(estimate.bias_allowance for estimate in estimates):
        allowance = ", and were widened by the software's allowance for residual bias"
    sentences = [
        f"Standard errors were computed from the influence function{clustering}.",
        f"The {100 * estimates[0].level:g}% confidence intervals used Student's t distribution"
        f"{allowance}.",
    ]
    if any(result.joint for result in comparisons):
        sentences.append("Simultaneous intervals across the arms used Dunnett's method.")
    if any(result.diagnostics.sensitivity for result in comparisons):
        sentences.append(
            "Sensitivity to unmeasured confounding was assessed by the robustness value, from "
            "bounds on omitted-variable bias."
        )
    return sentences
