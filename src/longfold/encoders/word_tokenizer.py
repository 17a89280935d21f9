"""Tokenizing texts into sentences of word ids, for networks that learn their own embeddings."""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, Self

import numpy as np

from longfold.encoders.segment_encoder import TokensWithSpans
from longfold.errors import InputError, require_extra
from longfold.ragged import Array, Ragged, get_position_ids, lengths_to_offsets, split_into_batches
from longfold.settings.parts import SentenceSettings, WordSettings
from longfold.system.threads import parallel_map
from longfold.text.characters import TOKENIZER_VERSION
from longfold.text.columns import as_texts, decode_text
from longfold.text.tokenizer import (
    BATCH_BYTES,
    TokenizedDocuments,
    get_segment_spans,
    to_character_spans,
    tokenize,
)
from longfold.text.vocabulary import COUNT_BITS, Vocabulary, get_min_count
from longfold.text.word_segmentation import find_word_offsets, merge_spans

_MAX_FLAT_TOKENS = 4096  # A flat model splits a longer text into equal blocks, and averages them.


class WordTokenizerSettings(Protocol):
    """The parts of a recipe that determine its tokenization."""

    @property
    def sentences(self) -> SentenceSettings: ...

    @property
    def words(self) -> WordSettings: ...


@lru_cache(1 << 17)
def _hash_lemma(token: bytes, version: int) -> int:
    """Return the hash of a token's lemma, or -1 to drop the token."""
    from simplemma import lemmatize

    word = unicodedata.normalize("NFKC", token.decode(errors="replace")).casefold()
    if len(word) < 2:
        return -1
    text = as_texts([f"{lemmatize(word, 'en')} {word}"])
    hashes = tokenize(text, symbols=False, version=version).segments.data
    return int(hashes[0]) if len(hashes) else -1  # Normalization can leave only marks and spaces.


def _lemmatize_tokens(
    texts: Ragged, tokens: TokenizedDocuments, byte_spans: Array, version: int
) -> tuple[TokenizedDocuments, Array]:
    """Zheng et al.'s preprocessing: return the lemmas' hashes, and a mask of the kept tokens."""
    _, first, inverse = np.unique(tokens.segments.data, return_index=True, return_inverse=True)
    spellings = (texts.data[start:end].tobytes() for start, end in byte_spans[first].tolist())
    unique_hashes = [_hash_lemma(spelling, version) for spelling in spellings]
    hashes = np.array(unique_hashes, np.int64)[inverse]
    is_kept = hashes >= 0
    lengths = np.diff(lengths_to_offsets(is_kept)[tokens.segments.offsets])
    segments = Ragged(hashes[is_kept].astype(np.uint32), lengths_to_offsets(lengths[lengths > 0]))
    return TokenizedDocuments(segments, lengths_to_offsets(lengths > 0)[tokens.documents]), is_kept


def _hash_tokens(
    settings: WordTokenizerSettings, texts: Ragged, version: int, with_spans: bool = False
) -> tuple[TokenizedDocuments, Array]:
    """Return sentences of token hashes and, if `with_spans`, `[tokens, 2]` byte spans."""
    spans = np.empty((len(texts.data) if with_spans or settings.words.lemmas else 0, 2), np.int64)
    tokens = tokenize(texts, *settings.sentences.segmentation_arguments, spans, version=version)
    spans = spans[: len(tokens.segments.data)]
    if not settings.words.lemmas:
        return tokens, spans
    with require_extra("onnx"):  # The smaller of the two extras that have the lemmatizer.
        tokens, is_kept = _lemmatize_tokens(texts, tokens, spans, version)
    return tokens, spans[is_kept]


def _split_into_blocks(documents: Ragged) -> TokenizedDocuments:
    counts = -(-documents.lengths // _MAX_FLAT_TOKENS)
    rows = np.repeat(np.arange(len(documents)), counts)
    starts = documents.lengths[rows] * get_position_ids(counts) // counts[rows]
    offsets = np.append(documents.offsets[rows] + starts, len(documents.data))
    return TokenizedDocuments(Ragged(documents.data, offsets), lengths_to_offsets(counts))


@dataclass(frozen=True)
class WordTokenizer:
    """A token is a row of ids: its word's and, with `pairs`, that of the bigram that it ends."""

    settings: WordTokenizerSettings
    vocabulary: Vocabulary

    @classmethod
    def fit(cls, settings: WordTokenizerSettings, texts: Ragged) -> Self:
        batches = parallel_map(
            lambda rows: _hash_tokens(settings, texts.get_slice(rows), TOKENIZER_VERSION)[0],
            split_into_batches(texts.offsets, BATCH_BYTES),
        )
        vocabulary = Vocabulary.from_batches(batches, get_min_count(len(texts)))
        if not vocabulary.unigram_count:
            raise InputError("The texts have no words in common. Is this the right text column?")
        if not settings.words.pairs:
            vocabulary = Vocabulary.from_keys(vocabulary.keys()[: vocabulary.unigram_count])
        return cls(settings, vocabulary)

    @classmethod
    def from_state_dict(cls, settings: WordTokenizerSettings, arrays: dict[str, Array]) -> Self:
        return cls(settings, Vocabulary.from_state_dict(arrays))

    def state_dict(self) -> dict[str, Array]:
        return self.vocabulary.state_dict()

    def _hash_texts(
        self, texts: Ragged, with_spans: bool = False
    ) -> tuple[TokenizedDocuments, Array]:
        return _hash_tokens(self.settings, texts, self.vocabulary.tokenizer_version, with_spans)

    def _look_up_ids(self, hashes: TokenizedDocuments) -> TokenizedDocuments:
        entries = self.vocabulary.look_up(hashes, keep_unknown=True).segments.data.reshape(-1, 2)
        ids = (entries[:, : 1 + self.settings.words.pairs] >> COUNT_BITS).view(np.int32)
        sentences = TokenizedDocuments(Ragged(ids, hashes.segments.offsets), hashes.documents)
        return _split_into_blocks(sentences.by_document) if self.settings.words.flat else sentences

    def tokenize(self, texts: Ragged) -> TokenizedDocuments:
        def tokenize_batch(rows: slice) -> TokenizedDocuments:
            return self._look_up_ids(self._hash_texts(texts.get_slice(rows), with_spans=False)[0])

        batches = split_into_batches(texts.offsets, BATCH_BYTES)
        return TokenizedDocuments.join(list(parallel_map(tokenize_batch, batches)))

    def get_ids_and_byte_offsets(self, texts: Ragged) -> tuple[Array, Array]:
        """Return each token's row of ids, and the offset of its first byte."""
        hashes, spans = self._hash_texts(texts, with_spans=True)
        return self._look_up_ids(hashes).segments.data, spans[:, 0]

    def tokenize_with_offsets(self, text: Ragged) -> TokensWithSpans:
        hashes, byte_spans = self._hash_texts(text, with_spans=True)
        string = decode_text(text, 0)
        spans = to_character_spans(text, byte_spans)
        word_bounds = find_word_offsets(string, spans, hashes.segments)
        return TokensWithSpans(
            tokens=self._look_up_ids(hashes),
            passage_bounds=hashes.segments.offsets,
            passage_spans=get_segment_spans(string, spans, hashes.segments.offsets),
            word_bounds=word_bounds,
            word_spans=merge_spans(word_bounds, spans),
        )
