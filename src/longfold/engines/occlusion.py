"""Occlusion attributions: the weight of a passage or word is the drop in score without it.

Only the segments that a deletion cuts into are encoded again. To keep the cost near linear, the
passages of a very long text are deleted in groups, and words only in the highest-weighted passages.
"""

from collections.abc import Callable

import numpy as np

from longfold.encoders.segment_encoder import TokensWithSpans
from longfold.engines.protocols import Attributions
from longfold.ragged import Array, Ragged, lengths_to_offsets
from longfold.text.word_segmentation import merge_spans

_MAX_WORK = 1 << 20  # Tokens encoded plus vectors aggregated, for passages and again for words.
_MIN_PASSAGE_GROUPS = 16
_MAX_WORDS = 400
_BATCH_VECTORS = 1 << 16


def _make_ragged(sequences: list[Array]) -> Ragged:
    return Ragged(np.concatenate(sequences), lengths_to_offsets(list(map(len, sequences))))


class OcclusionScorer:
    def __init__(
        self,
        segments: Ragged,
        encode: Callable[[Ragged], Array],
        score_function: Callable[[Ragged], Array],
    ) -> None:
        self._segments = segments
        self._encode = encode
        self._score_function = score_function
        self._vectors = encode(segments)
        self._full_score = score_function(_make_ragged([self._vectors]))[0]

    def _score_without(self, ranges: Array) -> Array:
        ids = self._segments.data
        offsets = self._segments.offsets
        first_segments = np.searchsorted(offsets, ranges[:, 0], side="right") - 1
        ends = np.searchsorted(offsets, ranges[:, 1])
        remainders = []
        for (start, stop), first, end in zip(ranges, first_segments, ends, strict=True):
            parts = [ids[offsets[first] : start], ids[stop : offsets[end]]]
            parts = [np.concatenate(parts)] if end - first == 1 else parts
            remainders.append([part for part in parts if len(part)])
        encoded = self._vectors[:0]
        if any(remainders):
            encoded = self._encode(_make_ragged([part for parts in remainders for part in parts]))
        remainder_vectors = Ragged(encoded, lengths_to_offsets(list(map(len, remainders))))
        documents = [
            np.concatenate([self._vectors[:first], remainder_vectors[index], self._vectors[end:]])
            for index, (first, end) in enumerate(zip(first_segments, ends, strict=True))
        ]
        scores = np.zeros(len(ranges))  # An empty text has a score of 0.
        if nonempty := [index for index, document in enumerate(documents) if len(document)]:
            vectors = _make_ragged([documents[index] for index in nonempty])
            scores[nonempty] = self._score_function(vectors)
        return scores

    def compute_score_drops(self, ranges: Array) -> Array:
        """Return the drop in score when each token range of `[ranges, 2]` is deleted."""
        batch_size = max(_BATCH_VECTORS // len(self._segments), 1)
        scores = [
            self._score_without(ranges[start : start + batch_size])
            for start in range(0, len(ranges), batch_size)
        ]
        return np.asarray(self._full_score - np.concatenate([np.zeros(0), *scores]))


def compute_occlusion_attributions(
    tokens: TokensWithSpans,
    encode: Callable[[Ragged], Array],
    score_function: Callable[[Ragged], Array],
) -> Attributions:
    """`score_function` returns the explained score for each sequence of segment vectors."""
    segments = tokens.tokens.segments
    bounds = tokens.passage_bounds
    spans = tokens.passage_spans
    if not len(segments):
        return Attributions(spans, np.zeros(0), spans, np.zeros(0))
    scorer = OcclusionScorer(segments, encode, score_function)
    partial_segment_cost = len(segments) + segments.lengths.max()

    passages_are_segments = np.array_equal(bounds, segments.offsets)
    passage_cost = len(segments) if passages_are_segments else partial_segment_cost
    group_count = min(len(spans), max(_MAX_WORK // passage_cost, _MIN_PASSAGE_GROUPS))
    edges = np.arange(group_count + 1) * len(spans) // group_count
    ranges = np.column_stack([bounds[edges[:-1]], bounds[edges[1:]]])
    weights = scorer.compute_score_drops(ranges)
    spans = merge_spans(edges, spans)

    word_count = min(_MAX_WORK // partial_segment_cost, _MAX_WORDS, len(tokens.word_spans))
    starts = tokens.word_bounds[:-1]
    ends = tokens.word_bounds[1:]
    priorities = np.repeat(-np.abs(weights), np.diff(ranges).ravel())[starts]
    words = np.sort(np.argsort(priorities, kind="stable")[:word_count])
    word_weights = scorer.compute_score_drops(np.column_stack([starts[words], ends[words]]))
    return Attributions(spans, weights, tokens.word_spans[words], word_weights)
