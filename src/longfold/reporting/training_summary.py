"""What `longfold train` prints when it ends."""

import shlex
from pathlib import Path
from typing import Any

from longfold.engines.recipes import to_cli_arguments
from longfold.errors import format_values
from longfold.model.evaluation import ClassMetrics, EvaluationMetrics
from longfold.model.model import Model
from longfold.model.target import TargetSummary
from longfold.reporting.metadata import NEAR_DUPLICATES_NOTICE, NO_ESTIMATE_NOTICE
from longfold.reporting.metrics_summary import (
    MAX_PRINTED_CLASSES,
    MetricsMapping,
    print_evidence,
    print_headline_metrics,
)
from longfold.reporting.terminal import print_line, print_table
from longfold.tasks.labels import Label
from longfold.training.summary import (
    MIN_VALIDATION_DOCUMENTS,
    SearchSummary,
    TrainingSummary,
    UnlabelledSummary,
)

_MAX_PRINTED_TERMS = 8
_MAX_PRINTED_THRESHOLDS = 100
_NO_UNSEEN_ESTIMATE = "There are too few distinct texts for an estimate on unseen ones."
_ESTIMATE_HEADINGS = {
    "cross-validation": "Cross-validated estimate, from {:,} documents:",
    "held-out": "Held-out estimate, from {:,} documents:",
    "valid": "Held-out estimate, from the {:,} validation documents:",
    "latest": "Held-out estimate, from the latest {:,} documents and a model of the earlier ones:",
}


def _print_search(model: Model, search: SearchSummary) -> None:
    print_table(
        ["Tried", search.tried[0]["metric"], "Gain, points", "Documents a second", "After, s"],
        [
            [
                f"{row['model']} (kept)" if row["model"] == search.chosen else row["model"],
                f"{row['value']:.1%}",
                f"{100 * row['gain']:+.1f} ± {100 * row['gain_error']:.1f}" if index else "",
                f"{row['documents_per_second']:,.{int(row['documents_per_second'] < 100)}f}",
                f"{row['seconds']:,.0f}",
            ]
            for index, row in enumerate(search.tried)
        ],
    )
    for reason in search.not_tried:
        print_line(f"Could not try {reason}")
    arguments = shlex.join(to_cli_arguments(model.recipe))
    print_line(f"To train it again, in place of --budget: {arguments}")


def _format_training_size(summary: TrainingSummary) -> str:
    pseudo_label_count = summary.unlabelled.pseudo_label_count if summary.unlabelled else 0
    if not pseudo_label_count:
        return f"{summary.trained_on:,} documents"
    true_labels = f"{summary.trained_on:,} true labels, " if summary.trained_on else ""
    return f"{true_labels}{pseudo_label_count:,} pseudo-labels"


def _print_pseudo_label_gain(unlabelled: UnlabelledSummary | None) -> None:
    if unlabelled is None or (comparison := unlabelled.comparison) is None:
        return
    before = comparison.accuracy_without
    after = comparison.accuracy_with
    gain = f"{100 * (after - before):+.1f} ± {100 * comparison.gain_error:.1f} points"
    change = f"took cross-validated accuracy from {before:.1%} to {after:.1%} ({gain})"
    documents = f"{unlabelled.document_count:,} unlabelled documents"
    if unlabelled.pseudo_label_count:
        print_line(f"The {documents} {change}.")
    else:
        print_line(f"Left out the {documents}, which gave no reliable gain. They {change}.")


def _print_class_shares(model: Model, unlabelled: UnlabelledSummary | None) -> None:
    if unlabelled is None or not unlabelled.class_shares:
        return
    rows = zip(model.classes, unlabelled.class_shares, unlabelled.top_terms, strict=True)
    print_line()
    print_table(
        ["Class", "Share", "Top terms"],
        [
            [label, f"{share:.1%}", ", ".join(terms[:_MAX_PRINTED_TERMS])]
            for label, share, terms in rows
        ],
        text_column=2,
    )


def _print_uncalibrated(model: Model, summary: TrainingSummary) -> None:
    counts = zip(model.classes, summary.class_counts, strict=True)
    missing_classes = [label for label, count in counts if not count]
    cause = "With no labels" if missing_classes else "With so few labels"
    if 0 < len(missing_classes) < len(model.classes):
        cause += f" for {format_values(missing_classes)}"
    print_line(f"{cause}, there is no estimate, and confidence is not calibrated: it is kept low.")
    _print_class_shares(model, summary.unlabelled)
    print_line()
    if missing_classes:
        print_line("If a class has the wrong terms, describe it in other words: --classes FILE.")
    print_line("For an estimate and a better model, label some documents: see `longfold suggest`.")


def _print_repeat_estimate(model: Model, summary: TrainingSummary) -> None:
    if not summary.has_repeat_estimate:
        return
    metrics: MetricsMapping = summary.traffic_metrics
    if not model.task.is_classification:
        result = f"a mean absolute error of {metrics['mean_absolute_error']:.3g}"
    elif metrics["accuracy"] is not None:
        name = "an accuracy" if model.task.is_single_label else "a subset accuracy"
        result = f"{name} of {metrics['accuracy']:.1%}"
    else:
        return
    print_line(f"With repeats, if texts recur as they do in the training data, expect {result}.")


def _index_by_class(metrics: EvaluationMetrics) -> dict[Label, ClassMetrics]:
    return {row["label"]: row for row in metrics["per_class"] if row["support"]}


def _print_classes(model: Model, summary: TrainingSummary) -> None:
    columns = {"Recall": _index_by_class(summary.metrics)} if summary.method else {}
    if summary.has_repeat_estimate:
        columns["With repeats"] = _index_by_class(summary.traffic_metrics)
    evaluated = _index_by_class(summary.traffic_metrics) if columns else {}
    counts = dict(zip(model.classes, summary.class_counts, strict=True))
    shown = model.classes
    if len(shown) > MAX_PRINTED_CLASSES:
        shown = sorted(shown, key=lambda label: -counts[label])[:MAX_PRINTED_CLASSES]

    def format_recalls(label: Label) -> list[str]:
        return [
            f"{rows[label]['recall']:.1%}" if label in rows else "" for rows in columns.values()
        ]

    print_line()
    print_table(
        ["Class", "Documents", *columns],
        [[label, f"{counts[label]:,}", *format_recalls(label)] for label in shown],
    )
    if len(shown) < len(counts):
        print_line(f"These are the {len(shown)} largest of {len(counts):,} classes.")
    unpredicted = [
        label for label, row in evaluated.items() if label in counts and not row["recall"]
    ]
    if unpredicted and summary.traffic_metrics["coverage"]:
        print_line(
            f"Never predicted correctly when held out: {format_values(unpredicted)}. More "
            "examples would help."
        )
    if summary.method and summary.rare_classes:
        print_line(
            f"Too rare to judge (under {MIN_VALIDATION_DOCUMENTS} held out): "
            f"{format_values(summary.rare_classes, 30)}."
        )


def _print_label_targets(model: Model, summary: TrainingSummary, target: TargetSummary) -> None:
    """Print each label's threshold, and its held-out precision and recall at that threshold."""
    thresholds = dict(model.policy.label_thresholds)
    metrics = {row["label"]: row for row in summary.traffic_metrics["per_class"]}
    notes = dict.fromkeys(target["unsupported_labels"], "target not supported")
    notes |= dict.fromkeys(target["too_few_examples"], "too few examples")
    labels = sorted(thresholds, key=lambda label: -metrics[label]["support"])

    def format_row(label: Label) -> list[Any]:
        row = metrics[label]
        threshold = thresholds[label]
        return [
            label,
            f"{row['support']:,}",
            "never" if threshold > 1 else f"{threshold:.3g}",
            f"{row['precision']:.1%}" if row["predicted"] and summary.method else "",
            f"{row['recall']:.1%}" if row["support"] and summary.method else "",
            notes.get(label, ""),
        ]

    print_line()
    print_line(f"For a {target['measure']} of {100 * target['level']:g}% for each label:")
    headers = ["Label", "Examples", "Threshold", "Precision", "Recall", ""]
    print_table(headers, map(format_row, labels[:_MAX_PRINTED_THRESHOLDS]), text_column=5)
    if len(labels) > _MAX_PRINTED_THRESHOLDS:
        print_line(
            f"These are the {_MAX_PRINTED_THRESHOLDS} largest of {len(labels):,} labels. "
            f"{len(target['too_few_examples']):,} have too few examples."
        )


def _print_target(model: Model, summary: TrainingSummary) -> None:
    target = summary.target
    policy = model.policy
    metrics = summary.traffic_metrics
    if target is None or not target["supported"] or policy.label_thresholds:
        return
    prefix = f"For a {target['measure']} of {100 * target['level']:g}%, the model"
    condition = ", with repeats" if summary.has_repeat_estimate else ""
    if policy.positive is None:
        if policy.min_confidence:
            prefix += f" abstains below a confidence of {policy.min_confidence:.3f}, and"
        print_line(f"{prefix} answers {metrics['coverage']:.0%} of documents{condition}.")
        return
    print_line(f"{prefix} gives {policy.positive!r} from a probability of {policy.threshold:.3g}.")
    for row in metrics["per_class"] if summary.method else []:
        if row["label"] == policy.positive:
            print_line(
                f"That flags {row['predicted'] / metrics['documents']:.1%} of documents, with a "
                f"precision of {row['precision']:.1%} and a recall of "
                f"{row['recall']:.1%}{condition}."
            )


def print_training_summary(
    model: Model, summary: TrainingSummary, output_directory: Path, seconds: float
) -> None:
    has_classes = model.task.is_classification
    if summary.search is not None:
        _print_search(model, summary.search)
    targets = f"{len(model.classes):,} classes" if has_classes else "their scores"
    print_line(
        f"Trained {model.recipe.name} on {_format_training_size(summary)} and {targets} "
        f"in {seconds:.1f} s. Saved to {output_directory}."
    )
    if not summary.is_calibrated:
        _print_uncalibrated(model, summary)
        return
    if summary.duplicate_count:
        print_line(NEAR_DUPLICATES_NOTICE.format(summary.duplicate_count))
    if summary.method is None:
        print_line(_NO_UNSEEN_ESTIMATE if summary.has_repeat_estimate else NO_ESTIMATE_NOTICE)
    else:
        print_line(_ESTIMATE_HEADINGS[summary.method].format(summary.metrics["documents"]))
        print_headline_metrics(summary.metrics, model.task)
    _print_repeat_estimate(model, summary)
    _print_pseudo_label_gain(summary.unlabelled)
    if summary.target and model.policy.label_thresholds:
        _print_label_targets(model, summary, summary.target)
    elif has_classes:
        _print_classes(model, summary)
    _print_class_shares(model, summary.unlabelled)
    _print_target(model, summary)
    if summary.evidence is not None:
        print_evidence(summary.evidence)
