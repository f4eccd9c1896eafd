"""What the Bayesian regressions share: a fit for each link of a family, and posterior summaries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from nnci import hyperparameters
from nnci._statistics import Floats, compute_pair_differences
from nnci.learners.base import (
    ArrayModel,
    Learner,
    Prediction,
    Seed,
    Target,
    TrainingSample,
    draw_stratified_subsample,
)
from nnci.learners.families import OutcomeFamily


@dataclass(frozen=True)
class PosteriorModel(ArrayModel):
    """The pooled draws of ``members``, each ``offset`` plus ``scale`` times a product of parts.

    A part has a ``link``, converts to and from arrays, and maps X to (draws, arms, n) means.
    """

    part_type: ClassVar[Any]

    members: tuple[tuple[Any, ...], ...]
    offset: float
    scale: float

    def predict(self, X: Floats, neighbor_means: Floats | None = None) -> Prediction:
        draws, member_count = self._draw_outcomes(X), len(self.members)
        differences = compute_pair_differences(draws)
        variances = differences.var(axis=0).T
        if member_count > 1:
            # Each member omits 1 / member_count of the rows. That widens its own posterior and
            # separates the members by as much again, so the pooled variance is scaled back.
            variances *= (member_count - 1) / (member_count + 1)
        effects = _compute_trimmed_mean(differences[:, : draws.shape[1] - 1])
        return Prediction(draws.mean(axis=0).T, None, None, variances, effects, self._bounds)

    def predict_outcomes(self, X: Floats) -> Floats:
        return self._draw_outcomes(X).mean(axis=0).T

    def to_arrays(self) -> dict[str, Any]:
        members = [[part.to_arrays() for part in parts] for parts in self.members]
        return {"folds": members, "offset": self.offset, "scale": self.scale}

    @classmethod
    def from_arrays(cls, state: dict[str, Any]) -> Self:
        members = tuple(tuple(map(cls.part_type.from_arrays, parts)) for parts in state["folds"])
        return cls(members, state["offset"], state["scale"])

    @property
    def _bounds(self) -> tuple[float, float] | None:
        upper = {"log": np.inf, "logit": self.offset + self.scale}.get(self.members[0][-1].link)
        return None if upper is None else (self.offset, upper)

    def _draw_outcomes(self, X: Floats) -> Floats:
        """Return the (draws, arms, n) expected outcomes of all the members."""
        by_member = [first(X) * rest[0](X) if rest else first(X) for first, *rest in self.members]
        draws = np.concatenate(by_member)
        draws *= self.scale
        draws += self.offset
        return draws


@dataclass(frozen=True)
class PosteriorLearner(Learner):
    """A Bayesian regression by arm, in one outcome family. A subclass implements ``fit_part``."""

    model_type: ClassVar[type[PosteriorModel]]
    max_rows: ClassVar[int]

    family: OutcomeFamily

    def fit_part(self, sample: TrainingSample, link: str, rng: np.random.Generator) -> Any:
        """Fit the part of the model for one link."""
        raise NotImplementedError

    def fit(self, X: Floats, target: Target, sample_weight: Floats, seed: Seed) -> PosteriorModel:
        sample = TrainingSample.from_target(X, target, sample_weight)
        rng, parts = np.random.default_rng(seed), []
        for link, response, rows in self.family.split_response(sample.y):
            # The subsample keeps every row of a rare arm, and every rare event.
            classes = 2 * sample.arm + (response > 0.5) * (link == "logit")
            weights = draw_stratified_subsample(sample_weight * rows, classes, self.max_rows, rng)
            parts.append(self.fit_part(replace(sample, y=response).reweight(weights), link, rng))
        return self.model_type((tuple(parts),), self.family.offset, self.family.scale)

    def average_models(self, models: Sequence[PosteriorModel]) -> PosteriorModel:
        return replace(models[0], members=tuple(model.members[0] for model in models))


def compute_gaussian_posterior(
    gram: Floats, moment: Floats, prior_variances: Floats
) -> tuple[Floats, Floats]:
    """Return the posterior mean of linear coefficients, and a square root of their covariance."""
    # The jitter is for collinear columns, whose priors are lost in rounding if the noise is small.
    precision = gram + np.diag(1 / prior_variances + 1e-11 * gram.diagonal())
    covariance_root = dtrtri(np.linalg.cholesky(precision), lower=True)[0].T
    return covariance_root @ (moment @ covariance_root), covariance_root


def _compute_trimmed_mean(draws: Floats) -> Floats:
    """Reduce (draws, columns, n) to (n, columns)."""
    trimmed_count = round(hyperparameters.TRIMMED_PROPORTION * len(draws))
    ordered = draws.T.copy()
    ordered.sort(axis=2)
    return ordered[..., trimmed_count : len(draws) - trimmed_count].mean(axis=2)
