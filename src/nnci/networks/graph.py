"""The TensorFlow graphs that evaluate a network and run many gradient steps in one call.

``Model.fit`` spends most of its time between steps when networks are this small. Here the model is
called statelessly on one flat weight vector, so an optimizer step is a single fused operation and
all penalties are one ``decay`` vector (the penalty is ``sum(decay * weight**2) / 2``). Data and
weights are graph arguments, so a graph is traced once per process and reused by later fits, from
any thread.
"""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, Literal, NamedTuple

import keras
import tensorflow as tf

from nnci.networks import losses, models
from nnci.networks.architecture import Architecture

type Stage = Literal["joint", "treatment", "outcome"]
type Optimizer = Literal["adam", "nesterov"]
type Parametrization = Callable[[Architecture, dict[str, Any]], dict[str, Any]]
type Shapes = tuple[tuple[str, tuple[int, ...]], ...]

# Keras's defaults for Adam. Nesterov SGD uses _BETA_1 as its momentum.
_BETA_1, _BETA_2, _ADAM_EPSILON = 0.9, 0.999, 1e-7


class GraphSpec(NamedTuple):
    """The cache key of a traced graph: everything that it depends on."""

    architecture: Architecture
    padded_width: int
    member_shape: tuple[int, ...]
    trainable_shapes: Shapes
    frozen_shapes: Shapes
    stage: Stage
    parametrization: Parametrization | None


@lru_cache(maxsize=64)
def trace_evaluation(spec: GraphSpec) -> Any:
    """Return the graph that computes the four loss sums and the penalty."""
    compute_loss_sums = _build_loss_function(spec)

    def evaluate_losses(trainable: Any, frozen: Any, decay: Any, *data: Any) -> Any:
        values = trainable.read_value()
        penalty = tf.reduce_sum(decay * tf.square(values)) / 2
        return tf.stack(compute_loss_sums(values, frozen, *data)), penalty

    return _trace_function(evaluate_losses, spec, 1)


@lru_cache(maxsize=64)
def trace_training(spec: GraphSpec, optimizer: Optimizer, batch_size: int) -> Any:
    """Return the graph that runs one optimizer step per batch and accumulates the loss sums."""
    compute_loss_sums = _build_loss_function(spec)

    def run_steps(
        trainable: Any, first_moment: Any, second_moment: Any, frozen: Any, decay: Any, *args: Any
    ) -> Any:
        batches, learning_rates, completed_steps, loss_weights, *data = args

        def run_step(step: Any, total: Any) -> tuple[Any, Any]:
            batch = _gather_batch(data, tf.gather(batches, step))
            values = trainable.read_value()
            with tf.GradientTape() as tape:
                tape.watch(values)
                sums = compute_loss_sums(values, frozen, *batch)
            gradient = tape.gradient(sums[:3], values, tf.unstack(loss_weights)) + decay * values
            update = {"var": trainable.handle, "lr": tf.gather(learning_rates, step)}
            if optimizer == "nesterov":
                tf.raw_ops.ResourceApplyKerasMomentum(
                    **update,
                    grad=gradient,
                    accum=first_moment.handle,
                    momentum=_BETA_1,
                    use_nesterov=True,
                )
            else:
                step_count = completed_steps + tf.cast(step + 1, tf.float32)
                tf.raw_ops.ResourceApplyAdam(
                    **update,
                    grad=gradient,
                    m=first_moment.handle,
                    v=second_moment.handle,
                    beta1=_BETA_1,
                    beta2=_BETA_2,
                    beta1_power=_BETA_1**step_count,
                    beta2_power=_BETA_2**step_count,
                    epsilon=_ADAM_EPSILON,
                )
            return step + 1, total + tf.stack(sums)

        initial = (0, tf.zeros((4, *spec.member_shape)))
        return tf.while_loop(lambda step, _: step < tf.shape(batches)[0], run_step, initial)[1]

    return _trace_function(
        run_steps,
        spec,
        3,
        tf.TensorSpec([None, batch_size], tf.int32),
        tf.TensorSpec([None]),
        tf.TensorSpec([]),
        tf.TensorSpec([3, *spec.member_shape]),
    )


def _gather_batch(data: list[Any], indices: Any) -> list[Any]:
    """Select the rows at `indices`. The padding index, -1, gets a sample weight of zero."""
    batch = [tf.gather(t, tf.maximum(indices, 0), axis=t.shape.rank - 2) for t in data]
    batch[-1] *= tf.cast(indices >= 0, tf.float32)[:, None]
    return batch


def _unflatten_weights(spec: GraphSpec, trainable: Any, frozen: Any) -> dict[str, Any]:
    """Split the two flat vectors into the model's named weights."""
    weights = {}
    for vector, shapes in ((trainable, spec.trainable_shapes), (frozen, spec.frozen_shapes)):
        segments = tf.split(vector, [prod(shape) for _, shape in shapes]) if shapes else ()
        for (name, shape), segment in zip(shapes, segments, strict=True):
            weights[name] = tf.reshape(segment, shape)
    return spec.parametrization(spec.architecture, weights) if spec.parametrization else weights


def _build_loss_function(spec: GraphSpec) -> Callable[..., list[Any]]:
    architecture = spec.architecture
    full_model = models.build_model(architecture, spec.padded_width, *spec.member_shape)
    # Without the final concatenation, TensorFlow prunes the outputs that a stage doesn't use.
    model = keras.Model(full_model.input, full_model.get_layer(models.OUTPUT_LAYER).input)
    names = {id(variable): name for name, variable in models.get_named_variables(model).items()}

    def compute_loss_sums(trainable: Any, frozen: Any, *data: Any) -> list[Any]:
        x, means, y, treatment_one_hot, signed_weight = data
        weights = _unflatten_weights(spec, trainable, frozen)
        x = tf.pad(x, [[0, 0], [0, spec.padded_width - tf.shape(x)[1]]])
        x.set_shape([None, spec.padded_width])
        values = [weights[names[id(variable)]] for variable in model.trainable_variables]
        outputs, _ = model.stateless_call(values, [], [x, means] if architecture.neighbors else x)
        outcomes, *treatment_outputs = keras.tree.flatten(outputs)

        residual = losses.compute_residual(y, treatment_one_hot, outcomes)
        terms = [None if spec.stage == "treatment" else tf.square(residual), None, None]
        if architecture.family.propensity and spec.stage != "outcome":
            terms[1] = losses.compute_cross_entropy(treatment_one_hot, treatment_outputs[0])
        if architecture.family.targeted:
            terms[2] = tf.square(
                losses.compute_targeted_residual(residual, treatment_one_hot, *treatment_outputs)
            )
        terms.append(terms[0] if spec.member_shape else None)
        row_weights = [*[tf.nn.relu(signed_weight)] * 3, tf.nn.relu(-signed_weight)]
        return [
            tf.zeros(spec.member_shape) if term is None else tf.reduce_sum(term * weight, (-2, -1))
            for term, weight in zip(terms, row_weights, strict=True)
        ]

    return compute_loss_sums


def _trace_function(
    function: Callable[..., Any], spec: GraphSpec, n_variables: int, *extra_specs: Any
) -> Any:
    """Trace ``function(*variables, frozen, decay, *extra_arguments, *data)``."""
    n_arms, member_shape = spec.architecture.n_arms, spec.member_shape
    means_shape = (*member_shape, None, n_arms * spec.architecture.neighbors)
    data_shapes = [(None, None), means_shape, (None, 1), (None, n_arms), (*member_shape, None, 1)]
    variables = [tf.Variable([0.0], shape=[None]) for _ in range(n_variables)]
    vector = tf.TensorSpec([None])
    signature = [*variables, vector, vector, *extra_specs, *map(tf.TensorSpec, data_shapes)]
    return tf.function(function, autograph=False).get_concrete_function(*signature)
