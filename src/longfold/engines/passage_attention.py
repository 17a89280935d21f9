"""Inference for the network of `finetune`, on either encoder backend.

The encoder reads windows. A passage's vector `h` is the layer-normalized mean of its `n` tokens'
vectors. For each class:

    relevance    = h @ attention_weights + attention_bias
    contribution = softmax(relevance + log n) * (h @ value_weights)   # softmax over the document
    logit        = document_bias + sum of the contributions

So a passage's contribution is its exact share of the logit. Spans supervise `relevance`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import numpy as np

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.encoders.segment_encoder import insert_zero_rows, tokenize_in_batches
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.engines.backends import restore_encoder
from longfold.engines.protocols import Attributions, Scores
from longfold.ragged import Array, Ragged
from longfold.settings.parts import EncoderSettings
from longfold.text.passages import Passages, split_passages
from longfold.text.tokenizer import TokenizedDocuments

_LAYER_NORM_EPSILON = 1e-5


@dataclass(frozen=True, slots=True)
class TokenizedPassages:
    passages: Passages
    windows: TokenizedDocuments
    passage_ids: Array  # each window token's index in `passages`, or -1 for a special token


def tokenize_passages(tokenizer: WindowTokenizer, texts: Ragged) -> TokenizedPassages:
    """Assign each token to the passage of its last character, or else to the one before it."""
    passages = split_passages(texts)
    windows, token_spans = tokenizer.tokenize_batch_with_offsets(texts)
    token_documents = np.repeat(np.arange(len(texts)), windows.by_document.lengths)
    # Adding each document's byte offset makes character offsets increase across the batch.
    passage_starts = passages.spans[:, 0] + texts.offsets[passages.document_indices]
    token_ends = token_spans[:, 1] + texts.offsets[token_documents]
    first_passages = passages.offsets[token_documents]
    passage_ids = np.maximum(np.searchsorted(passage_starts, token_ends) - 1, first_passages)
    is_text = (token_spans[:, 1] >= 0) & (passage_ids < passages.offsets[token_documents + 1])
    return TokenizedPassages(passages, windows, np.where(is_text, passage_ids, -1))


@dataclass(frozen=True, slots=True)
class PassageVectors:
    passages: Passages
    vectors: Array  # [passages, width]
    token_counts: Array  # [passages]; 0 if the tokenizer drops all of a passage's characters

    def reduce_by_document(self, ufunc: np.ufunc, rows: Array) -> Array:
        """Reduce `[passages, n]` to `[documents, n]`. A document with no passages gets zeros."""
        has_passages = np.diff(self.passages.offsets) > 0
        reduced = ufunc.reduceat(rows, self.passages.offsets[:-1][has_passages])
        return insert_zero_rows(reduced, ~has_passages)


@dataclass(frozen=True, slots=True)
class PassageHead:
    attention_weights: Array  # [width, classes]
    attention_bias: Array  # [classes]
    value_weights: Array  # [width, classes]
    document_bias: Array  # [classes]
    has_spans: Array  # [1]: whether spans supervised the relevance

    def compute_relevance(self, batch: PassageVectors) -> Array:
        return np.asarray(batch.vectors @ self.attention_weights + self.attention_bias)

    def compute_contributions(self, batch: PassageVectors) -> Array:
        """Return `[passages, classes]`: what each passage adds to its document's logits."""
        relevance, documents = self.compute_relevance(batch), batch.passages.document_indices
        maxima = batch.reduce_by_document(np.maximum, relevance)
        weights = np.exp(relevance - maxima[documents]) * batch.token_counts[:, None]
        totals = batch.reduce_by_document(np.add, weights).clip(1e-30)
        return np.asarray(weights / totals[documents] * (batch.vectors @ self.value_weights))

    def state_dict(self) -> dict[str, Array]:
        return {f"head.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array]) -> Self:
        return cls(*(arrays[f"head.{field.name}"] for field in fields(cls)))


@dataclass(frozen=True)
class PassageAttentionEngine:
    encoder: PretrainedEncoder  # with one vector for each token
    head: PassageHead

    @classmethod
    def from_state_dict(
        cls, settings: EncoderSettings, arrays: dict[str, Array], device: str | None
    ) -> Self:
        encoder = restore_encoder(settings, arrays, device)
        return cls(encoder, PassageHead.from_state_dict(arrays))

    def state_dict(self) -> dict[str, Array]:
        return self.encoder.state_dict() | self.head.state_dict()

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        return self.encoder.export_state_dict(int8) | self.head.state_dict()

    def _encode_passages(self, texts: Ragged) -> Iterator[PassageVectors]:
        for batch in tokenize_in_batches(texts, partial(tokenize_passages, self.encoder.tokenizer)):
            # Group 0 collects the special tokens, and is dropped.
            group_ids, group_count = batch.passage_ids + 1, len(batch.passages) + 1
            backend, windows = self.encoder.backend, batch.windows.segments
            sums = backend.sum_token_vectors(windows, group_ids, group_count)[1:]
            sums -= sums.mean(axis=1, keepdims=True)
            vectors = sums / np.sqrt(sums.var(axis=1, keepdims=True) + _LAYER_NORM_EPSILON)
            token_counts = np.bincount(group_ids, minlength=group_count)[1:]
            yield PassageVectors(batch.passages, vectors, token_counts.astype(np.float32))

    def score(self, texts: Ragged) -> Scores:
        parts = []
        for batch in self._encode_passages(texts):
            sums = batch.reduce_by_document(np.add, self.head.compute_contributions(batch))
            is_empty = batch.reduce_by_document(np.add, batch.token_counts[:, None])[:, 0] == 0
            parts.append(Scores((sums + self.head.document_bias) * ~is_empty[:, None], is_empty))
        return Scores.concatenate(parts)

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        (batch,) = self._encode_passages(text)
        spans, weights = (
            batch.passages.spans,
            self.head.compute_contributions(batch) @ logit_weights,
        )
        return Attributions(spans, weights, spans[:0], weights[:0])

    def score_passages(self, passages: Passages) -> Array:
        """Return the relevance if spans supervised it, and otherwise the contributions."""
        compute = (
            self.head.compute_relevance if self.head.has_spans else self.head.compute_contributions
        )
        return np.concatenate(
            [compute(batch) for batch in self._encode_passages(passages.documents)]
        )

    @property
    def embedder(self) -> Self:
        return self

    def embed(self, texts: Ragged) -> Array:
        """Return the mean of each text's passage vectors, weighted by token count."""
        parts = []
        for batch in self._encode_passages(texts):
            counts = batch.token_counts[:, None]
            sums = batch.reduce_by_document(np.add, batch.vectors * counts)
            parts.append(sums / batch.reduce_by_document(np.add, counts).clip(1))
        return np.concatenate(parts)

    def embed_segments(self, text: Ragged) -> tuple[Array, Array]:
        (batch,) = self._encode_passages(text)
        return batch.passages.spans, batch.vectors
