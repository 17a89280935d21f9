import csv
import io
import json
import random
import re
from dataclasses import asdict
from pathlib import Path

import corpora
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from servers import run_server

import longfold


def make_annotated_corpus(count, seed=0):
    """Each label has one sentence of evidence among 12 others."""
    rng, texts, spans = random.Random(seed), [], []
    for _ in range(count):
        labels = rng.sample(list(corpora.TOPICS), rng.randint(0, 2))
        text, text_spans = "😀\n\n", []
        for label in rng.sample([*labels, *[None] * 12], 12 + len(labels)):
            sentence = corpora.make_sentence(rng, corpora.TOPICS.get(label, ["ordinary"] * 4))
            if label:
                text_spans.append({"label": label, "start": len(text), "end": len(text + sentence)})
            text += sentence + "\n\n"
        texts.append(text)
        spans.append(text_spans)
    return texts, spans


def get_labels(spans):
    return [[span["label"] for span in row] for row in spans]


TEXTS, SPANS = make_annotated_corpus(30, seed=1)


@pytest.fixture(scope="module")
def multilabel_model():
    texts, spans = make_annotated_corpus(200)
    return longfold.train(texts, get_labels(spans))


@pytest.fixture
def data(cli, write_csv, multilabel_model):
    multilabel_model.save("model")
    return write_csv("data.csv", id=range(100, 131), text=[*TEXTS, ""], label=["x"] * 31)


def test_locate_writes_the_python_result_in_every_format(cli, data, multilabel_model, monkeypatch):
    monkeypatch.setattr("longfold.data.tables.BATCH_ROWS", 4)
    records = [{"id": 100 + index, "text": text} for index, text in enumerate(["", *TEXTS])]
    Path("data.jsonl").write_text("\n".join(map(json.dumps, records)))
    expected = [
        {"id": 100 + passage.document, **asdict(passage)}
        for passage in multilabel_model.locate(["", *TEXTS], top=2)
    ]
    assert len(expected) == 2 * sum(map(len, SPANS))
    for name in ("out.parquet", "out.jsonl"):
        assert cli("locate", "model", "data.jsonl", "--top", 2, "-o", name).status == 0
    jsonl_rows = list(map(json.loads, Path("out.jsonl").read_text("utf-8").splitlines()))
    for rows in (pq.read_table("out.parquet").to_pylist(), jsonl_rows):
        assert rows == [pytest.approx(row, abs=1e-4) for row in expected]


def test_locate_with_a_class_writes_a_row_for_each_nonempty_document(cli, data):
    result = cli("locate", "model", data, "--class", "music")
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert [(row["document"], row["label"]) for row in rows] == [
        (str(n), "music") for n in range(30)
    ]
    assert "30 passages in 30 of 31 documents" in result.err
    result = cli("locate", "model", data, "--class", "cooking")
    assert (result.status, result.out) == (2, "")


def test_locate_without_passages_writes_an_empty_table(cli, data, write_csv):
    assert (
        cli("locate", "model", write_csv("a.csv", id=[1], text=[""]), "-o", "a.parquet").status == 0
    )
    assert pq.read_table("a.parquet").schema.field("start").type == "int64"


def test_label_studio_tasks_round_trip_as_spans(cli, data):
    assert cli("locate", "model", data, "--layout", "label-studio", "-o", "a.csv").status == 2
    tasks = json.loads(cli("locate", "model", data, "--layout", "label-studio").out)
    assert [task["data"]["text"] for task in tasks] == [*TEXTS, ""]
    flat_export = [
        task["data"] | {"label": [each["value"] for each in task["predictions"][0]["result"]]}
        for task in tasks
    ]
    Path("export.json").write_text(json.dumps(flat_export))
    metrics = json.loads(cli("evaluate", "model", "export.json", "--spans", "label", "--json").out)
    assert (metrics["micro_f1"], metrics["evidence"]["hit_rate"]) == (1, 1)


def test_server_locate_equals_python(multilabel_model):
    with run_server(multilabel_model) as client:
        response = client.post("/locate", json={"texts": TEXTS[:3], "label": "music", "top": 2})
        assert client.post("/locate", json={"texts": TEXTS, "label": "cooking"}).status_code == 422
    expected = multilabel_model.locate(TEXTS[:3], "music", top=2)
    assert response.json() == {"passages": list(map(asdict, expected))}


def test_evaluate_spans_counts_wrong_and_unknown_labels_as_misses(multilabel_model):
    spans = [row.copy() for row in SPANS]
    index = next(index for index, row in enumerate(spans) if len(row) == 1)
    spans[index] = [
        spans[index][0] | {"start": 0, "end": 1},
        {"label": "new", "start": 5, "end": 9},
    ]
    evidence = multilabel_model.evaluate(["", *TEXTS], spans=[[], *spans])["evidence"]
    assert evidence["queries"] == sum(map(len, spans))
    assert evidence["hit_rate"] == pytest.approx(1 - 2 / evidence["queries"])
    assert evidence["per_label"][-1] == {
        "label": "new",
        "queries": 1,
        "hit_rate": 0,
        "mean_average_precision": 0,
    }
    with pytest.raises(longfold.InputError, match="No labelled document has a span"):
        multilabel_model.evaluate(TEXTS, get_labels(SPANS), spans=[None] * 30)


def test_report_shows_marked_and_located_passages_together(cli, data, screen):
    index = next(index for index, row in enumerate(SPANS) if len(row) == 1)
    (span,), text = SPANS[index], TEXTS[index] + corpora.MARKUP
    wrong_span = span | {"start": len(TEXTS[index]), "end": len(text)}
    records = [{"text": text, "spans": [wrong_span]}, {"text": text, "spans": [span]}]
    Path("test.jsonl").write_text("\n".join(map(json.dumps, records)))
    result = cli("evaluate", "model", "test.jsonl", "--spans", "spans", "--report", "a.html")
    assert "Hit rate             50.0%" in result.out
    screen.goto(data.with_name("a.html").as_uri())
    screen.locator(".evidence").get_by_role("button", name=span["label"]).click()
    miss, hit = screen.locator("dialog article").all()
    sentence = text[span["start"] : span["end"]]
    assert miss.locator(".marked").all_text_contents() == [corpora.MARKUP]
    assert miss.locator(".located").all_text_contents() == [sentence]
    assert hit.locator(".marked.located").all_text_contents() == [sentence]
    excerpt = re.sub("… [^…]* left out …", " ", hit.locator(".text").text_content())
    assert set(excerpt.split()) <= set(text.split())


def test_server_page_links_each_label_to_its_located_passage(multilabel_model, screen):
    text = next(text for text, spans in zip(TEXTS, SPANS, strict=True) if len(spans) == 2)
    passages = multilabel_model.locate([text])
    assert len(passages) == 2
    with run_server(multilabel_model) as client:
        screen.goto(str(client.base_url))
        screen.get_by_label("Document").fill(text)
        screen.get_by_role("button", name="Classify").click()
        for passage in passages:
            screen.locator(".verdict").get_by_role("button", name=passage.label).click()
            assert "".join(screen.locator(".located").all_text_contents()) == passage.text
            expect(screen.locator(".located").first).to_be_in_viewport()
            assert screen.locator("[aria-current]").count() == 0
        assert screen.locator(".text").text_content() == text
