"""The description of a fitted estimator: its parameters, and the learners that its fit stacked."""

from typing import Any

import numpy as np

from nnci.estimators.fitted import FittedModel
from nnci.estimators.recipes import RECIPES
from nnci.estimators.row_effects import has_intervals
from nnci.inference import CrossFit
from nnci.learners.scikit_learn import wrap_extra_learners
from nnci.report.json_conversion import convert_to_json
from nnci.report.privacy import suppress_parameters


def summarize_model(model: Any, cross_fit: CrossFit) -> dict[str, Any]:
    """Return the estimator's name, its parameters as JSON values, its learners and fold count."""
    extra_names = [
        type(learner.estimator).__name__ for learner in wrap_extra_learners(model.extra_learners)
    ]
    parameters = model.get_params(deep=False)
    parameters |= {"random_state": model.seed_, "extra_learners": extra_names or None}
    return {
        "name": type(model).__name__,
        "settings": convert_to_json(suppress_parameters(parameters, model.fitted_.data)),
        "learners": _list_learners(model.fitted_, model.title, extra_names),
        "n_folds": len(np.unique(cross_fit.fold[model.fitted_.training_indices])),
    }


def _list_learners(fitted: FittedModel, title: str, extra_names: list[str]) -> list[str]:
    """Name the kinds of learner among the candidates for any nuisance."""
    if not fitted.data.x.shape[1]:
        return []
    networks = [f"{title} neural networks"] if fitted.settings.family else []
    if fitted.recipe == "auto" and not has_intervals(fitted):
        return networks  # Format 1 doesn't record its other learners.
    splines = ["Bayesian regression splines"] if RECIPES[fitted.recipe].includes_bayesian else []
    return [*networks, *splines, "penalised linear models", "gradient-boosted trees", *extra_names]
