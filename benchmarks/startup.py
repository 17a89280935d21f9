"""Measure whole processes and single short texts, where fixed costs are most of the time."""

import csv
import tempfile
from pathlib import Path
from statistics import median

from support.harness import parse_corpora, publish_table, read_split, run_cached, time_call
from support.peers import BigramSvm, FastText, load_peer
from support.timing import LONGFOLD_COMMAND, PEER_COMMAND, measure_median_seconds

import longfold

PEER_TYPES = BigramSvm, FastText
SHORT_WORDS, LONG_WORDS = 25, 500
CALL_COUNT = 1000
JOBS = [  # title, units per second, unit
    ("`longfold train`, whole process", 1, "s"),
    ("`longfold predict` on one document, whole process", 1, "s"),
    (f"`model.predict` on one text of {LONG_WORDS} words", 1000, "ms"),
    (f"`model.predict` on one text of {SHORT_WORDS} words", 1000, "ms"),
]


def measure_jobs(corpus, peer_type=None):
    """Return the seconds of each of `JOBS`, for `peer_type` or else for longfold."""
    words = " ".join(read_split(corpus, "test")[0][:50]).split()
    texts = [" ".join(words[:word_count]) for word_count in (LONG_WORDS, SHORT_WORDS)]
    with tempfile.TemporaryDirectory() as directory:
        model_directory, document_path = Path(directory, "model"), Path(directory, "document.csv")
        with document_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), (texts[0], "")])
        train_path = corpus / "train.parquet"
        if peer_type:
            program, load_model = (*PEER_COMMAND, peer_type.__name__), load_peer
            train_seconds = measure_median_seconds(
                1, *program, "train", model_directory, train_path
            )
        else:
            program, load_model = LONGFOLD_COMMAND, longfold.load
            arguments = "train", train_path, "-o", model_directory
            train_seconds = measure_median_seconds(3, *program, *arguments)
        arguments = "predict", model_directory, document_path
        predict_seconds = measure_median_seconds(5, *program, *arguments)
        model = load_model(model_directory)
    call_times = [
        median(time_call(model.predict, [text])[1] for _ in range(CALL_COUNT)) for text in texts
    ]
    return [train_seconds, predict_seconds, *call_times]


def measure_cold_training(corpus):
    """Return the seconds of `longfold train` with no compiled kernels."""
    with tempfile.TemporaryDirectory() as directory:
        command = *LONGFOLD_COMMAND, "train", corpus / "train.parquet", "-o", f"{directory}/model"
        environment = {"NUMBA_CACHE_DIR": f"{directory}/numba-cache"}
        return measure_median_seconds(1, *command, environment=environment)


def main():
    (corpus,) = parse_corpora(__doc__, "20news")
    prefix = f"startup/{corpus.name}"
    times = run_cached(f"{prefix}-longfold", measure_jobs, corpus)
    peer_times = [
        run_cached(f"{prefix}-{peer_type.__name__}", measure_jobs, corpus, peer_type)
        for peer_type in PEER_TYPES
    ]
    rows = []
    for (title, scale, unit), seconds, *peer_seconds in zip(JOBS, times, *peer_times, strict=True):
        cells = (f"{scale * value:.3g} {unit} ({value / seconds:.2f}×)" for value in peer_seconds)
        rows.append([title, f"{scale * seconds:.3g} {unit}", *cells])
    compile_seconds = run_cached(f"{prefix}-cold", measure_cold_training, corpus) - times[0]
    rows.append(["compiling, on the first run only", f"{compile_seconds:.1f} s", "", ""])
    peer_names = [peer_type.display_name for peer_type in PEER_TYPES]
    publish_table("startup", ["job", "longfold", *peer_names], rows)


if __name__ == "__main__":
    main()
