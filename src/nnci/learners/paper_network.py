"""The paper's recipe: one wide network, trained on its authors' schedule."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.learners.base import BatchedFit, Target, TrainingSample
from nnci.learners.networks import NetworkEnsemble, NetworkLearner
from nnci.learners.partitions import partition_rows
from nnci.networks.architecture import Architecture
from nnci.networks.backend import require_tensorflow

# The paper validates on a fifth of the rows.
VALIDATION_PART_COUNT = 5


class PaperNetwork(NetworkEnsemble):
    name = "paper network"


class PaperNetworkLearner(NetworkLearner):
    def fit_folds(
        self, x: Floats, target: Target, sample_weight: Floats, fold: NDArray[np.int64]
    ) -> Iterator[BatchedFit]:
        """Run the whole schedule on the complement of each fold."""
        fold_count, predictions = int(fold.max()) + 1, []
        learner = replace(
            self, report_progress=lambda fraction: self.report_progress(fraction / fold_count)
        )
        for fold_index in range(fold_count):
            is_included, is_validation = fold != fold_index, np.zeros(len(x), bool)
            is_validation[is_included] = self.draw_validation_mask(target.take(is_included))
            is_training = is_included & ~is_validation
            network = learner.train(x, target, sample_weight, is_training, is_validation)
            means = self._compute_neighbor_means(is_included)
            predictions.append(apply_in_blocks(partial(self._predict_outputs, network), x, means))
        yield BatchedFit(np.array(predictions))

    def draw_validation_mask(self, target: Target) -> NDArray[np.bool_]:
        assert target.arm is not None
        rows = (target.arm, target.arms, target.groups)
        return partition_rows(*rows, VALIDATION_PART_COUNT, self.rng) == 0

    def train(
        self,
        x: Floats,
        target: Target,
        sample_weight: Floats,
        is_training: NDArray[np.bool_],
        is_validation: NDArray[np.bool_],
    ) -> PaperNetwork:
        """Train one network. Validation rows are not neighbours, so early stopping sees a leak."""
        require_tensorflow()
        from nnci.networks import paper_schedule

        means = self._compute_neighbor_means(is_training)
        sample = TrainingSample.from_target(
            self.scaling.transform_covariates(x), target, sample_weight
        )
        architecture = Architecture(self.family, means is not None, sample.n_arms)
        weights = paper_schedule.train(
            architecture,
            (sample.take(is_training), None if means is None else means[is_training]),
            (sample.take(is_validation), None if means is None else means[is_validation]),
            batch_size=self.settings.batch_size,
            epochs=self.settings.epochs,
            rng=self.rng,
            report_progress=self.report_progress,
        )
        one_member = {name: np.atleast_2d(value)[None] for name, value in weights.items()}
        return PaperNetwork(architecture, one_member, None)

    def _predict_outputs(self, network: PaperNetwork, x: Floats, means: Any) -> Floats:
        outputs = network.predict(self.scaling.transform_covariates(x), means)
        return np.hstack([output for output in outputs if output is not None])

    def _compute_neighbor_means(self, is_reference: NDArray[np.bool_]) -> Any:
        """Return every row's neighbour means over ``is_reference``, excluding its own group."""
        if self.references is None:
            return None
        data, index = self.references.data, self.references.take(is_reference).index
        means = np.empty((len(data), data.n_arms))
        means[is_reference] = index.outcomes()
        means[~is_reference] = index.outcomes(data.x[~is_reference])
        return means
