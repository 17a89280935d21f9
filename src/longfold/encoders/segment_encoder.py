"""From texts to segment vectors, given a tokenizer and an encoding function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from longfold.ragged import Array, Ragged, split_into_batches
from longfold.system.progress import track_progress
from longfold.system.threads import parallel_map
from longfold.text.tokenizer import TokenizedDocuments

_BATCH_BYTES = 1 << 20
_BYTES_PER_TEXT = 64  # Bounds the number of empty or very short texts in a batch.

type EncodeFunction = Callable[[Ragged], Array]
"""Maps segments of token ids to `[segments, width]`.

It may get no segments, but never an empty one. A segment's vector must not depend on the batch.
"""


@dataclass(frozen=True, slots=True)
class TokensWithSpans:
    """One text's tokens, grouped into the passages and words that attributions refer to."""

    tokens: TokenizedDocuments
    passage_bounds: Array  # [passages + 1]: offsets into `tokens.segments.data`
    passage_spans: Array  # [passages, 2], in characters
    word_bounds: Array  # [words + 1]; a subword tokenizer gives no words
    word_spans: Array  # [words, 2], in characters


class SegmentTokenizer(Protocol):
    def tokenize(self, texts: Ragged) -> TokenizedDocuments:
        """Return each text's segments of token ids. A text with no tokens has no segments."""

    def tokenize_with_offsets(self, text: Ragged) -> TokensWithSpans:
        """Tokenize one text, and locate its passages and words."""

    def state_dict(self) -> dict[str, Array]:
        """Return the arrays that reproduce this tokenization."""


def tokenize_in_batches[T](texts: Ragged, tokenize: Callable[[Ragged], T]) -> Iterator[T]:
    """Yield `tokenize(batch)` for consecutive batches of `texts`.

    Later batches are tokenized in the background, while the caller encodes the current one.
    """
    batches = split_into_batches(texts.offsets, _BATCH_BYTES, _BYTES_PER_TEXT)
    results = parallel_map(lambda rows: tokenize(texts.get_slice(rows)), batches)
    with track_progress("Scoring", len(texts)) as advance:
        for rows, result in zip(batches, results, strict=True):
            yield result
            advance(rows.stop - rows.start)


def insert_zero_rows(rows: Array, is_empty: Array) -> Array:
    """Return `[documents, width]`, given the `rows` of the documents that are not empty."""
    result = np.zeros((len(is_empty), rows.shape[1]), np.float32)
    result[~is_empty] = rows
    return result


@dataclass(frozen=True)
class SegmentEncoder:
    tokenizer: SegmentTokenizer
    encode: EncodeFunction

    def _encode_batches(self, texts: Ragged) -> Iterator[tuple[Ragged, Array, Array]]:
        """Yield each batch's segment vectors by document, segment lengths and `is_empty` mask."""
        for tokens in tokenize_in_batches(texts, self.tokenizer.tokenize):
            vectors = Ragged(self.encode(tokens.segments), np.unique(tokens.documents))
            yield vectors, tokens.segments.lengths, np.diff(tokens.documents) == 0

    def embed_segments(self, text: Ragged) -> tuple[Array, Array]:
        """Return the `[segments, 2]` character spans of one text's segments, and their vectors."""
        located = self.tokenizer.tokenize_with_offsets(text)
        segments = located.tokens.segments
        bounds = located.passage_bounds
        first = np.searchsorted(bounds, segments.offsets[:-1], side="right") - 1
        last = np.searchsorted(bounds, segments.offsets[1:]) - 1
        spans = np.column_stack([located.passage_spans[first, 0], located.passage_spans[last, 1]])
        return spans, self.encode(segments)
