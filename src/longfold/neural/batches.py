"""Tokenized training examples, and their division into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np

from longfold.ragged import Array
from longfold.text.tokenizer import TokenizedDocuments


@dataclass(frozen=True)
class TokenizedExamples:
    """Documents that each have at least one segment."""

    tokens: TokenizedDocuments
    targets: Array  # [documents, classes]: booleans, or a teacher's probabilities
    weights: Array | None = None  # [documents]; None for equal weights

    @classmethod
    def from_nonempty(
        cls, tokens: TokenizedDocuments, targets: Array, weights: Array | None = None
    ) -> Self:
        """Drop the documents that have no segments."""
        return cls(tokens, targets, weights).take(np.flatnonzero(np.diff(tokens.documents)))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def token_counts(self) -> Array:
        """The number of tokens that each document adds to a training batch."""
        return self.tokens.by_document.lengths

    def take(self, indices: Array) -> Self:
        return replace(
            self,
            tokens=self.tokens.take(indices),
            targets=self.targets[indices],
            weights=None if self.weights is None else self.weights[indices],
        )

    def make_training_batch(self, indices: Array, step: int) -> Self:
        """Return the documents at `indices`. A subclass may sample from them, seeded by `step`."""
        return self.take(indices)


def make_token_batches(
    indices: Array, token_counts: Array, max_documents: int, max_tokens: int
) -> list[Array]:
    """Split `indices`, in order, under both limits. A document over `max_tokens` goes alone."""
    starts, batch_tokens = [0], 0
    for position, token_count in enumerate(token_counts[indices].tolist()):
        is_full = batch_tokens + token_count > max_tokens or position - starts[-1] == max_documents
        if batch_tokens and is_full:
            starts.append(position)
            batch_tokens = 0
        batch_tokens += token_count
    return np.split(indices, starts[1:])


def generate_epochs(
    token_counts: Array, max_documents: int, max_tokens: int, seed: int, sorted_batches: int
) -> Iterator[list[Array]]:
    """Yield each epoch's shuffled batches, without end.

    Documents are sorted by length within groups of `sorted_batches` batches, which saves padding
    in recurrent and Transformer reducers. With 0, batches are uniform random samples.
    """
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        groups = [rng.permutation(len(token_counts))]
        if group_size := sorted_batches * max_documents:
            groups = np.split(groups[0], range(group_size, len(token_counts), group_size))
            groups = [group[np.argsort(token_counts[group], kind="stable")] for group in groups]
        batches = [
            batch
            for group in groups
            for batch in make_token_batches(group, token_counts, max_documents, max_tokens)
        ]
        yield [batches[index] for index in rng.permutation(len(batches))]
