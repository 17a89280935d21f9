"""Ragged arrays that spill to a memory-mapped temporary file past `MAX_IN_MEMORY_BYTES`."""

import mmap
import tempfile
from collections.abc import Iterable
from itertools import chain

import numpy as np

from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches

MAX_IN_MEMORY_BYTES = 256 << 20


def concatenate(parts: Iterable[Ragged]) -> Ragged:
    """Concatenate one or more parts. The file is anonymous, so a killed process leaves none."""
    parts = iter(parts)
    buffered = []
    size = 0
    for part in parts:
        buffered.append(part)
        size += part.data.nbytes
        if size > MAX_IN_MEMORY_BYTES:
            break
    else:
        return Ragged.concatenate(buffered)
    dtype = buffered[0].data.dtype
    lengths = []
    with tempfile.TemporaryFile() as file:
        for part in chain((buffered.pop(0) for _ in range(len(buffered))), parts):
            file.write(part.data.data)
            lengths.append(part.lengths)
        file.flush()
        # The mapping is writable, or Numba would compile each kernel again for read-only arrays.
        data = np.ndarray(file.tell() // dtype.itemsize, dtype, mmap.mmap(file.fileno(), 0))
    return Ragged(data, lengths_to_offsets(np.concatenate(lengths)))


def take(sequences: Ragged, indices: Array) -> Ragged:
    """Return `sequences.take(indices)`, for a result that may not fit in memory."""
    batches = split_into_batches(lengths_to_offsets(sequences.lengths[indices]), 1 << 24, 1)
    selected = concatenate(sequences.take(indices[batch]) for batch in batches)
    release_pages(sequences.data)
    return selected


def release_pages(data: Array) -> None:
    """Drop a memory-mapped array's resident pages. They are read again on access."""
    if isinstance(data.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.base.madvise(mmap.MADV_DONTNEED)
