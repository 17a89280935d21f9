"""Two synthetic tasks where voting fails: the label depends on window order, or on one window.

Each review is truncated to exactly one window, so the cache encodes it once for all its uses.
"""

import numpy as np
from support.harness import format_percent, parse_corpora, publish_table, run_cached, sample_split
from tokenizers import Tokenizer

import longfold
from longfold.settings.parts import SMALL_ENCODER

WINDOW = 64
REVIEWS_PER_DOCUMENT = 2, 18
SPLIT_SIZES = {"train": 1500, "valid": 200, "test": 1000}
SETTINGS = {"tuning": "frozen", "window": WINDOW}
RECIPES = "vote", "average", "robert", "tobert"


def sample_last_windows(corpus, split, count):
    """Return `(text, label)` for the last window of `count` random reviews."""
    tokenizer = Tokenizer.from_pretrained(SMALL_ENCODER)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    windows = []
    for review, label in zip(*sample_split(corpus, split, None), strict=True):
        text = " ".join(review.replace("<br />", " ").split())
        spans = tokenizer.encode(text, add_special_tokens=False).offsets
        if len(spans) > WINDOW and text[spans[-WINDOW][0] - 1] == " ":
            windows.append((text[spans[-WINDOW][0] :], label))
        if len(windows) == count:
            return windows
    raise ValueError(f"{corpus.name} has fewer than {count} reviews of over {WINDOW} tokens.")


def sample_disjoint_splits(corpus):
    train_size = SPLIT_SIZES["train"]
    windows = sample_last_windows(corpus, "train", train_size + SPLIT_SIZES["valid"])
    return {
        "train": windows[:train_size],
        "valid": windows[train_size:],
        "test": sample_last_windows(corpus, "test", SPLIT_SIZES["test"]),
    }


def make_documents(task, films, restaurants, review_count):
    """Return texts of `review_count` reviews each, and their labels for `task`."""
    rng, texts, labels = np.random.default_rng(0), [], []
    for index, (last_review, label) in enumerate(films):
        candidates = np.delete(np.arange(len(films)), index)
        sampled = rng.choice(candidates, review_count - 1, replace=False)
        reviews = [*(films[other][0] for other in sampled), last_review]
        if task == "any restaurant" and (label := index % 2 == 1):
            reviews[rng.integers(review_count)] = restaurants[index][0]
        texts.append("\n".join(reviews))
        labels.append(label)
    return texts, labels


def measure_accuracies(task, imdb, yelp, review_count):
    films, restaurants = sample_disjoint_splits(imdb), sample_disjoint_splits(yelp)
    train, valid, test = (
        make_documents(task, films[name], restaurants[name], review_count) for name in SPLIT_SIZES
    )
    models = (longfold.train(*train, recipe, valid=valid, set=SETTINGS) for recipe in RECIPES)
    return [model.evaluate(*test)["accuracy"] for model in models]


def main():
    imdb, yelp = parse_corpora(__doc__, "imdb", "yelp5")
    rows = []
    for task in ("last review", "any restaurant"):
        for count in REVIEWS_PER_DOCUMENT:
            key = f"synthetic/{task}-{count}"
            accuracies = run_cached(key, measure_accuracies, task, imdb, yelp, count)
            rows.append([task, count, *map(format_percent, accuracies)])
    publish_table("constructed", ["label", "reviews", *(f"`{name}`" for name in RECIPES)], rows)


if __name__ == "__main__":
    main()
