"""The networks' losses, as per-row functions for the training loop and as Keras losses.

As in the paper, each Keras loss is summed over the batch, which sets the scale of the heads' L2
penalty.
"""

from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from nnci._checks import validate_integer
from nnci.exceptions import InputError

# The paper's additive smoothing of the propensity, which bounds it away from 0 and 1.
_ENTROPY_SMOOTHING, _TARGETED_SMOOTHING = 0.001, 0.01
_TARGET_LAYOUT = "Pass numpy.column_stack([outcome, arm]) as the target."


def compute_residual(y: Any, treatment_one_hot: Any, outcomes: Any) -> Any:
    """Return `y` minus the predicted outcome in the observed arm."""
    return y - _sum_columns(treatment_one_hot * outcomes)


def compute_cross_entropy(treatment_one_hot: Any, propensities: Any) -> Any:
    """Return the negative log propensity of the observed arm."""
    return -ops.log(_select_propensity(treatment_one_hot, propensities, _ENTROPY_SMOOTHING))


def compute_targeted_residual(
    residual: Any, treatment_one_hot: Any, propensities: Any, epsilon: Any
) -> Any:
    """Return y - Q~, where Q~ = Q + sum over arms a of epsilon_a (t_a/g_a - t_0/g_0)."""
    fluctuation = _sum_columns(_compute_contrasts(treatment_one_hot) * epsilon)
    propensity = _select_propensity(treatment_one_hot, propensities, _TARGETED_SMOOTHING)
    return residual - fluctuation / propensity


def _select_propensity(treatment_one_hot: Any, propensities: Any, smoothing: float) -> Any:
    """Return the observed arm's smoothed propensity. `propensities` has no control column."""
    signed_sum = _sum_columns(_compute_contrasts(treatment_one_hot) * propensities)
    propensity = signed_sum + (treatment_one_hot[..., :1] + smoothing)
    return propensity / (1 + treatment_one_hot.shape[-1] * smoothing)


def _compute_contrasts(treatment_one_hot: Any) -> Any:
    return treatment_one_hot[..., 1:] - treatment_one_hot[..., :1]


def _sum_columns(columns: Any) -> Any:
    return columns if columns.shape[-1] == 1 else ops.sum(columns, axis=-1, keepdims=True)


def _validate_values(values: Any, is_valid: Any, message: str) -> Any:
    """Return `values` if all of `is_valid` is true, and otherwise fail with `message`."""
    if keras.backend.backend() != "tensorflow":
        return values
    import tensorflow as tf

    invalid_values = tf.boolean_mask(values, ~is_valid)[:3]
    message += " Invalid values:"
    if tf.executing_eagerly() and len(invalid_values):
        raise InputError(f"{message} {invalid_values.numpy()}")
    assertion = tf.debugging.Assert(tf.reduce_all(is_valid), [message, invalid_values])
    # The control dependency prevents the optimizer from applying the failed step's NaN gradient.
    with tf.control_dependencies([assertion]):
        return tf.identity(values)


class _LossInputs(NamedTuple):
    residual: Any
    treatment_one_hot: Any
    propensities: Any
    epsilon: Any


class _SummedLoss(keras.losses.Loss):
    """Base class that validates `y_true` and splits `y_pred` into its column groups."""

    # The builders whose outputs have every column that the loss reads.
    _compatible_models: ClassVar[tuple[str, ...]] = ("tarnet", "nednet", "dragonnet")

    def __init__(self, *, n_arms: int = 2, reduction: str = "sum", **kwargs: Any) -> None:
        super().__init__(reduction=reduction, **kwargs)
        self.n_arms = validate_integer(n_arms, "n_arms", 2)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, which Keras saves with a model."""
        return {**super().get_config(), "n_arms": self.n_arms}

    def _validate_shapes(self, y_true: Any, y_pred: Any) -> None:
        if len(y_true.shape) != 2 or y_true.shape[1] not in (2, None):
            raise InputError(
                f"y_true must have shape (n_rows, 2), not {tuple(y_true.shape)}. {_TARGET_LAYOUT}"
            )
        n_arms = self.n_arms
        widths = {"tarnet": n_arms, "nednet": 2 * n_arms - 1, "dragonnet": 3 * n_arms - 2}
        if y_pred.shape[-1] not in [widths[name] for name in self._compatible_models]:
            expected = " or ".join(f"{widths[name]} ({name})" for name in self._compatible_models)
            raise InputError(
                f"{type(self).__name__}(n_arms={n_arms}) needs a model with {expected} output "
                f"columns, not {y_pred.shape[-1]}. Pass the same n_arms to the model and the loss."
            )

    def _prepare_inputs(self, y_true: Any, y_pred: Any) -> _LossInputs:
        self._validate_shapes(y_true, y_pred)
        n_arms = self.n_arms
        # Unlike slicing, unstacking also checks a column count that is known only at run time.
        y, arm = ops.unstack(y_true, 2, axis=1)
        arm_codes = ops.arange(n_arms, dtype=y_true.dtype)
        arm = _validate_values(
            arm,
            ops.any(ops.equal(arm[:, None], arm_codes), axis=1),
            f"Column 1 of y_true must be the arm, an integer from 0 (the control) to {n_arms - 1} "
            f"for n_arms={n_arms}. {_TARGET_LAYOUT}",
        )
        y = _validate_values(
            y,
            ops.isfinite(y),
            "Column 0 of y_true must be a finite outcome. Remove the rows with a missing outcome.",
        )
        # XLA and other backends skip the assertions. There, an invalid arm gives 0 / 0 = NaN.
        one_hot = ops.cast(ops.equal(arm[:, None], arm_codes), y_pred.dtype)
        one_hot = one_hot / _sum_columns(one_hot)
        residual = compute_residual(y[:, None], one_hot, y_pred[:, :n_arms])
        epsilon_start = 2 * n_arms - 1
        return _LossInputs(
            residual, one_hot, y_pred[:, n_arms:epsilon_start], y_pred[:, epsilon_start:]
        )


@keras.saving.register_keras_serializable("nnci")
class OutcomeLoss(_SummedLoss):
    """Squared error of the observed arm's head: the loss of TARnet and of NEDnet's second stage.

    The target has shape (n_rows, 2): the outcome, then the arm, counted from 0 for the control.

    Parameters
    ----------
    n_arms : int, default=2
        The number of arms, as given to the model.
    reduction : str, default="sum"
        The reduction over the batch.
    **kwargs
        Passed to ``keras.losses.Loss``.

    Raises
    ------
    InputError
        When called, if the target or the model's output has the wrong shape, an arm is not an
        integer from 0 to ``n_arms - 1``, or an outcome is not finite. Inside a TensorFlow graph, as
        in ``Model.fit``, an invalid value raises ``tf.errors.InvalidArgumentError`` instead.
    """

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Compute each row's loss.

        Parameters
        ----------
        y_true : tensor of shape (n, 2)
            Each row's outcome, and its arm's index.
        y_pred : tensor of shape (n, outputs)
            The network's output.

        Returns
        -------
        tensor of shape (n,)
        """
        return ops.square(self._prepare_inputs(y_true, y_pred).residual)[:, 0]


@keras.saving.register_keras_serializable("nnci")
class TreatmentLoss(_SummedLoss):
    """Cross-entropy of the propensity head: the loss of NEDnet's first stage.

    The target, and the errors for an invalid one, are those of `OutcomeLoss`.

    Parameters
    ----------
    n_arms : int, default=2
        The number of arms, as given to the model.
    reduction : str, default="sum"
        The reduction over the batch.
    **kwargs
        Passed to ``keras.losses.Loss``.
    """

    _compatible_models = ("nednet", "dragonnet")

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Compute each row's loss.

        Parameters
        ----------
        y_true : tensor of shape (n, 2)
            Each row's outcome, and its arm's index.
        y_pred : tensor of shape (n, outputs)
            The network's output.

        Returns
        -------
        tensor of shape (n,)
        """
        inputs = self._prepare_inputs(y_true, y_pred)
        return compute_cross_entropy(inputs.treatment_one_hot, inputs.propensities)[:, 0]


@keras.saving.register_keras_serializable("nnci")
class DragonnetLoss(_SummedLoss):
    """Squared error + `alpha` * cross-entropy + `beta` * squared targeted residual.

    The target, and the errors for an invalid one, are those of `OutcomeLoss`.

    Parameters
    ----------
    alpha : float, default=1.0
        The weight of the propensity's cross-entropy.
    beta : float, default=1.0
        The weight of the targeted regularization.
    **kwargs
        ``n_arms`` and ``reduction`` as in `OutcomeLoss`, and arguments of ``keras.losses.Loss``.
    """

    _compatible_models = ("dragonnet",)

    def __init__(self, alpha: float = 1.0, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha, self.beta = alpha, beta

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Compute each row's loss.

        Parameters
        ----------
        y_true : tensor of shape (n, 2)
            Each row's outcome, and its arm's index.
        y_pred : tensor of shape (n, outputs)
            The network's output.

        Returns
        -------
        tensor of shape (n,)
        """
        inputs = self._prepare_inputs(y_true, y_pred)
        return (
            ops.square(inputs.residual)
            + self.alpha * compute_cross_entropy(inputs.treatment_one_hot, inputs.propensities)
            + self.beta * ops.square(compute_targeted_residual(*inputs))
        )[:, 0]

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, which Keras saves with a model."""
        return {**super().get_config(), "alpha": self.alpha, "beta": self.beta}
