"""Reproduce the tables of Pappagari et al. with the pretrained recipes. It needs a GPU."""

from itertools import pairwise

import numpy as np
from support.comparison import format_accuracy, run_comparison
from support.harness import format_percent, parse_corpora, publish_table
from support.recipe_settings import PAPPAGARI_STAGES

from longfold.reporting.metrics_summary import format_length_range

TUNED = "tuning=windows"
# scotus_arguments substitutes for the paper's Fisher corpus. 0 means no limit.
TUNING_TOKENS = {"20news": 0, "scotus_arguments": 2_000_000}
PUBLISHED_CORPORA = "20 Newsgroups", "Fisher"
PUBLISHED_ACCURACIES = {  # from Tables 2 to 6
    "robert:tuning=frozen": (60.75, 38.04),
    "tobert:tuning=frozen": (65.04, 80.68),
    f"robert:{TUNED}": (84.71, 82.28),
    f"tobert:{TUNED}": (85.52, 95.48),
    f"tobert:{TUNED}:positions=false": (85.51, 95.84),
    f"vote:{TUNED}": (84.78, 88.70),
    f"average:{TUNED}": (84.51, 88.48),
    f"robert:{TUNED}:features=posteriors": (84.07, 91.18),
    f"tobert:{TUNED}:features=posteriors": (85.47, 94.16),
}
DETERMINISTIC_ENTRIES = [f"vote:{TUNED}", f"average:{TUNED}"]  # The seed does not affect them.
LENGTH_TABLE_ENTRIES = [*DETERMINISTIC_ENTRIES, f"robert:{TUNED}", f"tobert:{TUNED}"]
SEED_COUNT = 5
MIN_BIN_DOCUMENTS = 50


def compare_entries(corpus):
    """Return each entry's row of `comparison.json`."""
    settings = PAPPAGARI_STAGES | {"tuning_tokens": TUNING_TOKENS[corpus.name]}
    name = f"pappagari-{corpus.name}"
    seeded_entries = [entry for entry in PUBLISHED_ACCURACIES if entry not in DETERMINISTIC_ENTRIES]
    rows = run_comparison(name, corpus, seeded_entries, SEED_COUNT, settings)
    rows += run_comparison(name, corpus, DETERMINISTIC_ENTRIES, 1, settings)
    return {row["recipe"]: row for row in rows}


def publish_accuracy(results_by_corpus):
    header, rows = ["entry"], {entry: [f"`{entry}`"] for entry in PUBLISHED_ACCURACIES}
    for corpus, results in results_by_corpus.items():
        column = list(TUNING_TOKENS).index(corpus.name)
        header += [corpus.name, f"published, {PUBLISHED_CORPORA[column]}"]
        for entry, published in PUBLISHED_ACCURACIES.items():
            rows[entry] += [format_accuracy(results[entry]), f"{published[column]:.1f}"]
    publish_table("pappagari", header, list(rows.values()))


def iter_length_rows(corpus, results):
    """Yield table rows of accuracy by document length, merging `compare`'s bins into wide ones."""
    edges = [0, 10_000, None] if corpus.name == "scotus_arguments" else [0, 200, 500, 1000, None]
    for low, high in pairwise(edges):
        bins_by_entry = [
            [b for b in results[entry]["by_length"] if low <= b["from_words"] < (high or np.inf)]
            for entry in LENGTH_TABLE_ENTRIES
        ]
        counts = [length_bin["documents"] for length_bin in bins_by_entry[0]]
        if sum(counts) < MIN_BIN_DOCUMENTS:
            continue
        accuracies = [
            np.average([length_bin["accuracy"]["mean"] for length_bin in bins], weights=counts)
            for bins in bins_by_entry
        ]
        length_range = format_length_range({"from_words": low, "below_words": high})
        yield [corpus.name, length_range, f"{sum(counts):,}", *map(format_percent, accuracies)]


def main():
    results = {corpus: compare_entries(corpus) for corpus in parse_corpora(__doc__, *TUNING_TOKENS)}
    publish_accuracy(results)
    rows = [row for corpus in results for row in iter_length_rows(corpus, results[corpus])]
    recipes = [f"`{entry.partition(':')[0]}`" for entry in LENGTH_TABLE_ENTRIES]
    publish_table("pappagari-length", ["corpus", "words", "documents", *recipes], rows)


if __name__ == "__main__":
    main()
