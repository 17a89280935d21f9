"""Run `longfold compare`, for the tables that reproduce a paper."""

import json
import subprocess

from support.harness import RESULTS_DIRECTORY, format_percent
from support.recipe_settings import to_set_options
from support.timing import LONGFOLD_COMMAND

COMPARISON_DIRECTORY = RESULTS_DIRECTORY / "compare"


def run_comparison(name, corpus, entries, seed_count, settings=None):
    """Return the rows of `comparison.json`. Runs are saved in the subdirectory `name`."""
    output_directory = COMPARISON_DIRECTORY / name
    paths = [corpus / "train.parquet", "--test", corpus / "test.parquet", "-o", output_directory]
    options = ["--recipes", ",".join(entries), "--runs", str(seed_count)]
    options += to_set_options(settings or {})
    subprocess.run([*LONGFOLD_COMMAND, "compare", *paths, *options], check=True)
    return json.loads((output_directory / "comparison.json").read_text())


def format_accuracy(row):
    mean, std = row["accuracy"]["mean"], row["accuracy"]["std"]
    return format_percent(mean) + ("" if std is None else f" ± {format_percent(std)}")
