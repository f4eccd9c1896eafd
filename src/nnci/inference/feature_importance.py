"""Permutation importance of the covariates for the predicted effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError
from nnci.inference.covariate_balance import require_covariate_model, validate_covariate_matrix
from nnci.inference.cross_fit import CrossFit
from nnci.inference.tabular import Record, Tabular
from nnci.inputs.arms import find_pair

_PREDICTION_BUDGET = 10_000
_MIN_ROWS, _MAX_ROWS = 100, 1000
# Below this correlation between a column and the effect, no direction is reported.
_MIN_CORRELATION = 0.5


@dataclass(frozen=True, repr=False)
class Drivers(Tabular):
    """Covariates in decreasing order of their importance for the predicted effect.

    Attributes
    ----------
    names : tuple of str
    importance : ndarray of shape (covariates,)
        The root of each covariate's total Sobol variance, in the outcome's units. If the effect is
        linear in a covariate, this is the slope's magnitude times the covariate's SD.
    directions : tuple of int
        1 if the effect increases with the covariate, -1 if it decreases, and 0 if neither.
    columns : tuple of str
        The encoded column that each direction refers to: the one most correlated with the effect.
    """

    names: tuple[str, ...]
    importance: Floats
    directions: tuple[int, ...]
    columns: tuple[str, ...]

    def describe_directions(self) -> list[str]:
        """Return each covariate's direction as text."""
        templates = {0: "no one direction", 1: "rises with {}", -1: "falls with {}"}
        return [templates[d].format(c) for d, c in zip(self.directions, self.columns, strict=True)]

    def to_records(self) -> list[Record]:
        rows = zip(self.names, self.importance.tolist(), self.describe_directions(), strict=True)
        return [dict(zip(("covariate", "importance", "effect"), row, strict=True)) for row in rows]


def effect_drivers(
    cross_fit: CrossFit,
    x: ArrayLike | None = None,
    effect: Callable[[Floats], Floats] | None = None,
    names: Sequence[str] | None = None,
    source: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = 0,
    columns: Sequence[str] | None = None,
    *,
    arm: Any = None,
    versus: Any = None,
) -> Drivers:
    """Measure how much the predicted effect changes when each covariate is resampled.

    This describes the model; ``heterogeneity_test`` says whether its variation is real. It uses at
    most 1,000 of the rows that have an outcome, drawn in proportion to their weights.

    Parameters
    ----------
    cross_fit : CrossFit
        Out-of-fold predictions. The result of ``model.cross_fit()`` needs no other argument.
    x : array-like of shape (n, d), optional
        Numeric covariates. By default, the model's encoded covariates, which also supply
        ``names``, ``source`` and ``columns``.
    effect : callable, optional
        Maps rows like those of ``x`` to effects of shape (m,). By default, the model's CATE.
    names : sequence of str, optional
        The name of each covariate.
    source : array-like of shape (d,), optional
        The index in ``names`` of the covariate that each column of ``x`` encodes. The columns of
        one covariate are resampled together.
    random_state : int, Generator or None, default 0
    columns : sequence of str, optional
        The name of each column of ``x``; by default, that of its covariate.
    arm, versus : label, optional
        The arms that the default ``effect`` compares, as in ``average_effect``.

    Returns
    -------
    Drivers

    Raises
    ------
    InputError
        If the arguments' shapes disagree, or a default is needed that ``cross_fit`` lacks.
    """
    if x is None:
        model = require_covariate_model(cross_fit, "x")
        x = model.x
        names = model.encoder.source_names if names is None else names
        source = model.encoder.source_indices if source is None else source
        columns = model.encoder.names if columns is None else columns
    x = validate_covariate_matrix(cross_fit, x)
    effect = _build_effect_function(cross_fit, arm, versus) if effect is None else effect
    sources = _validate_source(source, names, x.shape[1])
    covariates = np.unique(sources)
    rows, donors = x[_sample_row_pairs(cross_fit, len(covariates), random_state)]
    original = effect(rows)
    changes = [effect(np.where(sources == j, donors, rows)) - original for j in covariates]
    importance = np.array([np.sqrt(np.mean(change**2) / 2) for change in changes])

    order = np.argsort(-importance, kind="stable")
    ranked_names = tuple(f"x{j}" if names is None else names[j] for j in covariates[order])
    directions, leading_columns = [], []
    for i, name in zip(order, ranked_names, strict=True):
        outputs = np.flatnonzero(sources == covariates[i])
        best, direction = _find_direction(donors[:, outputs] - rows[:, outputs], changes[i])
        if columns is None and len(outputs) > 1:
            direction = 0  # A direction is ambiguous unless its column can be named.
        directions.append(direction)
        leading_columns.append(
            columns[outputs[best]] if columns is not None and direction else name
        )
    return Drivers(ranked_names, importance[order], tuple(directions), tuple(leading_columns))


def _build_effect_function(
    cross_fit: CrossFit, arm: Any, versus: Any
) -> Callable[[Floats], Floats]:
    model = require_covariate_model(cross_fit, "effect")
    treated, control = find_pair(cross_fit.arms, arm, versus)

    def predict_effect(x: Floats) -> Floats:
        outcomes = model.predict_outcomes(x)
        return outcomes[:, treated] - outcomes[:, control]

    return predict_effect


def _validate_source(
    source: ArrayLike | None, names: Sequence[str] | None, column_count: int
) -> NDArray[np.intp]:
    sources = np.arange(column_count) if source is None else np.asarray(source)
    if sources.shape != (column_count,):
        raise InputError(f"source must have one entry for each of the {column_count} columns of x.")
    if names is not None and (sources >= len(names)).any():
        raise InputError(f"names has {len(names)} entries, too few for the columns of x.")
    return sources


def _sample_row_pairs(
    cross_fit: CrossFit, covariate_count: int, random_state: int | np.random.Generator | None
) -> NDArray[np.intp]:
    """Draw (2, m) indices of rows that have an outcome, in proportion to their weights."""
    size = int(np.clip(_PREDICTION_BUDGET // max(covariate_count, 1), _MIN_ROWS, _MAX_ROWS))
    weights = cross_fit.weights * cross_fit.observed
    rng = np.random.default_rng(random_state)
    return rng.choice(len(weights), (2, size), p=weights / weights.sum())


def _find_direction(column_changes: Floats, effect_changes: Floats) -> tuple[int, int]:
    """Return the column most correlated with the effect, and the sign, or 0 if it is weak."""
    norms = np.linalg.norm(column_changes, axis=0) * np.linalg.norm(effect_changes)
    correlations = effect_changes @ column_changes / np.where(norms > 0, norms, 1)
    best = int(np.abs(correlations).argmax())
    is_monotone = abs(correlations[best]) >= _MIN_CORRELATION
    return best, int(np.sign(correlations[best])) if is_monotone else 0
