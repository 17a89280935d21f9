import random

import corpora
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import longfold
from longfold import InputError

TEXTS, LABELS = corpora.make_single_label_corpus(60)


@pytest.mark.parametrize(
    "column",
    [tuple, np.array, pd.Series, pl.Series, pa.array, lambda v: pa.chunked_array([v[:7], v[7:]])],
)
def test_train_with_any_column_type_gives_same_model(column):
    model = longfold.train(column(TEXTS), column(LABELS))
    expected = longfold.train(TEXTS, LABELS).predict_proba(TEXTS)
    np.testing.assert_array_equal(model.predict_proba(column(TEXTS)), expected)


@pytest.mark.parametrize("classes", [["01", "1", "NA"], ["None", "a b", "c, d"], [-1, 2, 10]])
def test_labels_after_save_and_load_are_unchanged(classes, tmp_path):
    labels = [classes[list(corpora.TOPICS).index(label)] for label in LABELS]
    longfold.train(TEXTS, labels).save(tmp_path)
    assert repr(longfold.load(tmp_path).predict(TEXTS)) == repr(labels)


@pytest.mark.parametrize(
    ("texts", "labels", "options", "cause"),
    [
        ([], [], {}, "no documents"),
        (["a", "b"], ["x"], {}, "2 texts and 1 labels"),
        (["a", "b"], ["x", "x"], {}, "two classes"),
        (["a", "b"], [None, None], {}, "No document has a label"),
        (["a", "b"], ["x", 1], {}, "mix types"),
        (["a", {1, 2}], ["x", "y"], {}, "must be a string"),
        ("one string", ["x"], {}, "pass a list"),
        (["", ""], ["x", "y"], {}, "empty or the same"),
        (TEXTS, list(range(60)), {}, "an id"),
        (TEXTS, LABELS, {"recipe": "quick"}, "no recipe 'quick'"),
        (TEXTS, LABELS, {"report": "x.html", "names": ["one"], "device": "x"}, "one for each"),
        (TEXTS, LABELS, {"ordinal": True}, "`classes`, such as low"),
        (TEXTS, LABELS, {"metric": "auc"}, "is unknown"),
        (TEXTS, LABELS, {"seed": -1}, "seed"),
        (TEXTS, LABELS, {"set": {"depth": 2}}, "no setting 'depth'"),
        (TEXTS, LABELS, {"set": {"passes": "many"}}, "whole number"),
        (TEXTS, LABELS, {"valid": (TEXTS, LABELS)}, "all in the training data"),
    ],
)
def test_train_with_bad_input_names_cause(texts, labels, options, cause):
    with pytest.raises(InputError, match=cause):
        longfold.train(texts, labels, **options)


def test_train_with_missing_and_list_like_labels_warns(caplog):
    model = longfold.train(TEXTS, [None, float("nan"), "garden; music", *LABELS[3:]])
    assert "Left out 2 of 60" in caplog.text
    assert "`label_separator=';'`" in caplog.text
    assert model.validation["too_rare_to_judge"] == ["garden; music"]


def test_estimate_with_duplicates_is_not_inflated():
    rng = random.Random(0)
    texts = [" ".join(f"w{rng.randrange(3000)}" for _ in range(30)) for _ in range(300)]
    labels = [rng.randrange(2) for _ in texts]
    assert longfold.train(texts * 3, labels * 3).validation["accuracy"] < 0.62


def test_estimate_with_validation_set_uses_it():
    model = longfold.train(TEXTS, LABELS, valid=corpora.make_single_label_corpus(21, seed=5))
    assert model.validation["documents"] == 21


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("我喜欢足球比赛", "股票市场下跌了"),
        ("サッカーの試合", "株価が下がった"),
        ("ฉันชอบฟุตบอล", "ตลาดหุ้นตกลง"),
    ],
)
def test_train_on_scripts_without_spaces_classifies(first, second):
    texts = [f"{text}{'あ' * index}" for index in range(20) for text in (first, second)]
    assert longfold.train(texts, [0, 1] * 20).predict([first[2:], second[:5]]) == [0, 1]
