"""Sparse weights indexed by feature, so that a document reads only its own features' postings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import float32, uint64

from longfold.engines.sparse.pooling import (
    POSITIONAL,
    compute_inverse_norm,
    compute_segment_weights,
)
from longfold.ragged import Array, Ragged, lengths_to_offsets
from longfold.system.jit import compile_inline, compile_kernel
from longfold.text.tokenizer import TokenizedDocuments
from longfold.text.vocabulary import unpack_entry


@compile_inline
def _add_normalized_row(
    entries: Array, use_tf: bool, idf_squared: Array, floor: float, weight: float, vector: Array
) -> None:
    squared_norm = float32(0)
    for index in range(len(entries)):
        feature, value = unpack_entry(entries, index)
        squared_norm += idf_squared[uint64(feature)] * (value * value if use_tf else float32(1))
    scale = float32(weight * compute_inverse_norm(squared_norm, floor))
    for index in range(len(entries)):
        feature, value = unpack_entry(entries, index)
        vector[uint64(feature)] += scale * (value if use_tf else float32(1))


@compile_kernel
def _add_scores(
    rows: tuple[Array, Array, float],
    segments: tuple[Array, Array, Array, Array],
    index: tuple[Array, Array, Array, Array, float],
    vector: Array,
    scores: Array,
) -> None:
    """Pool each document's row and segments into `vector`, and add its product with the weights."""
    row_entries, row_offsets, row_weight = rows
    segment_entries, segment_offsets, documents, segment_weights = segments
    idf_squared, offsets, class_ids, weights, floor = index
    for document, document_scores in enumerate(scores):
        row = row_entries[row_offsets[document] : row_offsets[document + 1]]
        _add_normalized_row(row, True, idf_squared, 0.0, row_weight, vector)
        for i in range(documents[document], documents[document + 1]):
            segment = segment_entries[segment_offsets[i] : segment_offsets[i + 1]]
            _add_normalized_row(segment, False, idf_squared, floor, segment_weights[i], vector)
        for i in range(len(row)):
            feature, _ = unpack_entry(row, i)
            value, vector[feature] = vector[feature], 0
            for posting in range(uint64(offsets[feature]), uint64(offsets[feature + 1])):
                document_scores[uint64(class_ids[posting])] += value * weights[posting]


@compile_kernel
def _multiply_csr(
    offsets: Array, columns: Array, values: Array, vector: Array, product: Array
) -> None:
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            product[row] += values[index] * vector[columns[index]]


@dataclass(frozen=True, slots=True)
class InvertedIndex:
    """A `[features, classes]` weight matrix in CSR form."""

    idf_squared: Array  # [features + 1]; the last is zero, for unknown features
    offsets: Array
    class_ids: Array
    weights: Array
    segment_norm_floor: float

    @classmethod
    def from_columns(
        cls, idf_squared: Array, columns: Sequence[tuple[Array, Array]], segment_norm_floor: float
    ) -> Self:
        """`columns` has each class's features and their weights."""
        from scipy.sparse import csc_array  # Inference does not wait for SciPy.

        features, weights = zip(*columns, strict=True)
        offsets = lengths_to_offsets(list(map(len, features))).astype(np.int32)
        arrays = np.concatenate(weights), np.concatenate(features), offsets
        matrix = csc_array(arrays, (len(idf_squared), len(columns))).tocsr()
        idf_squared = np.append(idf_squared, float32(0))
        return cls(idf_squared, matrix.indptr, matrix.indices, matrix.data, segment_norm_floor)

    def compute_scores(
        self, features: TokenizedDocuments, rows: Ragged, pool_weights: Array, biases: Array
    ) -> Array:
        """Return `[documents, classes]`: the weighted sum of the document and positional pools.

        Those pools are linear in the features, so the weights are read only once.
        """
        segments, documents = features.segments, features.documents
        by_pool = compute_segment_weights(features, self.idf_squared, self.segment_norm_floor)
        segment_weights = (by_pool * pool_weights[POSITIONAL]).sum(axis=1)
        scores = np.tile(biases, (len(rows), 1))
        _add_scores(
            (rows.data, rows.offsets, pool_weights[0]),
            (segments.data, segments.offsets, documents, segment_weights),
            (self.idf_squared, self.offsets, self.class_ids, self.weights, self.segment_norm_floor),
            np.zeros(len(self.idf_squared), float32),
            scores,
        )
        return scores

    def project_weights(self, logit_weights: Array) -> Array:
        """Return each feature's weight in `scores @ logit_weights`."""
        product, vector = np.zeros(len(self.offsets) - 1), logit_weights.astype(float)
        _multiply_csr(self.offsets, self.class_ids, self.weights, vector, product)
        return product
