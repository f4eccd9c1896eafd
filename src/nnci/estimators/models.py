"""The public estimators: three network families with and without neighbours, and one without."""

import os
from typing import Any

from nnci.estimators.base import EffectEstimator
from nnci.estimators.docstrings import document_estimator, document_parameters
from nnci.estimators.fitted import FittedModel
from nnci.exceptions import NotEstimableError
from nnci.learners.settings import NeighborSettings
from nnci.neighbors import Neighbors
from nnci.networks.architecture import DRAGONNET, NEDNET, TARNET
from nnci.serialization.archive import read_archive
from nnci.serialization.schema import Document, read_state


class NeighborEffectEstimator(EffectEstimator):
    """An ``EffectEstimator`` that also uses each row's nearest neighbours in each arm."""

    def __init__(
        self,
        recipe: str = "auto",
        *,
        k: int = 11,
        metric: str = "euclidean",
        p: float | None = None,
        subsample: int | None = None,
        treated: Any = None,
        control: Any = None,
        drop_missing: bool = False,
        duplicates: str = "auto",
        na_values: Any = None,
        pretreatment: Any = None,
        extra_learners: Any = None,
        n_folds: int = 5,
        batch_size: int | None = None,
        epochs: int | None = None,
        random_state: Any = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            recipe,
            treated=treated,
            control=control,
            drop_missing=drop_missing,
            duplicates=duplicates,
            na_values=na_values,
            pretreatment=pretreatment,
            extra_learners=extra_learners,
            n_folds=n_folds,
            batch_size=batch_size,
            epochs=epochs,
            random_state=random_state,
            n_threads=n_threads,
            verbose=verbose,
        )
        self.k = k
        self.metric = metric
        self.p = p
        self.subsample = subsample

    @document_parameters
    def neighbors(self, X: Any = None) -> Neighbors:
        """List each row's nearest neighbours in each arm.

        Parameters
        ----------
        $X

        Returns
        -------
        Neighbors
            ``row`` is an index in the table given to ``fit``, and ``outcome`` is that row's.

        Raises
        ------
        NotEstimableError
            If the model has no covariates.
        """
        fitted, (x, identities) = self._fitted, self._encode_rows(X)
        if (references := fitted.predictor.references) is None:
            raise NotEstimableError("This model has no neighbours, because it has no covariates.")
        excluded_groups = fitted.get_excluded_groups(identities)
        neighbors = references.index.neighbors(x, query_groups=excluded_groups)
        rows = fitted.training_indices[neighbors.row]
        return neighbors._replace(row=fitted.data.row_indices[rows], outcome=fitted.data.y[rows])

    def _get_neighbor_settings(self) -> NeighborSettings:
        return NeighborSettings(self.k, self.metric, self.p, self.subsample)


@document_estimator
class TARnet(EffectEstimator):
    """Estimate treatment effects with a shared representation and an outcome head for each arm."""

    family, title = TARNET, "TARnet"


@document_estimator
class Dragonnet(EffectEstimator):
    """Estimate treatment effects with TARnet plus a propensity head and a targeted loss."""

    family, title = DRAGONNET, "Dragonnet"


@document_estimator
class NEDnet(EffectEstimator):
    """Estimate treatment effects with outcome heads on a representation of the treatment."""

    family, title = NEDNET, "NEDnet"


@document_estimator
class NNTARnet(NeighborEffectEstimator):
    """Estimate treatment effects with a TARnet that reads the nearest neighbours' outcomes."""

    family, title = TARNET, "NN-TARnet"


@document_estimator
class NNDragonnet(NeighborEffectEstimator):
    """Estimate treatment effects with a Dragonnet that reads the nearest neighbours' outcomes.

    This is the default estimator. It stacks its networks with Bayesian splines, ridge regression
    and boosted trees, and gives doubly robust average effects and CATEs, with intervals.
    """

    family, title = DRAGONNET, "NN-Dragonnet"


@document_estimator
class NNNEDnet(NeighborEffectEstimator):
    """Estimate treatment effects with a NEDnet that reads the nearest neighbours' outcomes."""

    family, title = NEDNET, "NN-NEDnet"


@document_estimator
class StackedLearner(NeighborEffectEstimator):
    """Estimate treatment effects with the default ensemble less its networks, without TensorFlow.

    It has the interface of ``NNDragonnet``, and also corrects its predictions by the neighbours'
    residuals. It needs ``recipe="auto"``, and ignores ``batch_size`` and ``epochs``.
    """

    family, title = None, "Stacked"


MODELS: dict[str, type[EffectEstimator]] = {
    model.title: model
    for model in (Dragonnet, NNDragonnet, TARnet, NNTARnet, NEDnet, NNNEDnet, StackedLearner)
}


def load(path: str | os.PathLike[str]) -> EffectEstimator:
    """Read a saved estimator. No code in the file is run, and TensorFlow is not needed.

    Parameters
    ----------
    path : str or path-like
        A file that ``save`` wrote, in this or any earlier release.

    Returns
    -------
    EffectEstimator
        The fitted estimator.

    Raises
    ------
    FileFormatError
        If the file is damaged, is not a model, or is from a later release.
    """
    return read_archive(path, _build_estimator)


def _build_estimator(document: Document) -> EffectEstimator:
    model = MODELS[document["estimator"]](**document["parameters"])
    model.fitted_ = read_state(document, model.family, FittedModel)
    return model
