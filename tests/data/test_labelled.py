import gzip

import pytest
from table_files import (
    REVIEWS,
    SHEET,
    format_rows,
    make_workbook,
    read_corpus,
)

from longfold import InputError
from longfold.data.labelled import read_labelled
from longfold.data.options import ReadOptions


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a, b",3\nc,4\n',
        "\ufefftext;label\r\na, b;3\r\nc;4\r\n",
        "text\tlabel\ra, b\t3\rc\t4",
        '\n Text , LABEL ,,\n"a, b", 3.0 ,,\n,,,\n  \nc,4,,\n',
        ',text,label\n0,"a, b",3\n1,c,4\n',
    ],
)
def test_read_labelled_csv_variants_are_equal(tmp_path, content):
    assert read_corpus(tmp_path / "x.csv", content) == (["a, b", "c"], ["3", "4"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.xlsx", make_workbook(data=SHEET)),
        ("x.json", '[{"text": "a, b", "label": "3"},\n{"label": "4", "text": "c"}]'),
        ("x.CSV.gz", gzip.compress(b'text,label\n"a, b",3\nc,4', mtime=0)),
        ("x.txt", "__label__3 a, b\n\nc __label__4\n"),
    ],
    ids=["xlsx", "json", "gzip", "fasttext"],
)
def test_read_labelled_formats_are_equal(tmp_path, name, content):
    assert read_corpus(tmp_path / name, content) == (["a, b", "c"], ["3", "4"])


def test_read_labelled_totals_row_is_unlabelled(tmp_path, caplog):
    assert read_corpus(tmp_path / "x.csv", "id,text,label\n1,a,4\n2,b,5\nTotal,,9\n")[1] == [
        "4",
        "5",
        None,
    ]
    assert "Row 3" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", None, "does not exist"),
        ("x.ris", "", "Export it as CSV"),
        ("x.csv", "", "is empty"),
        ("x.csv", "text,label\n", "no rows"),
        ("x.csv", "text,a,b\nt,1,1\nu,1,1\n", "--label; the columns are 'text', 'a', 'b'"),
        ("x.csv", "text\na\ntext\n", "line 3 repeats"),
        ("x.csv", "text,text\na,b\n", "'text_1', 'text_2'"),
        ("x.csv", "what a good film,pos\nwhat a bad film,neg\n", "looks like data"),
        ("x.csv", 'text,label\n"open,a\nb,c\n', "line 2: a quoted cell"),
        ("x.csv", b"text,label\ncaf\xe9,a\n", "--encoding"),
        ("x.jsonl", '{"text": "a"}\n[1]\n', "line 2"),
        ("x.jsonl", '{"text": 5, "label": 1}\n' * 2, "column 'text'"),
        ("x.json", "[1]", "list of objects"),
        ("x.csv.gz", gzip.compress(b"text,label\na,b\n", mtime=0)[:-6], "whole gzip"),
        ("x.xlsx", "text,label", "as Excel"),
        ("x.parquet", "PAR1", "cannot be read as Parquet"),
    ],
)
def test_read_labelled_invalid_file_raises_with_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_corpus(tmp_path / name, content)


def test_files_pattern_and_directory_are_equal(tmp_path):
    (tmp_path / "1.csv").write_text("text,label\na,x\n")
    (tmp_path / "2.csv").write_text("Label;Text\ny;b\n")
    (tmp_path / "_SUCCESS").touch()
    for names in (["1.csv", "2.csv"], ["*.csv"], ["."]):
        assert read_labelled([str(tmp_path / n) for n in names], ReadOptions()).labels == ["x", "y"]
    (tmp_path / "3.csv").write_text("text,kind\nc,z\n")
    with pytest.raises(InputError, match="same columns"):
        read_corpus(tmp_path)


def test_extra_columns_are_raw_and_never_the_label(tmp_path):
    path = tmp_path / "x.csv"
    path.write_text('text,Weight,spans,topic\na,1.0,"[[0, 1]]",x\nb,1.0,[],x\n')
    corpus = read_labelled([str(path)], ReadOptions(), extra_columns=["weight", None, "spans"])
    assert corpus.extra_columns == {"weight": ["1.0", "1.0"], "spans": ["[[0, 1]]", "[]"]}
    assert corpus.labels == ["x", "x"]


@pytest.mark.parametrize(("second_label", "is_warned"), [("y", True), ("x", False)])
def test_row_per_label_warns(tmp_path, caplog, second_label, is_warned):
    rows = [[text, label] for text in REVIEWS for label in ("x", second_label)]
    read_corpus(tmp_path / "x.csv", "text,label\n" + format_rows(rows=rows))
    assert ("6 of 6 distinct texts occur with different labels" in caplog.text) == is_warned


def test_read_labelled_label_file_with_tilde_is_not_a_document(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.txt").write_text("first")
    (tmp_path / "b.txt").write_text("second")
    (tmp_path / "labels.csv").write_text("file,label\na.txt,x\nb.txt,y\n")
    assert read_labelled(["~"], ReadOptions(labels="~/labels.csv")).labels == ["x", "y"]
