"""Running encoder and aggregator graphs on ONNX Runtime.

A graph's input is `[sequences, length, ...]` with no padding and no mask, so sequences are batched
by equal length.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array, Ragged
from longfold.system.progress import track_progress
from longfold.system.threads import parallel_map

_MAX_BATCH_ITEMS = 1 << 13


def is_onnx_runtime_installed() -> bool:
    return find_spec("onnxruntime") is not None


def require_onnx_runtime(subject: str) -> None:
    """Raise `InputError` if ONNX Runtime, which `subject` needs, is not installed."""
    if not is_onnx_runtime_installed():
        raise InputError(
            f"{subject} needs ONNX Runtime, which is not installed (it has no build for Python "
            "3.15). Either use Python 3.14 and pip install onnxruntime, or use PyTorch: "
            "pip install 'longfold[neural]', which runs any model that is not int8 or exported."
        )


@dataclass(frozen=True)
class Graph:
    """A serialized ONNX model. Its session has no thread pool, so it survives a fork.

    A transformer gets one sequence per call. That is fastest, and dynamic int8 takes its scale
    from the whole input, so scores would otherwise depend on the batch.
    """

    definition: Array
    is_transformer: bool = False

    def __post_init__(self) -> None:
        require_onnx_runtime("An int8 or exported model")

    @cached_property
    def _session(self) -> Any:
        import onnxruntime  # A cascade may never escalate.

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Errors are raised, so they need not be logged too.
        return onnxruntime.InferenceSession(
            self.definition.tobytes(), options, providers=["CPUExecutionProvider"]
        )

    def _make_batches(self, lengths: Array) -> list[Array]:
        """Return batches of indices, longest first so that the threads finish together."""
        order = np.argsort(-lengths, kind="stable")
        batches = []
        for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            size = 1 if self.is_transformer else max(_MAX_BATCH_ITEMS // lengths[group[0]], 1)
            batches += np.split(group, range(size, len(group), size))
        return batches

    def run(self, sequences: Ragged) -> list[Array]:
        """Return each output, with a row per sequence, or per item if the output has rank 3."""
        session = self._session
        lengths = sequences.lengths
        outputs = [
            np.empty((len(sequences.data if len(shape) == 3 else lengths), shape[-1]), np.float32)
            for shape in (output.shape for output in session.get_outputs())
        ]
        if not len(lengths):
            return outputs

        def run_batch(rows: Array) -> int:
            items = sequences.offsets[rows, None] + np.arange(lengths[rows[0]])
            results = session.run(None, {"sequences": sequences.data.take(items, axis=0)})
            for output, result in zip(outputs, results, strict=True):
                output[items if result.ndim == 3 else rows] = result
            return int(items.size)

        batches = self._make_batches(lengths)
        if self.is_transformer:
            with track_progress("Encoding", len(sequences.data)) as advance:
                for token_count in parallel_map(run_batch, batches):
                    advance(token_count)
        else:
            map_batches = parallel_map if len(sequences.data) > _MAX_BATCH_ITEMS else map
            list(map_batches(run_batch, batches))
        return outputs


class EncoderGraph(Graph):
    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array]) -> Self:
        return cls(arrays["onnx.encoder"], bool(arrays["onnx.is_transformer"][0]))

    def state_dict(self) -> dict[str, Array]:
        is_transformer = np.array([self.is_transformer])
        return {"onnx.encoder": self.definition, "onnx.is_transformer": is_transformer}

    @property
    def width(self) -> int:
        return int(self._session.get_outputs()[0].shape[-1])

    def __call__(self, segments: Ragged) -> Array:
        return self.run(segments)[0]


class AggregatorGraph(Graph):
    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array]) -> Self:
        return cls(arrays["onnx.aggregator"])

    def state_dict(self) -> dict[str, Array]:
        return {"onnx.aggregator": self.definition}

    def __call__(self, documents: Ragged) -> tuple[Array, Array]:
        vectors, logits = self.run(documents)
        return vectors, logits
