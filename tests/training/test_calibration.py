"""Calibration and targets must hold for the traffic that the training data shows."""

import random
from unittest import mock

import corpora
import inbox
import numpy as np
import pytest

import longfold
from longfold.training import calibration, scoring


def make_alerts(count, source_count=60, seed=0):
    """Each source has one arbitrary label, so nothing generalizes to an unseen source."""
    sources = inbox.make_random_words("sources", source_count)
    teams = random.Random(0).choices(["network", "storage", "security"], k=source_count)
    indices = random.Random(seed).choices(range(source_count), k=count)
    return [f"ALERT from {sources[index]}" for index in indices], [teams[i] for i in indices]


@pytest.mark.parametrize("source_count", [12, 60, 500])
@pytest.mark.parametrize("split_by", [None, range(1500)])
def test_estimate_with_recurring_texts_matches_new_traffic(source_count, split_by):
    model = longfold.train(*make_alerts(1500, source_count), split_by=split_by)
    texts, labels = make_alerts(1000, source_count, seed=1)
    accuracy = model.evaluate(texts, labels)["accuracy"]
    estimate = model.validation.get("accuracy_with_repeats", model.validation["accuracy"])
    assert estimate == pytest.approx(accuracy, abs=0.05)
    assert model.predictions(texts).confidence.mean() == pytest.approx(accuracy, abs=0.1)
    assert split_by or (model.validation["accuracy"] or 0) < 0.6


@pytest.mark.parametrize("source_count", [12, 60, 500])
def test_precision_target_with_recurring_texts_answers_them(source_count):
    model = longfold.train(*make_alerts(1500, source_count), target="precision=0.9")
    metrics = model.evaluate(*make_alerts(1000, source_count, seed=1))
    assert metrics["coverage"] > 0.9
    assert metrics["accuracy"] >= 0.9
    assert model.validation["coverage_with_repeats"] == pytest.approx(metrics["coverage"], abs=0.06)


def test_summary_with_canned_class_reports_its_recall_with_repeats(cli, write_csv):
    texts, labels = corpora.make_noisy_corpus(400)
    write_csv(
        "data.csv", text=texts + ["I am away until Monday."] * 100, label=labels + ["x"] * 100
    )
    stdout = cli("train", "data.csv", "-o", "model", "--target", "precision=0.9").out
    assert ["x", "100", "0.0%", "100.0%"] in [line.split() for line in stdout.splitlines()]
    assert "With repeats" in stdout
    assert "Never predicted" not in stdout
    assert longfold.load("model").predict(["I am away until Monday."]) == ["x"]


def test_recall_target_for_canned_class_finds_its_variants():
    texts, labels = corpora.make_noisy_corpus(400)
    reply = "Thank you for your message. I am away until Monday and will reply when I return."
    model = longfold.train(
        texts + [reply] * 100, labels + ["away"] * 100, target="recall=0.9", positive="away"
    )
    assert model.predict([reply, reply.replace("Monday", "Friday")]) == ["away", "away"]
    assert "away" not in model.predict(corpora.make_noisy_corpus(200, seed=1)[0])


def test_precision_target_with_oversampled_rows_holds_on_unseen_texts():
    texts, labels = corpora.make_noisy_corpus(1500)
    model = longfold.train(texts * 3, labels * 3, target="precision=0.92")
    assert model.evaluate(*corpora.make_noisy_corpus(3000, seed=1))["accuracy"] >= 0.92


def test_estimate_without_recurring_traffic_has_no_repeat_keys():
    texts, labels = make_alerts(600)
    unique_valid = [f"ALERT from host{index}" for index in range(30)], labels[:30]
    for model in [
        longfold.train(*corpora.make_noisy_corpus(200)),
        longfold.train(texts, labels, group=texts),
        longfold.train(texts, labels, valid=unique_valid),
    ]:
        assert "accuracy_with_repeats" not in model.validation


def test_validation_set_with_repeats_is_calibrated_for_them():
    texts, labels = make_alerts(400, source_count=500, seed=1)
    model = longfold.train(*make_alerts(1500, source_count=500), valid=(texts, labels))
    expected = model.evaluate(texts, labels)["accuracy"]
    assert model.validation["accuracy_with_repeats"] == pytest.approx(expected, abs=0.05)


def test_estimate_with_empty_texts_omits_them():
    texts, labels = corpora.make_single_label_corpus(90)
    validation = longfold.train([*texts, "", " ", None], [*labels, *labels[:3]]).validation
    assert (validation["documents"], validation["accuracy"]) == (90, 1)


def test_precision_target_on_small_samples_is_rarely_missed():
    texts, labels = corpora.make_noisy_corpus(4000, seed=99)
    outcomes = []
    for seed in range(12):
        for level in (0.85, 0.9, 0.95):
            corpus = corpora.make_noisy_corpus(400, seed=seed)
            model = longfold.train(*corpus, target=f"precision={level}")
            if model.validation["target"]["supported"]:
                outcomes.append(model.evaluate(texts, labels)["accuracy"] >= level)
    assert len(outcomes) >= 12
    assert np.mean(outcomes) >= 0.9


def make_dated_corpus(count):
    texts, labels = corpora.make_noisy_corpus(count)
    return texts, labels, random.Random(0).sample(range(count), count)


def test_precision_target_with_split_by_uses_earlier_windows(monkeypatch):
    texts, labels, days = make_dated_corpus(1500)
    test_corpus = corpora.make_noisy_corpus(3000, seed=1)
    model = longfold.train(texts, labels, split_by=days, target="precision=0.92")
    metrics = model.evaluate(*test_corpus)
    assert model.validation["documents"] == 150
    assert metrics["accuracy"] >= 0.92
    monkeypatch.setattr(scoring, "_TIME_WINDOW_COUNT", 1)
    single_split = longfold.train(texts, labels, split_by=days, target="precision=0.92")
    assert metrics["coverage"] > single_split.evaluate(*test_corpus)["coverage"] + 0.1


def test_precision_target_with_recent_drift_ignores_earlier_windows():
    texts, labels, days = make_dated_corpus(1500)
    rng = random.Random(0)
    labels = [
        rng.choice(labels) if day >= 1350 else label
        for label, day in zip(labels, days, strict=True)
    ]
    model = longfold.train(texts, labels, split_by=days, target="precision=0.85")
    assert not model.validation["target"]["supported"]


@pytest.mark.parametrize("day_count", [2, 3, 300])
def test_time_windows_with_few_dates_or_late_classes_still_train(day_count):
    texts, labels = corpora.make_single_label_corpus(300)  # The classes appear one after another.
    days = [row * day_count // 300 for row in range(300)]
    model = longfold.train(texts, labels, split_by=days, target="precision=0.8")
    assert model.predict(texts, min_confidence=0) == labels


@pytest.mark.parametrize("first_annotated_row", [0, 340])
def test_time_windows_with_passage_stage_are_scored_out_of_sample(first_annotated_row):
    """The labels are random, so only a model that was fitted to a window could classify it."""
    rng = random.Random(0)
    words = inbox.make_random_words("windows", 3000)
    texts = [" ".join(rng.choices(words, k=30)) for _ in range(400)]
    labels = rng.choices("ab", k=400)
    spans = [[{"label": label, "start": 0, "end": 20}] for label in labels]
    spans[:first_annotated_row] = [None] * first_annotated_row
    accuracies = []

    def record_windows(*arguments):
        for window in scoring.score_earlier_windows(*arguments):
            y_pred = np.array(["a", "b"])[window.inputs.logits.argmax(axis=1)]
            accuracies.append(np.mean(y_pred == window.labels))
            yield window

    with mock.patch.object(calibration, "score_earlier_windows", record_windows):
        longfold.train(texts, labels, spans=spans, split_by=range(400), target="precision=0.9")
    assert np.mean(accuracies) < 0.75
