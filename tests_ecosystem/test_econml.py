from functools import partial

import numpy as np
import pytest
from econml.cate_interpreter import SingleTreeCateInterpreter, SingleTreePolicyInterpreter
from econml.validate import DRTester
from sklearn.linear_model import LinearRegression, LogisticRegression

import nnci
from nnci.integrations import EconMLAdapter
from tests.integrations.support import make_model, make_table, run_example


def test_example_detects_heterogeneity_and_its_modifier(monkeypatch):
    monkeypatch.setattr(nnci, "NNDragonnet", partial(nnci.NNDragonnet, epochs=10, n_folds=2))
    example = run_example("with_econml")
    validation = example["validation"].iloc[0]
    assert validation.blp_pval < 0.001
    assert 0.6 < validation.blp_est < 1.4
    assert validation.autoc_est > 0
    first_split = example["tree"].tree_model_.tree_.feature[0]
    assert example["encoder"].names[first_split] == "severity"


def test_validation_and_interpreters_accept_three_arms():
    table = make_table([0, 1, 2], 3000)
    train, test = (
        (rows[["severity", "age"]].to_numpy(), rows.therapy.to_numpy(), rows.recovery.to_numpy())
        for rows in (table[:1500], table[1500:])
    )
    adapter = EconMLAdapter(make_model(control=0)).fit(train[2], train[1], X=train[0])
    tester = DRTester(
        model_regression=LinearRegression(), model_propensity=LogisticRegression(), cate=adapter
    )
    validation = tester.fit_nuisance(*test, *train).evaluate_blp(test[0], train[0]).summary()
    assert validation.blp_est.to_numpy() == pytest.approx([1, 1], abs=0.25)
    tree = SingleTreeCateInterpreter(max_depth=1).interpret(adapter, test[0])
    assert tree.tree_model_.tree_.feature[0] == 1
    policy = SingleTreePolicyInterpreter(max_depth=1).interpret(adapter, test[0], 2)
    assert policy.treat(np.array([[0, -2.0], [0, 1.0]])).tolist() == [0, 2]
