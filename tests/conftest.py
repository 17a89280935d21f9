import csv
import shutil
from dataclasses import dataclass

import corpora
import pytest
from hypothesis import settings

import longfold
from longfold.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LONGFOLD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    import encoders

    return encoders.make_encoder("bert", tmp_path_factory.mktemp("encoder"))


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def model():
    return longfold.train(*corpora.make_single_label_corpus(150))


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    model.save(directory)
    return directory


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if executable is None:
        pytest.skip("The pages are tested in Chromium, which is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page that must raise no error, open no alert, and request no external URL."""
    browser_page, errors = browser.new_page(), []
    browser_page.set_default_timeout(15_000)
    browser_page.on("pageerror", errors.append)
    browser_page.on("dialog", errors.append)
    browser_page.on(
        "console", lambda line: "Security Policy" in line.text and errors.append(line.text)
    )
    allowed_prefixes = ("file:", "data:", "http://127.0.0.1:")
    browser_page.on(
        "request",
        lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url),
    )
    yield browser_page
    browser_page.close()
    assert errors == []


@pytest.fixture(params=["desktop", "phone"])
def screen(page, request):
    """The page at each viewport width. Its final state must not overflow horizontally."""
    width = {"desktop": 1100, "phone": 360}[request.param]
    page.set_viewport_size({"width": width, "height": 700})
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": request.param == "phone"})
    yield page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def write_csv(tmp_path):
    def write_columns(name, **columns):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return tmp_path / name

    return write_columns
