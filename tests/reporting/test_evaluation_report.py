import random
import re

import corpora
import numpy as np
import pytest
from playwright.sync_api import expect

import longfold
from longfold.cli.app import main

PREFIX = "Customer support / Billing and payments / Disputes / "


def get_tiles(page):
    titles, values = (page.locator(part).all_inner_texts() for part in ("dt", "dt + dd"))
    return dict(zip(titles, values, strict=True))


def get_section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def get_column(page, position):
    return page.locator(f".classes tbody tr > :nth-child({position})").all_inner_texts()


def count_clipped(page, selector):
    overflows = "e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1"
    return page.locator(selector).evaluate_all(f"all => all.filter(e => {overflows}).length")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def confusion_report(directory):
    """Forty classes with long names, of which the last is often labelled as the first."""
    rng, numbers = random.Random(0), [n % 40 for n in range(800)]
    texts = [corpora.make_sentence(rng, [f"cue{n}"] * 2) for n in numbers]
    model = longfold.train(texts, [f"{PREFIX}{n:02}" for n in numbers])
    labels = [f"{PREFIX}{n:02}" for n in numbers + [0] * 70]
    texts = [corpora.make_sentence(rng, [f"cue{n}"] * 2) for n in numbers + [39] * 70]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("longfold.reporting.document_groups.EXPLANATION_TIMEOUT_SECONDS", 600)
        patch.setattr("longfold.reporting.document_groups.MAX_TOTAL_CHARS", 60 * len(texts[0]))
        model.evaluate(texts, labels, report=directory / "confused.html")
    return (directory / "confused.html").as_uri()


def test_largest_confusion_opens_a_dialog_that_back_closes(screen, confusion_report):
    screen.goto(confusion_report)
    weakest = get_section(screen, "Weakest classes").locator("b").all_inner_texts()
    assert sorted(weakest) == [f"{PREFIX}00", f"{PREFIX}39"]
    largest = get_section(screen, "Largest confusions").get_by_role("button").first
    largest.click()
    assert screen.inner_text("dialog h2") == f"Labelled {PREFIX}00, predicted {PREFIX}39"
    assert screen.locator("dialog .legend").count() == 50
    assert "50 of 70 documents" in screen.locator("dialog .note").first.inner_text()
    screen.go_back()
    expect(screen.locator("dialog")).to_be_hidden()
    assert screen.url == confusion_report

    screen.get_by_label(f"Labelled {PREFIX}20, predicted {PREFIX}20").click()
    assert re.search(r"no evidence for (19|20) of these", screen.inner_text("dialog"))
    screen.keyboard.press("Escape")
    screen.wait_for_function("() => history.state === null")


def test_class_table_sorts_and_is_not_clipped(screen, confusion_report):
    screen.goto(confusion_report)
    assert sorted(get_column(screen, 1)[:2]) == [f"{PREFIX}00", f"{PREFIX}39"]
    for _ in range(2):
        screen.get_by_role("button", name="Documents", exact=True).click()
    assert get_column(screen, 5)[:2] == ["90", "20"]
    assert screen.locator("polyline").last.evaluate("line => line.points.length") == 19
    assert "cue0" in get_column(screen, 6)[0]
    assert count_clipped(screen, "th, .classes td") == 0
    assert screen.locator(".with-terms").evaluate("table => table.scrollWidth <= table.clientWidth")

    screen.emulate_media(media="print")
    screen.set_viewport_size({"width": 700, "height": 1000})
    assert count_clipped(screen, ".scroll, .text") == 0


@pytest.fixture(scope="module")
def target_model(directory):
    texts, labels = corpora.make_noisy_corpus(1500)
    longfold.train(texts, labels, target="precision=0.9").save(directory / "new")
    longfold.train(texts[::50], labels[::50]).save(directory / "old")
    texts, labels = corpora.make_noisy_corpus(600, seed=1)
    rows = [f"{text},{label}" for text, label in zip(texts, labels, strict=True)]
    (directory / "test.csv").write_text("\n".join(["text,label", "No label.,", *rows]))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.chdir(directory)
        patch.setattr("longfold.reporting.document_groups.EXPLANATION_TIMEOUT_SECONDS", 0)
        main(["evaluate", "new", "test.csv", "--against", "old", "--report", "targeted.html"])
    return longfold.load(directory / "new"), texts, labels


def test_report_with_target_and_old_model_shows_both(screen, target_model, directory):
    model, texts, labels = target_model
    metrics = model.evaluate(texts, labels, against=directory / "old")
    screen.goto((directory / "targeted.html").as_uri())
    assert re.search("model new .* precision of 90%. It abstains", screen.inner_text(".model"))
    assert "test.csv" in screen.inner_text(".source")
    assert "Left out 1 of 601" in "".join(screen.locator("main > .warning").all_inner_texts())
    tiles = get_tiles(screen)
    assert tiles["Coverage"] == f"{metrics['coverage']:.1%}"
    assert tiles["Accuracy, if answered"] == f"{metrics['accuracy']:.1%}"
    assert float(tiles["Accuracy, old"][:-1]) == pytest.approx(
        100 * metrics["against"]["old"], abs=0.05
    )

    get_section(screen, "Against old").get_by_text(
        f"Worse than before: {metrics['against']['broken']}"
    ).click()
    row = int(screen.locator("dialog h3").first.inner_text().split()[1]) - 2
    verdict = screen.locator("dialog .verdict").first.inner_text()
    assert verdict.endswith(f"Labelled {labels[row]}. The older model gave {labels[row]}.")
    assert model.predict([texts[row]]) != [labels[row]]
    screen.get_by_text("Close").click()
    screen.wait_for_function("() => history.state === null")
    screen.get_by_label("Labelled space, no answer").click()
    assert "the model abstains" in screen.locator("dialog .verdict").first.inner_text()


def test_confidence_threshold_reproduces_its_accuracy(page, target_model, directory):
    model, texts, labels = target_model
    page.goto((directory / "targeted.html").as_uri())
    message = get_section(page, "When to trust it").locator("li").first.inner_text()
    min_confidence, answered_count = re.match(
        r"95% right: .* of ([\d.]+), which leaves (\d+) of 600", message
    ).groups()
    metrics = model.evaluate(texts, labels, min_confidence=float(min_confidence))
    assert (metrics["accuracy"] >= 0.95, round(600 * metrics["coverage"])) == (
        True,
        int(answered_count),
    )
    assert (
        model.evaluate(texts, labels, min_confidence=float(min_confidence) - 0.02)["accuracy"]
        < 0.95
    )


def test_multilabel_cell_explains_its_own_label(screen, tmp_path):
    model, rng = longfold.train(*corpora.make_multilabel_corpus(150)), random.Random(1)
    texts = [corpora.make_document(rng, ["space"]), corpora.make_document(rng, ["garden"])]
    model.evaluate(texts, [["garden", "music"], ["garden", "new"]], report=tmp_path / "a.html")
    screen.goto((tmp_path / "a.html").as_uri())
    for label, outcome in (("garden", "missed"), ("music", "missed"), ("space", "extra")):
        screen.get_by_label(f"{label}, {outcome}").click()
        assert screen.inner_text("dialog .legend") == f"For and against {label}"
        assert re.match(
            r"Predicted space \(.*%\)\. The chance", screen.inner_text("dialog .verdict")
        )
        screen.go_back()
    screen.get_by_label("new, missed").click()
    assert "no evidence for 1 of these" in screen.inner_text("dialog")


def test_regression_report_leads_with_the_error(screen, tmp_path):
    rng = random.Random(0)
    counts = [rng.randint(0, 15) for _ in range(200)]
    texts = [corpora.make_sentence(rng, ["rocket"] * n + ["roses"] * (15 - n)) for n in counts]
    scores = [n / 1000 for n in counts[:-1]] + [0.1]
    model = longfold.train(texts, scores, ordinal=True, report=tmp_path / "a.html")
    screen.goto((tmp_path / "a.html").as_uri())
    tiles = get_tiles(screen)
    assert list(tiles) == ["Mean absolute error", "R²", "Rank correlation"]
    error = model.validation["mean_absolute_error"]
    assert float(tiles["Mean absolute error"]) == pytest.approx(error, rel=0.01)
    assert re.fullmatch(
        r"Predicted [\d.]{3,9}\. Labelled 0\.1\.", screen.locator(".verdict").first.inner_text()
    )
    assert not re.search("confident|ccuracy", screen.inner_text("main"))
    assert np.all(
        [
            float(word.split()[-1].replace("−", "-"))
            for word in screen.locator("article").first.locator("mark.word").all_inner_texts()
        ]
    )


def test_multi_output_report_with_threshold_shows_the_class_recall(page, tmp_path):
    texts, labels = corpora.make_noisy_corpus(300)
    lists = [
        [f"topic={label}", f"long={len(text) > 250}"]
        for text, label in zip(texts, labels, strict=True)
    ]
    model, path = longfold.train(texts, lists), tmp_path / "a.html"
    metrics = model.evaluate(texts, lists, threshold=0.9, positive="topic=space", report=path)
    page.goto(path.as_uri())
    assert "one value for each of several columns" in page.inner_text(".model")
    recall = metrics["per_class"][model.classes.index("topic=space")]["recall"]
    assert get_tiles(page)["Recall of topic=space"] == f"{recall:.1%}"


def test_report_without_estimate_has_no_metrics(screen, tmp_path):
    longfold.train(*corpora.make_single_label_corpus(9), report=tmp_path / "a.html")
    screen.goto((tmp_path / "a.html").as_uri())
    assert "There is no estimate" in screen.inner_text(".warning")
    assert "%" not in screen.inner_text("main")
    assert screen.locator("td").all_inner_texts() == ["3", "3", "3"]


def test_training_report_with_unsupported_target_lists_each_warning_once(page, cli, write_csv):
    texts, labels = corpora.make_noisy_corpus(120)
    texts = [f"Queue: Q{label[:2]}. {text}" for text, label in zip(texts, labels, strict=True)]
    data = write_csv("data.csv", text=texts + texts[:1], label=labels + labels[:1])
    message = cli(
        "train", data, "-o", "model", "--report", "a.html", "--target", "precision=0.999"
    ).err
    page.goto(data.with_name("a.html").as_uri())
    notes = page.locator("main > .warning").all_inner_texts()
    for notice in ("Possible label leakage", "The data cannot support"):
        assert [note in message for note in notes if note.startswith(notice)] == [True]
    assert any(note.startswith("Duplicates and near-duplicates") for note in notes)
    assert get_tiles(page)["Coverage"] == "0.0%"
    assert "abstains on every document" in page.inner_text(".model")


def test_comparison_explains_improved_documents_despite_the_timeout(page, target_model, directory):
    page.goto((directory / "targeted.html").as_uri())
    assert re.search("The (new|old) model is", get_section(page, "Against old").inner_text())
    page.get_by_text("Better than before").click()
    assert page.locator("dialog .legend").count() >= 5


def test_dialog_stays_open_when_a_selection_is_dragged_out(page, confusion_report):
    page.goto(confusion_report)
    get_section(page, "Largest confusions").get_by_role("button").first.click()
    page.locator("dialog .text").first.hover()
    page.mouse.down()
    page.mouse.move(2, 300)
    page.mouse.up()
    expect(page.locator("dialog")).to_be_visible()
    page.mouse.click(2, 300)
    expect(page.locator("dialog")).to_be_hidden()


def test_table_headers_stay_visible_while_scrolling(screen, confusion_report):
    screen.goto(confusion_report)
    for table in (".matrix", ".with-terms"):
        screen.locator(table).scroll_into_view_if_needed()
        screen.locator(f"{table} tbody tr").last.scroll_into_view_if_needed()
        expect(screen.locator(f"{table} thead th").nth(1)).to_be_in_viewport()


def test_regression_report_shows_abstentions_and_formats_years(page, tmp_path):
    rng = random.Random(0)
    counts = [rng.randint(0, 30) for _ in range(300)]
    texts = [corpora.make_sentence(rng, ["rocket"] * n + ["roses"] * (30 - n)) for n in counts]
    years = [1990.5 + n for n in counts]
    model, path = longfold.train(texts, years, ordinal=True), tmp_path / "a.html"
    min_confidence = float(np.median(model.predictions(texts).confidence))
    metrics = model.evaluate(texts, years, min_confidence=min_confidence, report=path)
    page.goto(path.as_uri())
    assert get_tiles(page)["Coverage"] == f"{metrics['coverage']:.1%}"
    assert {"2000", "2010"} <= set(page.locator(".scatter text").all_text_contents())
