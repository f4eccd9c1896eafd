"""Policy trees beside EconML's: regret at the same depth, and speed from the same scores."""

import time
from functools import cache

import numpy as np
import pytest
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

import nnci
from bench.decisions.designs import TUNED, UNSEEN, draw_study
from nnci.inference import Covariate, CrossFit
from nnci.policy.binning import bin_covariates
from nnci.policy.costs import Costs
from nnci.policy.learning import learn_policy
from nnci.policy.nodes import TreeData, evaluate_tree
from nnci.policy.pruning import refine_thresholds
from nnci.policy.search import grow_tree
from nnci.policy.support import PolicyInputs

peer = pytest.importorskip("econml.policy")

ROWS, SEEDS, DEPTHS = 4000, range(5), (2, 3)
# EconML gets whichever of these has the least regret on each design, selected on the test rows.
SETTINGS = [
    {"honest": honest, "min_samples_leaf": leaf, "max_features": None}
    for honest in (True, False)
    for leaf in (5, 50, 200)
]


def compute_value(name, arms):
    """Return the mean true benefit of `arms`. A row with no recommendation gets the control."""
    arms = np.nan_to_num(arms).astype(int)
    return draw_test_study(name).benefits[np.arange(len(arms)), arms].mean()


@cache
def draw_test_study(name):
    return draw_study(name, 50_000, 1000)


def search_tree(x, scores, depth, min_leaf_size):
    data = TreeData(scores, np.ones(len(x)), min_leaf_size)
    covariates = (Covariate(f"x{j}", column) for j, column in enumerate(x.T))
    tree = grow_tree(bin_covariates(covariates, data.frequency), data, depth)
    return refine_thresholds(tree, data, data.root_mask)


def compute_best_tree_value(name, depth):
    """Return the value of the tree that is fitted to the test rows' true benefits."""
    x, benefits = draw_test_study(name).x, draw_test_study(name).benefits
    return evaluate_tree(search_tree(x, benefits, depth, 1), benefits).mean()


def compute_peer_scores(study):
    """Return the scores that ``DRPolicyTree`` passes to its ``PolicyTree``."""
    boosted = HistGradientBoostingRegressor(max_depth=4, learning_rate=0.05, max_iter=200)
    tree = peer.DRPolicyTree(
        model_regression=boosted, model_propensity=LogisticRegression(), cv=5, random_state=0
    )
    learner = tree._gen_drpolicy_learner().fit(study.y, study.arm, X=study.x, cache_values=True)
    return learner._cached_values.nuisances[0]


def compute_peer_values(name, study, scores, depth):
    trees = (peer.PolicyTree(max_depth=depth, random_state=0, **options) for options in SETTINGS)
    fitted = (tree.fit(study.x, scores - scores[:, :1]) for tree in trees)
    return [compute_value(name, tree.predict(draw_test_study(name).x)) for tree in fitted]


@pytest.mark.parametrize("group", ["unseen", "tuned"])
def test_regret(group, report):
    by_design = {depth: [] for depth in DEPTHS}
    for name in UNSEEN if group == "unseen" else TUNED:
        values_by_depth = {depth: ([], [], []) for depth in DEPTHS}
        for seed in SEEDS:
            study = draw_study(name, ROWS, seed)
            model = nnci.NNDragonnet(control=0, random_state=seed)
            model.fit(study.x, study.y, treatment=study.arm)
            sources = (
                compute_peer_scores(study),
                model.row_scores().filter(like="score_").to_numpy(),
            )
            for depth, (ours, *theirs) in values_by_depth.items():
                ours.append(
                    [compute_value(name, model.policy(depth=depth).assign(draw_test_study(name).x))]
                )
                for values, scores in zip(theirs, sources, strict=True):
                    values.append(compute_peer_values(name, study, scores, depth))
        for depth, values in values_by_depth.items():
            best = compute_best_tree_value(name, depth)
            regrets = np.array([best - np.mean(by_seed, axis=0).max() for by_seed in values])
            by_design[depth].append(regrets)
            floor = draw_test_study(name).benefits.max(axis=1).mean() - best
            report_regrets(report, group, name, depth, regrets, f"{floor:.4f}")
    # In a sum, the design with the largest regret would dominate the ratio.
    means = {depth: gmean(regrets, axis=0) for depth, regrets in by_design.items()}
    for depth, regrets in means.items():
        report_regrets(report, group, "geometric mean", depth, regrets, "")
    assert all(ours <= theirs / 2 for ours, theirs, _ in means.values())


def report_regrets(report, group, name, depth, regrets, floor):
    cells = dict(zip(("nnci", "DRPolicyTree", "its tree on our scores"), regrets, strict=True))
    report(
        f"Regret against the best tree of that depth: {group} designs",
        design=name,
        depth=depth,
        **{method: f"{regret:.4f}" for method, regret in cells.items()},
        ratio=f"{regrets[0] / regrets[1]:.2f}",
        **{"best tree's own regret": floor},
    )


@pytest.mark.parametrize("n", [10_000, 1_000_000])
@pytest.mark.parametrize("depth", DEPTHS)
def test_speed(n, depth, report):
    study = draw_study("hinges", n, 0)
    x, scores = study.x, study.compute_scores()
    jobs = {
        "nnci": lambda: search_tree(x, scores, depth, n // 100),
        "EconML": lambda: peer.PolicyTree(max_depth=depth, honest=False).fit(x, scores),
        # An honest tree searches only half of the rows.
        "EconML, honest": lambda: peer.PolicyTree(max_depth=depth).fit(x, scores),
    }
    times = dict.fromkeys(jobs, np.inf)
    for _ in range(15 if n < 100_000 else 2):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name] = min(times[name], time.process_time() - start)
    cells = {name: f"{1000 * seconds:,.1f} ms" for name, seconds in times.items()}
    ratios = [seconds / times["nnci"] for seconds in list(times.values())[1:]]
    faster = " and ".join(f"{ratio:.1f}" for ratio in ratios)
    report("CPU time from the same scores", rows=f"{n:,}", depth=depth, **cells, faster=faster)
    assert ratios[0] >= 2


@pytest.mark.parametrize("n", [10_000, 1_000_000])
def test_learn_policy_time(n, report):
    """The time includes cross-validation, the gain and the gain curve, which EconML lacks."""
    study = draw_study("hinges", n, 0)
    outcomes = study.control_outcome[:, None] + study.benefits
    mean, fold = (outcomes * study.propensities).sum(axis=1), np.arange(n) % 5
    propensity, effect = study.propensities[:, 1], study.benefits[:, 1]
    rows = CrossFit(study.y, study.arm, outcomes, propensity, mean, effect, fold)
    covariates = [Covariate(f"x{j}", column) for j, column in enumerate(study.x.T)]
    keys, in_range, has_neighbors = np.zeros(n), np.ones(n, bool), np.ones((n, 2), bool)
    inputs = PolicyInputs(outcomes, study.propensities, keys, in_range, has_neighbors)
    start = time.process_time()
    policy = learn_policy(rows, covariates, Costs(np.zeros((n, 2)), (0.0, 0.0)), inputs)
    seconds = f"{time.process_time() - start:.2f}"
    report("CPU time of the whole policy", rows=f"{n:,}", seconds=seconds)
    assert policy.helps
