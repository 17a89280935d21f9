import csv
import io
from pathlib import Path

import faulty_parser
import pytest


@pytest.fixture(autouse=True)
def _use_faulty_parser(monkeypatch):
    monkeypatch.setattr(
        "longfold.data.documents.parser_pool._WORKER_SCRIPT", faulty_parser.WORKER_SCRIPT
    )


@pytest.mark.parametrize("other_count", [1, 100])
def test_parser_crash_or_hang_affects_only_its_file(cli, model_directory, monkeypatch, other_count):
    monkeypatch.setattr("longfold.system.limits.get_parse_timeout", lambda size: 2)
    Path("crash.html").touch()
    Path("hang.html").touch()
    for number in range(other_count):
        Path(f"{'az'[number % 2]}{number}.html").write_text("<p>rocket")
    Path("other.txt").write_text("rocket")
    rows = {
        r["path"]: r for r in csv.DictReader(io.StringIO(cli("predict", model_directory, ".").out))
    }
    assert "crashed" in rows.pop("crash.html")["problem"]
    assert "stopped after 2 seconds" in rows.pop("hang.html")["problem"]
    assert [row["prediction"] for row in rows.values()] == ["space"] * (other_count + 1)


def test_parser_missing_library_names_extra(cli, model_directory):
    Path("missing.pdf").touch()
    outcome = cli("predict", model_directory, "missing.pdf")
    assert (outcome.status, "longfold[documents]" in outcome.err) == (2, True)


def test_parser_does_not_import_from_working_directory(cli, model_directory):
    Path("pickle.py").write_text("raise SystemExit")
    Path("a.html").write_text("<p>rocket")
    assert "space" in cli("predict", model_directory, "a.html").out
