"""A bounded sample of the unlabelled documents, so that cost does not grow with their number."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.ragged import Array, Ragged
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.system import spill
from longfold.tasks.examples import RawExamples
from longfold.tasks.splits import get_first_indices
from longfold.training.semi_supervised.lsa import LsaEmbeddings, LsaModel

MIN_UNLABELLED_DOCUMENTS = 50
_MIN_SAMPLE_SIZE = 500
_MAX_SAMPLE_SIZE = 20_000
_MAX_BYTES = 100_000_000
_BYTES_PER_BUDGET_SECOND = 2_400_000  # This leaves most of a budget for other work.


def _sample_indices(texts: Ragged, seed: int, budget: float | None) -> Array:
    max_bytes = _MAX_BYTES if budget is None else min(_MAX_BYTES, budget * _BYTES_PER_BUDGET_SECOND)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(texts.lengths))
    count = np.searchsorted(np.cumsum(texts.lengths[shuffled]), max_bytes)
    return shuffled[: np.clip(count, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)]


@dataclass(frozen=True, slots=True)
class UnlabelledSample:
    """Unlabelled documents in random order, without empty ones and strict duplicates."""

    texts: Ragged
    indices: Array  # into `RawExamples.unlabelled`
    duplicate_ids: Array  # shared by documents that quote each other
    labelled_duplicate_ids: Array  # the same ids, for the labelled documents

    @classmethod
    def from_examples(cls, examples: RawExamples, seed: int, budget: float | None = None) -> Self:
        """`budget` is the time in seconds for each model that will be fitted to the sample."""
        assert examples.unlabelled is not None
        indices = _sample_indices(examples.unlabelled.texts, seed, budget)
        texts = spill.take(examples.unlabelled.texts, indices)
        label_count = len(examples.texts)
        duplicates = DuplicateGroups.from_texts(spill.concatenate([examples.texts, texts]))
        distinct = get_first_indices(duplicates.strict_duplicate_ids)
        has_tokens = duplicates.sketch.fingerprints[distinct] != 0
        labelled_ids, unlabelled_ids = np.split(duplicates.duplicate_ids, [label_count])
        sample = cls(texts, indices, unlabelled_ids, labelled_ids)
        return sample.take(distinct[(distinct >= label_count) & has_tokens] - label_count)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Array) -> Self:
        texts = spill.take(self.texts, indices)
        duplicate_ids = self.duplicate_ids[indices]
        return type(self)(texts, self.indices[indices], duplicate_ids, self.labelled_duplicate_ids)

    def concatenate_weights(
        self, examples: RawExamples, labelled_rows: Array, sample_rows: Array
    ) -> Array | None:
        """Return the weights of these labelled documents, followed by those of sampled ones."""
        unlabelled_weights = examples.unlabelled.weights if examples.unlabelled else None
        if examples.weights is None or unlabelled_weights is None:
            return None
        sampled_weights = unlabelled_weights[self.indices[sample_rows]]
        return np.concatenate([examples.weights[labelled_rows], sampled_weights])

    def fit_lsa(self, labelled_texts: Ragged, seed: int) -> "EmbeddedSample":
        """Fit on both sets, because texts that are projected afterwards have another scale."""
        lsa, embeddings = LsaModel.fit(spill.concatenate([self.texts, labelled_texts]), seed)
        unlabelled, labelled = np.split(np.arange(len(embeddings)), [len(self)])
        return EmbeddedSample(self, lsa, embeddings.take(unlabelled), embeddings.take(labelled))


@dataclass(frozen=True, slots=True)
class EmbeddedSample:
    """A sample and the labelled documents, in one LSA space."""

    sample: UnlabelledSample
    lsa: LsaModel
    unlabelled: LsaEmbeddings
    labelled: LsaEmbeddings
