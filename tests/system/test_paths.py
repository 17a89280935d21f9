from pathlib import Path

import corpora
import pytest

import longfold
from longfold.system.paths import expand_path

TEXTS, LABELS = corpora.make_single_label_corpus(60)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home directory. The test must create no directory named `~`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("home").mkdir()
    yield tmp_path / "home"
    assert not Path("~").exists()


def test_expand_path_keeps_file_name_that_starts_with_tilde():
    assert expand_path("~draft.txt") == Path("~draft.txt")


def test_cli_expands_tilde_in_arguments_options_and_patterns(cli, write_csv, home):
    write_csv("home/data.csv", text=TEXTS, label=LABELS)
    assert cli("train", "~/*.csv", "--output=~/model", "--report", "~/report.html").status == 0
    assert cli("predict", "~/model", "~/data.csv", "-o~/out.jsonl").status == 0
    assert {path.name for path in home.iterdir()} >= {"model", "report.html", "out.jsonl"}


def test_python_api_expands_tilde(home):
    model = longfold.train(TEXTS, LABELS, report="~/train.html")
    model.save("~/model")
    longfold.load(Path("~/model")).evaluate(TEXTS, LABELS, against="~/model", report="~/test.html")
    assert {path.name for path in home.iterdir()} == {"model", "train.html", "test.html"}
