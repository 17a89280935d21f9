import corpora
import numpy as np
import pytest

import longfold
from longfold.engines.sparse.attribution import attribute_tokens
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT


@pytest.mark.parametrize(
    "corpus",
    [
        corpora.make_single_label_corpus(90, classes=2),
        corpora.make_single_label_corpus(150),
        corpora.make_multilabel_corpus(150),
    ],
)
def test_attributions_plus_biases_equal_score(corpus):
    """Each pool's weights sum to one, so with no features each pool equals the biases."""
    texts, model = corpus[0], longfold.train(*corpus)
    engine, logit_weights = model.engine, np.array([1.0, -0.3, -0.7])[: len(model.classes)]
    pools = np.tile(engine.linear.biases, (len(engine.combiner.weights.shared_weights), 1, 1))
    bias = engine.combiner.compute_scores(pools, np.ones((1, 4))).logits[0] @ logit_weights
    for text in [*texts[:5], texts[-1] + " Unknown words. Roses", " ".join(texts[::9])]:
        score = engine.score(as_texts([text])).logits[0] @ logit_weights
        attributions = engine.compute_attributions(as_texts([text]), logit_weights)
        assert attributions.segment_weights.sum() + bias == pytest.approx(score, abs=1e-3)
        assert attributions.word_weights.sum() == pytest.approx(attributions.segment_weights.sum())


@pytest.mark.parametrize("repeats", [1, 300])
def test_attribute_tokens_for_document_and_mean_pools_matches_numpy(repeats):
    texts, labels = corpora.make_single_label_corpus(90)
    engine = longfold.train(texts, labels).engine
    tokens = tokenize(as_texts([f"{texts[0]} Unheard of. " * repeats]), 8, 60, stems=True)
    features = engine.vocabulary.look_up(tokens, keep_unknown=True)
    gradient = np.zeros((8, 3))
    gradient[:2] = np.random.default_rng(0).normal(size=(2, 3))

    ids, segments = features.segments.data >> COUNT_BITS, features.segments
    idf_squared, weights = engine.linear.table[ids, 0], engine.linear.table[ids, 1:]
    counts = np.bincount(ids)[ids]
    tf = 1 + np.log(counts.clip(max=MAX_COUNT))
    by_key = tf / counts * (weights @ gradient[0]) / np.sqrt(tf**2 / counts @ idf_squared)
    norms = np.sqrt(np.add.reduceat(idf_squared, segments.offsets[:-1]))
    shrinkage = (norms / norms.clip(engine.linear.segment_norm_floor)) ** 2
    scales = shrinkage / norms * shrinkage**2 / (shrinkage**2).sum()
    by_key += weights @ gradient[1] * np.repeat(scales, segments.lengths)
    stems, bigrams, words = by_key.reshape(-1, 3).T
    to_previous = bigrams / 2
    to_previous[tokens.segments.offsets[:-1]] = 0
    expected = stems + words + bigrams - to_previous + np.roll(to_previous, -1)
    actual = attribute_tokens(engine.linear, tokens, features, gradient)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_explain_unseen_inflection_shows_whole_word():
    texts = ["futbolcu geldi", "futbolda oldu", "ekonomi geldi", "ekonomide oldu"] * 5
    model = longfold.train(texts, ["sport", "sport", "money", "money"] * 5)
    explanation = model.explain("Futbolcularımızdan geldi")
    assert (explanation.prediction, explanation.words[0].text) == ("sport", "futbolcularımızdan")


def test_explain_japanese_gives_words_that_sum_to_passages():
    texts = [
        "サッカーの試合を見た。",
        "今日はサッカーの練習。",
        "カメラの写真を見た。",
        "今日はカメラの修理。",
    ]
    model = longfold.train(texts * 5, [0, 0, 1, 1] * 5)
    explanation = model.explain("今日はサッカーの試合を見た。")
    assert explanation.words[0].text == "サッカー"
    assert {"試合", "見た"} <= {word.text for word in explanation.words}
    total = sum(passage.weight for passage in explanation.passages)
    assert sum(word.weight for word in explanation.words) == pytest.approx(total)
