"""Split delimited text into rows and cells, with no Python object for each.

The grammar is that of Python's `csv` module, which is several times slower. pyarrow's reader
merges rows at a stray quote without an error, rejects short rows and reports no line numbers.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longfold.data import tables
from longfold.data.formats.row_block import RowBlock
from longfold.data.string_column import StringColumn, copy_bytes
from longfold.ragged import Array
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.simd import MASKED_BYTES, count_trailing_zeros, mask_bytes_in_range

PADDING = b"\n" * (MASKED_BYTES + 2)
"""Follows the text, so that every search ends and no vector load leaves the buffer."""

_LINE_FEED, _RETURN, _QUOTE, _BACKSLASH, _SPACE = b'\n\r"\\ '
_BYTE_ORDER_MARK = np.frombuffer("\ufeff".encode(), np.uint8)
_MAX_CELLS = 1 << 20  # A block ends after this many. In one row, any more may be concatenated.


class Dialect(NamedTuple):
    separator: str
    has_quotes: bool
    is_spaced: bool = False  # A space follows each separator.
    has_backslash_quotes: bool = False  # `\"` stands for a quote, as Spark and R write it.
    has_multiline_cells: bool = True


@compile_inline
def _is_line_end(byte: int) -> bool:
    return byte in (_LINE_FEED, _RETURN)


@compile_inline
def _starts_with(data: Array, position: int, prefix: Array) -> bool:
    count = 0
    while count < len(prefix) and data[position + count] == prefix[count]:
        count += 1
    return count == len(prefix)


@compile_inline
def _copy_run(source: Array, target: Array, stop: int, other_stop: int) -> int:
    """Copy the bytes before the first line end, `stop` or `other_stop`. Return their count."""
    start, mask = -MASKED_BYTES, np.uint64(0)
    while not mask:
        start += MASKED_BYTES
        mask |= mask_bytes_in_range(source, start, stop, stop)
        mask |= mask_bytes_in_range(source, start, other_stop, other_stop)
        mask |= mask_bytes_in_range(source, start, _LINE_FEED, _LINE_FEED)
        mask |= mask_bytes_in_range(source, start, _RETURN, _RETURN)
    count: int = start + count_trailing_zeros(mask)
    copy_bytes(source, target, count)
    return count


@compile_inline
def _copy_quoted(
    data: Array, position: int, output: Array, size: int, escape: int, is_multiline: bool
) -> tuple[int, int, int]:
    """Copy up to the closing quote. Return its position, the output size and the line breaks."""
    line_breaks = 0
    while True:
        count = _copy_run(data[position:], output[size:], _QUOTE, escape)
        position, size = position + count, size + count
        byte, next_byte = data[position], data[position + 1]
        is_closed = byte == _QUOTE and next_byte != _QUOTE
        is_cut = position >= len(data) - len(PADDING) or (_is_line_end(byte) and not is_multiline)
        if is_closed or is_cut:
            return position, size, line_breaks
        line_breaks += byte == _LINE_FEED or (byte == _RETURN and next_byte != _LINE_FEED)
        position += next_byte == _QUOTE and not _is_line_end(byte)
        count = 2 if byte == next_byte == _BACKSLASH else 1
        copy_bytes(data[position:], output[size:], count)
        position, size = position + count, size + count


@compile_kernel
def _split_rows(
    data: Array,
    is_final: bool,
    separator: Array,
    flags: tuple[bool, ...],
    output: Array,
    cell_offsets: Array,
    rows: Array,
) -> int:
    """Return the number of complete rows, after unescaping their cells into `output`.

    `rows[i]` gets the byte offset, line index and cell index at which row `i` starts, and whether
    the previous row has an invalid quote.
    """
    has_quotes, is_spaced, has_backslash_quotes, is_multiline = flags
    end, escape = len(data) - len(PADDING), _BACKSLASH if has_backslash_quotes else _QUOTE
    position = size = line = cell = row = 0
    while position < end and row < len(rows) - 1 and cell < _MAX_CELLS:
        # Concatenated files have a byte-order mark at the start of each part.
        position += len(_BYTE_ORDER_MARK) * _starts_with(data, position, _BYTE_ORDER_MARK)
        is_invalid, has_next_cell = False, not _is_line_end(data[position])
        while has_next_cell:
            while is_spaced and data[position] == _SPACE:
                position += 1
            if is_quoted := has_quotes and data[position] == _QUOTE:
                position, size, line_breaks = _copy_quoted(
                    data, position + 1, output, size, escape, is_multiline
                )
                line, is_invalid = line + line_breaks, is_invalid or data[position] != _QUOTE
                position += data[position] == _QUOTE
            while not (_is_line_end(data[position]) or _starts_with(data, position, separator)):
                output[size], is_invalid = data[position], is_invalid or is_quoted
                count = _copy_run(data[position + 1 :], output[size + 1 :], separator[0], _RETURN)
                position, size = position + 1 + count, size + 1 + count
            cell = min(cell + 1, len(cell_offsets) - 2)
            cell_offsets[cell], has_next_cell = size, not _is_line_end(data[position])
            position += len(separator) * has_next_cell
        position += 1 + (data[position] == _RETURN and data[position + 1] == _LINE_FEED)
        if position >= end and not is_final:
            break
        row, line = row + 1, line + 1
        rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = position, line, cell, is_invalid
    return row


@dataclass(frozen=True, slots=True)
class ParsedRows:
    block: RowBlock
    is_invalid: Array  # [rows]: a quoted cell is not closed, or continues after its closing quote
    byte_offsets: Array  # [rows + 1], in `source`
    lines: Array  # [rows + 1]
    source: memoryview

    def get_source(self, row: int) -> str:
        return str(self.source[self.byte_offsets[row] : self.byte_offsets[row + 1]], "utf-8")


def parse_rows(source: memoryview, is_final: bool, dialect: Dialect, first_line: int) -> ParsedRows:
    """Parse a batch of complete rows from the start of `source`, which is UTF-8 and `PADDING`."""
    data, separator = (np.frombuffer(x, np.uint8) for x in (source, dialect.separator.encode()))
    output = np.empty(len(data), np.uint8)
    cell_offsets = np.empty(min(len(data), 2 * _MAX_CELLS), np.int64)
    rows = np.empty((min(len(data), tables.BATCH_ROWS) + 1, 4), np.int64)
    cell_offsets[0] = rows[0] = 0
    row_count = _split_rows(data, is_final, separator, dialect[1:], output, cell_offsets, rows)
    byte_offsets, line_indices, first_cells, is_invalid = rows[: row_count + 1].T.copy()
    offsets, lines = cell_offsets[: first_cells[-1] + 1], first_line + line_indices
    cells = StringColumn(output, offsets, np.diff(offsets, append=offsets[-1]))  # and an empty one
    block = RowBlock(cells, first_cells[:-1], np.diff(first_cells), lines[:-1])
    return ParsedRows(block, is_invalid[1:] > 0, byte_offsets, lines, source)
