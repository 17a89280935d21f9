import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import longfold
from longfold import InputError
from longfold.tasks.inference import infer_task
from longfold.tasks.labels import parse_labels, warn_about_suspicious_classes


def test_parse_labels_integer_lists_are_not_indicators():
    assert parse_labels([[0, 1], [1], [0]]) == [[0, 1], [1], [0]]
    assert parse_labels([[0, 1], [0, 1]]) == [[0, 1], [0, 1]]
    assert parse_labels([[0, 1], [1, 0]]) == [[1], [0]]


def test_parse_labels_distribution_gives_argmax():
    assert parse_labels([{"a": 1.0, "b": 0.0}, {"a": 0.3, "b": 0.4, "c": 0.3}, {}]) == [
        "a",
        "b",
        None,
    ]
    with pytest.raises(InputError, match="from 0 to 1"):
        parse_labels([{"name": "a"}])


def test_space_separated_tags_warn_and_two_word_names_do_not(caplog):
    warn_about_suspicious_classes(
        ["bad", "good", "very bad", "very good", "credit card", "debit card"]
    )
    assert not caplog.text
    warn_about_suspicious_classes(["java", "sql", "java sql"])
    assert "`label_separator=' '`" in caplog.text


def test_hash_separated_tags_warn_and_language_names_do_not(caplog):
    warn_about_suspicious_classes(["C", "C#", "F#", "C++", "sport/golf", "sport/tennis"])
    assert not caplog.text
    warn_about_suspicious_classes(["a", "b", "a#b"])
    assert "`label_separator='#'`" in caplog.text


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "float64", "object"])
def test_parse_labels_frame_with_missing_row_is_unlabelled(dtype):
    frame = pd.DataFrame({"a": [1, 0], "b": [1, 0]}).astype(dtype).reindex(range(3))
    assert parse_labels(frame) == [["a", "b"], [], None]


@pytest.mark.parametrize("make_table", [pa.table, pl.DataFrame])
def test_parse_labels_arrow_and_polars_tables_use_column_names(make_table):
    table = make_table({"a": [1, 0, None], "b": [True, False, None]})
    assert parse_labels(table) == [["a", "b"], [], None]


@pytest.mark.parametrize("make_matrix", [scipy.sparse.csr_matrix, scipy.sparse.coo_array, np.array])
def test_parse_labels_matrix_gives_column_indices(make_matrix):
    assert parse_labels(make_matrix([[1, 0, 1], [0, 0, 0]])) == [[0, 2], []]
    with pytest.raises(InputError, match="0 or 1"):
        parse_labels(make_matrix([[1, 2]]))


def test_parse_labels_intervals_are_strings():
    assert parse_labels(pd.cut(pd.Series([1, 7, 99]), [0, 5, 10])) == ["(0, 5]", "(5, 10]", None]


def test_parse_labels_hugging_face_class_label_minus_one_is_missing():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(label=datasets.ClassLabel(num_classes=2))
    dataset = datasets.Dataset.from_dict({"label": [1, -1, 0]}, features)
    for column in (dataset["label"], dataset.with_format("numpy")["label"]):
        assert parse_labels(column) == [1, None, 0]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_train_ordinal_takes_order_from_dtype(library):
    order = ["low", "medium", "high"]
    labels = {
        "pandas": pd.Series(pd.Categorical(order * 10, order, ordered=True)),
        "polars": pl.Series(order * 10, dtype=pl.Enum(order)),
    }[library]
    texts = [f"{label} number {row}" for row, label in enumerate(order * 10)]
    assert longfold.train(texts, labels, ordinal=True).classes == order


def test_infer_task_ordinal_codes_with_underscores_are_not_numbers():
    with pytest.raises(InputError, match="must be one number"):
        infer_task(["1_5", "2_0", "3"], ordinal=True)
