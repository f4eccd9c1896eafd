"""The validated settings of a matched design."""

import math
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from nnci._checks import validate_integer
from nnci.exceptions import InputError
from nnci.inference.populations import check_population
from nnci.neighbors.checks import resolve_metric_power
from nnci.neighbors.runtime import resolve_thread_count

_DISTANCES = ("mahalanobis", "standardized", "propensity")
_ORDERS = ("largest", "smallest", "data")
_FOCAL_ARMS = {"treated": (1,), "control": (0,), "all": (0, 1)}
_ALTERNATIVE_SPELLINGS = {"standardised": "standardized"}


@dataclass(frozen=True)
class Settings:
    """The arguments of `nnci.match` with these names. `p` is the metric's Minkowski power."""

    k: int
    distance: str
    p: float
    population: str
    caliper: float | None
    replace: bool
    order: str | None
    drop_unmatched: bool
    n_threads: int | None

    @classmethod
    def from_arguments(cls, *, metric: str, has_propensity: bool, **arguments: Any) -> Self:
        """Validate and normalize the arguments of `nnci.match`, or raise `InputError`."""
        distance = validate_choice(arguments["distance"], "distance", _DISTANCES)
        with suppress(ValueError):  # Its message lists "overlap", which matching doesn't support.
            arguments["population"] = check_population(arguments["population"])
        population = validate_choice(arguments["population"], "population", tuple(_FOCAL_ARMS))
        p = resolve_metric_power(metric, arguments["p"])
        caliper, order = _validate_caliper(arguments["caliper"]), arguments["order"]
        replace = validate_boolean(arguments["replace"], "replace")
        drop_unmatched = validate_boolean(arguments["drop_unmatched"], "drop_unmatched")
        if p != 2 and distance != "standardized":
            raise InputError(
                f"metric={metric!r} with p={p:g} needs distance='standardized' (--distance "
                f"standardized), not {distance!r}."
            )
        if has_propensity and distance != "propensity":
            raise InputError(
                "propensity is used only with distance='propensity' (--distance propensity), not "
                f"{distance!r}."
            )
        if replace and order is not None:
            raise InputError(f"order={order!r} applies only with replace=False (--no-replace).")
        if not replace and population == "all":
            raise InputError(
                "population='all' needs replace=True (--replace), because every row is both "
                "matched and a match. Otherwise use population='treated' or 'control'."
            )
        resolve_thread_count(arguments["n_threads"])
        return cls(
            k=validate_integer(arguments["k"], "k"),
            distance=distance,
            p=p,
            population=population,
            caliper=caliper,
            replace=replace,
            order=None if replace else validate_choice(order or "largest", "order", _ORDERS),
            drop_unmatched=drop_unmatched or caliper is not None,
            n_threads=arguments["n_threads"],
        )

    @property
    def focal_arms(self) -> tuple[int, ...]:
        """The indices of the arms in the target population."""
        return _FOCAL_ARMS[self.population]

    @property
    def max_distance(self) -> float:
        """The caliper, or infinity if there is none."""
        return math.inf if self.caliper is None else self.caliper


def validate_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """Return `value` in lower case, after checking that it is one of `choices`."""
    choice = str(value).lower()
    if (choice := _ALTERNATIVE_SPELLINGS.get(choice, choice)) not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return choice


def validate_boolean(value: Any, name: str) -> bool:
    """Return `value` as a bool, after checking that it equals True or False."""
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _validate_caliper(caliper: Any) -> float | None:
    if caliper is None:
        return None
    if isinstance(caliper, bool) or not isinstance(caliper, Real) or not float(caliper) >= 0:
        raise InputError(f"caliper must be one non-negative number, not {caliper!r}.")
    return float(caliper)
