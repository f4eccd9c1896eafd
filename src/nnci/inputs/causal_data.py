"""The validated and encoded rows of a study."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, normalize_weights
from nnci.inputs.arms import Label
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.variable_types import OutcomeType, TreatmentType

_ROW_FIELDS = (
    "x",
    "y",
    "arm",
    "row_indices",
    "sample_weight",
    "frequency",
    "groups",
    "known_propensity",
    "first_occurrence",
    "unit_indices",
    "assigned_fold",
)


@dataclass(frozen=True)
class CausalData:
    """One table of every row that has an arm. Its arrays share no memory with the user's.

    Attributes
    ----------
    x : ndarray of shape (n, d)
        The encoded covariates.
    y : ndarray of shape (n,)
        The outcomes, with NaN where ``observed`` is False.
    arm : ndarray of shape (n,)
        Each row's index in ``arms``.
    row_indices : ndarray of shape (n,)
        Each row's index in the input table, in non-decreasing order. Rows share an index after
        ``expand_frequencies``.
    input_row_count : int
        The number of rows in the input table.
    outcome_type : OutcomeType
    treatment_type : TreatmentType
    encoder : CovariateEncoder
        Encodes new rows in the same way as ``x``.
    sample_weight : ndarray of shape (n,) or None
        Sampling weights.
    frequency : ndarray of shape (n,) or None
        The number of independent, identical units that each row represents.
    groups : ndarray of shape (n,) or None
        Cluster codes.
    known_propensity : ndarray of shape (n, arms) or None
        Propensities that the design sets.
    first_occurrence : ndarray of shape (n,) or None
        For a dropped duplicate, the input index of the row that it repeats; -1 for other rows.
    unit_indices : ndarray of shape (n,) or None
        A distinct number for each row, where ``row_indices`` has repeats.
    assigned_fold : ndarray of shape (n,) or None
        Each row's cross-fitting fold, where ``expand_frequencies`` has split rows between folds.
    pretreatment : tuple of str
        The covariates that are declared to precede the treatment.
    outcome_name, treatment_name : str
        The names of the user's Series, if they had any.
    index : pandas.Index or None
        The index of the input table.
    index_digest : str or None
        ``hash_index(index)``, which a loaded model has instead of ``index``.
    """

    x: Floats
    y: Floats
    arm: NDArray[np.int8]
    row_indices: NDArray[np.intp]
    input_row_count: int
    outcome_type: OutcomeType
    treatment_type: TreatmentType
    encoder: CovariateEncoder
    sample_weight: Floats | None = None
    frequency: NDArray[np.int64] | None = None
    groups: NDArray[np.int64] | None = None
    known_propensity: Floats | None = None
    first_occurrence: NDArray[np.intp] | None = None
    unit_indices: NDArray[np.intp] | None = None
    assigned_fold: NDArray[np.int64] | None = None
    pretreatment: tuple[str, ...] = ()
    outcome_name: str = "outcome"
    treatment_name: str = "treatment"
    index: Any = field(default=None, repr=False)
    index_digest: str | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def arms(self) -> tuple[Label, ...]:
        """The user's label of each arm, the control first."""
        return self.treatment_type.arms

    @property
    def n_arms(self) -> int:
        return len(self.arms)

    @property
    def labels(self) -> tuple[str, ...]:
        """``arms`` as text."""
        return self.treatment_type.labels

    @property
    def treatment(self) -> NDArray[Any]:
        """``arm``; with two arms, as a mask of the treated rows."""
        return self.arm.view(np.bool_) if self.n_arms == 2 else self.arm

    @property
    def treatment_one_hot(self) -> NDArray[np.bool_]:
        """``arm`` as an (n, arms) mask."""
        return self.arm[:, None] == np.arange(self.n_arms)

    @property
    def observed(self) -> NDArray[np.bool_]:
        """The (n,) mask of the rows that have an outcome."""
        return ~np.isnan(self.y)

    @cached_property
    def kept(self) -> NDArray[np.bool_]:
        """A mask over the input table, True for the rows in this record."""
        return np.bincount(self.row_indices, minlength=self.input_row_count) > 0

    @property
    def unit_counts(self) -> NDArray[np.int64]:
        """``frequency``, or ones where there is none."""
        return np.ones(len(self), np.int64) if self.frequency is None else self.frequency

    @property
    def weights(self) -> Floats:
        """Each row's sampling weight times its frequency, or zero for a dropped duplicate."""
        weights = np.ones(len(self)) if self.sample_weight is None else self.sample_weight
        weights = weights if self.frequency is None else weights * self.frequency
        return weights if self.first_occurrence is None else weights * (self.first_occurrence < 0)

    @property
    def neighbor_groups(self) -> NDArray[np.int64]:
        """The code that a row's neighbours must not share: its cluster, or else its own number."""
        if self.groups is not None:
            return self.groups
        return self.row_indices if self.unit_indices is None else self.unit_indices

    @cached_property
    def constant_propensity(self) -> Floats | None:
        """The (arms,) known propensities, if they are the same for every row."""
        known = self.known_propensity
        return None if known is None or np.ptp(known, axis=0).any() else known[0]

    def select_factual(self, by_arm: NDArray[Any]) -> NDArray[Any]:
        """From values of shape (..., n, arms), select each row's value for its own arm."""
        return by_arm[..., np.arange(len(self)), self.arm]

    def take(self, rows: NDArray[Any]) -> Self:
        """Select rows by a mask or by indices."""
        if rows.dtype == bool and rows.all():
            return self
        columns = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, **{name: v[rows] for name, v in columns.items() if v is not None})

    def reweight(self, weights: Floats) -> Self:
        """Select the rows of positive ``weights``, and give them those scaled to a mean of one."""
        rows = self.take(weights > 0)
        sample_weight = normalize_weights(weights[weights > 0]) / rows.unit_counts
        return replace(rows, sample_weight=sample_weight, first_occurrence=None)
