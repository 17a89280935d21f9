import random
import re
from dataclasses import replace

import corpora
import pytest
from corpora import MARKUP
from fpdf import FPDF
from playwright.sync_api import expect
from servers import run_server

import longfold

phone_only = pytest.mark.parametrize("screen", ["phone"], indirect=True)


@pytest.fixture(scope="module")
def address(model):
    with run_server(model) as client:
        yield str(client.base_url)


def choose_file(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose files").click()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})


def classify(page, text=None):
    if text is not None:
        page.get_by_label("Document").fill(text)
    page.get_by_role("button", name="Classify").click()


def test_page_resends_current_input(screen, address):
    screen.goto(address)
    classify(screen)
    expect(screen.get_by_role("alert")).to_have_text("Paste a document, or choose a file.")
    for send in [lambda: choose_file(screen, "a.txt", b"Roses in compost")] * 2 + [
        lambda: classify(screen)
    ]:
        with screen.expect_response("**/document"):
            send()
        expect(screen.locator("article")).to_have_text(re.compile("^a.txt.*Predicted garden"))

    files = screen.evaluate_handle(
        """() => { const files = new DataTransfer();
        files.items.add(new File(["<p>Violin <b>melody</b></p>"], "<i>é.html"));
        files.items.add(new File(["Rocket"], "b.txt"));
        return files; }"""
    )
    screen.dispatch_event("textarea", "drop", {"dataTransfer": files})
    expect(screen.locator("h3")).to_have_text(["<i>é.html", "b.txt"])
    expect(screen.locator(".text")).to_have_text(["Violin melody", "Rocket"])
    classify(screen, text := f"{MARKUP} The rocket and the comet.")
    expect(screen.locator("h3")).to_have_text(["Pasted text"])
    assert screen.locator(".text").text_content() == text


def test_page_shows_problems_with_advice_for_visitor(screen, address):
    screen.goto(address)
    document = FPDF()
    document.set_font("helvetica")
    for words in ("Nichts davon kennt das Modell.", "", ""):
        document.add_page()
        document.write(text=words)
    choose_file(screen, "scans.pdf", bytes(document.output()))
    expect(screen.locator("article .warning")).to_have_text(
        re.compile("no text on these.*; the model knows")
    )
    choose_file(screen, "old.txt", "Roses à gogo".encode("cp1252"))
    expect(screen.locator("article .warning")).to_have_text(re.compile(r"; save it as UTF-8\.$"))
    choose_file(screen, "huge.txt", b" " * (1 << 20 | 1))
    expect(screen.get_by_role("alert")).to_contain_text("limit of 1 MiB")


def test_page_runner_up_button_shows_its_evidence(screen, address):
    screen.goto(address)
    expect(screen.locator(".model")).to_contain_text("topics has the recipe fast, trained on 150")
    assert screen.locator("details bdi").all_inner_texts() == ["garden", "music", "space"]
    assert ".pdf, .docx" in screen.inner_text("main")
    classify(screen, "The rocket, the comet and the galaxy, with a violin.")
    screen.get_by_role("button", name="music").click()
    expect(screen.locator(".legend")).to_have_text("For and against music")
    assert screen.locator("mark.word").first.inner_text().startswith("violin +")
    assert "Predicted space" in screen.inner_text(".verdict")
    assert "A weight is" in screen.inner_text("main")


@phone_only
def test_page_multilabel_verdict_gives_each_probability(screen):
    texts, labels = corpora.make_multilabel_corpus(150)
    label_ids = [[list(corpora.TOPICS).index(label) for label in row] for row in labels]
    with run_server(longfold.train(texts, label_ids)) as client:
        screen.goto(str(client.base_url))
        classify(screen, corpora.make_document(random.Random(1), ["music", "space"]))
        expect(screen.locator(".verdict")).to_have_text(re.compile(r"[12] \(.*%\), [12] \(.*%\)"))
        screen.get_by_role("button", name=re.compile("^0 ")).click()
        expect(screen.locator(".legend")).to_have_text("For and against 0")


@phone_only
def test_page_token_step_protects_classes(screen, model):
    with run_server(model, "sécret語") as client:
        assert "garden" not in client.get("/").text
        screen.goto(str(client.base_url))
        expect(screen.get_by_text("LONGFOLD_TOKEN")).to_be_visible()
        classify(screen, "Rocket")
        expect(screen.get_by_role("alert")).to_contain_text("Enter the token")
        screen.get_by_label("Token").fill("guess")
        screen.keyboard.press("Enter")
        expect(screen.get_by_role("alert")).to_have_text("That token is wrong.")
        screen.get_by_label("Token").fill("sécret語")
        classify(screen)
        expect(screen.locator(".verdict")).to_contain_text("Predicted space")


@phone_only
def test_page_request_times_out(screen, address):
    screen.clock.install()
    screen.goto(address)
    screen.route("**/document", lambda route: None)
    with screen.expect_request("**/document"):
        classify(screen, "Rocket")
    screen.clock.fast_forward(121_000)
    expect(screen.get_by_role("alert")).to_contain_text("did not answer in 120 seconds")


def test_upload_without_extra_logs_install_command_only_on_server(model, monkeypatch, caplog):
    def raise_missing_module(*_):
        raise ModuleNotFoundError(name="pypdfium2")

    monkeypatch.setattr(
        "longfold.data.documents.parser_pool.ParserPool.extract_batch", raise_missing_module
    )
    with run_server(model) as client:
        response = client.post("/document", content="x", headers={"X-File-Name": "a.pdf"}).json()
    assert response["problem"].endswith("paste its text instead")
    assert "pip install" in caplog.text


@phone_only
@pytest.mark.parametrize("class_count", [12, 40])
def test_page_explains_any_class(screen, class_count):
    labels = [f"class {index}" for index in range(class_count)] * 4
    texts = [f"about w{label[6:]}, number {index}" for index, label in enumerate(labels)]
    trained = longfold.train(texts, labels)
    candidates = {candidate.label for candidate in trained.explain("about w0").candidates}
    label = max(set(labels) - candidates)
    with run_server(trained) as client:
        screen.goto(str(client.base_url))
        classify(screen, "about w0")
        if class_count == 40:
            screen.get_by_label("Search all 40 classes").fill(label.upper())
        else:
            screen.get_by_text("Other classes").click()
        screen.get_by_role("button", name=label, exact=True).click()
        expect(screen.locator(".legend")).to_have_text(f"For and against {label}")


@phone_only
def test_page_names_threshold_that_chose_improbable_class(screen, model):
    policy = model.policy.with_overrides(model.task, 0.0, "music")
    with run_server(replace(model, policy=policy)) as client:
        screen.goto(str(client.base_url))
        classify(screen, "The rocket, the comet and the galaxy.")
        expect(screen.locator("article")).to_contain_text("music is chosen because it reaches")


@phone_only
def test_page_caps_list_confidence_at_least_probable_label(screen, address):
    screen.goto(address)
    view = {"confidence": 0.9, "candidates": [{"label": "a", "probability": 0.6, "chosen": True}]}
    script = "view => renderVerdict(view, {is_multilabel: true}).textContent"
    assert screen.evaluate(script, view).endswith("is right is 60.0%.")


@phone_only
def test_page_gives_scale_of_continuous_score(screen):
    texts, _ = corpora.make_single_label_corpus(60)
    with run_server(longfold.train(texts, [i / 8 for i in range(60)], ordinal=True)) as client:
        screen.goto(str(client.base_url))
        classify(screen, texts[0])
        expect(screen.locator("article")).to_contain_text("from 0 to 7.375")


@phone_only
def test_page_scrolls_to_answer_marks_it_outdated_and_keeps_it_on_failure(screen, address):
    screen.set_viewport_size({"width": 320, "height": 480})
    screen.goto(address)
    classify(screen, "Rocket")
    expect(screen.locator(".verdict")).to_be_in_viewport(ratio=1)
    screen.route("**/document", lambda route: route.fulfill(status=502, body="<h1>Down"))
    screen.get_by_role("button", name="music").click()
    expect(screen.locator("article [role=alert]")).to_contain_text("answered 502")
    classify(screen, "Violin")
    expect(screen.get_by_role("alert").first).to_be_in_viewport()
    expect(screen.locator(".outdated")).to_have_text(re.compile("earlier input.*Predicted space"))
    screen.unroute("**/document")
    classify(screen)
    expect(screen.locator(".verdict")).to_contain_text("Predicted music")
    expect(screen.locator(".outdated, [role=alert]")).to_have_count(0)


@phone_only
def test_page_shows_last_clicked_class_whichever_response_is_first(screen, address):
    screen.goto(address)
    classify(screen, "Rocket")
    expect(screen.locator(".verdict")).to_be_visible()
    routes = []
    screen.route("**/document", lambda route: routes.append(route))
    for label in ("music", "garden"):
        with screen.expect_request("**/document"):
            screen.get_by_role("button", name=label).click()
        expect(screen.locator("[aria-busy=true]")).to_contain_text(f"the evidence for {label}")
    for route in routes:
        with screen.expect_event("requestfinished"):
            route.continue_()
    expect(screen.locator(".legend")).to_have_text("For and against garden")


@phone_only
def test_page_follows_restart_with_other_model(screen, address):
    screen.goto(address)
    expect(screen.locator(".model")).to_contain_text("topics")
    screen.route(
        "**/model", lambda route: route.fulfill(json=route.fetch().json() | {"name": "newer"})
    )
    classify(screen, "Rocket")
    expect(screen.locator(".model")).to_contain_text("newer")


@phone_only
def test_page_blames_type_not_size_for_large_unsupported_file(screen, address):
    screen.goto(address)
    choose_file(screen, "film.mp4", b" " * (1 << 20 | 1))
    expect(screen.locator("article .warning")).to_contain_text(".mp4 files are not read")
