"""From token hashes to n-gram keys, dense feature ids and each document's term counts.

A token gives two 24-bit keys: its unigram, and the bigram that it ends. If it was tokenized with
stems, the unigram is its stem's and it has a third key: the whole word's if that differs from the
stem, or the trigram that it ends in a script without spaces. Bigrams are of whole words, except in
version 2, where they are of stems. No n-gram crosses a segment boundary. The keys are part of the
saved model format.

An entry is a `uint32` with a feature id above an 8-bit count, which halves what kernels read.
"""

import threading
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from numpy import uint64

from longfold.ragged import Array, Ragged
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.simd import popcount, prefetch
from longfold.text.characters import TOKENIZER_VERSION
from longfold.text.tokenizer import TokenizedDocuments
from longfold.text.tokenizer_kernel import UNSPACED_BIT

KEY_COUNT = 1 << 24
UNIGRAM_KEY_COUNT = KEY_COUNT // 4  # Lower keys are words and stems.
_HASH_MULTIPLIER = uint64(0x9E3779B97F4A7C15)
_NO_KEY = 0  # the third key of a token that has none; never in a vocabulary

COUNT_BITS = 8
MAX_COUNT = (1 << COUNT_BITS) - 1
SUBLINEAR_TF = np.append(0, 1 + np.log(np.arange(1, MAX_COUNT + 1))).astype(np.float32)
_PREFETCH_DISTANCE = 96  # entries
_HALF_CELL = uint64(32)  # bits
_NIBBLE_ONES = 0x11111111

_thread_buffers = threading.local()


@compile_inline
def unpack_entry(entries: Array, index: int) -> tuple[np.int64, np.float32]:
    """Return an entry's feature id, and its value: 1 + log(count)."""
    entry = np.int64(entries[uint64(index)])
    return entry >> COUNT_BITS, SUBLINEAR_TF[entry & MAX_COUNT]


@compile_inline
def get_prefetch_distance(entries: Array, stop: int) -> int:
    """Return how far a loop over `entries[:stop]` can prefetch without leaving the array."""
    return _PREFETCH_DISTANCE if stop + _PREFETCH_DISTANCE <= len(entries) else 0


@compile_inline
def prefetch_row(entries: Array, index: int, table: Array, stride: int, column: int = 0) -> None:
    prefetch(table, unpack_entry(entries, index)[0] * stride + column)


@compile_inline
def _hash_unigram(token: int) -> uint64:
    return uint64(token) * _HASH_MULTIPLIER >> uint64(42)


@compile_inline
def _hash_bigram(previous: int | uint64, token: int) -> uint64:
    mixed = uint64(token) * _HASH_MULTIPLIER
    mixed = uint64(previous) * _HASH_MULTIPLIER ^ mixed >> uint64(29) ^ mixed << uint64(7)
    scaled = (mixed * _HASH_MULTIPLIER >> uint64(32)) * uint64(KEY_COUNT - UNIGRAM_KEY_COUNT)
    return uint64(UNIGRAM_KEY_COUNT) + (scaled >> uint64(32))


@compile_inline
def is_own_stem(token: int, stem: int) -> bool:
    return bool(token & ~UNSPACED_BIT == stem)


@compile_inline
def _hash_third_key(token: int, stem: int, previous_stem: int, earlier_stem: int) -> uint64:
    word = uint64(_NO_KEY) if is_own_stem(token, stem) else _hash_unigram(token)
    prefix = uint64(earlier_stem) * _HASH_MULTIPLIER + uint64(previous_stem) + _HASH_MULTIPLIER
    trigram = _hash_bigram(prefix, stem)
    return trigram if stem & UNSPACED_BIT else word


@compile_kernel
def derive_keys(
    tokens: Array, stems: Array, version: int, segment_offsets: Array, keys: Array
) -> None:
    """Fill `keys`, whose length is twice that of `tokens`, or three times to use `stems`."""
    if len(keys) == 2 * len(tokens):
        for segment in range(len(segment_offsets) - 1):
            previous = 0
            for index in range(segment_offsets[segment], segment_offsets[segment + 1]):
                keys[2 * index] = _hash_unigram(tokens[index])
                keys[2 * index + 1] = _hash_bigram(previous, tokens[index])
                previous = tokens[index]
        return
    paired = stems if version == 2 else tokens
    one = uint64(1)
    two = uint64(2)
    for first in range(len(tokens) - 2):  # With unsigned indices, LLVM vectorizes this loop.
        i = uint64(first) + two
        j = uint64(3) * (uint64(first) + two)
        keys[j] = _hash_unigram(stems[i])
        keys[j + one] = _hash_bigram(paired[i - one], paired[i])
        keys[j + two] = _hash_third_key(tokens[i], stems[i], stems[i - one], stems[i - two])
    for segment in range(len(segment_offsets) - 1):  # Redo each segment's first two tokens.
        start = segment_offsets[segment]
        previous = 0
        previous_stem = 0
        for index in range(start, min(start + 2, segment_offsets[segment + 1])):
            keys[3 * index] = _hash_unigram(stems[index])
            keys[3 * index + 1] = _hash_bigram(previous, paired[index])
            keys[3 * index + 2] = _hash_third_key(tokens[index], stems[index], previous_stem, 0)
            previous, previous_stem = paired[index], stems[index]


def get_keys_per_token(batch: TokenizedDocuments) -> int:
    return 2 if batch.stems is None else 3


def compute_keys(batch: TokenizedDocuments, version: int = TOKENIZER_VERSION) -> Array:
    tokens = batch.segments.data
    keys = np.empty(get_keys_per_token(batch) * len(tokens), np.uint32)
    stems = tokens if batch.stems is None else batch.stems
    derive_keys(tokens, stems, version, batch.segments.offsets, keys)
    return keys


@compile_inline
def _read_key(keys: Array, index: int, cells: Array, cells_per_block: int) -> uint64:
    """Return `keys[index]`, and prefetch the cells for the block of 32 that a later key is in."""
    if index + _PREFETCH_DISTANCE < len(keys):
        prefetch(cells, cells_per_block * (keys[uint64(index + _PREFETCH_DISTANCE)] >> 5))
    return uint64(keys[uint64(index)])


@compile_kernel
def _count_keys(keys: Array, counters: Array) -> None:
    """Add to four-bit counters that stop at 7. Key `k` is nibble `k // 4 % 8` of column `k % 4`."""
    for index in range(len(keys)):
        key = _read_key(keys, index, counters, 4)
        block, column, shift = key >> uint64(5), key & uint64(3), key & uint64(28)
        cell = uint64(counters[block, column])
        counters[block, column] = cell + (uint64(cell >> shift & uint64(7) != 7) << shift)


@compile_kernel
def _select_frequent_keys(counters: Array, min_count: int, bitmaps: Array) -> None:
    """Set the bits of the keys that reach `min_count`."""
    offsets = (8 - min_count) * _NIBBLE_ONES  # Adding them sets those nibbles' high bits.
    for block in range(len(bitmaps)):
        bitmap = 0
        for column in range(4):
            bitmap |= (counters[block, column] + offsets >> 3 & _NIBBLE_ONES) << column
        bitmaps[block] = bitmap


@compile_kernel
def _build_rank_index(bitmaps: Array, cells: Array) -> int:
    """Fill `cells` with each bitmap below the rank of its first key. Return the number of keys."""
    total = uint64(0)
    for index in range(len(cells)):
        cells[index] = total << _HALF_CELL | uint64(bitmaps[index])
        total += uint64(popcount(bitmaps[index]))
    return int(total)


@compile_kernel
def look_up_keys(
    keys: Array,
    segment_offsets: Array,
    rank_index: Array,
    unknown_id: int,
    keep_unknown: bool,
    entry_offsets: Array,
) -> None:
    """Turn `keys` into entries in place, and fill `entry_offsets` with the segments' offsets."""
    per_token = len(keys) // max(segment_offsets[-1], 1)
    size = entry_offsets[0] = 0
    for segment in range(len(segment_offsets) - 1):
        start, stop = segment_offsets[segment], segment_offsets[segment + 1]
        for index in range(per_token * start, per_token * stop):
            key = _read_key(keys, index, rank_index, 1)
            cell, bit = rank_index[key >> uint64(5)], uint64(1) << (key & uint64(31))
            feature = np.int64((cell >> _HALF_CELL) + popcount(cell & bit - uint64(1)))
            is_known = cell & bit != 0
            if keep_unknown:  # A mask: a branch on `is_known` would mispredict.
                feature = unknown_id ^ (unknown_id ^ feature) & -np.int64(is_known)
            keys[uint64(size)] = feature << COUNT_BITS | 1
            size += is_known | keep_unknown
        entry_offsets[segment + 1] = size


@compile_kernel
def _merge_repeats(
    occurrences: Array, offsets: Array, counts: Array, entries: Array, row_offsets: Array
) -> None:
    """Write an entry for each distinct feature of each document. `counts` starts and ends as 0."""
    size = row_offsets[0] = 0
    for document in range(len(offsets) - 1):
        for index in range(offsets[document], offsets[document + 1]):
            feature = uint64(occurrences[uint64(index)] >> COUNT_BITS)
            count = counts[feature]
            entries[uint64(size)] = feature
            size += count == 0
            counts[feature] = count + (count < MAX_COUNT)
        for index in range(row_offsets[document], size):
            feature = entries[uint64(index)]
            entries[uint64(index)] = feature << COUNT_BITS | counts[feature]
            counts[feature] = 0
        row_offsets[document + 1] = size


def get_min_count(document_count: int) -> int:
    """Return the occurrences that a feature needs. A small corpus has few that are frequent."""
    return 1 if document_count < 100 else 2 if document_count < 500 else 3


class KeyCounter:
    """Counts each key's occurrences, up to 7. Several threads may add keys."""

    def __init__(self) -> None:
        self._counters = np.zeros((KEY_COUNT // 32, 4), np.uint32)
        self._lock = threading.Lock()

    def add_keys(self, keys: Array) -> None:
        with self._lock:
            _count_keys(keys, self._counters)

    def select_keys(self, min_count: int, min_bigram_count: int) -> Array:
        """Return a bitmap of the unigrams, and the longer n-grams, that reach their minimum."""
        bitmaps, split = np.empty(len(self._counters), np.uint32), UNIGRAM_KEY_COUNT // 32
        _select_frequent_keys(self._counters[:split], min_count, bitmaps[:split])
        _select_frequent_keys(self._counters[split:], min_bigram_count, bitmaps[split:])
        bitmaps[0] &= ~np.uint32(1 << _NO_KEY)
        return bitmaps


class Vocabulary:
    """A set of keys. A key's id is its rank, so unigrams come first; `len(self)` means unknown."""

    def __init__(self, bitmaps: Array, tokenizer_version: int = TOKENIZER_VERSION) -> None:
        self.rank_index = np.empty(len(bitmaps), uint64)  # per 32 keys: a rank, above a bitmap
        self._size = _build_rank_index(bitmaps, self.rank_index)
        self.tokenizer_version = tokenizer_version

    @classmethod
    def from_batches(cls, batches: Iterable[TokenizedDocuments], min_count: int) -> Self:
        """Collect the keys that occur at least `min_count` times (1 to 7)."""
        counter = KeyCounter()
        for batch in batches:
            counter.add_keys(compute_keys(batch))
        return cls(counter.select_keys(min_count, min_count))

    @classmethod
    def from_keys(cls, keys: Array, tokenizer_version: int = TOKENIZER_VERSION) -> Self:
        bitmaps = np.bincount(keys >> 5, weights=1 << (keys & 31), minlength=KEY_COUNT // 32)
        return cls(bitmaps.astype(np.uint32), tokenizer_version)

    @classmethod
    def from_state_dict(cls, arrays: Mapping[str, Array], prefix: str = "") -> Self:
        return cls.from_keys(arrays[f"{prefix}keys"], arrays[f"{prefix}tokenizer_version"].item())

    def state_dict(self, prefix: str = "") -> dict[str, Array]:
        version = np.array([self.tokenizer_version])
        return {f"{prefix}keys": self.keys(), f"{prefix}tokenizer_version": version}

    def keys(self) -> Array:
        bitmap = self.rank_index.astype("<u4").view(np.uint8)
        return np.flatnonzero(np.unpackbits(bitmap, bitorder="little").view(bool)).astype(np.uint32)

    def __len__(self) -> int:
        return self._size

    @property
    def unigram_count(self) -> int:
        return int(self.rank_index[UNIGRAM_KEY_COUNT // 32] >> _HALF_CELL)

    def look_up(
        self, batch: TokenizedDocuments, *, keep_unknown: bool = False
    ) -> TokenizedDocuments:
        """Replace each token by an entry of count 1 for each of its known keys, or for all keys."""
        entries = compute_keys(batch, self.tokenizer_version)
        offsets = batch.segments.offsets
        entry_offsets = np.empty_like(offsets)
        look_up_keys(entries, offsets, self.rank_index, len(self), keep_unknown, entry_offsets)
        segments = Ragged(entries[: entry_offsets[-1]], entry_offsets)
        return TokenizedDocuments(segments, batch.documents)

    def get_count_buffer(self) -> Array:
        """Return a zero for each id. The caller must leave them as zeros."""
        # Kept per thread, since clearing this much memory takes longer than a short document.
        counts = getattr(_thread_buffers, "counts", None)
        if counts is None or len(counts) <= self._size:
            counts = _thread_buffers.counts = np.zeros(self._size + 1, np.uint8)
        return counts

    def count_features(self, features: TokenizedDocuments) -> Ragged:
        """Return one row per document, with an entry for each distinct known feature."""
        documents = features.by_document
        entries = np.empty(len(documents.data) + 1, np.uint32)
        offsets = np.empty_like(documents.offsets)
        _merge_repeats(documents.data, documents.offsets, self.get_count_buffer(), entries, offsets)
        return Ragged(entries[: offsets[-1]], offsets)
