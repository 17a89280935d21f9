import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import corpora
import pyarrow.parquet as pq
import pytest

import longfold
from longfold.engines.recipes import RECIPES

TEXTS, LABELS = corpora.make_single_label_corpus(30, seed=1)


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_evaluate_and_predict_reuse_the_training_columns(cli, write_csv):
    texts, labels = corpora.make_single_label_corpus(90)
    write_csv("train.csv", body=texts, title=texts, topic=labels, shelf=labels)
    write_csv("test.csv", title=TEXTS[::-1], body=TEXTS, shelf=LABELS[::-1], topic=LABELS)
    trained = cli("train", "train.csv", "-o", "model", "--text", "body", "--label", "topic")
    assert "Majority-class rate  33.3%" in trained.out
    assert json.loads(cli("evaluate", "model", "test.csv", "--json").out)["accuracy"] == 1
    assert "0 to 99" in cli("evaluate", "model", "test.csv").out
    predicted = parse_csv(cli("predict", "model", "test.csv").out)
    assert list(predicted[0]) == ["title", "shelf", "topic", "prediction", "confidence", "problem"]
    assert [row["prediction"] for row in predicted] == LABELS


def test_predict_multilabel_writes_lists_in_every_format(cli, write_csv):
    texts, labels = corpora.make_multilabel_corpus(200)
    write_csv("data.csv", text=texts, tags=[";".join(row) or ";" for row in labels])
    cli("train", "data.csv", "-o", "model", "--label-separator", ";")
    assert [
        json.loads(r["prediction"]) for r in parse_csv(cli("predict", "model", "data.csv").out)
    ] == labels
    cli("predict", "model", "data.csv", "-o", "out.parquet", "--threshold", 0.5)
    assert pq.read_table("out.parquet")["prediction"].to_pylist() == labels


def test_predict_ordinal_adds_the_expected_rating(cli, write_csv):
    write_csv("data.csv", text=TEXTS, label=[list(corpora.TOPICS).index(x) + 1.0 for x in LABELS])
    assert "Mean absolute error" in cli("train", "data.csv", "-o", "model", "--ordinal").out
    last = parse_csv(cli("predict", "model", "data.csv").out)[-1]
    assert (last["prediction"], round(float(last["expected_rating"]))) == ("3", 3)


def test_predict_scores_and_empty_text_give_expected_columns(cli, write_csv, model_directory):
    write_csv("data.csv", text=["", TEXTS[0]])
    cli(
        "predict",
        model_directory,
        "data.csv",
        "--scores",
        "--min-confidence",
        0.6,
        "-o",
        "out.jsonl",
    )
    empty, full = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (empty["prediction"], full["prediction"]) == (None, "garden")
    assert full["score_garden"] == full["confidence"]


def test_predict_csv_escapes_formulas_and_keeps_input_columns(cli, write_csv, model_directory):
    cells = ["=1+1", "@x", "-1", "+cmd", "fine"]
    write_csv("data.csv", text=TEXTS[:5], prediction=cells)
    written = parse_csv(cli("predict", model_directory, "data.csv").out)
    assert [row["prediction"] for row in written] == ["'=1+1", "'@x", "-1", "'+cmd", "fine"]
    cli("predict", model_directory, "data.csv", "-o", "out.parquet")
    exact = pq.read_table("out.parquet").to_pydict()
    assert (exact["prediction"], exact["longfold_prediction"]) == (cells, LABELS[:5])


def test_predict_to_parquet_unifies_json_types_across_batches(cli, model_directory, monkeypatch):
    monkeypatch.setattr("longfold.data.tables.BATCH_ROWS", 1)
    Path("data.jsonl").write_text('{"text": ""}\n{"text": "", "n": 1}\n{"text": "", "n": 1.5}\n')
    cli("predict", model_directory, "data.jsonl", "-o", "out.parquet", "--min-confidence", 0.9)
    assert pq.read_table("out.parquet")["n"].to_pylist() == [None, 1, 1.5]


def test_explain_strips_markup_and_control_characters(cli, write_csv, model_directory):
    write_csv("data.csv", text=["[/bold] rocket \x1b[2J orbit", ""])
    output = cli("explain", model_directory, "data.csv").out
    assert "[/bold] rocket" in output
    assert "\x1b" not in output
    first, second = json.loads(cli("explain", model_directory, "data.csv", "--json").out)
    assert (first["words"][0]["text"] in ("rocket", "orbit"), second["passages"]) == (True, [])


def test_recipes_lists_names_and_settings(cli):
    assert all(name in cli("recipes").out for name in RECIPES)
    assert "pair_weight" in cli("recipes", "fast").out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("train absent.csv -o model", "does not exist"),
        ("train data.csv -o model --label kind", "no column 'kind'"),
        ("train data.csv -o model --label same", "two classes"),
        ("train data.csv -o model --set passes", "KEY=VALUE"),
        ("train data.csv -o model --fast", "No such option"),
        ("train data.csv -o .", "not a model"),
        ("predict . data.csv", "not a model"),
        ("predict model data.csv -o data.csv", "is the input"),
        ("predict model data.csv -o out.doc", "format"),
        ("predict model data.csv -o out.csv --threshold 0.5", "--positive"),
        ("predict model broken.csv -o out.csv", "line 3"),
        ("evaluate model data.csv --label same", "not the model's classes"),
        ("explain model data.csv --for cooking", "no class"),
    ],
)
def test_input_error_exits_with_status_2_and_changes_no_file(
    cli, write_csv, model, arguments, expected_message
):
    write_csv("data.csv", text=TEXTS, label=LABELS, same=["x"] * 30)
    Path("broken.csv").write_text("id,text\n1,a\n2\n")
    Path("out.csv").write_text("earlier results")
    model.save("model")

    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before, result = read_files(), cli(*arguments.split())
    assert (result.status, result.out, read_files()) == (2, "", before)
    assert expected_message in result.err


def get_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "longfold", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_and_fast_prediction_import_no_heavy_library(write_csv, model_directory):
    heavy = {"torch", "transformers", "sklearn", "pandas"}
    assert not get_imported_modules("--help") & {*heavy, "numpy"}
    assert (
        not get_imported_modules("predict", model_directory, write_csv("data.csv", text=TEXTS))
        & heavy
    )


def test_int8_prediction_imports_no_training_library(write_csv, tiny_encoder, tmp_path):
    settings = {"tuning": "frozen", "precision": "int8", "window": 20, "steps": 1}
    longfold.train(TEXTS, LABELS, "tobert", encoder=tiny_encoder, set=settings).save(
        tmp_path / "model"
    )
    imported = get_imported_modules(
        "predict", tmp_path / "model", write_csv("data.csv", text=TEXTS[:2])
    )
    assert not imported & {"transformers", "accelerate", "ml_dtypes", "onnx"}


def test_predict_reads_standard_input(model_directory):
    command = [
        sys.executable,
        "-m",
        "longfold",
        "predict",
        model_directory,
        "-",
        "--format",
        "jsonl",
    ]
    record = json.dumps({"text": TEXTS[0]})
    out = subprocess.run(command, input=record, capture_output=True, text=True, check=True).stdout
    assert parse_csv(out)[0]["prediction"] == LABELS[0]


def test_package_includes_py_typed():
    assert (Path(longfold.__file__).parent / "py.typed").exists()


def test_explain_selects_documents_by_row_or_id(cli, write_csv, model_directory):
    write_csv("data.csv", ticket_id=[f"T{n}" for n in range(30)], text=TEXTS)
    output = cli("explain", model_directory, "data.csv", "--row", 30, "--id", "T2").out
    title_lines = [line for line in output.splitlines() if line.startswith("Document")]
    assert [line.split()[2:4] for line in title_lines] == [["T2:", "garden"], ["T29:", "space"]]
    (record,) = json.loads(cli("explain", model_directory, "data.csv", "--row", 12, "--json").out)
    assert (record["ticket_id"], record["prediction"]) == ("T11", "music")
    for option in (["--row", 31], ["--id", "T30"]):
        result = cli("explain", model_directory, "data.csv", *option)
        assert (result.status, result.out, "No document has" in result.err) == (2, "", True)


def test_multilabel_summaries_lead_with_f1_and_average_precision(cli, write_csv):
    texts, labels = corpora.make_multilabel_corpus(200)
    write_csv("data.csv", text=texts, tags=[";".join(row) or ";" for row in labels])
    for command in ("train data.csv -o model --label-separator ;", "evaluate model data.csv"):
        lines = cli(*command.split()).out.splitlines()
        titles = [line[:23].strip() for line in lines if line.startswith("  ")]
        assert titles[:3] == ["Macro F1", "Micro F1", "Average precision"]
        assert "Subset accuracy" in titles
    assert ["Words", "Micro", "F1", "Documents"] in [line.split() for line in lines]
