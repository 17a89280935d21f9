"""A batch whose sequences have one length: the form in which a network is traced for export.

Each operation of `Sequences` is then plain tensor arithmetic, which holds at any count and length.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from longfold.neural.sequences import PaddedFunction, Sequences


@dataclass(frozen=True)
class FixedLengthSequences(Sequences):
    count: Any  # symbolic
    length: Any

    @classmethod
    def from_stacked(cls, sequences: Tensor) -> "FixedLengthSequences":
        """Wrap `[sequences, length, ...]`. The sizes are symbolic, so `lengths` is None."""
        unknown: Any = None
        return cls(sequences.flatten(0, 1), unknown, *sequences.shape[:2])

    def _unflatten(self, items: Tensor) -> Tensor:
        return items.reshape(self.count, self.length, *items.shape[1:])

    def like(self, data: Tensor) -> "FixedLengthSequences":
        return FixedLengthSequences(data, self.lengths, self.count, self.length)

    def pool(self, mode: str) -> Tensor:
        reductions: dict[str, Callable[..., Tensor]] = {"sum": torch.sum, "mean": torch.mean}
        return reductions.get(mode, torch.amax)(self._unflatten(self.data), dim=1)

    def spread(self, rows: Tensor) -> Tensor:
        return rows[:, None].expand(-1, self.length, -1).flatten(0, 1)

    def firsts(self) -> Tensor:
        return self._unflatten(self.data)[:, 0]

    def lasts(self) -> Tensor:
        return self._unflatten(self.data)[:, -1]

    def reverse(self, items: Tensor) -> Tensor:
        return self._unflatten(items).flip(1).flatten(0, 1)

    def get_sliding_windows(self, size: int) -> Tensor:
        padded = torch.nn.functional.pad(self._unflatten(self.data), (0, 0, size - 1, 0))
        shifted = [padded.narrow(1, start, self.length) for start in reversed(range(size))]
        return torch.cat(shifted, dim=2).flatten(0, 1)

    def map_padded(self, work: PaddedFunction, budget: int, spare: int) -> Tensor:
        mask = torch.ones(self.count, self.length, dtype=torch.bool)
        return work(self._unflatten(self.data), mask).flatten(0, 1)

    def map_blocks(self, work: PaddedFunction, size: int, budget: int, spare: int) -> Tensor:
        starts = torch.arange((self.length + size - 1) // size) * size
        block_length = torch.sym_min(self.length, size)
        positions = starts[:, None] + torch.arange(block_length)
        blocks = self._unflatten(self.data)[:, positions.clamp(max=self.length - 1)].flatten(0, 1)
        results = work(blocks, (positions < self.length).repeat(self.count, 1))
        concatenated = results.reshape(self.count, -1, results.shape[2])
        return concatenated.index_select(1, torch.arange(self.length)).flatten(0, 1)
