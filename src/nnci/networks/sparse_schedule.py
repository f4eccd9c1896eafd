"""The default training schedule: an ensemble of small networks with sparsity penalties.

Each member minimizes its root mean squared error plus these penalties, divided by the square root
of its row count:

- a concave group lasso on each input's first-layer weights, which drops irrelevant inputs with
  little shrinkage of the others;
- a similar penalty on the difference between each arm's head and the control's, which shrinks the
  CATE towards a constant;
- a group lasso on the heads' weights for their neighbour means;
- weight decay.

As in the square-root lasso, the root makes the best strengths independent of the noise level. The
penalties are applied as a weight decay that is recomputed periodically (majorize-minimize).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci.networks import hyperparameters
from nnci.networks.architecture import (
    EPSILON,
    PROPENSITY,
    Architecture,
    Family,
    Weights,
    is_outcome_head,
)
from nnci.networks.graph import Stage
from nnci.networks.hyperparameters import PenaltyStrengths
from nnci.networks.penalties import compute_weight_decay, sum_squares
from nnci.networks.training import NetworkData, Trainer, limit_batch_size

# Added to each mean squared error, so that a perfect fit has a positive noise scale.
_MSE_EPSILON = 1e-8


def build_small_architecture(
    family: Family, neighbors: bool, n_arms: int, n_covariates: int
) -> Architecture:
    """Return the default recipe's architecture for `family`."""
    representation, head = hyperparameters.REPRESENTATION_WIDTHS, hyperparameters.HEAD_WIDTHS
    if not family.two_stage:
        return Architecture(family, neighbors, n_arms, representation, head)
    # NEDnet's representation isn't trained on the outcome, so it needs a unit per covariate.
    units = representation[-1]
    width = min(n_covariates + -n_covariates % units, hyperparameters.NEDNET_MAX_WIDTH)
    return Architecture(family, neighbors, n_arms, (width,), (units, *head))


def train(
    architecture: Architecture,
    data: NetworkData,
    neighbor_means: NDArray[Any] | None,
    fold: NDArray[np.int64],
    covariate_index: NDArray[np.int64],
    *,
    batch_size: int | None,
    epochs: int | None,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> Weights:
    """Train one member per penalty setting and fold. Member ``p * n_folds + f`` holds out fold f.

    Parameters
    ----------
    architecture : Architecture
        The layers of each member.
    data : NetworkData
        The training rows.
    neighbor_means : ndarray of shape (n_folds, n_rows, n_arms) or None
        The neighbour features for each fold's members.
    fold : ndarray of shape (n_rows,)
        Each row's fold index.
    covariate_index : ndarray of shape (n_inputs,)
        The covariate that each column of ``data.x`` encodes.
    batch_size, epochs : int or None
        Overrides of the defaults, which depend on the row count.
    rng : numpy.random.Generator
        The source of the initial weights and the batch order.
    report_progress : callable
        Progress callback. Its arguments sum to 1.

    Returns
    -------
    dict of ndarray
        The weights, by name, each with a leading axis of members.
    """
    n_rows, n_folds, n_settings = len(data), int(fold.max()) + 1, len(hyperparameters.PENALTIES)
    batch_size = limit_batch_size(batch_size or hyperparameters.choose_batch_size(n_rows), n_rows)
    n_steps = (
        epochs * -(-n_rows // batch_size) if epochs else hyperparameters.choose_step_count(n_rows)
    )

    held_out_mask = np.tile(fold == np.arange(n_folds)[:, None], (n_settings, 1))
    n_members = len(held_out_mask)
    if neighbor_means is not None:
        neighbor_means = np.tile(neighbor_means, (n_settings, 1, 1))
    held_out_weight = np.tile(np.bincount(fold, data.weights), n_settings) / n_rows
    training_weight = data.weights.mean() - held_out_weight
    loss_scale = 1 / (batch_size * training_weight)
    strengths = _scale_penalties(held_out_mask, data.weights, n_folds)
    weights = _initialize_weights(architecture, len(covariate_index), n_members, rng)

    def start_stage(stage: Stage) -> Trainer:
        trainer = Trainer(
            architecture, weights, data, neighbor_means, stage, held_out_mask, _untie_heads
        )
        trainer.reset_optimizer("adam")
        return trainer

    if architecture.family.two_stage:
        trainer = start_stage("treatment")
        n_pretraining_steps = int(n_steps * hyperparameters.NEDNET_PRETRAINING_FRACTION) + 1
        trainer.run_steps(
            _draw_batches(n_rows, batch_size, n_pretraining_steps, rng),
            hyperparameters.NEDNET_PRETRAINING_RATE * _compute_cosine_decay(n_pretraining_steps),
            np.outer([0, 1, 0], loss_scale),
        )
        weights = trainer.get_weights()

    trainer = start_stage("outcome" if architecture.family.two_stage else "joint")
    batches = _draw_batches(n_rows, batch_size, n_steps, rng)
    learning_rates = hyperparameters.PEAK_LEARNING_RATE * _compute_cosine_decay(n_steps)
    noise_scale = np.ones(n_members)
    treatment_weight = np.full(n_members, hyperparameters.TREATMENT_LOSS_WEIGHT)
    n_updates = min(hyperparameters.MAJORIZATION_COUNT, n_steps)
    for steps in np.array_split(np.arange(n_steps), n_updates):
        concavity = min(1, steps[0] / n_steps / hyperparameters.ANNEALING_FRACTION)
        weights = trainer.get_weights()
        trainer.set_decay(
            compute_weight_decay(architecture, weights, covariate_index, strengths, concavity)
        )
        loss_weights = np.stack([1 / (2 * noise_scale), treatment_weight, treatment_weight])
        sums = trainer.run_steps(batches[steps], learning_rates[steps], loss_weights * loss_scale)
        means = sums / (len(steps) * batch_size)
        noise_scale = _estimate_noise_scale(
            means[0] / training_weight, means[3] / held_out_weight, n_folds
        )
        report_progress(len(steps) / n_steps)
    return _untie_heads(architecture, trainer.get_weights())


def compute_input_relevance(architecture: Architecture, weights: Weights) -> NDArray[Any]:
    """Return the norm of the weights from each input to the heads, as (n_members, n_inputs)."""
    input_kernel = weights["representation_1.kernel"]
    if not architecture.family.two_stage:
        return np.sqrt(sum_squares(input_kernel)[..., 0])
    z_width = input_kernel.shape[-1]
    head_kernels = [weights[f"{head}_1.kernel"][:, :z_width] for head in architecture.head_names]
    return np.sqrt((input_kernel**2 @ sum_squares(np.mean(head_kernels, axis=0)))[..., 0])


def _untie_heads(architecture: Architecture, weights: dict[str, Any]) -> dict[str, Any]:
    """Map the trained parameters (arrays or tensors) to each head's weights.

    During training, the control's entries hold the mean of the heads, and each other arm's entries
    hold half of its difference from the control.
    """
    untied, (control, *treated_heads) = dict(weights), architecture.head_names
    for name in (name for name in weights if name.startswith(control)):
        treated_names = [name.replace(control, head) for head in treated_heads]
        total = sum((weights[other] for other in treated_names[1:]), weights[treated_names[0]])
        untied[name] = weights[name] - total * (2 / architecture.n_arms)
        untied |= {other: untied[name] + 2 * weights[other] for other in treated_names}
    if architecture.family.two_stage:
        # Subtracting the representation's bias centres the heads' inputs, which speeds convergence.
        shift = weights["representation_1.bias"]
        for head in architecture.head_names:
            kernel = untied[f"{head}_1.kernel"][:, : shift.shape[-1]]
            untied[f"{head}_1.bias"] = untied[f"{head}_1.bias"] - shift @ kernel
    return untied


def _scale_penalties(
    held_out_mask: NDArray[np.bool_], sample_weight: NDArray[Any], n_folds: int
) -> PenaltyStrengths:
    """Divide each member's strengths by the square root of its effective sample size."""
    effective_size = (~held_out_mask).sum(axis=1) / np.mean(sample_weight**2)
    strengths = np.repeat(hyperparameters.PENALTIES, n_folds, axis=0)
    scaled = strengths / np.sqrt(effective_size)[:, None]
    return PenaltyStrengths(*scaled.T[..., None, None].astype(np.float32))


def _draw_batches(
    n_rows: int, batch_size: int, n_steps: int, rng: np.random.Generator
) -> NDArray[Any]:
    """Return `n_steps` full batches of row indices, from consecutive shuffled epochs."""
    epochs = [rng.permutation(n_rows) for _ in range(-(-n_steps * batch_size // n_rows))]
    return np.concatenate(epochs)[: n_steps * batch_size].reshape(n_steps, batch_size)


def _compute_cosine_decay(n_steps: int) -> NDArray[Any]:
    """Return each step's learning rate multiplier: a linear warm-up times a cosine decay."""
    progress = np.arange(n_steps) / n_steps
    warmup = np.minimum(1, (progress + 1 / n_steps) / hyperparameters.WARMUP_FRACTION)
    return warmup * (1 + np.cos(np.pi * progress)) / 2


def _initialize_weights(
    architecture: Architecture, n_inputs: int, n_members: int, rng: np.random.Generator
) -> Weights:
    layers, weights = architecture.list_layers(n_inputs), {}
    for layer in layers:
        is_small = layer.block in (*architecture.head_names[1:], PROPENSITY)
        is_head_input = is_outcome_head(layer.name) and layer.name.endswith("_1")
        # The neighbour mean's weights start at zero, so an NN- model starts equal to its baseline.
        fan_in = layer.input_dim - (architecture.neighbors and is_head_input)
        std = (hyperparameters.SMALL_INIT_SCALE if is_small else 1) / np.sqrt(fan_in)
        kernel = np.zeros((n_members, layer.input_dim, layer.units))
        kernel[:, :fan_in] = rng.normal(0, std, (n_members, fan_in, layer.units))
        weights[layer.kernel_name] = kernel
        weights[layer.bias_name] = np.zeros((n_members, 1, layer.units))
    first = layers[0]
    weights[first.kernel_name] *= hyperparameters.FIRST_LAYER_INIT_SCALE
    if architecture.family.two_stage and n_inputs <= first.units:
        # Initialize the representation to the identity, shifted into the ELU's linear region.
        weights[first.kernel_name] = np.tile(np.eye(n_inputs, first.units), (n_members, 1, 1))
        weights[first.bias_name][..., :n_inputs] = hyperparameters.NEDNET_INITIAL_BIAS
    if architecture.family.targeted:
        weights[EPSILON] = np.zeros((n_members, 1, architecture.n_arms - 1))
    return weights


def _estimate_noise_scale(
    training_mse: NDArray[Any], held_out_mse: NDArray[Any], n_folds: int
) -> NDArray[Any]:
    """Estimate each member's residual standard deviation, without using its held-out fold.

    `training_mse` falls as a member overfits, which would weaken the penalties. It is therefore
    inflated by the median ratio of held-out to training error among the other folds' members.
    """
    ratio = np.nan_to_num((held_out_mse + _MSE_EPSILON) / (training_mse + _MSE_EPSILON), nan=1)
    ratio = ratio.reshape(-1, n_folds)
    other_folds = [np.median(np.delete(ratio, fold, axis=1), axis=1) for fold in range(n_folds)]
    inflation = np.maximum(np.transpose(other_folds).ravel(), 1) ** hyperparameters.OVERFIT_EXPONENT
    return np.sqrt(training_mse + _MSE_EPSILON) * inflation
