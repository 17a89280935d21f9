"""Compare `--budget` with `fast`, starting from an empty cache.

`NAME:200` trains on a sample of 200 documents, and `NAME@10m` has a budget of ten minutes.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from support.harness import (
    RESULTS_DIRECTORY,
    format_percent,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    sample_split,
)
from support.timing import measure_longfold

import longfold

ENTRIES = "imdb:200", "ohsumed:200", "ohsumed"
DEFAULT_BUDGET = "2m"
TEST_SIZE = 5000
FEW_LABELS_TEST_SIZE = 1000  # A model trained on few labels encodes every test document.


@dataclass(frozen=True)
class BudgetEntry:
    name: str
    corpus: Path
    train_size: int | None  # None for the whole split
    budget: str

    @classmethod
    def from_path(cls, path):
        """Parse `DATA/NAME[:TRAIN_SIZE][@BUDGET]`."""
        prefix, _, budget = path.name.partition("@")
        corpus_name, _, size = prefix.partition(":")
        train_size = int(size) if size else None
        return cls(path.name, path.with_name(corpus_name), train_size, budget or DEFAULT_BUDGET)

    @property
    def model_directory(self):
        return RESULTS_DIRECTORY / "budget" / self.name

    def read_training_data(self):
        if self.train_size is None:
            return read_split(self.corpus, "train")
        return sample_split(self.corpus, "train", self.train_size)

    def run_cached(self, function, *args):
        return run_cached(f"budget/{self.name}-{function.__name__}", function, self, *args)


def evaluate_model(model, entry):
    test_size = FEW_LABELS_TEST_SIZE if entry.train_size else TEST_SIZE
    metrics = model.evaluate(*sample_split(entry.corpus, "test", test_size))
    score = metrics[model.task.default_metric]
    return {"score": score, "calibration_error": metrics["calibration_error"]}


def train_with_budget(entry):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "train.parquet")
        pq.write_table(pa.table(entry.read_training_data(), ["text", "label"]), path)
        arguments = "train", path, "-o", entry.model_directory, "--budget", entry.budget
        seconds, _ = measure_longfold(*arguments, environment={"LONGFOLD_CACHE": directory})
    validation = json.loads((entry.model_directory / "longfold.json").read_text())["validation"]
    return {"seconds": seconds, "chosen": validation["chosen"]}


def evaluate_saved_model(entry):
    return evaluate_model(longfold.load(entry.model_directory), entry)


def measure_fast(entry):
    return evaluate_model(longfold.train(*entry.read_training_data()), entry)


def measure_auto(entry):
    return entry.run_cached(train_with_budget) | entry.run_cached(evaluate_saved_model)


def main():
    rows = []
    for entry in map(BudgetEntry.from_path, parse_corpora(__doc__, *ENTRIES)):
        auto, fast = measure_auto(entry), entry.run_cached(measure_fast)
        scores = format_percent(fast["score"]), format_percent(auto["score"])
        details = f"{auto['calibration_error']:.3f}", f"{auto['seconds']:.0f}", auto["chosen"]
        rows.append([entry.name, *scores, *details])
    header = ["corpus", "`fast`", "`auto`", "calibration error", "seconds", "selected model"]
    publish_table("budget", header, rows)


if __name__ == "__main__":
    main()
