import mmap

import corpora
import numpy as np

import longfold
from longfold.system import spill
from longfold.text.columns import as_texts

TEXTS, LABELS = corpora.make_single_label_corpus(300)


def test_fit_on_spilled_corpus_gives_same_model(monkeypatch):
    expected = longfold.train(TEXTS, LABELS).predict_proba(TEXTS)
    monkeypatch.setattr(spill, "MAX_IN_MEMORY_BYTES", 1000)
    texts = spill.concatenate(as_texts(TEXTS[start : start + 7]) for start in range(0, 300, 7))
    assert isinstance(texts.data.base, mmap.mmap)
    np.testing.assert_array_equal(longfold.train(texts, LABELS).predict_proba(texts), expected)


def test_vocabulary_over_weight_limit_keeps_frequent_features(monkeypatch):
    monkeypatch.setattr("longfold.engines.sparse.featurization._MAX_DENSE_WEIGHTS", 120)
    monkeypatch.setattr("longfold.engines.sparse.featurization._MIN_FEATURES", 1)
    model = longfold.train(TEXTS, LABELS)
    assert len(model.engine.vocabulary) == 40
    assert model.predict(TEXTS) == LABELS


def test_vocabulary_of_short_texts_keeps_word_seen_once():
    texts, labels = corpora.make_single_label_corpus(900)
    model = longfold.train([*texts, "Nebula.", "Sonata."], [*labels, "space", "music"])
    assert model.predict(["nebula", "sonata"]) == ["space", "music"]


def test_vocabulary_of_large_classes_drops_only_rare_bigrams(monkeypatch):
    texts, labels = corpora.make_single_label_corpus(600)
    monkeypatch.setattr("longfold.engines.sparse.featurization._SHORT_TEXT_BYTES", 0)
    full = longfold.train(texts, labels).engine.vocabulary
    monkeypatch.setattr("longfold.engines.sparse.featurization._LARGE_CLASS_BYTES", 1)
    model = longfold.train(texts, labels)
    assert model.engine.vocabulary.unigram_count == full.unigram_count
    assert set(model.engine.vocabulary.keys()) < set(full.keys())
    assert model.predict(texts) == labels


def test_train_and_predict_in_chunks_do_not_depend_on_thread_count(monkeypatch):
    texts, labels = corpora.make_single_label_corpus(3000)
    monkeypatch.setattr("longfold.engines.sparse.solver._MIN_SHARD_ENTRIES", 1000)
    monkeypatch.setattr("longfold.text.columns._CHUNK_CHARS", 5000)
    probabilities = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("LONGFOLD_THREADS", thread_count)
        model = longfold.train(texts, labels)
        probabilities.append(model.predict_proba(texts))
        assert model.predict([*texts, ""]) == [*model.predictions(texts).labels, None]
    np.testing.assert_array_equal(*probabilities)
