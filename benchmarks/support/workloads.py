"""Synthetic inputs for timing, built from the words of one corpus. No default was tuned on them."""

import csv
from functools import cache

import numpy as np

from support.harness import read_split
from support.peers import CLASS_NAMES

_CLASS_COUNT = 200  # of the workload "200 classes"
_ARTICLE_WORDS, _MANY_CLASSES_WORDS, _SHORT_DOCUMENT_WORDS = 500, 200, 25


@cache
def _read_words_by_class(corpus, split):
    """Return the words of the concatenated texts of each of two classes."""
    texts, labels = read_split(corpus, split)
    pairs = list(zip(texts, labels, strict=True))
    return [
        " ".join(text for text, label in pairs if label == selected).split()
        for selected in sorted(set(labels))[:2]
    ]


def _make_row(workload, index, words, rng):
    """Return a text and its label. `index % 2` is the class of the corpus that `words` are from."""
    if workload == "200 classes":  # Each class has five keywords, and a document contains three.
        class_id = index // 2 % _CLASS_COUNT
        keywords = [f"cue{class_id}x{number}" for number in rng.integers(5, size=3)]
        return " ".join([*words, *keywords]), f"c{class_id}"
    score = round(index % 2 + rng.random(), 3)
    labels = {"articles": "ab"[index % 2], "scores": score, "no labels": ""}
    return " ".join(words), labels[workload]


def _iter_rows(corpus, split, workload, size):
    length = _MANY_CLASSES_WORDS if workload == "200 classes" else _ARTICLE_WORDS
    count, length = (-size, _SHORT_DOCUMENT_WORDS) if size < 0 else (max(size // length, 1), length)
    words_by_class, rng = _read_words_by_class(corpus, split), np.random.default_rng(0)
    for index in range(count):
        words = words_by_class[index % 2]
        start = index // 2 * length % (len(words) - length)
        text, label = _make_row(workload, index, words[start : start + length], rng)
        if workload == "no labels" and size < 0:  # Too few would contain a class name by chance.
            text += f" {CLASS_NAMES[index % 2]}"
        yield text, label


def write_workload(path, corpus, split, workload, size):
    """Write a CSV file of about `size` words or, if `size` is negative, `-size` short documents."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *_iter_rows(corpus, split, workload, size)])
