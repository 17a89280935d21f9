"""An inverted index from shingles to documents, to find the near-duplicates of a text.

Two texts are *strict* duplicates if they share half of the longer one. One *quotes* the other if
they share a fifth of the shorter one, counting only rare shingles. A shingle lists at most
`MAX_RARE_DOCUMENT_FREQUENCY` documents, so a search takes linear time.
"""

from dataclasses import dataclass

import numpy as np
from numpy import uint64

from longfold.ragged import Array, lengths_to_offsets, split_into_batches
from longfold.stats.deduplication.sketch import PAIR_SHIFT, Sketch
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.threads import parallel_map

MAX_RARE_DOCUMENT_FREQUENCY = 8  # A more frequent passage is a signature or a stock phrase.
_MIN_STRICT_OVERLAP = 0.5
_MIN_QUOTED_OVERLAP = 0.2
# Unrelated texts share fewer by chance: in the samples, and as estimated for the whole texts.
_MIN_SAMPLED_MATCHES = 2
_MIN_ESTIMATED_MATCHES = 4
_FREQUENT_BIT = uint64(1 << 31)
_DOCUMENT_MASK = uint64((1 << 31) - 1)
_UNRELATED, _QUOTED, _STRICT = range(3)


@compile_kernel
def _select_entries(
    pairs: Array, is_distinct: Array, bounds: tuple[int, int], entries: Array, shared_counts: Array
) -> int:
    """Copy to `entries` the first pairs of each shingle whose frequency is within `bounds`.

    Also count each document's shingles that several distinct documents have.
    """
    min_frequency, max_frequency = bounds
    count = start = 0
    while start < len(pairs):
        stop = start + 1
        while stop < len(pairs) and pairs[stop] >> PAIR_SHIFT == pairs[start] >> PAIR_SHIFT:
            stop += 1
        if stop - start >= min_frequency:
            first_entry = count
            frequency = 0
            for index in range(start, stop):
                document = pairs[index] & _DOCUMENT_MASK
                frequency += is_distinct[document]
                entries[count] = pairs[index]
                count += is_distinct[document] & (frequency <= MAX_RARE_DOCUMENT_FREQUENCY)
            for index in range(start, stop):
                shared_counts[pairs[index] & _DOCUMENT_MASK] += frequency > 1
            if frequency < min_frequency or frequency > max_frequency:
                count = first_entry
            elif frequency > MAX_RARE_DOCUMENT_FREQUENCY:
                for index in range(first_entry, count):
                    entries[index] |= _FREQUENT_BIT
        start = stop
    return count


@compile_inline
def _classify_overlap(
    overlap: int, rare_overlap: int, size: int, rate: float, other_size: int, other_rate: float
) -> int:
    """Return the relation of two texts, from their samples' overlap, sizes and sampling rates."""
    joint_rate = min(rate, other_rate)
    min_matches = max(_MIN_SAMPLED_MATCHES, _MIN_ESTIMATED_MATCHES * joint_rate)
    if overlap >= max(min_matches, _MIN_STRICT_OVERLAP * max(size, other_size)):
        return _STRICT
    shorter_size = joint_rate * min(size / rate, other_size / other_rate)
    is_quoted = rare_overlap >= max(min_matches, _MIN_QUOTED_OVERLAP * shorter_size)
    return _QUOTED if is_quoted else _UNRELATED


@compile_kernel
def _search_index(
    index: tuple[Array, Array, Array, Array],
    queries: tuple[Array, Array, Array],
    overlaps: Array,
    candidates: Array,
    matches: Array,
) -> int:
    """Fill `matches` with rows of (query, document, relation), and return their count.

    `overlaps` and `candidates` are buffers. `overlaps` is zero before and after.
    """
    entries, bucket_offsets, sizes, rates = index
    shingles, offsets, query_rates = queries
    count = 0
    for query in range(len(query_rates)):
        candidate_count = 0
        for position in range(offsets[query], offsets[query + 1]):
            shingle = uint64(shingles[position])
            bucket = shingle * uint64(len(bucket_offsets) - 1) >> PAIR_SHIFT
            for entry in range(bucket_offsets[bucket], bucket_offsets[bucket + uint64(1)]):
                if entries[entry] >> PAIR_SHIFT == shingle:
                    document = entries[entry] & _DOCUMENT_MASK
                    candidates[candidate_count] = document
                    candidate_count += overlaps[document, 0] == 0
                    overlaps[document, 0] += 1
                    overlaps[document, 1] += entries[entry] & _FREQUENT_BIT == 0
        size, rate = offsets[query + 1] - offsets[query], query_rates[query]
        for position in range(candidate_count):
            other = candidates[position]
            overlap, rare_overlap = overlaps[other, 0], overlaps[other, 1]
            overlaps[other, 0] = overlaps[other, 1] = 0
            if overlap >= _MIN_SAMPLED_MATCHES:
                relation = _classify_overlap(
                    overlap, rare_overlap, size, rate, sizes[other], rates[other]
                )
                matches[count, 0], matches[count, 1], matches[count, 2] = query, other, relation
                count += relation != _UNRELATED
    return count


@dataclass(frozen=True, slots=True)
class ShingleMatches:
    queries: Array  # of each match
    documents: Array  # of each match, in the corpus
    is_strict: Array  # of each match
    shared_counts: Array  # for each document of the corpus: its shingles that another one has


def find_matches(
    corpus: Sketch, is_distinct: Array, queries: Sketch, min_frequency: int, max_frequency: int
) -> ShingleMatches:
    """Return the pairs of a query and a document of `corpus` that are near-duplicates.

    Only the shingles that `min_frequency` to `max_frequency` distinct documents have are indexed.
    """
    pairs = corpus.get_sorted_pairs()
    entries = np.empty(len(pairs), np.uint64)
    shared_counts = np.zeros(len(corpus), np.int32)
    bounds = min_frequency, max_frequency
    entry_count = _select_entries(pairs, is_distinct, bounds, entries, shared_counts)
    del pairs  # It is as large as the corpus's sketch.
    entries.resize(entry_count, refcheck=False)
    bucket_count = min(entry_count + 1, 1 << 22)
    buckets = (entries >> PAIR_SHIFT) * uint64(bucket_count) >> PAIR_SHIFT
    bucket_offsets = lengths_to_offsets(np.bincount(buckets.view(np.int64), None, bucket_count))
    index = entries, bucket_offsets, corpus.shingles.lengths, corpus.rates

    def search_batch(rows: slice) -> Array:
        shingles = queries.shingles.get_slice(rows)
        capacity = MAX_RARE_DOCUMENT_FREQUENCY * len(shingles.data) + 1
        overlaps = np.zeros((len(corpus), 2), np.uint16)
        candidates = np.empty(capacity, np.int32)
        matches = np.empty((capacity, 3), np.int32)
        batch = shingles.data, shingles.offsets, queries.rates[rows]
        count = _search_index(index, batch, overlaps, candidates, matches)
        matches[:count, 0] += rows.start
        return matches[:count].copy()

    # Each batch zeroes a buffer as long as the corpus, so the batch size grows with the corpus.
    batches = split_into_batches(queries.shingles.offsets, max(1 << 16, len(corpus) // 4))
    matches = np.concatenate(list(parallel_map(search_batch, batches)))
    return ShingleMatches(matches[:, 0], matches[:, 1], matches[:, 2] == _STRICT, shared_counts)
