"""Export a fitted model's out-of-fold predictions to DoubleML."""

import warnings
from typing import Any

import numpy as np

from nnci._statistics import Floats
from nnci.exceptions import InputError, NNCIWarning
from nnci.inference import CrossFit
from nnci.inference.comparison import Comparison
from nnci.inputs import CausalData

_DOUBLEML_CLIPPING_THRESHOLD = 0.01  # The default of DoubleMLIRM.
_MIN_CLIPPING_THRESHOLD = 1e-12  # DoubleML requires a positive threshold.


def doubleml_predictions(model: Any, data: Any, kind: str = "irm") -> dict[str, dict[str, Floats]]:
    """Return a fitted model's nuisance predictions as DoubleML's ``external_predictions``.

    Parameters
    ----------
    model : EffectEstimator
        A fitted estimator with two arms.
    data : doubleml.DoubleMLData
        The rows of ``model.data_``, in the same order.
    kind : {"irm", "plr"}, default "irm"
        Whether the predictions are for ``DoubleMLIRM.fit`` or ``DoubleMLPLR.fit``, with
        ``n_rep=1``. These reproduce ``model.ate()`` and ``model.ate("overlap")``.

    Returns
    -------
    dict
        Maps the treatment's name to an array of shape (n, 1) for each of DoubleML's learners.

    Raises
    ------
    InputError
        If ``data`` has other rows, or the model's estimate depends on more than these predictions:
        on fixed effects, missing values, dropped duplicates, weights, frequencies, or clusters
        that ``data`` lacks.

    Warns
    -----
    NNCIWarning
        If DoubleML's default clipping of the propensities would change the estimate.

    Examples
    --------
    >>> rows = model.data_
    >>> data = DoubleMLData.from_arrays(rows.x, rows.y, rows.treatment.astype(int))
    >>> irm = DoubleMLIRM(data, DMLDummyRegressor(), DMLDummyClassifier())
    >>> irm.fit(external_predictions=doubleml_predictions(model, data))
    """
    if kind not in ("irm", "plr"):
        raise InputError(f"kind must be 'irm' or 'plr', not {kind!r}.")
    cross_fit = model.cross_fit()
    if reason := _find_incompatibility(cross_fit, model.data_, data.is_cluster_data):
        raise InputError(f"DoubleML can't reproduce this model's estimate, because {reason}.")
    if not (np.array_equal(data.y, cross_fit.y) and np.array_equal(data.d, cross_fit.treatment)):
        raise InputError(
            "data must have the outcomes and treatments that the model was fitted to, in the "
            "same order. Build it from model.data_."
        )
    if kind == "irm":
        _warn_about_clipping(Comparison.from_cross_fit(cross_fit))
        predictions = {"ml_g0": cross_fit.outcomes[:, 0], "ml_g1": cross_fit.outcomes[:, 1]}
    else:
        predictions = {"ml_l": cross_fit.mean_outcome}
    predictions["ml_m"] = cross_fit.propensity
    return {data.d_cols[0]: {name: values[:, None].copy() for name, values in predictions.items()}}


def _find_incompatibility(cross_fit: CrossFit, data: CausalData, has_clusters: bool) -> str | None:
    """Describe an input of the estimate that DoubleML would not receive, with the remedy."""
    offset, complete_case_weight = cross_fit.offset, cross_fit.complete_case_weight
    if data.n_arms > 2:
        return f"it has {data.n_arms} arms. Use model.ate(arm=...), or fit to the rows of two"
    if cross_fit.strata is not None:
        return "it has fixed effects, which its predictions exclude. Use model.ate()"
    if (offset is not None and offset.any()) or (
        complete_case_weight is not None and (complete_case_weight != 1).any()
    ):
        return "it adjusts for missing covariates outside its predictions. Use model.ate()"
    if not cross_fit.observed.all():
        return "it uses inverse probability weights for missing outcomes. Use model.ate()"
    if data.first_occurrence is not None:
        return "it counts duplicate rows once. Remove the duplicates and refit"
    if (data.unit_counts != 1).any():
        return "it was fitted with frequency=. Use model.ate(), or fit to the expanded table"
    if (cross_fit.weights != 1).any():
        return "it was fitted with sample_weight=. Use model.ate(), or fit without weights"
    if cross_fit.groups is not None and not has_clusters:
        return "its standard errors are cluster-robust. Give data the groups as its clusters"
    return None


def _warn_about_clipping(comparison: Comparison) -> None:
    """Warn if DoubleML would clip propensities that the model uses, which biases the estimate."""
    thresholds = comparison.propensity_thresholds
    if (np.maximum(comparison.propensities, thresholds) < _DOUBLEML_CLIPPING_THRESHOLD).any():
        warnings.warn(
            f"By default DoubleML clips propensities at {_DOUBLEML_CLIPPING_THRESHOLD}, and this "
            "model uses smaller ones, so the estimates will differ. Give DoubleMLIRM a clipping "
            f"threshold of {max(thresholds.min(), _MIN_CLIPPING_THRESHOLD):.2g}.",
            NNCIWarning,
            stacklevel=3,
        )
