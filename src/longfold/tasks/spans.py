"""Annotated spans: their validation, and the passage targets and evidence metrics they define."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple, TypedDict

import numpy as np

from longfold.errors import InputError, format_values
from longfold.ragged import Array, Ragged, concatenate_ranges, lengths_to_offsets
from longfold.tasks.labels import Label, find_class_indices
from longfold.text.columns import Column, as_list, decode_text, is_missing
from longfold.text.passages import Passages


class Span(NamedTuple):
    """Evidence for `label` at `text[start:end]`."""

    label: Label
    start: int
    end: int


type SpanLists = list[list[Span] | None]
"""The spans of each document, or None for a document that is not annotated."""


def _parse_span(value: Any, text_length: int, row: int) -> Span:
    fields = value._asdict() if isinstance(value, Span) else value
    label, start, end = (
        fields.get(name) if isinstance(fields, Mapping) else None for name in Span._fields
    )
    label = label.item() if isinstance(label, np.generic) else label
    has_offsets = isinstance(start, Integral) and isinstance(end, Integral)
    if not has_offsets or not isinstance(label, str | int | float):
        raise InputError(
            f"Row {row:,} of `spans` has {value!r:.80}; expected a mapping with a label, and an "
            "integer start and end."
        )
    span = Span(label, int(start), int(end))  # type: ignore[arg-type]
    if not 0 <= span.start < span.end <= text_length:
        raise InputError(
            f"Row {row:,} of `spans` has start={start} and end={end}, which is not a range within "
            f"the {text_length:,} characters of its text."
        )
    return span


def parse_spans(column: Column, texts: Ragged) -> SpanLists:
    """Validate a column of None or lists of `{"label", "start", "end"}`. Errors count from 1."""
    cells = as_list(column, "spans")
    if len(cells) != len(texts):
        raise InputError(f"`spans` has {len(cells):,} rows, but there are {len(texts):,} texts.")
    span_lists: SpanLists = []
    for index, cell in enumerate(cells):
        if is_missing(cell):
            span_lists.append(None)
        elif isinstance(cell, list | tuple | np.ndarray):
            text_length = len(decode_text(texts, index)) if len(cell) else 0
            span_lists.append([_parse_span(value, text_length, index + 1) for value in cell])
        else:
            raise InputError(
                f"Row {index + 1:,} of `spans` is {cell!r:.80}; expected a list of spans, or None."
            )
    return span_lists


def get_span_labels(span_lists: SpanLists) -> list[list[Label] | None]:
    """Return each document's distinct span labels, or None if it is not annotated."""
    return [
        None if spans is None else list(dict.fromkeys(span.label for span in spans))
        for spans in span_lists
    ]


def encode_spans(
    span_lists: SpanLists, classes: Sequence[Label], row_ids: Array | None = None
) -> Ragged:
    """Return rows of `[class index, start, end]` for each document. Errors cite its `row_ids`."""
    documents = [spans or [] for spans in span_lists]
    class_indices = find_class_indices(
        {span.label: None for spans in documents for span in spans}, classes
    )
    rows = []
    for index, spans in zip(count() if row_ids is None else row_ids, documents, strict=False):
        for label, start, end in spans:
            if class_indices[label] is None:
                raise InputError(
                    f"Row {index + 1:,} of `spans` has the label {label!r}, which is not one of "
                    f"the classes ({format_values(classes, 5)})."
                )
            rows.append((class_indices[label], start, end))
    offsets = lengths_to_offsets(list(map(len, documents)))
    return Ragged(np.array(rows, np.int64).reshape(-1, 3), offsets)


def _compute_overlaps(passage_spans: Array, starts: Array, ends: Array) -> tuple[Array, ...]:
    """Return the span index, passage index and shared length of each overlapping pair."""
    firsts = np.searchsorted(passage_spans[:, 1], starts, side="right")
    counts = (np.searchsorted(passage_spans[:, 0], ends) - firsts).clip(0)
    span_indices = np.repeat(np.arange(len(starts)), counts)
    passage_indices = concatenate_ranges(firsts, counts)
    passage_starts, passage_ends = passage_spans[passage_indices].T
    overlap_starts = np.maximum(passage_starts, starts[span_indices])
    overlap_ends = np.minimum(passage_ends, ends[span_indices])
    return span_indices, passage_indices, overlap_ends - overlap_starts


def find_relevant_passages(passage_spans: Array, spans: Array) -> Array:
    """Return a mask of the passages that cover half of a span, or lie half within the spans.

    Both arguments are `[n, 2]` character spans of one document.
    """
    starts, ends = spans[np.argsort(spans[:, 0])].T
    # Overlapping spans, as from two annotators, count once.
    disjoint_starts = np.maximum(starts, np.append(0, np.maximum.accumulate(ends)[:-1]))
    _, indices, lengths = _compute_overlaps(passage_spans, disjoint_starts, ends)
    covered = np.bincount(indices, lengths.clip(0), minlength=len(passage_spans))
    is_relevant: Array = 2 * covered >= passage_spans[:, 1] - passage_spans[:, 0]
    span_indices, indices, lengths = _compute_overlaps(passage_spans, starts, ends)
    is_relevant[indices[2 * lengths >= (ends - starts)[span_indices]]] = True
    return is_relevant


def make_passage_targets(passages: Passages, spans: Ragged, y_true: Array) -> tuple[Array, Array]:
    """Return `targets`, `[passages, classes]`, and `is_supervised`, `[documents, classes]`.

    A document's targets for a class are known if it has spans of the class or lacks the class. If
    it has the class but no span of it, its passages are neither positive nor negative.
    """
    # Shifting by each document's byte offset makes the batch one document with disjoint ranges.
    shifts = passages.documents.offsets[:-1, None]
    span_documents = np.repeat(np.arange(len(spans)), spans.lengths)
    passage_spans = passages.spans + shifts[passages.document_indices]
    span_classes = spans.data[:, 0]
    shifted_spans = spans.data[:, 1:] + shifts[span_documents]
    targets = np.zeros((len(passages), y_true.shape[1]), bool)
    for index in np.unique(span_classes):
        class_spans = shifted_spans[span_classes == index]
        targets[:, index] = find_relevant_passages(passage_spans, class_spans)
    is_supervised = ~y_true
    is_supervised[span_documents, span_classes] = True
    return targets, is_supervised


@dataclass(frozen=True, slots=True)
class EvidenceQuery:
    """The ranking of one document's passages for a label that has spans in it."""

    document: int
    label: Label
    marked_spans: list[list[int]]  # each `[start, end]`
    top_span: list[int] | None  # None if the text is only whitespace
    is_hit: bool  # whether the top passage is relevant; see `find_relevant_passages`
    average_precision: float

    @classmethod
    def from_scores(
        cls, document: int, label: Label, spans: Array, passage_spans: Array, scores: Array
    ) -> "EvidenceQuery":
        order = np.argsort(-scores, kind="stable")
        ranks = 1 + np.flatnonzero(find_relevant_passages(passage_spans, spans)[order])
        precision_sum = float((np.arange(1, len(ranks) + 1) / ranks).sum())
        top_span = passage_spans[order[0]].tolist() if len(order) else None
        average_precision = precision_sum / max(len(ranks), 1)
        return cls(document, label, spans.tolist(), top_span, 1 in ranks, average_precision)


class RankingMetrics(TypedDict):
    queries: int
    hit_rate: float
    mean_average_precision: float


class LabelEvidenceMetrics(RankingMetrics):
    label: Label


class EvidenceMetrics(RankingMetrics):
    per_label: list[LabelEvidenceMetrics]


def _average_queries(queries: Sequence[EvidenceQuery]) -> RankingMetrics:
    return RankingMetrics(
        queries=len(queries),
        hit_rate=float(np.mean([query.is_hit for query in queries])),
        mean_average_precision=float(np.mean([query.average_precision for query in queries])),
    )


def summarize_evidence(
    queries: Sequence[EvidenceQuery], classes: Sequence[Label]
) -> EvidenceMetrics | None:
    """Return the means over all queries and for each class that has any, or None if none has."""
    by_label: dict[Label, list[EvidenceQuery]] = {label: [] for label in classes}
    for query in queries:
        by_label[query.label].append(query)
    per_label: list[LabelEvidenceMetrics] = [
        {"label": label, **_average_queries(group)} for label, group in by_label.items() if group
    ]
    return {**_average_queries(queries), "per_label": per_label} if queries else None
