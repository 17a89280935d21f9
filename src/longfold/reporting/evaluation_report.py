"""The HTML report of an evaluation: its metrics and curves, as assets/report.js reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from longfold.model.evaluation import LENGTH_BINS, Evaluation
from longfold.model.model import Model
from longfold.model.top_terms import find_top_class_terms
from longfold.ragged import Array
from longfold.reporting.document_groups import ReportDocuments
from longfold.reporting.document_view import format_label
from longfold.reporting.evidence_view import build_span_evidence_view
from longfold.reporting.metadata import ReportContext, describe_model
from longfold.reporting.metrics_summary import MetricsMapping, build_slice_table, format_comparison
from longfold.reporting.page import write_page
from longfold.stats.metrics import compute_calibration_bins, count_by_threshold
from longfold.system.progress import track_progress
from longfold.text.tokenizer import count_tokens

_TARGET_ACCURACIES = (0.95, 0.99)
_MAX_SCATTER_POINTS = 1000


def _build_metrics_view(documents: ReportDocuments) -> dict[str, Any]:
    evaluation = documents.evaluation
    metrics: dict[str, Any] = {
        **evaluation.compute_metrics(),
        **evaluation.compute_ranking_metrics(documents.policy.positive),
        **evaluation.compute_intervals(),
    }
    for row in metrics["per_class"]:
        row["label"] = format_label(row["label"])
    return metrics


def _compute_rejection_curve(evaluation: Evaluation) -> Array:
    """Return rows of an abstention rate, the accuracy of the rest and their lowest confidence."""
    confidence = evaluation.output.confidence
    order = np.argsort(-confidence, kind="stable")
    counts = np.ceil(np.linspace(0.1, 1, 19) * len(order)).astype(int)
    counts = np.unique(counts.clip(1, len(order)))[::-1]
    accuracy = np.cumsum(evaluation.is_correct[order])[counts - 1] / counts
    return np.column_stack([1 - counts / len(order), accuracy, confidence[order[counts - 1]]])


def _find_confidence_threshold(evaluation: Evaluation, accuracy: float) -> dict[str, Any]:
    """Return the lowest minimum confidence that reaches `accuracy`, and the documents answered."""
    # Rounding down first makes the printed threshold select exactly these documents.
    confidence = np.floor(10_000 * evaluation.output.confidence) / 10_000
    thresholds, counts, correct_counts = count_by_threshold(confidence, evaluation.is_correct)
    has_enough = counts >= round(1 / (1 - accuracy))  # With fewer, not one error is expected.
    indices = np.flatnonzero(has_enough & (correct_counts / counts >= accuracy))
    if not len(indices):
        return {"accuracy": accuracy, "has_enough_documents": bool(has_enough.any())}
    return {
        "accuracy": accuracy,
        "answered_count": int(counts[indices[-1]]),
        "min_confidence": float(thresholds[indices[-1]]),
    }


def _build_charts_view(documents: ReportDocuments) -> dict[str, Any]:
    evaluation = documents.evaluation
    output = documents.evaluation.output
    if not documents.task.is_classification:
        pairs = np.array([evaluation.labels.ratings, output.expected_ratings]).T
        sample = np.random.default_rng(0).permutation(pairs)[:_MAX_SCATTER_POINTS]
        return {"score_pairs": sample.tolist()}
    word_counts = count_tokens(documents.texts)
    return {
        "by_length": evaluation.compute_accuracy_by_length(word_counts, LENGTH_BINS),
        "calibration": compute_calibration_bins(output.confidence, evaluation.is_correct).tolist(),
        "rejection_curve": _compute_rejection_curve(evaluation).tolist(),
        "confidence_thresholds": [
            _find_confidence_threshold(evaluation, accuracy) for accuracy in _TARGET_ACCURACIES
        ],
    }


def _build_results_view(documents: ReportDocuments) -> dict[str, Any]:
    documents = replace(documents, evaluation=documents.evaluation.to_dense())
    with track_progress("Finding top terms", hide_nested=True):
        y_pred = documents.evaluation.output.y_pred
        engine = documents.get_engine(0)
        top_terms = find_top_class_terms(engine, documents.task, documents.texts, y_pred)
    return {
        "metrics": _build_metrics_view(documents),
        "top_terms": top_terms,
        **_build_charts_view(documents),
        **documents.build_view(),
    }


def _build_optional_sections(
    documents: ReportDocuments, metrics: MetricsMapping, context: ReportContext
) -> Iterator[tuple[str, Any]]:
    if "against" in metrics:
        yield "comparison", format_comparison(metrics["against"]) | {"name": context.old_model_name}
    if "by_group" in metrics:
        table = build_slice_table(metrics["by_group"], documents.task, context.slice_column)
        yield "slices", vars(table)
    if "evidence" in metrics:
        queries = documents.evidence_queries
        texts = documents.texts
        names = documents.names
        yield "span_evidence", build_span_evidence_view(metrics["evidence"], queries, texts, names)


def write_report(
    path: str | PathLike[str],
    model: Model,
    documents: ReportDocuments | None,
    notes: Sequence[str],
    context: ReportContext | None = None,
    metrics: MetricsMapping | None = None,
) -> None:
    """Write the report. With no `documents`, it has only the training class counts.

    The keys `against`, `by_group` and `evidence` of `metrics` each add a section.
    """
    context = context or ReportContext()
    policy = documents.policy if documents else model.policy
    data: dict[str, Any] = {
        "model": describe_model(replace(model, policy=policy), context.model_name),
        "source": context.data_source,
        "notes": list(dict.fromkeys([*notes, *context.warnings])),
    }
    if documents is None:
        data["class_counts"] = model.validation["class_counts"]
    else:
        data |= _build_results_view(documents)
        data.update(_build_optional_sections(documents, metrics or {}, context))
    write_page(path, "report", data)
