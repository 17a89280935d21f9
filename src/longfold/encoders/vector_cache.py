"""A disk cache around an encoder, so that aggregators, seeds and reruns share window vectors."""

from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128_digest

from longfold.encoders.segment_encoder import EncodeFunction
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.system import cache
from longfold.system.progress import track_progress
from longfold.system.threads import get_thread_count

_TOKENS_PER_THREAD = 1 << 13  # between writes, so that a killed run loses only seconds of work


@dataclass(frozen=True)
class CachedEncoder:
    """An `EncodeFunction` that calls `encode` only for windows that are not in the cache.

    `namespace` identifies the weights, pooling, backend and precision. A window's token ids
    identify its text, tokenizer and prefix.
    """

    encode: EncodeFunction
    namespace: bytes

    def __call__(self, windows: Ragged) -> Array:
        if not len(windows):
            return self.encode(windows)
        rows = range(len(windows))
        keys = [xxh3_128_digest(self.namespace + windows[row].tobytes()) for row in rows]
        vectors = cache.read_entries(keys)
        if missing := {key: row for row, key in enumerate(keys) if key not in vectors}:
            missing_windows = windows.take(np.array(list(missing.values())))
            vectors |= self._encode_and_store(list(missing), missing_windows)
        data = bytearray().join(vectors[key] for key in keys)
        return np.frombuffer(data, np.float32).reshape(len(keys), -1)

    def _encode_and_store(self, keys: list[bytes], windows: Ragged) -> dict[bytes, bytes]:
        vectors: dict[bytes, bytes] = {}
        max_tokens = _TOKENS_PER_THREAD * get_thread_count()
        with track_progress("Encoding", len(windows.data), hide_nested=True) as advance:
            for rows in split_into_batches(windows.offsets, max_tokens):
                batch = windows.get_slice(rows)
                entries = dict(zip(keys[rows], map(bytes, self.encode(batch)), strict=True))
                cache.write_entries(entries)
                vectors |= entries
                advance(len(batch.data))
        return vectors
