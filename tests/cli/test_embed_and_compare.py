import json
from pathlib import Path

import corpora
import numpy as np
import pyarrow.parquet as pq
import pytest

import longfold
from longfold.api import compare

TEXTS, LABELS = corpora.make_single_label_corpus(120)


def test_embed_writes_document_or_segment_vectors(cli, write_csv):
    write_csv("data.csv", text=["", *TEXTS], label=["garden", *LABELS])
    cli("train", "data.csv", "-o", "model", "--recipe", "hft", "--set", "embedding=5")
    expected = longfold.load("model").embed(["", *TEXTS])
    cli("embed", "model", "data.csv", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    cli("embed", "model", "data.csv", "-o", "out.parquet")
    np.testing.assert_array_equal(pq.read_table("out.parquet")["vector"].to_pylist(), expected)
    cli("embed", "model", "data.csv", "-o", "out.parquet", "--segments")
    empty, first, *_ = pq.read_table("out.parquet").to_pylist()
    assert empty["vectors"] == []
    assert np.shape(first["vectors"]) == (len(first["spans"]), 5)


def test_compare_resumes_after_an_interrupt(cli, write_csv, monkeypatch):
    calls = []

    def record_run(entry, split, seed, options, run=compare._run_entry):
        calls.append((entry.title, seed))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run(entry, split, seed, options)

    monkeypatch.setattr(compare, "_run_entry", record_run)
    write_csv("data.csv", text=TEXTS, label=LABELS)
    command = "compare", "data.csv", "--recipes", "fasttext,hft:embedding=8,fast", "--runs", 2
    assert cli(*command).status != 0
    rows = json.loads(cli(*command, "--json").out)
    assert len(calls) == 7
    assert (rows[0]["relative_time"], rows[1]["flat_twin"]) == (1, "fasttext")
    assert rows[1]["settings"]["embedding"] == 8
    assert rows[2]["accuracy"] == {"mean": 1, "std": 0}
    assert "100.0 ± 0.0" in cli(*command).out
    assert Path("comparison/comparison.png").read_bytes().startswith(b"\x89PNG")

    write_csv("data.csv", text=TEXTS[1:], label=LABELS[1:])
    cli(*command[:-2])
    assert len(calls) == 10
    for path in Path("comparison/runs").glob("fast-*"):
        path.write_text("{")
    assert (cli(*command[:-2]).status, len(calls)) == (0, 11)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [("fast,slow", "no recipe"), ("fast,fast", "twice"), ("fast --set hidden=3", "None of these")],
)
def test_compare_invalid_entries_fail_before_training(cli, write_csv, arguments, expected_message):
    write_csv("data.csv", text=TEXTS, label=LABELS)
    assert expected_message in cli("compare", "data.csv", "--recipes", *arguments.split()).err
    assert not Path("comparison").exists()


def test_compare_without_a_possible_test_split_fails(cli, write_csv):
    write_csv("data.csv", text=["It works well.", "It broke."] * 9, label=["good", "bad"] * 9)
    result = cli("compare", "data.csv", "--recipes", "fast")
    assert result.status == 2
    assert "Each class has only one text or group. Give others with --test." in result.err


@pytest.mark.parametrize("typo", ["modle", "./modle", "models/modle", "/nowhere/modle"])
def test_embed_mistyped_directory_is_not_sent_to_the_hub(cli, write_csv, typo):
    Path("models").mkdir()
    result = cli("embed", typo, write_csv("data.csv", text=TEXTS), "-o", "out.npy")
    assert "no such directory" in result.err
