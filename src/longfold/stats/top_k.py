"""Top-k selection, and the mapping from score columns to classes.

With very many classes, each document keeps only its k highest scores, and the other classes have
probability 0. The label matrix is then a SciPy sparse array.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from longfold.ragged import Array
from longfold.system.jit import compile_kernel

type LabelMatrix = Any
"""Boolean `[documents, classes]`: a NumPy array, or a SciPy CSR array if `Task.top_k` is set."""


def make_sparse_label_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> LabelMatrix:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def to_dense(matrix: LabelMatrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def find_equal_rows(left: LabelMatrix, right: LabelMatrix) -> Array:
    """Return a boolean mask of the rows in which the two matrices agree."""
    return np.asarray((left != right).sum(axis=1) == 0)


@compile_kernel
def _fill_top_k_indices(scores: Array, indices: Array, top_scores: Array) -> None:
    """Fill each row of `indices` by insertion sort. `top_scores` is a buffer of length k."""
    last_rank = indices.shape[1] - 1
    for row in range(len(scores)):
        cutoff = -np.inf
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score > cutoff or column <= last_rank:
                rank = min(column, last_rank)
                while rank and top_scores[rank - 1] < score:
                    top_scores[rank] = top_scores[rank - 1]
                    indices[row, rank] = indices[row, rank - 1]
                    rank -= 1
                top_scores[rank], indices[row, rank] = score, column
                cutoff = top_scores[last_rank]


def find_top_k_indices(scores: Array, k: int) -> Array:
    """Return the columns of each row's `k` highest scores, in stable descending order."""
    indices = np.empty((len(scores), min(k, scores.shape[1])), np.int64)
    buffer = np.empty(indices.shape[1], scores.dtype)
    _fill_top_k_indices(np.ascontiguousarray(scores), indices, buffer)
    return indices


@dataclass(frozen=True, eq=False)
class ClassIds:
    """The class of each entry in a score matrix. Callers need not know whether it is top-k."""

    ids: Array  # [documents, k], ascending in each row
    is_dense: bool = False  # If true, column j is class j, and `ids` is unused.

    def take(self, rows: Array | slice) -> Self:
        return self if self.is_dense else type(self)(self.ids[rows])

    def concatenate(self, parts: Sequence[Self]) -> Self:
        return self if self.is_dense else type(self)(np.concatenate([part.ids for part in parts]))

    def gather_class_values(self, values: Array) -> Array:
        """Index `values`, one for each class, so that they broadcast against the scores."""
        return values if self.is_dense else values[self.ids]

    def get_class_indices(self, rows: Array, columns: Array) -> Array:
        """Return the classes of `scores[rows, columns]`."""
        return columns if self.is_dense else self.ids[rows, columns]

    def get_class_column(self, scores: Array, class_index: int) -> Array:
        """Return each document's score for one class, or 0 if it is not in the top k."""
        if self.is_dense:
            return scores[:, class_index]
        return np.asarray(scores.sum(axis=1, where=self.ids == class_index))

    def gather_labels(self, y_true: LabelMatrix) -> Array:
        """Return a boolean mask of the scores that belong to true classes."""
        if self.is_dense:
            return np.asarray(y_true)
        rows, classes = y_true.nonzero()
        matches, columns = np.nonzero(self.ids[rows] == classes[:, None])
        mask = np.zeros(self.ids.shape, bool)
        mask[rows[matches], columns] = True
        return mask

    def to_label_matrix(self, mask: Array, class_count: int) -> LabelMatrix:
        """Invert `gather_labels`."""
        if self.is_dense:
            return np.pad(mask, [(0, 0), (0, class_count - mask.shape[1])])
        return make_sparse_label_matrix(mask.nonzero()[0], self.ids[mask], (len(mask), class_count))

    def to_dense(self, scores: Array, class_count: int) -> Array:
        """Return `[documents, class_count]` scores, with zeros outside the top k."""
        if self.is_dense:
            return scores
        dense = np.zeros((len(scores), class_count), scores.dtype)
        np.put_along_axis(dense, self.ids, scores, axis=1)
        return dense


ALL_CLASSES = ClassIds(np.empty((0, 0), np.int64), is_dense=True)
