"""The network of `finetune`, for training. `engines.passage_attention` describes and runs it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from longfold.neural.batches import TokenizedExamples
from longfold.neural.encoder import TorchEncoder
from longfold.neural.network import DocumentNetwork, NetworkOutput
from longfold.neural.sequences import Sequences
from longfold.ragged import Array, Ragged, lengths_to_offsets
from longfold.text.tokenizer import TokenizedDocuments

UNSUPERVISED = -1  # a passage target that adds no loss
_SPAN_LOSS_WEIGHT = 5.0  # With far less, the document loss decides the relevance, and ranks badly.
_RELEVANCE_PRIOR_LOGIT = -4.0  # Few passages are marked.


@dataclass(frozen=True, kw_only=True)
class PassageExamples(TokenizedExamples):
    """Each token is a row: its id, and its passage's index in the document (-1 if special).

    A training batch has at most `max_windows` of a document's windows: those that hold a marked
    passage, then the first, then random ones.
    """

    passage_targets: Ragged  # each document's `[passages, classes]`; no columns without spans
    max_windows: int
    seed: int

    @property
    def token_counts(self) -> Array:
        max_tokens = self.max_windows * self.tokens.segments.lengths.max(initial=0)
        return np.asarray(np.minimum(super().token_counts, max_tokens))

    def get_token_ids(self) -> Ragged:
        """Return the windows as the encoder takes them, without the passage indices."""
        windows = self.tokens.segments
        return Ragged(windows.data[:, 0].copy(), windows.offsets)

    def take(self, indices: Array) -> Self:
        return replace(super().take(indices), passage_targets=self.passage_targets.take(indices))

    def get_passage_ids(self) -> Array:
        """Return each token's row in `passage_targets.data`, or -1 for a special token."""
        indices = self.tokens.segments.data[:, 1]
        starts = np.repeat(self.passage_targets.offsets[:-1], self.tokens.by_document.lengths)
        return np.where(indices < 0, -1, starts + indices)

    def make_training_batch(self, indices: Array, step: int) -> Self:
        batch = self.take(indices)
        windows, window_counts = batch.tokens.segments, np.diff(batch.tokens.documents)
        if window_counts.max() <= self.max_windows:
            return batch
        is_marked_passage = np.append((batch.passage_targets.data > 0).any(axis=1), False)
        is_marked_token = is_marked_passage[batch.get_passage_ids()]
        priorities = np.random.default_rng([self.seed, step]).random(len(windows))
        priorities[batch.tokens.documents[:-1]] += 1
        priorities += 2 * np.logical_or.reduceat(is_marked_token, windows.offsets[:-1])
        selected = [
            start + np.sort(np.argsort(-priorities[start : start + count])[: self.max_windows])
            for start, count in zip(batch.tokens.documents, window_counts, strict=False)
        ]
        offsets = lengths_to_offsets(np.minimum(window_counts, self.max_windows))
        return replace(
            batch, tokens=TokenizedDocuments(windows.take(np.concatenate(selected)), offsets)
        )


class PassageNetwork(DocumentNetwork):
    def __init__(
        self, encoder: TorchEncoder, prior_logits: Array, has_spans: bool, max_tokens: int
    ) -> None:
        super().__init__(encoder, max_tokens)
        self._has_spans = has_spans
        # From zeros, attention starts uniform, and no noise reaches the encoder in the first steps.
        shape = encoder.width, len(prior_logits)
        self.attention_weights = nn.Parameter(torch.zeros(shape))
        self.attention_bias = nn.Parameter(torch.full(shape[1:], _RELEVANCE_PRIOR_LOGIT))
        self.value_weights = nn.Parameter(torch.zeros(shape))
        self.document_bias = nn.Parameter(torch.tensor(prior_logits, dtype=torch.float32))

    def get_value_weights(self) -> Tensor:
        """With spans, a passage's relevance also counts towards the document's logit."""
        return self.value_weights + self.attention_weights * self._has_spans

    def _pool_passages(self, batch: PassageExamples) -> tuple[Sequences, Array, Array]:
        """Return the vector, row in `passage_targets` and token count of each passage read."""
        states = self.encode_segments(batch.get_token_ids()).float()
        # Group 0 collects the special tokens, and is dropped.
        rows, group_ids = np.unique(np.append(batch.get_passage_ids(), -1), return_inverse=True)
        document_bounds = np.searchsorted(rows[1:], batch.passage_targets.offsets)
        documents = Sequences(states, np.diff(document_bounds))
        sums = states.new_zeros(len(rows), states.shape[1])
        sums = sums.index_add(0, documents.to_tensor(group_ids[:-1]), states)[1:]
        vectors = nn.functional.layer_norm(sums, sums.shape[1:])
        return documents.like(vectors), rows[1:], np.bincount(group_ids)[1:]

    def forward(self, batch: PassageExamples) -> NetworkOutput:  # type: ignore[override]
        passages, rows, token_counts = self._pool_passages(batch)
        with torch.autocast(passages.data.device.type, enabled=False):
            relevance = passages.data @ self.attention_weights + self.attention_bias
            values = passages.data @ self.get_value_weights()
        log_counts = passages.to_tensor(np.log(token_counts, dtype=np.float32)[:, None])
        logits = (
            passages.like(values).pool_by_attention(relevance + log_counts) + self.document_bias
        )
        if not self._has_spans:
            return NetworkOutput(logits)
        targets = passages.to_tensor(batch.passage_targets.data[rows]).float()
        losses = nn.functional.binary_cross_entropy_with_logits(
            relevance, targets, weight=(targets != UNSUPERVISED).float(), reduction="none"
        )
        return NetworkOutput(
            logits, _SPAN_LOSS_WEIGHT * passages.like(losses).pool("sum").sum(dim=1)
        )
