"""The name and the definition of each population's estimand."""

from typing import NamedTuple


class Estimand(NamedTuple):
    """An estimand's abbreviation and name, and what it measures, as a noun phrase."""

    abbreviation: str
    name: str
    definition: str

    def __str__(self) -> str:
        return f"{self.name} ({self.abbreviation})"


ESTIMANDS = {
    "all": Estimand(
        "ATE",
        "average treatment effect",
        "the difference in the mean outcome between giving everyone the treatment and giving "
        "everyone the control",
    ),
    "treated": Estimand(
        "ATT",
        "average treatment effect on the treated",
        "what the treatment did, on average, for those who had it",
    ),
    "control": Estimand(
        "ATC",
        "average treatment effect on the controls",
        "what the treatment would have done, on average, for those who had the control",
    ),
    "overlap": Estimand(
        "ATO",
        "average treatment effect in the overlap population",
        "the average effect among those who could well have been in either arm",
    ),
}
