import random

import corpora
import inbox
import numpy as np
import pytest

import longfold
from longfold import InputError


@pytest.fixture(scope="module")
def zero_shot_model():
    return longfold.train(inbox.make_messages(600)[0], None, classes=inbox.CLASSES)


def test_train_from_names_keeps_class_order(zero_shot_model):
    assert zero_shot_model.classes == inbox.CLASSES
    assert inbox.compute_accuracy(zero_shot_model) > 0.95


def test_train_from_names_has_no_estimate_and_low_confidence(zero_shot_model, tmp_path):
    zero_shot_model.save(tmp_path)
    model = longfold.load(tmp_path)
    validation = model.validation
    assert (validation["method"], validation["accuracy"], validation["calibrated"]) == (
        None,
        None,
        False,
    )
    assert (validation["per_class"], validation["trained_on"]) == ([], 0)
    confidence = model.predictions(inbox.make_messages(200, seed=5)[0]).confidence
    assert 0.4 < confidence.mean() < 0.65
    assert confidence.max() < 0.95


def test_train_from_names_records_top_terms_and_explains(zero_shot_model):
    top_terms = zero_shot_model.validation["unlabelled"]["telling_words"]
    assert [words[0] for words in top_terms] == inbox.CLASSES
    assert (
        zero_shot_model.explain(inbox.make_message(random.Random(1), "shipping")).label
        == "shipping"
    )


def test_train_from_names_with_unequal_classes_finds_shares():
    shares = 7, 2, 1
    model = longfold.train(inbox.make_messages(800, shares)[0], None, classes=inbox.CLASSES)
    assert model.validation["unlabelled"]["shares"] == pytest.approx([0.7, 0.2, 0.1], abs=0.06)
    assert inbox.compute_accuracy(model, shares) > 0.9


def test_train_with_unknown_name_requires_description():
    texts, labels = inbox.make_messages(400)
    with pytest.raises(InputError, match=r"words for 'money'.*description"):
        longfold.train(texts, None, classes=["money", "shipping", "faults"])
    model = longfold.Classifier(classes={3: "billing", 1: "shipping", 2: "faults"}).fit(texts)
    assert model.score(texts, [(3, 1, 2)[inbox.CLASSES.index(each)] for each in labels]) > 0.95


def test_train_with_labels_for_some_classes_uses_names_for_others():
    texts, labels = inbox.make_messages(500)
    partial_labels = [
        "A" if label == "billing" else None for label in inbox.keep_first_labels(labels, 15)
    ]
    model = longfold.train(texts, partial_labels, classes=["A", "shipping", "faults"])
    assert model.validation["class_counts"] == [partial_labels.count("A"), 0, 0]
    assert model.validation["accuracy"] is None
    expected = ["A" if label == "billing" else label for label in labels]
    assert np.mean(np.array(model.predict(texts)) == expected) > 0.95


def test_train_from_names_with_validation_set_has_estimate():
    texts, labels = inbox.make_messages(100, seed=3)
    wrong_half = [*labels[:50], *(inbox.CLASSES[inbox.CLASSES.index(x) - 1] for x in labels[50:])]
    model = longfold.train(
        inbox.make_messages(400)[0], None, classes=inbox.CLASSES, valid=(texts, wrong_half)
    )
    assert model.validation["method"] == "valid"
    assert model.validation["accuracy"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (100, {"classes": None}, "name the `classes`"),
        (100, {"ordinal": True}, "No document has a label"),
        (100, {"target": "precision=0.9"}, "too few labels for `target`"),
        (100, {"classes": ["billing"]}, "two or more different names"),
        (100, {"classes": ["billing", ""]}, "Each class needs one name"),
        (100, {"classes": {"billing": 3, "faults": "x"}}, "must be text"),
        (8, {}, "too few to find 3 classes"),
    ],
)
def test_train_from_names_with_unsupported_option_raises(count, options, message):
    with pytest.raises(InputError, match=message):
        longfold.train(inbox.make_messages(count)[0], None, **{"classes": inbox.CLASSES} | options)


def test_train_without_shared_words_raises_or_is_finite():
    texts = [f"only{number}" for number in range(600)]
    with pytest.raises(InputError, match="do not use the words"):
        longfold.train(texts, None, classes=["a", "b"])
    model = longfold.train(texts, inbox.keep_first_labels(["a", "b"] * 300, 4))
    assert np.isfinite(model.predict_proba(texts)).all()
    assert len(longfold.suggest(texts, count=5)) == 5


def test_train_from_names_with_encoder_saves_sparse_model(tiny_encoder, monkeypatch):
    monkeypatch.setattr(
        "longfold.training.semi_supervised.zero_shot._MAX_DOCUMENTS_WITHOUT_BUDGET", 150
    )
    texts, labels = corpora.make_single_label_corpus(300)
    classes = {topic: " ".join(words) for topic, words in corpora.TOPICS.items()}
    model = longfold.train(texts, None, classes=classes, encoder=tiny_encoder)
    assert model.recipe.name == "fast"
    assert model.evaluate(*corpora.make_single_label_corpus(90, seed=1))["accuracy"] > 0.9
    with pytest.raises(InputError, match="uses none"):
        longfold.train(texts, labels, classes=classes, encoder=tiny_encoder)
