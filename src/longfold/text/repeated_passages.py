"""The passages that recur in a corpus, such as disclaimers and standard clauses."""

import numpy as np

from longfold.ragged import Array, Ragged, group_equal_values, lengths_to_offsets
from longfold.text.columns import compute_fingerprints
from longfold.text.passages import Passages, split_passages


def _find_repeats(passages: Passages, group_ids: Array) -> Array:
    """Return a mask of the passages whose first occurrence is in another group of documents."""
    groups = group_ids[passages.document_indices]
    first_indices, inverse = group_equal_values(compute_fingerprints(passages.texts))
    return np.asarray(groups[first_indices][inverse] != groups)


def measure_repeated_fraction(texts: Ragged) -> float:
    """Return the fraction of the bytes that are in passages of an earlier document."""
    passages = split_passages(texts)
    byte_count = passages.texts.lengths @ _find_repeats(passages, np.arange(len(texts)))
    return float(byte_count / max(len(texts.data), 1))


def remove_repeated_passages(texts: Ragged, group_ids: Array) -> Ragged:
    """Return `texts` with each passage only in the first group that has it."""
    passages = split_passages(texts)
    is_kept, lengths = ~_find_repeats(passages, group_ids), passages.texts.lengths
    data = passages.texts.data[np.repeat(is_kept, lengths)]
    return Ragged(data, lengths_to_offsets(lengths * is_kept)[passages.offsets])
