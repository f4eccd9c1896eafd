"""Which learners are stacked for each kind of target."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnci.learners.base import ArrayModel, Learner, Target
from nnci.learners.boosted_trees import BoostedTreeClassifier, BoostedTreeRegressor
from nnci.learners.by_arm import SLearner, TLearner
from nnci.learners.cell_means import CellMeanLearner
from nnci.learners.families import OutcomeFamily
from nnci.learners.linear import LogisticLearner, LogisticModel, RidgeLearner
from nnci.learners.paper_network import PaperNetwork
from nnci.learners.ridge import BayesianRidgeLearner, BayesianRidgeModel
from nnci.learners.scikit_learn import ScikitLearnLearner
from nnci.learners.sparse_networks import SparseNetworks
from nnci.learners.splines.classifier import SplineClassifier, SplineClassifierModel
from nnci.learners.splines.learner import SplineLearner, SplineModel

# The models that can be saved, by their name in the saved format.
MODEL_TYPES: dict[str, type[ArrayModel]] = {
    model.name: model
    for model in (
        SparseNetworks,
        PaperNetwork,
        SplineModel,
        SplineClassifierModel,
        BayesianRidgeModel,
        LogisticModel,
    )
}


@dataclass(frozen=True)
class LearnerLibrary:
    """The learners that need no TensorFlow. An estimator's recipe adds its networks.

    Attributes
    ----------
    includes_bayesian : bool
        Whether to include the splines and Bayesian ridge regression.
    extra_learners : tuple of ScikitLearnLearner
        The user's own. Each is used for every target that it supports.
    """

    includes_bayesian: bool = True
    extra_learners: tuple[ScikitLearnLearner, ...] = ()

    def select_learners(self, target: Target, families: Sequence[OutcomeFamily]) -> list[Learner]:
        """Return the learners for ``target``. ``families`` apply to a regression by arm."""
        extra = [learner for learner in self.extra_learners if learner.supports_target(target)]
        if not target.class_count and target.arm is None:
            return [RidgeLearner(), BoostedTreeRegressor(), CellMeanLearner(RidgeLearner()), *extra]
        if not target.class_count:
            types = (SplineLearner, BayesianRidgeLearner) if self.includes_bayesian else ()
            return [learner_type(family) for learner_type in types for family in families]
        classifiers = [
            LogisticLearner(),
            BoostedTreeClassifier(),
            CellMeanLearner(LogisticLearner()),
            *extra,
        ]
        if target.arm is None:
            return [SplineClassifier(), *classifiers] if self.includes_bayesian else classifiers
        return [*map(SLearner, classifiers), TLearner(LogisticLearner())]
