"""The populations that an effect can be averaged over, and the score of each."""

from nnci.exceptions import InputError
from nnci.inference.comparison import Comparison
from nnci.inference.solver import ScoreSolution
from nnci.scores import AIPWScore, PartiallyLinearScore

POPULATIONS = ("all", "treated", "control", "overlap")
_ESTIMANDS = ("ate", "att", "atc", "ato")


def check_population(population: str) -> str:
    """Return the name in ``POPULATIONS`` for a population or an estimand such as "att"."""
    names = dict(zip(POPULATIONS + _ESTIMANDS, 2 * POPULATIONS, strict=True))
    if (name := names.get(str(population).lower())) is None:
        choices = ", ".join(map(repr, names))
        raise InputError(f"population must be one of {choices}, not {population!r}.")
    return name


def solve_effect(comparison: Comparison, population: str) -> ScoreSolution:
    """Solve the score of the population's average effect, without checks or corrections."""
    score = PartiallyLinearScore() if population == "overlap" else AIPWScore(population)
    elements = score.compute_elements(comparison, comparison.predictions)
    return ScoreSolution(elements, comparison.units, population)
