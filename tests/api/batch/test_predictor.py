import csv
import io
import json
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import longfold

TEXTS, LABELS = corpora.make_single_label_corpus(30)


def read_csv(content):
    return list(csv.DictReader(io.StringIO(content)))


@pytest.mark.parametrize("source", ["in.csv", "in.jsonl", "in.parquet"])
@pytest.mark.parametrize("output", ["out.parquet", "out"])
def test_predict_only_with_keep_text_writes_matching_rows(
    cli, model_directory, write_csv, source, output
):
    table = pa.table({"text": [*TEXTS, ""], "id": list(map(str, range(31)))})
    write_csv("in.csv", **table.to_pydict())
    Path("in.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    pq.write_table(table, "in.parquet")
    cli("predict", model_directory, source, "--scores", "--keep-text", "-o", "all.parquet")
    options = ["--scores", "--keep-text", "--only", "music", "-o", output]
    assert "Read 31 rows and kept 10" in cli("predict", model_directory, source, *options).err
    all_rows, filtered = pq.read_table("all.parquet").to_pylist(), pq.read_table(output)
    assert filtered.to_pylist() == [row for row in all_rows if row["prediction"] == "music"]
    assert filtered.column_names[:3] == ["text", "id", "prediction"]
    assert filtered["text"].to_pylist() == TEXTS[10:20]


def test_predict_only_without_matches_writes_header_or_schema(cli, model_directory, write_csv):
    arguments = ["predict", model_directory, write_csv("in.csv", text=TEXTS[:3]), "--only", "space"]
    assert cli(*arguments).out.split() == ["prediction,confidence,problem"]
    cli(*arguments, "-o", "out.parquet")
    assert pq.read_table("out.parquet").shape == (0, 3)


def test_predict_only_on_multilabel_model_keeps_rows_with_any_selected_label(cli, write_csv):
    texts, labels = corpora.make_multilabel_corpus(90)
    ids = [[list(corpora.TOPICS).index(label) for label in row] for row in labels]
    (model := longfold.train(texts, ids)).save("model")
    data = write_csv("in.csv", text=texts)
    rows = read_csv(cli("predict", "model", data, "--only", 0, "--only", 2, "--keep-text").out)
    pairs = zip(texts, model.predict(texts), strict=True)
    assert [row["text"] for row in rows] == [text for text, row in pairs if {0, 2} & set(row)]
    assert 0 < len(rows) < len(texts)


def test_predict_only_with_threshold_applies_it_to_that_class(cli, model_directory, write_csv):
    data = write_csv("in.csv", text=TEXTS)
    outcome = cli("predict", model_directory, data, "--only", "garden", "--threshold", 0)
    assert len(read_csv(outcome.out)) == len(TEXTS)


def test_predict_only_with_unknown_class_lists_classes(cli, model_directory, write_csv):
    outcome = cli("predict", model_directory, write_csv("in.csv", text=TEXTS), "--only", "sport")
    assert (outcome.status, "'garden', 'music', 'space'" in outcome.err) == (2, True)
