import random

import inbox
import numpy as np
import pytest

import longfold
from longfold.training.semi_supervised import self_training


@pytest.fixture(scope="module")
def few_labels():
    texts, labels = inbox.make_messages(700)
    return texts, inbox.keep_first_labels(labels, 24)


def test_self_training_by_default_improves_accuracy(few_labels):
    texts, labels = few_labels
    model, baseline = longfold.train(texts, labels), longfold.train(texts[:24], labels[:24])
    assert inbox.compute_accuracy(model) > max(inbox.compute_accuracy(baseline) + 0.15, 0.9)
    validation = model.validation
    assert (validation["documents"], validation["trained_on"], sum(validation["class_counts"])) == (
        24,
        24,
        24,
    )
    assert validation["unlabelled"]["accuracy_with"] > validation["unlabelled"]["accuracy_without"]
    repeated_model = longfold.train(texts, labels)
    assert np.array_equal(repeated_model.predict_proba(texts), model.predict_proba(texts))


def test_fold_pseudo_labels_use_only_other_folds(few_labels, monkeypatch):
    vector_sets, predict_from_labels = [], self_training.predict_from_labels

    def spy(documents, labelled, zero_shot):
        vector_sets.append({vector.tobytes() for vector in labelled.embeddings.vectors})
        return predict_from_labels(documents, labelled, zero_shot)

    monkeypatch.setattr(self_training, "predict_from_labels", spy)
    longfold.train(*few_labels)
    *folds, all_vectors = vector_sets
    assert [sum(vector in fold for fold in folds) for vector in all_vectors] == [
        len(folds) - 1
    ] * 24


def test_estimate_with_random_labels_and_unlabelled_duplicates_is_near_chance():
    texts, rng = inbox.make_messages(400)[0], random.Random(1)
    labels = rng.choices("ab", k=100)
    duplicates = [text + " Thanks again." for text in texts[:100]]
    model = longfold.train(texts + duplicates, labels + [None] * 400)
    assert model.validation["unlabelled"]["accuracy_with"] < 0.65


def test_self_training_when_harmful_returns_baseline():
    texts, rng = inbox.make_messages(600)[0], random.Random(1)
    # Only the order of two words tells these classes apart, and the LSA space cannot see it.
    labels = rng.choices(["dog bites", "bites dog"], k=600)
    texts = [f"{label} {text}" for label, text in zip(labels, texts, strict=True)]
    model = longfold.train(texts, inbox.keep_first_labels(labels, 100))
    baseline = longfold.train(texts[:100], labels[:100])
    assert model.validation["unlabelled"]["guessed"] == 0
    assert np.array_equal(model.predict_proba(texts), baseline.predict_proba(texts))


@pytest.mark.parametrize("label_count", [12, 19, 60])
def test_self_training_with_labels_unrelated_to_topics_keeps_accuracy(label_count):
    """The topics form clear clusters, but most documents of every topic have one label."""
    texts, _ = inbox.make_messages(900)
    labels = ["urgent" if index % 4 == 0 else "normal" for index in range(900)]
    model = longfold.train(texts[:600], inbox.keep_first_labels(labels[:600], label_count))
    baseline = longfold.train(texts[:label_count], labels[:label_count])
    assert model.validation["unlabelled"]["guessed"] == 0
    assert model.predict(texts[600:]) == baseline.predict(texts[600:])


def test_self_training_with_outliers_omits_them(few_labels):
    texts, labels = few_labels
    others = [text[::-1] for text in texts]
    model = longfold.train(texts + others, labels + [None] * len(others))
    assert 300 < model.validation["unlabelled"]["guessed"] < 500
    assert inbox.compute_accuracy(model) > 0.9


def test_self_training_with_misleading_descriptions_follows_labels(few_labels):
    swapped = {"billing": "faults", "shipping": "billing", "faults": "shipping"}
    assert inbox.compute_accuracy(longfold.train(*few_labels, classes=swapped)) > 0.9


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"label_separator": ";"}, "one label a document"),
        ({"ordinal": True, "classes": inbox.CLASSES}, "and no order"),
        ({"split_by": list(range(700))}, "With `split_by`"),
    ],
)
def test_unsupported_training_with_unlabelled_rows_warns(few_labels, caplog, options, reason):
    model = longfold.train(*few_labels, **options)
    assert "unlabelled" not in model.validation
    assert "Left out 676 of 700" in caplog.text
    assert reason in caplog.text


def test_self_training_with_many_labels_is_skipped(caplog):
    texts, labels = inbox.make_messages(3400)
    assert (
        "unlabelled" not in longfold.train(texts, inbox.keep_first_labels(labels, 1600)).validation
    )
    assert "would add little" in caplog.text


def test_cascade_with_unlabelled_rows_uses_self_trained_first_stage(few_labels, tiny_encoder):
    model = longfold.train(*few_labels, "hybrid", encoder=tiny_encoder, set={"window": 32})
    assert inbox.compute_accuracy(model) > 0.85
