from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from nnci._blocks import MIN_ALIGNED_CELLS, apply_in_blocks
from nnci.networks import architecture as families
from nnci.networks import paper_schedule, sparse_schedule
from nnci.networks.architecture import Architecture
from nnci.networks.training import (
    Trainer,
    _convert_array,
    draw_epoch_batches,
    make_evaluation_tensors,
)
from tests.networks import reference

X, MEANS, Y, T = reference.make_data()
WEIGHT = np.linspace(0.5, 1.5, 50)


@dataclass
class Data:
    x: np.ndarray
    y: np.ndarray
    arm: np.ndarray
    weights: np.ndarray
    n_arms: int = 2

    def __len__(self):
        return len(self.y)


DATA = Data(X, Y, T.astype(int), WEIGHT)
DRAGONNET = Architecture(families.DRAGONNET, neighbors=True)
HEAD_DECAY = {f"{arm}_{i}.kernel": 0.02 for arm in ("control", "treated") for i in (1, 2, 3)}


def compute_objective(weights):
    outputs = reference.run_forward_pass(weights, X, MEANS)
    terms = reference.compute_loss_terms(Y, T, outputs, weights["epsilon"]) @ WEIGHT
    return terms, reference.compute_head_penalty(weights)


def test_graph_loss_and_gradient_match_the_reference():
    rng = np.random.default_rng(0)
    initial = DRAGONNET.initialize_paper_weights(4, rng)
    trainer = Trainer(DRAGONNET, initial, DATA, MEANS, "joint")
    trainer.set_decay(HEAD_DECAY)
    trainer.reset_optimizer("nesterov")
    terms, penalty = compute_objective(initial)
    sums, graph_penalty = trainer.evaluate_losses(make_evaluation_tensors(DATA, MEANS))
    assert_allclose([*sums[:3], graph_penalty], [*terms, penalty], rtol=1e-5)

    # One batch, padded from 50 rows to 64. Nesterov's first step is 1.9 * rate * gradient.
    sums = trainer.run_steps(draw_epoch_batches(50, 64, rng), 1e-3, np.ones(3))
    assert_allclose(sums[:3], terms, rtol=1e-5)
    updated = trainer.get_weights()
    for name, value in initial.items():
        direction = rng.normal(size=value.shape)
        ends = [compute_objective(initial | {name: value + h * direction}) for h in (1e-6, -1e-6)]
        up, down = (terms.sum() + penalty for terms, penalty in ends)
        step = np.sum((value - updated[name]) * direction) / 1.9e-3
        assert step == pytest.approx((up - down) / 2e-6, rel=2e-3, abs=2e-3), name


def train_paper_network(architecture, data=DATA, validation=DATA, epochs=3):
    fractions = []
    weights = paper_schedule.train(
        architecture,
        (data, MEANS),
        (validation, MEANS),
        batch_size=64,
        epochs=epochs,
        rng=np.random.default_rng(0),
        report_progress=fractions.append,
    )
    assert sum(fractions) == pytest.approx(1)
    return weights


def test_paper_nednet_representation_is_independent_of_the_outcome():
    nednet = Architecture(families.NEDNET, neighbors=True)
    initial = nednet.initialize_paper_weights(4, np.random.default_rng(0))
    first, second = (train_paper_network(nednet, *[replace(DATA, y=y)] * 2) for y in (Y, -Y))
    for name in initial:
        assert (first[name] != initial[name]).any(), name
        is_head = name.startswith(("control", "treated"))
        assert (first[name] != second[name]).any() == is_head, name


def test_paper_schedule_stops_early_halves_the_rate_and_restores_best_weights(monkeypatch):
    validation = iter([5, 4, 4.5, 4.2, 4.1, 3, *[3.5] * 40])
    rates, weights = [], []

    def run_steps(trainer, batches, rate, loss_weights, original=Trainer.run_steps):
        original(trainer, batches, rate, loss_weights)
        rates.append(rate)
        weights.append(trainer.get_weights())
        return np.ones(4)

    monkeypatch.setattr(Trainer, "run_steps", run_steps)
    monkeypatch.setattr(Trainer, "evaluate_losses", lambda *_: (np.array([next(validation)]), 0))
    best = train_paper_network(DRAGONNET, epochs=None)
    assert rates[:16] == [1e-3] * 4 + [1e-5] * 6 + [5e-6] * 5 + [2.5e-6]
    assert len(rates) == 4 + 42
    assert_array_equal(best["control_1.kernel"], weights[5]["control_1.kernel"])


def test_diverging_phase_restores_the_best_weights():
    # Adam ignores the gradient's scale, and SGD diverges.
    weights = train_paper_network(DRAGONNET, replace(DATA, weights=WEIGHT * 1e9))
    assert (
        sum(compute_objective(weights)[0])
        < sum(compute_objective(train_paper_network(DRAGONNET, epochs=1))[0]) * 2
    )


def test_non_finite_initial_loss_raises():
    with pytest.raises(FloatingPointError, match="no finite loss"):
        train_paper_network(DRAGONNET, *[replace(DATA, y=Y * 1e30)] * 2)


def train_ensemble(family, y, epochs):
    architecture = sparse_schedule.build_small_architecture(families.FAMILIES[family], False, 2, 4)
    settings = {"batch_size": None, "epochs": epochs, "report_progress": lambda fraction: None}
    fold, rng = np.arange(50) % 5, np.random.default_rng(0)
    return sparse_schedule.train(
        architecture, replace(DATA, y=y), None, fold, np.arange(4), rng=rng, **settings
    )


def test_held_out_outcomes_do_not_affect_a_members_weights(monkeypatch):
    # The noise scale is pooled over the other folds, so stub it to isolate the gradients.
    monkeypatch.setattr(
        sparse_schedule, "_estimate_noise_scale", lambda training_mse, *_: np.sqrt(training_mse)
    )
    changed = np.where(np.arange(50) % 5 == 2, 10.0, Y)
    first, second = (train_ensemble("dragonnet", y, 20)["control_1.kernel"] for y in (Y, changed))
    assert np.flatnonzero((first == second).all(axis=(1, 2))).tolist() == [2, 7, 12]


def test_noise_scale_ignores_the_members_held_out_fold():
    training_mse, held_out_mse = np.ones(5), np.array([2.0, 2, 3, 4, 5])
    scales = [
        sparse_schedule._estimate_noise_scale(
            training_mse, np.append(fold_mse, held_out_mse[1:]), 5
        )[0]
        for fold_mse in (2, 99)
    ]
    assert scales[0] == scales[1] > 1


def test_default_nednet_representation_is_independent_of_the_outcome():
    first, second = (train_ensemble("nednet", y, 10) for y in (Y, -Y))
    assert_array_equal(first["representation_1.kernel"], second["representation_1.kernel"])
    assert (first["representation_1.kernel"] != np.eye(4, 32)).any()
    assert (first["control_1.kernel"] != second["control_1.kernel"]).any()


def test_large_inputs_are_converted_without_a_copy():
    x = np.random.default_rng(0).random((MIN_ALIGNED_CELLS // 64, 64))
    inputs = apply_in_blocks(np.float32, x)
    tensor = _convert_array(inputs)
    inputs[-1, -1] = x[-1, -1] = 7
    del inputs
    assert_array_equal(tensor, np.float32(x))


def test_training_runs_no_operation_on_the_default_device():
    # Without soft placement, any operation that inherits this nonexistent device raises.
    previous = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(False)
    try:
        with tf.device("/GPU:99"):
            with pytest.raises((RuntimeError, tf.errors.InvalidArgumentError), match="GPU:99"):
                tf.square(tf.constant(2.0))
            train_paper_network(DRAGONNET, epochs=1)
            train_ensemble("nednet", Y, 1)
    finally:
        tf.config.set_soft_device_placement(previous)
