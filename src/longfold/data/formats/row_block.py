"""Consecutive rows of a delimited file or a sheet, as arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from longfold.data.formats.header import Record, count_filled
from longfold.data.string_column import StringColumn
from longfold.ragged import Array, lengths_to_offsets
from longfold.text.columns import as_texts

# Whether a byte can start a whitespace character in UTF-8.
_MAY_START_SPACE = np.isin(np.arange(256), [*range(ord(" ") + 1), 0xC2, 0xE1, 0xE2, 0xE3])


@dataclass(frozen=True, slots=True)
class RowBlock:
    """Row `i` starts on line `lines[i]`, and has `widths[i]` cells from `first_cells[i]`."""

    cells: StringColumn
    first_cells: Array
    widths: Array
    lines: Array

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> "RowBlock":
        strings = as_texts([*(cell for _, cells in records for cell in cells), " "])
        cells = StringColumn(strings.data, strings.offsets[:-1], strings.lengths)
        offsets = lengths_to_offsets([len(cells) for _, cells in records])
        return cls(cells, offsets[:-1], np.diff(offsets), np.array([line for line, _ in records]))

    def __len__(self) -> int:
        return len(self.lines)

    def select_rows(self, rows: Array) -> "RowBlock":
        return RowBlock(self.cells, self.first_cells[rows], self.widths[rows], self.lines[rows])

    def get_row(self, row: int) -> list[str]:
        first = self.first_cells[row]
        return self.cells[first : first + self.widths[row]].to_pylist()

    def get_column(self, index: int) -> StringColumn:
        """Return each row's cell at `index`, or an empty string if the row is shorter."""
        is_present = self.widths > index
        column = self.cells[(self.first_cells + index) * is_present]
        return StringColumn(column.data, column.starts, column.lengths * is_present)

    def find_filled_rows(self, first_column: int = 0) -> Array:
        """Return whether each row has a cell, from `first_column`, that is not all whitespace."""
        stops = self.first_cells + self.widths
        starts = np.minimum(self.first_cells + first_column, stops)

        def sum_by_row(values: Array) -> Array:
            sums = lengths_to_offsets(values)
            return np.asarray(sums[stops] - sums[starts])

        is_filled = sum_by_row(~_MAY_START_SPACE[self.cells.first_bytes]) > 0
        for row in np.flatnonzero(~is_filled & (sum_by_row(self.cells.lengths) > 0)).tolist():
            is_filled[row] = count_filled(self.get_row(row)[first_column:])
        return is_filled

    def find_equal_rows(self, cells: list[str]) -> list[int]:
        rows = np.flatnonzero(self.widths == len(cells))
        for index, content in enumerate(map(str.encode, cells)):
            rows = rows[self.cells.lengths[self.first_cells[rows] + index] == len(content)]
            for offset, byte in enumerate(content if len(rows) else b""):
                starts = self.cells.starts[self.first_cells[rows] + index]
                rows = rows[self.cells.data[starts + offset] == byte]
        return list(rows.tolist())


type BlockSource = Callable[[], Iterator[RowBlock]]


def iter_records(blocks: Iterable[RowBlock]) -> Iterator[Record]:
    for block in blocks:
        yield from zip(block.lines.tolist(), map(block.get_row, range(len(block))), strict=True)
