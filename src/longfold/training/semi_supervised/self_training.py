"""Self-training in an LSA space, from initial scores to class probabilities.

The initial scores come from kernel ridge regression on the true labels, or from each document's
similarity to the class descriptions. Each iteration turns the scores into soft labels with given
class proportions, by Sinkhorn scaling, and fits a ridge regression to those.

Scores and probabilities are `[documents, classes]`, and `y_true` is boolean.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from longfold.ragged import Array
from longfold.stats.stacking import softmax
from longfold.training.semi_supervised.lsa import LsaEmbeddings, normalize_rows

_ITERATIONS = 8
_SINKHORN_ITERATIONS = 15
_INVERSE_TEMPERATURE = 2.5  # logits for each standard deviation of the scores
_RIDGE_PER_DOCUMENT = 0.004
_TRUE_LABELS_WEIGHT = 0.2  # their total, relative to the total of the soft labels
_INITIAL_SCORES_WEIGHT = 0.1  # in every iteration
_KERNEL_RIDGE_WEIGHT = 0.5
_ZERO_SHOT_WEIGHT = 3.0
_MENTIONS_WEIGHT = 0.3
_BASELINE_QUANTILE = 0.1
_PROPORTION_EXPONENTS = 0.5, 0.85  # applied to predicted class proportions; 0 would equalize them
_PROPORTION_SMOOTHING = 0.1  # as a fraction of a uniform proportion
_UNENCODED_SCALE = 0.7  # of the scores of documents that the encoder had no time for
_ENCODED_PER_CLASS_AT_PARITY = 50  # documents, at which both passes weigh the same
_SELECTED_FRACTION = 0.7  # of each class


@dataclass(frozen=True, slots=True)
class LabelledSubset:
    """The documents that have a true label. There may be none."""

    embeddings: LsaEmbeddings
    y_true: Array

    def take(self, indices: Array) -> "LabelledSubset":
        return LabelledSubset(self.embeddings.take(indices), self.y_true[indices])

    def make_empty(self) -> "LabelledSubset":
        return self.take(np.arange(0))


def _scale_scores(scores: Array) -> Array:
    """Centre each row, and scale the matrix to unit variance."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    return np.asarray(scores / max(float(scores.std()), 1e-9), np.float32)


def _standardize_scores(scores: Array) -> Array:
    return _scale_scores(scores - scores.mean(axis=0))


def _centre_directions(vectors: Array) -> Array:
    directions = normalize_rows(vectors)
    return normalize_rows(directions - directions.mean(axis=0))


def _apply_sinkhorn(scores: Array, proportions: Array) -> Array:
    """Return probabilities whose class means are `proportions`."""
    probabilities = softmax(_INVERSE_TEMPERATURE * scores).astype(np.float32) + np.float32(1e-12)
    factors = np.ones(len(proportions), np.float32)
    for _ in range(_SINKHORN_ITERATIONS):
        totals = (1 / (probabilities @ factors)) @ probabilities
        factors = (proportions / totals).astype(np.float32)
        factors /= factors.max()
    probabilities *= factors
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


class _SoftLabelRidge:
    """Ridge regression on the soft labels of `vectors` and on the true labels, jointly."""

    def __init__(self, vectors: Array, labelled: LabelledSubset) -> None:
        labelled_vectors = labelled.embeddings.vectors
        weight = max(1.0, _TRUE_LABELS_WEIGHT * len(vectors) / max(len(labelled_vectors), 1))
        gram = vectors.T @ vectors + weight * labelled_vectors.T @ labelled_vectors
        penalty = _RIDGE_PER_DOCUMENT * len(vectors) * np.eye(len(gram), dtype=np.float32)
        self._vectors = vectors
        self._inverse = np.linalg.inv(gram + penalty)
        self._weighted_vectors = weight * labelled_vectors
        self._y_true = labelled.y_true

    def fit_coefficients(self, soft_labels: Array) -> Array:
        mean = soft_labels.mean(axis=0)
        moments = self._vectors.T @ (soft_labels - mean)
        moments = moments + self._weighted_vectors.T @ (self._y_true - mean)
        return np.asarray(self._inverse @ moments)

    def self_train(self, initial_scores: Array, get_proportions: Callable[[Array], Array]) -> Array:
        """Return the scores after repeatedly fitting to the soft labels of the previous fit."""
        scores = initial_scores
        for _ in range(_ITERATIONS):
            soft_labels = _apply_sinkhorn(scores, get_proportions(scores))
            fitted = self._vectors @ self.fit_coefficients(soft_labels) + soft_labels.mean(axis=0)
            scores = _scale_scores(fitted) + _INITIAL_SCORES_WEIGHT * initial_scores
            scores /= 1 + _INITIAL_SCORES_WEIGHT
        return scores


def _estimate_class_proportions(y_true: Array) -> Array:
    """Return the labels' proportions, shrunk towards uniform by the James-Stein factor."""
    counts = y_true.sum(axis=0)
    is_present = counts > 0
    uniform = is_present * counts.sum() / is_present.sum()
    chi_square = float(((counts - uniform)[is_present] ** 2 / uniform[is_present]).sum())
    weight = max(0.0, 1 - (is_present.sum() - 1) / max(chi_square, 1e-9))
    return np.asarray((weight * counts + (1 - weight) * uniform) / counts.sum())


def predict_kernel_ridge(
    unlabelled: LsaEmbeddings, labelled: LabelledSubset, lsa_weight: float
) -> Array:
    """Return centred scores from the true labels, by a linear kernel on TF-IDF and LSA vectors."""
    tfidf = labelled.embeddings.tfidf
    vectors = labelled.embeddings.vectors
    y_true = labelled.y_true
    kernel = (tfidf @ tfidf.T).toarray() + lsa_weight * vectors @ vectors.T + np.eye(len(vectors))
    dual = np.linalg.solve(kernel, y_true - y_true.mean(axis=0)).astype(np.float32)
    term_scores = unlabelled.tfidf @ (tfidf.T @ dual)
    return np.asarray(term_scores + lsa_weight * unlabelled.vectors @ (vectors.T @ dual))


def _compute_mean_correlation(first: Array, second: Array) -> float:
    """Return the mean Pearson correlation between corresponding columns."""
    first = first - first.mean(axis=0)
    second = second - second.mean(axis=0)
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return float(np.mean((first * second).sum(axis=0) / norms.clip(1e-9)))


def predict_from_labels(
    unlabelled: LsaEmbeddings, labelled: LabelledSubset, zero_shot: Array | None = None
) -> Array:
    """Return probabilities for `unlabelled`. A class without a label gets zero.

    `zero_shot` probabilities are weighted by their agreement with the labels.
    """
    proportions = _estimate_class_proportions(labelled.y_true)
    scores = _standardize_scores(predict_kernel_ridge(unlabelled, labelled, lsa_weight=3.0))
    if zero_shot is not None:
        zero_shot_ridge = _SoftLabelRidge(unlabelled.vectors, labelled.make_empty())
        predicted = labelled.embeddings.vectors @ zero_shot_ridge.fit_coefficients(zero_shot)
        weight = _ZERO_SHOT_WEIGHT * max(_compute_mean_correlation(predicted, labelled.y_true), 0)
        scores = _standardize_scores(scores + weight * _standardize_scores(zero_shot))
    ridge = _SoftLabelRidge(unlabelled.vectors, labelled)
    scores = ridge.self_train(scores, lambda _: proportions)
    # A rare term can determine a class, and LSA discards it.
    term_scores = predict_kernel_ridge(unlabelled, labelled, lsa_weight=0.5)
    scores += _KERNEL_RIDGE_WEIGHT * _standardize_scores(term_scores)
    return _apply_sinkhorn(_standardize_scores(scores), proportions)


def _subtract_baseline(similarity: Array) -> Array:
    """Rescale each column from a low quantile. The mean would penalize a majority class."""
    similarity = similarity / similarity.std(axis=0).clip(1e-9) ** 0.75
    excess = similarity - np.quantile(similarity, _BASELINE_QUANTILE, axis=0)
    return np.asarray(excess / max(float(similarity.std()), 1e-9))


def compute_description_similarity(
    unlabelled: LsaEmbeddings, descriptions: LsaEmbeddings
) -> tuple[Array, Array]:
    """Return similarity scores, and whether each document has a term of each description."""
    overlap = (unlabelled.tfidf @ descriptions.tfidf.T).toarray()
    term_scores = overlap / overlap.std(axis=0).clip(1e-9)
    lsa_scores = _subtract_baseline(unlabelled.vectors @ descriptions.vectors.T)
    return lsa_scores + _MENTIONS_WEIGHT * term_scores, overlap > 0


def _add_centroid_similarity(
    unlabelled: LsaEmbeddings, similarity: Array, labelled: LabelledSubset
) -> Array:
    """Where a class has labelled documents, their centroid outweighs its description."""
    if not labelled.y_true.any():
        return similarity
    centroids = normalize_rows(labelled.y_true.T @ labelled.embeddings.vectors)
    combined = 0.4 * similarity + 0.8 * _subtract_baseline(unlabelled.vectors @ centroids.T)
    return np.where(labelled.y_true.any(axis=0), combined, similarity)


def predict_from_descriptions(
    unlabelled: LsaEmbeddings, similarity: Array, reference: Array, labelled: LabelledSubset
) -> Array:
    """Return probabilities for `unlabelled`, from its `similarity` to each class.

    The class proportions are unknown. Uniform ones split a large class, and unconstrained ones let
    one class absorb the rest. So each of two exponents is tried, and the result that correlates
    better with the `reference` scores is returned.
    """
    ridge = _SoftLabelRidge(unlabelled.vectors, labelled)
    class_count = similarity.shape[1]
    initial_scores = _scale_scores(_add_centroid_similarity(unlabelled, similarity, labelled))

    def predict_with_exponent(exponent: float) -> Array:
        def get_proportions(scores: Array) -> Array:
            sizes = np.bincount(scores.argmax(axis=1), minlength=class_count) / len(scores)
            sizes = (sizes + _PROPORTION_SMOOTHING / class_count) ** exponent
            return np.asarray(sizes / sizes.sum())

        scores = ridge.self_train(initial_scores, get_proportions)
        return _apply_sinkhorn(scores, get_proportions(scores))

    def compute_agreement(probabilities: Array) -> float:
        y_pred = probabilities.argmax(axis=1)[:, None] == np.arange(class_count)
        return _compute_mean_correlation(y_pred, reference)

    return max(map(predict_with_exponent, _PROPORTION_EXPONENTS), key=compute_agreement)


def predict_from_encoder(
    unlabelled: LsaEmbeddings,
    term_similarity: Array,
    document_vectors: Array,
    description_vectors: Array,
    labelled: LabelledSubset,
) -> Array:
    """As `predict_from_descriptions`, given an encoder's vectors for the first documents.

    A ridge in the LSA space extends their probabilities to the other documents. A second pass of
    self-training over all the documents then has more weight the fewer were encoded.
    """
    count = len(document_vectors)
    vectors = _centre_directions(document_vectors)
    encoded = unlabelled.take(np.arange(count))
    cosines = vectors @ _centre_directions(description_vectors).T
    encoder_scores = _scale_scores(_subtract_baseline(cosines))
    similarity = encoder_scores + 0.5 * _scale_scores(term_similarity[:count])
    similarity = _add_centroid_similarity(encoded, similarity, labelled)
    joint = LsaEmbeddings(encoded.tfidf, normalize_rows(np.hstack([encoded.vectors, vectors])))
    no_labels = LabelledSubset(joint.take(np.arange(0)), labelled.y_true[:0])
    probabilities = predict_from_descriptions(joint, similarity, encoder_scores, no_labels)
    if count == len(unlabelled):
        return probabilities

    proportions = probabilities.mean(axis=0)
    coefficients = _SoftLabelRidge(encoded.vectors, labelled).fit_coefficients(probabilities)
    scores = _scale_scores(unlabelled.vectors[count:] @ coefficients + proportions)
    first_pass = np.vstack([probabilities, _apply_sinkhorn(_UNENCODED_SCALE * scores, proportions)])
    similarity = _scale_scores(np.log(first_pass + 1e-6)) + 0.5 * _scale_scores(term_similarity)
    second_pass = predict_from_descriptions(unlabelled, similarity, first_pass, labelled)
    weight = count / (count + _ENCODED_PER_CLASS_AT_PARITY * len(proportions))
    combined = first_pass**weight * second_pass ** (1 - weight)
    return np.asarray(combined / combined.sum(axis=1, keepdims=True))


def select_most_confident(probabilities: Array) -> tuple[Array, Array]:
    """Return the indices of each class's most confident documents, and their class indices."""
    y_pred = probabilities.argmax(axis=1)
    order = np.argsort(-probabilities.max(axis=1), kind="stable")
    selected = []
    for class_index in range(probabilities.shape[1]):
        members = order[y_pred[order] == class_index]
        selected.append(members[: int(np.ceil(_SELECTED_FRACTION * len(members)))])
    indices = np.sort(np.concatenate(selected))
    return indices, y_pred[indices]
