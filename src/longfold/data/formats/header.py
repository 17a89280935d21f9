"""Find the row that names a table's columns, from a sample of its first rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from longfold.data.options import ReadOptions
from longfold.data.tables import (
    DEFAULT_LABEL_COLUMNS,
    DEFAULT_TEXT_COLUMN,
    is_prose,
    normalize_column_name,
)

Record = tuple[int, list[str]]
"""The number of the line on which a row starts, and the row's cells."""

_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 1 << 20
_MAX_TITLE_ROWS = 30
_MAX_NAME_WORDS = 5
_NUMBER_OR_DATE = re.compile(r"[+\-]?\d[\d.,:/ T\-]*")


@dataclass(frozen=True, slots=True)
class Header:
    index: int  # in the sample
    has_expected_name: bool  # one that the user or the model gives, or a default one


def count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _has_row_names(rows: list[list[str]]) -> bool:
    """Detect R's `write.table`, whose header omits the leading column of row numbers."""
    header, *body = rows or [[]]
    numbers = {row[0] for row in body if row[0].isdecimal()}
    return len(numbers) == len(body) > 1 and median(map(count_filled, body)) == len(header) + 1


def take_sample(records: Iterable[Record]) -> list[Record]:
    """Return the first non-empty rows."""
    sample: list[Record] = []
    character_count = 0
    for line, cells in records:
        if count_filled(cells):
            sample.append((line, cells))
            character_count += sum(map(len, cells))
        if len(sample) >= (6 if character_count > _SAMPLE_CHARACTERS else _SAMPLE_ROWS):
            break
    if _has_row_names([cells for _, cells in sample]):
        sample[0] = sample[0][0], ["", *sample[0][1]]
    return sample


def _score_cell(cell: str, column: list[str]) -> int:
    """Return 1 if `cell` resembles the `column` below it, -1 if it resembles a name, or else 0."""
    if all(map(_NUMBER_OR_DATE.fullmatch, column)):
        return 1 if _NUMBER_OR_DATE.fullmatch(cell) else -1
    if 2 * sum(map(is_prose, column)) <= len(column):
        return 0
    if not is_prose(cell):
        return -1
    if cell.endswith(("?", ":")):  # A survey's column names are its questions.
        return int(2 * sum(other.endswith(cell[-1]) for other in column) > len(column))
    word_count = len(cell.split())
    if cell.endswith((".", "!")) or word_count > _MAX_NAME_WORDS:
        return 1
    # Three-word names are common. In a script without spaces, only the length discriminates.
    return int(word_count != 3 and len(cell) >= median(map(len, column)) / 2)


def _score_row(row: list[str], rows_below: list[list[str]]) -> int:
    """Return `_score_cell` for a whole row. A cell that recurs in its column proves it is data."""
    scores = set()
    for index, cell in enumerate(row):
        column = [other[index] for other in rows_below if index < len(other) and other[index]]
        if cell in column:
            return 1
        if cell and column:
            scores.add(_score_cell(cell, column))
    return -1 if -1 in scores else max(scores, default=0)


def _get_requested_names(options: ReadOptions) -> set[str]:
    """Return the normalized text and label column names that the user or the model gives."""
    name_lists = options.text, options.label, options.saved.text, options.saved.label
    names = [name for name_list in name_lists for name in name_list or ()]
    return {normalize_column_name(part) for name in names for part in (name, *name.split(","))}


def find_header(sample: list[Record], options: ReadOptions) -> Header | None:
    """Of the rows above the data, return the one with an expected name, or else the most names."""
    if options.no_heading or not sample:
        return None
    rows = [[cell.strip() for cell in cells] for _, cells in sample]
    requested = _get_requested_names(options)
    median_width = median(map(count_filled, rows))
    ranks = {}
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        names = {normalize_column_name(cell) for cell in row if len(cell) < _SAMPLE_CHARACTERS}
        is_expected = bool(names & {*requested, DEFAULT_TEXT_COLUMN, *DEFAULT_LABEL_COLUMNS})
        score = _score_row(row, [other for other in rows[index + 1 :] if other != row])
        is_data = score >= 0 if options.saved.no_heading and not is_expected else score > 0
        width = count_filled(row)
        # A data cell may be "text" too, so a default name is trusted only in the first row.
        if not is_data or (is_expected and (names & requested or index == 0)):
            is_comment = row[0].startswith("# ") and width != median_width
            has_numbers = any(map(_NUMBER_OR_DATE.fullmatch, row))
            ranks[index] = is_expected, not is_comment, width, not has_numbers
        if width >= median_width and (is_expected or index not in ranks):
            break
    if not ranks:
        return None
    best = max(ranks, key=ranks.__getitem__)
    return Header(best, ranks[best][0])


def count_extra_header_rows(header: list[str], rows_below: list[list[str]]) -> int:
    """Count the rows of question texts and import ids that survey tools write under the header."""
    for count, row in enumerate(rows_below[:2], 1):
        if all(cell.startswith('{"ImportId"') for cell in row if cell):
            return count
    pairs = zip(header, rows_below[0] if rows_below else [], strict=False)
    restated = [cell for name, cell in pairs if name.lower() == cell.replace(" ", "").lower()]
    return int(count_filled(restated) > 1 and any(" " in cell.strip() for cell in restated))
