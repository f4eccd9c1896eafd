"""Parse ``na_values``, and reject undeclared missing-value codes that change the estimate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nnci._statistics import Floats
from nnci.exceptions import InputError, MissingValueCodeError
from nnci.inputs.additive_regression import LeastSquares, build_basis, encode_arms, subsample_rows
from nnci.inputs.columns import format_items, format_label
from nnci.inputs.effect_regression import EffectRegression, Sample
from nnci.inputs.encoder import CovariateEncoder
from nnci.inputs.scaling import compute_column_scale, compute_moments
from nnci.inputs.sentinels import find_suspected_codes, match_codes

_OUTCOME_KEY = "y"
# Two readings agree if their estimates differ by less than this many standard errors.
_MAX_OUTCOME_SHIFT, _MAX_COVARIATE_SHIFT = 0.2, 0.4
_MAX_STD_ERROR_RATIO = 1.05
_MAX_SCALE_INFLATION = 2  # Beyond this, a matching distance largely ignores the column.
_MAX_STANDARDIZED_DIFFERENCE = 0.2
_IMBALANCE_P_VALUE = 1e-3


@dataclass(frozen=True)
class MissingValueCodes:
    """The parsed ``na_values`` argument.

    Attributes
    ----------
    covariates : dict of str to tuple of float
        The declared codes of each covariate that has a declaration.
    outcome : tuple of float
        The declared codes of the outcome.
    declared_covariates : frozenset of str
        The covariates whose other values are declared real, and so are not checked.
    is_outcome_declared : bool
        Whether the outcome's other values are declared real.
    outcome_name : str or None
        The outcome's key in ``na_values``, or None if it is not known yet.
    """

    covariates: dict[str, tuple[float, ...]] = field(default_factory=dict)
    outcome: tuple[float, ...] = ()
    declared_covariates: frozenset[str] = frozenset()
    is_outcome_declared: bool = False
    outcome_name: str | None = None

    @classmethod
    def from_declaration(
        cls, na_values: Any, covariate_names: Sequence[str], outcome_name: str | None
    ) -> Self:
        """Parse ``na_values``.

        Parameters
        ----------
        na_values : None, float, list of float, or mapping of str to those
            The codes of every column, or of each named column. An empty list declares that the
            values are real. The outcome's key is its name, or "y".
        covariate_names : sequence of str
            The names of the covariates.
        outcome_name : str or None
            The outcome's name, or "" if it has none. None means that the outcome comes later: one
            unknown key is then accepted as its name, for `bind_outcome` to check.

        Returns
        -------
        MissingValueCodes

        Raises
        ------
        InputError
            If a key is not a column, or a code is not a finite number.
        """
        name = None if outcome_name is None else outcome_name or _OUTCOME_KEY
        if na_values is None:
            return cls(outcome_name=name)
        if not isinstance(na_values, Mapping):
            codes = _parse_codes(na_values)
            declared = frozenset(() if codes else covariate_names)
            return cls(dict.fromkeys(covariate_names, codes), codes, declared, not codes, name)
        by_column = {str(key): _parse_codes(codes) for key, codes in na_values.items()}
        covariates = {key: codes for key, codes in by_column.items() if key in covariate_names}
        other_keys = [key for key in by_column if key not in covariates]
        if name is None and other_keys:
            name = other_keys[-1]
        if unknown := [key for key in other_keys if key not in (name, _OUTCOME_KEY)]:
            raise _make_unknown_column_error(unknown, [name, *covariate_names])
        outcome_keys = [key for key in by_column if key == name or key in other_keys]
        outcome = tuple(code for key in outcome_keys for code in by_column[key])
        return cls(covariates, outcome, frozenset(covariates), bool(outcome_keys), name)

    def bind_outcome(self, outcome_name: str) -> Self:
        """Return a copy for the outcome `outcome_name`, which must match a declared outcome key."""
        if self.outcome_name not in (None, _OUTCOME_KEY, outcome_name):
            raise _make_unknown_column_error([self.outcome_name], [outcome_name or _OUTCOME_KEY])
        return replace(self, outcome_name=outcome_name or _OUTCOME_KEY)

    def mask_outcome(self, outcome: Floats) -> Floats:
        """Return `outcome` with NaN for its declared codes."""
        return np.where(match_codes(outcome, self.outcome), np.nan, outcome)


class _Suspect(NamedTuple):
    """A column with suspected codes. `values` has NaN where the column is already missing."""

    name: str
    values: Floats
    codes: list[float]
    is_code: NDArray[np.bool_]


def check_missing_codes(
    x: Floats,
    encoder: CovariateEncoder,
    arm: NDArray[np.integer],
    outcome: Floats | None,
    codes: MissingValueCodes,
    *,
    weights: Floats | None = None,
    groups: NDArray[np.integer] | None = None,
    frequency: Floats | None = None,
    is_randomized: bool = False,
    is_matching: bool = False,
) -> None:
    """Raise an error if an undeclared value looks like a missing-value code and matters.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_encoded)
        The encoded covariates.
    encoder : CovariateEncoder
        Their encoder.
    arm : ndarray of int, shape (n_rows,)
        Each row's arm index.
    outcome : ndarray of shape (n_rows,) or None
        The outcome, with NaN where it is missing. Without one, a code matters if it would keep a
        matching distance from balancing its column.
    codes : MissingValueCodes
        The user's declarations.
    weights, frequency : ndarray of shape (n_rows,), optional
        The sample weights times the frequencies, and the frequencies.
    groups : ndarray of int, shape (n_rows,), optional
        Non-negative cluster indices.
    is_randomized : bool, default False
        Whether the propensity is known, so that no covariate is needed to remove confounding.
    is_matching : bool, default False
        Whether the estimator is a matched one, which can't adjust for a column whose scale the
        codes inflate. It is implied if `outcome` is None.

    Raises
    ------
    MissingValueCodeError
        If the estimate depends on whether the value is real or missing.
    """
    frequency = np.ones(len(x)) if frequency is None else np.asarray(frequency, dtype=np.float64)
    weights = frequency if weights is None else weights
    y = np.zeros(len(x)) if outcome is None else outcome
    sample, is_used = Sample(arm, y, weights, frequency, groups), (weights > 0) & ~np.isnan(y)
    if len(np.unique(arm[is_used])) < 2:
        return
    suspects = {}
    for index in np.flatnonzero(encoder.continuous_mask).tolist():
        source_index = encoder.source_indices[index]
        if (name := encoder.source_names[source_index]) not in codes.declared_covariates:
            is_observed = is_used & ~encoder.get_missing_mask(x, source_index)
            if suspect := _find_suspect(name, x[:, index], is_observed, frequency):
                suspects[index] = suspect
    if outcome is None:
        _check_matching_design(suspects, x, encoder, sample, is_used)
        return
    outcome_name = codes.outcome_name or _OUTCOME_KEY
    if not codes.is_outcome_declared and (
        suspect := _find_suspect(outcome_name, outcome, is_used, frequency)
    ):
        _check_outcome(suspect, x, encoder, sample, is_used)
    if suspects:
        _check_covariates(suspects, x, encoder, sample, is_used, is_randomized, is_matching)


def _parse_codes(declaration: Any) -> tuple[float, ...]:
    is_list = isinstance(declaration, Iterable) and not isinstance(declaration, str | bytes)
    message = (
        "na_values must be a list of finite numbers, or map column names to such lists, but it "
        f"has {declaration!r}."
    )
    try:
        codes = tuple(float(code) for code in (declaration if is_list else [declaration]))
    except TypeError, ValueError:
        raise InputError(message) from None
    if isinstance(declaration, bool) or not np.isfinite(codes).all():
        raise InputError(message)
    return codes


def _make_unknown_column_error(keys: Iterable[object], columns: Iterable[object]) -> InputError:
    return InputError(
        f"na_values (--na-values on the command line) names {format_items(keys)}, which is "
        f"neither the outcome nor a covariate. The columns are {format_items(columns, 12)}."
    )


def _find_suspect(
    name: str, values: Floats, is_observed: NDArray[np.bool_], frequency: Floats
) -> _Suspect | None:
    if not (codes := find_suspected_codes(values[is_observed], frequency[is_observed])):
        return None
    values = np.where(is_observed, values, np.nan)
    return _Suspect(name, values, codes, np.isin(values, codes))


def _check_outcome(
    suspect: _Suspect,
    x: Floats,
    encoder: CovariateEncoder,
    sample: Sample,
    is_used: NDArray[np.bool_],
) -> None:
    """Compare the estimates with and without the rows whose outcome is a suspected code."""
    indices = np.flatnonzero(is_used)
    # A subsample could lack a rare code, so a large table uses every row and no covariates.
    is_large = len(subsample_rows(is_used, encoder)) < len(indices)
    basis = np.ones((len(indices), 1)) if is_large else build_basis(x[indices], encoder).matrix
    is_valid = ~suspect.is_code[indices]
    as_real = EffectRegression(sample.take_rows(indices), basis)
    as_missing = EffectRegression(sample.take_rows(indices[is_valid]), basis[is_valid])
    if as_missing.arm_count < as_real.arm_count:
        raise _make_code_error("The outcome", suspect, sample, "An arm has no other outcome.")
    shifts = np.abs(as_real.effects - as_missing.effects)
    excess = np.maximum(
        shifts - _MAX_OUTCOME_SHIFT * as_missing.std_errors,
        as_real.std_errors - _MAX_STD_ERROR_RATIO * as_missing.std_errors,
    )
    if excess[worst := excess.argmax()] > 0:
        evidence = (
            f"A preliminary regression estimates an effect of {as_real.effects[worst]:.3g} "
            f"(standard error {as_real.std_errors[worst]:.2g}) with those rows, and "
            f"{as_missing.effects[worst]:.3g} ({as_missing.std_errors[worst]:.2g}) without them."
        )
        raise _make_code_error("The outcome", suspect, sample, evidence)


def _check_covariates(
    suspects: dict[int, _Suspect],
    x: Floats,
    encoder: CovariateEncoder,
    sample: Sample,
    is_used: NDArray[np.bool_],
    is_randomized: bool,
    is_matching: bool,
) -> None:
    """Estimate the bias that the suspected codes leave if they are missing values."""
    indices = subsample_rows(is_used, encoder)
    code_masks = {index: suspect.is_code[indices] for index, suspect in suspects.items()}
    basis = build_basis(x[indices], encoder, code_masks)
    regression = EffectRegression(sample.take_rows(indices), basis.matrix)
    std_errors = regression.std_errors * np.sqrt(len(indices) / is_used.sum())
    effect_weights = regression.sample.weights * (regression.leverage * regression.arms).sum(axis=1)
    biases = np.zeros((len(suspects), regression.arm_count))
    for bias, (index, is_code) in zip(biases, code_masks.items(), strict=True):
        terms = np.flatnonzero(basis.encoded_index == index)
        # The coded rows' weight in the estimate, which is zero if they are all in one arm.
        fraction = effect_weights @ is_code / regression.arm_count
        if not len(terms) or not 0 < fraction < 1:
            continue
        if is_randomized:
            # Only missingness that the treatment caused can bias a trial. Its indicator is the
            # term before the column's spline.
            bias[:] = -regression.compute_omission_bias(terms[:1] - 1)
        elif (row_bias := regression.compute_omission_bias(terms) / (1 - fraction)).any():
            # The coded rows keep the confounding that the column removes from the other rows.
            bias[:] = fraction * row_bias * regression.compute_bias_probability(is_code, row_bias)
            if is_matching and _inflates_scale(suspects[index], sample):
                bias += (1 - fraction) * row_bias
    excess = np.abs(biases.sum(axis=0)) - _MAX_COVARIATE_SHIFT * std_errors
    if excess.size and excess[worst := excess.argmax()] > 0:
        total_bias = biases[:, worst].sum()
        order = np.argsort(-biases[:, worst] * total_bias)
        ranked = [list(suspects.values())[i] for i in order if biases[i, worst] * total_bias > 0]
        evidence = (
            "A preliminary regression finds that reading such a code as a number "
            f"would bias the effect by {total_bias:.3g}, whose standard error is "
            f"{std_errors[worst]:.2g}."
        )
        if len(ranked) > 1:
            evidence += (
                f" That includes similar values in {format_items(s.name for s in ranked[1:])}."
            )
        raise _make_code_error("Covariate", ranked[0], sample, evidence)


def _inflates_scale(suspect: _Suspect, sample: Sample) -> bool:
    """Return whether the codes make a matching distance insensitive to the other values."""
    is_observed = ~np.isnan(suspect.values)
    with_codes, without_codes = (
        compute_column_scale(suspect.values[mask], sample.weights[mask]).scale
        for mask in (is_observed, is_observed & ~suspect.is_code)
    )
    return with_codes > _MAX_SCALE_INFLATION * without_codes


def _check_matching_design(
    suspects: dict[int, _Suspect],
    x: Floats,
    encoder: CovariateEncoder,
    sample: Sample,
    is_used: NDArray[np.bool_],
) -> None:
    """Raise if codes inflate the scale of a column that predicts the arm, given the others."""
    suspects = {j: suspect for j, suspect in suspects.items() if _inflates_scale(suspect, sample)}
    if not suspects:
        return
    from scipy.special import chdtrc  # Imported on demand, to keep the start-up short.

    indices = subsample_rows(is_used, encoder)
    code_masks = {index: suspect.is_code[indices] for index, suspect in suspects.items()}
    basis, weights = build_basis(x[indices], encoder, code_masks), sample.weights[indices]
    solver = LeastSquares(basis.matrix, weights)
    is_treated = encode_arms(sample.arm[indices])[:, 0]
    coefficients = solver.compute_coefficients(is_treated)
    arm_variance = compute_moments(is_treated, weights)[1] ** 2
    for index, suspect in suspects.items():
        if not len(terms := np.flatnonzero(basis.encoded_index == index)):
            continue
        block = solver.inverse_gram[np.ix_(terms, terms)]
        explained = coefficients[terms] @ np.linalg.solve(block, coefficients[terms])
        p_value = chdtrc(len(terms), explained / arm_variance)
        # For a linear term, this is the standardized mean difference of the column's residuals.
        difference = np.sqrt(np.maximum(explained, 0) / weights.sum()) / arm_variance
        if p_value < _IMBALANCE_P_VALUE and difference > _MAX_STANDARDIZED_DIFFERENCE:
            evidence = (
                "It dominates the column's scale, so matching would not balance the other values, "
                f"whose adjusted standardized mean difference is {difference:.2f}."
            )
            raise _make_code_error("Covariate", suspect, sample, evidence)


def _make_code_error(
    role: str, suspect: _Suspect, sample: Sample, evidence: str
) -> MissingValueCodeError:
    name, is_observed = suspect.name, ~np.isnan(suspect.values)
    others = suspect.values[is_observed & ~suspect.is_code]
    labels = [format_label(float(f"{code:.7g}") if code % 1 else code) for code in suspect.codes]
    code_rows, total_rows = sample.frequency @ suspect.is_code, sample.frequency @ is_observed
    return MissingValueCodeError(
        f"{role} {name!r} has the value {' or '.join(labels)} in {code_rows:,.0f} of "
        f"{total_rows:,.0f} rows, which looks like a missing-value code: its other values range "
        f"from {others.min():g} to {others.max():g}. {evidence} If it means missing, pass "
        f"na_values={{{name!r}: [{', '.join(labels)}]}} (--na-values {name}={','.join(labels)} on "
        f"the command line). If it is a real value, pass na_values={{{name!r}: []}} "
        f"(--na-values {name}=).",
        column=name,
    )
