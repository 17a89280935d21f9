import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

TEXTS, LABELS = corpora.make_single_label_corpus(24)


@pytest.fixture
def shards(cli, write_csv):
    Path("in").mkdir()
    for number in range(24):
        write_csv(f"in/{number}.csv", id=range(2000), text=[TEXTS[number]] * 2000)
    return "in/*.csv"


def read_outputs(directory):
    return {path.name: pq.read_table(path) for path in Path(directory).glob("[!.]*")}


def test_shards_rerun_predicts_only_missing_and_changed(cli, shards, model_directory, write_csv):
    write_csv("in/empty.csv", id=[], text=[])
    assert "no rows, and so no output" in cli("predict", model_directory, shards, "-o", "out").err
    Path("out/3.parquet").unlink()
    write_csv("in/4.csv", id=[1], text=[TEXTS[-1]])
    assert "Skipping 22 of 25" in cli("predict", model_directory, shards, "-o", "out").err
    assert read_outputs("out")["4.parquet"]["prediction"].to_pylist() == ["space"]
    assert (
        "another model or options"
        in cli("predict", model_directory, shards, "-o", "out", "--scores").err
    )
    assert "holds some of the input" in cli("predict", model_directory, shards, "-o", "in").err
    Path("out/.longfold-shards.json").write_text("{")
    assert "is damaged" in cli("predict", model_directory, shards, "-o", "out").err


def test_cluster_with_killed_worker_matches_local_run(cli, shards, model_directory):
    cli("predict", model_directory, shards, "-o", "local")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"threads_per_worker": 1, "silence_logs": logging.CRITICAL, **loopback}
    with LocalCluster(n_workers=2, **options) as cluster:
        done_at_kill = []

        def kill_worker():
            deadline = time.monotonic() + 120
            while (
                not (done := list(Path("cluster").glob("*.parquet")))
                and time.monotonic() < deadline
            ):
                time.sleep(0.002)
            os.kill(cluster.workers[0].pid, 9)
            done_at_kill.append(len(done))

        killer = threading.Thread(target=kill_worker)
        killer.start()
        outcome = cli(
            "predict",
            model_directory,
            shards,
            "-o",
            "cluster",
            "--cluster",
            cluster.scheduler_address,
        )
        killer.join()
    assert outcome.status == 0
    assert 0 < done_at_kill[0] < 24
    assert read_outputs("cluster") == read_outputs("local")


def test_cluster_reports_malformed_shard(cli, shards, model_directory):
    Path("in/7.csv").write_text("id,text\n1\n")
    outcome = cli("predict", model_directory, shards, "-o", "out", "--cluster", "local")
    assert outcome.status == 2
    assert "7.csv, line 2" in outcome.err


@pytest.fixture
def documents(cli, monkeypatch):
    monkeypatch.setattr("longfold.api.batch.shards._DOCUMENTS_PER_SHARD", 10)
    for index, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        Path("in", label).mkdir(parents=True, exist_ok=True)
        Path("in", label, f"{index}.html").write_text(f"<p>{text}")
    return "in"


def read_rows(directory):
    tables = [table for _, table in sorted(read_outputs(directory).items())]
    return pa.concat_tables(tables).to_pylist()


def test_shards_of_documents_match_single_file_and_follow_changes(cli, documents, model_directory):
    cli("predict", model_directory, Path(documents).absolute(), "-o", "all.parquet")
    cli("predict", model_directory, documents, "-o", "out")
    assert len(read_outputs("out")) == 3
    assert read_rows("out") == pq.read_table("all.parquet").to_pylist()
    for row in read_rows("out")[-5:]:
        Path(row["path"]).unlink()
    assert "Skipping 1 of 2" in cli("predict", model_directory, documents, "-o", "out").err
    assert len(read_rows("out")) == 19
    assert "was not made from" in cli("predict", model_directory, "in/music", "-o", "out").err
    assert len(read_rows("out")) == 19


def start_dask(stack, command, *arguments, has_longfold=True):
    script = "from dask.__main__ import main; main()"
    if not has_longfold:
        script = f"import sys; sys.modules['longfold'] = None; {script}"
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    arguments = [command, *loopback, "--scheduler-file", "scheduler.json", *arguments]
    process = stack.enter_context(subprocess.Popen([sys.executable, "-c", script, *arguments]))
    stack.callback(process.terminate)


@contextmanager
def run_cluster(worker_has_longfold):
    """Yield the address of a scheduler that cannot import longfold, with one worker."""
    with ExitStack() as stack:
        start_dask(stack, "scheduler", "--port", "0", has_longfold=False)
        worker_options = ["--nthreads", "1", *([] if worker_has_longfold else ["--no-nanny"])]
        start_dask(stack, "worker", *worker_options, has_longfold=worker_has_longfold)
        with Client(scheduler_file="scheduler.json") as client:
            client.wait_for_workers(1, timeout=120)
            yield client.scheduler.address


def test_cluster_filters_documents_without_longfold_on_scheduler(cli, documents, model_directory):
    with run_cluster(worker_has_longfold=True) as address:
        options = ["--only", "space", "--keep-text", "--cluster", address]
        outcome = cli("predict", model_directory, documents, "-o", "out", *options)
    assert "Read 24 rows and kept 8" in outcome.err
    expected = [text for text, label in zip(TEXTS, LABELS, strict=True) if label == "space"]
    assert sorted(row["text"] for row in read_rows("out")) == sorted(expected)


def test_cluster_without_longfold_on_worker_says_to_install_it(cli, documents, model_directory):
    with run_cluster(worker_has_longfold=False) as address:
        outcome = cli("predict", model_directory, documents, "-o", "out", "--cluster", address)
    assert (outcome.status, "longfold on each worker" in outcome.err) == (2, True)
