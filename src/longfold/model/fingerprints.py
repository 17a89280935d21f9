"""Hashes of training texts, which show when a model is evaluated on its own training data.

Anyone who has the model can check a guessed text against a hash. So only texts with much content of
their own are hashed: not short ones, and not templates that differ in a name or a code. One more
hash covers the whole corpus, and so recognizes a training file of short texts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_hexdigest

from longfold.ragged import Array, Ragged, group_equal_values
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.stats.deduplication.sketch import Sketch, sort_unique
from longfold.text.characters import TOKENIZER_VERSION
from longfold.text.columns import compute_fingerprints

_MAX_FINGERPRINTS = 1 << 16  # A larger corpus is sampled by keeping its lowest hashes.
_MIN_UNIQUE_SHINGLES = 25  # The first is about 30 words.
_MIN_UNIQUE_FRACTION = 0.25


def _find_unguessable(groups: DuplicateGroups) -> Array:
    """Return a mask of the documents with enough shingles that no other has."""
    counts, sketch = groups.unique_shingle_counts, groups.sketch
    is_long = counts >= _MIN_UNIQUE_SHINGLES * sketch.rates
    return np.asarray(is_long & (counts >= _MIN_UNIQUE_FRACTION * sketch.shingles.lengths))


def _hash_corpus(fingerprints: Array) -> str:
    return xxh3_64_hexdigest(sort_unique(fingerprints[fingerprints != 0]).data)


@dataclass(frozen=True, slots=True)
class TrainingFingerprints:
    fingerprints: Array
    sampling_rate: float
    corpus_hash: str | None
    unit: str = "tokens"  # what is hashed: "tokens" or "bytes"
    tokenizer_version: int = TOKENIZER_VERSION

    @classmethod
    def from_duplicate_groups(cls, groups: DuplicateGroups) -> Self:
        fingerprints = groups.sketch.fingerprints
        rows, _ = group_equal_values(fingerprints)
        sample = rows[:_MAX_FINGERPRINTS]
        unguessable = fingerprints[sample[_find_unguessable(groups)[sample]]]
        return cls(unguessable, len(sample) / len(rows), _hash_corpus(fingerprints))

    @classmethod
    def from_state_dict(cls, config: dict[str, Any], arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["training_fingerprints"], **config)

    def to_config(self) -> dict[str, Any]:
        keys = "sampling_rate", "corpus_hash", "unit", "tokenizer_version"
        return {key: getattr(self, key) for key in keys}

    def state_dict(self) -> dict[str, Array]:
        return {"training_fingerprints": self.fingerprints}

    def count_training_overlap(self, texts: Ragged) -> int:
        """Return how many of `texts` are known training texts: an estimate, if sampled."""
        if self.unit == "bytes":
            fingerprints = compute_fingerprints(texts)
        else:
            fingerprints = Sketch.from_texts(texts, self.tokenizer_version).fingerprints
        fingerprints = fingerprints[fingerprints != 0]
        if _hash_corpus(fingerprints) == self.corpus_hash:
            return len(fingerprints)
        match_count = int(np.isin(fingerprints, self.fingerprints).sum())
        return min(round(match_count / self.sampling_rate), len(fingerprints))
