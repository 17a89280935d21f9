import json
import random

import corpora
import numpy as np
import pandas as pd
import pytest

import longfold
from longfold.stats.metrics import ConfusionCounts, compute_f1_contributions, compute_rate_interval


def make_many_label_corpus(count, seed=0):
    rng = random.Random(seed)
    labels = [rng.sample(range(1200), 2) for _ in range(count)]
    return [corpora.make_sentence(rng, [f"cue{n}" for n in row]) for row in labels], labels


def make_rating_corpus(count, seed=0):
    texts, labels = corpora.make_noisy_corpus(count, seed=seed)
    return texts, [len(text) / 100 + (y == "space") for text, y in zip(texts, labels, strict=True)]


@pytest.mark.parametrize(
    ("make_corpus", "options", "expected_metric"),
    [
        (corpora.make_noisy_corpus, {"target": "precision=0.85"}, "accuracy"),
        (corpora.make_multilabel_corpus, {}, "micro_f1"),
        (make_many_label_corpus, {}, "micro_f1"),
        (make_rating_corpus, {"ordinal": True}, "mean_absolute_error"),
    ],
)
def test_slice_metrics_equal_those_of_the_subset(make_corpus, options, expected_metric):
    texts, labels = make_corpus(900)
    model = longfold.train(texts, labels, **options)
    old_model = longfold.train(texts[::6], labels[::6], ordinal="ordinal" in options)
    texts, labels = make_corpus(120, seed=1)
    texts[0], labels[1] = "", None
    values = ["b", "a", "a"] * 40
    slices = model.evaluate(texts, labels, by=values, against=old_model)["by_group"]
    assert [(row["value"], row["documents"]) for row in slices] == [("a", 79), ("b", 39)]
    expected = model.evaluate(texts[::3], labels[::3], against=old_model)
    for key in ("accuracy", "accuracy_interval", "coverage", "macro_f1", expected_metric):
        assert slices[1][key] == pytest.approx(expected[key], abs=1e-5)
    low, high = slices[1][f"{expected_metric}_interval"]
    assert low - 1e-9 <= expected[expected_metric] <= high + 1e-9
    comparison = slices[1]["against"]
    assert comparison["metric"] == expected_metric
    for key in ("old", "new", "difference_interval", "fixed", "broken"):
        assert comparison[key] == pytest.approx(expected["against"][key], abs=1e-5)


def test_slices_sort_numbers_by_value_and_put_missing_last(model):
    texts, labels = corpora.make_single_label_corpus(6)
    for values, expected in (
        (["10", None, "9", float("nan"), "x", "9"], ["9", "10", "x", None]),
        (pd.Series(pd.to_datetime(["2024-02", None] * 3)), [pd.Timestamp("2024-02"), None]),
    ):
        slices = model.evaluate(texts, labels, by=values)["by_group"]
        assert [row["value"] for row in slices] == expected


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [(["a"], "1 values, but there are 3"), ([[1], [2], [3]], "Row 1"), ([1, 2, 3], "limit is 2")],
)
def test_slices_with_invalid_values_raise(model, monkeypatch, values, expected_message):
    monkeypatch.setattr("longfold.model.slices.MAX_SLICES", 2)
    with pytest.raises(longfold.InputError, match=expected_message):
        model.evaluate(*corpora.make_single_label_corpus(3), by=values)


@pytest.mark.parametrize("metric", ["macro_f1", "micro_f1"])
def test_f1_interval_covers_the_population_value(metric):
    rng = np.random.default_rng(0)
    y_true = rng.random((40_000, 4)) < [0.5, 0.3, 0.2, 0.1]
    y_pred = y_true ^ (rng.random(y_true.shape) < rng.choice([0.02, 0.3], (40_000, 1)))
    expected = getattr(ConfusionCounts.from_label_matrices(y_true, y_pred), metric)
    intervals = [
        compute_rate_interval(compute_f1_contributions(y_true[i::400], y_pred[i::400], metric))
        for i in range(400)
    ]
    assert 0.92 <= np.mean([low <= expected <= high for low, high in intervals]) <= 0.98


def test_evaluate_by_prints_and_reports_each_slice(cli, write_csv, model_directory, screen):
    texts, labels = corpora.make_single_label_corpus(30, seed=1)
    labels[0], ids = "space", [f"T{n}" for n in range(30)]
    languages = [corpora.MARKUP, " en", "en ", "", "en"] * 6
    data = write_csv("test.csv", id=ids, text=texts, label=labels, language=languages)
    arguments = "evaluate", model_directory, data, "--by", "language", "--against", model_directory
    slices = json.loads(cli(*arguments, "--json").out)["by_group"]
    counts = [(row["value"], row["documents"]) for row in slices]
    assert counts == [(corpora.MARKUP, 6), ("en", 18), (None, 6)]
    assert "82.4% to 100.0%" in cli(*arguments, "--report", "report.html").out
    screen.goto(data.with_name("report.html").as_uri())
    cells = screen.locator(".slices tbody tr").first.locator("> *").all_inner_texts()
    assert cells[:4] == [corpora.MARKUP, "6", "83.3%", "43.6% to 97.0%"]
    assert screen.locator("#errors h3").all_inner_texts() == ["id T0"]
    assert "no column 'month'" in cli("evaluate", model_directory, data, "--by", "month").err
