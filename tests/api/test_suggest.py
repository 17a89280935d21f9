from collections import Counter

import inbox
import pytest

import longfold


def test_suggest_without_labels_covers_every_topic():
    texts, labels = inbox.make_messages(600, class_weights=(6, 3, 1))
    indices = longfold.suggest(texts, count=30)
    assert len(set(indices)) == 30
    assert min(Counter(labels[index] for index in indices)[label] for label in inbox.CLASSES) >= 2
    assert indices == longfold.suggest(texts, count=30)


def test_suggest_skips_labelled_empty_and_duplicate_texts():
    texts, labels = inbox.make_messages(200)
    texts = [
        f"{text} {other}"
        for text, other in zip(texts, inbox.make_messages(200, seed=1)[0], strict=True)
    ]
    all_texts = [*texts, *(text.upper() + " Sent from my phone." for text in texts), "", " "]
    indices = longfold.suggest(all_texts, labels[:50] + [None] * 352, count=400)
    assert sorted(index % 200 for index in indices) == list(range(50, 200))


def test_suggest_with_one_labelled_class_selects_others():
    texts, labels = inbox.make_messages(600)
    partial_labels = [
        label if label == "billing" and row < 120 else None for row, label in enumerate(labels)
    ]
    indices = longfold.suggest(texts, partial_labels, count=20)
    assert sum(labels[index] == "billing" for index in indices) <= 3


def test_suggest_with_all_labelled_returns_nothing():
    assert longfold.suggest(*inbox.make_messages(20)) == []


@pytest.mark.parametrize("count", [0, 2.5, 10**6])
def test_suggest_with_invalid_count_raises(count):
    with pytest.raises(longfold.InputError, match="ask for 1 to 5,000"):
        longfold.suggest(["a", "b"], count=count)


def test_suggest_with_few_labels_of_rare_class_finds_more():
    texts, labels = inbox.make_messages(1500, class_weights=(49, 49, 2))
    rare_rows = [row for row, label in enumerate(labels) if label == "faults"]
    labelled_rows = {*range(40), *rare_rows[:2]}
    partial_labels = [label if row in labelled_rows else None for row, label in enumerate(labels)]
    indices = longfold.suggest(texts, partial_labels, count=30)
    assert sum(labels[index] == "faults" for index in indices) >= 5  # 0.6 at random


def test_suggest_with_description_of_rare_class_finds_it():
    texts, labels = inbox.make_messages(1500, class_weights=(49, 49, 2))
    indices = longfold.suggest(texts, count=20, classes={"broken": "faults", "other": ""})
    assert len(set(indices)) == 20
    assert sum(labels[index] == "faults" for index in indices) >= 6


@pytest.mark.parametrize("convert", [lambda label: [label], lambda label: [], len])
@pytest.mark.parametrize("count", [1, 25, 159])
def test_suggest_with_any_label_type_returns_distinct_unlabelled_rows(convert, count):
    texts, labels = inbox.make_messages(200)
    values = list(map(convert, texts if convert is len else labels))
    indices = longfold.suggest(texts, inbox.keep_first_labels(values, 40), count)
    assert len(set(indices)) == count
    assert min(indices) >= 40
