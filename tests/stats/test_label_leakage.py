import random

import corpora
import numpy as np
import pytest

from longfold.stats.label_leakage import find_leaking_terms
from longfold.text.columns import as_texts

QUEUES = ["Billing", "Sales", "Support"]


def make_bodies(count, sentences=3):
    rng = random.Random(0)
    return [" ".join(corpora.make_sentence(rng) for _ in range(sentences)) for _ in range(count)]


def find_terms(texts, classes):
    return find_leaking_terms(as_texts(texts), np.eye(max(classes) + 1, dtype=bool)[classes])


@pytest.mark.parametrize("sentences", [3, 100])
@pytest.mark.parametrize("layout", ["X-Routed-To: {queue}\n{body}", "{body}\nQueue: {queue}"])
def test_header_or_footer_word_is_reported_as_written(layout, sentences):
    classes = sorted([0, 1, 2] * 40)
    texts = [
        layout.format(queue=QUEUES[number], body=body)
        for number, body in zip(classes, make_bodies(120, sentences), strict=True)
    ]
    assert find_terms(texts, classes) == list(enumerate(QUEUES))


def test_ambiguous_word_is_reported_as_a_bigram():
    classes, rng = [0, 1, 2] * 50, random.Random(0)
    texts = [
        f"Queue: {QUEUES[number]}\n{body} {rng.choice(QUEUES)}"
        for number, body in zip(classes, make_bodies(150), strict=True)
    ]
    assert find_terms(texts, classes) == [
        (0, "Queue: Billing"),
        (1, "Queue: Sales"),
        (2, "Queue: Support"),
    ]


def test_word_of_a_rare_class_is_reported():
    texts = [body + " ÉSCALÉ" * (row < 60) for row, body in enumerate(make_bodies(2000))]
    assert find_terms(texts, [1] * 60 + [0] * 1940) == [(1, "ÉSCALÉ")]


def test_word_with_low_precision_is_not_reported():
    texts = [body + " refund" * (row < 200) for row, body in enumerate(make_bodies(2000))]
    assert find_terms(texts, [1] * 60 + [0] * 1940) == []


def test_multilabel_classes_are_checked_independently():
    y_true = np.random.default_rng(0).random((300, 3)) < 0.3
    texts = [
        body + " tag7" * int(row[2]) for body, row in zip(make_bodies(300), y_true, strict=True)
    ]
    assert find_leaking_terms(as_texts(texts), y_true) == [(2, "tag7")]


def test_topical_words_are_not_reported():
    texts, labels = corpora.make_single_label_corpus(600)
    assert find_terms(texts, np.unique(labels, return_inverse=True)[1]) == []


@pytest.mark.parametrize("texts", [["yes", "no"] * 5, ["", " "] * 50])
def test_tiny_or_empty_corpus_reports_nothing(texts):
    assert find_terms(texts, [0, 1] * (len(texts) // 2)) == []


def test_term_in_a_script_without_spaces_is_reported_as_a_whole_word():
    texts = [
        f"{body} 部署は{('経理', '営業')[row % 2]}" for row, body in enumerate(make_bodies(80))
    ]
    assert find_terms(texts, [0, 1] * 40) == [(0, "経理"), (1, "営業")]
