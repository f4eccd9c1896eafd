"""Expanding rows that have a frequency into the rows that are cross-fitted."""

from dataclasses import replace

import numpy as np

from nnci import hyperparameters
from nnci.inputs import CausalData


def expand_frequencies(data: CausalData, fold_count: int, rng: np.random.Generator) -> CausalData:
    """Repeat each row, so that its units can fall in different folds.

    A small total gives exactly the expanded table. Otherwise each row's units are assigned to
    folds by a multinomial draw, and each fold's count is divided among a few repeats that keep a
    frequency. The result has at most ``MAX_EXPANDED_ROWS`` plus ``fold_count`` times as many rows
    as ``data``, whatever the total.
    """
    if data.frequency is None:
        return data
    sample_weight = data.sample_weight
    if not data.frequency.all():  # Such a row gets a weight of zero, and is still predicted.
        sample_weight = np.where(
            data.frequency > 0, 1.0 if sample_weight is None else sample_weight, 0
        )
    frequency = np.maximum(data.frequency, 1)
    data = replace(data, sample_weight=sample_weight, frequency=None)
    total = int(frequency.sum())
    if total <= max(hyperparameters.MAX_EXPANDED_ROWS, fold_count * len(data)):
        expanded = data.take(np.repeat(np.arange(len(data)), frequency))
        return replace(expanded, unit_indices=np.arange(total))

    # A cluster stays in one fold, so its rows are not divided between folds.
    part_count = fold_count if data.groups is None else 1
    counts = rng.multinomial(frequency, np.full(part_count, 1 / part_count)).ravel()
    repeats = np.minimum(np.ceil(counts / total * hyperparameters.REPLICATED_ROW_COUNT), counts)
    repeats = repeats.astype(np.int64)
    parts = np.repeat(np.arange(len(counts)), repeats)
    rank_in_part = np.arange(len(parts)) - (np.cumsum(repeats) - repeats)[parts]
    quotient, remainder = np.divmod(counts[parts], repeats[parts])
    return replace(
        data.take(parts // part_count),
        frequency=quotient + (rank_in_part < remainder),
        unit_indices=np.arange(len(parts)),
        assigned_fold=parts % part_count if data.groups is None else None,
    )


def collapse_frequencies(data: CausalData) -> CausalData:
    """Invert ``expand_frequencies``: return one row for each input row.

    A row of zero weight represents no unit, so its frequency is zero.
    """
    if data.unit_indices is None:
        return data
    first_rows = np.unique(data.row_indices, return_index=True)[1]
    frequency = np.add.reduceat(data.unit_counts * (data.weights > 0), first_rows)
    collapsed = data.take(first_rows)
    return replace(collapsed, frequency=frequency, unit_indices=None, assigned_fold=None)
