"""The study of Kiriakidou and Diou (2023), arXiv 2305.06789."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from nnci.exceptions import InputError

REALIZATIONS = {"ihdp": 1_000, "synthetic": 100, "acic2018": 10}
PAPER_MEASURES = ("ate_error", "pehe")
DISTANCES = ("euclidean", "manhattan", "chebyshev")
# The study's models are listed explicitly, so that adding to `MODELS` doesn't change it.
FAMILIES = {
    baseline: [baseline, *(f"NN-{baseline} ({distance})" for distance in DISTANCES)]
    for baseline in ("Dragonnet", "TARnet", "NEDnet")
}


def build_paper_models(**settings: Any) -> dict[str, Any]:
    """Return the twelve models: each family's baseline, and its NN- variant with three metrics."""
    from nnci.estimators import MODELS

    models = {}
    for baseline, (_, *variants) in FAMILIES.items():
        models[baseline] = MODELS[baseline](recipe="paper", **settings)
        for label, distance in zip(variants, DISTANCES, strict=True):
            variant: Any = MODELS[f"NN-{baseline}"]
            models[label] = variant(recipe="paper", k=11, metric=distance, **settings)
    return models


def run_paper(
    out: str | os.PathLike[str],
    *,
    realizations: int | Mapping[str, int] | None = None,
    extra_models: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run the paper's twelve models on IHDP, Synthetic and ACIC 2018.

    Parameters
    ----------
    out : path-like
        The run's output directory.
    realizations : int or mapping, optional
        An upper limit on the paper's 1,000, 100 and 10 realizations, or a count per data set name.
    extra_models : mapping, optional
        More unfitted estimators by label, which are run on the same splits.
    epochs : int, optional
        The maximum number of epochs of the twelve models, for a quick test.
    **options
        Other arguments of `run_benchmark`.

    Returns
    -------
    pandas.DataFrame
        One row per fit, as from `run_benchmark`.

    Raises
    ------
    InputError
        If a label in `extra_models` is one of the paper's, and as `run_benchmark` does.
    """
    from nnci.evaluation.runner import run_benchmark, validate_models

    models = build_paper_models(epochs=epochs)
    if extra_models:
        validate_models(extra_models)
        if conflicts := sorted(models.keys() & extra_models.keys()):
            raise InputError(f"The paper's study already has a model named {conflicts[0]!r}.")
    if realizations is None or isinstance(realizations, Mapping):
        counts = {**REALIZATIONS, **(realizations or {})}
    else:
        counts = {name: min(count, realizations) for name, count in REALIZATIONS.items()}
    options["realizations"] = counts
    overrides = {"acic2018": {"batch_size": 512}}
    results = [run_benchmark(list(counts), models, out, overrides=overrides, **options)]
    if extra_models:
        results.append(run_benchmark(list(counts), extra_models, out, **options))
    return pd.concat(results, ignore_index=True)
