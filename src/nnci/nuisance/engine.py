"""The engine: cross-fit and stack whichever nuisances are declared."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._parallel import create_thread_pool, one_blas_thread
from nnci._statistics import Floats
from nnci.inputs import CausalData
from nnci.inputs.scaling import compute_moments
from nnci.learners.base import BatchedLearner, Learner, Target
from nnci.learners.families import OutcomeFamily, select_families
from nnci.learners.library import LearnerLibrary
from nnci.learners.settings import Settings
from nnci.neighbors.runtime import resolve_thread_count
from nnci.nuisance.cross_fitting import CrossFitTask
from nnci.nuisance.ensemble import BaseLearnerResult, Ensemble
from nnci.nuisance.folds import CrossFitPlan
from nnci.nuisance.probabilities import (
    ClassProbabilities,
    apply_known_probabilities,
    stack_binary_by_arm,
    stack_class_probabilities,
)
from nnci.nuisance.specs import NuisanceSpec
from nnci.nuisance.strata import StratumCovariate

BatchedLearnerFactory = Callable[[CrossFitPlan], BatchedLearner]


@dataclass(frozen=True)
class NuisanceFit:
    """One stacked nuisance, on the rows of its plan.

    Attributes
    ----------
    row_mask : ndarray of shape (rows of the data,)
        Which rows of the data those are.
    predictions : ndarray
        Out of fold, in the units of the spec's values.
    results : list of BaseLearnerResult
        The learners' own predictions. Those of a regression are standardised.
    stack : Ensemble, ClassProbabilities or None
        For a regression and for a classification; None for a classification by arm.
    """

    plan: CrossFitPlan
    row_mask: NDArray[np.bool_]
    predictions: Floats
    results: list[BaseLearnerResult]
    stack: Any


class Nuisances(Mapping[str, Floats]):
    """Out-of-fold predictions by name, with NaN for the rows that a nuisance left out."""

    def __init__(self, fits: dict[str, NuisanceFit]) -> None:
        self.fits = fits

    def __getitem__(self, name: str) -> Floats:
        fit = self.fits[name]
        predictions = np.full((len(fit.row_mask), *fit.predictions.shape[1:]), np.nan)
        predictions[fit.row_mask] = fit.predictions
        return predictions

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)


@dataclass(frozen=True)
class _Problem:
    """A spec on the rows of its plan. A regression's target is ``(values - center) / scale``."""

    spec: NuisanceSpec
    row_mask: NDArray[np.bool_]
    task: CrossFitTask
    center: float
    scale: float


# The threads go to the learners and the folds. Those of BLAS would spin between small products.
@one_blas_thread
def cross_fit_nuisances(
    data: CausalData,
    specs: Sequence[NuisanceSpec],
    *,
    settings: Settings | None = None,
    library: LearnerLibrary | None = None,
    create_batched_learner: BatchedLearnerFactory | None = None,
    stratum_covariates: Sequence[StratumCovariate] = (),
    seed: Any = 0,
) -> Nuisances:
    """Estimate each declared nuisance out of fold, by stacking the library's learners.

    Parameters
    ----------
    data : CausalData
        Rows of zero weight are left out.
    specs : sequence of NuisanceSpec
        Of several with one name, the first is used. Specs on the same rows share their folds.
    settings : Settings, optional
        The numbers of folds and threads, and any neighbour search.
    library : LearnerLibrary, optional
        By default, every built-in learner that needs no TensorFlow.
    create_batched_learner : callable, optional
        Creates a further learner for each regression by arm, from its plan.
    stratum_covariates : sequence of StratumCovariate
        The covariates that get fixed effects.
    seed : int or sequence of int
        Entropy for ``numpy.random.default_rng``.
    """
    settings, library = settings or Settings(), library or LearnerLibrary()
    problems = _create_problems(data, specs, stratum_covariates, settings, seed)
    jobs = [
        (problem, learner)
        for problem in problems
        for learner in _select_learners(problem, library, create_batched_learner)
    ]
    results: dict[str, list[BaseLearnerResult]] = {problem.spec.name: [] for problem in problems}
    for (problem, _), job_results in zip(jobs, _run_jobs(jobs, settings.n_threads), strict=True):
        results[problem.spec.name] += job_results
    # Regressions come first, since a classification may use the logits of their models.
    fits: dict[str, NuisanceFit] = {}
    for problem in sorted(problems, key=lambda problem: problem.spec.class_count > 0):
        finite_results = _drop_diverged(results[problem.spec.name])
        predictions, stack = _stack_results(problem, finite_results, fits)
        plan = problem.task.plan
        fits[problem.spec.name] = NuisanceFit(
            plan, problem.row_mask, predictions, finite_results, stack
        )
    return Nuisances(fits)


def _create_problems(
    data: CausalData,
    specs: Sequence[NuisanceSpec],
    stratum_covariates: Sequence[StratumCovariate],
    settings: Settings,
    seed: Any,
) -> list[_Problem]:
    plans: dict[bytes, CrossFitPlan] = {}
    problems: dict[str, _Problem] = {}
    for spec in specs:
        if spec.name in problems:
            continue
        row_mask = (data.weights > 0) & ~np.isnan(np.asarray(spec.values, np.float64))
        if (key := row_mask.tobytes()) not in plans:
            # The first plan's generator is seeded by `seed` alone. A search needs every outcome.
            rng = np.random.default_rng(np.append(seed, [0, len(plans)]) if plans else seed)
            rows = data.reweight(data.weights * row_mask)
            plan_settings = settings if rows.observed.all() else replace(settings, neighbors=None)
            plans[key] = CrossFitPlan.from_data(rows, stratum_covariates, plan_settings, rng)
        problems[spec.name] = _create_problem(spec, row_mask, plans[key])
    return list(problems.values())


def _create_problem(
    spec: NuisanceSpec, row_mask: NDArray[np.bool_], plan: CrossFitPlan
) -> _Problem:
    data, values = plan.data, np.asarray(spec.values, np.float64)[row_mask]
    center, scale = (0.0, 1.0) if spec.class_count else compute_moments(values, data.weights)
    target = Target(
        values.astype(np.int8) if spec.class_count else (values - center) / (scale or 1),
        spec.class_count,
        data.arm if spec.by_arm else None,
        data.arms if spec.by_arm else (),
        data.groups,
        data.frequency,
    )
    hidden_columns = plan.stratum_columns
    if spec.excluded_columns is not None:
        hidden_columns = hidden_columns | spec.excluded_columns
    # A model that doesn't see the arm would otherwise absorb the strata's arm proportions.
    mundlak_features = np.empty((len(data), 0))
    if not spec.by_arm:
        mundlak_features = plan.fixed_effects.compute_mundlak_features(data.treatment_one_hot)
    has_events = spec.outcome_type and spec.outcome_type.kind in ("binary", "semicontinuous")
    events = target.values if spec.class_count else (target.values > 0) * bool(has_events)
    sampling_classes = data.arm + data.n_arms * events.astype(np.intp)
    task = CrossFitTask(plan, target, hidden_columns, mundlak_features, sampling_classes)
    return _Problem(spec, row_mask, task, center, scale)


def _select_learners(
    problem: _Problem,
    library: LearnerLibrary,
    create_batched_learner: BatchedLearnerFactory | None,
) -> list[Learner | BatchedLearner]:
    spec, plan = problem.spec, problem.task.plan
    known = spec.known_probabilities
    # Known probabilities that vary are still modelled, since new rows need them.
    if not plan.has_covariates or (known is not None and not np.ptp(known, axis=0).any()):
        return []
    learners = library.select_learners(problem.task.target, _select_families(problem))
    if create_batched_learner and spec.by_arm and not spec.class_count:
        return [create_batched_learner(plan), *learners]
    return [*learners]


def _select_families(problem: _Problem) -> tuple[OutcomeFamily, ...]:
    def standardize(value: float) -> float:
        return (value - problem.center) / (problem.scale or 1)

    values, zero = problem.task.target.values, standardize(0)
    positive_counts = np.bincount(problem.task.plan.fold, values > zero)
    min_training_count = positive_counts.sum() - positive_counts.max()
    # An offset moves the zeros, which a two-part model needs exactly.
    allow_two_part = bool(
        values.min() == zero and min_training_count >= hyperparameters.MIN_POSITIVE_COUNT
    )
    return select_families(problem.spec.outcome_type, standardize, allow_two_part)


def _run_jobs(
    jobs: list[tuple[_Problem, Any]], n_threads: int | None
) -> list[list[BaseLearnerResult]]:
    """Run the batched learners on this thread, and the others beside them on the spare threads."""
    cancelled, available_threads = Event(), resolve_thread_count(n_threads)
    is_batched = [isinstance(learner, BatchedLearner) for _, learner in jobs]
    fold_threads = max(available_threads - any(is_batched), 1)

    def run_job(index: int) -> list[BaseLearnerResult]:
        problem, learner = jobs[index]
        if is_batched[index]:
            return problem.task.run_batched_learner(learner)
        return problem.task.run_learner(learner, fold_threads, cancelled)

    with create_thread_pool(1) as pool:
        try:
            background = [
                i for i in range(len(jobs)) if available_threads > 1 and not is_batched[i]
            ]
            futures = {index: pool.submit(run_job, index) for index in background}
            results = {index: run_job(index) for index in range(len(jobs)) if index not in futures}
            results |= {index: future.result() for index, future in futures.items()}
        except BaseException:
            cancelled.set()
            raise
    return [results[index] for index in range(len(jobs))]


def _drop_diverged(results: list[BaseLearnerResult]) -> list[BaseLearnerResult]:
    finite_results = [result for result in results if result.is_finite]
    if results and not finite_results:
        raise FloatingPointError(
            "Training gave no finite result. Look for extreme values in X, y and sample_weight."
        )
    return finite_results


def _stack_results(
    problem: _Problem, results: list[BaseLearnerResult], fits: dict[str, NuisanceFit]
) -> tuple[Floats, Ensemble | ClassProbabilities | None]:
    spec, plan, target = problem.spec, problem.task.plan, problem.task.target
    if not spec.class_count:
        ensemble = Ensemble.fit(results, target.values, plan.data.weights, target.arm)
        zeros = np.zeros((len(plan.data), plan.data.n_arms) if spec.by_arm else len(plan.data))
        stacked = ensemble.average(
            lambda result: result.out_of_fold.outcomes if spec.by_arm else result.out_of_fold.mean,
            zeros,
        )
        return problem.center + problem.scale * stacked, ensemble
    if spec.by_arm:
        candidates = [result.out_of_fold.logits for result in results]
        return stack_binary_by_arm(plan, target.values > 0, candidates), None
    one_hot = target.values[:, None] == np.arange(spec.class_count)
    if spec.known_probabilities is not None:
        known = spec.known_probabilities[problem.row_mask]
        probabilities = apply_known_probabilities(plan, one_hot, known)
    else:
        if spec.shares_models_with in fits:
            regression = fits[spec.shares_models_with].stack
            results = [*(regression.results[i] for i in regression.select_members()), *results]
        logits = [r.out_of_fold.logits for r in results if r.out_of_fold.logits is not None]
        probabilities = stack_class_probabilities(plan, one_hot, logits)
    return probabilities.marginal, probabilities
