"""Open the user's sources (files, directories, patterns, standard input) as one table."""

import glob
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from longfold.data.class_directories import map_files_to_classes
from longfold.data.documents.extraction import READER_MODULES, needs_parsing
from longfold.data.formats import delimited, directories, excel, parquet, records
from longfold.data.formats.input_file import STANDARD_INPUT, InputFile, strip_compression_suffix
from longfold.data.options import ReadOptions
from longfold.data.partitions import add_partition_columns
from longfold.data.tables import Batch, Table, normalize_column_name
from longfold.errors import InputError, format_values
from longfold.system.paths import expand_path
from longfold.system.progress import log

_TABLE_READERS = {
    "csv": delimited.open_delimited,
    "tsv": delimited.open_delimited,
    "xlsx": excel.open_excel,
    "jsonl": records.open_json,
    "ndjson": records.open_json,
    "json": records.open_json,
    "parquet": parquet.open_parquet,
    "fasttext": records.open_fasttext,
}
_DOCUMENTS_FORMAT = "documents"


def _get_table_format(path: Path) -> str | None:
    suffix = strip_compression_suffix(path).suffix[1:].lower()
    return suffix if suffix in _TABLE_READERS else None


def _expand_pattern(source: str) -> list[Path]:
    if (literal := expand_path(source)) == STANDARD_INPUT or literal.exists():
        return [literal]
    matches = map(Path, sorted(glob.glob(str(literal), recursive=True)))  # noqa: PTH207
    paths = [path for path in matches if directories.is_visible(path.name)]
    if paths := [path for path in paths if "**" not in source or not path.is_dir()]:
        return paths
    raise InputError(f"{source} does not exist. Name a table, a document or a directory of them.")


def expand_patterns(sources: Sequence[str]) -> list[Path]:
    return [path for source in sources for path in _expand_pattern(source)]


def list_source_files(sources: Sequence[str]) -> dict[Path, str]:
    """Map each file to the name of its class directory, or to an empty string."""
    if not (files := map_files_to_classes(expand_patterns(sources))):
        raise InputError(f"There are no files in {format_values(sources)}.")
    return files


def select_table_files(files: Sequence[Path], warn: bool = True) -> list[Path]:
    """Return the table files, or none if documents outnumber them. `_SUCCESS` is neither."""
    if not (tables := [path for path in files if _get_table_format(path)]):
        return []
    others = [path for path in files if not (_get_table_format(path) or path.name.startswith("_"))]
    if len(others) >= len(tables):
        return []
    for path in others if warn else []:
        log.warning(f"{path}: left out, since it is not a table like the files beside it.")
    return tables


def check_not_input(target: Path, sources: Sequence[str], options: ReadOptions) -> None:
    """Raise if `target` is, under any name, a file that reading `sources` would open."""
    if not target.is_file():
        return
    statuses = []
    for source in [*sources, *filter(None, [options.labels])]:
        if source == "-":  # The shell may have redirected a file to it.
            with suppress(OSError):
                statuses.append(os.fstat(sys.stdin.fileno()))
            continue
        paths = list(list_source_files([source]))
        if not expand_path(source).is_file() and options.format in (None, _DOCUMENTS_FORMAT):
            documents = [path for path in paths if path.suffix.lower() in READER_MODULES]
            paths = select_table_files(paths, warn=False) or documents
        statuses += [path.stat() for path in paths if path.exists()]
    target_status = target.stat()
    if any(os.path.samestat(target_status, status) for status in statuses):
        raise InputError(f"{target} is the input, or part of it. Choose another name.")


def _detect_format(
    file: InputFile, options: ReadOptions, is_only_file: bool, has_one_parent: bool
) -> str | None:
    """Return a file's table format, or None for a document.

    The content decides for a pipe, and for a file that could be either, such as a .txt. Files in
    several directories are taken as documents sorted by class.
    """
    if format_name := options.format or _get_table_format(file.path):
        return format_name
    if needs_parsing(file.path):
        return "csv" if file.is_pipe else None
    with suppress(InputError):  # Reading it as a document reports the error.
        first_line = next(file.iter_lines(), "").strip()
        if first_line.startswith(records.FASTTEXT_PREFIX):
            return "fasttext"
        if file.is_pipe and (first_line in ("[", "{") or first_line.startswith(('{"', '[{"'))):
            return "jsonl"
        is_document = options.labels or not has_one_parent or file.path.suffix.lower() == ".md"
        if not (file.is_pipe or is_document) and delimited.is_table(file, options):
            log.info(f"{file.name} holds a table. If it is one text, pass --format documents.")
            return "csv"
    if is_only_file and options.saved.format == "fasttext":
        log.info(
            f"Each line of {file.name} is read as a document, as in training. If it is one text, "
            "pass --format documents."
        )
        return "fasttext"
    return "csv" if file.is_pipe else None


def _open_file(file: InputFile, format_name: str, options: ReadOptions) -> Table:
    if format_name not in _TABLE_READERS:
        formats = format_values([*_TABLE_READERS, _DOCUMENTS_FORMAT])
        raise InputError(f"There is no format {format_name!r}. Choose from {formats}.")
    table = _TABLE_READERS[format_name](file, format_name, options)
    if not table.columns:
        raise InputError(
            f"{file.name} is empty. It needs named columns and a row for each document."
        )
    if duplicates := [name for name, count in Counter(table.columns).items() if count > 1]:
        raise InputError(
            f"{file.name} has more than one column named {format_values(duplicates)}. Rename them."
        )
    return table


def _open_files(paths: list[Path], options: ReadOptions) -> list[Table]:
    """Return a table for each file, or none if any of them is a document."""
    files = []
    has_one_parent = len({path.parent for path in paths}) == 1
    for path in paths:
        file = InputFile.from_path(path, options.encoding)
        if not (format_name := _detect_format(file, options, len(paths) == 1, has_one_parent)):
            return []
        files.append((file, format_name))
    return [_open_file(file, format_name, options) for file, format_name in files]


def _concatenate_tables(tables: list[Table]) -> Table:
    first = tables[0]
    keys = sorted(map(normalize_column_name, first.columns))
    for table in tables[1:]:
        if sorted(map(normalize_column_name, table.columns)) != keys:
            raise InputError(
                f"{table.name} has the columns {format_values(table.columns)}, but {first.name} "
                f"has {format_values(first.columns)}. Files read together need the same columns."
            )
        if table.has_schema != first.has_schema:
            raise InputError(
                f"Only one of {first.name} and {table.name} has types. Save them in one format."
            )

    def iter_batches() -> Iterator[Batch]:
        for batch in (batch for table in tables for batch in table.iter_batches()):
            by_key = {normalize_column_name(name): cells for name, cells in batch.items()}
            yield {
                name: batch.get(name, by_key[normalize_column_name(name)]) for name in first.columns
            }

    schema = first.schema if all(table.schema == first.schema for table in tables) else None
    name = f"{first.name} and the files with it"
    return replace(first, name=name, iter_batches=iter_batches, schema=schema)


def open_table(sources: Sequence[str], options: ReadOptions) -> Table:
    files = list_source_files(sources)
    if options.labels:
        label_file = expand_path(options.labels).resolve()
        files = {path: label for path, label in files.items() if path.resolve() != label_file}
    paths = list(files) if options.format else select_table_files(list(files))
    if not paths and not any(expand_path(source).is_dir() for source in sources):
        paths = list(files)
    if options.format != _DOCUMENTS_FORMAT and (tables := _open_files(paths, options)):
        tables = add_partition_columns(tables, paths)
        return tables[0] if len(tables) == 1 else _concatenate_tables(tables)
    if not any(path.suffix.lower() in READER_MODULES for path in files):
        raise InputError(
            f"Cannot tell the format of {format_values(sources)}. Export it as CSV, or pass "
            f"--format if it is one of {format_values(_TABLE_READERS)}. Documents end in "
            f"{format_values(filter(None, READER_MODULES), 20)}."
        )
    return directories.open_document_files(", ".join(sources[:3]), files, options.encoding)
