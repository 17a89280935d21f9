"""Sequences of different lengths, stored as one flat array plus offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def lengths_to_offsets(lengths: Array | Sequence[int]) -> Array:
    """Return 0 and the cumulative sums of `lengths`, as int64."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return `arange(start, start + length)` for each start and length, concatenated."""
    offsets = lengths_to_offsets(lengths)
    return np.asarray(np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths))


def get_position_ids(lengths: Array) -> Array:
    """Return each item's index within its sequence, `[sum(lengths)]`."""
    return concatenate_ranges(np.zeros_like(lengths), lengths)


def group_equal_values(values: Array) -> tuple[Array, Array]:
    """Return `np.unique`'s `index` and `inverse`, without its several times slower stable sort."""
    distinct, inverse = np.unique(values, return_inverse=True)
    first_indices = np.full(len(distinct), len(values))
    np.minimum.at(first_indices, inverse, np.arange(len(values)))
    return first_indices, inverse


def bucket_by_length(lengths: Array, max_items: int, max_padding: int) -> list[Array]:
    """Return groups of sequence indices, longest first, that stay within both limits if padded."""
    order, buckets = np.argsort(-lengths, kind="stable"), []
    while len(order):
        max_length = lengths[order[0]]
        padding = np.cumsum(max_length - lengths[order[: max(max_items // max_length, 1)]])
        bucket, order = np.split(order, [np.searchsorted(padding, max_padding, side="right")])
        buckets.append(bucket)
    return buckets


def split_into_batches(
    offsets: Array, max_items: int, per_sequence_overhead: int = 0
) -> list[slice]:
    """Return slices of consecutive sequences, each with about `max_items` items in total."""
    count = len(offsets) - 1
    if offsets[-1] + per_sequence_overhead * count <= max_items:
        return [slice(0, count)]
    costs = offsets + per_sequence_overhead * np.arange(count + 1)
    boundaries = np.searchsorted(costs, np.arange(0, costs[-1], max_items)).tolist()
    return [slice(start, stop) for start, stop in pairwise(sorted({*boundaries, count}))]


@dataclass(frozen=True, slots=True)
class Ragged:
    """Sequence `i` is `data[offsets[i]:offsets[i + 1]]`. Offsets run from 0 to `len(data)`."""

    data: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        return self.data[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def get_slice(self, rows: slice) -> "Ragged":
        """Return a view of consecutive sequences. `rows` needs a start and a stop."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        return Ragged(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: Array) -> "Ragged":
        """Return a copy of the sequences at `indices`, in that order."""
        starts, stops = self.offsets[indices], self.offsets[indices + 1]
        parts = [self.data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return Ragged(np.concatenate([self.data[:0], *parts]), lengths_to_offsets(stops - starts))

    @staticmethod
    def concatenate(parts: Sequence["Ragged"]) -> "Ragged":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.data for part in parts]), lengths_to_offsets(lengths))
