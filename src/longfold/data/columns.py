"""Select a table's text, label and id columns, by name or else by content."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from longfold.data.options import ReadOptions, SavedOptions
from longfold.data.tables import (
    DEFAULT_LABEL_COLUMNS,
    DEFAULT_TEXT_COLUMN,
    FILES_FORMAT,
    Batch,
    Table,
    is_prose,
    normalize_column_name,
)
from longfold.errors import InputError, format_values
from longfold.system.progress import log
from longfold.tasks.label_cells import cell_to_string, is_number
from longfold.tasks.label_variants import normalize_label
from longfold.text.columns import as_list
from longfold.text.turns import format_conversation

_SAMPLE_ROWS = 200
_ID_NAME = re.compile(r"(.*[\W_])?(id|index|key)", re.IGNORECASE)
_DOCUMENT_ID_NAME = re.compile(r"(?i:(^|[ _.-])id$)|[a-z]I[dD]$")  # id, ticket_id, ticketId


def find_column(table: Table, *names: str | None) -> str | None:
    """Return the column with the first of `names` that exists, ignoring case and outer spaces."""
    for name in filter(None, names):
        key = normalize_column_name(name)
        matches = [column for column in table.columns if normalize_column_name(column) == key]
        if name in matches or len(matches) == 1:
            return name if name in matches else matches[0]
    return None


def require_column(table: Table, name: str) -> str:
    if column := find_column(table, name):
        return column
    raise InputError(
        f"{table.name} has no column {name!r}. It has {format_values(table.columns, 40)}."
    )


def _find_by_name(
    table: Table, requested: Sequence[str] | None, saved: Sequence[str] | None, *defaults: str
) -> list[str]:
    """Return the requested columns, or else the model's, or else one with a default name."""
    if requested:
        lists = ([name] if find_column(table, name) else name.split(",") for name in requested)
        return list(dict.fromkeys(require_column(table, name) for names in lists for name in names))
    if saved and find_column(table, *saved):
        return [require_column(table, name) for name in saved]
    return list(filter(None, [find_column(table, *defaults)]))


def _require_one(table: Table, candidates: list[str], role: str) -> list[str]:
    if len(candidates) != 1:
        raise InputError(
            f"Cannot tell which column of {table.name} holds the {role}. Name it with --{role}; "
            f"the columns are {format_values(table.columns, 40)}."
        )
    return candidates


def _is_default(
    table: Table, names: list[str], saved: Sequence[str] | None, *defaults: str
) -> bool:
    return names == [find_column(table, *defaults)] == [find_column(table, *saved or names)]


def _log_selection(role: str, names: list[str], saved: Sequence[str] | None) -> None:
    reason = ""
    if saved:
        is_saved = [*map(normalize_column_name, names)] == [*map(normalize_column_name, saved)]
        reason = ", as in training" if is_saved else f", since there is no {format_values(saved)}"
    plural = "s" * (len(names) > 1)
    log.info(f"Taking the column{plural} {format_values(names)} as the {role}{reason}.")


def _is_prose_column(column: Any) -> bool:
    cells = as_list(column[:_SAMPLE_ROWS], "cells")
    texts = [cell if isinstance(cell, str) else format_conversation(cell) for cell in cells]
    return 2 * len({text for text in texts if text and is_prose(text)}) > sum(map(bool, texts))


def select_text_columns(table: Table, first_batch: Batch, options: ReadOptions) -> list[str]:
    """Return the text columns, and log the choice unless no other column could be meant."""
    saved = options.saved.text
    names = _find_by_name(table, options.text, saved, DEFAULT_TEXT_COLUMN)
    if options.text or (names and len(first_batch) == 1):
        return names
    others = [name for name in first_batch if name not in names]
    prose_columns = [name for name in others if _is_prose_column(first_batch[name])]
    names = names or _require_one(table, prose_columns, "text")
    if prose_columns or not _is_default(table, names, saved, DEFAULT_TEXT_COLUMN):
        _log_selection("text", names, saved)
    return names


def find_label_columns(table: Table, options: ReadOptions) -> list[str]:
    """Return the label columns that their names identify, if any."""
    return _find_by_name(table, options.label, options.saved.label, *DEFAULT_LABEL_COLUMNS)


def _get_filled_values(candidates: Mapping[str, list[Any]]) -> dict[str, list[str]]:
    return {name: [*filter(None, map(cell_to_string, cells))] for name, cells in candidates.items()}


def _is_score_column(name: str, values: list[str]) -> bool:
    """Return whether a column holds numbers that are neither row numbers nor named as ids."""
    if _ID_NAME.fullmatch(name) or not values or not all(map(is_number, values)):
        return False
    return not all(a.isdecimal() and b.isdecimal() and int(a) < int(b) for a, b in pairwise(values))


def select_label_columns(
    table: Table, candidates: Mapping[str, list[Any]], options: ReadOptions
) -> list[str]:
    """Return the named label columns, or else the only one of repeating values or of scores."""
    if not (names := find_label_columns(table, options)):
        columns = _get_filled_values(candidates)
        repeating = [name for name, values in columns.items() if len(set(values)) < len(values)]
        scores = (name for name, values in columns.items() if _is_score_column(name, values))
        names = _require_one(table, repeating or list(scores), "label")
    saved = options.saved.label
    if not options.label and not _is_default(table, names, saved, *DEFAULT_LABEL_COLUMNS):
        _log_selection("label", names, saved)
    return names


def select_optional_label_column(
    candidates: Mapping[str, list[Any]], classes: Sequence[Any], is_directory: bool
) -> list[str]:
    """Return the one column, if any, that holds `classes` or, without them, is sparsely filled.

    For data that may be unlabelled, where any repeating column, such as a month, must not qualify.
    """
    class_keys = {normalize_label(cell_to_string(label)) for label in classes}
    matches = []
    for name, values in _get_filled_values(candidates).items():
        distinct = set(values)
        if class_keys:
            is_match = 2 * len(class_keys & set(map(normalize_label, distinct))) > len(distinct)
        elif is_directory:
            is_match = 0 < len(values) < len(candidates[name])
        else:
            is_match = len(distinct) < len(values) < len(candidates[name]) / 2
        if is_match:
            matches.append(name)
    if len(matches) > 1 and class_keys:
        raise InputError(
            f"The columns {format_values(matches)} all hold classes. Name one with --label."
        )
    if is_directory and candidates and not matches:
        log.info("The subdirectories are not taken as labels.")
    if len(matches) == 1 and not is_directory:
        _log_selection("label", matches, None)
    return matches if len(matches) == 1 else []


def find_name_column(columns: list[str], options: SavedOptions) -> str | None:
    """Return the conversation id column, a file's path, or else a column named like an id."""
    if options.document_id or options.format == FILES_FORMAT:
        return options.document_id or "path"
    used_columns = {*(options.text or ()), *(options.label or ())}
    matches = [
        name for name in columns if _DOCUMENT_ID_NAME.search(name) and name not in used_columns
    ]
    return min(matches, key=lambda name: name.lower() != "id", default=None)


def format_document_name(column: str, value: Any, options: SavedOptions) -> Any:
    """Prefix a table's id with its column, so that it is not mistaken for a row number."""
    return value if options.document_id or options.format == FILES_FORMAT else f"{column} {value}"
