"""The container that every loader and generator returns."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from nnci.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Covariates, outcome and treatment, with the true effects if they are known.

    Parameters
    ----------
    X : pandas.DataFrame of shape (n_rows, n_features)
        The covariates.
    y : array-like of shape (n_rows,)
        The observed outcome.
    treatment : array-like of shape (n_rows,)
        1 for treated and 0 for control.
    true_effect : array-like of shape (n_rows,), optional
        The noise-free effect mu1 - mu0, or y1 - y0 if only that is known. None for a real study.
    realized_effect : array-like of shape (n_rows,), optional
        The difference y1 - y0, including noise. None for a real study.
    name : str, default=""
        A label for reports.

    Raises
    ------
    InputError
        If a vector's length differs from that of `X`, or `treatment` is not 0 or 1.
    """

    X: pd.DataFrame = field(repr=False)
    y: NDArray[np.float64] = field(repr=False)
    treatment: NDArray[np.int64] = field(repr=False)
    true_effect: NDArray[np.float64] | None = field(default=None, repr=False)
    realized_effect: NDArray[np.float64] | None = field(default=None, repr=False)
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "X", pd.DataFrame(self.X).reset_index(drop=True))
        for name, values in self._get_vectors().items():
            vector = np.array(values, dtype=np.float64)
            if vector.shape != (len(self),):
                raise InputError(
                    f"{name} has shape {vector.shape}, but X has {len(self)} rows. "
                    "It must have one value per row."
                )
            if name == "treatment":
                if not np.isin(vector, (0, 1)).all():
                    raise InputError("treatment must be 1 for treated rows and 0 for the others.")
                vector = vector.astype(np.int64)
            object.__setattr__(self, name, vector)

    def __len__(self) -> int:
        return len(self.X)

    def _get_vectors(self) -> dict[str, NDArray]:
        names = ("y", "treatment", "true_effect", "realized_effect")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def take(self, rows: ArrayLike) -> Self:
        """Select a subset of the rows.

        Parameters
        ----------
        rows : array-like of int or bool
            Row indices, or a mask of shape (n_rows,).

        Returns
        -------
        Dataset
            The selected rows.
        """
        rows = np.asarray(rows)
        vectors: dict = {name: values[rows] for name, values in self._get_vectors().items()}
        return replace(self, X=self.X.iloc[rows], **vectors)

    def split(self, seed: int, test_size: float = 0.2) -> tuple[Self, Self]:
        """Split the rows in the order of ``default_rng(seed).permutation(n_rows)``.

        Parameters
        ----------
        seed : int
            The random seed.
        test_size : float, default=0.2
            The fraction of rows in the test set, which is the end of the permutation.

        Returns
        -------
        train, test : Dataset
            The two subsets.

        Raises
        ------
        InputError
            If either subset would be empty.
        """
        # Round before truncating, because (1 - 0.9) * 1000 is 99.99... in floating point.
        n_train = int(round((1 - test_size) * len(self), 6))
        if not 0 < n_train < len(self):
            raise InputError(
                f"test_size={test_size} leaves the training or test set of {len(self)} rows empty. "
                "It must be a fraction between 0 and 1."
            )
        order = np.random.default_rng(seed).permutation(len(self))
        return self.take(order[:n_train]), self.take(order[n_train:])

    def to_frame(self, *, treatment: str = "treatment", outcome: str = "outcome") -> pd.DataFrame:
        """Combine the covariates, treatment and outcome in one table, without the true effects.

        Parameters
        ----------
        treatment, outcome : str
            The names of the two added columns.

        Returns
        -------
        pandas.DataFrame of shape (n_rows, n_features + 2)
            A new data frame.
        """
        frame = self.X.copy()
        frame.insert(frame.shape[1], treatment, self.treatment)
        frame.insert(frame.shape[1], outcome, self.y)
        return frame
