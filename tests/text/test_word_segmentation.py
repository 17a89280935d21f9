from itertools import pairwise

import numpy as np
import pytest

import longfold
from longfold.model.top_terms import find_top_class_terms
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize_with_spans
from longfold.text.word_segmentation import find_word_starts


def split_words(text, weak_indices=()):
    _, spans = tokenize_with_spans(as_texts([text]), 8, 60)
    association = np.ones(len(spans))
    association[0], association[list(weak_indices)] = -np.inf, 0
    starts = [*find_word_starts(text, spans, association), len(spans)]
    return [text[spans[first, 0] : spans[end - 1, 1]] for first, end in pairwise(starts)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("新型iPhoneのカメラで食べる、写真", "新型 iPhone の カメラ で 食べる 、 写真"),
        ("한국어 문장을 읽다", "한국어 문장을 읽다"),
        ("déjà vu!😀😀", "déjà vu ! 😀 😀"),
    ],
)
def test_find_word_starts_joins_adjacent_characters_of_one_script(text, expected):
    assert split_words(text) == expected.split()


def test_find_word_starts_splits_long_word_at_lowest_association():
    assert split_words("计算机科学研究所", weak_indices=[3, 5]) == ["计算机", "科学", "研究所"]


JAPANESE = ["新しいカメラを買った。写真がきれいだ。", "サッカーの試合を見た。選手が走った。"]


@pytest.mark.parametrize("recipe", ["fast", "hft"])
def test_explanations_and_class_terms_in_japanese_are_whole_words(recipe):
    texts, labels = as_texts(JAPANESE * 20), [0, 1] * 20
    model = longfold.train(texts, labels, recipe)
    assert {"カメラ", "写真"} <= {word.text for word in model.explain(JAPANESE[0]).words}
    y_pred = np.eye(2, dtype=bool)[labels]
    cameras, football = find_top_class_terms(model.engine, model.task, texts, y_pred)
    assert {"カメラ", "写真"} & set(cameras)
    assert {"サッカー", "試合"} & set(football)
    assert [term["word"] for term in model.validation["giveaways"]] == ["新しい", "サッカー"]
