"""Encoding of group labels as the integer codes that the kernel compares."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnci.exceptions import InputError
from nnci.neighbors.checks import validate_group_labels

NO_GROUP = np.int32(-1)


class GroupEncoder:
    """The sorted distinct ``labels`` of the reference rows, and each row's index in them."""

    def __init__(self, groups: ArrayLike, n_rows: int) -> None:
        labels = validate_group_labels(groups, "groups", n_rows, "X")
        try:
            self.labels, codes = np.unique(labels, return_inverse=True)
        except TypeError as error:
            raise InputError("groups mixes types of label; convert them all to str.") from error
        self.codes = codes.astype(np.int32)

    def encode_labels(self, query_groups: ArrayLike, n_queries: int) -> NDArray[np.int32]:
        """Return the code of each label, or NO_GROUP for a label that no reference row has."""
        labels = validate_group_labels(query_groups, "query_groups", n_queries, "queries")
        # 7 and "7" never compare equal, so the group's outcomes would leak silently.
        if any(isinstance(label, str) != isinstance(self.labels[0], str) for label in labels[:1]):
            raise InputError("query_groups and groups must both be text, or both be numbers.")
        try:
            indices = np.searchsorted(self.labels, labels).clip(max=len(self.labels) - 1)
        except TypeError as error:
            raise InputError("query_groups must have the same type of label as groups.") from error
        return np.where(self.labels[indices] == labels, indices.astype(np.int32), NO_GROUP)
