"""The default recipe's networks: one small network for each penalty and fold, trained together."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._blocks import apply_in_blocks
from nnci._statistics import Floats
from nnci.learners.base import BatchedFit, Target, TrainingSample
from nnci.learners.networks import NetworkEnsemble, NetworkLearner
from nnci.learners.partitions import partition_rows
from nnci.learners.piecewise_linear import PiecewiseLinearEncoding
from nnci.learners.references import ReferenceSet
from nnci.networks.architecture import Architecture, Weights
from nnci.networks.backend import require_tensorflow


class SparseNetworks(NetworkEnsemble):
    name = "sparse networks"


class SparseNetworkLearner(NetworkLearner):
    def fit_folds(
        self, x: Floats, target: Target, sample_weight: Floats, fold: NDArray[np.int64]
    ) -> Iterator[BatchedFit]:
        """Yield the networks of each penalty."""
        require_tensorflow()
        from nnci.networks import sparse_schedule

        # NEDnet's representation must pass on every input, so it gets only the covariates.
        max_bins = 1 if self.family.two_stage else hyperparameters.MAX_BINS
        encoding = PiecewiseLinearEncoding.from_data(x, self.is_continuous, self.scaling, max_bins)
        inputs = apply_in_blocks(
            lambda block: encoding.transform(self.scaling.transform_covariates(block)).astype(
                np.float32
            ),
            x,
        )
        means = None
        if self.references:
            means = compute_fold_neighbor_means(self.references, fold, self.seed, target.groups)
        architecture = sparse_schedule.build_small_architecture(
            self.family, means is not None, len(target.arms), x.shape[1]
        )
        weights = sparse_schedule.train(
            architecture,
            TrainingSample.from_target(inputs, target, sample_weight),
            means,
            fold,
            encoding.source_columns,
            batch_size=self.settings.batch_size,
            epochs=self.settings.epochs,
            rng=self.rng,
            report_progress=self.report_progress,
        )
        relevance = encoding.sum_by_covariate(
            sparse_schedule.compute_input_relevance(architecture, weights)
        )

        fold_count = int(fold.max()) + 1
        means_by_row = None if means is None else means.swapaxes(0, 1)
        for start in range(0, len(relevance), fold_count):
            members = slice(start, start + fold_count)
            member_weights = {name: value[members] for name, value in weights.items()}
            predict = partial(_predict_with_each_member, architecture, member_weights)
            float64_weights = {name: v.astype(np.float64) for name, v in member_weights.items()}
            yield BatchedFit(
                apply_in_blocks(predict, inputs, means_by_row).swapaxes(0, 1),
                SparseNetworks(architecture, float64_weights, encoding),
                relevance[members],
            )


def _predict_with_each_member(
    architecture: Architecture, weights: Weights, inputs: Any, means_by_row: Any
) -> NDArray[Any]:
    """Return (n, members, outputs), from neighbour means of shape (n, members, arms)."""
    means = None if means_by_row is None else means_by_row.swapaxes(0, 1)
    outputs = architecture.predict(weights, inputs, means)
    return np.concatenate([output for output in outputs if output is not None], -1).swapaxes(0, 1)


def compute_fold_neighbor_means(
    references: ReferenceSet,
    fold: NDArray[np.int64],
    seed: int,
    clusters: NDArray[np.int64] | None = None,
) -> NDArray[np.float32]:
    """Return the (folds, n, arms) neighbour means that each fold's networks read.

    No mean uses the held-out fold. Leave-one-out means would leak too: among rows with equal
    covariates, such a mean is a decreasing function of the row's own outcome, which a network can
    invert. So the training rows are partitioned again, and each row's neighbours come from the
    other parts, as in target encoding. Each of ``clusters`` stays within one part.
    """
    data, fold_count = references.data, int(fold.max()) + 1
    part = partition_rows(data.arm, data.arms, clusters, fold_count, np.random.default_rng(seed))
    means = np.zeros((fold_count, len(data), data.n_arms), np.float32)
    for fold_index, fold_means in enumerate(means):
        fold_mask = fold == fold_index
        training = references.take(~fold_mask, groups=part)
        # The means stay zero if an arm is too small to supply any neighbour.
        if training.count_eligible_neighbors().all():
            fold_means[~fold_mask] = training.index.outcomes()
            fold_means[fold_mask] = training.index.outcomes(data.x[fold_mask])
    return means
