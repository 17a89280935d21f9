"""Labels from `suggest` against random labels: after one batch and after three, over five seeds."""

from functools import cache

import numpy as np
from sklearn.metrics import f1_score
from support.harness import parse_corpora, publish_table, read_split, run_cached

import longfold

SEEDS = range(5)
BATCH_SIZE, BATCH_COUNT, POOL_SIZE, TEST_SIZE, MAX_CHARS = 50, 3, 2000, 1500, 2000
CORPORA = "20news", "imdb", "ohsumed", "bitcoin_issues", "amazon5"
RARE_FRACTION = 0.02
# For each corpus: the rare class, and its description. All the other classes become "other".
RARE_CLASSES = {"20news": ("sci.space", "space"), "ohsumed": ("C11", "eye diseases")}

read_cached = cache(read_split)


def sample_rows(corpus, split, count, seed, rare_class):
    texts, labels = read_cached(corpus, split)
    rows = np.random.default_rng(seed).permutation(len(texts)).tolist()
    if rare_class is not None:
        labels = ["rare" if label == rare_class else "other" for label in labels]
        rare_rows = [row for row in rows if labels[row] == "rare"][: round(RARE_FRACTION * count)]
        rows = rare_rows + [row for row in rows if labels[row] == "other"]
    return [texts[row][:MAX_CHARS] for row in rows[:count]], [labels[row] for row in rows[:count]]


def run_seed(corpus, method, seed, rare_class=None, description=None):
    """Return the test score and the rare documents found, after the first and the last batch."""
    texts, labels = sample_rows(corpus, "train", POOL_SIZE, seed, rare_class)
    test_texts, y_true = sample_rows(corpus, "test", TEST_SIZE, seed, rare_class)
    classes = {"rare": description} if method == "classes" else None
    random_batches = (
        np.random.default_rng([seed, 1]).permutation(len(texts)).reshape(-1, BATCH_SIZE)
    )
    known, results = [None] * len(texts), []
    for batch in range(BATCH_COUNT):
        rows = random_batches[batch]
        if method != "random":
            rows = longfold.suggest(texts, known, BATCH_SIZE, classes=classes, seed=seed)
        for row in rows:
            known[row] = labels[row]
        if batch not in (0, BATCH_COUNT - 1):
            continue
        y_pred = ["other"] * len(y_true)
        if len(set(known) - {None}) > 1:
            y_pred = longfold.train(texts, known, seed=seed).predict(test_texts)
        y_pred = list(map(str, y_pred))
        score = f1_score(y_true, y_pred, labels=rare_class and ["rare"], average="micro")
        results += [100 * score, known.count("rare")]
    return results


def run_seeds(corpus, method, *rare):
    return [run_seed(corpus, method, seed, *rare) for seed in SEEDS]


def measure_means(corpus, method, *rare):
    key = f"suggest/{corpus.name}-{method}{'-rare' * bool(rare)}"
    return np.mean(run_cached(key, run_seeds, corpus, method, *rare), axis=0)


def main():
    corpora, rows = parse_corpora(__doc__, *CORPORA), []
    for corpus in corpora:
        random, suggested = (measure_means(corpus, each) for each in ("random", "suggest"))
        cells = random[0], suggested[0], random[2], suggested[2]
        rows.append([f"`{corpus.name}`", *(f"{cell:.1f}" for cell in cells)])
    header = ["accuracy, %", "50 random", "50 suggested", "150 random", "150 suggested"]
    publish_table("suggest", header, rows)
    rows = [
        [
            f"`{corpus.name}`",
            method,
            *(f"{cell:.1f}" for cell in measure_means(corpus, method, *rare)),
        ]
        for corpus in corpora
        if (rare := RARE_CLASSES.get(corpus.name))
        for method in ("random", "suggest", "classes")
    ]
    header = ["corpus", "labels", "F1 at 50, %", "found in 50", "F1 at 150, %", "found in 150"]
    publish_table("suggest-rare", header, rows)


if __name__ == "__main__":
    main()
