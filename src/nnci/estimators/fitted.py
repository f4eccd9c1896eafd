"""A fitted model: which training row a query is, and the predictions for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnci import hyperparameters
from nnci._knn import RowFinder
from nnci._statistics import Floats
from nnci.cate.extrapolation import TrainingRange
from nnci.cate.predictor import ModelPredictions
from nnci.cate.support import CommonSupport
from nnci.inference.sampling_units import MIN_UNITS
from nnci.inputs import CausalData
from nnci.nuisance.fixed_effects import FixedEffects
from nnci.nuisance.frequencies import collapse_frequencies
from nnci.nuisance.strata import encode_strata, is_nested_in_groups
from nnci.serialization.state import FitState

Indices = NDArray[np.intp]

NEW_ROW = -1


class RowPredictions(NamedTuple):
    """(n, arms) outcomes and propensities. ``model`` omits strata and known propensities."""

    outcomes: Floats
    propensity: Floats
    model: ModelPredictions


@dataclass(frozen=True)
class FittedModel(FitState):
    """A query row is identified by its index in ``data``, or else is ``NEW_ROW``."""

    @cached_property
    def observed_data(self) -> CausalData:
        """One row for each input row that has an arm and an outcome."""
        return collapse_frequencies(self.data.take(self.data.observed))

    @cached_property
    def training_indices(self) -> Indices:
        """The indices in ``data`` of the rows that the outcome models were fitted to."""
        weights = self.data.weights
        if missing_covariates := self.adjustment.missing_covariates:
            weights = weights * missing_covariates.complete_case_weight
        return np.flatnonzero((weights > 0) & self.data.observed)

    @cached_property
    def data_identities(self) -> Indices:
        """The identity of each row of ``data``. A duplicate has that of its first occurrence."""
        data, identities = self.data, np.arange(len(self.data))
        if data.first_occurrence is not None:
            first_occurrences = np.searchsorted(data.row_indices, data.first_occurrence)
            identities = np.where(data.first_occurrence < 0, identities, first_occurrences)
        return np.where(data.observed, identities, NEW_ROW)

    @cached_property
    def input_identities(self) -> Indices:
        """The identity of each input row. One that represents several units is a new row."""
        data, identities = self.data, np.full(self.data.input_row_count, NEW_ROW)
        is_single = np.bincount(data.row_indices, data.unit_counts)[data.row_indices] == 1
        identities[data.row_indices[is_single]] = self.data_identities[is_single]
        return identities

    @cached_property
    def training_range(self) -> TrainingRange:
        return TrainingRange(self._training_x, self.data.encoder, self.predictor.scaling)

    @cached_property
    def support_cache(self) -> dict[tuple[int, int], CommonSupport]:
        """The common support of each pair of arms that has been queried."""
        return {}

    @cached_property
    def bias_allowance(self) -> Floats:
        """The (arms, arms) likely bias from residual confounding and from missing covariates."""
        assert self.out_of_fold is not None
        missing = self.adjustment.missing_covariates
        missing_allowance = missing.bias_allowance if missing else 0
        return np.hypot(self.out_of_fold.residual_confounding, missing_allowance)

    @cached_property
    def is_clustered(self) -> bool:
        """Whether standard errors are cluster-robust. A few clusters that are strata are fixed."""
        if self.data.groups is None:
            return False
        groups, strata = (
            self.data.groups[self.training_indices],
            self.encode_strata(self._training_x),
        )
        are_strata = any(is_nested_in_groups(codes, groups).all() for codes in strata.factors)
        return not are_strata or len(np.unique(groups)) >= MIN_UNITS

    def encode_strata(self, x: Floats) -> FixedEffects:
        return encode_strata(self.adjustment.stratum_covariates, x, self.data.encoder)

    def identify_rows(self, x: Floats, index: Any) -> Indices:
        """Return each row's identity. A row that equals exactly one training row is that row.

        So is each row of the training table if that is passed back whole, or with its pandas
        ``index`` in any order or in part.
        """
        data, identities = self.observed_data, self.find_equal_rows(x)
        if not x.shape[1]:
            return identities
        if len(x) == len(data) and np.array_equal(x, data.x):
            return self.input_identities[data.row_indices]
        rows = np.arange(len(x)) if len(x) == data.input_row_count else None
        if (identities < 0).any() and index is not None and getattr(data.index, "is_unique", False):
            rows = data.index.get_indexer(index) if index.nlevels == data.index.nlevels else None
        if rows is not None and (rows >= 0).all():
            is_kept = data.kept[rows]
            if np.array_equal(x[is_kept], data.x[np.searchsorted(data.row_indices, rows[is_kept])]):
                identities[is_kept] = self.input_identities[rows[is_kept]]
        return identities

    def find_equal_rows(self, x: Floats) -> Indices:
        """Return the identities that follow from each row alone, whatever the rest of the table."""
        if not x.shape[1]:  # Without covariates, rows are indistinguishable.
            return np.full(len(x), NEW_ROW)
        matches = self._row_finder.find(np.ascontiguousarray(x))
        return np.where(matches < 0, NEW_ROW, self.training_indices[matches])

    def get_excluded_groups(self, identities: Indices) -> NDArray[np.int64] | None:
        """Return the group that each row's neighbours must not be in."""
        if (identities < 0).all():
            return None
        return np.where(identities < 0, NEW_ROW, self.data.neighbor_groups[identities])

    def predict(self, x: Floats, identities: Indices) -> RowPredictions:
        data, strata = self.data, self.encode_strata(x)
        model, propensity = self._predict_or_look_up(x, identities, strata)
        if data.constant_propensity is not None:
            propensity[:] = data.constant_propensity
        elif data.known_propensity is not None:
            propensity[identities >= 0] = data.known_propensity[identities[identities >= 0]]

        lower, upper = self._outcome_bounds
        outcomes = model.outcomes.clip(lower, upper)
        if strata:
            # The shift is clipped instead of each arm. Otherwise the stratum's outcomes, which
            # include the row's own, would enter its effect.
            shift = strata.predict(self.adjustment.stratum_effects)
            shift = shift.clip(lower - outcomes.min(axis=1), upper - outcomes.max(axis=1))
            outcomes = (outcomes + shift[:, None]).clip(lower, upper)
        return RowPredictions(outcomes, propensity, model)

    def predict_new_outcomes(self, x: Floats) -> Floats:
        """Return the (n, arms) potential outcomes, taking every row of ``x`` to be new."""
        return self.predict(x, np.full(len(x), NEW_ROW)).outcomes

    def _predict_or_look_up(
        self, x: Floats, identities: Indices, strata: FixedEffects
    ) -> tuple[ModelPredictions, Floats]:
        """Predict new rows, and look up training rows. Also return the best propensities."""
        ranks = self._training_ranks[identities]
        is_new = (ranks < 0) | (not self.predicts_out_of_fold)
        if is_new.all():
            model = self.predictor.predict(x, self.get_excluded_groups(identities), strata)
            return model, model.propensity.copy()
        out_of_fold = self.out_of_fold
        assert out_of_fold is not None
        stored = (
            out_of_fold.predictor_outcomes,
            out_of_fold.predictor_propensity,
            out_of_fold.raw_effects,
            out_of_fold.predictor_variances,
        )
        model = ModelPredictions(
            *(np.empty((len(x), 0)) if v is None else v[ranks] for v in stored)
        )
        propensity = out_of_fold.propensity[ranks]
        if is_new.any():
            excluded_groups = self.get_excluded_groups(identities[is_new])
            new = self.predictor.predict(x[is_new], excluded_groups, strata.take(is_new))
            propensity[is_new] = new.propensity
            for values, new_values in zip(model, new, strict=True):
                values[is_new] = new_values[:, : values.shape[1]]
        return model, propensity

    @cached_property
    def _outcome_bounds(self) -> tuple[float, float]:
        """The range of a predicted outcome, which excludes risks of 0 or 1 and negative counts."""
        if self.predictor.variance is None:  # The paper's recipe and format 1 only clip.
            return self.outcome_range or (-np.inf, np.inf)
        if self.outcome_range:
            unit_count = self.data.unit_counts[self.training_indices].sum()
            margin = hyperparameters.MIN_EXPECTED_EVENTS * np.ptp(self.outcome_range) / unit_count
            return self.outcome_range[0] + margin, self.outcome_range[1] - margin
        outcome_type = self.data.outcome_type
        if not outcome_type.has_repeated_zeros:
            return -np.inf, np.inf
        return 0, 1 if outcome_type.maximum == 1 else np.inf

    @property
    def _training_x(self) -> Floats:
        x = self.data.x
        return x if len(self.training_indices) == len(x) else x[self.training_indices]

    @cached_property
    def _training_ranks(self) -> Indices:
        """Each row's index in ``training_indices``. The extra last entry is for ``NEW_ROW``."""
        ranks = np.full(len(self.data) + 1, NEW_ROW)
        ranks[self.training_indices] = np.arange(len(self.training_indices))
        return ranks

    @cached_property
    def _row_finder(self) -> RowFinder:
        return RowFinder(np.ascontiguousarray(self._training_x))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
