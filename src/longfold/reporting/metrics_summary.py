"""Evaluation metrics as text, for `train`, `evaluate` and the tables of the report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from longfold.reporting.document_view import format_prediction
from longfold.reporting.terminal import print_line, print_table
from longfold.tasks.task import Task

type MetricsMapping = Mapping[str, Any]

MAX_PRINTED_CLASSES = 25
_MAX_UNABRIDGED_ROWS = 200
_MAX_PRINTED_CHANGES = 10
_METRIC_TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "micro_f1": "Micro F1",
    "mean_absolute_error": "Mean absolute error",
}


def _print_metric(title: str, value: str) -> None:
    print_line(f"  {title:<21}{value}")


def _print_rating_metrics(metrics: MetricsMapping) -> None:
    error = metrics["mean_absolute_error"]
    baseline = metrics["baseline_error"]
    _print_metric("Mean absolute error", f"{error:.3g} (predicting the median: {baseline:.3g})")
    for key, title in (("r_squared", "R²"), ("rank_correlation", "Rank correlation")):
        if metrics[key] is not None:
            _print_metric(title, f"{metrics[key]:.3f}")


def _print_accuracy(metrics: MetricsMapping, task: Task) -> None:
    abstains = metrics["coverage"] < 1
    if metrics["accuracy"] is not None:
        low, high = metrics["accuracy_interval"]
        accuracy = f"{metrics['accuracy']:.1%}{' of the answers' if abstains else ''}"
        interval = f"(95% interval {low:.1%} to {high:.1%})"
        title = "Accuracy" if task.is_single_label else "Subset accuracy"
        _print_metric(title, f"{accuracy} {interval}")
    if abstains:
        _print_metric("Without abstaining", f"{metrics['accuracy_without_abstaining']:.1%}")
    _print_metric("Majority-class rate", f"{metrics['majority_rate']:.1%}")


def _print_f1_and_ranking_metrics(metrics: MetricsMapping, task: Task) -> None:
    if metrics["coverage"]:
        remark = " (an abstention counts as a miss)" if metrics["coverage"] < 1 else ""
        _print_metric("Macro F1", f"{metrics['macro_f1']:.1%}{remark}")
        _print_metric("Micro F1", f"{metrics['micro_f1']:.1%}")
    for key, title in (("average_precision", "Average precision"), ("roc_auc", "ROC AUC")):
        if metrics.get(key) is not None:
            _print_metric(title, f"{metrics[key]:.3f}")
    precisions = {k: metrics[f"precision_at_{k}"] for k in (1, 3, 5)}
    if not task.is_single_label:
        _print_metric("Precision at 1, 3, 5", ", ".join(f"{p:.1%}" for p in precisions.values()))
    elif len(task.classes) > MAX_PRINTED_CLASSES:  # With one true class, this is top-k accuracy.
        accuracies = (f"{k * precision:.1%}" for k, precision in precisions.items())
        _print_metric("In the top 1, 3, 5", ", ".join(accuracies))


def print_headline_metrics(metrics: MetricsMapping, task: Task) -> None:
    """Print the overall metrics, starting with those that are most informative for `task`."""
    if "mean_absolute_error" in metrics:
        _print_rating_metrics(metrics)
    if metrics["coverage"] < 1:
        _print_metric("Coverage", f"{metrics['coverage']:.1%} of documents are answered")
    if not task.is_classification:  # The accuracy over a score's bins would mislead.
        return
    if task.is_single_label:
        _print_accuracy(metrics, task)
        _print_f1_and_ranking_metrics(metrics, task)
    else:  # Subset accuracy is near zero with many labels.
        _print_f1_and_ranking_metrics(metrics, task)
        _print_accuracy(metrics, task)
    _print_metric("Calibration error", f"{metrics['calibration_error']:.3f}")


def format_length_range(row: MetricsMapping) -> str:
    if row["below_words"] is None:
        return f"{row['from_words']:,} and over"
    return f"{row['from_words']:,} to {row['below_words'] - 1:,}"


def _format_class_row(row: MetricsMapping) -> list[Any]:
    """A rate whose denominator is zero is blank."""
    precision = f"{row['precision']:.1%}" if row["predicted"] else ""
    recall, f1 = (f"{row[key]:.1%}" if row["support"] else "" for key in ("recall", "f1"))
    return [row["label"], precision, recall, f1, f"{row['support']:,}"]


def _print_abridged_table(headers: list[str], rows: list[list[Any]], sizes: list[int]) -> None:
    """Print a blank line and the rows, or if there are very many, those with the top `sizes`."""
    print_line()
    if len(rows) <= _MAX_UNABRIDGED_ROWS:
        print_table(headers, rows)
        return
    largest = sorted(range(len(rows)), key=lambda index: -sizes[index])[:MAX_PRINTED_CLASSES]
    print_table(headers, [rows[index] for index in largest])
    print_line(f"These are the {len(largest)} largest of {len(rows):,}. --json has them all.")


def _print_breakdowns(metrics: MetricsMapping, task: Task) -> None:
    """Print the metrics by class and by document length."""
    rows = [row for row in metrics["per_class"] if row["support"] or row["predicted"]]
    _print_abridged_table(
        ["Class", "Precision", "Recall", "F1", "Documents"],
        list(map(_format_class_row, rows)),
        [row["support"] for row in rows],
    )
    print_line()
    metric = task.default_metric
    print_table(
        ["Words", _METRIC_TITLES[metric], "Documents"],
        [
            [format_length_range(row), f"{row[metric]:.1%}", f"{row['documents']:,}"]
            for row in metrics["by_length"]
        ],
    )


def print_evidence(evidence: MetricsMapping) -> None:
    print_line()
    print_line(f"Located passages, for {evidence['queries']:,} marked labels of the documents:")
    _print_metric("Hit rate", f"{evidence['hit_rate']:.1%} for the top passage")
    _print_metric("Mean avg. precision", f"{evidence['mean_average_precision']:.1%}")
    _print_abridged_table(
        ["Label", "Hit rate", "Mean average precision", "Documents"],
        [
            [
                row["label"],
                f"{row['hit_rate']:.1%}",
                f"{row['mean_average_precision']:.1%}",
                f"{row['queries']:,}",
            ]
            for row in evidence["per_label"]
        ],
        [row["queries"] for row in evidence["per_label"]],
    )


def _describe_difference(comparison: MetricsMapping) -> str:
    low, high = comparison["difference_interval"]
    if comparison["difference"] == 0:
        return "The two models score the same."
    is_better = (comparison["difference"] < 0) == (comparison["metric"] == "mean_absolute_error")
    winner = "new" if is_better else "old"
    if low <= 0 <= high:
        return f"The {winner} model is ahead, but the difference could be chance."
    return f"The {winner} model is better, by more than chance would explain."


def _format_bound(bound: float, decimals: int) -> str:
    """Format an interval's bound. Its sign decides the verdict, so it is never rounded to zero."""
    if bound and not round(bound, decimals):
        return f"{bound:+.1g}"
    return f"{bound:+.{decimals}f}"


def format_comparison(comparison: MetricsMapping) -> dict[str, str]:
    """Format a `ModelComparison` with enough decimals for two digits of its difference."""
    is_error = comparison["metric"] == "mean_absolute_error"
    scale, unit, difference_unit = (1, "", "") if is_error else (100, "%", " points")
    difference = scale * comparison["difference"]
    magnitude = abs(difference) or scale * comparison["new"] or 1
    decimals = min(max(1 - math.floor(math.log10(magnitude)), 1), 8)
    bounds = (_format_bound(scale * bound, decimals) for bound in comparison["difference_interval"])
    return {
        "metric": _METRIC_TITLES[comparison["metric"]],
        "old_value": f"{scale * comparison['old']:.{decimals}f}{unit}",
        "new_value": f"{scale * comparison['new']:.{decimals}f}{unit}",
        "difference": f"{difference:+.{decimals}f}{difference_unit}",
        "interval": " to ".join(bounds),
        "verdict": _describe_difference(comparison),
    }


def _print_comparison(comparison: MetricsMapping, old_model_name: str, task: Task) -> None:
    formatted = format_comparison(comparison)
    changes = comparison["changed"]
    print_line()
    print_line(f"Against {old_model_name}, on the same documents:")
    _print_metric(formatted["metric"], "{old_value} old, {new_value} new".format_map(formatted))
    _print_metric("Difference", "{difference} (95% interval {interval})".format_map(formatted))
    counts = f"{comparison['fixed']:,} for the better, {comparison['broken']:,} for the worse"
    _print_metric("Changed", f"{len(changes):,} documents: {counts}")
    print_line(f"  {formatted['verdict']}")
    if not changes:
        return
    broken_first = sorted(changes, key=lambda change: change["outcome"] != "broken")
    is_score = not task.is_classification
    print_line()
    print_table(
        ["Document", "Label", "Old", "New"],
        [
            [row["name"], *(format_prediction(row[k], is_score) for k in ("label", "old", "new"))]
            for row in broken_first[:_MAX_PRINTED_CHANGES]
        ],
    )
    if len(changes) > _MAX_PRINTED_CHANGES:
        print_line("Those that got worse come first. --json lists them all.")


@dataclass(frozen=True)
class SliceTable:
    headers: list[str]
    rows: list[list[str]]
    intervals: list[list[float] | None]  # of the first metric: its value and bounds


def _select_slice_metrics(first_slice: MetricsMapping, task: Task) -> list[str]:
    if "mean_absolute_error" in first_slice:
        return ["mean_absolute_error", *(["accuracy"] if task.is_classification else [])]
    return [task.default_metric, "macro_f1"]


def _format_value(metric: str, value: float | None) -> str:
    return "" if value is None else format(value, ".3g" if metric.endswith("error") else ".1%")


def build_slice_table(
    slices: Sequence[MetricsMapping], task: Task, column_name: str | None
) -> SliceTable:
    """Format `by_group`. A slice with no answered document has blank accuracy cells."""
    main_metric, *other_metrics = _select_slice_metrics(slices[0], task)
    if any(row["coverage"] < 1 for row in slices):
        other_metrics.append("coverage")
    titles = [_METRIC_TITLES.get(metric, metric.title()) for metric in other_metrics]
    headers = [column_name or "Value", "Documents", _METRIC_TITLES[main_metric], "95% interval"]
    headers += titles
    if "against" in slices[0]:
        headers += ["Against old", "95% interval"]
    table = SliceTable(headers, [], [])
    for row in slices:
        value = row[main_metric]
        bounds = row[f"{main_metric}_interval"]
        cells = [
            "(missing)" if row["value"] is None else str(row["value"]),
            f"{row['documents']:,}",
            _format_value(main_metric, value),
            " to ".join(_format_value(main_metric, bound) for bound in bounds or []),
            *(_format_value(metric, row[metric]) for metric in other_metrics),
        ]
        if "against" in row:
            comparison = format_comparison(row["against"])
            cells += [comparison["difference"], comparison["interval"]]
        table.rows.append(cells)
        table.intervals.append(bounds and [value, *bounds])
    return table


def print_evaluation(
    metrics: MetricsMapping, task: Task, old_model_name: str, slice_column: str | None
) -> None:
    """Print the result of `Model.evaluate`."""
    print_headline_metrics(metrics, task)
    if task.is_classification:
        _print_breakdowns(metrics, task)
    if "against" in metrics:
        _print_comparison(metrics["against"], old_model_name, task)
    if slices := metrics.get("by_group"):
        table = build_slice_table(slices, task, slice_column)
        _print_abridged_table(table.headers, table.rows, [row["documents"] for row in slices])
    if "evidence" in metrics:
        print_evidence(metrics["evidence"])
