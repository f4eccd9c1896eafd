"""The two recipes: which learners are stacked, and how new rows are predicted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnci import hyperparameters
from nnci._statistics import subtract_control
from nnci.cate.predictor import EnsembleMember, Predictor
from nnci.exceptions import InputError
from nnci.learners.base import Target
from nnci.learners.linear import LogisticLearner
from nnci.learners.networks import NetworkLearner
from nnci.learners.paper_network import VALIDATION_PART_COUNT, PaperNetworkLearner
from nnci.learners.sparse_networks import SparseNetworkLearner
from nnci.nuisance.folds import CrossFitPlan
from nnci.nuisance.robinson import Calibration

ProgressCallback = Callable[[float], None]


@dataclass(frozen=True)
class Recipe:
    """How an estimator is trained.

    Attributes
    ----------
    network_type : type
        The batched learner of the networks.
    includes_bayesian : bool
        As in ``LearnerLibrary``.
    fit_predictor : callable or None
        If given, it fits the predictor for new rows, and cross-fitting is deferred until an
        average effect is requested. Otherwise the stacked learners are the predictor.
    max_reference_rows : int or None
        The default limit on the neighbours' reference set.
    """

    network_type: type[SparseNetworkLearner | PaperNetworkLearner]
    includes_bayesian: bool
    fit_predictor: Callable[[CrossFitPlan, ProgressCallback], Predictor] | None = None
    max_reference_rows: int | None = None


def create_network_learner[T: NetworkLearner](
    network_type: type[T], report_progress: ProgressCallback, plan: CrossFitPlan
) -> T:
    return network_type(
        plan.settings,
        plan.scaling,
        plan.references,
        plan.data.encoder.continuous_mask,
        plan.seed,
        plan.rng,
        report_progress,
    )


def _fit_paper_predictor(plan: CrossFitPlan, report_progress: ProgressCallback) -> Predictor:
    """Fit the paper's one uncalibrated network. TARnet's propensity is a logistic regression."""
    data, learner = plan.data, create_network_learner(PaperNetworkLearner, report_progress, plan)
    target = Target(data.y, 0, data.arm, data.arms, data.groups, data.frequency)
    is_validation = plan.fold == 0
    if plan.fold_count != VALIDATION_PART_COUNT:
        is_validation = learner.draw_validation_mask(target)
    network = learner.train(data.x, target, data.weights, ~is_validation, is_validation)

    known, has_propensity_head = data.constant_propensity, learner.family.propensity
    members = [EnsembleMember(network, 1.0, 1.0, float(has_propensity_head and known is None))]
    if known is None and not has_propensity_head:
        X, arms = plan.scaling.transform_covariates(data.x), Target(data.arm, data.n_arms)
        logistic = LogisticLearner().fit(X, arms, data.weights, (plan.seed,))
        assert logistic is not None
        members.append(EnsembleMember(logistic, 0.0, 0.0, 1.0))
    logits = np.zeros((1, data.n_arms)) if known is None else np.log(known[None])
    identity = Calibration.create_identity(data.n_arms)
    intercepts = subtract_control(logits)[0]
    return Predictor(plan.scaling, tuple(members), intercepts, identity, plan.references)


RECIPES = {
    "auto": Recipe(
        SparseNetworkLearner, True, max_reference_rows=hyperparameters.MAX_REFERENCE_ROWS
    ),
    "paper": Recipe(PaperNetworkLearner, False, fit_predictor=_fit_paper_predictor),
}


def validate_recipe(name: str, *, has_networks: bool) -> None:
    if not isinstance(name, str) or name not in RECIPES:
        raise InputError(f'recipe must be "auto" or "paper", not {name!r}.')
    if name == "paper" and not has_networks:
        raise InputError(
            'recipe="paper" trains a network, and StackedLearner has none. Use recipe="auto", or '
            "another estimator such as NNDragonnet."
        )
