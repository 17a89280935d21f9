"""Test decision rules on new documents: precision and recall targets, a rare class, regression."""

from statistics import mean, median

import numpy as np
import pyarrow.parquet as pq
from support.harness import (
    format_percent,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    time_call,
)

import longfold
from longfold.stats.metrics import count_by_threshold

SPLIT_COUNT, SAMPLE_SIZE = 30, 10_000
TARGETS = [  # corpus, metric, level, positive class
    ("imdb", "precision", 0.98, None),
    ("imdb", "recall", 0.95, "pos"),
    ("ohsumed", "precision", 0.9, None),
    ("yelp5", "precision", 0.7, None),
]
RARE_CLASSES = {"imdb": "pos", "yelp5": "2"}
POSITIVE_COUNT, NEGATIVE_COUNT = 150, 4850


def evaluate_recall_target(model, texts, y_true, level, positive):
    """Return whether the target is met, the unflagged fraction, and that of an oracle threshold."""
    predictions = model.predictions(texts)
    is_positive, is_flagged = y_true == positive, np.array(predictions.labels) == positive
    scores = predictions.probabilities[:, model.classes.index(positive)]
    _, flagged_counts, true_positives = count_by_threshold(scores, is_positive)
    min_flagged = flagged_counts[true_positives >= level * is_positive.sum()][0]
    is_met = is_flagged[is_positive].mean() >= level
    return is_met, 1 - is_flagged.mean(), 1 - min_flagged / len(y_true)


def evaluate_precision_target(model, texts, y_true, level):
    """Return whether the target is met, the coverage, and that of an oracle threshold."""
    predictions = model.predictions(texts)
    is_correct = np.array(model.predict(texts, min_confidence=0)) == y_true
    is_answered = np.array([label is not None for label in predictions.labels])
    _, answered_counts, correct_counts = count_by_threshold(predictions.confidence, is_correct)
    max_answered = answered_counts[correct_counts >= level * answered_counts].max(initial=0)
    is_met = is_correct[is_answered].sum() >= level * is_answered.sum()
    return is_met, is_answered.mean(), max_answered / len(y_true)


def measure_target(corpus, metric, level, positive):
    """Return the mean results over random splits, each with a fifth for testing."""
    texts, labels = read_split(corpus, "train")
    texts, labels, results = np.array(texts, object), np.array(labels), []
    for seed in range(SPLIT_COUNT):
        indices = np.random.default_rng(seed).permutation(len(texts))[:SAMPLE_SIZE]
        test, train = np.split(indices, [len(indices) // 5])
        target = f"{metric}={level}"
        model = longfold.train(texts[train], labels[train], target=target, positive=positive)
        arguments = model, texts[test], labels[test], level
        if metric == "recall":
            results.append(evaluate_recall_target(*arguments, positive))
        else:
            results.append(evaluate_precision_target(*arguments))
    return np.mean(results, axis=0).tolist()


def publish_targets(data_directory):
    rows = []
    for name, metric, level, positive in TARGETS:
        met_fraction, coverage, oracle_coverage = run_cached(
            f"decisions/{name}-{metric}",
            measure_target,
            data_directory / name,
            metric,
            level,
            positive,
        )
        target = f"{metric} {level}" + (f" of `{positive}`" if positive else "")
        fractions = met_fraction, coverage, oracle_coverage, coverage / oracle_coverage
        rows.append([name, target, *(f"{fraction:.0%}" for fraction in fractions)])
    header = ["corpus", "target", "met", "coverage", "oracle coverage", "ratio"]
    publish_table("targets", header, rows)


def sample_imbalanced(corpus, split, positive):
    texts, labels = read_split(corpus, split)
    is_positive, rng = np.array(labels) == positive, np.random.default_rng(0)
    positives = rng.choice(np.flatnonzero(is_positive), POSITIVE_COUNT, replace=False)
    negatives = rng.choice(np.flatnonzero(~is_positive), NEGATIVE_COUNT, replace=False)
    indices = np.append(positives, negatives)
    return [texts[index] for index in indices], is_positive[indices]


def measure_rare_class(corpus, positive, metric):
    model = longfold.train(*sample_imbalanced(corpus, "train", positive), metric=metric)
    metrics = model.evaluate(*sample_imbalanced(corpus, "test", positive))
    rare = metrics["per_class"][1]
    return [metrics["accuracy"], metrics["macro_f1"], rare["recall"], rare["precision"]]


def publish_rare_class(data_directory):
    rows = []
    for name, positive in RARE_CLASSES.items():
        for rule, metric in (("default", None), ("`--metric accuracy`", "accuracy")):
            key = f"decisions/rare-{name}-{metric}"
            scores = run_cached(key, measure_rare_class, data_directory / name, positive, metric)
            rows.append([f"{name}, `{positive}`", rule, *map(format_percent, scores)])
    header = ["class", "rule", "accuracy", "macro F1", "recall", "precision"]
    publish_table("rare-class", header, rows)


def read_scores(corpus, split):
    table = pq.read_table(corpus / f"{split}.parquet")
    return table["text"].to_pylist(), table["score"].to_numpy()


def measure_regression(corpus):
    """Return R² and the training seconds."""
    (texts, scores), test = read_scores(corpus, "train"), read_scores(corpus, "test")
    longfold.train(texts[:100], scores[:100], ordinal=True)  # Loads the kernels.
    runs = [time_call(longfold.train, texts, scores, ordinal=True, seed=seed) for seed in range(3)]
    r_squared = mean(model.evaluate(*test)["r_squared"] for model, _ in runs)
    return r_squared, median(seconds for _, seconds in runs)


def measure_ridge(corpus):
    """Return R² and the seconds of one fit. The search for `alpha` is not timed."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, ShuffleSplit
    from sklearn.pipeline import make_pipeline

    (texts, scores), test = read_scores(corpus, "train"), read_scores(corpus, "test")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(Ridge(), {"alpha": [0.01, 0.03, 0.1, 0.3, 1, 3]}, cv=split, refit=False)
    alpha = search.fit(vectorizer.fit_transform(texts), scores).best_params_["alpha"]
    pipeline, seconds = time_call(make_pipeline(vectorizer, Ridge(alpha)).fit, texts, scores)
    return pipeline.score(*test), seconds


def publish_regression(data_directory):
    rows = []
    for name in ("scaledata", "clear"):
        corpus = data_directory / name
        r_squared, seconds = run_cached(f"decisions/{name}-longfold", measure_regression, corpus)
        peer_r_squared, peer_seconds = run_cached(f"decisions/{name}-ridge", measure_ridge, corpus)
        times = f"{seconds:.2f}", f"{peer_seconds / seconds:.1f}×"
        rows.append([name, f"{r_squared:.3f}", f"{peer_r_squared:.3f}", *times])
    publish_table("scores", ["corpus", "R²", "ridge", "train, s", "speed-up"], rows)


def main():
    data_directory = parse_corpora(__doc__, "imdb")[0].parent
    publish_regression(data_directory)
    publish_rare_class(data_directory)
    publish_targets(data_directory)


if __name__ == "__main__":
    main()
