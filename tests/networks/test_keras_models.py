import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnci import networks
from nnci.exceptions import InputError
from nnci.networks.architecture import FAMILIES, Architecture
from tests.networks import reference

X, MEANS, Y, T = reference.make_data()
TARGETS = np.column_stack([Y, T])


@pytest.mark.parametrize("neighbors", [False, True])
@pytest.mark.parametrize("family", ["tarnet", "dragonnet", "nednet"])
def test_keras_and_numpy_match_the_reference_network(family, neighbors):
    architecture = Architecture(FAMILIES[family], neighbors)
    weights = architecture.initialize_paper_weights(4, np.random.default_rng(3))
    expected = reference.run_forward_pass(weights, X, MEANS if neighbors else None)
    model = getattr(networks, family)(4, neighbors=neighbors, random_state=3)
    outputs = np.asarray(model([X, MEANS] if neighbors else X))

    assert outputs.shape[1] == {"tarnet": 2, "nednet": 3, "dragonnet": 4}[family]
    assert_allclose(outputs[:, :3], expected, atol=1e-5)
    outcomes, logits = architecture.predict(weights, X, MEANS)
    assert_allclose(outcomes, expected[:, :2])
    without_means = architecture.predict(weights, X)
    assert (without_means[0] is None) == architecture.neighbors
    np.testing.assert_array_equal(without_means[1], logits)
    if family == "nednet":
        networks.freeze_representation(model)
    assert float(sum(model.losses)) == pytest.approx(
        reference.compute_head_penalty(weights), rel=1e-5
    )
    assert weights["representation_3.kernel"].shape == (200, 200)
    assert weights["treated_1.kernel"].shape == (200 + neighbors, 100)
    assert weights["representation_2.kernel"].std() == pytest.approx(0.05, rel=0.02)


@pytest.mark.parametrize("arm", [0, 1])
def test_each_head_depends_only_on_its_arms_neighbor_mean(arm):
    model = networks.dragonnet(4, neighbors=True, random_state=0)
    is_changed = np.asarray(model([X, MEANS + np.eye(2)[arm]])) != np.asarray(model([X, MEANS]))
    assert np.flatnonzero(is_changed.any(axis=0)).tolist() == [arm]


def test_each_loss_equals_its_formula():
    rng = np.random.default_rng(0)
    propensity = np.append(rng.random(48), [0, 1])
    outputs = np.column_stack([MEANS, propensity, np.full(50, 0.2)])
    squared, entropy, targeted = reference.compute_loss_terms(Y, T, outputs, 0.2).sum(axis=1)
    for loss, expected in [
        (networks.OutcomeLoss(), squared),
        (networks.TreatmentLoss(), entropy),
        (networks.DragonnetLoss(), squared + entropy + targeted),
        (networks.DragonnetLoss(alpha=2, beta=0.5), squared + 2 * entropy + targeted / 2),
    ]:
        assert float(loss(TARGETS, outputs)) == pytest.approx(expected, rel=1e-5)


def test_three_arms_use_a_softmax_and_one_epsilon_per_treated_arm():
    model, arm = networks.dragonnet(4, n_arms=3, random_state=0), np.arange(50) % 3
    outputs = np.asarray(model(X), float)
    outcomes, treated_propensities, epsilon = np.split(outputs, [3, 5], axis=1)
    propensities = np.column_stack([1 - treated_propensities.sum(axis=1), treated_propensities])
    assert propensities.min() > 0.2
    error, observed_propensity = Y - outcomes[np.arange(50), arm], propensities[np.arange(50), arm]
    fluctuation = (
        np.append(-epsilon[0].sum(), epsilon[0])[arm] * 1.03 / (observed_propensity + 0.01)
    )
    expected = np.sum(
        error**2 - np.log((observed_propensity + 0.001) / 1.003) + (error - fluctuation) ** 2
    )
    targets = np.column_stack([Y, arm])
    assert float(networks.DragonnetLoss(n_arms=3)(targets, outputs)) == pytest.approx(
        expected, 1e-5
    )
    with pytest.raises(InputError, match="n_arms=2"):
        networks.OutcomeLoss()(targets, outputs[:, :3])


def test_each_nednet_stage_updates_only_its_trainable_layers():
    model = networks.nednet(4, random_state=0)

    def find_updated_blocks(loss):
        before = {weight.path: weight.numpy() for weight in model.weights}
        model.compile(optimizer="sgd", loss=loss, run_eagerly=True)
        model.train_on_batch(X, TARGETS)
        return {w.path.split("_")[0] for w in model.weights if (w.numpy() != before[w.path]).any()}

    assert find_updated_blocks(networks.TreatmentLoss()) == {"representation", "propensity"}
    networks.freeze_representation(model)
    assert find_updated_blocks(networks.OutcomeLoss()) == {"control", "treated"}


@pytest.mark.parametrize("family", ["tarnet", "dragonnet", "nednet"])
def test_builders_apply_width_depth_and_penalty(family):
    sizes = {"width": 7, "depth": 2, "head_width": 5, "head_depth": 1}
    model = getattr(networks, family)(4, neighbors=True, penalty=0.3, random_state=0, **sizes)
    kernels = {w.path.split("/")[0]: w.numpy() for w in model.weights if w.name == "kernel"}
    kernels.pop("propensity_1", None)
    assert {name: kernel.shape for name, kernel in kernels.items()} == {
        "representation_1": (4, 7),
        "representation_2": (7, 7),
        **dict.fromkeys(["control_1", "treated_1"], (8, 5)),
        **dict.fromkeys(["control_2", "treated_2"], (5, 1)),
    }
    networks.freeze_representation(model)
    head_squares = sum((k**2).sum() for name, k in kernels.items() if "representation" not in name)
    assert float(sum(model.losses)) == pytest.approx(0.3 * head_squares, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("width", 0),
        ("depth", 0),
        ("head_width", 2.5),
        ("head_depth", -1),
        ("penalty", -0.1),
        ("penalty", np.nan),
        ("penalty", "l2"),
    ],
)
def test_invalid_builder_argument_raises(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        networks.tarnet(4, **{name: value})


INVALID_TARGETS = {
    "arms coded 1 and 2": (np.column_stack([Y, T + 1]), "Column 1"),
    "arms coded -1 and 1": (np.column_stack([Y, 2 * T - 1]), "Column 1"),
    "swapped columns": (np.column_stack([T, Y]), "Column 1"),
    "fractional arms": (np.column_stack([Y, T / 2]), "Column 1"),
    "missing arm": (np.column_stack([Y, np.append(T[1:], np.nan)]), "Column 1"),
    "missing outcome": (np.column_stack([np.append(Y[1:], np.nan), T]), "Column 0"),
    "one dimension": (Y, "shape"),
    "one column": (Y[:, None], "shape"),
    "three columns": (np.column_stack([Y, 1 - T, T]), "shape"),
}


@pytest.mark.parametrize("loss", ["OutcomeLoss", "TreatmentLoss", "DragonnetLoss"])
@pytest.mark.parametrize("case", INVALID_TARGETS)
def test_invalid_target_raises(case, loss):
    targets, message = INVALID_TARGETS[case]
    with pytest.raises(InputError, match=message):
        getattr(networks, loss)()(targets, np.full((50, 4), 0.5))


def test_fit_raises_on_an_invalid_target():
    import tensorflow as tf

    model = networks.dragonnet(4, width=4, depth=1, head_depth=0, random_state=0)
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile(optimizer="sgd", loss=networks.DragonnetLoss(), jit_compile=True)
    for case in ("arms coded 1 and 2", "swapped columns", "missing outcome"):
        targets, message = INVALID_TARGETS[case]
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"{message} of y_true must be"):
            model.fit(X, targets, batch_size=50, verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_loss_with_an_incompatible_model_raises():
    with pytest.raises(InputError, match="n_arms=2"):
        networks.DragonnetLoss()(TARGETS, np.ones((50, 7)))
    with pytest.raises(InputError, match="nednet"):
        networks.TreatmentLoss()(TARGETS, np.ones((50, 2)))


@pytest.mark.parametrize(
    "imports",
    [
        "import keras, nnci.networks",
        "import nnci.networks; assert not {'keras', 'tensorflow'} & {*sys.modules}; import keras",
    ],
    ids=["keras first", "nnci first"],
)
def test_compiled_model_loads_in_a_new_process(imports, tmp_path):
    model = networks.dragonnet(4, neighbors=True, n_arms=3, width=6, depth=1, random_state=0)
    model.compile(optimizer="sgd", loss=networks.DragonnetLoss(alpha=2, n_arms=3))
    model.save(tmp_path / "model.keras")
    script = (
        f"import sys, numpy as np; {imports}\n"
        "model = keras.saving.load_model(sys.argv[1] + '/model.keras')\n"
        "assert (model.loss.alpha, model.loss.n_arms) == (2, 3)\n"
        "np.save(sys.argv[1] + '/outputs.npy', model([np.eye(4), np.eye(4, 3)]))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert_allclose(np.load(tmp_path / "outputs.npy"), model([np.eye(4), np.eye(4, 3)]), atol=1e-6)


def test_the_example_removes_the_confounding():
    namespace = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "keras_training.py"))
    # The raw difference in means is below zero.
    assert namespace["effect"].mean() == pytest.approx(4, abs=2)
