"""The form that every data source takes: named columns, read in batches of bounded size."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from longfold.errors import InputError
from longfold.text.columns import as_list

Batch = dict[str, Any]
"""Equally long columns by name. Each is a list, an Arrow array or a `StringColumn`."""

BATCH_CHARACTERS = 1 << 24
BATCH_ROWS = 1 << 15
FILES_FORMAT = "files"  # a row for each document file
DEFAULT_TEXT_COLUMN = "text"
DEFAULT_LABEL_COLUMNS = "label", "labels"
# Three words, or six characters of a script without spaces.
_PROSE = re.compile(r"[^\W\d]\W?\s+\w+\W*\s+\w|[\u0e00-\ud7ff]{6}")


@dataclass(frozen=True, slots=True)
class Table:
    name: str  # for messages
    columns: list[str]
    iter_batches: Callable[[], Iterator[Batch]]
    has_schema: bool  # False if the format stores every cell as a string
    format: str
    schema: Any = None  # the Arrow schema, if the file has one
    no_heading: bool = False
    original_names: Mapping[str, str] = field(default_factory=dict)  # such as Note_2 -> Note
    class_label_columns: Sequence[str] = ()  # Hugging Face's `ClassLabel`, where -1 is missing

    @property
    def is_files(self) -> bool:
        return self.format == FILES_FORMAT

    def read_all(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {name: [] for name in self.columns}
        for batch in self.iter_batches():
            append_batch(columns, batch)
        return columns


class OmittedCell(str):
    """The empty string that pads a short row. It is an error only in a column that is used."""

    location: str


def check_no_omitted_cells(name: str, cells: Any) -> None:
    if isinstance(cells, list) and OmittedCell in set(map(type, cells)):
        location = next(cell.location for cell in cells if isinstance(cell, OmittedCell))
        raise InputError(
            f"{location}: the row ends before the column {name!r}. If it is a note, remove it. "
            'Put cells with line breaks in "quotes".'
        )


def batch_rows(rows: Iterable[tuple[list[Any], int]], columns: list[str]) -> Iterator[Batch]:
    """Transpose `(cells, character_count)` pairs into batches."""
    # One flat list: keeping a list per row would trigger many garbage collections.
    buffer: list[Any] = []
    character_count = 0
    width = len(columns)
    max_cells = BATCH_ROWS * width
    for cells, size in rows:
        buffer += cells
        character_count += size
        if character_count >= BATCH_CHARACTERS or len(buffer) == max_cells:
            yield {name: buffer[index::width] for index, name in enumerate(columns)}
            buffer = []
            character_count = 0
    if buffer:
        yield {name: buffer[index::width] for index, name in enumerate(columns)}


def append_batch(columns: dict[str, list[Any]], batch: Batch) -> None:
    """Append a batch's cells to `columns`, as Python objects."""
    for name, cells in batch.items():
        columns.setdefault(name, []).extend(as_list(cells, "cells"))


def normalize_column_name(name: str) -> str:
    return name.strip().casefold()


def is_prose(text: str) -> bool:
    return _PROSE.search(text[:300]) is not None
