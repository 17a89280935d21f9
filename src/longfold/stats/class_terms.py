"""Document frequencies of terms by class, for label leakage and for each class's top terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.ragged import Array, Ragged, get_position_ids
from longfold.stats.deduplication.sketch import PAIR_SHIFT
from longfold.text.characters import HASH_BASE
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize_with_spans
from longfold.text.word_segmentation import find_word_offsets, merge_spans

_WORD_CONTEXT_CHARS = 100


def _split_into_terms(
    texts: Ragged, joined_text: str, merge_characters: bool
) -> tuple[Array, Array, Array]:
    """Return each word's hash, document index and character span in `joined_text`.

    In scripts without spaces, each character is a word unless `merge_characters`, which is slow.
    """
    tokenized, spans = tokenize_with_spans(texts, symbols=False)
    tokens = tokenized.by_document
    document_ids = np.repeat(np.arange(len(texts)), tokens.lengths)
    if not merge_characters:
        return tokens.data, document_ids, spans
    word_offsets = find_word_offsets(joined_text, spans, tokenized.segments)
    powers = np.uint32(HASH_BASE) ** get_position_ids(np.diff(word_offsets)).astype(np.uint32)
    hashes = np.add.reduceat(tokens.data * powers, word_offsets[:-1], dtype=np.uint32)
    return hashes, document_ids[word_offsets[:-1]], merge_spans(word_offsets, spans)


@dataclass(frozen=True, slots=True)
class TermMatrix:
    """A binary term-document matrix in coordinate format. Words precede bigrams."""

    term_ids: Array
    document_ids: Array
    joined_text: str
    term_spans: Array  # `[terms, 2]`: each term's first occurrence in `joined_text`

    @classmethod
    def from_texts(cls, strings: list[str], min_documents: int, bigrams: bool = False) -> Self:
        """Index the words, or with `bigrams` the tokens and their pairs, of `min_documents`."""
        strings = [string + "\n" for string in strings]
        joined_text = "".join(strings)
        hashes, document_ids, spans = _split_into_terms(as_texts(strings), joined_text, not bigrams)
        if bigrams:
            left = np.flatnonzero(document_ids[1:] == document_ids[:-1])
            mixed = (hashes[left] ^ hashes[left] >> 15) * np.uint32(HASH_BASE)
            hashes = np.append(hashes, mixed - hashes[left + 1])
            document_ids = np.append(document_ids, document_ids[left])
            spans = np.vstack([spans, np.column_stack([spans[left, 0], spans[left + 1, 1]])])

        # Sorting packed (hash, position) pairs is several times faster than `np.unique`.
        pairs = np.sort(hashes.astype(np.uint64) << PAIR_SHIFT | np.arange(len(hashes), dtype="u8"))
        positions = pairs.astype(np.uint32)
        starts_term = np.diff((pairs >> PAIR_SHIFT).view(np.int64), prepend=-1) != 0
        is_distinct = starts_term | (np.diff(document_ids[positions], prepend=-1) != 0)
        positions, starts_term = positions[is_distinct], starts_term[is_distinct]
        frequencies = np.diff(np.flatnonzero(starts_term), append=len(positions))
        is_frequent = np.repeat(frequencies >= min_documents, frequencies)
        positions, starts_term = positions[is_frequent], starts_term[is_frequent]
        first_positions, term_ids = np.unique(positions[starts_term], return_inverse=True)
        term_ids = term_ids[np.cumsum(starts_term) - 1]
        return cls(term_ids, document_ids[positions], joined_text, spans[first_positions])

    def count_documents(self, sample_weight: Array) -> Array:
        """Return for each term the total `sample_weight` of the documents that contain it."""
        return np.bincount(self.term_ids, sample_weight[self.document_ids], len(self.term_spans))

    def get_term(self, term_id: int) -> str:
        """Return a term as it was first written."""
        start, end = self.term_spans[term_id]
        return " ".join(self.joined_text[start:end].split())

    def get_enclosing_words(self, term_id: int) -> str:
        """Return `get_term`, extended to whole words in a script without spaces."""
        start, end = self.term_spans[term_id]
        offset = max(start - _WORD_CONTEXT_CHARS, 0)
        context = self.joined_text[offset : end + _WORD_CONTEXT_CHARS]
        spans = _split_into_terms(as_texts([context]), context, merge_characters=True)[2]
        spans = spans[(spans[:, 0] + offset < end) & (spans[:, 1] + offset > start)]
        return " ".join(context[spans[0, 0] : spans[-1, 1]].split())
