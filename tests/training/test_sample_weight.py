import random

import corpora
import inbox
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import KFold, cross_validate

import longfold

TEXTS, LABELS = corpora.make_single_label_corpus(90)


def make_conflicting_corpus(count):
    """Two thirds of the rows swap the two classes, and have a small weight."""
    texts, labels = corpora.make_single_label_corpus(count, classes=2)
    is_trusted = [random.Random(row).random() < 1 / 3 for row in range(count)]
    labels = [labels[row if trusted else -1 - row] for row, trusted in enumerate(is_trusted)]
    return texts, labels, [50 if trusted else 1 for trusted in is_trusted]


def compute_accuracy(model):
    return model.evaluate(*corpora.make_single_label_corpus(100, classes=2, seed=1))["accuracy"]


@pytest.mark.parametrize("recipe", ["fast", "hft", "wordblend", "hybrid"])
def test_train_with_weights_follows_heavier_rows(recipe, request):
    texts, labels, weights = make_conflicting_corpus(600)
    settings = {}
    if recipe == "hybrid":
        settings = {"encoder": request.getfixturevalue("tiny_encoder"), "window": 48}
    model = longfold.train(texts, labels, recipe, set=settings, sample_weight=weights)
    assert compute_accuracy(model) > 0.9


def test_estimate_with_weights_counts_rows_equally():
    texts, labels, weights = make_conflicting_corpus(600)
    assert compute_accuracy(longfold.train(texts, labels)) < 0.5
    validation = longfold.train(texts, labels, sample_weight=weights).validation
    assert validation["accuracy"] == pytest.approx(1 / 3, abs=0.06)


def test_train_with_zero_weights_equals_train_without_those_rows():
    texts, labels = ["orbit rocket", TEXTS[0], "", *TEXTS], ["spam", "music", None, *LABELS]
    model = longfold.train(texts, labels, sample_weight=[0, 0, 0] + [1] * 90)
    expected = longfold.train(TEXTS, LABELS)
    assert model.validation == expected.validation
    np.testing.assert_array_equal(model.predict_proba(TEXTS), expected.predict_proba(TEXTS))


def test_train_with_rescaled_weights_gives_same_model():
    weights = np.random.default_rng(0).uniform(0.1, 3, 90)
    first, second = (
        longfold.train(TEXTS, LABELS, sample_weight=column).predict_proba(TEXTS)
        for column in (weights, pd.Series(1024 * weights))
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"classes": inbox.CLASSES}])
@pytest.mark.parametrize("label_count", [0, 30])
def test_train_with_weights_and_unlabelled_rows_uses_both(options, label_count):
    texts, labels = inbox.make_messages(500)
    labels = inbox.keep_first_labels(labels, label_count if options else label_count + 24)
    model = longfold.train(texts, labels, sample_weight=[1, 2] * 250, **options)
    assert model.validation["unlabelled"]["guessed"] > 200
    assert inbox.compute_accuracy(model) > 0.9


@pytest.mark.parametrize("weight", [-1, None, float("nan"), float("inf"), "heavy", [1]])
def test_train_with_invalid_weight_names_its_row(weight):
    with pytest.raises(longfold.InputError, match=r"`sample_weight`.*row 3 "):
        longfold.train(TEXTS, LABELS, sample_weight=[1, 1, weight] + [1] * 87)


@pytest.mark.parametrize(("weights", "cause"), [([1], "and 1 weights"), ([0] * 90, "0 for every")])
def test_train_with_unusable_weight_column_names_cause(weights, cause):
    with pytest.raises(longfold.InputError, match=cause):
        longfold.train(TEXTS, LABELS, sample_weight=weights)


def test_weight_option_reads_column_and_reports_bad_rows(cli, write_csv):
    texts, labels, weights = make_conflicting_corpus(600)
    write_csv("data.csv", text=texts, topic=labels, trust=weights)
    assert cli("train", "data.csv", "-o", "model", "--weight", "trust").status == 0
    assert compute_accuracy(longfold.load("model")) > 0.9
    write_csv("data.csv", text=texts, topic=labels, trust=[1, "", *weights[2:]])
    outcome = cli("train", "data.csv", "-o", "model", "--weight", "trust")
    assert outcome.status == 2
    assert "--weight needs a number of 0 or more for each text, but row 2 " in outcome.err


def test_classifier_with_routed_weights_passes_them_to_fit():
    texts, labels, weights = make_conflicting_corpus(600)
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = longfold.Classifier().set_fit_request(sample_weight=True)
        results = cross_validate(
            classifier.set_score_request(sample_weight=True),
            texts,
            labels,
            params={"sample_weight": weights},
            cv=KFold(3, shuffle=True, random_state=0),
        )
    assert results["test_score"].min() > 0.9
