"""The ONNX Runtime backend of a pretrained encoder.

An int8 encoder is saved as its graph, so that it predicts exactly as in training. A float32 one is
saved as its weights, which PyTorch can also load.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from longfold.encoders.onnx.checkpoint import WORD_EMBEDDINGS
from longfold.encoders.onnx.runtime import EncoderGraph
from longfold.encoders.weights import EncoderWeights
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.text.columns import as_texts

_MIN_INT8_WIDTH = 128  # In a narrower encoder, quantizing activations costs what int8 saves.
_MIN_INT8_COSINE = 0.98
_MAX_TOKEN_VECTORS = 1 << 15  # in memory at once
_SAMPLE_TEXT = (
    "The parcel came on Tuesday, two days late, and the lid was cracked. When I rang, they "
    "apologised and offered to send another; I would rather have had my $40 back. The committee "
    "met again in March to hear the evidence. Of the 112 patients in the trial, nine had a fever, "
    "and none needed surgery. Would I watch it again? Yes, if only for the music."
)


def build_encoder_graph(weights: EncoderWeights, int8: bool) -> EncoderGraph:
    from longfold.encoders.onnx.graph_builder import build_graph  # Importing `onnx` is slow.

    return EncoderGraph(build_graph(weights, int8), is_transformer=True)


def is_int8_suitable(weights: EncoderWeights, tokenizer: WindowTokenizer) -> bool:
    """Return whether the encoder is wide enough for int8, and keeps its vectors under it."""
    embeddings = weights.weights[WORD_EMBEDDINGS]
    if embeddings.shape[1] < _MIN_INT8_WIDTH:
        return False
    ids = tokenizer.tokenize(as_texts([_SAMPLE_TEXT])).segments[0]
    # The embeddings may be most of the model, and the sample needs only its own rows.
    pruned = replace(weights, weights=weights.weights | {WORD_EMBEDDINGS: embeddings[ids]})
    window = Ragged(np.arange(len(ids), dtype=np.int32), np.array([0, len(ids)]))
    exact, quantized = (build_encoder_graph(pruned, int8)(window) for int8 in (False, True))
    cosine = np.vdot(exact, quantized) / np.linalg.norm(exact) / np.linalg.norm(quantized)
    return bool(cosine >= _MIN_INT8_COSINE)


@dataclass(frozen=True)
class OnnxBackend:
    graph: EncoderGraph
    weights: EncoderWeights | None = None  # None if the graph is int8 or exported

    @classmethod
    def from_weights(cls, weights: EncoderWeights, int8: bool) -> Self:
        return cls(build_encoder_graph(weights, int8), None if int8 else weights)

    @property
    def width(self) -> int:
        return self.graph.width

    def __call__(self, windows: Ragged) -> Array:
        return self.graph(windows)

    def sum_token_vectors(self, windows: Ragged, group_ids: Array, group_count: int) -> Array:
        sums = np.zeros((group_count, self.width), np.float32)
        if not len(windows):
            return sums
        for rows in split_into_batches(windows.offsets, _MAX_TOKEN_VECTORS):
            ids = group_ids[windows.offsets[rows.start] : windows.offsets[rows.stop]]
            run_starts = np.flatnonzero(np.diff(ids, prepend=-1))
            run_sums = np.add.reduceat(self.graph(windows.get_slice(rows)), run_starts)
            np.add.at(sums, ids[run_starts], run_sums)
        return sums

    def state_dict(self) -> dict[str, Array]:
        return (self.weights or self.graph).state_dict()

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        graph = build_encoder_graph(self.weights, int8) if int8 and self.weights else self.graph
        return graph.state_dict()
