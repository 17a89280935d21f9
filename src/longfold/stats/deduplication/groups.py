"""Groups of duplicate and near-duplicate documents, which no split may separate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.ragged import Array, Ragged, group_equal_values
from longfold.stats.deduplication.shingle_index import MAX_RARE_DOCUMENT_FREQUENCY, find_matches
from longfold.stats.deduplication.sketch import Sketch
from longfold.system.jit import compile_inline, compile_kernel


@compile_inline
def _find_root(parents: Array, document: int) -> int:
    while parents[document] != document:
        parents[document] = parents[parents[document]]
        document = parents[document]
    return document


@compile_kernel
def _union_pairs(left: Array, right: Array, max_size: int, parents: Array, sizes: Array) -> None:
    """Merge each pair's sets unless that exceeds `max_size`, then point each parent at its root."""
    for index in range(len(left)):
        first, second = _find_root(parents, left[index]), _find_root(parents, right[index])
        if first != second and sizes[first] + sizes[second] <= max_size:
            parents[max(first, second)] = min(first, second)
            sizes[min(first, second)] = sizes[first] + sizes[second]
    for document in range(len(parents)):
        parents[document] = parents[parents[document]]


def _get_max_group_size(is_distinct: Array) -> int:
    """Text that more documents share is a template, which new documents will have too."""
    distinct_count = int(is_distinct.sum())
    return min(max(2 * MAX_RARE_DOCUMENT_FREQUENCY, distinct_count // 50), distinct_count // 5)


@dataclass(frozen=True, slots=True)
class DuplicateGroups:
    """The duplicates in a corpus. Its memory use is linear in the corpus's size."""

    duplicate_ids: Array  # equal for duplicates, near-duplicates and texts that quote each other
    strict_duplicate_ids: Array  # likewise without quotations; these should share their label
    sketch: Sketch
    unique_shingle_counts: Array  # sampled shingles that no document with other tokens has
    _is_distinct: Array  # whether each document is the first with its fingerprint

    @classmethod
    def from_texts(cls, texts: Ragged) -> Self:
        sketch = Sketch.from_texts(texts)
        first_indices, inverse = group_equal_values(sketch.fingerprints)
        parents = first_indices[inverse]
        sizes = np.ones(len(sketch), np.int64)
        is_distinct = parents == np.arange(len(sketch))
        max_size = _get_max_group_size(is_distinct)
        matches = find_matches(sketch, is_distinct, sketch, 2, max_size)

        def merge_matches(mask: Array) -> Array:
            _union_pairs(matches.queries[mask], matches.documents[mask], max_size, parents, sizes)
            return np.asarray(sketch.fingerprints[parents])

        # Strict matches go first, so that quotations cannot fill the groups.
        strict_ids = merge_matches(matches.is_strict)
        unique_counts = sketch.shingles.lengths - matches.shared_counts
        return cls(
            merge_matches(~matches.is_strict), strict_ids, sketch, unique_counts, is_distinct
        )

    @property
    def duplicate_count(self) -> int:
        """The number of nonempty documents that repeat or quote an earlier one."""
        is_repeat = (self.duplicate_ids != self.sketch.fingerprints) | ~self._is_distinct
        return int((is_repeat & (self.sketch.fingerprints != 0)).sum())

    def contains_duplicates_of(self, texts: Ragged) -> Array:
        """Return for each of `texts` whether the corpus has a duplicate or near-duplicate."""
        queries = Sketch.from_texts(texts)
        max_size = _get_max_group_size(self._is_distinct)
        has_duplicate = np.isin(queries.fingerprints, self.sketch.fingerprints)
        matches = find_matches(self.sketch, self._is_distinct, queries, 1, max_size)
        has_duplicate[matches.queries] = True
        return has_duplicate


def find_duplicate_ids(texts: Ragged) -> Array:
    """Return an id for each document that its duplicates and near-duplicates share."""
    return DuplicateGroups.from_texts(texts).duplicate_ids
