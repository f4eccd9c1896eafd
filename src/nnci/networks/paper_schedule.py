"""The Dragonnet paper's training schedule: Adam, then Nesterov SGD, each with early stopping."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnci.networks.architecture import HEAD_L2, Architecture, Weights, is_outcome_head
from nnci.networks.graph import Optimizer, Stage
from nnci.networks.training import NetworkData, Trainer, draw_epoch_batches, make_evaluation_tensors


class _Phase(NamedTuple):
    optimizer: Optimizer
    learning_rate: float
    max_epochs: int
    early_stopping_epochs: int


# These values replicate the authors' code, and must not be tuned.
_PHASES = (_Phase("adam", 1e-3, 100, 2), _Phase("nesterov", 1e-5, 300, 40))
_RATE_HALVING_EPOCHS = 5
_BATCH_SIZE = 64


def train(
    architecture: Architecture,
    training: tuple[NetworkData, Any],
    validation: tuple[NetworkData, Any],
    *,
    batch_size: int | None,
    epochs: int | None,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> Weights:
    """Train one network, and return the weights with the lowest validation loss.

    Parameters
    ----------
    architecture : Architecture
        The network's layers.
    training, validation : tuple of (NetworkData, ndarray of shape (n_rows, n_arms) or None)
        The rows and their neighbour means.
    batch_size, epochs : int or None
        Overrides of the paper's batch size and of each phase's maximum number of epochs.
    rng : numpy.random.Generator
        The source of the initial weights and the batch order.
    report_progress : callable
        Progress callback. Its arguments sum to 1.

    Returns
    -------
    dict of ndarray
        The weights, by name.

    Raises
    ------
    FloatingPointError
        If the validation loss is not finite after the first epoch.
    """
    weights = architecture.initialize_paper_weights(training[0].x.shape[1], rng)
    head_kernels = [name for name in weights if is_outcome_head(name) and name.endswith("kernel")]
    stages: list[Stage] = ["treatment", "outcome"] if architecture.family.two_stage else ["joint"]
    for stage in stages:
        trainer = Trainer(architecture, weights, *training, stage)
        trainer.set_decay(dict.fromkeys(head_kernels, 2 * HEAD_L2))
        weights = _train_stage(
            trainer,
            training[0],
            validation,
            lambda fraction: report_progress(fraction / len(stages)),
            batch_size or _BATCH_SIZE,
            epochs,
            rng,
        )
    return weights


def _train_stage(
    trainer: Trainer,
    training: NetworkData,
    validation: tuple[NetworkData, Any],
    report_progress: Callable[[float], None],
    batch_size: int,
    epochs: int | None,
    rng: np.random.Generator,
) -> Weights:
    n_rows, validation_tensors = len(training), make_evaluation_tensors(*validation)
    # The penalty is relative to a loss summed over one batch, so rescale the totals to one batch.
    training_scale, validation_scale = (
        min(batch_size, n_rows) / data.weights.sum() for data in (training, validation[0])
    )

    best_loss, best_snapshot = np.inf, None
    for phase in _PHASES:
        remaining_epochs, learning_rate = epochs or phase.max_epochs, phase.learning_rate
        progress_per_epoch = 1 / (remaining_epochs * len(_PHASES))
        early_stopping = _PlateauDetector(phase.early_stopping_epochs)
        rate_halving = _PlateauDetector(_RATE_HALVING_EPOCHS)
        trainer.reset_optimizer(phase.optimizer)
        while remaining_epochs:
            batches = draw_epoch_batches(n_rows, batch_size, rng)
            training_sums = trainer.run_steps(batches, learning_rate, np.ones(3))
            validation_sums, penalty = trainer.evaluate_losses(validation_tensors)
            loss = validation_scale * sum(validation_sums.tolist()) + penalty
            remaining_epochs -= 1
            report_progress(progress_per_epoch)
            if not np.isfinite(loss):
                if best_snapshot is None:
                    raise FloatingPointError(
                        "Training gave no finite loss. Check X, y and sample_weight for extreme "
                        f"values, or use a batch_size below {batch_size}."
                    )
                trainer.restore_snapshot(best_snapshot)
                break
            if loss < best_loss:
                best_loss, best_snapshot = loss, trainer.take_snapshot()
            if early_stopping.record_loss(loss):
                break
            if rate_halving.record_loss(training_scale * sum(training_sums.tolist()) + penalty):
                learning_rate /= 2
        report_progress(progress_per_epoch * remaining_epochs)
    trainer.restore_snapshot(best_snapshot)
    return trainer.get_weights()


class _PlateauDetector:
    """Detects each run of `max_epochs` consecutive epochs without a new minimum loss."""

    def __init__(self, max_epochs: int) -> None:
        self._max_epochs, self._best_loss, self._epochs_since_best = max_epochs, np.inf, 0

    def record_loss(self, loss: float) -> bool:
        """Record an epoch's `loss`, and return whether it completes a plateau."""
        if loss < self._best_loss:
            self._best_loss, self._epochs_since_best = loss, 0
            return False
        self._epochs_since_best += 1
        return self._epochs_since_best % self._max_epochs == 0
