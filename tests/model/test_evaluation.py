import json

import corpora
import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import longfold


def test_evaluate_macro_f1_excludes_classes_without_support(model):
    texts, _ = corpora.make_single_label_corpus(30, seed=1)
    metrics = model.evaluate(texts[:11], ["garden"] * 11)
    assert metrics["macro_f1"] == pytest.approx(20 / 21)
    assert "roc_auc" not in metrics


def test_evaluate_length_bins_start_at_zero(model):
    metrics = model.evaluate(*corpora.make_single_label_corpus(9, seed=1), length_bins=(2000, 1000))
    assert [(row["from_words"], row["below_words"]) for row in metrics["by_length"]] == [(0, 1000)]


def test_evaluate_applies_prediction_options():
    model, (texts, labels) = (
        longfold.train(*corpora.make_noisy_corpus(600)),
        corpora.make_noisy_corpus(300, seed=1),
    )
    predictions = model.predict(texts, min_confidence=0.8)
    is_correct = [a == b for a, b in zip(predictions, labels, strict=True) if a is not None]
    metrics = model.evaluate(texts, labels, min_confidence=0.8)
    assert 0 < metrics["coverage"] == len(is_correct) / 300 < 1
    assert metrics["accuracy"] == pytest.approx(np.mean(is_correct))
    assert metrics["accuracy"] > metrics["accuracy_without_abstaining"]
    lenient = model.evaluate(texts, labels, threshold=0.05, positive="garden")
    assert lenient["per_class"][0]["recall"] > 0.95
    probabilities = model.predict_proba(texts)[:, 0]
    expected = average_precision_score(np.array(labels) == "garden", probabilities)
    assert lenient["average_precision"] == pytest.approx(expected)


def test_evaluate_against_pairs_models_and_lists_changes(cli, write_csv):
    texts, labels = corpora.make_noisy_corpus(400, seed=1)
    old, new = (
        longfold.train(*corpora.make_noisy_corpus(16)),
        longfold.train(*corpora.make_noisy_corpus(600)),
    )
    old.save("old")
    new.save("new")
    before, after = np.array(old.predict(texts)), np.array(new.predict(texts))
    comparison = new.evaluate(texts, labels, against=old)["against"]
    assert [row["index"] for row in comparison["changed"]] == np.flatnonzero(
        before != after
    ).tolist()
    assert comparison["difference"] == pytest.approx(
        np.mean(after == labels) - np.mean(before == labels)
    )
    assert comparison["fixed"] - comparison["broken"] == round(400 * comparison["difference"])
    assert 0 < comparison["difference_interval"][0] < comparison["difference"]
    write_csv("test.csv", text=texts, label=labels)
    cli_metrics = json.loads(cli("evaluate", "new", "test.csv", "--against", "old", "--json").out)
    assert cli_metrics["against"] == comparison
    assert "score the same" in cli("evaluate", "new", "test.csv", "--against", "new").out


def test_evaluate_unknown_class_counts_as_error(model):
    texts, labels = corpora.make_single_label_corpus(30, seed=1)
    metrics = model.evaluate(texts, ["cooking"] * 3 + labels[3:])
    assert (metrics["accuracy"], metrics["unknown_labels"]) == (0.9, ["cooking"])
    assert sum(row["documents"] for row in metrics["by_length"]) == 30


def test_evaluate_majority_rate_is_that_of_evaluated_documents():
    model = longfold.train(*corpora.make_noisy_corpus(200, positive_fraction=0.8))
    metrics = model.evaluate(*corpora.make_noisy_corpus(100, positive_fraction=0.1, seed=1))
    assert metrics["majority_rate"] == pytest.approx(0.9)


@pytest.mark.parametrize("length_bins", [100, "100", [-1], [None], [float("nan")]])
def test_evaluate_invalid_length_bins_raises_input_error(model, length_bins):
    with pytest.raises(longfold.InputError, match="`length_bins`"):
        model.evaluate(["rocket"], ["space"], length_bins=length_bins)


def test_evaluate_empty_texts_are_left_out(model, caplog):
    texts, labels = corpora.make_single_label_corpus(30, seed=1)
    expected = model.evaluate(texts, labels, against=model) | {"empty_texts": 3}
    assert (
        model.evaluate(["", None, " ", *texts], ["music"] * 3 + labels, against=model) == expected
    )
    assert "Left out 3 empty texts" in caplog.text
    with pytest.raises(longfold.InputError, match="texts are empty"):
        model.evaluate(["", " "], ["music", "space"])
