"""Networks over whole documents: a segment encoder, followed by a document classifier."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from longfold.neural.batches import TokenizedExamples
from longfold.neural.sequences import Sequences
from longfold.ragged import Array, Ragged, split_into_batches

_KEY_PREFIX = "network."


class NetworkOutput(NamedTuple):
    logits: Tensor  # [documents, classes]
    auxiliary_losses: Tensor | None = None  # [documents], added to the classification loss


class DocumentNetwork(nn.Module):
    """What `Trainer` trains. `max_tokens` bounds the tokens whose activations are kept at once."""

    def __init__(self, encoder: nn.Module, max_tokens: int) -> None:
        super().__init__()
        self.encoder, self.max_tokens = encoder, max_tokens

    def forward(self, batch: TokenizedExamples) -> NetworkOutput:
        raise NotImplementedError

    def encode_segments(self, segments: Ragged) -> Tensor:
        """Run the encoder. Past `max_tokens`, activations are recomputed in the backward pass."""
        sequences = Sequences.from_ragged(segments, next(self.parameters()).device)
        if len(segments.data) <= self.max_tokens:
            vectors: Tensor = self.encoder(sequences)
            return vectors
        parts = map(sequences.get_slice, split_into_batches(segments.offsets, self.max_tokens))
        return torch.cat([self._encode_with_checkpointing(part) for part in parts])

    def _encode_with_checkpointing(self, part: Sequences) -> Tensor:
        # `checkpoint` infers the device from its tensor arguments, so `part.data` is passed.
        vectors: Tensor = checkpoint(
            lambda data: self.encoder(part.like(data)), part.data, use_reentrant=False
        )
        return vectors


class HierarchicalNetwork(DocumentNetwork):
    """`encoder` and `aggregator` each map `Sequences` to one row for each sequence."""

    def __init__(
        self, encoder: nn.Module, aggregator: nn.Module, classifier: nn.Module, max_tokens: int
    ) -> None:
        super().__init__(encoder, max_tokens)
        self.aggregator, self.classifier = aggregator, classifier

    def forward(self, batch: TokenizedExamples) -> NetworkOutput:
        segment_vectors = self.encode_segments(batch.tokens.segments)
        documents = Sequences(segment_vectors, np.diff(batch.tokens.documents))
        return NetworkOutput(self.classifier(self.aggregator(documents)))


def module_to_arrays(module: nn.Module) -> dict[str, Array]:
    return {_KEY_PREFIX + name: value.cpu().numpy() for name, value in module.state_dict().items()}


def load_module_arrays(module: nn.Module, arrays: dict[str, Array]) -> None:
    # Scalars are saved with one dimension, so each array is reshaped.
    module.load_state_dict(
        {
            name: torch.from_numpy(arrays[_KEY_PREFIX + name]).reshape(value.shape)
            for name, value in module.state_dict().items()
        }
    )
