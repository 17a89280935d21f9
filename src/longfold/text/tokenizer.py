"""Tokenization and sentence segmentation in one linear pass over UTF-8 bytes.

A token is a word, `!`, `?`, a run of one symbol, an emoji sequence, or one character of a script
without spaces. A word's stem is its first five letters without accents, which joins inflected
forms in any language. A symbol's stem is its first character.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longfold.ragged import (
    Array,
    Ragged,
    concatenate_ranges,
    lengths_to_offsets,
    split_into_batches,
)
from longfold.system.threads import parallel_map
from longfold.text.characters import (
    ASCII_SYMBOLS,
    SEPARATOR,
    TOKENIZER_VERSION,
    get_character_tables,
)
from longfold.text.tokenizer_kernel import tokenize_into
from longfold.text.word_segmentation import merge_spans

BATCH_BYTES = 1 << 19  # The buffers for this much text fit in a core's cache.
NO_SPANS = np.empty((0, 2), np.int64)


@dataclass(frozen=True, slots=True)
class TokenizedDocuments:
    """Documents of segments of items: token hashes, or the ids that they were mapped to."""

    segments: Ragged
    documents: Array  # Document `d` has segments `documents[d]` to `documents[d + 1]`.
    stems: Array | None = None  # a stem hash for each token, if requested

    def __len__(self) -> int:
        return len(self.documents) - 1

    @property
    def by_document(self) -> Ragged:
        """Each document's items, ignoring segment boundaries."""
        return Ragged(self.segments.data, self.segments.offsets[self.documents])

    def take(self, indices: Array) -> "TokenizedDocuments":
        """Return a copy of the documents at `indices`, without stems."""
        offsets = self.segments.offsets
        starts, stops = self.documents[[indices, indices + 1]]
        segments = concatenate_ranges(starts, stops - starts)
        items = concatenate_ranges(offsets[starts], offsets[stops] - offsets[starts])
        segment_offsets = lengths_to_offsets(offsets[segments + 1] - offsets[segments])
        return TokenizedDocuments(
            Ragged(self.segments.data.take(items, 0), segment_offsets),
            lengths_to_offsets(stops - starts),
        )

    @staticmethod
    def join(parts: Sequence["TokenizedDocuments"]) -> "TokenizedDocuments":
        segment_counts = np.concatenate([np.diff(part.documents) for part in parts])
        segments = Ragged.concatenate([part.segments for part in parts])
        return TokenizedDocuments(segments, lengths_to_offsets(segment_counts))


def as_read_only(data: Array) -> Array:
    """Return a read-only view, so that Numba compiles one signature for all texts."""
    if data.flags.writeable:
        data = data.view()
        data.flags.writeable = False
    return data


def get_max_segment_count(
    byte_count: int, text_count: int, min_tokens: int, max_tokens: int, split_turns: bool
) -> int:
    return byte_count // min(min_tokens, max_tokens, 2 if split_turns else min_tokens) + text_count


def tokenize(
    texts: Ragged,
    min_segment_tokens: int = BATCH_BYTES,
    max_segment_tokens: int = BATCH_BYTES,
    split_turns: bool = False,
    spans: Array = NO_SPANS,
    stems: bool = False,
    symbols: bool = True,
    version: int = TOKENIZER_VERSION,
    rows: Array | slice = slice(None),
) -> TokenizedDocuments:
    """Hash each text's tokens and group them into segments. An empty text has no segments.

    Args:
        min_segment_tokens: From this length on, a sentence mark or line break ends a segment.
        max_segment_tokens: At this length a segment ends regardless.
        split_turns: Whether every line break ends a segment.
        spans: If given, `[len(texts.data), 2]`; it receives each token's span in bytes.
        stems: Whether to hash stems too.
        symbols: If false, ASCII symbols are separators.
        version: The `tokenizer_version` of the vocabulary that will look the tokens up.
        rows: The texts to tokenize, in order. Unlike `texts.take`, this copies none.
    """
    data = as_read_only(texts.data)
    kinds, steps, base_letters = get_character_tables(version)
    if not symbols:
        kinds = kinds.copy()
        kinds[list(ASCII_SYMBOLS)] = SEPARATOR
    segmentation = min_segment_tokens, max_segment_tokens, split_turns
    starts, ends = bounds = texts.offsets[:-1][rows], texts.offsets[1:][rows]
    byte_count = int((ends - starts).sum())
    tokens = np.empty(byte_count, np.uint32)
    stem_hashes = np.empty(byte_count if stems else 1, np.uint32)
    offsets = np.empty(get_max_segment_count(byte_count, len(starts), *segmentation) + 1, np.int64)
    documents = np.empty(len(starts) + 1, np.int64)
    buffers = tokens, stem_hashes, offsets, documents, spans
    tokenize_into(data, bounds, (kinds, steps, base_letters), segmentation, buffers)
    offsets = offsets[: documents[-1] + 1].copy()
    tokens.resize(offsets[-1], refcheck=False)
    if stems:
        stem_hashes.resize(offsets[-1], refcheck=False)
    return TokenizedDocuments(Ragged(tokens, offsets), documents, stem_hashes if stems else None)


def tokenize_with_spans(
    text: Ragged,
    min_segment_tokens: int = BATCH_BYTES,
    max_segment_tokens: int = BATCH_BYTES,
    split_turns: bool = False,
    stems: bool = False,
    symbols: bool = True,
    version: int = TOKENIZER_VERSION,
) -> tuple[TokenizedDocuments, Array]:
    """Tokenize, and also return `[tokens, 2]` character spans in the concatenated texts."""
    spans = np.empty((len(text.data), 2), np.int64)
    segmentation = min_segment_tokens, max_segment_tokens, split_turns
    tokens = tokenize(text, *segmentation, spans, stems, symbols, version)
    return tokens, to_character_spans(text, spans[: len(tokens.segments.data)])


def to_character_spans(text: Ragged, byte_spans: Array) -> Array:
    continuation_bytes = np.flatnonzero(text.data & 0xC0 == 0x80)
    return np.asarray(byte_spans - np.searchsorted(continuation_bytes, byte_spans))


def get_segment_spans(text: str, token_spans: Array, segment_offsets: Array) -> Array:
    """Return the segments' character spans, with the punctuation that touches either end."""
    spans = merge_spans(segment_offsets, token_spans).tolist()
    starts = [start for start, _ in spans] + [len(text)]
    previous_end = 0
    for span, next_start in zip(spans, starts[1:], strict=True):
        while span[0] > previous_end and not text[span[0] - 1].isspace():
            span[0] -= 1
        while span[1] < next_start and not text[span[1]].isspace():
            span[1] += 1
        previous_end = span[1]
    return np.array(spans, np.int64).reshape(-1, 2)


def count_tokens(texts: Ragged) -> Array:
    """Return each text's length in words or, in scripts without spaces, characters."""

    def count_batch(rows: slice) -> Array:
        return tokenize(texts.get_slice(rows), symbols=False).by_document.lengths

    batches = split_into_batches(texts.offsets, BATCH_BYTES)
    return np.concatenate(list(parallel_map(count_batch, batches)))
