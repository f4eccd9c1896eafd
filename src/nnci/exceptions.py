"""The errors and warnings that nnci raises, so that callers can catch or filter them by class.

Every error about the data or the arguments is also a ``ValueError``, and every warning is also a
``UserWarning``.
"""


class NNCIError(Exception):
    """The base class of nnci's errors."""


class InputError(NNCIError, ValueError):
    """An argument or a column has an invalid type, shape or value."""


class FileFormatError(InputError):
    """A file is truncated, damaged, or not in the format that its name or options declare."""


class SizeLimitError(InputError):
    """A table or a file exceeds a documented size limit."""


class MissingValuesError(InputError):
    """A column that needs a value in every row has missing values."""


class LeakageError(InputError):
    """A covariate restates the outcome or the treatment."""


class AmbiguousDataError(InputError):
    """The data allow two interpretations whose estimates differ, and neither was declared.

    Attributes
    ----------
    column : str or None
        The name of the ambiguous column, or None if the ambiguity concerns whole rows.
    """

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


class DuplicateRowsError(AmbiguousDataError):
    """Identical rows may be duplicates or distinct units. ``duplicates=`` declares which."""


class MissingValueCodeError(AmbiguousDataError):
    """A value may be a measurement or a missing-value code. ``na_values=`` declares which."""


class SeparatingCovariateError(AmbiguousDataError, LeakageError):
    """A covariate may be a baseline or derived from the outcome. See ``pretreatment=``."""


class NotEstimableError(NNCIError, ValueError):
    """The data can't support the estimate: too few rows, clusters or events, or no variation."""


class OverlapError(NotEstimableError):
    """Positivity is violated: too much of the population has no counterpart in the other arm.

    Attributes
    ----------
    estimable : tuple of str
        The populations whose average effect can be estimated instead.
    """

    def __init__(self, message: str, estimable: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.estimable = estimable


class NNCIWarning(UserWarning):
    """The base class of nnci's warnings."""


class DataWarning(NNCIWarning):
    """A column or a row has a property that deserves a check."""


class FileWarning(NNCIWarning):
    """A file was read or written, with a consequence that deserves a check."""


class DuplicateRowsWarning(DataWarning):
    """The table has identical rows, and the message says how they were counted."""


class CategoryCodeWarning(DataWarning):
    """A numeric covariate was adjusted for as a categorical one."""


class InformativeMissingnessWarning(DataWarning):
    """A covariate's missingness depends on the arm or on the outcome."""


class InfluentialObservationWarning(DataWarning):
    """A few rows contribute more to the estimate's variance than all the others together."""


class RandomizationWarning(DataWarning):
    """The data contradict the declared propensity."""


class CovariateShiftWarning(DataWarning):
    """New rows have values or categories outside those of the training rows."""


class MatchingWarning(NNCIWarning):
    """A matched design has poor balance, unmatched rows or another weakness."""
