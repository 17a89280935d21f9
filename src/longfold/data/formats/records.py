"""Read the formats whose rows name their own fields: JSON Lines, JSON and fastText."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from longfold.data.formats.input_file import InputFile
from longfold.data.options import ReadOptions
from longfold.data.tables import (
    DEFAULT_TEXT_COLUMN,
    Batch,
    Table,
    batch_rows,
    normalize_column_name,
)
from longfold.errors import InputError, format_values
from longfold.system import limits
from longfold.system.progress import log

Row = dict[str, Any]
RowSource = Callable[[], Iterator[tuple[Row, int]]]
"""Yields each row with its character count."""

FASTTEXT_PREFIX = "__label__"
# The literal comes first, which makes the search much faster. A comma may end a label.
_FASTTEXT_LABEL = re.compile(
    rf"{FASTTEXT_PREFIX}(?<![^\s,]{FASTTEXT_PREFIX})(\S+?),?(?=\s|$|(?<=,){FASTTEXT_PREFIX})"
)
_MULTILINE_JSON = re.compile(r"\s*(\[|\{\s*[\r\n])")
_TWO_JSON_LINES = re.compile(r"\s*\{[^\r\n]*+[\r\n]\s*\{")


def _make_table(
    name: str, format_name: str, iter_rows: RowSource, columns: list[str] | None = None
) -> Table:
    # A key may first appear in the last row, so finding the columns takes an extra pass.
    columns = columns or list(dict.fromkeys(key for row, _ in iter_rows() for key in row))

    def iter_batches() -> Iterator[Batch]:
        rows = ((list(map(row.get, columns)), size) for row, size in iter_rows())
        return batch_rows(rows, columns)

    return Table(name, columns, iter_batches, has_schema=True, format=format_name)


def _iter_json_lines(file: InputFile) -> Iterator[tuple[Row, int]]:
    for number, line in enumerate(file.iter_lines(), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(
                f"{file.name}, line {number}: not a JSON object. Give a whole object on each line, "
                'or one list of objects, such as [{"text": ...}].'
            )
        yield row, len(line)


def _is_row_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _convert_pandas_layout(document: Row) -> list[Row] | None:
    """Return the rows of pandas' `split`, `index` or `columns` orientation, or of column lists."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        if all(isinstance(row, list) for row in document["data"]):
            names = list(map(str, document["columns"]))
            return [dict(zip(names, row, strict=False)) for row in document["data"]]
    elif all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) == 1 and not all(map(_is_row_list, values)):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    elif _is_row_list(values) and all(value.keys() == values[0].keys() for value in values):
        keys = list(values[0])
        if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, keys)):
            return values
        if all(map(str.isdecimal, keys)) or len(keys) > len(document) > 1:
            return [{name: column[key] for name, column in document.items()} for key in keys]
        if len(document) > 1:
            return [{"key": key} | row for key, row in document.items()]
    return None


def _find_rows(document: Any, name: str, options: ReadOptions) -> list[Row]:
    """Return the rows of a JSON document: a list, a pandas layout, one row or a wrapped list."""
    if _is_row_list(document):
        return list(document)
    if not isinstance(document, dict):
        raise InputError(f'{name} is not a JSON list of objects, such as [{{"text": ...}}].')
    if (rows := _convert_pandas_layout(document)) is not None:
        return rows
    text_names = options.text or [DEFAULT_TEXT_COLUMN, *(options.saved.text or ())]
    if {*map(normalize_column_name, text_names)} & {*map(normalize_column_name, document)}:
        return [document]
    if len(document) == 1 and isinstance(inner := next(iter(document.values())), dict):
        return _find_rows(inner, name, options)
    keys = [key for key, value in document.items() if value and _is_row_list(value)]
    if len(keys) != 1:
        raise InputError(
            f"{name} is a single JSON object with the keys {format_values(document)}. Save its "
            'rows as one list of objects, such as [{"text": ...}], or name its text with --text.'
        )
    log.info(f"Taking the list {keys[0]!r} of {name} as the rows.")
    return list(document[keys[0]])


def _flatten_label_studio(task: Row) -> Row:
    """Add a column for each data field, and for each choice of the last completed annotation."""
    if not isinstance(task.get("data"), dict) or not _is_row_list(task.get("annotations")):
        return task
    row: Row = {name: value for name, value in task.items() if name != "data"} | task["data"]
    completed = [item for item in task["annotations"] if not item.get("was_cancelled")]
    results = completed[-1].get("result") if completed else []
    for result in results if _is_row_list(results) else []:
        match result:
            case {"from_name": str(name), "value": {"choices": [choice]} | {"rating": choice}}:
                row[name] = choice
            case {"from_name": str(name), "value": {"choices": list(choices)}}:
                row[name] = choices
    return row


def open_json(file: InputFile, format_name: str, options: ReadOptions) -> Table:
    """Read one JSON document or JSON Lines. Either is accepted under either suffix."""
    prefix = file.read_prefix()
    if _MULTILINE_JSON.match(prefix) or (
        format_name == "json" and not _TWO_JSON_LINES.match(prefix)
    ):
        max_bytes = limits.MAX_DOCUMENT_FILE_BYTES
        if file.size > max_bytes:
            raise limits.make_size_error(file.name, max_bytes)
        try:
            document = json.loads("".join(file.iter_lines(max_bytes)))
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or not prefix.lstrip().startswith("{"):
                raise InputError(f"{file.name} is not valid JSON: {error}.") from None
        except RecursionError:
            raise InputError(f"{file.name} is nested too deeply.") from None
        else:
            rows = list(map(_flatten_label_studio, _find_rows(document, file.name, options)))
            return _make_table(file.name, format_name, lambda: ((row, 0) for row in rows))
    return _make_table(file.name, format_name, lambda: _iter_json_lines(file))


def open_fasttext(file: InputFile, format_name: str, options: ReadOptions) -> Table:
    """Read `__label__` lines. If any line has several labels, every line's labels are a list.

    In a file without labels an empty line is a document too, so that lines and results align.
    """
    max_labels = max((len(_FASTTEXT_LABEL.findall(line)) for line in file.iter_lines()), default=0)

    def iter_rows() -> Iterator[tuple[Row, int]]:
        for line in filter(str.strip, file.iter_lines()) if max_labels else file.iter_lines():
            parts = _FASTTEXT_LABEL.split(line)  # Text and labels alternate.
            label = (parts[1::2] if max_labels > 1 else parts[1]) if len(parts) > 1 else None
            yield {"text": "".join(parts[::2]).strip(), "label": label}, len(line)

    columns = ["text", "label"] if max_labels else ["text"]
    return _make_table(file.name, format_name, iter_rows, columns)
