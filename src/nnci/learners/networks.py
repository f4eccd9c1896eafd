"""What the two recipes' fitted networks share: prediction in NumPy, and their saved form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.inputs import Scaling
from nnci.learners.base import ArrayModel, Prediction
from nnci.learners.piecewise_linear import PiecewiseLinearEncoding
from nnci.learners.references import ReferenceSet
from nnci.learners.settings import Settings
from nnci.networks.architecture import FAMILIES, Architecture, Family, Weights


@dataclass(frozen=True)
class NetworkEnsemble(ArrayModel):
    """The mean of several networks, whose ``weights`` have a leading axis of members."""

    uses_neighbors: ClassVar[bool] = True

    architecture: Architecture
    weights: Weights
    encoding: PiecewiseLinearEncoding | None

    def build_inputs(self, X: Floats, neighbor_means: Floats | None) -> list[Any]:
        encoded = X if self.encoding is None else self.encoding.transform(X)
        return [encoded, neighbor_means] if self.architecture.neighbors else [encoded]

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        outputs = self.architecture.predict(self.weights, *self.build_inputs(X, neighbor_means))
        return Prediction(*(None if v is None else np.add.reduce(v) / len(v) for v in outputs))

    def build_keras_models(self) -> list[Any]:
        from nnci.networks.models import build_model_with_weights

        members = zip(*self.weights.values(), strict=True)
        named = (dict(zip(self.weights, member, strict=True)) for member in members)
        return [build_model_with_weights(self.architecture, weights) for weights in named]

    def to_arrays(self) -> dict[str, Any]:
        architecture = self.architecture
        return {
            "family": architecture.family.name,
            "reads_neighbors": architecture.neighbors,
            "n_arms": architecture.n_arms,
            "representation": architecture.representation,
            "head": architecture.head,
            "weights": self.weights,
            "encoding": self.encoding and self.encoding.to_arrays(),
        }

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        architecture = Architecture(
            FAMILIES[state["family"]],
            state["reads_neighbors"],
            state["n_arms"],
            tuple(state["representation"]),
            tuple(state["head"]),
        )
        encoding = state["encoding"] and PiecewiseLinearEncoding.from_arrays(state["encoding"])
        return cls(architecture, state["weights"], encoding)


@dataclass(frozen=True)
class NetworkLearner:
    """The inputs that both recipes' networks need besides the target.

    Attributes
    ----------
    references : ReferenceSet or None
        The rows that the networks are fitted to, as a reference set. None for a baseline.
    is_continuous : ndarray of shape (d,)
        A mask of the continuous covariates.
    report_progress : callable
        Receives each fraction of the training as it is completed.
    """

    settings: Settings
    scaling: Scaling
    references: ReferenceSet | None
    is_continuous: NDArray[np.bool_]
    seed: int
    rng: np.random.Generator
    report_progress: Callable[[float], None]

    @property
    def family(self) -> Family:
        assert self.settings.family is not None
        return self.settings.family
