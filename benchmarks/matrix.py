"""Time the jobs whose fixed costs let a peer win on a small input, at three input sizes."""

import os
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from support import peers, timing, workloads
from support.harness import (
    RESULTS_DIRECTORY,
    parse_corpora,
    publish_table,
    run_cached,
)
from support.peer_cli import read_input
from support.recipe_settings import FROZEN_ENCODER, ONE_EPOCH

import longfold

WORK_DIRECTORY = RESULTS_DIRECTORY / "matrix" / "work"
CACHE_DIRECTORY = WORK_DIRECTORY / "cache"
SPARSE_WORDS, NETWORK_WORDS, ENCODER_WORDS = 400_000, 40_000, 2000  # in a typical input


@dataclass(frozen=True)
class ModelConfig:
    recipe: str
    typical_words: int
    peer_type: type[peers.Peer]
    settings: dict = field(default_factory=dict)
    train_options: dict = field(default_factory=dict)


# The peers neither distill nor fine-tune, so longfold does not either.
MODELS = {
    "fast": ModelConfig("fast", SPARSE_WORDS, peers.TfidfSvm),
    "regression": ModelConfig(
        "fast", SPARSE_WORDS, peers.TfidfRidge, train_options={"ordinal": True}
    ),
    "zero-shot": ModelConfig(
        "fast",
        SPARSE_WORDS,
        peers.TfidfSelfTraining,
        train_options={"classes": peers.CLASS_NAMES},
    ),
    "hcnn": ModelConfig("hcnn", NETWORK_WORDS, peers.PaddedHcnn, ONE_EPOCH),
    "tobert": ModelConfig("tobert", ENCODER_WORDS, peers.SentenceTransformerProbe, FROZEN_ENCODER),
    "hybrid": ModelConfig(
        "hybrid",
        ENCODER_WORDS,
        peers.SentenceTransformerProbe,
        {"encoder": peers.ENCODER, "documents": 100},
    ),
}
CASES = [  # model, interface, command, workload, and the peer if it is not the model's
    ("fast", "Python", "predict", "articles", peers.FastText),
    ("fast", "CLI", "predict", "articles", peers.FastText),
    ("fast", "Python", "train", "200 classes"),
    ("regression", "Python", "train", "scores"),
    ("zero-shot", "Python", "train", "no labels"),
    ("hcnn", "Python", "train", "articles"),
    ("hcnn", "Python", "predict", "articles"),
    ("hcnn", "Python", "explain", "articles"),
    ("hcnn", "CLI", "predict", "articles"),
    ("tobert", "Python", "train", "articles"),
    ("tobert", "Python", "explain", "articles"),
    ("hybrid", "Python", "explain", "articles"),
]


@dataclass(frozen=True)
class Runner:
    """Prepares the inputs and the trained model of longfold or of a peer."""

    name: str
    config: ModelConfig
    corpus: Path

    def prepare_input(self, split, workload, size):
        path = WORK_DIRECTORY / f"{split}-{workload}-{size}.csv"
        if not path.exists():
            workloads.write_workload(path, self.corpus, split, workload, size)
        return path

    def prepare_inputs(self, command, workload):
        """Return the paths of a short input, a typical one, and one ten times as large."""
        word_count = max(self.config.typical_words // (10 if command == "explain" else 1), 500)
        split, document_count = ("train", 20) if command == "train" else ("test", 1)
        sizes = -document_count, word_count, 10 * word_count
        return [self.prepare_input(split, workload, size) for size in sizes]

    def prepare_model(self, workload):
        """Return the directory of a model, which is trained on first use."""
        if not (directory := WORK_DIRECTORY / f"{self.name}-{workload}").exists():
            word_count = self.config.typical_words * (100 if self.name == "hybrid" else 10)
            texts, labels = read_input(self.prepare_input("train", workload, word_count))
            self.train(texts, labels).save(directory)
        return directory


class PeerRunner(Runner):
    """`name` is that of a class in `peers.py`."""

    def train(self, texts, labels):
        return getattr(peers, self.name)().fit(texts, labels)

    def load(self, directory):
        return peers.load_peer(directory)

    def make_command_line(self, command, directory, path):
        return [*timing.PEER_COMMAND, self.name, command, directory, path]


class LongfoldRunner(Runner):
    """`name` is a key of `MODELS`."""

    def train(self, texts, labels):
        config = self.config
        options = {"set": config.settings, **config.train_options}
        return longfold.train(texts, labels, config.recipe, **options)

    def load(self, directory):
        return longfold.load(directory)

    def make_command_line(self, command, directory, path):
        return [*timing.LONGFOLD_COMMAND, command, directory, path]


def clear_cache():
    """Stop a run from reusing the vectors of the previous one."""
    shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)


def measure_python(runner, command, directory, paths):
    model = directory and runner.load(directory)

    def run_command(texts, labels):
        if command == "train":
            return runner.train(texts, labels)
        return list(map(model.explain, texts)) if command == "explain" else model.predict(texts)

    # Warm up imports and kernels. Training on many classes uses kernels that 20 texts do not load.
    for path in paths[: 2 if command == "train" else 1]:
        run_command(*read_input(path))
    calls = (partial(run_command, *read_input(path)) for path in paths)
    return [timing.measure_call(call, clear_cache) for call in calls]


def measure_cli(runner, command, directory, paths):
    command_lines = (runner.make_command_line(command, directory, path) for path in paths)
    return [timing.measure_command(line, clear_cache) for line in command_lines]


def measure_job(runner, interface, command, workload):
    """Return a `Measurement` for each input size."""
    paths = runner.prepare_inputs(command, workload)
    directory = None if command == "train" else runner.prepare_model(workload)
    function = {"Python": measure_python, "CLI": measure_cli}[interface]
    key = f"matrix/{runner.name}-{command}-{workload}-{interface}"
    results = run_cached(key, function, runner, command, directory, paths)
    return [timing.Measurement(*result) for result in results]


def format_duration(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def measure_row(corpus, model_name, interface, command, workload, peer_type=None):
    config, job = MODELS[model_name], (interface, command, workload)
    peer_type = peer_type or config.peer_type
    results = measure_job(LongfoldRunner(model_name, config, corpus), *job)
    peer_results = measure_job(PeerRunner(peer_type.__name__, config, corpus), *job)
    times = [
        f"{format_duration(result.seconds)} ({peer_result.seconds / result.seconds:.2f}×)"
        for result, peer_result in zip(results, peer_results, strict=True)
    ]
    memory = f"{results[-1].peak_mib:,.0f} / {peer_results[-1].peak_mib:,.0f}"
    return [model_name, f"`{command}`", interface, workload, peer_type.display_name, *times, memory]


def main():
    (corpus,) = parse_corpora(__doc__, "imdb")
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    os.environ["LONGFOLD_CACHE"] = str(CACHE_DIRECTORY)
    header = ["model", "command", "interface", "input", "peer"]
    header += ["short", "typical", "ten times", "peak MiB"]
    publish_table("matrix", header, [measure_row(corpus, *case) for case in CASES])


if __name__ == "__main__":
    main()
