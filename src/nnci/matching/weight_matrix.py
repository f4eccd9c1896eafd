"""A sparse matrix of weights between rows, stored with one entry for each pair of cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nnci._statistics import Floats
from nnci.neighbors.points import Codes, Links


@dataclass(frozen=True)
class WeightMatrix:
    """A matrix `W` of shape (n_rows, n_rows), each of whose rows sums to 1 or is empty.

    Attributes
    ----------
    row_cells : ndarray of int, shape (n_rows,)
        Each row's cell index.
    source, target, weight : ndarray of shape (n_entries,)
        ``W[i, j]`` is `weight` for every row i of cell `source` and row j of cell `target`.
    """

    row_cells: Codes
    source: Codes
    target: Codes
    weight: Floats

    @classmethod
    def from_links(cls, row_cells: Codes, links: Links) -> Self:
        """Weight all rows that a cell is linked to equally, as Abadie and Imbens (2006) do."""
        linked_counts = np.bincount(links.query, np.bincount(row_cells)[links.point])
        return cls(row_cells, links.query, links.point, 1 / linked_counts[links.query])

    @cached_property
    def cell_sizes(self) -> Codes:
        """The number of rows in each cell."""
        return np.bincount(self.row_cells)

    def compute_means(self, values: Floats) -> Floats:
        """Return ``W @ values``: each row's mean over its linked rows, or 0 if it has none."""
        cell_sums = np.bincount(self.row_cells, values)
        return self._sum_entries(self.source, self.weight * cell_sums[self.target])

    def multiply_transposed(self, values: Floats, power: int = 1) -> Floats:
        """Return ``(W**power).T @ values``, where the power is elementwise."""
        cell_sums = np.bincount(self.row_cells, values)
        return self._sum_entries(self.target, self.weight**power * cell_sums[self.source])

    def count_linked_rows(self) -> Floats:
        """Return the number of rows that each row is linked to."""
        return self._sum_entries(self.source, self.cell_sizes[self.target].astype(np.float64))

    def compute_variances(self, values: Floats) -> Floats:
        """Return each row's sample variance over its linked rows, or NaN if they are under two."""
        cell_means = np.bincount(self.row_cells, values) / self.cell_sizes
        within = np.bincount(self.row_cells, (values - cell_means[self.row_cells]) ** 2)
        sizes = self.cell_sizes[self.target]
        linked_means = np.bincount(self.source, self.weight * sizes * cell_means[self.target])
        between = sizes * (cell_means[self.target] - linked_means[self.source]) ** 2
        counts = self.count_linked_rows()
        sums_of_squares = self._sum_entries(self.source, within[self.target] + between)
        return sums_of_squares / np.where(counts > 1, counts - 1, np.nan)

    def _sum_entries(self, cells: Codes, values: Floats) -> Floats:
        """Sum `values` by `cells`, and return each row's cell total."""
        return np.bincount(cells, values, len(self.cell_sizes)).astype(np.float64)[self.row_cells]
