"""Detection of terms that leak the label, such as a header that a routing system added.

A word or bigram leaks a class if its precision, recall and specificity for that class all reach
95%. They are estimated on a stratified sample of the most frequent classes.
"""

import numpy as np

from longfold.ragged import Array, Ragged
from longfold.stats.class_terms import TermMatrix
from longfold.stats.top_k import LabelMatrix, to_dense

_HEAD_BYTES = 1024  # Headers and footers are at the ends, so the middle of a text is skipped.
_MAX_DOCUMENTS = 10_000
_MAX_CLASSES = 30
_MIN_CLASS_SIZE = 20
# Documents per class, and the minimum score. The cheap first round rejects most corpora.
_ROUNDS = (10, 0.8), (30, 0.9), (100, 0.95)
# Among many topics a few name themselves, as news about cocoa says "cocoa". That is no leak.
_MIN_LEAKED_CLASS_FRACTION = 0.1


def _get_head_and_tail(text: Array) -> str:
    is_long = len(text) > 2 * _HEAD_BYTES
    parts = (text[:_HEAD_BYTES], text[-_HEAD_BYTES:]) if is_long else (text,)
    return "\n".join(part.tobytes().decode(errors="ignore") for part in parts)


def _sample_by_class(y_true: Array, count_per_class: int) -> tuple[Array, Array]:
    """Return row indices and their inverse sampling rates. A row's first label is its stratum."""
    strata = np.where(y_true.any(axis=1), y_true.argmax(axis=1) + 1, 0)
    sizes = np.bincount(strata)
    indices = np.concatenate(
        [np.flatnonzero(strata == stratum)[:count_per_class] for stratum in range(len(sizes))]
    )
    return indices, np.maximum(sizes[strata[indices]] / count_per_class, 1)


def _score_terms(terms: TermMatrix, y_true: Array, sample_weight: Array) -> Array:
    """Return the minimum of precision, recall and specificity, `[classes, terms]`."""
    totals = terms.count_documents(sample_weight)
    true_positives = np.array([terms.count_documents(sample_weight * y) for y in y_true.T])
    recall = true_positives / (sample_weight @ y_true).clip(1)[:, None]
    specificity = 1 - (totals - true_positives) / (sample_weight @ ~y_true).clip(1)[:, None]
    return np.asarray(np.minimum.reduce([true_positives / totals, recall, specificity]))


def find_leaking_terms(texts: Ragged, y_true: LabelMatrix) -> list[tuple[int, str]]:
    """Return the index of each leaked class, with its best term as it is written."""
    row_count = min(len(texts), _MAX_DOCUMENTS)
    rows = np.random.default_rng(0).choice(len(texts), row_count, replace=False)
    y_true = y_true[rows]
    sizes = y_true.sum(axis=0)
    classes = np.flatnonzero(np.minimum(sizes, row_count - sizes) >= _MIN_CLASS_SIZE)
    classes = classes[np.argsort(sizes[classes], kind="stable")][-_MAX_CLASSES:]  # rarest first
    if not len(classes):
        return []
    y_true = to_dense(y_true[:, classes])
    for count_per_class, min_score in _ROUNDS:
        indices, sample_weight = _sample_by_class(y_true, count_per_class)
        strings = [_get_head_and_tail(texts[row]) for row in rows[indices].tolist()]
        min_documents = int(min_score * y_true[indices].sum(axis=0).min())
        terms = TermMatrix.from_texts(strings, min_documents, bigrams=True)
        scores = _score_terms(terms, y_true[indices], sample_weight).round(6)
        leaked = np.flatnonzero((scores >= min_score).any(axis=1)).tolist()
        if len(leaked) / len(classes) < _MIN_LEAKED_CLASS_FRACTION:
            return []
    return sorted((int(classes[k]), terms.get_enclosing_words(scores[k].argmax())) for k in leaked)
