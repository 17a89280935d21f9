"""A fingerprint and a sample of shingles for each text, from one pass over its tokens.

A shingle is a sequence of about six words. A text keeps the shingles whose hash is below its
sampling rate, so two texts that share a passage keep the same shingles of it.
Saved models hold fingerprints, so that hash must not change.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import uint64

from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.system import spill
from longfold.system.jit import compile_kernel
from longfold.system.threads import parallel_map
from longfold.text.characters import ASCII_SYMBOLS, MAX_CODE_POINT, TOKENIZER_VERSION
from longfold.text.tokenizer import BATCH_BYTES, tokenize

# Two 32-bit values are packed into one integer, so that a plain sort orders the pairs.
PAIR_SHIFT = uint64(32)
_HASH_MULTIPLIER = uint64(0x9E3779B97F4A7C15)
# Each token shifts the rolling 64-bit hash by this many bits, so a shingle is six words or, in
# scripts without spaces, thirteen characters.
_WORD_SHIFT = 11
_CHARACTER_SHIFT = 5
_SAMPLING_INTERVAL = 8
_MIN_SAMPLE_SIZE = 16
_MAX_SAMPLE_SIZE = 128
# Indexed by stem. Shingles skip symbols, since `>` may start each line of a quoted text.
_IS_IN_SHINGLES = np.isin(np.arange(0x81), list(ASCII_SYMBOLS), invert=True)


@compile_kernel
def _hash_texts(
    tokens: Array, stems: Array, offsets: Array, rates: Array, fingerprints: Array, pairs: Array
) -> int:
    """Fill `fingerprints`, and `pairs` with sampled (document, shingle). Return the pair count."""
    count = 0
    for document in range(len(offsets) - 1):
        fingerprint = uint64(0)
        rolling_hash = uint64(0)
        total_shift = 0
        cutoff = uint64(rates[document] * 2.0**32)
        for index in range(offsets[document], offsets[document + 1]):
            token = uint64(tokens[uint64(index)])
            fingerprint = (fingerprint + token) * _HASH_MULTIPLIER
            if not _IS_IN_SHINGLES[min(stems[uint64(index)], 0x80)]:
                continue
            shift = _CHARACTER_SHIFT if token < MAX_CODE_POINT else _WORD_SHIFT
            rolling_hash = (rolling_hash << uint64(shift)) + token * _HASH_MULTIPLIER
            total_shift += shift
            shingle = (rolling_hash ^ rolling_hash >> PAIR_SHIFT) * _HASH_MULTIPLIER
            # The store is unconditional, since a branch would often be mispredicted.
            pairs[uint64(count)] = uint64(document) << PAIR_SHIFT | shingle & uint64(0xFFFFFFFF)
            count += int((shingle >> PAIR_SHIFT < cutoff) & (total_shift >= 64))
        fingerprints[document] = fingerprint
    return count


def sort_unique(values: Array) -> Array:
    """Equivalent to `np.unique`, which is many times slower for integers."""
    values = np.sort(values)
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return np.asarray(values[is_first])


@dataclass(frozen=True, slots=True)
class Sketch:
    fingerprints: Array  # equal for texts with equal tokens, and 0 for a text without tokens
    shingles: Ragged  # each text's distinct sampled shingles
    rates: Array  # each text's sampling rate

    def __len__(self) -> int:
        return len(self.fingerprints)

    @classmethod
    def from_texts(cls, texts: Ragged, tokenizer_version: int = TOKENIZER_VERSION) -> Self:
        fingerprints = np.empty(len(texts), np.uint64)
        rates = np.empty(len(texts), np.float32)

        def sample_shingles(rows: slice) -> Ragged:
            batch = tokenize(texts.get_slice(rows), stems=True, version=tokenizer_version)
            tokens, stems = batch.by_document, batch.stems
            assert stems is not None
            lengths = np.maximum(tokens.lengths, _MIN_SAMPLE_SIZE)
            sample_sizes = np.clip(lengths / _SAMPLING_INTERVAL, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
            rates[rows] = sample_sizes / lengths
            pairs = np.empty(len(tokens.data), np.uint64)
            count = _hash_texts(
                tokens.data, stems, tokens.offsets, rates[rows], fingerprints[rows], pairs
            )
            pairs = sort_unique(pairs[:count])
            counts = np.bincount((pairs >> PAIR_SHIFT).view(np.int64), minlength=len(tokens))
            return Ragged(pairs.astype(np.uint32), lengths_to_offsets(counts))

        batches = split_into_batches(texts.offsets, BATCH_BYTES)
        shingles = spill.concatenate(parallel_map(sample_shingles, batches))
        spill.release_pages(texts.data)
        return cls(fingerprints, shingles, rates)

    def get_sorted_pairs(self) -> Array:
        """Return every packed (shingle, document) pair, sorted."""

        def generate_pairs() -> Iterator[Ragged]:
            for rows in split_into_batches(self.shingles.offsets, 1 << 22):
                batch = self.shingles.get_slice(rows)
                pairs = np.left_shift(batch.data, PAIR_SHIFT, dtype=np.uint64)
                pairs |= np.repeat(np.arange(rows.start, rows.stop, dtype=np.uint32), batch.lengths)
                yield Ragged(pairs, batch.offsets)

        pairs = spill.concatenate(generate_pairs()).data
        pairs.sort()
        return pairs
