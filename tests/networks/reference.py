"""Reference implementations of the paper's networks and losses, in NumPy."""

import numpy as np


def run_forward_pass(weights, x, means=None):
    """Return the control outcome, the treated outcome, and the propensity if there is one."""

    def apply_dense(name, inputs):
        return inputs @ weights[f"{name}.kernel"].astype(float) + weights[f"{name}.bias"]

    def apply_elu(values):
        return np.where(values > 0, values, np.expm1(values))

    z = x
    for i in (1, 2, 3):
        z = apply_elu(apply_dense(f"representation_{i}", z))
    outputs = []
    for a, arm in enumerate(("control", "treated")):
        inputs = z if means is None else np.column_stack([z, means[:, a]])
        outputs.append(
            apply_dense(
                f"{arm}_3",
                apply_elu(apply_dense(f"{arm}_2", apply_elu(apply_dense(f"{arm}_1", inputs)))),
            )
        )
    if "propensity_1.kernel" in weights:
        outputs.append(1 / (1 + np.exp(-apply_dense("propensity_1", z))))
    return np.hstack(outputs)


def compute_loss_terms(y, t, outputs, epsilon):
    """Return each row's squared error, cross-entropy and squared targeted error."""
    q, g = np.where(t, outputs[:, 1], outputs[:, 0]), outputs[:, 2]
    entropy_g, targeted_g = (g + 0.001) / 1.002, (g + 0.01) / 1.02
    cross_entropy = -(t * np.log(entropy_g) + (1 - t) * np.log(1 - entropy_g))
    targeted = q + epsilon * (t / targeted_g - (1 - t) / (1 - targeted_g))
    return np.array([(y - q) ** 2, cross_entropy, (y - targeted) ** 2])


def compute_head_penalty(weights):
    kernels = [f"{arm}_{i}.kernel" for arm in ("control", "treated") for i in (1, 2, 3)]
    return 0.01 * sum(np.sum(weights[name].astype(float) ** 2) for name in kernels)


def make_data(n=50, seed=0):
    """Return x, neighbour means, y and t."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(n, 4)), (rng.random(n) < 0.4).astype(float)
    return x, rng.normal(size=(n, 2)), x[:, 0] + t + rng.normal(size=n), t
