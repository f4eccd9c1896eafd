"""The state of one training stage, and the conversion of its data to tensors.

Every TensorFlow operation runs inside ``tf.device(_CPU)``: the single-threaded executor has no GPU
kernels, and networks of this size are slower on a GPU.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from nnci._blocks import ALIGNMENT, MIN_ALIGNED_CELLS
from nnci.networks.architecture import Architecture, Weights, is_outcome_head
from nnci.networks.graph import (
    GraphSpec,
    Optimizer,
    Parametrization,
    Shapes,
    Stage,
    trace_evaluation,
    trace_training,
)

_CPU = "/CPU:0"


class NetworkData(Protocol):
    """The rows that a network is trained or validated on."""

    @property
    def x(self) -> NDArray[Any]:
        """The network's inputs, of shape (n_rows, n_features)."""

    @property
    def y(self) -> NDArray[Any]:
        """The standardized outcomes, of shape (n_rows,)."""

    @property
    def arm(self) -> NDArray[Any]:
        """The arm indices, of shape (n_rows,). The control is 0."""

    @property
    def n_arms(self) -> int:
        """The number of arms."""

    @property
    def weights(self) -> NDArray[Any]:
        """The sample weights, of shape (n_rows,)."""

    def __len__(self) -> int: ...


class Trainer:
    """One training stage of a network, or of an ensemble as a batched matrix product.

    Losses are returned as four weighted sums: the squared error, the cross-entropy and the squared
    targeted residual, which are minimized, and an ensemble's held-out squared error, which is not.

    Parameters
    ----------
    architecture : Architecture
        The network's layers.
    weights : dict of ndarray
        The initial weights. An ensemble's have a leading axis of members.
    data : NetworkData
        The training rows.
    neighbor_means : ndarray of shape (n_rows, n_arms) or (n_members, n_rows, n_arms), or None
        The neighbour features, if `architecture` takes them.
    stage : {"joint", "treatment", "outcome"}
        "treatment" freezes the outcome heads, and "outcome" freezes everything else.
    held_out_mask : ndarray of bool, of shape (n_members, n_rows), optional
        True where a row is excluded from a member's training loss.
    parametrization : callable, optional
        Maps the trained parameters to the model's weights.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        data: NetworkData,
        neighbor_means: Any,
        stage: Stage,
        held_out_mask: NDArray[np.bool_] | None = None,
        parametrization: Parametrization | None = None,
    ) -> None:
        self._n_features = data.x.shape[1]
        self._input_kernel = architecture.list_layers(self._n_features)[0].kernel_name
        # Padding the inputs to one of a few widths lets different tables share a traced graph.
        width = _round_up_size(self._n_features, min_step=8, steps_per_doubling=4)

        shapes = {name: value.shape for name, value in weights.items()}
        *member_shape, _, units = shapes[self._input_kernel]
        shapes[self._input_kernel] = (*member_shape, width, units)
        trainable = tuple(item for item in shapes.items() if _is_trainable(item[0], stage))
        frozen = tuple(item for item in shapes.items() if not _is_trainable(item[0], stage))
        self._spec = GraphSpec(
            architecture, width, tuple(member_shape), trainable, frozen, stage, parametrization
        )
        self._initial_weights = weights
        with tf.device(_CPU):
            self._data = _convert_data(data, neighbor_means, held_out_mask)
            self._frozen = tf.constant(self._flatten_weights(weights, frozen))
            flat = self._flatten_weights(weights, trainable)
            self._trainable, *self._moments = (tf.Variable(flat, shape=[None]) for _ in range(3))
        self.set_decay({})

    def _flatten_weights(self, values: Mapping[str, Any], shapes: Shapes) -> NDArray[np.float32]:
        """Broadcast `values` to `shapes` and concatenate them. Missing names are zero."""
        flat = np.zeros(sum(prod(shape) for _, shape in shapes), np.float32)
        for name, view in self._iter_views(flat, shapes):
            view[...] = values.get(name, 0)
        return flat

    def _iter_views(self, flat: NDArray[Any], shapes: Shapes) -> Iterator[tuple[str, NDArray[Any]]]:
        """Yield each weight's name and its view into `flat`, without the input padding."""
        start = 0
        for name, shape in shapes:
            view = flat[start : (start := start + prod(shape))].reshape(shape)
            yield name, view[..., : self._n_features, :] if name == self._input_kernel else view

    def get_weights(self) -> Weights:
        """Return a copy of the current weights, with the frozen ones."""
        views = self._iter_views(self.take_snapshot().numpy(), self._spec.trainable_shapes)
        return self._initial_weights | dict(views)

    def take_snapshot(self) -> Any:
        """Return the trainable weights as a flat tensor, for `restore_snapshot`."""
        with tf.device(_CPU):
            return self._trainable.read_value()

    def restore_snapshot(self, snapshot: Any) -> None:
        """Reset the trainable weights to a result of `take_snapshot`."""
        with tf.device(_CPU):
            self._trainable.assign(snapshot)

    def set_decay(self, decay: Mapping[str, Any]) -> None:
        """Set the weight decay of each named weight. Other weights have none."""
        with tf.device(_CPU):
            self._decay = tf.constant(self._flatten_weights(decay, self._spec.trainable_shapes))

    def reset_optimizer(self, optimizer: Optimizer) -> None:
        """Select `optimizer`, and reset its moments and step count to zero."""
        self._optimizer = optimizer
        self._completed_steps = 0
        with tf.device(_CPU):
            for moment in self._moments:
                moment.assign(tf.zeros_like(self._decay))

    def run_steps(
        self, batches: NDArray[Any], learning_rates: Any, loss_weights: Any
    ) -> NDArray[np.float32]:
        """Run one step per row of `batches` (row indices, padded with -1). Return the loss sums."""
        with _use_executor(self._spec):
            sums = trace_training(self._spec, self._optimizer, batches.shape[1])(
                self._trainable,
                *self._moments,
                self._frozen,
                self._decay,
                tf.constant(batches, tf.int32),
                tf.constant(np.broadcast_to(learning_rates, len(batches)), tf.float32),
                tf.constant(self._completed_steps, tf.float32),
                tf.constant(loss_weights, tf.float32),
                *self._data,
            )
            self._completed_steps += len(batches)
            return sums.numpy()

    def evaluate_losses(self, tensors: list[Any]) -> tuple[NDArray[np.float32], float]:
        """Return the loss sums on `tensors` from `make_evaluation_tensors`, and the penalty."""
        with _use_executor(self._spec):
            graph = trace_evaluation(self._spec)
            sums, penalty = graph(self._trainable, self._frozen, self._decay, *tensors)
            return sums.numpy(), float(penalty)


def make_evaluation_tensors(data: NetworkData, neighbor_means: Any) -> list[Any]:
    """Convert `data` to tensors, padded with zero-weight rows to one of a few lengths.

    oneDNN caches a few megabytes per distinct shape for the lifetime of the process.
    """
    padding = _round_up_size(len(data), min_step=64, steps_per_doubling=2) - len(data)
    with tf.device(_CPU):
        tensors = _convert_data(data, neighbor_means, None)
        return [tf.pad(tensor, [[0, padding], [0, 0]]) for tensor in tensors]


def limit_batch_size(batch_size: int, n_rows: int) -> int:
    """Cap `batch_size` at `n_rows` rounded up to a power of two, so small tables share a graph."""
    return min(batch_size, 1 << (n_rows - 1).bit_length())


def draw_epoch_batches(n_rows: int, batch_size: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """Return one epoch of shuffled row indices, one batch per row, padded with -1."""
    batch_size = limit_batch_size(batch_size, n_rows)
    batches = np.full(-(-n_rows // batch_size) * batch_size, -1, np.int32)
    batches[:n_rows] = rng.permutation(n_rows)
    return batches.reshape(-1, batch_size)


def _is_trainable(name: str, stage: Stage) -> bool:
    return stage == "joint" or is_outcome_head(name) == (stage == "outcome")


def _round_up_size(size: int, min_step: int, steps_per_doubling: int) -> int:
    return size + -size % max(min_step, (1 << size.bit_length() - 1) // steps_per_doubling)


def _convert_data(data: NetworkData, neighbor_means: Any, held_out_mask: Any) -> list[Any]:
    """Return x, the neighbour means, y, the one-hot arm and the weight, negated where held out."""
    weight = data.weights.astype(np.float32)
    if held_out_mask is not None:
        weight = np.where(held_out_mask, -weight, weight)
    if neighbor_means is None:
        neighbor_means = np.empty((*weight.shape, 0))
    treatment_one_hot = data.arm[:, None] == np.arange(data.n_arms)
    arrays = (data.x, neighbor_means, data.y[:, None], treatment_one_hot, weight[..., None])
    return [_convert_array(np.asarray(array, np.float32)) for array in arrays]


def _convert_array(array: NDArray[np.float32]) -> Any:
    """Convert `array` to a tensor, without a copy if it is large and aligned."""
    is_aligned = array.flags.carray and array.ctypes.data % ALIGNMENT == 0
    if is_aligned and array.size >= MIN_ALIGNED_CELLS:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


@contextmanager
def _use_executor(spec: GraphSpec) -> Iterator[None]:
    # A single network's operations are too small to schedule across threads. An ensemble's batched
    # products are twice as fast in oneDNN, which only the default executor uses.
    executor = "DEFAULT" if spec.member_shape else "SINGLE_THREADED_EXECUTOR"
    with tf.device(_CPU), tf.experimental.function_executor_type(executor):
        yield
