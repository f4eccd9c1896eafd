"""Generated studies with known benefits, for policies.

The search's two constants were chosen on ``TUNED``. ``UNSEEN`` was written at the same time, and
first run after they were fixed.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

TUNED = {
    "line": lambda x: [0.4 * x[1] + 0.4 * x[2]],
    "corner": lambda x: [1.0 * ((x[1] > 0) & (x[2] > -0.3)) - 0.3],
    "few harmed": lambda x: [0.5 - 1.3 * ((x[1] > 0.4) & (x[3] < 0))],
    "weak": lambda x: [0.05 + 0.15 * x[1]],
    "product": lambda x: [0.5 * x[1] * x[2]],
}
UNSEEN = {
    # The shape of Athey and Wager's second design.
    "hinges": lambda x: [(np.maximum(x[1], 0) + np.maximum(x[2], 0) - 1) / 2],
    "band": lambda x: [0.6 - 0.7 * np.abs(x[4])],
    "one step": lambda x: [0.7 * (x[0] > 0.5) - 0.3],
    "wave": lambda x: [0.5 * np.sin(2 * x[1]) + 0.2 * x[5]],
    "checker": lambda x: [0.4 * np.sign(x[2] - 0.2) * np.sign(x[6])],
    "three arms": lambda x: [0.4 * x[1], 0.6 * (x[2] > 0) - 0.2 * x[1] - 0.2],
}
DESIGNS = TUNED | UNSEEN


class Study(NamedTuple):
    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray
    benefits: np.ndarray
    control_outcome: np.ndarray
    propensities: np.ndarray

    def compute_scores(self):
        """Return the AIPW scores under the true nuisance functions."""
        is_assigned = self.arm[:, None] == np.arange(self.benefits.shape[1])
        residuals = self.y[:, None] - self.control_outcome[:, None] - self.benefits
        return self.benefits + is_assigned * residuals / self.propensities


def draw_study(name, n, seed):
    """Draw ten normal covariates, two of them confounders, and noise of SD 1."""
    rng = np.random.default_rng([seed, n])
    x = rng.normal(size=(n, 10))
    benefits = np.column_stack([np.zeros(n), *DESIGNS[name](x.T)])
    logit = 0.6 * x[:, 0] - 0.3 * x[:, 2]
    propensities = softmax(np.outer(logit, np.linspace(0, 1, benefits.shape[1])), axis=1)
    arm = (rng.random(n)[:, None] > propensities.cumsum(axis=1)).sum(axis=1)
    control_outcome = x[:, 0] + 0.5 * np.maximum(x[:, 2], 0) + 0.3 * x[:, 3] * x[:, 4]
    y = control_outcome + benefits[np.arange(n), arm] + rng.normal(size=n)
    return Study(x, arm, y, benefits, control_outcome, propensities)
