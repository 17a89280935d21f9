"""Compare the `fast` recipe with scikit-learn and fastText: accuracy, speed, memory and size."""

import tempfile
from statistics import geometric_mean, mean, median

from support.harness import (
    format_percent,
    get_directory_bytes,
    get_peak_rss_mib,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    time_call,
)

import longfold

CORPORA = [
    "20news",
    "amazon5",
    "hyperpartisan",
    "imdb",
    "livedoor",
    "ohsumed",
    "reuters",
    "satisfaction",
    "scotus_arguments",
    "ttc3600",
    "yelp5",
]
SEEDS = range(3)
TOO_SLOW_FOR_CHARACTERS = {"20news", "imdb", "reuters", "scotus_arguments", "yelp5"}
TIME_KEYS = "train_seconds", "predict_seconds"


def measure_longfold(corpus, pooling):
    texts, labels = read_split(corpus, "train")
    test_texts, y_true = read_split(corpus, "test")
    longfold.train(["one text", "another"] * 2, [0, 1] * 2).predict(["loads the kernels"])
    settings, runs = {"pooling": pooling}, []
    for seed in SEEDS:
        model, train_seconds = time_call(longfold.train, texts, labels, seed=seed, set=settings)
        _, predict_seconds = time_call(model.predict, test_texts)
        costs = {
            "train_seconds": train_seconds,
            "predict_seconds": predict_seconds,
            "peak_mib": get_peak_rss_mib(),
        }
        runs.append(model.evaluate(test_texts, y_true) | costs)
    metric_keys = ["micro_f1", "macro_f1"] if isinstance(labels[0], list) else ["accuracy"]
    result = {key: mean(run[key] for run in runs) for key in [*metric_keys, "calibration_error"]}
    result |= {key: median(run[key] for run in runs) for key in TIME_KEYS}
    result["peak_mib"] = runs[0]["peak_mib"]  # The peers also train and predict once.
    with tempfile.TemporaryDirectory() as directory:
        model.save(directory)
        return result | {"model_mib": get_directory_bytes(directory) / 2**20}


def measure_corpus(corpus):
    # Imported here, so that scikit-learn does not count toward longfold's peak memory.
    from support.peer_metrics import measure_fasttext, measure_scikit_learn

    jobs = {
        "longfold": (measure_longfold, corpus, True),
        "unpooled": (measure_longfold, corpus, False),
        "unigram": (measure_scikit_learn, corpus, 1),
        "bigram": (measure_scikit_learn, corpus, 2),
        "fasttext": (measure_fasttext, corpus),
    }
    if corpus.name not in TOO_SLOW_FOR_CHARACTERS:
        jobs["characters"] = measure_scikit_learn, corpus, 2, True
    return {name: run_cached(f"fast/{corpus.name}-{name}", *job) for name, job in jobs.items()}


def format_scores(result):
    keys = "accuracy", "micro_f1", "macro_f1"
    return " / ".join(format_percent(result[key]) for key in keys if key in result)


def publish_accuracy(results_by_corpus):
    rows = []
    for name, results in results_by_corpus.items():
        columns = [results["longfold"], results["unpooled"]]
        columns += [*results["unigram"].values(), *results["bigram"].values()]
        columns += [results.get("characters", {}).get("LinearSVC", {}), results["fasttext"]]
        calibration_error = results["longfold"]["calibration_error"]
        rows.append([name, *map(format_scores, columns), f"{calibration_error:.3f}"])
    peers = [f"{ngram} {kind}" for ngram in ("unigram", "bigram") for kind in ("SVM", "logistic")]
    peers += ["word and character SVM", "fastText"]
    header = ["corpus", "longfold", "without pooling", *peers, "calibration error"]
    publish_table("fast-accuracy", header, rows)


def compute_speed_ups(results, key):
    """Return each peer's time over longfold's, with scikit-learn's faster classifier."""
    peers = results["unigram"].values(), results["bigram"].values(), [results["fasttext"]]
    return [min(result[key] for result in peer) / results["longfold"][key] for peer in peers]


def publish_speed(results_by_corpus):
    rows, mean_row = [[name] for name in results_by_corpus], ["geometric mean"]
    for key in TIME_KEYS:
        speed_ups = []
        for row, results in zip(rows, results_by_corpus.values(), strict=True):
            speed_ups.append(compute_speed_ups(results, key))
            row += [f"{results['longfold'][key]:.3f}", *(f"{x:.1f}×" for x in speed_ups[-1])]
        means = map(geometric_mean, zip(*speed_ups, strict=True))
        mean_row += ["", *(f"**{value:.1f}×**" for value in means)]
    peers = ["unigram", "bigram", "fastText"]
    header = ["corpus", "train, s", *peers, "predict, s", *peers]
    publish_table("fast-speed", header, [*rows, mean_row])


def publish_size(results_by_corpus):
    rows = []
    for name, results in results_by_corpus.items():
        pair = results["longfold"], results["bigram"]["LinearSVC"]
        peaks = [f"{result['peak_mib']:.0f}" for result in pair]
        rows.append([name, *peaks, *(f"{result['model_mib']:.1f}" for result in pair)])
    header = ["corpus", "peak MiB", "bigram SVM", "model MiB", "bigram SVM"]
    publish_table("fast-size", header, rows)


def main():
    corpora = parse_corpora(__doc__, *CORPORA)
    results_by_corpus = {corpus.name: measure_corpus(corpus) for corpus in corpora}
    publish_accuracy(results_by_corpus)
    publish_speed(results_by_corpus)
    publish_size(results_by_corpus)


if __name__ == "__main__":
    main()
