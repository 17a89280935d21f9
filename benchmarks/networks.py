"""Reproduce the comparison of Zheng et al.: hierarchical word networks against flat ones."""

import shutil

from support.comparison import COMPARISON_DIRECTORY, format_accuracy, run_comparison
from support.harness import DOCS_DIRECTORY, parse_corpora, publish_table
from support.recipe_settings import NO_TEACHER

# Accuracy and relative time, from Table 4.
PUBLISHED_AMAZON_ELECTRONICS = {
    "fasttext": (56.45, 1.00),
    "hft": (61.05, 1.04),
    "textcnn": (56.19, 38.15),
    "hcnn": (60.32, 39.23),
    "textrnn": (51.27, 146.44),
    "hrnn": (59.78, 33.51),
    "han": (54.93, 39.30),
}
DISTILLED_RECIPES = "hft", "hcnn", "hrnn"


def publish_comparison(corpus):
    published = PUBLISHED_AMAZON_ELECTRONICS
    distilled_accuracies = {
        row["recipe"]: format_accuracy(row)
        for row in run_comparison(f"{corpus.name}-distilled", corpus, DISTILLED_RECIPES, 1)
    }
    rows = [
        [
            f"`{row['recipe']}`",
            format_accuracy(row),
            distilled_accuracies.get(row["recipe"], ""),
            f"{row['train_seconds']['mean']:.0f}",
            f"{row['relative_time']:.1f}",
            *(f"{value:.1f}" for value in published[row["recipe"]]),
        ]
        for row in run_comparison(corpus.name, corpus, published, 1, NO_TEACHER)
    ]
    header = ["recipe", "accuracy", "with distillation", "training, s", "relative time"]
    publish_table(f"zheng-{corpus.name}", [*header, "published accuracy", "published time"], rows)
    plot_path = COMPARISON_DIRECTORY / corpus.name / "comparison.png"
    shutil.copy(plot_path, DOCS_DIRECTORY / f"zheng-{corpus.name}.png")


def main():
    (corpus,) = parse_corpora(__doc__, "amazon5")
    publish_comparison(corpus)


if __name__ == "__main__":
    main()
