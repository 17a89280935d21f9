"""Kills, full disks, races and forks: nothing is lost, and nothing is silently wrong."""

import multiprocessing
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import corpora
import pytest

import longfold
from longfold.cli.app import main
from longfold.system.atomic import PARTIAL_SUFFIX

resource = pytest.importorskip("resource", reason="These need fork and POSIX signals.")

TEXTS, LABELS = corpora.make_single_label_corpus(60)
AFTER_FORK = """
import os, signal, sys
import numpy as np
import longfold

models = [longfold.load(folder) for folder in sys.argv[1:]]
texts = ["Rocket and orbit near the violin, with roses. " * size for size in range(1, 99)]
expected = [model.predict_proba(texts) for model in models]
if not os.fork():
    signal.alarm(60)
    for model, probabilities in zip(models, expected):
        np.testing.assert_allclose(model.predict_proba(texts), probabilities, atol=1e-4)
    del model, models
    sys.exit()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
INTERRUPTED_START = """
import runpy, signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "typer":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
runpy.run_module("longfold", run_name="__main__")
"""


def run_forever(commands):
    for command in cycle(commands):
        with suppress(SystemExit):
            main(command.split())


def test_kill_at_any_moment_leaves_complete_model_and_output(cli, write_csv):
    write_csv("three.csv", text=TEXTS, label=LABELS)
    write_csv("two.csv", text=TEXTS[:40], label=LABELS[:40])
    write_csv("new.csv", text=TEXTS * 50)
    predict = "predict model new.csv -o out.csv"
    commands = ["train two.csv -o model", predict, "train three.csv -o model", predict]
    complete_outputs = set()
    for command in commands:
        cli(*command.split())
        complete_outputs |= {path.read_bytes() for path in Path().glob("out.csv")}
    for delay in map(random.Random(0).uniform, [0] * 12, [0.5] * 12):
        child = multiprocessing.get_context("fork").Process(target=run_forever, args=[commands])
        child.start()
        time.sleep(delay)
        child.kill()
        child.join()
        assert longfold.load("model").predict(TEXTS[:40]) == LABELS[:40]
        assert Path("out.csv").read_bytes() in complete_outputs
    cli(*commands[0].split())
    assert len(list(Path("model").iterdir())) == 3


def test_kill_leaves_no_temporary_copy_of_input(model_directory, tmp_path):
    arguments = [sys.executable, "-m", "longfold", "predict", model_directory, "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(b"text\n" + b"private\n" * 100_000)  # more than a pipe holds
        assert not list(tmp_path.iterdir())
        process.kill()
    assert not list(tmp_path.iterdir())


@contextmanager
def limit_file_size(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("command", "expected_name"),
    [
        ("train data.csv -o model --seed 1", "safetensors"),
        ("train data.csv -o model --recipe hft --set steps=3", ".checkpoint"),
        ("predict model data.csv -o out.csv", "out.csv"),
        ("predict model data.csv -o out.parquet", "out.parquet"),
        ("evaluate model data.csv --report out.html", "out.html"),
    ],
)
def test_write_on_full_disk_reports_path_and_keeps_files(
    cli, write_csv, monkeypatch, command, expected_name
):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    write_csv("data.csv", text=TEXTS, label=LABELS)
    cli("train", "data.csv", "-o", "model")
    Path("out.csv").write_text("earlier")
    monkeypatch.setattr("longfold.neural.trainer._CHECKPOINT_SECONDS", 0)
    before = read_files()
    with limit_file_size(500):
        outcome = cli(*command.split())
    assert (outcome.status, read_files()) == (2, before)
    assert f"{expected_name}: File too large" in outcome.err


@pytest.mark.parametrize("command", ["-o locked/model", "-o model --report locked/report.html"])
def test_train_to_read_only_directory_fails_before_training(cli, write_csv, monkeypatch, command):
    Path("locked").mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "locked")  # even to root
    monkeypatch.setattr("longfold.training.pipeline.make_training_data", None)
    outcome = cli("train", write_csv("data.csv", text=TEXTS, label=LABELS), *command.split())
    assert "locked cannot be written to" in outcome.err


def test_concurrent_saves_leave_one_complete_model(model, tmp_path):
    models = [model, longfold.train(TEXTS[:40], LABELS[:40])]
    (tmp_path / f".killed{PARTIAL_SUFFIX}").touch()

    def save_and_load(candidate):
        candidate.save(tmp_path)
        return longfold.load(tmp_path).predict(TEXTS[:1])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(save_and_load, models * 20)) == [LABELS[:1]] * 40
    assert sorted(path.suffix for path in tmp_path.iterdir()) == ["", ".json", ".safetensors"]


def test_predict_after_fork_matches_parent_for_each_engine(tmp_path, tiny_encoder):
    longfold.export(longfold.train(TEXTS, LABELS, "average", encoder=tiny_encoder), tmp_path)
    directories = [
        tmp_path,
        *(path.parent for path in Path(__file__).parents[1].glob("saved/*/longfold.json")),
    ]
    settings = {"OMP_NUM_THREADS": "2", "LONGFOLD_THREADS": "2", "LONGFOLD_CACHE_GB": "0"}
    arguments = [sys.executable, "-c", AFTER_FORK, *directories]
    assert subprocess.run(arguments, env=os.environ | settings, timeout=180).returncode == 0


def test_interrupt_during_imports_prints_nothing():
    outcome = subprocess.run([sys.executable, "-c", INTERRUPTED_START], capture_output=True)
    assert (outcome.returncode, outcome.stderr) == (130, b"")


def test_memory_error_gives_message(cli, model_directory, write_csv, monkeypatch):
    monkeypatch.setattr(longfold.Model, "predictions", lambda *_: bytes(1 << 62))
    assert (
        "not enough memory" in cli("predict", model_directory, write_csv("a.csv", text=TEXTS)).err
    )
