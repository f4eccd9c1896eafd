"""Seeded data with known nuisance functions."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from nnci.inference import CrossFit
from nnci.inputs.causal_data import CausalData
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.variable_types import OutcomeType, TreatmentType


def make_study(n=1000, seed=0, *, selection=1.0, shift=0.0, variation=1.0, clusters=None):
    """Return covariates, and a CrossFit that holds the true nuisances. The ATE is 2."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    groups = None if clusters is None else np.arange(n) % clusters
    propensity = expit(selection * x[:, 0] + shift)
    treatment = rng.random(n) < propensity
    effect = 2 + variation * x[:, 1]
    control = 2 * x[:, 0] + x[:, 2]
    noise = rng.normal(size=n)
    if clusters:
        noise += treatment * rng.normal(size=clusters)[groups]
    return x, CrossFit(
        y=control + treatment * effect + noise,
        treatment=treatment,
        outcomes=np.column_stack([control, control + effect]),
        propensity=propensity,
        mean_outcome=control + propensity * effect,
        effect=effect,
        fold=(np.arange(n) if groups is None else groups) % 5,
        groups=groups,
    )


def make_multiarm_study(n=2000, seed=0, selection=(0, 0.4, -0.4, 0)):
    """Return covariates, and the true nuisances of arms "a" to "d", whose means are 0 to 3."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2)).clip(-3, 3)
    propensity = softmax(np.outer(x[:, 0], selection), axis=1)
    arm = rng.multinomial(1, propensity).argmax(axis=1)
    outcomes = x[:, [0]] + np.arange(4) + np.outer(x[:, 1], [0, 0.3, 0, 0])
    y, mean = outcomes[np.arange(n), arm] + rng.normal(size=n), (outcomes * propensity).sum(axis=1)
    effect, fold = outcomes[:, 1:] - outcomes[:, :1], np.arange(n) % 5
    return x, CrossFit(y, arm, outcomes, propensity, mean, effect, fold, arms=tuple("abcd"))


def mask_outcomes(cross_fit, observation_probability, seed=1):
    """Set each outcome to NaN at random, given the (n, arms) probabilities of observing it."""
    n = len(cross_fit.y)
    factual = observation_probability[np.arange(n), cross_fit.treatment.astype(int)]
    y = np.where(np.random.default_rng(seed).random(n) < factual, cross_fit.y, np.nan)
    return replace(cross_fit, y=y, observation_probability=observation_probability)


def make_causal_data(x, y, arm, **columns):
    """Wrap the arrays of a two-arm study, without the validation of a fit."""
    encoder = CovariateEncoder().fit(x)
    return CausalData(
        x=encoder.transform(x),
        y=y,
        arm=arm.astype(np.int8),
        row_indices=np.arange(len(y)),
        input_row_count=len(y),
        outcome_type=OutcomeType.from_values(y),
        treatment_type=TreatmentType((0, 1)),
        encoder=encoder,
        **columns,
    )
