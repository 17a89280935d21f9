"""Learning passage scores from document labels alone: multiple-instance learning.

The seed for a class is its description plus the terms that correlate with it across documents.
Each round selects the top passage of each positive document and fits a Rocchio classifier to
those. Refitting an SVM instead is slower, and no better in cross-validation.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy import float32
from scipy.sparse import csr_array

from longfold.engines.sparse.passage_scoring import pool_maxima, score_rows
from longfold.engines.sparse.pooling import LinearModel
from longfold.ragged import Array, Ragged
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, SUBLINEAR_TF

_ROUND_COUNT = 3
_SEED_WEIGHT = 0.25  # beside the Rocchio classifier's 1
_VARIANCE_SMOOTHING = 0.01  # keeps rare terms from correlating by chance
_DESCRIPTION_BOOST = 4.0  # A description's term counts `exp(this * correlation)` times.
_MIN_SCALE = 1e-9


def _to_matrix(rows: Ragged, feature_count: int) -> Any:
    ids, values = rows.data >> COUNT_BITS, SUBLINEAR_TF[rows.data & MAX_COUNT]
    shape = len(rows), feature_count
    return csr_array((values, ids.view(np.int32), rows.offsets.astype(np.int32)), shape)


def _invert(scales: Array) -> Array:
    """Return `1 / scales`, and 0 for a class with no positive document or no known term."""
    return np.asarray((scales > _MIN_SCALE) / scales.clip(_MIN_SCALE))


class MultipleInstanceLearner:
    """A corpus of passages, on whose documents any number of models can be fitted."""

    def __init__(
        self, rows: Ragged, offsets: Array, descriptions: Ragged, feature_count: int
    ) -> None:
        """Document `d` has rows `offsets[d]` to `offsets[d + 1]`. Each class has a description."""
        self._rows, self._offsets, matrix = rows, offsets, _to_matrix(rows, feature_count)
        row_counts = np.bincount(matrix.indices, minlength=feature_count)
        self._idf_squared = (1 + np.log((1 + len(rows)) / (1 + row_counts), dtype=float32)) ** 2
        squares = csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
        matrix.data /= np.repeat(np.sqrt(squares @ self._idf_squared), rows.lengths)
        self._matrix, self._mean_row = matrix, matrix.sum(axis=0)[:, None] / max(len(rows), 1)

        row_indices = np.arange(len(rows), dtype=np.int32)
        membership = np.ones(len(rows), float32), row_indices, offsets.astype(np.int32)
        self._presence = csr_array(membership, (len(offsets) - 1, len(rows))) @ matrix
        self._presence.data[:] = 1
        rates = self._presence.sum(axis=0) / (len(offsets) - 1)
        self._presence_stds = np.sqrt(rates * (1 - rates) + _VARIANCE_SMOOTHING)[:, None]

        # A term in many descriptions, such as a common suffix, says little about any one class.
        terms = _to_matrix(descriptions, feature_count).T.toarray() > 0
        scales = self._idf_squared / np.sqrt(terms.sum(axis=1).clip(1), dtype=float32)
        self._term_ids = np.flatnonzero(terms.any(axis=1))
        self._term_weights = terms[self._term_ids] * scales[self._term_ids, None]
        self._term_matrix = matrix[:, self._term_ids]

    def _compute_correlations(self, y_true: Array, is_training: Array) -> Array:
        """Return `[features, classes]`, net of length: long documents have more of everything."""
        log_lengths = np.log1p(np.diff(self._offsets))
        design = np.column_stack([is_training, is_training * log_lengths])
        residuals = y_true - design @ np.linalg.lstsq(design, y_true.astype(float))[0]
        residuals /= np.sqrt((residuals**2).sum(axis=0) * len(y_true)) + _MIN_SCALE
        return np.asarray(self._presence.T @ residuals.astype(float32) / self._presence_stds)

    def _make_model(self, weights: Array) -> LinearModel:
        return LinearModel.from_weights(self._idf_squared, weights, np.zeros(weights.shape[1]))

    def _normalize_seed(self, weights: Array, scores: Array, shares: Array) -> None:
        """Scale both in place, so that the positive documents' top passages average 1."""
        scales = _invert((pool_maxima(scores, self._offsets) * shares).sum(axis=0))
        weights *= scales
        scores *= scales

    def _make_seed(self, y_true: Array, is_training: Array, shares: Array) -> tuple[Array, Array]:
        """Return the seed's weights and passage scores."""
        correlations = self._compute_correlations(y_true, is_training)
        weights = correlations.clip(0) ** 2 * np.sqrt(self._idf_squared)[:, None]
        scores = score_rows(self._make_model(weights), self._rows)
        self._normalize_seed(weights, scores, shares)
        boosts = np.exp(_DESCRIPTION_BOOST * correlations[self._term_ids])
        term_weights = self._term_weights * boosts
        term_scores = self._term_matrix @ term_weights
        self._normalize_seed(term_weights, term_scores, shares)
        weights[self._term_ids] += term_weights
        return weights, scores + term_scores

    def _fit_rocchio(self, scores: Array, shares: Array) -> Array:
        """Return weights that give each positive document's top passage a mean score of 1."""
        top_rows = np.zeros(shares.shape, np.int32)
        for document, (start, stop) in enumerate(pairwise(self._offsets)):
            if stop > start:
                top_rows[document] = start + scores[start:stop].argmax(axis=0)
        documents, classes = shares.nonzero()
        coordinates = classes.astype(np.int32), top_rows[documents, classes]
        selection = csr_array((shares[documents, classes], coordinates), scores.shape[::-1])
        centroids = (selection @ self._matrix).T.toarray()
        weights = (centroids - self._mean_row) * self._idf_squared[:, None]
        return np.asarray(weights * _invert((weights * centroids).sum(axis=0)))

    def fit(self, y_true: Array, document_weights: Array) -> LinearModel:
        """Return a model with an output for each class. Documents of weight 0 are held out."""
        is_training = (document_weights > 0) & (np.diff(self._offsets) > 0)
        y_true = y_true & is_training[:, None]
        shares = y_true * document_weights[:, None].astype(float32)
        shares *= _invert(shares.sum(axis=0))
        seed_weights, seed_scores = self._make_seed(y_true, is_training, shares)
        weights = self._fit_rocchio(seed_scores, shares)
        for _ in range(_ROUND_COUNT - 1):
            scores = score_rows(self._make_model(weights), self._rows) + _SEED_WEIGHT * seed_scores
            weights = self._fit_rocchio(scores, shares)
        return self._make_model(weights + _SEED_WEIGHT * seed_weights)
