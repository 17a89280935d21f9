"""The solver and the pooling kernel, each against a NumPy or scikit-learn reference."""

import corpora
import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import LinearSVC

from longfold.engines.sparse.pooling import LinearModel
from longfold.engines.sparse.solver import MODEL_COUNT, SvmSolver
from longfold.settings.parts import LinearSettings
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, SUBLINEAR_TF, Vocabulary
from longfold.text.vocabulary_overlap import measure_overlap


def featurize(texts):
    tokens = tokenize(as_texts(texts), 8, 60)
    vocabulary = Vocabulary.from_batches([tokens], 1)
    features, _ = measure_overlap(vocabulary, tokens)
    return vocabulary, features, vocabulary.count_features(features)


def to_dense(rows, feature_count, sublinear=True):
    matrix = np.zeros((len(rows), feature_count))
    indices = np.repeat(np.arange(len(rows)), rows.lengths), rows.data >> COUNT_BITS
    np.add.at(matrix, indices, SUBLINEAR_TF[rows.data & MAX_COUNT] if sublinear else 1)
    return matrix


@pytest.mark.parametrize("output_count", [1, 7, 8, 16, 23, 24, 50])
@pytest.mark.parametrize("floor", [0.0, 3.5])
def test_compute_pools_matches_numpy(output_count, floor):
    text = " ".join(corpora.make_single_label_corpus(3)[0]) + " again" * (MAX_COUNT + 50)
    vocabulary, features, rows = featurize([text, ""])
    rng, size = np.random.default_rng(0), len(vocabulary)
    idf_squared, weights = rng.random(size), rng.normal(size=(size, output_count))
    biases = rng.random(output_count)
    model = LinearModel.from_weights(idf_squared, weights, biases, floor)

    document, segments = to_dense(rows, size)[0], to_dense(features.segments, size, False)
    norms = np.sqrt(segments @ idf_squared)
    scores = segments @ weights * (norms / norms.clip(floor) ** 2)[:, None] + biases
    index, reliability = np.arange(len(scores)), (norms / norms.clip(floor)) ** 4
    decay = np.exp(-4 * index / len(index))
    position_weights = [np.ones(len(index)), decay, decay[::-1], 0.5**index, 0.5 ** index[::-1]]
    expected = [
        document @ weights / np.sqrt(document**2 @ idf_squared) + biases,
        *(np.average(scores, axis=0, weights=row * reliability) for row in position_weights),
        scores.max(axis=0),
        scores.min(axis=0),
    ]
    np.testing.assert_allclose(model.compute_pools(features, True)[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("sample_weight", [None, np.tile([0, 0.5, 1, 1, 2.5], 24)])
def test_solver_for_each_fold_matches_liblinear(sample_weight):
    texts, labels = corpora.make_single_label_corpus(120, classes=2)
    vocabulary, features, rows = featurize(texts)
    is_positive, folds, size = np.array(labels) == "music", np.arange(120) % 3, len(vocabulary)
    settings = LinearSettings(passes=40, ratio_share=0, pair_weight=1)
    solver = SvmSolver(rows, size, vocabulary.unigram_count, folds, settings, seed=0)
    weights, biases = solver.solve(is_positive, sample_weight)

    matrix = TfidfTransformer().fit_transform(to_dense(rows, size))
    for index in range(MODEL_COUNT):
        reference, train = (
            LinearSVC(C=settings.idf_cost, intercept_scaling=0.1**0.5),
            folds != index,
        )
        train_weight = None if sample_weight is None else sample_weight[train]
        reference.fit(matrix[train], is_positive[train], train_weight)
        model = LinearModel.from_weights(solver.idf_squared, weights[[index]].T, biases[[index]])
        scores = model.compute_pools(features, False)[0, :, 0]
        np.testing.assert_allclose(scores, reference.decision_function(matrix), atol=0.03)


def test_solver_with_zero_weight_ignores_the_label():
    texts, labels = corpora.make_single_label_corpus(60, classes=2)
    vocabulary, _, rows = featurize(texts)
    sizes, is_excluded = (len(vocabulary), vocabulary.unigram_count), np.arange(60) % 4 == 0
    solver = SvmSolver(rows, *sizes, np.arange(60) % 3, LinearSettings(), seed=0)
    is_positive = np.array(labels) == "music"
    expected, _ = solver.solve(is_positive, ~is_excluded)
    np.testing.assert_array_equal(
        solver.solve(is_positive ^ is_excluded, ~is_excluded)[0], expected
    )
