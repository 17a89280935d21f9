import csv
import io
import json
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longfold.data.options import ReadOptions
from longfold.data.output import write_annotated
from longfold.data.stream import open_documents

TEXTS, LABELS = corpora.make_single_label_corpus(30)
CELLS = st.none() | st.text(st.sampled_from('a1é ,\t"\n\r=+-@\u2003\x1c'), max_size=5)


@given(st.lists(CELLS, min_size=1), st.sampled_from([".csv", ".tsv"]))
def test_delimited_output_round_trips_with_formulas_escaped(tmp_path_factory, cells, suffix):
    source, target = (
        tmp_path_factory.getbasetemp() / name for name in ("in.jsonl", f"out{suffix}")
    )
    source.write_text('{"text": "a"}\n' * len(cells))
    columns = {"list": cells, "arrow": pa.array(cells)}
    write_annotated(open_documents([str(source)], ReadOptions()), target, lambda _: columns, "", {})
    with target.open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter="\t" if suffix == ".tsv" else ",")
    for cell, (first, second) in zip(cells, rows, strict=True):
        assert first == second
        assert first.removeprefix("'") == (cell or "")
        assert not first.lstrip().startswith(("=", "+", "-", "@")) or first[1:].isdecimal()


def test_duplicate_column_names_are_kept(cli, model_directory):
    Path("x.csv").write_text("text,Comment,Comment\nrocket,a,b\n")
    header, row = csv.reader(io.StringIO(cli("predict", model_directory, "x.csv").out))
    assert (header[:2], row[:2]) == (["Comment", "Comment"], ["a", "b"])


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_file_and_text_problems_share_one_column(tmp_path, suffix):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("words")
    (tmp_path / "in/b.txt").write_text("")
    (tmp_path / "in/c.eml").write_text(
        "Content-Type: multipart/mixed; boundary=b\n\n--b\n\nwords\n--b\n"
        "Content-Type: image/png\nContent-Disposition: attachment; filename=a.png\n\nxx\n--b--\n"
    )
    source, target = (
        open_documents([str(tmp_path / "in")], ReadOptions()),
        tmp_path / f"out{suffix}",
    )
    added = {"confidence": [None, 0.5, 0.5], "problem": [None, "empty", "odd"]}
    write_annotated(source, target, lambda _: added, "Writing", {})
    if suffix == ".jsonl":
        rows = list(map(json.loads, target.read_text().splitlines()))
    else:
        rows = pq.read_table(target).to_pylist()
    assert list(rows[0]) == ["path", "problem", "confidence"]
    assert [row["problem"] for row in rows[:2]] == [None, "it is empty"]
    assert "attachment" in rows[2]["problem"]
    assert rows[2]["problem"].endswith("; odd")


@pytest.mark.parametrize(
    "command",
    [
        "explain MODEL page.html --html page.html",
        "explain MODEL page.html --html link.html",
        "explain MODEL *.html --html page.html",
        "evaluate MODEL pages --report pages/space/1.html",
        "train pages -o new --report pages/space/1.html",
        "train data.csv --valid pages -o new --report pages/space/1.html",
        "audit pages --labels labels.csv -o labels.csv",
        "predict MODEL data.csv page.html -o data.csv",
        "predict MODEL tables -o tables/part.csv",
        "predict MODEL - -o data.csv",
        "compare data.csv --test old/comparison.json --recipes fast -o old",
    ],
)
def test_output_over_input_is_rejected(cli, write_csv, model_directory, monkeypatch, command):
    for directory in ("tables", "old", *(f"pages/{label}" for label in {*LABELS, "space"})):
        Path(directory).mkdir(parents=True)
    for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        Path("pages", label, f"{number + 2}.html").write_text(text)
    for name in ("page.html", "pages/space/1.html"):
        Path(name).write_text("rocket")
    Path("link.html").symlink_to("page.html")
    for name in ("data.csv", "tables/part.csv"):
        write_csv(name, text=TEXTS, label=LABELS)
    write_csv("labels.csv", file=range(2, 32), label=LABELS)
    test_rows = [{"text": f"more {text}", "label": LABELS[0]} for text in TEXTS]
    Path("old/comparison.json").write_text(json.dumps(test_rows))

    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    with Path("data.csv").open() as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        result = cli(*command.replace("MODEL", str(model_directory)).split())
    assert (result.status, "is the input" in result.err) == (2, True)
    assert {path: path.read_bytes() for path in before} == before
    assert not Path("new").exists()


def test_earlier_output_among_documents_is_replaced(cli, model_directory):
    for name in ("a.txt", "b.txt", "out.csv"):
        Path(name).write_text("rocket")
    assert cli("predict", model_directory, ".", "-o", "out.csv").status == 0
