"""The interface of a learner: ``fit(X, target, sample_weight, seed)`` returns a model.

To add a learner, implement ``Learner`` in a file of its own and list it in ``library.py``. Stacking
then determines its weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats, normalize_weights, subtract_control
from nnci.inputs.arms import Label

# The entropy for ``np.random.default_rng``. Its first entry is the same for every fold of a split.
Seed = tuple[int, ...]


@dataclass(frozen=True)
class Target:
    """The variable that a learner predicts.

    Attributes
    ----------
    values : ndarray of shape (n,)
        Standardised numbers, or class indices.
    class_count : int
        The number of classes, or 0 for a regression.
    arm : ndarray of shape (n,) or None
        If given, the model conditions on each row's arm, and predicts for every arm.
    arms : tuple
        The labels of those arms.
    groups, frequency : ndarray of shape (n,) or None
        The clusters, and the units that each row represents, for a posterior's dispersion.
    """

    values: NDArray[Any]
    class_count: int = 0
    arm: NDArray[np.int8] | None = None
    arms: tuple[Label, ...] = ()
    groups: NDArray[np.int64] | None = None
    frequency: NDArray[np.int64] | None = None

    def take(self, rows: NDArray[Any]) -> Self:
        """Select rows by a mask or by indices."""
        return _take_rows(self, rows)


@dataclass(frozen=True)
class TrainingSample:
    """A regression by arm as one record, for the inner loops of the networks and the samplers."""

    x: NDArray[Any]
    y: Floats
    arm: NDArray[np.int8]
    n_arms: int
    weights: Floats
    groups: NDArray[np.int64] | None = None
    frequency: NDArray[np.int64] | None = None

    @classmethod
    def from_target(cls, X: NDArray[Any], target: Target, sample_weight: Floats) -> Self:
        """Without ``target.arm``, every row is in one arm."""
        arm = np.zeros(len(X), np.int8) if target.arm is None else target.arm
        arm_count = max(len(target.arms), 1)
        return cls(X, target.values, arm, arm_count, sample_weight, target.groups, target.frequency)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def treatment_one_hot(self) -> NDArray[np.bool_]:
        return self.arm[:, None] == np.arange(self.n_arms)

    def select_factual(self, by_arm: NDArray[Any]) -> NDArray[Any]:
        """From values of shape (..., n, arms), select each row's value for its own arm."""
        return by_arm[..., np.arange(len(self)), self.arm]

    def take(self, rows: NDArray[Any]) -> Self:
        """Select rows by a mask or by indices."""
        return _take_rows(self, rows)

    def reweight(self, weights: Floats) -> Self:
        """Select the rows of positive ``weights``, and give them those scaled to a mean of one."""
        rows = self if weights.all() else self.take(weights > 0)
        return replace(rows, weights=normalize_weights(weights[weights > 0]))


class Prediction(NamedTuple):
    """A model's output, on the target's standardised scale. Unmodelled fields are None.

    Attributes
    ----------
    outcomes : ndarray of shape (n, arms)
        The expected value in each arm.
    logits : ndarray of shape (n, classes - 1) or (n, arms)
        The log odds of each class against the first; for a binary target by arm, in each arm.
    mean : ndarray of shape (n,)
        The expected value given the covariates alone.
    variances : ndarray of shape (n, pairs)
        The posterior variance of the difference between each pair of arms.
    effects : ndarray of shape (n, arms - 1)
        The effects against the control, if they are better than the differences of ``outcomes``.
    bounds : tuple of float
        The lower and upper bounds that the link imposes on ``outcomes``.
    """

    outcomes: Any = None
    logits: Any = None
    mean: Any = None
    variances: Any = None
    effects: Any = None
    bounds: tuple[float, float] | None = None

    def get_effects(self) -> Floats:
        return subtract_control(self.outcomes) if self.effects is None else self.effects


class Model:
    """A fitted learner."""

    # Whether ``predict`` needs the mean outcomes of each row's neighbours.
    uses_neighbors: ClassVar[bool] = False

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        """Predict for the standardised covariates ``X``."""
        raise NotImplementedError

    def predict_outcomes(self, X: Floats) -> Floats:
        """Return ``predict(X).outcomes``. A model may override it to skip the other fields."""
        return self.predict(X).outcomes


class ArrayModel(Model):
    """A model of plain arrays, which can be saved. ``name`` is a key of the saved format."""

    name: ClassVar[str]

    def to_arrays(self) -> dict[str, Any]:
        """Return arrays and JSON values, under keys that are part of the saved format."""
        raise NotImplementedError

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        raise NotImplementedError


class Learner:
    """Fits one model to one target."""

    # Whether it is cheap and variable enough to be averaged over several splits of the rows.
    uses_repeated_splits: ClassVar[bool] = False

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> Model | None:
        """Fit to standardised ``X``, with weights of mean one. Return None if too few rows."""
        raise NotImplementedError

    def average_models(self, models: Sequence[Any]) -> ArrayModel | None:
        """Combine fitted models into one for new rows, or return None if they can't be saved.

        A regression by arm must return a model. Without one, a learner serves only the averages.
        """
        return None


class BatchedFit(NamedTuple):
    """One model for each fold, fitted together.

    Attributes
    ----------
    predictions : ndarray of shape (folds, n, outputs)
        Each fold's model on every row: the outcome in each arm, then any logits of the arms.
    model : ArrayModel or None
        Their average.
    feature_relevance : ndarray of shape (folds, d) or None
        How much each fold's model depends on each covariate.
    """

    predictions: NDArray[Any]
    model: ArrayModel | None = None
    feature_relevance: Floats | None = None


@runtime_checkable
class BatchedLearner(Protocol):
    """A regression by arm that fits all the folds in one pass, as an optimisation."""

    def fit_folds(
        self, x: Floats, target: Target, sample_weight: Floats, fold: NDArray[np.int64]
    ) -> Iterator[BatchedFit]:
        """Fit on the complement of each fold. ``x`` is encoded, but not yet standardised."""


def draw_stratified_subsample(
    weights: Floats, classes: NDArray[Any], max_rows: int, seed: Any
) -> Floats:
    """Return inverse probability weights that keep about ``max_rows``, and all of a rare class."""
    counts = np.bincount(classes, weights > 0)
    if counts.sum() <= max_rows:
        return weights
    by_class = np.minimum(1, max_rows / np.count_nonzero(counts) / counts.clip(1))
    probability = by_class[classes.astype(int)]
    return weights / probability * (np.random.default_rng(seed).random(len(weights)) < probability)


def _take_rows(record: Any, rows: NDArray[Any]) -> Any:
    columns = {name: v[rows] for name, v in vars(record).items() if isinstance(v, np.ndarray)}
    return replace(record, **columns)
