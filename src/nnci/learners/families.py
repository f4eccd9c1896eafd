"""The model families for each type of outcome: Gaussian, logistic, log-linear and two-part."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnci._statistics import Floats
from nnci.inputs.variable_types import OutcomeType


class OutcomeFamily(NamedTuple):
    """The standardised outcome is ``offset`` plus ``scale`` times the product of the links' means.

    With two links, those are the probability of exceeding ``offset``, and the mean if it does.
    """

    links: tuple[str, ...]
    offset: float = 0.0
    scale: float = 1.0

    def split_response(self, y: Floats) -> list[tuple[str, Floats, Any]]:
        """Return each link, with its response and the mask of the rows that it is fitted to."""
        response, all_rows = (y - self.offset) / self.scale, np.ones(len(y), bool)
        if len(self.links) == 1:
            return [(self.links[0], response, all_rows)]
        return [("logit", np.sign(response), all_rows), ("log", response, response > 0)]


GAUSSIAN = OutcomeFamily(("identity",))


def select_families(
    outcome_type: OutcomeType | None, standardize: Callable[[float], float], allow_two_part: bool
) -> tuple[OutcomeFamily, ...]:
    """Return the families to stack, the most likely first.

    They are fitted by quasi-likelihood, so an outcome keeps its link after an offset, such as a
    stratum's effect, is subtracted from it.
    """
    if outcome_type is None or outcome_type.kind == "continuous":
        return (GAUSSIAN,)
    if outcome_type.is_binary:
        low, high = standardize(outcome_type.minimum), standardize(outcome_type.maximum)
        return (OutcomeFamily(("logit",), low, high - low),)
    is_two_part = outcome_type.kind == "semicontinuous" and allow_two_part
    return OutcomeFamily(("logit", "log") if is_two_part else ("log",), standardize(0)), GAUSSIAN
