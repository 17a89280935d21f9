"""A frozen pretrained encoder, on whichever backend `engines.backends` selected."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Literal, Protocol, Self

import numpy as np

from longfold.encoders.segment_encoder import SegmentEncoder, insert_zero_rows
from longfold.encoders.weights import to_json_array
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.errors import InputError
from longfold.ragged import Array, Ragged

type BackendName = Literal["onnx", "torch"]


class EncoderBackend(Protocol):
    """Runs a transformer on ONNX Runtime or PyTorch."""

    @property
    def width(self) -> int:
        """The size of an output vector."""

    def __call__(self, windows: Ragged, /) -> Array:
        """Return float32 `[windows, width]`, or `[tokens, width]` if the pooling is `tokens`."""

    def sum_token_vectors(self, windows: Ragged, group_ids: Array, group_count: int) -> Array:
        """With `tokens` pooling, return `[group_count, width]`, given each token's group."""

    def state_dict(self) -> dict[str, Array]:
        """Return the `EncoderWeights`, or the ONNX graph if that is all there is."""

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        """Return the state dict of an `EncoderGraph`."""


@dataclass(frozen=True, slots=True)
class EncoderRuntime:
    """How an encoder runs. It is saved with the model."""

    backend: BackendName
    precision: str  # `int8`, `float32` or `bfloat16`
    digest: str  # of the weights, for cache keys; empty if vectors are never cached
    is_exported: bool = False
    weight_by_length: bool = True  # whether `embed` weights windows by their token counts

    @property
    def is_graph(self) -> bool:
        """Whether it is saved as an ONNX graph. If not, loading selects the backend again."""
        return self.precision == "int8" or self.is_exported

    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array]) -> Self:
        return cls(**json.loads(arrays["encoder_runtime"].tobytes()))

    def state_dict(self) -> dict[str, Array]:
        return {"encoder_runtime": to_json_array(asdict(self))}


def make_already_exported_error() -> InputError:
    return InputError("This model is already exported. Export its source model instead.")


@dataclass(frozen=True)
class PretrainedEncoder(SegmentEncoder):
    """`encode` is `backend`, or a cache around it."""

    tokenizer: WindowTokenizer
    backend: EncoderBackend
    runtime: EncoderRuntime

    def embed(self, texts: Ragged) -> Array:
        """Return `[texts, width]`: the mean of each text's window vectors, or zeros if empty."""
        parts = []
        for vectors, lengths, is_empty in self._encode_batches(texts):
            weights = lengths if self.runtime.weight_by_length else np.ones_like(lengths)
            weights = weights[:, None].astype(np.float32)
            starts = vectors.offsets[:-1]
            sums = np.add.reduceat(vectors.data * weights, starts)
            parts.append(insert_zero_rows(sums / np.add.reduceat(weights, starts), is_empty))
        return np.concatenate(parts)

    def state_dict(self) -> dict[str, Array]:
        return self.tokenizer.state_dict() | self.runtime.state_dict() | self.backend.state_dict()

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        if self.runtime.is_exported:
            raise make_already_exported_error()
        precision = "int8" if int8 or self.runtime.precision == "int8" else "float32"
        runtime = replace(
            self.runtime, backend="onnx", precision=precision, digest="", is_exported=True
        )
        graph = self.backend.export_state_dict(int8)
        return self.tokenizer.state_dict() | runtime.state_dict() | graph
