import csv
from pathlib import Path

import inbox
import pytest

import longfold

TEXTS, LABELS = inbox.make_messages(300)
NAMES = ",".join(inbox.CLASSES)


def read_rows(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def fill_in_labels(name, write_csv):
    rows, true_labels = read_rows(name), dict(zip(TEXTS, LABELS, strict=True))
    assert {row["label"] for row in rows} == {""}
    columns = {column: [row[column] for row in rows] for column in rows[0]}
    write_csv(name, **columns | {"label": [true_labels[row["opening"]] for row in rows]})
    return {row["opening"] for row in rows}


@pytest.fixture(params=["directory", "directory by month", "table"])
def data(request, cli, write_csv):
    if request.param == "table":
        return write_csv("inbox.csv", id=range(300), month=["May", "June"] * 150, text=TEXTS).name
    for number, text in enumerate(TEXTS):
        month = ("May", "June")[number % 2] if request.param == "directory by month" else ""
        Path("inbox", month).mkdir(parents=True, exist_ok=True)
        Path("inbox", month, f"{number}.txt").write_text(text)
    return "inbox"


def test_workflow_from_names_to_two_label_rounds_trains(cli, data, write_csv):
    named = cli("train", data, "--classes", NAMES, "-o", "model")
    assert "With no labels, there is no estimate, and confidence is not calibrated" in named.out
    assert "Top terms" in named.out
    assert inbox.compute_accuracy(longfold.load("model")) > 0.9

    assert cli("suggest", data, "-n", 20, "-o", "round1.csv").status == 0
    first = fill_in_labels("round1.csv", write_csv)
    assert cli("suggest", data, "-n", 15, "--labels", "round1.csv", "-o", "round2.csv").status == 0
    assert not first & fill_in_labels("round2.csv", write_csv)

    trained = cli("train", data, "--labels", "round*.csv", "-o", "model")
    assert "Cross-validated estimate, from 35 documents" in trained.out
    assert "The 265 unlabelled documents took cross-validated accuracy from" in trained.out
    assert "no row" not in trained.err
    assert inbox.compute_accuracy(longfold.load("model")) > 0.9


def test_suggestion_file_after_table_is_sorted_still_joins(cli, write_csv):
    existing_labels = [label or "" for label in inbox.keep_first_labels(LABELS, 10)]
    write_csv("inbox.csv", text=TEXTS, topic=existing_labels)
    cli("suggest", "inbox.csv", "-n", 20, "-o", "more.csv")
    assert not fill_in_labels("more.csv", write_csv) & set(TEXTS[:10])
    write_csv("inbox.csv", text=TEXTS[::-1], topic=existing_labels[::-1])
    assert cli("train", "inbox.csv", "--labels", "more.csv", "-o", "model").status == 0
    assert longfold.load("model").validation["trained_on"] == 30

    write_csv("other.csv", text=inbox.make_messages(50, seed=1)[0])
    assert "matches a document" in cli("train", "other.csv", "--labels", "more.csv", "-o", "m").err


def test_suggest_output_keeps_existing_labels_and_escapes_formulas(cli, write_csv):
    write_csv("inbox.csv", text=["=1+1 " + text for text in TEXTS])
    for _ in range(2):
        assert cli("suggest", "inbox.csv", "-n", 3, "-o", "out.csv").status == 0
    assert all(row["opening"].startswith("'=1+1") for row in read_rows("out.csv"))
    write_csv("out.csv", fingerprint=["t0"], label=["billing"])
    assert "holds labels" in cli("suggest", "inbox.csv", "-o", "out.csv").err
    assert read_rows("out.csv") == [{"fingerprint": "t0", "label": "billing"}]


def test_classes_option_reads_descriptions_from_file(cli, write_csv):
    write_csv("inbox.csv", text=TEXTS)
    write_csv(
        "classes.csv", label=["Money, in", "shipping", "F"], description=["billing", "", "faults"]
    )
    assert cli("train", "inbox.csv", "--classes", "classes.csv", "-o", "model").status == 0
    assert longfold.load("model").predict(inbox.CLASSES) == ["Money, in", "shipping", "F"]

    write_csv("classes.csv", code=["a", "b"], meaning=["billing", "faults"])
    refused = cli("train", "inbox.csv", "--classes", "classes.csv", "-o", "model")
    assert "the columns label and description" in refused.err
    assert "is neither" in cli("train", "inbox.csv", "--classes", "nowhere.csv", "-o", "m").err


def test_suggest_output_with_accents_has_bom_and_round_trips(cli, write_csv):
    texts, labels = TEXTS, LABELS
    write_csv("data.csv", text=[f"Café: {text}" for text in texts])
    cli("suggest", "data.csv", "-n", 30, "-o", "chosen.csv")
    assert Path("chosen.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    header, *rows = Path("chosen.csv").read_text("utf-8").splitlines()
    filled = [row + labels[int(row.split(",")[1]) - 1] for row in rows]
    Path("chosen.csv").write_text("\n".join([header, *filled]), "utf-8")
    assert cli("train", "data.csv", "--labels", "chosen.csv", "-o", "model").status == 0
