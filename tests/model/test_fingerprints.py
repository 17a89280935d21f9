import random

import corpora
import pytest

import longfold
from longfold.model import fingerprints
from longfold.text.columns import as_texts, compute_fingerprints


def make_long_texts(count, seed=0):
    rng, labels = random.Random(seed), list(corpora.TOPICS) * (count // 3)
    return [corpora.make_document(rng, [label] * 6) for label in labels], labels


def count_training_overlap(model, texts):
    return model.evaluate(texts, ["space"] * len(texts))["seen_in_training"]


def test_evaluate_whole_training_corpus_warns(model, caplog):
    assert model.evaluate(*corpora.make_single_label_corpus(150))["seen_in_training"] == 150
    assert "among those trained on" in caplog.text


def test_evaluate_counts_long_training_texts_but_not_quotations(tmp_path):
    (texts, labels), (new_texts, _) = make_long_texts(60), make_long_texts(60, seed=1)
    longfold.train(texts, labels).save(tmp_path)
    model = longfold.load(tmp_path)
    assert count_training_overlap(model, [*(text.upper() for text in texts[:20]), *new_texts]) == 20
    replies = [f"{new} {text[:200]}" for new, text in zip(new_texts, texts, strict=True)]
    assert count_training_overlap(model, replies) == 0


@pytest.mark.parametrize("word_count", [0, 10, 60, 400])
def test_fingerprints_do_not_confirm_guess_of_short_or_templated_text(word_count):
    boilerplate = " ".join(f"word{index}" for index in range(word_count))
    secrets = [f"Your code is {code}. {boilerplate}" for code in range(4800, 4830)]
    texts, labels = make_long_texts(30)
    model = longfold.train(texts + secrets, labels + ["space"] * len(secrets))
    assert count_training_overlap(model, secrets) == 0
    assert len(model.training_fingerprints.fingerprints) == len(texts)


def test_count_training_overlap_sampled_corpus_is_estimated(monkeypatch):
    monkeypatch.setattr(fingerprints, "_MAX_FINGERPRINTS", 300)
    (texts, labels), (new_texts, _) = make_long_texts(900), make_long_texts(450, seed=1)
    model = longfold.train(texts, labels)
    assert len(model.training_fingerprints.fingerprints) <= 300
    assert count_training_overlap(model, texts[:450] + new_texts) == pytest.approx(450, rel=0.15)


def test_evaluate_against_warns_only_if_old_model_saw_documents(model, caplog):
    (texts, labels), (new_texts, _) = make_long_texts(60), make_long_texts(60, seed=1)
    old_model = longfold.train(texts, labels)
    replies = [f"{new} {text[:200]}" for new, text in zip(new_texts, texts, strict=True)]
    model.evaluate(replies, labels, against=old_model)
    assert "older model" not in caplog.text
    model.evaluate(texts[:9], labels[:9], against=old_model)
    assert "The older model was trained on 9 of these" in caplog.text


def test_count_training_overlap_byte_fingerprints_match_exact_copies():
    hashes = compute_fingerprints(as_texts(["one", "two"]))
    stored = fingerprints.TrainingFingerprints(hashes, 1.0, None, unit="bytes")
    assert stored.count_training_overlap(as_texts(["one", "one", "TWO", ""])) == 2
