"""The implementation of `Model.evaluate` and `longfold evaluate`."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from longfold.engines.passage_ranking import evaluate_evidence
from longfold.errors import InputError, format_values
from longfold.model.comparison import compare_evaluations, index_changes_by_row
from longfold.model.evaluation import LENGTH_BINS, Evaluation, make_length_bin_edges
from longfold.model.locating import check_locate_arguments
from longfold.model.model import Model, load
from longfold.model.slices import evaluate_slices, group_rows_by_value
from longfold.ragged import Array, Ragged
from longfold.reporting.document_groups import ReportDocuments
from longfold.reporting.evaluation_report import write_report
from longfold.reporting.metadata import ReportContext
from longfold.reporting.page import check_page_path
from longfold.system import limits
from longfold.system.progress import log
from longfold.tasks.examples import RawExamples
from longfold.tasks.labels import Label
from longfold.tasks.spans import (
    EvidenceQuery,
    SpanLists,
    encode_spans,
    get_span_labels,
    parse_spans,
    summarize_evidence,
)
from longfold.tasks.task import Task
from longfold.text.columns import Column, as_texts, decode_text
from longfold.text.tokenizer import count_tokens


def _drop_empty_texts(examples: RawExamples) -> tuple[RawExamples, Array]:
    """Return the examples that get a prediction, and their word counts."""
    word_counts = count_tokens(examples.texts)
    has_text = word_counts > 0
    for row in np.flatnonzero(~has_text).tolist():
        has_text[row] = bool(decode_text(examples.texts, row).strip())
    if not has_text.any():
        raise InputError("All the labelled texts are empty. Is this the right text column?")
    if has_text.all():
        return examples, word_counts
    return examples.select_rows(has_text), word_counts[has_text]


def _infer_labels(span_lists: SpanLists, task: Task) -> list[Any]:
    """In a single-label task, a document without spans has no known label."""
    labels = get_span_labels(span_lists)
    return [each or None for each in labels] if task.is_single_label else labels


def _rank_passages(
    model: Model, examples: RawExamples, span_lists: SpanLists, evaluation: Evaluation
) -> list[EvidenceQuery]:
    """Return a query for each document and marked label. An unknown label is always a miss."""
    check_locate_arguments(model.task, top=1)
    spans = encode_spans(span_lists, evaluation.classes).take(examples.source_indices)
    if not len(spans.data):
        raise InputError("No labelled document has a span in `spans`. Is this the right column?")
    is_known = spans.data[:, 0] < len(model.task.classes)
    known_spans = Ragged(spans.data[is_known], np.append(0, is_known.cumsum())[spans.offsets])
    queries = evaluate_evidence(model.engine, model.task, examples.texts, known_spans)
    documents = np.repeat(np.arange(len(spans)), spans.lengths)
    for document, index in np.unique([documents, spans.data[:, 0]], axis=1).T.tolist():
        if index >= len(model.task.classes):
            marked_spans = spans[document][spans[document][:, 0] == index, 1:].tolist()
            label = evaluation.classes[index]
            queries.append(EvidenceQuery(document, label, marked_spans, None, False, 0.0))
    return queries


def _get_warnings(model: Model, metrics: dict[str, Any]) -> list[str]:
    """Return the reasons why `metrics` may not describe new documents."""
    warnings = []
    document_count = metrics["documents"]
    if empty_count := metrics["empty_texts"]:
        noun = "text" if empty_count == 1 else "texts"
        warnings.append(f"Left out {empty_count:,} empty {noun}, for which there is no prediction.")
    if unknown_labels := metrics["unknown_labels"]:
        warnings.append(f"Never trained on, so never predicted: {format_values(unknown_labels)}.")
    if overlap_count := metrics["seen_in_training"]:
        warnings.append(
            f"{overlap_count:,} of these {document_count:,} documents "
            f"({overlap_count / document_count:.1%}) were among those trained on. Results on them "
            "say nothing about new documents."
        )
    detector = model.novelty_detector
    if drift_warning := detector.get_drift_warning(metrics["unfamiliar"], document_count):
        warnings.append(drift_warning)
    return warnings


def evaluate_model(
    model: Model,
    texts: Column,
    labels: Column | None,
    *,
    spans: Column | None = None,
    by: Column | None = None,
    label_separator: str | None = None,
    length_bins: Sequence[int] = LENGTH_BINS,
    threshold: float | None = None,
    positive: Label | None = None,
    min_confidence: float | None = None,
    against: Model | str | PathLike[str] | None = None,
    report: str | PathLike[str] | None = None,
    names: Column | None = None,
    report_context: ReportContext | None = None,
) -> dict[str, Any]:
    """Return the metrics of `model`. `Model.evaluate` documents the parameters."""
    check_page_path(report)
    if report is not None:
        limits.check_dense_classes(len(model.task.classes), "a report")
    bin_edges = make_length_bin_edges(length_bins)
    policy = model.policy.with_overrides(model.task, threshold, positive, min_confidence)
    old_model = against if isinstance(against, Model | None) else load(against, device=model.device)
    if label_separator is None:
        label_separator = model.saved_options.label_separator
    texts = as_texts(texts)
    span_lists = None if spans is None else parse_spans(spans, texts)
    if labels is None and span_lists is not None:
        labels = _infer_labels(span_lists, model.task)
    labelled = RawExamples.from_labelled(
        texts, [None] * len(texts) if labels is None else labels, label_separator
    )
    examples, word_counts = _drop_empty_texts(labelled)
    slice_rows = {} if by is None else group_rows_by_value(by, len(texts), examples.source_indices)

    evaluation, inputs, novelty = model.evaluate_examples(examples, policy)
    metrics: dict[str, Any] = {
        **evaluation.compute_metrics(),
        **evaluation.compute_ranking_metrics(policy.positive),
        "by_length": evaluation.compute_accuracy_by_length(word_counts, bin_edges),
        "seen_in_training": model.training_fingerprints.count_training_overlap(examples.texts),
        "empty_texts": len(labelled.texts) - len(examples.texts),
        "unfamiliar": int(novelty.unfamiliar.sum()),
    }
    warnings = _get_warnings(model, metrics)
    old_evaluation = None
    if old_model is not None:
        old_policy = old_model.policy.with_overrides(
            old_model.task, threshold, positive, min_confidence
        )
        old_evaluation, _, _ = old_model.evaluate_examples(examples, old_policy)
        metrics["against"] = compare_evaluations(old_evaluation, evaluation, examples, names)
        if overlap_count := old_model.training_fingerprints.count_training_overlap(examples.texts):
            warnings.append(f"The older model was trained on {overlap_count:,} of these documents.")
    if slice_rows:
        metrics["by_group"] = evaluate_slices(
            evaluation, slice_rows, policy.positive, old_evaluation
        )
    queries = [] if span_lists is None else _rank_passages(model, examples, span_lists, evaluation)
    if queries:
        metrics["evidence"] = summarize_evidence(queries, evaluation.classes)
    for warning in warnings:
        log.warning(warning)

    if report is not None:
        documents = ReportDocuments(
            evaluation,
            policy,
            examples.texts,
            inputs,
            names=examples.get_document_names(names),
            get_engine=lambda _: model.engine,
            problems=novelty.get_problems(),
            changes=index_changes_by_row(metrics.get("against", {}).get("changed", []), examples),
            evidence_queries=queries,
        )
        write_report(report, model, documents, warnings, report_context, metrics)
    return metrics
