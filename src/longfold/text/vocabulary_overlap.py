"""The overlap between texts and a vocabulary, which is the input of novelty detection.

An overlap is an array of `[documents, OVERLAP_COLUMN_COUNT]`, with the columns named here.
"""

import numpy as np
from numpy import uint64

from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.system.jit import compile_kernel
from longfold.system.threads import parallel_map
from longfold.text.characters import TOKENIZER_VERSION
from longfold.text.tokenizer import BATCH_BYTES, TokenizedDocuments, tokenize
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, Vocabulary, get_min_count, is_own_stem

TOKEN_COUNT = 0
KNOWN_FRACTION = 1  # of the feature occurrences
DISTINCT_KNOWN_COUNT = 2
FEATURE_COUNT = 3  # occurrences, known or not
OVERLAP_COLUMN_COUNT = 4

OVERLAP_SAMPLE_SIZE = 3000  # documents that the novelty thresholds are fitted to
_REFERENCE_BYTES = 1 << 24
_MIN_REFERENCE_DOCUMENTS = 100


@compile_kernel
def fill_overlap(
    tokens: Array,
    stems: Array,
    token_offsets: Array,
    entries: Array,
    entry_offsets: Array,
    document_offsets: Array,
    counts: Array,
    overlap: Array,
) -> None:
    """Fill `overlap`, and store in each entry its feature's earlier occurrences in the document.

    `counts` is a buffer of zeros, one for each feature.
    """
    for document in range(len(overlap)):
        first, last = document_offsets[document], document_offsets[document + 1]
        start, stop = entry_offsets[first], entry_offsets[last]
        feature_count = distinct_count = 0
        for index in range(token_offsets[first], token_offsets[last]):
            feature_count += 3 - is_own_stem(tokens[uint64(index)], stems[uint64(index)])
        for index in range(start, stop):
            feature = entries[uint64(index)] >> COUNT_BITS
            count = counts[uint64(feature)]
            counts[uint64(feature)] = count + (count < MAX_COUNT)
            entries[uint64(index)] = feature << COUNT_BITS | count
            distinct_count += count == 0
        for index in range(start, stop):
            counts[uint64(entries[uint64(index)] >> COUNT_BITS)] = 0
        overlap[document, TOKEN_COUNT] = token_offsets[last] - token_offsets[first]
        overlap[document, KNOWN_FRACTION] = (stop - start) / max(feature_count, 1)
        overlap[document, DISTINCT_KNOWN_COUNT] = distinct_count
        overlap[document, FEATURE_COUNT] = feature_count


def measure_overlap(
    vocabulary: Vocabulary, tokens: TokenizedDocuments
) -> tuple[TokenizedDocuments, Array]:
    """Return the documents' known features, with their repeats numbered, and their overlap."""
    features = vocabulary.look_up(tokens)
    overlap = np.empty((len(tokens), OVERLAP_COLUMN_COUNT))
    fill_overlap(
        tokens.segments.data,
        tokens.segments.data if tokens.stems is None else tokens.stems,
        tokens.segments.offsets,
        features.segments.data,
        features.segments.offsets,
        features.documents,
        vocabulary.get_count_buffer(),
        overlap,
    )
    return features, overlap


@compile_kernel
def _add_counts(entries: Array, sign: int, totals: Array) -> None:
    for entry in entries:
        totals[uint64(entry >> COUNT_BITS)] += sign * (entry & MAX_COUNT)


@compile_kernel
def _count_lost_by_group(
    entries: Array, offsets: Array, rows: Array, group_offsets: Array, surplus: Array, lost: Array
) -> None:
    """Fill `lost[row]` with the occurrences and features that are unknown without its group.

    `surplus[feature]` is the feature's count minus the count that it needs to be in the vocabulary.
    """
    for group in range(len(group_offsets) - 1):
        members = rows[group_offsets[group] : group_offsets[group + 1]]
        for row in members:
            _add_counts(entries[offsets[row] : offsets[row + 1]], -1, surplus)
        for row in members:
            occurrence_count = feature_count = 0
            for entry in entries[offsets[row] : offsets[row + 1]]:
                is_lost = surplus[uint64(entry >> COUNT_BITS)] < 0
                occurrence_count += is_lost * (entry & MAX_COUNT)
                feature_count += is_lost
            lost[row, 0], lost[row, 1] = occurrence_count, feature_count
        for row in members:
            _add_counts(entries[offsets[row] : offsets[row + 1]], 1, surplus)


def count_lost_features(
    vocabulary: Vocabulary, min_counts: Array | int, counts: Ragged, group_ids: Array, sample: Array
) -> Array:
    """Return `[sample, 2]`: a row's occurrences and features that are unknown without its group.

    `vocabulary` holds the features that occur at least `min_counts` times in `counts`.
    """
    surplus = np.zeros(len(vocabulary), np.int32)
    surplus -= min_counts
    _add_counts(counts.data, 1, surplus)
    rows = np.flatnonzero(np.isin(group_ids, group_ids[sample]))
    rows = rows[np.argsort(group_ids[rows], kind="stable")]
    group_offsets = lengths_to_offsets(np.unique(group_ids[rows], return_counts=True)[1])
    lost = np.empty((len(counts), 2), np.int64)
    _count_lost_by_group(counts.data, counts.offsets, rows, group_offsets, surplus, lost)
    return np.asarray(lost[sample])


def compute_leave_one_out_overlap(overlap: Array, lost_counts: Array) -> Array:
    """Return the first rows of `overlap`, without what `count_lost_features` found in each."""
    overlap = overlap[: len(lost_counts)].copy()
    lost_fraction = lost_counts[:, 0] / np.maximum(overlap[:, FEATURE_COUNT], 1)
    overlap[:, KNOWN_FRACTION] = np.maximum(overlap[:, KNOWN_FRACTION] - lost_fraction, 0)
    overlap[:, DISTINCT_KNOWN_COUNT] -= lost_counts[:, 1]
    return overlap


def _tokenize_with_stems(texts: Ragged, version: int = TOKENIZER_VERSION) -> TokenizedDocuments:
    return tokenize(texts, 8, 60, stems=True, version=version)


def build_reference_vocabulary(
    texts: Ragged, group_ids: Array, seed: int
) -> tuple[Vocabulary, Array]:
    """Return a vocabulary of a sample of `texts`, and that sample's leave-one-out overlap."""
    rows = np.random.default_rng(seed).permutation(len(texts))
    row_count = np.searchsorted(np.cumsum(texts.lengths[rows]), _REFERENCE_BYTES)
    rows = rows[: max(row_count, _MIN_REFERENCE_DOCUMENTS)]
    slices = split_into_batches(lengths_to_offsets(texts.lengths[rows]), BATCH_BYTES)
    batches = list(parallel_map(lambda part: _tokenize_with_stems(texts.take(rows[part])), slices))
    min_count = get_min_count(len(rows))
    vocabulary = Vocabulary.from_batches(batches, min_count)
    counts, overlaps = [], []
    for tokens in batches:
        features, overlap = measure_overlap(vocabulary, tokens)
        counts.append(vocabulary.count_features(features))
        overlaps.append(overlap)
    sample = np.arange(min(len(rows), OVERLAP_SAMPLE_SIZE))
    all_counts = Ragged.concatenate(counts)
    lost_counts = count_lost_features(vocabulary, min_count, all_counts, group_ids[rows], sample)
    return vocabulary, compute_leave_one_out_overlap(np.concatenate(overlaps), lost_counts)


def compute_text_overlap(vocabulary: Vocabulary, texts: Ragged) -> Array:
    def measure_batch(rows: slice) -> Array:
        tokens = _tokenize_with_stems(texts.get_slice(rows), vocabulary.tokenizer_version)
        return measure_overlap(vocabulary, tokens)[1]

    batches = split_into_batches(texts.offsets, BATCH_BYTES)
    return np.concatenate(list(parallel_map(measure_batch, batches)))
