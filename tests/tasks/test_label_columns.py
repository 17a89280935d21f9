import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_files import read_corpus

from longfold import InputError
from longfold.data.labelled import read_held_out, read_labelled
from longfold.data.options import ReadOptions


@pytest.fixture
def read_labels(write_csv, caplog):
    """Return a function from the label columns of a CSV file to their parsed labels."""
    caplog.set_level("INFO")

    def read(classes=(), null_value=None, **columns):
        texts = [f"text {row}" for row in range(len(next(iter(columns.values()))))]
        path = write_csv("x.csv", text=texts, **columns)
        options = ReadOptions(label=list(columns), classes=classes, null_value=null_value)
        return read_labelled([str(path)], options).labels

    return read


def test_list_cells_are_parsed(tmp_path):
    content = "text\tlabels\na\t['x', 'y']\nb\t[]\nc\t\n"
    assert read_corpus(tmp_path / "x.tsv", content)[1] == [["x", "y"], [], None]
    content = "text,labels\na,x; 2\n"
    assert read_corpus(tmp_path / "x.csv", content, label_separator=";")[1] == [["x", "2"]]


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ("t,1.0,TRUE\nt,0,0\nt,,\n", [["a", "b"], [], None]),
        ("t,1,\nt,,\n", [["a"], []]),
        ("t,red, blue\nt,,red\nt,,\n", [["red", "blue"], ["red"], None]),
    ],
)
def test_several_columns_give_indicators_or_tags(tmp_path, rows, labels):
    assert read_corpus(tmp_path / "x.csv", "text,a,b\n" + rows, label=["a", "b"])[1] == labels


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Tech", "tech", "tech ", "TECH"], ["tech"] * 4),
        (["cafe\u0301", "café", "café", "cafe"], ["café"] * 3 + ["cafe"]),
        (["fault.", "fault", "fault"], ["fault"] * 3),
        (["3", "3.0", "4.00"], ["3", "3", "4"]),
        (["Y", "yes", "yes", "FALSE"], ["yes"] * 3 + ["FALSE"]),
        (["2024-03-01", "2024-03-01", "2024-03-01 00:00:00"], ["2024-03-01"] * 3),
        (['["A", "b"]', '["a"]', '["a"]'], [["a", "b"], ["a"], ["a"]]),
    ],
)
def test_variants_merge_to_most_frequent_with_notice(read_labels, caplog, cells, labels):
    assert read_labels(label=cells) == labels
    assert "differ only in spelling" in caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        ["01", "1"],
        ["1.1", "1.10"],
        ["250.0", "250.00", "250.1"],
        ["3.0", "x"],
        ["y", "yes", "z"],
        ["[deleted]", "kept"],
        ["(0, 5]", "(5, 9]"],
    ],
)
def test_distinct_labels_are_unchanged(read_labels, cells):
    assert read_labels(label=cells) == cells


@pytest.mark.parametrize(
    ("classes", "cells", "labels"),
    [
        (["False", "True"], ["TRUE", "FALSE"], ["True", "False"]),
        ([False, True], ["1", "0"], ["True", "False"]),
        (["1.0", "1.5"], ["1", "1.5"], ["1.0", "1.5"]),
        (["250.0", "250.00", "250.1"], ["250.00", "250.0"], ["250.00", "250.0"]),
        (["Tech"], ["tech", "tech", "new"], ["Tech", "Tech", "new"]),
        (["us", "US"], ["US", "us", "Us"], ["US", "us", "Us"]),
    ],
)
def test_variants_take_spelling_of_model_classes(read_labels, classes, cells, labels):
    assert read_labels(classes, label=cells) == labels


def test_spreadsheet_errors_are_missing(read_labels):
    assert read_labels(label=["#N/A", "#REF!", "#tag", "N/A"]) == [None, None, "#tag", "N/A"]


@pytest.mark.parametrize(
    ("yes", "no"),
    [("Y", "N"), ("x", ""), ("✓", ""), ("✔\ufe0f", "x"), ("TRUE", "false"), ("1", "-")],
)
def test_indicator_columns_with_any_marks_give_labels(read_labels, yes, no):
    assert read_labels(a=[yes, no, no], b=[yes, yes, no]) == [["a", "b"], ["b"], []]


@pytest.mark.parametrize(
    "cells",
    [
        ['["a", "b"]', "a"],
        ["['a' 'b']", "['a']"],
        ["('a', 'b')", "('a',)"],
        ["{'b', 'a'}", "{'a'}"],
        ["[a, b]", "[a]"],
        ["{a,b}", "{a}"],
        ['{"a": true, "b": true}', '{"a": true, "b": false}'],
        ["{'a': 0.9, 'b': 0.7}", "{'a': 1.0, 'b': 0.1}"],
    ],
)
def test_list_syntaxes_are_equal(read_labels, cells):
    assert read_labels(label=cells) == [["a", "b"], ["a"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["[1, 0, 1]", "[0, 0, 0]"],
        ["[1. 0. 1.]", "[0. 0. 0.]"],
        ["[true,false,true]", "[false,false,false]"],
    ],
)
def test_indicator_lists_give_label_indices(read_labels, cells):
    assert read_labels(label=[*cells, ""]) == [[0, 2], [], None]


@pytest.mark.parametrize("second", [["high", "low", "low", ""], ["low", "high", "low", "high"]])
def test_output_columns_keep_their_names(read_labels, caplog, second):
    labels = read_labels(severity=["high", "low", "high", "low"], priority=second)
    assert labels[2] == ["severity=high", "priority=low"]
    assert "one output each" in caplog.text


@pytest.mark.parametrize(
    "columns",
    [
        {"tag1": ["a", "b", "a"], "tag2": ["b", "a", "a"]},
        {"thema_1": ["a", "b", "c"], "thema_2": ["b", "a", "a"]},
        {"subject": ["a", "b", "c"], "also": ["b", "a", ""]},
        {"topic": ["a", "c", "a"], "tone": ["b", "d", "d"]},
    ],
)
def test_tag_columns_form_one_set(read_labels, caplog, columns):
    assert read_labels(**columns)[0] == ["a", "b"]
    assert "one set of tags" in caplog.text


@pytest.mark.parametrize(
    ("trained", "tested", "label"),
    [
        (["high", "low", "high"], ["LOW"], ["first=high", "other=low"]),
        (["low", "high", ""], ["HIGH"], ["high", "high"]),
    ],
)
def test_read_held_out_combines_columns_as_in_training(write_csv, trained, tested, label):
    options = ReadOptions(label=["first", "other"])
    path = write_csv("train.csv", text=list("abc"), first=["high", "low", "low"], other=trained)
    corpus = read_labelled([str(path)], options)
    path = write_csv("test.csv", text=["d"], first=["high"], other=tested)
    assert read_held_out(str(path), options, corpus)[1] == [label]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["a", "NULL", "\\N", "NaN"], {}, ["a", None, None, None]),
        (["1", "0.5", "NA"], {}, ["1", "0.5", None]),
        (["TRUE", "NA", "NULL"], {}, ["TRUE", None, None]),
        (["EU", "NA"], {"classes": ["EU", "NA"]}, ["EU", "NA"]),
        (["EU", "NA", "NULL"], {"null_value": ["NA"]}, ["EU", None, None]),
        (["EU", "NA", "NULL"], {"null_value": ["none"]}, ["EU", "NA", "NULL"]),
        (["1", "-99.0", "NA"], {"null_value": ["none", "-99"]}, ["1", None, "NA"]),
    ],
)
def test_null_markers_are_missing(read_labels, cells, options, expected):
    assert read_labels(label=cells, **options) == expected


def test_na_among_strings_raises_with_both_options(read_labels):
    with pytest.raises(InputError, match=r"--null-value NA .* --null-value none"):
        read_labels(label=["EU", "NA"])


def test_null_value_is_saved_for_later_files(write_csv):
    path = str(write_csv("x.csv", text=["a", "b"], label=["EU", "NA"]))
    corpus = read_labelled([path], ReadOptions(null_value=["NA"]))
    assert read_held_out(path, ReadOptions(), corpus)[1] == ["EU", None]


def test_typed_files_merge_variants_and_keep_null_markers(tmp_path):
    rows = [{"text": "a", "label": label} for label in ["NA", "NULL", " Tech", "tech", "tech"]]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "x.parquet")
    expected = ["NA", "NULL", "tech", "tech", "tech"]
    assert read_corpus(tmp_path / "x.parquet")[1] == expected
    assert read_corpus(tmp_path / "x.jsonl", "\n".join(map(json.dumps, rows)))[1] == expected


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1, 0, -1], [1, 1, -1], [["a", "b"], ["b"], None]),
        ([1, -1, -1], [1, 1, -1], [["a", "b"], ["b"], []]),
        ([1, 0, "NA"], [1, 1, "NA"], [["a", "b"], ["b"], None]),
        ([0.8, 0.2, ""], [0.5, 1.0, ""], [["a", "b"], ["b"], None]),
        ([0.8, 0.4], [0.2, 0.6], ["a", "b"]),
    ],
)
def test_indicator_columns_with_unscored_rows_or_fractions(read_labels, a, b, expected):
    assert read_labels(a=a, b=b) == expected


def test_minus_one_in_part_of_a_row_raises_with_working_advice(read_labels):
    columns = {"a": [1, 0, -1, 1], "b": [1, 0, 1, 0]}
    with pytest.raises(InputError, match="Row 3 has '-1'"):
        read_labels(**columns)
    assert read_labels(null_value=["-1"], **columns)[2] == ["b"]
    assert read_labels(null_value=["none"], **columns)[2] == ["a=-1", "b=1"]


def test_label_studio_choices_are_lists(read_labels):
    assert read_labels(label=["a", '{"choices": ["a", "b"]}']) == [["a"], ["a", "b"]]
