"""The types of the outcome and of the treatment, which are decided once for a fit."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs.arms import Label
from nnci.inputs.columns import format_label
from nnci.inputs.scaling import compute_moments

# If the mean is more than this many standard deviations above zero, a log link is nearly linear.
MAX_STANDARDIZED_MEAN = 3
# A value that more than this proportion of the rows take is a point mass.
MIN_POINT_MASS = 0.05

OutcomeKind = Literal["binary", "nonnegative", "semicontinuous", "continuous"]


@dataclass(frozen=True)
class OutcomeType:
    """The kind of an outcome, and the range of its observed values.

    Attributes
    ----------
    kind : {"binary", "nonnegative", "semicontinuous", "continuous"}
        A binary outcome has exactly two values. A nonnegative one, such as a count or a cost, has
        a mean under three standard deviations. A semicontinuous one also has a point mass at zero
        with a gap above it, as revenue does.
    minimum, maximum : float
        The smallest and the largest observed value.
    has_repeated_zeros : bool
        Whether the minimum is zero and occurs more than once, so that zero is a lower bound.
    """

    kind: OutcomeKind
    minimum: float
    maximum: float
    has_repeated_zeros: bool = False

    @classmethod
    def from_values(
        cls, y: Floats, weights: Floats | None = None, frequency: NDArray[np.int64] | None = None
    ) -> Self:
        """Classify the outcomes ``y``, ignoring those that are NaN or have zero weight."""
        weights = np.ones(len(y)) if weights is None else weights
        is_used = ~np.isnan(y) & (weights > 0)
        if not is_used.any():
            return cls("continuous", 0.0, 0.0)
        y, weights = y[is_used], weights[is_used]
        values, codes = np.unique(y, return_inverse=True)
        counts = np.bincount(codes, None if frequency is None else frequency[is_used])
        zero_count = int(counts[0]) if values[0] == 0 else 0
        mean, sd = compute_moments(y, weights)
        kind: OutcomeKind
        if len(values) == 2:
            kind = "binary"
        elif len(values) == 1 or values[0] < 0 or mean >= MAX_STANDARDIZED_MEAN * sd:
            kind = "continuous"
        else:
            # A count has a point mass at its smallest positive value too; an amount does not.
            is_count = counts[1] > MIN_POINT_MASS * (counts.sum() - zero_count)
            is_zero_inflated = zero_count > MIN_POINT_MASS * counts.sum()
            kind = "semicontinuous" if is_zero_inflated and not is_count else "nonnegative"
        return cls(kind, float(values[0]), float(values[-1]), zero_count > 1)

    @property
    def is_binary(self) -> bool:
        return self.kind == "binary"

    @property
    def is_indicator(self) -> bool:
        """Whether the outcome is binary and coded 0/1, so that its mean is a risk."""
        return self.is_binary and (self.minimum, self.maximum) == (0, 1)

    @property
    def event_size(self) -> float:
        """The difference between a binary outcome's two values, and 0 for any other outcome."""
        return self.maximum - self.minimum if self.is_binary else 0.0


@dataclass(frozen=True)
class TreatmentType:
    """A categorical treatment. ``arms`` holds the user's labels, the control first."""

    arms: tuple[Label, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """``arms`` as text."""
        return tuple(map(format_label, self.arms))
