"""The pages' main paths in Firefox. The other browser tests use Playwright and Chromium.

Playwright needs a WebDriver BiDi command that Firefox ESR lacks, so these use Marionette.
"""

import random
import shutil

import corpora
import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from servers import run_server

import longfold

# Marionette's profile disables updates and telemetry. These stop the other background requests.
PREFERENCES = {
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
}
TIMEOUT_SECONDS = 15
WINDOW_WIDTHS = {"desktop": 1100, "narrow": 500}  # Firefox's minimum width is 500.


@pytest.fixture(scope="module")
def firefox_session(tmp_path_factory):
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if executable is None:
        pytest.skip("Firefox is not installed.")
    directory = str(tmp_path_factory.mktemp("firefox"))
    session = Marionette(
        port=0,
        app="fxdesktop",
        bin=executable,
        headless=True,
        prefs=PREFERENCES,
        workspace=directory,
        gecko_log=directory,
    )
    try:
        session.start_session({"strictFileInteractability": False})  # The file input is hidden.
        session.timeout.implicit = TIMEOUT_SECONDS
        yield session
    finally:
        session.cleanup()


@pytest.fixture(params=WINDOW_WIDTHS)
def firefox(firefox_session, request):
    """Firefox at each window width. The page's final state must not overflow horizontally."""
    firefox_session.set_window_rect(width=WINDOW_WIDTHS[request.param], height=760)
    yield firefox_session
    assert firefox_session.execute_script(
        "const root = document.documentElement; return root.scrollWidth <= root.clientWidth"
    )


def find_element(firefox, selector):
    return firefox.find_element(By.CSS_SELECTOR, selector)


def click_button(firefox, text):
    firefox.find_element(By.XPATH, f"//button[starts-with(., '{text}')]").click()


def wait_for_text(firefox, selector, expected):
    """Wait until the first element that matches `selector` contains `expected`."""
    script = "return document.querySelector(arguments[0])?.textContent ?? ''"
    Wait(firefox, TIMEOUT_SECONDS).until(
        lambda _: expected in firefox.execute_script(script, [selector]),
        message=f"{selector!r} does not contain {expected!r}",
    )


def wait_for_closed_dialog(firefox):
    script = "return !document.querySelector('dialog').open && history.state === null"
    Wait(firefox, TIMEOUT_SECONDS).until(lambda _: firefox.execute_script(script))


def is_visible_in_text(firefox, selector):
    """Return whether the document's text is scrolled to the element that matches `selector`."""
    script = """const element = document.querySelector(arguments[0]);
        const { top } = element.getClientRects()[0];
        const box = element.closest(".text").getBoundingClientRect();
        return box.top <= top && top < box.bottom"""
    return firefox.execute_script(script, [selector])


def test_server_page_classifies_text_and_file_behind_token(firefox, model, tmp_path):
    (path := tmp_path / "é.html").write_text("<p>Roses in <b>compost</b></p>")
    with run_server(model, "sécret語") as client:
        firefox.navigate(str(client.base_url))
        token_input = find_element(firefox, "[type=password]")
        Wait(firefox, TIMEOUT_SECONDS).until(lambda _: token_input.is_displayed())
        token_input.send_keys("sécret語", Keys.ENTER)
        wait_for_text(firefox, ".model", "trained on 150")

        find_element(firefox, "textarea").send_keys("The rocket and the comet, with a violin.")
        click_button(firefox, "Classify")
        wait_for_text(firefox, ".verdict", "Predicted space")
        click_button(firefox, "music")
        wait_for_text(firefox, ".legend", "For and against music")
        find_element(firefox, "textarea").send_keys(" More.")
        wait_for_text(firefox, ".outdated", "earlier input")

        find_element(firefox, "[type=file]").send_keys(str(path))
        wait_for_text(firefox, ".verdict", "Predicted garden")
        assert find_element(firefox, "h3").text == "é.html"
    click_button(firefox, "Classify")
    wait_for_text(firefox, "[role=alert]", "The server did not answer")
    assert find_element(firefox, ".text").text == "Roses in compost"


def test_report_sorts_classes_and_opens_and_closes_dialog(firefox, model, tmp_path):
    texts, labels = corpora.make_single_label_corpus(30)
    texts, labels = [*texts, f"{corpora.MARKUP} The rocket and the comet."], [*labels, "music"]
    model.evaluate(texts, labels, report=tmp_path / "report.html")
    firefox.navigate((tmp_path / "report.html").as_uri())
    assert find_element(firefox, "dd").text == f"{30 / 31:.1%}"
    assert all(chart.rect["height"] > 100 for chart in firefox.find_elements(By.TAG_NAME, "svg"))
    click_button(firefox, "Recall")
    assert find_element(firefox, ".classes tbody th").text == "music"

    for close_dialog in (
        firefox.go_back,
        lambda: click_button(firefox, "Close"),
        lambda: find_element(firefox, "dialog .text").send_keys(Keys.ESCAPE),
    ):
        click_button(firefox, "Labelled music, predicted space")
        assert find_element(firefox, "dialog .text").text == texts[-1]
        close_dialog()
        wait_for_closed_dialog(firefox)


def test_explanation_scrolls_to_strongest_and_located_passages(firefox, cli, write_csv):
    rng = random.Random(0)
    sentences = [corpora.make_sentence(rng) for _ in range(60)]
    sentences += [corpora.make_document(rng, ["space"]) for _ in range(30)]
    text = " ".join(sentences)
    model = longfold.train(*corpora.make_multilabel_corpus(150))
    model.save("model")
    data = write_csv("long.csv", text=[text])
    assert cli("explain", "model", data, "--html", "explanation.html").status == 0
    firefox.navigate(data.with_name("explanation.html").as_uri())

    strongest = max(model.explain(text).passages, key=lambda passage: abs(passage.weight))
    wait_for_text(firefox, ".text [aria-current]", strongest.text)
    assert is_visible_in_text(firefox, "[aria-current]")
    find_element(firefox, ".minimap").send_keys(Keys.HOME)
    assert find_element(firefox, ".text [aria-current]").text.strip() in " ".join(sentences[:9])

    find_element(firefox, ".verdict button").click()
    located_parts = firefox.find_elements(By.CSS_SELECTOR, ".located")
    located_text = "".join(part.get_property("textContent") for part in located_parts)
    assert located_text == model.locate([text])[0].text
    assert is_visible_in_text(firefox, ".located")
