"""Measure `fast` on a million documents, on one huge document, and on a directory of files.

The inputs are recombined from one corpus, so they serve for timing only. They take 3 GB of disk.
"""

import csv
import re
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from support.harness import (
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    time_call,
)
from support.timing import measure_longfold

import longfold

REVIEW_COUNT, FILE_COUNT = 1_000_000, 10_000
BATCH_ROWS = 50_000
HUGE_DOCUMENT_MB = 100


def iter_synthetic_reviews(corpus, count):
    """Yield tables of reviews, each made of sentences sampled from real reviews with its label."""
    texts, labels = read_split(corpus, "train")
    sentence_lists = [re.split(r"(?<=[.!?]) ", text) for text in texts]
    sentences = pa.array([sentence for review in sentence_lists for sentence in review])
    sentence_counts = np.array(list(map(len, sentence_lists)))
    labels, rng = np.array(labels), np.random.default_rng(0)
    sentence_labels = np.repeat(labels, sentence_counts)
    order = np.argsort(sentence_labels, kind="stable")
    for start in range(0, count, BATCH_ROWS):
        templates = rng.integers(len(texts), size=min(BATCH_ROWS, count - start))
        slot_labels = np.repeat(labels[templates], sentence_counts[templates])
        sorted_labels = sentence_labels[order]
        bounds = (np.searchsorted(sorted_labels, slot_labels, side) for side in ("left", "right"))
        sampled = sentences.take(order[rng.integers(*bounds)])
        offsets = np.append(0, sentence_counts[templates].cumsum())
        reviews = pc.binary_join(pa.ListArray.from_arrays(offsets, sampled), " ")
        yield pa.table({"text": reviews, "label": labels[templates]})


def measure_parquet(corpus, count, directory):
    path, model_directory = directory / "reviews.parquet", directory / "large-model"
    schema = next(iter_synthetic_reviews(corpus, 1)).schema
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for table in iter_synthetic_reviews(corpus, count):
            writer.write_table(table)
    output_path = directory / "out.parquet"
    return {
        "train": measure_longfold("train", path, "-o", model_directory),
        "predict": measure_longfold("predict", model_directory, path, "-o", output_path),
    }


def measure_huge_document(corpus, directory):
    text, byte_count = " ".join(read_split(corpus, "train")[0]).encode(), HUGE_DOCUMENT_MB * 10**6
    content = (text * (byte_count // len(text) + 1))[:byte_count].decode(errors="ignore")
    (directory / "huge.txt").write_text(content, "utf-8")
    return measure_longfold("predict", directory / "model", directory / "huge.txt")


def measure_csv(corpus, directory):
    """Return the seconds to predict from a list, then the seconds and peak MiB from a CSV file."""
    tables, path = iter_synthetic_reviews(corpus, REVIEW_COUNT), directory / "reviews.csv"
    texts = [text for table in tables for text in table["text"].to_pylist()]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    model = longfold.load(directory / "model")
    model.predict(texts[:9])  # warm-up
    _, list_seconds = time_call(model.predict, texts)
    arguments = "predict", directory / "model", path, "-o", directory / "out.csv"
    return [list_seconds, *measure_longfold(*arguments)]


def measure_html_files(corpus, directory):
    """Return the seconds with one thread, and with all."""
    (directory / "pages").mkdir()
    texts = cycle(read_split(corpus, "train")[0])
    for index in range(FILE_COUNT):
        (directory / f"pages/{index}.html").write_text(
            "<p>" + "<p>".join(islice(texts, 10)), "utf-8"
        )
    arguments = "predict", directory / "model", directory / "pages", "-o", directory / "out.csv"
    return [
        measure_longfold(*arguments, environment={"LONGFOLD_THREADS": thread_count}).seconds
        for thread_count in ("1", "")
    ]


def format_row(job, seconds, peak_mib=None, note=""):
    return [job, f"{seconds:.1f}", f"{peak_mib:,.0f}" if peak_mib else "", note]


def iter_rows(corpus, directory):
    for count in (REVIEW_COUNT // 10, REVIEW_COUNT):
        results = run_cached(f"scale/parquet-{count}", measure_parquet, corpus, count, directory)
        for command, (seconds, peak_mib) in results.items():
            job = f"{command}, {count:,} reviews in Parquet"
            yield format_row(job, seconds, peak_mib, f"{count / seconds:,.0f} per second")

    result = run_cached("scale/huge-document", measure_huge_document, corpus, directory)
    yield format_row(f"predict, one document of {HUGE_DOCUMENT_MB} MB", *result)

    list_seconds, seconds, peak_mib = run_cached("scale/csv", measure_csv, corpus, directory)
    note = f"{list_seconds / seconds:.0%} of the rate from a list"
    yield format_row(f"predict, {REVIEW_COUNT:,} reviews in CSV", seconds, peak_mib, note)

    serial_seconds, seconds = run_cached("scale/files", measure_html_files, corpus, directory)
    note = f"{serial_seconds:.1f} s on one core"
    yield format_row(f"predict, {FILE_COUNT:,} HTML files", seconds, note=note)


def main():
    (corpus,) = parse_corpora(__doc__, "yelp5")
    with tempfile.TemporaryDirectory() as directory:
        longfold.train(*read_split(corpus, "train")).save(Path(directory, "model"))
        rows = list(iter_rows(corpus, Path(directory)))
    publish_table("scale", ["job", "seconds", "peak MiB", "note"], rows)


if __name__ == "__main__":
    main()
