"""The layer graph of the three network families, shared by Keras training and NumPy prediction.

Weight names, such as ``control_1.kernel``, and family names are keys in saved models.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci.networks._elu import activate

type Weights = dict[str, NDArray[Any]]

REPRESENTATION, PROPENSITY, EPSILON = "representation", "propensity", "epsilon"
# The paper's L2 penalty on the heads' kernels, and the standard deviation of its initialization.
HEAD_L2 = 0.01
_INITIAL_STD = 0.05


class Family(NamedTuple):
    """The features that distinguish a network family.

    Attributes
    ----------
    name : str
        The family's name in saved models.
    propensity : bool
        Whether the network has a propensity head.
    targeted : bool
        Whether it has the targeted regularization loss, and therefore an epsilon parameter.
    two_stage : bool
        Whether the representation is trained on the treatment alone and then frozen.
    """

    name: str
    propensity: bool = False
    targeted: bool = False
    two_stage: bool = False


TARNET = Family("tarnet")
DRAGONNET = Family("dragonnet", propensity=True, targeted=True)
NEDNET = Family("nednet", propensity=True, two_stage=True)
FAMILIES = {family.name: family for family in (TARNET, DRAGONNET, NEDNET)}


class Layer(NamedTuple):
    """A dense layer. ``block`` is ``REPRESENTATION``, ``PROPENSITY`` or an outcome head's name."""

    name: str
    block: str
    input_dim: int
    units: int
    has_activation: bool

    @property
    def kernel_name(self) -> str:
        return f"{self.name}.kernel"

    @property
    def bias_name(self) -> str:
        return f"{self.name}.bias"


def is_outcome_head(name: str) -> bool:
    """Return whether the layer or weight called `name` belongs to an outcome head."""
    return name.startswith(("control", "treated"))


@dataclass(frozen=True)
class Architecture:
    """A representation Z(x), an outcome head per arm and, except in TARnet, a propensity head.

    The propensity is a softmax whose control logit is zero, which for two arms is a sigmoid.

    Attributes
    ----------
    family : Family
        The network family.
    neighbors : bool
        Whether each head takes its arm's neighbour mean as an input, in addition to Z(x).
    n_arms : int
        The number of treatment arms, including the control.
    representation, head : tuple of int
        The widths of the hidden layers in the representation and in each outcome head.
    """

    family: Family
    neighbors: bool
    n_arms: int = 2
    representation: tuple[int, ...] = (200, 200, 200)
    head: tuple[int, ...] = (100, 100)

    @property
    def head_names(self) -> list[str]:
        return ["control", "treated", *(f"treated{arm}" for arm in range(2, self.n_arms))]

    def list_layers(self, n_features: int) -> tuple[Layer, ...]:
        """Return the layers for `n_features` inputs, in topological order."""
        return _list_layers(self, n_features)

    def apply_layers(
        self,
        apply_dense: Callable[[Layer, Any], Any],
        concatenate: Callable[[list[Any]], Any],
        x: Any,
        neighbor_means: Any,
    ) -> tuple[Any, Any]:
        """Run the forward pass with the given array operations.

        Parameters
        ----------
        apply_dense : callable
            ``apply_dense(layer, inputs)`` applies one layer.
        concatenate : callable
            Concatenates a list of arrays along the last axis.
        x : array of shape (n_rows, n_features)
            The encoded covariates.
        neighbor_means : array of shape (..., n_rows, n_arms) or None
            The neighbours' mean outcome in each arm.

        Returns
        -------
        outcomes : array of shape (..., n_rows, n_arms) or None
            None if the network needs `neighbor_means` and it is None.
        logits : array of shape (..., n_rows, n_arms - 1) or None
            The propensity logits of the non-control arms. None for TARnet.
        """
        layers = self.list_layers(x.shape[-1])

        def apply_block(block: str, values: Any) -> Any:
            for layer in layers:
                if layer.block == block:
                    values = apply_dense(layer, values)
            return values

        z = apply_block(REPRESENTATION, x)
        logits = apply_block(PROPENSITY, z) if self.family.propensity else None
        if self.neighbors and neighbor_means is None:
            return None, logits
        outcomes = []
        for arm, head in enumerate(self.head_names):
            inputs = concatenate([z, neighbor_means[..., arm : arm + 1]]) if self.neighbors else z
            outcomes.append(apply_block(head, inputs))
        return concatenate(outcomes), logits

    def predict(
        self, weights: Mapping[str, NDArray[Any]], x: NDArray[Any], neighbor_means: Any = None
    ) -> tuple[Any, Any]:
        """Run `apply_layers` in NumPy. `weights` may have a leading axis of ensemble members."""

        def apply_dense(layer: Layer, inputs: NDArray[Any]) -> NDArray[Any]:
            values = np.ascontiguousarray(inputs @ weights[layer.kernel_name])
            bias = weights[layer.bias_name]
            if not layer.has_activation:
                return values + bias
            bias = np.ascontiguousarray(bias).reshape(-1, layer.units)
            activate(values.reshape(len(bias), -1, layer.units), bias)
            return values

        def concatenate(arrays: list[NDArray[Any]]) -> NDArray[Any]:
            if arrays[-1].ndim < arrays[0].ndim:  # Broadcast the neighbour means over the members.
                arrays[-1] = arrays[-1][None].repeat(len(arrays[0]), axis=0)
            return np.concatenate(arrays, -1)

        return self.apply_layers(apply_dense, concatenate, x, neighbor_means)

    def initialize_paper_weights(self, n_features: int, rng: np.random.Generator) -> Weights:
        """Draw the paper's initial weights: normal representation, Glorot heads and zero biases."""
        weights = {}
        for layer in self.list_layers(n_features):
            shape = (layer.input_dim, layer.units)
            glorot_limit = np.sqrt(6 / sum(shape))
            weights[layer.kernel_name] = (
                rng.normal(0, _INITIAL_STD, shape)
                if layer.block == REPRESENTATION
                else rng.uniform(-glorot_limit, glorot_limit, shape)
            )
            weights[layer.bias_name] = np.zeros(layer.units)
        if self.family.targeted:
            weights[EPSILON] = rng.normal(0, _INITIAL_STD, self.n_arms - 1)
        return {name: value.astype(np.float32) for name, value in weights.items()}


# Cached because prediction calls it for every block of rows.
@lru_cache(maxsize=64)
def _list_layers(architecture: Architecture, n_features: int) -> tuple[Layer, ...]:
    z_width = architecture.representation[-1]
    layers = _list_block_layers(REPRESENTATION, n_features, architecture.representation)
    for head in architecture.head_names:
        input_dim = z_width + architecture.neighbors
        layers += _list_block_layers(head, input_dim, (*architecture.head, 1))
    if architecture.family.propensity:
        layers += _list_block_layers(PROPENSITY, z_width, (architecture.n_arms - 1,))
    return tuple(layers)


def _list_block_layers(block: str, input_dim: int, widths: Sequence[int]) -> list[Layer]:
    """Return one block's layers. The last is linear, except in the representation."""
    input_dims = [input_dim, *widths]
    hidden_count = len(widths) - (block != REPRESENTATION)
    return [
        Layer(f"{block}_{index + 1}", block, input_dims[index], units, index < hidden_count)
        for index, units in enumerate(widths)
    ]
