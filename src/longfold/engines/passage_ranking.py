"""Scoring passages with any engine. A query is a pair of a document index and a class index."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from longfold.engines.protocols import Engine, HeldOutScores
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.system import spill
from longfold.tasks.spans import EvidenceQuery
from longfold.tasks.task import Task
from longfold.text.passages import Passages, split_passages

_BATCH_BYTES = 1 << 24  # bounds the memory of `[passages, classes]` scores


@runtime_checkable
class SupportsPassageScores(Protocol):
    def score_passages(self, passages: Passages) -> Array:
        """Return `[passages, classes]`. A higher score is stronger evidence for the class."""


def _score_by_attribution(
    engine: Engine, task: Task, text: Ragged, passage_spans: Array, class_index: int
) -> Array:
    """Return each passage's mean attribution per character, times the mean passage length."""
    if not len(passage_spans):
        return np.empty(0)
    logit_weights = task.get_log_odds_weights(engine.score(text).logits[0], class_index)
    attributions = engine.compute_attributions(text, logit_weights)
    starts, ends = attributions.segment_spans.T
    densities = attributions.segment_weights / np.maximum(ends - starts, 1)
    size = len(text.data) + 1
    steps = np.bincount(starts, densities, size) - np.bincount(ends, densities, size)
    cumulative = np.append(0, steps.cumsum().cumsum())
    lengths = np.diff(passage_spans)[:, 0]
    return np.asarray(np.diff(cumulative[passage_spans])[:, 0] / lengths * lengths.mean())


def score_queries(
    engine: Engine, task: Task, texts: Ragged, queries: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield each query's passage spans, `[passages, 2]` in characters, and their scores.

    `queries` is `[n, 2]`, sorted by document. An engine without `score_passages` is scored by its
    attributions.
    """
    for batch in split_into_batches(texts.offsets, _BATCH_BYTES):
        first, last = np.searchsorted(queries[:, 0], [batch.start, batch.stop])
        if first == last:
            continue
        passages = split_passages(texts.get_slice(batch))
        scores = None
        if isinstance(engine, SupportsPassageScores):
            scores = engine.score_passages(passages)
        offsets = passages.offsets.tolist()
        for document, class_index in queries[first:last].tolist():
            rows = slice(offsets[document - batch.start], offsets[document - batch.start + 1])
            spans = passages.spans[rows]
            if scores is None:
                text = texts.get_slice(slice(document, document + 1))
                yield spans, _score_by_attribution(engine, task, text, spans, class_index)
            else:
                yield spans, scores[rows, class_index]


def evaluate_evidence(
    engine: Engine, task: Task, texts: Ragged, spans: Ragged
) -> list[EvidenceQuery]:
    """Rank the passages for each document and class that has `spans`, from `encode_spans`."""
    span_documents = np.repeat(np.arange(len(spans)), spans.lengths)
    queries = np.unique(np.column_stack([span_documents, spans.data[:, 0]]), axis=0)
    rankings = score_queries(engine, task, texts, queries)
    results = []
    for (document, class_index), ranking in zip(queries.tolist(), rankings, strict=True):
        marked_spans = spans[document][spans[document][:, 0] == class_index, 1:]
        label = task.classes[class_index]
        results.append(EvidenceQuery.from_scores(document, label, marked_spans, *ranking))
    return results


def evaluate_held_out_evidence(held_out: HeldOutScores, task: Task) -> list[EvidenceQuery]:
    """Use the scorer that did not train on each document. A query's `document` is its row id."""
    corpus = held_out.source
    queries = list[EvidenceQuery]()
    if corpus.spans is None:
        return queries
    annotated = held_out.indices[corpus.spans.lengths[held_out.indices] > 0]
    for fold in np.unique(held_out.folds[annotated]).tolist():
        indices = annotated[held_out.folds[annotated] == fold]
        texts = spill.take(corpus.texts, indices)
        spans = corpus.spans.take(indices)
        for query in evaluate_evidence(held_out.scorers[fold], task, texts, spans):
            queries.append(replace(query, document=int(corpus.row_ids[indices[query.document]])))
    return queries
