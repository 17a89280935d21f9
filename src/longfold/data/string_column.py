"""A column of strings that stays UTF-8 bytes until a consumer needs Python objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from longfold.ragged import Array, Ragged, lengths_to_offsets
from longfold.system.jit import compile_inline, compile_kernel


@compile_inline
def copy_bytes(source: Array, target: Array, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@compile_kernel
def _gather_bytes(data: Array, starts: Array, lengths: Array, gap: int, output: Array) -> None:
    offset = 0
    for row in range(len(starts)):
        copy_bytes(data[starts[row] :], output[offset:], lengths[row])
        offset += lengths[row] + gap


@dataclass(frozen=True, slots=True)
class StringColumn:
    """It has the methods of an Arrow array that batches use, since pyarrow is slow to import."""

    data: Array  # UTF-8; every value of `starts` is a valid index
    starts: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "StringColumn":
        return StringColumn(self.data, self.starts[rows], self.lengths[rows])

    take = __getitem__

    @property
    def first_bytes(self) -> Array:
        """Each string's first byte, or a space if it is empty."""
        return np.where(self.lengths, self.data[self.starts], ord(" "))

    def to_ragged(self) -> Ragged:
        offsets = lengths_to_offsets(self.lengths)
        output = np.empty(offsets[-1], np.uint8)
        _gather_bytes(self.data, self.starts, self.lengths, 0, output)
        return Ragged(output, offsets)

    def to_pylist(self) -> list[str]:
        # Splitting at a byte that UTF-8 never has is much faster than slicing each string.
        output = np.full(self.lengths.sum() + len(self), 0xFF, np.uint8)
        _gather_bytes(self.data, self.starts, self.lengths, 1, output)
        return list(map(bytes.decode, output.tobytes().split(b"\xff")[:-1]))

    def __arrow_array__(self, type: Any = None) -> Any:  # noqa: A002
        import pyarrow as pa

        strings = self.to_ragged()
        buffers = map(pa.py_buffer, (strings.offsets, strings.data))
        return pa.LargeStringArray.from_buffers(len(self), *buffers).cast(type or pa.string())
