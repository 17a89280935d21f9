import random

import corpora
import pytest
from corpora import MARKUP
from hypothesis import given
from hypothesis import strategies as st

import longfold
from longfold.reporting.document_view import build_evidence_view


def fits_phone_width(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= 360")


def test_report_cell_opens_its_documents_and_escapes_markup(page, cli, write_csv, tmp_path):
    texts, labels = corpora.make_single_label_corpus(90)
    labels = [MARKUP if label == "music" else label for label in labels]
    longfold.train(texts, labels).save("model")
    texts[0], labels[0], labels[1] = f"{MARKUP} {texts[-1]}", MARKUP, "never seen"
    data = write_csv("test.csv", text=texts, label=labels)
    assert cli("evaluate", "model", data, "--report", "report.html").status == 0
    page.goto((tmp_path / "report.html").as_uri())

    assert page.locator("dd").first.inner_text() == "97.8%"
    assert "among those trained on" in page.locator("main > .warning").last.inner_text()
    assert page.locator("img").count() == 0
    assert page.locator("svg.chart").count() == 3
    assert "rocket" in page.locator(".classes tr", has_text="space").inner_text()
    assert page.locator("#errors article").count() == 2
    page.get_by_label(f"Labelled {MARKUP}, predicted space").click()
    assert page.locator("dialog h3").all_inner_texts() == ["Document 1"]
    assert page.locator("dialog .text").text_content() == texts[0]
    assert page.locator("dialog .text mark.for").count() >= 1
    assert fits_phone_width(page)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 27)"


def test_training_report_with_ninety_labels_lists_held_out_documents(page, tmp_path):
    rng = random.Random(0)
    labels = [rng.sample(range(90), 2) for _ in range(600)]
    texts = [
        corpora.make_sentence(rng, [f"cue{label}" for label in row_labels[: 1 + (n % 9 > 0)]])
        for n, row_labels in enumerate(labels)
    ]
    names = [f"file {n}" for n in range(600)]
    model = longfold.train(texts, labels, report=tmp_path / "report.html", names=names)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("dt").all_inner_texts()[:3] == ["Micro F1", "Macro F1", "Average precision"]
    assert page.locator("dd").first.inner_text() == f"{model.validation['micro_f1']:.1%}"
    assert page.locator(".matrix tbody tr").count() == 90
    page.locator(".matrix button.against").first.click()
    name = page.locator("dialog h3").first.inner_text()
    assert page.locator("dialog .text").first.text_content() == texts[names.index(name)]
    assert fits_phone_width(page)


@pytest.fixture(scope="module")
def long_document():
    """The key sentence is a small part of one bar, and the adjacent bars have weaker evidence."""
    rng = random.Random(0)
    sentences = [corpora.make_sentence(rng) for _ in range(1500)]
    sentences[1126] = corpora.make_sentence(rng, corpora.TOPICS["space"])
    for index in (200, 1105, 1145):
        sentences[index] = corpora.make_sentence(rng, ["comet"])
    return sentences


def get_selected_passage(page):
    """Return the selected passage, which must have been scrolled to."""
    passage = page.locator(".text [aria-current]").first
    assert 0 <= passage.evaluate("each => each.offsetTop - each.parentNode.scrollTop") < 400
    return passage.text_content().strip()


def test_minimap_selection_scrolls_to_the_passage(
    screen, cli, model_directory, write_csv, long_document
):
    data = write_csv("long.csv", text=[" ".join(long_document), "", "Roses"])
    cli(
        "explain",
        model_directory,
        data,
        "--html",
        "explanation.html",
        "--for",
        "space",
        "--limit",
        2,
    )
    screen.goto(data.with_name("explanation.html").as_uri())
    key_sentence, minimap = long_document[1126], screen.get_by_role("slider")
    assert get_selected_passage(screen) == key_sentence
    assert screen.locator(".text").text_content() == " ".join(long_document)
    assert "No prediction, because the text is empty" in screen.locator("article").last.inner_text()
    assert "more than 2 documents" in screen.inner_text("main")

    minimap.press("Home")
    assert get_selected_passage(screen) in long_document[:14]
    boxes = "bars => bars.map(bar => bar.getBoundingClientRect().toJSON())"
    tallest = max(
        screen.locator(".minimap rect").evaluate_all(boxes), key=lambda box: box["height"]
    )
    touch_offset = 6 if screen.evaluate("matchMedia('(pointer: coarse)').matches") else 0
    screen.mouse.click(tallest["x"] + tallest["width"] / 2 + touch_offset, tallest["y"] + 5)
    assert get_selected_passage(screen) == key_sentence
    minimap.press("ArrowLeft")
    assert get_selected_passage(screen) in long_document[1095:1126]
    minimap.press("Enter")
    assert get_selected_passage(screen) == key_sentence
    screen.get_by_text("Next strongest passage").press("Enter")
    assert "comet" in get_selected_passage(screen).lower()
    assert get_selected_passage(screen) != key_sentence


def test_report_truncated_document_opens_at_the_strongest_passage(
    screen, model, long_document, tmp_path
):
    model.evaluate(
        [" ".join(long_document), "violin"], ["never seen", "music"], report=tmp_path / "a.html"
    )
    screen.goto((tmp_path / "a.html").as_uri())
    strongest = max(model.explain(" ".join(long_document)).passages, key=lambda p: abs(p.weight))
    assert get_selected_passage(screen) == strongest.text
    assert "characters left out" in screen.locator("#errors .gap").first.inner_text()
    assert screen.locator(".minimap .omitted").count() > 0


def test_report_path_that_is_the_data_is_rejected(cli, model_directory, write_csv):
    data = write_csv("test.csv", text=["roses"], label=["garden"])
    assert "is the input" in cli("evaluate", model_directory, data, "--report", data).err
    assert "ends in .html" in cli("evaluate", model_directory, data, "--report", "a.csv").err
    assert cli("evaluate", model_directory, data, "--report", "one.html").status == 0


@given(
    st.lists(st.sampled_from(["rocket ", "the ", ". ", "\n", "😀", "語", "x" * 90]), max_size=200)
)
def test_document_view_truncates_to_max_chars(model, pieces):
    text = "".join(pieces)
    passages = build_evidence_view(text, model.explain(text), max_chars=400)["evidence"]["passages"]
    assert all(text[each["start"] : each["end"]] == each["text"] for each in passages)
    included_text = "".join(each["text"] for each in passages)
    assert included_text == text if len(text) <= 400 else 0 < len(included_text) <= 400
