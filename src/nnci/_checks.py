"""Validation of integer parameters."""

from numbers import Integral

from nnci.exceptions import InputError


def validate_integer(value: object, name: str, minimum: int = 1, maximum: int | None = None) -> int:
    """Return ``value`` as an int, or raise an ``InputError`` that names the parameter's range."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        integer = int(value)
        if integer >= minimum and (maximum is None or integer <= maximum):
            return integer
    bounds = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")
