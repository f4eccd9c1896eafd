"""Validation of a matched design: covariates and two arms, with the outcome supplied later."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError, MissingValuesError, SizeLimitError
from nnci.inputs.arguments import (
    AlignedInputs,
    align_column,
    describe_argument,
    get_column_name,
    validate_outcome,
)
from nnci.inputs.arms import NO_ARM, Label
from nnci.inputs.category_codes import encode_covariates
from nnci.inputs.columns import format_items, read_numbers
from nnci.inputs.duplicates import (
    find_repeated_units,
    resolve_duplicates,
    validate_duplicates_option,
)
from nnci.inputs.encoder import MAX_INDICATORS, CovariateEncoder
from nnci.inputs.leakage import check_leakage
from nnci.inputs.missing_codes import MissingValueCodes, check_missing_codes
from nnci.inputs.propensity import check_probabilities

MAX_CELLS = 100_000_000  # Matching holds about five copies of the table, so this takes 4 GB.


@dataclass(frozen=True)
class DesignData:
    """The validated and encoded rows of a matched design.

    Attributes
    ----------
    x : ndarray of shape (n_rows, n_columns)
        The encoded covariates.
    arm : ndarray of int8, shape (n_rows,)
        0 for control and 1 for treated.
    arms : tuple
        The user's labels of those two arms.
    encoder : CovariateEncoder
        The encoder of `x`.
    exact : tuple of int
        The indices of the input columns on which matched rows must be equal.
    propensity : ndarray of shape (n_rows,) or None
        The propensity scores, if the user supplied them.
    treatment_name : str
        The name of the treatment column.
    index : pandas.Index or None
        The index of the input rows.
    missing_codes : MissingValueCodes
        The declared missing-value codes.
    duplicates : {"auto", "keep", "drop"}
        The declared treatment of identical rows.
    pretreatment : tuple of str
        The covariates that were declared to precede the treatment.
    ids : ndarray of int64, shape (n_rows,), or None
        Codes of the row identifiers. They stay in input order when the other arrays are sorted.
    """

    x: Floats
    arm: NDArray[np.int8]
    arms: tuple[Label, ...]
    encoder: CovariateEncoder
    exact: tuple[int, ...]
    propensity: Floats | None
    treatment_name: str
    index: Any = field(repr=False)
    missing_codes: MissingValueCodes
    duplicates: str = "auto"
    pretreatment: tuple[str, ...] = ()
    ids: NDArray[np.int64] | None = None

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        return len(self.arms)

    @property
    def covariates(self) -> Floats:
        """The columns of `x`, without the high-cardinality codes that only define strata."""
        coded = self.encoder.category_code_mask
        return self.x[:, ~coded] if coded.any() else self.x

    def outcome(self, y: Any, rows: NDArray[np.intp]) -> Floats:
        """Validate the outcome, and return it in the order of `x`.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            The outcomes, in input order.
        rows : ndarray of int, shape (n_rows,)
            The input index of each row of `x`.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN where the outcome is missing or is a declared missing-value code.

        Raises
        ------
        InputError
            If `y` is invalid or has an undeclared missing-value code, or a covariate restates it.
        """
        column = align_column(y, "y", len(self.x), self.index)
        codes = self.missing_codes.bind_outcome(get_column_name(column))
        outcome = codes.mask_outcome(validate_outcome(column))[rows]
        check_missing_codes(self.x, self.encoder, self.arm, outcome, codes, is_matching=True)
        check_leakage(
            self.x,
            self.encoder,
            outcome,
            self.arm,
            outcome=describe_argument(column, "y"),
            treatment=None,
            pretreatment=self.pretreatment,
        )
        return outcome

    def find_duplicates(self, outcome: Floats, rows: NDArray[np.intp]) -> NDArray[np.intp] | None:
        """Apply `resolve_duplicates` to these rows, given the validated `outcome` and `rows`."""
        return resolve_duplicates(
            self.x,
            outcome,
            self.arm,
            duplicates=self.duplicates,
            source=self.encoder.source_indices,
            ids=None if self.ids is None else self.ids[rows],
        )


def check_design(
    X: Any,
    treatment: Any,
    *,
    treated: Any,
    control: Any,
    exact: Any,
    propensity: Any,
    ids: Any = None,
    duplicates: str = "auto",
    na_values: Any = None,
    pretreatment: Any = None,
) -> DesignData:
    """Validate and encode the arguments of a match.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows, n_columns)
        The covariates.
    treatment : array-like of shape (n_rows,)
        Each row's arm, of two.
    exact : list of str or int, or None
        The columns on which matched rows must be equal.
    propensity : array-like of shape (n_rows,), or None
        The user's propensity scores.
    treated, control, ids, duplicates, na_values, pretreatment
        As in `check_training_data`.

    Returns
    -------
    DesignData

    Raises
    ------
    InputError
        If an argument is invalid, or a covariate can't enter a distance.
    """
    validate_duplicates_option(duplicates)
    inputs = AlignedInputs(X, treatment)
    arm, arms = inputs.read_arms(treated, control, only_two=True)
    if missing_count := np.count_nonzero(arm == NO_ARM):
        raise MissingValuesError(
            f"The {inputs.treatment_description} is missing in {missing_count:,} of {len(arm):,} "
            "rows. Exclude those rows (--drop-missing on the command line)."
        )
    inputs.check_not_covariate(inputs.treatment, "treatment")

    codes = MissingValueCodes.from_declaration(na_values, inputs.covariate_names, None)
    id_codes = inputs.read_ids(ids)
    encoder, x = encode_covariates(
        X,
        arm,
        None,
        codes,
        groups=find_repeated_units(id_codes),
        has_duplicates=duplicates == "drop",
    )
    exact_indices = inputs.find_covariates(exact, "exact")
    pretreatment_indices = inputs.find_covariates(pretreatment, "pretreatment")
    _check_distance_inputs(encoder, exact_indices, len(x))
    check_missing_codes(x, encoder, arm, None, codes)
    check_leakage(x, encoder, None, arm, outcome="", treatment=inputs.treatment_description)
    if propensity is not None:
        column = inputs.align(propensity, "propensity")
        propensity = read_numbers(column, "propensity").astype(np.float64)
        check_probabilities(propensity[:, None])
    return DesignData(
        x=x,
        arm=arm,
        arms=arms,
        encoder=encoder,
        exact=exact_indices,
        propensity=propensity,
        treatment_name=get_column_name(inputs.treatment) or "treatment",
        index=inputs.index,
        missing_codes=codes,
        duplicates=duplicates,
        pretreatment=tuple(inputs.covariate_names[j] for j in pretreatment_indices),
        ids=id_codes,
    )


def check_category_counts(encoder: CovariateEncoder, exempt: tuple[int, ...], remedy: str) -> None:
    """Raise `InputError` if a column outside `exempt` has too many categories for a distance."""
    for j in encoder.source_indices[encoder.category_code_mask]:
        if j not in exempt:
            name = encoder.source_names[j]
            raise InputError(
                f"Covariate {name!r} has {len(encoder.categories[name]):,} categories, and a "
                f"distance can use at most {MAX_INDICATORS}. {remedy}"
            )


def _check_distance_inputs(
    encoder: CovariateEncoder, exact: tuple[int, ...], row_count: int
) -> None:
    """Check that the covariates are complete, and few enough to match on."""
    if encoder.names_with_missing:
        raise MissingValuesError(
            f"The covariates have missing values in {format_items(encoder.names_with_missing)}, "
            "counting any code declared in na_values (--na-values on the command line), and "
            "matching can't use missing values. Impute them, exclude those rows or columns, or use "
            "nnci estimate (a model's fit in Python), which adjusts for them."
        )
    check_category_counts(
        encoder,
        exact,
        "Match on it exactly with exact= (--exact on the command line), merge the rare "
        "categories, or remove it from the covariates.",
    )
    if (cell_count := row_count * len(encoder.names)) > MAX_CELLS:
        raise SizeLimitError(
            f"Encoded, X has {cell_count:,} cells, and the limit for matching is {MAX_CELLS:,}. "
            "Use fewer covariates or categories, or a sample of the larger arm."
        )
