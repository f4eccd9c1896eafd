"""The cached ATE intervals and heterogeneity tests of the designs in `studies.py`."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import nnci
from bench.accuracy.cache import measure_draws
from bench.accuracy.seeds import get_design_name, get_seed_key


def _measure_draw(design, seed: int) -> dict:
    study = design(np.random.default_rng([*get_seed_key(design), seed]))
    with warnings.catch_warnings(action="ignore"):
        model = nnci.NNDragonnet(random_state=seed, drop_missing=True, **study.parameters)
        model.fit(study.X, study.y, treatment=study.treatment, **study.fit_arguments)
    result = {"oracle_width": study.compute_oracle_width(), "covered": False}
    try:
        ate = model.ate()
    except nnci.OverlapError:  # A draw with no estimate counts as not covered.
        return result
    low, high = ate.interval
    result |= {"covered": bool(low <= study.effect <= high), "width": high - low}
    result |= {"error": ate.value - study.effect, "absolute_error": abs(ate.value - study.effect)}
    if study.modifier is None:
        result["heterogeneity_rejected"] = bool(model.heterogeneity_test().p_value < 0.05)
        result["median_split_rejected"] = _run_median_split_test(model, model.effect(study.X))
    return result


def _run_median_split_test(model, effects) -> bool:
    """Return whether the rows above and below the median of `effects` differ at the 5% level."""
    subgroups = model.subgroup_effects(effects > np.median(effects)).values()
    estimates = [subgroup.estimate for subgroup in subgroups]
    if len(estimates) != 2 or not all(estimates):
        return False
    std_error = np.hypot(*(estimate.std_error for estimate in estimates))
    critical_value = stats.t.ppf(0.975, min(estimate.degrees_of_freedom for estimate in estimates))
    return bool(abs(estimates[1].value - estimates[0].value) > critical_value * std_error)


def measure_study_draws(design, draw_count: int) -> pd.DataFrame:
    """Return a row of results for each of the first `draw_count` draws of `design`."""
    key = f"studies/{get_design_name(design)}"
    draws = measure_draws(key, partial(_measure_draw, design), range(draw_count))
    return pd.DataFrame(draws).astype(float)
