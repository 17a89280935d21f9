"""Make a table from the rows of strings of a delimited file or a sheet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from longfold.data.formats.header import count_extra_header_rows, find_header, take_sample
from longfold.data.formats.row_block import BlockSource, RowBlock, iter_records
from longfold.data.options import ReadOptions
from longfold.data.tables import Batch, OmittedCell, Table
from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.system.progress import log


def _prefetch(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse the next batch while kernels that release the GIL process the current one."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = pool.submit(next, batches, None)
            yield batch


def _get_width(cells: list[str]) -> int:
    """Return the cell count without the trailing empty cells that spreadsheets pad rows with."""
    return max((count for count, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _make_unique_names(cells: list[str]) -> list[str]:
    """Name an unnamed column by its position, and number the columns that share a name."""
    counts, names = Counter(cells), list[str]()
    for position, cell in enumerate(cells, 1):
        name = cell
        if not cell or counts[cell] > 1:
            name = f"{cell}_{cells[:position].count(cell)}" if cell else f"column_{position}"
            while name in counts or name in names:
                name += "_"
        names.append(name)
    return names


@dataclass(frozen=True, slots=True)
class GridLayout:
    name: str  # for messages
    header: list[str]  # as written in the file; empty if there is none
    first_line: int  # of the data rows
    columns: list[str]
    min_cells: int  # A row with fewer omits a named column.

    def _check_extra_cells(self, block: RowBlock) -> None:
        width = len(self.columns)
        if block.widths.max(initial=0) <= width:
            return
        for row in np.flatnonzero(block.find_filled_rows(width))[:1]:
            line, cell_count = block.lines[row], block.widths[row]
            advice = 'If it is a note, remove it. Put cells that hold a separator in "quotes".'
            if line == self.first_line and cell_count == width + 1:
                advice += " If the first cells are row names, add a name for them to the header."
            raise InputError(
                f"{self.name}, line {line}: {cell_count} cells, but the table has {width} columns "
                f"({format_values(self.columns, 5)}). {advice}"
            )

    def _find_data_rows(self, block: RowBlock) -> Array:
        """Return a mask of the rows that are neither empty nor a repeat of the header."""
        is_data: Array = (block.widths == 1) & (len(self.columns) == 1)
        is_data[~is_data] = block.select_rows(~is_data).find_filled_rows()
        for row in block.find_equal_rows(self.header) if self.header else []:
            location = f"{self.name}, line {block.lines[row]}"
            if len(self.columns) == 1:
                raise InputError(f"{location} repeats the column name. Remove it.")
            log.info(f"{location} repeats the column names, and is skipped.")
            is_data[row] = False
        return is_data

    def _make_batch(self, block: RowBlock) -> Batch:
        """A named column that some rows omit becomes a list, with an `OmittedCell` for each."""
        batch: Batch = {name: block.get_column(index) for index, name in enumerate(self.columns)}
        for index in range(max(block.widths.min(), 1), self.min_cells):
            cells = batch[self.columns[index]] = block.get_column(index).to_pylist()
            for row in np.flatnonzero(block.widths <= index):
                cells[row] = omitted = OmittedCell()
                omitted.location = f"{self.name}, line {block.lines[row]}"
        return batch

    def _iter_batches(self, blocks: Iterable[RowBlock]) -> Iterator[Batch]:
        """An empty row is skipped, except inside a one-column table, where it is an empty text."""
        trailing_count, has_warned = 0, False
        for block in (block.select_rows(block.lines >= self.first_line) for block in blocks):
            self._check_extra_cells(block)
            is_data = self._find_data_rows(block)
            if not len(rows := np.flatnonzero(is_data)):
                trailing_count += len(block)
                continue
            short_lines = block.lines[is_data & (block.widths < self.min_cells)]
            if len(short_lines) and not has_warned:
                has_warned, line = True, short_lines[0]
                log.warning(f"{self.name}: some rows omit trailing cells, first on line {line}.")
            if len(self.columns) == 1:
                if trailing_count:
                    yield {self.columns[0]: [""] * trailing_count}
                trailing_count, rows = len(block) - rows[-1] - 1, np.arange(rows[-1] + 1)
                block = replace(block, widths=block.widths * is_data)
            yield self._make_batch(block.select_rows(rows))

    def make_table(self, format_name: str, iter_blocks: BlockSource) -> Table:
        names = zip(self.columns, map(str.strip, self.header), strict=False)
        return Table(
            self.name,
            self.columns,
            lambda: _prefetch(self._iter_batches(iter_blocks())),
            has_schema=False,
            format=format_name,
            no_heading=not self.header,
            original_names={
                name: original for name, original in names if original not in ("", name)
            },
        )


def find_layout(name: str, iter_blocks: BlockSource, options: ReadOptions) -> GridLayout:
    """Find where the data rows start, and name the columns."""
    if not (sample := take_sample(iter_records(iter_blocks()))):
        return GridLayout(name, [], 1, [], 0)
    header = find_header(sample, options)
    if header is None and not options.no_heading and not options.saved.no_heading:
        raise InputError(
            f"The first row of {name} ({format_values(sample[0][1], 4)}) looks like data, not "
            "column names. If so, pass --no-heading. If they are names, pass --text with one of "
            "them."
        )
    (line, cells), *below = sample[header.index if header else 0 :]
    width = min_cells = _get_width(cells)
    for block in iter_blocks() if width < len(cells) else []:  # Any row may fill unnamed columns.
        block = block.select_rows(block.lines >= line)
        while width < len(cells) and block.find_filled_rows(width).any():
            width += 1
    if header is None:
        first_line = 1 if width == 1 else line  # In one column, leading empty rows are texts.
        return GridLayout(name, [], first_line, _make_unique_names([""] * width), min_cells)
    if header.index:
        log.info(f"The column names of {name} are on line {line}. What is above them is skipped.")
    if extra_count := count_extra_header_rows(cells, [row for _, row in below]):
        line = below[extra_count - 1][0]
        log.info(f"The header of {name} continues to line {line}. Its first row names the columns.")
    first_line = next((at for at, _ in iter_records(iter_blocks()) if at > line), line + 1)
    columns = _make_unique_names([cell.strip() for cell in cells[:width]])
    return GridLayout(name, cells, first_line, columns, min_cells)
