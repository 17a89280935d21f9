"""The ragged batch that every module takes, and padding for the modules that need it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from longfold.ragged import (
    Array,
    Ragged,
    bucket_by_length,
    concatenate_ranges,
    get_position_ids,
    lengths_to_offsets,
)

type PaddedFunction = Callable[[Tensor, Tensor], Tensor]


def copy_to_device(array: Array, device: torch.device) -> Tensor:
    """Return `array` as a tensor. From pinned memory, the copy does not synchronize a GPU."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass(frozen=True)
class Sequences:
    """A batch of sequences with no padding. No sequence is empty.

    Attributes:
        data: The sequences end to end, as `[items, ...]`.
        lengths: Their lengths, as a NumPy array, so that computing indices never waits for a GPU.
    """

    data: Tensor
    lengths: Array

    @classmethod
    def from_ragged(cls, ragged: Ragged, device: torch.device) -> "Sequences":
        return cls(copy_to_device(ragged.data, device), ragged.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def to_tensor(self, array: Array) -> Tensor:
        """Copy `array` to the device of `data`."""
        return copy_to_device(array, self.data.device)

    def like(self, data: Tensor) -> "Sequences":
        """Return the same sequences with other `data`."""
        return Sequences(data, self.lengths)

    @cached_property
    def offsets(self) -> Array:
        return lengths_to_offsets(self.lengths)

    def get_slice(self, rows: slice) -> "Sequences":
        return Sequences(
            self.data[self.offsets[rows.start] : self.offsets[rows.stop]], self.lengths[rows]
        )

    def pool(self, mode: str) -> Tensor:
        """`[sequences, width]`: each sequence's `sum`, `mean` or `max`."""
        # Scattering is several times faster than `embedding_bag`, except for backward on a CPU.
        if mode == "max" and not (self.data.requires_grad and self.data.is_cpu):
            sequence_ids = self.to_tensor(np.repeat(np.arange(len(self)), self.lengths))
            maxima = self.data.new_full((len(self), self.data.shape[1]), -torch.inf)
            return maxima.scatter_reduce_(
                0, sequence_ids[:, None].expand_as(self.data), self.data, "amax"
            ).float()
        items = torch.arange(len(self.data), device=self.data.device)
        starts = self.to_tensor(self.offsets[:-1])
        return torch.nn.functional.embedding_bag(items, self.data.float(), starts, mode=mode)

    def pool_by_attention(self, scores: Tensor) -> Tensor:
        """`[sequences, width]`: the mean weighted by the softmax of `scores` in each sequence.

        `scores` is `[items, 1]`, or `[items, width]` for separate weights in each column.
        """
        weights = (scores - self.spread(self.like(scores.detach()).pool("max"))).exp()
        return self.like(weights * self.data).pool("sum") / self.like(weights).pool("sum")

    def spread(self, rows: Tensor) -> Tensor:
        """`[items, width]`: each sequence's row, for every one of its items."""
        return rows.repeat_interleave(
            self.to_tensor(self.lengths), dim=0, output_size=len(self.data)
        )

    def firsts(self) -> Tensor:
        """`[sequences, width]`: each sequence's first item."""
        return self.data[self.to_tensor(self.offsets[:-1])]

    def lasts(self) -> Tensor:
        """`[sequences, width]`: each sequence's last item."""
        return self.data[self.to_tensor(self.offsets[1:] - 1)]

    def get_sliding_windows(self, size: int) -> Tensor:
        """`[items, size * width]`: each item, then those before it; zeros before the start."""
        item_count, lags = len(self.data), np.arange(size)
        is_in_sequence = lags <= get_position_ids(self.lengths)[:, None]
        indices = np.where(is_in_sequence, np.arange(item_count)[:, None] - lags, item_count)
        padded = torch.nn.functional.pad(self.data, (0, 0, 0, 1))
        return padded.index_select(0, self.to_tensor(indices.ravel())).view(item_count, -1)

    def reverse(self, items: Tensor) -> Tensor:
        """`[items, ...]`, with each sequence back to front."""
        ends = np.repeat(self.offsets[1:] - 1, self.lengths)
        return items.index_select(0, self.to_tensor(ends - get_position_ids(self.lengths)))

    def map_padded(self, work: PaddedFunction, budget: int, spare: int) -> Tensor:
        """Apply `work(padded, mask)` to buckets of similar length, and return `[items, width]`.

        `padded` and the result of `work` are `[sequences, max_length, ...]`. `mask` is true at real
        items, which come first. A bucket has at most `budget` positions, `spare` of them padding.
        """
        buckets = bucket_by_length(self.lengths, budget, spare)
        gather_indices, result_indices, padded_count = [], np.empty(len(self.data), np.int64), 0
        for rows in buckets:
            lengths = self.lengths[rows]
            positions = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
            gather_indices.append(self.offsets[rows, None] + positions)
            padded_starts = padded_count + np.arange(len(rows)) * lengths.max()
            items = concatenate_ranges(self.offsets[rows], lengths)
            result_indices[items] = concatenate_ranges(padded_starts, lengths)
            padded_count += positions.size
        # One gather each way: the gradient of every gather is as large as the whole batch.
        all_indices = self.to_tensor(np.concatenate(gather_indices, axis=None))
        gathered = self.data.index_select(0, all_indices)
        parts, results = torch.split(gathered, [indices.size for indices in gather_indices]), []
        for rows, indices, part in zip(buckets, gather_indices, parts, strict=True):
            mask = self.to_tensor(np.arange(indices.shape[1]) < self.lengths[rows, None])
            results.append(work(torch.unflatten(part, 0, indices.shape), mask).flatten(0, 1))
        return torch.cat(results).index_select(0, self.to_tensor(result_indices))

    def map_blocks(self, work: PaddedFunction, size: int, budget: int, spare: int) -> Tensor:
        """As `map_padded`, with each sequence first split into blocks of `size` items."""
        starts = np.flatnonzero(get_position_ids(self.lengths) % size == 0)
        blocks = Sequences(self.data, np.diff(starts, append=len(self.data)))
        return blocks.map_padded(work, budget, spare)
