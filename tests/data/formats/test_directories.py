import csv
import io
import json
import random
from email.message import EmailMessage
from pathlib import Path
from unicodedata import normalize

import corpora
import docx
import pytest
from fpdf import FPDF

import longfold
from longfold.data.documents.extraction import extract_text

TEXTS, LABELS = corpora.make_single_label_corpus(60)


def make_pdf(*pages):
    document = FPDF()
    document.set_font("helvetica")
    for page in pages:
        document.add_page()
        document.write(text=page)
    return bytes(document.output())


def make_docx(first, second):
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph(first)
    document.add_table(1, 1).cell(0, 0).text = second
    document.save(file)
    return file.getvalue()


def make_mail(subject, body):
    message = EmailMessage()
    message["Subject"] = subject
    message.set_content(f"<p>{body}</p>", subtype="html", charset="latin-1", cte="base64")
    return bytes(message)


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(path)


SAMPLES = {
    "txt": "\ufeffCafé one\r\ntwo",
    "md": "Café one\n\ntwo",
    "html": "<meta charset=cp1252><p>Caf<b>é</b>\n one<script>no</script></p>two".encode("cp1252"),
    "PDF": make_pdf("Café one", "two"),
    "docx": make_docx("Café one", "two"),
    "eml": make_mail("Café one", "two"),
    "vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\n<i>Café</i>\none\n\n00:03.000 --> 00:04.000\ntwo\n",
    "srt": "1\r\n00:00:01,000 --> 00:00:02,000\r\nCafé one\r\n\r\n"
    "2\r\n00:00:03,000 --> 00:00:04,000\r\ntwo",
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_extract_text_reads_each_format(tmp_path, suffix):
    result = extract_text(write_file(tmp_path / f"x.{suffix}", SAMPLES[suffix]), "utf-8")
    assert result.problem is None
    assert list(filter(None, result.text.splitlines())) == ["Café one", "two"]


@pytest.mark.parametrize("suffix", ["txt", "html", "pdf", "docx", "vtt", "srt", "png"])
def test_extract_text_on_damaged_file_gives_problem(tmp_path, suffix):
    result = extract_text(write_file(tmp_path / f"x.{suffix}", b"caf\xe9 \x00\xff\xfe"), "utf-8")
    assert result.text is None
    assert result.problem


def test_train_on_class_directories_skips_system_and_unreadable_files(cli):
    for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        write_file(f"data/{label}/deeper/{number}.html", f"<p>{text}</p>")
    for name in (".DS_Store", "music/Thumbs.db", "music/~$draft.docx", ".git/config", "__MACOSX/x"):
        write_file(f"data/{name}", b"\xff")
    write_file("data/music/scan.pdf", make_pdf(""))
    outcome = cli("train", "data", "-o", "model")
    assert "on 60 documents and 3 classes" in outcome.out
    assert "scan.pdf: it has no text" in outcome.err
    assert "1 of 61 files" in outcome.err
    assert json.loads(cli("evaluate", "model", "data/*", "--json").out)["accuracy"] == 1


def test_predict_on_unreadable_file_gives_row_without_prediction(cli, model_directory):
    write_file("new/a.docx", "not a zip")
    write_file(
        "new/b.pdf",
        make_pdf("The thing said today and the place near the year.", "", "Rocket orbit comet."),
    )
    write_file("new/c.txt", TEXTS[0])
    broken, partial, intact = csv.DictReader(
        io.StringIO(cli("predict", model_directory, "new").out)
    )
    assert (broken["path"], broken["prediction"], broken["confidence"]) == ("new/a.docx", "", "")
    assert partial["prediction"] == "space"
    assert partial["problem"].split("; ")[0] == "no text on these of its 3 pages: 2"
    assert (intact["prediction"], intact["problem"]) == ("garden", "")
    assert cli("predict", model_directory, "new", "--scores", "-o", "out.parquet").status == 0

    broken, partial, _ = json.loads(cli("explain", model_directory, "new", "--json").out)
    assert (broken["prediction"], [p["page"] for p in partial["passages"]]) == (None, [1, 3])
    assert "page 3" in cli("explain", model_directory, "new/b.pdf").out


def test_explain_shows_unread_parts_beside_prediction(cli, model_directory, page):
    write_file("new/a.odt", "words")
    write_file("new/b.pdf", make_pdf("Rocket orbit comet.", ""))
    unknown, partial = ".odt files are not read; save it as one of .txt", "no text on these"
    output = cli("explain", model_directory, "new").out
    assert unknown in output
    assert f"Problem: {partial}" in output
    assert partial in json.loads(cli("explain", model_directory, "new", "--json").out)[1]["problem"]
    cli("explain", model_directory, "new", "--html", "page.html")
    page.goto(Path("page.html").absolute().as_uri())
    first, second = page.locator("article").all_inner_texts()
    assert f"No prediction, because {unknown}" in first
    assert partial in second
    assert "Predicted space" in second


def test_file_and_text_problems_are_both_reported(cli, model_directory):
    write_file("a.pdf", make_pdf("Zzyzx qwfp", ""))
    (row,) = csv.DictReader(io.StringIO(cli("predict", model_directory, "a.pdf").out))
    assert row["problem"].startswith("no text on these of its 2 pages: 2; ")
    assert (
        json.loads(cli("explain", model_directory, "a.pdf", "--json").out)[0]["problem"]
        == row["problem"]
    )
    assert row["problem"] in cli("explain", model_directory, "a.pdf").out
    cli("explain", model_directory, "a.pdf", "--html", "page.html")
    assert row["problem"] in Path("page.html").read_text("utf-8")


def test_encoding_option_on_mixed_directory_garbles_no_file(cli, model_directory):
    text = "The rocket\nleft the café."
    for encoding in ("cp1252", "utf-16", "utf-8", "utf-8-sig"):
        write_file(f"new/{encoding}.txt", text.encode(encoding))

    def read_texts(*options):
        rows = json.loads(cli("explain", model_directory, "new", "--json", *options).out)
        return [" ".join(p["text"] for p in row["passages"]) or row["problem"] for row in rows]

    legacy, *others = read_texts()
    assert "line 2 is not utf-8 text" in legacy
    assert "--encoding, such as cp1252" in legacy
    assert read_texts("--encoding", "cp1252") == [others[0]] * 4
    assert others[0].split() == text.split()
    assert "no encoding" in cli("predict", model_directory, "new", "--encoding", "base64").err


@pytest.mark.parametrize("key", ["{}", "{}.txt", "{}.TXT", "data\\{}.txt", "./{}.txt"])
def test_labels_file_joins_by_path_or_id(cli, write_csv, key):
    for number, text in enumerate(TEXTS):
        write_file(f"data/{number}.txt", text)
    names = [key.format(number) for number in [*range(1, 60), "lost"]]
    write_csv("data/labels.csv", file=names, topic=[*LABELS[1:], "music"])
    outcome = cli("train", "data", "--labels", "data/labels.csv", "-o", "model")
    assert "on 59 documents" in outcome.out
    assert "lost" in outcome.err
    assert "'data/0.txt'" in outcome.err
    assert longfold.load("model").predict(TEXTS) == LABELS
    Path("data/labels.csv").rename("labels.dat")
    named = cli("evaluate", "model", "data", "--labels", "labels.dat", "--format", "csv")
    assert "On 59 documents" in named.out


def test_labels_file_with_conflicting_rows_is_refused(cli, write_csv):
    write_file("data/a.txt", "words")
    write_csv("labels.csv", id=["a", "a.txt"], label=["x", "y"])
    assert "disagree" in cli("train", "data", "--labels", "labels.csv", "-o", "model").err


def test_labels_file_prefers_file_names_to_row_numbers(cli, write_csv):
    for number, text in enumerate(TEXTS):
        write_file(f"data/{number}.txt", text)
    order = list(reversed(range(1, 60)))
    labels = [LABELS[number] for number in order]
    write_csv("whole.csv", row=range(59), file=[f"{n}.txt" for n in order], label=labels)
    outcome = cli("train", "data", "--labels", "whole.csv", "-o", "model")
    assert "by its column 'file'" in outcome.err
    assert longfold.load("model").predict(TEXTS) == LABELS

    write_csv("bare.csv", row=range(59), id=order, label=labels)
    command = ["evaluate", "model", "data", "--labels", "bare.csv", "--json"]
    refusal = cli(*command)
    assert (refusal.status, "--labels-key" in refusal.err) == (2, True)
    assert json.loads(cli(*command, "--labels-key", "ID").out)["accuracy"] == 1
    assert "must name the files" in cli(*command, "--labels-key", "label").err


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_labels_file_matches_across_unicode_normalization(cli, write_csv, on_disk, in_table):
    for number, text in enumerate(TEXTS):
        write_file(normalize(on_disk, f"data/résumé {number}.txt"), text)
    names = [normalize(in_table, f"résumé {number}.txt") for number in range(60)]
    write_csv("labels.csv", file=names, label=LABELS)
    assert "on 60 documents" in cli("train", "data", "--labels", "labels.csv", "-o", "model").out


@pytest.mark.parametrize("text", ["plain words", "a café"])
def test_extract_text_on_utf16_without_bom_names_encoding(text):
    content = text.encode("utf-16-le")
    assert "UTF-16" in extract_text(Path("a.txt"), "utf-8", content).problem
    assert extract_text(Path("a.txt"), "utf-16-le", content).text == text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.pdf", b"", "it is empty"),
        ("a.pdf", SAMPLES["docx"], "it is damaged, or is not a .pdf file"),
        ("a.txt", random.Random(0).randbytes(9000), "it is not text"),
        ("missing.txt", None, "it cannot be read: No such file"),
    ],
    ids=range(4),
)
def test_extract_text_on_unreadable_file_names_cause(name, content, expected):
    assert extract_text(Path(name), "utf-8", content).problem.startswith(expected)
