"""Measure accuracy from class names or a few labels, with the other training texts unlabelled."""

import os
from statistics import mean

import numpy as np
from support.harness import (
    DOCS_DIRECTORY,
    compute_accuracy,
    format_percent,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    sample_split,
)

import longfold
from longfold.settings.parts import SMALL_ENCODER

SEEDS = range(3)
LABEL_COUNTS = {"20news": 100, "imdb": 50, "scotus_arguments": 55, "ohsumed": 115, "yelp5": 200}
NEWSGROUPS = (
    "atheism,computer graphics,Microsoft Windows,IBM PC hardware,Mac hardware,X Window System,"
    "for sale,cars,motorcycles,baseball,hockey,cryptography,electronics,medicine,space,"
    "Christianity,guns,Middle East,politics,religion"
)
# In the sorted order of each corpus's labels. None means that the labels are descriptive already.
CLASS_DESCRIPTIONS = {
    "20news": NEWSGROUPS.split(","),
    "imdb": ["bad, negative review", "good, positive review"],
    "scotus_arguments": None,
}
BUDGET_CORPORA = "20news", "imdb"
BART_TEST_SIZES = {"imdb": 60}  # It runs once for each document and class, which is slow.
MINILM_TEST_SIZE = 600
PEER_MAX_CHARS = 2000  # of a document, for both zero-shot peers
# By the multiple of the corpus's label count, and the method.
ROW_TITLES = {
    (0, "names"): "no labels: `--classes`",
    (0, "budget"): "no labels: `--classes --budget 1m`",
    (0, "minilm"): "no labels: MiniLM's nearest name",
    (0, "bart"): "no labels: `bart-large-mnli`",
    (1, "supervised"): "N labels only",
    (1, "random"): "N labels and unlabelled texts",
    (1, "peer"): "N labels: `SelfTrainingClassifier`",
    (4, "supervised"): "4N labels only",
    (4, "random"): "4N labels and unlabelled texts",
    (4, "peer"): "4N labels: `SelfTrainingClassifier`",
}
BLUE = "#1f62b4"
PLOT_SERIES = {  # the keys of `ROW_TITLES`, and the style
    "longfold": ([(0, "names"), (1, "random"), (4, "random")], "o-", {"c": BLUE, "lw": 2}),
    "with --budget 1m": ([(0, "budget")], "s", {"c": BLUE, "mfc": "none", "ms": 8}),
    "without unlabelled texts": ([(1, "supervised"), (4, "supervised")], "o:", {"c": "#707070"}),
    "SelfTrainingClassifier": ([(1, "peer"), (4, "peer")], "o--", {"c": "#d9731a"}),
    "MiniLM's nearest name": ([(0, "minilm")], "x", {"c": "#2a9152"}),
    "bart-large-mnli, small sample": ([(0, "bart")], "+", {"c": "#a23b9c", "ms": 9}),
}


def get_class_descriptions(corpus):
    labels = sorted(set(read_split(corpus, "train")[1]))
    return dict(zip(labels, CLASS_DESCRIPTIONS[corpus.name] or labels, strict=True))


def compute_test_accuracy(predict, corpus):
    texts, y_true = read_split(corpus, "test")
    return compute_accuracy(y_true, predict(texts))


def measure_zero_shot(corpus, seeds, budget=None):
    os.environ["LONGFOLD_CACHE_GB"] = "0"
    (texts, _), classes = read_split(corpus, "train"), get_class_descriptions(corpus)
    models = (
        longfold.train(texts, None, classes=classes, seed=seed, budget=budget) for seed in seeds
    )
    return [compute_test_accuracy(model.predict, corpus) for model in models]


def fit_self_training_peer(texts, labels):
    """Return the predict function of scikit-learn's `SelfTrainingClassifier`."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.semi_supervised import SelfTrainingClassifier

    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=3, dtype=np.float32)
    targets = np.array([-1 if label is None else label for label in labels], object)
    peer = SelfTrainingClassifier(LogisticRegression(alpha=0.01, class_weight="balanced"))
    peer.fit(vectorizer.fit_transform(texts), targets)
    return lambda test_texts: peer.predict(vectorizer.transform(test_texts))


def run_few_labels(corpus, label_count, method, seed):
    texts, all_labels = read_split(corpus, "train")
    indices = np.random.default_rng(seed).permutation(len(texts))[:label_count].tolist()
    labels = [None] * len(texts)
    for index in indices:
        labels[index] = all_labels[index]
    if method == "peer":
        return compute_test_accuracy(fit_self_training_peer(texts, labels), corpus)
    if method == "supervised":
        texts, labels = [texts[index] for index in indices], [labels[index] for index in indices]
    return compute_test_accuracy(longfold.train(texts, labels, seed=seed).predict, corpus)


def measure_few_labels(corpus, label_count, method):
    seeds = SEEDS[:1] if method == "peer" else SEEDS
    return [run_few_labels(corpus, label_count, method, seed) for seed in seeds]


def sample_truncated_test(corpus, count):
    texts, labels = sample_split(corpus, "test", count)
    return [text[:PEER_MAX_CHARS] for text in texts], labels


def measure_nearest_description(corpus):
    classes, encoder = get_class_descriptions(corpus), longfold.load_encoder(SMALL_ENCODER)
    texts, y_true = sample_truncated_test(corpus, MINILM_TEST_SIZE)
    class_vectors = encoder.embed(list(classes.values()))
    class_vectors = class_vectors / np.linalg.norm(class_vectors, axis=1, keepdims=True)
    similarities = encoder.embed(texts) @ class_vectors.T
    return [compute_accuracy(y_true, np.array(list(classes))[similarities.argmax(axis=1)])]


def measure_bart(corpus):
    from transformers import pipeline

    classify = pipeline("zero-shot-classification", "facebook/bart-large-mnli")
    labels_by_name = {name: label for label, name in get_class_descriptions(corpus).items()}
    texts, y_true = sample_truncated_test(corpus, BART_TEST_SIZES[corpus.name])
    outputs = classify(texts, list(labels_by_name))
    return [compute_accuracy(y_true, [labels_by_name[output["labels"][0]] for output in outputs])]


def measure_corpus(corpus):
    """Return the mean accuracy over seeds, by the keys of `ROW_TITLES`."""
    keys = [(1, "supervised"), (1, "random"), (4, "supervised"), (4, "random")]
    if corpus.name != "yelp5":  # The peer is too slow on it.
        keys += [(1, "peer"), (4, "peer")]
    jobs = {
        (multiple, method): (
            measure_few_labels,
            corpus,
            multiple * LABEL_COUNTS[corpus.name],
            method,
        )
        for multiple, method in keys
    }
    if corpus.name in CLASS_DESCRIPTIONS:
        jobs[0, "names"] = measure_zero_shot, corpus, SEEDS
        jobs[0, "minilm"] = measure_nearest_description, corpus
    if corpus.name in BUDGET_CORPORA:
        jobs[0, "budget"] = measure_zero_shot, corpus, SEEDS[:1], "1m"
    if corpus.name in BART_TEST_SIZES:
        jobs[0, "bart"] = measure_bart, corpus
    return {
        (multiple, method): mean(run_cached(f"unlabelled/{corpus.name}-{multiple}-{method}", *job))
        for (multiple, method), job in jobs.items()
    }


def plot_corpus(axes, accuracies, label_count):
    for label, (keys, line_format, style) in PLOT_SERIES.items():
        if keys[0] in accuracies:
            positions = [(0, 1, 4).index(multiple) for multiple, _ in keys]
            percentages = [100 * accuracies[key] for key in keys]
            axes.plot(positions, percentages, line_format, label=label, **style)
    tick_labels = ["names only", label_count, 4 * label_count]
    axes.set(xticks=range(3), xticklabels=tick_labels, xlim=(-0.35, 2.25))
    axes.set_xlabel("labelled documents")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def plot_results(results):
    from matplotlib.figure import Figure

    titles = {"20news": "20 Newsgroups", "imdb": "IMDb", "scotus_arguments": "Supreme Court"}
    figure = Figure(figsize=(9.6, 3.9), layout="constrained")
    panels = figure.subplots(1, len(titles))
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        plot_corpus(axes, results[name], LABEL_COUNTS[name])
        axes.set_title(title)
    panels[0].set_ylabel("test accuracy, %")
    legend = panels[1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(DOCS_DIRECTORY / "unlabelled.png", dpi=110)


def main():
    corpora = parse_corpora(__doc__, *LABEL_COUNTS)
    results = {corpus.name: measure_corpus(corpus) for corpus in corpora}
    rows = [["N", *(LABEL_COUNTS[name] for name in results)]]
    for key, title in ROW_TITLES.items():
        cells = (format_percent(each[key]) if key in each else "" for each in results.values())
        rows.append([title, *cells])
    publish_table("unlabelled", ["test accuracy, %", *(f"`{name}`" for name in results)], rows)
    if CLASS_DESCRIPTIONS.keys() <= results.keys():
        plot_results(results)


if __name__ == "__main__":
    main()
