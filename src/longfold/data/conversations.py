"""Group a table with one turn per row into one row per conversation."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from longfold.data.columns import find_column, require_column
from longfold.data.options import ReadOptions
from longfold.data.tables import Batch, Table, append_batch
from longfold.errors import InputError, format_values
from longfold.system.progress import log
from longfold.tasks.label_cells import cell_to_string
from longfold.text.columns import as_list
from longfold.text.ordering import compute_sort_keys
from longfold.text.turns import format_turns

_ROLES = ("document_id", "speaker", "order")


def find_turn_columns(table: Table, options: ReadOptions) -> dict[str, str]:
    """Map each role to its column. The result is empty if the rows are whole documents."""
    saved_id = options.saved.document_id
    if options.document_id or find_column(table, saved_id):
        names = {role: getattr(options, role) or getattr(options.saved, role) for role in _ROLES}
        return {role: require_column(table, name) for role, name in names.items() if name}
    if options.speaker or options.order:
        raise InputError("--speaker and --order need --document-id, which groups the turns.")
    if saved_id and find_column(table, options.saved.speaker, options.saved.order):
        raise InputError(f"{table.name} has turns, but no column {saved_id!r}. Pass --document-id.")
    if saved_id:
        log.info(f"There is no column {saved_id!r}, so each row is taken as a whole document.")
    return {}


def _group_rows(columns: Batch, turn_columns: dict[str, str]) -> dict[str, list[int]]:
    """Map each conversation id, in order of first appearance, to its ordered row indices."""
    id_column = turn_columns["document_id"]
    ids = list(map(cell_to_string, columns[id_column]))
    if "" in ids:
        raise InputError(f"Row {ids.index('') + 1:,} has no {id_column!r}. Every turn needs one.")
    rows: Iterable[int] = range(len(ids))
    if order_column := turn_columns.get("order"):
        keys = compute_sort_keys(columns[order_column], f"The column {order_column!r}")
        rows = np.argsort(keys, kind="stable").tolist()
    groups: dict[str, list[int]] = {key: [] for key in ids}
    for row in rows:
        groups[ids[row]].append(row)
    return groups


def group_turns(
    batches: Iterable[tuple[Any, Batch]], turn_columns: dict[str, str]
) -> tuple[list[str], Batch, dict[str, str]]:
    """Return the texts, the columns that are constant within each, and each other's conflict.

    `batches` yields each batch's text column and its other columns.
    """
    utterances = []
    columns: dict[str, list[Any]] = {}
    for texts, other_columns in batches:
        utterances += as_list(texts, "texts")
        append_batch(columns, other_columns)
    groups = _group_rows(columns, turn_columns)
    speakers = columns.pop(turn_columns.get("speaker", ""), [None] * len(utterances))
    columns.pop(turn_columns.get("order", ""), None)

    constant_columns, conflicts = {}, {}
    for name, cells in columns.items():
        values = []
        for key, rows in groups.items():
            distinct = {text: cells[row] for row in rows if (text := cell_to_string(cells[row]))}
            if len(distinct) > 1:
                conflicts[name] = f"the conversation {key!r} has {format_values(distinct, 3)}"
                break
            values.append(next(iter(distinct.values()), None))
        else:
            constant_columns[name] = values
    turns = ([(speakers[row], utterances[row]) for row in rows] for rows in groups.values())
    return list(map(format_turns, turns)), constant_columns, conflicts
