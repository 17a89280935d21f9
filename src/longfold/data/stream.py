"""Stream a table as batches of documents, each with the other cells of its row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from longfold.data.columns import select_text_columns
from longfold.data.conversations import find_turn_columns, group_turns
from longfold.data.formats.directories import PAGE_STARTS_COLUMN
from longfold.data.options import ReadOptions, SavedOptions
from longfold.data.sources import open_table
from longfold.data.string_column import StringColumn
from longfold.data.tables import DEFAULT_TEXT_COLUMN, Batch, Table, check_no_omitted_cells
from longfold.errors import InputError
from longfold.ragged import Ragged
from longfold.text.columns import as_list, as_texts, is_missing
from longfold.text.turns import format_conversation, format_json_conversation


class NoRowsError(InputError):
    """A table is well formed, but has no documents."""


@dataclass(frozen=True, slots=True)
class DocumentBatch:
    texts: Ragged
    other_columns: Batch
    unreadable_rows: Sequence[int] = ()  # files that gave no text
    page_starts: Sequence[list[int] | None] = ()


@dataclass(frozen=True, slots=True)
class DocumentStream:
    table: Table
    batches: Iterator[DocumentBatch]
    saved_options: SavedOptions
    conflicts: dict[str, str] = field(default_factory=dict)  # columns that vary between turns


def _format_json_conversations(cells: Any) -> Any:
    """Replace each JSON list of turns by its text. Without any, return `cells` undecoded."""
    if isinstance(cells, StringColumn):
        candidates = cells[cells.first_bytes == ord("[")].to_pylist()
        if list(map(format_json_conversation, candidates)) == candidates:
            return cells
    strings = as_list(cells, "texts")
    return [format_json_conversation(cell) if cell[:1] == "[" else cell for cell in strings]


def _split_text(table: Table, batch: Batch, names: list[str], keep_text: bool) -> tuple[Any, Batch]:
    """Return a batch's text columns joined into one, and its other columns."""
    columns = [batch[name] for name in names]
    others = {name: cells for name, cells in batch.items() if keep_text or name not in names}
    if not table.has_schema and not table.is_files:
        for name in names:
            check_no_omitted_cells(name, batch[name])
        columns = list(map(_format_json_conversations, columns))
    if len(columns) == 1:
        return columns[0], others
    rows = zip(*(as_list(cells, "texts") for cells in columns), strict=True)
    parts = ([cell for cell in row if not is_missing(cell) and cell != ""] for row in rows)
    return ["\n".join(format_conversation(c) or str(c) for c in row) for row in parts], others


def _encode_batches(
    table: Table, text_column: str, batches: Iterable[tuple[Any, Batch]]
) -> Iterator[DocumentBatch]:
    row_count = 0
    for cells, others in batches:
        try:
            texts = (
                cells.to_ragged() if isinstance(cells, StringColumn) else as_texts(cells, row_count)
            )
        except InputError as error:
            raise InputError(f"{table.name}, column {text_column!r}: {error}") from None
        row_count += len(texts)
        if table.is_files:
            unreadable_rows = [row for row, cell in enumerate(cells) if cell is None]
            yield DocumentBatch(texts, others, unreadable_rows, others.pop(PAGE_STARTS_COLUMN))
        else:
            yield DocumentBatch(texts, others)


def open_documents(
    sources: Sequence[str] | Table, options: ReadOptions, keep_text: bool = False
) -> DocumentStream:
    """With `keep_text`, the text columns are also among each batch's `other_columns`."""
    table = sources if isinstance(sources, Table) else open_table(sources, options)
    batches = table.iter_batches()
    if (first := next(batches, None)) is None:
        raise NoRowsError(
            f"{table.name} has column names but no rows. Add a row for each document."
        )
    may_have_turns = options.document_id or not table.is_files
    turn_columns = find_turn_columns(table, options) if may_have_turns else {}
    candidates = {name: cells for name, cells in first.items() if name not in turn_columns.values()}
    if table.is_files and not options.text:
        names = [DEFAULT_TEXT_COLUMN]
    else:
        names = select_text_columns(table, candidates, options)
    if overlap := set(names) & set(turn_columns.values()):
        raise InputError(f"The column {overlap.pop()!r} cannot be the text and something else too.")
    saved_options = SavedOptions(table.format, names, no_heading=table.no_heading, **turn_columns)

    pairs = (_split_text(table, batch, names, keep_text) for batch in chain([first], batches))
    if not turn_columns:
        return DocumentStream(table, _encode_batches(table, names[0], pairs), saved_options)
    texts, columns, conflicts = group_turns(pairs, turn_columns)
    if keep_text:
        columns[names[0]] = texts
    documents = _encode_batches(table, names[0], [(texts, columns)])
    return DocumentStream(table, documents, saved_options, conflicts)
