"""Detect the dialect of a CSV or TSV file, and read it as a table."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from longfold.data.formats.csv_parser import PADDING, Dialect, ParsedRows, parse_rows
from longfold.data.formats.grid import GridLayout, find_layout
from longfold.data.formats.header import Header, count_filled, find_header, take_sample
from longfold.data.formats.input_file import InputFile
from longfold.data.formats.row_block import RowBlock, iter_records
from longfold.data.options import ReadOptions
from longfold.data.tables import Table
from longfold.errors import InputError
from longfold.system import limits
from longfold.system.progress import log

_SEPARATORS = "\t;|,"  # A tie goes to the first, since cells most often contain the last.
_NO_SEPARATOR = "\x1f"  # for a single column, whose cells may contain any of them
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)  # Excel's convention
_SPACE_SEPARATED_HEADER = re.compile(r'"[^"]+"( "[^"]+")+\s*')  # R's `write.table`
_SEPARATOR_HINT = re.compile(f'[{_SEPARATORS}]|sep=|" "', re.IGNORECASE)
_MAX_HEADER_LINE = 100
_MAX_HEADER_LENGTH = 1 << 20
_SAMPLE_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 23


class _RowReader:
    """A position in a file. `dialect` may change between blocks."""

    def __init__(self, file: InputFile, dialect: Dialect, block_bytes: int) -> None:
        self.file, self.dialect, self.block_bytes = file, dialect, block_bytes
        self.chunks, self.buffer = filter(None, file.iter_utf8_chunks()), memoryview(PADDING)
        self.line, self.is_final = 1, False

    def _extend_buffer(self) -> None:
        """Read a block, or double the buffer, so that a long row takes linear time."""
        parts: list[Any] = [self.buffer[: -len(PADDING)]]
        size = len(parts[0])
        min_size = max(self.block_bytes, min(2 * size, limits.MAX_DOCUMENT_BYTES + 1))
        self.block_bytes = min(2 * self.block_bytes, _BLOCK_BYTES)
        while size < min_size and not self.is_final:
            parts.append(next(self.chunks, b""))
            size, self.is_final = size + len(parts[-1]), not parts[-1]
        self.buffer = memoryview(b"".join([*parts, PADDING]))

    def peek_rows(self) -> ParsedRows | None:
        """Parse the next rows without advancing. Return None at the end of the file."""
        while True:
            rows = parse_rows(self.buffer, self.is_final, self.dialect, self.line)
            sizes = np.diff(rows.byte_offsets) if len(rows.block) else np.array([len(self.buffer)])
            if sizes.max() > limits.MAX_DOCUMENT_BYTES:
                subject = f"{self.file.name}, line {rows.lines[sizes.argmax()]}: the row"
                raise limits.make_size_error(subject, limits.MAX_DOCUMENT_BYTES)
            if len(rows.block) or self.is_final:
                return rows if len(rows.block) else None
            self._extend_buffer()

    def advance(self, rows: ParsedRows, count: int) -> None:
        self.buffer, self.line = self.buffer[rows.byte_offsets[count] :], rows.lines[count]


def _iter_blocks(
    file: InputFile,
    dialect: Dialect,
    strict_line: int | None = None,
    on_multiline: Callable[[], None] = lambda: None,
) -> Iterator[RowBlock]:
    """Yield all rows. From `strict_line`, validate quotes and report multiline cells."""
    reader = _RowReader(file, dialect, _BLOCK_BYTES if strict_line else _SAMPLE_BYTES)
    while rows := reader.peek_rows():
        is_strict = rows.block.lines >= (strict_line or np.inf)
        count = int(np.append(rows.is_invalid & is_strict, True).argmax())
        if (is_strict & (np.diff(rows.lines) > 1))[:count].any():
            on_multiline()
        first_row = dialect.separator.join(rows.block.get_row(0)) if reader.line == 1 else ""
        yield rows.block.select_rows(np.arange(bool(_SEP_LINE.fullmatch(first_row)), count))
        reader.advance(rows, count)
        if count == len(rows.block):
            continue
        location = f"{file.name}, line {reader.line}"
        if reader.dialect.has_backslash_quotes or '\\"' not in rows.get_source(count):
            raise InputError(
                f"{location}: a quoted cell does not end where it should. Double each quote inside "
                "a quoted cell, or pass --no-quotes if quotes are ordinary text."
            )
        log.info(f"{location}: quotes are escaped with a backslash.")
        reader.dialect = dialect._replace(has_backslash_quotes=True)


@dataclass(frozen=True, slots=True)
class _ParsedSample:
    """The start of a file, parsed with one dialect."""

    dialect: Dialect
    header: Header | None
    rows: list[list[str]]  # from the header on

    @classmethod
    def from_file(cls, file: InputFile, dialect: Dialect, options: ReadOptions) -> "_ParsedSample":
        sample = take_sample(iter_records(_iter_blocks(file, dialect)))
        header = find_header(sample, options)
        rows = [cells for _, cells in sample[header.index if header else 0 :]] or [[]]
        is_spaced = len(rows[0]) > 1 and all(cell.startswith(" ") for cell in rows[0][1:])
        if is_spaced and not dialect.is_spaced:
            return cls.from_file(file, dialect._replace(is_spaced=True), options)
        return cls(dialect, header, rows)

    @property
    def has_expected_name(self) -> bool:
        return self.header is not None and self.header.has_expected_name

    @property
    def consistency(self) -> float:
        """The fraction of rows that are as wide as the first."""
        min_width, max_width = count_filled(self.rows[0]), len(self.rows[0])
        matches = [len(row) >= min_width and not count_filled(row[max_width:]) for row in self.rows]
        return sum(matches) / len(matches)

    @property
    def is_regular(self) -> bool:
        """Whether there are several rows of one width, which prose would not give by chance."""
        return len(self.rows) > 2 and self.consistency == 1 and not self.dialect.is_spaced

    def compute_rank(self) -> tuple[Any, ...]:
        width, consistency = len(self.rows[0]), self.consistency
        is_split = count_filled(self.rows[0]) > 1 or (width > 1 and len(self.rows[-1]) == width)
        is_table = is_split and consistency > 0.5
        return self.has_expected_name, is_table, consistency, not self.dialect.is_spaced, width


def _detect_dialect(file: InputFile, format_name: str, options: ReadOptions) -> _ParsedSample:
    first_line, separators = next(file.iter_lines(), ""), _SEPARATORS
    if sep_line := _SEP_LINE.fullmatch(first_line):
        separators = sep_line[1]
    elif _SPACE_SEPARATED_HEADER.fullmatch(first_line):
        separators = " "
    dialects = (Dialect(separator, not options.no_quotes) for separator in separators)
    samples = [_ParsedSample.from_file(file, dialect, options) for dialect in dialects]
    best = max(samples, key=_ParsedSample.compute_rank)
    is_misnamed = len(samples[0].rows[0]) == 1 and (best.has_expected_name or best.is_regular)
    return samples[0] if format_name == "tsv" and not is_misnamed else best


def _may_have_header(file: InputFile) -> bool:
    """A precheck that saves parsing a text of a few huge lines with each separator."""
    lines = islice(filter(str.strip, file.iter_lines()), _MAX_HEADER_LINE)
    return any(len(line) < _MAX_HEADER_LENGTH and _SEPARATOR_HINT.search(line) for line in lines)


def is_table(file: InputFile, options: ReadOptions) -> bool:
    """Return whether a file that could be a document, such as a .txt, has a header and rows."""
    if not (options.no_heading or options.saved.no_heading or _may_have_header(file)):
        return False
    sample = _detect_dialect(file, "csv", options)
    if count_filled(sample.rows[0]) < 2:
        return False
    if sample.header is None:
        if options.no_heading or not sample.is_regular:
            return options.no_heading
        if not options.saved.no_heading:
            log.warning(
                f"{file.name} is read as one document. If it is a table with no column names, "
                "pass --no-heading."
            )
        return options.saved.no_heading
    # A document may end with a table, so the rows must outnumber the lines above them.
    if sample.has_expected_name:
        return len(sample.rows) > max(sample.header.index, 1) and sample.consistency > 0.5
    return len(sample.rows) > 2 * sample.header.index and sample.is_regular


def _check_stray_quotes(file: InputFile, dialect: Dialect, layout: GridLayout) -> None:
    """Reject two stray quotes that form a valid multiline cell out of several rows.

    The evidence is that every line of the file, inside that cell too, is a complete row.
    """
    width, opening_line = len(layout.header or layout.columns), None
    reader = _RowReader(file, dialect._replace(has_multiline_cells=False), _SAMPLE_BYTES)
    while rows := reader.peek_rows():
        block = rows.block
        is_irregular = rows.is_invalid | ((block.widths != width) & (block.widths > 0))
        for row in np.flatnonzero(is_irregular & (block.lines >= layout.first_line)).tolist():
            line = rows.get_source(row)
            is_row = line.count(dialect.separator) + 1 == width or line.isspace()
            if rows.is_invalid[row]:
                opening_line = opening_line or block.lines[row]
                # A comma before a space is punctuation.
                has_punctuation = dialect.separator != "\t" and f"{dialect.separator} " in line
                is_row = is_row and (dialect.is_spaced or not has_punctuation)
            if not is_row:
                return
        reader.advance(rows, len(block))
    if opening_line and width == 1:
        log.info(
            f"{file.name}, line {opening_line}: the lines in quotes are one document. If each is "
            "a document, pass --no-quotes."
        )
    elif opening_line:
        raise InputError(
            f"{file.name}, line {opening_line}: a quote opens a cell that would include the rows "
            "below it. Pass --no-quotes if quotes are ordinary text. If the cell does hold those "
            "lines, save the table with another separator."
        )


def open_delimited(file: InputFile, format_name: str, options: ReadOptions) -> Table:
    prefix = file.read_prefix()
    if "\0" in prefix[:12].partition("\n")[0]:
        raise InputError(
            f"{file.name} is not {file.codec} text. If it is a workbook or Parquet, pass "
            "--format. If it is UTF-16 with no byte-order mark, pass --encoding utf-16-le."
        )
    sample = _detect_dialect(file, format_name, options)
    dialect = sample.dialect
    if all(len(row) == 1 for row in sample.rows):
        dialect = dialect._replace(separator=_NO_SEPARATOR)
    # Quotes in a title need not be valid, so the layout is found without validating them.
    layout = find_layout(file.name, lambda: _iter_blocks(file, dialect), options)
    check_once = cache(lambda: _check_stray_quotes(file, dialect, layout))

    def iter_data_blocks() -> Iterator[RowBlock]:
        # On Windows, `csv.writer` on a text-mode file ends each row in what reads as two lines.
        min_width = 1 if re.match(r"[^\r\n]*\r\r\n", prefix) else 0
        for block in _iter_blocks(file, dialect, layout.first_line, check_once):
            yield block.select_rows(block.widths >= min_width)

    return layout.make_table(format_name, iter_data_blocks)
