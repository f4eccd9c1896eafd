"""The columns of the tables that ``nnci estimate`` writes."""

import warnings
from pathlib import Path
from typing import Any

from nnci import io
from nnci.cli import decision
from nnci.exceptions import NNCIWarning


def build_effect_columns(model: Any, excluded_x: Any, level: float) -> dict[str, Any]:
    """Return the predictions for every input row, with intervals at this confidence `level`.

    `excluded_x` holds the encoded rows that the fit didn't use. They are predicted as new rows.
    """
    from nnci.cate.column_names import get_prediction_names
    from nnci.estimators import row_effects

    fitted = model.fitted_
    data = fitted.data
    if fitted.recipe == "paper":
        warnings.warn(
            "effects.csv has no intervals for single rows: they need --recipe auto.",
            NNCIWarning,
            stacklevel=2,
        )
    x = _merge_input_rows(fitted, excluded_x)
    columns = row_effects.predict_table(fitted, x, fitted.input_identities, level)
    names = get_prediction_names(data)
    if data.known_propensity is not None:
        # A row without an outcome is predicted as a new row, but its declared propensity is known.
        n_columns = 1 if data.n_arms == 2 else data.n_arms
        declared = data.known_propensity.T[-n_columns:]
        for name, propensity in zip(names[-n_columns:], declared, strict=True):
            columns[name][data.row_indices] = propensity
    # The documented column order has `used_in_fit` between the predictions and the intervals.
    predictions = {name: columns[name] for name in names}
    return predictions | {"used_in_fit": fitted.observed_data.kept} | columns


def build_policy_columns(model: Any, excluded_x: Any) -> dict[str, Any]:
    """Return `recommended_arm` for every input row, or no column if `model` has no policy."""
    if not hasattr(model, "policy_"):
        return {}
    import numpy as np

    from nnci.policy.rules import NO_RECOMMENDATION
    from nnci.policy.tie_breaking import TieBreaker

    fitted, policy = model.fitted_, model.policy_
    data, x = fitted.observed_data, _merge_input_rows(fitted, excluded_x)
    arms = policy.predict_arms(x, fitted.input_identities, TieBreaker().draw_keys(x))
    # A row with no covariate values, such as a footnote, is encoded as the all-imputed row.
    no_values = np.full((1, len(data.encoder.source_names)), np.nan)
    is_imputed = (x == data.encoder.transform(no_values, check=False)).all(axis=1)
    if not is_imputed[data.kept].any():
        arms[is_imputed] = NO_RECOMMENDATION
    return decision.build_recommendation_column(arms, policy.arms)


def build_score_columns(model: Any) -> dict[str, Any]:
    """Return each row's weights and AIPW scores, or no column if no arm's mean is estimable."""
    from nnci.estimators import averages
    from nnci.inference.means import score_estimable_arms

    arm_scores = score_estimable_arms(model.cross_fit())
    return averages.build_score_columns(model.fitted_.data, *arm_scores) if arm_scores else {}


def write_baseline(baseline: Any, path: Path) -> None:
    """Write the table of baseline characteristics, or only a header if `baseline` is None."""
    import pyarrow as pa

    records = baseline.to_records() if baseline else []
    columns = {name: [record[name] for record in records] for name in (records or [["level"]])[0]}
    covariates = pa.array(columns.pop("covariate", []), pa.string())
    io.write_table(pa.table({"covariate": covariates}), columns, path)


def _merge_input_rows(fitted: Any, excluded_x: Any) -> Any:
    """Return all the encoded input rows in table order, given those that the fit excluded."""
    import numpy as np

    data = fitted.observed_data
    x = np.empty((data.input_row_count, data.x.shape[1]))
    x[data.kept], x[~data.kept] = data.x, excluded_x
    return x
