"""Marked spans beside the located passage, as the JSON that assets/breakdowns.js renders."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from longfold.ragged import Ragged
from longfold.reporting.document_view import format_label
from longfold.tasks.spans import EvidenceMetrics, EvidenceQuery
from longfold.text.columns import decode_text

_MAX_EXAMPLES = 600  # over all labels, although each label has at least two
_MAX_EXAMPLES_PER_LABEL = 30
_MAX_MARKED_SPANS = 6
_MAX_SPAN_CHARS = 1500
_CONTEXT_CHARS = 150
_VISIBLE = 1
_MARKED = 2
_LOCATED = 4


def _add_context(text: str, start: int, end: int) -> slice:
    """Widen a span by up to `_CONTEXT_CHARS` on each side, ending at spaces if there are any."""
    context_start, context_end = max(start - _CONTEXT_CHARS, 0), end + _CONTEXT_CHARS
    if context_start > 0 and (index := text.find(" ", context_start, start)) >= 0:
        context_start = index + 1
    if context_end < len(text) and (index := text.rfind(" ", end, context_end)) >= 0:
        context_end = index
    return slice(context_start, context_end)


def _split_into_fragments(text: str, query: EvidenceQuery) -> list[dict[str, Any]]:
    """Split `text` where its highlighting changes. Text far from every span becomes a count."""
    flags = np.zeros(len(text), np.int8)
    located_spans = [query.top_span] if query.top_span else []
    for flag, spans in ((_MARKED, query.marked_spans), (_LOCATED, located_spans)):
        for start, end in spans:
            flags[start:end] |= flag
        for start, end in sorted(spans)[:_MAX_MARKED_SPANS]:
            flags[_add_context(text, start, min(end, start + _MAX_SPAN_CHARS))] |= _VISIBLE
    flags *= flags & _VISIBLE
    boundaries = np.flatnonzero(np.diff(flags, prepend=-1, append=-1)).tolist()
    return [
        {
            "text": text[start:end],
            "is_marked": bool(flags[start] & _MARKED),
            "is_located": bool(flags[start] & _LOCATED),
        }
        if flags[start]
        else {"omitted_chars": end - start}
        for start, end in pairwise(boundaries)
    ]


def _select_examples(queries: list[EvidenceQuery], count: int) -> list[EvidenceQuery]:
    """Return about as many misses as hits, the misses first."""
    misses, hits = ([q for q in queries if q.is_hit == is_hit] for is_hit in (False, True))
    selected = [query for pair in zip_longest(misses, hits) for query in pair if query][:count]
    return sorted(selected, key=lambda query: query.is_hit)


def build_span_evidence_view(
    metrics: EvidenceMetrics, queries: Sequence[EvidenceQuery], texts: Ragged, names: list[Any]
) -> dict[str, Any]:
    """Return `metrics`, with examples added to each label's row."""
    queries_by_label = defaultdict[Any, list[EvidenceQuery]](list)
    for query in queries:
        queries_by_label[query.label].append(query)
    count = min(max(_MAX_EXAMPLES // len(queries_by_label), 2), _MAX_EXAMPLES_PER_LABEL)
    rows = []
    for row in metrics["per_label"]:
        examples = [
            {
                "name": str(names[query.document]),
                "is_hit": query.is_hit,
                "fragments": _split_into_fragments(decode_text(texts, query.document), query),
            }
            for query in _select_examples(queries_by_label[row["label"]], count)
        ]
        rows.append({**row, "label": format_label(row["label"]), "examples": examples})
    return {**metrics, "per_label": rows}
