"""The default recipe's sparsity penalties, majorized by a weight decay at the current weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci.networks import hyperparameters
from nnci.networks.architecture import PROPENSITY, Architecture, Weights
from nnci.networks.hyperparameters import LogPenalty, PenaltyStrengths

# Added to each norm, so that the majorized lasso is finite at a norm of zero.
_NORM_EPSILON = 1e-4


def compute_weight_decay(
    architecture: Architecture,
    weights: Weights,
    covariate_index: NDArray[np.int64],
    strengths: PenaltyStrengths,
    concavity: float,
) -> Weights:
    """Return the weight decay whose gradient at `weights` equals that of the penalties.

    Parameters
    ----------
    architecture : Architecture
        The network's layers.
    weights : dict of ndarray
        The ensemble's trained parameters, in which the non-control heads are differences.
    covariate_index : ndarray of shape (n_inputs,)
        The covariate that each input encodes. The linear inputs come first.
    strengths : PenaltyStrengths
        Each strength as an array of shape (n_members, 1, 1).
    concavity : float
        From 0 for the group lasso to 1 for the log penalty.

    Returns
    -------
    dict of ndarray
        The decay of each penalized weight, broadcastable to its shape.
    """
    layers = architecture.list_layers(len(covariate_index))
    decay: dict[str, Any] = {
        layer.kernel_name: strengths.weight_decay * hyperparameters.TREATMENT_LOSS_WEIGHT
        if layer.block == PROPENSITY
        else strengths.weight_decay
        for layer in layers
    }
    # A contrast is estimated from two arms' rows, so scale its penalty to a two-arm study's.
    contrast_scale = np.sqrt(2 / architecture.n_arms)
    for head in architecture.head_names[1:]:
        head_layers = [layer for layer in layers if layer.block == head]
        # The output bias is excluded, so that a constant effect is not penalized.
        names = [name for layer in head_layers for name in (layer.kernel_name, layer.bias_name)][
            :-1
        ]
        norm = np.sqrt(sum(sum_squares(weights[name]).sum(axis=1, keepdims=True) for name in names))
        lasso = strengths.head_difference / (norm + _NORM_EPSILON)
        slope = _compute_slope(norm, hyperparameters.HEAD_LOG_PENALTY, concavity)
        decay |= dict.fromkeys(names, contrast_scale * (strengths.weight_decay + lasso * slope))

    if architecture.neighbors:
        z_width = architecture.representation[-1]
        is_neighbor_mean = np.arange(z_width + 1)[:, None] == z_width
        for name in (f"{head}_1.kernel" for head in architecture.head_names):
            norms = np.sqrt(sum_squares(weights[name])) + _NORM_EPSILON
            decay[name] = decay[name] + is_neighbor_mean * strengths.neighbors / norms

    # Inputs are selected in the first layer that is trained on the outcome.
    name = layers[0].kernel_name
    if architecture.family.two_stage:
        name = "control_1.kernel"
        covariate_index = np.arange(weights[name].shape[1])
    decay[name] = decay[name] + _compute_input_decay(
        weights[name], covariate_index, strengths, contrast_scale, concavity
    )
    return decay


def sum_squares(kernel: NDArray[Any]) -> NDArray[Any]:
    """Return the squared norm of each input's weights, keeping the last axis."""
    return np.square(kernel).sum(axis=-1, keepdims=True)


def _compute_input_decay(
    kernel: NDArray[Any],
    covariate_index: NDArray[np.int64],
    strengths: PenaltyStrengths,
    contrast_scale: float,
    concavity: float,
) -> NDArray[Any]:
    """Majorize the concave group lasso on each input's row of `kernel`."""
    squared_norms = sum_squares(kernel)
    is_basis_function = np.arange(len(covariate_index))[:, None] > covariate_index.max()
    strength = np.where(is_basis_function, strengths.basis_functions, strengths.covariates)
    lasso = contrast_scale * strength / (np.sqrt(squared_norms) + _NORM_EPSILON)
    # The slope depends on the norm of all of a covariate's inputs, so that the basis functions of a
    # selected covariate are penalized less.
    covariate_norms = np.sqrt([np.bincount(covariate_index, row[:, 0]) for row in squared_norms])
    norms = covariate_norms[:, covariate_index, None]
    return lasso * _compute_slope(norms, hyperparameters.INPUT_LOG_PENALTY, concavity)


def _compute_slope(norm: Any, penalty: LogPenalty, concavity: float) -> Any:
    """Return the annealed log penalty's derivative at `norm`, relative to the lasso's."""
    return ((penalty.offset + penalty.unit_slope_norm) / (penalty.offset + norm)) ** concavity
