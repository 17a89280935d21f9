"""Test the validation estimate with near-duplicates, and novelty detection across corpora."""

from statistics import mean

from support.harness import (
    format_percent,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    sample_split,
)

import longfold
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.text.columns import as_texts

SEEDS = range(3)
SAMPLE_SIZE = 1000
SIGNATURE = "\n\n--\nCustomer relations. Sent from my phone, so please excuse any mistakes."
REPLY = "Thank you for telling us about your visit. We will pass it on.\n\nOn Monday you wrote:\n> "
TRANSFORMS = {
    "with a trailing space": lambda text: text + " ",
    "in capitals": str.upper,
    "with a signature": lambda text: text + SIGNATURE,
    "quoted in a reply": lambda text: REPLY + text.replace("\n", "\n> "),
}
ENGLISH_CORPORA = [
    "20news",
    "amazon5",
    "hyperpartisan",
    "imdb",
    "ohsumed",
    "reuters",
    "satisfaction",
    "scotus_arguments",
    "yelp5",
]
LANGUAGES = dict.fromkeys(ENGLISH_CORPORA, "English")
LANGUAGES |= {"livedoor": "Japanese", "ttc3600": "Turkish"}


def read_with_duplicates(corpus, transform_name):
    """Return a sample and a transformed copy of each text, or without a transform, the split."""
    if transform_name is None:
        return read_split(corpus, "train")
    texts, labels = sample_split(corpus, "train", SAMPLE_SIZE)
    return texts + list(map(TRANSFORMS[transform_name], texts)), labels * 2


def measure_estimate(corpus, transform_name):
    (texts, labels), test = read_with_duplicates(corpus, transform_name), read_split(corpus, "test")
    models = [longfold.train(texts, labels, seed=seed) for seed in SEEDS]
    return {
        "duplicate_count": DuplicateGroups.from_texts(as_texts(texts)).duplicate_count,
        "validation_accuracy": mean(model.validation["accuracy"] for model in models),
        "test_accuracy": mean(model.evaluate(*test)["accuracy"] for model in models),
    }


def publish_duplicates(data_directory):
    rows = []
    for name, transform in [*(("yelp5", transform) for transform in TRANSFORMS), ("20news", None)]:
        title = f"{SAMPLE_SIZE:,} {name} reviews, each again {transform}" if transform else name
        key = f"duplicates/{name}-{transform}"
        result = run_cached(key, measure_estimate, data_directory / name, transform)
        accuracies = map(format_percent, (result["validation_accuracy"], result["test_accuracy"]))
        rows.append([title, f"{result['duplicate_count']:,}", *accuracies])
    publish_table("near-copies", ["training data", "duplicates found", "estimate", "test"], rows)


def measure_novelty_rates(data_directory, name):
    """Train on the corpus `name`, and return the fraction of each test split that is unfamiliar."""
    model, rates = longfold.train(*read_split(data_directory / name, "train")), {}
    for test_name in LANGUAGES:
        texts, _ = read_split(data_directory / test_name, "test")
        rates[test_name] = model.predictions(texts).unfamiliar.mean()
    return rates


def publish_novelty(data_directory):
    results = {}
    for name, language in LANGUAGES.items():
        rates = run_cached(f"novelty/{name}", measure_novelty_rates, data_directory, name)
        in_domain_rate = rates.pop(name)
        foreign_rates = [rate for other, rate in rates.items() if LANGUAGES[other] != language]
        results[name] = [in_domain_rate, mean(rates.values()), mean(foreign_rates)]
    results["mean"] = list(map(mean, zip(*results.values(), strict=True)))
    rows = [[name, *(f"{rate:.1%}" for rate in rates)] for name, rates in results.items()]
    header = ["trained on", "its test split", "other corpora", "corpora in other languages"]
    publish_table("unfamiliar", header, rows)


def main():
    data_directory = parse_corpora(__doc__, "yelp5")[0].parent
    publish_duplicates(data_directory)
    publish_novelty(data_directory)


if __name__ == "__main__":
    main()
