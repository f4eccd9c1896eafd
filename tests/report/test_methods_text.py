import numpy as np
from sklearn.linear_model import Lasso

import nnci
from nnci.report import analyze
from tests.report.factories import fit_linear_model, make_observational_study, make_trial
from tests.report.parsing import get_page_text, round_trip_summary


def test_methods_describe_an_observational_study(model):
    methods = analyze(model, level=0.9).describe_methods()
    expected = [
        "(ATE) of therapy (True against False) on recovery",
        "5-fold cross-fitting",
        "severity, age, income and noise",
        "outcome and propensity score models",
        "TARnet neural networks",
        "clipped below at 0.01",
        "90% confidence intervals",
        "unmeasured confounding",
    ]
    assert [text for text in expected if text not in methods] == []
    assert not any(word in methods for word in ("cluster", "missing", "Dunnett", "fixed effects"))


def test_stacked_learner_claims_no_networks_and_names_extra_learners():
    X, y, treatment = make_observational_study(400)
    options = {"extra_learners": [Lasso()], "n_folds": 3, "groups": X.index % 40}
    analysis = analyze(fit_linear_model(X, y, treatment, estimator=nnci.StackedLearner, **options))
    text = get_page_text(analysis)
    assert analysis.describe_methods() in text and "network" not in text
    assert "trees and Lasso." in text and "3-fold" in text
    assert "cluster-robust (40 clusters)" in text
    assert round_trip_summary(analysis)["model"]["settings"]["extra_learners"] == ["Lasso"]


def test_methods_describe_a_trial_without_covariates():
    _, y, arm = make_trial(300)
    y[:30] = np.nan
    model = fit_linear_model(None, y, arm, control="a", propensity="randomized")
    methods = analyze(model).describe_methods()
    expected = ["(b and c against a)", "no covariates", "design", "missing at random", "Dunnett"]
    assert [text for text in expected if text not in methods] == []
    assert not any(word in methods for word in ("ensemble", "clipped", "confounding"))
