"""Refit a model to a table that DoWhy has resampled or perturbed.

Input validation would misread such a table. Rows that were drawn repeatedly resemble duplicates,
and noise hides real duplicates, missing-value codes and category codes. A simulated table therefore
inherits the interpretation of the table from which it was derived.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from nnci.exceptions import InputError
from nnci.inputs.missing_codes import MissingValueCodes
from nnci.inputs.sentinels import match_codes
from nnci.integrations.arms import Indices


def hash_indexed_rows(table: pd.DataFrame) -> pd.Index:
    """Return a hash of each row's index label and values."""
    return pd.Index(pd.util.hash_pandas_object(table).to_numpy())


@dataclass(frozen=True)
class SourceTable:
    """The rows of a fit, and how the fit interpreted them.

    Attributes
    ----------
    row_keys : pandas.Index
        The hash of each row's index label, outcome and treatment.
    duplicate_mask : ndarray of bool, shape (n,)
        True for the rows that the fit dropped as duplicates.
    codes : MissingValueCodes
        The declared missing-value codes.
    category_names : list of str
        The numeric covariates that the fit encoded as categorical.
    coded_columns : pandas.DataFrame
        The numeric covariates that hold category codes or missing-value codes, with the table's
        index.
    """

    row_keys: pd.Index
    duplicate_mask: NDArray[np.bool_]
    codes: MissingValueCodes
    category_names: list[str]
    coded_columns: pd.DataFrame

    @classmethod
    def from_fit(cls, model: Any, X: pd.DataFrame, y: pd.Series, treatment: pd.Series) -> Self:
        """Record the table to which ``model`` was fitted."""
        data = model.fitted_.data
        names, category_names = data.encoder.source_names, data.encoder.inferred_categories
        codes = MissingValueCodes.from_declaration(model.na_values, names, data.outcome_name)
        duplicate_mask = np.zeros(len(X), bool)
        if data.first_occurrence is not None:
            duplicate_mask[data.row_indices] = data.first_occurrence >= 0
        is_coded = [name in category_names or bool(codes.covariates.get(name)) for name in names]
        coded_columns = X.loc[:, is_coded].select_dtypes("number")
        row_keys = _hash_responses(y, treatment)
        return cls(row_keys, duplicate_mask, codes, category_names, coded_columns)

    def is_resample(self, y: pd.Series, treatment: pd.Series) -> bool:
        """Return whether every row is one of this table's, and some row occurs more often."""
        is_source_row = _hash_responses(y, treatment).isin(self.row_keys)
        return bool(is_source_row.all()) and self._has_extra_repeats(y.index)

    def restore_codes(self, X: pd.DataFrame, y: pd.Series, treatment: pd.Series) -> pd.DataFrame:
        """Return ``X`` with its category codes declared, and any noise removed from all codes."""
        X, columns = X.copy(), self.coded_columns.columns.intersection(X.columns)
        if self._has_extra_repeats(y.index):
            source = self.coded_columns.iloc[self._locate_rows(y, treatment)]
            for name in columns:
                values = source[name].to_numpy(float, na_value=np.nan)
                is_code = match_codes(values, self.codes.covariates.get(name, ()))
                X[name] = X[name].mask(is_code | (name in self.category_names), values)
        return X.astype({name: "category" for name in columns if name in self.category_names})

    def fit_simulation(
        self, model: Any, X: pd.DataFrame, y: pd.Series, treatment: pd.Series
    ) -> Any:
        """Fit a clone of ``model`` to a simulated table, whose ``X`` is from ``restore_codes``.

        A row that was drawn several times is fitted once, weighted by its count. Its repeats would
        otherwise put the same outcome in the training folds and the held-out fold.
        """
        names = list(map(str, X.columns))
        na_values = {name: self.codes.covariates.get(name, ()) for name in names}
        # A refuter may have renamed the outcome.
        na_values["y" if y.name is None else str(y.name)] = self.codes.outcome
        model = clone(model).set_params(duplicates="keep", na_values=na_values, pretreatment=names)
        weights = {}
        if self.duplicate_mask.any() or self._has_extra_repeats(y.index):
            rows = self._locate_rows(y, treatment)
            is_counted = ~pd.Index(rows).duplicated() & ~self.duplicate_mask[rows]
            # A frequency of 0, unlike a weight of 0, also excludes a row from input validation.
            weights = {"frequency": 1 * is_counted, "sample_weight": np.bincount(rows)[rows]}
        return model.fit(X, y, treatment=treatment, **weights)

    def _has_extra_repeats(self, index: pd.Index) -> bool:
        """Return whether ``index`` has only this table's labels, and some label more often."""
        counts = index.value_counts(dropna=False)
        source_counts = self.coded_columns.index.value_counts(dropna=False).reindex(counts.index)
        return bool(source_counts.notna().all() and (counts > source_counts).any())

    def _locate_rows(self, y: pd.Series, treatment: pd.Series) -> Indices:
        """Return the index in this table of each row of a simulated table."""
        source_keys, keys = self.coded_columns.index, y.index
        if not source_keys.is_unique:
            source_keys, keys = self.row_keys, _hash_responses(y, treatment)
        if not source_keys.is_unique or ((rows := source_keys.get_indexer(keys)) < 0).any():
            raise InputError(
                "DoWhy's simulations identify rows by the index of data, which must be unique and "
                "must be that of the fitted table. Use data.reset_index(drop=True), and refit."
            )
        return rows


def _hash_responses(y: pd.Series, treatment: pd.Series) -> pd.Index:
    return hash_indexed_rows(y.to_frame("outcome").assign(treatment=treatment.array))
