import itertools
import logging
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import corpora
import numpy as np
import pytest
import torch
from accelerate import PartialState
from hypothesis import given
from hypothesis import strategies as st

import longfold
from longfold import InputError
from longfold.engines.neural.word_network import WordEncoder
from longfold.neural import trainer
from longfold.neural.batches import generate_epochs
from longfold.neural.optimizers import ScheduledOptimizer

TEXTS, LABELS = corpora.make_single_label_corpus(150)


def train_hcnn(teacher="no", **options):
    settings = {"steps": 20, "dropout": 0.2, "patience": 0, "teacher": teacher}
    return longfold.train(TEXTS, LABELS, "hcnn", set=settings, **options)


@pytest.mark.parametrize("sorted_batches", [0, 2])
@given(st.lists(st.integers(1, 99), min_size=1), st.integers(1, 5), st.integers(1, 150))
def test_generate_epochs_yields_each_document_once_within_limits(
    sorted_batches, token_counts, max_documents, max_tokens
):
    batches = next(
        generate_epochs(
            np.array(token_counts), max_documents, max_tokens, seed=0, sorted_batches=sorted_batches
        )
    )
    assert sorted(np.concatenate(batches)) == list(range(len(token_counts)))
    for batch in batches:
        assert len(batch) <= max_documents
        assert sum(token_counts[row] for row in batch) <= max_tokens or len(batch) == 1


def raise_system_exit():
    raise SystemExit


@pytest.mark.parametrize("stop", [lambda: signal.raise_signal(signal.SIGINT), raise_system_exit])
def test_resume_after_stop_equals_uninterrupted_run(tmp_path, monkeypatch, caplog, stop):
    def step(self, *arguments, step=ScheduledOptimizer.step):
        if next(steps) == 7:
            stop()
        step(self, *arguments)

    steps = itertools.count()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    caplog.set_level(logging.INFO)
    with monkeypatch.context() as patch:
        patch.setattr(ScheduledOptimizer, "step", step)
        patch.setattr(trainer, "_CHECKPOINT_SECONDS", 0 if stop is raise_system_exit else 1e9)
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            train_hcnn(checkpoint=tmp_path / "saved")
    with pytest.raises(InputError, match="other data, settings or seed"):
        train_hcnn(checkpoint=tmp_path / "saved", resume=True, seed=1)
    (path,) = (tmp_path / "saved").iterdir()
    flipped = bytearray(content := path.read_bytes())
    flipped[content.index(torch.load(path)["weights"]["classifier.weight"].numpy().tobytes())] ^= 1
    for damaged in (b"", content[:-50], flipped):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            train_hcnn(checkpoint=tmp_path / "saved", resume=True)
    path.write_bytes(content)
    resumed = train_hcnn(checkpoint=tmp_path / "saved", resume=True)
    assert "Resuming from step" in caplog.text
    np.testing.assert_array_equal(resumed.predict_proba(TEXTS), train_hcnn().predict_proba(TEXTS))
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("last_step", [7, 27])
def test_resume_with_teacher_works_from_either_stage(tmp_path, monkeypatch, last_step):
    def step(self, *arguments, step=ScheduledOptimizer.step):
        if next(steps) == last_step:
            raise_system_exit()
        step(self, *arguments)

    steps = itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(ScheduledOptimizer, "step", step)
        patch.setattr(trainer, "_CHECKPOINT_SECONDS", 0)
        with pytest.raises(SystemExit):
            train_hcnn("yes", checkpoint=tmp_path)
    resumed = train_hcnn("yes", checkpoint=tmp_path, resume=True)
    np.testing.assert_array_equal(
        resumed.predict_proba(TEXTS), train_hcnn("yes").predict_proba(TEXTS)
    )


def test_early_stopping_keeps_best_weights(caplog):
    caplog.set_level(logging.DEBUG, "longfold")
    noise = random.Random(0).sample(LABELS, len(LABELS))
    model = longfold.train(
        TEXTS, noise, "hft", set={"steps": 400, "evaluation_count": 100, "teacher": "no"}
    )
    accuracies = [float(line.split()[-1]) for line in caplog.messages if line.startswith("Step")]
    assert len(accuracies) < 100
    assert model.validation["accuracy"] == pytest.approx(max(accuracies), abs=1e-4)


def test_training_and_loading_preserve_global_random_state(tiny_encoder):
    before = torch.get_rng_state()
    train_hcnn()
    longfold.load_encoder(tiny_encoder)
    for name in ("hrnn", "tobert", "hybrid"):
        longfold.load(Path(__file__).parents[1] / "saved" / name)
    assert torch.equal(before, torch.get_rng_state())


def test_accelerate_configuration_does_not_affect_training(monkeypatch):
    expected = train_hcnn().predict_proba(TEXTS)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "1000")
    monkeypatch.setattr(PartialState, "_shared_state", {})
    np.testing.assert_array_equal(train_hcnn().predict_proba(TEXTS), expected)


def test_trained_on_excludes_held_out_documents():
    validation = train_hcnn().validation
    assert (validation["trained_on"], validation["documents"], validation["method"]) == (
        135,
        15,
        "held-out",
    )
    assert (
        train_hcnn(valid=corpora.make_single_label_corpus(30, seed=1)).validation["trained_on"]
        == 150
    )


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_accelerate_launch_trains_on_two_processes(tmp_path, write_csv):
    data = write_csv("data.csv", text=TEXTS, label=LABELS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = (
        f"launch --cpu --num_processes 2 --num_machines 2 --main_process_ip 127.0.0.1 "
        f"--main_process_port {port} --machine_rank {{}} -m longfold train {data.name} -o model "
        "--recipe hcnn"
    )
    environment = os.environ | {
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    processes = [
        subprocess.Popen(
            [Path(sys.executable).with_name("accelerate"), *launch.format(rank).split()],
            env=environment | {"RANK": str(rank), "CUDA_VISIBLE_DEVICES": ""},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert ["Trained hcnn" in output for output in outputs] == [True, False]
    distributed, single_process = (
        longfold.load(tmp_path / "model"),
        longfold.train(TEXTS, LABELS, "hcnn"),
    )
    assert distributed.predict(TEXTS) == LABELS
    assert not np.allclose(distributed.embed(TEXTS), single_process.embed(TEXTS), atol=1e-3)


def limit_gpu_memory(monkeypatch, max_tokens):
    def forward(self, segments, forward=WordEncoder.forward):
        if self.training and len(segments.data) > max_tokens:
            raise torch.OutOfMemoryError
        return forward(self, segments)

    monkeypatch.setattr(WordEncoder, "forward", forward)


def test_out_of_memory_accumulates_micro_batches_to_the_same_model(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    settings = {
        "steps": 5,
        "teacher": "no",
        "word_dropout": 0,
        "optimiser": "sgd",
        "learning_rate": 0.5,
    }
    expected = longfold.train(TEXTS, LABELS, "hcnn", set=settings).embed(TEXTS)
    limit_gpu_memory(monkeypatch, 700)
    actual = longfold.train(TEXTS, LABELS, "hcnn", set=settings).embed(TEXTS)
    assert "Continuing with micro-batches" in caplog.text
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_out_of_memory_on_one_segment_is_raised(monkeypatch):
    limit_gpu_memory(monkeypatch, 1)
    with pytest.raises(torch.OutOfMemoryError):
        train_hcnn()


def test_schedule_progress_follows_time_when_that_is_ahead(monkeypatch):
    monkeypatch.setattr(trainer.time, "monotonic", lambda: 25.0)
    schedule = trainer.Schedule(step_count=100, end_time=110.0, start_time=10.0)
    assert [schedule.get_progress(step) for step in (5, 50)] == [0.15, 0.5]


def test_divergence_raises_input_error():
    settings = {"optimiser": "sgd", "learning_rate": 100, "max_grad_norm": 0, "teacher": "no"}
    with pytest.raises(InputError, match="diverged"):
        longfold.train(TEXTS, LABELS, "hcnn", set=settings | {"steps": 60})
