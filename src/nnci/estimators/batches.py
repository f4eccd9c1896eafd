"""Batchwise prediction for a table, with the same results as predicting it whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from nnci._blocks import rebatch_rows
from nnci._statistics import Floats
from nnci.estimators import row_effects
from nnci.estimators.fitted import FittedModel, Indices
from nnci.estimators.fitted_policy import FittedPolicy
from nnci.estimators.policy_inputs import shift_small_table_keys
from nnci.policy.tie_breaking import MIN_UNSHIFTED_ROWS, TieBreaker

# A batch's encoded rows, their training indices and their tie-break keys.
BatchTask = tuple[Floats, Indices, Floats]


@dataclass(frozen=True)
class BatchScorer:
    """Score a table in independent tasks, which may run on any thread or worker.

    Attributes
    ----------
    fitted : FittedModel
        The model.
    policy : FittedPolicy or None
        The policy to apply, if any.
    level : float
        The confidence level of the row intervals.
    """

    fitted: FittedModel
    policy: FittedPolicy | None
    level: float

    def generate_tasks(
        self, batches: Iterable[Any], row_ids: Sequence[Any] | None = None
    ) -> Iterator[BatchTask]:
        """Do the steps that depend on other rows, and yield the arguments of `score_batch`.

        Parameters
        ----------
        batches : iterable of tables
            The successive batches of one table's covariates.
        row_ids : sequence, optional
            The rows' identifiers. Only those of a table of under `MIN_UNSHIFTED_ROWS` rows are
            used, after all of `batches` is read, so the caller may append to it while reading.
        """
        data, batch_size = self.fitted.observed_data, row_effects.BATCH_ROWS
        encoded = rebatch_rows(data.encoder.transform_batches(batches), batch_size, np.concatenate)
        tie_breaker = TieBreaker()
        # The training table and a small table are recognized only when whole, so read ahead.
        max_rows = max(data.input_row_count, MIN_UNSHIFTED_ROWS)
        head = list(islice(encoded, max_rows // batch_size + 1))
        if sum(map(len, head)) > max_rows:
            for x in chain(head, encoded):
                yield x, self.fitted.find_equal_rows(x), self._draw_keys(tie_breaker, x)
            return
        x = np.concatenate(head)
        rows, keys = self.fitted.identify_rows(x, None), self._draw_keys(tie_breaker, x)
        if self.policy and self.policy.uses_tie_breaking:
            keys = shift_small_table_keys(keys, x, row_ids, data, self.policy.repeated_patterns)
        boundaries = range(batch_size, len(x), batch_size)
        yield from zip(head, np.split(rows, boundaries), np.split(keys, boundaries), strict=True)

    def score_batch(
        self, x: Floats, rows: Indices, keys: Floats
    ) -> tuple[dict[str, Any], Indices | None]:
        """Return the columns of ``predict_table``, and the policy's arm indices or None."""
        predictions, arms = self.fitted.predict(x, rows), None
        if self.policy:
            arms = self.policy.predict_arms(x, rows, keys, predictions=predictions)
        return row_effects.build_columns(self.fitted, x, predictions, self.level), arms

    def _draw_keys(self, tie_breaker: TieBreaker, x: Floats) -> Floats:
        is_needed = self.policy and self.policy.uses_tie_breaking
        return tie_breaker.draw_keys(x) if is_needed else np.zeros(len(x))
