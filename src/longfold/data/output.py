"""Write result tables in batches, atomically."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any, TextIO

import numpy as np

from longfold.data.documents.extracted import join_problems
from longfold.data.stream import DocumentBatch, DocumentStream
from longfold.data.tables import Batch, Table
from longfold.errors import InputError, format_values
from longfold.ragged import Array, Ragged
from longfold.system.atomic import atomic_write, check_replaceable
from longfold.system.progress import log, track_progress
from longfold.tasks.label_cells import is_number
from longfold.text.columns import as_list, mask_rows

OUTPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)
_PROBE_CELL_COUNT = 1000
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


def check_output_path(target: Path | None, suffixes: tuple[str, ...] = OUTPUT_SUFFIXES) -> None:
    if target is None:
        return
    if target.suffix.lower() not in suffixes:
        raise InputError(
            f"Cannot tell the format for {target}. End its name in {format_values(suffixes)}."
        )
    check_replaceable(target)


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _dump_json(value: Any) -> str:
    """Serialize `value`, with NaN and infinity as null."""
    try:
        return _JSON_ENCODER.encode(value)
    except ValueError:
        return _JSON_ENCODER.encode(_replace_non_finite(value))


def _escape_cell(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return _dump_json(value)
    if isinstance(value, str) and _FORMULA.match(value) and not is_number(value):
        return "'" + value
    return value


def _format_cells(cells: list[Any], types: set[type], separator: str) -> list[str]:
    """Return the cells as CSV fields. Checks on the whole list save most of those on a cell."""
    if types != {str} or not all(map(str.isalnum, {cell[0] for cell in cells if cell})):
        cells = ["" if cell is None else str(_escape_cell(cell)) for cell in cells]
    needs_quotes = re.compile(f'["\r\n{separator}]').search
    if not needs_quotes("".join(cells)):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell for cell in cells]


def _format_column(column: Any, separator: str) -> Iterable[str]:
    """Return the cells as CSV fields. Recurring strings, such as labels, are formatted once."""
    cells = as_list(column, "cells")
    types = set(map(type, cells))
    if types <= {int, float, bool}:
        return map(repr, cells)
    if types <= {str, NoneType} and len(set(cells[:_PROBE_CELL_COUNT])) < _PROBE_CELL_COUNT / 2:
        distinct = list(set(cells))
        fields = dict(zip(distinct, _format_cells(distinct, types, separator), strict=True))
        return map(fields.__getitem__, cells)
    return _format_cells(cells, types, separator)


def _format_csv(columns: Iterable[Any], separator: str) -> str:
    """Return what `csv.writer` would write, which takes twice as long."""
    rows = zip(*(_format_column(column, separator) for column in columns), strict=True)
    return "\r\n".join([*(line or '""' for line in map(separator.join, rows)), ""])


def _iter_json_rows(batches: Iterable[Batch]) -> Iterator[str]:
    for batch in batches:
        rows = zip(*(as_list(column, "cells") for column in batch.values()), strict=True)
        yield from (_dump_json(dict(zip(batch, row, strict=True))) + "\n" for row in rows)


def _write_text(file: TextIO, suffix: str, batches: Iterable[Batch], source: Table) -> None:
    if suffix == ".jsonl":
        file.writelines(_iter_json_rows(batches))
    elif suffix == ".json":
        rows = _iter_json_rows(batches)
        file.writelines(chain(["[" + next(rows, "")], ("," + row for row in rows), ["]\n"]))
    else:
        separator = "\t" if suffix == ".tsv" else ","
        for index, batch in enumerate(batches):
            if index == 0:
                header = ([source.original_names.get(name, name)] for name in batch)
                file.write(_format_csv(header, separator))
            file.write(_format_csv(batch.values(), separator))


def _infer_arrow_types(source: Table, names: list[str]) -> dict[str, Any]:
    """Return the types of input columns. For JSON, that takes a pass over the whole source."""
    import pyarrow as pa

    if not source.has_schema or not names:
        return dict.fromkeys(names, pa.string())
    tables = (pa.table({name: batch[name] for name in names}) for batch in source.iter_batches())
    schema = source.schema or pa.unify_schemas(
        [table.schema for table in tables], promote_options="permissive"
    )
    return {name: schema.field(name).type for name in names}


def _write_parquet(
    path: Path, batches: Iterator[Batch], source: Table, examples: Mapping[str, Any]
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = next(batches)
    try:
        types = _infer_arrow_types(source, [name for name in first if name in source.columns])
        for name in list(first)[len(types) :]:
            example_type = pa.array(examples[name]).type
            types[name] = pa.string() if example_type == pa.null() else example_type
        with pq.ParquetWriter(path, pa.schema(types)) as writer:
            for batch in chain([first], batches):
                writer.write_table(pa.table(batch, writer.schema))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"Parquet cannot hold these columns ({error}). Write .jsonl.") from None


def write_batches(
    batches: Iterator[Batch],
    target: Path | None,
    source: Table,
    examples: Mapping[str, Any],
    encoding: str = "utf-8",
    stdout_suffix: str = ".csv",
) -> None:
    """Write to `target` or stdout. The columns that are not in `source` come last."""
    if target is None:
        _write_text(sys.stdout, stdout_suffix, batches, source)
        return
    with atomic_write(target) as partial:
        if target.suffix.lower() == ".parquet":
            _write_parquet(partial, batches, source, examples)
            return
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            _write_text(file, target.suffix.lower(), batches, source)


def write_matrix(target: Path, source: DocumentStream, embed: Callable[[Ragged], Array]) -> None:
    """Write `embed(texts)` as one .npy matrix, with a row of NaN for each unreadable file."""
    parts = []
    with track_progress("Embedding") as advance:
        for batch in source.batches:
            parts.append(embed(batch.texts))
            parts[-1][list(batch.unreadable_rows)] = np.nan
            advance(len(batch.texts))
    with atomic_write(target) as partial, partial.open("wb") as file:
        np.save(file, np.concatenate(parts))


def _take_example(cells: Any) -> Any:
    if isinstance(cells, list):
        return list(islice((cell for cell in cells if cell is not None), 1))
    return cells[:1]


def _make_unique_name(name: str, taken: list[str]) -> str:
    return _make_unique_name(f"longfold_{name}", taken) if name in taken else name


def _merge_columns(table: Table, batch: DocumentBatch, added: Batch) -> Batch:
    """Return the batch's other columns and then `added`, which is null for unreadable files."""
    merged = dict(batch.other_columns)
    for name, cells in added.items():
        cells = mask_rows(cells, batch.unreadable_rows)
        if name == "problem" and name in merged and table.is_files:
            merged[name] = list(map(join_problems, zip(merged[name], cells, strict=True)))
        else:
            merged[_make_unique_name(name, table.columns)] = cells
    return merged


def _take_rows(cells: Any, rows: list[int]) -> Any:
    if isinstance(cells, list):
        return [cells[row] for row in rows]
    return cells.take(np.array(rows, int))


def write_annotated(
    source: DocumentStream,
    target: Path | None,
    compute_columns: Callable[[Ragged], Batch],
    title: str,
    examples: Mapping[str, Any],
    encoding: str = "utf-8",
    select_rows: Callable[[Batch], list[int]] | None = None,
) -> None:
    """Write each row's other columns, then `compute_columns(texts)`, to `target` or stdout.

    `examples` gives values of the right type for any new column whose first cell may be null.
    `select_rows` takes a batch's new columns, and returns the indices of the rows to write.
    """
    table = source.table
    type_examples: dict[str, Any] = {}

    def register_columns(added: Batch, merged: Batch) -> None:
        names = {name: _make_unique_name(name, table.columns) for name in added}
        for name, cells in added.items():
            type_examples[names[name]] = examples.get(name, _take_example(cells))
        if taken := [old for old, new in names.items() if new != old and new in merged]:
            log.warning(f"The input has {format_values(taken)}, so new names start with longfold_.")

    def iter_batches() -> Iterator[Batch]:
        with track_progress(title) as advance:
            for batch in source.batches:
                added = compute_columns(batch.texts)
                merged = _merge_columns(table, batch, added)
                if not type_examples:
                    register_columns(added, merged)
                if select_rows:
                    rows = sorted(set(select_rows(added)).difference(batch.unreadable_rows))
                    merged = {name: _take_rows(cells, rows) for name, cells in merged.items()}
                yield merged
                advance(len(batch.texts))

    write_batches(iter_batches(), target, table, type_examples, encoding)
