"""Measure the faithfulness of explanations, `audit`'s precision, the report's cost, and export."""

import os
from typing import NamedTuple

import numpy as np
from support.harness import (
    RESULTS_DIRECTORY,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    sample_split,
)
from support.recipe_settings import NO_TEACHER
from support.timing import LONGFOLD_COMMAND, measure_longfold, measure_median_seconds

import longfold


class EvidenceCase(NamedTuple):
    corpus_name: str
    settings: dict
    train_size: int
    explained_count: int


WORK_DIRECTORY = RESULTS_DIRECTORY / "evidence-and-export"
CASES = {
    "fast": EvidenceCase("imdb", {}, 25_000, 500),
    "hcnn": EvidenceCase("imdb", NO_TEACHER, 5000, 200),
}
EXPORT_CHECK_SIZE = 3000
MIN_WORDS, MIN_PASSAGES = 100, 5  # of an explained document


def time_longfold(run_count, *arguments):
    return measure_median_seconds(run_count, *LONGFOLD_COMMAND, *arguments)


def prepare_case(recipe, data_directory):
    """Return the recipe's model, which is trained on first use, and the shuffled test texts."""
    case, model_directory = CASES[recipe], WORK_DIRECTORY / recipe
    corpus = data_directory / case.corpus_name
    if not model_directory.exists():
        texts, labels = sample_split(corpus, "train", case.train_size)
        longfold.train(texts, labels, recipe, set=case.settings).save(model_directory)
    return longfold.load(model_directory), sample_split(corpus, "test", None)[0]


def delete_passages(text, passages):
    for passage in sorted(passages, key=lambda passage: -passage.start):
        text = text[: passage.start] + text[passage.end :]
    return text


def measure_faithfulness(recipe, data_directory):
    """Return the mean drop in probability without the top fifth of passages, or a random one."""
    model, texts = prepare_case(recipe, data_directory)
    case, rng, drops = CASES[recipe], np.random.default_rng(0), []
    for text in (text for text in texts if len(text.split()) >= MIN_WORDS):
        explanation = model.explain(text)
        if len(passages := explanation.passages) < MIN_PASSAGES:
            continue
        count = round(len(passages) / 5)
        top = sorted(passages, key=lambda passage: -passage.weight)[:count]
        sampled = rng.permutation(passages)[:count]
        variants = [text, delete_passages(text, top), delete_passages(text, sampled)]
        probabilities = model.predict_proba(variants)[:, model.classes.index(explanation.label)]
        drops.append(probabilities[0] - probabilities[1:])
        if len(drops) == case.explained_count:
            break
    return np.mean(drops, axis=0).tolist()


def publish_faithfulness(data_directory):
    rows = []
    for recipe, case in CASES.items():
        key = f"evidence-and-export/faithfulness-{recipe}"
        top_drop, random_drop = run_cached(key, measure_faithfulness, recipe, data_directory)
        ratio = f"{top_drop / random_drop:.1f}×" if random_drop > 0 else ""
        drops = f"{top_drop:.3f}", f"{random_drop:.3f}"
        rows.append([f"`{recipe}`", case.corpus_name, case.explained_count, *drops, ratio])
    header = ["recipe", "corpus", "documents", "top fifth", "random fifth", "ratio"]
    publish_table("evidence", header, rows)


def measure_export(recipe, data_directory):
    os.environ["LONGFOLD_CACHE_GB"] = "0"
    model, texts = prepare_case(recipe, data_directory)
    document_path, output_directory = WORK_DIRECTORY / "review.txt", WORK_DIRECTORY / "exported"
    document_path.write_text("A short review, to time the start.")
    source_seconds = time_longfold(2, "predict", WORK_DIRECTORY / recipe, document_path)
    results = {}
    for precision, int8 in (("float32", False), ("int8", True)):
        report = longfold.export(
            model, output_directory, int8=int8, check=texts[:EXPORT_CHECK_SIZE]
        )
        seconds = time_longfold(2, "predict", output_directory, document_path)
        speed_ups = source_seconds / seconds, report.speed_up
        results[precision] = [report.same_predictions, report.largest_gap, *speed_ups]
    return results


def publish_export(data_directory):
    results = run_cached("evidence-and-export/export-hcnn", measure_export, "hcnn", data_directory)
    rows = []
    for precision, (agreement, max_difference, startup_ratio, predict_ratio) in results.items():
        row = ["`hcnn`", precision, f"{EXPORT_CHECK_SIZE:,}", f"{agreement:.2%}"]
        rows.append(
            [*row, f"{max_difference:.1e}", f"{startup_ratio:.1f}×", f"{predict_ratio:.2f}×"]
        )
    header = ["recipe", "weights", "documents", "same prediction", "largest difference"]
    publish_table("export", [*header, "start-up speed-up", "prediction speed-up"], rows)


def measure_audit(corpus):
    """Flip 5% of the labels, and return the precision among that many top rows, for 3 seeds."""
    texts, labels = read_split(corpus, "train")
    (classes, class_ids), precisions = np.unique(labels, return_inverse=True), []
    for rng in map(np.random.default_rng, range(3)):
        flipped, noisy_ids = rng.permutation(len(labels))[: len(labels) // 20], class_ids.copy()
        noisy_ids[flipped] += rng.integers(1, len(classes), len(flipped))
        issues = longfold.audit(texts, classes[noisy_ids % len(classes)])[: len(flipped)]
        precisions.append(np.isin([issue.index for issue in issues], flipped).sum() / len(flipped))
    return float(np.mean(precisions))


def measure_report(corpus):
    """Return the seconds of `evaluate` without and with a report, and the report's MB."""
    model_directory, report_path = WORK_DIRECTORY / corpus.name, WORK_DIRECTORY / "report.html"
    measure_longfold("train", corpus / "train.parquet", "-o", model_directory)
    arguments = "evaluate", model_directory, corpus / "test.parquet"
    times = time_longfold(3, *arguments), time_longfold(3, *arguments, "--report", report_path)
    return [*times, report_path.stat().st_size / 1e6]


def publish_report_and_audit(corpus):
    seconds, report_seconds, report_mb = run_cached(
        "evidence-and-export/report", measure_report, corpus
    )
    precision = run_cached("evidence-and-export/audit", measure_audit, corpus)
    times = f"{seconds:.1f} s, {report_seconds:.1f} s ({report_seconds / seconds:.1f}×)"
    rows = [
        ["`evaluate`, then with `--report`", times],
        ["the report's size", f"{report_mb:.1f} MB"],
        ["flipped labels among `audit`'s top rows", f"{precision:.1%}"],
    ]
    publish_table("checking", [f"on {corpus.name}", "result"], rows)


def main():
    (corpus,) = parse_corpora(__doc__, "20news")
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    publish_report_and_audit(corpus)
    publish_faithfulness(corpus.parent)
    publish_export(corpus.parent)


if __name__ == "__main__":
    main()
