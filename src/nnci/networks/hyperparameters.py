"""Hyperparameters of the default recipe's networks, each with its rationale.

The paper's values are in ``architecture.py`` and ``paper_schedule.py``.
``bench/accuracy/test_ablation.py`` measures the loss of accuracy without each technique here.
"""

from typing import NamedTuple

# Wider layers are slower, and no more accurate under these penalties.
REPRESENTATION_WIDTHS, HEAD_WIDTHS = (32, 32), (24, 24)


class PenaltyStrengths(NamedTuple):
    """Regularization strengths. Training divides each by the square root of the row count.

    Attributes
    ----------
    covariates : float
        Group lasso on the first-layer weights of each covariate's linear input.
    basis_functions : float
        Group lasso on the first-layer weights of each piecewise-linear basis function.
    head_difference : float
        Group lasso on the difference between each arm's head and the control's.
    neighbors : float
        Group lasso on the weights of each head's neighbour mean.
    weight_decay : float
        L2 penalty on every kernel.
    """

    covariates: float
    basis_functions: float
    head_difference: float
    neighbors: float
    weight_decay: float


# One setting each for dense signals, sparse signals and nearly constant effects. `neighbors` is the
# largest strength because noise in a neighbour mean propagates directly to the CATE.
PENALTIES = (
    PenaltyStrengths(0.15, 0.22, head_difference=0.06, neighbors=3.0, weight_decay=0.07),
    PenaltyStrengths(0.30, 0.35, head_difference=0.06, neighbors=3.0, weight_decay=0.03),
    PenaltyStrengths(0.35, 0.50, head_difference=0.40, neighbors=3.0, weight_decay=0.10),
)


class LogPenalty(NamedTuple):
    """The penalty ``log(offset + norm)``, scaled to the lasso's slope at ``unit_slope_norm``."""

    offset: float
    unit_slope_norm: float


# A concave penalty avoids the lasso's bias on large weights. A head difference has more weights
# than an input, and therefore a larger norm.
INPUT_LOG_PENALTY, HEAD_LOG_PENALTY = LogPenalty(0.05, 0.3), LogPenalty(0.3, 1)
# The penalties are annealed from convex to concave over this fraction of the steps, so that the
# random initialization doesn't decide which inputs are dropped.
ANNEALING_FRACTION = 1 / 3
# The number of majorization updates of the penalties. Each one leaves the TensorFlow graph.
MAJORIZATION_COUNT = 30
# A member's noise scale is its training RMSE times (held-out MSE / training MSE) to this power.
OVERFIT_EXPONENT = 0.75
# At weight 1, the cross-entropy and targeted losses select covariates that predict only treatment.
TREATMENT_LOSS_WEIGHT = 0.01

# Adam's peak learning rate is high because there are few steps. It is reached after the warm-up.
PEAK_LEARNING_RATE, WARMUP_FRACTION = 0.035, 0.05
# Multipliers of the LeCun initialization, so that the CATE starts nearly constant and the
# representation nearly linear.
SMALL_INIT_SCALE, FIRST_LAYER_INIT_SCALE = 0.1, 0.5

# NEDnet's representation must preserve the covariates, so stage one is short, with a low rate.
NEDNET_PRETRAINING_FRACTION, NEDNET_PRETRAINING_RATE = 0.15, 0.001
# The initial bias of NEDnet's representation, which keeps standardized inputs in the ELU's linear
# region.
NEDNET_INITIAL_BIAS = 3
# Above this width, training time grows faster than accuracy.
NEDNET_MAX_WIDTH = 256


def choose_batch_size(n_rows: int) -> int:
    """Return the default batch size, which grows with `n_rows` to reduce gradient noise."""
    return 128 << sum(n_rows > threshold for threshold in (1_000, 16_000, 250_000))


def choose_step_count(n_rows: int) -> int:
    """Return the default number of gradient steps, which is sublinear in `n_rows`."""
    return round(600 * max(1, n_rows / 800) ** 0.35)
