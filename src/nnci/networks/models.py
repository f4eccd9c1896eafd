"""The networks as functional Keras models, for both recipes and for users' training scripts."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import keras
import numpy as np
from keras import ops

from nnci._checks import validate_integer
from nnci.exceptions import InputError
from nnci.networks.architecture import (
    DRAGONNET,
    EPSILON,
    HEAD_L2,
    NEDNET,
    TARNET,
    Architecture,
    Family,
    Layer,
    is_outcome_head,
)

OUTPUT_LAYER = "outputs"


def tarnet(
    n_features: int,
    *,
    neighbors: bool = False,
    n_arms: int = 2,
    width: int = 200,
    depth: int = 3,
    head_width: int = 100,
    head_depth: int = 2,
    penalty: float = HEAD_L2,
    random_state: Any = None,
) -> keras.Model:
    """Build TARnet, or NN-TARnet with `neighbors`, for training with `OutcomeLoss`.

    Parameters
    ----------
    n_features : int
        The number of covariates.
    neighbors : bool, default=False
        If True, the input is ``[x, neighbor_means]``, of shapes (n_rows, n_features) and
        (n_rows, n_arms). Otherwise it is ``x``.
    n_arms : int, default=2
        The number of arms, including the control.
    width, depth : int, default=200 and 3
        The units per layer and the number of layers in the shared representation.
    head_width, head_depth : int, default=100 and 2
        The units per hidden layer and the number of hidden layers in each outcome head.
        ``head_depth=0`` gives linear heads.
    penalty : float, default=0.01
        The L2 penalty on the outcome heads' kernels.
    random_state : int, numpy.random.Generator or None, default=None
        The seed of the initial weights.

    Returns
    -------
    keras.Model
        The output has one column per arm: the predicted outcome.

    Raises
    ------
    ValueError
        If a size is not an integer in its range, or `penalty` is negative or not finite.
    """
    return _build_paper_model(
        TARNET,
        n_features,
        neighbors,
        n_arms,
        width,
        depth,
        head_width,
        head_depth,
        penalty,
        random_state,
    )


def dragonnet(
    n_features: int,
    *,
    neighbors: bool = False,
    n_arms: int = 2,
    width: int = 200,
    depth: int = 3,
    head_width: int = 100,
    head_depth: int = 2,
    penalty: float = HEAD_L2,
    random_state: Any = None,
) -> keras.Model:
    """Build Dragonnet, or NN-Dragonnet with `neighbors`, for training with `DragonnetLoss`.

    Parameters
    ----------
    n_features : int
        The number of covariates.
    neighbors : bool, default=False
        If True, the input is ``[x, neighbor_means]``, of shapes (n_rows, n_features) and
        (n_rows, n_arms). Otherwise it is ``x``.
    n_arms : int, default=2
        The number of arms, including the control.
    width, depth : int, default=200 and 3
        The units per layer and the number of layers in the shared representation.
    head_width, head_depth : int, default=100 and 2
        The units per hidden layer and the number of hidden layers in each outcome head.
        ``head_depth=0`` gives linear heads.
    penalty : float, default=0.01
        The L2 penalty on the outcome heads' kernels.
    random_state : int, numpy.random.Generator or None, default=None
        The seed of the initial weights.

    Returns
    -------
    keras.Model
        The output columns are the `n_arms` predicted outcomes, then the propensities of the
        non-control arms, then one epsilon per non-control arm.

    Raises
    ------
    ValueError
        If a size is not an integer in its range, or `penalty` is negative or not finite.

    Examples
    --------
    >>> from nnci.networks import DragonnetLoss, dragonnet
    >>> model = dragonnet(10, width=64, depth=2, penalty=0.001, random_state=0)
    >>> model.compile(optimizer="adam", loss=DragonnetLoss())
    >>> model.output_shape
    (None, 4)
    """
    return _build_paper_model(
        DRAGONNET,
        n_features,
        neighbors,
        n_arms,
        width,
        depth,
        head_width,
        head_depth,
        penalty,
        random_state,
    )


def nednet(
    n_features: int,
    *,
    neighbors: bool = False,
    n_arms: int = 2,
    width: int = 200,
    depth: int = 3,
    head_width: int = 100,
    head_depth: int = 2,
    penalty: float = HEAD_L2,
    random_state: Any = None,
) -> keras.Model:
    """Build NEDnet, or NN-NEDnet with `neighbors`, with its outcome heads frozen for stage one.

    Train it with `TreatmentLoss`, call `freeze_representation`, then compile it again and train it
    with `OutcomeLoss`.

    Parameters
    ----------
    n_features : int
        The number of covariates.
    neighbors : bool, default=False
        If True, the input is ``[x, neighbor_means]``, of shapes (n_rows, n_features) and
        (n_rows, n_arms). Otherwise it is ``x``.
    n_arms : int, default=2
        The number of arms, including the control.
    width, depth : int, default=200 and 3
        The units per layer and the number of layers in the shared representation.
    head_width, head_depth : int, default=100 and 2
        The units per hidden layer and the number of hidden layers in each outcome head.
        ``head_depth=0`` gives linear heads.
    penalty : float, default=0.01
        The L2 penalty on the outcome heads' kernels.
    random_state : int, numpy.random.Generator or None, default=None
        The seed of the initial weights.

    Returns
    -------
    keras.Model
        The output columns are the `n_arms` predicted outcomes, then the propensities of the
        non-control arms.

    Raises
    ------
    ValueError
        If a size is not an integer in its range, or `penalty` is negative or not finite.
    """
    model = _build_paper_model(
        NEDNET,
        n_features,
        neighbors,
        n_arms,
        width,
        depth,
        head_width,
        head_depth,
        penalty,
        random_state,
    )
    for layer in model.layers:
        layer.trainable = not is_outcome_head(layer.name)
    return model


def freeze_representation(model: keras.Model) -> None:
    """Make the outcome heads the only trainable layers, for NEDnet's second stage.

    Parameters
    ----------
    model : keras.Model
        A model from `nednet`. It is modified in place, and must be compiled again.
    """
    for layer in model.layers:
        layer.trainable = is_outcome_head(layer.name)


@keras.saving.register_keras_serializable("nnci")
class Epsilon(keras.layers.Layer):
    """One trainable scalar per input column, broadcast over the rows."""

    def build(self, input_shape: Any) -> None:
        member_shape = (*input_shape[:-2], 1) if len(input_shape) > 2 else ()
        self.value = self.add_weight((*member_shape, input_shape[-1]), "zeros", name="value")

    def call(self, columns: Any) -> Any:
        return ops.ones_like(columns) * self.value


class _EnsembleDense(keras.layers.Layer):
    """One dense layer per ensemble member, as a batched matrix product over the leading axis."""

    def __init__(self, n_members: int, layer: Layer) -> None:
        super().__init__(name=layer.name, dtype="float32")
        kernel_shape = (n_members, layer.input_dim, layer.units)
        self.kernel = self.add_weight(kernel_shape, "zeros", name="kernel")
        self.bias = self.add_weight((n_members, 1, layer.units), "zeros", name="bias")
        self.has_activation = layer.has_activation

    def call(self, inputs: Any) -> Any:
        values = ops.matmul(inputs, self.kernel) + self.bias
        return ops.elu(values) if self.has_activation else values

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.kernel.shape[0], input_shape[-2], self.kernel.shape[-1]


def build_model(
    architecture: Architecture,
    n_features: int,
    n_members: int | None = None,
    *,
    penalty: float = HEAD_L2,
) -> keras.Model:
    """Build a model with zero weights, or an ensemble of `n_members` along a leading axis."""

    def apply_dense(layer: Layer, inputs: Any) -> Any:
        if n_members:
            return _EnsembleDense(n_members, layer)(inputs)
        regularizer = keras.regularizers.L2(penalty) if is_outcome_head(layer.name) else None
        return keras.layers.Dense(
            layer.units,
            activation="elu" if layer.has_activation else None,
            kernel_initializer="zeros",
            kernel_regularizer=regularizer,
            name=layer.name,
            dtype="float32",
        )(inputs)

    def concatenate(tensors: list[Any]) -> Any:
        return ops.concatenate(tensors, -1)

    x, means = keras.Input((n_features,), name="x", dtype="float32"), None
    if architecture.neighbors:
        shape = (*([n_members] if n_members else []), None, architecture.n_arms)
        means = keras.Input(batch_shape=shape, name="neighbor_means", dtype="float32")
    outcomes, logits = architecture.apply_layers(apply_dense, concatenate, x, means)
    columns = [outcomes]
    if architecture.family.propensity:
        if architecture.n_arms == 2:
            columns.append(ops.sigmoid(logits))
        else:
            columns.append(ops.softmax(concatenate([0 * logits[..., :1], logits]))[..., 1:])
    if architecture.family.targeted:
        columns.append(Epsilon(name=EPSILON, dtype="float32")(logits))
    outputs = keras.layers.Concatenate(name=OUTPUT_LAYER, dtype="float32")(columns)
    return keras.Model(x if means is None else [x, means], outputs, name=architecture.family.name)


def get_named_variables(model: keras.Model) -> dict[str, Any]:
    """Return the variables of `model`, keyed by the weight names of `Architecture`."""
    return {
        EPSILON if layer.name == EPSILON else f"{layer.name}.{variable.name}": variable
        for layer in model.layers
        for variable in layer.weights
    }


def build_model_with_weights(
    architecture: Architecture, weights: Mapping[str, Any], *, penalty: float = HEAD_L2
) -> keras.Model:
    """Build a single network and assign `weights` to it."""
    n_features = len(weights[architecture.list_layers(1)[0].kernel_name])
    model = build_model(architecture, n_features, penalty=penalty)
    for name, variable in get_named_variables(model).items():
        variable.assign(np.reshape(weights[name], variable.shape).astype(np.float32))
    return model


def _build_paper_model(
    family: Family,
    n_features: int,
    neighbors: bool,
    n_arms: int,
    width: int,
    depth: int,
    head_width: int,
    head_depth: int,
    penalty: float,
    random_state: Any,
) -> keras.Model:
    """Validate a public builder's arguments, and build it with the paper's initialization."""
    if isinstance(penalty, bool) or not isinstance(penalty, Real) or not 0 <= penalty < math.inf:
        raise InputError(f"penalty must be a finite number of at least 0, not {penalty!r}.")
    architecture = Architecture(
        family,
        neighbors,
        validate_integer(n_arms, "n_arms", 2),
        (validate_integer(width, "width"),) * validate_integer(depth, "depth"),
        (validate_integer(head_width, "head_width"),)
        * validate_integer(head_depth, "head_depth", 0),
    )
    weights = architecture.initialize_paper_weights(
        validate_integer(n_features, "n_features"), np.random.default_rng(random_state)
    )
    model = build_model_with_weights(architecture, weights, penalty=float(penalty))
    # On a GPU machine, Keras would default to XLA, which drops the losses' TensorFlow assertions.
    model.supports_jit = keras.backend.backend() != "tensorflow"
    return model
