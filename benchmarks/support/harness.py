"""Corpus loading, timers, cached results and Markdown tables."""

import argparse
import json
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
RESULTS_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "results"


def parse_corpora(description, *default_names):
    """Return the corpora named on the command line, or else `default_names`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds NAME/train.parquet and NAME/test.parquet")
    parser.add_argument("corpora", nargs="*", default=list(default_names))
    arguments = parser.parse_args()
    return [arguments.data.resolve() / name for name in arguments.corpora]


def read_split(corpus, split):
    """Return the texts and labels of the "train" or "test" split, as lists."""
    import pyarrow.parquet as pq

    table = pq.read_table(corpus / f"{split}.parquet")
    label_column = "labels" if "labels" in table.column_names else "label"
    return table["text"].to_pylist(), table[label_column].to_pylist()


def read_spans(corpus, split):
    """Return each text's spans, or None if the corpus has no `spans` column."""
    import pyarrow.parquet as pq

    table = pq.read_table(corpus / f"{split}.parquet")
    return table["spans"].to_pylist() if "spans" in table.column_names else None


def sample_split(corpus, split, count):
    """Return `count` random texts and their labels. With `count=None`, shuffle the whole split."""
    import numpy as np

    texts, labels = read_split(corpus, split)
    indices = np.random.default_rng(0).permutation(len(texts))[:count]
    return [texts[index] for index in indices], [labels[index] for index in indices]


def compute_accuracy(y_true, y_pred):
    matches = [expected == actual for expected, actual in zip(y_true, y_pred, strict=True)]
    return float(sum(matches) / len(matches))


def time_call(function, *args, clock=time.perf_counter, **kwargs):
    """Return the result of `function(*args, **kwargs)` and its seconds on `clock`."""
    start_time = clock()
    return function(*args, **kwargs), clock() - start_time


def read_memory_mib(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def get_peak_rss_mib(pid="self"):
    """Return a process's peak resident memory. Unlike `getrusage`, it excludes the parent's."""
    return read_memory_mib(pid, "VmHWM")


def get_directory_bytes(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


def run_cached(key, function, *args):
    """Return `function(*args)`, run in a new process and saved as JSON under `key`.

    Delete the file in `RESULTS_DIRECTORY` to measure again.
    """
    path = RESULTS_DIRECTORY / f"{key}.json"
    if not path.exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(function, *args).result()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
        print(key, result, flush=True)
    return json.loads(path.read_text())


def format_percent(fraction):
    return f"{100 * fraction:.1f}"


def format_markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def publish_table(name, header, rows):
    """Print a table, and write it below the marker `<!-- table: name -->` in the docs."""
    table = format_markdown_table(header, rows)
    print(table)
    pattern = re.compile(rf"(?<=<!-- table: {name} -->\n)(\|.*\n)*")
    for page in DOCS_DIRECTORY.glob("*.md"):
        content, match_count = pattern.subn(lambda _: table, page.read_text("utf-8"))
        if match_count:
            page.write_text(content, "utf-8")
